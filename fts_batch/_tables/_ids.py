"""The ids of documents and queries, and the way from an id to its row number and back.

Inside the package, a document or a query is a row number. Users' ids become row numbers here on the way in, and row
numbers become ids again on the way out.
"""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from fts_batch._arrays import Hits, StringTable, gather_strings, hash_strings, ranks, row_numbers, spans_of
from fts_batch._runtime import Array, cached_property, check_choice, even_chunks, parallel_map, short_repr, type_name
from fts_batch._tables._columns import (
    ColumnError,
    ColumnTypeError,
    column,
    decoded,
    dictionary_encoding,
    is_strings,
    row_label,
    text_chunks,
    texts_of,
    to_arrow,
    without_views,
)
from fts_batch._tables._libraries import indexed_by_id
from fts_batch._tables._numbers import factors

MISSING_REMEDY = 'Drop those rows, or score with missing="nan".'

_TAKE_CHUNK = 1 << 16
# With more ids than this, duplicates are first looked for by sorting.
_MANY_IDS = 1 << 16
# With more hits than this, the columns of a run are made on threads.
_MANY_HITS = 1 << 18


class Ids:
    """Unique ids, which are all text or all integers.

    `labels` holds them with the name and type that the user gave them. `bytes_each` estimates the memory that one id
    takes in a result. With `known_unique`, the check for duplicates is skipped.
    """

    def __init__(self, values: pd.Series, known_unique: bool = False) -> None:
        values = decoded(without_views(values))
        if values.hasnans:
            row = row_label(values, int(values.isna().to_numpy().argmax()))
            raise ColumnError(f"Column {values.name!r} has no id in {row}. Fill it in, or drop the row.")
        values = _combine_chunks(values)
        self._keys = id_keys(values)
        self.labels = pd.Index(values.array, name=values.name, dtype=values.dtype, copy=True)
        self.name = values.name
        self.is_text = isinstance(self._keys, pa.Array)
        self.bytes_each = 8
        if self.is_text:
            self.bytes_each += self._keys.nbytes // max(len(self._keys), 1)
        if not known_unique and not self._are_unique():
            duplicates = values[values.duplicated().to_numpy()]
            raise ColumnError(
                f"Column {values.name!r} has duplicate ids: {_show_first(duplicates)} stands again in "
                f"{row_label(duplicates, 0)} ({len(duplicates):,} in all). "
                "Give each row its own id, or drop the repeats."
            )

    def __len__(self) -> int:
        return len(self.labels)

    def equals(self, other: "Ids") -> bool:
        return self is other or self.labels.equals(other.labels)

    def find(self, values: pd.Series, n_jobs: int | None = 1) -> Array:
        """The row number of each value, or -1 if it is unknown or missing."""
        chunks = text_chunks(values) if self.is_text else None
        if chunks is not None:
            return self._table.find(chunks, n_jobs)

        values = without_views(values)
        encoding = dictionary_encoding(values)
        if encoding is not None:
            codes, dictionary = encoding
            if len(dictionary) <= len(values):
                # The code -1 of a missing value reaches the extra last item.
                return np.append(self.find(dictionary, n_jobs), -1)[codes]

        values = decoded(values)
        if values.hasnans or not len(values) or not len(self):
            rows = np.full(len(values), -1)
            is_present = values.notna().to_numpy()
            if is_present.any() and len(self):
                rows[is_present] = self.find(values[is_present], n_jobs)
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
        """The row number of each value, all of which must be known."""
        rows = self.find(values, n_jobs)
        if len(rows) and rows.min() < 0:
            raise unknown_ids_error(without_views(values)[rows < 0], remedy, where)
        return rows

    def take(self, rows: Array, n_jobs: int | None = 1) -> pd.Series:
        """The ids at `rows`. Copying strings is much of the time of a deep search, so Arrow's are copied on threads."""
        values = self.labels.array
        if self.is_text and isinstance(values, pd.arrays.ArrowExtensionArray) and len(rows) > _TAKE_CHUNK:
            spans = spans_of(self._keys)
            arrow_type = to_arrow(values).type

            def take_chunk(chunk: slice) -> pa.Array:
                return gather_strings(spans, rows[chunk]).cast(arrow_type)

            chunks = parallel_map(take_chunk, even_chunks(len(rows), _TAKE_CHUNK), n_jobs)
            taken = values.dtype.__from_arrow__(pa.chunked_array(chunks))
        else:
            taken = self.labels.take(rows)
        return pd.Series(taken, name=self.labels.name, dtype=self.labels.dtype, copy=False)

    def hashes(self, values: pd.Series) -> Array:
        """A 64-bit hash of each of `values`, which is the same in every process and release."""
        keys = id_keys(values)
        return hash_strings(keys) if isinstance(keys, pa.Array) else keys.to_numpy().astype(np.int64)

    @cached_property
    def _table(self) -> Any:
        """The hash table from id to row number. For integers, the pandas Index is one."""
        return StringTable(self._keys) if self.is_text else self._keys

    def _are_unique(self) -> bool:
        # Sorting hashes takes a sixth of the memory of the hash table, which a build or a search never needs.
        if len(self._keys) > _MANY_IDS:
            hashes = np.sort(hash_strings(self._keys) if self.is_text else self._keys.to_numpy())
            if (hashes[1:] != hashes[:-1]).all():
                return True
        return bool(self._table.is_unique)


def id_keys(values: pd.Series) -> Any:
    """Ids in the form in which they are compared: Arrow strings, or a pandas Index of integers. None may be missing."""
    if isinstance(values.dtype, pd.CategoricalDtype):
        values = pd.Series(values.cat.categories.take(values.cat.codes), values.index, name=values.name)
    values = decoded(values)
    if is_strings(values):
        return texts_of(values)

    numbers: Any = values.infer_objects().to_numpy() if len(values) else np.empty(0, np.int64)
    if numbers.dtype.kind in "iu":
        # Ids are signed wherever they fit, since NumPy would join signed and unsigned integers as floats.
        return pd.Index(numbers.astype(np.int64 if numbers.max(initial=0) < 2**63 else np.uint64))
    if numbers.dtype.kind == "f":
        # Past the size of its mantissa, a float has already lost the id's last digits.
        limit = 2.0 ** (np.finfo(numbers.dtype).nmant + 1)
        is_integer = (numbers == np.floor(numbers)) & (np.abs(numbers) < limit)
        if is_integer.all():
            return pd.Index(numbers.astype(np.int64))
        bad_row = int(is_integer.argmin())
    else:
        bad_row = _first_odd_row(values)
    raise ColumnTypeError(
        f"Column {values.name!r} has the id {short_repr(values.iloc[bad_row])} in {row_label(values, bad_row)}. "
        "Ids must be all text or all exact integers of 64 bits; convert them with .astype(str)."
    )


def unknown_ids_error(unknown: pd.Series, remedy: str, where: str = "in the index") -> ValueError:
    """The error to raise for the `unknown` rows of a column of ids."""
    return ColumnError(
        f"Column {unknown.name!r} has unknown ids: {_show_first(unknown)} in {row_label(unknown, 0)} "
        f"is not {where} ({len(unknown):,} in all). {remedy}"
    )


def concat_ids(parts: list[pd.Series]) -> pd.Series:
    """Concatenate columns of ids. Integers of different types stay integers, where pandas would make floats."""
    parts = [decoded(part) for part in parts if len(part)] or parts[:1]
    if len({part.dtype for part in parts}) == 1 or any(part.hasnans for part in parts):
        return pd.concat(parts)
    keys_by_part = [id_keys(part) for part in parts]
    if not all(isinstance(keys, pd.Index) for keys in keys_by_part):
        return pd.concat(parts)
    is_unsigned = any(keys.dtype == np.uint64 for keys in keys_by_part)
    if is_unsigned and min(keys.min() for keys in keys_by_part) < 0:
        raise ColumnError(f"Column {parts[0].name!r} has negative ids and ids of 2^63 or more. Use .astype(str).")
    dtype = np.uint64 if is_unsigned else np.int64
    converted = [
        pd.Series(keys.to_numpy(dtype), part.index, name=part.name)
        for keys, part in zip(keys_by_part, parts, strict=True)
    ]
    return pd.concat(converted)


def _combine_chunks(values: pd.Series) -> pd.Series:
    """Join a column's Arrow chunks once. Arrow would otherwise join them each time that any row is taken."""
    if not isinstance(values.array, pd.arrays.ArrowExtensionArray):
        return values
    combined = pa.table({"ids": pa.array(values.array)}).combine_chunks().column(0)
    dtype: Any = values.dtype
    return pd.Series(dtype.__from_arrow__(combined), values.index, name=values.name, copy=False)


def _first_odd_row(values: pd.Series) -> int:
    """The first row whose type differs from that of row 0, or whose integer is too large. Failing that, row 0."""
    first_type = type(values.iloc[0])
    for row, value in enumerate(values):
        if not isinstance(value, first_type) or (first_type is int and abs(value) >= 2**63):
            return row
    return 0


def _show_first(values: pd.Series) -> str:
    """The first id, for an error. `tolist` gives a Python value, whose repr is plain."""
    return short_repr(values.iloc[:1].tolist()[0])


# From users' ids to row numbers


def doc_ids(frame: pd.DataFrame, what: str, ids: Ids, doc: str | None) -> pd.Series:
    """The frame's column of document ids: `doc`, or by default the column that has the name of `ids`."""
    return column(frame, ids.name if doc is None else doc, what, "doc=")


def pair_docs(pairs: pd.DataFrame, ids: Ids, doc: str | None, missing: str, n_jobs: int | None) -> Array:
    """The row number of each pair's document. With ``missing="nan"``, an unknown document gets -1."""
    values = column(pairs, ids.name if doc is None else doc, "pairs", "doc=", copy=False)
    if check_choice("missing", missing, ("raise", "nan")) == "nan":
        return ids.find(values, n_jobs)
    return ids.require(values, MISSING_REMEDY, n_jobs=n_jobs)


def id_series(values: Any, name: str) -> pd.Series:
    """The collection of ids that was passed for the parameter `name`, as a Series."""
    if isinstance(values, str | bytes | pd.DataFrame | Mapping) or not isinstance(values, Iterable):
        also = ", or a frame of (qid, id) rows" if name in ("include", "exclude") else ""
        raise TypeError(f"{name} must be a collection of ids, such as a list{also}; got {type_name(values)}.")
    require_plain_iterable(values, name)
    ids = without_views(_lossless_series(values, name))
    if pd.api.types.is_bool_dtype(ids):
        raise TypeError(f"{name} takes ids, not a mask. Pass index.ids[mask].")
    return ids


def require_plain_iterable(values: Any, name: str) -> None:
    """Refuse a Dask object or another library's frame. Iterating would lose the index, or give the column names."""
    if hasattr(values, "__dask_graph__") or hasattr(values, "columns"):
        raise TypeError(f"{name} cannot be a {type_name(values)}. Pass a pandas object or a list, as from .compute().")


def _lossless_series(values: Iterable[Any], name: str) -> pd.Series:
    """A Series that keeps Python's values as objects wherever inferring a type would do harm.

    A large integer beside None would become a float. A string that is not valid Unicode is named in a later error.
    """
    if hasattr(values, "dtype"):
        return pd.Series(values, name=name)
    objects = pd.Series(list(values), name=name, dtype=object)
    try:
        return objects if objects.hasnans or objects.empty else objects.infer_objects()
    except UnicodeError:
        return objects


# Values that users give by document id


def boost_by_id(boost: Any, ids: Ids) -> Any:
    """Turn another library's table of ids and boosts into a Series that is indexed by id."""
    indexed = indexed_by_id(boost, ids.name)
    was_converted = indexed is not boost
    if was_converted and isinstance(indexed, pd.DataFrame) and indexed.shape[1] == 1:
        return indexed.iloc[:, 0]
    return indexed


def factors_by_id(values: Any, name: str, ids: Ids, are_row_labels: bool) -> Array:
    """The `factors` of a Series that is indexed by id, in the order of `ids`. The Series must cover every id."""
    if not isinstance(values, pd.Series):
        raise TypeError(
            f"{name} must be a Series that is indexed by id, or a stored column's name; got {type_name(values)}."
        )
    rows = rows_by_id(values, name, ids, are_row_labels)
    is_known = rows >= 0
    result = np.full(len(ids), np.nan)
    result[rows[is_known]] = factors(values[is_known], name)
    uncovered = np.flatnonzero(np.isnan(result))
    if len(uncovered):
        raise ValueError(
            f"{name} has no value for the id {_show_first(ids.take(uncovered[:1]))} ({len(uncovered):,} in all). "
            f"{by_id_remedy(ids)} Fill any gaps with .reindex(index.ids, fill_value=1)."
        )
    return result


def rows_by_id(values: pd.Series | pd.DataFrame, name: str, ids: Ids, are_row_labels: bool) -> Array:
    """The row number of the document for each label in the index of `values`, or -1.

    An unnamed index of integers may just be pandas's default, so it is refused where it looks like one. It is trusted
    if the ids themselves `are_row_labels` of the frame that was indexed.
    """
    labels = values.index
    if labels.has_duplicates:
        duplicates = labels[labels.duplicated()].tolist()
        raise ValueError(f"{name} has the id {short_repr(duplicates[0])} twice. Drop one.")
    is_unnamed = labels.name is None and labels.dtype.kind in "iu" and len(labels) > 0 and len(ids) > 0
    problem = f"{name} has an unnamed or default index, which may be row numbers and not ids. {by_id_remedy(ids)}"
    if is_unnamed and ids.is_text:
        raise TypeError(problem)
    rows = ids.find(labels.to_series(name=f"{name}.index"))
    if is_unnamed and not are_row_labels and _may_be_row_numbers(labels, rows, ids):
        raise ValueError(f"{problem} If those are the ids, name them with .rename_axis({ids.name!r}).")
    return rows


def by_id_remedy(ids: Ids) -> str:
    return f"Index it by id, with .set_index({ids.name!r})."


def _may_be_row_numbers(labels: pd.Index, rows: Array, ids: Ids) -> bool:
    """Labels are surely ids if they equal the ids in order, or if they cover every id and are not just 0 to n - 1."""
    if np.array_equal(ids.labels, labels):
        return False
    covers_every_id = (rows >= 0).sum() == len(ids)
    return not covers_every_id or np.array_equal(np.sort(labels), np.arange(len(labels)))


# From row numbers back to ids


def run_frame(hits: Hits, qids: Ids, ids: Ids, n_jobs: int | None = 1) -> pd.DataFrame:
    """The run that a search returns, with the columns query id, document id, score and rank."""
    names = [qids.name, ids.name, "score", "rank"]
    if len(set(names)) < len(names):
        raise ValueError(f"A run would have the columns {names}. Give the id column or the qid another name.")
    n_threads = n_jobs if len(hits.docs) > _MANY_HITS else 1
    queries, hit_ranks = parallel_map(lambda compute: compute(hits.indptr), [row_numbers, ranks], n_threads)
    columns = {
        qids.name: qids.take(queries, n_jobs),
        ids.name: ids.take(hits.docs, n_jobs),
        "score": hits.scores,
        "rank": hit_ranks,
    }
    return pd.DataFrame(columns, copy=False)


# Saving ids


def labels_to_save(labels: pd.Index) -> tuple[dict[str, Any], pa.Array]:
    """JSON settings and an Arrow array, from which `labels_from_saved` restores the ids' name, values and type."""
    if not isinstance(labels.name, str | int | None):
        raise TypeError(f"The ids are named {labels.name!r}, which cannot be saved. Name them with a string.")
    keys = id_keys(labels.to_series())
    settings = {
        "name": labels.name,
        "dtype": _dtype_name(labels.dtype),
        "is_arrow": isinstance(labels.dtype, pd.ArrowDtype),
    }
    return settings, keys if isinstance(keys, pa.Array) else pa.array(keys.to_numpy())


def labels_from_saved(settings: dict[str, Any], keys: pa.Array) -> pd.Series:
    dtype = pd.ArrowDtype(pa.type_for_alias(settings["dtype"])) if settings["is_arrow"] else settings["dtype"]
    labels = keys.to_pandas()
    # Only pandas 2 knows this name, for the type that became the default for text in pandas 3.
    if dtype != "string[pyarrow_numpy]":
        labels = labels.astype(dtype)
    return labels.rename(settings["name"])


def _dtype_name(dtype: Any) -> str:
    if isinstance(dtype, pd.ArrowDtype):
        return str(dtype.pyarrow_dtype)
    if dtype.name == "string":
        return f"string[{dtype.storage}]"
    return dtype.name
