"""The copy of a kept script that a run executes. It is made and removed as the job's user."""

import os
from base64 import b64decode
from contextlib import suppress
from pathlib import Path
from typing import TypedDict


class ScriptOrder(TypedDict):
    """A script as it was submitted, and where it may be put."""

    position: int
    """Among the command's words."""
    base64: str
    original: str
    copy_name: str
    elsewhere: str
    """A path for the copy, should the original's folder be closed or gone."""


def place_script(script: ScriptOrder) -> str:
    """The path to run: beside the original, so that it finds its neighbours. Raises OSError."""
    content = b64decode(script["base64"])
    with suppress(OSError):
        beside, beside_target = _places(script)
        _write(beside_target, content)
        if not beside.exists():
            beside.symlink_to(beside_target)
        return str(beside)
    with suppress(OSError):
        # Its user cannot write there, and so is hardly about to edit it.
        if Path(script["original"]).read_bytes() == content:
            return script["original"]
    _write(Path(script["elsewhere"]), content)
    return script["elsewhere"]


def remove_script(script: ScriptOrder) -> None:
    for copy in (*_places(script), Path(script["elsewhere"])):
        with suppress(OSError):
            copy.unlink()


def _places(script: ScriptOrder) -> tuple[Path, Path]:
    """They differ if the original is a link."""
    original, target = Path(script["original"]), Path(os.path.realpath(script["original"]))
    return original.with_name(script["copy_name"]), target.with_name(script["copy_name"])


def _write(path: Path, content: bytes) -> None:
    path.unlink(missing_ok=True)
    with os.fdopen(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o700), "wb") as file:
        file.write(content)
