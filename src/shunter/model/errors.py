"""The errors that users cause and can mend."""


class InputError(Exception):
    """Bad input. The command line prints the message and exits with status 2."""

    def __init__(self, cause: str, source: object = None, line: int | None = None) -> None:
        place = f"{source}, line {line}" if source and line else source
        super().__init__(f"{place}: {cause}" if place else cause)


class PartError(ValueError):
    """For a validator that blames one part of what it checks, so that the line is that part's."""

    def __init__(self, cause: str, *location: str | int) -> None:
        super().__init__(cause)
        self.location = location


def quoted(text: str) -> str:
    """A user's text, short enough for a message."""
    return repr(text if len(text) <= 40 else f"{text[:40]}...")
