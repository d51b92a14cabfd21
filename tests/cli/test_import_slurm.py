import json
import os
import shlex
import subprocess
from pathlib import Path

import pytest

from shunter.formats.clusters.reader import read_cluster
from shunter.formats.slurm.sacct.names import recognise_logged_name
from shunter.formats.traces.reader import read_trace
from tests.data import data_path

START_S, DAY_S = 1767225600, 86400
PERIOD = ("--since", "2026-01-01T00:00Z", "--until", "2026-01-22T00:00Z")
CONFIG = "AccountingStorageTRES   = cpu,mem\nPrivateData             = none\n"
NODES = "".join(
    f"NodeName=curie{n} CPUTot=8 Gres=gpu:a100:2 RealMemory=900 State=IDLE Partitions=biobank\n"
    for n in (7, 3)
)
TREE = "SwitchName=attic Level=0 Nodes=curie7\nSwitchName=cellar Level=0 Nodes=curie3\n"
SECRETS = ("curie", "biobank", "attic", "cellar", "alice", "bob", "oncology", "rush", "ward9")


def job(id, start_s, end_s, user="alice", tres="cpu=1,gres/gpu=1", **more):
    start = START_S + start_s
    return {
        **{"JobID": id, "JobIDRaw": id, "User": user, "Account": "oncology", "QOS": "rush"},
        **{"Partition": "biobank", "Submit": start, "Eligible": start, "Start": start},
        **{"End": START_S + end_s, "ElapsedRaw": end_s - start_s, "State": "COMPLETED"},
        **{"NNodes": 1, "NodeList": "curie3", "ReqTRES": tres, "AllocTRES": tres, **more},
    }


class FakeSlurm:
    """Stands in for the programs. As sacct does, it lists every job that a window touches."""

    def __init__(self):
        self.shown = {"config": CONFIG, "nodes": NODES, "topology": TREE}
        self.shown["partition"] = "PartitionName=biobank Default=YES QoS=N/A MaxTime=UNLIMITED\n"
        self.jobs = [job(1, 0, 60), job(2, 30, 90, "bob", Constraints="a100|ward9")]
        self.widest_s = 8 * DAY_S
        self.complaint, self.good_calls = "", 0

    def run(self, words, **_):
        if words[0] == "scontrol":
            assert words[1] == "show"
            text = self.shown.get(words[2])
            return subprocess.CompletedProcess(words, int(text is None), text, "no controller")
        options = dict(word.split("=") for word in words if "=" in word)
        start, end = (int(options[f"--{side}time"][3:]) for side in ("start", "end"))
        self.good_calls -= 1
        complaint = self.complaint if self.good_calls < 0 else ""
        if end - start > self.widest_s:
            complaint = "sacct: error: slurmdbd: Too wide of a date range in query"
        fields, delimiter = options["--format"].split(","), options["--delimiter"]
        lines = (
            "".join(f"{each.get(field, '')}{delimiter}" for field in fields) + "\n"
            for each in self.jobs
            if each["Eligible"] < end and (each["End"] == "Unknown" or each["End"] >= start)
        )
        return subprocess.CompletedProcess(words, int(bool(complaint)), "".join(lines), complaint)


@pytest.fixture
def slurm(monkeypatch, tmp_path):
    fake = FakeSlurm()
    monkeypatch.setattr(subprocess, "run", fake.run)
    monkeypatch.setenv("SLURM_CONF", str(tmp_path / "slurm.conf"))
    monkeypatch.chdir(tmp_path)
    return fake


@pytest.fixture
def gather(shunter, slurm):
    return lambda *more, out="site": shunter("import", "slurm", "--out", out, *PERIOD, *more)


def everything_in(folder):
    return "".join(path.read_text() for path in Path(folder).iterdir())


def test_the_printed_command_replays_the_site(gather, shunter):
    status, out, _ = gather(out="my site")
    assert status == 0 and "2 nodes, 4 a100" in out and "2 jobs of 2 users" in out
    assert "guessed 2 spines" in out and "Warning" not in out
    _, *words = shlex.split(out.splitlines()[-1])
    _, replayed, _ = shunter(*words, "--policy", "fifo", "--json")
    assert json.loads(replayed)["replays"][0]["jobs_finished"] == 2
    assert Path("my site").stat().st_mode & 0o077 == 0


@pytest.mark.parametrize("widest_s", [8 * DAY_S, DAY_S])
def test_each_record_is_kept_once(gather, slurm, widest_s):
    week_s = 7 * DAY_S
    slurm.widest_s = widest_s
    slurm.jobs = [
        job(1, -DAY_S, 20 * DAY_S),
        *(job(3 + off, 0, week_s + off) for off in (-1, 0, 1)),
        job(5, 0, 60, State="REQUEUED"),
        job(5, 70, 2 * week_s),
        job(6, 0, 30 * DAY_S),
        job(7, 0, 9, End="Unknown", State="RUNNING"),
    ]
    assert gather()[0] == 0
    ids = sorted(line[0] for line in Path("site/jobs.sacct").read_text().splitlines()[1:])
    assert "".join(ids) == "12345567"


def test_job_names_tell_jobs_apart_and_forge_nothing(gather, slurm):
    forged = "x\n" + "|".join(map(str, job(9, 0, 60).values()))
    names = ("ward9", forged, "ward9")
    slurm.jobs = [job(n, 0, 60, JobName=x, Constraints="a|b") for n, x in enumerate(names, 1)]
    assert gather()[0] == 0
    first, second, third = read_trace(Path("site/jobs.sacct")).rows
    assert first.name == third.name != second.name
    assert second.constraint == "a|b"
    assert "ward9" not in everything_in("site")


def test_anonymised_files_name_nobody_and_agree(gather):
    assert gather("--anonymise")[0] == 0
    assert [secret for secret in SECRETS if secret in everything_in("site")] == []
    assert [node.name for node in read_cluster("site/cluster.yaml").nodes] == ["node1", "node2"]
    rows = read_trace(Path("site/jobs.sacct")).rows
    assert [(row.user, row.recorded_nodes) for row in rows] == [
        ("user1", "node2"),
        ("user2", "node2"),
    ]
    assert rows[1].constraint == "a100|feature1"


def test_no_piece_of_free_text_survives(shunter, slurm):
    record = {"job_id": 1, "user": "alice", "constraints": "rush\nward9|bob"}
    record |= {"name": "oncology", "time": {"submission": START_S, "start": START_S, "elapsed": 9}}
    record |= {"state": {"current": "COMPLETED"}, "required": {"CPUs": 1}, "nodes": "curie[3"}
    jobs = [record, record | {"job_id": 2, "constraints": "[attic*2&cellar]"}]
    Path("jobs.json").write_text(json.dumps({"jobs": jobs}))
    assert shunter("import", "slurm", "--sacct", "jobs.json", "--anonymise")[0] == 0
    text = everything_in("slurm-import")
    assert [secret for secret in SECRETS if secret in text] == []
    assert "[feature1*2&feature2]" in text


def test_a_pseudonym_does_not_depend_on_the_name(gather, slurm):
    gather("--anonymise")
    slurm.jobs[0]["User"] = "zoe"
    gather("--anonymise", out="other")
    assert Path("site/jobs.sacct").read_text() == Path("other/jobs.sacct").read_text()


def test_exported_files_are_anonymised_without_slurm(shunter, slurm):
    slurm.shown, slurm.complaint = {}, "not to be asked"
    log, conf = data_path("slurm/sacct/phillips.log.gz"), data_path("slurm/shine")
    words = ("--sacct", log, "--cluster", conf, "--anonymise", "--out", "site")
    assert shunter("import", "slurm", *words)[0] == 0
    before, after = read_trace(log), read_trace(Path("site/jobs.sacct"))
    names = dict.fromkeys(("user", "team", "name", "recorded_nodes", "partition", "qos"), "")
    scripts = {recognise_logged_name(row.name).script for row in before.rows}
    assert len({row.name for row in after.rows}) == len(scripts)
    assert [row._replace(**names) for row in after.rows] == [
        row._replace(**names) for row in before.rows
    ]
    secrets = {row.user for row in before.rows} | {"shine", "coruscant", "phillips"}
    text = everything_in("site")
    assert [secret for secret in secrets if secret in text] == []


@pytest.mark.parametrize(
    ("private", "users", "warning"),
    [
        ("jobs,usage", ["alice"], "PrivateData=jobs hides them"),
        ("none", [], "PrivateData in slurmdbd.conf may hide them"),
        ("jobs", ["alice", "bob"], "only some accounts' jobs"),
    ],
)
def test_hidden_jobs_are_warned_of(gather, slurm, monkeypatch, private, users, warning):
    monkeypatch.setattr(os, "geteuid", lambda: 1000)
    monkeypatch.setenv("LOGNAME", "alice")
    slurm.shown["config"] = CONFIG.replace("none", private)
    slurm.jobs = [job(id, 0, 60, user) for id, user in enumerate(users, 1)]
    assert warning in gather("--anonymise")[1]
    assert warning in Path("site/notes.txt").read_text()


def test_unrecorded_gpus_are_warned_of(gather, slurm):
    slurm.jobs = [job(1, 0, 60, tres="cpu=4")]
    assert "none is recorded for any job, which takes AccountingStorageTRES" in gather()[1]


def test_a_site_without_gpus_is_replayed_by_its_cpus(gather, slurm, shunter):
    slurm.shown["nodes"] = NODES.replace("gpu:a100:2", "(null)")
    slurm.jobs = [job(id, 0, 60, tres="cpu=8") for id in range(1, 5)]
    assert "Warning" not in gather()[1]
    words = ("site/jobs.sacct", "--cluster", "site/cluster.yaml", "--policy", "fifo", "--json")
    figures = json.loads(shunter("simulate", *words)[1])
    assert (figures["makespan_s"], figures["utilisation"]) == (120, 1)


def test_without_accounting_the_cluster_is_still_written(gather, slurm):
    slurm.complaint = "Slurm accounting storage is disabled"
    status, out, _ = gather()
    assert status == 0 and "accounting is off" in out
    assert sorted(path.name for path in Path("site").iterdir()) == ["cluster.yaml", "notes.txt"]


def test_without_a_controller_the_configuration_is_read(gather, slurm):
    slurm.shown = {}
    status, _, err = gather()
    assert status == 2 and "no controller" in err and "--sacct and --cluster" in err
    Path("slurm.conf").write_text("NodeName=n[1-3] Gres=gpu:t4:1")
    assert "3 nodes, 3 t4" in gather()[1]


def test_a_failure_midway_leaves_nothing(gather, slurm):
    slurm.complaint, slurm.good_calls = "Connection refused", 1
    status, _, err = gather()
    assert status == 2 and "Connection refused; nothing was written" in err
    assert not Path("site").exists()


def test_nothing_is_overwritten(gather):
    Path("site").mkdir()
    assert gather()[0] == 0
    before = everything_in("site")
    status, _, err = gather("--anonymise")
    assert status == 2 and "not an empty folder" in err
    assert everything_in("site") == before


@pytest.mark.parametrize(
    ("since", "cause"),
    [("2026", "neither a date"), ("2026-02-01", "before --until"), ("1900-01-01", "20 years")],
)
def test_bad_periods(gather, since, cause):
    status, _, err = gather("--since", since)
    assert status == 2 and cause in err
