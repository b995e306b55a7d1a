"""The commands for record linkage: ``match`` and ``duplicates``.

``match`` can also learn. It suggests pairs to label in a spreadsheet, and reads the labels back as that saved them.
"""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import click
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

import fts_batch as fts
from fts_batch._runtime import Array
from fts_batch._storage import AnyPath, path_of, require_writable
from fts_batch._tables import Ids, is_strings
from fts_batch.cli import _options
from fts_batch.cli._columns import as_comparable, as_text, as_text_ids, infer_types, parse_as
from fts_batch.cli._options import INPUT, OptionValues, command, given_options, group, option, pick, refuse
from fts_batch.cli._pipeline import concat_batches, locate_errors, require_new_columns, write_output
from fts_batch.io import (
    EncodingError,
    FileBatch,
    WantedColumn,
    concat_frames,
    format_of,
    output_format,
    read_batches,
)
from fts_batch.matching import MATCHER, TRIGRAMS

# The start of a cell that a spreadsheet would run as a formula, after any apostrophes of the cell's own.
_FORMULA_START = r"'*\s*[-=+@]"
# Suggested pairs start with the left row, the right row and the score.
_N_PAIR_COLUMNS = 3


class _Records(NamedTuple):
    """One table: the columns to compare, indexed by row number, and the batches that hold all its columns."""

    source: str
    frame: pd.DataFrame
    batches: list[FileBatch]


def _parse_on(context: click.Context, parameter: click.Parameter, text: str | None) -> Any:
    """A list of columns, or a weight for each."""
    if text and "=" in text:
        return _options.parse_field_numbers(context, parameter, text)
    return _options.parse_names(context, parameter, text)


_on_option = partial(option, "--on", callback=_parse_on, help="Text columns, as in name, or name=2,street=1.")
_comparison_options = group(
    option(
        "--within", section="Filters", callback=_options.parse_names, help="Columns whose values a pair must share."
    ),
    option("--pooled/--no-pooled", default=True, help="Read the columns as one text, or compare each with its like."),
)
_learning = partial(option, section="Learning")
_learning_options = group(
    _learning("--suggest", type=click.IntRange(1), metavar="N", help="Write so many pairs to label, and no matches."),
    _learning(
        "--labels", type=INPUT, multiple=True, metavar="FILE", help="Labelled pairs to learn from. May be repeated."
    ),
    _learning("--labels-encoding", help="Of those files, such as cp1252. By default, as --encoding."),
    _learning("--compare", callback=_options.parse_names, help="More columns of text, numbers or dates to learn from."),
    _learning("--depth", type=click.IntRange(1), default=10, show_default=True, help="Candidates for each row."),
    _learning("--save", metavar="FOLDER", help="Where to keep what was learned."),
    _learning("--overwrite", is_flag=True, help="Replace a saved matcher, or a file of pairs to label."),
    _learning("--matcher", type=INPUT, metavar="FOLDER", help="What --save kept, in place of --on and --labels."),
)


@command("ours.csv theirs.csv --on name --one-to-one --min-score 0.3 --out pairs.csv")
@click.argument("left")
@click.argument("right")
@_on_option()
@option("--id", "id_column", section="Columns", help="The column of ids in both. By default, rows are numbered from 1.")
@option("-k", type=click.IntRange(1), default=1, show_default=True, help="Matches for each row of LEFT.")
@option("--min-score", section="Filters", type=float, help="From 0 to 1.  [default: 0, or 0.25 for a learned matcher]")
@option("--one-to-one", is_flag=True, help="Use each row at most once.")
@_comparison_options
@_options.out
@_learning_options
@_options.analyzer
@_options.reading
@_options.running
def match(left: str, right: str, id_column: str | None, out: str | None, **options: Any) -> None:
    """Find the rows of RIGHT whose text nearly matches each row of LEFT. Writes the pairs side by side."""
    _check_learning_options(out, options)
    matcher = None
    compared: Sequence[str] = ()
    if options["suggest"] or options["labels"] or options["matcher"]:
        matcher = _open_matcher(options)
        compared = matcher.compare
        options |= {"on": matcher.on, "within": matcher.within}
    else:
        refuse(["compare", "depth"], "is for a matcher that learns. Add --suggest or --labels.")
    arguments = _comparison_arguments(options)

    sides = {
        "left": _read_records(left, options, id_column, compared),
        "right": _read_records(right, options, id_column, compared),
    }
    _parse_within_columns(list(sides.values()), options)
    _align_within_types(sides["left"], sides["right"], options["within"] or ())
    left_frame, right_frame = (records.frame.reset_index(drop=True) for records in sides.values())

    selection = pick(options, "k", "one_to_one")
    if options["min_score"] is not None:
        selection["min_score"] = options["min_score"]
    if matcher is None:
        pairs = fts.match(left_frame, right_frame, **selection, **arguments)
    else:
        _learn(matcher, sides, id_column, options)
        if options["suggest"]:
            pairs = matcher.suggest(left_frame, right_frame, options["suggest"]).iloc[:, :_N_PAIR_COLUMNS]
        else:
            pairs = matcher.match(left_frame, right_frame, **selection)

    table = _side_by_side(pairs, sides, id_column, [*options["on"], *compared], with_label=bool(options["suggest"]))
    if options["suggest"] and output_format(out) in ("csv", "tsv"):
        table = pa.table([_escape_formulas(cells) for cells in table.columns], table.column_names)
    write_output([table], out)


@command("ours.csv --on name --out grouped.csv")
@click.argument("rows", metavar="FILE")
@_on_option(required=True)
@option("--min-score", section="Filters", type=float, default=0.8, show_default=True, help="With a group's first row.")
@_comparison_options
@option("--name", section="Output", default="group", show_default=True, help="The new column's name.")
@_options.out
@_options.analyzer
@_options.reading
@_options.running
def duplicates(rows: str, name: str, out: str | None, **options: Any) -> None:
    """Write the rows of FILE with a group number, which rows share if they nearly match and no number differs."""
    arguments = _comparison_arguments(options)
    records = _read_records(rows, options)
    _parse_within_columns([records], options)
    require_new_columns(records.batches[0], [name], "Call the new one otherwise with --name.")
    with locate_errors(rows):
        groups = fts.duplicates(records.frame, min_score=options["min_score"], **arguments)
    write_output([concat_batches(records.batches).append_column(name, pa.array(groups.to_numpy()))], out)


def _comparison_arguments(options: OptionValues) -> dict[str, Any]:
    """The keyword arguments that `fts.match` and `fts.duplicates` share."""
    if not options["on"]:
        raise click.UsageError("--on must name a column.")
    arguments = pick(options, "on", "pooled", "within", "n_jobs", "progress")
    given_rules = [str(parameter.name) for parameter in given_options(_options.ANALYZER_OPTIONS)]
    if given_rules:
        # Text rules change the trigram analyzer, so that --strip-html does not also switch to whole words.
        rules = TRIGRAMS | pick(options, *given_rules)
        rules["ngrams"] = rules["ngrams"] or None
        arguments["analyzer"] = fts.Analyzer(**rules)
    return arguments


def _read_records(
    source: str, options: OptionValues, id_column: str | None = None, compared: Sequence[str] = ()
) -> _Records:
    wanted = {id_column: WantedColumn([id_column], "--id")} if id_column else {}
    wanted |= {name: WantedColumn([name], "--within", is_text=False) for name in options["within"] or ()}
    wanted |= {name: WantedColumn([name], "--on") for name in options["on"]}
    wanted |= {name: WantedColumn([name], "--compare") for name in compared}
    batches = list(read_batches(source, wanted, options["reading"]))
    frame = concat_frames([batch.frame() for batch in batches])
    frame = frame.assign(**{name: as_text(frame[name]) for name in options["on"]})
    return _Records(source=source, frame=frame, batches=batches)


def _parse_within_columns(tables: list[_Records], options: OptionValues) -> None:
    """Where no file has types, a column of --within becomes numbers or dates if it can, so that 10 equals 10.0."""
    types = infer_types((batch for records in tables for batch in records.batches), excluded=options["on"])
    for name in types.keys() & set(options["within"] or ()):
        for records in tables:
            records.frame[name] = parse_as(records.frame[name], types[name])


def _align_within_types(left: _Records, right: _Records, within: Sequence[str]) -> None:
    """Where only one table's column is typed, the other table's text takes that type."""
    for name in within:
        if is_strings(left.frame[name]):
            left.frame[name] = as_comparable(left.frame[name], pa.array(right.frame[name]).type, left.source)
        elif is_strings(right.frame[name]):
            right.frame[name] = as_comparable(right.frame[name], pa.array(left.frame[name]).type, right.source)


def _side_by_side(
    pairs: pd.DataFrame, sides: dict[str, _Records], id_column: str | None, shown: list[str], with_label: bool
) -> pa.Table:
    """The pairs by id or by row number, with an empty label if asked, and with both rows' `shown` columns."""
    columns = {name: pa.array(values) for name, values in pairs.items()}
    rows = {side: concat_batches(records.batches).take(columns[side]) for side, records in sides.items()}

    def column_of(side: str, key: str) -> pa.ChunkedArray:
        return rows[side][sides[side].batches[0].found[key]]

    for side in sides:
        columns[side] = column_of(side, id_column) if id_column else pa.array(pairs[side] + 1)
    if with_label:
        columns["label"] = pa.nulls(len(pairs), pa.string())
    for name in shown:
        for side in sides:
            columns[f"{side}_{name}"] = column_of(side, name)
    return pa.table(columns)


# A matcher that learns


def _check_learning_options(out: str | None, options: OptionValues) -> None:
    if not options["labels"]:
        refuse(["save"], "keeps what is learned from --labels. Give some.")
    if not (options["save"] or options["suggest"]):
        refuse(["overwrite"], "goes with --save or --suggest.")
    if not options["labels"]:
        refuse(["labels_encoding"], "has no effect without --labels.")
    if options["suggest"]:
        if out and path_of(out).exists() and not options["overwrite"]:
            raise FileExistsError(f"{out} may hold labels that you typed, so it is left alone. Choose another name.")
        refuse(["k", "one_to_one", "min_score"], "has no effect with --suggest.")


def _open_matcher(options: OptionValues) -> Any:
    """The saved matcher, or a new one."""
    refuse([*_options.ANALYZER_OPTIONS, "pooled"], "does not apply to a matcher that learns.")
    if options["save"]:
        require_writable(options["save"], MATCHER, options["overwrite"])
    run_options = pick(options, "n_jobs", "progress")
    if options["matcher"]:
        refuse(["on", "compare", "depth", "within"], "is part of the saved --matcher. Drop it.")
        return fts.Matcher.load(options["matcher"], **run_options)
    if not options["on"]:
        raise click.UsageError("--on must name a column.")
    return fts.Matcher(options["on"], k=options["depth"], **pick(options, "compare", "within"), **run_options)


def _learn(matcher: Any, sides: dict[str, _Records], id_column: str | None, options: OptionValues) -> None:
    """Fit the matcher to any --labels, and save it if asked. The matcher knows rows by position, and not by id."""
    ids = {}
    for side, records in sides.items():
        values = records.frame[id_column] if id_column else pd.Series(np.arange(len(records.frame)) + 1)
        with locate_errors(f"The {side} table"):
            ids[side] = Ids(as_text_ids(values))

    wanted = {name: WantedColumn([name]) for name in ("left", "right", "label")}
    # If the labels still show the first text column, the matcher checks that the ids lead to those rows.
    first_field = next(iter(matcher.on))
    wanted |= {f"{side}_{first_field}": WantedColumn([f"{side}_{first_field}"], required=False) for side in sides}

    labels = []
    for batch in _label_batches(wanted, options):
        frame = batch.frame()
        if format_of(batch.path) in (None, "csv", "tsv"):
            frame = frame.assign(**{side: _unescape_formulas(frame[side]) for side in sides})
        frame = frame[frame["label"].notna().to_numpy()]
        positions = {side: _find_labelled_rows(frame[side], ids[side], batch.path) for side in sides}
        labels.append(frame.assign(**positions, label=frame["label"].astype("string")))
    if labels:
        left_frame, right_frame = (records.frame.reset_index(drop=True) for records in sides.values())
        with locate_errors(", ".join(options["labels"])):
            matcher.fit(left_frame, right_frame, pd.concat(labels))
    if options["save"]:
        matcher.save(options["save"], overwrite=options["overwrite"])


def _label_batches(wanted: dict[str, WantedColumn], options: OptionValues) -> Iterator[FileBatch]:
    encoding = options["labels_encoding"] or options["reading"].encoding
    reading = options["reading"]._replace(columns=None, sheet=None, encoding=encoding)
    try:
        for source in options["labels"]:
            yield from read_batches(source, wanted, reading)
    except EncodingError as error:  # The two tables may have another encoding, so --encoding could garble them.
        raise EncodingError(error.path, error.encoding, option="--labels-encoding") from error


def _find_labelled_rows(cells: pd.Series, ids: Ids, path: AnyPath) -> Array:
    """Each id's position. A spreadsheet saves the id 007 as 7, which will do if no other id is the same number."""
    cells = as_text_ids(cells)
    positions = ids.find(cells)
    if (positions < 0).any():
        unambiguous = _as_spreadsheet_saves(pd.Series(ids.labels)).drop_duplicates(keep=False)
        matches = pd.Index(unambiguous).get_indexer(_as_spreadsheet_saves(cells))
        positions = np.append(unambiguous.index, -1)[matches]  # An id that is not found picks the appended -1.
    if (positions < 0).any():
        row = int(positions.argmin())
        raise ValueError(
            f"{path}, row {cells.index[row]}: {cells.iloc[row]!r:.80} is not one row of the {cells.name} table. "
            "Drop the pair if it is gone, and pass the same --id as for --suggest. To keep long ids, write .xlsx."
        )
    return positions


def _as_spreadsheet_saves(ids: pd.Series) -> pd.Series:
    return ids.astype("string").str.strip().str.replace(r"^0*(\d+)(?:\.0+)?$", r"\1", regex=True)


def _escape_formulas(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    """For CSV that a spreadsheet will open. An apostrophe before a cell keeps the spreadsheet from running it."""
    if pa.types.is_dictionary(cells.type):
        cells = cells.cast(cells.type.value_type)
    if cells.type not in (pa.string(), pa.large_string()):
        return cells
    is_negative_number = pc.match_substring_regex(cells, r"^-\d+(\.\d+)?$")
    escaped = pc.replace_substring_regex(cells, f"^({_FORMULA_START})", r"'\1")
    return pc.if_else(is_negative_number, cells, escaped)


def _unescape_formulas(cells: pd.Series) -> pd.Series:
    return cells.str.replace(f"^'({_FORMULA_START})", r"\1", regex=True)
