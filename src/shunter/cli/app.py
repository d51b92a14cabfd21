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

_CLIENTS = "Use a service"
_MODULES: dict[str, dict[str, tuple[str, ...]]] = {
    "Replay and estimate": {
        "replays.compare": ("simulate", "compare"),
        "replays.importing": ("import_",),
        **{f"replays.{name}": (name,) for name in ("plan", "generate", "interleave")},
        **{f"models.{name}": (name,) for name in ("profile", "profiles", "estimate")},
    },
    "Run jobs": {
        f"serving.{name}": (name,) for name in ("run", "serve", "check_config", "hand_back")
    },
    _CLIENTS: {
        "clients.submit": ("submit",),
        "clients.jobs": (
            "queue",
            "status",
            "why",
            "logs",
            "wait",
            "cancel",
            "hold",
            "release",
            "history",
        ),
        "clients.cluster": ("nodes", "drain", "undrain", "usage"),
        "clients.token": ("token",),
    },
}
_HOMES = {
    name.rstrip("_").replace("_", "-"): (panel, module, name)
    for panel, modules in _MODULES.items()
    for module, names in modules.items()
    for name in names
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
            settings = {"allow_interspersed_args": _is_interspersed(word)}
            app.command(word, rich_help_panel=panel, context_settings=settings)(command)
    return app


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"shunter {version('shunter')}")
        sys.exit(0)


def _is_interspersed(word: str) -> bool:
    """What follows a job's program is that program's own."""
    return word != "submit"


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
    if words[:1] == ["queue"] and {*words[1:]} <= {"--all", "--json"}:
        # People and scripts poll this, and loading the parser is most of its time.
        from shunter.cli.clients.listing import print_queue

        print_queue(every="--all" in words, as_json="--json" in words)
        sys.exit(0)
    panel, module, name = _HOMES.get(words[0] if words else "", ("", "", ""))
    if panel == _CLIENTS and name != "token":
        from shunter.cli.quick import plain_arguments

        command = getattr(import_module(f"shunter.cli.{module}"), name)
        given = plain_arguments(command, words[1:], interspersed=_is_interspersed(name))
        if given is not None:
            command(**given)
            sys.stdout.flush()
            sys.exit(0)
    _app([word for word in words[:1] if word in _HOMES] or _HOMES)(prog_name="shunter")


def _refuse(message: str) -> None:
    print(f"shunter: {message}", file=sys.stderr)
    sys.exit(2)
