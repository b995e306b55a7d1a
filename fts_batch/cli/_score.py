"""``fts-batch score`` and ``search``: streaming pairs and queries past a saved index."""

from collections.abc import Iterable, Iterator
from typing import Any

import click
import numpy as np
import pandas as pd
import pyarrow as pa

import fts_batch as fts
from fts_batch._runtime import even_chunks
from fts_batch._storage import kind_of
from fts_batch._tables import Ids, is_weighted, read_queries, unknown_ids
from fts_batch.cli import _options
from fts_batch.cli._cluster import OnCluster, connect, open_saved
from fts_batch.cli._streams import Corrections, ahead, as_text, counted, emit, ids_like, naming
from fts_batch.io import (
    QID,
    Batch,
    Wanted,
    as_numbers,
    beir_file,
    declared_schema,
    find_columns,
    is_unnamed_index,
    output_format,
    read_batches,
    stacked,
)

_RUN_ROWS_PER_BATCH = 1 << 20
_QUERIES_PER_BATCH = 1 << 14


@click.command()
@click.argument("index")
@click.argument("pairs")
@_options.out
@click.option("--doc", help="The column of document ids. By default, named as in the index.")
@click.option("--missing", type=click.Choice(["raise", "nan"]), default="raise", help="What an unknown id gives.")
@click.option("--name", default="score", show_default=True, help="The new column's name.")
@_options.scoring
@_options.reading
@_options.running
@_options.cluster
def score(index: str, pairs: str, out: str | None, doc: str | None, missing: str, name: str, **options: Any) -> None:
    """Score PAIRS of query text and document id against a saved INDEX. Writes their rows, with a score."""
    output_format(out, is_run=False)
    job = _Job(index, options)
    wanted = {"query": Wanted([job.query or "query"], "--query"), job.id_name: Wanted([doc or job.id_name], "--doc")}

    def scored() -> Iterator[pa.RecordBatch]:
        schema, n_unknown, example = None, 0, None
        for batch in job.read(pairs, wanted, "Scoring", keep_encoded=job.takes_encoded):
            schema = schema or batch.table.schema
            if name in schema.names:
                raise ValueError(f"{batch.path} has a column {name!r} already. Call the new one otherwise with --name.")
            with naming(batch.path):
                typed = batch.frame()
                frame = typed.assign(query=job.corrected(typed["query"]))
                frame[job.id_name] = ids_like(typed[job.id_name], job.ids_are_text, job.ids_are_unsigned)
                scores = job.scorer.score(frame, missing="nan").to_numpy()
                if (lacking := np.isnan(scores)).any():
                    unknown = typed[job.id_name][lacking]
                    if missing == "raise":
                        raise unknown_ids(unknown.rename(batch.found[job.id_name]), "Drop them, or pass --missing nan.")
                    n_unknown, example = n_unknown + len(unknown), unknown.iloc[:1].tolist()[0]
            table = _conformed(batch, schema).append_column(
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


@click.command()
@click.argument("index")
@click.argument("queries", required=False)
@click.option("--text", "-t", "texts", multiple=True, help="A query, in place of a file. May be repeated.")
@click.option("-k", type=click.IntRange(1), default=10, show_default=True, help="Documents for each query.")
@_options.out
@click.option("--qid", help="The column of query ids.  [default: qid]")
@click.option("--min-match", default="1", show_default=True, help="How many query words a hit needs, or all.")
@_options.scoring
@_options.reading
@_options.running
@_options.cluster
def search(
    index: str,
    queries: str | None,
    texts: tuple[str, ...],
    k: int,
    out: str | None,
    qid: str | None,
    min_match: str,
    **options: Any,
) -> None:
    """Search a saved INDEX for QUERIES: a table of qid and query, or of qid, term and weight; or a BEIR folder."""
    if bool(queries) == bool(texts):
        raise click.UsageError("Give either a file of QUERIES or --text.")
    output_format(out)
    job = _Job(index, options)
    wanted = {"qid": Wanted([qid] if qid else QID, "--qid")}
    wanted["query"] = Wanted([job.query] if job.query else ["query", "text", "term"], "--query")
    frames: Iterable[pd.DataFrame] = [pd.DataFrame({"qid": range(1, len(texts) + 1), "query": texts})]
    if queries:
        frames = _query_frames(job.read(beir_file(queries, "queries") or queries, wanted, "Searching"), job.query)

    def runs() -> Iterator[pa.Table]:
        needed: Any = int(min_match) if min_match.isdigit() else min_match
        seen, size = [], min(max(_RUN_ROWS_PER_BATCH // k, 16), _QUERIES_PER_BATCH)
        for frame in frames:
            seen.append(frame[["qid"]])
            if not is_weighted(frame["query"]):
                frame = frame.assign(query=job.corrected(frame["query"]))
            for rows in even_chunks(len(frame), size):
                run = job.scorer.search(frame[rows], k, min_match=needed)
                yield _run_table(run, [seen[0].qid.dtype.kind not in "iuf", job.ids_are_text])
        Ids(stacked(seen).qid)  # An id may be repeated across batches.

    with naming(queries):
        emit(runs(), out)
    job.report()


class _Job:
    """The scorer and the settings that both commands take."""

    def __init__(self, path: str, options: dict[str, Any]) -> None:
        self.query, self.spell, self._progress = (options.pop(name) for name in ("query", "spell", "progress"))
        self._reading = options.pop("reading")
        workers = connect(options.pop("scheduler"), options.pop("workers"))
        if not workers and kind_of(path) == "ShardedIndex":
            raise click.UsageError(f"{path} is in shards, so it needs --workers or --scheduler.")
        model, opened = options.pop("model"), open_saved(path)
        given = _options.model_arguments(model, options, opened.fields)
        if workers:
            self.scorer: Any = OnCluster(model, path, workers, given)
        else:
            self.scorer = getattr(fts, model)(opened, progress=False, **given)
        index, ids = self.scorer.index, self.scorer.ids
        self.id_name, self.ids_are_text = ids.labels.name, ids.is_text
        self.ids_are_unsigned = ids.labels.dtype.kind == "u"
        self.takes_encoded = not (workers or self.spell)
        self._corrections = Corrections(index, options["n_jobs"]) if self.spell else None

    def read(self, source: Any, wanted: dict[str, Wanted], label: str, keep_encoded: bool = False) -> Iterator[Batch]:
        batches = read_batches(source, wanted, self._reading._replace(keep_encoded=keep_encoded))
        return counted(ahead(batches), label, self._progress)

    def corrected(self, queries: pd.Series) -> pd.Series:
        return self._corrections.apply(as_text(queries)) if self._corrections else as_text(queries)

    def report(self) -> None:
        if self._corrections:
            self._corrections.report()


def _query_frames(batches: Iterable[Batch], query: str | None) -> Iterator[pd.DataFrame]:
    """Frames of qid and query. Weighted terms are gathered first, since a query's may lie in any batch."""
    terms = []
    for batch in batches:
        if query is None and batch.found["query"].lower() == "term":
            found = find_columns(batch.table.schema.names, {"weight": Wanted(["weight"])}, batch.path)
            frame = batch._replace(found=batch.found | found).frame()
            words = as_text(frame.pop("query"))
            terms.append(frame.assign(term=words, weight=as_numbers(frame.weight, batch.path)))
        else:
            yield batch.frame()
    if terms:
        qids, cells = read_queries(stacked(terms), "query", "qid")
        yield pd.DataFrame({"qid": qids.labels, "query": cells.array})


def _conformed(batch: Batch, schema: pa.Schema) -> pa.RecordBatch:
    """A later file's rows, with the first file's columns."""
    if batch.table.schema == schema:
        return batch.table
    wanted = {name: Wanted([name], required=not is_unnamed_index(name)) for name in schema.names}
    found = find_columns(batch.table.schema.names, wanted, batch.path)
    if any(name not in found.values() and not is_unnamed_index(name) for name in batch.table.schema.names):
        raise ValueError(f"{batch.path} has more columns than the first file, {schema.names}. Score it on its own.")
    try:
        columns = [batch.table[found[name]] if name in found else pa.nulls(len(batch.table)) for name in schema.names]
        return pa.record_batch(columns, schema.names).cast(declared_schema(schema)).cast(schema)
    except pa.ArrowException as error:
        raise ValueError(f"{batch.path} has other types than the first file ({error}). Score it on its own.") from None


def _run_table(run: pd.DataFrame, text_ids: list[bool]) -> pa.Table:
    """All batches need one schema, and Arrow cannot tell the type of an empty column of objects."""
    columns = [pa.array(values) for _, values in run.items()]
    for place, is_text in enumerate(text_ids):
        unsigned = pa.types.is_uint64(columns[place].type)
        columns[place] = columns[place].cast(pa.large_string() if is_text else pa.uint64() if unsigned else pa.int64())
    return pa.table(columns, [str(name) for name in run.columns])
