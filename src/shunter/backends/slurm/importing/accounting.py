"""The rules and the downtime that only Slurm's accounting database knows."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import replace
from math import inf

from shunter.backends.slurm.programs import Programs
from shunter.backends.slurm.qos import parse_amounts
from shunter.formats.slurm.settings import PARTITIONS_QOS, resource_named
from shunter.model.cluster import Cluster
from shunter.model.host_lists import nodes_named
from shunter.model.job import CPUS, GPUS, JOBS, MEMORY
from shunter.model.masks import members
from shunter.model.site_rules import DAY_S, Account, Amounts, Downtime, Member, Qos, SiteRules

_OUT_OF_SERVICE = re.compile(r"(?<!POWER_)(?<!POWERED_)(?<!POWERING_)DOWN|DRAIN|FAIL|INVAL")
_MOST_OUTAGES = 4000
"""More would take the cluster file past its limit."""
_ROOT = "root"


class AccountingReader:
    """Asks sacctmgr, as any user may unless `PrivateData` forbids it. Raises SlurmError."""

    def __init__(
        self, cluster: Cluster, settings: Mapping[str, str], since_s: int, until_s: int
    ) -> None:
        self._cluster = cluster
        self._index = {node.name: at for at, node in enumerate(cluster.nodes)}
        self._resources = {CPUS, MEMORY, GPUS, *map(str.lower, cluster.devices)}
        self._enforces = "limits" in settings.get("accountingstorageenforce", "")
        self._here = f"cluster={settings.get('clustername', '')}"
        self._period = f"start=uts{since_s}", f"end=uts{until_s}"
        self._latest_s = until_s + DAY_S
        self._left_out = dict.fromkeys(cluster.rules.not_replayed)
        self._left_out.pop(PARTITIONS_QOS, None)

    def rules(self) -> SiteRules:
        rules, qos = self._cluster.rules, self._qos()
        accounts, users = self._accounts()
        outages, reservations = self._outages(), tuple(self._reservations())
        return replace(
            rules,
            qos=qos,
            accounts=accounts,
            outages=outages,
            reservations=reservations,
            scheduler=rules.scheduler and rules.scheduler._replace(users=users),
            not_replayed=tuple(self._left_out),
        )

    def _show(self, subject: str, fields: str, *where: str) -> Iterator[dict[str, str]]:
        words = "sacctmgr", "-n", "-P", "show", subject, *where, f"format={fields}"
        for line in Programs(may_write=False).read(*words).splitlines():
            yield defaultdict(str, zip(fields.split(","), line.split("|"), strict=False))

    def _amounts(self, jobs: str, tres: str) -> Amounts:
        amounts = {JOBS: float(jobs)} if jobs.isdecimal() else {}
        for name, most in parse_amounts(tres).items():
            if (resource := resource_named(name)) in self._resources:
                amounts[str(resource)] = most
            elif not resource and self._enforces:
                self._left_out[f"caps on {name.partition('/')[0]}"] = None
        return amounts if self._enforces else {}

    def _note_minutes(self, row: Mapping[str, str]) -> None:
        if row["GrpTRESRunMins"] and self._enforces:
            self._left_out["GrpTRESRunMins"] = None

    def _qos(self) -> dict[str, Qos]:
        found = {}
        fields = "Name,Priority,Flags,MaxJobsPU,MaxTRESPU,MaxJobsPA,MaxTRESPA,GrpJobs,GrpTRES"
        for row in self._show("qos", f"{fields},GrpTRESRunMins"):
            self._note_minutes(row)
            found[row["Name"]] = Qos(
                int(row["Priority"]) if row["Priority"].isdecimal() else 0,
                self._amounts(row["MaxJobsPU"], row["MaxTRESPU"]),
                self._amounts(row["MaxJobsPA"], row["MaxTRESPA"]),
                self._amounts(row["GrpJobs"], row["GrpTRES"]),
                "OverPartQOS" in row["Flags"],
            )
        return found

    def _accounts(self) -> tuple[dict[str, Account], int]:
        """Those that differ from the defaults, and how many users' associations there are."""
        accounts, users, count = dict[str, Account](), defaultdict[str, dict[str, Member]](dict), 0
        fields = "Account,User,Partition,ParentName,Share,MaxJobs,GrpJobs,GrpTRES,GrpTRESRunMins"
        for row in self._show("assoc", fields, self._here):
            self._note_minutes(row)
            shares = float(row["Share"]) if row["Share"].isdecimal() else 1.0
            if row["Share"] == "parent":
                self._left_out["shares that are the parent's"] = None
            if not row["User"]:
                parent = row["ParentName"]
                limit = self._amounts(row["GrpJobs"], row["GrpTRES"])
                accounts[row["Account"]] = Account(parent, shares, limit, users[row["Account"]])
                continue
            jobs = min(filter(str.isdecimal, (row["MaxJobs"], row["GrpJobs"])), key=int, default="")
            count, member = count + 1, Member(shares, self._amounts(jobs, row["GrpTRES"]))
            if row["Partition"] and member.limit:
                self._left_out["limits of associations with one partition"] = None
            elif member != Member():
                users[row["Account"]][row["User"]] = member
        if not accounts.get(_ROOT, Account()).limit:
            # Without a cap on the whole cluster, the root adds nothing to the tree.
            below = (name for name, each in accounts.items() if each.parent == _ROOT)
            accounts |= {name: accounts[name]._replace(parent="") for name in below}
        return {name: each for name, each in accounts.items() if each != Account()}, count

    def _outages(self) -> tuple[Downtime, ...]:
        nodes = defaultdict[tuple[float, float], int](int)
        for row in self._show("event", "NodeName,Start,End,State", self._here, *self._period):
            if row["NodeName"] in self._index and _OUT_OF_SERVICE.search(row["State"].upper()):
                nodes[self._span(row)] |= 1 << self._index[row["NodeName"]]
        outages = [Downtime(mask, *span) for span, mask in nodes.items() if span[0] < span[1]]
        outages.sort(key=lambda it: it.nodes.bit_count() * (it.start_s - it.end_s))
        if outages[_MOST_OUTAGES:]:
            self._left_out[f"all but the {_MOST_OUTAGES:,} largest outages"] = None
        return tuple(sorted(outages[:_MOST_OUTAGES], key=lambda it: it.start_s))

    def _reservations(self) -> Iterator[Downtime]:
        for row in self._show("reservation", "Start,End,TRES,NodeNames", self._here, *self._period):
            if nodes := nodes_named(row["NodeNames"], self._index):
                whole = sum(self._cluster.nodes[at].cpu_milli for at in members(nodes)) / 1000
                if parse_amounts(row["TRES"]).get("cpu", whole) < whole:
                    self._left_out["reservations of parts of nodes"] = None
                elif (span := self._span(row))[0] < span[1]:
                    yield Downtime(nodes, *span)

    def _span(self, row: Mapping[str, str]) -> tuple[float, float]:
        """A replayed job must not wait out the year for which an admin has reserved its nodes."""
        start_s, end_s = (float(it) if it.isdecimal() else inf for it in (row["Start"], row["End"]))
        return start_s, min(end_s, self._latest_s)
