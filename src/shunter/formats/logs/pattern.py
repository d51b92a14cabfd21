"""An owner's own pattern for progress, such as `games {done} of {total}`.

It is no regular expression, as one of those could be made to take for ever.
"""

import re

_PLACE = re.compile(r"\{(done|total|percent)(?:=(\d{1,15}))?\}")
_NUMBER = re.compile(r"\s{0,20}(\d[\d,]{0,18}(?:\.\d{1,9})?)")
_LONGEST = 200


class ProgressPattern:
    """Literal text around numbers. `{total=500}` gives a total that the line does not print."""

    def __init__(self, text: str) -> None:
        """Raises ValueError with the cause."""
        places = _PLACE.findall(text)
        if sorted(name for name, _ in places) not in (["done", "total"], ["percent"]):
            raise ValueError("give {done} and {total}, or {percent}, as in 'game {done}/{total}'")
        if len(text) > _LONGEST:
            raise ValueError(f"is over {_LONGEST} characters")
        self._fixed = {"total": 100.0} | {name: float(given) for name, given in places if given}
        printed = _PLACE.sub(lambda place: "" if place[2] else place[0], text).strip()
        parts = _PLACE.split(printed)
        self._names, self._words = parts[1::3], [each.strip() for each in parts[::3]]
        if not (any(self._words) and set(self._names) - {"total"}):
            raise ValueError("give some of the line's own text too, around the count")

    def read(self, line: str) -> tuple[float, float] | None:
        """How much is done, and of what total."""
        first = self._words[0]
        starts = re.finditer(re.escape(first) if first else r"(?<![\d,.])(?=\d)", line)
        return next(filter(None, (self._read_at(line, each.end()) for each in starts)), None)

    def _read_at(self, line: str, at: int) -> tuple[float, float] | None:
        values = dict(self._fixed)
        for name, word in zip(self._names, self._words[1:], strict=True):
            if not (found := _NUMBER.match(line, at)):
                return None
            rest = line[found.start(1) + len(found[1].rstrip(",")) :].lstrip()
            if not rest.startswith(word):
                return None
            values[name], at = float(found[1].replace(",", "")), len(line) - len(rest) + len(word)
        return values.get("done", values.get("percent", 0.0)), values["total"]


def parse_pattern(text: str) -> str:
    """Raises ValueError with the cause."""
    ProgressPattern(text)
    return text
