"""The kinds of object that own pods, or say which of them start together."""

from collections.abc import Iterator
from typing import NamedTuple
from urllib.parse import quote

from shunter.formats.kubernetes import Json


class Kind(NamedTuple):
    """One that Shunter knows."""

    group: str
    name: str
    versions: tuple[str, ...] = ("v1",)
    """A cluster serves some of them, or none."""
    suspend: tuple[str, ...] = ()
    """The path of the field by which it is suspended, if it has one."""

    def paths(self, namespace: str = "", name: str = "") -> Iterator[str]:
        """Of one object, or else of all in the cluster, in each version."""
        plural = f"{self.name.lower()}s"
        rest = f"namespaces/{namespace}/{plural}/{quote(name[:253], safe='')}" if name else plural
        return (f"/apis/{self.group}/{version}/{rest}" for version in self.versions)


_SUSPEND, _RUN_POLICY = ("spec", "suspend"), ("spec", "runPolicy", "suspend")

JOB = Kind("batch", "Job", suspend=_SUSPEND)
CRON_JOB = Kind("batch", "CronJob")
STATEFUL_SET, REPLICA_SET = Kind("apps", "StatefulSet"), Kind("apps", "ReplicaSet")
JOBSET = Kind("jobset.x-k8s.io", "JobSet", ("v1alpha2",), _SUSPEND)
TRAIN_JOB = Kind("trainer.kubeflow.org", "TrainJob", ("v1alpha1",), _SUSPEND)
MPI_JOB = Kind("kubeflow.org", "MPIJob", ("v2beta1", "v1"), _RUN_POLICY)
KUBEFLOW = (
    MPI_JOB,
    *(
        Kind("kubeflow.org", f"{name}Job", suspend=_RUN_POLICY)
        for name in ("PyTorch", "TF", "XGBoost", "Paddle", "JAX")
    ),
)
LEADER_WORKER_SET = Kind("leaderworkerset.x-k8s.io", "LeaderWorkerSet")
RAY_CLUSTER, RAY_JOB = Kind("ray.io", "RayCluster"), Kind("ray.io", "RayJob", suspend=_SUSPEND)

COSCHEDULING = Kind("scheduling.x-k8s.io", "PodGroup", ("v1alpha1",))
VOLCANO = Kind("scheduling.volcano.sh", "PodGroup", ("v1beta1",))
POD_GROUP = Kind("scheduling.k8s.io", "PodGroup", ("v1", "v1beta1", "v1alpha3", "v1alpha2"))
WORKLOAD = Kind("scheduling.k8s.io", "Workload", ("v1alpha1",))

SUSPENDABLE = (JOB, JOBSET, TRAIN_JOB, *KUBEFLOW, RAY_JOB)
_OWNERS = {
    (each.group, each.name): each
    for each in (*SUSPENDABLE, CRON_JOB, STATEFUL_SET, REPLICA_SET, RAY_CLUSTER)
}


def kind_of(reference: Json) -> Kind | None:
    """Of an owner."""
    return _OWNERS.get((reference["apiVersion"].rpartition("/")[0], reference["kind"]))
