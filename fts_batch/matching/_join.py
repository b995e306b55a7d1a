"""A similarity join: one table's rows as queries against another's, by the tf-idf cosine of normalised names."""

import re
import string
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple, TypeAlias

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
    rows_of,
    sum_matrices,
    take_rows,
)
from fts_batch._engine import PrefixFilter, Search, Vectors, top_k
from fts_batch._queries import QueryTerms, TermMatrix
from fts_batch._runtime import Array, check_flag, check_number, warn
from fts_batch._tables import (
    ColumnSelection,
    arrow_series,
    column,
    column_names,
    concat_stored,
    require_row_order,
    texts_of,
    to_store,
)
from fts_batch.index import Index, field_names, subindex
from fts_batch.scoring import DotProduct, LexicalScorer, TfIdf, by_field
from fts_batch.text import Analyzer

On: TypeAlias = str | Iterable[str] | Mapping[str, float]

# Equal rows have a cosine of 1 but for rounding, so any cosine this high counts as 1.
_NEARLY_ONE = 1 - 1e-5
# Under this cosine, a row's prefix is most of the row, and MaxScore is quicker than prefix filtering.
_MIN_SCORE_FOR_PREFIXES = 0.7
# A join is slow if it visits this many postings, which takes minutes on two cores. Whole words would help if the
# mean row also has this many n-grams.
_SLOW_POSTINGS = 3e11
_LONG_ROW_NGRAMS = 100


class Join:
    """A search of the right table for the rows of the left one, under the right table's statistics.

    `tables` has the left and the right frame by name, or one frame, which is joined to itself. The other arguments are
    as for `match`.

    Rows with the same terms and the same `within` values are searched for, and found, only once. Each such set of
    equal rows is called a record here, and records are numbered in order of their first rows.

    Attributes
    ----------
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

        # There is a cosine for each of these sets of fields.
        weighted_fields = [field for field in fields if weights[field]]
        field_sets = [fields] if check_flag("pooled", pooled) else [[field] for field in weighted_fields]
        indexes = []
        for what, frame in tables.items():
            if len(tables) > 1:
                require_row_order(frame, what)
            texts = pd.DataFrame({field: text_column(frame, field, what, analyzer) for field in fields})
            texts = texts.rename_axis("row")
            indexes.append(
                [Index.build(texts, names, analyzer=analyzer, n_jobs=n_jobs, progress=progress) for names in field_sets]
            )
        blocks = _block_codes(tables, block_columns, block_values)
        sides = [_make_side(own, own_blocks, weights) for own, own_blocks in zip(indexes, blocks, strict=True)]
        left, right = sides[0], sides[-1]
        self.left = left.records
        self.right = right.records
        self.n_left = len(self.left.firsts)
        self.n_right = len(self.right.firsts)

        cosines = _cosines(left, right, weights, n_jobs, progress)
        if len(cosines) > 1:
            cosines = [_weighted_mean(cosines, [weights[field] for field in weighted_fields])]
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
    records: DuplicateRows


def _block_codes(tables: dict[str, pd.DataFrame], columns: list[str], values: list[pa.Table]) -> list[Array]:
    """For each table, each row's block: a code for its `within` values, or -1 if no right row can share them."""
    if not columns:
        return [np.zeros(len(frame), int) for frame in tables.values()]
    right_groups = concat_stored(values[-1:]).groups(columns, "within")
    return [right_groups.within(table).query_groups for table in values]


def _make_side(indexes: list[Index], blocks: Array, weights: dict[str, float]) -> _Side:
    term_freqs = [
        sum_matrices(index.reader.counts[field] * weights[field] for field in index.fields) for index in indexes
    ]
    text_codes = [factorize_rows(rows_of(term_freq)) for term_freq in term_freqs]
    records = DuplicateRows(*text_codes, blocks + 1)  # Codes may not be negative.
    return _Side(indexes=indexes, term_freqs=term_freqs, blocks=blocks, records=records)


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


def _weighted_mean(cosines: list[_Cosine], weights: list[float]) -> _Cosine:
    """With the columns' unit vectors side by side, one dot product is the weighted mean of their cosines."""
    documents = sparse.hstack([cosine.scorer.document_matrix() for cosine in cosines], "csr")
    queries = [
        csr(cosine.queries.terms, len(cosine.scorer.index.reader.vocabulary)) * (weight / sum(weights))
        for cosine, weight in zip(cosines, weights, strict=True)
    ]
    # An n-gram may occur in several columns, so the new index's terms are just the matrix's column numbers.
    terms = pa.array(np.arange(documents.shape[1])).cast(pa.large_string())
    index = Index.from_counts({"columns": documents}, terms.to_pandas(), analyzer=Analyzer(pretokenized=True))
    first = cosines[0].scorer
    scorer = DotProduct(index, n_jobs=first.n_jobs, progress=first.progress)
    return _Cosine(scorer, _as_queries(sparse.hstack(queries, "csr"), terms, scorer))


def _as_queries(weights: sparse.csr_array, vocabulary: pa.LargeStringArray, scorer: LexicalScorer) -> Vectors:
    """The rows of a matrix over `vocabulary`, as query vectors over the scorer's own vocabulary."""
    weights.eliminate_zeros()
    return scorer.query_vectors(QueryTerms(TermMatrix(weights, vocabulary), "on", scorer.index.reader, scorer.n_jobs))


# Normalising names before they are cut into n-grams.

# A comma ends a word, so between two digits it is replaced by this character, which does not.
_DECIMAL_COMMA = "\N{ARABIC DECIMAL SEPARATOR}"
_MINUS = "\N{MINUS SIGN}"
_CONNECTORS = (
    re.sub("[,;]", "", string.punctuation)
    + "\N{HYPHEN}\N{NON-BREAKING HYPHEN}\N{EN DASH}\N{RIGHT SINGLE QUOTATION MARK}"
    + _DECIMAL_COMMA
)
# The options of the default analyzer.
TRIGRAMS: dict[str, Any] = {"ngrams": 3, "fold_accents": True, "connectors": _CONNECTORS}


class _Rewrite(NamedTuple):
    trigger: str  # A quick pattern, which finds every text that the rules could change.
    rules: dict[str, str]  # From a pattern to its replacement.


# "K. R. Holt" becomes "K.R. Holt", whose initials are one word, as those of "KR Holt" are.
_JOIN_INITIALS = _Rewrite(r"\.\pZ\pL([.,\pZ]|$)", {r"(^|[^\pL\pN])(\pL\.)\pZ(\pL(?:[.,]|$|\pZ))": r"\1\2\3"})
# Without these, 2,5 would equal 5,2, and both .5 and -5 would equal 5.
_PROTECT_NUMBERS = _Rewrite(
    r"[0-9],[0-9]|(^|[ (])[-.]+[0-9]|[^\x00-\x7F]",
    {
        r"(\p{Nd})[,\x{FF0C}](\p{Nd})": rf"\1{_DECIMAL_COMMA}\2",
        r"(\p{Nd})[\x{B7}\x{FF0E}](\p{Nd})": r"\1.\2",  # A middle dot or a full-width stop.
        r"(\p{Nd})[\x{2044}\x{FF0F}](\p{Nd})": r"\1/\2",  # A fraction slash or a full-width slash.
        r"(\p{Nd})\x{D7}(\p{Nd})": r"\1x\2",  # A multiplication sign.
        r"(\p{Nd})([\x{B2}\x{B3}\x{B9}\x{2070}\x{2074}-\x{2079}])": r"\1^\2",  # A superscript digit.
        rf"(^|[\pZ(])([-{_MINUS}]?)\.(\p{{Nd}})": r"\1\20.\3",  # .5 becomes 0.5.
        rf"(^|[\pZ(])[-{_MINUS}](\p{{Nd}})": r"\10~\2",  # -5 becomes 0~5, which puts the sign inside the word.
    },
)
_DROP_HYPHENS = _Rewrite("-", {r"(\d)-(\d)": r"\1\2"})


def text_column(frame: pd.DataFrame, name: Any, what: str, analyzer: Analyzer) -> pd.Series:
    """A column to match on, indexed by row number. For an n-gram analyzer, its text is normalised."""
    cells = column(frame, name, what, "on").reset_index(drop=True)
    if not (isinstance(analyzer, Analyzer) and analyzer.ngrams):
        return cells
    texts = texts_of(cells, lists_hold_tokens=False)
    if texts.type != pa.large_string():
        return cells
    texts = _rewrite(texts, _JOIN_INITIALS)
    if analyzer.rules > 2:  # These rewrites belong to version 3 of the rules for text.
        if _DECIMAL_COMMA in analyzer.connectors:
            texts = _rewrite(texts, _PROTECT_NUMBERS)
        if "-" in analyzer.connectors:
            texts = _normalise_codes(texts)
    return arrow_series(texts, cells)


def _normalise_codes(texts: pa.LargeStringArray) -> pa.LargeStringArray:
    """Rewrite ``555-1234`` as ``5551234 5-1``.

    Codes are often typed without their hyphens. This makes a code similar to that spelling, but not equal to it.
    """
    has_code = pc.match_substring_regex(texts, r"\d-\d")
    with_codes = texts.filter(has_code)
    hyphenated_digits = pc.replace_substring_regex(with_codes, r"(?s).*?((?:\d-)+\d)|.+", r"\1 ")
    without_hyphens = _rewrite(with_codes, _DROP_HYPHENS)
    rewritten = pc.binary_join_element_wise(without_hyphens, hyphenated_digits, pa.scalar(" ", texts.type))
    return pc.replace_with_mask(texts, has_code, rewritten)


def _rewrite(texts: pa.LargeStringArray, rewrite: _Rewrite) -> pa.LargeStringArray:
    is_triggered = pc.match_substring_regex(texts, rewrite.trigger)
    changed = texts.filter(is_triggered)
    for pattern, replacement in rewrite.rules.items():
        for _ in range(2):  # Matches cannot overlap, so one pass misses every second one in a chain such as 1-2-3.
            changed = pc.replace_substring_regex(changed, pattern, replacement)
    return pc.replace_with_mask(texts, is_triggered, changed) if len(changed) else texts
