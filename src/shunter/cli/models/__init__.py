"""The commands about models and their speeds."""
