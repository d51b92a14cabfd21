"""What a job's name in the accounts tells of its script: no more than it would tell the service."""

import re
from functools import lru_cache
from hashlib import blake2s

from shunter.formats.jobs.recognition import Recognition, recognise_name

_HIDDEN = re.compile(r"[0-9a-f]{12}|job[0-9]+")
"""As an import writes them, in place of a script's name."""


def recognise_logged_name(name: str) -> Recognition:
    return Recognition(name) if _HIDDEN.fullmatch(name) else recognise_name(name)


@lru_cache(maxsize=4096)
def hashed_name(name: str) -> str:
    """A name can hold anything, even a record. A replay needs only which are of one script."""
    script = name and recognise_name(name).script
    return script and blake2s(script.encode(errors="replace"), digest_size=6).hexdigest()
