"""PyTorch is optional, and so are the tests that need it."""

import os
from importlib.util import find_spec

import pytest

ABSENT = find_spec("torch") is None and not os.environ.get("CI")
"""Under CI they run regardless, and so fail without it."""

needs_torch = pytest.mark.skipif(ABSENT, reason="`make torch` installs PyTorch")
