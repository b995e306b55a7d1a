"""``fts-batch match`` and ``duplicates``."""

from collections.abc import Sequence
from typing import Any

import click
import pandas as pd
import pyarrow as pa

import fts_batch as fts
from fts_batch._tables import is_strings
from fts_batch.cli import _options
from fts_batch.cli._help import command, option, under
from fts_batch.cli._matcher import chosen_matcher, learning, teach, without_formulas
from fts_batch.cli._streams import emit, naming, require_new, whole
from fts_batch.cli._values import as_stored, as_text, as_type, inferred_types
from fts_batch.io import Batch, ReadOptions, Wanted, output_format, read_batches, stacked
from fts_batch.matching import TRIGRAMS

_ON = "Text columns, as in name, or name=2,street=1."
_comparing = _options.group(
    under("Filters")("--within", callback=_options.name_list, help="Columns whose values a pair must share."),
    option("--pooled/--no-pooled", default=True, help="Read the columns as one text, or compare each with its like."),
)


@command("ours.csv theirs.csv --on name --one-to-one --min-score 0.3 --out pairs.csv")
@click.argument("left")
@click.argument("right")
@option("--on", callback=_options.names_or_weights, help=_ON)
@under("Columns")("--id", "id_column", help="The column of ids in both. By default, rows are numbered from 1.")
@option("-k", type=click.IntRange(1), default=1, show_default=True, help="Matches for each row of LEFT.")
@under("Filters")("--min-score", type=float, help="From 0 to 1.  [default: 0, or 0.25 for a learned matcher]")
@option("--one-to-one", is_flag=True, help="Use each row at most once.")
@_comparing
@_options.out
@learning
@_options.analyzer
@_options.reading
@_options.running
def match(left: str, right: str, id_column: str | None, out: str | None, reading: ReadOptions, **options: Any) -> None:
    """Find the rows of RIGHT whose text nearly matches each row of LEFT. Writes the pairs side by side."""
    output_format(out, is_run=False)
    matcher, asked = chosen_matcher(out, options), {name: options[name] for name in ("k", "one_to_one")}
    asked |= {} if options["min_score"] is None else {"min_score": options["min_score"]}
    arguments = _arguments(options if matcher is None else options | {"on": matcher.on, "within": matcher.within})
    compared = [] if matcher is None else matcher.compare
    sides = {
        side: _read(source, arguments, reading, id_column, compared)
        for side, source in (("left", left), ("right", right))
    }
    (ours, _), (theirs, _) = sides.values()
    _type_alike(list(sides.values()), arguments)
    for name in arguments["within"] or ():  # Where only one table is typed, the other's text takes that type.
        if is_strings(ours[name]):
            ours[name] = as_type(ours[name], pa.array(theirs[name]).type, left)
        elif is_strings(theirs[name]):
            theirs[name] = as_type(theirs[name], pa.array(ours[name]).type, right)
    frames = ours.reset_index(drop=True), theirs.reset_index(drop=True)
    if matcher is None:
        found = fts.match(frames[0], frames[1], **asked, **arguments)
    else:
        teach(matcher, {"left": ours, "right": theirs}, id_column, reading, options)
        n_wanted = options["suggest"]
        found = matcher.suggest(*frames, n_wanted).iloc[:, :3] if n_wanted else matcher.match(*frames, **asked)
    columns = {name: pa.array(values) for name, values in found.items()}
    tables = {side: (whole(batches).take(columns[side]), batches[0].found) for side, (_, batches) in sides.items()}
    for side, (table, names) in tables.items():
        columns[side] = table[names[id_column]] if id_column else pa.array(found[side] + 1)
    columns |= {"label": pa.nulls(len(found), pa.string())} if options["suggest"] else {}
    for name in (*arguments["on"], *compared):
        columns |= {f"{side}_{name}": table[names[name]] for side, (table, names) in tables.items()}
    is_for_a_spreadsheet = options["suggest"] and output_format(out) in ("csv", "tsv")
    emit([without_formulas(pa.table(columns)) if is_for_a_spreadsheet else pa.table(columns)], out)


@command("ours.csv --on name --out grouped.csv")
@click.argument("rows", metavar="FILE")
@option("--on", required=True, callback=_options.names_or_weights, help=_ON)
@under("Filters")("--min-score", type=float, default=0.8, show_default=True, help="The cosine that links two rows.")
@_comparing
@under("Output")("--name", default="group", show_default=True, help="The new column's name.")
@_options.out
@_options.analyzer
@_options.reading
@_options.running
def duplicates(rows: str, name: str, out: str | None, reading: ReadOptions, **options: Any) -> None:
    """Write the rows of FILE with a group number, which rows share if their text nearly matches."""
    output_format(out, is_run=False)
    arguments = _arguments(options)
    frame, batches = _read(rows, arguments, reading)
    _type_alike([(frame, batches)], arguments)
    require_new(batches[0], [name], "Call the new one otherwise with --name.")
    with naming(rows):
        groups = fts.duplicates(frame, min_score=options["min_score"], **arguments)
    emit([whole(batches).append_column(name, pa.array(groups.to_numpy()))], out)


def _type_alike(tables: list[tuple[pd.DataFrame, list[Batch]]], arguments: dict[str, Any]) -> None:
    """Where no file has types, a column of --within is read as numbers or dates if it can be, so that 10 is 10.0."""
    types = inferred_types((batch for _, batches in tables for batch in batches), but=arguments["on"])
    for name in types.keys() & set(arguments["within"] or ()):
        for frame, _ in tables:
            frame[name] = as_stored(frame[name], types[name])


def _arguments(options: dict[str, Any]) -> dict[str, Any]:
    """Analyzer flags change the trigram analyzer, so that --strip-html does not also turn to whole words."""
    arguments = {name: options[name] for name in ("on", "pooled", "within", "n_jobs", "progress")}
    if not arguments["on"]:
        raise click.UsageError("--on must name a column.")
    if flags := {str(flag.name): options[str(flag.name)] for flag in _options.typed(_options.OF_ANALYZER)}:
        flags = TRIGRAMS | flags
        flags["ngrams"] = flags["ngrams"] or None
        arguments["analyzer"] = fts.Analyzer(**flags)
    return arguments


def _read(
    source: str,
    arguments: dict[str, Any],
    reading: ReadOptions,
    id_column: str | None = None,
    compared: Sequence[str] = (),
) -> tuple[pd.DataFrame, list[Batch]]:
    options = {"--id": [id_column] if id_column else [], "--within": arguments["within"] or [], "--on": arguments["on"]}
    options["--compare"] = compared
    wanted = {
        name: Wanted([name], flag, is_text=flag != "--within") for flag, names in options.items() for name in names
    }
    batches = list(read_batches(source, wanted, reading))
    frame = stacked([batch.frame() for batch in batches])
    return frame.assign(**{name: as_text(frame[name]) for name in arguments["on"]}), batches
