"""`shunter estimate MODEL` and `shunter estimate evaluate`."""

import os
import sys
from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer.core import TyperGroup

from shunter.cli.models.profiles import TablesArgument, stored_references
from shunter.cli.options import AsJson, DatabaseOption, print_json
from shunter.cli.replays.progress import progress_bar
from shunter.formats.references.built_in import built_in_references
from shunter.formats.references.merging import merge
from shunter.formats.traces.results import write_csv
from shunter.model.errors import InputError
from shunter.model.references import Estimate, References, Shape
from shunter.report import references as report
from shunter.report.tables import show

if TYPE_CHECKING:
    from shunter.estimate.similar.evaluation import Prediction

_DEVICES_A_NODE = 8
_LARGEST_COUNT = 10**9


class _ModelByDefault(TyperGroup):
    """Reads `estimate MODEL` as `estimate model MODEL`."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        if args and args[0] not in (*self.commands, *ctx.help_option_names):
            args = ["model", *args]
        return super().parse_args(ctx, args)


estimate = typer.Typer(
    cls=_ModelByDefault,
    help="Estimate a model's training speed: `shunter estimate MODEL`. Or test the estimator.",
    no_args_is_help=True,
)


@estimate.command("model")
def estimate_model(
    model: Annotated[
        str, typer.Argument(help="A name from `shunter profiles list`, or any other.")
    ],
    kind: Annotated[
        list[str] | None,
        typer.Option(
            help="A kind of device, such as a100. Repeatable.", show_default="all that are known"
        ),
    ] = None,
    batch_size: Annotated[
        int, typer.Option(min=1, max=_LARGEST_COUNT, help="The batch on each GPU.")
    ] = 32,
    gpus: Annotated[
        int, typer.Option(min=1, max=_LARGEST_COUNT, help="How many GPUs it trains on.")
    ] = 1,
    nodes: Annotated[
        int | None,
        typer.Option(
            min=1,
            help="How many nodes those are on.",
            show_default=f"one for every {_DEVICES_A_NODE} GPUs",
        ),
    ] = None,
    profiles: Annotated[
        list[Path] | None, typer.Option(metavar="PATH", help="Further tables. Repeatable.")
    ] = None,
    database: DatabaseOption = None,
    as_json: AsJson = False,
) -> None:
    """Show a model's speed and memory, with spread and origin. The word `model` may be left out."""
    from shunter.estimate.similar.model import Similarity

    nodes = nodes or -(-gpus // _DEVICES_A_NODE)
    if nodes > gpus:
        raise InputError("--nodes is above --gpus")
    if not all(name.strip() for name in (model, *(kind or ()))):
        raise InputError("a model or a kind is blank")
    references = merge(stored_references(database, built_in=True), _read(profiles or []))
    similarity = Similarity(references)
    kinds = kind or [*references.devices, *(row.shape.kind for row in references.measurements)]
    shapes = (Shape(each, batch_size, gpus, nodes) for each in dict.fromkeys(kinds))
    speeds = {shape.kind: similarity.speed(model, shape) for shape in shapes}
    memory, nearest = similarity.memory_mib(model, batch_size), similarity.nearest(model)
    characteristics = similarity.characteristics(model)
    if as_json:
        answer = {
            **{"model": model, "batch_size": batch_size, "gpus": gpus, "nodes": nodes},
            "characteristics": characteristics._asdict(),
            "samples_per_s": {each: _plain(speed) for each, speed in speeds.items()},
            "memory_mib": memory and _plain(memory),
            "nearest": [{"model": name, "distance": distance} for name, distance in nearest],
        }
        print_json(answer)
        return
    shown = {f"samples/s on {each}": speed for each, speed in speeds.items()}
    show(
        f"Training {model}. Batch size: {batch_size:,} a GPU. GPUs: {gpus:,}. Nodes: {nodes:,}.",
        report.characteristics_line(characteristics),
        report.estimates_table(shown | ({"MiB on each GPU": memory} if memory else {})),
        report.nearest_table(nearest) if nearest else "No measured model can be compared with it.",
    )


@estimate.command()
def evaluate(
    paths: TablesArgument,
    as_json: AsJson = False,
    out: Annotated[Path | None, typer.Option(metavar="DIR", help="For predictions.csv.")] = None,
) -> None:
    """Predict every speed in the tables, with the model's whole family left out."""
    # The matrices are small, and NumPy's threads would only spin. It reads this on import.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    from shunter.estimate.similar.evaluation import accuracy, accuracy_by_table, predict_left_out

    tables = _read(paths)
    if not tables.measurements:
        raise InputError("there is no measured speed to predict", ", ".join(map(str, paths)))
    if out:
        out.mkdir(parents=True, exist_ok=True)
    with progress_bar() as bar:
        progress = (lambda done, total: bar("Evaluating", done / total)) if bar else None
        descriptions = replace(built_in_references(), measurements=[])
        predictions = predict_left_out(merge(descriptions, tables), progress)
    if out:
        _write(predictions, out / "predictions.csv")
    pooled, by_table = accuracy(predictions), accuracy_by_table(predictions)
    if as_json:
        details = {name: asdict(each) for name, each in by_table.items()}
        skipped = {"skipped": tables.skipped}
        print_json(asdict(pooled) | skipped | {"tables": details})
    else:
        show(*report.accuracy_tables(pooled, by_table))


def _read(paths: Sequence[Path]) -> References:
    from shunter.formats.references.tables import read_references

    found = read_references(paths)
    for line in report.skipped_lines(found):
        print(line, file=sys.stderr)
    return found


def _plain(found: Estimate) -> dict[str, object]:
    return found._asdict() | {"origin": found.origin.name.lower()}


def _write(predictions: "Sequence[Prediction]", path: Path) -> None:
    from shunter.estimate.similar.evaluation import table_name

    write_csv(
        path,
        "table,model,true,predicted,spread,predicted_given_one,variant,kind,batch_size,devices,nodes",
        (
            [
                *(table_name(row), row.model.partition("@")[0], row.samples_per_s),
                *(unseen.value, unseen.spread, given_one.value if given_one else None),
                *(row.model.partition("@")[2], *row.shape),
            ]
            for row, unseen, given_one, *_ in predictions
        ),
    )
