"""The part of ``fts-batch match`` that learns: its options, and labels as a spreadsheet saves them."""

from typing import Any

import click
import numpy as np
import pandas as pd

import fts_batch as fts
from fts_batch._runtime import Array
from fts_batch._storage import require_writable
from fts_batch._tables import Ids
from fts_batch.cli import _options
from fts_batch.cli._help import under
from fts_batch.cli._streams import naming
from fts_batch.cli._values import ids_like
from fts_batch.io import ReadOptions, Wanted, read_batches
from fts_batch.matching import MATCHER

learning = _options.group(
    under("Learning")(
        "--suggest", type=click.IntRange(1), metavar="N", help="Write so many pairs to label, and no matches."
    ),
    under("Learning")("--labels", multiple=True, metavar="FILE", help="Labelled pairs to learn from. May be repeated."),
    under("Learning")(
        "--compare", callback=_options.name_list, help="More columns of text, numbers or dates to learn from."
    ),
    under("Learning")(
        "--depth", type=click.IntRange(1), default=10, show_default=True, help="Candidates for each row."
    ),
    under("Learning")("--save", metavar="FOLDER", help="Where to keep what was learned."),
    under("Learning")("--overwrite", is_flag=True, help="Replace a matcher that is there."),
    under("Learning")("--matcher", metavar="FOLDER", help="What --save kept, in place of --on and --labels."),
)


def chosen_matcher(options: dict[str, Any]) -> Any:
    """None if the options ask for no learning."""
    _options.refuse([] if options["labels"] else ["save"], "keeps what is learned from --labels. Give some.")
    _options.refuse([] if options["save"] else ["overwrite"], "has no effect without --save.")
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
    parts, wanted = [], {name: Wanted([name]) for name in ("left", "right", "label")}
    for source in options["labels"]:
        for batch in read_batches(source, wanted, reading._replace(columns=None, sheet=None)):
            frame = batch.frame()
            frame = frame[frame["label"].notna().to_numpy()]
            rows = {side: _rows(frame[side], names[side], batch.path) for side in tables}
            parts.append(
                frame.assign(**rows, label=frame["label"].astype("string"))
                .rename(index=str)
                .add_suffix(f" of {batch.path}", axis=0)
            )
    if parts:
        with naming(", ".join(options["labels"])):
            matcher.fit(*(frame.reset_index(drop=True) for frame in tables.values()), pd.concat(parts))
    if options["save"]:
        matcher.save(options["save"], overwrite=options["overwrite"])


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
            "Pass the same --id as for --suggest. If a spreadsheet has changed the ids, write the pairs as .xlsx."
        )
    return rows
