"""The cpu-vs-gpu logs: seconds an epoch. A file is one model, and its folder the device."""

from statistics import median

from shunter.formats.references.cells import NO_SPEED, measured, origin_of, stem
from shunter.formats.text.table import Column, Table
from shunter.model.references import Measurement, References, Shape

# The logs do not say how long an epoch is. These are the Keras examples' samples and batch sizes.
_EPOCHS = {
    "cifar10_cnn": (50_000, 32),
    "imdb_bidirectional_lstm": (25_000, 32),
    "imdb_fasttext": (25_000, 32),
    "lstm_text_generation": (200_285, 128),
    "mnist_cnn": (60_000, 128),
    "mnist_mlp": (60_000, 128),
}
_KINDS = {"gpu": "k80"}
"""The one GPU that Google Compute Engine offered at the time."""


def read(table: Table) -> References:
    found, origin = References(), origin_of("cpu-vs-gpu", table.source, 1)
    epochs_s = [row[1] for _, row in table.rows([Column("epoch"), measured("elapsed")])]
    found.skipped[NO_SPEED] += epochs_s.count(None)
    if any(epochs_s):
        model = stem(table.source).removesuffix("_tensorflow")
        # Counted in epochs, an unknown model still shows how the kinds compare.
        samples, batch_size = _EPOCHS.get(model, (1, None))
        if not batch_size:
            origin = origin.replace(":", ", an epoch as one sample:", 1)
        folder = table.source.absolute().parent.name.lower()
        shape = Shape(_KINDS.get(folder, folder), batch_size)
        speed = samples / median(filter(None, epochs_s))
        found.measurements.append(Measurement(model, shape, speed, origin=origin, software="keras"))
    return found
