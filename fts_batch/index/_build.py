"""Making an index's contents from frames of text, or from ready-made counts."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from fts_batch._arrays import Rows, StringTable, checked_counts, column_sizes, csr, renumbered, rows_of, stack
from fts_batch._runtime import Array, brief, in_threads, thread_pool, tracked, type_name, warn
from fts_batch._tables import (
    Columns,
    Ids,
    Stored,
    as_pandas,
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
from fts_batch.index._positions import Run, stacked_positions
from fts_batch.text import Analyzer, Bags, Lexicon, analyse_words, count_terms, count_words, merge_bags, sort_vocabulary

_LARGEST_COUNT = 2**31 - 1
_ENTRIES_WORTH_RELEASING = 1 << 20


def field_names(fields: Any, parameter: str = "fields") -> list[str]:
    """What an argument that names text columns stands for."""
    names = list(fields) if isinstance(fields, Iterable) and not isinstance(fields, str) else [fields]
    if not names or not all(isinstance(name, str) for name in names) or len(set(names)) < len(names):
        raise ValueError(f"{parameter} must name one or more different text columns; got {brief(fields)}.")
    return names


def from_frames(
    docs: Any,
    fields: list[str],
    id_column: str | None,
    analyzer: Analyzer,
    store: Columns,
    positions: bool,
    n_jobs: int | None,
    progress: bool | None,
) -> Contents:
    is_one_frame = isinstance(docs, pd.DataFrame)
    frames = [docs] if is_one_frame else tracked(_frames(docs), None, progress, "Reading frames")
    chunks: dict[str, list[Bags]] = {field: [] for field in fields}
    id_parts, stored_parts = [], list[pa.Table]()
    for frame in frames:
        columns = [column(frame, field, "docs", "fields") for field in fields]
        id_parts.append(_id_values(frame, id_column))
        names = stored_parts[0].column_names if stored_parts else column_names(store, frame.columns, "store")
        stored_parts.append(to_store(frame, [name for name in names if name != id_parts[0].name]))
        for field, values in zip(fields, columns, strict=True):
            chunks[field] += count_words(
                texts_of(values, analyzer.pretokenized), field, analyzer, n_jobs, is_one_frame and progress, positions
            )
    if not id_parts:
        raise ValueError("docs yielded no frames. If it is a generator, it may have been used up already.")
    labels = joined_ids(id_parts)
    with thread_pool(n_jobs, 2) as run:
        coming = run(Ids, [labels])  # Neither job has threads of its own, so they run side by side.
        in_order = [stripe.in_order for field in fields for stripe in chunks[field]]
        words, bags, numbers = merge_bags([chunks.pop(field) for field in fields], n_jobs)
        lexicon, vocabulary = analyse_words(words, analyzer)
        (ids,) = coming
    runs = [Run(*block, own) for blocks, own in zip(in_order, numbers, strict=True) for block in blocks]
    placed, counts, lengths = stacked_positions(runs, words, n_jobs) if positions else None, {}, {}
    del in_order, runs
    for field, bag in zip(fields, bags, strict=True):
        counts[field], lengths[field] = count_terms(bag, lexicon, len(vocabulary), n_jobs)
    word_counts = _telling_words(words, dict(zip(fields, bags, strict=True)), lexicon, analyzer, n_jobs)
    if sum(matrix.nnz for matrix in counts.values()) > _ENTRIES_WORTH_RELEASING:
        del bags, bag
        pa.default_memory_pool().release_unused()
    return Contents(
        ids,
        analyzer,
        Counts(vocabulary, counts),
        word_counts,
        lengths,
        id_column is not None,
        joined_stores(stored_parts),
        placed,
    )


def _telling_words(
    words: pa.LargeStringArray, bags: dict[str, list[Rows]], lexicon: Lexicon, analyzer: Analyzer, n_jobs: int | None
) -> Counts:
    """The counts of the words that their terms say too little of: compounds, or under stems or n-grams, all."""
    kept = np.diff(lexicon.indptr) > 0 if analyzer.hides_words else lexicon.has_pieces
    numbers, words = np.where(kept, kept.cumsum() - 1, -1).astype(np.int32), words.filter(kept)
    numbers = numbers if len(words) else numbers[:0]
    blocks = {field: in_threads(lambda rows: renumbered(rows, numbers), own, n_jobs) for field, own in bags.items()}
    return Counts(words, {field: stack(own, len(words), n_jobs) for field, own in blocks.items()})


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
        warn(
            f"Queries are lower-cased, so they cannot match terms such as {brief(capitalised[0].as_py())}. "
            "To take queries as they are, pass analyzer=Analyzer(pretokenized=True)."
        )
    is_whole = all(_is_whole(matrix.data, _LARGEST_COUNT // len(matrices)) for matrix in matrices.values())
    for field, matrix in matrices.items():
        data = matrix.data.astype(np.int32) if is_whole else matrix.data
        matrices[field] = csr(rows_of(matrix)._replace(indices=numbers[matrix.indices], data=data), len(vocabulary))
        matrices[field].sort_indices()
    name = getattr(ids, "name", None) or "docno"
    return Contents(
        Ids(labels.rename(name)), analyzer, Counts(vocabulary, matrices), None, sizes, ids is not None, Stored({}), None
    )


def _frames(docs: Any) -> Iterator[pd.DataFrame]:
    for frame in docs if isinstance(docs, Iterable) and not isinstance(docs, str | bytes) else [docs]:
        if not isinstance(frame := as_pandas(frame, keeps_views=True), pd.DataFrame):
            raise TypeError(
                f"docs must be a DataFrame (pandas, Polars or Arrow) or an iterable of them; got {type_name(frame)}. "
                'Put texts in a frame: Index.build(pd.DataFrame({"text": texts}), ["text"]).'
            )
        yield frame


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
