"""A task of a grid is taken for what the same command would be by itself."""

import pytest

from shunter.formats.jobs.grid import filled
from shunter.formats.jobs.sources import recognise_files


@pytest.mark.parametrize(
    ("line", "value"),
    [
        ("python train.py --lr {x}", "0.1"),
        ("python train.py --batch-size {x} --seed 3", "64"),
        ("python train.py --epochs={x}", "7"),
        ("python train.py --max_steps {x}", "500"),
        ("python train.py --model {x}", "meta-llama/Llama-3.1-8B"),
        ("python train.py model={x} data.dir=d/{x}", "resnet50"),
        ("python train.py {x}", "configs/big.yaml"),
        ("python train.py {x}", "42"),
    ],
)
def test_a_task_is_recognised_as_a_separate_job_would_be(tmp_path, line, value):
    (tmp_path / "train.py").write_text("epochs = 3\n")

    def recognised(text):
        return recognise_files({"workdir": str(tmp_path), "command": text.split()})

    values = {"x": value}
    assert recognised(line).with_values(values) == recognised(filled(line, values))
