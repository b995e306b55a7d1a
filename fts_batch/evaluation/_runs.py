"""Runs as users give them, with no index at hand: their ids, and an order that no table's order changes."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from fts_batch._arrays import offsets_of, pair_keys, ranks
from fts_batch._runtime import Array
from fts_batch._tables import (
    ColumnTypeError,
    Ids,
    column,
    decoded,
    distinct_texts,
    finite_numbers,
    first_rows,
    id_keys,
    row_label,
    without_decimals,
)


def doc_column(run: pd.DataFrame, what: str, qid: str, doc: str | None, *beside: pd.DataFrame) -> Any:
    """`doc`, or else the column of document ids: ``docno``, or the only one that the frames `beside` it allow."""
    column(run, qid, what, "qid=")
    if doc is not None:
        return doc
    candidates, others = unclaimed_columns(run, qid), [unclaimed_columns(frame, qid) for frame in beside]
    shared = [name for name in candidates if all(name in names for names in others)]
    # A shared column beats a docno that is not shared only if it is all that another frame has.
    if "docno" in candidates and not (len(shared) == 1 and shared in others):
        return "docno"
    if len(choices := shared or candidates) != 1:
        raise ValueError(f"{what} has the columns {list(run.columns)}. Name the document id's column in doc=.")
    return choices[0]


def unclaimed_columns(frame: pd.DataFrame, qid: str) -> list[Any]:
    return [name for name in getattr(frame, "columns", ()) if name not in (qid, "query", "score", "rank", "label")]


def shared_codes(frames: dict[str, pd.DataFrame], name: Any, parameter: str) -> tuple[list[Array], Array]:
    """Number one column's ids across frames, by first appearance. Gives each frame's codes, and all of them."""
    keys = {}
    for what, frame in frames.items():
        values = column(frame, name, what, parameter)
        if values.hasnans:
            raise ValueError(f"{what} has no {name!r} in {row_label(values, int(values.isna().argmax()))}. Drop it.")
        if len(values):
            ids = id_keys(values)
            keys[what] = pd.Series(ids if isinstance(ids, pd.Index) else pd.arrays.ArrowExtensionArray(ids))
    kinds = {"integer" if values.dtype.kind in "iu" else "text": what for what, values in keys.items()}
    if len(kinds) > 1:
        raise ColumnTypeError(
            f"Column {name!r} holds integer ids in {kinds['integer']} but text ids in {kinds['text']}. "
            "Convert one with .astype(str)."
        )
    codes = pd.factorize(pd.concat(keys.values()))[0] if keys else np.empty(0, np.int64)
    return np.split(codes, np.cumsum([len(frame) for frame in frames.values()])[:-1]), codes


def require_distinct(frame: pd.DataFrame, what: str, queries: Array, docs: Array) -> None:
    if (repeated := pd.Index(pair_keys(queries, docs)).duplicated()).any():
        row = row_label(frame.iloc[:, 0], int(repeated.argmax()))
        raise ValueError(f"{what} has the same query and document again in {row}. Drop the repeats.")


def mostly_repeats(queries: Array, docs: Array) -> bool:
    """Whether the rows are a log. If each counted as a result of its own, a few documents would fill the top ranks."""
    return bool(pd.Index(pair_keys(queries, docs)).duplicated().sum() > len(docs) / 2)


def some_ids(ids: pd.Series | pd.Index) -> str:
    """How a warning names them."""
    return f"the id {ids.take([0]).tolist()[0]!r:.60} ({len(ids):,} in all)"


def numbers(values: pd.Series, what: str) -> Array:
    """Numbers or flags as floats, with NaN for the missing ones."""
    if values.isna().all():
        return np.full(len(values), np.nan)
    values = without_decimals(values)
    values = decoded(values).convert_dtypes() if values.dtype == object else decoded(values)
    if not (pd.api.types.is_numeric_dtype(values) or pd.api.types.is_bool_dtype(values)):
        raise ColumnTypeError(f"{what} is {values.dtype}. Turn it into numbers, such as an age or a 0/1 flag.")
    return values.to_numpy(np.float64, na_value=np.nan)


def query_groups(rows: pd.DataFrame, query: str, qid: str) -> tuple[Ids, Array]:
    """One table's distinct queries, and each row's place among them: by `qid`, or if there is none by their text."""
    if qid != "qid" or qid in getattr(rows, "columns", ()):
        _, codes = shared_codes({"rows": rows}, qid, "qid=")
        return Ids(column(rows, qid, "rows", "qid=").iloc[first_rows(codes)]), codes
    codes, texts = distinct_texts(column(rows, query, "rows", "query= or qid="), 1)
    if isinstance(texts, pa.LargeListArray):
        texts = pc.binary_join(texts, pa.scalar("\x1f", pa.large_string()))
    return Ids(texts.to_pandas().rename(query), known_unique=True), codes


def places(run: pd.DataFrame, what: str, queries: Array, doc: Any) -> Array:
    """Each row's place in its query from 1: by score, by any `rank` that agrees, then by the column `doc`."""
    ids = run[doc]
    if "rank" not in run.columns:
        return places_by(queries, [-finite_numbers(run, "score", what)], ids)
    given, scores = finite_numbers(run, "rank", what), numbers_if_any(run, "score")
    order = _order(queries, [given, -scores], ids)
    if ((scores[order[1:]] > scores[order[:-1]]) & (np.diff(queries[order]) == 0)).any():
        return places_by(queries, [-scores], ids)  # It has been scored again, and its ranks are the old ones.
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


def as_rows(nested: Any, qid: str, value: str, doc: Any = None) -> Any:
    """BEIR's ``{query id: {document id: value}}`` as a frame. Anything else is left as it is."""
    if not isinstance(nested, Mapping) or not all(isinstance(docs, Mapping) for docs in nested.values()):
        return nested
    rows = ((query, doc, number) for query, docs in nested.items() for doc, number in docs.items())
    return pd.DataFrame(rows, columns=[qid, "docno" if doc is None else doc, value])
