"""The commands that schedule real jobs."""
