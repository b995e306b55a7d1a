"""How alike the two rows of a pair are, column by column: what a `Matcher` learns from."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from fts_batch._arrays import Rows, offsets_of, row_sums, rows_of, take_rows
from fts_batch._engine import Vectors
from fts_batch._runtime import Array, warn
from fts_batch._tables import ColumnTypeError, arrow_series, as_quantities, column, decoded, row_label, to_arrow
from fts_batch.index import Index
from fts_batch.matching._join import cells_of
from fts_batch.matching._names import TRIGRAMS
from fts_batch.scoring import BM25F
from fts_batch.text import Analyzer

TEXT, NUMBERS, DATES = "text", "numbers", "dates"
_SECONDS_A_DAY = 86_400
_NUMERAL = r"[^\w]{0,2}\d[\d.,/ ]*\D{0,4}"  # Such as $12.50, 9,99 EUR or 29/06/2023.


def kind_of_column(tables: dict[str, pd.DataFrame], name: Any) -> str:
    """Text, as from a CSV file, counts as numbers or dates if all of it reads so."""
    kinds, problems = set(), []
    for what, frame in tables.items():
        cells = column(frame, name, what, "compare")
        try:
            values, are_times = _quantities(frame, name, what)
            kinds |= set() if np.isnan(values).all() else {DATES if are_times else NUMBERS}
        except (TypeError, ValueError, pa.ArrowException) as error:
            kinds.add(TEXT)
            problems += [str(error)] * bool(cells.dropna().head(1000).astype(str).str.fullmatch(_NUMERAL).mean() > 0.5)
    if DATES in kinds and len(kinds) > 1:
        raise ColumnTypeError(
            f"Column {name!r} holds dates in only one table. Convert the other's, as with pd.to_datetime."
        )
    if problems:
        warn(f"Column {name!r} is compared as text, which tells less. {problems[0]}")
    return TEXT if TEXT in kinds or not kinds else kinds.pop()


def likeness(
    tables: dict[str, pd.DataFrame], name: Any, kind: str, lefts: Array, rights: Array, n_jobs: int | None
) -> Iterator[tuple[str, Array]]:
    """Named values for each pair of rows, which are NaN where a cell has nothing to compare."""
    if kind == TEXT:
        yield from _of_texts(tables, name, lefts, rights, n_jobs)
        return
    sides = {what: _quantities(frame, name, what) for what, frame in tables.items()}
    for what, (values, are_times) in sides.items():
        if are_times != (kind == DATES) and not np.isnan(values).all():
            raise ColumnTypeError(f"Column {name!r} of {what} must hold {kind}, as it did for fit. Convert it.")
    ours, theirs = sides["left"][0][lefts], sides["right"][0][rights]
    gap = np.abs(ours - theirs)
    yield "equal", np.where(np.isnan(gap), np.nan, gap == 0)
    if kind == DATES:
        yield "nearness", -np.log1p(gap / _SECONDS_A_DAY)
    else:
        yield "nearness", -gap / np.maximum(np.maximum(np.abs(ours), np.abs(theirs)), np.finfo(float).tiny)


def margins(rows: Array, scores: Array) -> Array:
    """Each pair's score less the best of its row's other pairs."""
    best, second = np.zeros((2, rows.max(initial=0) + 1), scores.dtype)
    np.maximum.at(best, rows, scores)
    is_best = scores == best[rows]
    is_alone = is_best & (np.bincount(rows, is_best)[rows] == 1)
    np.maximum.at(second, rows[~is_alone], scores[~is_alone])
    return scores - np.where(is_alone, second[rows], best[rows])


def _quantities(frame: pd.DataFrame, name: Any, what: str) -> tuple[Array, bool]:
    cells = decoded(column(frame, name, what, "compare"))
    array = to_arrow(cells.astype(object) if isinstance(cells.dtype, pd.CategoricalDtype) else cells)
    array = array.cast(pa.int8()) if array.type == pa.bool_() else array
    return as_quantities(array, f"column {name!r} of {what}", lambda row: f" in {row_label(cells, row)}")


def _of_texts(
    tables: dict[str, pd.DataFrame], name: Any, lefts: Array, rights: Array, n_jobs: int | None
) -> Iterator[tuple[str, Array]]:
    """The idf of the terms that both cells hold, as a share of each one's. That sum is BM25 with a k1 of 0."""
    lefts, rights = lefts.astype(np.int32), rights + len(tables["left"])
    for unit, analyzer in (("trigram", Analyzer(**TRIGRAMS)), ("word", Analyzer(split_compounds=False))):
        sides = [
            cells_of(_as_text(frame, name, what), name, what, analyzer).to_frame("text")
            for what, frame in tables.items()
        ]
        sides[1].index += len(sides[0])
        index = Index.build(sides, "text", analyzer=analyzer, n_jobs=n_jobs, progress=False)
        core, counts = BM25F(index, k1=0, n_jobs=n_jobs, progress=False).core, rows_of(index.reader.counts["text"])
        has_digit = np.asarray(pc.match_substring_regex(index.reader.vocabulary, r"\pN"))
        for label, is_kept in ((unit, np.ones_like(has_digit)), (f"digit {unit}", has_digit)):
            kept = is_kept[counts.indices]
            terms = Rows(
                offsets_of(kept)[counts.indptr], counts.indices[kept], core.term_statistic[counts.indices[kept]]
            )
            masses, asked = row_sums(terms), take_rows(terms, slice(0, len(tables["left"])))
            ones = asked._replace(data=np.ones(len(asked.data), np.float32))
            shared = core.matrix.score(Vectors(ones, np.ones(len(ones.indptr) - 1, np.float32)), lefts, rights)
            with np.errstate(invalid="ignore", divide="ignore"):
                ours, theirs = shared / masses[lefts], shared / masses[rights]
            yield f"{label} cosine", np.sqrt(ours * theirs)
            yield f"{label} coverage", np.maximum(ours, theirs)


def _as_text(frame: pd.DataFrame, name: Any, what: str) -> pd.DataFrame:
    """One table may hold as numbers what the other holds as text."""
    cells = column(frame, name, what, "on or compare")
    is_numbers = pd.api.types.is_numeric_dtype(cells)
    return (arrow_series(to_arrow(cells).cast(pa.large_string()), cells) if is_numbers else cells).to_frame()
