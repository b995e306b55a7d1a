"""``fts-batch search`` and ``count``: streaming queries past a saved index."""

from collections.abc import Iterator
from typing import Any

import click
import pyarrow as pa

import fts_batch as fts
from fts_batch._tables import Ids, require_no_clash, to_arrow
from fts_batch.cli import _options, _scoring_options
from fts_batch.cli._asking import Asking, asking
from fts_batch.cli._help import command, option, under
from fts_batch.cli._highlight import highlighter
from fts_batch.cli._stored import stored_names, stored_types
from fts_batch.cli._streams import emit, naming
from fts_batch.io import output_format

_RUN_ROWS_PER_BATCH = 1 << 20
_QUERIES_PER_BATCH = 1 << 14
_PASSAGES_PER_DOCUMENT = 10


@command("index queries.csv -k 100 --fetch title --out run.csv")
@asking
@option("-k", type=click.IntRange(1), default=10, show_default=True, help="Documents for each query.")
@_options.fetch
@under("Output")("--highlight", metavar="FIELD", help="A stored column, whose best stretch is added as HTML.")
@_options.stretch
@under("Output")("--best-passage", is_flag=True, help="In an index of passages, give documents by their best one.")
@option("--depth", type=click.IntRange(1), help="Passages to look at for --best-passage.  [default: 10 times k]")
@_scoring_options.scoring
@_options.reading
@_options.running
@_options.cluster
def search(
    k: int, out: str | None, fetch: Any, highlight: str | None, best_passage: bool, depth: int | None, **options: Any
) -> None:
    """Search a saved INDEX for QUERIES: a table of qid and query, or of qid, term and weight; or a BEIR folder."""
    if output_format(out) == "trec":
        _options.refuse(
            ["fetch", "keep", "highlight"], "adds columns, which a TREC run cannot hold. Write CSV or Parquet."
        )
    _options.refuse([] if highlight else ["words", "tags"], "has no effect without --highlight.")
    _options.refuse([] if best_passage else ["depth"], "has no effect without --best-passage.")
    depth, asked, mark = (
        depth or k * (_PASSAGES_PER_DOCUMENT if best_passage else 1),
        Asking(options, "Searching"),
        None,
    )
    if highlight:
        settings = {name: options[name] for name in ("words", "tags", "syntax", "n_jobs")}
        _, mark = highlighter(options["index"], highlight, "--highlight", **settings)
    job, fetch = asked.job, stored_names(asked.job.index, fetch, "--fetch")
    asked.types |= stored_types(job.index, fetch)

    def runs() -> Iterator[pa.Table]:
        for queries, arguments in asked.batches(min(max(_RUN_ROWS_PER_BATCH // depth, 16), _QUERIES_PER_BATCH)):
            shown = run = job.scorer.search(queries, depth, fetch=fetch, **arguments).reset_index(drop=True)
            if best_passage:
                with naming(options["index"]):
                    best = fts.best_passage(run.iloc[:, :4].assign(_row=run.index), k=k, doc=job.ids.name)
                run = run.iloc[best.pop("_row")].reset_index(drop=True)
                shown = best.join(run.iloc[:, 4:])
            table = asked.table(shown, list(shown.columns[:4]))
            if mark:
                require_no_clash(["highlight"], run.columns, "The run")
                texts = queries["query"].array.take(Ids(queries.qid).find(run.qid))
                found = mark(run[["qid", job.ids.name]].assign(query=texts))
                table = table.append_column("highlight", to_arrow(found, pa.large_string()))
            yield table

    with naming(asked.source):
        emit(runs(), out)
    job.report()


@command("index queries.csv --syntax --by guide")
@asking
@option(
    "--by",
    metavar="COLUMN",
    help="A stored column, for each value of which the hits are counted.",
)
@_scoring_options.scoring
@_options.reading
@_options.running
@_options.cluster
def count(out: str | None, by: str | None, **options: Any) -> None:
    """Count the documents of a saved INDEX that search would find for each of QUERIES."""
    output_format(out, is_run=False)
    asked = Asking(options, "Counting")
    if by is not None:
        asked.types |= stored_types(asked.job.index, [by := asked.stored_name(by, "--by")])
    counts = (
        asked.job.scorer.count(queries, by=by, **arguments) for queries, arguments in asked.batches(_QUERIES_PER_BATCH)
    )
    with naming(asked.source):
        emit((asked.table(part, ["qid", "hits"]) for part in counts), out)
    asked.job.report()
