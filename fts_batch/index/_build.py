"""Making an index's contents from frames of text, or from ready-made counts."""

import sys
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse

from fts_batch._arrays import ArrayBuilder, StringTable, checked_counts, column_sizes, csr, narrowed, rows_of
from fts_batch._runtime import Array, brief, even_chunks, thread_pool, tracked, type_name
from fts_batch._tables import (
    WEIGHTED_TERMS,
    ColumnError,
    Ids,
    Stored,
    as_pandas,
    cell_array,
    column,
    column_names,
    id_series,
    is_strings,
    joined_ids,
    joined_stores,
    texts_of,
    to_store,
    without_views,
)
from fts_batch.index._contents import Contents, Counts
from fts_batch.index._joining import NewBuilder, Part, joined, without
from fts_batch.index._positions import stacked_positions
from fts_batch.text import (
    Analyzer,
    Lexicon,
    Run,
    Stripe,
    analyse_words,
    count_terms,
    merge_words,
    plain_lexicon,
    read_weighted,
    read_words,
    sort_vocabulary,
    sum_weights,
)

_LARGEST_COUNT = 2**31 - 1
# Indexing this much text takes about four times as much memory.
_SEGMENT_BYTES, _SAMPLE = 1 << 26, 256
_ENTRIES_WORTH_RELEASING = 1 << 20


def field_names(fields: Any, parameter: str = "fields") -> list[str]:
    """What an argument that names text columns stands for."""
    if hasattr(fields, "items"):
        raise TypeError(
            f"{parameter} must list the text columns; got {brief(fields)}. Weights belong to a scorer, as in "
            "BM25F(index, weights=...)."
        )
    names = list(fields) if isinstance(fields, Iterable) and not isinstance(fields, str) else [fields]
    if not names or not all(isinstance(name, str) for name in names) or len(set(names)) < len(names):
        raise ValueError(f"{parameter} must name one or more different text columns; got {brief(fields)}.")
    return names


class Reading(NamedTuple):
    """How frames become an index."""

    fields: list[str]
    id_column: str | None
    analyzer: Analyzer
    store: Any
    positions: bool
    n_jobs: int | None
    progress: bool | None
    id_name: Any = "docno"  # With no `id_column`, a column of this name comes before the frames' index.


def from_frames(docs: Any, reading: Reading, new_builder: NewBuilder | None = None) -> Contents:
    """With `new_builder`, the documents are indexed a segment at a time, and the segments are then joined."""
    is_at_once = isinstance(docs, pd.DataFrame) and new_builder is None
    frames = iter([docs]) if is_at_once else tracked(_frames(docs), None, reading.progress, "Reading frames")
    if (first := next(frames, None)) is None:
        raise ValueError("docs yielded no frames. If it is a generator, it may have been used up already.")
    store = column_names(reading.store, first.columns, "store")
    if reading.store is True:
        frames = (_with_no_other_columns(frame, store) for frame in frames)
    if reading.id_column is None and reading.id_name in first.columns and first.index.name in (None, reading.id_name):
        reading = reading._replace(id_column=reading.id_name)
    reading, frames = reading._replace(store=store, progress=is_at_once and reading.progress), chain([first], frames)
    del first
    if new_builder is None:
        return _segment(frames, reading, sys.maxsize)[0]
    frames, parts, labels = chain.from_iterable(map(_slices, frames)), [], []
    while (first := next(frames, None)) is not None:
        contents, segment_labels = _segment(chain([first], frames), reading, _SEGMENT_BYTES)
        no_ids = Ids(segment_labels[:0])  # The segment's would keep their hash table in memory.
        parts.append(Part(joined([Part(contents)], new_builder, reading.n_jobs, no_ids)))
        labels.append(segment_labels)
        del contents, first
    ids = Ids(joined_ids(labels))
    del labels
    return replace(parts[0].contents, ids=ids) if len(parts) == 1 else joined(parts, new_builder, reading.n_jobs, ids)


def changed(
    old: Contents,
    docs: Any,
    replace: bool,
    ids: pd.Series | None,
    new_builder: NewBuilder | None,
    n_jobs: int | None,
    progress: bool | None,
) -> Contents:
    """Without `ids`, and then with `docs` at the end."""
    gone, added = np.empty(0, np.int64) if ids is None else old.ids.require(ids, "Leave it out."), []
    if docs is not None:
        columns = list(old.lengths), old.ids.name if old.ids_are_a_column else None
        reading = Reading(
            *columns, old.analyzer, list(old.stored.names), old.has_positions, n_jobs, progress, old.ids.name
        )
        added.append(Part(new := from_frames(docs, reading, new_builder)))
        rows = old.ids.find(new.ids.labels.to_series(), n_jobs)
        if not replace and (is_there := (rows >= 0) & ~np.isin(rows, gone)).any():
            raise ValueError(
                f"The id {brief(new.ids.labels[is_there][:1].tolist()[0])} is in the index already ({is_there.sum():,} "
                "in all). Give the documents new ids or, if they are new versions, pass replace=True (--replace)."
            )
        if (is_dropped := np.isin(rows, gone)).any():
            raise ValueError(
                f"The id {brief(new.ids.labels[is_dropped][:1].tolist()[0])} is both added and dropped "
                f"({is_dropped.sum():,} in all). Take it out of one. To change a document, --replace is enough."
            )
        gone = np.append(gone, rows[rows >= 0])
    return joined([without(old, gone), *added], new_builder or ArrayBuilder, n_jobs)


def _segment(frames: Iterator[pd.DataFrame], reading: Reading, n_bytes: int) -> tuple[Contents, pd.Series]:
    """The contents of the next frames, up to about so many bytes of them, and their ids with the frames' own index."""
    fields, id_column, analyzer, store, positions, n_jobs, progress, _ = reading
    stripes: dict[str, list[Stripe]] = {field: [] for field in fields}
    weights: dict[str, dict[int, Array]] = {field: {} for field in fields}
    id_parts, stored_parts = [], list[pa.Table]()
    for frame in frames:
        columns = [column(frame, field, "docs", "fields") for field in fields]
        id_parts.append(_id_values(frame, id_column))
        stored_parts.append(to_store(frame, [name for name in store if name != id_parts[0].name]))
        for field, values in zip(fields, columns, strict=True):
            if (texts := cell_array(values, analyzer.pretokenized)).type == WEIGHTED_TERMS:
                stripe, given = read_weighted(texts, field, analyzer, positions)
                weights[field][sum(len(earlier.chunks) for earlier in stripes[field])] = given
                stripes[field].append(stripe)
            else:
                stripes[field] += read_words(texts, field, analyzer, n_jobs, progress, positions)
            n_bytes -= texts.nbytes * (analyzer.ngrams or 1)
        if (n_bytes := n_bytes - stored_parts[-1].nbytes) <= 0:
            break
    labels = joined_ids(id_parts)
    del frame, columns, values, texts
    with thread_pool(n_jobs, 2) as run:
        coming = run(Ids, [labels])  # Neither job has threads of its own, so they run side by side.
        words, runs = merge_words([stripes.pop(field) for field in fields], analyzer, n_jobs)
        lexicon, vocabulary = analyse_words(words, analyzer)
        (ids,) = coming
    placed = stacked_positions(list(chain.from_iterable(runs)), words, n_jobs) if positions else None
    word_counts = _telling_words(words, dict(zip(fields, runs, strict=True)), lexicon, analyzer, n_jobs)
    counts, lengths = {}, {}
    for field in fields:
        if weights[field]:
            counts[field], lengths[field] = sum_weights(runs.pop(0), weights.pop(field), lexicon, len(vocabulary))
        else:
            counts[field], lengths[field] = count_terms(runs.pop(0), lexicon, len(vocabulary), n_jobs)
    if sum(matrix.nnz for matrix in counts.values()) > _ENTRIES_WORTH_RELEASING:
        pa.default_memory_pool().release_unused()
    terms, stored = Counts(vocabulary, counts), joined_stores(stored_parts)
    return Contents(ids, analyzer, terms, word_counts, lengths, id_column is not None, stored, placed), labels


def _slices(frame: pd.DataFrame) -> Iterator[pd.DataFrame]:
    """Runs of rows of about a quarter of a segment, going by a sample of them."""
    sample = frame.iloc[:: len(frame) // _SAMPLE + 1]
    # pandas 2.2 cannot look deeply at every Arrow type, and has no need to.
    sizes = (values.memory_usage(False, not isinstance(values.dtype, pd.ArrowDtype)) for _, values in sample.items())
    size = _SEGMENT_BYTES // 4 * len(sample) // max(sum(sizes), 1)
    return (frame.iloc[rows] for rows in even_chunks(len(frame), size + 1))


def _telling_words(
    words: pa.LargeStringArray, runs: dict[str, list[Run]], lexicon: Lexicon, analyzer: Analyzer, n_jobs: int | None
) -> Counts:
    """The counts of the words that their terms say too little of: compounds, or under stems or n-grams, all."""
    kept = np.diff(lexicon.indptr) > 0 if analyzer.hides_words else lexicon.has_pieces
    as_words, words = plain_lexicon(len(words)).renumbered(kept.cumsum() - 1).where(kept), words.filter(kept)
    if not len(words):
        n_docs = sum(len(run.indptr) - 1 for run in next(iter(runs.values())))
        return Counts(words, dict.fromkeys(runs, sparse.csr_array((n_docs, 0), dtype=np.uint8)))
    return Counts(words, {field: count_terms(runs[field], as_words, len(words), n_jobs)[0] for field in runs})


def from_matrices(counts: Any, terms: Any, ids: Any, lengths: Any, analyzer: Analyzer) -> Contents:
    if not isinstance(counts, Mapping):
        raise TypeError(f'counts must map fields to matrices, as in {{"text": matrix}}; got {type(counts).__name__}.')
    matrices = {field: checked_counts(counts[field], f"counts[{field!r}]") for field in field_names(list(counts))}
    vocabulary = _vocabulary(terms)
    n_docs = next(iter(matrices.values())).shape[0]
    labels = id_series(range(n_docs) if ids is None else ids, "ids")
    for field, matrix in matrices.items():
        if matrix.shape != (len(labels), len(vocabulary)):
            raise ValueError(
                f"counts[{field!r}] has shape {matrix.shape}, but there are {len(labels)} documents and "
                f"{len(vocabulary)} terms. Every matrix must be documents x terms."
            )
        if matrix.data.max(initial=0) > _LARGEST_COUNT:
            raise ValueError(f"counts[{field!r}] holds a count above the limit of {_LARGEST_COUNT:,}. Scale it down.")
    if lengths is not None and not (isinstance(lengths, Mapping) and set(lengths) <= set(matrices)):
        raise ValueError(f"lengths must map some of the fields {list(matrices)} to a number per document.")
    sizes = {field: _lengths(matrix, field, (lengths or {}).get(field)) for field, matrix in matrices.items()}

    used = sum(column_sizes(matrix.indices, len(vocabulary)) for matrix in matrices.values()) > 0
    numbers = np.zeros(len(vocabulary), np.int32)
    numbers[used], vocabulary = sort_vocabulary(vocabulary.filter(used))
    if not analyzer.pretokenized and len(
        capitalised := vocabulary.filter(pc.match_substring_regex(vocabulary, "[A-Z]"))
    ):
        raise ValueError(
            f"Queries are lower-cased, so they cannot match terms such as {brief(capitalised[0].as_py())}. "
            "To take queries as they are, pass analyzer=Analyzer(pretokenized=True)."
        )
    is_whole = all(_is_whole(matrix.data, _LARGEST_COUNT // len(matrices)) for matrix in matrices.values())
    for field, matrix in matrices.items():
        data = narrowed(matrix.data.astype(np.int32)) if is_whole else matrix.data
        matrices[field] = csr(rows_of(matrix)._replace(indices=numbers[matrix.indices], data=data), len(vocabulary))
        matrices[field].sort_indices()
    name = getattr(ids, "name", None) or "docno"
    return Contents(
        Ids(labels.rename(name)), analyzer, Counts(vocabulary, matrices), None, sizes, ids is not None, Stored({}), None
    )


def _frames(docs: Any) -> Iterator[pd.DataFrame]:
    for frame in docs if isinstance(docs, Iterable) and not isinstance(docs, str | bytes | pd.DataFrame) else [docs]:
        if not isinstance(frame := as_pandas(frame, keeps_views=True), pd.DataFrame):
            raise TypeError(
                f"docs must be a DataFrame (pandas, Polars or Arrow) or an iterable of them; got {type_name(frame)}. "
                'Put texts in a frame: Index.build(pd.DataFrame({"text": texts}), ["text"]).'
            )
        yield frame


def _with_no_other_columns(frame: pd.DataFrame, stored: list[Any]) -> pd.DataFrame:
    if others := [name for name in frame.columns if name not in stored]:
        raise ColumnError(
            f"Column {brief(others[0])} is only in a later part of the documents, so it cannot be stored for them all. "
            "Add it to every part, or name the columns to store."
        )
    return frame


def _id_values(frame: pd.DataFrame, id_column: str | None) -> pd.Series:
    """A copy of the ids, so that they do not keep the rest of a streamed frame alive."""
    if id_column is not None:
        return column(frame, id_column, "docs", "id_column").copy()
    return without_views(pd.Series(frame.index, name="docno" if frame.index.name is None else frame.index.name))


def _vocabulary(terms: Any) -> pa.LargeStringArray:
    if isinstance(terms, str | Mapping | set | frozenset) or not isinstance(terms, Iterable):
        raise TypeError(f"terms must list each column's term, in order; got {type(terms).__name__}.")
    values = pd.Series(list(terms), dtype=object)
    if len(values) and (values.hasnans or not is_strings(values)):
        raise TypeError("terms must all be strings.")
    if not StringTable(vocabulary := texts_of(values.rename("terms"))).is_unique:
        raise ValueError(f"terms has {brief(values[values.duplicated()].iloc[0])} twice. Sum those columns into one.")
    return vocabulary


def _lengths(matrix: Any, field: str, given: Any) -> Array:
    totals = matrix.sum(axis=1)
    lengths = totals if given is None else np.array(given, np.float64)
    if lengths.shape != totals.shape:
        raise ValueError(f"lengths[{field!r}] has shape {lengths.shape}; it needs {len(totals)} numbers.")
    if not (valid := np.isfinite(lengths) & np.where(totals > 0, lengths > 0, lengths >= 0)).all():
        raise ValueError(
            f"lengths[{field!r}] holds {lengths[valid.argmin()]} in row {valid.argmin()}. Lengths must be "
            "finite, not negative, and above 0 where the field has terms."
        )
    return lengths.astype(np.int64) if _is_whole(lengths, _LARGEST_COUNT) else lengths


def _is_whole(values: Array, limit: int) -> bool:
    return bool(((values == np.floor(values)) & (values <= limit)).all())
