"""The user's database as `shunter run` uses it: trouble there is never a reason to fail jobs."""

import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from shunter.formats.references import database
from shunter.formats.references.built_in import built_in_references
from shunter.formats.references.merging import merge
from shunter.model.errors import InputError
from shunter.model.references import References
from shunter.report.text import outliving


def consult(hardware_names: Mapping[str, str]) -> References:
    """The built-in references and the user's, under the names that this run gives its kinds."""
    references = built_in_references()
    with _warning("going on with the built-in references only"):
        references = merge(references, database.load(database.default_path()))
    renamed = {name: kind.lower() for kind, name in hardware_names.items()}
    references.measurements = [
        row._replace(shape=row.shape._replace(kind=renamed[row.shape.kind]))
        if row.shape.kind in renamed
        else row
        for row in references.measurements
    ]
    return references


def remember(measured: References) -> None:
    if measured != References():
        with _warning("this run's measurements are not kept"):
            database.add(database.default_path(), measured)


@contextmanager
def _warning(consequence: str) -> Iterator[None]:
    try:
        yield
    except (InputError, OSError, RuntimeError) as error:  # The last: there is no home folder.
        with outliving(sys.stderr):
            print(f"shunter: warning: {error}; {consequence}", file=sys.stderr)
