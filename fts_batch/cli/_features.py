"""``fts-batch features``."""

from collections.abc import Iterator
from typing import Any

import click
import pyarrow as pa

import fts_batch as fts
from fts_batch.cli import _options, _scoring_options
from fts_batch.cli._help import command, under
from fts_batch.cli._ranking import chosen_reranker, read_pairs
from fts_batch.cli._streams import conformed, emit, naming, require_new
from fts_batch.io import output_format


@command("index log.csv --scorers rm3 --out features.parquet")
@click.argument("index")
@click.argument("pairs")
@_options.out
@_options.pair_columns
@under("Features")("--positional", is_flag=True, help="Add the features that need an index with --positions.")
@_scoring_options.features
@_options.running
def features(index: str, pairs: str, out: str | None, positional: bool, **options: Any) -> None:
    """Write the rows of PAIRS, of query text and document id, with a column for each ranking feature."""
    output_format(out, is_run=False)
    params = chosen_reranker(index, options, positional=positional).params
    params["bm25"] = params["bm25"].replace(progress=False)  # The rows have a bar already.
    arguments = {name: params[name] for name in ("bm25", "scorers", "priors", "columns", "positional")}

    def described() -> Iterator[pa.RecordBatch]:
        schema, given = None, arguments["columns"]
        for batch, frame in read_pairs(pairs, arguments["bm25"].ids, options, given):
            schema = schema or batch.table.schema
            with naming(batch.path):
                found = fts.features(frame, **arguments)
            require_new(batch, found.columns.difference(given), "Rename it, for a feature has that name.")
            columns = dict(zip(schema.names, conformed(batch, schema).columns, strict=True))
            yield pa.record_batch(
                columns | {batch.found[name] if name in given else name: pa.array(found[name]) for name in found}
            )

    emit(described(), out)
