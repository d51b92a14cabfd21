"""Reads a job's progress from what it prints."""
