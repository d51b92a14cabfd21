import pytest

from benchmarks.built_in import count_all
from shunter.formats.references.built_in import built_in_references
from shunter.profiler.architectures.catalogue import ARCHITECTURES
from shunter.profiler.inputs import Input

BUILT_IN = built_in_references().models


@pytest.mark.slow
def test_the_data_file_is_what_the_profiler_counts():
    # Stepping through 400 frames of speech is slow, and the work is in proportion to them.
    short_clip = ARCHITECTURES["deepspeech2"]._replace(inputs=[Input((1, 161, 8))])
    counts = count_all(ARCHITECTURES | {"deepspeech2": short_clip})
    short = counts["deepspeech2"]
    counts["deepspeech2"] = short._replace(
        multiply_adds=50 * short.multiply_adds,
        activations=50 * short.activations,
        input_size=50 * short.input_size,
        origin=short.origin.replace("x8:", "x400:"),
    )
    assert counts == BUILT_IN, "run: python -m benchmarks.built_in models"


@pytest.mark.parametrize(
    ("name", "published"),
    [
        ("resnet18", (11.69e6, 1.82e9, 2.48e6)),
        ("vgg16", (138.36e6, 15.47e9, 13.56e6)),
        ("vgg19", (143.67e6, 19.63e9, 14.86e6)),
    ],
)
def test_figures_agree_with_timm(name, published):
    assert BUILT_IN[name][:3] == pytest.approx(published, rel=0.005)
