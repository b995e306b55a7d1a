"""The columns that an index keeps as they were given, in Arrow, and the groups of documents that they form."""

from collections.abc import Iterable, Mapping
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa

from fts_batch._runtime import Array, brief
from fts_batch._tables._arrow import arrow_series, to_arrow
from fts_batch._tables._columns import column
from fts_batch._tables._edge import answers_in_arrow, carried
from fts_batch._tables._errors import ColumnTypeError
from fts_batch._tables._groups import StoredGroups
from fts_batch._tables._ids import Ids
from fts_batch._tables._numerals import as_floats
from fts_batch._tables._ranges import SortedColumn

Columns: TypeAlias = str | Iterable[str] | bool | None


class Stored:
    """Each of `columns` is an Arrow array, or a saved file of one."""

    def __init__(self, columns: Mapping[str, Any]) -> None:
        self._columns, self.names = columns, list(columns)
        self._groups: dict[tuple[str, ...], StoredGroups] = {}
        self._sorted: dict[str, SortedColumn] = {}

    def chosen(self, names: Columns, parameter: str) -> list[str]:
        """What an argument that names stored columns stands for. True means them all."""
        listed = column_names(names, self.names, parameter)
        if lacking := [name for name in listed if name not in self._columns]:
            or_else = ", or name one of those" if self.names else ""
            raise ValueError(
                f"{parameter} names {brief(lacking[0])}, but the index stores {self.names or 'no column'}. "
                f"Build it with store={brief([*self.names, lacking[0]])} (--store){or_else}."
            )
        return listed

    def array(self, name: str, rows: Array | None = None) -> pa.Array:
        source = self._columns[name]
        return getattr(source, "whole", source) if rows is None else source.take(rows)

    def column(self, name: str, rows: Array | None = None, parameter: str = "The call") -> pd.Series:
        """The values at some row numbers, or all, in the type that pandas would give them if that loses nothing."""
        (name,) = self.chosen(name, parameter)
        array = self.array(name, rows)
        is_exact = pa.types.is_integer(array.type) or array.type == pa.bool_()
        if (is_exact and self._columns[name].null_count) or pa.types.is_nested(array.type):
            return arrow_series(array).rename(name)
        return array.to_pandas().rename(name)

    def fetched(self, name: str, rows: Array) -> pd.Series:
        """`column`, for a result."""
        return arrow_series(self.array(name, rows)).rename(name) if answers_in_arrow() else self.column(name, rows)

    def numbers(self, name: str, ids: pd.Index, parameter: str) -> pd.Series:
        """A column by id. Text, as from a CSV file, is read as numbers, and an empty cell is missing."""
        values = self.column(name, parameter=parameter).set_axis(ids)
        return pd.Series(np.nan, ids, name=name) if values.isna().all() else as_floats(values, "The index")

    def groups(self, names: list[str], parameter: str) -> StoredGroups:
        if (key := tuple(self.chosen(names, parameter))) not in self._groups:
            self._groups[key] = StoredGroups({name: self.array(name) for name in names}, parameter)
        return self._groups[key]

    def in_order(self, name: str, ids: Ids) -> SortedColumn:
        def label(row: int) -> str:
            return f" of the document {brief(ids.take(np.array([row])).tolist()[0])}"

        if self.chosen(name, "between") and name not in self._sorted:
            self._sorted[name] = SortedColumn(name, self.array(name), label)
        return self._sorted[name]

    def table(self, rows: Array | None = None) -> pa.Table:
        return pa.table({name: self.array(name, rows) for name in self.names})

    def __reduce__(self) -> tuple[Any, ...]:
        return Stored, ({name: self.array(name) for name in self.names},)


def column_names(names: Columns, every: Iterable[Any], parameter: str) -> list[Any]:
    """A name, a list of them, True for `every` one, or None or False for none."""
    if names is None or isinstance(names, bool):
        return list(every) if names else []
    listed = list(names) if isinstance(names, Iterable) and not isinstance(names, str) else [names]
    if isinstance(names, Mapping) or not all(isinstance(name, str) for name in listed):
        raise TypeError(f"{parameter} must be a column's name, a list of names or True; got {brief(names)}.")
    return list(dict.fromkeys(listed))


def to_store(frame: pd.DataFrame, names: list[Any], what: str = "docs", parameter: str = "store") -> pa.Table:
    """A copy of some columns that later changes to `frame` cannot reach."""
    arrays = {}
    for name in names:
        values = column(frame, name, what, parameter)
        if not isinstance(name, str):
            raise ColumnTypeError(f"Column {brief(name)} cannot be stored, since its name is not text. Rename it.")
        try:
            array = carried(frame, values)
        except (pa.ArrowException, TypeError, ValueError, OverflowError) as error:
            raise ColumnTypeError(
                f"Column {name!r} of {what} does not hold values of one type ({error!s:.200}). "
                'Convert it, as with .astype("string").'
            ) from None
        kind = array.type.value_type if pa.types.is_dictionary(array.type) else array.type
        if isinstance(kind, pa.BaseExtensionType) and kind != array.type:  # Such as the intervals of pd.cut.
            array = to_arrow(array).dictionary_decode()
        arrays[name] = array.cast(kind).cast(pa.large_string() if kind == pa.string() else kind)
    return pa.table(arrays)


def joined_stores(parts: list[pa.Table]) -> Stored:
    """Tables with the same columns, end to end. A part with no values of a column has no say in its type."""
    columns = {}
    for name in parts[0].column_names:
        pieces = [part[name] for part in parts]
        kinds = [pa.schema({name: part.type}) for part in pieces if part.null_count < len(part)]
        if any(pa.types.is_timestamp(schema.types[0]) for schema in kinds):  # A date among times is its midnight.
            kinds = [schema for schema in kinds if not pa.types.is_date(schema.types[0])]
        try:
            kind = pa.unify_schemas(kinds, promote_options="permissive").types[0] if kinds else pieces[0].type
            pieces = [
                part.cast(kind) if part.null_count < len(part) else pa.chunked_array([pa.nulls(len(part), kind)])
                for part in pieces
            ]
        except pa.ArrowException as error:
            raise TypeError(
                f"The stored column {name!r} has types that do not go together ({error}). Convert one."
            ) from None
        columns[name] = to_arrow(pa.chunked_array([chunk for part in pieces for chunk in part.chunks], kind))
    return Stored(columns)
