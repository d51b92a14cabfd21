"""One training's saves, each a folder that a library fills.

The index names the latest, and is replaced only once all ranks have written theirs.
"""

from __future__ import annotations

import json
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

from shunter.client._checkpoint import is_distributed, rank_and_size
from shunter.client._files import replace, sync

Notes = dict[str, Any]
"""What the library's own files do not hold."""
Write = Callable[[Path], Notes]


class Saves:
    def __init__(self, folder: Path, restarts: int | None) -> None:
        self.folder, self._restarts = folder, restarts
        self._index = folder / "latest.json"
        found = json.loads(self._index.read_text()) if self._index.exists() else {}
        # Ids repeat, and only an earlier run of this job can have saved for it.
        if found and restarts is not None and found["run"] >= restarts:
            found = {}
        self._number: int = found.get("save", 0)
        self.notes: Notes = found.get("notes", {})
        self.is_finished: bool = found.get("finished", False)

    @property
    def latest(self) -> Path | None:
        return self._path(self._number) if self._number else None

    def claim(self) -> None:
        """Remove what a namesake has left, or the next run would take it for this one's."""
        if all(on_any_rank([bool(self.latest), not self.latest])):
            raise RuntimeError(f"only some ranks find a save in {self.folder}; all must share it")
        if is_first_rank() and not self.latest:
            self._index.unlink(missing_ok=True)
            self._remove_all_but(None)

    def add(self, write: Write, *, is_finished: bool) -> None:
        """Call on all ranks. None returns before it is whole, as one's exit may end the others."""
        draft = self._path(self._number + 1)
        if is_first_rank():
            self._remove_all_but(self.latest)
            draft.mkdir(parents=True, exist_ok=True)
        _wait_for_all()
        notes = write(draft)
        _wait_for_all()
        self._number += 1
        if is_first_rank():
            for path in (*draft.rglob("*"), draft):
                sync(path)
            index = {"save": self._number, "run": self._restarts or 0, "finished": is_finished}
            text = json.dumps({**index, "notes": notes})
            replace(self._index, lambda file: file.write(text.encode()))
            self._remove_all_but(draft)
        _wait_for_all()

    def _path(self, number: int) -> Path:
        return self.folder / f"save-{number}"

    def _remove_all_but(self, kept: Path | None) -> None:
        for path in self.folder.glob("save-*"):
            if path != kept:
                shutil.rmtree(path, ignore_errors=True)


def is_first_rank() -> bool:
    return not is_distributed() or rank_and_size()[0] == 0


def on_any_rank(flags: list[bool]) -> list[bool]:
    if not is_distributed():
        return flags
    from shunter.client import _ranks

    return _ranks.on_any_rank(flags)


def _wait_for_all() -> None:
    on_any_rank([False])
