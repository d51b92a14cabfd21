"""Hugging Face's implementations, against published figures and the built-in architectures."""

import pytest
import torch
import transformers

from shunter.formats.references.built_in import built_in_references
from shunter.profiler.count import count
from shunter.profiler.devices import choose_devices
from shunter.profiler.inputs import Input
from shunter.profiler.measure import measure
from shunter.profiler.subject import Subject

BUILT_IN = built_in_references().models


def test_resnet_50_has_the_figures_that_timm_publishes():
    def factory():
        return transformers.ResNetForImageClassification(transformers.ResNetConfig(num_labels=1000))

    found = count(Subject("resnet", factory, [Input((3, 224, 224))], ""))
    assert found[:3] == pytest.approx((25.56e6, 4.11e9, 11.11e6), rel=0.01)
    assert found[:5] == BUILT_IN["ResNet-50"][:5]


def test_bert_base():
    def factory():
        return transformers.BertForQuestionAnswering(transformers.BertConfig())

    found = count(Subject("bert", factory, [Input((384,), "int64")], ""))
    assert found.multiply_adds == 384 * (12 * (12 * 768**2 + 2 * 384 * 768) + 768 * 2)
    assert found[:4] == pytest.approx(BUILT_IN["bert"][:4], rel=1e-4)
    assert (found.layers["attention"], found.layers["linear"]) == (12, 73)


def test_gpt2():
    def factory():
        return transformers.GPT2LMHeadModel(transformers.GPT2Config())

    found = count(Subject("gpt2", factory, [Input((1024,), "int64")], ""))
    assert found.parameters == 124_439_808
    assert found[:4] == BUILT_IN["gpt2"][:4]
    assert found.layers == {"attention": 12, "embedding": 2, "linear": 49, "normalisation": 25}


@pytest.mark.parametrize("names", [["input_ids"], ["input_ids", "attention_mask", "labels"]])
def test_a_small_gpt2_trains_with_or_without_its_own_loss(names):
    def factory():
        config = transformers.GPT2Config(n_layer=1, n_embd=16, n_head=2)
        example = dict.fromkeys(names, torch.ones(1, 6, dtype=torch.long))
        return transformers.GPT2LMHeadModel(config), example

    subject = Subject("small", factory, [], "")
    (row,) = measure(subject, count(subject), *choose_devices(["cpu"]), [3], seconds=0)
    assert row.samples_per_s > 0
