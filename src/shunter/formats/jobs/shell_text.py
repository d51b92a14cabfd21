"""The commands in a shell's text, as far as they can be told without running it."""

import re
import shlex
from collections.abc import Iterator
from contextlib import suppress

ASSIGNMENT = re.compile(r"[+~]{0,2}([A-Za-z_][\w./-]*)=(.*)", re.DOTALL)
_VARIABLE = re.compile(r"\$\{?(\w+)(?::-([^}]{0,100}))?\}?")


def commands_in(text: str) -> Iterator[list[str]]:
    """A shell's commands as words, with the variables that the text itself has set."""
    variables: dict[str, str] = {}

    def value_of(found: re.Match[str]) -> str:
        return variables.get(found[1], found[2] or found[0])[:200]

    for line in text[:65_536].replace("\\\n", " ").split("\n"):
        lexer = shlex.shlex(
            _VARIABLE.sub(value_of, line[:8192]), posix=True, punctuation_chars=True
        )
        lexer.whitespace_split, words = True, list[str]()
        with suppress(ValueError):
            for word in [*lexer, ";"]:
                if word.strip("();&|") or not word:
                    words.append(word)
                    continue
                words = words[
                    : next((at for at, it in enumerate(words) if it[:1] in ("<", ">")), None)
                ]
                own = [ASSIGNMENT.fullmatch(each) for each in words if each != "export"]
                if all(own):
                    variables.update((each[1], each[2]) for each in own if each)
                else:
                    yield words
                words = []
