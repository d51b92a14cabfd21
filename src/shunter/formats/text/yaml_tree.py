"""YAML text as plain lists, dicts and strings that remember their lines.

Every scalar but null stays text, and the caller's model gives it a type. YAML 1.1's own typing
would turn `1:30:00` into 5400, `no` into False and `010` into 8.
"""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import yaml

from shunter.formats.limits import MAX_YAML_BYTES, MAX_YAML_DEPTH, MAX_YAML_VALUES
from shunter.model.errors import InputError, quoted

_NULLS = ("", "~", "null", "Null", "NULL")
_MERGE_KEY = "<<"
_SLIPS = {
    "\t": "indent with spaces, not tabs",
    "\xa0": "a no-break space, as web pages have, stands where a plain one must",
    "```": "remove the ``` lines around the text",
}
_Loader = getattr(yaml, "CBaseLoader", yaml.BaseLoader)


class Tree(NamedTuple):
    """A YAML value, with its line and its parts."""

    value: object
    line: int
    children: dict[str | int, "Tree"]
    """By key or index. A mapping's child has the line of its key."""
    levels: int = 0
    """Of nesting below it."""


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


class _TreeBuilder:
    """Builds a tree from parser events, so that a limit stops the parser before the rest."""

    def __init__(self, events: Iterator[yaml.Event], source: Path) -> None:
        self._events = events
        self._source = source
        self._anchors: dict[str, tuple[Tree, int, int]] = {}
        """Each with the values and characters that an alias of it adds."""
        self._values = self._characters = 0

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
        values, characters = self._values, self._characters
        if isinstance(event, yaml.ScalarEvent):
            self._count(1, len(event.value), depth, line)
            is_null = not event.style and event.value in _NULLS
            tree = Tree(None if is_null else event.value, line, {})
        else:
            self._count(1, 0, depth, line)
            items = list(self._items(depth + 1))
            if isinstance(event, yaml.MappingStartEvent):
                tree = self._mapping(items, line)
            else:
                tree = Tree([item.value for item in items], line, dict(enumerate(items)))
            tree = tree._replace(levels=max((item.levels + 1 for item in items), default=0))
        if event.anchor:
            self._anchors[event.anchor] = tree, self._values - values, self._characters - characters
        return tree

    def _items(self, depth: int) -> Iterator[Tree]:
        while isinstance(event := next(self._events), yaml.NodeEvent):
            yield self._tree(event, depth)

    def _alias(self, name: str, depth: int, line: int) -> Tree:
        if name not in self._anchors:
            raise InputError(f"the alias *{name} has no anchor before it", self._source, line)
        tree, values, characters = self._anchors[name]
        self._count(values, characters, depth + tree.levels, line)
        return tree._replace(line=line)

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

    def _count(self, values: int, characters: int, depth: int, line: int) -> None:
        self._values += values
        self._characters += characters
        if self._values > MAX_YAML_VALUES or self._characters > MAX_YAML_BYTES:
            limit = f"{MAX_YAML_VALUES:,} values or {MAX_YAML_BYTES // 2**20} MiB"
            cause = f"with aliases expanded, the file is above the limit of {limit}"
            raise InputError(cause, self._source, line)
        if depth > MAX_YAML_DEPTH:
            raise InputError(f"nesting is above the limit of {MAX_YAML_DEPTH}", self._source, line)
