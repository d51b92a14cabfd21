"""The counts in one line of a log. Every pattern is bounded, so no line takes long."""

import re
from enum import Enum
from functools import lru_cache
from typing import NamedTuple
from zlib import crc32

from shunter.model.logs import CounterId


class Role(Enum):
    """What a counter's label says that it counts."""

    EPOCH = "the number of the epoch that is under way, or has just ended"
    STEPS = "steps or iterations, or a bar of whole epochs"
    TRAINING = "training, which may be of one epoch or of all"
    PLAIN = "nothing"
    OTHER = "something else, which is no download, loading or evaluation"


class Count(NamedTuple):
    """One reading of a counter."""

    role: Role
    label: int
    value: float
    total: int
    """0 if it is not printed."""
    elapsed_s: float | None = None
    """By the bar's own clock."""
    has_result: bool = False
    """Whether a loss or an accuracy follows, as at the end of an epoch."""
    is_plainly_a_count: bool = True
    """False for a name and a number with nothing more, which might be a setting."""

    @property
    def id(self) -> CounterId:
        return self.label, self.total


_N = r"(\d[\d,]{0,14})"
_OF = r"\s{0,12}(?:/|of|out of)\s{0,12}"
_TQDM = re.compile(
    r"(\d{1,3})%(?:\|[^|]{0,300}\|)?\s{0,9}([\d.]{1,15})([kMG]?)/([\d.]{1,15})([kMG]?)\s{0,3}"
    r"\[([\d:]{5,10})<[^,\]]{0,20},?\s{0,9}([^,\]]{0,30})"
)
_RICH = re.compile(r"[━╸╺] {1,200}(?:(\d{1,12})/(\d{1,12})|(\d{1,3})%)")
_KERAS = re.compile(r"\s{0,12}(\d{1,12})/(\d{1,12}) (?:━━|\[[=>.]{2})")
_EPOCH = re.compile(
    r"(?:(?<![a-z_])epoch(?:\(train\))?|(?<![a-z_])train(?=: \d{1,7} \[))"
    rf"\s{{0,3}}[:=#]?[\s\[(]{{0,12}}(\d{{1,7}})(?![\d%]|\.\d)(?:{_OF}{_N})?"
)
"""With MMEngine's `Epoch(train) [3]` and timm's `Train: 3 [`."""
_STEP = re.compile(
    rf"(?<![a-z/])(?:step|iter|iteration|update)s?\s{{0,3}}[:=#]?[\s\[(]{{0,12}}{_N}(?![\d%]|\.\d)(?:{_OF}{_N})?"
)
_ANOTHER_EPOCH = re.compile(
    r"\b(?:since|best|at|from|until|to|per|each|every|skip[a-z]{0,4})\W{0,3}$"
)
_OPTION = re.compile(r"(?:(?<!\S)--(?:\w[\w.-]{0,40})?|[a-z]-|warmup )$")
"""What comes before the last word of an option's name."""
_LAST_WORD = re.compile(r"[a-z_]{0,40} ?$")
_STAGE = re.compile(r"[\s\]]{0,3}[:.)\]–-]\s{0,3}[a-z](?!.*\d\.\d)")  # noqa: RUF001
"""What follows the count in `Step 2/4: training`."""
_MOST_STAGES = 20
_BATCH = re.compile(rf"(?:batch\s{{0,3}}:?|\[)\s{{0,12}}{_N}\s{{0,3}}/\s{{0,12}}{_N}")
_METRIC = re.compile(
    r"[a-z_/@]{0,30}(?:loss|acc[a-z]{0,6}|ppl|lr|reward|score)[\s:=]{1,4}[-+.\de]{1,20}|[a-z_/]{1,30}=\S{1,20}"
)
_FOLD = re.compile(r"\bfold[ #\[(]{1,4}\d")
_REPEATED = "folds?|trial|seed|run|repeat|repetition|round"
_FIRST_REPEAT = re.compile(rf"\b(?:{_REPEATED})[\s:#\[(]{{1,4}}[01]{_OF}(?!1\b)\d{{1,3}}(?![\d/])")
_REPEAT = re.compile(
    rf"(?<![a-z])({_REPEATED}|stage|phase|task|split)(?: no)?[\W_]{{1,4}}(\d{{1,9}})"
)
_REPEAT_REACH = 100
_WORD = re.compile(r"[a-z]{1,40}")
_ASIDE = re.compile(
    r"(?:down|up|pre)?load.*|fetch.*|eval.*|val|valid.*|dev|test.*|sanity|predict.*|map|filter.*"
    r"|tokeni.*|preproc.*|prepar.*|extract.*|resolv.*|sav.*|writ.*|cach.*|scan.*|warm.*|calibrat.*"
    r"|compil.*|checkpoint.*|shards?|split|resum.*|skip.*|finding|sampl.*|generat.*"
)
_NOT_TRAINING_UNIT = re.compile(r"b/s|s/[kmgi]{0,2}b\b")
_STEP_WORDS = frozenset({"step", "steps", "iter", "iters", "iterations", "updates"})
_SCALES = {"": 1, "k": 10**3, "M": 10**6, "G": 10**9}
EPOCH_LABEL, _STEP_LABEL, _BATCH_LABEL = 1, 2, 3


def counts_in(line: str) -> list[Count]:
    """In the order in which they stand."""
    lower, found = line.lower(), list[tuple[int, Count | None]]()
    if "namespace(" in lower:
        return []
    epoch = _EPOCH.search(lower) if "epoch" in lower or "train: " in lower else None
    if epoch and (_follows(_ANOTHER_EPOCH, epoch) or _is_option(epoch)):
        epoch = None
    other = _bar(line) or _counter(lower, epoch.span() if epoch else None)
    if epoch:
        rest = "" if other and other[0] > epoch.start() else lower[epoch.end() :]
        value, total = (1, 1) if epoch.groups() == ("0", "0") else (int(epoch[1]), number(epoch[2]))
        has_result = "loss" in rest or "acc" in rest
        is_plain = bool(total or has_result or other)
        count = Count(Role.EPOCH, EPOCH_LABEL, value, total, None, has_result, is_plain)
        found.append((epoch.start(), count))
    if other:
        found.append(other)
    return [count for _, count in sorted(found, key=lambda each: each[0]) if count]


def speaks_of_repeats(line: str, trains_once: bool) -> bool:
    """Whether it announces the first training of several. A job may well train only `Fold 0`."""
    head = line[:_REPEAT_REACH].lower()
    return bool(_FIRST_REPEAT.search(head) or (not trains_once and _FOLD.search(head)))


def repeats_in(line: str) -> list[tuple[int, int]]:
    """What may number a training, as `Fold 2` does: a checksum of the word, and the number."""
    found = _REPEAT.findall(line[:_REPEAT_REACH].lower())
    return [(crc32(word.encode()), int(digits)) for word, digits in found]


def number(text: str | None) -> int:
    return int(text.replace(",", "")) if text else 0


def _bar(line: str) -> tuple[int, Count | None] | None:
    """With its place in the line. A bar that says nothing of the job has no count."""
    if "%" in line and (bar := _TQDM.search(line)):
        kind = None if _NOT_TRAINING_UNIT.search(bar[7].lower()) else _kind(line[: bar.start()])
        try:
            count, total = (float(bar[at]) * _SCALES[bar[at + 1]] for at in (2, 4))
            parts = enumerate(reversed(bar[6].split(":")))
            elapsed_s = sum(int(part) * 60**power for power, part in parts)
        except ValueError:
            return None
        return bar.start(), kind and Count(*kind, count, round(total), elapsed_s)
    if bar := _KERAS.match(line):
        return 0, Count(Role.OTHER, _BATCH_LABEL, int(bar[1]), int(bar[2]))
    if "━" in line and (bar := _RICH.search(line)):
        kind = _kind(line[: line.index("━")])
        return bar.start(), kind and Count(*kind, int(bar[1] or bar[3]), int(bar[2] or 100))
    return None


def _counter(lower: str, epoch: tuple[int, int] | None) -> tuple[int, Count | None] | None:
    role, label = Role.STEPS, _STEP_LABEL
    found = ("step" in lower or "iter" in lower or "update" in lower) and _STEP.search(lower)
    if epoch and not (found and found[2]) and (batch := _BATCH.search(lower, epoch[1])):
        found, role, label = batch, Role.OTHER, _BATCH_LABEL
    if not found:
        return None
    before = _WORD.findall(_METRIC.sub("", lower[max(found.start() - 60, 0) : found.start()]))
    is_stage = 0 < number(found[2]) <= _MOST_STAGES and _STAGE.match(lower, found.end())
    if is_stage or _is_option(found) or any(map(_ASIDE.fullmatch, before[-3:])):
        return found.start(), None
    value, total = number(found[1]), number(found[2])
    if not total:
        # `warmup_steps` and `train_steps` are not one counter.
        word = _LAST_WORD.search(lower, max(found.start() - 41, 0), found.start())
        label = crc32(
            f"{word and word[0]}{lower[found.start() : found.start(1)].rstrip()}".encode()
        )
    return found.start(), Count(role, label, value, total, is_plainly_a_count=bool(total))


def _is_option(count: re.Match[str]) -> bool:
    return not count[2] and _follows(_OPTION, count)


def _follows(words: re.Pattern[str], found: re.Match[str]) -> bool:
    return bool(words.search(found.string, max(found.start() - 44, 0), found.start()))


@lru_cache(maxsize=1024)
def _kind(label: str) -> tuple[Role, int] | None:
    lower = label[-100:].lower()
    if "train" in lower:
        lower = re.sub(r"\b(train|val[a-z]{0,7}|test|eval) (?=loss|acc)", r"\1_", lower)
    words = _WORD.findall(_METRIC.sub("", lower))
    if any(map(_ASIDE.fullmatch, words)):
        return None
    if _EPOCH.search(lower):
        role = Role.OTHER
    elif _STEP_WORDS.intersection(words) or {"epoch", "epochs"}.intersection(words):
        role = Role.STEPS
    elif any("train" in word or "tun" in word for word in words):
        role = Role.TRAINING
    else:
        role = Role.PLAIN if words in ([], ["working"]) else Role.OTHER
    return role, crc32(" ".join(words).encode())


_SIZE = r"(\d[\d,]{0,18}(?:\.\d{1,9})?) {0,2}([kmb]\b)?"
_PARAMETERS = re.compile(
    rf"(?:(?:total|all) param(?:eter)?s|number of (?:trainable )?parameters)"
    rf"( in billions)?\s{{0,3}}[:=]\s{{0,9}}{_SIZE}"
    rf"|(?<![\d,.]){_SIZE}\s{{1,12}}total param"
)
_TOTAL_STEPS = re.compile(rf"total (?:optimi[sz]ation |training )?steps\s{{0,3}}[:=]?\s{{0,3}}{_N}")
_TOTAL_EPOCHS = re.compile(rf"num epochs = {_N}")
_TRAINER_EPOCH = re.compile(r"\{'(?:loss|eval_loss)': .*'epoch': '?(\d{1,7}(?:\.\d{1,20})?)'?[,}]")
_MOST_PARAMETERS = 10**15
_MULTIPLES = {None: 1, "k": 10**3, "m": 10**6, "b": 10**9}


class Facts(NamedTuple):
    """What a line says of the whole job. Each is 0 where it says nothing."""

    parameters: int = 0
    steps: int = 0
    epochs: int = 0
    trainer_epoch: float = 0.0
    """From Hugging Face's Trainer, which counts epochs in fractions."""


def facts_in(line: str) -> Facts | None:
    lower = line.lower()
    if "param" in lower and (size := _PARAMETERS.search(lower)):
        multiple = _MULTIPLES["b" if size[1] else size[3] or size[5]]
        parameters = round(float((size[2] or size[4]).replace(",", "")) * multiple)
        return Facts(parameters) if parameters <= _MOST_PARAMETERS else None
    if "total " in lower and (steps := _TOTAL_STEPS.search(lower)):
        return Facts(steps=number(steps[1]))
    if "num epochs" in lower and (epochs := _TOTAL_EPOCHS.search(lower)):
        return Facts(epochs=number(epochs[1]))
    if (at := line.find("{'")) >= 0 and (epoch := _TRAINER_EPOCH.match(line, at)):
        return Facts(trainer_epoch=float(epoch[1]))
    return None
