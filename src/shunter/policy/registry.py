"""Policies by the names that users type."""

from difflib import get_close_matches
from typing import TYPE_CHECKING

from shunter.model.errors import InputError
from shunter.policy.allox import Allox
from shunter.policy.allox_baselines import Drfa, Drff, Drfs, EqualShare
from shunter.policy.backfill import Backfill, Fairshare
from shunter.policy.base import Policy
from shunter.policy.default import ModelSimilarity, Shunter
from shunter.policy.fifo import Fifo
from shunter.policy.preemptive import Srpt, Tiresias
from shunter.policy.slurm import Slurm

if TYPE_CHECKING:
    from importlib.metadata import EntryPoint

POLICIES: dict[str, type[Policy]] = {
    "shunter": Shunter,
    "fifo": Fifo,
    "backfill": Backfill,
    "fairshare": Fairshare,
    "slurm": Slurm,
    "tiresias": Tiresias,
    "srpt": Srpt,
    "allox": Allox,
    "similarity": ModelSimilarity,
    "es": EqualShare,
    "drff": Drff,
    "drfs": Drfs,
    "drfa": Drfa,
}


def policy_named(name: str) -> type[Policy]:
    """A built-in policy, or one that another package has installed."""
    if name.lower() in POLICIES:
        return POLICIES[name.lower()]
    plugins = _plugins()
    if offers := plugins.get(name.lower()):
        if len(offers) > 1:
            packages = " and ".join(sorted(map(_package, offers)))
            raise InputError(f"the policy {name!r} is offered by {packages}; uninstall one")
        return _load(offers[0])
    names = list(POLICIES | plugins)
    guesses = get_close_matches(name.lower(), names, n=1)
    hint = f"did you mean {guesses[0]}?" if guesses else f"choose from {', '.join(names)}"
    clashes = "".join(
        f" (the policy {taken!r} of {_package(offer)} is ignored, as that name is built in)"
        for taken in POLICIES
        for offer in plugins.get(taken, ())
    )
    raise InputError(f"there is no policy {name!r}; {hint}{clashes}")


def _plugins() -> "dict[str, list[EntryPoint]]":
    # This reads every installed package's metadata, which a built-in name need not wait for.
    from importlib.metadata import entry_points

    plugins: dict[str, list[EntryPoint]] = {}
    for offer in sorted(entry_points(group="shunter.policies"), key=lambda offer: offer.name):
        plugins.setdefault(offer.name.lower(), []).append(offer)
    return plugins


def _package(offer: "EntryPoint") -> str:
    return f"the package {offer.dist.name!r}" if offer.dist else repr(offer.value)


def _load(offer: "EntryPoint") -> type[Policy]:
    which = f"the policy {offer.name!r} of {_package(offer)}"
    try:
        policy = offer.load()
    except Exception as error:
        raise InputError(f"{which} did not load: {error!r}") from error
    if not (isinstance(policy, type) and issubclass(policy, Policy)):
        raise InputError(f"{which} is not a subclass of shunter.plugin.Policy")
    if missing := policy.__abstractmethods__:
        raise InputError(f"{which} does not define {', '.join(sorted(missing))}")
    return policy
