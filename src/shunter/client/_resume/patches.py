"""Changes to a library's objects that last no longer than they are needed."""

from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def patched(thing: object, **attributes: object) -> Iterator[None]:
    own = vars(thing)
    before = {name: own[name] for name in attributes if name in own}
    own.update(attributes)
    try:
        yield
    finally:
        for name in attributes:
            del own[name]
        own.update(before)
