"""The two ends of `shunter shell`: one in the job, and one at the user's terminal."""

JOINING_STEP = "shunter-shell"
"""Under Slurm, the name of a step by which a user has joined a job."""
