"""Making an index's contents: from frames of text, or from ready-made counts."""

import dataclasses
import sys
from collections.abc import Iterable, Iterator, Mapping
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse

from fts_batch._arrays import StringTable, checked_counts, column_nnz, csr, downcast_counts, rows_of
from fts_batch._runtime import Array, even_chunks, short_repr, thread_pool, type_name, with_progress
from fts_batch._tables import (
    WEIGHTED_TERMS,
    ColumnError,
    Ids,
    StoredColumns,
    as_pandas,
    cell_array,
    column,
    column_names,
    concat_ids,
    concat_stored,
    id_series,
    integers_as_text,
    is_strings,
    texts_of,
    to_store,
    without_views,
)
from fts_batch.index._merge import NewBuilder, Segment, merge
from fts_batch.index._positions import stack_positions
from fts_batch.index._reader import Contents, Counts
from fts_batch.text import (
    Analyzer,
    Lexicon,
    Partition,
    WordRows,
    add_multiword_terms,
    analyse_words,
    count_terms,
    merge_words,
    plain_lexicon,
    read_weighted_terms,
    read_words,
    sort_vocabulary,
    sum_weights,
)

_MAX_COUNT = 2**31 - 1
# The text in one segment of a build in a folder. Indexing it takes about four times as much memory.
_SEGMENT_BYTES = 1 << 26
# The size of a frame's rows is estimated from about this many of them.
_SAMPLE_ROWS = 256
# After counting more entries than this, it is worth handing Arrow's freed memory back to the system.
_ENTRIES_WORTH_RELEASING = 1 << 20


def field_names(fields: Any, parameter: str = "fields") -> list[str]:
    """The names in an argument that lists text columns."""
    if hasattr(fields, "items"):
        raise TypeError(
            f"{parameter} must list the text columns; got {short_repr(fields)}. Weights belong to a scorer, as in "
            "BM25F(index, weights=...)."
        )
    names = list(fields) if isinstance(fields, Iterable) and not isinstance(fields, str) else [fields]
    if not names or not all(isinstance(name, str) for name in names) or len(set(names)) < len(names):
        raise ValueError(f"{parameter} must name one or more different text columns; got {short_repr(fields)}.")
    return names


# From frames of text


class BuildOptions(NamedTuple):
    """The arguments of `Index.build` that say how frames become an index."""

    fields: list[str]
    id_column: str | None
    analyzer: Analyzer
    store: Any
    positions: bool
    n_jobs: int | None
    progress: bool | None
    # Without an `id_column`, a column of this name is preferred to the frames' index.
    default_id_column: Any = "docno"


def from_frames(docs: Any, options: BuildOptions, new_builder: NewBuilder | None = None) -> Contents:
    """Index a frame or an iterable of frames.

    With `new_builder`, memory is bounded: the documents are indexed a segment at a time, and the segments are merged.
    """
    if isinstance(docs, pd.DataFrame) and new_builder is None:
        frames = iter([docs])
    else:  # One progress bar counts the frames, in place of a bar for each column.
        frames = with_progress(_checked_frames(docs), None, options.progress, "Reading frames")
        options = options._replace(progress=False)
    frames, options = _resolve_columns(frames, options)
    if new_builder is not None:
        return _build_in_segments(frames, options, new_builder)
    contents, _ = _build_segment(frames, options, max_bytes=sys.maxsize)
    return contents


def _checked_frames(docs: Any) -> Iterator[pd.DataFrame]:
    is_iterable = isinstance(docs, Iterable) and not isinstance(docs, str | bytes | pd.DataFrame)
    for frame in docs if is_iterable else [docs]:
        frame = as_pandas(frame, keeps_views=True)
        if not isinstance(frame, pd.DataFrame):
            raise TypeError(
                f"docs must be a DataFrame (pandas, Polars or Arrow) or an iterable of them; got {type_name(frame)}. "
                'Put texts in a frame: Index.build(pd.DataFrame({"text": texts}), ["text"]).'
            )
        yield frame


def _resolve_columns(
    frames: Iterator[pd.DataFrame], options: BuildOptions
) -> tuple[Iterator[pd.DataFrame], BuildOptions]:
    """Settle the stored columns and the id column from the first frame. Returns all the frames again."""
    first = next(frames, None)
    if first is None:
        raise ValueError("docs yielded no frames. If it is a generator, it may have been used up already.")
    store = column_names(options.store, first.columns, "store")
    if options.store is True:
        frames = (_require_no_new_column(frame, store) for frame in frames)
    default = options.default_id_column
    if options.id_column is None and default in first.columns and first.index.name in (None, default):
        options = options._replace(id_column=default)
    return chain([first], frames), options._replace(store=store)


def _require_no_new_column(frame: pd.DataFrame, stored: list[Any]) -> pd.DataFrame:
    new_columns = [name for name in frame.columns if name not in stored]
    if new_columns:
        raise ColumnError(
            f"Column {short_repr(new_columns[0])} is only in a later part of the documents, so it cannot be stored for "
            "them all. Add it to every part, or name the columns to store."
        )
    return frame


def _build_in_segments(frames: Iterator[pd.DataFrame], options: BuildOptions, new_builder: NewBuilder) -> Contents:
    slices = chain.from_iterable(map(_slice_frame, frames))
    segments = []
    labels = []
    for first in slices:  # `_build_segment` takes the rest of its slices from the same iterator.
        contents, segment_labels = _build_segment(chain([first], slices), options, _SEGMENT_BYTES)
        # Merging one segment alone moves its arrays into the builders. Its ids would keep their hash table in memory.
        no_ids = Ids(segment_labels[:0])
        segments.append(Segment(merge([Segment(contents)], new_builder, options.n_jobs, no_ids)))
        labels.append(segment_labels)
        del contents, first  # Free them before the next segment is read.
    ids = Ids(concat_ids(labels))
    del labels
    if len(segments) == 1:
        return dataclasses.replace(segments[0].contents, ids=ids)
    return merge(segments, new_builder, options.n_jobs, ids)


def _slice_frame(frame: pd.DataFrame) -> Iterator[pd.DataFrame]:
    """Cut a frame into slices of about a quarter of a segment, judging by a sample of its rows."""
    sample = frame.iloc[:: len(frame) // _SAMPLE_ROWS + 1]
    # pandas 2.2 cannot measure every Arrow type with deep=True, and Arrow columns do not need it.
    sample_bytes = sum(
        values.memory_usage(index=False, deep=not isinstance(values.dtype, pd.ArrowDtype))
        for _, values in sample.items()
    )
    rows_per_slice = _SEGMENT_BYTES // 4 * len(sample) // max(sample_bytes, 1) + 1
    return (frame.iloc[rows] for rows in even_chunks(len(frame), rows_per_slice))


class _TokenizedFrames(NamedTuple):
    """What is kept of some frames once their text has been tokenized."""

    partitions: dict[str, list[Partition]]  # For each field.
    weights: dict[str, dict[int, Array]]  # For each field, those of its chunks that hold weighted terms, by number.
    labels: pd.Series  # The ids. They keep the frames' own index, so that an error can name a row.
    stored: list[pa.Table]


def _build_segment(frames: Iterator[pd.DataFrame], options: BuildOptions, max_bytes: int) -> tuple[Contents, pd.Series]:
    """Index the next frames, up to about `max_bytes` of them. Returns the contents and `_TokenizedFrames.labels`."""
    fields = options.fields
    analyzer = options.analyzer
    n_jobs = options.n_jobs
    partitions, weights, labels, stored = _tokenize_frames(frames, options, max_bytes)

    # Hashing the ids and merging the words have no threads of their own, so they run side by side.
    with thread_pool(n_jobs, 2) as pool_map:
        pending_ids = pool_map(Ids, [labels])
        words, field_chunks = merge_words([partitions.pop(field) for field in fields], analyzer, n_jobs)
        lexicon, vocabulary = analyse_words(words, analyzer, n_jobs)
        (ids,) = pending_ids
    chunks = dict(zip(fields, field_chunks, strict=True))
    del field_chunks

    positions = None
    if options.positions:
        positions = stack_positions(list(chain.from_iterable(chunks.values())), words, n_jobs)
    terms, word_counts, lengths = count_fields(words, chunks, weights, lexicon, vocabulary, analyzer, n_jobs)
    contents = Contents(
        ids=ids,
        analyzer=analyzer,
        terms=terms,
        words=word_counts,
        lengths=lengths,
        ids_are_a_column=options.id_column is not None,
        stored=concat_stored(stored),
        positions=positions,
    )
    return contents, labels


def count_fields(
    words: pa.LargeStringArray,
    chunks: dict[str, list[WordRows]],
    weights: dict[str, dict[int, Array]],
    lexicon: Lexicon,
    vocabulary: pa.LargeStringArray,
    analyzer: Analyzer,
    n_jobs: int | None,
) -> tuple[Counts, Counts, dict[str, Array]]:
    """The `terms`, `words` and `lengths` of `Contents`. Each field's chunks are popped, to free them once counted."""
    fields = list(chunks)
    word_counts = _count_words_as_written(words, chunks, lexicon, analyzer, n_jobs)
    lexicon, vocabulary, n_stop_words = add_multiword_terms(words, chunks, lexicon, vocabulary, analyzer, n_jobs)
    counts = {}
    lengths = {}
    for field in fields:
        if weights.get(field):
            counts[field], lengths[field] = sum_weights(chunks.pop(field), weights.pop(field), lexicon, len(vocabulary))
        else:
            counts[field], lengths[field] = count_terms(chunks.pop(field), lexicon, len(vocabulary), n_jobs)
        if field in n_stop_words:
            lengths[field] -= n_stop_words[field]
    if sum(matrix.nnz for matrix in counts.values()) > _ENTRIES_WORTH_RELEASING:
        pa.default_memory_pool().release_unused()
    return Counts(vocabulary, counts), word_counts, lengths


def _tokenize_frames(frames: Iterator[pd.DataFrame], options: BuildOptions, max_bytes: int) -> _TokenizedFrames:
    """Take frames until their text and stored columns reach `max_bytes`. No frame's text is kept."""
    analyzer = options.analyzer
    partitions: dict[str, list[Partition]] = {field: [] for field in options.fields}
    weights: dict[str, dict[int, Array]] = {field: {} for field in options.fields}
    labels = []
    stored = []
    n_bytes = 0
    for frame in frames:
        columns = {field: column(frame, field, "docs", "fields") for field in options.fields}
        labels.append(_id_labels(frame, options.id_column))
        stored.append(to_store(frame, [name for name in options.store if name != labels[0].name]))
        n_bytes += stored[-1].nbytes
        for field, values in columns.items():
            cells = cell_array(values, analyzer.pretokenized)
            if cells.type == WEIGHTED_TERMS:
                partition, term_weights = read_weighted_terms(cells, field, analyzer, options.positions)
                chunk_number = sum(len(earlier.chunks) for earlier in partitions[field])
                weights[field][chunk_number] = term_weights
                partitions[field].append(partition)
            else:
                partitions[field] += read_words(
                    cells, field, analyzer, options.n_jobs, options.progress, has_breaks=options.positions
                )
            n_bytes += cells.nbytes * (analyzer.ngrams or 1)  # N-grams give several times as many tokens.
        if n_bytes >= max_bytes:
            break
    return _TokenizedFrames(partitions=partitions, weights=weights, labels=concat_ids(labels), stored=stored)


def _id_labels(frame: pd.DataFrame, id_column: str | None) -> pd.Series:
    """A copy of the ids, so that they do not keep the rest of a streamed frame alive."""
    if id_column is not None:
        return column(frame, id_column, "docs", "id_column").copy()
    return without_views(pd.Series(frame.index, name="docno" if frame.index.name is None else frame.index.name))


def _count_words_as_written(
    words: pa.LargeStringArray,
    chunks: dict[str, list[WordRows]],
    lexicon: Lexicon,
    analyzer: Analyzer,
    n_jobs: int | None,
) -> Counts:
    """Make `Contents.words`, from each field's chunks."""
    kept = np.diff(lexicon.indptr) > 0 if analyzer.needs_surface_words else lexicon.has_pieces(analyzer)
    kept_words = words.filter(kept)
    if not len(kept_words):
        n_docs = sum(len(chunk.indptr) - 1 for chunk in next(iter(chunks.values())))
        return Counts(kept_words, dict.fromkeys(chunks, sparse.csr_array((n_docs, 0), dtype=np.uint8)))
    # In this lexicon, each kept word is its own term, and the others have none.
    own_terms = plain_lexicon(len(words)).renumbered(kept.cumsum() - 1).where(kept)
    matrices = {field: count_terms(chunks[field], own_terms, len(kept_words), n_jobs)[0] for field in chunks}
    return Counts(kept_words, matrices)


# From ready-made counts


def from_matrices(counts: Any, terms: Any, ids: Any, lengths: Any, analyzer: Analyzer) -> Contents:
    """Check the arguments of `Index.from_counts`, and bring them to the form that a build from text gives."""
    if not isinstance(counts, Mapping):
        raise TypeError(f'counts must map fields to matrices, as in {{"text": matrix}}; got {type(counts).__name__}.')
    matrices = {field: checked_counts(counts[field], f"counts[{field!r}]") for field in field_names(list(counts))}
    vocabulary = _checked_vocabulary(terms)
    n_docs = next(iter(matrices.values())).shape[0]
    labels = id_series(range(n_docs) if ids is None else ids, "ids")
    for field, matrix in matrices.items():
        _check_matrix(matrix, field, len(labels), len(vocabulary))
    if lengths is None:
        lengths = {}
    if not isinstance(lengths, Mapping) or not set(lengths) <= set(matrices):
        raise ValueError(f"lengths must map some of the fields {list(matrices)} to a number per document.")
    lengths = {field: _checked_lengths(matrix, field, lengths.get(field)) for field, matrix in matrices.items()}

    term_counts = _canonical_counts(matrices, vocabulary)
    if not analyzer.pretokenized:
        _require_lower_case(term_counts.vocabulary)
    return Contents(
        ids=Ids(labels.rename(getattr(ids, "name", None) or "docno")),
        analyzer=analyzer,
        terms=term_counts,
        words=None,
        lengths=lengths,
        ids_are_a_column=ids is not None,
        stored=StoredColumns({}),
        positions=None,
    )


def _checked_vocabulary(terms: Any) -> pa.LargeStringArray:
    if isinstance(terms, str | Mapping | set | frozenset) or not isinstance(terms, Iterable):
        raise TypeError(f"terms must list each column's term, in order; got {type(terms).__name__}.")
    values = integers_as_text(pd.Series(list(terms), dtype=object))
    if len(values) and (values.hasnans or not is_strings(values)):
        raise TypeError("terms must all be strings, or all be integers.")
    vocabulary = texts_of(values.rename("terms"))
    if not StringTable(vocabulary).is_unique:
        raise ValueError(
            f"terms has {short_repr(values[values.duplicated()].iloc[0])} twice. Sum those columns into one."
        )
    return vocabulary


def _check_matrix(matrix: sparse.csr_array, field: str, n_docs: int, n_terms: int) -> None:
    if matrix.shape != (n_docs, n_terms):
        raise ValueError(
            f"counts[{field!r}] has shape {matrix.shape}, but there are {n_docs} documents and "
            f"{n_terms} terms. Every matrix must be documents x terms."
        )
    if matrix.data.max(initial=0) > _MAX_COUNT:
        raise ValueError(f"counts[{field!r}] holds a count above the limit of {_MAX_COUNT:,}. Scale it down.")


def _checked_lengths(matrix: sparse.csr_array, field: str, given: Any) -> Array:
    """The `given` lengths, or by default the sums of the rows."""
    totals = matrix.sum(axis=1)
    lengths = totals if given is None else np.array(given, np.float64)
    if lengths.shape != totals.shape:
        raise ValueError(f"lengths[{field!r}] has shape {lengths.shape}; it needs {len(totals)} numbers.")
    is_valid = np.isfinite(lengths) & np.where(totals > 0, lengths > 0, lengths >= 0)
    if not is_valid.all():
        row = is_valid.argmin()
        raise ValueError(
            f"lengths[{field!r}] holds {lengths[row]} in row {row}. Lengths must be "
            "finite, not negative, and above 0 where the field has terms."
        )
    return lengths.astype(np.int64) if _are_integers(lengths, _MAX_COUNT) else lengths


def _canonical_counts(matrices: dict[str, sparse.csr_array], vocabulary: pa.LargeStringArray) -> Counts:
    """Drop the unused terms, sort the others, and store whole counts as integers. `matrices` is changed in place."""
    is_used = sum(column_nnz(matrix.indices, len(vocabulary)) for matrix in matrices.values()) > 0
    numbers = np.zeros(len(vocabulary), np.int32)
    numbers[is_used], vocabulary = sort_vocabulary(vocabulary.filter(is_used))
    # The sum of a term's counts over the fields must fit in 32 bits too.
    are_integers = all(_are_integers(matrix.data, _MAX_COUNT // len(matrices)) for matrix in matrices.values())
    for field, matrix in matrices.items():
        data = downcast_counts(matrix.data.astype(np.int32)) if are_integers else matrix.data
        matrices[field] = csr(rows_of(matrix)._replace(indices=numbers[matrix.indices], data=data), len(vocabulary))
        matrices[field].sort_indices()
    return Counts(vocabulary, matrices)


def _require_lower_case(vocabulary: pa.LargeStringArray) -> None:
    capitalised = vocabulary.filter(pc.match_substring_regex(vocabulary, "[A-Z]"))
    if len(capitalised):
        raise ValueError(
            f"Queries are lower-cased, so they cannot match terms such as {short_repr(capitalised[0].as_py())}. "
            "To take queries as they are, pass analyzer=Analyzer(pretokenized=True)."
        )


def _are_integers(values: Array, limit: int) -> bool:
    """Whether all the values are whole numbers of at most `limit`."""
    return bool(((values == np.floor(values)) & (values <= limit)).all())
