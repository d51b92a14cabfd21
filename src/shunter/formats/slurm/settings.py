"""Slurm's settings for a partition and for its scheduler, as slurm.conf or scontrol spells them."""

import re
from collections.abc import Iterator, Mapping

from shunter.formats.text.durations import parse_slurm_duration
from shunter.formats.text.values import MULTIPLES, parse_count, parse_field
from shunter.model.job import CPUS, GPUS, MEMORY
from shunter.model.site_rules import Partition, SchedulerRules

Settings = Mapping[str, str]
"""By lower-case key. Each function here raises ValueError with the cause."""

PARTITIONS_QOS = "the caps of partitions' QOS"
"""Only the accounting database has them."""

_UNSET = ("", "(null)", "n/a", "none")
_RESOURCES = {"cpu": CPUS, "mem": MEMORY, "gres/gpu": GPUS}
_WEIGHT = re.compile(r"([^,=]+)=([0-9]{1,12}(?:\.[0-9]+)?)([KMGTP]?)")
_FACTORS = {
    "age": "age",
    "fairshare": "fairshare",
    "jobsize": "size",
    "partition": "partition",
    "qos": "qos",
}
_BATCH_DELAY_S = 3
_BACKFILL = {
    "bf_interval": ("backfill_interval_s", 1),
    "bf_window": ("backfill_window_s", 60),
    "bf_resolution": ("backfill_resolution_s", 1),
    "bf_max_job_test": ("backfill_jobs", 1),
    "bf_max_job_user": ("backfill_jobs_per_user", 1),
    "bf_job_part_count_reserve": ("backfill_reservations", 1),
}
"""Each with its field, and its unit in that field's."""
_OTHER_BACKFILL = re.compile(
    r"bf_(?:max_job_(?:assoc|part|start|user_part)|min_(?:age|prio)_reserve)"
)


def resource_named(tres: str) -> str | None:
    """In a cluster file's words. None for one that no replay counts."""
    name = tres.strip().lower()
    return name.removeprefix("gres/gpu:") if name.startswith("gres/gpu:") else _RESOURCES.get(name)


def partition_of(settings: Settings, nodes: int) -> Partition:
    both = _count(settings, "Priority", 1)
    return Partition(
        nodes,
        _count(settings, "PriorityTier", both),
        _count(settings, "PriorityJobFactor", both),
        _seconds(settings, "MaxTime") or None,
        _seconds(settings, "DefaultTime") or None,
        _text(settings, "QOS"),
        _weights(_text(settings, "TRESBillingWeights")),
        _text(settings, "Default").lower() == "yes",
    )


def scheduler_of(settings: Settings) -> SchedulerRules | None:
    """None unless these are all of a site's settings, or at least speak of priorities."""
    if not any(key.startswith(("clustername", "priority", "scheduler")) for key in settings):
        return None
    weights = {
        name: float(_count(settings, f"PriorityWeight{key}", 0)) for key, name in _FACTORS.items()
    }
    by_resource = _weights(_text(settings, "PriorityWeightTRES"))
    weights |= {name: by_resource[name] for name in _RESOURCES.values() if name in by_resource}
    is_basic = "basic" in _text(settings, "PriorityType")
    usual, parameters = SchedulerRules(), _text(settings, "SchedulerParameters").lower()
    half_life_s = _seconds(settings, "PriorityDecayHalfLife")
    delay = re.search(r"batch_sched_delay=([0-9]{1,9})", parameters)
    rules = SchedulerRules(
        {name: weight for name, weight in weights.items() if weight and not is_basic},
        _text(settings, "PriorityFavorSmall").lower() in ("yes", "true", "1"),
        _seconds(settings, "PriorityMaxAge") or usual.max_age_s,
        half_life_s or (0.0 if _text(settings, "PriorityDecayHalfLife") else usual.half_life_s),
        _seconds(settings, "PriorityCalcPeriod") or usual.calc_period_s,
        batch_delay_s=max(int(delay[1]) if delay else _BATCH_DELAY_S, 1),
        backfill="builtin" not in _text(settings, "SchedulerType")
        and "bf_interval=-1" not in parameters,
    )
    given = re.findall(r"(bf_\w+)=([0-9]{1,9})", parameters)
    fields = {
        _BACKFILL[name][0]: int(text) * _BACKFILL[name][1]
        for name, text in given
        if name in _BACKFILL
    }
    return rules._replace(**{name: value for name, value in fields.items() if value})  # type: ignore[arg-type]


def settings_not_replayed(settings: Settings, partitions: list[Settings]) -> Iterator[str]:
    if _text(settings, "PreemptType") not in ("", "preempt/none"):
        yield "preemption"
    if _count(settings, "PriorityWeightAssoc", 0):
        yield "PriorityWeightAssoc"
    yield from re.findall("NO_FAIR_TREE|DEPTH_OBLIVIOUS", _text(settings, "PriorityFlags").upper())
    yield from _OTHER_BACKFILL.findall(_text(settings, "SchedulerParameters"))
    if any(_text(each, "MaxCPUsPerNode").isdecimal() for each in partitions):
        yield "MaxCPUsPerNode"
    if any(
        re.match("(?i)force|yes|exclusive", _text(each, "OverSubscribe")) for each in partitions
    ):
        yield "OverSubscribe"
    if any(_text(each, "QOS") for each in partitions):
        yield PARTITIONS_QOS


def _text(settings: Settings, key: str) -> str:
    text = settings.get(key.lower(), "")
    return "" if text.lower() in _UNSET else text


def _count(settings: Settings, key: str, default: int) -> int:
    return parse_field(key, parse_count, text) if (text := _text(settings, key)) else default


def _seconds(settings: Settings, key: str) -> float | None:
    return parse_field(key, parse_slurm_duration, text) if (text := _text(settings, key)) else None


def _weights(text: str) -> dict[str, float]:
    """`Mem=0.25G` is a quarter for each GiB. Here it is for each MiB."""
    return {
        name: float(number) * (MULTIPLES["M"] / MULTIPLES[unit] if unit else 1)
        for tres, number, unit in _WEIGHT.findall(text)
        if (name := resource_named(tres))
    }
