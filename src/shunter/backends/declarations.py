"""The values that owners declare in a pod's annotations or a job's comment. Raises ValueError."""

import re

_SECONDS_IN = {"s": 1, "m": 60, "h": 3600, "d": 86400}
_TERM = re.compile(r"([0-9]{1,9}(?:\.[0-9]{1,9})?)([smhd])")


def whole_number(text: str, least: int = 1) -> int:
    if not re.fullmatch(r"[0-9]{1,15}", text) or int(text) < least:
        raise ValueError(f"is not a whole number from {least} on")
    return int(text)


def parse_truth(text: str) -> bool:
    if text.lower() not in ("true", "false"):
        raise ValueError("is neither true nor false")
    return text.lower() == "true"


def parse_seconds(text: str) -> float:
    """A bare number would be seconds to Kubernetes and minutes to Slurm, so it is refused."""
    seconds = sum(float(amount) * _SECONDS_IN[unit] for amount, unit in _TERM.findall(text))
    if not seconds or _TERM.sub("", text):
        raise ValueError("is not a duration such as 90s, 30m, 1h30m or 2d")
    return seconds


def parse_model(text: str) -> str:
    if not text or not text.isprintable():
        raise ValueError("is not a model's name")
    return text


def parse_kinds(text: str) -> frozenset[str]:
    kinds = frozenset(each.strip().lower() for each in re.split("[,|]", text))
    if not all(re.fullmatch(r"\w[\w.-]*", kind) for kind in kinds):
        raise ValueError("is not a list of kinds such as a100,h100")
    return kinds
