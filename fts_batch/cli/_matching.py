"""``fts-batch match`` and ``duplicates``."""

from typing import Any

import click
import pandas as pd
import pyarrow as pa

import fts_batch as fts
from fts_batch._tables import is_strings
from fts_batch.cli import _options
from fts_batch.cli._streams import emit, naming, require_new, whole
from fts_batch.cli._values import as_text, as_type
from fts_batch.io import Batch, ReadOptions, Wanted, output_format, read_batches, stacked
from fts_batch.matching import TRIGRAMS

_on = click.option("--on", required=True, callback=_options.names_or_weights, help="Such as name, or name=2,street=1.")
_within = click.option("--within", callback=_options.name_list, help="Columns whose values a pair must share.")


@click.command()
@click.argument("left")
@click.argument("right")
@_on
@click.option("--id", "id_column", help="The column of ids in both. By default, rows are numbered from 1.")
@click.option("-k", type=click.IntRange(1), default=1, show_default=True, help="Matches for each row of LEFT.")
@click.option("--min-score", type=float, default=0.0, show_default=True, help="The lowest cosine, from 0 to 1.")
@click.option("--one-to-one", is_flag=True, help="Use each row at most once.")
@_within
@_options.out
@_options.analyzer
@_options.reading
@_options.running
def match(
    left: str,
    right: str,
    id_column: str | None,
    k: int,
    one_to_one: bool,
    out: str | None,
    reading: ReadOptions,
    **options: Any,
) -> None:
    """Find the rows of RIGHT whose text nearly matches each row of LEFT. Writes the pairs side by side."""
    output_format(out, is_run=False)
    arguments = _arguments(options)
    sides = {"left": _read(left, arguments, reading, id_column), "right": _read(right, arguments, reading, id_column)}
    (ours, _), (theirs, _) = sides.values()
    for name in arguments["within"] or ():  # Where only one table is typed, the other's text takes that type.
        if is_strings(ours[name]):
            ours[name] = as_type(ours[name], pa.array(theirs[name]).type, left)
        elif is_strings(theirs[name]):
            theirs[name] = as_type(theirs[name], pa.array(ours[name]).type, right)
    found = fts.match(
        ours.reset_index(drop=True), theirs.reset_index(drop=True), k=k, one_to_one=one_to_one, **arguments
    )
    columns = {name: pa.array(values) for name, values in found.items()}
    tables = {side: (whole(batches).take(columns[side]), batches[0].found) for side, (_, batches) in sides.items()}
    for side, (table, names) in tables.items():
        columns[side] = table[names[id_column]] if id_column else pa.array(found[side] + 1)
    for name in arguments["on"]:
        columns |= {f"{side}_{name}": table[names[name]] for side, (table, names) in tables.items()}
    emit([pa.table(columns)], out)


@click.command()
@click.argument("rows", metavar="FILE")
@_on
@click.option("--min-score", type=float, default=0.8, show_default=True, help="The cosine that links two rows.")
@_within
@click.option("--name", default="group", show_default=True, help="The new column's name.")
@_options.out
@_options.analyzer
@_options.reading
@_options.running
def duplicates(rows: str, name: str, out: str | None, reading: ReadOptions, **options: Any) -> None:
    """Write the rows of FILE with a group number, which rows share if their text nearly matches."""
    output_format(out, is_run=False)
    arguments = _arguments(options)
    frame, batches = _read(rows, arguments, reading)
    require_new(batches[0], [name], "Call the new one otherwise with --name.")
    with naming(rows):
        groups = fts.duplicates(frame, **arguments)
    emit([whole(batches).append_column(name, pa.array(groups.to_numpy()))], out)


def _arguments(options: dict[str, Any]) -> dict[str, Any]:
    """Analyzer flags change the trigram analyzer, so that --strip-html does not also turn to whole words."""
    arguments = {name: options.pop(name) for name in ("on", "min_score", "within", "n_jobs", "progress")}
    if not arguments["on"]:
        raise click.UsageError("--on must name a column.")
    if flags := {str(option.name): options[str(option.name)] for option in _options.typed(options)}:
        flags = TRIGRAMS | flags
        flags["ngrams"] = flags["ngrams"] or None
        arguments["analyzer"] = fts.Analyzer(**flags)
    return arguments


def _read(
    source: str, arguments: dict[str, Any], reading: ReadOptions, id_column: str | None = None
) -> tuple[pd.DataFrame, list[Batch]]:
    options = {"--id": [id_column] if id_column else [], "--within": arguments["within"] or [], "--on": arguments["on"]}
    wanted = {name: Wanted([name], option) for option, names in options.items() for name in names}
    batches = list(read_batches(source, wanted, reading))
    frame = stacked([batch.frame() for batch in batches])
    return frame.assign(**{name: as_text(frame[name]) for name in arguments["on"]}), batches
