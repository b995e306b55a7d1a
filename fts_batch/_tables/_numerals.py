"""Numbers and dates that were typed as text, in a file or in a stored column."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from fts_batch._tables._arrow import decoded
from fts_batch._tables._columns import is_strings

# As R, NumPy, SQL and spreadsheets write a missing number.
MISSING = ["", "na", "nan", "null", "none", "n/a", "#n/a", "<na>", "nat"]
# A leading zero or plus sign makes a code, such as a postcode or a telephone number.
_NUMBER = r"(?i)^-?(((0|[1-9]\d*)(\.\d*)?|\.\d+)(e[+-]?\d{1,2})?|inf|infinity)$"
_CODE = r"^\d+E\d+$"  # No program writes a number so.
_EXACT_FLOATS, _FLOAT_DIGITS = 2**53, 17
CELL_TYPES = (pa.int64(), pa.uint64(), pa.float64(), pa.date32(), pa.timestamp("us"), pa.timestamp("us", "UTC"))


def as_numbers(values: pd.Series, source: Any) -> pd.Series:
    converted = pd.to_numeric(values, errors="coerce")
    if converted.hasnans:
        cell = values[row := converted.isna().idxmax()]
        problem = "is missing. It must be" if np.all(pd.isna(cell)) else f"{cell!r:.80} is not"
        raise ValueError(f"{source}, row {row}: the {values.name} {problem} a number such as 1 or 0.5.")
    # pandas's own parser is off by a bit now and then.
    return values.astype(float) if converted.dtype.kind == "f" else converted


def as_floats(values: pd.Series, source: Any, gaps: bool = True) -> pd.Series:
    """Text as numbers, where true and false are 1 and 0. With `gaps`, an empty cell or NA is missing and no error."""
    if not holds_text(values):
        return without_decimals(values)
    cells = values.astype("string").str.strip()
    for word, digit in (("true", "1"), ("false", "0")):
        cells = cells.mask(cells.str.lower().eq(word).fillna(False), digit)
    filled, floats = (
        ~cells.fillna("").str.lower().isin(MISSING).to_numpy(bool) | (not gaps),
        np.full(len(cells), np.nan),
    )
    floats[filled] = as_numbers(cells[filled], source).to_numpy(float)
    return pd.Series(floats, values.index, name=values.name)


def without_decimals(values: pd.Series) -> pd.Series:
    """pandas holds decimals as objects, and does not count those as numbers."""
    if values.dtype == object and pd.api.types.infer_dtype(values) == "decimal":
        return values.mask(values.isna(), np.nan).astype(float)
    return values


def holds_text(values: pd.Series) -> bool:
    return is_strings(values.cat.categories if isinstance(values.dtype, pd.CategoricalDtype) else decoded(values))


def cell_types(cells: pa.Array, among: Iterable[pa.DataType] = CELL_TYPES) -> list[pa.DataType]:
    """The types of number or date that hold every one of these texts exactly, the narrowest first."""
    distinct = pc.unique(cells)
    return [kind for kind in among if parsed_cells(distinct, kind) is not None]


def parsed_cells(cells: pa.Array, kind: pa.DataType) -> pa.Array | None:
    """Texts as numbers or dates of one type, or None if that would lose or guess anything."""
    texts = given_cells(cells)
    is_number = pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind)
    if is_number and (not _all_match(texts, _NUMBER) or pc.match_substring_regex(texts, _CODE).true_count):
        return None
    if pa.types.is_integer(kind):
        texts = pc.replace_substring_regex(texts, r"\.0*$", "")
    try:
        values = texts.cast(kind)
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
        return None
    return None if kind == pa.float64() and _would_round(texts) else values


def given_cells(cells: pa.Array) -> pa.Array:
    """The texts without the spaces around them, and with null for each word that stands for a missing value."""
    texts = pc.utf8_trim_whitespace(cells)
    return pc.if_else(pc.is_in(pc.utf8_lower(texts), pa.array(MISSING, texts.type)), None, texts)


def _would_round(numerals: pa.Array) -> bool:
    """Whether two numbers that are written out in full could become one float."""
    in_full = numerals.filter(pc.match_substring_regex(numerals, r"^[-+.\d]{16,}$"))
    digits = pc.utf8_trim(pc.replace_substring(in_full, ".", ""), "-+0")
    is_long = np.asarray(pc.binary_length(digits)) > _FLOAT_DIGITS
    return bool((is_long | (np.abs(in_full.cast(pa.float64())) >= _EXACT_FLOATS)).any())


def _all_match(texts: pa.Array, pattern: str) -> bool:
    return not pc.match_substring_regex(texts, pattern).false_count
