"""Stored numbers and dates in sorted order, and where a query's bounds fall among them, for ``between``."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from fts_batch._runtime import Array, brief
from fts_batch._tables._numerals import MISSING, parsed_cells

_NUMBER = r"^[+-]?((\d+\.?\d*|\.\d+)(e[+-]?\d+)?|inf|infinity)$"
_DATE = r"^\d{4}[-/]\d\d?[-/]\d\d?([t ]\d\d?:\d\d(:\d\d(\.\d+)?)?( ?(z|utc|[+-]\d\d(:?\d\d)?))?)?$"
_TICKS_A_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
_NUMBERS, _NAIVE, _ZONED = "numbers", "dates with no time zone", "dates with a time zone"


class _Values(NamedTuple):
    """Those that are not missing. Times are whole numbers of ticks."""

    kind: str
    is_given: Array
    values: Array
    ticks_a_second: int = 0


class SortedColumn:
    """`places` has each document's place among the column's distinct values, or -1 if it has none."""

    def __init__(self, name: str, array: pa.Array, label: Callable[[int], str]) -> None:
        self._name, self._read = name, _read(array, f"the stored column {name!r}", label)
        self.places = np.full(len(array), -1, np.int32)
        self._sorted, self.places[self._read.is_given] = np.unique(self._read.values, return_inverse=True)
        self._read = self._read._replace(is_given=self._read.is_given[:0], values=self._sorted)

    def bounds(self, given: pa.Array, is_high: bool, what: str, label: Callable[[int], str]) -> Array:
        """For each of some bounds, the first place that is not below it or, if `is_high`, that is above it."""
        (kind, is_given, values, ticks), known = _read(given, what, label), self._sorted
        places = np.full(len(given), len(known) * is_high, np.int32)
        if not (len(values) and len(known)):
            return places
        if kind != self._read.kind:
            remedy = (
                "Give both a time zone, or neither" if {kind, self._read.kind} == {_NAIVE, _ZONED} else "Convert one"
            )
            raise TypeError(
                f"between cannot compare {self._name!r}, of {self._read.kind}, with {what}, of {kind}. {remedy}."
            )
        if ticks:
            values = _in_ticks(values, ticks, self._read.ticks_a_second, is_high)
        elif known.dtype.kind in "iu":
            places[is_given] = _places_among_integers(known, values, is_high)
            return places
        elif np.float32 in (values.dtype, known.dtype):  # 19.99 is 19.99 in the coarser one.
            with np.errstate(over="ignore"):
                values, known = values.astype(np.float32), known.astype(np.float32, copy=False)
        places[is_given] = np.searchsorted(known, values, "right" if is_high else "left")
        return places


def as_quantities(array: pa.Array, what: str, label: Callable[[int], str]) -> tuple[Array, bool]:
    """Floats, with NaN for what is missing or endless, and whether they are times. Those are in seconds."""
    read, result = _read(array, what, label), np.full(len(array), np.nan)
    result[read.is_given] = read.values / (read.ticks_a_second or 1)
    return np.where(np.isinf(result), np.nan, result), read.kind != _NUMBERS


def _places_among_integers(known: Array, bounds: Array, is_high: bool) -> Array:
    """NumPy would compare integers of two types as floats, which cannot tell large ones apart."""
    if bounds.dtype.kind == "f":
        bounds = np.floor(bounds) if is_high else np.ceil(bounds)
    limits = np.iinfo(known.dtype)
    is_below = bounds < limits.min
    is_above = bounds >= limits.max + 1
    whole = np.where(is_below | is_above, 0, bounds).astype(known.dtype)
    places = np.searchsorted(known, whole, "right" if is_high else "left")
    return np.select([is_below, is_above], [0, len(known)], places)


def _in_ticks(values: Array, given: int, wanted: int, is_high: bool) -> Array:
    """Rounded towards the inside of the range. A date such as 9999-12-31 may not fit a finer unit."""
    if given >= wanted:
        return values // (given // wanted) if is_high else -(-values // (given // wanted))
    most = (2**63 - 1) // (wanted // given)
    return values.clip(-most, most) * (wanted // given)


def _read(array: pa.Array, what: str, label: Callable[[int], str]) -> _Values:
    if array.null_count == len(array):
        return _Values(_NUMBERS, np.zeros(len(array), bool), np.empty(0))
    if array.type in (pa.string(), pa.large_string()):
        array = _from_text(array, what, label)
    kind: Any = array.type
    if pa.types.is_decimal(kind):
        array = _from_text(array.cast(pa.string()), what, label)  # So it is the number that a user would type.
    elif pa.types.is_date(kind):
        array = array.cast(kind := pa.timestamp("ms"))
    is_given = ~np.asarray(pc.is_null(array, nan_is_null=True))
    if pa.types.is_timestamp(kind) or pa.types.is_duration(kind) or pa.types.is_time(kind):
        name = "durations" if pa.types.is_duration(kind) else "times of day" if pa.types.is_time(kind) else _NAIVE
        ticks = array.filter(is_given).view(pa.int32() if kind.bit_width == 32 else pa.int64()).to_numpy()
        return _Values(
            _ZONED if getattr(kind, "tz", None) else name, is_given, ticks.astype(np.int64), _TICKS_A_SECOND[kind.unit]
        )
    if not (pa.types.is_integer(array.type) or pa.types.is_floating(array.type)):
        raise TypeError(f"Numbers or dates are needed, but {what} holds {kind}. For equal values, use within.")
    return _Values(_NUMBERS, is_given, array.filter(is_given).to_numpy())


def _from_text(cells: pa.Array, what: str, label: Callable[[int], str]) -> pa.Array:
    """As from a CSV file. The first cell says what the others must be, and nothing that has two readings is read."""
    coded = pc.utf8_lower(pc.utf8_trim_whitespace(cells)).dictionary_encode()
    is_missing = np.asarray(pc.is_in(coded.dictionary, pa.array(MISSING, cells.type)))
    texts = pc.if_else(is_missing, None, coded.dictionary)
    first = int(is_missing.argmin())

    def require(is_read: Any, problem: str) -> None:
        if len(unread := np.flatnonzero(~np.asarray(is_read) & ~is_missing)):
            row = pc.index(coded.indices, int(unread[0])).as_py()
            raise ValueError(
                f"Numbers or dates are needed in {what}: {brief(cells[row].as_py())}{label(row)} {problem}"
            )

    is_number, is_date = (np.asarray(pc.match_substring_regex(coded.dictionary, form)) for form in (_NUMBER, _DATE))
    require(
        is_number | is_date,
        "is text, or is ambiguous. Write numbers as 1299.5, and dates with the year first, as 2025-12-31.",
    )
    if is_number[first] or is_missing.all():
        require(is_number, "is a date among numbers.")
        for kind in (pa.int64(), pa.uint64()):
            if (integers := parsed_cells(pc.replace_substring_regex(texts, r"^\+?0*(\d)", r"\1"), kind)) is not None:
                return integers.take(coded.indices)
        floats = texts.cast(pa.float64())
        is_rounded = np.asarray(pc.match_substring_regex(coded.dictionary, r"^[-+.\d]+$")) & (np.abs(floats) >= 2**53)
        require(~is_rounded, "is too long to compare exactly beside the others. Use only integers of 64 bits.")
        return floats.take(coded.indices)
    require(is_date, "is a number among dates.")
    has_zone = np.asarray(pc.match_substring_regex(coded.dictionary, r":\d\d(\.\d+)? ?(z|utc|[+-][\d:]+)$"))
    require(has_zone == has_zone[first], "differs from the first in whether it has a time zone. Give all one, or none.")
    written = pc.replace_substring_regex(pc.utf8_upper(texts), " ?UTC$", "Z").to_pandas()
    dates = pd.to_datetime(written, format="ISO8601", errors="coerce", utc=bool(has_zone[first]))
    require(dates.notna(), "is not a date that can be held.")
    return pa.array(dates).take(coded.indices)
