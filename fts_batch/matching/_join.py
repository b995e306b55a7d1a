"""A similarity join: one table's rows as queries against another's, by the tf-idf cosine of normalised names."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import NamedTuple, TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse

from fts_batch._arrays import (
    DuplicateRows,
    Groups,
    Hits,
    Within,
    at_least_score,
    csr,
    factorize_rows,
    keep_columns,
    rows_of,
    sum_matrices,
    take_rows,
)
from fts_batch._engine import PrefixFilter, Search, Vectors, top_k
from fts_batch._queries import QueryTerms, TermMatrix
from fts_batch._runtime import Array, check_flag, check_number, warn
from fts_batch._tables import (
    ColumnSelection,
    column_names,
    concat_stored,
    require_row_order,
    to_store,
)
from fts_batch.index import Index, field_names, subindex
from fts_batch.matching._names import TRIGRAMS, flat_texts, text_column
from fts_batch.scoring import DotProduct, LexicalScorer, TfIdf, by_field
from fts_batch.text import Analyzer, folded

On: TypeAlias = str | Iterable[str] | Mapping[str, float]

# Equal rows have a cosine of 1 but for rounding, so any cosine this high counts as 1.
_NEARLY_ONE = 1 - 1e-5
# The share of a pooled score that comes from comparing each column with its like.
_LIKE_COLUMNS_SHARE = 0.1
# Accents only break ties. Their weight is far above the rounding of a float32, but too small to cost a score of 1.
_ACCENTS_WEIGHT = 5e-6
# Under this cosine, a row's prefix is most of the row, and MaxScore is quicker than prefix filtering.
_MIN_SCORE_FOR_PREFIXES = 0.7
# A join is slow if it visits this many postings, which takes minutes on two cores. Whole words would help if the
# mean row also has this many n-grams.
_SLOW_POSTINGS = 3e11
_LONG_ROW_NGRAMS = 100


class Join:
    """A search of the right table for the rows of the left one, under the right table's statistics.

    `tables` has the left and the right frame by name, or one frame, which is joined to itself. The other arguments are
    as for `match`, but for these three:

    - Without `refines_score`, neither accents nor like columns count in a pooled score.
    - `joins_bare_initials` reads "K R" as "KR".
    - `tell_apart` takes rows of a self-join and its `fields`, and gives codes. Rows whose codes differ are not equal.

    Rows with the same terms and the same `within` values are searched for, and found, only once. Each such set of
    equal rows is called a record here, and records are numbered in order of their first rows.

    Attributes
    ----------
    fields : list of str
        The columns of `on` that have a weight.
    left, right : DuplicateRows
        Which rows make up each record.
    n_left, n_right : int
        The numbers of records.
    can_match : array of bool, of shape (n_left,)
        Whether a left record has any terms, and `within` values that some right record shares.
    """

    def __init__(
        self,
        tables: dict[str, pd.DataFrame],
        on: On,
        *,
        min_score: float = 0,
        within: ColumnSelection = None,
        pooled: bool = True,
        analyzer: Analyzer | None = None,
        refines_score: bool = True,
        joins_bare_initials: bool = True,
        tell_apart: Callable[[Array, list[str]], list[Array]] | None = None,
        n_jobs: int | None = None,
        progress: bool | None = None,
    ) -> None:
        fields = field_names(list(on) if isinstance(on, Mapping) else on, "on")
        self._min_score = min(check_number("min_score", min_score, high=1), _NEARLY_ONE)
        weights = by_field("on", on if isinstance(on, Mapping) else None, fields, 1.0)
        if isinstance(within, bool) or not any(weights.values()):
            raise ValueError("on must give a column a weight above 0, and within must name its columns.")
        analyzer = Analyzer(**TRIGRAMS) if analyzer is None else analyzer
        block_columns = column_names(within, (), "within")
        block_values = [to_store(frame, block_columns, what, "within") for what, frame in tables.items()]

        # There is a cosine for each of these sets of fields: the pooled ones, and then each alone.
        self.fields = [field for field in fields if weights[field]]
        field_sets = [fields] if check_flag("pooled", pooled) else []
        if len(self.fields) > 1 or not pooled:
            field_sets += [[field] for field in self.fields]
        texts = []
        indexes = []
        for what, frame in tables.items():
            if len(tables) > 1:
                require_row_order(frame, what)
            cells = {field: text_column(frame, field, what, analyzer, joins_bare_initials) for field in fields}
            texts.append(pd.DataFrame(cells).rename_axis("row"))
            indexes.append(
                [
                    Index.build(texts[-1], names, analyzer=analyzer, n_jobs=n_jobs, progress=progress)
                    for names in field_sets
                ]
            )
        blocks = _block_codes(tables, block_columns, block_values)
        accents = _accented_terms(texts, self.fields, analyzer, n_jobs) if refines_score else [None] * len(tables)
        sides = [_make_side(*parts, weights) for parts in zip(indexes, blocks, accents, strict=True)]
        if tell_apart is not None:
            sides = [side._replace(records=_split(side.records, tell_apart, self.fields)) for side in sides]
        left, right = sides[0], sides[-1]
        self.left = left.records
        self.right = right.records
        self.n_left = len(self.left.firsts)
        self.n_right = len(self.right.firsts)

        cosines = _cosines(left, right, weights, n_jobs, progress)
        self._column_cosines = cosines[-len(self.fields) :]
        shares = np.array([weights[field] for field in self.fields]) / sum(weights.values())
        if pooled and refines_score and len(cosines) > 1:
            shares = np.append(1 - _LIKE_COLUMNS_SHARE, _LIKE_COLUMNS_SHARE * shares)
        elif pooled:
            cosines = cosines[:1]
            shares = np.ones(1)
        if len(cosines) > 1 or left.accents is not None:
            cosines = [_weighted_mean(cosines, shares, left, right, skips_empty=pooled)]
        self._scorer, self._queries = cosines[0]

        left_blocks = left.blocks[self.left.firsts]
        right_blocks = right.blocks[self.right.firsts]
        self._within = None
        if block_columns:
            self._within = Within(Groups(right_blocks, right_blocks.max(initial=0) + 1), left_blocks)
        self.can_match = (np.diff(self._queries.terms.indptr) > 0) & (left_blocks >= 0)
        self._prefix_filter = None
        if self._min_score >= _MIN_SCORE_FOR_PREFIXES:
            self._prefix_filter = PrefixFilter(self._scorer.matrix, self._queries, self._min_score)
        if analyzer.ngrams and not block_columns:
            self._warn_if_slow()

    def top(self, records: Array, k: int, thresholds: Array | None = None) -> Hits:
        """The best `k` right records for each of some left `records`.

        With `thresholds`, of shape (n_right,), a pair must also score more than its right record's threshold.
        """
        search = Search(records, k, self._min_score, within=self._within, to_beat=thresholds)
        if self._prefix_filter is not None:
            return self._prefix_filter.top(search)
        return at_least_score(top_k(self._scorer.matrix, self._queries, search), self._min_score)

    def column_cosines(self, field: str, lefts: Array, rights: Array) -> Array:
        """The cosine of one column alone, for pairs of records."""
        scorer, queries = self._column_cosines[self.fields.index(field)]
        return scorer.matrix.score_candidates(queries, lefts, rights, None)[0]

    def is_filled(self, field: str) -> Array:
        """For each left record, whether its cell has a term that the right table has in that column."""
        return np.diff(self._column_cosines[self.fields.index(field)].queries.terms.indptr) > 0

    def _warn_if_slow(self) -> None:
        query_terms = self._queries.terms.indices
        n_postings = self._scorer.index.reader.own_stats.terms.doc_freq[query_terms].sum()
        if n_postings > _SLOW_POSTINGS and len(query_terms) > _LONG_ROW_NGRAMS * self.n_left:
            warn(
                "These texts are long and many, so comparing their n-grams will take many minutes or hours. Whole "
                "words are far faster: pass analyzer=fts.Analyzer() (--ngrams 0)."
            )


def as_cosines(scores: Array) -> Array:
    """A join's scores as they are reported: exactly 1 for equal rows, and never more."""
    return np.where(scores >= _NEARLY_ONE, 1, scores).astype(np.float32)


class _Side(NamedTuple):
    """One table of a join. The two lists have an item for each set of fields."""

    indexes: list[Index]
    term_freqs: list[sparse.csr_array]  # Of shape (n_rows, n_terms), summed over the fields with their weights.
    blocks: Array
    accents: sparse.csr_array | None  # The counts of the terms with accents, or None if neither table has any.
    records: DuplicateRows


def _block_codes(tables: dict[str, pd.DataFrame], columns: list[str], values: list[pa.Table]) -> list[Array]:
    """For each table, each row's block: a code for its `within` values, or -1 if no right row can share them."""
    if not columns:
        return [np.zeros(len(frame), int) for frame in tables.values()]
    right_groups = concat_stored(values[-1:]).groups(columns, "within")
    return [right_groups.within(table).query_groups for table in values]


def _accented_terms(
    tables: list[pd.DataFrame], fields: list[str], analyzer: Analyzer, n_jobs: int | None
) -> list[sparse.csr_array | None]:
    """For each table, its rows' counts of the terms whose accents `analyzer` takes off, over one vocabulary."""
    nothing: list[sparse.csr_array | None] = [None] * len(tables)
    if analyzer.fold_accents is not True or analyzer.pretokenized:
        return nothing
    columns = {field: pa.concat_arrays([flat_texts(table[field]) for table in tables]) for field in fields}
    cells = {field: pc.if_else(pc.string_is_ascii(texts), None, texts) for field, texts in columns.items()}
    if all(texts.null_count == len(texts) for texts in cells.values()):
        return nothing
    frame = pa.table(cells).to_pandas(types_mapper=pd.ArrowDtype).rename_axis("row")
    index = Index.build(frame, fields, analyzer=replace(analyzer, fold_accents=False), n_jobs=n_jobs, progress=False)
    terms = index.reader.vocabulary
    has_accent = np.asarray(pc.not_equal(terms, folded(terms, analyzer)))
    if not has_accent.any():
        return nothing
    numbers = np.where(has_accent, np.cumsum(has_accent) - 1, -1)
    counts = keep_columns(sum_matrices(index.reader.counts[field] for field in fields), numbers, has_accent.sum())
    return [counts[: len(tables[0])], counts[len(tables[0]) :]][: len(tables)]


def _make_side(
    indexes: list[Index], blocks: Array, accents: sparse.csr_array | None, weights: dict[str, float]
) -> _Side:
    term_freqs = [
        sum_matrices(index.reader.counts[field] * weights[field] for field in index.fields) for index in indexes
    ]
    text_codes = [factorize_rows(rows_of(term_freq)) for term_freq in (*term_freqs, accents) if term_freq is not None]
    records = DuplicateRows(*text_codes, blocks + 1)  # Codes may not be negative.
    return _Side(indexes=indexes, term_freqs=term_freqs, blocks=blocks, accents=accents, records=records)


def _split(
    records: DuplicateRows, tell_apart: Callable[[Array, list[str]], list[Array]], fields: list[str]
) -> DuplicateRows:
    """Only the rows that share their record are looked at, and those are usually few."""
    rows = np.flatnonzero(records.sizes[records.codes] > 1)
    if not len(rows):
        return records
    codes = np.zeros(len(records.codes), np.int64)
    codes[rows] = DuplicateRows(*tell_apart(rows, fields)).codes
    return DuplicateRows(records.codes, codes)


class _Cosine(NamedTuple):
    """A scorer on the right records, and the left records as its queries."""

    scorer: LexicalScorer
    queries: Vectors


def _cosines(
    left: _Side, right: _Side, weights: dict[str, float], n_jobs: int | None, progress: bool | None
) -> list[_Cosine]:
    cosines = []
    for left_index, term_freq, right_index in zip(left.indexes, left.term_freqs, right.indexes, strict=True):
        scorer = TfIdf(
            subindex(right_index, right.records.firsts),
            weights={field: weights[field] for field in right_index.fields},
            n_jobs=n_jobs,
            progress=progress,
        )
        queries = _as_queries(
            csr(take_rows(rows_of(term_freq), left.records.firsts), term_freq.shape[1]),
            left_index.reader.vocabulary,
            scorer,
        )
        cosines.append(_Cosine(scorer, queries))
    return cosines


def _weighted_mean(cosines: list[_Cosine], shares: Array, left: _Side, right: _Side, skips_empty: bool) -> _Cosine:
    """With unit vectors side by side, each times the root of its share, one dot product is the mean of their cosines.

    With `skips_empty`, the share of a row's empty cell goes to its other vectors, so that equal rows still score 1.
    """
    query_parts = [csr(cosine.queries.terms, len(cosine.scorer.index.reader.vocabulary)) for cosine in cosines]
    queries = _side_by_side(query_parts, shares, left, skips_empty)
    documents = _side_by_side([cosine.scorer.document_matrix() for cosine in cosines], shares, right, skips_empty)
    # An n-gram may occur in several columns, so the new index's terms are just the matrix's column numbers.
    terms = pa.array(np.arange(documents.shape[1])).cast(pa.large_string())
    index = Index.from_counts({"columns": documents}, terms.to_pandas(), analyzer=Analyzer(pretokenized=True))
    first = cosines[0].scorer
    scorer = DotProduct(index, n_jobs=first.n_jobs, progress=first.progress)
    return _Cosine(scorer, _as_queries(queries, terms, scorer))


def _side_by_side(parts: list[sparse.csr_array], shares: Array, side: _Side, skips_empty: bool) -> sparse.csr_array:
    """The vectors of one side's records for `_weighted_mean`, followed by the unit vectors of any accents."""
    firsts = side.records.firsts
    row_shares = [
        share * ((np.diff(term_freq.indptr)[firsts] > 0) | (not skips_empty))
        for share, term_freq in zip(shares, side.term_freqs, strict=False)
    ]
    if side.accents is not None:
        counts = side.accents[firsts].astype(np.float64)
        norms = np.sqrt(counts.power(2).sum(axis=1))
        parts = [*parts, _scale_rows(counts, 1 / np.maximum(norms, 1))]
        row_shares.append(_ACCENTS_WEIGHT * (norms > 0))
    totals = np.maximum(sum(row_shares), np.finfo(float).tiny)
    scaled = [_scale_rows(part, np.sqrt(share / totals)) for part, share in zip(parts, row_shares, strict=True)]
    return sparse.hstack(scaled, "csr")


def _scale_rows(matrix: sparse.csr_array, factors: Array) -> sparse.csr_array:
    values = matrix.data * np.repeat(factors, np.diff(matrix.indptr))
    return csr(rows_of(matrix)._replace(data=values.astype(np.float32)), matrix.shape[1])


def _as_queries(weights: sparse.csr_array, vocabulary: pa.LargeStringArray, scorer: LexicalScorer) -> Vectors:
    """The rows of a matrix over `vocabulary`, as query vectors over the scorer's own vocabulary."""
    weights.eliminate_zeros()
    return scorer.query_vectors(QueryTerms(TermMatrix(weights, vocabulary), "on", scorer.index.reader, scorer.n_jobs))
