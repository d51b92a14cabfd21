"""Compares each server with this one, by way of a short job there, and names what is wrong."""

import os
import pwd
import re
import socket
import subprocess
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from shunter.backends.slurm.backend import survey
from shunter.backends.slurm.nodes import Load
from shunter.backends.slurm.programs import Call, Programs, SlurmError
from shunter.model.cluster import Node
from shunter.model.errors import InputError
from shunter.model.gpu_names import parse_gpu_name

_MOST_SKEW_S = 5.0
_PATIENCE_S, _PROBE_MIB = 20, 64
_FIRST_PERSON = 1000
_NO_LOGIN = ("nologin", "false")
_LOG_BYTES = 1 << 16
_NETWORK_FILES = ("nfs", "lustre", "gpfs", "ceph", "fhgfs", "smb", "cifs", "fuse")

# An argument is a folder if it begins with a slash, and else a user.
_PROBE = """
echo clock $(date +%s.%N)
echo gpus $(ls /dev | grep -cx 'nvidia[0-9][0-9]*')
echo address $(getent ahostsv4 "$(hostname)" | head -n 1)
at=0
for each; do
    case $each in
        /*) echo $at $(stat -L -c '%i %.9Z' "$each") $(stat -f -c %T "$each") ;;
        *) echo $at $(id -u "$each") $(id -g "$each") ;;
    esac 2>/dev/null
    at=$((at + 1))
done
"""

Facts = dict[str, list[str]]


class Findings(NamedTuple):
    """What a check has found."""

    servers: int
    problems: list[str]
    busy: list[str]
    """The servers that had no room for the check's job."""


def check_cluster(folders: Sequence[Path]) -> Findings:
    """The home folders of all people with an account here must be shared too."""
    if missing := next((each for each in folders if not each.is_dir()), None):
        raise InputError("there is no such folder here", missing)
    try:
        polled = survey()
    except SlurmError as error:
        hint = "On the controller munge and slurmctld must run, and here its munge key is needed"
        return Findings(0, [f"Slurm does not answer ({error}). {hint}."], [])
    people = [it for it in pwd.getpwall() if _is_person(it)]
    homes = (Path(it.pw_dir) for it in people if os.path.isdir(it.pw_dir))  # noqa: PTH112
    asked = [*dict.fromkeys(str(it.absolute()) for it in (*folders, *homes))]
    asked += [*(it.pw_name for it in people), "slurm"]
    words = ("sh", "-c", _PROBE, "probe", *asked)
    own = _facts(subprocess.run(words, capture_output=True, text=True, check=False).stdout)
    nodes, config = polled.fleet.cluster.nodes, polled.rules.config

    busy = [
        node.name for node, load in zip(nodes, polled.loads, strict=True) if _is_full(node, load)
    ]

    def problems_of(node: Node, load: Load) -> list[str]:
        if node.name in busy:
            return []
        began_s = time.time()
        try:
            facts = _probe(node, load, words)
        except SlurmError as error:
            return [f"{node.name}: {_why_silent(node, str(error), config.slurmd_port, config.log)}"]
        found = [*_clock(facts, began_s), *_hardware(node, facts, len(nodes))]
        found += _differences(asked, own, facts)
        return [f"{node.name}: {each}" for each in found]

    with ThreadPoolExecutor(16) as pool:
        problems = [each for found in pool.map(problems_of, nodes, polled.loads) for each in found]
    if cause := config.unknown_version:
        problems.insert(0, f"Shunter would only advise, as {cause}.")
    return Findings(len(nodes), problems, busy)


def _is_full(node: Node, load: Load) -> bool:
    has_room = load.cpu_milli < node.cpu_milli and load.memory_mib + _PROBE_MIB <= node.memory_mib
    return not (has_room or load.closure)


def _is_person(user: pwd.struct_passwd) -> bool:
    return user.pw_uid >= _FIRST_PERSON and not user.pw_shell.endswith(_NO_LOGIN)


def _probe(node: Node, load: Load, words: Sequence[str]) -> Facts:
    """Raises SlurmError."""
    if re.search("down|drain|inval|fail|not understood", load.closure.partition(" in ")[0]):
        raise SlurmError(load.closure)
    options = (
        f"--nodelist={node.name}",
        "--job-name=shunter-check",
        "--time=1",
        f"--mem={_PROBE_MIB}M",
    )
    start = "timeout", str(2 * _PATIENCE_S), "srun", f"--immediate={_PATIENCE_S}", "--chdir=/"
    return _facts(Programs(may_write=True).run(Call((*start, *options, *words))))


def _facts(text: str) -> Facts:
    return {key: values for key, *values in filter(None, map(str.split, text.splitlines()))}


def _why_silent(node: Node, cause: str, port: int, log: str) -> str:
    if "gres/gpu count" in cause:
        return f"it has fewer GPUs than the {len(node.devices)} described. Describe it again."
    if "Low " in cause:
        return f"it is smaller than it was described ({cause}). Describe it again."
    try:
        socket.create_connection((node.name, port), _PATIENCE_S / 4).close()
    except socket.gaierror:
        return "its name is not known here. Add it to /etc/hosts on every server, or to DNS."
    except ConnectionRefusedError:
        return (
            "slurmd does not run there. It stops if it finds fewer GPUs than the"
            f" {len(node.devices)} described; `journalctl -u slurmd` there gives the cause."
        )
    except OSError:
        return f"it cannot be reached on port {port}. Is it off, or behind a firewall?"
    match _last_refusal(log):
        case "Invalid":
            return "its munge key seems to differ. Install the same key there, and restart munge."
        case "Expired" | "Rewound":
            return "its clock seems to be over five minutes off, so munge refuses it. Turn NTP on."
    return f"it ran no job ({cause}). It may be drained, or munge may not run there."


def _last_refusal(log: str) -> str:
    """Only the controller's log tells why munge has turned a message away."""
    with suppress(OSError), Path(log).open("rb") as file:
        file.seek(max(file.seek(0, os.SEEK_END) - _LOG_BYTES, 0))
        found = re.findall(rb"Munge decode failed: (\w+) credential", file.read())
        return str(found[-1].decode()) if found else ""
    return ""


def _clock(facts: Facts, began_s: float) -> Iterator[str]:
    theirs_s = float(facts["clock"][0])
    ahead_s, behind_s = theirs_s - time.time(), began_s - theirs_s
    if (skew_s := max(ahead_s, behind_s)) > _MOST_SKEW_S:
        side = "ahead" if ahead_s > 0 else "behind"
        yield f"its clock is {skew_s:.0f} s {side}. Run `timedatectl set-ntp true` there."


def _hardware(node: Node, facts: Facts, servers: int) -> Iterator[str]:
    described = sum(not parse_gpu_name(kind).is_amd for kind in node.devices)
    if (count := int(facts["gpus"][0])) != described:
        yield f"it has {count} NVIDIA GPUs, and Slurm knows of {described}. Describe it again."
    if servers > 1 and (address := "".join(facts["address"][:1])).startswith("127."):
        yield (
            f"its own name means {address} there, so jobs on several servers cannot find each"
            " other. Give its real address in its /etc/hosts."
        )


def _differences(asked: Sequence[str], own: Facts, theirs: Facts) -> Iterator[str]:
    for at, name in enumerate(asked):
        here, there = own.get(str(at), []), theirs.get(str(at), [])
        if name.startswith("/"):
            if not _is_same_folder(here, there):
                yield f"{name} is not shared with it. Mount it there, at the same path."
        elif here and not there:
            yield f"it has no user {name}. Add one with user id {here[0]} and group id {here[1]}."
        elif here and here != there:
            ids = "user id {} and group id {}".format
            yield f"{name} has {ids(*there)} there, and {ids(*here)} here. They must agree."


def _is_same_folder(here: list[str], there: list[str]) -> bool:
    """Nothing is written, as root may not on a mount. A mount may show an old time for a while."""
    if not (here and here[:1] == there[:1]):
        return False
    return here[1] == there[1] or any(it[-1].startswith(_NETWORK_FILES) for it in (here, there))
