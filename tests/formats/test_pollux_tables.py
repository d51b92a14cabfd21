import pytest

from shunter.formats.references.pollux import read_curve
from shunter.model.errors import InputError


@pytest.mark.parametrize(
    ("row", "cause"),
    [("12,4,0.5,0.6", "sync_time is part of step_time"), ("10,4,1,0", "one digit a node")],
)
def test_an_impossible_timing_names_the_line(save, row, cause):
    path = save(f"placement,local_bsz,step_time,sync_time\n{row}\n", "placements.csv")
    with pytest.raises(InputError, match=f"line 2: .*{cause}"):
        read_curve(path.parent)
