"""Other libraries' tables become pandas on the way into a public call, and their own kind again on the way out.

They cross through Arrow's stream interface, so text is never made into Python objects.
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

from fts_batch._tables._arrow import arrow_series, to_arrow, without_views
from fts_batch._tables._columns import column, is_strings, require_no_clash

Function = TypeVar("Function", bound=Callable[..., Any])

_HAS_NO_INDEX = "fts_batch.has_no_index"
_HAS_NO_ORDER = "fts_batch.has_no_order"
# Polars's types that Arrow lacks. Such a column crosses as its row numbers, and is taken from the original at the end.
_ONLY_IN_POLARS = re.compile(r"(^|\(|: )(Object|U?Int128)($|[,)}])")
_ROW_NUMBERS = pa.opaque(pa.int64(), "a type that only Polars has", "fts_batch")
_CALLER = ContextVar("caller", default="pandas")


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
    decorate = functools.partial(_converting, keeps_views=not copy)
    return decorate if function is None else decorate(function)


def as_pandas(value: Any, keeps_views: bool = False) -> Any:
    """A foreign table or column as a frame or Series. Anything else is left as it is."""
    if (library := _library(value)) in (None, "pandas"):
        return value
    if library == "polars" and hasattr(value, "collect"):
        raise TypeError("A polars LazyFrame has no rows yet. Call .collect() on it.")
    if isinstance(value, pa.Array | pa.ChunkedArray) or hasattr(type(value), "dtype"):
        array = pa.chunked_array([value] if isinstance(value, pa.Array) else value)
        return _series(array, keeps_views).rename(getattr(value, "name", None) or None)
    table = _polars_table(value) if library == "polars" else pa.table(value)
    frame = pd.DataFrame(dict(enumerate(_series(array, keeps_views) for array in table.columns)), copy=False)
    frame.columns, frame.attrs[_HAS_NO_INDEX] = table.column_names, True
    frame.attrs[_HAS_NO_ORDER] = type(value).__name__ == "DuckDBPyRelation"
    return frame


def for_rows(rows: Any, result: Any, prefix: str = "", copied: Collection[Any] = ()) -> Any:
    """A result with a value for each of the user's rows, or the rows with the result if their order is not fixed.

    A DuckDB relation runs its query again at each use, so bare values could land on other rows. Beside the rows,
    the result's columns get the `prefix`, and those that it `copied` from them are left out.
    """
    if not getattr(rows, "attrs", {}).get(_HAS_NO_ORDER):
        return result
    added = pd.DataFrame(result).drop(columns=list(copied)).add_prefix(prefix)
    require_no_clash(added.columns.str.lower(), rows.columns.str.lower(), "The relation")  # DuckDB ignores case.
    return pd.concat([rows, added], axis=1)


def require_row_order(rows: Any, what: str) -> None:
    if getattr(rows, "attrs", {}).get(_HAS_NO_ORDER):
        raise TypeError(
            f"The result names the rows of {what} by number, but a DuckDB relation has no fixed order. "
            "Fetch it first, as with .pl(), .df() or .to_arrow_table()."
        )


def answers_in_arrow() -> bool:
    """Whether the running call's result will leave pandas, so that a column which is only carried should stay Arrow."""
    return _CALLER.get() != "pandas"


def carried(frame: pd.DataFrame, values: pd.Series) -> pa.Array:
    """A copy of one of the frame's columns. In pandas NaN is how a number is missing, and elsewhere it is a value."""
    if isinstance(values.dtype, pd.ArrowDtype) and values.dtype.pyarrow_dtype == _ROW_NUMBERS:
        raise TypeError("Arrow has no such type")
    return _array(values.copy()) if frame.attrs.get(_HAS_NO_INDEX) else pa.array(values.copy(), from_pandas=True)


def indexed_by_id(values: Any, id_name: Any) -> Any:
    """Only pandas has an index, so another library's table gives values by id through its column of ids."""
    if isinstance(values := as_pandas(values), pd.DataFrame) and values.attrs.get(_HAS_NO_INDEX):
        column(values, id_name, "A table of values by document", None)
        return values.set_index(id_name)
    return values


def _converting(function: Function, keeps_views: bool) -> Function:
    def converted(value: Any) -> Any:
        if not any(map(_is_foreign, _members(value))):
            return as_pandas(value, keeps_views)
        members = [as_pandas(member, keeps_views) for member in _members(value)]
        return dict(zip(value, members, strict=True)) if isinstance(value, dict) else members

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        given = [table for value in (*args, *kwargs.values()) for table in (value, *_members(value))]
        token = _CALLER.set(library := next(filter(None, map(_library, given)), "pandas"))
        try:
            result = function(*map(converted, args), **{name: converted(value) for name, value in kwargs.items()})
        finally:
            _CALLER.reset(token)
        return result if library == "pandas" else _as_library(result, library, given)

    return cast(Function, call)


def _as_library(result: Any, library: str, given: list[Any]) -> Any:
    if not isinstance(result, pd.DataFrame | pd.Series):
        return result
    if result.index.name is not None:
        result = result.reset_index()
    if isinstance(result, pd.Series):
        array = pa.chunked_array([values] if isinstance(values := _array(result), pa.Array) else values)
        return sys.modules["polars"].Series(str(result.name or ""), array) if library == "polars" else array
    table = pa.table([_array(values) for _, values in result.items()], list(map(str, result.columns)))
    return _polars_frame(table, given) if library == "polars" else table


def _polars_table(frame: Any) -> pa.Table:
    opaque = [name for name, kind in frame.schema.items() if _ONLY_IN_POLARS.search(str(kind))]
    table = pa.table(frame.drop(opaque)) if len(opaque) < frame.width else pa.table({})
    columns = dict(zip(table.column_names, table.columns, strict=True))
    columns |= {name: pa.chunked_array([_ROW_NUMBERS.wrap_array(pa.array(np.arange(len(frame))))]) for name in opaque}
    return pa.table({name: columns[name] for name in frame.columns})


def _polars_frame(table: pa.Table, given: list[Any]) -> Any:
    """A column that was carried gets back what Arrow could not hold of it."""
    polars = sys.modules["polars"]
    originals = {
        name: frame[name] for frame in given[::-1] if isinstance(frame, polars.DataFrame) for name in frame.columns
    }
    columns = []
    for name, values in zip(table.column_names, table.columns, strict=True):
        if values.type == _ROW_NUMBERS:
            columns.append(originals[name].gather(values.combine_chunks().storage.to_numpy()))
            continue
        columns.append(polars.from_arrow(pa.table({name: values}), rechunk=False).to_series())
        if name in originals and repr(columns[-1].dtype).count("Categorical") and "Enum" in repr(originals[name].dtype):
            columns[-1] = columns[-1].cast(originals[name].dtype)
    return polars.DataFrame(columns)


def _library(value: Any) -> str | None:
    """Whose table or column this is, if it is one."""
    kind = type(value)
    if isinstance(value, pd.DataFrame | pd.Series):
        return "pandas"
    if (polars := sys.modules.get("polars")) and isinstance(value, polars.DataFrame | polars.Series | polars.LazyFrame):
        return "polars"
    return "arrow" if hasattr(kind, "__arrow_c_stream__") or isinstance(value, pa.Array) else None


def _is_foreign(value: Any) -> bool:
    return _library(value) not in (None, "pandas")


def _members(value: Any) -> Collection[Any]:
    """The tables of a list or dict of tables. A long list of texts is not gone through."""
    members = value.values() if isinstance(value, dict) else value if isinstance(value, list | tuple) else ()
    return members if _library(next(iter(members), None)) else ()


def _series(array: pa.ChunkedArray, keeps_views: bool) -> pd.Series:
    kind = array.type
    if not array.null_count and (pa.types.is_integer(kind) or pa.types.is_floating(kind) or kind == pa.bool_()):
        return pd.Series(array.to_numpy(), copy=False)
    return arrow_series(array) if keeps_views else without_views(arrow_series(array))


def _array(values: pd.Series) -> Any:
    """NaN stays NaN among floats, and among objects stands for a missing value."""
    if values.empty and values.dtype == object:  # Text under pandas 2, which Arrow would give no type.
        return pa.array([], pa.string())
    is_float = isinstance(values.dtype, np.dtype) and values.dtype.kind == "f"
    return pa.array(values.to_numpy() if is_float else values, from_pandas=not is_float)


def beside_pairs(queries: pd.Series, docs: pd.Series, parts: pd.DataFrame) -> pd.DataFrame:
    """Many rows for each pair, after its query and its document. `parts` is indexed by the pair's position.

    A query may be long, so its rows share one copy of it.
    """
    require_no_clash(parts.columns, [queries.name, docs.name], "pairs")
    pairs = parts.index.to_numpy(np.int64)
    if _CALLER.get() == "polars":
        cells = arrow_series(_ROW_NUMBERS.wrap_array(pa.array(pairs)))
    elif not is_strings(queries):
        cells = queries.iloc[pairs]
    elif answers_in_arrow():
        cells = arrow_series(to_arrow(queries).dictionary_encode().take(pairs))
    else:
        cells = pd.Series(queries.to_numpy(object)[pairs], dtype=object)
    labels = queries.index[pairs]
    columns = [cells.rename(queries.name), docs.iloc[pairs], parts]
    return pd.concat([column.set_axis(labels) for column in columns], axis=1)
