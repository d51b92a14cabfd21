import json

import pytest

from shunter.formats.references.gavel import read_speed_tables
from shunter.model.errors import InputError
from shunter.model.speeds import TrainingSetup

NET, TOY, WIDE = "('Net-1 (batch size 4)', 1)", "('Toy', 1)", "('Toy', 2)"


def test_gavel_table_in_a_folder(save):
    table = {
        "V100": {
            NET: {"null": 4, TOY: [3, 1], NET: [0, 0], WIDE: [0, 0]},
            WIDE: {"null": 0, NET: [0, 0]},
        },
        "V100_unconsolidated": {TOY: {"null": 2, TOY: [1, 1]}},
    }
    speeds = read_speed_tables([save(json.dumps(table), "speeds.json").parent])
    net, toy = TrainingSetup("Net-1", 4, "v100"), TrainingSetup("Toy", None, "v100")
    assert speeds.alone == {net: 4, toy._replace(spread=True): 2}
    assert speeds.paired == {(net, toy): 3, (net, net): 0}


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("{\n,}", "line 2: .* not valid JSON"),
        (b"{\xe9}", "not valid JSON"),
        ("[1]", "must hold an object"),
        ('{"k80": 1, "k80": 2}', "given twice"),
        (json.dumps({"k80": {"Toy": {"null": 1}}}), "'Toy' is not a job"),
        (json.dumps({"k80": {TOY: {"null": -1}}}), "finite speed"),
        (json.dumps({"k80": {TOY: {"null": float("nan")}}}), "finite speed"),
        (json.dumps({"k80": {TOY: {"null": 1, TOY: 1}}}), "needs two speeds"),
        pytest.param("[" * 100_000, "nested too deeply", id="deep"),
    ],
)
def test_bad_table_names_the_cause(save, content, cause):
    with pytest.raises(InputError, match=rf"speeds\.json.*{cause}"):
        read_speed_tables([save(content, "speeds.json")])


def test_folder_without_a_table(tmp_path):
    with pytest.raises(InputError, match="holds no speed table"):
        read_speed_tables([tmp_path])
