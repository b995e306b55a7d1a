"""Unique labels, text or integer, and the way from a label to its row and back."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from fts_batch._arrays import StringTable, gather, hash_strings, spans_of
from fts_batch._runtime import Array, brief, cached_property, even_chunks, in_threads, one_of, type_name
from fts_batch._tables._arrow import decoded, encoded, to_arrow, without_views
from fts_batch._tables._columns import column, is_strings, row_label, text_chunks, texts_of
from fts_batch._tables._errors import ColumnError, ColumnTypeError

MISSING_REMEDY = 'Drop those rows, or score with missing="nan".'
_TAKE_CHUNK = 1 << 16


class Ids:
    """The ids of documents or queries. `labels` has the name and type that the user gave them."""

    def __init__(self, values: pd.Series, known_unique: bool = False) -> None:
        if (values := decoded(without_views(values))).hasnans:
            row = row_label(values, int(values.isna().to_numpy().argmax()))
            raise ColumnError(f"Column {values.name!r} has no id in {row}. Fill it in, or drop the row.")
        values = _in_one_piece(values)
        self._keys = keys = id_keys(values)
        self.labels = pd.Index(values.array, name=values.name, dtype=values.dtype, copy=True)
        self.name, self.is_text = values.name, isinstance(keys, pa.Array)
        self.bytes_each = 8 + (keys.nbytes // max(len(keys), 1) if self.is_text else 0)
        if not known_unique and not self._are_unique():
            repeats = values[values.duplicated().to_numpy()]
            raise ColumnError(
                f"Column {values.name!r} has duplicate ids: {brief(repeats.iloc[:1].tolist()[0])} stands again in "
                f"{row_label(repeats, 0)} ({len(repeats):,} in all). Give each row its own id, or drop the repeats."
            )

    def _are_unique(self) -> bool:
        """Sorting hashes takes a sixth of the memory of the table, which a build or a search never needs."""
        if len(self._keys) > _TAKE_CHUNK:
            hashes = np.sort(hash_strings(self._keys) if self.is_text else self._keys.to_numpy())
            if (hashes[1:] != hashes[:-1]).all():
                return True
        return bool(self._table.is_unique)

    @cached_property
    def _table(self) -> Any:
        return StringTable(self._keys) if self.is_text else self._keys

    def __len__(self) -> int:
        return len(self.labels)

    def equals(self, other: "Ids") -> bool:
        return self is other or self.labels.equals(other.labels)

    def find(self, values: pd.Series, n_jobs: int | None = 1) -> Array:
        """The row of each value, or -1 if it is unknown or missing."""
        if self.is_text and (chunks := text_chunks(values)) is not None:
            return self._table.find(chunks, n_jobs)
        values = without_views(values)
        if (parts := encoded(values)) is not None and len(parts[1]) <= len(values):
            return np.append(self.find(parts[1], n_jobs), -1)[parts[0]]
        if (values := decoded(values)).hasnans or not len(values) or not len(self):
            rows, given = np.full(len(values), -1), values.notna().to_numpy()
            if given.any() and len(self):
                rows[given] = self.find(values[given], n_jobs)
            return rows
        keys = id_keys(values)
        if isinstance(keys, pa.Array) != self.is_text:
            given_kind, known_kind = ("integer", "text") if self.is_text else ("text", "integer")
            raise ColumnTypeError(
                f"Column {values.name!r} holds {given_kind} ids ({values.dtype}), but the ids to match are "
                f"{known_kind} ({self.labels.dtype}). Convert it with .astype({'str' if self.is_text else 'int'})."
            )
        return self._table.find(keys, n_jobs) if self.is_text else self._table.get_indexer(keys)

    def require(self, values: pd.Series, remedy: str, where: str = "in the index", n_jobs: int | None = 1) -> Array:
        """The row of each value, all of which must be known."""
        rows = self.find(values, n_jobs)
        if len(rows) and rows.min() < 0:
            raise unknown_ids(without_views(values)[rows < 0], remedy, where)
        return rows

    def hashes(self, values: pd.Series) -> Array:
        """A 64-bit number for each of some ids of this kind, the same in every process and release."""
        keys = id_keys(values)
        return hash_strings(keys) if isinstance(keys, pa.Array) else keys.to_numpy().astype(np.int64)

    def take(self, rows: Array, n_jobs: int | None = 1) -> pd.Series:
        """The ids at `rows`. Copying strings is much of a deep search, so Arrow's are taken on threads."""
        values = self.labels.array
        if self.is_text and isinstance(values, pd.arrays.ArrowExtensionArray) and len(rows) > _TAKE_CHUNK:
            spans, kind = spans_of(self._keys), to_arrow(values).type
            parts = in_threads(
                lambda part: gather(spans, rows[part]).cast(kind), even_chunks(len(rows), _TAKE_CHUNK), n_jobs
            )
            taken = values.dtype.__from_arrow__(pa.chunked_array(parts))
        else:
            taken = self.labels.take(rows)
        return pd.Series(taken, name=self.labels.name, dtype=self.labels.dtype, copy=False)


def _in_one_piece(values: pd.Series) -> pd.Series:
    """To take even one row of a column in chunks, Arrow first joins them all. This does so once."""
    if not isinstance(values.array, pd.arrays.ArrowExtensionArray):
        return values
    joined = pa.table({"ids": pa.array(values.array)}).combine_chunks().column(0)
    dtype: Any = values.dtype
    return pd.Series(dtype.__from_arrow__(joined), values.index, name=values.name, copy=False)


def unknown_ids(unknown: pd.Series, remedy: str, where: str = "in the index") -> ValueError:
    return ColumnError(
        f"Column {unknown.name!r} has unknown ids: {brief(unknown.iloc[:1].tolist()[0])} in {row_label(unknown, 0)} "
        f"is not {where} ({len(unknown):,} in all). {remedy}"
    )


def joined_ids(parts: list[pd.Series]) -> pd.Series:
    """Columns of ids end to end. Integers of different types stay integers, where pandas would make floats."""
    parts = [decoded(part) for part in parts if len(part)] or parts[:1]
    if len({part.dtype for part in parts}) == 1 or any(part.hasnans for part in parts):
        return pd.concat(parts)
    keys = [id_keys(part) for part in parts]
    if not all(isinstance(key, pd.Index) for key in keys):
        return pd.concat(parts)
    is_unsigned = any(key.dtype == np.uint64 for key in keys)
    if is_unsigned and min(key.min() for key in keys) < 0:
        raise ColumnError(f"Column {parts[0].name!r} has negative ids and ids of 2^63 or more. Use .astype(str).")
    kind = np.uint64 if is_unsigned else np.int64
    return pd.concat(
        [pd.Series(key.to_numpy(kind), part.index, name=part.name) for key, part in zip(keys, parts, strict=True)]
    )


def series_of(values: Iterable[Any], name: str) -> pd.Series:
    """Python's values stay objects, so that a bad one is named later and a big integer beside None stays exact."""
    if hasattr(values, "dtype"):
        return pd.Series(values, name=name)
    given = pd.Series(list(values), name=name, dtype=object)
    try:
        return given if given.hasnans or given.empty else given.infer_objects()
    except UnicodeError:
        return given


def id_keys(values: pd.Series) -> Any:
    """Ids without missing values, as Arrow strings or as a pandas Index of integers."""
    if isinstance(values.dtype, pd.CategoricalDtype):
        values = pd.Series(values.cat.categories.take(values.cat.codes), values.index, name=values.name)
    if is_strings(values := decoded(values)):
        return texts_of(values)
    numbers: Any = values.infer_objects().to_numpy() if len(values) else np.empty(0, np.int64)
    if numbers.dtype.kind in "iu":  # One type where it can be, since NumPy joins signed and unsigned as floats.
        return pd.Index(numbers.astype(np.int64 if numbers.max(initial=0) < 2**63 else np.uint64))
    if numbers.dtype.kind == "f":
        # Past the mantissa, a float has already lost the id's last digits.
        exact = (numbers == np.floor(numbers)) & (np.abs(numbers) < 2.0 ** (np.finfo(numbers.dtype).nmant + 1))
        if exact.all():
            return pd.Index(numbers.astype(np.int64))
        position = int(exact.argmin())
    else:
        kind = type(values.iloc[0])
        position = int(
            np.argmin([isinstance(value, kind) and not (kind is int and abs(value) >= 2**63) for value in values])
        )
    raise ColumnTypeError(
        f"Column {values.name!r} has the id {brief(values.iloc[position])} in {row_label(values, position)}. "
        "Ids must be all text or all exact integers of 64 bits; convert them with .astype(str)."
    )


def labels_to_save(labels: pd.Index) -> tuple[dict[str, Any], pa.Array]:
    """Plain settings and an Arrow array, from which `labels_from_saved` restores the name, values and type."""
    if not isinstance(labels.name, str | int | None):
        raise TypeError(f"The ids are named {labels.name!r}, which cannot be saved. Name them with a string.")
    dtype, keys = labels.dtype, id_keys(labels.to_series())
    is_arrow = isinstance(dtype, pd.ArrowDtype)
    name = f"string[{dtype.storage}]" if dtype.name == "string" and not is_arrow else dtype.name
    settings = {"name": labels.name, "dtype": str(dtype.pyarrow_dtype) if is_arrow else name, "is_arrow": is_arrow}
    return settings, keys if isinstance(keys, pa.Array) else pa.array(keys.to_numpy())


def labels_from_saved(settings: dict[str, Any], keys: pa.Array) -> pd.Series:
    dtype = pd.ArrowDtype(pa.type_for_alias(settings["dtype"])) if settings["is_arrow"] else settings["dtype"]
    if dtype == "string[pyarrow_numpy]":  # Only pandas 2 has this name, for what became its default for text.
        return keys.to_pandas().rename(settings["name"])
    return keys.to_pandas().astype(dtype).rename(settings["name"])


def id_series(values: Any, name: str) -> pd.Series:
    """A collection of ids as a Series."""
    if isinstance(values, str | bytes | pd.DataFrame | Mapping) or not isinstance(values, Iterable):
        also = ", or a frame of (qid, id) rows" if name in ("include", "exclude") else ""
        raise TypeError(f"{name} must be a collection of ids, such as a list{also}; got {type_name(values)}.")
    refuse_lazy(values, name)
    ids = without_views(series_of(values, name))
    if pd.api.types.is_bool_dtype(ids):
        raise TypeError(f"{name} takes ids, not a mask. Pass index.ids[mask].")
    return ids


def refuse_lazy(values: Any, name: str) -> None:
    """Iterating over another library's frame or a Dask object would lose its index, or give its column names."""
    if hasattr(values, "__dask_graph__") or hasattr(values, "columns"):
        raise TypeError(f"{name} cannot be a {type_name(values)}. Pass a pandas object or a list, as from .compute().")


def doc_ids(frame: pd.DataFrame, what: str, ids: Ids, doc: str | None) -> pd.Series:
    """The frame's column `doc`, or by default the one that is named as `ids` are."""
    return column(frame, ids.name if doc is None else doc, what, "doc=")


def pair_docs(pairs: pd.DataFrame, ids: Ids, doc: str | None, missing: str, n_jobs: int | None) -> Array:
    """The row of each pair's document. Under ``missing="nan"``, an unknown one gets -1."""
    values = column(pairs, ids.name if doc is None else doc, "pairs", "doc=", copy=False)
    if one_of("missing", missing, ("raise", "nan")) == "nan":
        return ids.find(values, n_jobs)
    return ids.require(values, MISSING_REMEDY, n_jobs=n_jobs)
