"""YAML text as plain lists, dicts and strings that remember their lines.

Every scalar but null stays text, and the caller's model gives it a type. YAML 1.1's own typing
would turn `1:30:00` into 5400, `no` into False and `010` into 8.
"""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import yaml

from shunter.formats.limits import MAX_YAML_BYTES, MAX_YAML_DEPTH, MAX_YAML_VALUES
from shunter.formats.text.values import quoted
from shunter.model.errors import InputError

_NULLS = ("", "~", "null", "Null", "NULL")
_MERGE_KEY = "<<"
_SLIPS = {
    "\t": "indent with spaces, not tabs",
    "\xa0": "a no-break space, as web pages have, stands where a plain one must",
    "```": "remove the ``` lines around the text",
}
_Loader = getattr(yaml, "CBaseLoader", yaml.BaseLoader)


class Tree(NamedTuple):
    value: object
    line: int
    children: dict[str | int, "Tree"]
    """By key or index. A mapping's child has the line of its key."""


def parse_tree(text: str, source: Path) -> Tree:
    try:
        return _TreeBuilder(yaml.parse(text, _Loader), source).document()
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else None
        cause = f"not valid YAML: {error.problem}"
        written = "".join(text.split("\n", line)[max(line - 2, 0) : line]) if line else ""
        if hints := [hint for slip, hint in _SLIPS.items() if slip in written]:
            cause += f"; {hints[0]}"
        elif error.context and error.context_mark:
            cause += f" {error.context} that starts on line {error.context_mark.line + 1}"
        raise InputError(cause, source, line) from None
    except yaml.YAMLError:
        raise InputError("not valid YAML: it holds a control character", source) from None


class _Anchored(NamedTuple):
    tree: Tree
    values: int
    characters: int
    levels: int


class _TreeBuilder:
    """Works on parser events, so that a limit stops the parser before it has read the rest."""

    def __init__(self, events: Iterator[yaml.Event], source: Path) -> None:
        self._events = events
        self._source = source
        self._anchors: dict[str, _Anchored] = {}
        self._values = 0
        self._characters = 0
        self._deepest = 0

    def document(self) -> Tree:
        trees = [
            self._tree(event, 1) for event in self._events if isinstance(event, yaml.NodeEvent)
        ]
        trees = [tree for tree in trees if tree.value is not None]
        if not trees:
            raise InputError("the file is empty", self._source)
        if len(trees) > 1:
            raise InputError("a second YAML document starts here", self._source, trees[1].line)
        return trees[0]

    def _tree(self, event: yaml.NodeEvent, depth: int) -> Tree:
        line = event.start_mark.line + 1 if event.start_mark else 1
        if isinstance(event, yaml.AliasEvent):
            return self._alias(event.anchor or "", depth, line)
        values, characters, deepest = self._values, self._characters, self._deepest
        self._deepest = 0
        self._reach(depth, line)
        if isinstance(event, yaml.ScalarEvent):
            self._count(1, len(event.value), line)
            is_null = not event.style and event.value in _NULLS
            tree = Tree(None if is_null else event.value, line, {})
        else:
            self._count(1, 0, line)
            items = list(self._items(depth + 1))
            if isinstance(event, yaml.MappingStartEvent):
                tree = self._mapping(items, line)
            else:
                tree = Tree([item.value for item in items], line, dict(enumerate(items)))
        if event.anchor:
            self._anchors[event.anchor] = _Anchored(
                tree, self._values - values, self._characters - characters, self._deepest - depth
            )
        self._deepest = max(self._deepest, deepest)
        return tree

    def _items(self, depth: int) -> Iterator[Tree]:
        while isinstance(event := next(self._events), yaml.NodeEvent):
            yield self._tree(event, depth)

    def _alias(self, name: str, depth: int, line: int) -> Tree:
        if name not in self._anchors:
            raise InputError(f"the alias *{name} has no anchor before it", self._source, line)
        anchored = self._anchors[name]
        self._count(anchored.values, anchored.characters, line)
        self._reach(depth + anchored.levels, line)
        return anchored.tree._replace(line=line)

    def _mapping(self, items: list[Tree], line: int) -> Tree:
        children: dict[str | int, Tree] = {}
        for key, child in zip(items[::2], items[1::2], strict=True):
            if not isinstance(key.value, str):
                raise InputError("a key must be plain text", self._source, key.line)
            if first := children.get(key.value):
                cause = f"the key {quoted(key.value)} is already given on line {first.line}"
                raise InputError(cause, self._source, key.line)
            children[key.value] = child._replace(line=key.line)
        if merge := children.pop(_MERGE_KEY, None):
            for base in merge.children.values() if isinstance(merge.value, list) else [merge]:
                if not isinstance(base.value, dict):
                    raise InputError("only mappings can be merged", self._source, merge.line)
                for name, child in base.children.items():
                    children.setdefault(name, child)
        return Tree({name: child.value for name, child in children.items()}, line, children)

    def _reach(self, depth: int, line: int) -> None:
        if depth > MAX_YAML_DEPTH:
            raise InputError(f"nesting is above the limit of {MAX_YAML_DEPTH}", self._source, line)
        self._deepest = max(self._deepest, depth)

    def _count(self, values: int, characters: int, line: int) -> None:
        self._values += values
        self._characters += characters
        if self._values > MAX_YAML_VALUES or self._characters > MAX_YAML_BYTES:
            raise InputError(
                f"with aliases expanded, the file is above the limit of {MAX_YAML_VALUES:,} values"
                f" or {MAX_YAML_BYTES // 2**20} MiB",
                self._source,
                line,
            )
