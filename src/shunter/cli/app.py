"""The `shunter` command."""

import atexit
import gc
import sys

import typer

from shunter.cli.estimate import estimate
from shunter.cli.generate import generate
from shunter.cli.interleave import interleave
from shunter.cli.profile import profile
from shunter.cli.profiles import profiles
from shunter.cli.replay import compare, simulate
from shunter.cli.run import run
from shunter.model.errors import InputError

app = typer.Typer(
    help="Schedule machine-learning jobs on shared, unlike devices.",
    no_args_is_help=True,
    pretty_exceptions_enable=False,
)
for command in (simulate, compare, generate, run, profile, interleave):
    app.command()(command)
app.add_typer(profiles, name="profiles")
app.add_typer(estimate, name="estimate")


def main() -> None:
    # Imports make few cycles, and at exit none is worth looking for.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
    try:
        app()
    except InputError as error:
        _refuse(str(error))
    except OSError as error:
        _refuse(f"{error.filename}: {error.strerror}" if error.filename else str(error))


def _refuse(message: str) -> None:
    print(f"shunter: {message}", file=sys.stderr)
    sys.exit(2)
