"""Suggestions for misspelt names."""

from collections.abc import Iterable
from difflib import get_close_matches


def closest(word: str, known: Iterable[str], cutoff: float = 0.6) -> str | None:
    """The known name that `word` most resembles, if any is as alike as `cutoff`."""
    names = list(known)
    word = word.lower()[:100]
    # Two swapped letters cost a short word too much of its likeness, so look for them first.
    swaps = (word[:at] + word[at + 1] + word[at] + word[at + 2 :] for at in range(len(word) - 1))
    matches = [swap for swap in swaps if swap in names] or get_close_matches(word, names, 1, cutoff)
    return matches[0] if matches else None


def likely(word: str, known: Iterable[str]) -> str:
    """The end of a warning about a name that may just as well be another program's."""
    match = closest(word, known, cutoff=0.8)
    return f"; did you mean {match!r}?" if match else ""


def suggestion(word: str, known: Iterable[str]) -> str:
    """The end of a message about an unknown name: the likely one, or else all of them."""
    names = list(known)
    if match := closest(word, names):
        return f"did you mean {match!r}?"
    return f"choose from {', '.join(names)}"
