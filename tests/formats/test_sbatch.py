import pytest

from shunter.formats.jobs import values as request
from shunter.formats.jobs.options import OPTIONS
from shunter.formats.jobs.sbatch import read_script
from shunter.model.errors import InputError


@pytest.fixture
def script(tmp_path):
    def read(*lines, end="\n"):
        (tmp_path / "job.sh").write_bytes(end.join(["#!/bin/bash -l", *lines, ""]).encode())
        return read_script(tmp_path / "job.sh", {}, {})

    return read


@pytest.mark.parametrize(
    ("text", "seconds"),
    [
        ("30", 1800),
        ("1:30", 90),
        ("90:00", 5400),
        ("1:30:00", 5400),
        ("2-12", 216_000),
        ("0-05:10", 18_600),
        ("1-00:00:01", 86_401),
        ("4h", 14_400),
        ("1h30m", 5400),
        ("0", None),
        ("UNLIMITED", None),
    ],
)
def test_time_limits_are_read_as_sbatch_reads_them(text, seconds):
    assert OPTIONS["time_limit"].parse(text) == seconds


@pytest.mark.parametrize(
    ("text", "kinds", "devices", "most"),
    [
        ("2", {"gpu": {}}, 2, None),
        ("0", {"cpu": {}}, 1, None),
        ("A100", {"a100": {}}, 1, None),
        ("a100:1-4|v100:1-4", {"a100": {}, "v100": {}}, 1, 4),
        ("a100:2,v100:4", {"a100": {"devices": 2}, "v100": {"devices": 4}}, 1, None),
    ],
)
def test_gpus(text, kinds, devices, most):
    assert request.parse_gpus(text) == {"kinds": kinds, "devices": devices, "max_devices": most}


@pytest.mark.parametrize(
    ("parse", "text", "cause"),
    [
        (OPTIONS["time_limit"].parse, "1.5", "needs a unit"),
        (request.parse_gpus, "a100:0", "asks for none"),
        (request.parse_gpus, "a100:1-2,v100:1", "same for every kind"),
        (request.parse_gpus, "1,2", "twice"),
        (request.parse_array, "0-999999999", "more than"),
        (request.parse_array, "5-1", "no index"),
        (request.parse_array, "1-5%0", "at least 1"),
        (request.parse_dependencies, "aftercorr:7", "'aftercorr' is not one of"),
        (request.parse_dependencies, "afterok:", "must list"),
        (request.parse_dependencies, "afterok:1?afterok:2", "must list"),
        (request.parse_warning, "STOP", "not one of"),
    ],
)
def test_bad_values_name_their_cause(parse, text, cause):
    with pytest.raises(ValueError, match=cause):
        parse(text)


def test_a_script_as_people_write_it(script):
    found = script(
        "#SBATCH -o %j.out",
        '#SBATCH -J "my run"  # shown in the queue',
        "",
        "##SBATCH --time=1",
        "#SBATCH --time 2-12 -c4",
        "#SBATCH --gres=gpu:a100:2",
        "#SBATCH --mem-per-cpu=2G --requeue",
        "#SBATCH --array=0-8:4,9%2 --signal=B:SIGUSR1@90",
        "#SBATCH -d afterok:7:8_1",
        "python train.py",
    )
    assert found.warnings == []
    assert found.interpreter == ["/bin/bash", "-l"]
    variables = found.fields.pop("slurm_env")
    assert [variables[f"SLURM_{it}"] for it in ("CPUS_PER_TASK", "ARRAY_TASK_MAX")] == ["4", "9"]
    # Lightning would take it that srun had started its ranks.
    assert "SLURM_NTASKS" not in variables
    assert found.fields == {
        "name": "my run",
        "time_limit_s": 216_000,
        "kinds": {"a100": {}},
        "devices": 2,
        "max_devices": None,
        "cpus": 4,
        "memory_mib": 8192,
        "preemptible": True,
        "array": [0, 4, 8, 9],
        "throttle": 2,
        "signal": "USR1",
        "recipient": "command",
        "grace_s": 90,
        "warn_ahead_s": 90,
        "output": "%j.out",
        "truncate": True,
        "singleton": False,
        "dependencies": [{"condition": "afterok", "job": job} for job in ("7", "8_1")],
    }


def test_counts_for_each_node_and_task_are_added_up(script):
    found = script("#SBATCH -o out -N 2 --ntasks-per-node=4 --gpus-per-node=4 -c 3 --mem=1G")
    assert [found.fields[key] for key in ("devices", "cpus", "memory_mib")] == [8, 24, 2048]
    assert "--nodes" in found.warnings[0]


def test_whatever_is_ignored_gets_a_warning(script):
    found = script(
        "#SBATCH -p short --exclusive --gres=gpu,shard:1",
        "echo $SLURM_JOB_ID $SLURM_JOB_QOS ${SLURM_NTASKS:-1}",
        "#SBATCH --time=5",
    )
    assert found.fields.keys() == {"kinds", "devices", "max_devices", "slurm_env", "truncate"}
    parts = [
        "2: ignored '-p short'",
        "'--exclusive'",
        "but the GPUs",
        "4: ignored",
        "no --output",
        "set: SLURM_JOB_QOS",
    ]
    assert all(part in warning for part, warning in zip(parts, found.warnings, strict=True))


def test_errors_name_the_line(script):
    with pytest.raises(InputError, match=r"job\.sh, line 3: --time: 'soon' is not a duration"):
        script("#SBATCH -c 1", "#SBATCH -t soon")
    for end in ("\r\n", "\r"):
        with pytest.raises(InputError, match="line 1: the lines end as on Windows"):
            script("#SBATCH -c 1", end=end)


@pytest.mark.parametrize(
    ("gres", "size", "warnings"),
    [("gpu:1-4", (1, 4), 0), ("gpu:2,scratch:ssd:1.5G", (2, None), 1), ("gpu:", (None, None), 2)],
)
def test_gres_takes_what_gpus_takes_and_only_warns_of_the_rest(tmp_path, gres, size, warnings):
    (path := tmp_path / "job.sh").write_text(f"#!/bin/sh\n#SBATCH --gres={gres} -o out\ntrue\n")
    script = read_script(path, {}, {})
    assert (script.fields.get("devices"), script.fields.get("max_devices")) == size
    assert len(script.warnings) == warnings


# Every option in sbatch(1) of Slurm 24.11.
FOLLOWED = """
array=0-2 chdir=/ cpus-per-gpu=2 cpus-per-task=2 dependency=singleton error=e export=ALL
gpus=2 gpus-per-node=2 gpus-per-task=2 gres=gpu:2 hold input=i job-name=j mem=1G mem-per-cpu=1G
mem-per-gpu=1G nice no-requeue nodes=2 ntasks=2 ntasks-per-node=2 open-mode=append output=o requeue
signal=USR1 time=5"""
OTHERS = """account acctg-freq batch bb bbf begin cluster-constraint clusters comment constraint
container container-id contiguous core-spec cores-per-socket cpu-freq deadline delay-boot
distribution exclude exclusive export-file extra extra-node-info get-user-env gid gpu-bind gpu-freq
gpus-per-socket gres-flags help hint ignore-pbs kill-on-invalid-dep licenses mail-type mail-user
mcs-label mem-bind mincpus network no-kill nodefile nodelist ntasks-per-core ntasks-per-gpu
ntasks-per-socket oom-kill-step overcommit oversubscribe parsable partition prefer priority profile
propagate qos quiet reboot reservation resv-ports segment sockets-per-node spread-job stepmgr
switches test-only thread-spec threads-per-core time-min tmp tres-bind tres-per-task uid usage
use-min-nodes verbose version wait wait-all-nodes wckey wrap"""


def test_every_option_of_sbatch_is_followed_or_named(script):
    plain = script("#SBATCH --comment=x").fields
    for option in FOLLOWED.split():
        found = script(f"#SBATCH --{option}")
        assert found.fields != plain and "ignored" not in str(found.warnings), option
    for option in OTHERS.split():
        try:
            said = script(f"#SBATCH --{option}=1").warnings[0]
        except InputError as error:
            said = str(error)
        assert f"--{option}" in said


@pytest.mark.parametrize(
    ("line", "named"),
    [
        ("#SBATCH --mem=0", "--mem=0"),
        ("#SBATCH -Hv", "'-v'"),
        ("#SBATCH -o %j-%q.out", "%q"),
        ("#SBATCH --export=NONE", "login"),
        ("#PBS -l walltime=1:00:00", "#PBS"),
        ("srun -n2 --exclusive train &", "--exclusive"),
        ("srun --ntasks=1 -u \\\n  --gres=gpu:1 train", "--gres"),
        ("scontrol requeue $SLURM_JOB_ID", "scontrol"),
        ("train --shard $SLURM_ARRAY_TASK_ID", "SLURM_ARRAY_TASK_ID"),
    ],
)
def test_what_would_differ_from_slurm_is_named(script, line, named):
    (warning,) = script(
        "#SBATCH -G1 -o out", line, "srun -n 2 train; scontrol show hostnames"
    ).warnings
    assert named in warning


def test_variables_overrule_the_lines_and_flags_overrule_both(tmp_path):
    (path := tmp_path / "job.sh").write_text("#!/bin/sh\n#SBATCH -G1 -t 5 -c 4 --export=A,B=2\n")
    outer = {
        "SBATCH_TIMELIMIT": "9",
        "SBATCH_QOS": "low",
        "SBATCH_REQUEUE": "no",
        "A": "1",
        "C": "3",
    }
    found = read_script(path, {"cpus": 8}, outer)
    assert (found.fields["time_limit_s"], "preemptible" in found.fields) == (540, False)
    assert found.fields["slurm_env"]["SLURM_CPUS_PER_TASK"] == "8"
    assert [found.fields["env"].get(name) for name in "ABC"] == ["1", "2", None]
    assert "SBATCH_QOS" in found.warnings[0]
