"""`python -m tests.engines.slurm [--accounting] [COMMAND...]` runs it on a new test site."""

import subprocess
import sys
from argparse import REMAINDER, ArgumentParser

from tests.engines.slurm.daemons import real_slurm

parser = ArgumentParser()
parser.add_argument("--accounting", action="store_true", help="also start slurmdbd and MariaDB")
parser.add_argument("command", nargs=REMAINDER, help="by default, a shell")
options = parser.parse_args()
with real_slurm(accounting=options.accounting):
    sys.exit(subprocess.call(options.command or ["bash"]))
