"""Stands before a container engine on a job's PATH. Without arguments, it ends the containers.

Docker's containers are children of its daemon, so the job's supervisor cannot find them, and they
do not inherit the job's variables. So each gets a label, and the job's own GPUs by their UUIDs.
It uses only the standard library, so that any Python from 3.9 on can run it.
"""

from __future__ import annotations

import json
import os
import re
import shutil
import signal
import subprocess
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from hashlib import sha256
from pathlib import Path
from typing import NamedTuple

FOLDERS = Path(__file__).with_name("engines")
DAEMONS = ("docker", "docker-compose", "podman", "podman-compose")
ENGINES = (*DAEMONS, "apptainer", "singularity")
ENTERING = ("exec", "start", "restart")
ALTERNATIVE = "use `docker run` or `podman run` in the job itself, or `apptainer exec --nv`"
PATIENCE_S = 60.0

_LABEL = "shunter.run"
_REFUSED = 125
"""As from Docker itself."""
_UNMANAGED = ("compose", "service", "stack", "kube", "play", "pod")
_ONLY_LOOK = "build config down help images inspect kill logs ls ps pull push rm stop top version"
_SWITCHES = """
    -d -i -t -P -q -D -r --detach --interactive --tty --publish-all --quiet --rm --init --privileged
    --read-only --no-healthcheck --oom-kill-disable --sig-proxy --disable-content-trust --help
    --use-api-socket --debug --tls --tlsverify --version --replace --rmi --env-host --http-proxy
    --no-hosts --no-hostname --read-only-tmpfs --rootfs --tls-verify --passwd --unsetenv-all
    --remote --syslog --transient-store --noout
    --all-resources --compatibility --dry-run --no-ansi --verbose
""".split()  # noqa: SIM905
"""Every other option of Docker's or Podman's takes a value."""
_CDI = "nvidia.com/gpu="
_SETTINGS = re.compile(r"(DOCKER|CONTAINERS?|XDG)_\w+|HOME")
"""The variables that say which daemon or store an engine uses."""


class Refused(Exception):
    """The message is for the job's owner."""


class Option(NamedTuple):
    """One option of an engine's."""

    name: str
    value: str | None = None


class Call(NamedTuple):
    """A command line of Docker's or Podman's."""

    general: list[Option]
    verb: str
    options: list[Option]
    operands: list[str]


def note_path(env: Mapping[str, str]) -> Path:
    """Of the file that lists how the run has reached its engines."""
    return Path(f"/tmp/shunter-{_run_name(env)}.containers")


def read_call(engine: str, words: list[str]) -> Call:
    """Raises Refused."""
    general, rest = ([], ["compose", *words]) if engine.endswith("-compose") else _split(words)
    verb, *rest = (rest[1:] if rest[:1] == ["container"] else rest) or [""]
    if verb in _UNMANAGED and not set(_split(rest)[1][:1]) <= set(_ONLY_LOOK.split()):
        raise Refused(f"the containers of `{verb}` would outlive the job; {ALTERNATIVE}")
    if verb not in ("run", "create", *ENTERING):
        return Call(general, verb, [], rest)
    own = {"start": ["-a", "--attach"]}.get(verb, [])
    options, operands = _split(rest, own, ["-t"] * (verb == "restart"))
    for name, value in options if verb not in ENTERING else ():
        is_all = name == "--privileged" and value != "false"
        if is_all or (name == "--device" and re.match(r"/dev/nvidia\d", value or "")):
            raise Refused(
                f"{name} could give it other jobs' GPUs; use --gpus all for the job's own"
            )
    return Call(general, verb, options, operands)


def _split(
    words: list[str], switches: list[str] | None = None, valued: list[str] | None = None
) -> tuple[list[Option], list[str]]:
    """The options, and what follows them."""
    options, rest = [], list(words)
    plain = {*_SWITCHES, *(switches or ())} - {*(valued or ())}
    while rest and rest[0].startswith("-") and rest[0] not in ("-", "--"):
        word = rest.pop(0)
        name, joined, value = (
            word.partition("=") if word[1] == "-" else (word[:2], word[2:], word[2:])
        )
        if name in plain and joined and word[1] != "-" and not value.startswith("="):
            options.append(Option(name))
            rest.insert(0, f"-{value}")
        elif joined:
            options.append(Option(name, value if word[1] == "-" else value.removeprefix("=")))
        else:
            options.append(Option(name, None if name in plain or not rest else rest.pop(0)))
    return options, rest


def _words(options: list[Option]) -> Iterator[str]:
    for name, value in options:
        is_joined = value is not None and (name[1] == "-" or name in _SWITCHES)
        yield from [f"{name}={value}"] if is_joined else [name] if value is None else [name, value]


def _run_name(env: Mapping[str, str]) -> str:
    parts = [env.get("SHUNTER_RUN_TOKEN"), env.get("SHUNTER_RUN_NAME")]
    return sha256(repr(parts).encode()).hexdigest()[:24]


def _own_gpus() -> list[str]:
    if (uuids := os.environ.get("SHUNTER_GPU_UUIDS")) is not None:
        return [each for each in uuids.split(",") if each]
    if not (visible := os.environ.get("CUDA_VISIBLE_DEVICES")):
        return []
    return _ask(["nvidia-smi", "--query-gpu=uuid", "--format=csv,noheader", f"--id={visible}"])


def _ask(words: list[str], env: Mapping[str, str] | None = None) -> list[str]:
    with suppress(OSError, subprocess.SubprocessError):
        said = subprocess.check_output(words, env=env, text=True, timeout=PATIENCE_S / 3)
        return said.split()
    return []


def _chosen(asked: list[str], own: list[str]) -> list[str]:
    """An index is taken as CUDA numbers the job's GPUs, or else as a place among them."""
    visible = os.environ.get("CUDA_VISIBLE_DEVICES", "").split(",")
    places = [str(at) for at in range(len(own))]
    # If a number had both meanings, two containers could ask for two GPUs and get the same one.
    is_plain = all(name == place or name not in places for name, place in zip(visible, places))
    for names in (own, visible, places * is_plain):
        if len(names) == len(own) and set(asked) <= set(names):
            return [own[names.index(each)] for each in asked]
    if "all" in asked or len(asked) >= len(own):
        return own
    numbers = ",".join(visible)
    raise Refused(f"the job's GPUs are {numbers}, not {','.join(asked)}; use those, or --gpus all")


def _requested(option: Option) -> list[str] | None:
    """The GPUs that it asks for. None if it is about something else."""
    name, value = option.name, (option.value or "").replace('"', "")
    if name == "--device" and value.startswith(_CDI):
        return [value.removeprefix(_CDI)]
    if name in ("-e", "--env") and value.partition("=")[0] == "NVIDIA_VISIBLE_DEVICES":
        listed = value.partition("=")[2] or "all"
        return [] if listed in ("void", "none") else listed.split(",")
    if name != "--gpus":
        return None
    if devices := re.search(r"device=((?:[\w-]+(?:,|$))+)", value):
        return devices[1].rstrip(",").split(",")
    count = re.match(r"(?:count=)?(\d{1,4})\b", value)
    return (_own_gpus()[: int(count[1])] or ["all"] * int(count[1])) if count else ["all"]


def _confined(engine: str, options: list[Option]) -> list[Option]:
    requests = {option: it for option in options if (it := _requested(option)) is not None}
    asked = [name for names in requests.values() for name in names]
    if not requests and Option("--runtime", "nvidia") in options:
        asked = ["all"] * bool(_own_gpus())
    gpus = _chosen(list(dict.fromkeys(asked)), own := _own_gpus()) if asked else []
    if asked and not own:
        raise Refused("this job has no NVIDIA GPU to give its container; submit it with --gpus")
    # A container numbers its GPUs from zero, so the job's own indexes would hide them.
    visible = "CUDA_VISIBLE_DEVICES"
    stale = (visible, f"{visible}={os.environ.get(visible)}")
    kept = [it for it in options if it not in requests and it.value not in stale]
    kept += [Option("-e", name) for name in ("ROCR_VISIBLE_DEVICES",) if name in os.environ]
    if engine == "podman" or any(option.name == "--device" for option in requests):
        return kept + [Option("--device", _CDI + each) for each in gpus]
    uses = re.findall(r'"capabilities=[^"]*"|capabilities=\w+', " ".join(_words(list(requests))))
    kept += [Option("--gpus", ",".join([f'"device={",".join(gpus)}"', *uses[:1]]))] * bool(gpus)
    # CUDA's images ask for every GPU, which a daemon with NVIDIA's runtime would grant.
    return [*kept, Option("-e", f"NVIDIA_VISIBLE_DEVICES={','.join(gpus) or 'void'}")]


def _open_note(flags: int) -> int:
    """Raises OSError. Whoever could write it could have this user run anything."""
    note = os.open(note_path(os.environ), flags | os.O_NOFOLLOW | os.O_NONBLOCK, 0o600)
    if os.fstat(note).st_uid != os.geteuid():
        raise PermissionError(f"{note_path(os.environ)} is another user's")
    return note


def _for_daemon(engine: str, program: str, words: list[str]) -> list[str]:
    call, label = read_call(engine, words), _run_name(os.environ)
    reach = [program, *_words(call.general)]
    if call.verb in ENTERING and call.operands:
        form = f'--format={{{{index .Config.Labels "{_LABEL}"}}}}'
        names = call.operands[:1] if call.verb == "exec" else call.operands
        if _ask([*reach, "container", "inspect", form, *names]) != [label] * len(names):
            raise Refused(f"this job has not made that container, so cannot end it; {ALTERNATIVE}")
    if call.verb not in ("run", "create"):
        return words
    options = [*_confined(engine, call.options), Option("--label", f"{_LABEL}={label}")]
    settings = {name: text for name, text in os.environ.items() if _SETTINGS.fullmatch(name)}
    line = json.dumps([reach, settings]) + "\n"
    os.write(_open_note(os.O_WRONLY | os.O_APPEND | os.O_CREAT), line.encode())
    return [*reach[1:], call.verb, *_words(options), *call.operands]


def _stand_in(engine: str, words: list[str]) -> None:
    folders = [each for each in os.get_exec_path() if not each.endswith(f"/engines/{engine}")]
    if not (program := shutil.which(engine, path=os.pathsep.join(folders))):
        raise Refused(f"{engine} is no longer on the PATH")
    if engine in DAEMONS:
        words = _for_daemon(engine, program, words)
    else:
        # These pass even --cleanenv and --containall. Its processes are the job's own.
        for name in ("CUDA_VISIBLE_DEVICES", "CUDA_DEVICE_ORDER", "ROCR_VISIBLE_DEVICES"):
            if name in os.environ:
                os.environ[f"{engine.upper()}ENV_{name}"] = os.environ[name]
    # Python ignores these, which the engine would inherit.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    os.execv(program, [engine, *words])


def _end_containers() -> None:
    with open(_open_note(os.O_RDONLY)) as note:
        lines = set(note)
    for reach, settings in map(json.loads, lines):
        env, ours = os.environ | settings, f"--filter=label={_LABEL}={_run_name(os.environ)}"
        if running := _ask([*reach, "ps", "--quiet", ours], env):
            _ask([*reach, "kill", *running], env)
            _ask([*reach, "wait", *running], env)
    note_path(os.environ).unlink()


if __name__ == "__main__":
    try:
        _stand_in(sys.argv[1], sys.argv[2:]) if sys.argv[1:] else _end_containers()
    except (Refused, OSError) as error:
        print(f"shunter: {error}", file=sys.stderr)
        sys.exit(_REFUSED)
