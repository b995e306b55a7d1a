"""Runs and judgments as users give them, with no index at hand."""

import warnings
from typing import Any

import numpy as np
import pandas as pd

from fts_batch._arrays import offsets_of, pair_keys
from fts_batch._runtime import Array
from fts_batch._tables import column, finite_numbers, id_keys, row_label


def doc_column(run: pd.DataFrame, what: str, qid: str, doc: str | None) -> Any:
    """`doc`, or else the frame's one column that has no other meaning."""
    column(run, qid, what, "qid=")
    others = [name for name in run.columns if name not in (qid, "query", "score", "rank", "label")]
    if doc is None and len(others) != 1:
        raise ValueError(f"{what} has the columns {list(run.columns)}. Name the document id's column in doc=.")
    return others[0] if doc is None else doc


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


def places(run: pd.DataFrame, what: str, queries: Array) -> Array:
    """Each row's place in its query from 1: by `rank` if the run has one, or else by score. Ties keep their order."""
    keys = finite_numbers(run, "rank", what) if "rank" in run.columns else -finite_numbers(run, "score", what)
    result = pd.Series(keys).groupby(queries).rank(method="first").to_numpy(np.int64)
    if "rank" in run.columns and "score" in run.columns and pd.api.types.is_numeric_dtype(run["score"]):
        order = np.empty_like(result)  # By query and place. The places are known, so this needs no sort.
        order[offsets_of(np.bincount(queries))[queries] + result - 1] = np.arange(len(result))
        rises = np.diff(run["score"].to_numpy(np.float64, na_value=np.nan)[order]) > 0
        if (rises & (np.diff(keys[order]) > 0) & (result[order][1:] > 1)).any():
            message = f"rank and score disagree in {what}, and rank is used. If you re-scored it, drop the rank column."
            warnings.warn(message, stacklevel=4)
    return result
