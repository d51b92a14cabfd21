"""Rewrites a built-in data file: `python -m benchmarks.built_in models|measurements`."""

import json
import sys
from collections.abc import Mapping

from shunter.formats.references.built_in import DATA
from shunter.model.references import Characteristics, Measurement
from shunter.profiler.architectures.catalogue import ARCHITECTURES
from shunter.profiler.count import count
from shunter.profiler.devices import choose_devices
from shunter.profiler.measure import measure
from shunter.profiler.subject import Subject

# Networks of every sort, at batch sizes that one core gets through in seconds.
_BATCH_SIZES = {
    "ResNet-18": (16, 64),
    "ResNet-50": (8,),
    "shufflenet_v2_x1_0": (16,),
    "Transformer": (16,),
    "bert": (2,),
    "LM": (20,),
    "Recommendation": (512,),
    "ncf": (256, 4096),
    "dqn": (128,),
}
_SECONDS = 3


def count_all(subjects: Mapping[str, Subject]) -> dict[str, Characteristics]:
    # Names for one network share its description, and one count serves them all.
    distinct = {subject.description: subject for subject in subjects.values()}
    counts = {description: count(subject) for description, subject in distinct.items()}
    return {name: counts[subject.description] for name, subject in subjects.items()}


def _models() -> str:
    counts = count_all(ARCHITECTURES).items()
    lines = [f"  {json.dumps(name)}: {json.dumps(counted._asdict())}" for name, counted in counts]
    return "{\n" + ",\n".join(lines) + "\n}"


def _measurements() -> str:
    (cpu,) = choose_devices(["cpu"])
    lines = []
    for name, batch_sizes in _BATCH_SIZES.items():
        subject = ARCHITECTURES[name]
        for row in measure(subject, count(subject), cpu, batch_sizes, _SECONDS):
            if not isinstance(row, Measurement):
                sys.exit(f"{name}: {row.cause}")
            speed = float(f"{row.samples_per_s:.3g}")
            fields = row._asdict() | {"shape": row.shape._asdict(), "samples_per_s": speed}
            lines.append(f"  {json.dumps(fields)}")
    return "[\n" + ",\n".join(lines) + "\n]"


def main() -> None:
    match sys.argv[1:]:
        case ["models"]:
            (DATA / "models.json").write_text(_models() + "\n", encoding="utf-8")
        case ["measurements"]:
            (DATA / "measurements.json").write_text(_measurements() + "\n", encoding="utf-8")
        case _:
            sys.exit(__doc__)


if __name__ == "__main__":
    main()
