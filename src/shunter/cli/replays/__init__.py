"""The commands that replay a log, and those that make one."""
