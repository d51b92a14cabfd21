"""Logs of jobs, in our own format and in published ones."""
