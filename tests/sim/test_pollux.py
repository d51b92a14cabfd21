import pytest

from shunter.formats.clusters.reader import read_cluster
from shunter.formats.references.built_in import built_in_references
from shunter.formats.references.merging import merge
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


def tree(root, *folders, **changes):
    for folder in folders:
        (root / folder).mkdir(parents=True)
        for name, text in (FILES | changes).items():
            (root / folder / name).write_text(text)
    return root


@pytest.mark.parametrize(
    ("folders", "named", "kinds"),
    [
        (["A100/net", "fast/net"], "", {"a100", "fast"}),
        (["tables/a100/traces/net"], "tables", {"a100"}),
        (["a100/net"], "a100", {"a100"}),
        (["mine/net"], "mine", {"t4"}),
        (["pollux/traces/net"], "pollux", {"t4"}),
    ],
)
def test_a_folder_names_the_kind_of_its_tables(tmp_path, folders, named, kinds):
    speeds, references = read_profiles([tree(tmp_path, *folders) / named])
    assert set(speeds.curves["net"]) == {row.shape.kind for row in references.measurements} == kinds


SLOWER = {"placements.csv": FILES["placements.csv"].replace("1,4,1,0", "1,4,3,0")}


def test_tables_that_cannot_be_used_are_refused(tmp_path):
    for case, (folder, changes, cause) in enumerate(
        [
            ("t4/traces/net", SLOWER, "another table for t4"),
            ("a100/net", {"validation-8.csv": "", "scalability.csv": ""}, "scalability.csv"),
            ("a100/net", {"validation-99.csv": FILES["validation-4.csv"]}, "other batch sizes"),
            ("a/b/a100/net", {}, "too deep"),
        ]
    ):
        root = tree(tree(tmp_path / str(case), "t4/net"), folder, **changes)
        with pytest.raises(InputError, match=cause):
            read_profiles([root])


def test_each_kind_runs_by_its_own_table_and_a_job_pays_its_own_restart(tmp_path):
    speeds, _ = read_profiles([tree(tree(tmp_path / "tables", "a100/net"), "t4/net", **SLOWER)])
    (path := tmp_path / "jobs.csv").write_text(
        "name,time,application,num_replicas,batch_size,restart_cost\na,0,net,1,4,70\nb,0,net,1,4,\n"
    )
    cluster = read_cluster("a100-80gb=1x1,t4=1x1,v100=1x1")
    result = Simulation(read_trace(path), cluster, "fifo", Scenario(speeds=speeds)).run()
    ends = {run.config.kind: run.end_s for run in result.runs}
    assert ends == pytest.approx({"a100-80gb": 70 + 200, "t4": 30 + 600})
    assert any("no table for v100" in note for note in result.notes)


@pytest.mark.slow
def test_sias_first_workload_ends_sooner_with_few_restarts():
    speeds, references = read_profiles([data_path("sia/tables")])
    trace = read_trace(data_path("sia/workloads/workload-1.csv"))
    scenario = Scenario(speeds=speeds, references=lambda: merge(built_in_references(), references))
    cluster = read_cluster("t4=6x4,rtx2080ti=3x8,a100=2x8")
    result = Simulation(trace, cluster, "shunter", scenario).run()
    audit(result)
    assert summarise(result).mean_jct_s < 1950 and len(result.runs) / len(result.jobs) - 1 < 4.1


def test_tiresias_comes_near_its_published_figure():
    speeds, _ = read_profiles([data_path("pollux/traces")])
    trace = read_trace(data_path("pollux/workloads/workload-1.csv"))
    result = Simulation(trace, read_cluster("t4=16x4"), "tiresias", Scenario(speeds=speeds)).run()
    audit(result)
    assert summarise(result).mean_jct_s == pytest.approx(2474, rel=0.1)
