"""Reading a command's queries in batches, with their filters and any corrections to their spelling."""

import itertools
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import click
import pandas as pd
import pyarrow as pa

from fts_batch._runtime import even_chunks
from fts_batch._tables import Ids, as_numbers, is_weighted, query_rows, read_queries
from fts_batch.cli._columns import as_comparable, as_text, stored_name, stored_names, stored_types
from fts_batch.cli._options import OptionValues, pick
from fts_batch.cli._pipeline import locate_errors, read_input
from fts_batch.io import QID_NAMES, FileBatch, WantedColumn, beir_table, concat_frames, find_columns

_CORRECTIONS_SHOWN = 20


class SpellingCorrector:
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


class QueryRows(NamedTuple):
    """Some queries, the source that they came from, and the keyword arguments to search them with."""

    path: str | None
    queries: pd.DataFrame
    arguments: dict[str, Any]


class QueryReader:
    """Reads the queries in batches, and gives the results of all batches one schema.

    The schema is fixed ahead because Arrow cannot tell the type of a column of objects that is empty in some batch.
    """

    def __init__(self, scorer: Any, spelling: SpellingCorrector, options: OptionValues, label: str) -> None:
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

    def batches(self, n_queries: int) -> Iterator[QueryRows]:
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
                    yield QueryRows(path=self._source, queries=frame[rows], arguments=self._filters | {"keep": keep})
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
