"""The similarity model's errors on every public table, a family left out at a time."""

from math import log
from statistics import fmean, median

from benchmarks.harness import DATA, table, timed
from shunter.estimate.similar.model import Similarity
from shunter.formats.references.built_in import built_in_references
from shunter.formats.references.merging import merge
from shunter.formats.references.tables import read_references

_FOLDERS = ("timm", "gavel", "pollux", "zeus", "elasticflow-a100", "cpu-vs-gpu")
_HEADER = ["Table", "Rows", "Families", "Error", "NN", "In 1, 2 spreads"]
_HEADER += ["Error given one", "NN given one", "In 1, 2 spreads"]


def report() -> str:
    runs = {
        folder: timed("-m", "shunter", "estimate", "evaluate", DATA / folder, "--json")
        for folder in _FOLDERS
    }
    rows = [_row(f"**{folder}**", run.figures) for folder, run in runs.items()]
    rows[1:1] = [
        _row(name.removeprefix("benchmark-").removesuffix(".csv"), figures)
        for name, figures in runs["timm"].figures["tables"].items()
    ]
    cost = f"The timm run takes {runs['timm'].cpu_s:.0f} CPU-seconds."
    return f"{table(_HEADER, rows)}\n\n{cost} {_pairs()}"


def _row(name: str, figures: dict) -> list[object]:
    cells = [name, figures["rows"], figures["families"]]
    for given in ("", "_given_one"):
        error, nearest, one, two = (
            figures[key + given]
            for key in (
                "median_error",
                "nearest_neighbour_median_error",
                "within_one_spread",
                "within_two_spreads",
            )
        )
        cells += [f"{error:.1%}", f"{nearest:.1%}", f"{one:.0%}, {two:.0%}"] if error else ["-"] * 3
    return cells


def _pairs() -> str:
    references = merge(built_in_references(), read_references([DATA / "gavel"]))
    similarity = Similarity(references, hide_own_family=True)
    working = [(pair.kept, similarity.kept(*pair[:5])) for pair in references.pairs if pair.kept]
    error = median(abs(estimate.value / true - 1) for true, estimate in working)
    constant = median(abs(0.55 / true - 1) for true, _ in working)
    inside = fmean(abs(log(each.value / true)) <= each.spread for true, each in working)
    return (
        f"On Gavel's {len(working):,} working pairs, with both families left out, the speed kept"
        f" has a median error of {error:.1%} (always saying 0.55: {constant:.1%}), and"
        f" {inside:.0%} are within one spread."
    )
