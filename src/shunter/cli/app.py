"""The `shunter` command."""

import atexit
import gc
import os
import sys
from collections.abc import Collection
from importlib import import_module
from typing import TYPE_CHECKING

from shunter.model.errors import InputError

if TYPE_CHECKING:
    import typer

_MODULES: dict[str, dict[str, tuple[str, ...]]] = {
    "Replay and estimate": {
        "replay": ("simulate", "compare"),
        **{name: (name,) for name in ("generate", "interleave", "profile", "profiles", "estimate")},
    },
    "Run jobs": {"run": ("run",), "serve": ("serve",), "check_config": ("check_config",)},
    "Use a service": {
        "submit": ("submit",),
        "jobs": ("queue", "status", "why", "logs", "wait", "cancel", "hold", "release", "history"),
        "cluster": ("nodes", "drain", "undrain", "usage"),
        "token": ("token",),
    },
}
_HOMES = {
    name.replace("_", "-"): (panel, module, name)
    for panel, modules in _MODULES.items()
    for module, names in modules.items()
    for name in names
}


def _app(wanted: Collection[str]) -> "typer.Typer":
    """Only the command in use is imported, so that each starts quickly."""
    import typer

    app = typer.Typer(
        help="Schedule machine-learning jobs on shared, unlike devices.",
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        callback=lambda: None,
    )
    for word in wanted:
        panel, module, name = _HOMES[word]
        command = getattr(import_module(f"shunter.cli.{module}"), name)
        if isinstance(command, typer.Typer):
            app.add_typer(command, name=word, rich_help_panel=panel)
        else:
            # What follows a job's program is that program's own.
            settings = {"allow_interspersed_args": word != "submit"}
            app.command(word, rich_help_panel=panel, context_settings=settings)(command)
    return app


def main() -> None:
    # Imports make few cycles, and at exit none is worth looking for.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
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
    if words in (["queue"], ["queue", "--json"]):
        # People and scripts poll these two, and loading the parser is most of their time.
        from shunter.cli.listing import print_queue

        print_queue(as_json="--json" in words)
        sys.exit(0)
    _app([word for word in words[:1] if word in _HOMES] or _HOMES)(prog_name="shunter")


def _refuse(message: str) -> None:
    print(f"shunter: {message}", file=sys.stderr)
    sys.exit(2)
