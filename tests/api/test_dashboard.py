import json
import re
from pathlib import Path

from prometheus_client.parser import text_string_to_metric_families

from tests.api.served import serving
from tests.backends.processes import eventually

DASHBOARD = Path(__file__).parents[2] / "deploy/grafana/shunter.json"


def test_every_query_asks_for_what_a_running_service_exports(tmp_path):
    teams = tmp_path / "teams.yaml"
    teams.write_text("teams: [{name: vision, guarantee: 1, limit: 2}]")
    with serving(teams=str(teams), open_metrics=True) as served:
        served.client.submit(["sleep", "600"], team="vision")
        served.client.submit(["true"], hold=True)
        eventually(lambda: "shunter_team_usage_devices{" in served.http("GET", "/metrics")[1])
        families = list(text_string_to_metric_families(served.http("GET", "/metrics")[1]))
        assert served.http("GET", "/v1/nodes")[0] == 401
    samples = [sample for family in families for sample in family.samples]
    panels = json.loads(DASHBOARD.read_text())["panels"]
    for target in (target for panel in panels for target in panel["targets"]):
        query = target["expr"]
        grouped = set(re.findall(r"\w+", " ".join(re.findall(r"by \((.*?)\)", query))))
        assert set(re.findall(r"{{(\w+)}}", target["legendFormat"])) <= grouped, query
        series = re.findall(r"(rate\()?(shunter_\w+)(?:{(\w+)=~\"(.*?)\"})?", query)
        assert series, query
        for rate, name, label, values in series:
            labels = [sample.labels for sample in samples if sample.name == name]
            assert labels and grouped <= labels[0].keys(), query
            assert bool(rate) == name.endswith(("_total", "_sum", "_count")), query
            assert not label or set(values.split("|")) <= {each[label] for each in labels}, query


def test_metrics_need_a_token_unless_opened(served):
    assert served.http("GET", "/metrics")[0] == 401
