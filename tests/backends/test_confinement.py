"""Against a stand-in for a delegated cgroup: a plain folder, whose files are made when written."""

import errno
import os
import struct

import pytest

from shunter.backends.local.confinement import device_filter
from shunter.backends.local.confinement.cgroups import Cgroups, delegated_cgroup
from shunter.model.errors import InputError
from tests.api.served import serving
from tests.backends.nvml import install_nvml
from tests.backends.processes import PATIENCE_S
from tests.backends.rigs import LastingRig


@pytest.fixture
def tree(tmp_path):
    (root := tmp_path / "cgroup/system.slice/shunter.service").mkdir(parents=True)
    (root / "cgroup.controllers").write_text("cpuset cpu io memory pids\n")
    return root


def test_a_run_joins_a_cgroup_with_its_limits_and_the_service_says_what_holds(tree):
    with serving(cgroup=str(tree)) as served:
        job = served.ok("submit", "--id-only", "--memory", "2G", "sh", "-c", "echo $$")
        served.client.wait(job, PATIENCE_S)
        pid = served.ok("logs", job).splitlines()[1]
        log = (served.folder / "service.log").read_text()
    (cgroup,) = tree.glob("job-*")
    assert [(cgroup / it).read_text() for it in ("cgroup.procs", "memory.max")] == [pid, str(2**31)]
    assert 0 < int((cgroup / "pids.max").read_text()) <= 65_536
    assert (tree / "cgroup.subtree_control").read_text().split() == ["+memory", "+pids", "+cpu"]
    assert '"enforced": ["memory", "processes"], "not_enforced": {"devices": "the kernel' in log
    assert [each.name for each in tree.parent.iterdir()] == [tree.name]


def test_a_confined_run_counts_its_gpus_from_zero(tree, tmp_path, monkeypatch):
    install_nvml(monkeypatch, [("NVIDIA H100", f"GPU-{it}", 80_000) for it in "ab"])
    allowed = {}
    monkeypatch.setattr(device_filter, "allow_only", allowed.__setitem__)
    rig = LastingRig(tmp_path, cgroups=Cgroups(tree))
    start = rig.start(["printenv", "CUDA_VISIBLE_DEVICES"], devices=(1,))
    rig.end()
    rig.backend.close()
    assert (rig.output(start), allowed[next(tree.glob("job-*"))]) == ("0\n", [6])


def test_the_service_moves_only_itself_out_of_the_way(tree):
    (tree / "cgroup.procs").write_text(f"1\n{os.getpid()}\n")
    Cgroups(tree)
    assert (tree / "service/cgroup.procs").read_text() == str(os.getpid())


def test_a_controller_that_was_not_delegated_is_named(tree):
    (tree / "cgroup.controllers").write_text("pids\n")
    assert "not delegated" in Cgroups(tree).gaps["memory"]
    with pytest.raises(InputError, match="cannot use this cgroup"):
        Cgroups(tree.parent)


def test_only_a_cgroup_that_systemd_marked_and_that_is_ours_alone_is_taken(
    tree, tmp_path, monkeypatch
):
    marks = {}
    monkeypatch.setattr(os, "listxattr", lambda path: list(marks) if path == tree else [])
    monkeypatch.setattr(os, "getxattr", lambda _, name: marks[name])

    def found(path):
        (tmp_path / "listing").write_text(f"1:cpu:/\n0::{path}\n")
        return delegated_cgroup(tmp_path / "cgroup", tmp_path / "listing")

    own = "/system.slice/shunter.service"
    assert found(own) is None
    marks["user.delegate"] = b"1"
    assert [found(path) for path in (own, f"{own}/service", "/")] == [tree, tree, None]
    (tree / "cgroup.procs").write_text(f"1\n{os.getpid()}\n")
    assert found(own) is None


def verdict(program, *device):
    """Runs the few instructions that it uses, as the kernel's instruction set defines them."""
    steps, registers, at = list(struct.iter_unpack("<BBhi", program)), {}, 0
    while (step := steps[at])[0] != 0x95:
        operation, target, offset, value = step[0], step[1] & 15, step[2], step[3]
        own, at = registers.get(target, 0), at + 1
        jumps = {0x15: own == value, 0x35: own >= value, 0x55: own != value}
        if operation in jumps:
            at += offset * jumps[operation]
        else:
            registers[target] = {0x61: device[offset // 4], 0x57: own & value, 0xB7: value}[
                operation
            ]
    return registers[0]


def test_the_filter_closes_other_gpus_and_nothing_else():
    program, read_character, read_block = device_filter.program([2, 5]), 2 << 16 | 2, 2 << 16 | 1
    assert [n for n in range(256) if verdict(program, read_character, 195, n)] == [2, 5, 254, 255]
    assert (verdict(program, read_character, 1, 3), verdict(program, read_block, 195, 0)) == (1, 1)


def test_the_kernel_accepts_the_filter_and_refuses_only_the_stand_in(tree):
    with pytest.raises(OSError) as refusal:
        device_filter.allow_only(tree, [0])
    # A program that failed its checks would give EINVAL or EACCES.
    assert refusal.value.errno in (errno.EBADF, errno.EPERM, errno.ENOSYS)
