"""The features that a `Matcher` learns from: how similar the two rows of a pair are, column by column.

`tables` always has the two frames, under the keys ``"left"`` and ``"right"``.
"""

from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from fts_batch._arrays import Rows, offsets_of, row_sums, rows_of, take_rows
from fts_batch._engine import Vectors
from fts_batch._runtime import Array, require_memory, warn
from fts_batch._tables import ColumnTypeError, arrow_series, as_quantities, column, decoded, row_label, to_arrow
from fts_batch.index import Index
from fts_batch.matching._names import TRIGRAMS, Codes, flat_texts, text_column
from fts_batch.scoring import BM25F
from fts_batch.text import Analyzer

# The kinds of column. These strings are saved with a model.
TEXT = "text"
NUMBERS = "numbers"
DATES = "dates"
# Long whole numbers may be quantities or codes, such as telephone numbers. They are compared in both ways.
DIGITS = "digits"
# The first features are the join's cosine and its two margins.
N_COSINE_FEATURES = 3
LEFT_MARGIN = 1
RIGHT_MARGIN = 2

_BYTES_PER_PAIR_AND_COLUMN = 40
_SECONDS_PER_DAY = 86_400
_LOOKS_NUMERIC = r"[^\w]{0,2}\d[\d.,/ ]*\D{0,4}"  # Such as $12.50, 9,99 EUR or 29/06/2023.
_SAMPLED_CELLS = 1000
# Names that have nothing to do with each other reach about this cosine by chance.
_CHANCE_COSINE = 0.3
_LEAST_LONG_NUMBER = 1000


class Candidates(NamedTuple):
    """Pairs of a left and a right row number, with their cosines from the join."""

    lefts: Array
    rights: Array
    cosines: Array


def pair_features(
    tables: dict[str, pd.DataFrame],
    column_kinds: list[tuple[Any, str]],
    pairs: Candidates,
    joins_bare_initials: bool,
    n_jobs: int | None,
) -> list[Array]:
    """An array of shape (n_pairs,) for each feature. Saved models rely on the order of the features."""
    n_bytes = len(pairs.lefts) * _BYTES_PER_PAIR_AND_COLUMN * (len(column_kinds) + 1)
    require_memory(n_bytes, "The candidates' features", "Lower k, or match in parts.")
    left_margins = margins(pairs.lefts, pairs.cosines)
    # With a small left table, a pair has no rival for its right row. That must not count in the pair's favour.
    right_margins = np.minimum(margins(pairs.rights, pairs.cosines), 0)
    features = [pairs.cosines, left_margins, right_margins]
    for name, kind in column_kinds:
        for _, values in similarities(tables, name, kind, pairs.lefts, pairs.rights, joins_bare_initials, n_jobs):
            features.append(values.astype(np.float32))
    return features


def name_features(tables: dict[str, pd.DataFrame], names: Iterable[Any], pairs: Candidates) -> list[Array]:
    """More features, which tell a row's partner from the name that merely happens to be nearest.

    The first lets a linear model treat low cosines apart. The others say whether a column's numbers and codes agree.
    """
    features = [np.minimum(pairs.cosines / _CHANCE_COSINE, 1)]
    for name in names:
        texts = pa.concat_arrays([flat_texts(column(frame, name, what, "on")) for what, frame in tables.items()])
        codes = Codes(texts, Analyzer(**TRIGRAMS))
        features.append(codes.agree(pairs.lefts, pairs.rights + len(tables["left"])).astype(np.float32))
    return features


def margins(rows: Array, scores: Array) -> Array:
    """Each pair's score minus the best score among the other pairs of its row, or minus 0 if there are none."""
    best = np.zeros(rows.max(initial=0) + 1, scores.dtype)
    np.maximum.at(best, rows, scores)
    is_best = scores == best[rows]
    is_sole_best = is_best & (np.bincount(rows, is_best)[rows] == 1)
    runner_up = np.zeros_like(best)
    np.maximum.at(runner_up, rows[~is_sole_best], scores[~is_sole_best])
    return scores - np.where(is_sole_best, runner_up[rows], best[rows])


def column_kind(tables: dict[str, pd.DataFrame], name: Any) -> str:
    """One of the kinds above. Strings, as from a CSV file, count as numbers or dates if all of them parse."""
    kinds = set()
    parse_errors = []
    are_long_and_whole = True
    for what, frame in tables.items():
        cells = column(frame, name, what, "compare")
        try:
            values, are_dates = _quantities(frame, name, what)
        except (TypeError, ValueError, pa.ArrowException) as error:
            kinds.add(TEXT)
            if _looks_numeric(cells):
                parse_errors.append(str(error))
        else:
            if not np.isnan(values).all():
                kinds.add(DATES if are_dates else NUMBERS)
                present = values[~np.isnan(values)]
                are_long_and_whole &= bool((present % 1 == 0).all() and np.median(present) >= _LEAST_LONG_NUMBER)
    if DATES in kinds and len(kinds) > 1:
        raise ColumnTypeError(
            f"Column {name!r} holds dates in only one table. Convert the other's, as with pd.to_datetime."
        )
    if parse_errors:
        warn(f"Column {name!r} is compared as text, which tells less. {parse_errors[0]}")
    if kinds == {NUMBERS} and are_long_and_whole:
        return DIGITS
    return TEXT if TEXT in kinds or not kinds else kinds.pop()


def _looks_numeric(cells: pd.Series) -> bool:
    sample = cells.dropna().head(_SAMPLED_CELLS).astype(str)
    return bool(sample.str.fullmatch(_LOOKS_NUMERIC).mean() > 0.5)


def similarities(
    tables: dict[str, pd.DataFrame],
    name: Any,
    kind: str,
    lefts: Array,
    rights: Array,
    joins_bare_initials: bool,
    n_jobs: int | None,
) -> Iterator[tuple[str, Array]]:
    """The name and the values of each of one column's features. A value is NaN where a cell has nothing to compare."""
    if kind == TEXT:
        yield from _text_similarities(tables, name, lefts, rights, joins_bare_initials, n_jobs)
        return
    yield from _quantity_similarities(tables, name, kind, lefts, rights)
    if kind == DIGITS:
        digits = {what: _digits(frame, name, what) for what, frame in tables.items()}
        yield from islice(_text_similarities(digits, name, lefts, rights, joins_bare_initials, n_jobs), 2)


def _digits(frame: pd.DataFrame, name: Any, what: str) -> pd.DataFrame:
    """A frame of just the column `name`, as text that is the same for strings, floats and integers."""
    cells = decoded(column(frame, name, what, "compare"))
    if pd.api.types.is_float_dtype(cells):
        cells = cells.where(cells.abs() < 2**63).round().astype("Int64")
    return cells.astype("string").str.extract(r"([1-9]\d*)", expand=False).to_frame()


def _quantity_similarities(
    tables: dict[str, pd.DataFrame], name: Any, kind: str, lefts: Array, rights: Array
) -> Iterator[tuple[str, Array]]:
    values = {}
    for what, frame in tables.items():
        values[what], are_dates = _quantities(frame, name, what)
        if are_dates != (kind == DATES) and not np.isnan(values[what]).all():
            held = DATES if kind == DATES else NUMBERS
            raise ColumnTypeError(f"Column {name!r} of {what} must hold {held}, as it did for fit. Convert it.")
    left_values = values["left"][lefts]
    right_values = values["right"][rights]
    difference = np.abs(left_values - right_values)
    yield "equal", np.where(np.isnan(difference), np.nan, difference == 0)
    if kind == DATES:
        yield "nearness", -np.log1p(difference / _SECONDS_PER_DAY)
    else:
        magnitude = np.maximum(np.abs(left_values), np.abs(right_values))
        yield "nearness", -difference / np.maximum(magnitude, np.finfo(float).tiny)


def _quantities(frame: pd.DataFrame, name: Any, what: str) -> tuple[Array, bool]:
    """A column as floats, and whether those are dates, in seconds."""
    cells = decoded(column(frame, name, what, "compare"))
    array = to_arrow(cells.astype(object) if isinstance(cells.dtype, pd.CategoricalDtype) else cells)
    if array.type == pa.bool_():
        array = array.cast(pa.int8())
    return as_quantities(array, f"column {name!r} of {what}", lambda row: f" in {row_label(cells, row)}")


def _text_similarities(
    tables: dict[str, pd.DataFrame],
    name: Any,
    lefts: Array,
    rights: Array,
    joins_bare_initials: bool,
    n_jobs: int | None,
) -> Iterator[tuple[str, Array]]:
    """The summed idf of the terms that both cells hold, as a share of each cell's own sum.

    The "cosine" is the geometric mean of the two shares, and the "coverage" is the larger one. Both are given for
    trigrams and for words, first over all the terms and then over just those with a digit.
    """
    n_left = len(tables["left"])
    lefts = lefts.astype(np.int32)
    rights = rights + n_left  # One index holds the left rows and then the right rows.
    analyzers = {"trigram": Analyzer(**TRIGRAMS), "word": Analyzer(split_compounds=False, fold_accents=True)}
    for unit, analyzer in analyzers.items():
        index = _index_of_both(tables, name, analyzer, joins_bare_initials, n_jobs)
        # With k1 = 0, BM25 weighs each term of a document by its idf alone.
        bm25 = BM25F(index, k1=0, n_jobs=n_jobs, progress=False)
        counts = rows_of(index.reader.counts["text"])
        has_digit = np.asarray(pc.match_substring_regex(index.reader.vocabulary, r"\pN"))
        for label, is_term_used in {unit: np.ones_like(has_digit), f"digit {unit}": has_digit}.items():
            is_entry_used = is_term_used[counts.indices]
            terms = counts.indices[is_entry_used]
            idf_rows = Rows(offsets_of(is_entry_used)[counts.indptr], terms, bm25.term_statistics[terms])
            total_idf = row_sums(idf_rows)
            shared_idf = bm25.matrix.score(_binary_queries(take_rows(idf_rows, slice(0, n_left))), lefts, rights)
            with np.errstate(invalid="ignore", divide="ignore"):
                left_share = shared_idf / total_idf[lefts]
                right_share = shared_idf / total_idf[rights]
            yield f"{label} cosine", np.sqrt(left_share * right_share)
            yield f"{label} coverage", np.maximum(left_share, right_share)


def _index_of_both(
    tables: dict[str, pd.DataFrame], name: Any, analyzer: Analyzer, joins_bare_initials: bool, n_jobs: int | None
) -> Index:
    left, right = (
        text_column(_with_numbers_as_text(frame, name, what), name, what, analyzer, joins_bare_initials).to_frame(
            "text"
        )
        for what, frame in tables.items()
    )
    right.index += len(left)
    return Index.build([left, right], "text", analyzer=analyzer, n_jobs=n_jobs, progress=False)


def _with_numbers_as_text(frame: pd.DataFrame, name: Any, what: str) -> pd.DataFrame:
    """A frame of just the column `name`. One table may hold as numbers what the other holds as text."""
    cells = column(frame, name, what, "on or compare")
    if pd.api.types.is_numeric_dtype(cells):
        cells = arrow_series(to_arrow(cells).cast(pa.large_string()), cells)
    return cells.to_frame()


def _binary_queries(rows: Rows) -> Vectors:
    """Queries with the terms of these rows, each with the weight 1."""
    terms = rows._replace(data=np.ones(len(rows.data), np.float32))
    return Vectors(terms, np.ones(len(rows.indptr) - 1, np.float32))
