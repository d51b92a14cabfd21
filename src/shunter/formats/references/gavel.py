"""Gavel's throughput JSON, read as references and as a table of true speeds."""

import json
import re
from collections.abc import Sequence
from functools import lru_cache, partial
from pathlib import Path

from shunter.formats.limits import MAX_JSON_BYTES, MAX_NUMBER
from shunter.formats.references.published import origin_of
from shunter.formats.text.json_file import parse_json
from shunter.formats.text.text_file import blaming, read_text
from shunter.model.errors import InputError, quoted
from shunter.model.references import Measurement, PairMeasurement, References, Shape
from shunter.model.speeds import SpeedTable, TrainingSetup

JSON_ENDINGS = (".json", ".json.gz")

_JOB = re.compile(r"\(u?'(.+)', *([1-9]\d{0,8})\)")
_JOB_TYPE = re.compile(r"(.*) \(batch size (\d{1,9})\)")
_SPREAD = "_unconsolidated"
_ALONE = "null"


def read(path: Path) -> References:
    table, origin, found = read_speed_tables([path]), origin_of("Gavel", path), References()
    for setup, steps_per_s in table.alone.items():
        if setup.spread and setup.devices == 1:
            continue  # One worker cannot be spread: the table repeats its speed.
        # The table does not say over how many servers, so take the fewest.
        shape = Shape(setup.kind, setup.batch_size, setup.devices, 2 if setup.spread else 1)
        speed = steps_per_s * (setup.batch_size or 1)
        found.measurements.append(Measurement(setup.model, shape, speed, origin=origin))
    for (setup, partner), steps_per_s in table.paired.items():
        if setup in table.alone:
            kept = steps_per_s / table.alone[setup]
            found.pairs.append(PairMeasurement(*setup[:2], *partner[:2], setup.kind, kept, origin))
        else:
            found.skipped["a pair's job has no speed alone"] += 1
    return found


def read_speed_tables(paths: Sequence[Path]) -> SpeedTable:
    """Each path is a file, or a folder of them. Where two give one set-up, the later one holds."""
    table = SpeedTable()
    for path in paths:
        for file in _files_at(path):
            with blaming(file, lead="not a Gavel throughput table: "):
                _add_gavel_table(_read_json(file), table)
    return table


def split_job_type(job_type: str) -> tuple[str, int | None]:
    """The model and the batch size in `ResNet-18 (batch size 32)`."""
    match = _JOB_TYPE.fullmatch(" ".join(job_type.split()))
    return (match[1], int(match[2])) if match else (job_type, None)


def is_json(file: Path) -> bool:
    return file.name.lower().endswith(JSON_ENDINGS)


def _files_at(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    if files := sorted(filter(is_json, path.iterdir())):
        return files
    raise InputError("the folder holds no speed table (*.json or *.json.gz)", path)


def _read_json(path: Path) -> object:
    advice = "a speed table must be Gavel's JSON"
    return parse_json(
        read_text(path, MAX_JSON_BYTES), path, advice, partial(_without_repeats, path)
    )


def _without_repeats(path: Path, pairs: list[tuple[str, object]]) -> dict[str, object]:
    entries: dict[str, object] = {}
    for key, value in pairs:
        if key in entries:
            raise InputError(f"the key {quoted(key)} is given twice", path)
        entries[key] = value
    return entries


def _add_gavel_table(document: object, table: SpeedTable) -> None:
    for gpu, jobs in _entries(document, "the file").items():
        for job, partners in _entries(jobs, quoted(gpu)).items():
            setup = _setup(gpu, job)
            where = f"{quoted(job)} on {quoted(gpu)}"
            speeds = _entries(partners, where)
            if alone := _speed(speeds.pop(_ALONE, None), where):
                table.alone[setup] = alone
            # Gavel fills every other pair with zeros that were never measured.
            if setup.devices > 1 or setup.spread:
                continue
            for partner, both in speeds.items():
                if (other := _setup(gpu, partner)).devices == 1:
                    if not isinstance(both, list) or len(both) != 2:
                        raise ValueError(f"{where} needs two speeds beside {quoted(partner)}")
                    table.paired[setup, other], _ = (_speed(each, where) for each in both)


def _entries(value: object, where: str) -> dict[str, object]:
    if not isinstance(value, dict) or not value:
        raise ValueError(f"{where} must hold an object with at least one key")
    return value


@lru_cache(maxsize=1024)
def _setup(gpu: str, job: str) -> TrainingSetup:
    if not (match := _JOB.fullmatch(job)):
        raise ValueError(f"{quoted(job)} is not a job such as ('ResNet-18 (batch size 32)', 1)")
    kind = gpu.strip().lower()
    model, batch_size = split_job_type(match[1])
    return TrainingSetup(
        model, batch_size, kind.removesuffix(_SPREAD), int(match[2]), kind.endswith(_SPREAD)
    )


def _speed(value: object, where: str) -> float:
    if isinstance(value, int | float) and not isinstance(value, bool) and 0 <= value <= MAX_NUMBER:
        return float(value)
    raise ValueError(f"{where} needs a finite speed of 0 or more, not {quoted(json.dumps(value))}")
