import pytest

from shunter.formats.references.profiles import read_profiles
from shunter.formats.traces.aicb import read_profile
from shunter.model.errors import InputError
from shunter.model.speeds import Exchange, Parallelism, Stage, TrafficProfile, TrainingSetup
from shunter.model.traffic import Collective

HEADER = "comm_type,comm_group,comm_group_size,msg_size,stage,_elapsed_time,count\n"


def operation(name, group, ranks, size, stage, elapsed_ms=None, count=1):
    return f"CommType.{name},CommGroup.{group}_group,{ranks},{size},{stage},{elapsed_ms},{count}\n"


def end(elapsed_ms=None):
    return f"CommType.epoch_end,None,None,0,,{elapsed_ms},1\n"


START = HEADER + operation("broadcast", "dp", 4, 9e9, "init") + end()
ONE_STEP = START + operation("all_reduce", "dp", 4, 1e9, "step") + end()


def test_an_untimed_file_gives_each_ranks_bytes(save):
    rows = [
        operation("all_reduce", "tp", 2, 1e8, "forward.Linear", count=2),
        operation("isend", "pp", 1, 1e8, "forward_step"),
        operation("irecv", "pp", 1, 1e8, "backward_step"),
        operation("all_to_all", "ep", None, 4e8, "backward.MoE"),
        operation("all_reduce", "tp", None, 1e8, "forward.Linear"),
        operation("all_reduce", "dp", 4, 4, "forward_step.loss"),
        'CommType.computation,None,None,"((1, 2), (2, 3))",forward,None,1\n',
        operation("reduce_scatter", "dp", 4, 2e9, "step"),
        operation("all_gather", "dp", 4, 1e9, "step"),
    ]
    profile = read_profile(save("[rank0 ~ rank23]\n" + START + "".join(rows) + end()))
    exchanges = (
        Exchange(Stage.FORWARD, Parallelism.TENSOR, Collective.RING, 3e8),
        Exchange(Stage.FORWARD, Parallelism.PIPELINE, Collective.PIPELINE, 1e8),
        Exchange(Stage.BACKWARD, Parallelism.EXPERT, Collective.ALL_TO_ALL, 3e8),
        Exchange(Stage.STEP, Parallelism.DATA, Collective.RING, 2.25e9),
    )
    # Half a billion parameters, 6 operations each for 2,048 tokens, at 150 TFLOP/s.
    assert profile == TrafficProfile(exchanges, pytest.approx(40.96), 2, 3)


def test_a_timed_file_gives_the_mean_of_its_whole_warm_iterations(save):
    iterations = [
        operation("all_reduce", "dp", 2, 8, "step", up_ms) + end(iteration_ms)
        for up_ms, iteration_ms in [(900, 3000), (20, 90), (40, 110)]
    ]
    unfinished = operation("all_reduce", "dp", 2, 8, "step", 500)
    profile = read_profile(save(START + "".join(iterations) + unfinished))
    assert (profile.exchanges[0].measured_ms, profile.compute_ms) == (30, 70)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (START, "no whole iteration"),
        (START + end(), "send nothing"),
        (START + operation("allreduce", "dp", 4, 1, ""), "line 4: .* did you mean 'all_reduce'"),
        (START + operation("all_reduce", "xy", 4, 1, ""), "line 4: 'CommGroup.xy_group' is unk"),
        (START + operation("all_reduce", "dp", 0, 1, ""), "line 4: comm_group_size: must be"),
        (START + operation("all_reduce", "dp", 4, -1, ""), "line 4: '-1' is negative"),
        (START + operation("all_reduce", "dp", 4, 1, "") + end(5), "line 4: _elapsed_time is"),
        (ONE_STEP.replace("msg_size", "bytes"), "line 1: the header has no column 'msg_size'"),
    ],
)
def test_a_bad_file_names_the_cause(save, text, message):
    with pytest.raises(InputError, match=message):
        read_profiles([save(text)])


def test_profiles_go_by_their_stems_and_may_lie_beside_speed_tables(save):
    path = save(ONE_STEP, "net-1.3B.csv")
    save("""{"k80": {"('Toy', 1)": {"null": 2}}}""", "speeds.json")
    assert list(read_profiles([path])[0].traffic) == ["net-1.3B"]
    speeds, _ = read_profiles([path.parent])
    assert (list(speeds.traffic), speeds.alone) == (
        ["net-1.3B"],
        {TrainingSetup("Toy", None, "k80"): 2},
    )
