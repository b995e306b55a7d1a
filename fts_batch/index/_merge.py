"""Merging segments into one index, leaving out their deleted documents.

No text is analysed again, and the result equals what a rebuild would give. Everything is copied into `ArrayBuilder`s, a
chunk of documents at a time. So with builders on the disk, only the vocabulary and the ids need to fit in memory.
"""

import dataclasses
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa

from fts_batch._arrays import (
    ArrayBuilder,
    Rows,
    bincount_into,
    count_type,
    csr,
    merge_vocabularies,
    offsets_of,
    rows_of,
    slice_rows,
    string_buffers,
)
from fts_batch._runtime import Array, parallel_imap, parallel_map, weighted_chunks
from fts_batch._tables import Ids, StoredColumns, concat_ids, concat_stored
from fts_batch.index._positions import Positions
from fts_batch.index._reader import Contents, Counts
from fts_batch.text import BREAK, Analyzer, sort_vocabulary

# Makes a builder for arrays of a given dtype, either in memory or on the disk.
NewBuilder: TypeAlias = Callable[[Any], ArrayBuilder]

_CHUNK_ENTRIES = 1 << 20
_CHUNK_BYTES = 1 << 23
_INT32_LIMIT = 2**31 - 1


class Segment(NamedTuple):
    """One input of a merge."""

    contents: Contents
    kept: Array | None = None  # A mask over its documents. None keeps them all.


def without_rows(contents: Contents, rows: Array) -> Segment:
    """The segment in which the documents at `rows` are deleted."""
    if not len(rows):
        return Segment(contents)
    kept = np.ones(len(contents.ids), bool)
    kept[rows] = False
    return Segment(contents, kept)


def merge(
    segments: Sequence[Segment],
    new_builder: NewBuilder = ArrayBuilder,
    n_jobs: int | None = None,
    ids: Ids | None = None,
) -> Contents:
    """The kept documents of all the segments, in order. `ids` are those of the result, if the caller has them."""
    all_contents = [segment.contents for segment in segments]
    _require_compatible(all_contents)
    first = all_contents[0]
    fields = list(first.lengths)
    if ids is None:
        ids = _merge_ids(segments)

    terms = _merge_counts(segments, [contents.terms for contents in all_contents], fields, new_builder, n_jobs)
    word_counts = [contents.words for contents in all_contents if contents.words is not None]
    has_words = len(word_counts) == len(segments)
    return Contents(
        ids=ids,
        analyzer=first.analyzer,
        terms=terms,
        words=_merge_counts(segments, word_counts, fields, new_builder, n_jobs) if has_words else None,
        lengths={field: _merge_lengths(segments, field, new_builder) for field in fields},
        ids_are_a_column=first.ids_are_a_column,
        stored=StoredColumns({name: _merge_stored_column(segments, name, new_builder) for name in first.stored.names}),
        positions=_merge_positions(segments, fields, new_builder, n_jobs) if first.has_positions else None,
        has_untyped_columns=any(contents.has_untyped_columns for contents in all_contents),
    )


def _require_compatible(all_contents: list[Contents]) -> None:
    first = all_contents[0]
    for other in all_contents:
        if set(other.lengths) != set(first.lengths):
            raise ValueError(
                f"Indexes with the fields {list(first.lengths)} and {list(other.lengths)} cannot be joined."
            )
        if set(other.stored.names) != set(first.stored.names):
            raise ValueError(
                f"Indexes that store {first.stored.names} and {other.stored.names} cannot be joined. Use one store=."
            )
        if not _rules_agree(first.analyzer, other.analyzer):
            raise ValueError(
                "These indexes cannot be joined: one was made under an earlier version of the analyzer's rules, which "
                "gives some words other terms. Index its text again, or build the other with analyzer=older.analyzer."
            )
        if _options_but_rules(other.analyzer) != _options_but_rules(first.analyzer):
            raise ValueError(
                f"Indexes made with {first.analyzer} and {other.analyzer} cannot be joined. Build one again with "
                "analyzer=other.analyzer."
            )
        if other.has_positions != first.has_positions:
            raise ValueError("Indexes with and without positions cannot be joined. Build them all with positions=True.")


def _rules_agree(first: Analyzer, other: Analyzer) -> bool:
    """Whether the two versions of the rules give the same terms under the options of `first`."""
    if first.rules == other.rules:
        return True
    # Versions 2 and 3 differ only in how they read HTML, and in the n-grams of words with connectors.
    uses_changed_rule = first.strip_html or (first.ngrams and first.connectors)
    return 1 not in (first.rules, other.rules) and not uses_changed_rule


def _options_but_rules(analyzer: Analyzer) -> list[Any]:
    return [getattr(analyzer, field.name) for field in dataclasses.fields(analyzer) if field.name != "rules"]


def _merge_ids(segments: Sequence[Segment]) -> Ids:
    labels = [
        pd.Series(contents.ids.labels) if kept is None else contents.ids.take(np.flatnonzero(kept))
        for contents, kept in segments
    ]
    # An empty segment has no say in the type of the ids, unless all are empty.
    nonempty = [number for number, values in enumerate(labels) if len(values)] or [0]
    if len({segments[number].contents.ids.is_text for number in nonempty}) > 1:
        raise TypeError("Text ids and integer ids cannot be joined. Convert the integers with .astype(str).")
    merged = concat_ids([labels[number] for number in nonempty]).reset_index(drop=True)
    return Ids(merged.rename(segments[0].contents.ids.name), known_unique=len(nonempty) == 1)


def _merge_lengths(segments: Sequence[Segment], field: str, new_builder: NewBuilder) -> Array:
    lengths = new_builder(np.result_type(*{segment.contents.lengths[field].dtype for segment in segments}))
    for contents, kept in segments:
        lengths.add(contents.lengths[field] if kept is None else contents.lengths[field][kept])
    return lengths.finish()


def _merge_stored_column(segments: Sequence[Segment], name: str, new_builder: NewBuilder) -> pa.Array:
    """Text may be as large as the corpus, so it goes through a builder. Other types are merged in memory."""
    columns = [(contents.stored.array(name), kept) for contents, kept in segments]
    types = {array.type for array, _ in columns if array.null_count < len(array)}
    if types != {pa.large_string()}:
        tables = [pa.table({name: array if kept is None else array.filter(kept)}) for array, kept in columns]
        return concat_stored(tables).array(name)

    data = new_builder(np.uint8)
    sizes = []
    validity_chunks = []
    for array, kept in columns:
        # A column of another type holds only nulls here.
        texts = array if array.type == pa.large_string() else pa.nulls(len(array), pa.large_string())
        for rows in weighted_chunks(string_buffers(texts)[1], _CHUNK_BYTES):
            chunk = texts[rows] if kept is None else texts[rows].filter(kept[rows])
            chunk_data, chunk_offsets = string_buffers(chunk)
            data.add(chunk_data[chunk_offsets[0] : chunk_offsets[-1]])
            sizes.append(np.diff(chunk_offsets))
            validity_chunks.append(chunk.is_valid())
    offsets = offsets_of(np.concatenate(sizes))
    is_valid = pa.concat_arrays(validity_chunks)
    bitmap = is_valid.buffers()[1] if is_valid.false_count else None
    return pa.LargeStringArray.from_buffers(len(is_valid), pa.py_buffer(offsets), pa.py_buffer(data.finish()), bitmap)


# Counts and positions both refer to a segment's own vocabulary, so they are renumbered as they are copied.


class _Chunk(NamedTuple):
    """Consecutive rows of a CSR matrix, with each row's size in place of offsets."""

    sizes: Array
    indices: Array
    data: Array


class _SegmentRows(NamedTuple):
    """A segment's rows for each field. Their indices are numbers in `vocabulary` or, in positions, `BREAK`."""

    vocabulary: pa.LargeStringArray
    fields: list[Rows]
    kept: Array | None

    def doc_ranges(self, field: int) -> list[slice]:
        return weighted_chunks(self.fields[field].indptr, _CHUNK_ENTRIES)

    def chunk(self, field: int, docs: slice) -> _Chunk:
        """The rows of those of `docs` that are kept."""
        indptr, indices, data = slice_rows(self.fields[field], docs)
        sizes = np.diff(indptr)
        if self.kept is None or self.kept[docs].all():
            return _Chunk(sizes, indices, data)
        is_kept_entry = np.repeat(self.kept[docs], sizes)
        return _Chunk(sizes[self.kept[docs]], indices[is_kept_entry], data[is_kept_entry])

    def used_vocabulary(self) -> Array:
        """A mask of the vocabulary's entries that occur in a kept document."""
        if self.kept is None:
            return np.ones(len(self.vocabulary), bool)
        occurrences = np.zeros(1 + len(self.vocabulary), np.int64)  # The first entry counts `BREAK`.
        for field in range(len(self.fields)):
            for docs in self.doc_ranges(field):
                bincount_into(self.chunk(field, docs).indices + 1, occurrences)
        return occurrences[1:] > 0


def _merge_counts(
    segments: Sequence[Segment], counts: list[Counts], fields: list[str], new_builder: NewBuilder, n_jobs: int | None
) -> Counts:
    """`counts` has each segment's. Renumbering from one sorted vocabulary to another keeps sorted rows sorted."""
    sources = [
        _SegmentRows(vocabulary, [rows_of(matrices[field]) for field in fields], segment.kept)
        for (vocabulary, matrices), segment in zip(counts, segments, strict=True)
    ]
    vocabulary, renumberings = _merge_vocabularies(sources, n_jobs)
    merged = {}
    for number, field in enumerate(fields):
        values = [source.fields[number].data for source in sources]
        data = new_builder(_common_count_type(values))
        indices = new_builder(np.int32 if sum(map(len, values)) <= _INT32_LIMIT else np.int64)
        sizes = []
        for chunk in _renumbered_chunks(sources, renumberings, number, n_jobs):
            sizes.append(chunk.sizes)
            indices.add(chunk.indices)
            data.add(chunk.data)
        merged[field] = csr(Rows(offsets_of(np.concatenate(sizes)), indices.finish(), data.finish()), len(vocabulary))
    return Counts(vocabulary, merged)


def _common_count_type(arrays: list[Array]) -> Any:
    if all(counts.dtype.kind in "iu" for counts in arrays):
        return count_type(max(int(counts.max(initial=0)) for counts in arrays))
    return np.float64


def _merge_positions(
    segments: Sequence[Segment], fields: list[str], new_builder: NewBuilder, n_jobs: int | None
) -> Positions:
    sources = [_position_rows(segment, fields) for segment in segments]
    vocabulary, renumberings = _merge_vocabularies(sources, n_jobs)
    codes = new_builder(np.int32)
    sizes = []
    for field in range(len(fields)):
        for chunk in _renumbered_chunks(sources, renumberings, field, n_jobs):
            sizes.append(chunk.sizes)
            codes.add(chunk.indices)
    return Positions(vocabulary, offsets_of(np.concatenate(sizes)), codes.finish())


def _position_rows(segment: Segment, fields: list[str]) -> _SegmentRows:
    """A segment's positions in the order of `fields`, which may not be its own. The rows' data are not used."""
    contents = segment.contents
    assert contents.positions is not None
    vocabulary, indptr, codes = contents.positions
    n_docs = len(contents.lengths[fields[0]])
    first_rows = [list(contents.lengths).index(field) * n_docs for field in fields]
    rows = [Rows(indptr[first : first + n_docs + 1], indices=codes, data=codes) for first in first_rows]
    return _SegmentRows(vocabulary, rows, segment.kept)


def _merge_vocabularies(sources: list[_SegmentRows], n_jobs: int | None) -> tuple[pa.LargeStringArray, list[Array]]:
    """The sorted union of the strings that are still used, and a table of new numbers for each source.

    A table has one more entry at its end, so that `BREAK`, which is -1, maps to itself.
    """
    masks = parallel_map(_SegmentRows.used_vocabulary, sources, n_jobs)
    codes, vocabulary = merge_vocabularies(
        [source.vocabulary.filter(mask) for source, mask in zip(sources, masks, strict=True)]
    )
    sorted_numbers, vocabulary = sort_vocabulary(vocabulary)
    renumberings = []
    for is_used, source_codes in zip(masks, codes, strict=True):
        table = np.full(len(is_used) + 1, BREAK, np.int32)
        table[:-1][is_used] = sorted_numbers[source_codes]
        renumberings.append(table)
    return vocabulary, renumberings


def _renumbered_chunks(
    sources: list[_SegmentRows], renumberings: list[Array], field: int, n_jobs: int | None
) -> Iterator[_Chunk]:
    """Stream one field's kept rows from all the sources, in order, with their indices in the merged vocabulary."""

    def renumber(job: tuple[_SegmentRows, Array, slice]) -> _Chunk:
        source, table, docs = job
        chunk = source.chunk(field, docs)
        return chunk._replace(indices=table.take(chunk.indices, mode="wrap"))

    jobs = [
        (source, table, docs)
        for source, table in zip(sources, renumberings, strict=True)
        for docs in source.doc_ranges(field)
    ]
    return parallel_imap(renumber, jobs, n_jobs)
