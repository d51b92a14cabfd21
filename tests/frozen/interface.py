"""Lists what the manual shows of the interface. As a program, it adds what is new to the record."""

import inspect
import json
import re
import subprocess
import sys
import tempfile
from functools import cache
from pathlib import Path

from typer.main import get_command

from shunter import client, plugin, remote, whatif
from shunter.cli import app
from tests.api.served import serving

ROOT = Path(__file__).parents[2]
RECORD = Path(__file__).with_name("interface.txt")
_LOG = "id,submit,duration,gpus,iteration_ms,comm_ms\na,0,100,4,100,40\nb,0,100,2,100,40\n"
_CLUSTER = """
nodes: [{names: "n[1-2]", kind: a100, devices: 2}]
fabric: {leaves: 2, spines: 2, link_gbps: 100}
"""
_REPLAYS = {
    "simulate": "log.csv --cluster cluster.yaml --policy fifo --out out",
    "compare": "log.csv --cluster cluster.yaml --policy fifo --policy backfill",
    "plan": "log.csv --cluster a100=2x2 --buy a100=2@1k --budget 1k --policy fifo",
    "interleave": "100:40 100:40",
}


def flags():
    def walk(path, command):
        yield f"flag {path}"
        for parameter in command.params:
            if parameter.param_type_name == "option":
                for flag in (*parameter.opts, *parameter.secondary_opts):
                    yield f"flag {path} {flag}"
        for word, below in getattr(command, "commands", {}).items():
            yield from walk(f"{path} {word}", below)

    return set(walk("shunter", get_command(app._app(app._HOMES))))


def keys():
    with tempfile.TemporaryDirectory() as name:
        folder, found = Path(name), set()
        (folder / "log.csv").write_text(_LOG)
        (folder / "cluster.yaml").write_text(_CLUSTER)
        for command, words in _REPLAYS.items():
            line = [sys.executable, "-m", "shunter", command, *words.split(), "--json"]
            answer = json.loads(subprocess.check_output(line, cwd=folder))
            found.update(f"key {command} {path}" for path in _paths(answer))
        for file in (folder / "out").glob("*.csv"):
            header = file.read_text().partition("\n")[0]
            found.update(f"key {file.name} {column}" for column in header.split(","))
    return found


def _paths(value, prefix=""):
    if isinstance(value, list):
        for each in value:
            yield from _paths(each, f"{prefix}[]")
    elif isinstance(value, dict):
        for key, each in value.items():
            yield f"{prefix}.{key}"
            yield from _paths(each, f"{prefix}.{key}")


def routes():
    with serving() as served:
        token = served.client.create_token()["token"]
        spec = json.loads(served.http("GET", "/openapi.json", token=token)[1])
    found = set()
    for path, methods in spec["paths"].items():
        for method, operation in methods.items():
            found.add(route := f"route {method.upper()} {path}")
            query = (each for each in operation.get("parameters", ()) if each["in"] == "query")
            found.update(f"{route} {each['name']}" for each in query)
    return found


def names():
    """With parameters and members. The plug-in classes are the core's own, and list none."""
    found = {f"name shunter.plugin.{name}" for name in plugin.__all__}
    for module in (client, remote, whatif):
        for name in module.__all__:
            found.update(_parts(f"name {module.__name__}.{name}", getattr(module, name)))
    return found


def _parts(path, thing):
    yield path
    if inspect.isfunction(thing):
        parameters = inspect.signature(thing).parameters
        yield from (f"{path} {name}" for name in parameters if name != "self")
    elif inspect.isclass(thing):
        own = [each for each in thing.__mro__ if each.__module__.startswith("shunter")]
        for name in {name for each in own for name in (*vars(each), *each.__annotations__)}:
            if not name.startswith("_"):
                yield from _parts(f"{path}.{name}", getattr(thing, name, None))


def is_shown(line):
    """Whether its last word is among the manual's code."""
    word = re.split(r"[ ./]", re.sub(r"/\{\w+\}$", "", line))[-1]
    return bool(re.search(rf"(?<![\w-]){re.escape(word)}(?![\w-])", _manual()))


@cache
def _manual():
    pages = [ROOT / "README.md", *ROOT.glob("docs/**/*.md")]
    text = "\n".join(page.read_text(encoding="utf-8") for page in pages)
    return "\n".join(re.findall(r"```.*?```|`[^`\n]+`", text, re.DOTALL))


LISTS = {"flag": flags, "key": keys, "route": routes, "name": names}


def recorded():
    return set(RECORD.read_text().splitlines())


if __name__ == "__main__":
    lines = recorded().union(*(filter(is_shown, listed()) for listed in LISTS.values()))
    RECORD.write_text("".join(f"{line}\n" for line in sorted(lines)))
