"""`shunter profile`."""

import sys
from contextlib import redirect_stdout
from typing import Annotated

import typer

from shunter.cli.options import AsJson, DatabaseOption, finite, print_json
from shunter.formats.references.database import add, default_path
from shunter.model.errors import InputError
from shunter.model.references import Characteristics, Measurement, References

_BATCH_SIZE = 8


def profile(
    model: Annotated[
        str,
        typer.Argument(help="module:function, file.py:function, or a built-in such as resnet50."),
    ],
    inputs: Annotated[
        list[str] | None,
        typer.Option(
            "--input",
            metavar="SHAPE[:TYPE]",
            help="One sample, such as 3x224x224 or 128:int64. Repeat for each argument.",
        ),
    ] = None,
    batch_sizes: Annotated[
        list[int] | None,
        typer.Option(
            "--batch-size",
            min=1,
            max=2**30,
            show_default=str(_BATCH_SIZE),
            help="A batch size to time. Repeatable.",
        ),
    ] = None,
    devices: Annotated[
        list[str] | None,
        typer.Option(
            "--device",
            show_default="one of each kind",
            help="cpu, cuda, cuda:1 or a kind. Repeatable.",
        ),
    ] = None,
    seconds: Annotated[
        float, typer.Option(min=0, callback=finite, help="How long to time each batch size.")
    ] = 3,
    name: Annotated[str | None, typer.Option(help="The model's name in the database.")] = None,
    timed: Annotated[
        bool, typer.Option("--measure/--no-measure", help="Time training steps.")
    ] = True,
    save: Annotated[bool, typer.Option(help="Add the results to the database.")] = True,
    database: DatabaseOption = None,
    as_json: AsJson = False,
) -> None:
    """Count a PyTorch model's size and work, and time its training steps."""
    if name is not None and not name.strip():
        raise InputError("--name is blank")
    _require_torch()
    from shunter.profiler.count import count
    from shunter.profiler.devices import choose_devices
    from shunter.profiler.find import find_subject
    from shunter.profiler.inputs import parse_input
    from shunter.profiler.measure import FailedShape, measure

    chosen = choose_devices(devices or ()) if timed else []
    results: list[Measurement | FailedShape] = []
    # What the user's code prints must not end up in the JSON.
    with redirect_stdout(sys.stderr):
        subject = find_subject(model, [parse_input(text) for text in inputs or ()])
        subject = subject._replace(name=(name or subject.name).strip())
        counted = count(subject)
        for device in chosen:
            print(f"Timing {subject.name} on {device.product}...")
            results += measure(subject, counted, device, batch_sizes or [_BATCH_SIZE], seconds)
    measurements = [result for result in results if isinstance(result, Measurement)]
    failures = [result for result in results if isinstance(result, FailedShape)]
    if as_json:
        answer: dict[str, object] = {"model": subject.name, "characteristics": counted._asdict()}
        for key, rows in (("measurements", measurements), ("failures", failures)):
            answer[key] = [row._asdict() | {"shape": row.shape._asdict()} for row in rows]
        print_json(answer)
    else:
        _print_counts(subject.name, counted)
        for row in measurements:
            memory = f", {row.memory_mib:,.0f} MiB" if row.memory_mib else ""
            speed = f"{row.samples_per_s:,.2f} samples/s{memory} (measured)"
            print(f"{row.shape.kind}, batch {row.shape.batch_size}: {speed}")
        for shape, cause in failures:
            print(f"{shape.kind}, batch {shape.batch_size}: {cause}")
    if not measurements and not all(failure.out_of_memory for failure in failures):
        raise InputError("no training step ran, so nothing is saved; --no-measure only counts")
    if save:
        path = database or default_path()
        add(path, References(models={subject.name: counted}, measurements=measurements))
        print(f"Saved to {path}", file=sys.stderr)


def _require_torch() -> None:
    try:
        import torch  # noqa: F401
    except (ImportError, OSError) as error:
        raise InputError(
            f"profiling needs PyTorch ({error}); "
            'in Shunter\'s source directory, run: pip install ".[torch]"'
        ) from None


def _print_counts(name: str, counted: Characteristics) -> None:
    print(name)
    for label, number in (
        ("parameters", counted.parameters),
        ("multiply-adds a sample", counted.multiply_adds),
        ("activations a sample", counted.activations),
        ("inputs a sample", counted.input_size),
    ):
        print(f"  {label:<24}{'unknown' if number is None else f'{number:,.0f}':>18}")
    layers = ", ".join(f"{count} {kind}" for kind, count in (counted.layers or {}).items())
    print(f"  layers: {layers or 'none'}")
