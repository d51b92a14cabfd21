"""Gathers a site's cluster and history into a folder, and says what its settings kept out."""

import getpass
import os
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from pathlib import Path

from shunter.backends.slurm.importing.accounting import AccountingReader
from shunter.backends.slurm.importing.cluster_text import cluster_text
from shunter.backends.slurm.importing.history import SacctWindows
from shunter.backends.slurm.importing.pseudonyms import Pseudonyms
from shunter.backends.slurm.programs import Programs, SlurmError
from shunter.formats.slurm.cluster_files import parse_text_listing, read_inventory
from shunter.formats.slurm.inventory import CPU, Inventory
from shunter.formats.slurm.switches import parse_switches
from shunter.formats.text.text_file import read_chunks, read_text
from shunter.formats.traces.reader import read_trace
from shunter.model.cluster import Cluster
from shunter.model.errors import InputError
from shunter.model.site_rules import SiteRules
from shunter.model.trace import Trace

JOBS, CLUSTER, NOTES = "jobs.sacct", "cluster.yaml", "notes.txt"

_USUAL_CONF = "/etc/slurm/slurm.conf"
_ANONYMISED = (
    "Anonymised: users, accounts, partitions, QOS, nodes, switches and features are numbered, and"
    " no key is kept. Job ids, times, sizes and GPU types remain"
)

_SETTING = re.compile(r"^(\w+) *= (.*)", re.MULTILINE)

_NO_ACCOUNTING = (
    "accounting is off, so there is no history; an admin can turn it on with slurmdbd,"
    " AccountingStorageType=accounting_storage/slurmdbd and AccountingStorageTRES=gres/gpu"
)
_ASK_AN_OPERATOR = "run this as an operator or as root for everyone's"


@dataclass
class Importer:
    """One import in progress: the folder that it fills, and what it has to tell."""

    folder: Path
    pseudonyms: Pseudonyms | None
    summary: list[str] = field(default_factory=list)
    """This and `warnings` name nobody, so they may go with anonymised files."""
    warnings: list[str] = field(default_factory=list)
    details: list[str] = field(default_factory=list)
    cluster: Cluster | None = None
    has_jobs: bool = False
    _settings: Mapping[str, str] = field(default_factory=dict)

    def take_cluster_file(self, path: Path) -> None:
        path = path / "slurm.conf" if path.is_dir() else path
        if not (inventory := read_inventory(path, read_text(path))):
            raise InputError("this is neither slurm.conf nor from `scontrol show nodes`", path)
        self._take(inventory)

    def ask_for_cluster(self, since_s: int, until_s: int) -> None:
        settings: dict[str, str] = {}
        try:
            pairs = _SETTING.findall(_show("config"))
            settings = {key.lower(): value.strip() for key, value in pairs}
            self._take(_ask_inventory(settings), (since_s, until_s))
        except SlurmError as error:
            conf = os.environ.get("SLURM_CONF") or settings.get("slurm_conf") or _USUAL_CONF
            if not os.access(conf, os.R_OK):
                raise InputError(
                    f"{error}, and {conf} cannot be read; run this on a login node, or give"
                    " exported files with --sacct and --cluster"
                ) from None
            self.details.append(f"{error}; read the configuration instead")
            self.take_cluster_file(Path(conf))

    def take_export(self, path: Path) -> None:
        if path.exists() and not path.is_file():
            raise InputError("this is not a plain file; save sacct's output in one", path)
        self._describe(read_trace(path, "sacct"))
        self._write_jobs(read_chunks(path), path)

    def ask_for_history(
        self, history: SacctWindows, progress: Callable[[str, float], None] | None
    ) -> None:
        try:
            self._write_jobs(history.chunks(progress), "sacct")
        except SlurmError as error:
            if "storage is disabled" not in str(error):
                raise InputError(f"{error}; nothing was written") from None
            self.warnings.append(_NO_ACCOUNTING)
        else:
            days = (
                f"{datetime.fromtimestamp(s, UTC):%F %R}"
                for s in (history.since_s, history.until_s)
            )
            self.summary.append(
                f"History: {_count(history.records, 'record')} from {' to '.join(days)} UTC,"
                f" in {_count(history.windows, 'window')}"
            )
            self.warnings += _hidden_jobs(self._settings, history.users)
        if history.records:
            self._read_back()
        else:
            (self.folder / JOBS).unlink()

    def finish(self) -> list[str]:
        """Writes the notes, and gives them in full."""
        summary = self.summary + [_ANONYMISED] * bool(self.pseudonyms)
        details = [f"Note: {each}" for each in self.details]
        warnings = [f"Warning: {each}" for each in self.warnings]
        kept = [*summary, *([] if self.pseudonyms else details), *warnings]
        (self.folder / NOTES).write_text("\n".join(kept) + "\n", "utf-8", "backslashreplace")
        return summary + details + warnings

    def _take(self, inventory: Inventory, period: tuple[int, int] | None = None) -> None:
        self._settings, self.cluster = inventory.settings, inventory.cluster()
        if period and "slurmdbd" in self._settings.get("accountingstoragetype", ""):
            try:
                rules = AccountingReader(self.cluster, self._settings, *period).rules()
                self.cluster = replace(self.cluster, rules=rules)
            except SlurmError as error:
                self.details.append(str(error))
                self.warnings.append("sacctmgr failed, so QOS, accounts and outages are left out")
        cluster = self.pseudonyms.cluster(self.cluster) if self.pseudonyms else self.cluster
        (self.folder / CLUSTER).write_text(cluster_text(cluster), "utf-8")
        devices = ", ".join(f"{count:,} {kind}" for kind, count in cluster.devices.items())
        self.summary.append(f"Cluster: {_count(len(cluster.nodes), 'node')}, {devices or 'no GPU'}")
        self.summary += _about_rules(cluster.rules)
        self.details += [f"the cluster is from {inventory.source}", *self.cluster.notes]
        if cluster.fabric:
            self.details.append(f"the guessed fabric is commented out in {CLUSTER}")

    def _write_jobs(self, chunks: Iterable[bytes], source: object) -> None:
        if self.pseudonyms:
            chunks = self.pseudonyms.records(chunks, source)
        with (self.folder / JOBS).open("xb") as file:
            file.writelines(chunks)

    def _read_back(self) -> None:
        """Records that took long to gather are kept, even if they cannot be replayed."""
        try:
            self._describe(read_trace(self.folder / JOBS, "sacct"))
        except InputError as error:
            self.details.append(str(error).replace(f"{self.folder}{os.sep}", ""))
            self.warnings.append(f"{JOBS} cannot be replayed as it is")

    def _describe(self, trace: Trace) -> None:
        self.has_jobs = bool(trace.rows)
        users = _count(len({row.user for row in trace.rows}), "user")
        with_gpus = sum(bool(row.devices) for row in trace.rows)
        self.summary.append(
            f"Used: {_count(len(trace.rows), 'job')} of {users}, {with_gpus:,} with GPUs"
        )
        causes = Counter(row.cause for row in trace.skipped)
        self.summary += [f"Skipped: {count:,}, {cause}" for cause, count in causes.most_common()]
        self.details += trace.notes
        if self.cluster and trace.rows:
            self.warnings += _unrecorded_gpus(self._settings, self.cluster, bool(with_gpus))


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def _about_rules(rules: SiteRules) -> Iterator[str]:
    counted = {
        "partition": rules.partitions,
        "QOS cap": [
            it for qos in rules.qos.values() for it in (*qos.per_user, *qos.per_account, *qos.total)
        ],
        "outage": rules.outages,
        "reservation": rules.reservations,
    }
    yield "Rules: " + ", ".join(_count(len(each), noun) for noun, each in counted.items())
    if rules.not_replayed:
        yield f"Not replayed: {', '.join(rules.not_replayed)}"


def _show(*what: str) -> str:
    """Asks the controller what any user may know. Raises SlurmError."""
    return Programs(may_write=False).read("scontrol", "show", *what)


def _ask_inventory(settings: dict[str, str]) -> Inventory:
    inventory = parse_text_listing(_show("nodes", "--all"), "scontrol show nodes")
    if not inventory.nodes:
        raise SlurmError("scontrol showed no nodes")
    inventory.settings = settings
    for line in _show("partition", "--all", "--oneliner").splitlines():
        values = {key.lower(): value for key, value in reversed(re.findall(r"(\w+)=(\S*)", line))}
        if partition := inventory.partitions.get(values.get("partitionname", "")):
            inventory.partitions[values["partitionname"]] = partition._replace(settings=values)
    try:
        inventory.switches = parse_switches(_show("topology"))
    except (SlurmError, ValueError) as error:
        inventory.notes.append(f"the switches are left out ({error})")
    return inventory


def _hidden_jobs(settings: Mapping[str, str], users: Collection[str]) -> Iterator[str]:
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


def _unrecorded_gpus(
    settings: Mapping[str, str], cluster: Cluster, any_job_has_one: bool
) -> Iterator[str]:
    if cluster.devices.keys() <= {CPU} or any_job_has_one:
        return
    if "gres/gpu" in settings.get("accountingstoragetres", "").lower():
        cause = "though AccountingStorageTRES lists them now"
    else:
        cause = "which takes AccountingStorageTRES=gres/gpu, and holds only for later jobs"
    yield f"the nodes have GPUs, but none is recorded for any job, {cause}"
