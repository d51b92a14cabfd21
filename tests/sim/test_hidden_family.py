"""The hidden-truth test on the measured tables, which are both the truth and the references."""

from functools import partial

import pytest

from shunter.formats.references.built_in import built_in_references
from shunter.formats.references.merging import merge
from shunter.formats.references.profiles import read_profiles
from shunter.formats.traces.reader import read_trace
from shunter.model.references import References, family
from shunter.model.speeds import SpeedTable
from shunter.policy.registry import POLICIES
from tests.builders import simulation, transcript
from tests.data import data_path

FACTORS = {"k80": 9.0, "p100": 1.0, "v100": 0.2}


@pytest.fixture(scope="module")
def worlds():
    """Gavel's ResNet jobs as measured, and with their speeds on the kinds turned upside down."""
    speeds, named = read_profiles([data_path("gavel/simulation_throughputs.json.gz")])
    rows = read_trace(data_path("gavel/msr/ed69ec.trace")).rows
    rows = [row._replace(submit_s=0) for row in rows if family(row.model) == "resnet"][:8]

    def factor(model, kind):
        return FACTORS[kind] if family(model) == "resnet" else 1.0

    alone = {key: speed * factor(key.model, key.kind) for key, speed in speeds.alone.items()}
    measurements = [
        row._replace(samples_per_s=row.samples_per_s * factor(row.model, row.shape.kind))
        for row in named.measurements
    ]
    changed = SpeedTable(alone, speeds.paired), References({}, {}, measurements, named.pairs)
    return rows, [(speeds, named), changed]


@pytest.mark.parametrize("name", POLICIES)
def test_only_an_oracle_acts_on_a_familys_speeds_before_observing_them(worlds, name):
    rows, tables = worlds
    runs = [
        simulation(
            rows,
            "k80=1x2,p100=1x2,v100=1x2",
            name,
            speeds=speeds,
            references=partial(merge, built_in_references(), named),
        )
        for speeds, named in tables
    ]
    one, other = next(p for p in zip(*map(transcript, runs), strict=False) if p[0] != p[1])
    assert (one[0] == other[0]) == POLICIES[name].needs_oracle
