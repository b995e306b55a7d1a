"""An index's stored columns."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pyarrow as pa

from fts_batch.io import matching_names


def stored_names(index: Any, names: list[str] | bool | None, option: str) -> list[str]:
    """Names match as those of a file's columns do."""
    if isinstance(names, list):
        names = [next(iter(matching_names(index.stored, name)), name) for name in names]
    return index.reader.stored.chosen(names, option)


def stored_types(index: Any, names: Iterable[str]) -> dict[str, pa.DataType]:
    return {name: index.reader.stored.array(name, np.arange(0)).type for name in names}
