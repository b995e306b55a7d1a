"""A page for a colleague: each run's measures, and the hits of its worst and most changed queries, side by side."""

import html
import re
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from fts_batch._page import (
    MAX_TEXT_LENGTH,
    MAX_WORD_LENGTH,
    cell_html,
    counted,
    document_html,
    escaped,
    report_path,
    write_page,
)
from fts_batch._runtime import Array, check_flag, check_integer, short_repr
from fts_batch._storage import PathLike, StorageOptions
from fts_batch._tables import ColumnSelection, Ids, Queries, accepts_tables, read_queries
from fts_batch.evaluation._compare import (
    DEFAULT_K,
    DEFAULT_MEASURE,
    TIE_TOLERANCE,
    measure_table,
    measured_runs,
    overlap_table,
    overlaps,
    ranked_runs,
    require_no_measure,
)
from fts_batch.evaluation._runs import Ranking, comparable_ids
from fts_batch.highlighting import highlight
from fts_batch.scoring import Scorer, checked_scorer

_SNIPPET_WORDS = 24
_MAX_TERMS_SHOWN = 20
_SIGNIFICANCE = 0.05
_MARK = re.compile("</?mark>")


@accepts_tables
def report(
    path: PathLike,
    runs: Mapping[Any, pd.DataFrame],
    qrels: pd.DataFrame | None = None,
    *,
    queries: Queries,
    scorer: Scorer,
    measure: str | Iterable[str] = DEFAULT_MEASURE,
    n: int = 50,
    k: int = DEFAULT_K,
    columns: ColumnSelection = None,
    syntax: bool = False,
    query: str = "query",
    qid: str = "qid",
    doc: str | None = None,
    storage_options: StorageOptions = None,
) -> None:
    """Write one HTML file that compares runs, and shows why some queries do badly.

    It lists the last run's worst queries, those that changed most from the first run, and those with no hits or no
    judgments. Each has the runs' best hits side by side, and the ranks and missing terms of its best relevant document.

    Parameters
    ----------
    path, storage_options
        As for `Index.save`.
    runs, qrels, measure, qid, doc
        As for `compare`. The first measure chooses the queries. Without `qrels`, the overlap does.
    queries, syntax, query
        What the runs were searched with, as for `search`.
    scorer : scorer
        Its index gives the documents' text, if it stores that, and it tells which terms are missing.
    n : int
        The number of queries in each list.
    k : int
        The number of hits that are shown, and that the overlap is of.
    columns : list of str, optional
        The stored columns to show. A report is passed around, so by default it shows only the indexed fields.
    """
    target = report_path(path, storage_options)
    n = check_integer("n", n)
    k = check_integer("k", k)
    qids, cells = read_queries(queries, query, qid)
    documents = _Documents(checked_scorer("scorer", scorer), columns, check_flag("syntax", syntax), cells)
    comparison = _Comparison(runs, qrels, measure, k, qids, qid, doc)

    lists = {heading: (numbers[:n], len(numbers)) for heading, numbers in comparison.lists().items() if len(numbers)}
    shown = np.unique(np.concatenate([np.empty(0, int), *(numbers for numbers, _ in lists.values())]))
    cards = _Cards(comparison, documents, shown, k)
    write_page(
        target,
        title=f"{counted(len(comparison.names), 'run')} on {counted(len(qids), 'query', 'queries')}",
        summary=_summary(comparison, documents),
        overview=_overview_html(comparison, k),
        sections=[cards.section_html(heading, numbers, total) for heading, (numbers, total) in lists.items()],
    )


class _Comparison:
    """The runs' figures. A query is its row number in `qids`, and a run is its place in `names`.

    Attributes
    ----------
    values : DataFrame
        Queries by runs: the first measure or else the overlap, or NaN where there is none.
    judgments : DataFrame
        ``number``, ``docno`` and ``label``. The number is -1 for a query that `qids` lacks.
    """

    def __init__(self, runs: Any, qrels: Any, measure: Any, k: int, qids: Ids, qid: str, doc: str | None) -> None:
        self.qids = qids
        self.is_judged = qrels is not None
        if self.is_judged:
            results = measured_runs(runs, qrels, measure, qid, doc)
            rankings = {name: result.ranking for name, result in results.items()}
        else:
            require_no_measure(measure)
            rankings = ranked_runs(runs, qid, doc)
        self.names = list(rankings)
        self.rankings = list(rankings.values())
        self.has_hits = np.column_stack([self._has_hits(name, ranking) for name, ranking in rankings.items()])
        by_run = overlaps(rankings, k)
        self.overlaps = overlap_table(by_run)

        if self.is_judged:
            self.measures = measure_table(results)
            self.measure = self.measures.index[0][0]
            values = [result.per_query[self.measure] for result in results.values()]
            judged = next(iter(results.values())).qrels.set_axis(["qid", "docno", "label"], axis=1)
            self.judgments = judged.assign(number=qids.find(judged.qid), docno=comparable_ids(judged.docno).array)
        else:
            self.measure = "overlap"
            values = [queries.overlap for queries in by_run.values()]
            self._footrules = self._by_number([queries.footrule for queries in by_run.values()])
        self.values = self._by_number(values)

    def lists(self) -> dict[str, pd.Index]:
        """The queries under each heading of the page, in order."""
        values = self.values
        last_name = escaped(self.names[-1], MAX_WORD_LENGTH)
        lacks_hits = ~self.has_hits.all(axis=1)
        if not self.is_judged:
            moves = pd.DataFrame({"loss": 1 - values.min(axis=1), "footrule": self._footrules.max(axis=1)})
            moved = moves[moves.gt(0).any(axis=1)].sort_values(list(moves), ascending=False, kind="stable")
            return {"The queries that moved most": moved.index, "Queries with no hits": values.index[lacks_hits]}

        # With no relevant document, a query scores 0 whatever the ranking.
        has_relevant = values.index.isin(self.judgments.number[self.judgments.label > 0])
        changes = values.sub(values[0], axis=0).abs().max(axis=1)
        changed = changes[changes > TIE_TOLERANCE].sort_values(ascending=False, kind="stable")
        return {
            f"The worst queries of <q>{last_name}</q>": values.iloc[has_relevant, -1].sort_values(kind="stable").index,
            "The queries that changed most": changed.index,
            "Queries with no hits, or no relevant document": values.index[lacks_hits | ~has_relevant],
        }

    def _has_hits(self, name: Any, ranking: Ranking) -> Array:
        answered = ranking.top(1).qid
        numbers = self.qids.find(answered)
        if (numbers < 0).any():
            raise ValueError(
                f"run {name!r} has the query {short_repr(answered[numbers < 0].tolist()[0])}, which queries lacks "
                f"({(numbers < 0).sum():,} in all). Pass the queries that the runs were searched with."
            )
        return np.bincount(numbers, minlength=len(self.qids)) > 0

    def _by_number(self, by_qid: list[pd.Series]) -> pd.DataFrame:
        # The last row is for the queries that are not found.
        table = np.full((len(self.qids) + 1, len(by_qid)), np.nan)
        for run, values in enumerate(by_qid):
            table[self.qids.find(values.index.to_series(name="qid")), run] = values
        return pd.DataFrame(table[:-1])


class _Documents:
    """Shows documents for queries. Pairs are frames with a query's ``number`` and a ``docno``."""

    def __init__(self, scorer: Scorer, columns: ColumnSelection, syntax: bool, cells: pd.Series) -> None:
        self._scorer = scorer
        self._index = scorer.index
        self._syntax = syntax
        self.cells = cells
        stored_fields = [name for name in self._index.fields if name in self._index.stored]
        self.columns = self._index.reader.stored.resolve_names(stored_fields if columns is None else columns, "columns")

    def html(self, pairs: pd.DataFrame) -> list[str]:
        indexed = self._indexed(pairs)
        cells = pd.DataFrame({name: self._cells_html(indexed, name) for name in self.columns}, indexed.index)
        by_row = cells.to_dict("index")
        absent = {"index": "<em>This document is not in the index.</em>"}
        return [
            document_html(docno, by_row.get(row, {}) if row in indexed.index else absent)
            for row, docno in enumerate(pairs.docno.tolist())
        ]

    def missing_terms_html(self, pairs: pd.DataFrame) -> list[str]:
        indexed = self._indexed(pairs)
        parts = self._scorer.explain(indexed, doc="docno", syntax=self._syntax, absent=True)
        terms = parts.term[(parts.tf == 0) & parts.term.notna()].groupby(level=0).head(_MAX_TERMS_SHOWN)
        is_known = self._index.reader.term_table.find(pa.array(terms.tolist(), pa.large_string())) >= 0
        items = [
            f'<span class="term">{escaped(term, MAX_WORD_LENGTH)}{"" if known else " (in no document)"}</span>'
            for term, known in zip(terms, is_known, strict=True)
        ]
        listed = "It lacks " + pd.Series(items, terms.index, object).groupby(level=0).agg(" ".join)
        sentences = listed.reindex(indexed.index, fill_value="It has every term of the query.")
        return sentences.reindex(range(len(pairs)), fill_value="").tolist()

    def _indexed(self, pairs: pd.DataFrame) -> pd.DataFrame:
        """The pairs whose documents the index has, with their queries, and labelled by their positions."""
        table = pd.DataFrame({"query": self.cells.array[pairs.number.to_numpy()], "docno": pairs.docno.array})
        return table[self._scorer.ids.find(table.docno) >= 0]

    def _cells_html(self, pairs: pd.DataFrame, name: str) -> list[str]:
        stored = self._index.reader.stored
        docs = self._scorer.ids.find(pairs.docno)
        values = stored.array(name, docs)
        if getattr(values.type, "value_type", values.type) not in (pa.string(), pa.large_string()):
            return [cell_html(value) for value in values.to_pylist()]
        tags = "<mark>", "</mark>"
        snippets = highlight(
            pairs, self._index, name, words=_SNIPPET_WORDS, tags=tags, syntax=self._syntax, doc="docno"
        )
        return [_shortened(snippet) for snippet in snippets.tolist()]


def _shortened(snippet: str) -> str:
    """A snippet has few words, but those and the gaps between them may be of any length."""
    room = MAX_TEXT_LENGTH
    parts = []
    for place, part in enumerate(map(html.unescape, _MARK.split(snippet))):
        text = html.escape(part[:room])
        parts.append(f"<mark>{text}</mark>" if place % 2 else text)
        room -= len(part)
        if room < 0:
            parts.append("&hellip;")
            break
    return f"<bdi>{''.join(parts)}</bdi>" if snippet.strip() else ""


class _BestRelevant(NamedTuple):
    label: int
    ranks: list[float]  # In each run, or NaN.
    document: str
    missing_terms: str


class _Cards:
    """The HTML of the `shown` queries. Each is a line that opens to the runs' hits."""

    def __init__(self, comparison: _Comparison, documents: _Documents, shown: Array, k: int) -> None:
        self._comparison = comparison
        self._documents = documents
        shown_qids = Ids(comparison.qids.take(shown), known_unique=True)
        all_hits = []
        for ranking in comparison.rankings:
            hits = ranking.rows(shown_qids.find(ranking.qids) >= 0)
            all_hits.append(hits.assign(number=shown[shown_qids.find(hits.qid)]).drop(columns="qid"))
        self._hit_lists = [self._lists_html(hits[hits["rank"] <= k]) for hits in all_hits]
        self._best_relevant = self._find_best_relevant(all_hits, shown) if comparison.is_judged else {}

    def section_html(self, heading: str, numbers: pd.Index, total: int) -> str:
        comparison = self._comparison
        names = "".join(f'<span class="value">{escaped(name, MAX_WORD_LENGTH)}</span>' for name in comparison.names)
        legend = f'<div class="line"><span class="query">{escaped(comparison.measure)}, by query</span>{names}</div>'
        cards = "\n".join(self._card_html(number, is_open=place == 0) for place, number in enumerate(numbers))
        share = f'<a href="#top">{len(numbers):,} of {total:,} &uarr;</a>'
        return f'<section class="queries"><h2><span>{heading}</span>{share}</h2>{legend}{cards}</section>'

    def _card_html(self, number: int, is_open: bool) -> str:
        comparison = self._comparison
        values = comparison.values.iloc[number].tolist()
        query = cell_html(self._documents.cells.iloc[number]) or "<em>An empty query</em>"
        qid = escaped(comparison.qids.labels[number], MAX_WORD_LENGTH)
        line = f'<span class="query">{query} <code>{qid}</code>{self._flags_html(number)}</span>'
        line += "".join(_value_html(value, values[0]) for value in values)
        runs = "".join(
            f"<div><h3>{escaped(name, MAX_WORD_LENGTH)}</h3>{lists.get(number, '<p>No hits.</p>')}</div>"
            for name, lists in zip(comparison.names, self._hit_lists, strict=True)
        )
        return (
            f'<details{" open" * is_open}><summary class="line">{line}</summary>'
            f'{self._best_relevant_html(number)}<div class="runs">{runs}</div></details>'
        )

    def _flags_html(self, number: int) -> str:
        comparison = self._comparison
        without_hits = np.flatnonzero(~comparison.has_hits[number])
        flags = [f"no hits in {escaped(comparison.names[run], MAX_WORD_LENGTH)}" for run in without_hits]
        if len(without_hits) == len(comparison.names):
            flags = ["no hits"]
        if comparison.is_judged and number not in self._best_relevant:
            flags.append("no relevant document" if comparison.values.iloc[number].notna().any() else "no judgments")
        return "".join(f' <span class="column">{flag}</span>' for flag in flags)

    def _best_relevant_html(self, number: int) -> str:
        best = self._best_relevant.get(number)
        if best is None:
            return ""
        places = [
            f"{'not found' if np.isnan(rank) else f'rank {rank:,.0f}'} in {escaped(name, MAX_WORD_LENGTH)}"
            for name, rank in zip(self._comparison.names, best.ranks, strict=True)
        ]
        return (
            f'<div class="best documents"><h3>The best relevant document, with label {best.label}: {", ".join(places)}'
            f"</h3>{best.document}<p>{best.missing_terms}</p></div>"
        )

    def _lists_html(self, hits: pd.DataFrame) -> dict[int, str]:
        """One run's list of hits for each query that has any."""
        hits = hits.sort_values(["number", "rank"])
        labels = self._labels(hits)
        items = [
            f'<li><span class="share">{rank}{_label_html(label)}</span>{document}</li>'
            for rank, label, document in zip(hits["rank"], labels, self._documents.html(hits), strict=True)
        ]
        joined = pd.Series(items, dtype=object).groupby(hits.number.to_numpy()).agg("".join)
        return {number: f'<ol class="documents">{list_items}</ol>' for number, list_items in joined.items()}

    def _labels(self, hits: pd.DataFrame) -> Any:
        if not self._comparison.is_judged or hits.empty:
            return np.full(len(hits), np.nan)
        return hits.merge(self._comparison.judgments, "left", ["number", "docno"]).label

    def _find_best_relevant(self, all_hits: list[pd.DataFrame], shown: Array) -> dict[int, _BestRelevant]:
        """Of a query's documents with its highest label, it is the one that the last run ranks best."""
        judgments = self._comparison.judgments
        relevant = judgments[judgments.number.isin(shown) & (judgments.label > 0)].reset_index(drop=True)
        runs = list(range(len(all_hits)))
        for run, hits in enumerate(all_hits):
            relevant[run] = relevant.merge(hits, "left", ["number", "docno"])["rank"] if len(hits) else np.nan
        in_order = relevant.sort_values([*runs[::-1], "docno"]).sort_values("label", ascending=False, kind="stable")
        best = in_order.drop_duplicates("number")
        fields = (
            best.label.tolist(),
            best[runs].to_numpy(float).tolist(),
            self._documents.html(best),
            self._documents.missing_terms_html(best),
        )
        return dict(zip(best.number.tolist(), map(_BestRelevant, *fields), strict=True))


def _value_html(value: float, baseline: float) -> str:
    change = "better" if value > baseline + TIE_TOLERANCE else "worse" if value < baseline - TIE_TOLERANCE else ""
    return f'<span class="value {change}">{"&ndash;" if np.isnan(value) else f"{value:.3f}"}</span>'


def _label_html(label: float) -> str:
    if np.isnan(label):
        return ""
    return f'<span class="grade {"relevant" if label > 0 else ""}">label {label:.0f}</span>'


def _p_html(p_value: float) -> str:
    return "p&nbsp;&lt;&nbsp;0.001" if p_value < 0.001 else f"p&nbsp;=&nbsp;{p_value:.3f}"


def _summary(comparison: _Comparison, documents: _Documents) -> str:
    sentences = []
    if len(comparison.names) > 1:
        sentences.append(f"Each run is compared with {escaped(comparison.names[0], MAX_WORD_LENGTH)}.")
        sentences.append("The overlap is the share of a query&rsquo;s top hits that both have.")
    if comparison.is_judged:
        judgments = comparison.judgments
        if len(comparison.names) > 1:
            sentences.append(f"If p is above {_SIGNIFICANCE}, a difference may be luck.")
        sentences.append("A hit with no label was not judged, and counts as not relevant.")
        n_unjudged = len(comparison.qids) - judgments.number[judgments.number >= 0].nunique()
        n_unknown = judgments.qid[judgments.number < 0].nunique()
        if n_unjudged:
            sentences.append(f"The measures leave out {counted(n_unjudged, 'query', 'queries')} with no judgments.")
        if n_unknown:
            sentences.append(
                f"The judgments also cover {counted(n_unknown, 'other query', 'other queries')}, counted as 0."
            )
    if not documents.columns:
        sentences.append("Documents are shown by id alone. To show their text, store it in the index.")
    return " ".join([*sentences, "Open a query to see its hits."])


def _overview_html(comparison: _Comparison, k: int) -> str:
    """A table with a column for each run."""
    rows: dict[str, list[str]] = {}
    is_compared = len(comparison.names) > 1
    for measure, table in comparison.measures.groupby("measure", sort=False) if comparison.is_judged else ():
        # A difference that may be luck gets no colour.
        baselines = table["mean"].mask(table.p_value <= _SIGNIFICANCE, table["mean"].iloc[0])
        rows[escaped(measure)] = list(map(_value_html, table["mean"], baselines))
        if is_compared:
            verdicts = [
                f"{run.wins:,}&nbsp;better, {run.losses:,}&nbsp;worse, {_p_html(run.p_value)}"
                for run in table[1:].itertuples()
            ]
            rows[f"{escaped(measure)}, by query"] = ["", *verdicts]
    if is_compared:
        rows[f"Overlap of the top {k:,}"] = ["", *(f"{overlap:.1%}" for overlap in comparison.overlaps.overlap[1:])]
    rows["Queries with no hits"] = [f"{count:,}" for count in (~comparison.has_hits).sum(axis=0)]

    header = "".join(f"<th>{escaped(name, MAX_WORD_LENGTH)}</th>" for name in comparison.names)
    body = "".join(
        f"<tr><th>{title}</th>{''.join(f'<td>{cell}</td>' for cell in cells)}</tr>" for title, cells in rows.items()
    )
    return f"<nav><table><tr><td></td>{header}</tr>{body}</table></nav>"
