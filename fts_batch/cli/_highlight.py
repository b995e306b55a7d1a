"""``fts-batch highlight``, and what ``search --highlight`` shares with it."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import click
import pandas as pd
import pyarrow as pa

import fts_batch as fts
from fts_batch._tables import Ids, to_arrow
from fts_batch.cli import _options
from fts_batch.cli._help import command, option, under
from fts_batch.cli._ranking import open_whole, read_pairs
from fts_batch.cli._stored import stored_names
from fts_batch.cli._streams import conformed, emit, naming, require_new
from fts_batch.io import output_format


def highlighter(path: str, field: str, option: str, **settings: Any) -> tuple[Ids, Callable[[pd.DataFrame], Any]]:
    """The ids of a saved index, and a function from pairs to their highlights."""
    index = open_whole(path)
    (field,) = stored_names(index, [field], option)
    return index.reader.ids, partial(fts.highlight, index=index, field=field, progress=False, **settings)


@command("index log.csv --field body --out marked.csv")
@click.argument("index")
@click.argument("pairs")
@option("--field", required=True, help="The stored column of text.")
@_options.out
@_options.pair_columns
@_options.stretch
@under("Output")("--spans", is_flag=True, help="Write a row for each match, with its start and end, in place of HTML.")
@_options.syntax
@_options.reading
@_options.running
def highlight(index: str, pairs: str, field: str, out: str | None, spans: bool, **options: Any) -> None:
    """Write the rows of PAIRS, of query text and document id, with the best stretch of the document as HTML."""
    output_format(out, is_run=False)
    _options.refuse(["words", "tags"] * spans, "has no effect with --spans, which lists every match.")
    settings = {name: options[name] for name in ("words", "tags", "syntax", "n_jobs")}
    ids, mark = highlighter(index, field, "--field", spans=spans, **settings)

    def marked() -> Iterator[pa.RecordBatch]:
        schema = None
        for batch, frame in read_pairs(pairs, ids, options, []):
            schema = schema or batch.table.schema
            with naming(batch.path):
                found, rows = mark(frame.reset_index(drop=True)), conformed(batch, schema)
            added = found.iloc[:, 2:] if spans else found.to_frame()
            require_new(batch, list(added.columns), "Rename it.")
            rows = rows.take(added.index.to_numpy()) if spans else rows
            for name, values in added.items():
                rows = rows.append_column(
                    name, to_arrow(values, None if values.dtype.kind == "i" else pa.large_string())
                )
            yield rows

    emit(marked(), out)
