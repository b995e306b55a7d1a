"""``fts-batch passages``."""

from collections.abc import Iterator

import click
import pyarrow as pa

import fts_batch as fts
from fts_batch._tables import Ids, to_arrow
from fts_batch.cli import _options
from fts_batch.cli._help import command, option, under
from fts_batch.cli._streams import ahead, conformed, counted, emit, naming
from fts_batch.cli._values import as_text
from fts_batch.io import ReadOptions, Wanted, beir_table, output_format, read_batches, stacked


@command("docs.csv --field body --words 150 --out passages.parquet")
@click.argument("docs")
@option("--field", required=True, help="The column of text to cut.")
@under("Columns")("--id", "id_column", help="The column of document ids.  [default: docno]")
@option("--words", type=click.IntRange(1), default=150, show_default=True, help="In a passage.")
@option("--overlap", type=click.IntRange(0), default=30, show_default=True, help="Words that the next repeats.")
@_options.out
@_options.reading
@_options.progress
def passages(
    docs: str,
    field: str,
    id_column: str | None,
    out: str | None,
    reading: ReadOptions,
    progress: bool | None,
    **sizes: int,
) -> None:
    """Cut DOCS, a table or a BEIR folder, into passages to index. Search them with --best-passage."""
    output_format(out, is_run=False)
    wanted = {"text": Wanted([field], "--field"), "id": Wanted([id_column] if id_column else ["docno", "_id"], "--id")}

    def cut() -> Iterator[pa.Table]:
        schema, seen = None, []
        batches = read_batches(beir_table(docs, "corpus") or docs, wanted, reading)
        for batch in counted(ahead(batches), "Cutting", progress):
            if schema is None:
                schema, names = batch.table.schema, batch.found
            frame = batch.frame()
            seen.append(frame[["id"]].rename(columns=names))
            frame = frame.assign(text=as_text(frame.text), row=range(len(frame)))
            with naming(batch.path):
                Ids(seen[-1][names["id"]])
                found = fts.passages(frame, "text", id_column="id", **sizes)
            others = conformed(batch, schema).drop_columns(list(names.values())).take(found.row.to_numpy())
            new = {name: to_arrow(found[key], pa.large_string()) for key, name in names.items()}
            yield pa.table({name: new[name] if name in new else others[name] for name in schema.names})
        with naming(docs):
            Ids(stacked(seen)[names["id"]])  # An id may be repeated across batches.

    emit(cut(), out)
