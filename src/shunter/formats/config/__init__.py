"""What an admin sets for a live scheduler."""
