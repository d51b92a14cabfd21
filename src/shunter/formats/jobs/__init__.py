"""The description of a job, and the ways in which people write one."""
