"""What a pod runs, from its owner, its image and its command."""

import re
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

from shunter.formats.jobs.recognition import Recognition, invocation_of, recognise
from shunter.formats.jobs.steady_names import repository_of, steady_name
from shunter.formats.kubernetes import Json
from shunter.formats.kubernetes.nodes import is_device

_GENERATED = re.compile(
    r"-(?=[a-z]*\d|[^aeiouy]{5}$)[bcdfghjklmnpqrstvwxz2456789]{5}$|-[0-9a-f]{8,}$"
)
"""What `generateName` adds, from its own alphabet, or a digest."""


class Workload(NamedTuple):
    """A pod's main container, and what it was taken for."""

    container: str
    recognition: Recognition


def read_workload(pod: Json) -> Workload:
    metadata, containers = pod["metadata"], pod["spec"].get("containers") or [{}]

    def has_devices(container: Json) -> bool:
        return any(map(is_device, (container.get("resources") or {}).get("limits") or ()))

    main = next(filter(has_devices, containers), containers[0])
    owners = [it["name"] for it in metadata.get("ownerReferences") or () if it.get("controller")]
    owner = (
        owners[0] if owners else metadata.get("generateName", "").rstrip("-") or metadata["name"]
    )
    words = (*(main.get("command") or ["entrypoint"]), *(main.get("args") or ()))
    env = tuple((each["name"], each["value"]) for each in main.get("env") or () if "value" in each)
    owner = steady_name(_GENERATED.sub("", owner), is_numbered=True)
    return Workload(main.get("name", ""), _recognise(owner, main.get("image", ""), words, env))


@lru_cache(maxsize=256)
def _recognise(
    owner: str, image: str, words: tuple[str, ...], env: tuple[tuple[str, str], ...]
) -> Recognition:
    invocation = invocation_of([word.replace("\0", "")[:8192] for word in words])
    found = recognise(invocation, "", repository_of(image), dict(env))
    names_a_script = invocation.script.endswith((".py", ".sh")) or "-m" in words
    return found if names_a_script else replace(found, script=owner)
