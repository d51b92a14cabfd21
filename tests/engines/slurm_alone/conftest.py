"""These tests need a Slurm with settings of their own, and so start one each."""

from contextlib import ExitStack

import pytest

from tests.engines.slurm.conftest import started
from tests.engines.slurm.site import Site


@pytest.fixture
def site_on():
    with ExitStack() as stack:
        yield lambda slurm: stack.enter_context(Site(started(stack, slurm)))
