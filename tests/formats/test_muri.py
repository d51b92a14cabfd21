import pytest

from shunter.formats.traces.reader import read_trace
from shunter.model.errors import InputError
from shunter.model.trace import TraceRow
from shunter.model.traffic import Phase, Traffic

HEADER = (
    "job_id,num_gpu,submit_time,iterations,model_name,batch_size,duration,interval,"
    "iteration_time,resource_time_0,resource_time_1,resource_time_2,priority\r\n"
)


def test_times_are_milliseconds_and_steps_must_agree_with_them(save):
    rows = "7,4,1500,100,net,16,20100,9,200,80,70,60,1\r\n8,1,3000,1,net,16,390,9,200,80,70,0,0\r\n"
    trace = read_trace(save(HEADER + rows))
    traffic = Traffic(200, (Phase(140, 60),))
    assert trace.format == "muri"
    assert trace.rows == [
        TraceRow("7", 1.5, 4, 20.1, model="net", batch_size=16, steps=100, traffic=traffic),
        TraceRow("8", 3, 1, 0.39, model="net", batch_size=16),
    ]


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("7,4,0,1,net,16,200,9,200,80,70,201,1", "resource_time_2: .* longer than the iteration"),
        ("7,4,1e15,1,net,16,200,9,200,80,70,60,1", "submit_time: .* above the limit"),
    ],
)
def test_a_bad_row_names_the_line_and_cause(save, row, cause):
    with pytest.raises(InputError, match=f"line 2: {cause}"):
        read_trace(save(HEADER + row))
