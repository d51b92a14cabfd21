from math import inf
from typing import get_args

import pytest

from shunter.model import reasons
from shunter.model.cluster import Cluster, Node
from shunter.model.job import Cap, Config
from shunter.report.reasons import describe, describe_misfit, duration

WORDS = {
    reasons.NoFreeDevices("h100", 2, 0): "needs 2 h100, none free",
    reasons.Fragmented("t4", (4,), 5): "needs 4 t4 on one node; the 5 free are scattered",
    reasons.Fragmented(
        "t4", (4,), 1, 3
    ): "needs 4 t4 on one node; the 4 free or preemptible are scattered",
    reasons.NoHostRoom(1500, 2048): "needs 1.5 CPUs and 2 GiB of memory, not free now",
    reasons.NoIsolatedPath(): "the devices are free, but other jobs are on the links between them",
    reasons.Outbid(): "the devices are worth more to other jobs for now",
    reasons.Behind("a"): "behind a",
    reasons.BehindReservation("big", 190): "would delay big, due in 1m30s",
    reasons.BehindReservation("big", inf): "would delay big",
    reasons.WaitingForFaster("h100"): "should finish sooner by waiting for h100",
    reasons.OverShare("t4", 2): "its user already has a full share of t4 (2)",
    reasons.WaitingForExit("old"): "starts once old has exited",
    reasons.BackingOff("no room", 104): "no room; next try in 4.0s",
    reasons.NoEligibleNode("taint gpu=only"): "no node will take it: taint gpu=only",
    reasons.OverLimit("nlp", "t4", 2, 3, 4): "needs 2 t4; nlp is limited to 4 and holds 3",
    reasons.OverLimit("nlp", "", 8, 0, 4): "needs 8 devices; nlp is limited to 4",
    reasons.OverCap(
        Cap("QOS a", "gpus", 4), 2, 3
    ): "needs 2 gpus; QOS a is limited to 4 and holds 3",
    reasons.GuaranteedToOthers("t4", 4, 1): (
        "needs 4 t4 and is not preemptible; other teams' guarantees leave it 1"
    ),
    reasons.WaitingForMinRun(160): "can preempt in 1m00s, after a minimum run time",
    reasons.Held(): "held until it is released",
    reasons.AwaitsJob("7", "afterok"): "waits for 7 to succeed",
    reasons.Throttled(2): "its array runs at most 2 at once",
}


@pytest.mark.parametrize(("reason", "words"), WORDS.items())
def test_reasons_in_words(reason, words):
    assert describe(reason, now_s=100) == words


def test_every_reason_has_words():
    assert set(map(type, WORDS)) == set(get_args(reasons.Reason))


@pytest.mark.parametrize(
    ("configs", "words"),
    [
        ([], "needs h100 or a100; here: 2 t4"),
        ([Config("t4", (2,))], "needs 2 t4, more than its team's quotas ever allow"),
        ([Config("t4", (2, 1))], "needs 3 t4; here: 2"),
        ([Config("t4", memory_mib=2000)], "no node has 1 t4 with 2000 MiB of memory"),
    ],
)
def test_why_a_job_can_never_run(configs, words):
    cluster = Cluster((Node("n", ("t4", "t4"), memory_mib=1024),))
    assert describe_misfit(configs, ["h100", "a100"], cluster) == words


def test_durations_carry_over():
    assert list(map(duration, [0.04, 59.96, 3599.6, 90000])) == ["0.0s", "1m00s", "1h00m", "25h00m"]
