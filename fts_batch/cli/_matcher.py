"""The part of ``fts-batch match`` that learns: its options, and labels as a spreadsheet saves them."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

import fts_batch as fts
from fts_batch._runtime import Array
from fts_batch._storage import require_writable
from fts_batch._tables import Ids
from fts_batch.cli import _options
from fts_batch.cli._guards import INPUT
from fts_batch.cli._help import under
from fts_batch.cli._streams import naming
from fts_batch.cli._values import ids_like
from fts_batch.io import Batch, ReadOptions, Wanted, format_of, read_batches
from fts_batch.matching import MATCHER

# What a spreadsheet would run, after any apostrophes of the cell's own.
_FORMULA = r"'*\s*[-=+@]"

learning = _options.group(
    under("Learning")(
        "--suggest", type=click.IntRange(1), metavar="N", help="Write so many pairs to label, and no matches."
    ),
    under("Learning")(
        "--labels", type=INPUT, multiple=True, metavar="FILE", help="Labelled pairs to learn from. May be repeated."
    ),
    under("Learning")("--labels-encoding", help="Of those files, such as cp1252. By default, as --encoding."),
    under("Learning")(
        "--compare", callback=_options.name_list, help="More columns of text, numbers or dates to learn from."
    ),
    under("Learning")(
        "--depth", type=click.IntRange(1), default=10, show_default=True, help="Candidates for each row."
    ),
    under("Learning")("--save", metavar="FOLDER", help="Where to keep what was learned."),
    under("Learning")("--overwrite", is_flag=True, help="Replace a saved matcher, or a file of pairs to label."),
    under("Learning")(
        "--matcher", type=INPUT, metavar="FOLDER", help="What --save kept, in place of --on and --labels."
    ),
)


def chosen_matcher(out: str | None, options: dict[str, Any]) -> Any:
    """None if the options ask for no learning."""
    _options.refuse([] if options["labels"] else ["save"], "keeps what is learned from --labels. Give some.")
    _options.refuse([] if options["save"] or options["suggest"] else ["overwrite"], "goes with --save or --suggest.")
    _options.refuse([] if options["labels"] else ["labels_encoding"], "has no effect without --labels.")
    if options["suggest"] and out and Path(out).exists() and not options["overwrite"]:
        raise FileExistsError(f"{out} may hold labels that you typed, so it is left alone. Choose another name.")
    _options.refuse(["k", "one_to_one", "min_score"] * bool(options["suggest"]), "has no effect with --suggest.")
    if not (options["suggest"] or options["labels"] or options["matcher"]):
        _options.refuse(["compare", "depth"], "is for a matcher that learns. Add --suggest or --labels.")
        return None
    _options.refuse([*_options.OF_ANALYZER, "pooled"], "does not apply to a matcher that learns.")
    running = {name: options[name] for name in ("n_jobs", "progress")}
    if options["save"]:
        require_writable(options["save"], MATCHER, options["overwrite"])
    if options["matcher"]:
        _options.refuse(["on", "compare", "depth", "within"], "is part of the saved --matcher. Drop it.")
        return fts.Matcher.load(options["matcher"], **running)
    if not options["on"]:
        raise click.UsageError("--on must name a column.")
    return fts.Matcher(
        options["on"], compare=options["compare"], k=options["depth"], within=options["within"], **running
    )


def without_formulas(table: pa.Table) -> pa.Table:
    """For CSV that is made for a spreadsheet. An apostrophe keeps a cell from being run, and `teach` takes it off."""

    def as_text(cells: Any) -> Any:
        if pa.types.is_dictionary(cells.type):
            cells = cells.cast(cells.type.value_type)
        if cells.type not in (pa.string(), pa.large_string()):
            return cells
        is_number = pc.match_substring_regex(cells, r"^-\d+(\.\d+)?$")
        return pc.if_else(is_number, cells, pc.replace_substring_regex(cells, f"^({_FORMULA})", r"'\1"))

    return pa.table(list(map(as_text, table.columns)), table.column_names)


def teach(
    matcher: Any, tables: dict[str, pd.DataFrame], id_column: str | None, reading: ReadOptions, options: dict[str, Any]
) -> None:
    """Fit it to any --labels, on the tables' row numbers."""
    names = {}
    for side, frame in tables.items():
        with naming(f"The {side} table"):
            names[side] = Ids(
                ids_like(frame[id_column] if id_column else pd.Series(np.arange(len(frame)) + 1), text=True)
            )
    wanted = {name: Wanted([name]) for name in ("left", "right", "label")}
    wanted |= {name: Wanted([name], required=False) for name in (f"{side}_{next(iter(matcher.on))}" for side in tables)}
    reading = reading._replace(columns=None, sheet=None, encoding=options["labels_encoding"] or reading.encoding)
    parts = []
    for batch in _batches(options["labels"], wanted, reading):
        frame = batch.frame()
        if format_of(batch.path) in (None, "csv", "tsv"):
            frame = frame.assign(
                **{side: frame[side].str.replace(f"^'({_FORMULA})", r"\1", regex=True) for side in tables}
            )
        frame = frame[frame["label"].notna().to_numpy()]
        rows = {side: _rows(frame[side], names[side], batch.path) for side in tables}
        parts.append(frame.assign(**rows, label=frame["label"].astype("string")))
    if parts:
        with naming(", ".join(options["labels"])):
            matcher.fit(*(frame.reset_index(drop=True) for frame in tables.values()), pd.concat(parts))
    if options["save"]:
        matcher.save(options["save"], overwrite=options["overwrite"])


def _batches(sources: list[str], wanted: dict[str, Wanted], reading: ReadOptions) -> Iterator[Batch]:
    try:
        yield from (batch for source in sources for batch in read_batches(source, wanted, reading))
    except ValueError as error:  # The tables may have another encoding, so the usual advice would garble them.
        raise ValueError(str(error).replace("--encoding", "--labels-encoding")) from error


def _rows(cells: pd.Series, ids: Ids, path: Any) -> Array:
    """A spreadsheet saves the id 007 as 7. That is enough, if no other id is the same number."""
    rows = ids.find(cells := ids_like(cells, text=True))
    if (rows < 0).any():
        known, given = (
            values.astype("string").str.strip().str.replace(r"^0*(\d+)(?:\.0+)?$", r"\1", regex=True)
            for values in (pd.Series(ids.labels), cells)
        )
        known = known.drop_duplicates(keep=False)
        rows = np.append(known.index, -1)[pd.Index(known).get_indexer(given)]
    if (rows < 0).any():
        row = int(rows.argmin())
        raise ValueError(
            f"{path}, row {cells.index[row]}: {cells.iloc[row]!r:.80} is not one row of the {cells.name} table. "
            "Drop the pair if it is gone, and pass the same --id as for --suggest. To keep long ids, write .xlsx."
        )
    return rows
