"""Each day runs in a mount namespace of its own, where all users can read Shunter and its Python.

NVML is a stand-in there, on Slurm's nodes too. It needs root.
"""

import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest

import shunter

_OPEN = """set -e
folder=$1 && mount -t tmpfs -o mode=755 none $folder/layers
nvml=$2
shift 2
while [ $1 != -- ]; do
    upper=$folder/layers/upper$1 work=$folder/layers/work$1
    mkdir -p -m 755 $upper $work
    mount -t overlay -o lowerdir=$1,upperdir=$upper,workdir=$work none $1
    shift
done
mount --bind $folder/pynvml.py $nvml
mkdir -p ${nvml%/*}/__pycache__ && mount -t tmpfs none ${nvml%/*}/__pycache__
shift
exec "$@"
"""


@pytest.mark.parametrize("backend", ["local", "slurm"])
def test_a_day(backend):
    needed = Path(sys.executable).resolve(), Path(shunter.__file__)
    closed = {it for path in needed for it in path.parents if not it.stat().st_mode & 1}
    with TemporaryDirectory() as name:
        (folder := Path(name)).chmod(0o755)
        (folder / "layers").mkdir()
        stand_in = Path(__file__).with_name("pynvml.txt").read_text()
        (folder / "pynvml.py").write_text(stand_in.replace("BUSY", str(folder / "busy")))
        nvml = find_spec("pynvml").origin
        day = [sys.executable, "-m", "tests.engines.day.story", backend, folder]
        words = ["unshare", "--mount", "sh", "-c", _OPEN, "-", folder, nvml, *sorted(closed), "--"]
        assert subprocess.run([*words, *day], timeout=600).returncode == 0
