"""What the estimator has learned, as the store keeps it: one JSON value for each subject."""

import json
from collections.abc import Container, Mapping
from typing import Any

from pydantic import TypeAdapter

from shunter.estimate.estimator import LESSONS, Estimator

_ADAPTERS: dict[str, TypeAdapter[Any]] = {name: TypeAdapter(it) for name, it in LESSONS.items()}


def written_lessons(estimator: Estimator) -> dict[str, str | None]:
    """Those that have changed since the last call."""
    return {
        json.dumps(subject): lesson and _ADAPTERS[subject[0]].dump_json(lesson).decode()
        for subject, lesson in estimator.take_news().items()
    }


def recall_lessons(estimator: Estimator, stored: Mapping[str, str], live: Container[str]) -> None:
    """From then on, it keeps track of what changes."""
    estimator.keep_news()
    for text, lesson in stored.items():
        subject = _frozen(json.loads(text))
        if subject[0] != "job" or subject[1] in live:
            estimator.recall(subject, _ADAPTERS[subject[0]].validate_json(lesson))


def _frozen(value: Any) -> Any:
    return tuple(map(_frozen, value)) if isinstance(value, list) else value
