"""A progress bar on standard error, shown only on a terminal."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from time import monotonic

_REFRESH_S = 0.25


@contextmanager
def progress_bar() -> Iterator[Callable[[str, float], None] | None]:
    """Gives a function to call with a label and the fraction that is done."""
    if not sys.stderr.isatty():
        yield None
        return
    from rich.console import Console
    from rich.progress import Progress

    # Without a thread of its own, so that workers can be forked safely.
    with Progress(console=Console(stderr=True), transient=True, auto_refresh=False) as bar:
        task, shown_s = bar.add_task("Reading", total=None), 0.0

        def show(label: str, done: float) -> None:
            nonlocal shown_s
            if monotonic() - shown_s >= _REFRESH_S:
                bar.update(task, description=label, completed=done, total=1, refresh=True)
                shown_s = monotonic()

        yield show
