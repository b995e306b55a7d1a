"""Arrow's many layouts of one kind of value, as the few that pandas and the kernels can work on."""

from typing import Any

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
    if isinstance(values.dtype, pd.ArrowDtype) and _has_views(kind := values.dtype.pyarrow_dtype):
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
    """A dictionary column as its values."""
    if isinstance(values.dtype, pd.ArrowDtype) and pa.types.is_dictionary(kind := values.dtype.pyarrow_dtype):
        wide = pa.large_string() if kind.value_type == pa.string() else kind.value_type
        return values.astype(pd.ArrowDtype(wide))
    return values


def is_list(kind: pa.DataType) -> bool:
    return hasattr(kind, "value_field")


def laid_out(array: pa.Array) -> pa.Array:
    """The array without views at any depth. Polars makes them, and few of Arrow's functions take them."""
    if not _has_views(kind := array.type):
        return array
    if pa.types.is_string_view(kind) or pa.types.is_binary_view(kind):
        return array.cast(pa.large_string() if pa.types.is_string_view(kind) else pa.large_binary())
    if pa.types.is_dictionary(kind):
        return pa.DictionaryArray.from_arrays(array.indices.cast(pa.int32()), laid_out(array.dictionary))
    if pa.types.is_struct(kind):
        fields = [laid_out(field) for field in array.flatten()]
        return pa.StructArray.from_arrays(fields, [field.name for field in kind], mask=array.is_null())
    if pa.types.is_map(kind):
        return array.cast(pa.map_(laid_out(array.keys[:0]).type, laid_out(array.items[:0]).type))
    # Arrow's own cast of a list view loses values.
    offsets = offsets_of(pc.list_value_length(array).fill_null(0).to_numpy())
    return pa.LargeListArray.from_arrays(offsets, laid_out(array.flatten()), mask=array.is_null())


def _has_views(kind: pa.DataType) -> bool:
    if pa.types.is_struct(kind) or pa.types.is_map(kind):
        return any(_has_views(kind.field(place).type) for place in range(kind.num_fields))
    if pa.types.is_dictionary(kind) or is_list(kind):
        return pa.types.is_list_view(kind) or pa.types.is_large_list_view(kind) or _has_views(kind.value_type)
    return pa.types.is_string_view(kind) or pa.types.is_binary_view(kind)


def takable(frame: pd.DataFrame) -> pd.DataFrame:
    """Arrow cannot take rows of its view types."""
    columns = {place: without_views(values).array for place, (_, values) in enumerate(frame.items())}
    return pd.DataFrame(columns, frame.index, copy=False).set_axis(frame.columns, axis=1)
