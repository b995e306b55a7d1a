"""The commands that stream pairs or queries past a saved index: ``score``, ``search``, ``count`` and ``highlight``."""

import itertools
import re
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any, NamedTuple

import click
import numpy as np
import pandas as pd
import pyarrow as pa

import fts_batch as fts
from fts_batch._runtime import Array, even_chunks
from fts_batch._tables import (
    Ids,
    as_numbers,
    is_weighted,
    query_rows,
    read_queries,
    require_no_clash,
    to_arrow,
)
from fts_batch.cli import _options
from fts_batch.cli._columns import as_comparable, as_index_ids, as_text, stored_name, stored_names, stored_types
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
    uses_cluster,
)
from fts_batch.cli._scorers import ClusterScorer, open_scorer, open_whole_index, scorer_options
from fts_batch.io import QID_NAMES, FileBatch, WantedColumn, beir_table, concat_frames, find_columns, output_format

# A search takes as many queries at once as give this many hits, within the limits below.
_HITS_PER_BATCH = 1 << 20
_MIN_QUERIES_PER_BATCH = 16
_QUERIES_PER_BATCH = 1 << 14
_PASSAGES_PER_DOCUMENT = 10
_DEPTH_GROWTH = 8
_CORRECTIONS_SHOWN = 20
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
    reader = _QueryReader(scorer, spelling, options, "Searching")
    highlighter = _highlighter(open_whole_index(index), highlight, "--highlight", options) if highlight else None
    fetched = stored_names(scorer.index, options["fetch"], "--fetch")
    reader.expect_stored(fetched)

    def search_batch(batch: _QueryRows) -> pa.Table:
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
    reader = _QueryReader(scorer, spelling, options, "Counting")
    if by is not None:
        by = stored_name(scorer.index, by, "--by")
        reader.expect_stored([by])

    def count_batch(batch: _QueryRows) -> pa.Table:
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


# Spelling


def _open_scorer_and_spelling(path: str, options: OptionValues) -> tuple[Any, "_SpellingCorrector"]:
    if options["syntax"] and options["spell"]:
        raise click.UsageError("--spell would rewrite prefixes and fields, so it cannot go with --syntax. Use word~.")
    scorer = open_scorer(path, options)
    speller = fts.Speller(scorer.index, n_jobs=options["n_jobs"]) if options["spell"] else None
    return scorer, _SpellingCorrector(speller)


class _SpellingCorrector:
    """Corrects batches of queries if it has a speller, and reports the changes on standard error."""

    def __init__(self, speller: Any) -> None:
        self._speller = speller
        self._shown = set[str]()
        self._n_changed = 0

    def correct(self, queries: pd.Series) -> pd.Series:
        queries = as_text(queries)
        if self._speller is None:
            return queries
        corrected = self._speller.correct(queries)
        changes = pd.DataFrame({"before": queries.astype("string"), "after": corrected.astype("string")})
        changes = changes[(changes.before != changes.after).fillna(False)]
        self._n_changed += len(changes)
        for before, after in changes.drop_duplicates().head(_CORRECTIONS_SHOWN).itertuples(index=False):
            if before not in self._shown and len(self._shown) < _CORRECTIONS_SHOWN:
                self._shown.add(before)
                click.echo(f"Spelling: {before!r} -> {after!r}", err=True)
        return corrected

    def report(self) -> None:
        if self._speller is not None:
            rows = "row" if self._n_changed == 1 else "rows"
            click.echo(f"Spelling changed {self._n_changed:,} {rows}.", err=True)


# The queries of search and count


def _check_query_options(options: OptionValues) -> None:
    if bool(options["queries"]) == bool(options["texts"]):
        raise click.UsageError("Give either a file of QUERIES or --text.")
    if options["texts"]:
        refuse(["within", "qid", "query"], "reads each query's own columns. Give a file of QUERIES.")
    if not (options["phrases"] or options["syntax"]):
        refuse(["slop"], "has no effect without --phrases or --syntax.")


class _QueryRows(NamedTuple):
    """Some queries, the source that they came from, and the keyword arguments to search them with."""

    path: str | None
    queries: pd.DataFrame
    arguments: dict[str, Any]


class _QueryReader:
    """Reads the queries in batches, and gives the results of all batches one schema.

    The schema is fixed ahead because Arrow cannot tell the type of a column of objects that is empty in some batch.
    """

    def __init__(self, scorer: Any, spelling: _SpellingCorrector, options: OptionValues, label: str) -> None:
        self._scorer = scorer
        self._spelling = spelling
        self._source = options["queries"]
        self._keep = options["keep"]
        self._filters = _filter_arguments(scorer.index, options)
        self._qids: list[pd.DataFrame] = []
        self._types: dict[str, pa.DataType] = {}  # Of the columns that are kept from the queries, or fetched.

        self._frames: Iterable[pd.DataFrame]
        if self._source:
            first, batches = self._open_source(options, label)
            self._types = {key: _value_type(first.table[name].type) for key, name in first.found.items()}
            self._frames = _query_frames(itertools.chain([first], batches), allow_terms=options["query"] is None)
        else:
            texts = options["texts"]
            self._frames = [pd.DataFrame({"qid": range(1, len(texts) + 1), "query": texts})]
        self._types["query"] = pa.large_string()
        self.expect_stored(self._filters["within"])

    def expect_stored(self, names: list[str]) -> None:
        """Record that the results will have these stored columns."""
        self._types |= stored_types(self._scorer.index, names)

    def batches(self, n_queries: int) -> Iterator[_QueryRows]:
        with locate_errors(self._source):
            for frame in self._frames:
                self._qids.append(frame[["qid"]])
                within = {
                    name: as_comparable(frame[name], self._types[name], self._source)
                    for name in self._filters["within"]
                }
                frame = frame.assign(**within)
                keep = self._keep
                if not is_weighted(frame["query"]):
                    frame = frame.assign(query=self._spelling.correct(frame["query"]))
                elif keep:  # Weighted terms have no query text to keep.
                    names = frame.columns if keep is True else keep
                    keep = [name for name in names if name != "query"]
                for rows in even_chunks(len(frame), n_queries):
                    yield _QueryRows(path=self._source, queries=frame[rows], arguments=self._filters | {"keep": keep})
            Ids(concat_frames(self._qids).qid)  # This refuses an id that is repeated across batches.

    def result_table(self, result: pd.DataFrame, computed: list[str]) -> pa.Table:
        """The `computed` columns hold ids or numbers from the scorer. The others were fetched or kept."""
        ids = self._scorer.ids
        is_text_by_id_column = {"qid": self._qids[0].qid.dtype.kind not in "iuf", ids.name: ids.is_text}
        columns = []
        for name, values in result.items():
            if name not in computed:
                columns.append(_array_of_type(values, self._types[str(name)]))
            elif name in is_text_by_id_column:
                columns.append(_id_array(values, is_text_by_id_column[str(name)]))
            else:
                columns.append(pa.array(values))
        return pa.table(columns, [str(name) for name in result.columns])

    def _open_source(self, options: OptionValues, label: str) -> tuple[FileBatch, Iterator[FileBatch]]:
        """The first batch, which has the columns' types, and the later ones."""
        # A bound of a range may be a value or the name of a column.
        bounds = [bound for pair in self._filters["between"].values() for bound in pair if bound]
        wanted = {bound: WantedColumn([bound], required=False) for bound in bounds}
        kept = [] if self._keep is True else self._keep
        wanted |= {name: WantedColumn([name]) for name in (*self._filters["within"], *kept)}
        wanted["qid"] = WantedColumn([options["qid"]] if options["qid"] else [*QID_NAMES, "_id"], "--qid")
        wanted["query"] = WantedColumn([options["query"]] if options["query"] else ["query", "text", "term"], "--query")

        source = beir_table(self._source, "queries") or self._source
        batches = read_input(source, wanted, options["reading"], label, options["progress"])
        if self._keep is True:
            batches = map(FileBatch.with_all_columns, batches)
        try:
            return next(batches), batches
        except FileNotFoundError as error:
            raise FileNotFoundError(f"{error} To search for these words, put --text before them.") from error


def _filter_arguments(index: Any, options: OptionValues) -> dict[str, Any]:
    """The filters, as keyword arguments of a scorer's `search` and `count`."""
    arguments = pick(options, "min_match", "min_score", "phrases", "slop", "syntax")
    arguments["within"] = stored_names(index, options["within"], "--within")
    arguments["between"] = {
        stored_name(index, name, "--between"): bounds for name, bounds in options["between"].items()
    }
    arguments["collapse"] = None
    if options["collapse"]:
        name, limit = options["collapse"]
        arguments["collapse"] = {stored_name(index, name, "--collapse"): limit}
    return arguments


def _query_frames(batches: Iterable[FileBatch], allow_terms: bool) -> Iterator[pd.DataFrame]:
    """Frames of qid, query and any other wanted columns.

    A table of qid, term and weight is read whole, since one query's terms may lie in any batch.
    """
    term_frames = []
    for batch in batches:
        if not (allow_terms and batch.found["query"].lower() == "term"):
            yield batch.frame()
            continue
        weight_column = find_columns(batch.table.schema.names, {"weight": WantedColumn(["weight"])}, batch.path)
        frame = batch._replace(found=batch.found | weight_column).frame()
        terms = as_text(frame.pop("query"))
        term_frames.append(frame.assign(term=terms, weight=as_numbers(frame.weight, batch.path)))

    if term_frames:
        frame = concat_frames(term_frames)
        qids, queries = read_queries(frame, "query", "qid")
        rows = query_rows(frame, queries, "query", "qid").drop(columns=["term", "weight"], errors="ignore")
        yield rows.reset_index(drop=True).assign(qid=qids.labels, query=queries.array)


def _value_type(arrow_type: pa.DataType) -> pa.DataType:
    return arrow_type.value_type if pa.types.is_dictionary(arrow_type) else arrow_type


def _array_of_type(values: pd.Series, arrow_type: pa.DataType) -> pa.Array:
    if values.dtype == object and pa.types.is_nested(arrow_type):  # Arrow cannot always infer a nested type.
        return pa.array(values, arrow_type)
    return pa.array(values).cast(arrow_type)


def _id_array(values: pd.Series, is_text: bool) -> pa.Array:
    ids = pa.array(values)
    if is_text:
        return ids.cast(pa.large_string())
    return ids if pa.types.is_uint64(ids.type) else ids.cast(pa.int64())
