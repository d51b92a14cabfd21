"""This machine's GPUs and cores."""
