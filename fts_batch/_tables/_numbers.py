"""Users' columns of numbers, by row or by document id."""

from typing import Any

import numpy as np
import pandas as pd

from fts_batch._runtime import LARGEST_PARAMETER, Array, brief, type_name
from fts_batch._tables._columns import column, row_label
from fts_batch._tables._edge import indexed_by_id
from fts_batch._tables._ids import Ids
from fts_batch._tables._numerals import without_decimals


def finite_numbers(frame: pd.DataFrame, name: Any, what: str) -> Array:
    """A column of the frame that the caller knows as `what`."""
    values = column(frame, name, what, None)
    result = _floats(values, f"Column {name!r} of {what}")
    if not (finite := np.isfinite(result)).all():
        row = int(finite.argmin())
        raise ValueError(f"Column {name!r} of {what} has {result[row]} in {row_label(values, row)}. Fill it in.")
    return result


def factors(values: pd.Series, what: str) -> Array:
    """Numbers that scores are multiplied by."""
    result = _floats(values, what)
    if not (valid := (result >= 0) & (result <= LARGEST_PARAMETER)).all():
        row = int(valid.argmin())
        raise ValueError(
            f"{what} has {result[row]} in {row_label(values, row)}. It takes numbers from 0 to "
            f"{LARGEST_PARAMETER:g}: fill in or clip the others."
        )
    return result


def factors_by_id(values: Any, name: str, ids: Ids) -> Array:
    """The `factors` of a Series that is indexed by id, in the order of `ids`. It must cover them all."""
    if not isinstance(values, pd.Series):
        raise TypeError(
            f"{name} must be a Series that is indexed by id, or a stored column's name; got {type_name(values)}."
        )
    rows = rows_by_id(values, name, ids)
    if len(values) == len(ids) and has_default_index(values) and (rows != np.arange(len(rows))).any():
        raise ValueError(f"{name} has a default index, which is not the documents' ids. {by_id_remedy(ids)}")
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


def rows_by_id(values: pd.Series | pd.DataFrame, name: str, ids: Ids) -> Array:
    """The document of each row of `values`, or -1."""
    if values.index.has_duplicates:
        repeated = values.index[values.index.duplicated()].tolist()[0]
        raise ValueError(f"{name} has the id {brief(repeated)} twice. Drop one.")
    if ids.is_text and len(ids) and len(values) and has_default_index(values):
        raise TypeError(f"{name} has a default index, which is not the documents' ids. {by_id_remedy(ids)}")
    return ids.find(values.index.to_series(name=f"{name}.index"))


def has_default_index(values: pd.Series | pd.DataFrame) -> bool:
    return values.index.name is None and values.index.equals(pd.RangeIndex(len(values)))


def by_id_remedy(ids: Ids) -> str:
    return f"Index it by id, with .set_index({ids.name!r})."


def _floats(values: pd.Series, what: str) -> Array:
    if len(values := without_decimals(values)) and not pd.api.types.is_numeric_dtype(values.infer_objects()):
        raise TypeError(f"{what} must hold numbers, not {values.dtype}. Use pd.to_numeric.")
    return values.to_numpy(np.float64, na_value=np.nan)
