"""A user of this machine, by name or number."""

import pwd
import re

from shunter.model.errors import quoted

_NO_UID = 2**32 - 1
"""The kernel reads this as "leave the user unchanged"."""


def uid_of(user: str) -> int:
    """A number needs no account. Raises ValueError with the cause."""
    if re.fullmatch(r"[0-9]{1,10}", user) and int(user) < _NO_UID:
        return int(user)
    try:
        return pwd.getpwnam(user).pw_uid
    except (KeyError, ValueError):
        raise ValueError(f"there is no user {quoted(user)}") from None


def name_of(uid: int) -> str:
    try:
        return pwd.getpwuid(uid).pw_name
    except KeyError:
        return str(uid)
