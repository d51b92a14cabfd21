"""What a newcomer sees first."""

import os
import subprocess
import sys

import pytest

from shunter.report.tables import readable_times


@pytest.mark.parametrize(
    ("words", "first", "rare"),
    [
        ([], "submit", "interleave"),
        (["serve"], "--max-time", "--routing"),
        (["submit"], "--gpus", "--comm-ms"),
    ],
)
def test_help_has_a_labs_needs_first_and_no_python_types(words, first, rare):
    command, env = [sys.executable, "-m", "shunter", *words, "--help"], {"COLUMNS": "150"}
    text = subprocess.check_output(command, env=os.environ | env, text=True)
    before, after = text.split("Network and research")
    assert (first in before, rare in before, rare in after) == (True, False, True)
    assert "<bool>" not in text and "<list" not in text


def test_times_that_are_compared_have_one_unit():
    assert readable_times([7920, 6198]) == ["2.2 h", "1.7 h"]
    assert readable_times([7920, 90, 0]) == ["132.0 min", "1.5 min", "0.0 min"]
