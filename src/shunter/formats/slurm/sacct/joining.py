"""Lines into records, where free text may hold line ends."""

from collections.abc import Iterator, Sequence

from shunter.formats.limits import MAX_LINE_CHARACTERS
from shunter.formats.slurm.sacct.fields import Cells, Record, RestOfName, Unreadable
from shunter.formats.slurm.sacct.layout import FieldLayout

_MOST_LINES_IN_A_RECORD = 200


class Joiner:
    """Keeps the latest record back, as the lines after it may show that it was only a start."""

    def __init__(self, layout: FieldLayout) -> None:
        self._layout = layout
        self._latest: Sequence[Record] = ()
        self._latest_text = ""
        self._loose: list[str] = []
        """The lines since, which make no record yet."""
        self._loose_from = 0

    def add(self, number: int, line: str) -> Sequence[Record]:
        """The records that this line shows to be complete."""
        layout = self._layout
        cells = line.split(layout.separator)
        if len(cells) == layout.width and not self._loose:
            if not any(cells):
                return ()  # A spreadsheet's empty row.
            done, self._latest = self._latest, ((number, layout.fields(cells)),)
            self._latest_text = line
            return done
        if record := layout.aligned(cells):
            return self._begin(number, record, line)
        if self._join(line):
            return ()
        if self._loose and (record := self._aligned(text := "\n".join((*self._loose, line)))):
            self._loose = []
            return self._begin(self._loose_from, record, text)
        is_full = (
            len(self._loose) >= _MOST_LINES_IN_A_RECORD
            or sum(map(len, self._loose)) > MAX_LINE_CHARACTERS
        )
        done = self.finish() if is_full or layout.opens_record(cells) else ()
        self._loose_from = self._loose_from if self._loose else number
        self._loose.append(line)
        return done

    def _join(self, line: str) -> bool:
        """To the latest record, if that only looked whole as its text holds separators too."""
        layout, lines = self._layout, (*self._loose, line)
        if not self._latest or layout.has_text_at_an_end:
            return False
        if layout.opens_record(lines[0].split(layout.separator)):
            return False
        text = "\n".join((self._latest_text, *lines))
        if len(text) > MAX_LINE_CHARACTERS or not (record := self._aligned(text)):
            return False
        self._latest, self._latest_text, self._loose = ((self._latest[0][0], record),), text, []
        return True

    def _aligned(self, text: str) -> Cells | Unreadable | None:
        return self._layout.aligned(text.split(self._layout.separator))

    def _begin(self, number: int, record: Cells | Unreadable, text: str) -> Sequence[Record]:
        done = self.finish()
        self._latest, self._latest_text = ((number, record),), text
        return done

    def finish(self) -> Sequence[Record]:
        done = [*self._latest, *self._leftovers()]
        self._latest, self._loose = (), []
        return done

    def _leftovers(self) -> Iterator[Record]:
        layout = self._layout
        for number, line in enumerate(self._loose, self._loose_from):
            cells = line.split(layout.separator)
            if not line.strip(f" \t{layout.separator}"):
                continue
            if len(cells) == layout.width:
                yield number, layout.fields(cells)
            elif (
                len(cells) < layout.width / 2
                and layout.has_text_at_an_end
                and not layout.opens_record(cells)
            ):
                yield number, RestOfName()
            else:
                yield number, Unreadable(f"it has {len(cells)} fields, not {layout.width}")
