"""The text that a model reads: one string for each query and each document."""

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from fts_batch._arrays import factorize
from fts_batch._queries import QueryBatch
from fts_batch._runtime import Array
from fts_batch._tables import (
    WEIGHTED_TERMS,
    Columns,
    Texts,
    arrow_series,
    column,
    texts_of,
)
from fts_batch.index import Index

_SPACE = pa.scalar(" ", pa.large_string())


def text_fields(index: Index, fields: Columns) -> list[str]:
    """The stored columns that `fields` names. By default they are the indexed fields."""
    names = index.reader.stored.chosen(index.fields if fields is None else fields, "fields")
    if not names:
        raise ValueError("fields names no column. Name the stored columns that hold the text.")
    return names


def stored_texts(index: Index, fields: list[str], docs: Array | None = None) -> pa.LargeStringArray:
    """The fields of some documents or of all, joined by spaces."""
    return _joined([arrow_series(index.reader.stored.array(name, docs)).rename(name) for name in fields])


def frame_texts(frame: pd.DataFrame, fields: list[str]) -> pa.LargeStringArray:
    return _joined([column(frame, name, "frame", None) for name in fields])


def query_strings(batch: QueryBatch) -> tuple[Array, pa.LargeStringArray]:
    """A code for each of the batch's texts, and the distinct queries."""
    if batch.texts.type == WEIGHTED_TERMS:
        raise TypeError("A neural model reads text, not weighted terms. Pass the queries' text.")
    return factorize(_as_strings(batch.texts), batch.n_jobs)


def _joined(columns: list[pd.Series]) -> pa.LargeStringArray:
    joined, *others = (_as_strings(texts_of(values, lists_hold_tokens=False)) for values in columns)
    for texts in others:
        joined = pc.utf8_trim(pc.binary_join_element_wise(joined, texts, _SPACE), " ")
    return joined


def _as_strings(texts: Texts) -> pa.LargeStringArray:
    return texts if texts.type == _SPACE.type else pc.binary_join(texts, _SPACE)
