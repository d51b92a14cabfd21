import os
from contextlib import ExitStack

import pytest

from tests.engines.slurm.daemons import real_slurm
from tests.engines.slurm.site import Site


def started(stack, slurm):
    try:
        return stack.enter_context(slurm)
    except OSError as error:
        give_up = pytest.fail if os.environ.get("CI") else pytest.skip
        give_up(f"no Slurm: {error}")


@pytest.fixture(scope="package")
def daemons():
    with ExitStack() as stack:
        yield started(stack, real_slurm(accounting=True))


@pytest.fixture
def site(daemons):
    with Site(daemons) as site:
        yield site
        # Shown only if the test fails.
        for service in site.services:
            print(service.log.read_text()[-4000:])
        print(*site.calls.changes(), site.run("squeue", "--format=%i %T %r %S %N %b %k"), sep="\n")
    assert [each.logged("error") for each in site.services if each.logged("error")] == []
