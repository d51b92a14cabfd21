"""The service's answers as people read them in a terminal."""

import shlex
import time
from collections import Counter
from typing import Any

from shunter.formats.text.durations import brief, in_full
from shunter.report.text import after_state, as_text, columns, with_state

Answer = dict[str, Any]

_NAME_CHARACTERS = 32


def queue_table(queue: Answer) -> str:
    if not (jobs := queue["jobs"]):
        return "No jobs are waiting or running."
    now_s = queue["now_s"]
    header = (
        "ID",
        "NAME",
        "USER",
        "STATE",
        "REQUEST",
        "RAN",
        "DONE",
        "STARTS IN",
        "ENDS IN",
        "NOTE",
    )
    has_site = any(job.get("site_id") for job in jobs)
    rows = (
        (
            *[job.get("site_id") or ""] * has_site,
            *_identity(job),
            job["request"],
            brief(job["ran_s"]) if job["ran_s"] else "",
            _done(job),
            _range(span, now_s) if (span := job["forecast"] and job["forecast"]["start"]) else "",
            _range(span, now_s) if (span := job["forecast"] and job["forecast"]["finish"]) else "",
            "; ".join(filter(None, [_params(job), _note(job)])),
        )
        for job in jobs
    )
    lines = [columns(("SLURM",) * has_site + header, rows), ""]
    tally = ", ".join(f"{count:,} {state}" for state, count in _states(jobs).items())
    lines.append(tally + ("; there are more, which --all or --user shows" if queue["more"] else ""))
    if any(job["forecast"] and job["forecast"]["withheld"] == "pending" for job in jobs):
        lines.append("Some forecasts are still being worked out; ask again in a moment.")
    lines += [as_text(f"{tip['job']}: {tip['words']}") for tip in queue["suggestions"]]
    return "\n".join(lines)


def history_table(history: Answer) -> str:
    header = ("ID", "NAME", "USER", "STATE", "EXIT", "KIND", "ENDED", "RAN", "NOTE")
    rows = (
        (
            *_identity(job),
            str(job["exit_code"]),
            job["kind"] or "",
            _instant(job["end_s"]),
            brief(job["ran_s"]),
            "; ".join(filter(None, [_params(job), after_state(job["error"], job["state"])])),
        )
        for job in history["jobs"]
    )
    return columns(header, rows) or "No job has ended."


def status_lines(job: Answer) -> str:
    facts = {
        "id": job["id"],
        "in Slurm": job.get("site_id"),
        "name": job["name"],
        "user": job["user"],
        "team": job["team"],
        "state": job["state"],
        "exit code": "" if job["exit_code"] is None else str(job["exit_code"]),
        "note": _note(job),
        "network": job.get("network"),
        "request": _request(job),
        "parameters": not job["tasks"] and _params(job),
        "priority": job["priority"],
        "time limit": job["time_limit_s"] and brief(job["time_limit_s"]),
        "submitted": _instant(job["submit_s"]),
        "started": _instant(job["start_s"]),
        "ended": _instant(job["end_s"]),
        "ran": job["ran_s"] and brief(job["ran_s"]),
        "done": not job["tasks"] and _done(job),
        "preemptions": job["preemptions"],
        "retries": job["retries_used"],
        "command": job["command"] and shlex.join(job["command"]),
        **_taken_for(job.get("taken_for")),
        "directory": job["workdir"],
        "log": job["log"],
        "tasks": ", ".join(f"{n} {state}" for state, n in _states(job["tasks"]).items()),
    }
    return "\n".join(as_text(f"{name:<12} {fact}") for name, fact in facts.items() if fact)


def _taken_for(found: Answer | None) -> dict[str, str]:
    if not found:
        return {}
    size = found["parameters"] and f"{found['parameters'] / 1e6:,.1f}M parameters"
    times = (
        f"{brief(time_s)} on {kind} ({runs} run{'s' * (runs > 1)})"
        if (runs := found["runs"].get(kind))
        else f"{brief(time_s)} on {kind} (a guess)"
        for kind, time_s in found["times_s"].items()
    )
    return {
        "taken for": f"{found['script']} {found['variant']}".strip(),
        "like model": ", ".join(filter(None, [found["model"], size])),
        "should take": ", ".join(times),
    }


def why_lines(why: Answer) -> str:
    words = with_state(why["reason_words"] or why["error"] or "", why["state"])
    lines = [f"Job {why['id']} is {words}"]
    if why.get("site_words"):
        lines.append(f"As Slurm's job {why['site_id']}: {why['site_words']}")
    if why["remedy"]:
        lines.append(f"What would change it: {why['remedy']}")
    return "\n".join(map(as_text, [*lines, *why["advice"]]))


def nodes_table(answer: Answer) -> str:
    header = ("NODE", "STATE", "KIND", "BUSY", "CPUS", "MEMORY GIB", "JOBS", "NOTE")
    rows = []
    for node in answer["nodes"]:
        for kind in dict.fromkeys(device["kind"] for device in node["devices"]):
            devices = [device for device in node["devices"] if device["kind"] == kind]
            holders = (zip(it["jobs"], it["users"], strict=True) for it in devices)
            jobs = dict.fromkeys(f"{job} ({user})" for each in holders for job, user in each)
            busy = sum(bool(device["jobs"] or device["held_outside"]) for device in devices)
            rows.append(
                (
                    node["name"],
                    node["state"],
                    kind,
                    f"{busy}/{len(devices)}",
                    _used(node["cpus_used"], node["cpus"], 1),
                    _used(node["memory_used_mib"], node["memory_mib"], 1024),
                    " ".join(jobs),
                    "; ".join(filter(None, [node["note"], *map(_device_note, devices)])),
                )
            )
    return columns(header, rows) or "There are no nodes."


def usage_table(answer: Answer) -> str:
    rows = (
        (
            row["user"],
            row["team"],
            row["kind"],
            f"{row['device_s'] / 3600:,.2f}",
            f"{row['used_s'] / 3600:,.2f}" if row["measured_s"] else "",
            f"{row['used_s'] / row['measured_s']:.0%}" if row["measured_s"] else "",
            f"{row['holding']:g}",
        )
        for row in answer["usage"]
    )
    header = "USER", "TEAM", "KIND", "HOURS HELD", "HOURS USED", "BUSY", "HOLDING"
    return columns(header, rows) or "Nothing has run in that time."


def request_words(job: Answer) -> str:
    limit = f"time limit {in_full(job['time_limit_s'])}" if job["time_limit_s"] else "no time limit"
    return as_text(f"{_request(job)}, {limit}")


def _request(job: Answer) -> str:
    return ", ".join([job["request"], *(it for it in ("preemptible", "endless") if job.get(it))])


def _params(job: Answer) -> str:
    return " ".join(f"{name}={value}" for name, value in job.get("params", {}).items())


def tokens_table(answer: Answer) -> str:
    rows = (
        (
            each["id"],
            each["user"],
            each["label"],
            _instant(each["created_s"]),
            _instant(each["expires_s"]),
        )
        for each in answer["tokens"]
    )
    return columns(("ID", "USER", "LABEL", "CREATED", "EXPIRES"), rows) or "There are no tokens."


def _states(jobs: list[Answer]) -> Counter[str]:
    return Counter(job["state"] for job in jobs)


def _identity(job: Answer) -> tuple[str, ...]:
    name = job["name"]
    if len(name) > _NAME_CHARACTERS:
        name = name[: _NAME_CHARACTERS - 3] + "..."
    return job["id"], name, job["user"], job["state"]


def _note(job: Answer) -> str:
    return "; ".join(filter(None, [job.get("site_words"), _own_note(job), job.get("warning")]))


def _own_note(job: Answer) -> str:
    if words := job["reason_words"] or job["error"]:
        return after_state(words, job["state"])
    notes = [" ".join(job["devices"])]
    if job["idle_s"]:
        notes.append(f"GPUs idle for {brief(job['idle_s'])}")
    return ", ".join(filter(None, notes))


def _done(job: Answer) -> str:
    return "" if job["done"] is None else f"{job['done']:.0%}"


def _device_note(device: Answer) -> str:
    if device.get("fault"):
        return f"{device['index']} is out of use: {device['fault']}"
    if device["held_outside"]:
        return f"{device['index']} is used outside Shunter"
    return f"{device['index']} idle for {brief(device['idle_s'])}" if device["idle_s"] else ""


def _used(used: float, total: float | None, unit: int) -> str:
    return "" if total is None else f"{round(used / unit, 1):g}/{round(total / unit, 1):g}"


def _range(span: Answer, now_s: float) -> str:
    early = brief(max(span["early_s"] - now_s, 0))
    if span["late_s"] is None:
        return f"over {early}"
    late = brief(max(span["late_s"] - now_s, 0))
    return early if early == late else f"{early} to {late}"


def _instant(time_s: float | None) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(time_s)) if time_s else ""
