"""`shunter profiles`: the user's reference database."""

from pathlib import Path
from typing import Annotated

import typer

from shunter.cli.options import AsJson, DatabaseOption, print_json
from shunter.estimate.similar.names import name_key, without_variant
from shunter.formats.references import export
from shunter.formats.references.built_in import built_in_references
from shunter.formats.references.database import add, default_path, is_database, load
from shunter.formats.references.merging import merge
from shunter.formats.references.records import records_of
from shunter.model.errors import InputError
from shunter.model.references import References
from shunter.model.spelling import closest
from shunter.report import references as report
from shunter.report.tables import show

profiles = typer.Typer(help="Keep measured speeds of models as references.", no_args_is_help=True)


TablesArgument = Annotated[
    list[Path],
    typer.Argument(help="Tables or folders: Gavel, Pollux, timm, Zeus, ElasticFlow, cpu-vs-gpu."),
]
BuiltInOption = Annotated[bool, typer.Option(help="Include the references that come with Shunter.")]


@profiles.command("import")
def import_tables(
    paths: TablesArgument, database: DatabaseOption = None, as_json: AsJson = False
) -> None:
    """Add published tables, an exported file or another database. All or nothing."""
    from shunter.formats.references.tables import read_references

    found, path = read_references(paths), database or default_path()
    add(path, found)
    if as_json:
        print_json({"database": str(path), **report.contents(found), "skipped": found.skipped})
    else:
        show(f"Imported into {path}", report.contents_line(found), *report.skipped_lines(found))


@profiles.command("list")
def list_models(
    built_in: BuiltInOption = True, database: DatabaseOption = None, as_json: AsJson = False
) -> None:
    """List the models that have references."""
    found = stored_references(database, built_in)
    if as_json:
        print_json({"models": report.listing(found), "datasheets": list(found.devices)})
    else:
        show(report.listing_table(report.listing(found)), report.contents_line(found))


@profiles.command("show")
def show_model(
    name: Annotated[str, typer.Argument(help="A model, or a kind for its datasheet.")],
    database: DatabaseOption = None,
    as_json: AsJson = False,
) -> None:
    """Show every number that is stored for a model, with its origin."""
    records = list(records_of(stored_references(database, built_in=True)))
    subjects = [record.get("model") or record["kind"] for record in records]
    shown = [
        record
        for record, subject in zip(records, subjects, strict=True)
        if name_key(name) in (name_key(subject), name_key(without_variant(subject)))
    ]
    if not shown:
        like = closest(name, {subject.lower() for subject in subjects})
        hint = f"did you mean {like!r}?" if like else "see `shunter profiles list`"
        raise InputError(f"there is no reference for {name!r}; {hint}")
    if as_json:
        print_json({"records": shown})
    else:
        show(*report.record_tables(shown))


@profiles.command("export")
def export_table(
    out: Annotated[Path, typer.Argument(help="The CSV file to write.")],
    built_in: BuiltInOption = False,
    database: DatabaseOption = None,
    as_json: AsJson = False,
) -> None:
    """Write the database as one CSV file, which `import` reads back."""
    if is_database(out):
        raise InputError("this is a database; name a CSV file to write", out)
    found = stored_references(database, built_in)
    export.write(found, out)
    if as_json:
        print_json({"file": str(out), **report.contents(found)})
    else:
        show(f"Exported to {out}", report.contents_line(found))


def stored_references(database: Path | None, built_in: bool) -> References:
    if database and not database.exists():
        raise InputError("no such database", database)
    own = load(database or default_path())
    return merge(built_in_references(), own) if built_in else own
