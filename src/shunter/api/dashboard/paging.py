"""One page of a long list."""

from dataclasses import dataclass

ROWS = 100


@dataclass
class Paging:
    wanted: int
    total: int
    rows: int = ROWS

    @property
    def last(self) -> int:
        return max(-(-self.total // self.rows), 1)

    @property
    def number(self) -> int:
        """A list may shrink while one of its later pages is open."""
        return min(self.wanted, self.last)

    @property
    def window(self) -> slice:
        return slice((self.number - 1) * self.rows, min(self.number * self.rows, self.total))
