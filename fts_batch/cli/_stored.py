"""An index's stored columns. Those from CSV are text as it was typed, and become numbers only where they are used."""

import copy
import dataclasses
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

import fts_batch as fts
from fts_batch._tables import Stored
from fts_batch.cli._values import as_floats
from fts_batch.io import matching_names


def stored_names(index: Any, names: list[str] | bool | None, option: str) -> list[str]:
    """Names match as those of a file's columns do."""
    if isinstance(names, list):
        names = [next(iter(matching_names(index.stored, name)), name) for name in names]
    return index.reader.stored.chosen(names, option)


def stored_types(index: Any, names: Iterable[str]) -> dict[str, pa.DataType]:
    """A column's type is that of the first shard that has any of its values."""
    types = dict.fromkeys(names, pa.null())
    for name in types:
        kinds = (part.reader.stored.array(name, np.arange(0)).type for part in _parts(index))
        types[name] = next((kind for kind in kinds if kind != pa.null()), pa.null())
    return types


def stored_numbers(index: Any, name: str) -> pd.Series:
    """By id, for an index that is whole or in shards."""
    values = pd.concat([part.reader.stored.column(name).set_axis(part.ids) for part in _parts(index)])
    return as_floats(values, "The index")


def _parts(index: Any) -> Iterable[Any]:
    return [index] if isinstance(index, fts.Index) else map(index.reader.shard, range(index.n_shards))


def with_numbers(index: Any, names: list[str]) -> Any:
    """The index with those columns as numbers, for priors, which a saved model knows by name."""
    if not names:
        return index
    stored = index.reader.stored
    numbers = {name: pa.array(stored_numbers(index, name)) for name in stored.chosen(names, "--priors")}
    columns = {name: numbers[name] if name in numbers else stored.array(name) for name in stored.names}
    contents = dataclasses.replace(copy.copy(index.reader.contents), stored=Stored(columns))
    return fts.Index(contents, index.stats)
