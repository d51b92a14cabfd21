"""How what is learned can outlive the estimator: in lessons, each on one subject."""

from typing import Any

Subject = tuple[Any, ...]
"""The name of a kind of lesson, then what it is about, in strings, numbers and tuples."""


class News:
    """The subjects of which something has been learned. A replay keeps none."""

    def __init__(self) -> None:
        self.subjects: set[Subject] | None = None

    def note(self, *subject: Any) -> None:
        if self.subjects is not None:
            self.subjects.add(subject)
