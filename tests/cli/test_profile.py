import json
import sys

import pytest

from shunter.cli.app import main
from shunter.formats.references import database
from tests.pytorch import needs_torch

pytestmark = needs_torch

NETS = """
import argparse
import torch
from torch import nn

argparse.ArgumentParser().parse_args()
print("noise")
ready_made = nn.Linear(4, 3)

def small(): return nn.Linear(4, 3)
def with_example(): return nn.Bilinear(4, 2, 3), (torch.randn(5, 4), torch.randn(5, 2))
def frozen(): return small().requires_grad_(False)
def raises(): raise ValueError("no checkpoint")
def exits(): raise SystemExit(3)
def not_a_model(): return 7
def no_tensor(): return small(), "text"
"""


@pytest.fixture
def profile(monkeypatch, capsys, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SHUNTER_PROFILES", str(tmp_path / "profiles"))
    monkeypatch.setattr(sys, "path", sys.path.copy())
    (tmp_path / "nets.py").write_text(NETS)
    (tmp_path / "broken.py").write_text("def (")

    def call(arguments):
        monkeypatch.setattr(sys, "argv", ["shunter", "profile", "--seconds=0", *arguments.split()])
        with pytest.raises(SystemExit) as exit:
            main()
        return exit.value.code, *capsys.readouterr()

    yield call
    sys.modules.pop("nets", None)


def test_results_are_printed_as_json_and_saved(profile, tmp_path):
    status, out, _ = profile(
        "nets.py:small --input 4 --batch-size 2 --batch-size 16 --device cpu --name mine --json"
    )
    report, saved = json.loads(out), database.load(tmp_path / "profiles")
    assert (status, report["model"], report["characteristics"]["parameters"]) == (0, "mine", 15)
    assert [row["shape"]["batch_size"] for row in report["measurements"]] == [2, 16]
    assert saved.models["mine"]._asdict() == report["characteristics"]
    assert [row.samples_per_s for row in saved.measurements] == [
        row["samples_per_s"] for row in report["measurements"]
    ]


def test_a_module_may_give_its_own_examples(profile, tmp_path):
    status, out, _ = profile("nets:with_example --no-measure --database other")
    saved = database.load(tmp_path / "other")
    assert (status, saved.models["nets.with_example"].input_size, saved.measurements) == (0, 6, [])
    assert "unknown" in out
    assert not (tmp_path / "profiles").exists()


def test_a_built_in_architecture_is_timed_without_saving(profile, tmp_path):
    status, out, _ = profile("DQN --no-save --device cpu")
    assert status == 0
    assert "1,687,206" in out
    assert "cpu, batch 8: " in out
    assert not (tmp_path / "profiles").exists()


def test_running_out_of_memory_is_a_result(profile, tmp_path):
    status, out, _ = profile("dqn --batch-size 1000000000 --device cpu")
    assert (status, list(database.load(tmp_path / "profiles").models)) == (0, ["dqn"])
    assert "out of memory" in out


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("resnet5", "no built-in architecture 'resnet5'"),
        ("resnet50 --input 3x8x8", "leave out --input"),
        ("nets.py:", "neither module:function nor file.py:function"),
        ("absent.py:small", "absent.py: there is no such file"),
        ("absent:small", "cannot import absent: ModuleNotFoundError"),
        ("broken.py:small", "cannot import broken.py: SyntaxError"),
        ("nets.py:absent", "cannot find 'absent' in nets.py"),
        ("nets.py:ready_made --input 4", "not a function or class"),
        ("nets.py:raises", "cannot build nets.raises: ValueError: no checkpoint"),
        ("nets.py:exits", "SystemExit: 3"),
        ("nets.py:not_a_model", "returns int"),
        ("nets.py:no_tensor", "no tensor"),
        ("nets.py:small", "needs the shape of a sample"),
        ("nets.py:small --input 5", "fails on samples of 5:float32"),
        ("nets.py:small --input 4x0", "not the shape of a sample"),
        ("nets.py:small --input 4:text", "no input type 'text'"),
        ("nets.py:frozen --input 4", "no training step ran"),
        ("dqn --device cuda:99", "no device 'cuda:99'"),
        ("dqn --name=", "--name is blank"),
    ],
)
def test_mistakes_get_a_message_and_save_nothing(profile, tmp_path, arguments, message):
    status, _, err = profile(arguments)
    assert status == 2
    assert message in err
    assert not (tmp_path / "profiles").exists()


def test_without_pytorch_the_extra_is_named(profile, monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    status, _, err = profile("resnet50")
    assert status == 2
    assert 'pip install ".[torch]"' in err
