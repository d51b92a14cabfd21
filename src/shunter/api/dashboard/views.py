"""What each view shows. It asks the service as the caller, just as the API does."""

import time
from collections import Counter, defaultdict
from typing import Any

from shunter.api import answers
from shunter.api.dashboard.links import leaves_of
from shunter.api.dashboard.log_tail import TAIL_BYTES, log_text
from shunter.api.dashboard.paging import ROWS, Paging
from shunter.api.dashboard.shares import shares_of
from shunter.api.metrics import DEVICE_STATES, device_state
from shunter.model.teams import Teams
from shunter.service.access import Caller
from shunter.service.answers import JobPhase, NodeView
from shunter.service.errors import Forbidden
from shunter.service.queries.views import USAGE_DAYS
from shunter.service.service import Service

Facts = dict[str, Any]

_HISTORY_JOBS = 1000
_LEAVES_A_PAGE = 32
_ADVICE_WAIT_S = 0.1
"""The page asks again soon, so it need not wait for a forecast."""


def queue(service: Service, caller: Caller, state: JobPhase | None, find: str, page: int) -> Facts:
    found = service.overview.queue(
        caller,
        state,
        lambda spec: _matches(find, spec.id, spec.name, spec.user, spec.team),
        lambda matches: Paging(page, matches).window,
    )
    jobs = answers.jobs_of(found.jobs, caller, time.time())
    if jobs:
        forecasts = service.forecasts([job.id for job in jobs], 0.0)
        for job in jobs:
            job.forecast = forecasts[job.id]
    return {"jobs": jobs, "states": found.states, "paging": Paging(page, found.matches)}


def history(service: Service, caller: Caller, user: str, page: int) -> Facts:
    jobs = service.history(caller, user or None, None, _HISTORY_JOBS)[::-1]
    paging = Paging(page, len(jobs))
    return {"jobs": jobs[paging.window], "paging": paging, "most": _HISTORY_JOBS}


def job(service: Service, caller: Caller, job_id: str, page: int) -> Facts:
    telling, advice = service.why(caller, job_id, _ADVICE_WAIT_S)
    now_s = time.time()
    jobs = answers.jobs_of(service.status(caller, job_id), caller, now_s)
    status = answers.status_of(job_id, jobs)
    facts = {
        "job": status,
        "why": answers.why_of(answers.jobs_of([telling], caller, now_s)[0], advice, now_s),
        "paging": Paging(page, len(status.tasks)),
    }
    if status.tasks:
        return facts | {"states": Counter(task.state for task in status.tasks)}
    facts["steps"] = service.overview.steps(caller, job_id)[-ROWS:]
    try:
        chunk = service.read_log(caller, job_id, -TAIL_BYTES)
    except Forbidden as error:
        return facts | {"log_refusal": str(error)}
    return facts | {"log": log_text(chunk), "log_is_cut": chunk.offset > TAIL_BYTES}


def nodes(service: Service, find: str, page: int) -> Facts:
    def words(node: NodeView) -> set[str]:
        return {node.name, node.state, *(device.kind for device in node.devices)}

    every = service.nodes()
    kinds = defaultdict[str, Counter[str]](Counter)
    for node in every:
        for device in node.devices:
            kinds[device.kind][device_state(node, device)] += 1
    found = [node for node in every if _matches(find, *words(node))] if find else every
    paging = Paging(page, len(found))
    return {
        "nodes": found[paging.window],
        "paging": paging,
        "kinds": kinds,
        "device_states": DEVICE_STATES,
        "device_state": device_state,
    }


def teams(service: Service, tree: Teams, page: int) -> Facts:
    usage, devices = service.usage(), sum(service.cluster.devices.values())
    paging = Paging(page, len(usage))
    return {
        "shares": shares_of(tree, usage, service.overview.jobs_by_team(), devices),
        "devices": devices,
        "device_s": sum(use.device_s for use in usage),
        "usage": sorted(usage, key=lambda use: -use.device_s)[paging.window],
        "paging": paging,
        "days": USAGE_DAYS,
    }


def links(service: Service, page: int) -> Facts:
    fabric, crossings = service.overview.network()
    leaves = leaves_of(fabric, crossings) if fabric else []
    paging = Paging(page, len(leaves), _LEAVES_A_PAGE)
    return {
        "fabric": fabric,
        "leaves": leaves[paging.window],
        "paging": paging,
        "crossings": len(crossings),
        "unrouted": sum(not crossing.route for crossing in crossings),
        "states": Counter(link.state for leaf in leaves for link in leaf.links.values()),
    }


def _matches(find: str, *words: str) -> bool:
    return not find or find.strip().casefold() in "\n".join(words).casefold()
