"""The `shunter` command."""

import atexit
import gc
import io
import os
import sys
from collections.abc import Collection
from importlib import import_module
from typing import TYPE_CHECKING, Annotated

from shunter.model.errors import InputError

if TYPE_CHECKING:
    import typer

_MODULES = {
    "Run your jobs": {
        "clients.submit": "submit",
        "clients.shell": "shell",
        "clients.jobs": "queue status why logs wait cancel hold release history",
        "clients.changes": "update rerun",
        "serving.run": "run",
    },
    "Keep a server or a cluster": {
        "serving.serve": "serve",
        "clients.cluster": "nodes usage drain undrain",
        "clients.token": "token",
        "serving.doctor": "doctor",
        "serving.lab": "setup",
        "serving.check_config": "check_config",
        "serving.upkeep": "backup restore prune",
        "serving.hand_back": "hand_back",
    },
    "Ask what would be better": {
        "replays.compare": "compare plan simulate",
        "replays.importing": "import_",
        "models.estimate": "estimate",
    },
    "Network and research": {
        **{f"replays.{name}": name for name in ("generate", "interleave")},
        **{f"models.{name}": name for name in ("profile", "profiles")},
    },
}
_HOMES = {
    name.rstrip("_").replace("_", "-"): (panel, module, name)
    for panel, modules in _MODULES.items()
    for module, names in modules.items()
    for name in names.split()
}


def _app(wanted: Collection[str]) -> "typer.Typer":
    """Only the command in use is imported, so that each starts quickly."""
    import typer

    version_option = typer.Option("--version", callback=_print_version, help="Show the version.")

    def options(version: Annotated[bool, version_option] = False) -> None: ...

    app = typer.Typer(
        help="Schedule machine-learning jobs on shared, unlike devices.",
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        callback=options,
    )
    for word in wanted:
        panel, module, name = _HOMES[word]
        command = getattr(import_module(f"shunter.cli.{module}"), name)
        if isinstance(command, typer.Typer):
            app.add_typer(command, name=word, rich_help_panel=panel)
        else:
            # What follows a job's program is that program's own.
            settings = {"allow_interspersed_args": word not in ("submit", "shell")}
            app.command(word, rich_help_panel=panel, context_settings=settings)(command)
    return app


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"shunter {version('shunter')}")
        sys.exit(0)


def main() -> None:
    # Imports make few cycles, and at exit none is worth looking for.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
    if isinstance(sys.stdout, io.TextIOWrapper) and sys.stdout.errors == "strict":
        # A name may hold letters that this terminal's encoding lacks.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        _run(sys.argv[1:])
    except BrokenPipeError:
        # As after `| head`. Leaving in the usual way would try the pipe again.
        os._exit(1)
    except KeyboardInterrupt:
        sys.exit(130)
    except InputError as error:
        _refuse(str(error))
    except OSError as error:
        _refuse(f"{error.filename}: {error.strerror}" if error.filename else str(error))


def _run(words: list[str]) -> None:
    is_known = bool(words) and words[0] in _HOMES
    is_client = is_known and _HOMES[words[0]][1].startswith("clients.")
    try:
        if is_client and words[0] == "queue" and {*words[1:]} <= {"--all", "--json"}:
            # People and scripts poll this. It takes 83 ms of CPU time, and through Typer 149 ms.
            from shunter.cli.clients.connection import print_queue

            every, as_json = "--all" in words, "--json" in words
            print_queue(None, None, every=every, forecast=True, as_json=as_json)
            sys.exit(0)
        from typer.main import get_command

        from shunter.cli.options import hide_types
        from shunter.cli.quick import skip_needless_checks

        group = get_command(_app(words[:1] if is_known else _HOMES))
        if is_client:
            skip_needless_checks(group)
        hide_types(group)
        group(prog_name="shunter")
    finally:
        if is_client:
            sys.stdout.flush()


def _refuse(message: str) -> None:
    print(f"shunter: {message}", file=sys.stderr)
    sys.exit(2)
