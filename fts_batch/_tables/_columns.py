"""How a frame's column becomes a checked Arrow array.

Arrow has many layouts for one kind of value: chunks, views, dictionaries, and offsets of two widths. This file reduces
them to the few that pandas and the kernels can work on.
"""

from collections.abc import Callable, Hashable, Iterable
from functools import partial
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from fts_batch._arrays import factorize, offsets_of
from fts_batch._runtime import Array, short_repr, type_name

# A string for each row, or a list of strings for each row. Neither has nulls.
Texts: TypeAlias = pa.LargeStringArray | pa.LargeListArray

_TEXT = pa.large_string()
_TEXT_LIST = pa.large_list(_TEXT)
_UUID_BYTES = 16
_UUID_HYPHENS = [8, 12, 16, 20]  # A hyphen goes before each of these digits.


# Choosing a column


class ColumnError(ValueError):
    """A column holds a value that cannot be used. The command line adds the file's name to such an error."""


class ColumnTypeError(TypeError):
    """A column holds values of the wrong type."""


def column(frame: Any, name: Hashable, what: str, parameter: str | None, copy: bool = True) -> pd.Series:
    """The column `name` of a user's frame, without Arrow views.

    Errors call the frame `what`, and suggest the `parameter` that chooses the column, if there is one. Without `copy`,
    string views are kept, for a caller such as `Ids.find` that converts them a chunk at a time.
    """
    if not isinstance(frame, pd.DataFrame):
        remedy = " Call .compute() on it." if hasattr(frame, "__dask_graph__") else ""
        raise TypeError(f"{what} must be a pandas, Polars or Arrow table; got {type_name(frame)}.{remedy}")
    if name not in frame.columns:
        remedy = f"Rename one, or name it in {parameter}." if parameter else "Rename one."
        if name == "query" and "rank" in frame.columns:
            remedy += " A run has its queries with keep=True."
        raise ValueError(f"{what} has no column {name!r}; its columns are {list(frame.columns)!r:.500}. {remedy}")
    values = frame[name]
    if isinstance(values, pd.DataFrame):
        raise ValueError(f"{what} has {values.shape[1]} columns named {name!r}; rename or drop all but one.")
    if not copy and text_chunks(values) is not None:
        return values
    return without_views(values)


def require_no_clash(
    added: Iterable[Any], present: Iterable[Any], what: Any, remedy: str = "Rename or drop it."
) -> None:
    """Refuse to add columns to a result that would take the place of the user's columns that are `present`."""
    added_names = set(added)
    clashes = [name for name in present if name in added_names]
    if clashes:
        raise ValueError(f"{what} has a column {short_repr(clashes[0])} already, and so has the result. {remedy}")


def row_label(values: pd.Series, position: int) -> str:
    """Name a row for an error, by its label in the frame's index."""
    (label,) = values.index[position : position + 1].tolist()  # `tolist` gives a Python value, whose repr is plain.
    return f"row {short_repr(label)}"


# Columns of text


def is_strings(values: pd.Series | pd.Index) -> bool:
    """Whether every value that is not missing is a string."""
    if isinstance(values.dtype, pd.ArrowDtype):
        return values.dtype.pyarrow_dtype in (pa.string(), _TEXT)
    return pd.api.types.infer_dtype(values, skipna=True) == "string"


def text_chunks(values: pd.Series) -> pa.ChunkedArray | None:
    """The column's own chunks, if it holds Arrow strings in any layout and none is missing."""
    if not isinstance(values.array, pd.arrays.ArrowExtensionArray):
        return None
    chunks = values.array.__arrow_array__()
    is_text = chunks.type in (pa.string(), _TEXT, pa.string_view())
    return chunks if is_text and not chunks.null_count else None


def texts_of(values: pd.Series, lists_hold_tokens: bool = True) -> Texts:
    """The column's strings, or its lists of strings, with missing cells empty.

    In a column that mixes the two, a string is split on white space if `lists_hold_tokens`, or else is a list of one.
    """
    values = decoded(without_views(values))
    try:
        if isinstance(values.dtype, pd.CategoricalDtype) and values.notna().any():
            used = values.cat.remove_unused_categories()
            if is_strings(used.cat.categories):
                codes = used.cat.codes.to_numpy()
                texts = _arrow_strings(used.cat.categories).take(pa.array(codes, mask=codes < 0))
                return _fill_nulls(texts, "")
        elif is_strings(values):
            return _arrow_strings(values)
        elif values.isna().all():
            return pa.repeat(pa.scalar("", _TEXT), len(values))
        elif _is_text_list(_arrow_type(values)):
            lists = _fill_nulls(to_arrow(values).cast(_TEXT_LIST), [])
            return pa.LargeListArray.from_arrays(lists.offsets, _fill_nulls(lists.values, ""))
    except UnicodeError:
        pass  # Reading cell by cell finds the row to name in the error.
    return _read_cell_by_cell(values, splits_strings=lists_hold_tokens)


def distinct_texts(values: pd.Series, n_jobs: int | None) -> tuple[Array, Texts]:
    """A code for each row, and the distinct texts that the codes stand for, so that each is analysed once."""
    encoding = dictionary_encoding(values)
    if encoding is not None:
        codes, dictionary = encoding
        if is_strings(dictionary):
            return _distinct_of_dictionary(codes, dictionary, n_jobs)
    texts = texts_of(values)
    if texts.type == _TEXT:
        return factorize(texts, n_jobs)
    # No UTF-8 text holds the byte 0xff, so joining on it keeps different lists apart.
    byte_lists = texts.cast(pa.large_list(pa.large_binary()))
    joined = pc.binary_join(byte_lists, pa.scalar(b"\xff", pa.large_binary()))
    codes, _ = factorize(joined, n_jobs)
    return codes, texts.take(first_occurrences(codes))


def first_occurrences(codes: Array) -> Array:
    """The row where each code first occurs. The codes must be numbered in order of first appearance."""
    return np.flatnonzero(np.diff(np.maximum.accumulate(codes), prepend=-1))


def _distinct_of_dictionary(codes: Array, dictionary: pd.Series, n_jobs: int | None) -> tuple[Array, Texts]:
    """`distinct_texts` for a dictionary-encoded column. Only the values in use are read, and missing equals empty."""
    codes = codes.astype(np.intp)
    n_values = len(dictionary)
    # These two arrays have an extra last item, which the code -1 of a missing value reaches.
    is_used = np.zeros(n_values + 1, bool)
    new_codes = np.zeros(n_values + 1, np.int32)

    is_used[codes] = True
    used = np.flatnonzero(is_used)
    used_values = dictionary.array.take(np.where(used < n_values, used, -1), allow_fill=True)
    used_codes, texts = factorize(texts_of(pd.Series(used_values, name=dictionary.name)), n_jobs)
    new_codes[used] = used_codes
    return new_codes[codes], texts


def _arrow_strings(values: pd.Series | pd.Index) -> pa.LargeStringArray:
    """Convert a column that is known to hold only strings and missing values. The missing ones become empty."""
    if values.dtype == object:
        array = to_arrow(values, _TEXT)
    else:
        # Chunks with 32-bit offsets cannot be joined past 2 GB, so they get 64-bit offsets first.
        dtype = pd.ArrowDtype(_TEXT) if isinstance(values.dtype, pd.ArrowDtype) else values.dtype
        array = to_arrow(values.astype(dtype))
    return _fill_nulls(array.cast(_TEXT), "")


def _fill_nulls(array: pa.Array, empty: Any) -> pa.Array:
    return array.fill_null(pa.scalar(empty, array.type)) if array.null_count else array


def _is_text_list(arrow_type: pa.DataType) -> bool:
    return is_list(arrow_type) and arrow_type.value_type in (pa.string(), _TEXT)


def _read_cell_by_cell(values: pd.Series, splits_strings: bool) -> Texts:
    """Read a column of Python objects as lists of strings, or raise an error that names the first bad cell."""
    lists = []
    for position, cell in enumerate(values.tolist()):
        if splits_strings and isinstance(cell, str):
            cell = cell.split()
        items = cell if isinstance(cell, list | tuple | set | frozenset | np.ndarray) else [cell]
        try:
            "".join(items).encode()  # A fast test that all the items are valid text.
        except (TypeError, UnicodeError):
            items = [item for item in items if _is_text_item(item, values, position)]
        lists.append(items)
    return pa.array(lists, _TEXT_LIST)


def _is_text_item(item: Any, values: pd.Series, position: int) -> bool:
    """True for valid text and False for a missing value. Anything else is an error in the cell at `position`."""
    if pd.api.types.is_scalar(item) and pd.isna(item):
        return False
    if isinstance(item, str) and item == item.encode(errors="replace").decode():
        return True
    where = f"Column {values.name!r}, {row_label(values, position)}"
    if isinstance(item, str):
        raise ColumnError(f"{where}: {short_repr(item)} is not valid Unicode. Read the text in its right encoding.")
    remedy = '.str.decode("utf-8")' if isinstance(item, bytes) else '.astype("string")'
    raise ColumnTypeError(
        f"{where}: {short_repr(item)} is {type(item).__name__}, not text. "
        f"Cells must be strings or lists of strings; convert the column with {remedy}."
    )


# Between pandas and Arrow


def to_arrow(values: Any, kind: pa.DataType | None = None) -> pa.Array:
    """`values` as a single Arrow array, without a copy if it is one already. NaN counts as missing."""
    if isinstance(values, pd.Series) and not isinstance(values.index, pd.RangeIndex):
        # Arrow probes the Series for attributes, and pandas would hash all the labels of the index to answer.
        values = values.reset_index(drop=True)
    is_ready = kind is None and isinstance(values, pa.ChunkedArray)  # `pa.array` would read it cell by cell.
    array = values if is_ready else pa.array(values, kind, from_pandas=True)
    if isinstance(array, pa.ChunkedArray):
        return array.chunk(0) if array.num_chunks == 1 else array.combine_chunks()
    return array


def arrow_series(array: Any, like: pd.Series | None = None) -> pd.Series:
    """Wrap an Arrow array as a Series without copying it, with the index and name of `like`."""
    values = pd.arrays.ArrowExtensionArray(array)
    if like is None:
        return pd.Series(values, copy=False)
    return pd.Series(values, like.index, name=like.name, copy=False)


def _arrow_type(values: pd.Series) -> pa.DataType:
    """The type of a column that has an `ArrowDtype`, and Arrow's null type for any other column."""
    return values.dtype.pyarrow_dtype if isinstance(values.dtype, pd.ArrowDtype) else pa.null()


# Dictionaries


def dictionary_encoding(values: pd.Series) -> tuple[Array, pd.Series] | None:
    """Each row's code (-1 if missing) and the dictionary, or None unless the column is categorical or a dictionary.

    The dictionary has the column's name, and may hold duplicates.
    """
    if isinstance(values.dtype, pd.CategoricalDtype):
        return values.cat.codes.to_numpy(), pd.Series(values.cat.categories, name=values.name)
    arrow_type = _arrow_type(values)
    if not pa.types.is_dictionary(arrow_type):
        return None
    if arrow_type.index_type != pa.int32():  # The union of the chunks' dictionaries may not fit narrower codes.
        values = values.astype(pd.ArrowDtype(pa.dictionary(pa.int32(), arrow_type.value_type)))
    array = to_arrow(values)
    codes = _fill_nulls(array.indices, -1)
    return codes.to_numpy(), arrow_series(array.dictionary).rename(values.name)


def decoded(values: pd.Series) -> pd.Series:
    """An Arrow dictionary column as its values, and a UUID column as text. Any other is returned as it is."""
    arrow_type = _arrow_type(values)
    if arrow_type == pa.uuid():
        return arrow_series(_format_uuids(to_arrow(values)), like=values)
    if pa.types.is_dictionary(arrow_type):
        value_type = _TEXT if arrow_type.value_type == pa.string() else arrow_type.value_type
        return values.astype(pd.ArrowDtype(value_type))
    return values


def _format_uuids(array: pa.Array) -> pa.Array:
    """UUIDs in their usual form of 36 characters."""
    storage = array.storage.fill_null(bytes(_UUID_BYTES))
    _, buffer = storage.buffers()
    data = np.frombuffer(buffer, np.uint8, count=_UUID_BYTES * len(array), offset=_UUID_BYTES * storage.offset)
    digits = np.frombuffer(data.tobytes().hex().encode(), np.uint8).reshape(-1, 2 * _UUID_BYTES)
    characters = np.insert(digits, _UUID_HYPHENS, ord("-"), axis=1)
    texts = pa.array(characters.view("S36").ravel(), pa.binary(36))
    return pc.if_else(array.is_valid(), texts.cast(_TEXT), None)


# Views and nested types. Polars makes string and list views, and few of Arrow's functions take them.


def frame_without_views(frame: pd.DataFrame) -> pd.DataFrame:
    """The frame with no Arrow views in any column, so that its rows can be selected."""
    # Keyed by number, since the names may not be unique.
    arrays = {index: without_views(values).array for index, (_, values) in enumerate(frame.items())}
    return pd.DataFrame(arrays, frame.index, copy=False).set_axis(frame.columns, axis=1)


def without_views(values: pd.Series) -> pd.Series:
    """The column with its Arrow views, at any depth, converted to ordinary strings and lists."""
    if not isinstance(values.dtype, pd.ArrowDtype):
        return values
    arrow_type = values.dtype.pyarrow_dtype
    if not _contains_type(arrow_type, _is_view):
        return values
    chunks = values.array.__arrow_array__().chunks or [pa.nulls(0, arrow_type)]
    return arrow_series(pa.chunked_array(map(array_without_views, chunks)), like=values)


def array_without_views(array: pa.Array) -> pa.Array:
    """The array with its views, at any depth, converted to ordinary strings and lists."""

    def convert_view(view: pa.Array) -> pa.Array:
        if is_list(view.type):
            return _rebuild_lists(view, array_without_views(view.flatten()))
        return view.cast(_TEXT if pa.types.is_string_view(view.type) else pa.large_binary())

    return convert_nested(array, _is_view, convert_view)


def convert_nested(
    array: pa.Array, is_wanted: Callable[[pa.DataType], bool], convert: Callable[[pa.Array], pa.Array]
) -> pa.Array:
    """Apply `convert` to the parts of `array` whose type `is_wanted`, however deep they lie in nested types."""
    arrow_type = array.type
    if not _contains_type(arrow_type, is_wanted):
        return array
    if is_wanted(arrow_type):
        return convert(array)
    recurse = partial(convert_nested, is_wanted=is_wanted, convert=convert)
    if pa.types.is_dictionary(arrow_type):
        return pa.DictionaryArray.from_arrays(array.indices.cast(pa.int32()), recurse(array.dictionary))
    if pa.types.is_struct(arrow_type):
        fields = [recurse(field) for field in array.flatten()]
        names = [field.name for field in arrow_type]
        return pa.StructArray.from_arrays(fields, names, mask=array.is_null())
    if pa.types.is_map(arrow_type):
        entries = map_as_lists(array)
        keys, items = entries.flatten().flatten()
        return pa.MapArray.from_arrays(list_offsets(entries), recurse(keys), recurse(items), mask=array.is_null())
    return _rebuild_lists(array, recurse(array.flatten()))


def is_list(arrow_type: pa.DataType) -> bool:
    """Whether this is any of Arrow's list types."""
    return hasattr(arrow_type, "value_field")


def list_offsets(lists: pa.Array) -> Array:
    """The offsets of the lists in ``lists.flatten()``, where a null list is empty."""
    return offsets_of(pc.list_value_length(lists).fill_null(0).to_numpy())


def map_as_lists(maps: pa.MapArray) -> pa.ListArray:
    """Each map as a list of (key, value) structs."""
    return maps.cast(pa.list_(maps.type.field(0).type))


def _rebuild_lists(lists: pa.Array, values: pa.Array) -> pa.Array:
    """Lists of the same sizes as `lists` that hold `values`. Arrow's own cast of a list view loses values."""
    return pa.LargeListArray.from_arrays(list_offsets(lists), values, mask=lists.is_null())


def _contains_type(arrow_type: pa.DataType, is_wanted: Callable[[pa.DataType], bool]) -> bool:
    """Whether `arrow_type`, or any type that is nested in it, `is_wanted`."""
    if is_wanted(arrow_type):
        return True
    if pa.types.is_struct(arrow_type) or pa.types.is_map(arrow_type):
        return any(_contains_type(arrow_type.field(index).type, is_wanted) for index in range(arrow_type.num_fields))
    if pa.types.is_dictionary(arrow_type) or is_list(arrow_type):
        return _contains_type(arrow_type.value_type, is_wanted)
    return False


def _is_view(arrow_type: pa.DataType) -> bool:
    return (
        pa.types.is_string_view(arrow_type)
        or pa.types.is_binary_view(arrow_type)
        or pa.types.is_list_view(arrow_type)
        or pa.types.is_large_list_view(arrow_type)
    )
