"""What shadow mode asks of a busy controller, by Slurm's own count."""

import re
import time

from benchmarks.harness import table
from tests.engines.slurm.daemons import real_slurm
from tests.engines.slurm.site import OTHER_USER, Site

SECONDS, A_SECOND = 150, 10


def report() -> str:
    with real_slurm() as daemons, Site(daemons) as site:
        site.poll = None
        site.serve(user=OTHER_USER)
        site.run("sdiag", "--reset")
        began_s = time.monotonic()
        for count in range(SECONDS * A_SECOND):
            time.sleep(max(began_s + count / A_SECOND - time.monotonic(), 0))
            site.sbatch("sleep 2", "--gres=gpu:1")
        took_s = time.monotonic() - began_s
        found = re.search(rf"{OTHER_USER} +\(.*?count:(\d+)", site.run("sdiag"))
    assert found
    row = [(count + 1) / took_s, took_s, int(found[1]), took_s / int(found[1])]
    return table(["Submissions a second", "For, s", "Shunter's requests", "One every, s"], [row])
