"""Every job's runs, packed small for timeline.js."""

import base64
import json
import zlib
from typing import NamedTuple

import numpy as np

from shunter.report.text import as_text
from shunter.study.details import Floats, Indexes
from shunter.study.pages.charts import COLOURS, Spec
from shunter.study.replays import Case
from shunter.study.study import Study

_MOST_BYTES = 4_000_000
"""With Plotly and the charts, a page then stays under 10 MB, which mail servers pass."""


class Timeline(NamedTuple):
    """The runs that a page carries, and the cases that they belong to."""

    cases: list[Case]
    """Always the baseline and the challenger, and as many others as fit."""
    data: Spec


def timeline(study: Study) -> Timeline:
    details, owners = study.details(study.baseline), study.facts.owners
    submit_ms, alone_ms = _milliseconds(details.submit_s), _milliseconds(details.alone_s)
    jobs = {
        "ids": _texts(details.ids),
        "owners": _texts(owners.names),
        "owner": _column(owners.of_job),
        "submit": _column(submit_ms),
        "alone": _column(alone_ms),
    }
    size, cases = len(json.dumps(jobs)), {}
    for case in study.cases:
        packed = _runs(study, case, submit_ms, alone_ms)
        size += len(json.dumps(packed))
        if size > _MOST_BYTES and case not in (study.baseline, study.challenger):
            break
        cases[case] = packed
    shared = {"end": study.end_s, "ownerWord": study.facts.owner_word, "colours": COLOURS}
    return Timeline(list(cases), shared | {"jobs": jobs, "cases": list(cases.values())})


def _runs(study: Study, case: Case, submit_ms: Indexes, alone_ms: Indexes) -> Spec:
    """In order of job, and as differences from the job's own times, which are mostly zero."""
    runs, nodes = study.details(case).runs, study.cluster(case).nodes
    order = np.argsort(runs.job, kind="stable")
    devices = runs.devices[np.argsort(runs.job.repeat(runs.counts), kind="stable")]
    job = runs.job[order]
    start_ms, end_ms = _milliseconds(runs.start_s[order]), _milliseconds(runs.end_s[order])
    places = [(node.name, at, kind) for node in nodes for at, kind in enumerate(node.devices)]
    return {
        "names": _texts([f"{name}:{at}" for name, at, _ in places]),
        "kinds": _texts([kind for *_, kind in places]),
        "job": _column(job),
        "delay": _column(start_ms - submit_ms[job]),
        "extra": _column(end_ms - start_ms - alone_ms[job]),
        "count": _column(runs.counts[order]),
        "devices": _column(devices),
    }


def _milliseconds(times_s: Floats) -> Indexes:
    return np.rint(np.nan_to_num(times_s, posinf=0.0) * 1000).astype(np.int64)


def _column(values: Indexes) -> Spec:
    """Steps between neighbours, over their common divisor, with the sign in the lowest bit.

    All lowest bytes come first, then all second bytes, and so on, as that deflates best.
    """
    steps = np.diff(values, prepend=0)
    unit = int(np.gcd.reduce(steps)) or 1
    folded = 2 * np.abs(steps // unit) + (steps < 0)
    width = (int(folded.max(initial=1)).bit_length() + 7) // 8
    planes = folded.astype("<u8").view(np.uint8).reshape(-1, 8).T[:width]
    return {"length": len(values), "unit": unit, "bytes": _deflated(planes.tobytes())}


def _texts(texts: list[str]) -> str:
    return _deflated(json.dumps(list(map(as_text, texts)), separators=(",", ":")).encode())


def _deflated(raw: bytes) -> str:
    return base64.b64encode(zlib.compress(raw)).decode()
