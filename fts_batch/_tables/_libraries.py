"""Other libraries' tables become pandas on the way into a public call, and their own kind again on the way out.

A "foreign" table is one from Polars or pyarrow, or any other Arrow stream, such as a DuckDB relation. It is converted
through Arrow's stream interface, so its text is never made into Python objects.
"""

import functools
import re
import sys
from collections.abc import Callable, Collection
from contextvars import ContextVar
from typing import Any, TypeVar, cast, overload

import numpy as np
import pandas as pd
import pyarrow as pa

from fts_batch._tables._columns import arrow_series, column, is_strings, require_no_clash, to_arrow, without_views

Function = TypeVar("Function", bound=Callable[..., Any])

# Keys of `DataFrame.attrs`, which record what a converted table lacked: an index, or even a fixed order of rows.
_HAS_NO_INDEX = "fts_batch.has_no_index"
_HAS_NO_ORDER = "fts_batch.has_no_order"

# Matches the name of a Polars type that is or contains a type which Arrow lacks. Such a column is replaced by its row
# numbers on the way in, and those rows are taken from the original column on the way out.
_POLARS_ONLY_TYPE = re.compile(r"(^|\(|: )(Object|U?Int128)($|[,)}])")
_ROW_NUMBERS = pa.opaque(pa.int64(), "a type that only Polars has", "fts_batch")

# The library that the running public call will answer in: "pandas", "polars" or "arrow".
_RESULT_LIBRARY = ContextVar("result_library", default="pandas")


# The decorator


@overload
def accepts_tables(function: Function) -> Function: ...
@overload
def accepts_tables(*, copy: bool) -> Callable[[Function], Function]: ...
def accepts_tables(function: Any = None, *, copy: bool = True) -> Any:
    """Let a function that is written for pandas take Polars, pyarrow and any Arrow stream, also in a list or dict.

    If its first table is not pandas, a frame or Series that it returns becomes Polars for Polars, and otherwise
    pyarrow. A named index becomes a column then, and any other is dropped.

    Without `copy`, Arrow's string views are not converted here. The function must then read each column through
    `column`, which converts just that one.
    """
    decorate = functools.partial(_with_conversions, keeps_views=not copy)
    return decorate if function is None else decorate(function)


def _with_conversions(function: Function, keeps_views: bool) -> Function:
    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        inputs = []
        for argument in (*args, *kwargs.values()):
            inputs += [argument, *_member_tables(argument)]
        library = next(filter(None, map(_library_of, inputs)), "pandas")

        token = _RESULT_LIBRARY.set(library)
        try:
            pandas_args = [_convert_argument(value, keeps_views) for value in args]
            pandas_kwargs = {name: _convert_argument(value, keeps_views) for name, value in kwargs.items()}
            result = function(*pandas_args, **pandas_kwargs)
        finally:
            _RESULT_LIBRARY.reset(token)
        return result if library == "pandas" else _convert_result(result, library, inputs)

    return cast(Function, call)


def _library_of(value: Any) -> str | None:
    """The library whose table or column `value` is, or None if it is neither. Polars is never imported for this."""
    if isinstance(value, pd.DataFrame | pd.Series):
        return "pandas"
    polars = sys.modules.get("polars")
    if polars and isinstance(value, polars.DataFrame | polars.Series | polars.LazyFrame):
        return "polars"
    if hasattr(type(value), "__arrow_c_stream__") or isinstance(value, pa.Array):
        return "arrow"
    return None


def _is_foreign(value: Any) -> bool:
    return _library_of(value) not in (None, "pandas")


def _member_tables(value: Any) -> Collection[Any]:
    """The members of a list or dict of tables. The first member decides, so a long list of texts is not scanned."""
    members: Collection[Any] = ()
    if isinstance(value, dict):
        members = value.values()
    elif isinstance(value, list | tuple):
        members = value
    first = next(iter(members), None)
    return members if _library_of(first) else ()


# On the way in


def _convert_argument(value: Any, keeps_views: bool) -> Any:
    members = _member_tables(value)
    if not any(map(_is_foreign, members)):
        return as_pandas(value, keeps_views)
    converted = [as_pandas(member, keeps_views) for member in members]
    return dict(zip(value, converted, strict=True)) if isinstance(value, dict) else converted


def as_pandas(value: Any, keeps_views: bool = False) -> Any:
    """A foreign table or column as a frame or Series. Anything else is returned as it is."""
    library = _library_of(value)
    if library in (None, "pandas"):
        return value
    if library == "polars" and hasattr(value, "collect"):
        raise TypeError("A polars LazyFrame has no rows yet. Call .collect() on it.")

    is_column = isinstance(value, pa.Array | pa.ChunkedArray) or hasattr(type(value), "dtype")
    if is_column:
        array = pa.chunked_array([value] if isinstance(value, pa.Array) else value)
        name = getattr(value, "name", None) or None  # Polars names an unnamed Series "".
        return _to_series(array, keeps_views).rename(name)

    table = _polars_to_arrow(value) if library == "polars" else pa.table(value)
    # Keyed by number, since the names may not be unique.
    columns = {index: _to_series(array, keeps_views) for index, array in enumerate(table.columns)}
    frame = pd.DataFrame(columns, copy=False)
    frame.columns = table.column_names
    frame.attrs[_HAS_NO_INDEX] = True
    frame.attrs[_HAS_NO_ORDER] = type(value).__name__ == "DuckDBPyRelation"
    return frame


def _polars_to_arrow(frame: Any) -> pa.Table:
    polars_only = [name for name, dtype in frame.schema.items() if _POLARS_ONLY_TYPE.search(str(dtype))]
    table = pa.table(frame.drop(polars_only)) if len(polars_only) < frame.width else pa.table({})
    columns = dict(zip(table.column_names, table.columns, strict=True))
    for name in polars_only:
        columns[name] = pa.chunked_array([_row_number_array(np.arange(len(frame)))])
    return pa.table({name: columns[name] for name in frame.columns})


def _row_number_array(rows: Any) -> pa.Array:
    """A stand-in for some `rows` of a Polars column, which `_arrow_to_polars` replaces by their values."""
    return _ROW_NUMBERS.wrap_array(pa.array(rows))


def _to_series(array: pa.ChunkedArray, keeps_views: bool) -> pd.Series:
    """Numbers and booleans become NumPy if none is null. Everything else stays in Arrow."""
    is_numeric = pa.types.is_integer(array.type) or pa.types.is_floating(array.type) or array.type == pa.bool_()
    if is_numeric and not array.null_count:
        return pd.Series(array.to_numpy(), copy=False)
    values = arrow_series(array)
    return values if keeps_views else without_views(values)


# On the way out


def _convert_result(result: Any, library: str, inputs: list[Any]) -> Any:
    if not isinstance(result, pd.DataFrame | pd.Series):
        return result
    if None not in result.index.names:
        result = result.reset_index()
    if isinstance(result, pd.Series):
        values = _from_series(result)
        array = pa.chunked_array([values] if isinstance(values, pa.Array) else values)
        return sys.modules["polars"].Series(str(result.name or ""), array) if library == "polars" else array
    arrays = [_from_series(values) for _, values in result.items()]
    table = pa.table(arrays, list(map(str, result.columns)))
    return _arrow_to_polars(table, inputs) if library == "polars" else table


def _from_series(values: pd.Series) -> Any:
    """A Series in Arrow. NaN stays NaN in a column of floats, and becomes null in a column of objects."""
    if values.empty and values.dtype == object:  # This is text under pandas 2, which Arrow would give no type.
        return pa.array([], pa.string())
    if isinstance(values.dtype, np.dtype) and values.dtype.kind == "f":
        return pa.array(values.to_numpy(), from_pandas=False)
    return pa.array(values, from_pandas=True)


def _arrow_to_polars(table: pa.Table, inputs: list[Any]) -> Any:
    """A Polars frame, in which a column that came from one of `inputs` has the type that Arrow could not hold."""
    polars = sys.modules["polars"]
    originals = {}
    for frame in reversed(inputs):  # So that the first frame with a name wins.
        if isinstance(frame, polars.DataFrame):
            originals.update({name: frame[name] for name in frame.columns})

    columns = []
    for name, array in zip(table.column_names, table.columns, strict=True):
        if array.type == _ROW_NUMBERS:
            rows = array.combine_chunks().storage.to_numpy()
            values = originals[name].gather(rows)
        else:
            values = polars.from_arrow(pa.table({name: array}), rechunk=False).to_series()
            was_enum = name in originals and "Enum" in repr(originals[name].dtype)
            if was_enum and "Categorical" in repr(values.dtype):
                values = values.cast(originals[name].dtype)
        columns.append(values)
    return polars.DataFrame(columns)


# For code inside a call, where the caller's library makes a difference


def answers_in_arrow() -> bool:
    """Whether the running call's result will leave pandas. A column that is only passed through then stays in Arrow."""
    return _RESULT_LIBRARY.get() != "pandas"


def copy_to_arrow(frame: pd.DataFrame, values: pd.Series) -> pa.Array:
    """Copy one of the frame's columns. NaN becomes null only if the frame was pandas, where it means missing."""
    if isinstance(values.dtype, pd.ArrowDtype) and values.dtype.pyarrow_dtype == _ROW_NUMBERS:
        raise TypeError("Arrow has no such type")
    if frame.attrs.get(_HAS_NO_INDEX):
        return _from_series(values.copy())
    return pa.array(values.copy(), from_pandas=True)


def indexed_by_id(values: Any, id_name: Any) -> Any:
    """Index a foreign table by its column of ids, since only pandas has an index to give values by id."""
    values = as_pandas(values)
    if isinstance(values, pd.DataFrame) and values.attrs.get(_HAS_NO_INDEX):
        column(values, id_name, "A table of values by document", None)  # Raises if there is no such column.
        return values.set_index(id_name)
    return values


def attach_to_rows(rows: Any, result: Any, prefix: str = "", copied: Collection[Any] = ()) -> Any:
    """Return a `result` that has a value for each of the user's `rows`, joined to them if they have no fixed order.

    A DuckDB relation runs its query again at each use, so bare values could land on other rows. When joined, the
    result's columns get the `prefix`, and those that it `copied` from the rows are left out.
    """
    if not _is_unordered(rows):
        return result
    added = pd.DataFrame(result).drop(columns=list(copied)).add_prefix(prefix)
    require_no_clash(added.columns.str.lower(), rows.columns.str.lower(), "The relation")  # DuckDB ignores case.
    return pd.concat([rows, added], axis=1)


def require_row_order(rows: Any, what: str) -> None:
    """Refuse a table with no fixed order, for a result that refers to its rows by number."""
    if _is_unordered(rows):
        raise TypeError(
            f"The result names the rows of {what} by number, but a DuckDB relation has no fixed order. "
            "Fetch it first, as with .pl(), .df() or .to_arrow_table()."
        )


def _is_unordered(rows: Any) -> bool:
    return bool(getattr(rows, "attrs", {}).get(_HAS_NO_ORDER))


def with_pair_columns(queries: pd.Series, docs: pd.Series, parts: pd.DataFrame) -> pd.DataFrame:
    """Put the query and the document of a pair in front of each row of `parts`, which has several rows for a pair.

    `parts` is indexed by the row number of the pair. A query may be long, so its rows share one copy of it, in the way
    that the caller's library allows.
    """
    require_no_clash(parts.columns, [queries.name, docs.name], "pairs")
    pairs = parts.index.to_numpy(np.int64)
    if _RESULT_LIBRARY.get() == "polars":
        repeated = arrow_series(_row_number_array(pairs))
    elif not is_strings(queries):
        repeated = queries.iloc[pairs]
    elif answers_in_arrow():
        repeated = arrow_series(to_arrow(queries).dictionary_encode().take(pairs))
    else:
        repeated = pd.Series(queries.to_numpy(object)[pairs], dtype=object)
    labels = queries.index[pairs]
    pieces = [repeated.rename(queries.name), docs.iloc[pairs], parts]
    return pd.concat([piece.set_axis(labels) for piece in pieces], axis=1)
