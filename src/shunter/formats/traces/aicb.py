"""AICB's lists of collective operations, merged into the few exchanges of one iteration."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

from shunter.formats.text.table import Column, Table, find_table, incomplete_header, number_column
from shunter.formats.text.text_file import blaming, read_rows_text
from shunter.formats.text.values import parse_number, parse_positive_count
from shunter.model.errors import InputError, quoted
from shunter.model.speeds import Exchange, Parallelism, Stage, TrafficProfile
from shunter.model.spelling import suggestion
from shunter.model.traffic import Collective

REQUIRED = ("comm_type", "comm_group", "comm_group_size", "msg_size", "stage")

_END = "epoch_end"
_SILENT = ("barrier", "computation", "irecv")
"""What `irecv` gets, another rank's `isend` has sent."""
_COLLECTIVES = {
    **dict.fromkeys(
        ("all_reduce", "all_gather", "reduce_scatter", "broadcast", "reduce"), Collective.RING
    ),
    "all_to_all": Collective.ALL_TO_ALL,
    "isend": Collective.PIPELINE,
}
_GROUPS = {
    "tp_group": Parallelism.TENSOR,
    "ep_tp_group": Parallelism.TENSOR,
    "dp_group": Parallelism.DATA,
    "ep_dp_group": Parallelism.DATA,
    "ep_group": Parallelism.EXPERT,
    "pp_group": Parallelism.PIPELINE,
    "all": Parallelism.ALL,
}
_RANKS_IN_TITLE = re.compile(r"\[rank0 ~ rank(\d{1,6})\]")
_LEAST_SHARE = 0.01
"""Of an iteration's traffic. Smaller exchanges, such as the loss's, are left out."""

# An untimed file's compute: 16-bit weights, one sequence of 2,048 tokens, half an A100's peak.
_WEIGHT_BYTES = 2
_FLOPS_A_PARAMETER = 6 * 2048
_FLOPS_A_MS = 150e9


class _Operation(NamedTuple):
    """One row that sends something."""

    line: int
    name: str
    parallelism: Parallelism
    ranks: int | None
    message_bytes: float
    stage: Stage
    elapsed_ms: float | None


class _Iteration(NamedTuple):
    """The rows between two ends of an epoch."""

    operations: list[_Operation]
    elapsed_ms: float | None


def read_profile(path: Path) -> TrafficProfile | None:
    """None for a file of another kind."""
    text = read_rows_text(path)
    if not (found := find_table(text, path, [REQUIRED])):
        if error := incomplete_header(text, path, [REQUIRED]):
            raise error
        return None
    # Start-up comes first, and the iteration after it is several times slower than the rest.
    iterations = _read_iterations(found[1])[1:]
    iterations = iterations[1:] or iterations
    if not iterations:
        raise InputError(f"no whole iteration: an {_END} row ends start-up, then each one", path)
    operations = [operation for iteration in iterations for operation in iteration.operations]
    ranks = _group_sizes(operations, _RANKS_IN_TITLE.search(text))
    iterations_ms = [iteration.elapsed_ms or 0.0 for iteration in iterations]
    timed = any(iterations_ms) or any(operation.elapsed_ms for operation in operations)
    if timed and (untimed := next((each for each in operations if each.elapsed_ms is None), None)):
        raise InputError("_elapsed_time is missing, though other rows have it", path, untimed.line)
    if not (exchanges := _merged(operations, ranks, len(iterations), timed)):
        raise InputError("the iterations send nothing", path)
    if timed:
        compute_ms = max(fmean(iterations_ms) - sum(each.measured_ms for each in exchanges), 0.0)
    else:
        compute_ms = _parameters(operations) / len(iterations) * _FLOPS_A_PARAMETER / _FLOPS_A_MS
    return TrafficProfile(
        exchanges,
        compute_ms,
        ranks.get(Parallelism.TENSOR, 1),
        ranks.get(Parallelism.PIPELINE, 1),
        ranks.get(Parallelism.EXPERT),
    )


def _read_iterations(table: Table) -> list[_Iteration]:
    columns = (
        Column("comm_type", _one_of([*_COLLECTIVES, *_SILENT, _END])),
        Column("comm_group", default=""),
        _optional("comm_group_size", parse_positive_count),
        number_column("msg_size", str, ""),  # A computation has its shapes here.
        Column("stage", _parse_stage, Stage.STEP),
        _optional("_elapsed_time", parse_number),
        _optional("count", parse_positive_count),
    )
    iterations: list[_Iteration] = []
    operations: list[_Operation] = []
    parse_group = _one_of(_GROUPS)
    for line, (name, group, ranks, size, stage, elapsed_ms, count) in table.rows(columns):
        if name == _END:
            iterations.append(_Iteration(operations, elapsed_ms))
            operations = []
        elif name not in _SILENT:
            with blaming(table.source, line):
                parallelism, message_bytes = _GROUPS[parse_group(group)], parse_number(size)
            times = count or 1
            elapsed_ms = elapsed_ms and elapsed_ms * times
            operations.append(
                _Operation(line, name, parallelism, ranks, message_bytes * times, stage, elapsed_ms)
            )
    return iterations


def _one_of(known: Iterable[str]) -> Callable[[str], str]:
    def parse(text: str) -> str:
        if (name := text.lower().rpartition(".")[2]) not in known:
            raise ValueError(f"{quoted(text)} is unknown; {suggestion(name, known)}")
        return name

    return parse


def _optional(name: str, parse: Callable[[str], float]) -> Column:
    return number_column(name, lambda text: None if text.lower() == "none" else parse(text), None)


def _parse_stage(text: str) -> Stage:
    return next((stage for stage in Stage if text.upper().startswith(stage.name)), Stage.STEP)


def _group_sizes(
    operations: list[_Operation], title: re.Match[str] | None
) -> dict[Parallelism, int]:
    """Many rows lack their group's size, and another row of that group has it."""
    sizes: dict[Parallelism, int] = {}
    for operation in operations:
        if operation.ranks:
            sizes[operation.parallelism] = max(operation.ranks, sizes.get(operation.parallelism, 0))
    if any(operation.parallelism is Parallelism.PIPELINE for operation in operations):
        # A send may count only its own peer, so look at what the other groups leave over.
        in_stage = sizes.get(Parallelism.TENSOR, 1) * sizes.get(Parallelism.DATA, 1)
        left_over = (int(title[1]) + 1) // in_stage if title else 0
        sizes[Parallelism.PIPELINE] = max(sizes.get(Parallelism.PIPELINE, 0), left_over, 2)
    return sizes


def _merged(
    operations: list[_Operation], ranks: dict[Parallelism, int], iterations: int, timed: bool
) -> tuple[Exchange, ...]:
    """One exchange for each stage, group and collective."""
    alike = defaultdict(list)
    for each in operations:
        alike[each.stage, each.parallelism, _COLLECTIVES[each.name]].append(each)
    exchanges = []
    for key in sorted(alike, key=lambda key: key[0]):
        size = ranks.get(key[1]) or ranks.get(Parallelism.DATA, 2)
        sent_bytes = sum(_sent_bytes(each, each.ranks or size) for each in alike[key])
        measured_ms = sum(each.elapsed_ms or 0.0 for each in alike[key])
        exchanges.append(Exchange(*key, sent_bytes / iterations, measured_ms / iterations))
    weights = [each.measured_ms if timed else each.sent_bytes for each in exchanges]
    least = _LEAST_SHARE * sum(weights)
    return tuple(each for each, weight in zip(exchanges, weights, strict=True) if weight > least)


def _sent_bytes(operation: _Operation, ranks: int) -> float:
    """By each rank. A message's size is that of the whole buffer, as in NCCL's own tests."""
    if operation.name == "isend":
        return operation.message_bytes
    if operation.name in ("broadcast", "reduce"):
        return operation.message_bytes if ranks > 1 else 0.0
    passes = 2 if operation.name == "all_reduce" else 1
    return operation.message_bytes * passes * (ranks - 1) / ranks


def _parameters(operations: list[_Operation]) -> float:
    """Those that a rank computes with: the weights that it gathers, or else its gradients."""
    replicated = [each for each in operations if each.parallelism is Parallelism.DATA]
    # ZeRO-3 gathers them a second time for the backward pass.
    weights = [each for each in replicated if each.name == "all_gather"]
    weights = [each for each in weights if each.stage is not Stage.BACKWARD]
    return sum(each.message_bytes for each in weights or replicated) / _WEIGHT_BYTES
