"""What a policy in another package may import. Later releases keep these names working."""

from shunter.model.job import Config, Job
from shunter.model.reasons import Behind
from shunter.policy.base import Policy, start_if_free
from shunter.state.draft import Draft
from shunter.state.entries import JobState, Run

__all__ = ["Behind", "Config", "Draft", "Job", "JobState", "Policy", "Run", "start_if_free"]
