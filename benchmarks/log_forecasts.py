"""The corpus's scripts, computing on a CPU under a real service, each in its first run.

The forecast is the one that `shunter why` gave when a tenth of the job's time had passed.
"""

import time

from benchmarks.harness import table
from tests.api.served import serving
from tests.corpus.record import command_of

SCRIPTS = {
    "Hugging Face's Trainer": "trainer",
    "Lightning, with its default bar": "lightning_fit",
    "Lightning, with tqdm": "lightning_fit.tqdm",
    "tqdm over steps": "tqdm_steps",
    "tqdm for each epoch": "tqdm_epoch_label",
}
SCALE = 10
"""So that a tenth of the run outlasts the imports."""


def report() -> str:
    rows = []
    for label, name in SCRIPTS.items():
        with serving(cluster="gpu=1x1") as served:
            env = {"CORPUS_SCALE": str(SCALE), "OMP_NUM_THREADS": "1"}
            job = served.client.submit(command_of(name), workdir=served.folder, extra_env=env)["id"]
            ends_s = {}
            while (status := served.client.status(job))["exit_code"] is None:
                forecast = served.client.why(job)["forecast"]
                ends_s[time.time()] = (
                    forecast and forecast["finish"] and forecast["finish"]["likely_s"]
                )
                time.sleep(1)
        assert status["exit_code"] == 0, status["error"]
        took_s, errors = status["end_s"] - status["start_s"], []
        for part in (0.1, 0.5):
            asked_s = max(each for each in ends_s if each <= status["start_s"] + part * took_s)
            errors.append(f"{(ends_s[asked_s] - status['end_s']) / took_s:+.1%}")
        rows.append([label, took_s, *errors])
    return table(["Script", "It took, s", "Error after a tenth", "After a half"], rows)


if __name__ == "__main__":
    print(report())
