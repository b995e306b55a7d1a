"""The text that a model reads: one string for each query and for each document."""

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from fts_batch._arrays import factorize
from fts_batch._queries import QueryBatch
from fts_batch._runtime import Array
from fts_batch._tables import WEIGHTED_TERMS, ColumnSelection, Texts, arrow_series, column, texts_of
from fts_batch.index import Index

_SPACE = pa.scalar(" ", pa.large_string())


def text_fields(index: Index, fields: ColumnSelection) -> list[str]:
    """The stored columns that `fields` names. By default they are the indexed fields."""
    names = index.reader.stored.resolve_names(index.fields if fields is None else fields, "fields")
    if not names:
        raise ValueError("fields names no column. Name the stored columns that hold the text.")
    return names


def distinct_queries(batch: QueryBatch) -> tuple[Array, pa.LargeStringArray]:
    """For each of the batch's texts, its number among the distinct query strings. Also gives those strings."""
    if batch.texts.type == WEIGHTED_TERMS:
        raise TypeError("A neural model reads text, not weighted terms. Pass the queries' text.")
    return factorize(_as_strings(batch.texts), batch.n_jobs)


def stored_texts(index: Index, fields: list[str], docs: Array | None = None) -> pa.LargeStringArray:
    """The text of some of the index's documents, or of all."""
    return _join_fields([arrow_series(index.reader.stored.array(name, docs)).rename(name) for name in fields])


def frame_texts(frame: pd.DataFrame, fields: list[str]) -> pa.LargeStringArray:
    return _join_fields([column(frame, name, "frame", None) for name in fields])


def _join_fields(columns: list[pd.Series]) -> pa.LargeStringArray:
    joined, *others = (_as_strings(texts_of(values, lists_hold_tokens=False)) for values in columns)
    for texts in others:
        joined = pc.utf8_trim(pc.binary_join_element_wise(joined, texts, _SPACE), " ")  # An empty field adds no space.
    return joined


def _as_strings(texts: Texts) -> pa.LargeStringArray:
    """Strings as they are, or lists of strings joined by spaces."""
    return texts if texts.type == pa.large_string() else pc.binary_join(texts, _SPACE)
