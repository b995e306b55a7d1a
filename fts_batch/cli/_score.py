"""``fts-batch score``: streaming pairs past a saved index."""

from collections.abc import Iterator
from typing import Any

import click
import numpy as np
import pyarrow as pa

from fts_batch._tables import unknown_ids
from fts_batch.cli import _options, _scoring_options
from fts_batch.cli._help import command, option, under
from fts_batch.cli._job import Job
from fts_batch.cli._streams import conformed, emit, naming, require_new
from fts_batch.cli._values import ids_for
from fts_batch.io import (
    Wanted,
    output_format,
)


@command("index log.csv --weights title=3 --out scored.parquet")
@click.argument("index")
@click.argument("pairs")
@_options.out
@under("Columns")("--doc", help="The column of document ids. By default, named as in the index.")
@option("--missing", type=click.Choice(["raise", "nan"]), default="raise", help="What an unknown id gives.")
@under("Output")("--name", default="score", show_default=True, help="The new column's name.")
@_options.syntax
@_scoring_options.scoring
@_options.reading
@_options.running
@_options.cluster
def score(index: str, pairs: str, out: str | None, doc: str | None, missing: str, name: str, **options: Any) -> None:
    """Score PAIRS of query text and document id against a saved INDEX. Writes their rows, with a score."""
    output_format(out, is_run=False)
    _options.refuse(["hybrid_depth"], "has no effect on given pairs. It is for a search.")
    job = Job(index, options)
    wanted = {"query": Wanted([job.query or "query"], "--query"), job.ids.name: Wanted([doc or job.ids.name], "--doc")}

    def scored() -> Iterator[pa.RecordBatch]:
        schema, n_unknown, example = None, 0, None
        for batch in job.read(pairs, wanted, "Scoring", keep_encoded=job.takes_encoded):
            schema = schema or batch.table.schema
            require_new(batch, [name], "Call the new one otherwise with --name.")
            require_new(batch, ["corrected_query"] if job.spell else [], "Rename it.")
            with naming(batch.path):
                typed = batch.frame()
                frame = typed.assign(query=job.corrected(typed["query"]))
                frame[job.ids.name] = ids_for(typed[job.ids.name], job.ids)
                scores = job.scorer.score(frame, missing="nan", syntax=job.syntax).to_numpy()
                is_unknown = lacking = np.isnan(scores)
                if job.syntax:  # A pair that its query rules out has no score either.
                    is_unknown = lacking & ~job.are_indexed(frame[job.ids.name])
                if is_unknown.any():
                    unknown = typed[job.ids.name][is_unknown]
                    if missing == "raise":
                        raise unknown_ids(
                            unknown.rename(batch.found[job.ids.name]), "Drop them, or pass --missing nan."
                        )
                    n_unknown, example = n_unknown + len(unknown), unknown.iloc[:1].tolist()[0]
            table = conformed(batch, schema).append_column(
                name, pa.array(scores, mask=lacking if lacking.any() else None)
            )
            yield (
                table.append_column("corrected_query", pa.array(frame["query"], pa.large_string()))
                if job.spell
                else table
            )
        if n_unknown:
            click.echo(f"{n_unknown:,} rows have no score, for unknown ids such as {example!r}.", err=True)

    emit(scored(), out)
    job.report()
