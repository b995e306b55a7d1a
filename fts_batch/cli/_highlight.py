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
from fts_batch.cli._ranking import open_whole, read_pairs
from fts_batch.cli._stored import stored_names
from fts_batch.cli._streams import conformed, emit, naming, require_new
from fts_batch.io import output_format


def highlighter(path: str, field: str, option: str, **settings: Any) -> tuple[Ids, Callable[[pd.DataFrame], pd.Series]]:
    """The ids of a saved index, and a function from pairs to their highlights."""
    index = open_whole(path)
    (field,) = stored_names(index, [field], option)
    return index.reader.ids, partial(fts.highlight, index=index, field=field, progress=False, **settings)


@click.command()
@click.argument("index")
@click.argument("pairs")
@click.option("--field", required=True, help="The stored column of text.")
@_options.out
@_options.pair_columns
@_options.stretch
@_options.reading
@_options.running
def highlight(index: str, pairs: str, field: str, out: str | None, words: int, tags: Any, **options: Any) -> None:
    """Write the rows of PAIRS, of query text and document id, with the best stretch of the document as HTML."""
    output_format(out, is_run=False)
    ids, mark = highlighter(index, field, "--field", words=words, tags=tags, n_jobs=options["n_jobs"])

    def marked() -> Iterator[pa.RecordBatch]:
        schema = None
        for batch, frame in read_pairs(pairs, ids, options, []):
            schema = schema or batch.table.schema
            require_new(batch, ["highlight"], "Rename it.")
            with naming(batch.path):
                found = to_arrow(mark(frame), pa.large_string())
            yield conformed(batch, schema).append_column("highlight", found)

    emit(marked(), out)
