"""Labels and annotations that go by several names."""

from collections.abc import Mapping


def first_set(marks: Mapping[str, str], *names: str) -> str:
    return next((marks[name] for name in names if marks.get(name)), "")
