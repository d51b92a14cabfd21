"""What `--columns` says: a site's own name for each column of a native trace."""

from collections import UserDict
from collections.abc import Mapping

from shunter.formats.text.table import column_key
from shunter.formats.traces.native import COLUMNS, PER_KIND
from shunter.model.errors import InputError, quoted
from shunter.model.spelling import suggestion

_NATIVE_BY_KEY = {column_key(name): name for name in COLUMNS}


class ColumnNames(UserDict[str, str]):
    """A site's name for each native column. An empty one leaves that column unread."""

    def __str__(self) -> str:
        return ",".join(map("=".join, self.items()))


def read_column_names(given: str | Mapping[str, str]) -> ColumnNames:
    names = ColumnNames()
    for column, own in _pairs(given) if isinstance(given, str) else given.items():
        key = column_key(column)
        if not (native := key if key.startswith(PER_KIND) else _NATIVE_BY_KEY.get(key)):
            is_reversed = column_key(own) in _NATIVE_BY_KEY
            hint = f"the native name comes first, as in {own.strip()}={column.strip()}"
            hint = hint if is_reversed else suggestion(column.strip(), COLUMNS)
            raise InputError(f"--columns: there is no native column {quoted(column)}; {hint}")
        if native in names:
            raise InputError(f"--columns names {quoted(native)} twice")
        names[native] = own.strip()
    return names


def _pairs(text: str) -> list[tuple[str, str]]:
    pairs = []
    for pair in filter(str.strip, text.split(",")):
        column, has_name, own = pair.partition("=")
        if not has_name:
            cause = f"--columns has {quoted(pair)}, which is not NATIVE=YOURS, such as gpus=NGPU"
            raise InputError(cause)
        pairs.append((column, own))
    return pairs
