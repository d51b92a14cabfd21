"""The jobs of `sacct --json`, from Slurm 21.08 on, spelt as the text form spells them."""

import json
import re
from collections.abc import Iterable, Iterator
from math import isfinite
from typing import Any

from shunter.formats.limits import MAX_SACCT_JOB_CHARACTERS
from shunter.formats.slurm.sacct.fields import Cells, Record, Unreadable
from shunter.formats.text.json_file import check_values
from shunter.model.errors import InputError, quoted

_NO_VALUE = 0xFFFFFFFE
"""Old schemas write this for a number that is not set, and one more for an infinite one."""
_TOKEN = re.compile(r"\S")
_LONGEST_ATOM = 32
"""A number, a word or an escape that a piece's end cuts fails no farther from that end."""


def read_records(pieces: Iterable[str], source: object) -> Iterator[Record]:
    stream = _Stream(pieces, source)
    has_jobs = False
    while stream.peek():  # Exports may be joined end to end.
        for _ in stream.members("{", "}"):
            key = stream.value()
            stream.expect(":")
            if key == "jobs":
                has_jobs = True
                for _ in stream.members("[", "]"):
                    yield stream.line(), _record(stream.value())
            elif (value := stream.value()) and key == "errors":
                raise InputError(f"sacct reported an error: {_first_error(value)}", source)
    if not has_jobs:
        raise InputError("this JSON has no list of jobs, as sacct --json writes", source)


def _first_error(errors: object) -> str:
    error = errors[0] if isinstance(errors, list) else errors
    if isinstance(error, dict):
        error = error.get("description") or error.get("error")
    return quoted(str(error))


class _Stream:
    """JSON that is decoded one value at a time, as a year's export is gigabytes."""

    def __init__(self, pieces: Iterable[str], source: object) -> None:
        self._pieces, self._source = iter(pieces), source
        self._decode = json.JSONDecoder(strict=False).raw_decode
        self._text, self._at = "", 0
        self._line, self._counted_to = 1, 0

    def line(self) -> int:
        self._line += self._text.count("\n", self._counted_to, self._at)
        self._counted_to = self._at
        return self._line

    def peek(self) -> str:
        """Go to the next token, and give its first character."""
        while not (match := _TOKEN.search(self._text, self._at)):
            self._at = len(self._text)
            if not self._read_on():
                return ""
        self._at = match.start()
        return match[0]

    def expect(self, mark: str) -> None:
        if (found := self.peek()) != mark:
            raise self._error(f"expecting {mark!r}" if found else "it is cut short")
        self._at += 1

    def members(self, opening: str, closing: str) -> Iterator[None]:
        """Stops at each member of an object or list, for the caller to read."""
        self.expect(opening)
        if self.peek() != closing:
            yield
            while self.peek() == ",":
                self._at += 1
                self.peek()
                yield
        self.expect(closing)

    def value(self) -> object:
        self.peek()
        while True:
            try:
                value, end = self._decode(self._text, self._at)
            except json.JSONDecodeError as error:
                near_end = error.pos + _LONGEST_ATOM > len(self._text)
                if (near_end or error.msg.startswith("Unterminated")) and self._read_on():
                    continue
                self._at = error.pos
                raise self._error("it is cut short" if near_end else error.msg.lower()) from None
            except (RecursionError, ValueError):
                raise self._error("a value is too deep or too long") from None
            if end < len(self._text) or not self._read_on():
                self._at = end
                return value

    def _read_on(self) -> bool:
        """At least doubles what is unread, so that a large value is decoded only a few times."""
        unread = len(self._text) - self._at
        if unread > MAX_SACCT_JOB_CHARACTERS:
            cause = f"a job is above the limit of {MAX_SACCT_JOB_CHARACTERS // 2**20} MiB"
            raise InputError(f"{cause}; leave out steps with sacct -X", self._source, self.line())
        more, size = [], 0
        for piece in self._pieces:
            more.append(piece)
            if (size := size + len(piece)) > unread:
                break
        if size:
            self.line()
            self._text = "".join((self._text[self._at :], *more))
            self._at = self._counted_to = 0
            check_values(self._text, self._source, self._line)
        return bool(size)

    def _error(self, cause: str) -> InputError:
        return InputError(f"this is not sacct's JSON: {cause}", self._source, self.line())


def _record(job: Any) -> Cells | Unreadable:
    try:
        return _cells(job)
    except KeyError as error:
        return Unreadable(f"the job has no {error}, so it is not from sacct --json")
    except (AttributeError, TypeError):
        return Unreadable("the job's values are not of the types that sacct --json writes")


def _cells(job: Any) -> Cells:
    time, tres = job["time"], job.get("tres") or {}
    state = (job.get("state") or {}).get("current") or ""
    return (
        _id(job),
        _text(job.get("cluster")),
        _text(job.get("user") or (job.get("association") or {}).get("user")),
        _text(job.get("account")),
        _text(job.get("partition")),
        _text(job.get("qos")),
        _text(job.get("name")),
        _number(time["submission"]),
        _number(time.get("eligible")),
        _number(time.get("start")) or "None",
        _number(time.get("end")),
        _number(time.get("elapsed")),
        _number(time.get("limit")),
        _state(state if isinstance(state, list) else [state]),
        _text(job.get("nodes")),
        _number(job.get("allocation_nodes")),
        _number((job.get("required") or {}).get("CPUs")),
        "",
        _tres(tres.get("requested")),
        _tres(tres.get("allocated")),
        "",
        "",
        _text(job.get("constraints")),
    )


def _id(job: Any) -> str:
    array, het = job.get("array") or {}, job.get("het") or {}
    if (leader := _number(het.get("job_id"))) not in ("", "0"):
        return f"{leader}+{_number(het.get('job_offset')) or 0}"
    if (parent := _number(array.get("job_id"))) not in ("", "0"):
        if task := _number(array.get("task_id")):
            return f"{parent}_{task}"
        if tasks := array.get("task"):
            return f"{parent}_[{tasks}]"
    return _number(job["job_id"])


def _state(words: list[Any]) -> str:
    """A state may be followed by flags, and two of them say more than it does."""
    telling = [word for word in words if word in ("REQUEUED", "RESIZING")]
    return _text((telling or words)[0])


def _text(value: object) -> str:
    return "" if value is None else str(value)


def _number(value: Any) -> str:
    if isinstance(value, dict):
        is_set = value.get("set", True) and not value.get("infinite")
        value = value.get("number") if is_set else None
    if isinstance(value, float) and not isfinite(value):
        raise TypeError
    return str(value) if value is not None and 0 <= value < _NO_VALUE else ""


def _tres(items: Any) -> str:
    return ",".join(
        f"{item['type']}/{name}={item['count']}"
        if (name := item.get("name"))
        else f"{item['type']}={item['count']}"
        for item in items or ()
        if item["type"] in ("cpu", "mem", "node", "gres")
    )
