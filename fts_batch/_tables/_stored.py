"""The columns that an index stores as they were given, and the two ways in which a search uses them.

`StoredGroups` groups the documents by equal values, for ``within``, ``collapse`` and facets. `SortedColumn` ranks them
by value, for ``between``. Both replace the values by small integers, which is all that the kernels see.
"""

import datetime
from collections.abc import Iterable, Mapping
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from fts_batch._arrays import Groups, Within, find_indices, pair_keys, sorted_unique
from fts_batch._runtime import Array, short_repr
from fts_batch._tables._columns import ColumnTypeError, arrow_series, column, to_arrow
from fts_batch._tables._ids import Ids
from fts_batch._tables._libraries import answers_in_arrow, copy_to_arrow
from fts_batch._tables._numbers import (
    NAIVE_DATES,
    ZONED_DATES,
    DescribeRow,
    Quantities,
    are_days,
    as_floats,
    read_quantities,
)

# An argument that chooses columns: a name, several names, True for all, or None or False for none.
ColumnSelection: TypeAlias = str | Iterable[str] | bool | None

_SECONDS_PER_DAY = 86_400


class StoredColumns:
    """An index's stored columns. Each of `columns` is an Arrow array, or a saved file that holds one.

    A method's `parameter` is the user's argument that named the column, for errors.
    """

    def __init__(self, columns: Mapping[str, Any]) -> None:
        self.names = list(columns)
        self._columns = columns
        self._groups: dict[tuple[str, ...], StoredGroups] = {}
        self._sorted: dict[str, SortedColumn] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return StoredColumns, ({name: self.array(name) for name in self.names},)

    def resolve_names(self, names: ColumnSelection, parameter: str) -> list[str]:
        """The names that an argument stands for, all of which must be stored."""
        listed = column_names(names, self.names, parameter)
        unknown = [name for name in listed if name not in self._columns]
        if unknown:
            alternative = ", or name one of those" if self.names else ""
            raise ValueError(
                f"{parameter} names {short_repr(unknown[0])}, but the index stores {self.names or 'no column'}. "
                f"Build it with store={short_repr([*self.names, unknown[0]])} (--store){alternative}."
            )
        return listed

    def array(self, name: str, rows: Array | None = None) -> pa.Array:
        """A column in Arrow: the values at `rows`, or all of them."""
        source = self._columns[name]
        if rows is not None:
            return source.take(rows)
        return getattr(source, "whole", source)  # A saved file reads and checks its array here.

    def table(self, rows: Array | None = None) -> pa.Table:
        return pa.table({name: self.array(name, rows) for name in self.names})

    def column(self, name: str, rows: Array | None = None, parameter: str = "The call") -> pd.Series:
        """A column in pandas: the values at `rows`, or all of them.

        It has pandas's usual type unless that would lose something, as it would for integers or booleans with nulls
        and for nested values. Those stay in Arrow.
        """
        (name,) = self.resolve_names(name, parameter)
        array = self.array(name, rows)
        has_no_nan = pa.types.is_integer(array.type) or array.type == pa.bool_()
        if (has_no_nan and self._columns[name].null_count) or pa.types.is_nested(array.type):
            return arrow_series(array).rename(name)
        return array.to_pandas().rename(name)

    def fetched(self, name: str, rows: Array) -> pd.Series:
        """The values at `rows` for a result. They stay in Arrow if the result will leave pandas."""
        if answers_in_arrow():
            return arrow_series(self.array(name, rows)).rename(name)
        return self.column(name, rows)

    def facets(self, name: str, rows: Array) -> pd.Series:
        """As `fetched`, for the values that label groups, among which blank text is missing."""
        values = self.fetched(name, rows)
        is_blank = _are_blank(self.array(name, rows))
        return values.mask(is_blank) if is_blank.any() else values

    def numbers(self, name: str, ids: pd.Index, parameter: str) -> pd.Series:
        """A column of numbers, indexed by id. Text, as from a CSV file, is parsed, and an empty cell is missing."""
        values = self.column(name, parameter=parameter).set_axis(ids)
        if values.isna().all():
            return pd.Series(np.nan, ids, name=name)
        return as_floats(values, "The index")

    def groups(self, names: list[str], parameter: str) -> "StoredGroups":
        """The documents grouped by their values in some columns. The result is cached."""
        key = tuple(self.resolve_names(names, parameter))
        if key not in self._groups:
            self._groups[key] = StoredGroups({name: self.array(name) for name in names}, parameter)
        return self._groups[key]

    def sorted_column(self, name: str, ids: Ids) -> "SortedColumn":
        """The documents ranked by their values in one column. The result is cached."""

        def describe_row(row: int) -> str:
            (doc_id,) = ids.take(np.array([row])).tolist()
            return f" of the document {short_repr(doc_id)}"

        self.resolve_names(name, "between")  # Raises if the column is not stored.
        if name not in self._sorted:
            self._sorted[name] = SortedColumn(name, self.array(name), describe_row)
        return self._sorted[name]


def column_names(names: ColumnSelection, every: Iterable[Any], parameter: str) -> list[Any]:
    """The names that an argument stands for, without duplicates. True stands for `every` name."""
    if names is None or isinstance(names, bool):
        return list(every) if names else []
    listed = list(names) if isinstance(names, Iterable) and not isinstance(names, str) else [names]
    if isinstance(names, Mapping) or not all(isinstance(name, str) for name in listed):
        raise TypeError(f"{parameter} must be a column's name, a list of names or True; got {short_repr(names)}.")
    return list(dict.fromkeys(listed))


# Storing columns


def to_store(frame: pd.DataFrame, names: list[Any], what: str = "docs", parameter: str = "store") -> pa.Table:
    """Copy some columns to Arrow, out of the reach of later changes to `frame`."""
    arrays = {}
    for name in names:
        values = column(frame, name, what, parameter)
        if not isinstance(name, str):
            raise ColumnTypeError(f"Column {short_repr(name)} cannot be stored, since its name is not text. Rename it.")
        try:
            array = copy_to_arrow(frame, values)
        except (pa.ArrowException, TypeError, ValueError, OverflowError) as error:
            raise ColumnTypeError(
                f"Column {name!r} of {what} does not hold values of one type ({error!s:.200}). "
                'Convert it, as with .astype("string").'
            ) from None
        arrays[name] = _in_stored_layout(array)
    return pa.table(arrays)


def _in_stored_layout(array: pa.Array) -> pa.Array:
    """The array without dictionary encoding, and with 64-bit offsets if it holds strings."""
    if pa.types.is_dictionary(array.type):
        value_type = array.type.value_type
        if isinstance(value_type, pa.BaseExtensionType):  # Arrow cannot cast to these, such as pd.cut's intervals.
            array = to_arrow(array).dictionary_decode()
        array = array.cast(value_type)
    return array.cast(pa.large_string()) if array.type == pa.string() else array


def concat_stored(parts: list[pa.Table]) -> StoredColumns:
    """Concatenate tables that have the same columns, whose types may differ."""
    return StoredColumns({name: _concat_column(name, [part[name] for part in parts]) for name in parts[0].column_names})


def _concat_column(name: str, pieces: list[pa.ChunkedArray]) -> pa.Array:
    # A piece that is all null has no say in the type.
    types = [piece.type for piece in pieces if piece.null_count < len(piece)]
    if any(map(pa.types.is_timestamp, types)):  # A date among timestamps becomes its midnight.
        types = [arrow_type for arrow_type in types if not pa.types.is_date(arrow_type)]
    chunks = []
    try:
        common_type = _common_type(name, types) if types else pieces[0].type
        for piece in pieces:
            if piece.null_count < len(piece):
                chunks += piece.cast(common_type).chunks
            else:
                chunks.append(pa.nulls(len(piece), common_type))
    except pa.ArrowException as error:
        raise TypeError(
            f"The stored column {name!r} has types that do not go together ({error}). Convert one."
        ) from None
    return to_arrow(pa.chunked_array(chunks, common_type))


def _common_type(name: str, types: list[pa.DataType]) -> pa.DataType:
    """The type that all of `types` can be promoted to. If there is none, Arrow's error names the column `name`."""
    schemas = [pa.schema({name: arrow_type}) for arrow_type in types]
    return pa.unify_schemas(schemas, promote_options="permissive").types[0]


# Grouping by equal values


class StoredGroups:
    """The documents grouped by their combination of values in some columns.

    `groups` are numbered in the sorted order of their values. A document with a missing or blank value is in no group.
    """

    def __init__(self, columns: dict[str, pa.Array], parameter: str) -> None:
        # Each column in turn splits the groups of the columns before it. These record the steps, for `within` to
        # repeat: the column's sorted values, and the sorted keys of the (group, value) pairs that occur.
        self._values: dict[str, pa.Array] = {}
        self._keys: dict[str, Array] = {}
        n_docs = len(next(iter(columns.values())))
        codes = np.zeros(n_docs, np.int64)
        for name, array in columns.items():
            self._values[name] = _sorted_values(array, name, parameter)
            keys = self._group_keys(codes, array, name)
            self._keys[name] = sorted_unique(keys[keys >= 0])
            codes = find_indices(self._keys[name], keys)
            n_groups = len(self._keys[name])
        self.groups = Groups(codes, n_groups)

    def within(self, table: pa.Table) -> Within:
        """Find each query's group, by the columns of the same names in the queries' `table`."""
        codes = np.zeros(len(table), np.int64)
        for name, known_keys in self._keys.items():
            codes = find_indices(known_keys, self._group_keys(codes, table[name], name))
        return Within(self.groups, codes)

    def _group_keys(self, codes: Array, values: Any, name: str) -> Array:
        """A key for each row's group so far and its value in the column `name`, or -1 if it lacks either."""
        value_codes = _value_codes(values, self._values[name], name)
        return np.where((codes < 0) | (value_codes < 0), -1, pair_keys(codes, value_codes))


def group_codes(values: pd.Series) -> Array:
    """The rank of each value among the sorted distinct values, from 0, or -1 if it is missing."""
    return StoredGroups({"values": to_arrow(values)}, "A group").groups.codes


def _sorted_values(array: pa.Array, name: str, parameter: str) -> pa.Array:
    """The distinct values of a column that are not missing, in order."""
    comparable = _comparable(array)
    if pa.types.is_nested(comparable.type):
        raise TypeError(f"{parameter} cannot use {name!r}, which holds {array.type}. It needs one value a document.")
    is_missing = pc.is_null(comparable, nan_is_null=True)
    distinct = pc.unique(comparable.filter(pc.invert(is_missing)))
    if len(distinct):
        distinct = distinct.filter(~_are_blank(distinct)).sort()
    return distinct.cast(array.type)


def _are_blank(values: Any) -> Array:
    """For each value, whether it is text that is empty or all white space."""
    if values.type not in (pa.string(), pa.large_string()):
        return np.zeros(len(values), bool)
    return np.asarray(pc.equal(pc.utf8_trim_whitespace(values), "").fill_null(False))


def _value_codes(values: Any, distinct: pa.Array, name: str) -> Array:
    """The index in `distinct` of each value, or -1. The two may have different types."""
    if values.null_count + _are_blank(values).sum() == len(values) or not len(distinct):
        return np.full(len(values), -1)
    types = [values.type, distinct.type]
    try:
        if all(map(pa.types.is_floating, types)):
            # A float32 0.1 equals a float64 0.1 only in the narrower type.
            common_type = min(types, key=lambda arrow_type: arrow_type.bit_width)
        else:
            common_type = _common_type(name, types)
        indices = pc.index_in(_comparable(values.cast(common_type)), _comparable(distinct.cast(common_type)))
        return indices.fill_null(-1).to_numpy()
    except pa.ArrowException:
        raise ColumnTypeError(
            f"Column {name!r} holds {values.type} in the queries but {distinct.type} in the index, so within cannot "
            "match them. Convert the queries' column to that type."
        ) from None


def _comparable(values: Any) -> Any:
    """The values in a form in which Arrow finds equal ones.

    Arrow hashes floats by their bits, so adding 0 turns -0.0 into 0.0. It cannot compare an extension type, such as a
    period or a UUID, so that becomes its storage type.
    """
    if values.type in (pa.float32(), pa.float64()):
        return pc.add(values, pa.scalar(0, values.type))
    return values.cast(getattr(values.type, "storage_type", values.type))


# Ranking by value


class SortedColumn:
    """A column of numbers or dates as ranks, so that a range of its values is a range of integers.

    `ranks` has the rank of each document's value among the distinct values, from 0, or -1 if it is missing.
    """

    def __init__(self, name: str, array: pa.Array, describe_row: DescribeRow) -> None:
        quantities = read_quantities(array, f"the stored column {name!r}", describe_row)
        self._name = name
        self.kind = quantities.kind
        self._zone = quantities.zone
        self._ticks_per_second = quantities.ticks_per_second
        self._sorted_values, value_ranks = np.unique(quantities.values, return_inverse=True)
        self.ranks = np.full(len(array), -1, np.int32)
        self.ranks[quantities.is_present] = value_ranks

    def bounds(self, given: pa.Array, is_high: bool, what: str, label: DescribeRow) -> Array:
        """Turn the `given` low or high ends of inclusive ranges of values into the ends of half-open ranges of ranks.

        A missing end leaves its range open on that side. A date with no time is that whole day, in the column's time
        zone. Errors call the ends `what`, and `label` describes a row.
        """
        result = np.full(len(given), len(self._sorted_values) if is_high else 0, np.int32)
        is_day = are_days(given)
        if is_day.any():
            days = read_quantities(pc.if_else(is_day, given, None), what, label)
            # A day ends just before the next one starts, so both ends of a range are found as low ends.
            result[days.is_present] = self._ranks_of_ends(self._day_starts(days, days_later=is_high), False, what)
            given = pc.if_else(is_day, None, given)
        ends = read_quantities(given, what, label)
        result[ends.is_present] = self._ranks_of_ends(ends, is_high, what)
        return result

    def _day_starts(self, days: Quantities, days_later: int) -> Quantities:
        """The first moment of each day, or of a later one, in the column's time zone."""
        if not len(days.values):
            return days
        seconds = days.values // days.ticks_per_second + days_later * _SECONDS_PER_DAY
        if self._zone is None:
            return days._replace(values=seconds, ticks_per_second=1)
        if self._zone.startswith(("+", "-")):  # Older versions of Arrow know only zones that have names.
            offset = datetime.datetime.strptime(self._zone, "%z").utcoffset()
            assert offset is not None
            return days._replace(kind=ZONED_DATES, values=seconds - int(offset.total_seconds()), ticks_per_second=1)
        # Where the clocks change at midnight, a day has two midnights or none.
        midnights = pa.array(seconds, pa.timestamp("s"))
        moments = pc.assume_timezone(midnights, self._zone, ambiguous="earliest", nonexistent="latest")
        return days._replace(kind=ZONED_DATES, values=moments.view(pa.int64()).to_numpy(), ticks_per_second=1)

    def _ranks_of_ends(self, ends: Quantities, is_high: bool, what: str) -> Array:
        """`bounds` for the ends that are present."""
        if not len(ends.values) or not len(self._sorted_values):
            return np.zeros(len(ends.values), np.int32)
        if ends.kind != self.kind:
            differ_in_zone = {ends.kind, self.kind} == {NAIVE_DATES, ZONED_DATES}
            remedy = "Give both a time zone, or neither" if differ_in_zone else "Convert one"
            raise TypeError(
                f"between cannot compare {self._name!r}, of {self.kind}, with {what}, of {ends.kind}. {remedy}."
            )
        if ends.ticks_per_second:
            ticks = _rescale_ticks(ends.values, ends.ticks_per_second, self._ticks_per_second, is_high)
            return _search(self._sorted_values, ticks, is_high)
        if self._sorted_values.dtype.kind in "iu":
            return _search_integers(self._sorted_values, ends.values, is_high)
        return _search_floats(self._sorted_values, ends.values, is_high)


def _search(sorted_values: Array, ends: Array, is_high: bool) -> Array:
    """The first rank whose value is above a high end, or is at least a low end."""
    return np.searchsorted(sorted_values, ends, "right" if is_high else "left")


def _search_floats(sorted_values: Array, ends: Array, is_high: bool) -> Array:
    """`_search` in float32 if either side is float32, since 19.99 equals 19.99 only in the narrower type."""
    if np.float32 in (ends.dtype, sorted_values.dtype):
        with np.errstate(over="ignore"):
            ends = ends.astype(np.float32)
            sorted_values = sorted_values.astype(np.float32, copy=False)
    return _search(sorted_values, ends, is_high)


def _search_integers(sorted_values: Array, ends: Array, is_high: bool) -> Array:
    """`_search` in the column's own type. NumPy would compare two types as floats, which confuse large integers."""
    if ends.dtype.kind == "f":
        ends = np.floor(ends) if is_high else np.ceil(ends)
    limits = np.iinfo(sorted_values.dtype)
    is_below = ends < limits.min
    is_above = ends >= limits.max + 1
    castable = np.where(is_below | is_above, 0, ends).astype(sorted_values.dtype)
    found = _search(sorted_values, castable, is_high)
    return np.select([is_below, is_above], [0, len(sorted_values)], found)


def _rescale_ticks(ticks: Array, old_per_second: int, new_per_second: int, is_high: bool) -> Array:
    """Convert the ends of ranges to another unit of time, rounding towards the inside of the range."""
    if old_per_second >= new_per_second:
        divisor = old_per_second // new_per_second
        return ticks // divisor if is_high else -(-ticks // divisor)
    multiplier = new_per_second // old_per_second
    limit = (2**63 - 1) // multiplier  # A date such as 9999-12-31 may not fit a finer unit.
    return ticks.clip(-limit, limit) * multiplier
