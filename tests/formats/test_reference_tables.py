import json

import pytest

from shunter.formats.references.merging import merge
from shunter.formats.references.tables import read_references
from shunter.model.errors import InputError
from shunter.model.references import Characteristics, References, Shape
from tests.data import data_path

INFER = "model,infer_img_size,infer_samples_per_sec,infer_batch_size,param_count,infer_gmacs\n"
POWER = "dataset,network,batch_size,power_limit,time_per_epoch\n"


def speeds(references):
    return {(row.model, row.shape): row.samples_per_s for row in references.measurements}


def test_gavel_counts_samples_over_all_workers(save):
    one, four = "('Net (batch size 8)', 1)", "('Net (batch size 8)', 4)"
    table = {
        "v100": {one: {"null": 10, one: [6, 6]}, four: {"null": 0}},
        "v100_unconsolidated": {one: {"null": 10}, four: {"null": 30}},
    }
    found = read_references([save(json.dumps(table), "speeds.json")])
    assert speeds(found) == {("Net", Shape("v100", 8)): 80, ("Net", Shape("v100", 8, 4, 2)): 240}
    assert [pair[:6] for pair in found.pairs] == [("Net", 8, "Net", 8, "v100", 0.6)]


def test_pollux(save, tmp_path):
    (tmp_path / "net").mkdir()
    save("placement,local_bsz,step_time\n13,8,1\n22,8,3\n1,8,0\n", "net/placements.csv")
    save("num_nodes,num_replicas,local_bsz,step_time\n6,12,8,2\n", "net/scalability.csv")
    save("grad_sqr,grad_var\n1e20,9e20\n", "net/validation-16.csv")
    larger = save("grad_sqr,grad_var\n1,9\n", "net/validation-128.csv")
    save("name,time,application,num_replicas,batch_size\na,0,net,1,8\n", "workload.csv")
    found = read_references([tmp_path])
    assert speeds(found) == {("net", Shape("t4", 8, 4, 2)): 16, ("net", Shape("t4", 8, 12, 6)): 48}
    assert [row[:3] for row in found.noise_scales] == [("net", pytest.approx(144), 16)]
    assert found.skipped.total() == 1
    assert read_references([larger]).noise_scales == found.noise_scales


@pytest.mark.parametrize(
    ("name", "kind", "software"),
    [
        ("benchmark-infer-amp-nchw-pt9-cu1-4090.csv", "rtx4090", "amp-nchw-pt9-cu1"),
        ("benchmark-infer-fp32-nchw-pt9-cpu-x_1-dynamo.csv", "cpu-x_1", "fp32-nchw-pt9-dynamo"),
        ("Mine.csv", "mine", ""),
    ],
)
def test_timm(save, name, kind, software):
    found = read_references([save(INFER + "a,10,50,4,2,0.5\na,20,9,4,2,\nb,10,0,4,2,1\n", name)])
    assert speeds(found) == {("a@10", Shape(kind, 4)): 50, ("a@20", Shape(kind, 4)): 9}
    assert {(row.training, row.software) for row in found.measurements} == {(False, software)}
    assert found.models["a@10"][:4] == (2e6, 5e8, None, 300)
    assert found.models["a@20"].multiply_adds is None
    assert found.skipped == {"the speed is empty or zero": 1}


def test_zeus_speed_is_at_the_highest_power_limit(save):
    rows = "cifar100,net,8,250,10\ncifar100,net,8,100,20\nsecret,net,8,250,10\n"
    found = read_references([save(POWER + rows, "summary_power_a40.csv")])
    assert speeds(found) == {("net@cifar100", Shape("a40", 8)): 5000}
    assert found.skipped == {"the size of the data set 'secret' is unknown": 1}


def test_zeus_noise_scale_is_fitted_to_epochs(save):
    epochs = {2: 40, 50: 15, 100: 20, 400: 50, 800: "nan"}
    rows = "".join(f"set,net,{batch},0.5,{count}\n" for batch, count in epochs.items())
    found = read_references(
        [save("dataset,network,batch_size,target_metric,target_epoch\n" + rows)]
    )
    assert [row[:3] for row in found.noise_scales] == [("net@set", pytest.approx(100), 2)]


def test_elasticflow_divides_the_global_batch(save):
    found = read_references([save("global_batch_size,1,16,32\n64,2,10,\n", "net.csv")])
    assert speeds(found) == {("net", Shape("a100", 64)): 128, ("net", Shape("a100", 4, 16, 2)): 640}
    assert found.skipped.total() == 1


def test_keras_logs_take_the_median_epoch(save, tmp_path):
    (tmp_path / "cpu8").mkdir()
    save("epoch,elapsed\n0,90\n1,10\n2,10\n", "cpu8/mnist_mlp_tensorflow.csv")
    assert speeds(read_references([tmp_path])) == {("mnist_mlp", Shape("cpu8", 128)): 6000}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (INFER + "a,10,fast,4,2,1\n", "line 2: infer_samples_per_sec: 'fast' is not a number"),
        (INFER + "a,10,-1,4,2,1\n", "line 2: .* is negative"),
        (INFER + "a,10,0,4,2,1\n", "no usable row.*1 skipped: the speed is empty or zero"),
        (INFER, "no usable row"),
        ("placement,local_bsz,step_time\n1x,8,1\n", "line 2: placement: .* one digit a node"),
        ("placement,local_bsz,step_tme\n1,8,1\n", "line 1: the header has no column 'step_time'"),
        ("grad_sqr,grad_var\n1,9\n", "validation-128.csv"),
        ("global_batch_size,speed\n8,1\n", "line 1: the header needs GPU counts"),
        ("record,model,kind,samples_per_s\nspeed,a,t4,0\n", "line 2: samples_per_s: .* above zero"),
        ("record,model,layers\nmodel,a,[1]\n", "line 2: layers"),
        ("record,model\nsped,a\n", "line 2: record: 'sped'"),
        ("one,two\n1,2\n", "not a table from Gavel"),
        ('{"v100": 1}', "not a Gavel throughput table"),
    ],
)
def test_bad_tables_are_refused_with_their_cause(save, content, message):
    with pytest.raises(InputError, match=f"input.csv.*{message}"):
        read_references([save(content)])


def test_an_empty_folder_is_refused(tmp_path):
    with pytest.raises(InputError, match="no usable row"):
        read_references([tmp_path])


def test_merging_fills_gaps_and_keeps_both_origins():
    first = References({"net": Characteristics(1, 2, origin="first")})
    second = References({"net": Characteristics(5, origin="second")})
    merged = merge(first, second)
    assert merged.models["net"] == Characteristics(5, 2, origin="first; second")
    assert merge(merged, second) == merged


@pytest.mark.parametrize(
    ("folder", "models", "rows", "pairs", "noise_scales"),
    [
        ("gavel", 7, 411, 2028, 0),
        ("pollux", 6, 3326, 0, 6),
        ("pollux/traces", 6, 3326, 0, 6),
        ("pollux/traces/cifar10", 1, 700, 0, 1),
        ("timm", 1799, 8414, 0, 0),
        ("zeus", 6, 156, 0, 6),
        ("elasticflow-a100", 5, 83, 0, 0),
        ("cpu-vs-gpu", 7, 28, 0, 0),
    ],
)
def test_public_tables(folder, models, rows, pairs, noise_scales):
    found = read_references([data_path(folder)])
    assert len({row.model for row in found.measurements}) == models
    assert (len(found.measurements), len(found.pairs)) == (rows, pairs)
    assert len(found.noise_scales) == noise_scales
    assert all(row.samples_per_s > 0 and row.origin for row in found.measurements)
