"""`make demo`: the same unchanged jobs go through a plain queue and through Shunter, side by side.

Both are real services. The GPUs are pretended, so each script sleeps for its time on its GPU.
"""

import os
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from statistics import mean
from tempfile import TemporaryDirectory
from typing import Any

from shunter.remote import Client, Unreachable

FAST, SLOW = "h100", "rtx3090"
SCRIPTS = ("evaluate.sh", "pretrain.sh")
PAIRS, GAP_S = 12, 2.4

Job = dict[str, Any]


@contextmanager
def service(policy: str) -> Iterator[Client]:
    with TemporaryDirectory() as state:
        flags = ["--state", state, "--policy", policy, "--cluster", f"{FAST}=1x1,{SLOW}=1x1"]
        # It leaves this machine's own GPUs, and your reference database, alone.
        env = os.environ | {"CUDA_VISIBLE_DEVICES": "", "SHUNTER_PROFILES": f"{state}/profiles.db"}
        words = [sys.executable, "-m", "shunter", "serve", *flags]
        with (
            Path(state, "log").open("w+") as log,
            subprocess.Popen(words, env=env, stderr=log) as process,
            Client(state) as client,
        ):
            try:
                while not answers(client):
                    if process.poll() is not None:
                        sys.exit(Path(log.name).read_text())
                    time.sleep(0.1)
                yield client
            finally:
                process.terminate()


def answers(client: Client) -> bool:
    with suppress(Unreachable):
        return bool(client.nodes())
    return False


def tell_what_is_learned(client: Client, ids: list[str], told: set[str]) -> None:
    for job in map(client.status, ids[: len(SCRIPTS)]):
        found = job["taken_for"]
        if len(found["runs"]) == 2 and found["script"] not in told:
            told.add(found["script"])
            fast_s, slow_s = found["times_s"][FAST], found["times_s"][SLOW]
            took = f"{fast_s:.1f} s on the {FAST} and {slow_s:.1f} s on the {SLOW}"
            print(f"  Shunter has learned that {found['script']} takes {took}.", flush=True)


def describe(name: str, jobs: list[Job]) -> float:
    kinds = [job["kind"] for job in jobs if job["taken_for"]["script"] == "pretrain.sh"]
    mean_s = mean(job["end_s"] - job["submit_s"] for job in jobs)
    share = f"{kinds.count(FAST)} of {len(kinds)} runs of pretrain.sh got the {FAST}"
    print(f"  {name:<13} {share}, and a job ended after {mean_s:.1f} s on average.")
    return mean_s


def main() -> None:
    print(f"A lab has one {FAST} and one {SLOW}, both pretended here.")
    print(f"Its users submit {' and '.join(SCRIPTS)} {PAIRS} times each, and say nothing of them.")
    print("The same jobs go to a plain fair-share queue and to Shunter. This takes 40 seconds.\n")
    with service("fairshare") as plain, service("shunter") as shunter:
        ids, told = {plain: list[str](), shunter: list[str]()}, set[str]()
        for seed in range(PAIRS):
            # Each script comes first half of the time.
            for script in SCRIPTS[:: -1 if seed % 2 else 1]:
                for client, own in ids.items():
                    command = ["sh", script, "--seed", str(seed)]
                    own.append(client.submit(command, workdir=Path(__file__).parent)["id"])
            time.sleep(GAP_S)
            tell_what_is_learned(shunter, ids[shunter], told)
        plain_jobs, our_jobs = ([*map(client.wait, own)] for client, own in ids.items())
    if failed := [job["error"] for job in plain_jobs + our_jobs if job["exit_code"]]:
        sys.exit(f"A job failed: {failed[0]}")
    print()
    plain_s, our_s = describe("Plain queue:", plain_jobs), describe("Shunter:", our_jobs)
    change = f"{abs(1 - our_s / plain_s):.0%} {'sooner' if our_s < plain_s else 'later'}"
    print(f"\nUnder Shunter, jobs ended {change}. That was measured just now.")


if __name__ == "__main__":
    main()
