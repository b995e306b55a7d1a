"""Users' columns of numbers and dates: checking those that have a type, and parsing those that are text.

Text is parsed in three ways, for three purposes:

- `as_numbers` and `as_floats` read a column that must hold numbers, such as labels or boosts.
- `cell_types` and `parsed_cells` infer a type for a column that may hold anything, so they refuse whatever might be a
  code or would lose digits.
- `read_quantities` reads a column that must be compared by size, so it takes numbers or dates, but not both.
"""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from fts_batch._runtime import LARGEST_PARAMETER, Array, short_repr
from fts_batch._tables._columns import ColumnError, ColumnTypeError, column, decoded, is_strings, row_label

# Gives the words that place a row in an error, such as " in row 3".
DescribeRow: TypeAlias = Callable[[int], str]

# How R, NumPy, SQL and spreadsheets write a missing number, in lower case.
NA_STRINGS = ["", "na", "nan", "null", "none", "n/a", "#n/a", "<na>", "nat"]
# The types that text may be inferred to have, the narrowest first.
CELL_TYPES = (pa.int64(), pa.uint64(), pa.float64(), pa.date32(), pa.timestamp("us"), pa.timestamp("us", "UTC"))

# The kinds of quantity, as errors name them. Only quantities of one kind can be compared.
NUMBERS = "numbers"
NAIVE_DATES = "dates with no time zone"
ZONED_DATES = "dates with a time zone"
_DURATIONS = "durations"
_TIMES_OF_DAY = "times of day"

# For inference. A leading zero or plus sign marks a code, such as a postcode or a telephone number.
_PLAIN_NUMBER = r"(?i)^-?(((0|[1-9]\d*)(\.\d*)?|\.\d+)(e[+-]?\d{1,2})?|inf|infinity)$"
_CODE_WITH_E = r"^\d+E\d+$"  # Such as 12E3. No program writes a number in this form.
# For quantities, in lower case.
_ANY_NUMBER = r"^[+-]?((\d+\.?\d*|\.\d+)(e[+-]?\d+)?|inf|infinity)$"
_DAY = r"\d{4}[-/]\d\d?[-/]\d\d?"
_DATE = "^" + _DAY + r"([t ]\d\d?:\d\d(:\d\d(\.\d+)?)?( ?(z|utc|[+-]\d\d(:?\d\d)?))?)?$"
_TIME_WITH_ZONE = r":\d\d(\.\d+)? ?(z|utc|[+-][\d:]+)$"

_FLOAT_INTEGER_LIMIT = 2**53  # From here on, a float64 cannot hold every integer.
_FLOAT_DIGITS = 17
_TICKS_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}


# Columns that have a numeric type


def finite_numbers(frame: pd.DataFrame, name: Any, what: str) -> Array:
    """The column `name` as floats, all of which must be finite. Errors call the frame `what`."""
    values = column(frame, name, what, None)
    floats = _to_floats(values, f"Column {name!r} of {what}")
    is_finite = np.isfinite(floats)
    if not is_finite.all():
        row = int(is_finite.argmin())
        raise ColumnError(f"Column {name!r} of {what} has {floats[row]} in {row_label(values, row)}. Fill it in.")
    return floats


def factors(values: pd.Series, what: str) -> Array:
    """A column as floats that scores can be multiplied by: from 0 to `LARGEST_PARAMETER`."""
    floats = _to_floats(values, what)
    is_valid = (floats >= 0) & (floats <= LARGEST_PARAMETER)
    if not is_valid.all():
        row = int(is_valid.argmin())
        raise ColumnError(
            f"{what} has {floats[row]} in {row_label(values, row)}. It takes numbers from 0 to "
            f"{LARGEST_PARAMETER:g}: fill in or clip the others."
        )
    return floats


def without_decimals(values: pd.Series) -> pd.Series:
    """Convert a column of decimals to floats. pandas holds decimals as objects, and does not count them as numbers."""
    if values.dtype == object and pd.api.types.infer_dtype(values) == "decimal":
        return values.mask(values.isna(), np.nan).astype(float)
    return values


def _to_floats(values: pd.Series, what: str) -> Array:
    values = without_decimals(values)
    if len(values) and not pd.api.types.is_numeric_dtype(values.infer_objects()):
        raise ColumnTypeError(f"{what} must hold numbers, not {values.dtype}. Use pd.to_numeric.")
    return values.to_numpy(np.float64, na_value=np.nan)


# Text that must be numbers


def holds_text(values: pd.Series) -> bool:
    """Whether the column holds strings, plain or dictionary-encoded."""
    if isinstance(values.dtype, pd.CategoricalDtype):
        return is_strings(values.cat.categories)
    return is_strings(decoded(values))


def as_numbers(values: pd.Series, source: Any) -> pd.Series:
    """Parse every cell as an integer or a float. An error names the `source`, such as a file, and the row."""
    parsed = pd.to_numeric(values, errors="coerce")
    if parsed.hasnans:
        row = parsed.isna().idxmax()
        cell = values[row]
        problem = "is missing. It must be" if np.all(pd.isna(cell)) else f"{cell!r:.80} is not"
        raise ValueError(f"{source}, row {row}: the {values.name} {problem} a number such as 1 or 0.5.")
    # `to_numeric` sometimes gets the last bit of a float wrong, and `astype` does not.
    return values.astype(float) if parsed.dtype.kind == "f" else parsed


def as_floats(values: pd.Series, source: Any, gaps: bool = True) -> pd.Series:
    """Parse a column of text as floats, where true and false are 1 and 0. Other columns only lose their decimals.

    With `gaps`, an empty cell or a word such as NA becomes NaN. Without, it is an error.
    """
    if not holds_text(values):
        return without_decimals(values)
    cells = values.astype("string").str.strip()
    for word, digit in (("true", "1"), ("false", "0")):
        cells = cells.mask(cells.str.lower().eq(word).fillna(False), digit)
    is_parsed = np.ones(len(cells), bool)
    if gaps:
        is_parsed = ~cells.fillna("").str.lower().isin(NA_STRINGS).to_numpy(bool)
    floats = np.full(len(cells), np.nan)
    floats[is_parsed] = as_numbers(cells[is_parsed], source).to_numpy(float)
    return pd.Series(floats, values.index, name=values.name)


# Inferring the type of text


def cell_types(cells: pa.Array, among: Iterable[pa.DataType] = CELL_TYPES) -> list[pa.DataType]:
    """The types `among` those given that hold every one of these texts without loss, in the same order."""
    distinct = pc.unique(cells)
    return [arrow_type for arrow_type in among if parsed_cells(distinct, arrow_type) is not None]


def parsed_cells(cells: pa.Array, kind: pa.DataType) -> pa.Array | None:
    """Parse texts as numbers or dates of the type `kind`, or return None if that would lose or guess anything."""
    texts = strip_cells(cells)
    is_numeric = pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind)
    if is_numeric and not _are_plain_numbers(texts):
        return None
    if pa.types.is_integer(kind):
        texts = pc.replace_substring_regex(texts, r"\.0*$", "")
    try:
        values = texts.cast(kind)
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
        return None
    if kind == pa.float64() and _would_round(texts):
        return None
    return values


def strip_cells(cells: pa.Array) -> pa.Array:
    """Strip the white space around texts, and put null for each word that stands for a missing value."""
    texts = pc.utf8_trim_whitespace(cells)
    is_missing = pc.is_in(pc.utf8_lower(texts), pa.array(NA_STRINGS, texts.type))
    return pc.if_else(is_missing, None, texts)


def _are_plain_numbers(texts: pa.Array) -> bool:
    if pc.match_substring_regex(texts, _PLAIN_NUMBER).false_count:
        return False
    return not pc.match_substring_regex(texts, _CODE_WITH_E).true_count


def _would_round(numerals: pa.Array) -> bool:
    """Whether any number that is written without an exponent has more digits than a float64 can tell apart."""
    long_numerals = numerals.filter(pc.match_substring_regex(numerals, r"^[-+.\d]{16,}$"))
    significant_digits = pc.utf8_trim(pc.replace_substring(long_numerals, ".", ""), "-+0")
    is_too_precise = np.asarray(pc.binary_length(significant_digits)) > _FLOAT_DIGITS
    is_too_large = np.abs(long_numerals.cast(pa.float64())) >= _FLOAT_INTEGER_LIMIT
    return bool((is_too_precise | is_too_large).any())


# Quantities: numbers, dates and times that are compared by size


class Quantities(NamedTuple):
    """A column in a form that NumPy can compare without loss."""

    kind: str  # Such as `NUMBERS`.
    is_present: Array  # For each row, whether it has a value.
    values: Array  # One for each row that has a value. Dates and times are whole numbers of ticks.
    ticks_per_second: int = 0  # 0 for numbers.
    zone: str | None = None


def as_quantities(array: pa.Array, what: str, label: DescribeRow) -> tuple[Array, bool]:
    """A column as floats, and whether they are times, which are in seconds. Missing and infinite values are NaN."""
    quantities = read_quantities(array, what, label)
    floats = np.full(len(array), np.nan)
    floats[quantities.is_present] = quantities.values / (quantities.ticks_per_second or 1)
    floats[np.isinf(floats)] = np.nan
    return floats, quantities.kind != NUMBERS


def read_quantities(array: pa.Array, what: str, describe_row: DescribeRow) -> Quantities:
    """Read numbers, dates or times, which may be written as text. Errors call the column `what`."""
    if array.null_count == len(array):
        return Quantities(kind=NUMBERS, is_present=np.zeros(len(array), bool), values=np.empty(0))
    if pa.types.is_decimal(array.type):
        array = array.cast(pa.string())  # Through text, a decimal becomes the same float as a bound that a user types.
    if array.type in (pa.string(), pa.large_string()):
        array = _QuantityParser(array, what, describe_row).parse()
    if pa.types.is_date(array.type):
        array = array.cast(pa.timestamp("ms"))

    is_present = ~np.asarray(pc.is_null(array, nan_is_null=True))
    kind = _quantity_kind(array.type, what)
    present = array.filter(is_present)
    if kind == NUMBERS:
        return Quantities(kind=kind, is_present=is_present, values=present.to_numpy())
    ticks = present.view(pa.int32() if array.type.bit_width == 32 else pa.int64())
    return Quantities(
        kind=kind,
        is_present=is_present,
        values=ticks.to_numpy().astype(np.int64),
        ticks_per_second=_TICKS_PER_SECOND[array.type.unit],
        zone=array.type.tz if kind == ZONED_DATES else None,
    )


def are_days(array: pa.Array) -> Array:
    """For each cell, whether it is a date with no time, by its type or as text."""
    if array.type in (pa.string(), pa.large_string()):
        return np.asarray(pc.match_substring_regex(pc.utf8_trim_whitespace(array), f"^{_DAY}$").fill_null(False))
    return np.full(len(array), pa.types.is_date(array.type))


def _quantity_kind(arrow_type: pa.DataType, what: str) -> str:
    if pa.types.is_integer(arrow_type) or pa.types.is_floating(arrow_type):
        return NUMBERS
    if pa.types.is_timestamp(arrow_type):
        return ZONED_DATES if arrow_type.tz else NAIVE_DATES
    if pa.types.is_duration(arrow_type):
        return _DURATIONS
    if pa.types.is_time(arrow_type):
        return _TIMES_OF_DAY
    raise TypeError(f"Numbers or dates are needed, but {what} holds {arrow_type}. For equal values, use within.")


class _QuantityParser:
    """Parses a column of text, as from a CSV file, as either numbers or dates. Each distinct text is parsed once.

    The first cell that is not missing decides what the others must be. A text with two readings, such as 01/02/2025,
    is refused.
    """

    def __init__(self, cells: pa.Array, what: str, describe_row: DescribeRow) -> None:
        self._cells = cells
        self._what = what
        self._describe_row = describe_row
        encoded = pc.utf8_lower(pc.utf8_trim_whitespace(cells)).dictionary_encode()
        self._codes = encoded.indices
        self._distinct = encoded.dictionary
        self._is_missing = np.asarray(pc.is_in(self._distinct, pa.array(NA_STRINGS, cells.type)))
        self._first_present = int(self._is_missing.argmin())

    def parse(self) -> pa.Array:
        is_number = self._matches(_ANY_NUMBER)
        is_date = self._matches(_DATE)
        self._require(
            is_number | is_date,
            "is text, or is ambiguous. Write numbers as 1299.5, and dates with the year first, as 2025-12-31.",
        )
        texts = pc.if_else(self._is_missing, None, self._distinct)
        if is_number[self._first_present] or self._is_missing.all():
            self._require(is_number, "is a date among numbers.")
            values = self._parse_numbers(texts)
        else:
            self._require(is_date, "is a number among dates.")
            values = self._parse_dates(texts)
        return values.take(self._codes)

    def _parse_numbers(self, texts: pa.Array) -> pa.Array:
        without_leading_zeros = pc.replace_substring_regex(texts, r"^\+?0*(\d)", r"\1")
        for integer_type in (pa.int64(), pa.uint64()):
            integers = parsed_cells(without_leading_zeros, integer_type)
            if integers is not None:
                return integers
        floats = texts.cast(pa.float64())
        has_no_exponent = self._matches(r"^[-+.\d]+$")
        is_rounded = has_no_exponent & (np.abs(floats) >= _FLOAT_INTEGER_LIMIT)
        self._require(~is_rounded, "is too long to compare exactly beside the others. Use only integers of 64 bits.")
        return floats

    def _parse_dates(self, texts: pa.Array) -> pa.Array:
        has_zone = self._matches(_TIME_WITH_ZONE)
        first_has_zone = bool(has_zone[self._first_present])
        self._require(
            has_zone == first_has_zone, "differs from the first in whether it has a time zone. Give all one, or none."
        )
        iso_texts = pc.replace_substring_regex(pc.utf8_upper(texts), " ?UTC$", "Z").to_pandas()
        dates = pd.to_datetime(iso_texts, format="ISO8601", errors="coerce", utc=first_has_zone)
        self._require(dates.notna(), "is not a date that can be held.")
        return pa.array(dates)

    def _matches(self, pattern: str) -> Array:
        return np.asarray(pc.match_substring_regex(self._distinct, pattern))

    def _require(self, is_valid: Any, problem: str) -> None:
        """Raise an error for the first cell that is neither valid nor missing. `is_valid` is by distinct text."""
        invalid = np.flatnonzero(~np.asarray(is_valid) & ~self._is_missing)
        if len(invalid):
            row = pc.index(self._codes, int(invalid[0])).as_py()
            cell = short_repr(self._cells[row].as_py())
            raise ValueError(f"Numbers or dates are needed in {self._what}: {cell}{self._describe_row(row)} {problem}")
