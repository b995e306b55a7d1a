"""Orders that follow from ids and values, and never from where a row stands."""

from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from fts_batch._arrays import offsets_of, ranks
from fts_batch._runtime import Array, warn
from fts_batch._tables import finite_numbers, id_keys


def places(run: pd.DataFrame, what: str, queries: Array, doc: Any) -> Array:
    """Each row's place in its query from 1: by `rank` if the run has one, then by score, then by the column `doc`."""
    ids = run[doc]
    if "rank" not in run.columns:
        return places_by(queries, [-finite_numbers(run, "score", what)], ids)
    given, scores = finite_numbers(run, "rank", what), numbers_if_any(run, "score")
    order = _order(queries, [given, -scores], ids)
    if ((scores[order[1:]] > scores[order[:-1]]) & (np.diff(queries[order]) == 0)).any():
        warn(f"rank and score disagree in {what}, and rank is used. If you re-scored it, drop the rank column.")
    return _places(queries, order)


def places_by(queries: Array, keys: list[Array], ids: pd.Series) -> Array:
    """Each row's place in its query from 1: by the lowest of each key in turn, and then by `tie_order`."""
    return _places(queries, _order(queries, keys, ids))


def numbers_if_any(run: pd.DataFrame, name: str) -> Array:
    """A column that only breaks ties, so it may be absent or have gaps."""
    if name in run.columns and pd.api.types.is_numeric_dtype(values := run[name].infer_objects()):
        return values.to_numpy(np.float64, na_value=np.nan)
    return np.zeros(len(run))


def tie_order(ids: pd.Series) -> Array:
    """A key that sorts document ids as trec_eval does: as text, descending, so that 9 comes before 10."""
    return -pc.rank(_as_text(ids), tiebreaker="dense").to_numpy().astype(np.int64)


def query_numbers(qids: pd.Series) -> Array:
    """0, 1, 2 and so on for distinct ids. Shorter ones go first, so that "9" and "10" are numbered as 9 and 10 are."""
    return np.argsort(np.lexsort((-tie_order(qids), pc.binary_length(_as_text(qids)).to_numpy())))


def _order(queries: Array, keys: list[Array], ids: pd.Series) -> Array:
    order = np.lexsort((*keys[::-1], queries))
    as_before = np.ones(len(order), bool)
    as_before[:1] = False
    for key in (queries, *keys):
        values = key[order]
        as_before[1:] &= (values[1:] == values[:-1]) | (np.isnan(values[1:]) & np.isnan(values[:-1]))
    tied = as_before | np.roll(as_before, -1)  # Text sorts slowly, so only these rows' ids are sorted.
    order[tied] = order[tied][np.lexsort((tie_order(ids.iloc[order[tied]]), np.cumsum(~as_before)[tied]))]
    return order


def _places(queries: Array, order: Array) -> Array:
    result = np.empty(len(order), np.int64)
    result[order] = ranks(offsets_of(np.bincount(queries)))
    return result


def _as_text(ids: pd.Series) -> pa.Array:
    keys = id_keys(ids)
    return keys if isinstance(keys, pa.Array) else pa.array(keys.to_numpy()).cast(pa.large_string())
