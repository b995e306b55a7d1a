"""Runs and judgments as users give them, with no index at hand."""

from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from fts_batch._arrays import pair_keys
from fts_batch._runtime import Array
from fts_batch._tables import Ids, column, decoded, distinct_texts, first_rows, id_keys, row_label


def doc_column(run: pd.DataFrame, what: str, qid: str, doc: str | None, *beside: pd.DataFrame) -> Any:
    """`doc`, or else the column of document ids: ``docno``, or the only one that the frames `beside` it allow."""
    column(run, qid, what, "qid=")
    if doc is not None:
        return doc
    own, others = unclaimed_columns(run, qid), [unclaimed_columns(frame, qid) for frame in beside]
    shared = [name for name in own if all(name in names for names in others)]
    # A shared column beats a docno that is not shared only if it is all that another frame has.
    if "docno" in own and not (len(shared) == 1 and shared in others):
        return "docno"
    if len(choices := shared or own) != 1:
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
            own = id_keys(values)
            keys[what] = pd.Series(own if isinstance(own, pd.Index) else pd.arrays.ArrowExtensionArray(own))
    kinds = {"integer" if values.dtype.kind in "iu" else "text": what for what, values in keys.items()}
    if len(kinds) > 1:
        raise TypeError(
            f"Column {name!r} holds integer ids in {kinds['integer']} but text ids in {kinds['text']}. "
            "Convert one with .astype(str)."
        )
    codes = pd.factorize(pd.concat(keys.values()))[0] if keys else np.empty(0, np.int64)
    return np.split(codes, np.cumsum([len(frame) for frame in frames.values()])[:-1]), codes


def require_distinct(frame: pd.DataFrame, what: str, queries: Array, docs: Array) -> None:
    if (repeated := pd.Index(pair_keys(queries, docs)).duplicated()).any():
        row = row_label(frame.iloc[:, 0], int(repeated.argmax()))
        raise ValueError(f"{what} has the same query and document again in {row}. Drop the repeats.")


def some_ids(ids: pd.Series | pd.Index) -> str:
    """How a warning names them."""
    return f"{ids.take([0]).tolist()[0]!r:.60} ({len(ids):,} in all)"


def numbers(values: pd.Series, what: str) -> Array:
    """Numbers or flags as floats, with NaN for the missing ones."""
    if values.isna().all():
        return np.full(len(values), np.nan)
    values = decoded(values).convert_dtypes() if values.dtype == object else decoded(values)
    if not (pd.api.types.is_numeric_dtype(values) or pd.api.types.is_bool_dtype(values)):
        raise TypeError(f"{what} is {values.dtype}. Turn it into numbers, such as an age or a 0/1 flag.")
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
