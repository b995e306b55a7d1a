"""Joining contents, and leaving documents out. No text is analysed again, and the result is what a rebuild would give.

Everything is copied a run of documents at a time into piles, so with piles on the disk, only the vocabulary and the
ids need fit in memory.
"""

import dataclasses
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa

from fts_batch._arrays import ArrayBuilder, Rows, buffers, count_type, csr, offsets_of, rows_of, some_rows, tally, unify
from fts_batch._runtime import Array, in_order, in_threads, weighted_chunks
from fts_batch._tables import Ids, Stored, joined_ids, joined_stores
from fts_batch.index._contents import Contents, Counts
from fts_batch.index._positions import Positions
from fts_batch.text import BREAK, Analyzer, sort_vocabulary

NewBuilder: TypeAlias = Callable[[Any], ArrayBuilder]

_CHUNK_ENTRIES, _CHUNK_BYTES = 1 << 20, 1 << 23
_INT32_LIMIT = 2**31 - 1


class Part(NamedTuple):
    contents: Contents
    kept: Array | None = None  # A mask over its documents.


class _Coded(NamedTuple):
    """A part's rows for each field, whose indices are places in its vocabulary."""

    vocabulary: pa.LargeStringArray
    fields: list[Rows]
    kept: Array | None

    def chunks(self, field: int) -> list[slice]:
        return weighted_chunks(self.fields[field].indptr, _CHUNK_ENTRIES)

    def rows(self, field: int, docs: slice) -> tuple[Array, Array, Array]:
        """The sizes, indices and data of those of `docs` that are kept."""
        indptr, indices, data = some_rows(self.fields[field], docs)
        if self.kept is None or (kept := self.kept[docs]).all():
            return np.diff(indptr), indices, data
        entries = np.repeat(kept, np.diff(indptr))
        return np.diff(indptr)[kept], indices[entries], data[entries]


def without(contents: Contents, rows: Array) -> Part:
    kept = np.ones(len(contents.ids), bool)
    kept[rows] = False
    return Part(contents, kept if len(rows) else None)


def joined(
    parts: Sequence[Part], new_builder: NewBuilder = ArrayBuilder, n_jobs: int | None = None, ids: Ids | None = None
) -> Contents:
    """`ids` are those of the result, if the caller has them already."""
    first, fields = parts[0].contents, list(parts[0].contents.lengths)
    _require_alike([part.contents for part in parts])
    ids = _joined_ids(parts) if ids is None else ids

    def counts(by_part: list[Any]) -> Counts | None:
        if any(counts is None for counts in by_part):
            return None
        coded = [
            _Coded(counts.vocabulary, [rows_of(counts.fields[field]) for field in fields], part.kept)
            for counts, part in zip(by_part, parts, strict=True)
        ]
        return _joined_counts(coded, fields, new_builder, n_jobs)

    terms = counts([part.contents.terms for part in parts])
    assert terms is not None
    return Contents(
        ids=ids,
        analyzer=first.analyzer,
        terms=terms,
        words=counts([part.contents.words for part in parts]),
        lengths={field: _joined_lengths(parts, field, new_builder) for field in fields},
        has_untyped_columns=any(part.contents.has_untyped_columns for part in parts),
        ids_are_a_column=first.ids_are_a_column,
        stored=Stored({name: _joined_column(parts, name, new_builder) for name in first.stored.names}),
        positions=_joined_positions(parts, fields, new_builder, n_jobs) if first.has_positions else None,
    )


def _require_alike(parts: list[Contents]) -> None:
    first = parts[0]
    for part in parts:
        if set(part.lengths) != set(first.lengths):
            raise ValueError(
                f"Indexes with the fields {list(first.lengths)} and {list(part.lengths)} cannot be joined."
            )
        if set(part.stored.names) != set(first.stored.names):
            raise ValueError(
                f"Indexes that store {first.stored.names} and {part.stored.names} cannot be joined. Use one store=."
            )
        rules = {part.analyzer.rules, first.analyzer.rules}
        # Versions 2 and 3 differ only in how they read HTML, and in n-grams of words with connectors.
        has_changed_rule = first.analyzer.strip_html or (first.analyzer.ngrams and first.analyzer.connectors)
        if len(rules) > 1 and (1 in rules or has_changed_rule):
            raise ValueError(
                "These indexes cannot be joined: one was made under an earlier version of the analyzer's rules, which "
                "gives some words other terms. Index its text again, or build the other with analyzer=older.analyzer."
            )
        if _settings(part.analyzer) != _settings(first.analyzer):
            raise ValueError(f"Indexes made with {first.analyzer} and {part.analyzer} cannot be joined.")
        if part.has_positions != first.has_positions:
            raise ValueError("Indexes with and without positions cannot be joined. Build them all with positions=True.")


def _settings(analyzer: Analyzer) -> list[Any]:
    return [getattr(analyzer, field.name) for field in dataclasses.fields(analyzer) if field.name != "rules"]


def _joined_ids(parts: Sequence[Part]) -> Ids:
    columns = [
        (
            contents.ids.is_text,
            pd.Series(contents.ids.labels) if kept is None else contents.ids.take(np.flatnonzero(kept)),
        )
        for contents, kept in parts
    ]
    filled = [(is_text, labels) for is_text, labels in columns if len(labels)] or columns[:1]
    if len({is_text for is_text, _ in filled}) > 1:
        raise TypeError("Text ids and integer ids cannot be joined. Convert the integers with .astype(str).")
    labels = joined_ids([labels for _, labels in filled]).reset_index(drop=True)
    return Ids(labels.rename(parts[0].contents.ids.name), known_unique=len(filled) == 1)


def _one_vocabulary(parts: list[_Coded], n_jobs: int | None) -> tuple[pa.LargeStringArray, list[Array]]:
    """The sorted strings that are still used, and the new place of each part's own. After those comes `BREAK`."""

    def used(part: _Coded) -> Array:
        sizes = np.full(len(part.vocabulary) + 1, part.kept is None, np.int64)
        for field in range(0 if part.kept is None else len(part.fields)):
            for docs in part.chunks(field):
                tally(part.rows(field, docs)[1] - BREAK, sizes)
        return sizes[-BREAK:] > 0

    masks = in_threads(used, parts, n_jobs)
    codes, vocabulary = unify([part.vocabulary.filter(mask) for part, mask in zip(parts, masks, strict=True)])
    places, vocabulary = sort_vocabulary(vocabulary)
    tables = [np.full(len(mask) + 1, BREAK, np.int32) for mask in masks]
    for table, mask, part_codes in zip(tables, masks, codes, strict=True):
        table[:-1][mask] = places[part_codes]
    return vocabulary, tables


def _renumbered(
    parts: list[_Coded], tables: list[Array], field: int, n_jobs: int | None
) -> Iterator[tuple[Array, Array, Array]]:
    def copy(job: tuple[_Coded, Array, slice]) -> tuple[Array, Array, Array]:
        sizes, indices, data = job[0].rows(field, job[2])
        return sizes, job[1].take(indices, mode="wrap"), data

    jobs = [(part, table, docs) for part, table in zip(parts, tables, strict=True) for docs in part.chunks(field)]
    return in_order(copy, jobs, n_jobs)


def _joined_counts(parts: list[_Coded], fields: list[str], new_builder: NewBuilder, n_jobs: int | None) -> Counts:
    """Renumbering from one sorted vocabulary to another keeps sorted rows sorted."""
    vocabulary, tables = _one_vocabulary(parts, n_jobs)
    matrices = {}
    for number, field in enumerate(fields):
        values = [part.fields[number].data for part in parts]
        is_whole = all(counts.dtype.kind in "iu" for counts in values)
        data = new_builder(count_type(max(int(counts.max(initial=0)) for counts in values)) if is_whole else np.float64)
        indices, sizes = new_builder(np.int32 if sum(map(len, values)) <= _INT32_LIMIT else np.int64), []
        for chunk in _renumbered(parts, tables, number, n_jobs):
            sizes.append(chunk[0])
            indices.add(chunk[1])
            data.add(chunk[2])
        matrices[field] = csr(Rows(offsets_of(np.concatenate(sizes)), indices.whole(), data.whole()), len(vocabulary))
    return Counts(vocabulary, matrices)


def _joined_positions(
    parts: Sequence[Part], fields: list[str], new_builder: NewBuilder, n_jobs: int | None
) -> Positions:
    coded = []
    for contents, kept in parts:
        assert contents.positions is not None
        (words, indptr, row), n_docs = contents.positions, len(contents.lengths[fields[0]])
        firsts = [list(contents.lengths).index(field) * n_docs for field in fields]
        coded.append(_Coded(words, [Rows(indptr[first : first + n_docs + 1], row, row) for first in firsts], kept))
    (vocabulary, tables), codes, sizes = _one_vocabulary(coded, n_jobs), new_builder(np.int32), []
    for field in range(len(fields)):
        for chunk in _renumbered(coded, tables, field, n_jobs):
            sizes.append(chunk[0])
            codes.add(chunk[1])
    return Positions(vocabulary, offsets_of(np.concatenate(sizes)), codes.whole())


def _joined_lengths(parts: Sequence[Part], field: str, new_builder: NewBuilder) -> Array:
    lengths = new_builder(np.result_type(*{part.contents.lengths[field].dtype for part in parts}))
    for contents, kept in parts:
        lengths.add(contents.lengths[field] if kept is None else contents.lengths[field][kept])
    return lengths.whole()


def _joined_column(parts: Sequence[Part], name: str, new_builder: NewBuilder) -> pa.Array:
    """Text may be as large as the corpus, so it goes through piles. Other types are joined in memory."""
    arrays = [(contents.stored.array(name), kept) for contents, kept in parts]
    if {array.type for array, _ in arrays if array.null_count < len(array)} != {pa.large_string()}:
        tables = [pa.table({name: array if kept is None else array.filter(kept)}) for array, kept in arrays]
        return joined_stores(tables).array(name)
    data, sizes, are_given = new_builder(np.uint8), [], []
    for array, kept in arrays:
        texts = array if array.type == pa.large_string() else pa.nulls(len(array), pa.large_string())
        for rows in weighted_chunks(buffers(texts)[1], _CHUNK_BYTES):
            chunk = texts[rows] if kept is None else texts[rows].filter(kept[rows])
            content, offsets = buffers(chunk)
            data.add(content[offsets[0] : offsets[-1]])
            sizes.append(np.diff(offsets))
            are_given.append(chunk.is_valid())
    offsets, is_given = offsets_of(np.concatenate(sizes)), pa.concat_arrays(are_given)
    validity = is_given.buffers()[1] if is_given.false_count else None
    return pa.LargeStringArray.from_buffers(len(is_given), pa.py_buffer(offsets), pa.py_buffer(data.whole()), validity)
