"""`shunter setup`: from several bare servers to one queue."""

from pathlib import Path
from typing import Annotated

import typer

from shunter.cli.options import require_linux
from shunter.report.text import as_text

setup = typer.Typer(help="Join several servers into one queue, by Slurm.", no_args_is_help=True)


@setup.command()
def node() -> None:
    """Print this server as a cluster file."""
    require_linux("setup node")
    from shunter.backends.slurm.lab.description import describe_server

    print(describe_server(), end="")


@setup.command()
def slurm(
    clusters: Annotated[
        list[str], typer.Argument(metavar="CLUSTER...", help="What `setup node` has printed.")
    ],
    controller: Annotated[
        str, typer.Option(metavar="HOST", help="The server for Slurm's controller and the service.")
    ],
    out: Annotated[Path, typer.Option(metavar="DIR", help="A new or empty folder.")],
    cgroups: Annotated[
        bool, typer.Option(help="Confine each job to its GPUs and its memory.")
    ] = True,
) -> None:
    """Write Slurm's configuration and the service's, and say how to install them."""
    from shunter.backends.slurm.importing.new_folder import new_folder
    from shunter.backends.slurm.lab.files import instructions, write_files
    from shunter.formats.clusters.reader import read_cluster

    described = [read_cluster(each) for each in clusters]
    nodes = [each for cluster in described for each in cluster.nodes]
    files = {name: own for cluster in described for name, own in cluster.device_files.items()}
    with new_folder(out) as draft:
        write_files(draft, nodes, files, controller, cgroups=cgroups)
    print(instructions(out, nodes, controller))


@setup.command()
def check(
    folder: Annotated[
        list[Path] | None,
        typer.Option(metavar="DIR", help="One that must be shared, besides the home folders."),
    ] = None,
) -> None:
    """Run a short job on each server, and name what is wrong. Run it as root on the controller."""
    require_linux("setup check")
    from shunter.backends.slurm.lab.check import check_cluster

    servers, problems, busy = check_cluster(folder or [])
    unchecked = [f"{name} is full of jobs, so it was not checked." for name in busy]
    print("\n".join(map(as_text, problems + unchecked)) or f"All {servers} servers are in order.")
    if problems:
        raise typer.Exit(1)
