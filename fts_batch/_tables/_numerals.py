"""Numbers that were typed as text, in a file or in a stored column."""

from typing import Any

import numpy as np
import pandas as pd

from fts_batch._tables._arrow import decoded
from fts_batch._tables._columns import is_strings

# As R, NumPy, SQL and spreadsheets write a missing number.
MISSING = ["", "na", "nan", "null", "none", "n/a", "#n/a", "<na>"]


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
