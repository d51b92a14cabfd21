import pytest

from shunter.formats.clusters.reader import read_cluster
from shunter.formats.references.pollux import read_curve
from shunter.formats.references.profiles import read_profiles
from shunter.formats.traces.reader import read_trace
from shunter.model.errors import InputError
from shunter.report.metrics import summarise
from shunter.sim.pollux import curve_pace
from shunter.sim.replay import Simulation
from shunter.sim.scenario import Scenario
from tests.builders import audit
from tests.data import data_path

FILES = {
    "placements.csv": "placement,local_bsz,step_time,sync_time\n"
    "1,4,1,0\n1,8,2,0\n12,4,2,1\n12,8,4,1\n",
    "scalability.csv": "num_nodes,num_replicas,local_bsz,step_time,sync_time\n"
    "6,6,4,9,1\n6,12,4,11,1\n",
    "validation-4.csv": "progress,grad_sqr,grad_var\n100,1,2\n210,1,2\n",
    "validation-68.csv": "progress,grad_sqr,grad_var\n101,1,6\n200,1,6\n",
}


@pytest.fixture
def folder(tmp_path):
    for name, text in FILES.items():
        (tmp_path / name).write_text(text)
    return tmp_path


def test_the_rules_give_a_time_worked_out_by_hand(folder):
    # 36 over 3 devices is two passes of 6: a step of 3 s, and 2 s more without the sync.
    # Halfway between the batch sizes the variance is 4, and 200 is the least last progress.
    gain = (4 + 1) / (4 * 4 / 36 + 1)
    assert curve_pace(read_curve(folder), (2, 1), 36).times_s[-1] == pytest.approx(200 / gain * 5)


def test_a_wide_placement_is_read_from_the_scalability_table(folder):
    assert curve_pace(read_curve(folder), (2, 2, 2, 1, 1, 1), 36).samples_per_s == 36 / 10


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("placements.csv", FILES["placements.csv"] + "1,16,0,0\n", "line 6: step_time"),
        ("validation-4.csv", "progress,grad_sqr,grad_var\n100,1,2\n", "as many epochs"),
        ("scalability.csv", "nodes\n", "no header"),
    ],
)
def test_a_damaged_table_is_refused_with_its_cause(folder, name, text, cause):
    (folder / name).write_text(text)
    with pytest.raises(InputError, match=cause):
        read_curve(folder)


def test_tiresias_comes_near_its_published_figure():
    speeds, _ = read_profiles([data_path("pollux/traces")])
    trace = read_trace(data_path("pollux/workloads/workload-1.csv"))
    result = Simulation(trace, read_cluster("t4=16x4"), "tiresias", Scenario(speeds=speeds)).run()
    audit(result)
    assert summarise(result).mean_jct_s == pytest.approx(2474, rel=0.1)
