import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from tests.install.stranger import ROOT, Stranger


@pytest.fixture(scope="session")
def folder():
    """Not pytest's, which is too deep for the path of a socket."""
    with tempfile.TemporaryDirectory() as folder:
        yield Path(folder)


@pytest.fixture(scope="session")
def wheel(folder):
    """Built from the source archive, so that both are known to be whole."""
    for target, source in (("sdist", ROOT), ("wheel", folder / "source")):
        build = [sys.executable, "-m", "hatchling", "build", "-t", target, "-d", folder]
        subprocess.run(build, cwd=source, check=True)
        if target == "sdist":
            (archive,) = folder.glob("*.tar.gz")
            shutil.unpack_archive(archive, folder)
            (folder / archive.name.removesuffix(".tar.gz")).rename(folder / "source")
    (wheel,) = folder.glob("*.whl")
    return wheel


@pytest.fixture(scope="session")
def stranger(folder, wheel):
    """SHUNTER_SOURCE may name a git URL instead, and SHUNTER_PINS a file of other versions."""
    stranger = Stranger(folder, os.environ.get("SHUNTER_PINS", ROOT / "requirements-dev.txt"))
    stranger.install(os.environ.get("SHUNTER_SOURCE", wheel))
    return stranger
