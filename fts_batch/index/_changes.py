"""Changing an index's contents: adding and dropping documents, and replacing its synonyms."""

import dataclasses
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from fts_batch._arrays import ArrayBuilder, keep_columns
from fts_batch._runtime import Array, short_repr, slice_offsets, weighted_chunks
from fts_batch._tables import Ids
from fts_batch.index._build import BuildOptions, count_fields, from_frames
from fts_batch.index._merge import NewBuilder, Segment, merge, without_rows
from fts_batch.index._positions import Positions
from fts_batch.index._reader import Contents, Counts
from fts_batch.text import Analyzer, WordRows, analyse_words, is_multiword, kept_stop_words, multiwords_of

_WORDS_PER_CHUNK = 1 << 18


def apply_changes(
    old: Contents,
    *,
    add: Any = None,
    drop: pd.Series | None = None,
    replace: bool = False,
    new_builder: NewBuilder | None = None,
    n_jobs: int | None = None,
    progress: bool | None = False,
) -> Contents:
    """`old` without the ids `drop`, and with the frames `add` at the end.

    With `replace`, an added document deletes the old one that has its id. Otherwise a known id is an error.
    """
    deleted = np.empty(0, np.int64) if drop is None else old.ids.require(drop, "Leave it out.")
    added = []
    if add is not None:
        options = BuildOptions(
            fields=list(old.lengths),
            id_column=old.ids.name if old.ids_are_a_column else None,
            analyzer=old.analyzer,
            store=list(old.stored.names),
            positions=old.has_positions,
            n_jobs=n_jobs,
            progress=progress,
            default_id_column=old.ids.name,
        )
        new = from_frames(add, options, new_builder)
        added.append(Segment(new))
        deleted = np.append(deleted, _replaced_rows(old.ids, new.ids, deleted, replace, n_jobs))
    return merge([without_rows(old, deleted), *added], new_builder or ArrayBuilder, n_jobs)


def with_synonyms(old: Contents, synonyms: Any, n_jobs: int | None) -> Contents:
    """`old` under other rules. The counts change only for members that need a term of their own."""
    analyzer = dataclasses.replace(old.analyzer, synonyms=synonyms)
    had = _members_with_own_terms(old.analyzer)
    needed = _members_with_own_terms(analyzer)
    if analyzer.merged_synonyms:  # Its multiwords are among those that `had` and `needed` list.
        needed |= _members_with_own_terms(dataclasses.replace(analyzer, merged_synonyms=None))
    fields: dict[str, Any] = {field.name: getattr(old, field.name) for field in dataclasses.fields(Contents)}
    contents = dataclasses.replace(Contents(**fields), analyzer=analyzer)
    if needed == had:
        return contents
    if old.positions is not None and not analyzer.merged_synonyms:
        return _counted_again(contents, old.positions, n_jobs)
    if needed - had:
        or_positions = "" if analyzer.merged_synonyms else ", or with positions=True (--positions)"
        raise ValueError(
            f"The synonym {short_repr(min(needed - had))} has several words or is a stop word, so this index does not "
            f"know where it stands. Build the index again with these synonyms{or_positions}."
        )
    vocabulary, matrices = old.terms
    is_kept = ~is_multiword(vocabulary) | np.asarray(pc.is_in(vocabulary, pa.array(list(needed), vocabulary.type)))
    numbers = np.where(is_kept, is_kept.cumsum() - 1, -1)
    kept = {field: keep_columns(matrix, numbers, int(is_kept.sum())) for field, matrix in matrices.items()}
    return dataclasses.replace(contents, terms=Counts(vocabulary.filter(is_kept), kept))


def _members_with_own_terms(analyzer: Analyzer) -> set[str]:
    multiwords = multiwords_of(analyzer, False)
    return {*kept_stop_words(analyzer).to_pylist(), *(multiwords.terms.to_pylist() if multiwords else ())}


def _counted_again(contents: Contents, positions: Positions, n_jobs: int | None) -> Contents:
    """The positions are the documents' words in order, so they give what a build from the text would."""
    words, indptr, codes = positions
    numbers = np.arange(len(words))
    n_docs = len(contents.ids)
    chunks = {}
    for number, field in enumerate(contents.lengths):
        offsets = indptr[number * n_docs : (number + 1) * n_docs + 1].astype(np.int64)
        parts = [slice_offsets(offsets, docs) for docs in weighted_chunks(offsets, _WORDS_PER_CHUNK)]
        chunks[field] = [WordRows(part - part[0], codes[part[0] : part[-1]].copy(), numbers) for part in parts]
    lexicon, vocabulary = analyse_words(words, contents.analyzer, n_jobs)
    terms, word_counts, lengths = count_fields(words, chunks, {}, lexicon, vocabulary, contents.analyzer, n_jobs)
    return dataclasses.replace(contents, terms=terms, words=word_counts, lengths=lengths)


def _replaced_rows(old: Ids, new: Ids, dropped_rows: Array, replace: bool, n_jobs: int | None) -> Array:
    """The rows of the old documents whose ids are among the new ones."""
    rows = old.find(new.labels.to_series(), n_jobs)
    is_dropped = np.isin(rows, dropped_rows)
    is_replaced = (rows >= 0) & ~is_dropped
    if is_replaced.any() and not replace:
        raise ValueError(
            f"The id {short_repr(new.labels[is_replaced][:1].tolist()[0])} is in the index already "
            f"({is_replaced.sum():,} in all). Give the documents new ids or, if they are new versions, pass "
            "replace=True (--replace)."
        )
    if is_dropped.any():
        raise ValueError(
            f"The id {short_repr(new.labels[is_dropped][:1].tolist()[0])} is both added and dropped "
            f"({is_dropped.sum():,} in all). Take it out of one. To change a document, --replace is enough."
        )
    return rows[is_replaced]
