"""``fts-batch features``."""

from collections.abc import Iterator
from typing import Any

import click
import pyarrow as pa

import fts_batch as fts
from fts_batch.cli import _options
from fts_batch.cli._ranking import feature_arguments, read_pairs
from fts_batch.cli._streams import conformed, emit, naming, require_new
from fts_batch.io import output_format


@click.command()
@click.argument("index")
@click.argument("pairs")
@_options.out
@_options.pair_columns
@click.option("--positional", is_flag=True, help="Add the features that need an index with --positions.")
@_options.bm25f
@_options.reading_with_features
@_options.running
def features(index: str, pairs: str, out: str | None, positional: bool, **options: Any) -> None:
    """Write the rows of PAIRS, of query text and document id, with a column for each ranking feature."""
    output_format(out, is_run=False)
    arguments = feature_arguments(index, options)

    def described() -> Iterator[pa.RecordBatch]:
        schema, own = None, arguments["columns"]
        for batch, frame in read_pairs(pairs, arguments["bm25"].ids, options, own):
            schema = schema or batch.table.schema
            with naming(batch.path):
                found = fts.features(frame, positional=positional, **arguments)
            require_new(batch, found.columns.difference(own), "Rename it, for a feature has that name.")
            columns = dict(zip(schema.names, conformed(batch, schema).columns, strict=True))
            yield pa.record_batch(
                columns | {batch.found[name] if name in own else name: pa.array(found[name]) for name in found}
            )

    emit(described(), out)
