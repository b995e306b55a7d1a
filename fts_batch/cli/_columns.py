"""Giving a file's columns, which are often all text, the types that the library or a saved index needs."""

import bisect
from collections.abc import Collection, Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from fts_batch._runtime import short_repr
from fts_batch._tables import (
    CELL_TYPES,
    NA_STRINGS,
    ColumnError,
    Ids,
    arrow_series,
    as_floats,
    cell_types,
    decoded,
    holds_text,
    parsed_cells,
    row_label,
    strip_cells,
)
from fts_batch.io import FileBatch, matching_names

_TEXT_TYPES = (pa.string(), pa.large_string())
# An integer as people and spreadsheets write it: 7, +7 or 7.0.
_INTEGER = r"^\s*\+?(?P<digits>-?\d{1,20})(?:\.0*)?\s*$"


def stored_names(index: Any, names: list[str] | bool | None, option: str) -> list[str]:
    """The index's stored columns that an option names. Names match as those of a file's columns do."""
    if isinstance(names, list):
        names = [(matching_names(index.stored, name) or [name])[0] for name in names]
    return index.reader.stored.resolve_names(names, option)


def stored_name(index: Any, name: str, option: str) -> str:
    return stored_names(index, [name], option)[0]


def stored_types(index: Any, names: Iterable[str]) -> dict[str, pa.DataType]:
    no_rows = np.arange(0)
    return {name: index.reader.stored.array(name, no_rows).type for name in names}


def as_text(values: pd.Series) -> pd.Series:
    """Integers and UUIDs as text, since JSON and Parquet may give those where text was meant. Others are unchanged."""
    if values.dtype == pd.ArrowDtype(pa.uuid()):
        return decoded(values)
    if _dtype_kind(values) in "iu":
        return arrow_series(_plain_array(values).cast(pa.large_string()), values)
    return values


def as_index_ids(values: pd.Series, ids: Ids) -> pd.Series:
    """A file's ids in the type that an index's `ids` have."""
    if ids.is_text:
        return as_text_ids(values)
    return _as_integer_ids(values, is_unsigned=ids.labels.dtype.kind == "u")


def as_text_ids(values: pd.Series) -> pd.Series:
    """Floats that are all exact integers are written as integers, so that 7.0 matches the id "7"."""
    if _dtype_kind(values) == "f":
        numbers = values.dropna().astype(float)
        if (numbers % 1 == 0).all() and (numbers.abs() < 2**53).all():
            values = arrow_series(_plain_array(values).cast(pa.int64()), values)
    return as_text(values)


def _as_integer_ids(values: pd.Series, is_unsigned: bool) -> pd.Series:
    """Text is parsed without going through floats. Text that is no 64-bit integer becomes missing."""
    values = decoded(values)
    if not holds_text(values):
        return values
    matches = pc.extract_regex(_plain_array(values).cast(pa.large_string()), _INTEGER)
    digits = pc.struct_field(matches, "digits")
    integer_type = pa.uint64() if is_unsigned else pa.int64()
    try:
        return arrow_series(digits.cast(integer_type), values)
    except pa.ArrowInvalid:  # Some are out of range, so they are no document's id.
        decimals = digits.cast(pa.decimal128(21))
        limits = np.iinfo(integer_type.to_pandas_dtype())
        is_in_range = pc.and_(
            pc.greater_equal(decimals, pa.scalar(limits.min, decimals.type)),
            pc.less_equal(decimals, pa.scalar(limits.max, decimals.type)),
        )
        return arrow_series(pc.if_else(is_in_range, decimals, None).cast(integer_type), values)


def as_comparable(values: pd.Series, arrow_type: pa.DataType, source: Any) -> pd.Series:
    """Values that can be compared with others of `arrow_type`. They are converted only if either side is text."""
    if arrow_type in _TEXT_TYPES:
        values = as_text_ids(values)
    elif not holds_text(values) or pa.types.is_null(arrow_type) or pa.types.is_nested(arrow_type):
        return values
    elif pa.types.is_integer(arrow_type):
        as_floats(values, source)  # This raises an error that names the row of any cell that is no number.
        return _as_integer_ids(values, is_unsigned=arrow_type == pa.uint64())
    elif not pa.types.is_binary(arrow_type):
        is_missing = values.astype("string").str.strip().str.lower().isin(NA_STRINGS)
        values = values.mask(is_missing)
        if isinstance(arrow_type, pa.ExtensionType) and arrow_type.extension_name == "pandas.period":
            periods = values.astype("string").astype(arrow_type.to_pandas_dtype())
            return arrow_series(pa.array(periods), values)
    try:
        return arrow_series(_plain_array(values).cast(arrow_type), values)
    except pa.ArrowException as error:
        raise ValueError(f"{source}: the column {values.name!r} must hold {arrow_type}. {error}") from None


def infer_types(batches: Iterable[FileBatch], excluded: Collection[str]) -> dict[str, pa.DataType]:
    """The type of each wanted column that is untyped text, if every one of its cells is exactly a number or a date."""
    possible_types: dict[str, Sequence[pa.DataType]] = {}
    has_values = set[str]()
    for batch in batches:
        for key, name in batch.found.items():
            cells = batch.table[name]
            is_untyped = name in batch.untyped
            candidates = possible_types.get(key, CELL_TYPES)
            if key in excluded or (not is_untyped and cells.type in _TEXT_TYPES):
                possible_types[key] = []
            elif is_untyped and candidates:
                possible_types[key] = cell_types(cells, candidates)
                if key not in has_values and len(strip_cells(cells).drop_null()):
                    has_values.add(key)
        are_all_text = possible_types.keys() >= batch.found.keys() and not any(possible_types.values())
        if are_all_text:
            break
    return {key: types[0] for key, types in possible_types.items() if types and key in has_values}


def parse_as(values: pd.Series, arrow_type: pa.DataType) -> pd.Series:
    """Text as numbers or dates of `arrow_type`. A fraction or a time of day widens the type."""
    if not holds_text(values):
        return values
    allowed_types = [arrow_type]
    if pa.types.is_integer(arrow_type):
        allowed_types += [pa.int64(), pa.float64()]
    if pa.types.is_date(arrow_type):
        allowed_types += [pa.timestamp("us")]
    cells = _plain_array(values)
    if isinstance(cells, pa.ChunkedArray):  # The frame was put together from several batches.
        cells = cells.combine_chunks()
    for allowed_type in allowed_types:
        parsed = parsed_cells(cells, allowed_type)
        if parsed is not None:
            return arrow_series(parsed, values)

    def fails_by(last_row: int) -> bool:
        return not cell_types(cells[: last_row + 1], allowed_types)

    row = bisect.bisect(range(len(cells)), False, key=fails_by)
    expected = "dates or times, such as 2025-12-31" if pa.types.is_temporal(arrow_type) else "numbers, such as 1299.5"
    raise ColumnError(
        f"Column {values.name!r}, {row_label(values, row)}: {short_repr(cells[row].as_py())} does not fit the index, "
        f"which holds {expected} ({arrow_type}). Correct it. "
        "If the column is text, index all the documents again with --as-text."
    )


def _dtype_kind(values: pd.Series) -> str:
    """NumPy's letter for the type of the values, or of their categories."""
    if isinstance(values.dtype, pd.CategoricalDtype):
        return values.cat.categories.dtype.kind
    return values.dtype.kind


def _plain_array(values: pd.Series) -> pa.Array:
    """The values without dictionary encoding."""
    array = pa.array(values, from_pandas=True)
    return array.dictionary_decode() if pa.types.is_dictionary(array.type) else array
