"""What a back end is handed when one of a job's runs starts."""

import os
import pwd
import re
from pathlib import Path

from shunter.backends.launch import ArrayTask, Launch, User
from shunter.formats.jobs.description import JobDescription
from shunter.service.jobs.tasks import NO_TASK, Submission, Task

_NO_GROUP = 65534


def launch_of(task: Task, description: JobDescription) -> Launch:
    spec = task.spec
    array = None if task.index == NO_TASK else ArrayTask(spec.id, task.index, spec.size)
    restarts = max(task.runs - 1, 0)
    return Launch(description, user_of(spec), log_of(task), array, restarts, task.served_s)


def user_of(spec: Submission) -> User | None:
    if spec.uid == os.geteuid():
        return None
    try:
        return User(spec.uid, pwd.getpwuid(spec.uid).pw_gid)
    except KeyError:
        # The group with the same number could be somebody else's.
        return User(spec.uid, _NO_GROUP)


def log_of(task: Task) -> Path | None:
    if (pattern := task.spec.description.output) is None:
        return None
    parts = {"j": task.id, "A": task.spec.id, "a": str(max(task.index, 0)), "%": "%"}
    return Path(re.sub("%([jAa%])", lambda match: parts[match[1]], pattern))
