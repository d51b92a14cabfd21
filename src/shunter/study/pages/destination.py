"""Where a page will go, checked before the replays take their time."""

from pathlib import Path

from shunter.model.errors import InputError


def check_writable(path: Path) -> None:
    """It leaves no file behind, and an earlier page as it is."""
    try:
        if path.is_file() and path.stat().st_size and path.suffix.lower() not in (".html", ".htm"):
            raise InputError("the report would overwrite a file that is no .html page", path)
        is_new = not (path.exists() or path.is_symlink())
        path.open("a").close()
        if is_new:
            path.unlink()
    except OSError as error:
        raise InputError(f"the report cannot be written here ({error.strerror})", path) from None
