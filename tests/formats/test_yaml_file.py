import pytest
from pydantic import BaseModel

from shunter.formats.limits import MAX_YAML_BYTES
from shunter.formats.text.yaml_file import read_yaml
from shunter.model.errors import InputError


class Item(BaseModel, extra="forbid"):
    name: str
    time: str | None = None
    count: int = 1
    urgent: bool = False


class Items(BaseModel, extra="forbid"):
    items: list[Item]


def test_the_model_and_not_yaml_gives_scalars_their_types(save):
    path = save(
        "items:\n- {name: no, time: 1:30:00, count: 010, urgent: yes}\n- {name: '', time: ~}"
    )
    assert read_yaml(path, Items).items == [
        Item(name="no", time="1:30:00", count=10, urgent=True),
        Item(name=""),
    ]


def test_own_keys_win_over_merged_ones(save):
    path = save("items:\n- &base {name: a, count: 3}\n- {name: b, <<: *base}")
    assert read_yaml(path, Items).items[1] == Item(name="b", count=3)


ALIAS_BOMB = "a0: &a0 [x, x]\n" + "".join(
    f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(60)
)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("items:\n- name: a\n- nmae: b", "line 3: unknown key 'nmae'; did you mean 'name'"),
        ("items: []\nzzz: 1", "line 2: unknown key 'zzz'; choose from items"),
        ("items:\n- name: a\n- count: 1", "line 3: the key 'name' is missing"),
        ("items:\n- name: a\n  count: x", "line 3: count: should be a valid integer, not 'x'"),
        ("items:\n- name:", "line 2: name: a value is needed"),
        ("items:\n- name: a\n  name: b", "line 3: the key 'name' is already given on line 2"),
        ("items:\n\t- name: a", "line 2: .* spaces, not tabs"),
        ("items: []\n---\nitems: []", "line 3: a second YAML document"),
        ("items: &loop [*loop]", "line 1: the alias .* has no anchor"),
        ("items: \x07", "control character"),
        ("just words", "line 1: expected `key: value` pairs"),
        ("# nothing", "the file is empty"),
        pytest.param("[" * 40 + "]" * 40, "nesting is above the limit", id="deep"),
        pytest.param("[" * 100_000, "nesting", id="deeper than the stack"),
        pytest.param(ALIAS_BOMB, "aliases expanded", id="aliases"),
        pytest.param("#" * (MAX_YAML_BYTES + 1), "above the limit", id="large"),
    ],
)
def test_bad_file_names_the_line_and_cause(save, text, message):
    with pytest.raises(InputError, match=rf"items\.yaml.*{message}"):
        read_yaml(save(text, "items.yaml"), Items)
