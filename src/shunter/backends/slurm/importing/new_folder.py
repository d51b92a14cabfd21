"""A folder that gets all of its files or none."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from shunter.model.errors import InputError


@contextmanager
def new_folder(path: Path) -> Iterator[Path]:
    """Gives a place to write. What is there at the end moves to `path`, which must be empty."""
    is_new = not os.path.lexists(path)
    if is_new:
        # It will say who ran what, and login nodes are shared.
        path.mkdir(mode=0o700, parents=True)
    elif not path.is_dir() or any(path.iterdir()):
        raise InputError("this exists and is not an empty folder; choose another --out", path)
    try:
        with TemporaryDirectory(prefix=".unfinished-", dir=path) as draft:
            yield Path(draft)
            files = list(Path(draft).iterdir())
            if any(os.path.lexists(path / file.name) for file in files):
                raise InputError("something else has written here; choose another --out", path)
            for file in files:
                file.rename(path / file.name)
    except BaseException:
        if is_new:
            with suppress(OSError):
                path.rmdir()
        raise
