"""A file's cells, which are often all text, as the types that the library needs."""

import bisect
from collections.abc import Collection, Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from fts_batch._runtime import brief
from fts_batch._tables import (
    CELL_TYPES,
    MISSING,
    Ids,
    arrow_series,
    as_floats,
    cell_types,
    decoded,
    given_cells,
    holds_text,
    parsed_cells,
    row_label,
)
from fts_batch.io import Batch

_TEXT = (pa.string(), pa.large_string())


def as_type(values: pd.Series, kind: pa.DataType, source: Any) -> pd.Series:
    """Values to go with others of type `kind`. Only where one side is text is there anything to convert."""
    if kind in _TEXT:
        values = ids_like(values, text=True)
    elif not holds_text(values) or pa.types.is_null(kind) or pa.types.is_nested(kind):
        return values
    elif pa.types.is_integer(kind):
        as_floats(values, source)  # Names the row of what is no number.
        return ids_like(values, text=False, unsigned=kind == pa.uint64())
    elif not pa.types.is_binary(kind):
        values = values.mask(values.astype("string").str.strip().str.lower().isin(MISSING))
        if isinstance(kind, pa.ExtensionType) and kind.extension_name == "pandas.period":
            return arrow_series(pa.array(values.astype("string").astype(kind.to_pandas_dtype())), values)
    try:
        return arrow_series(_decoded(values).cast(kind), values)
    except pa.ArrowException as error:
        raise ValueError(f"{source}: the column {values.name!r} must hold {kind}. {error}") from None


def ids_for(values: pd.Series, ids: Ids) -> pd.Series:
    return ids_like(values, ids.is_text, ids.labels.dtype.kind == "u")


def as_text(values: pd.Series) -> pd.Series:
    """JSON may give a number where text was meant."""
    if values.dtype == pd.ArrowDtype(pa.uuid()):
        return decoded(values)
    return arrow_series(_decoded(values).cast(pa.large_string()), values) if _kind(values) in "iu" else values


def ids_like(values: pd.Series, text: bool, unsigned: bool = False) -> pd.Series:
    """Ids from a file as text or as integers, never by way of floats. Text that is no such integer becomes missing."""
    if text:
        if (
            _kind(values) == "f"
            and ((given := values.dropna().astype(float)) % 1 == 0).all()
            and (given.abs() < 2**53).all()
        ):
            values = arrow_series(_decoded(values).cast(pa.int64()), values)
        return as_text(values)
    values = decoded(values)
    if not holds_text(values):
        return values
    digits = pc.extract_regex(_decoded(values).cast(pa.large_string()), r"^\s*\+?(?P<digits>-?\d{1,20})(?:\.0*)?\s*$")
    digits, kind = pc.struct_field(digits, "digits"), pa.uint64() if unsigned else pa.int64()
    try:
        return arrow_series(digits.cast(kind), values)
    except pa.ArrowInvalid:  # Some are out of range, so they are no document's.
        limits, wide = np.iinfo(kind.to_pandas_dtype()), digits.cast(pa.decimal128(21))
        low, high = (pa.scalar(limit, wide.type) for limit in (limits.min, limits.max))
        fits = pc.and_(pc.greater_equal(wide, low), pc.less_equal(wide, high))
        return arrow_series(pc.if_else(fits, wide, None).cast(kind), values)


def _kind(values: pd.Series) -> str:
    return (values.cat.categories if isinstance(values.dtype, pd.CategoricalDtype) else values).dtype.kind


def _decoded(values: pd.Series) -> pa.Array:
    array = pa.array(values, from_pandas=True)
    return array.dictionary_decode() if pa.types.is_dictionary(array.type) else array


def inferred_types(batches: Iterable[Batch], but: Collection[str]) -> dict[str, pa.DataType]:
    """The type of each found column of a CSV file, or the like, in which every cell is exactly a number or a date."""
    possible: dict[str, Sequence[pa.DataType]] = {}
    filled = set[str]()
    for batch in batches:
        for key, name in batch.found.items():
            cells = batch.table[name]
            if key in but or (name not in batch.untyped and cells.type in _TEXT):
                possible[key] = []
            elif name in batch.untyped and possible.get(key, CELL_TYPES):
                possible[key] = cell_types(cells, possible.get(key, CELL_TYPES))
                if key not in filled and len(given_cells(cells).drop_null()):
                    filled.add(key)
        if possible.keys() >= batch.found.keys() and not any(possible.values()):
            break
    return {key: kinds[0] for key, kinds in possible.items() if kinds and key in filled}


def as_stored(values: pd.Series, kind: pa.DataType) -> pd.Series:
    """A file's cells for a stored column of numbers or dates. A fraction or a time of day widens its type."""
    if not holds_text(values):
        return values
    kinds = [kind]
    if pa.types.is_integer(kind):
        kinds += [pa.int64(), pa.float64()]
    if pa.types.is_date(kind):
        kinds += [pa.timestamp("us")]
    cells = _decoded(values)
    for wider in kinds:
        if (typed := parsed_cells(cells, wider)) is not None:
            return arrow_series(typed, values)
    row = bisect.bisect(range(len(cells)), False, key=lambda last: not cell_types(cells[: last + 1], kinds))
    held = "dates or times, such as 2025-12-31" if pa.types.is_temporal(kind) else "numbers, such as 1299.5"
    raise ValueError(
        f"Column {values.name!r}, {row_label(values, row)}: {brief(cells[row].as_py())} does not fit the index, which "
        f"holds {held} ({kind}). Correct it. "
        "If the column is text, index all the documents again with --as-text."
    )
