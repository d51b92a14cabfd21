"""ElasticFlow's iterations a second, by global batch size and GPUs. A file is one model."""

from shunter.formats.references.cells import NO_SPEED, measured, origin_of, stem
from shunter.formats.text.headers import column_key
from shunter.formats.text.table import Table, number_column
from shunter.formats.text.values import parse_positive_count
from shunter.model.references import Measurement, References, Shape

_BATCH = "global_batch_size"
_KIND = "a100"
_DEVICES_A_NODE = 8


def read(table: Table) -> References:
    found, model = References(), stem(table.source)
    origin = origin_of("ElasticFlow", table.source)
    names = [name for name in table.names if column_key(name) not in ("", column_key(_BATCH))]
    if not names or not all(name[0].isdigit() for name in names):
        raise table.header_error(f"the header needs GPU counts beside {_BATCH}, and nothing else")
    with table.blaming(table.header_line):
        counts = list(map(parse_positive_count, names))
    columns = [number_column(_BATCH, parse_positive_count), *map(measured, names)]
    for _, (batch_size, *speeds) in table.rows(columns):
        for devices, steps_per_s in zip(counts, speeds, strict=True):
            if not steps_per_s:
                found.skipped[NO_SPEED] += 1
            elif batch_size < devices:
                found.skipped["there are more devices than samples in a batch"] += 1
            else:
                shape = Shape(_KIND, batch_size // devices, devices, -(-devices // _DEVICES_A_NODE))
                speed = steps_per_s * batch_size
                found.measurements.append(Measurement(model, shape, speed, origin=origin))
    return found
