"""The commands that stream pairs or queries past a saved index: ``score``, ``search``, ``count`` and ``highlight``."""

import re
from collections.abc import Callable
from functools import partial
from typing import Any

import click
import numpy as np
import pandas as pd
import pyarrow as pa

import fts_batch as fts
from fts_batch._runtime import Array, even_chunks
from fts_batch._tables import Ids, require_no_clash, to_arrow
from fts_batch.cli import _options
from fts_batch.cli._cluster import uses_cluster
from fts_batch.cli._columns import as_index_ids, stored_name, stored_names
from fts_batch.cli._options import Decorator, OptionValues, command, group, option, pick, refuse
from fts_batch.cli._pipeline import (
    Annotation,
    PairReader,
    UnknownIds,
    annotate_rows,
    locate_errors,
    read_input,
    require_new_columns,
    run_pipeline,
)
from fts_batch.cli._query_reader import QueryReader, QueryRows, SpellingCorrector
from fts_batch.cli._scorers import ClusterScorer, open_scorer, open_whole_index, scorer_options
from fts_batch.io import FileBatch, WantedColumn, output_format

# A search takes as many queries at once as give this many hits, within the limits below.
_HITS_PER_BATCH = 1 << 20
_MIN_QUERIES_PER_BATCH = 16
_QUERIES_PER_BATCH = 1 << 14
_PASSAGES_PER_DOCUMENT = 10
_DEPTH_GROWTH = 8
# A run starts with the query id, the document id, the score and the rank. Fetched and kept columns follow.
_N_RUN_COLUMNS = 4
# Highlighted spans start with the pair's two columns. Each span's own columns follow.
_N_PAIR_COLUMNS = 2


def _parse_ranges(
    context: click.Context, parameter: click.Parameter, texts: tuple[str, ...]
) -> dict[str, list[str | None]]:
    """``price=10..`` as ``{"price": ["10", None]}``."""
    ranges: dict[str, list[str | None]] = {}
    for text in texts:
        name, _, bounds = text.partition("=")
        if bounds.count("..") != 1 or "..." in bounds or name in ranges:
            raise click.BadParameter(
                "expected each column once, with a range such as price=10..50 or price=..max_price; "
                f"got {name}={bounds}."
            )
        ranges[name] = [bound.strip() or None for bound in bounds.split("..")]
    return ranges


def _parse_collapse(context: click.Context, parameter: click.Parameter, text: str | None) -> tuple[str, int] | None:
    """A stored column, and how many hits to keep for each of its values."""
    if text is None:
        return None
    name, equals_sign, limit = text.partition("=")
    if equals_sign and not (limit.isdecimal() and int(limit) > 0):
        raise click.BadParameter(f"expected a stored column, as in brand or brand=2; got {text!r}.")
    return name, int(limit or 1)


def _parse_min_match(context: click.Context, parameter: click.Parameter, text: str) -> int | float | str:
    """A number of words as an integer, or a share of them as a float."""
    if text == "all":
        return text
    if text.isdecimal():
        return int(text)
    share = re.fullmatch(r"(\d*\.?\d+)(%?)", text)
    # Shifting the exponent gives the float that 0.07 does, which dividing 7 by 100 need not.
    if share and 0 < (value := float(share[1] + ("e-2" if share[2] else ""))) <= 1:
        return value
    raise click.BadParameter(f"expected a number of words, a share such as 0.75 or 75%, or all; got {text!r}.")


def _query_options(out_option: Decorator) -> Decorator:
    """What ``search`` and ``count`` share: the queries, and the filters on their hits."""
    filter_option = partial(option, section="Filters")
    return group(
        click.argument("index"),
        click.argument("queries", required=False),
        option("--text", "-t", "texts", multiple=True, help="A query, in place of a file. May be repeated."),
        out_option,
        _options.qid_column,
        option(
            "--keep", section="Output", callback=_options.parse_names_or_all, help="Columns of QUERIES to add, or all."
        ),
        _options.syntax,
        filter_option(
            "--min-match",
            default="1",
            show_default=True,
            callback=_parse_min_match,
            help="How many query words a hit needs: a number, a share such as 0.75 or 75%, or all.",
        ),
        filter_option("--min-score", type=float, help="Leave out lower scores."),
        filter_option(
            "--within", callback=_options.parse_names, help="Stored columns in which a hit must equal its query."
        ),
        filter_option(
            "--between",
            multiple=True,
            callback=_parse_ranges,
            metavar="COLUMN=LOW..HIGH",
            help="A range of a stored column. An end is a value, a column of QUERIES, or left out. May be repeated.",
        ),
        filter_option(
            "--collapse",
            callback=_parse_collapse,
            metavar="COLUMN[=N]",
            help="Keep the best hit, or N, for each value.",
        ),
        filter_option(
            "--phrases", type=click.Choice(["quoted", "whole"]), help="What must stand in a hit as a phrase."
        ),
        filter_option("--slop", type=click.IntRange(0), default=0, help="How many other words a phrase may hold."),
    )


def _check_query_options(options: OptionValues) -> None:
    if bool(options["queries"]) == bool(options["texts"]):
        raise click.UsageError("Give either a file of QUERIES or --text.")
    if options["texts"]:
        refuse(["within", "qid", "query"], "reads each query's own columns. Give a file of QUERIES.")
    if not (options["phrases"] or options["syntax"]):
        refuse(["slop"], "has no effect without --phrases or --syntax.")


_scoring_options = group(
    _options.query_column,
    scorer_options,
    option("--spell", section="Scoring", is_flag=True, help="Correct unknown query words, and report the changes."),
    _options.reading,
    _options.running,
    _options.cluster,
)
_snippet_options = group(
    option("--words", section="Output", type=click.IntRange(1), default=30, show_default=True, help="In a highlight."),
    option(
        "--tags",
        section="Output",
        nargs=2,
        default=("<b>", "</b>"),
        show_default=True,
        help="Before and after a match.",
    ),
)


@command("index log.csv --weights title=3 --out scored.parquet")
@click.argument("index")
@click.argument("pairs")
@_options.out
@_options.doc_column
@_options.missing
@option("--name", section="Output", default="score", show_default=True, help="The new column's name.")
@_options.syntax
@_scoring_options
def score(index: str, pairs: str, out: str | None, missing: str, name: str, **options: Any) -> None:
    """Score PAIRS of query text and document id against a saved INDEX. Writes their rows, with a score."""
    refuse(["hybrid_depth"], "has no effect on given pairs. It is for a search.")
    if options["spell"] and name == "corrected_query":
        raise click.UsageError("--spell adds the column corrected_query. Choose another --name.")
    scorer, spelling = _open_scorer_and_spelling(index, options)
    doc = scorer.ids.name
    unknown_ids = UnknownIds(missing)

    def score_batch(batch: FileBatch) -> Annotation:
        require_new_columns(batch, [name], "Call the new one otherwise with --name.")  # Scoring may take long.
        as_read = batch.frame()
        frame = as_read.assign(query=spelling.correct(as_read["query"]))
        frame[doc] = as_index_ids(as_read[doc], scorer.ids)
        scores = scorer.score(frame, missing="nan", syntax=options["syntax"]).to_numpy()

        has_no_score = np.isnan(scores)
        is_unknown = has_no_score
        if options["syntax"]:  # A pair that its query's operators rule out has no score either.
            is_unknown = has_no_score & ~_are_indexed(scorer, frame[doc])
        if is_unknown.any():
            unknown_ids.add(as_read[doc][is_unknown].rename(batch.found[doc]))

        added = {name: pa.array(scores, mask=has_no_score if has_no_score.any() else None)}
        if options["spell"]:
            added["corrected_query"] = pa.array(frame["query"], pa.large_string())
        return Annotation(added)

    wanted = {
        "query": WantedColumn([options["query"] or "query"], "--query"),
        doc: WantedColumn([options["doc"] or doc], "--doc"),
    }
    # A local scorer takes dictionary-encoded text as it is. Dask and the speller need plain text.
    reading = options["reading"]._replace(keep_encoded=not (uses_cluster(options) or options["spell"]))
    annotate_rows(
        read_input(pairs, wanted, reading, "Scoring", options["progress"]), score_batch, out, keep_metadata=True
    )
    unknown_ids.report("score")
    spelling.report()


def _are_indexed(scorer: Any, ids: pd.Series) -> Array:
    if isinstance(scorer, ClusterScorer):
        return scorer.are_indexed(ids)
    return scorer.ids.find(ids) >= 0


@command("index queries.csv -k 100 --fetch title --out run.csv")
@_query_options(_options.out_of_type(_options.TABLE_OR_RUN_OUTPUT))
@option("-k", type=click.IntRange(1), default=10, show_default=True, help="Documents for each query.")
@_options.fetch
@option("--highlight", section="Output", metavar="FIELD", help="A stored column, whose best snippet is added as HTML.")
@_snippet_options
@option(
    "--best-passage", section="Output", is_flag=True, help="In an index of passages, give documents by their best one."
)
@option("--depth", type=click.IntRange(1), help="Passages that --best-passage takes at first.  [default: 10 times k]")
@_scoring_options
def search(
    index: str, k: int, out: str | None, highlight: str | None, best_passage: bool, depth: int | None, **options: Any
) -> None:
    """Search a saved INDEX for QUERIES: a table of qid and query, or of qid, term and weight; or a BEIR folder."""
    if output_format(out) == "trec":
        refuse(["fetch", "keep", "highlight"], "adds columns, which a TREC run cannot hold. Write CSV or Parquet.")
    if not highlight:
        refuse(["words", "tags"], "has no effect without --highlight.")
    if not best_passage:
        refuse(["depth"], "has no effect without --best-passage.")
    _check_query_options(options)
    n_hits = (depth or k * _PASSAGES_PER_DOCUMENT) if best_passage else k

    scorer, spelling = _open_scorer_and_spelling(index, options)
    doc = scorer.ids.name
    reader = QueryReader(scorer, spelling, options, "Searching")
    highlighter = _highlighter(open_whole_index(index), highlight, "--highlight", options) if highlight else None
    fetched = stored_names(scorer.index, options["fetch"], "--fetch")
    reader.expect_stored(fetched)

    def search_batch(batch: QueryRows) -> pa.Table:
        def find(queries: pd.DataFrame, n_hits: int) -> pd.DataFrame:
            return scorer.search(queries, n_hits, fetch=fetched, **batch.arguments).reset_index(drop=True)

        def by_document(hits: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame]:
            with locate_errors(index):
                return _best_passages(hits, k, doc)

        if best_passage:
            run, hits = by_document(_passages_of_top_documents(find, by_document, batch.queries, k, n_hits))
        else:
            run = hits = find(batch.queries, k)
        table = reader.result_table(run, computed=list(run.columns[:_N_RUN_COLUMNS]))
        if highlighter:
            require_no_clash(["highlight"], hits.columns, "The run")
            texts = batch.queries["query"].array.take(Ids(batch.queries.qid).find(hits.qid))
            snippets = highlighter(hits[["qid", doc]].assign(query=texts))
            table = table.append_column("highlight", to_arrow(snippets, pa.large_string()))
        return table

    n_queries = min(max(_HITS_PER_BATCH // n_hits, _MIN_QUERIES_PER_BATCH), _QUERIES_PER_BATCH)
    run_pipeline(reader.batches(n_queries), search_batch, out)
    spelling.report()


def _passages_of_top_documents(
    find: Callable[[pd.DataFrame, int], pd.DataFrame],
    by_document: Callable[[pd.DataFrame], tuple[pd.DataFrame, pd.DataFrame]],
    queries: pd.DataFrame,
    k: int,
    depth: int,
) -> pd.DataFrame:
    """The best passage of each query's top `k` documents. Where fewer documents fill the `depth`, it goes deeper."""
    found: list[pd.DataFrame] = []
    waiting = queries
    while len(waiting) or not found:
        goes_deeper = np.zeros(len(waiting), bool)
        for rows in even_chunks(len(waiting), max(_HITS_PER_BATCH // depth, 1)):
            hits = find(waiting[rows], depth)
            run, passages = by_document(hits)
            with_more = hits.qid[hits["rank"] == depth]
            unfinished = with_more[~with_more.isin(run.qid[run["rank"] == k])]
            found.append(passages[~passages.qid.isin(unfinished)])
            goes_deeper[rows] = waiting[rows].qid.isin(unfinished)
        waiting = waiting[goes_deeper]
        depth *= _DEPTH_GROWTH
    passages = pd.concat([part for part in found if len(part)] or found[:1])
    return passages.iloc[np.argsort(Ids(queries.qid).find(passages.qid), kind="stable")].reset_index(drop=True)


def _best_passages(hits: pd.DataFrame, k: int, doc: str) -> tuple[pd.DataFrame, pd.DataFrame]:
    """A run of documents with their best passages' other columns, and those passages' own rows of `hits`."""
    documents = fts.best_passage(hits.iloc[:, :_N_RUN_COLUMNS].assign(_row=hits.index), k=k, doc=doc)
    passages = hits.iloc[documents.pop("_row")].reset_index(drop=True)
    return documents.join(passages.iloc[:, _N_RUN_COLUMNS:]), passages


@command("index queries.csv --syntax --by guide")
@_query_options(_options.out)
@option("--by", metavar="COLUMN", help="A stored column, for each value of which the hits are counted.")
@_scoring_options
def count(index: str, out: str | None, by: str | None, **options: Any) -> None:
    """Count the documents of a saved INDEX that search would find for each of QUERIES."""
    _check_query_options(options)
    scorer, spelling = _open_scorer_and_spelling(index, options)
    reader = QueryReader(scorer, spelling, options, "Counting")
    if by is not None:
        by = stored_name(scorer.index, by, "--by")
        reader.expect_stored([by])

    def count_batch(batch: QueryRows) -> pa.Table:
        counts = scorer.count(batch.queries, by=by, **batch.arguments)
        return reader.result_table(counts, computed=["qid", "hits"])

    run_pipeline(reader.batches(_QUERIES_PER_BATCH), count_batch, out)
    spelling.report()


@command("index log.csv --field body --out marked.csv")
@click.argument("index")
@click.argument("pairs")
@option("--field", required=True, help="The stored column of text.")
@_options.out
@_options.pair_columns
@_snippet_options
@option(
    "--spans",
    section="Output",
    is_flag=True,
    help="Write a row for each match, with its start and end, in place of HTML.",
)
@_options.syntax
@_options.reading
@_options.running
def highlight(index: str, pairs: str, field: str, out: str | None, spans: bool, **options: Any) -> None:
    """Write the rows of PAIRS, of query text and document id, with the best snippet of the document as HTML."""
    if spans:
        refuse(["words", "tags"], "has no effect with --spans, which lists every match.")
    opened = open_whole_index(index)
    highlighter = _highlighter(opened, field, "--field", options)
    reader = PairReader(opened.reader.ids, options)

    def highlight_batch(batch: FileBatch) -> Annotation:
        result = highlighter(reader.frame(batch).reset_index(drop=True), spans=spans)
        columns = result.iloc[:, _N_PAIR_COLUMNS:] if spans else result.to_frame()
        added = {
            name: to_arrow(values, None if values.dtype.kind == "i" else pa.large_string())
            for name, values in columns.items()
        }
        return Annotation(added, source_rows=columns.index.to_numpy() if spans else None)

    annotate_rows(reader.batches(pairs), highlight_batch, out, keep_metadata=True)


def _highlighter(index: Any, field: str, flag: str, options: OptionValues) -> Callable[..., Any]:
    """A function from pairs to their highlights in the stored column that `flag` names."""
    settings = pick(options, "words", "tags", "syntax", "n_jobs")
    return partial(fts.highlight, index=index, field=stored_name(index, field, flag), progress=False, **settings)


def _open_scorer_and_spelling(path: str, options: OptionValues) -> tuple[Any, SpellingCorrector]:
    if options["syntax"] and options["spell"]:
        raise click.UsageError("--spell would rewrite prefixes and fields, so it cannot go with --syntax. Use word~.")
    scorer = open_scorer(path, options)
    speller = fts.Speller(scorer.index, n_jobs=options["n_jobs"]) if options["spell"] else None
    return scorer, SpellingCorrector(speller)
