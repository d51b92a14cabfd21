from dataclasses import replace

import pytest

from shunter.estimate.similar.evaluation import accuracy, predict_left_out
from shunter.estimate.similar.model import Similarity
from shunter.formats.references.built_in import built_in_references
from shunter.formats.references.merging import merge
from shunter.formats.references.tables import read_references
from shunter.model.references import Measurement, References, Shape, family
from tests.data import data_path
from tests.estimate.fleet import SHEETS, fleet


def test_it_is_the_schedulers_estimator_that_is_evaluated():
    similarity = Similarity(fleet(), hide_own_family=True)
    for each in predict_left_out(fleet()):
        assert each.unseen == similarity.speed(each.row.model, each.row.shape)


def test_a_rows_own_speed_reaches_no_prediction_of_it():
    changed = fleet()
    changed.measurements[0] = changed.measurements[0]._replace(samples_per_s=1.0)
    assert predict_left_out(changed)[0][1:] == predict_left_out(fleet())[0][1:]


def test_the_given_speed_is_from_another_gpu():
    rows = [
        Measurement("net", Shape("v100", 8), 10, software="old"),
        Measurement("net", Shape("V100M32", 8), 10, software="new"),
        Measurement("net", Shape("cpu", 8), 1),
    ]
    predictions = predict_left_out(References(devices=SHEETS, measurements=rows))
    assert [bool(each.given_one) for each in predictions] == [False, False, True]
    assert accuracy(predictions[:2]).median_error_given_one is None


def test_errors_are_relative_to_the_truth():
    each = predict_left_out(fleet())[0]
    off = each._replace(
        unseen=each.unseen._replace(value=each.row.samples_per_s * 1.25, spread=0.2)
    )
    found = accuracy([off])
    assert found.median_error == pytest.approx(0.25)
    assert (found.within_one_spread, found.within_two_spreads) == (0, 1)


def test_gavel_beats_the_nearest_neighbour():
    described = replace(built_in_references(), measurements=[])
    found = accuracy(predict_left_out(merge(described, read_references([data_path("gavel")]))))
    assert found.median_error < 0.4 < found.nearest_neighbour_median_error
    assert found.within_two_spreads > 0.85


def test_a_sample_of_timms_families():
    """The benchmark has all of them."""
    references = merge(built_in_references(), read_references([data_path("timm")]))
    similarity = Similarity(references, hide_own_family=True)
    chosen = sorted({family(row.model) for row in references.measurements})[::12]
    errors = sorted(
        abs(estimate.value / row.samples_per_s - 1)
        for row in references.measurements
        if family(row.model) in chosen
        for estimate in [
            similarity.speed(row.model, row.shape, training=row.training, software=row.software)
        ]
    )
    assert errors[len(errors) // 2] < 0.2
