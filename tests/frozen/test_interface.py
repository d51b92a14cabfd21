"""The public interface may only grow. Never take a line out of interface.txt."""

import pytest

from tests.frozen.interface import LISTS, recorded


@pytest.mark.parametrize("part", LISTS)
def test_all_that_was_released_is_still_there(part):
    promised = {line for line in recorded() if line.startswith(f"{part} ")}
    present = LISTS[part]()
    assert sorted(promised - present) == [], "users rely on these"
    assert sorted(present - promised) == [], "record these: python -m tests.frozen.interface"
