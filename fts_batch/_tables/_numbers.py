"""Users' columns of numbers, by row or by document id."""

from typing import Any

import numpy as np
import pandas as pd

from fts_batch._runtime import LARGEST_PARAMETER, Array, brief, type_name
from fts_batch._tables._columns import column, row_label
from fts_batch._tables._edge import indexed_by_id
from fts_batch._tables._errors import ColumnError, ColumnTypeError
from fts_batch._tables._ids import Ids
from fts_batch._tables._numerals import without_decimals


def finite_numbers(frame: pd.DataFrame, name: Any, what: str) -> Array:
    """A column of the frame that the caller knows as `what`."""
    values = column(frame, name, what, None)
    result = _floats(values, f"Column {name!r} of {what}")
    if not (finite := np.isfinite(result)).all():
        row = int(finite.argmin())
        raise ColumnError(f"Column {name!r} of {what} has {result[row]} in {row_label(values, row)}. Fill it in.")
    return result


def factors(values: pd.Series, what: str) -> Array:
    """Numbers that scores are multiplied by."""
    result = _floats(values, what)
    if not (valid := (result >= 0) & (result <= LARGEST_PARAMETER)).all():
        row = int(valid.argmin())
        raise ColumnError(
            f"{what} has {result[row]} in {row_label(values, row)}. It takes numbers from 0 to "
            f"{LARGEST_PARAMETER:g}: fill in or clip the others."
        )
    return result


def factors_by_id(values: Any, name: str, ids: Ids, are_row_labels: bool) -> Array:
    """The `factors` of a Series that is indexed by id, in the order of `ids`. It must cover them all."""
    if not isinstance(values, pd.Series):
        raise TypeError(
            f"{name} must be a Series that is indexed by id, or a stored column's name; got {type_name(values)}."
        )
    rows = rows_by_id(values, name, ids, are_row_labels)
    result = np.full(len(ids), np.nan)
    result[rows[rows >= 0]] = factors(values[rows >= 0], name)
    if len(lacking := np.flatnonzero(np.isnan(result))):
        raise ValueError(
            f"{name} has no value for the id {brief(ids.take(lacking[:1]).tolist()[0])} ({len(lacking):,} in all). "
            f"{by_id_remedy(ids)} Fill any gaps with .reindex(index.ids, fill_value=1)."
        )
    return result


def boost_by_id(boost: Any, ids: Ids) -> Any:
    """Another library's table of ids and factors, as a Series."""
    given, boost = boost, indexed_by_id(boost, ids.name)
    return boost.iloc[:, 0] if boost is not given and isinstance(boost, pd.DataFrame) and boost.shape[1] == 1 else boost


def rows_by_id(values: pd.Series | pd.DataFrame, name: str, ids: Ids, are_row_labels: bool) -> Array:
    """The document of each row of `values`, or -1. The `ids` may have been the row labels of the indexed frame."""
    labels = values.index
    if labels.has_duplicates:
        raise ValueError(f"{name} has the id {brief(labels[labels.duplicated()].tolist()[0])} twice. Drop one.")
    is_unnamed = labels.name is None and labels.dtype.kind in "iu" and len(labels) > 0 and len(ids) > 0
    problem = f"{name} has an unnamed or default index, which may be row numbers and not ids. {by_id_remedy(ids)}"
    if is_unnamed and ids.is_text:
        raise TypeError(problem)
    rows = ids.find(labels.to_series(name=f"{name}.index"))
    if is_unnamed and not are_row_labels and _may_be_row_numbers(labels, rows, ids):
        raise ValueError(f"{problem} If those are the ids, name them with .rename_axis({ids.name!r}).")
    return rows


def _may_be_row_numbers(labels: pd.Index, rows: Array, ids: Ids) -> bool:
    """Labels are no accident if they are the ids in order, or if they cover the ids and are not 0 to n - 1."""
    if np.array_equal(ids.labels, labels):
        return False
    covers_the_ids = (rows >= 0).sum() == len(ids)
    return not covers_the_ids or np.array_equal(np.sort(labels), np.arange(len(labels)))


def by_id_remedy(ids: Ids) -> str:
    return f"Index it by id, with .set_index({ids.name!r})."


def _floats(values: pd.Series, what: str) -> Array:
    if len(values := without_decimals(values)) and not pd.api.types.is_numeric_dtype(values.infer_objects()):
        raise ColumnTypeError(f"{what} must hold numbers, not {values.dtype}. Use pd.to_numeric.")
    return values.to_numpy(np.float64, na_value=np.nan)
