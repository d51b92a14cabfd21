"""What a site's settings kept out of its history. No warning names anybody."""

import getpass
import os
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress

from shunter.formats.slurm.inventory import CPU
from shunter.model.cluster import Cluster

NO_ACCOUNTING = (
    "accounting is off, so there is no history; an admin can turn it on with slurmdbd,"
    " AccountingStorageType=accounting_storage/slurmdbd and AccountingStorageTRES=gres/gpu"
)
_ASK_AN_OPERATOR = "run this as an operator or as root for everyone's"


def hidden_jobs(settings: Mapping[str, str], users: Collection[str]) -> Iterator[str]:
    """slurmdbd has a PrivateData of its own, which plain users cannot see but by its effect."""
    if os.geteuid() == 0:
        return
    is_private = "jobs" in settings.get("privatedata", "").lower()
    own = {str(os.geteuid())}
    with suppress(KeyError, OSError):
        own.add(getpass.getuser())
    if own.issuperset(users):
        cause = "PrivateData=jobs hides" if is_private else "PrivateData in slurmdbd.conf may hide"
        yield f"no other user's job came back, as {cause} them; {_ASK_AN_OPERATOR}"
    elif is_private:
        yield f"PrivateData=jobs shows a coordinator only some accounts' jobs; {_ASK_AN_OPERATOR}"


def unrecorded_gpus(
    settings: Mapping[str, str], cluster: Cluster, any_job_has_one: bool
) -> Iterator[str]:
    if cluster.devices.keys() <= {CPU} or any_job_has_one:
        return
    if "gres/gpu" in settings.get("accountingstoragetres", "").lower():
        cause = "though AccountingStorageTRES lists them now"
    else:
        cause = "which takes AccountingStorageTRES=gres/gpu, and holds only for later jobs"
    yield f"the nodes have GPUs, but none is recorded for any job, {cause}"
