"""`shunter submit`."""

from collections.abc import Callable
from typing import Annotated, Any

import typer

from shunter.cli.asking import service, show, warn
from shunter.cli.options import AsJson
from shunter.cli.submission import assemble
from shunter.formats import request_values as request
from shunter.formats import values
from shunter.model.errors import InputError
from shunter.remote.client import Answer
from shunter.report.text import as_text

_NEEDS, _WHEN, _STOPS, _MODEL = "What it needs", "When it runs", "How it stops", "What it trains"
Text = str | None
Texts = list[str] | None


def _option(panel: str | None, metavar: str | None, help_text: str, *names: str) -> Any:
    return typer.Option(*names, metavar=metavar, help=help_text, rich_help_panel=panel)


def submit(
    command: Annotated[
        list[str],
        typer.Argument(metavar="COMMAND...", help="A script's #SBATCH lines count; flags win."),
    ],
    gpus: Annotated[
        Texts,
        _option(
            _NEEDS,
            "[KIND:]N",
            "Such as 2 or a100:2. Repeat for alternatives. 0 is a CPU slot; 1-4 may be resized.",
            "--gpus",
            "-G",
        ),
    ] = None,
    on: Annotated[Texts, _option(_NEEDS, "KIND=COMMAND", "Another command on that kind.")] = None,
    image: Annotated[
        Text, _option(_NEEDS, "IMAGE", "Under Kubernetes: the container image.")
    ] = None,
    cpus: Annotated[Text, _option(_NEEDS, "N", "Cores in all.", "--cpus", "-c")] = None,
    memory: Annotated[
        Text, _option(_NEEDS, "SIZE", "Host memory, such as 16G.", "--memory", "--mem")
    ] = None,
    gpu_memory: Annotated[Text, _option(_NEEDS, "SIZE", "Memory needed on each GPU.")] = None,
    pack: Annotated[bool | None, _option(_NEEDS, None, "It may share its device.")] = None,
    time: Annotated[
        Text,
        _option(
            _NEEDS, "TIME", "Its time limit: 4h, 90s, or as sbatch: 30 is minutes.", "--time", "-t"
        ),
    ] = None,
    array: Annotated[
        Text, _option(_WHEN, "0-15%2", "An array: tasks 0 to 15, two at a time.", "--array", "-a")
    ] = None,
    dependency: Annotated[
        Texts,
        _option(
            _WHEN,
            "afterok:ID",
            "Wait for another job. Also afterany, afternotok.",
            "--dependency",
            "-d",
        ),
    ] = None,
    priority: Annotated[
        int | None, _option(_WHEN, "N", "Higher goes first. Above 0 needs an admin.")
    ] = None,
    team: Annotated[Text, _option(_WHEN, "NAME", "Whose quota it counts against.")] = None,
    hold: Annotated[bool | None, _option(_WHEN, None, "Wait for `release`.")] = None,
    retries: Annotated[
        int | None, _option(_WHEN, "N", "How often to run again after a failure.")
    ] = None,
    preemptible: Annotated[
        bool | None, _option(_STOPS, None, "It may be stopped for others, and will resume.")
    ] = None,
    signal: Annotated[
        Text, _option(_STOPS, "NAME", "What tells it to stop: TERM, or as sbatch: B:USR1@90.")
    ] = None,
    recipient: Annotated[
        Text, _option(_STOPS, "tree|command", "Which processes get the signal.")
    ] = None,
    grace: Annotated[Text, _option(_STOPS, "TIME", "From the signal to the kill.")] = None,
    model: Annotated[Text, _option(_MODEL, "NAME", "Such as ResNet-50.")] = None,
    batch_size: Annotated[Text, _option(_MODEL, "N[-N]", "Over all devices.")] = None,
    max_batch_per_device: Annotated[
        int | None, _option(_MODEL, "N", "The largest batch that fits, if it is resized.")
    ] = None,
    steps: Annotated[int | None, _option(_MODEL, "N", "Training steps in all.")] = None,
    sample: Annotated[Text, _option(_MODEL, "COMMAND", "A short run, to time each kind.")] = None,
    name: Annotated[
        Text, _option(None, "TEXT", "The job's name; by default the program's.", "--name", "-J")
    ] = None,
    chdir: Annotated[Text, _option(None, "DIR", "Run there, not here.", "--chdir", "-D")] = None,
    output: Annotated[
        Text, _option(None, "FILE", "The log; %j is the id.", "--output", "-o")
    ] = None,
    env: Annotated[Texts, _option(None, "[KIND:]NAME=VALUE", "Add to your environment.")] = None,
    key: Annotated[Text, _option(None, "TEXT", "A repeat with this key adds no job.")] = None,
    dry_run: Annotated[bool, _option(None, None, "Only check and forecast.", "--dry-run")] = False,
    id_only: Annotated[
        bool, _option(None, None, "Print only the id.", "--id-only", "--parsable")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Queue a command, to run in this directory and environment."""
    if id_only and (dry_run or as_json):
        raise InputError("--id-only goes with neither --dry-run nor --json")
    plain = {
        "image": image,
        "name": name,
        "team": team,
        "priority": priority,
        "hold": hold,
        "retries": retries,
        "preemptible": preemptible,
        "pack": pack,
        "recipient": recipient,
        "model": model,
        "max_batch_per_device": max_batch_per_device,
        "steps": steps,
        "workdir": chdir,
        "output": output,
        "key": key,
    }
    flags = {
        **_parsed("gpus", gpus, request.parse_gpus),
        **_parsed("cpus", cpus, values.parse_number, "cpus"),
        **_parsed("memory", memory, values.parse_memory_mib, "memory_mib"),
        **_parsed("gpu-memory", gpu_memory, values.parse_memory_mib, "device_memory_mib"),
        **_parsed("time", time, request.parse_time_limit, "time_limit_s"),
        **_parsed("array", array, request.parse_array),
        **_parsed("dependency", dependency, request.parse_dependencies, "dependencies"),
        **_parsed("signal", signal, request.parse_signal),
        **_parsed("grace", grace, values.parse_duration, "grace_s"),
        **_parsed("batch-size", batch_size, request.parse_batch_size),
        **{field: value for field, value in plain.items() if value is not None},
    }
    fields = assemble(command, flags, on or [], env or [], sample, warn)
    with service() as client:
        if dry_run:
            show(client.dry_run(**fields), as_json, _advice)
        else:
            show(client.submit(**fields), as_json, (lambda job: job["id"]) if id_only else _receipt)


def _parsed(flag: str, given: Text | Texts, parse: Callable[[str], Any], field: str = "") -> Answer:
    """Without `field`, the parser names its own."""
    if given is None:
        return {}
    try:
        value = parse(given if isinstance(given, str) else ",".join(given))
    except ValueError as error:
        raise InputError(f"--{flag}: {error}") from None
    return {field: value} if field else dict(value)


def _receipt(receipt: Answer) -> str:
    verb = "Already submitted" if receipt["repeated"] else "Submitted"
    tasks = f", an array of {receipt['tasks']:,} tasks" if receipt["tasks"] > 1 else ""
    return f"{verb} job {receipt['id']}{tasks}"


def _advice(answer: Answer) -> str:
    return "\n".join(
        map(as_text, ["It would be accepted; nothing was submitted.", *answer["advice"]])
    )
