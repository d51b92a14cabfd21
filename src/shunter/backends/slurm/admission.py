"""Keeps a job off the nodes on which Slurm would refuse it just now."""

from contextlib import suppress

from shunter.backends.slurm.poller import SlurmState
from shunter.backends.slurm.qos import JOBS, Amounts, Claimant, QosUse, parse_amounts
from shunter.backends.slurm.queue import SlurmJob
from shunter.backends.slurm.rules import Applicant
from shunter.model.job import Config, Eligibility
from shunter.model.masks import narrow


class Admission:
    """Slurm's rules at one read, with what runs under them."""

    def __init__(self, polled: SlurmState) -> None:
        self.fleet, self.rules = polled.fleet, polled.rules
        self.use = QosUse(self.rules.qos)
        for entry in polled.entries.values() if self.rules.qos else ():
            if entry.is_active:
                amounts = parse_amounts(entry.request.tres) | {JOBS: 1}
                claimant = self._claimant(applicant_of(entry), entry.request.partitions)
                self.use.charge(entry.id, claimant, amounts)

    def narrowed(
        self, config: Config, job: Applicant, partitions: list[str], *, waits: bool
    ) -> Config:
        """`partitions` are those that take it. One that runs is within its QOS already."""
        nodes, causes = 0, [config.eligible.cause]
        for name in partitions:
            cause = self.use.obstacle(self._claimant(job, name), _amounts(config)) if waits else ""
            inside = config.eligible.nodes & self.fleet.partitions.get(name, 0) * (not cause)
            inside, reserved = narrow(inside, self.rules.reserved(job, name, self.fleet))
            nodes, causes = nodes | inside, [cause, reserved, *causes]
        words = "; ".join(filter(None, dict.fromkeys(causes)))
        return config._replace(eligible=Eligibility(nodes, words))

    def admit(self, entry: SlurmJob, config: Config, nodes: int) -> str:
        """Counts a start on these nodes against its QOS, or says why it cannot be made.

        The engine knew nothing of the others that it has chosen in the same pass.
        """
        job, cause = applicant_of(entry), ""
        for name in entry.request.partitions.split(",") if self.rules.qos else ():
            if self.fleet.partitions.get(name, 0) & nodes:
                claimant = self._claimant(job, name)
                if not (cause := self.use.obstacle(claimant, _amounts(config))):
                    self.use.charge(entry.id, claimant, _amounts(config))
                    break
        return cause

    def _claimant(self, job: Applicant, partition: str) -> Claimant:
        own = self.rules.partition(partition).settings.get("QoS", "")
        return Claimant(job.user, job.account, job.qos, own)


def applicant_of(entry: SlurmJob) -> Applicant:
    nodes = 1
    with suppress(ValueError):
        nodes = int(entry.request.nodes.partition("-")[0])
    return Applicant(entry.user, entry.account, entry.qos, entry.time_limit_s, nodes)


def _amounts(config: Config) -> Amounts:
    nodes = len(config.parts)
    amounts = {JOBS: 1, "cpu": nodes * config.cpu_milli / 1000, "mem": nodes * config.memory_mib}
    return amounts | {"gres/gpu": config.devices, f"gres/gpu:{config.kind}": config.devices}
