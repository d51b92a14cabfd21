import os
from pathlib import Path
from threading import Event

import pytest

from shunter.backends.launch import User
from shunter.backends.local.supervision.run_folder import RunFolders
from shunter.backends.slurm import changes
from shunter.backends.slurm.admission import Admission
from shunter.backends.slurm.backend import survey
from shunter.backends.slurm.comments import Comment, SteeringStage, SubmittedComment, read_comment
from shunter.backends.slurm.descriptions import SlurmDescriber
from shunter.backends.slurm.poller import Interests, PendingChanges, Poller
from shunter.backends.slurm.programs import Call, Programs, SlurmError
from shunter.backends.slurm.sbatch import sbatch
from shunter.cli.serving.slurm import reach_slurm
from shunter.formats.config.service_options import ServiceConfig
from shunter.model.cluster import Slot
from shunter.model.commands import Start
from shunter.model.errors import InputError
from shunter.model.job import Config
from tests.backends.processes import PATIENCE_S
from tests.backends.rigs import launch_of


def entries():
    return survey().entries


def shape(slurm, comment="shunter", **fields):
    slurm.submit(comment, **fields)
    describer = SlurmDescriber(True, 120)
    describer.admission = Admission(survey())
    return describer.shape(next(iter(entries().values())))


@pytest.mark.parametrize(
    ("fields", "nodes"),
    [
        ({}, {"a100": 0b0011, "v100": 0b1100}),
        ({"gpus": "gpu:v100:2"}, {"v100": 0b1100}),
        ({"Feature": "a100|h100", "ExcNodes": "n1"}, {"a100": 0b0010}),
        ({"ReqNodes": "n[3-4]", "NumNodes": "2"}, {"v100": 0b1100}),
        ({"tres-per-node": "", "tres-per-task": "cpu=2,gres/gpu:a100=2"}, {"a100": 0b0011}),
    ],
)
def test_a_request_is_honoured(slurm, fields, nodes):
    assert {each.kind: each.eligible.nodes for each in shape(slurm, **fields).configs} == nodes


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"JobArrayID": "5+1"}, "heterogeneous"),
        ({"JobArrayID": "5_1"}, "throttle"),
        ({"Feature": "[a100*1&v100*1]"}, "not a plain AND"),
        ({"Feature": "a100&v100"}, "without a100&v100"),
        ({"Reservation": "course"}, "reservation"),
        ({"gpus": "gpu:1,gres/nvme:1"}, "other than GPUs"),
        ({"gpus": "gpu:a100:1,gres/gpu:v100:1"}, "several types"),
        ({"tres-per-node": "", "tres-per-job": "gres/gpu:5", "NumNodes": "2"}, "do not divide"),
        ({"Partition": "gpu,long", "NumNodes": "2"}, "several partitions"),
        ({"tres-per-node": ""}, "no GPU"),
        ({"comment": "shunter grace=30"}, "'grace=30' in its comment"),
        ({"comment": "shunter grace=61m"}, "longer than 1h"),
        ({"comment": "shunter signal=KILL"}, "cancellation"),
        ({"comment": "shunter\npreemptible"}, "several lines"),
        ({"OverSubscribe": "USER"}, "only with its own user"),
        ({"comment": "shunter; my run"}, "semicolon"),
        ({"comment": "shunter priority=9", "UserID": "1000"}, "only root's"),
    ],
)
def test_what_cannot_be_honoured_is_left_to_slurm_with_the_cause(slurm, fields, cause):
    slurm.array_rows = ["5_[1-9%2]"]
    assert cause in shape(slurm, **fields).cause


def test_one_odd_node_or_job_never_stops_the_rest(slurm):
    slurm.gres = {
        "n1": {"Gres": "gpu:4(S:0-15)", "GresUsed": "gpu:(null):0(IDX:N/A)"},
        "n2": {"Gres": "gpu:a:b:c:4"},
    }
    slurm.submit(RestartCnt="many")
    slurm.submit()
    polled = survey()
    assert polled.fleet.cluster.devices == {"gpu": 4, "v100": 8}
    assert [load.closure[:14] for load in polled.loads] == ["", "not understood", "", ""]
    assert [*polled.entries] == ["2"]


@pytest.mark.parametrize(
    ("used", "taken"),
    [
        ("gpu:a100:1(IDX:3),shard:a100:5(4/4,1/4,0/4,0/4)", 3),
        ("gpu:a100:1(IDX:0),shard:a100:0(-/4,0/4,0/4,0/4)", 1),
        ("gpu:a100:0(IDX:N/A),shard:(null):10(0/10,10/10,0/10,0/10)", 1),
        ("gpu:a100:0(IDX:N/A),shard:5", 2),
        ("gpu:a100:0(IDX:N/A),shard:0", 0),
    ],
)
def test_a_gpu_with_a_shard_in_use_is_not_free(slurm, used, taken):
    slurm.gres = {"n1": {"Gres": "gpu:a100:4,shard:a100:16", "GresUsed": used}}
    assert survey().loads[0].gpus.get("a100", 0) == taken


@pytest.mark.parametrize(
    ("version", "fields", "cores"),
    [
        # As the real programs of these versions print them.
        ("24.11.5", {"OverSubscribe": "OK"}, 1),
        ("24.11.5", {"OverSubscribe": "NO"}, 16),
        ("26.05.5", {"OverSubscribe": "NO", "Exclusive": "NO"}, 1),
        ("26.05.5", {"OverSubscribe": "NO", "Exclusive": "NODE"}, 16),
    ],
)
def test_only_an_exclusive_job_takes_all_cores(slurm, version, fields, cores):
    slurm.version = version
    assert {each.cpu_milli for each in shape(slurm, **fields).configs} == {1000 * cores}


@pytest.mark.parametrize("version", ["21.08.8", "26.11.0"])
def test_an_unknown_version_is_named_and_only_advised(slurm, tmp_path, capsys, version):
    slurm.version = version
    _, start = reach_slurm(ServiceConfig(backend="slurm", shadow=False), tmp_path)
    assert start(None).only_advises
    assert f"Slurm {version[:5]}" in capsys.readouterr().err
    assert not slurm.watchdogs


def test_jobs_that_still_run_on_one_server_are_not_run_again_in_slurm(slurm, tmp_path):
    RunFolders(tmp_path / "runs").of(7).path.mkdir()
    with pytest.raises(InputError, match="still runs"):
        reach_slurm(ServiceConfig(backend="slurm"), tmp_path)[1](None)


def test_a_name_forges_no_field_and_no_row(slurm):
    slurm.submit(Name="a|b\n9|x|RUNNING")
    assert [(key, each.name) for key, each in entries().items()] == [("1", "a|b\n9|x|RUNNING")]


def test_a_huge_array_is_listed_in_part_and_in_a_form_that_scontrol_takes(slurm):
    for index in [*range(1500), 1502]:
        slurm.submit(JobArrayID=f"7_{index}", JobID="7")
    slurm.submit("shunter; placed", JobArrayID="7_1501", JobID="8")
    listed = entries()
    assert len(listed) == 1001
    assert listed["7_4"].row == "7_[0-1499,1502-1502]"
    assert (listed["7_1501"].row, listed["7_1501"].comment.stage) == (
        "7_1501",
        SteeringStage.PLACED,
    )


def test_a_note_names_only_the_fields_of_a_placement():
    note = Comment(
        "shunter", SteeringStage.LEFT, ("ReqNodeList=n[1-2]", "Gres=gpu:1g+me:2"), "why (so)"
    )
    assert read_comment(str(note)) == note
    assert read_comment("shunter; placed Priority=9").original == ()
    assert read_comment("shunters") is None


def test_updates_have_only_the_owners_rights(slurm):
    slurm.submit(UserID="4321", parked=False)
    (call,) = changes.park(entries()["1"])
    assert call.words[:3] == ("scontrol", "--uid=4321", "update")


@pytest.mark.parametrize("words", [("scontrol", "update"), ("scancel", "1"), ("sbatch",)])
def test_shadow_mode_cannot_write(slurm, words):
    with pytest.raises(SlurmError, match="shadow mode"):
        Programs(may_write=False).run(Call(words))
    assert slurm.calls == []


def test_a_submitted_job_is_its_users_and_its_words_meet_no_parser():
    uid, words = os.geteuid() + 1, ("--uid=0", "$(id)\n#SBATCH --uid=0")
    launch = launch_of(
        words, "/a%j", user=User(uid, 7), env={"SLURM_NTASKS": "9", "SBATCH_WAIT": "1"}
    )
    start = Start(1, "3", Config("a100", (2,)), (Slot(0, (0, 1)),))
    call = sbatch(start, launch, ["n1"], "gpu", SubmittedComment("token", "1"))
    assert call.user == User(uid, 7)
    assert not any(word.startswith("--uid") for word in call.words)
    assert "--output=/a%%j/shunter-3.out" in call.words
    assert not any(word in call.script or word in call.words for word in words)
    assert call.job_env["SHUNTER_WORD_1"] == words[1]
    assert not {"SLURM_NTASKS", "SBATCH_WAIT"} & call.job_env.keys()


def test_a_change_is_logged_as_unshown_only_if_it_was_accepted_before(caplog):
    pending = PendingChanges()
    pending.want("1", [Call(("scontrol",))])
    pending.take()
    for failure in ("no answer", ""):
        pending.hear({"1": failure})
    assert [each.msg["cause"] for each in caplog.records] == ["no answer"]
    pending.hear({"1": ""})
    assert "does not show" in caplog.records[-1].msg["cause"]


def test_reads_are_batched_are_not_hurried_by_others_and_back_off(slurm):
    poller = Poller(Programs(may_write=False), 100.0, ended := Event())
    for _ in range(50):
        slurm.submit()

    def gap_s():
        ended.clear()
        poller.begin({}, Interests())
        assert ended.wait(PATIENCE_S)
        poller.take()
        return round(poller.due_in_s())

    assert [gap_s() for _ in range(2)] == [100, 100]
    assert [call[0] for call in slurm.calls[-2:]] == ["squeue", "sinfo"]
    slurm.submit()
    assert gap_s() == 100
    slurm.writes_left = 0
    assert [gap_s() for _ in range(3)] == [20, 40, 60]
    assert "Unable to contact" in poller.trouble


@pytest.mark.parametrize(
    ("shown", "name"),
    [("/w/slurm-9.out", "slurm-7_2.out"), ("", "slurm-7_2.out"), ("/w/try-%r.out", "try-1.out")],
)
def test_a_tasks_output_is_found_as_each_version_shows_it(slurm, shown, name):
    slurm.submit(JobArrayID="7_2", JobID="9", WorkDir="/w", STDOUT=shown, RestartCnt="1")
    assert survey().entries["7_2"].output_files == [Path("/w", name)]
