"""Tells from a command what a job runs, so that runs of one script can learn from each other.

Only settings that are known to change a run's length count. Seeds, learning rates, output folders
and whatever is not known here make no job unlike another.
"""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import pairwise
from pathlib import PurePosixPath
from posixpath import join
from typing import NamedTuple
from zlib import crc32

from shunter.formats.jobs.grid import PLACEHOLDER, filled
from shunter.formats.jobs.shell_text import ASSIGNMENT, SHELLS, ShellCommand, commands_in
from shunter.formats.jobs.steady_names import steady_name
from shunter.model.job import StatedLength
from shunter.model.limits import MAX_ARGUMENTS, MAX_NAME_CHARACTERS

MAX_VARIANT_CHARACTERS = 2000
_MOST_SETTINGS, _LONGEST_VALUE = 24, 60

_MODEL = re.compile(
    r"(?:(?:base|pretrained)_)?(?:model|arch|architecture|backbone|network|net)"
    r"(?:_(?:name|id|path|name_or_path|type|flavor))?"
)
_EPOCHS = re.compile(r"(?:(?:num|n|nb|max|total)_?)?(?:train_)?epochs?")
_STEPS = re.compile(
    r"(?:(?:num|n|max|total)_)?(?:train(?:ing)?_)?(?:steps|iters|iterations)|(?:num|n|max)_(?:step|iter)"
)
_BATCH = re.compile(r"(?:per_(?:device|gpu)_)?(?:train_)?batch(?:_?size)?|bsz?")
_SIZES = re.compile(
    r"model|arch|backbone|batch|\bm?bsz?\b|epoch|steps|iters|iterations|episodes|samples|layers?\b"
    r"|hidden|heads|embd|embed|\bdim\b|width|depth|\bsize\b|\blen\b|length|resolution|\bres\b|imgsz"
    r"|precision|dtype|\b[bf][fp]16\b|\bamp\b|compile|lora\b|accum|dataset|\bdata\b|\btask\b"
    r"|\benv\b|config|\bcfg\b|experiment|\bmode\b|nproc|seconds|duration|\bwork\b"
)
_INCIDENTAL = re.compile(
    r"\b(?:out|output|save|saving|log|logging|eval|print|warmup|decay|ckpt|checkpoint|resume|dir"
    r"|seed|lr|wandb|run|hub|cache|dropout|token|key|secret|password|worker|workers)\b"
    r"|experiment name|world size|step size|learning rate|momentum|random state"
)
_ALWAYS = re.compile(
    r"data(?:set)?_dir|(?:eval|test)_only|do_(?:train|eval)|debug|dry_run|fast_dev_run"
)
_SCRIPTS = (".py", ".sh", ".R", ".jl", ".ipynb", ".lua")
_LAUNCHER = re.compile(r"python[\d.]*|torchrun|accelerate|deepspeed")
_LAUNCHING_MODULES = (
    "torch.distributed.run",
    "torch.distributed.launch",
    "accelerate.commands.launch",
)
_DATA_CONFIGS = (".yaml", ".yml", ".json", ".toml")
_CONFIGS = (*_DATA_CONFIGS, ".py", ".gin")


@dataclass(frozen=True, slots=True)
class Recognition:
    """What a job was taken for. Each number is 0 where it is not known."""

    script: str
    variant: str = ""
    """What else decides how long it runs, such as `batch_size=32 model=gpt2`."""
    model: str = ""
    parameters: int = 0
    epochs: int = 0
    steps: int = 0
    batches: int = 0
    """After which Lightning stops, whatever the epoch."""
    has_epochs: bool | None = None
    """True if its source loops over them, and False if it holds all its code and has none."""
    is_repeated: bool | None = None
    """Whether it trains several times, in a shell's loop or by itself. None if nothing says."""
    uses_trainer: bool = False
    draws_with_rich: bool = False

    @property
    def length(self) -> StatedLength | None:
        """If its command states one count, and the script trains once."""
        settings = [each.partition("=") for each in self.variant.split()]
        counts = [(name, value) for name, _, value in settings if _is_length(name)]
        if self.is_repeated or len(counts) != 1 or not (amount := _whole([counts[0][1]])):
            return None
        ((counted, _),) = counts
        others = " ".join(name if name == counted else f"{name}={it}" for name, _, it in settings)
        sizes = [value for name, _, value in settings if _BATCH.fullmatch(name.rpartition(".")[2])]
        is_of_steps = _STEPS.fullmatch(counted.rpartition(".")[2])
        return StatedLength(amount, checksum(others), _whole(sizes) if is_of_steps else 0)

    def with_values(self, values: Mapping[str, str]) -> "Recognition":
        """For one task of a grid, so that tasks are alike just where separate jobs would be."""
        words = []
        for word in self.variant.split():
            name, _, value = word.partition("=")
            if not PLACEHOLDER.search(word):
                words.append(word)
            elif value:
                words.append(f"{name}={_shown(filled(value, values), 'data' not in name)}")
            else:
                words += (operand for operand, _ in _settings([filled(name, values)]))
        given = Invocation("", "", dict(word.partition("=")[::2] for word in words))
        steps = _whole(given.named(_STEPS)) or (0 if given.has_config else self.steps)
        return replace(
            self,
            script=filled(self.script, values)[:MAX_NAME_CHARACTERS],
            variant=" ".join(words)[:MAX_VARIANT_CHARACTERS],
            model=_shown(filled(self.model, values)) if "{" in self.model else self.model,
            epochs=_whole(given.named(_EPOCHS)) or (0 if given.has_config else self.epochs),
            steps=steps,
            batches=self.batches and steps,
        )


class Invocation(NamedTuple):
    """The program that does the work, and its settings that bear on how long that takes."""

    script: str
    source: str
    """The word that names its Python file, if it has one."""
    settings: dict[str, str]
    is_repeated: bool = False
    """Whether a shell runs it in a loop."""

    def named(self, pattern: re.Pattern[str]) -> list[str]:
        return [
            it for name, it in self.settings.items() if pattern.fullmatch(name.rpartition(".")[2])
        ]

    @property
    def has_config(self) -> bool:
        """Whether a file may overrule what the script's source says."""
        words = (each for pair in self.settings.items() for each in pair)
        return any(
            "config" in each
            or each.endswith(_DATA_CONFIGS)
            or ("/" in each and each.endswith(".py"))
            for each in words
        )

    @property
    def models(self) -> list[str]:
        groups = [it for name, it in self.settings.items() if name in ("model.name", "model.path")]
        return [*self.named(_MODEL), *groups]


def invocation_of(command: Sequence[str], script_text: str = "") -> Invocation:
    """`script_text` is that of the shell script which the command runs."""
    words = list(command[:MAX_ARGUMENTS])
    inline = next((it for flag, it in pairwise(words) if re.fullmatch(r"-[a-z]*c", flag)), "")
    if inline and PurePosixPath(words[0]).name in SHELLS:
        own_commands = list(commands_in(inline))
        inner = [_inner(it) for it in own_commands if _runs_python(it.words)] or [
            *map(_inner, own_commands[-1:])
        ]
        if inner:
            return _joined(inner[0], inner)
    own = _direct(words)
    if inline and _LAUNCHER.fullmatch(own.script):
        own.settings["code"] = checksum(inline)
    main = next((at for at, word in enumerate(words) if word == own.script), 0)
    commands = commands_in(script_text, words[main + 1 :]) if script_text else ()
    return _joined(own, [_inner(each) for each in commands if _runs_python(each.words)])


def _direct(words: list[str]) -> Invocation:
    files = [word for word in words if word.endswith(_SCRIPTS) and "=" not in word]
    modules = [it for flag, it in pairwise(words) if flag == "-m" and it not in _LAUNCHING_MODULES]
    main = min([*files[:1], *modules[:1]], key=words.index, default=words[0])
    at, is_program = words.index(main), not (files or modules)
    settings = dict(_settings(words[:at], has_operands=False)) | dict(_settings(words[at + 1 :]))
    if (
        is_program
        and "/" not in main
        and words[1:2]
        and re.fullmatch(r"[\d.]{1,12}[smhd]?", words[1])
    ):
        # To a script such a number is often a seed, but to `sleep` and its like it is a length.
        settings[words[1]] = ""
    script = PurePosixPath(main).name if is_program else main
    return Invocation(script, main if main.endswith(".py") else "", settings)


def _inner(command: ShellCommand) -> Invocation:
    own = _direct(command.words)
    script, source = (each.endswith(_SCRIPTS) and join(command.folder, each) for each in own[:2])
    return Invocation(script or own.script, source or "", own.settings, command.is_in_loop)


def _joined(outer: Invocation, inner: list[Invocation]) -> Invocation:
    settings = dict(outer.settings)
    for each in inner[:_MOST_SETTINGS]:
        settings |= each.settings | ({} if each is outer else {PurePosixPath(each.script).name: ""})
    if len(inner) > 1:
        # It has several stages, and no one count is that of the whole job.
        settings = {f"{name}*" if _is_length(name) else name: it for name, it in settings.items()}
    source = inner[0].source if len(inner) == 1 else "" if inner else outer.source
    return Invocation(outer.script, source, settings, any(each.is_repeated for each in inner))


def checksum(text: str) -> str:
    return f"{crc32(text.encode(errors='replace')):08x}"


def recognise(
    invocation: Invocation, name: str = "", place: str = "", env: Mapping[str, str] | None = None
) -> Recognition:
    """A `name` overrules the rest. `place` is its folder or image, and `env` what its owner set."""
    shown = {key: _shown(value, "data" not in key) for key, value in invocation.settings.items()}
    for key, value in (env or {}).items():
        if _counts(key := key.lower()[:_LONGEST_VALUE]):
            # A variable may be secret, and this outlives the job.
            shown[f"${key}"] = value if value.isdecimal() else checksum(value)
    settings = sorted(f"{key}={value[:_LONGEST_VALUE]}".rstrip("=") for key, value in shown.items())
    variant = " ".join(
        [*settings[:_MOST_SETTINGS], *([f"in {steady_name(place)}"] if place else [])]
    )
    variant = variant.encode(errors="replace").decode()
    return Recognition(
        steady_name(name) if name else invocation.script[:MAX_NAME_CHARACTERS],
        "" if name else variant[:MAX_VARIANT_CHARACTERS],
        next(
            (_shown(it)[:_LONGEST_VALUE] for it in invocation.models if re.search("[a-zA-Z]", it)),
            "",
        ),
        epochs=_whole(invocation.named(_EPOCHS)),
        steps=_whole(invocation.named(_STEPS)),
        is_repeated=invocation.is_repeated or None,
    )


@lru_cache(maxsize=4096)
def recognise_name(name: str) -> Recognition:
    """For a job of which only the name is known. A model's name often begins it."""
    script = steady_name(name.replace("\0", "").encode(errors="replace").decode(), is_numbered=True)
    return Recognition(script, model=re.split(r"[-_. ]", script)[0])


def _settings(words: list[str], has_operands: bool = True) -> Iterator[tuple[str, str]]:
    is_value = False
    for at, word in enumerate(words):
        if re.match(r"--?[A-Za-z]", word):
            name, has_value, value = word.lstrip("-").partition("=")
            follower = words[at + 1] if words[at + 1 :] else "--"
            is_value = not (has_value or re.match(r"--|-[A-Za-z]", follower))
            value = follower if is_value else value
            name = {"b": "batch_size", "a": "arch"}.get(name, name)
        elif is_value:
            is_value = False
            continue
        elif assignment := ASSIGNMENT.fullmatch(word):
            name, value = assignment.groups()
        else:
            if has_operands and (
                word.endswith(_CONFIGS)
                or re.fullmatch(r"[A-Za-z][\w-]{0,40}", word)
                or PLACEHOLDER.fullmatch(word)
            ):
                steady = _shown(word, with_folder=True)
                if not _INCIDENTAL.search(re.sub(r"[\W\d_]", " ", steady.lower())):
                    yield steady, ""
            continue
        name = name.lower().replace("-", "_")[:_LONGEST_VALUE]
        if _counts(name) or (len(name) == 1 and value.endswith(_CONFIGS)):
            yield name, value


def _counts(name: str) -> bool:
    words = re.sub(r"[_./]", " ", name)
    return bool(
        _ALWAYS.fullmatch(name)
        or _is_length(name)
        or _MODEL.fullmatch(name)
        or (_SIZES.search(words) and not _INCIDENTAL.search(words))
    )


def _is_length(name: str) -> bool:
    return any(each.fullmatch(name.rpartition(".")[2]) for each in (_EPOCHS, _STEPS))


def _shown(value: str, with_folder: bool = False) -> str:
    """The end of a path, without what differs from run to run. Other text may be secret."""
    if not re.fullmatch(r"[\w./~$+,-]{0,4096}", PLACEHOLDER.sub("", value)):
        return checksum(value)
    return "/".join(map(steady_name, value.rstrip("/").split("/")[-1 - with_folder :]))


def _whole(values: list[str]) -> int:
    with suppress(ValueError, OverflowError):
        (value,) = set(map(float, values))
        return int(value) if value == int(value) and 0 < value < 10**12 else 0
    return 0


def _runs_python(words: list[str]) -> bool:
    is_launched = any(_LAUNCHER.fullmatch(os.path.basename(word)) for word in words)  # noqa: PTH119
    has_file = any(word.endswith(".py") for word in words)
    return (is_launched and (has_file or "-m" in words) and "pip" not in words) or words[
        0
    ].endswith(".py")
