"""Names without the parts that differ from one run of an experiment to the next."""

import re

from shunter.model.limits import MAX_NAME_CHARACTERS

_VARYING = re.compile(
    r"[-_.]?(?<![a-z])(?:(?:seed|lr|wd|fold|run|trial|rep|try)[-_=]?\d[\d.]*(?:e-?\d+)?(?<!\.)"
    r"|20\d\d-?[01]\d-?[0-3]\d(?:[-_t]?\d{4,6})?)",
    re.IGNORECASE,
)
_SERIAL = re.compile(
    r"(?:(?:bs|batch|size|epochs?|steps|iters|layers|len|net|vgg|vit|gpt|llama)[-_]\d+)$|([-_]\d+)$",
    re.IGNORECASE,
)


def steady_name(name: str, *, is_numbered: bool = False) -> str:
    """`bert-seed3-lr1e-4` is `bert`. With `is_numbered`, so is `bert_7`, while `bs_32` stays."""
    steady = _VARYING.sub("", name[:MAX_NAME_CHARACTERS])
    if is_numbered and (serial := _SERIAL.search(steady)) and serial[1]:
        steady = steady[: serial.start()]
    return steady or name[:MAX_NAME_CHARACTERS]


def repository_of(image: str) -> str:
    """Without its tag or digest, which change with every commit."""
    return re.sub(r":[^/]*$", "", image.partition("@")[0])
