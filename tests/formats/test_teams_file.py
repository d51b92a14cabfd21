from pathlib import Path

import pytest

from shunter.formats.clusters.reader import read_cluster
from shunter.formats.config.teams_file import read_teams
from shunter.model.errors import InputError
from shunter.model.teams import ALL_KINDS

EXAMPLE = Path(__file__).parents[2] / "examples/teams.yaml"


def read(tmp_path, text, cluster="a100=1x8,t4=1x4"):
    (tmp_path / "teams.yaml").write_text(text)
    return read_teams(tmp_path / "teams.yaml", read_cluster(cluster))


def test_the_example():
    teams = read_teams(EXAMPLE, read_cluster("a100=2x4,v100=2x4,t4=4x4"))
    research, vision = teams.path("vision")
    assert (research.name, research.weight, research.limit) == ("research", 2, {ALL_KINDS: 24})
    assert vision.guarantee == {"a100": 4}


def test_a_team_that_is_not_listed_stands_alone(tmp_path):
    [alone] = read(tmp_path, "teams: [{name: a}]").path("b")
    assert (alone.name, alone.weight, alone.guarantee, alone.limit) == ("b", 1, {}, {})


def test_a_parent_without_a_guarantee_has_the_sum_of_those_below(tmp_path):
    below = "[{name: a, guarantee: {A100: 2}}, {name: b, guarantee: {a100: 1, t4: 3}}]"
    [lab] = read(tmp_path, f"teams: [{{name: lab, teams: {below}}}]").top
    assert lab.guarantee == {"a100": 3, "t4": 3}


def test_with_one_kind_both_forms_mix(tmp_path):
    text = "teams: [{name: a, guarantee: 2}, {name: b, guarantee: {t4: 1}}]"
    assert [team.guarantee for team in read(tmp_path, text, "t4=1x4")] == [{"t4": 2}, {"t4": 1}]


@pytest.mark.parametrize(
    ("last_line", "cause"),
    [
        ("- {name: b, guarantee: {a100: 3}}", "come to 9 a100, but the cluster has 8"),
        ("- {name: b, limit: {a10: 3}}", "no kind 'a10'; did you mean 'a100'?"),
        ("- {name: b, limit: {t4: 3, T4: 1}}", "'t4' is given twice"),
        ("- {name: a}", "already a team 'a'"),
        ("- {name: b, guarantee: 1}", "all guarantees by kind, or all as plain numbers"),
        ("- {name: b, weight: 0}", "weight: must be from"),
        ("- {name: b, limit: -1}", "is negative"),
        ("- {name: b, limit: [1]}", "expected a count of devices"),
        ("- {name: b, teams: [{name: c, limt: 1}]}", "did you mean 'limit'?"),
        ("  limit: 5", "guaranteed 6 devices, but limited to 5"),
        ("  limit: {a100: 5}", "guaranteed 6 a100, but limited to 5"),
        ("  teams: [{name: b, guarantee: {t4: 1}}]", "come to 1 t4, but 'a' is guaranteed 0"),
        ("users: {ada: aa}", "there is no team 'aa'"),
    ],
)
def test_a_fault_is_named_with_its_line(tmp_path, last_line, cause):
    with pytest.raises(InputError) as error:
        read(tmp_path, f"teams:\n- name: a\n  guarantee: {{a100: 6}}\n{last_line}\n")
    assert cause in str(error.value)
    assert "teams.yaml, line 4: " in str(error.value)
