"""What a job's own files say of it. They are read by whoever submits it, and never run."""

import json
import re
from base64 import b64decode
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from shunter.formats.jobs.recognition import Invocation, Recognition, invocation_of, recognise
from shunter.formats.jobs.scripts import is_readable
from shunter.formats.jobs.values import Fields

_MOST_BYTES = 256 << 10
_EPOCHS = re.compile(
    r"(?<![\w.-])(?:(?:num|n|max)_)?(?:train_)?epochs(?:: int)? ?= ?(\d{1,6}) *(?:[,)#]|$)"
    r"""|["']--(?:(?:num|n|max)[-_])?(?:train[-_])?epochs["']"""
    r"""[^()]{0,200}?default ?= ?(\d{1,6})\b""",
    re.IGNORECASE | re.MULTILINE,
)
_MODEL = re.compile(r"""from_pretrained\(\s{0,40}["']([\w./-]{1,200})["']""")
_RICH = re.compile(
    r"^\s{0,40}(?:import|from) (?:lightning|pytorch_lightning|rich\.progress)\b", re.MULTILINE
)


def recognise_files(job: Fields) -> Recognition:
    """For a description's fields, with its scripts."""
    workdir, command = Path(job["workdir"]), [*map(str, job["command"])]
    kept = next(filter(None, map(job.get("scripts", {}).get, command)), "")
    is_python = any(word.endswith(".py") for word in command)
    shell_text = "" if is_python else b64decode(kept).decode(errors="replace")
    invocation = invocation_of(command, shell_text)
    name = job.get("name") or ""
    is_own_name = name not in ("", Path(invocation.script).name) and job.get("slurm_env") is None
    script = workdir / invocation.script
    place = str(script.parent) if is_readable(script) else ""
    found = recognise(invocation, name if is_own_name else "", place, job.get("extra_env"))
    found = found if is_own_name or not place else replace(found, script=script.name)
    source = _text(workdir / invocation.source) if invocation.source else ""
    models = invocation.models or _MODEL.findall(source)
    return replace(
        found,
        model=found.model or next((Path(each).name for each in models), ""),
        parameters=_parameters(invocation, models, workdir),
        epochs=found.epochs or _epochs(source),
        has_epochs=not source or "epoch" in source.lower(),
        uses_trainer="Trainer(" in source and ("transformers" in source or "trl" in source),
        # Escape codes would spoil output that the job keeps for itself.
        draws_with_rich=bool(_RICH.search(source))
        and not _is_redirected(" ".join(command), shell_text, invocation),
    )


def _epochs(source: str) -> int:
    """Only if the script names one number."""
    counts = {int(literal or default) for literal, default in _EPOCHS.findall(source)}
    return counts.pop() if len(counts) == 1 else 0


def _parameters(invocation: Invocation, models: list[str], workdir: Path) -> int:
    configs = [value for name, value in invocation.settings.items() if "config" in name]
    paths = (workdir / each for each in [*models, *configs][:8] if each)
    texts = (_text(path if path.suffix == ".json" else path / "config.json") for path in paths)
    return next(filter(None, map(parameters_of, texts)), 0)


def _is_redirected(command: str, shell_text: str, invocation: Invocation) -> bool:
    lines = [command, *shell_text.replace("\\\n", " ").split("\n")]
    return any(
        ">" in line.partition(invocation.source)[2].replace("2>&1", "")
        or "$(" in line.partition(invocation.source)[0]
        for line in lines
        if invocation.source in line
    )


def _text(path: Path) -> str:
    with suppress(OSError, ValueError):
        if is_readable(path):
            with path.open("rb") as file:
                return file.read(_MOST_BYTES).decode(errors="replace")
    return ""


def parameters_of(config_text: str) -> int:
    """About how many a transformer has, from Hugging Face's `config.json`. 0 for anything else."""
    with suppress(ValueError, TypeError, AttributeError, RecursionError):
        config = json.loads(config_text)
        config = config.get("text_config") or config

        def first(*names: str) -> int:
            return next((config[it] for it in names if type(config.get(it)) is int), 0)

        width = first("hidden_size", "n_embd", "d_model", "dim")
        layers = first("num_hidden_layers", "n_layer", "n_layers", "num_layers", "encoder_layers")
        layers *= 2 if config.get("is_encoder_decoder") else 1
        inner = first("intermediate_size", "n_inner", "d_ff", "hidden_dim") or 4 * width
        heads = first("num_attention_heads", "n_head") or 1
        attention = width * width * (2 + 2 * (first("num_key_value_heads") or heads) / heads)
        matrices = 3 if config.get("hidden_act") in ("silu", "swiglu") else 2
        tables = 2 if config.get("tie_word_embeddings") is False else 1
        total = (
            layers * (attention + matrices * width * inner) + tables * first("vocab_size") * width
        )
        return round(total) if layers and 0 < total < 10**15 else 0
    return 0
