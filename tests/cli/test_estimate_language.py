"""`shunter estimate` for language models."""

import json

import pytest

from tests.model.test_language_models import LLAMA
from tests.pytorch import needs_torch

MODEL = f"""
import torch, transformers
def build():
    config = transformers.LlamaConfig(**{LLAMA!r}, use_cache=False)
    tokens = torch.ones(1, 4096, dtype=torch.long)
    return transformers.LlamaForCausalLM(config), dict(input_ids=tokens, attention_mask=tokens)
"""


@pytest.fixture
def estimate(shunter):
    def answer(model, *flags, kinds=("h100",)):
        code, out, err = shunter(
            "estimate", model, *flags, "--json", *(f"--kind={it}" for it in kinds)
        )
        assert not code, err
        return json.loads(out)

    return answer


@pytest.fixture
def tokens(estimate):
    def answer(model, *flags, kind="h100"):
        return estimate(model, *flags, kinds=[kind])["tokens_per_s"][kind]["value"]

    return answer


def test_the_size_in_a_name_counts_and_so_does_the_gpu(tokens):
    assert 2 < tokens("qwen2.5-7b") / tokens("qwen2.5-7b", kind="l40s") < 4.5
    assert 7 < tokens("qwen2.5-7b") / tokens("qwen2.5-72b") < 12
    kinds = "b200", "h200", "gh200", "h800", "a100", "rtx3090", "t4"
    speeds = [tokens("llama-3-8b", kind=kind) for kind in kinds]
    assert speeds == sorted(speeds, reverse=True)
    assert tokens("llama-3-8b", kind="mi300x") > tokens("llama-3-8b", kind="a100")


def test_how_it_is_trained_counts_for_speed_and_memory(estimate, tokens):
    def relative(*flags):
        plain, own = (estimate("llama-3-8b", "--gpus=8", *each) for each in ((), flags))
        speeds = [each["tokens_per_s"]["h100"]["value"] for each in (own, plain)]
        return speeds[0] / speeds[1], own["memory_mib"]["value"] / plain["memory_mib"]["value"]

    for flags, speeds, memory in [
        (["--checkpointing"], (0.7, 0.8), (0.3, 0.6)),
        (["--lora"], (1.2, 1.5), (0.6, 0.9)),
        (["--precision=fp8"], (1.15, 1.6), (1, 1)),
        (["--precision=fp32"], (0.07, 0.15), (1.4, 2)),
        (["--sequence-length=32768"], (0.4, 0.7), (2.5, 4)),
        (["--sharding=ddp"], (0.9, 1.05), (2, 3)),
    ]:
        speed, size = relative(*flags)
        assert speeds[0] <= speed <= speeds[1] and memory[0] <= size <= memory[1], flags
    assert tokens("llama-3-8b@4096-lora") == tokens("llama-3-8b", "--lora", "--seq-len=4096")


def test_one_gpu_a_node_needs_no_link_within_it(tokens):
    flags = "llama-3-8b", "--gpus=8", "--nodes=8"
    assert tokens(*flags, kind="gh200") >= tokens(*flags) < 0.8 * tokens("llama-3-8b", "--gpus=8")


def test_a_sites_own_records_count_for_variants_and_for_links(estimate, tokens, shunter, tmp_path):
    (table := tmp_path / "own.csv").write_text(
        "record,model,kind,batch_size,samples_per_s,fp32_tflops,tensor_tflops,bandwidth_gb_s,memory_mib,link_gb_s\n"
        "speed,resnet50,a100,32,3000\nspeed,resnet50,v100,32,700\n"
        "device,,h100,,,67,989.5,3350,81920\ndevice,,next,,,67,989.5,3350,81920,450\n"
    )
    before = tokens("llama-3-8b", "--gpus=8")
    assert not shunter("profiles", "import", table)[0]
    assert [tokens("llama-3-8b", "--gpus=8", kind=kind) for kind in ("h100", "next")] == [
        before
    ] * 2
    assert (
        3000
        < estimate("resnet50", kinds=["a100-80gb"])["samples_per_s"]["a100-80gb"]["value"]
        < 3900
    )


def test_a_small_model_may_be_asked_about_by_its_sequences(tokens):
    assert tokens("openai-community/gpt2", "--seq-len=512") == tokens("gpt2@512") > 100_000


def test_experts_take_the_memory_of_all_and_the_time_of_few(estimate):
    experts, dense = (estimate(name, "--gpus=8") for name in ("qwen3-30b-a3b", "qwen3-32b"))
    assert experts["memory_mib"]["value"] > 30e9 * 16 / 8 / 2**20
    assert experts["tokens_per_s"]["h100"]["value"] > 3 * dense["tokens_per_s"]["h100"]["value"]


def test_it_says_whether_the_model_fits_and_gives_a_speed_either_way(estimate):
    kinds = "rtx4090", "h100", "mystery"
    full, lora = (
        estimate("llama-3-8b", "--batch-size=1", *it, kinds=kinds) for it in ((), ["--lora"])
    )
    assert list(full["fits"].values()) == [False, False, None]
    assert lora["fits"]["h100"] and full["tokens_per_s"]["rtx4090"]["value"] > 1000


def test_an_unknown_gpu_or_model_is_named_as_such_and_is_not_taken_for_slow(shunter, estimate):
    found = estimate("llama-3-8b", kinds=["mystery", "v100"])
    unknown, old = found["tokens_per_s"].values()
    assert found["without_datasheet"] == ["mystery"]
    assert unknown["spread"] >= 1 and unknown["value"] > old["value"]
    assert "no datasheet" in shunter("estimate", "llama-3-8b", "--kind=mystery")[1]
    assert "is unknown" in shunter("estimate", "mymodel", "--kind=h100")[1]
    assert "not known to be a language model" in shunter("estimate", "resnet50", "--lora")[2]


def test_a_config_or_its_folder_names_the_model(tokens, tmp_path):
    (tmp_path / "config.json").write_text(json.dumps(LLAMA), encoding="utf-8-sig")
    assert tokens(tmp_path) == tokens(tmp_path / "config.json")
    assert tokens(tmp_path) == pytest.approx(tokens("llama-3-8b"), rel=0.15)


@needs_torch
@pytest.mark.slow
def test_a_profiled_llama_is_as_fast_as_torchtitan_measured_and_scales(shunter, tokens, tmp_path):
    (tmp_path / "llama.py").write_text(MODEL)
    shunter("profile", f"{tmp_path}/llama.py:build", "--no-measure", "--name=mine")
    few, many = (tokens("mine", "--batch-size=1", f"--gpus={gpus}") / gpus for gpus in (8, 64))
    assert few == pytest.approx(5762, rel=0.15) and many > 0.85 * few


@pytest.mark.parametrize(("model", "flags"), [("gpt2", ()), ("gpt2-large", ("--seq-len=1024",))])
def test_tables_in_two_precisions_are_kept_apart(estimate, tmp_path, model, flags):
    rows = [("h100", 20, "fp32")] * 3 + [
        ("a100", 7, "fp32"),
        ("a100", 50, "bf16"),
        ("a100", 50, "bf16"),
    ]
    lines = (
        f"speed,{model},{kind},{4 + at},{speed},{software}"
        for at, (kind, speed, software) in enumerate(rows)
    )
    (table := tmp_path / "speeds.csv").write_text(
        "\n".join(["record,model,kind,batch_size,samples_per_s,software", *lines])
    )

    def speeds(*more):
        found = estimate(
            model, "--batch-size=8", "--profiles", table, *flags, *more, kinds=["h100", "a100"]
        )
        return [each["value"] for each in found["samples_per_s"].values()]

    fast, slow = speeds()
    assert fast > 1.3 * slow and slow == pytest.approx(50, rel=0.15)
    assert speeds("--precision=fp32") == pytest.approx([20, 7], rel=0.2)
