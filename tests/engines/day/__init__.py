"""A day in a lab, as two users and an admin."""
