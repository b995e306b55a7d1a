"""Arrow's many layouts of one kind of value, as the few that pandas and the kernels can work on."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from fts_batch._arrays import offsets_of
from fts_batch._runtime import Array


def to_arrow(values: Any, kind: pa.DataType | None = None) -> pa.Array:
    """One Arrow array, not copied if `values` is one already. NaN counts as missing."""
    if isinstance(values, pd.Series) and not isinstance(values.index, pd.RangeIndex):
        values = values.reset_index(drop=True)  # Arrow asks for attributes, and pandas would hash all labels to answer.
    is_chunked = kind is None and isinstance(values, pa.ChunkedArray)  # pa.array would read it cell by cell.
    array = values if is_chunked else pa.array(values, kind, from_pandas=True)
    if isinstance(array, pa.ChunkedArray):
        return array.chunk(0) if array.num_chunks == 1 else array.combine_chunks()
    return array


def arrow_series(array: Any, like: pd.Series | None = None) -> pd.Series:
    """Wrap an array without copying it, with the index and name of `like`."""
    index, name = (None, None) if like is None else (like.index, like.name)
    return pd.Series(pd.arrays.ArrowExtensionArray(array), index, name=name, copy=False)


def without_views(values: pd.Series) -> pd.Series:
    """A column that is `laid_out`."""
    if isinstance(values.dtype, pd.ArrowDtype) and _holds(kind := values.dtype.pyarrow_dtype, _is_view):
        chunks = values.array.__arrow_array__().chunks or [pa.nulls(0, kind)]
        return arrow_series(pa.chunked_array(map(laid_out, chunks)), values)
    return values


def encoded(values: pd.Series) -> tuple[Array, pd.Series] | None:
    """For a categorical or dictionary column, each row's code (-1 if missing) and the values, which may repeat."""
    if isinstance(values.dtype, pd.CategoricalDtype):
        return values.cat.codes.to_numpy(), pd.Series(values.cat.categories, name=values.name)
    if not (isinstance(values.dtype, pd.ArrowDtype) and pa.types.is_dictionary(values.dtype.pyarrow_dtype)):
        return None
    if values.dtype.pyarrow_dtype.index_type != pa.int32():  # Chunks' dictionaries may not fit a narrower one.
        values = values.astype(pd.ArrowDtype(pa.dictionary(pa.int32(), values.dtype.pyarrow_dtype.value_type)))
    array = to_arrow(values)
    codes = array.indices.fill_null(-1) if array.indices.null_count else array.indices
    return codes.to_numpy(), arrow_series(array.dictionary).rename(values.name)


def decoded(values: pd.Series) -> pd.Series:
    """A dictionary column as its values, and UUIDs as text."""
    if isinstance(values.dtype, pd.ArrowDtype) and values.dtype.pyarrow_dtype == pa.uuid():
        return arrow_series(uuid_texts(to_arrow(values)), values)
    if isinstance(values.dtype, pd.ArrowDtype) and pa.types.is_dictionary(kind := values.dtype.pyarrow_dtype):
        wide = pa.large_string() if kind.value_type == pa.string() else kind.value_type
        return values.astype(pd.ArrowDtype(wide))
    return values


def is_list(kind: pa.DataType) -> bool:
    return hasattr(kind, "value_field")


def laid_out(array: pa.Array) -> pa.Array:
    """The array without views at any depth. Polars makes them, and few of Arrow's functions take them."""

    def lay_out(part: pa.Array) -> pa.Array:
        if is_list(part.type):
            return _with_values(part, laid_out(part.flatten()))
        return part.cast(pa.large_string() if pa.types.is_string_view(part.type) else pa.large_binary())

    return converted_inside(array, _is_view, lay_out)


def converted_inside(
    array: pa.Array, is_wanted: Callable[[pa.DataType], bool], convert: Callable[[pa.Array], pa.Array]
) -> pa.Array:
    """The array with its parts of a wanted type converted, however deep they lie in lists, structs and maps."""
    if not _holds(kind := array.type, is_wanted):
        return array
    if is_wanted(kind):
        return convert(array)
    inside = partial(converted_inside, is_wanted=is_wanted, convert=convert)
    if pa.types.is_dictionary(kind):
        return pa.DictionaryArray.from_arrays(array.indices.cast(pa.int32()), inside(array.dictionary))
    if pa.types.is_struct(kind):
        fields = [inside(field) for field in array.flatten()]
        return pa.StructArray.from_arrays(fields, [field.name for field in kind], mask=array.is_null())
    if pa.types.is_map(kind):
        entries = array.cast(pa.list_(kind.field(0).type))
        offsets = offsets_of(pc.list_value_length(entries).fill_null(0).to_numpy())
        return pa.MapArray.from_arrays(offsets, *map(inside, entries.flatten().flatten()), mask=array.is_null())
    return _with_values(array, inside(array.flatten()))


def uuid_texts(array: pa.Array) -> pa.Array:
    """UUIDs as they are written."""
    storage = array.storage.fill_null(bytes(16))
    data = np.frombuffer(storage.buffers()[1], np.uint8, 16 * len(array), 16 * storage.offset)
    digits = np.frombuffer(data.tobytes().hex().encode(), np.uint8).reshape(-1, 32)
    texts = pa.array(np.insert(digits, [8, 12, 16, 20], ord("-"), axis=1).view("S36").ravel(), pa.binary(36))
    return pc.if_else(array.is_valid(), texts.cast(pa.large_string()), None)


def _with_values(lists: pa.Array, values: pa.Array) -> pa.Array:
    """Arrow's own cast of a list view loses values."""
    offsets = offsets_of(pc.list_value_length(lists).fill_null(0).to_numpy())
    return pa.LargeListArray.from_arrays(offsets, values, mask=lists.is_null())


def _holds(kind: pa.DataType, is_wanted: Callable[[pa.DataType], bool]) -> bool:
    if pa.types.is_struct(kind) or pa.types.is_map(kind):
        inner = [kind.field(place).type for place in range(kind.num_fields)]
    else:
        inner = [kind.value_type] if pa.types.is_dictionary(kind) or is_list(kind) else []
    return is_wanted(kind) or any(_holds(part, is_wanted) for part in inner)


def _is_view(kind: pa.DataType) -> bool:
    views = pa.types.is_string_view, pa.types.is_binary_view, pa.types.is_list_view, pa.types.is_large_list_view
    return any(is_one(kind) for is_one in views)


def takable(frame: pd.DataFrame) -> pd.DataFrame:
    """Arrow cannot take rows of its view types."""
    columns = {place: without_views(values).array for place, (_, values) in enumerate(frame.items())}
    return pd.DataFrame(columns, frame.index, copy=False).set_axis(frame.columns, axis=1)
