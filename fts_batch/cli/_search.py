"""``fts-batch search``: streaming queries past a saved index."""

import itertools
from collections.abc import Iterable, Iterator
from typing import Any

import click
import pandas as pd
import pyarrow as pa

import fts_batch as fts
from fts_batch._runtime import even_chunks
from fts_batch._tables import Ids, as_numbers, is_weighted, query_rows, read_queries, require_no_clash, to_arrow
from fts_batch.cli import _options, _scoring_options
from fts_batch.cli._highlight import highlighter
from fts_batch.cli._job import Job
from fts_batch.cli._stored import stored_names, stored_types
from fts_batch.cli._streams import emit, naming
from fts_batch.cli._values import as_text, as_type
from fts_batch.io import QID, Batch, Wanted, beir_file, find_columns, output_format, stacked

_RUN_ROWS_PER_BATCH = 1 << 20
_QUERIES_PER_BATCH = 1 << 14
_PASSAGES_PER_DOCUMENT = 10


@click.command()
@click.argument("index")
@click.argument("queries", required=False)
@click.option("--text", "-t", "texts", multiple=True, help="A query, in place of a file. May be repeated.")
@click.option("-k", type=click.IntRange(1), default=10, show_default=True, help="Documents for each query.")
@_options.out
@_options.qid
@click.option("--min-match", default="1", show_default=True, help="How many query words a hit needs, or all.")
@click.option("--min-score", type=float, help="Leave out lower scores.")
@click.option("--within", callback=_options.name_list, help="Stored columns in which a hit must equal its query.")
@_options.fetch
@click.option("--keep", callback=_options.names_or_all, help="Columns of QUERIES to add, or all.")
@click.option("--phrases", type=click.Choice(["quoted", "whole"]), help="What must stand in a hit as a phrase.")
@click.option("--slop", type=click.IntRange(0), default=0, help="How many other words a phrase may hold.")
@click.option("--highlight", metavar="FIELD", help="A stored column, whose best stretch is added as HTML.")
@_options.stretch
@click.option("--best-passage", is_flag=True, help="In an index of passages, give documents by their best one.")
@click.option("--depth", type=click.IntRange(1), help="Passages to look at for --best-passage.  [default: 10 times k]")
@_scoring_options.scoring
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
    min_score: float | None,
    within: Any,
    fetch: Any,
    keep: Any,
    phrases: str | None,
    slop: int,
    highlight: str | None,
    words: int,
    tags: tuple[str, str],
    best_passage: bool,
    depth: int | None,
    **options: Any,
) -> None:
    """Search a saved INDEX for QUERIES: a table of qid and query, or of qid, term and weight; or a BEIR folder."""
    if bool(queries) == bool(texts):
        raise click.UsageError("Give either a file of QUERIES or --text.")
    if output_format(out) == "trec":
        _options.refuse(
            ["fetch", "keep", "highlight"], "adds columns, which a TREC run cannot hold. Write CSV or Parquet."
        )
    if texts:
        _options.refuse(["within"], "reads each query's own columns. Give a file of QUERIES.")
    for needed, given, names in (
        ("--phrases", phrases, ["slop"]),
        ("--highlight", highlight, ["words", "tags"]),
        ("--best-passage", best_passage, ["depth"]),
    ):
        _options.refuse([] if given else names, f"has no effect without {needed}.")
    depth = depth or k * (_PASSAGES_PER_DOCUMENT if best_passage else 1)
    job, mark = Job(index, options), None
    if highlight:
        _, mark = highlighter(index, highlight, "--highlight", words=words, tags=tags, n_jobs=options["n_jobs"])
    fetch, within = stored_names(job.index, fetch, "--fetch"), stored_names(job.index, within, "--within")
    # All batches need one schema, and Arrow cannot tell the type of an empty column of objects.
    types = {"query": pa.large_string()} | stored_types(job.index, [*fetch, *within])
    frames: Iterable[pd.DataFrame] = [pd.DataFrame({"qid": range(1, len(texts) + 1), "query": texts})]
    if queries:
        wanted = {name: Wanted([name]) for name in (*within, *([] if keep is True else keep))}
        wanted["qid"] = Wanted([qid] if qid else QID, "--qid")
        wanted["query"] = Wanted([job.query] if job.query else ["query", "text", "term"], "--query")
        batches = job.read(beir_file(queries, "queries") or queries, wanted, "Searching")
        batches = map(Batch.with_all, batches) if keep is True else batches
        try:
            first = next(batches)
        except FileNotFoundError as error:
            raise FileNotFoundError(f"{error} To search for these words, put --text before them.") from error
        types = {key: _plain(first.table[name].type) for key, name in first.found.items() if key != "qid"} | types
        frames = _query_frames(itertools.chain([first], batches), job.query)

    def runs() -> Iterator[pa.Table]:
        needed: Any = int(min_match) if min_match.isdigit() else min_match
        seen, size = [], min(max(_RUN_ROWS_PER_BATCH // depth, 16), _QUERIES_PER_BATCH)
        for frame in frames:
            seen.append(frame[["qid"]])
            frame, kept = frame.assign(**{name: as_type(frame[name], types[name], queries) for name in within}), keep
            if not is_weighted(frame["query"]):
                frame = frame.assign(query=job.corrected(frame["query"]))
            elif keep:
                kept = [name for name in (frame.columns if keep is True else keep) if name != "query"]
            asked = {"min_match": needed, "min_score": min_score, "within": within, "fetch": fetch, "keep": kept}
            for rows in even_chunks(len(frame), size):
                run = job.scorer.search(frame[rows], depth, phrases=phrases, slop=slop, **asked).reset_index(drop=True)
                shown = run
                if best_passage:
                    with naming(index):
                        best = fts.best_passage(run.iloc[:, :4].assign(_row=run.index), k=k, doc=job.ids.name)
                    run = run.iloc[best.pop("_row")].reset_index(drop=True)
                    shown = pd.concat([best, run.iloc[:, 4:]], axis=1)
                table = _run_table(shown, [seen[0].qid.dtype.kind not in "iuf", job.ids.is_text], types)
                if mark:
                    require_no_clash(["highlight"], run.columns, "The run")
                    found = mark(run[["qid", job.ids.name]].assign(query=_queries_of(run, frame[rows])))
                    table = table.append_column("highlight", to_arrow(found, pa.large_string()))
                yield table
        Ids(stacked(seen).qid)  # An id may be repeated across batches.

    with naming(queries):
        emit(runs(), out)
    job.report()


def _query_frames(batches: Iterable[Batch], query: str | None) -> Iterator[pd.DataFrame]:
    """Frames of qid, query and any others. Weighted terms are gathered first, since a query's may lie in any batch."""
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
        qids, cells = read_queries(frame := stacked(terms), "query", "qid")
        rows = query_rows(frame, cells, "query", "qid").drop(columns=["term", "weight"], errors="ignore")
        yield rows.reset_index(drop=True).assign(qid=qids.labels, query=cells.array)


def _queries_of(run: pd.DataFrame, queries: pd.DataFrame) -> Any:
    return queries["query"].array.take(Ids(queries.qid).find(run.qid))


def _plain(kind: pa.DataType) -> pa.DataType:
    return kind.value_type if pa.types.is_dictionary(kind) else kind


def _run_table(run: pd.DataFrame, text_ids: list[bool], types: dict[str, pa.DataType]) -> pa.Table:
    columns = [pa.array(values) for _, values in run.iloc[:, :4].items()]
    for place, is_text in enumerate(text_ids):
        unsigned = pa.types.is_uint64(columns[place].type)
        columns[place] = columns[place].cast(pa.large_string() if is_text else pa.uint64() if unsigned else pa.int64())
    for name, values in run.iloc[:, 4:].items():
        kind = types[str(name)]
        is_typed = values.dtype != object or not pa.types.is_nested(kind)
        columns.append(pa.array(values).cast(kind) if is_typed else pa.array(values, kind))
    return pa.table(columns, [str(name) for name in run.columns])
