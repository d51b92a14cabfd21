"""Default Jobs among faults of every kind. The tests and a benchmark both play it."""

import time
from collections import Counter, defaultdict
from contextlib import closing, suppress
from itertools import count
from random import Random
from typing import NamedTuple

from tests.engines.kubernetes import devices
from tests.engines.kubernetes.api import RefusedError, Watch, has_ended
from tests.engines.kubernetes.cluster import DRA, JOBS, LIVE, PODS, Site, chart_kubeconfig
from tests.engines.kubernetes.objects import GPU, PREEMPTIBLE, indexed_job, job
from tests.engines.kubernetes.relay import Relay

FAULTS = {"leader": 2, "node": 1, "throttling": 3, "preemption": 5, "their pod": 4}
"""With their weights."""
NODES, GPUS, JOBS_AT_ONCE, GAP_S, REPAIR_S = 9, 4, 9, 1.0, 4.0
LONGEST_END_S = 420
NOT_OURS = "kube-scheduler's own: "

_WORK = "trap 'exit 0' TERM; sleep {seconds} & wait; : >done-{name}-$JOB_COMPLETION_INDEX"
_OTHERS_DOING = ("DeletionByTaintManager", "PreemptionByScheduler")


class Outcome(NamedTuple):
    faults: Counter
    jobs: int
    pods: int
    removed: int
    """The bound pods that Shunter took off their nodes."""
    lost: int
    """Those that a dead node or kube-scheduler took."""
    failed_by_others: int
    """The Jobs that lost more pods in that way than their `backoffLimit` allows."""
    refused: int
    """Those that a kubelet turned away, as both schedulers had given out the same GPUs at once."""
    overlaps: int
    """How often both had allocated one device, until Shunter withdrew its claim."""
    wrong: list[str]
    partial_s: list[float]
    """How long each gang that was incomplete held GPUs."""


class Chaos:
    def __init__(self, site: Site, relay: Relay, seed: int) -> None:
        self._site, self._relay, self._draw, self._names = site, relay, Random(seed), count()
        self._sizes: dict[str, int] = {}
        self._gangs: set[str] = set()
        self._nodes: dict[str, bool] = {}
        self._repairs: list[tuple[float, str]] = []
        self._holding: dict[str, dict[str, dict]] = defaultdict(dict)
        self._partial_since_s: dict[str, float] = {}
        self._partial_s: list[float] = []
        self._throttled_until_s = 0.0
        self._service = None

    def play(self, faults: int) -> Outcome:
        site, draw = self._site, self._draw
        devices.install_driver(site)
        self._claims = {
            it: devices.add_template(site, f"of-{it}", devices.claim_spec(devices.asking(it)))
            for it in (1, 2, 4)
        }
        for at in range(NODES):
            self._add_node(has_claims=at % 3 == 2)
        site.agent.refuses = self._is_beyond_its_node
        self._relay.throttles = lambda path: int(
            "/leases" not in path and time.monotonic() < self._throttled_until_s
        )
        site.start_kube_scheduler()
        self._leader()
        played = Counter(kinds := draw.choices(list(FAULTS), list(FAULTS.values()), k=faults))
        with closing(Watch(site.api, PODS, self._heard)):
            for kind in kinds:
                for _ in range(JOBS_AT_ONCE - len(self._unfinished())):
                    self._add_job()
                self._repair()
                getattr(self, f"_{kind.replace(' ', '_')}")()
                time.sleep(draw.uniform(0, 2 * GAP_S))
            deadline_s = time.monotonic() + LONGEST_END_S
            while (self._repair() or self._unfinished()) and time.monotonic() < deadline_s:
                time.sleep(0.5)
        return self._judge(played)

    def _leader(self) -> None:
        """The next has its state or none. To delete the Lease saves the wait for it to lapse."""
        state = None
        if self._service:
            assert self._service.process.poll() is None, self._service.log.read_text()[-3000:]
            self._service.kill()
            self._site.api.delete(f"/apis/coordination.k8s.io/v1/namespaces/{LIVE}/leases")
            state = self._draw.choice([self._service.state, None])
        kubeconfig = chart_kubeconfig(self._site.plane, port=self._relay.port)
        self._service = self._site.start_shunter(
            kubeconfig, "--min-run=0s", "--restart-cost=1s", state=state
        )
        self._service.await_logged("surveyed")

    def _node(self) -> None:
        alive = sorted(self._nodes.keys() - {name for _, name in self._repairs})
        self._site.kill_node(name := self._draw.choice(alive))
        self._repairs.append((time.monotonic() + REPAIR_S, name))

    def _throttling(self) -> None:
        self._throttled_until_s = time.monotonic() + self._draw.uniform(0.5, 3)

    def _preemption(self) -> None:
        self._site.add_urgent(
            f"urgent-{next(self._names)}", command=("sleep", "1"), **self._asks(4)
        )

    def _their_pod(self) -> None:
        add = self._draw.choice([self._site.add_pod] * 3 + [self._site.add_urgent])
        shape = {"schedulerName": "default-scheduler", "command": ("sleep", "2")}
        add(f"their-{next(self._names)}", **shape, **self._asks(self._draw.choice([1, 2])))

    def _asks(self, gpus: int) -> dict:
        return self._claims[gpus] if self._draw.random() < 1 / 3 else {"gpus": gpus}

    def _add_node(self, has_claims: bool) -> None:
        self._nodes[name := f"n{next(self._names)}"] = has_claims
        if has_claims:
            devices.add_gpu_node(self._site, name, GPUS)
        else:
            self._site.add_node(name, gpus=GPUS)

    def _repair(self) -> bool:
        """A dead node is deleted with its pods, as a cloud would have it, and another joins."""
        while self._repairs and time.monotonic() > self._repairs[0][0]:
            site, name = self._site, self._repairs.pop(0)[1]
            site.api.delete(f"/api/v1/nodes/{name}")
            site.kill_pods(name)
            for pod in (it for it in site.pods() if it["spec"].get("nodeName") == name):
                with suppress(RefusedError):
                    site.remove(pod)
            if has_claims := self._nodes.pop(name):
                site.api.delete(f"{DRA}/resourceslices/{name}-{devices.GPU}")
            self._add_node(has_claims)
        return bool(self._repairs)

    def _add_job(self) -> None:
        draw, name = self._draw, f"job{next(self._names)}"
        size = self._sizes[name] = draw.choice([1, 2, 2, 4, 4, 8])
        command = ["sh", "-c", _WORK.format(seconds=draw.randint(3, 12), name=name)]
        shape = self._asks(draw.choice([1, 2]) if size < 8 else 1) | {"command": command}
        shape["annotations"] = PREEMPTIBLE if draw.random() < 0.75 else {}
        make = indexed_job if size > 1 and draw.random() < 0.75 else job
        self._gangs |= {name} if make is indexed_job else set()
        self._site.api.create(JOBS, make(name, size, **shape))

    def _unfinished(self) -> list[str]:
        def is_over(status):
            return any(it["type"] in ("Complete", "Failed") for it in status.get("conditions", ()))

        return [
            it["metadata"]["name"] for it in self._site.api.items(JOBS) if not is_over(it["status"])
        ]

    def _is_beyond_its_node(self, pod: dict) -> bool:
        pods = [*self._site.agent.running_on(pod["spec"]["nodeName"]), pod]
        limits = (each["spec"]["containers"][0]["resources"].get("limits", {}) for each in pods)
        return sum(int(each.get(GPU, 0)) for each in limits) > GPUS

    def _heard(self, change: str, pod: dict) -> None:
        """A gang is incomplete while it has members at work, and others neither so nor done."""
        name, uid = pod["metadata"].get("labels", {}).get("job-name"), pod["metadata"]["uid"]
        if name not in self._gangs:
            return
        members, is_going = self._holding[name], "deletionTimestamp" in pod["metadata"]
        was_done = members.get(uid, {}).get("status", {}).get("phase") == "Succeeded"
        if pod["spec"].get("nodeName") and not is_going and pod["status"]["phase"] != "Failed":
            members[uid] = pod
        elif not was_done:
            members.pop(uid, None)
        if len(members) < self._sizes[name] and not all(map(has_ended, members.values())):
            self._partial_since_s.setdefault(name, time.monotonic())
        elif name in self._partial_since_s:
            self._partial_s.append(time.monotonic() - self._partial_since_s.pop(name))

    def _judge(self, played: Counter) -> Outcome:
        site, lost, refused, removed = self._site, Counter(), Counter(), 0
        pods = site.auditor.ever_bound("job")
        excused, failed_by_others = set(), 0
        for pod in pods:
            labels, status = pod["metadata"]["labels"], pod["status"]
            if any(it.get("reason") in _OTHERS_DOING for it in status.get("conditions", ())):
                lost[labels["job-name"]] += 1
                excused.add(
                    f"{labels['job-name']}-{labels['batch.kubernetes.io/job-completion-index']}"
                )
            elif status.get("reason") == "UnexpectedAdmissionError":
                refused[labels["job-name"]] += 1
            else:
                removed += "deletionTimestamp" in pod["metadata"] and not has_ended(
                    site.auditor.before_deletion[pod["metadata"]["uid"]]
                )
        wrong = [f"{name} never ended" for name in self._unfinished()]
        for pair, names in site.auditor.overlaps.items():
            theirs = [each.startswith("their") for each in names]
            if not (any(theirs) and pair in site.auditor.withdrawn):
                wrong.append(f"{NOT_OURS * all(theirs)}{names} had one device")
        wrong += [
            f"the service logged {it}" for each in site.services for it in each.logged("error")
        ]
        for each in site.api.items(JOBS):
            name, status = each["metadata"]["name"], each["status"]
            counted = lost[name] + refused[name]
            if counted > each["spec"]["backoffLimit"]:
                # Those alone fail it, and its controller then counts its other pods as failed too.
                failed_by_others += any(
                    it["type"] == "Failed" for it in status.get("conditions", ())
                )
                counted += self._sizes[name]
            if status.get("failed", 0) > counted:
                wrong.append(
                    f"{name} counted {status['failed']} failures, and lost {lost[name]} pods"
                )
            indexes = (
                f"{name}-{at}" for at in range(self._sizes[name]) if status.get("completionTime")
            )
            undone = (it for it in indexes if not (site.folder / f"done-{it}").exists())
            wrong += [f"{it} passed for done" for it in undone if it not in excused]
        assert self._service.process.poll() is None, self._service.log.read_text()[-3000:]
        all_refused = sum(
            it["status"].get("reason") == "UnexpectedAdmissionError"
            for it in site.auditor.ever_bound()
        )
        return Outcome(
            played,
            len(self._sizes),
            len(pods),
            removed,
            lost.total(),
            failed_by_others,
            all_refused,
            len(site.auditor.withdrawn),
            wrong,
            self._partial_s,
        )
