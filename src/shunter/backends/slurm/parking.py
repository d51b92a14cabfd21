"""Shunter's hold is a begin time. Slurm's own hold thus stays its owner's or an admin's."""

OWN_SECOND = 37
"""By it Shunter knows a job that it has held, even one whose comment is then replaced."""
PARKED_UNTIL = f"2099-01-01T00:00:{OWN_SECOND}"
PARKED_S = range(4070908800 - 86400, 4070908800 + 86400)
"""That midnight in any time zone."""
OPT_IN_DELAY_S = range(540, 661)
"""From a job's submission to `--begin=now+10minutes`, by two clocks that may differ."""
