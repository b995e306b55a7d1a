"""Joining and filtering contents. No text is analysed again, and the result is what a rebuild would give."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from fts_batch._arrays import column_sizes, keep_columns, rows_of, stack, unify
from fts_batch._runtime import Array
from fts_batch._tables import Ids, joined_ids, joined_stores
from fts_batch.index._contents import Contents, Counts
from fts_batch.index._positions import joined_positions, some_positions
from fts_batch.text import sort_vocabulary


def joined(parts: Sequence[Contents]) -> Contents:
    first = parts[0]
    fields = list(first.lengths)
    for part in parts:
        if set(part.lengths) != set(fields):
            raise ValueError(f"Indexes with the fields {fields} and {list(part.lengths)} cannot be joined.")
        if set(part.stored.names) != set(first.stored.names):
            raise ValueError(
                f"Indexes that store {first.stored.names} and {part.stored.names} cannot be joined. Use one store=."
            )
        if part.analyzer.rules != first.analyzer.rules:
            raise ValueError(
                "These indexes cannot be joined: one was made under an earlier version of the analyzer's rules, which "
                "gives some words other terms. Index its text again, or build the other with analyzer=older.analyzer."
            )
        if part.analyzer != first.analyzer:
            raise ValueError(f"Indexes made with {first.analyzer} and {part.analyzer} cannot be joined.")
    filled = [part.ids for part in parts if len(part.ids)] or [first.ids]
    if len({ids.is_text for ids in filled}) > 1:
        raise TypeError("Text ids and integer ids cannot be joined. Convert the integers with .astype(str).")
    labels = joined_ids([pd.Series(ids.labels) for ids in filled]).reset_index(drop=True)
    placed = [(part.positions, list(part.lengths)) for part in parts if part.positions]
    if 0 < len(placed) < len(parts):
        raise ValueError("Indexes with and without positions cannot be joined. Build them all with positions=True.")
    words = [part.words for part in parts if part.words is not None]
    return Contents(
        analyzer=first.analyzer,
        positions=joined_positions(placed, fields) if placed else None,
        stored=joined_stores([part.stored.table() for part in parts]),
        ids_are_a_column=first.ids_are_a_column,
        ids=Ids(labels.rename(first.ids.labels.name)),
        terms=_joined_counts([part.terms for part in parts]),
        words=_joined_counts(words) if len(words) == len(parts) else None,
        lengths={field: np.concatenate([part.lengths[field] for part in parts]) for field in fields},
    )


def without(contents: Contents, rows: Array) -> Contents:
    kept = np.delete(np.arange(len(contents.ids)), rows)
    return Contents(
        analyzer=contents.analyzer,
        positions=contents.positions
        and some_positions(contents.positions, kept, len(contents.ids), len(contents.lengths)),
        stored=joined_stores([contents.stored.table(kept)]),
        ids_are_a_column=contents.ids_are_a_column,
        ids=Ids(contents.ids.take(kept), known_unique=True),
        terms=_some_rows(contents.terms, kept),
        words=contents.words and _some_rows(contents.words, kept),
        lengths={field: lengths[kept] for field, lengths in contents.lengths.items()},
    )


def _joined_counts(parts: list[Counts]) -> Counts:
    """Renumbering from one sorted vocabulary to another keeps sorted rows sorted."""
    codes, vocabulary = unify([part.vocabulary for part in parts])
    numbers, vocabulary = sort_vocabulary(vocabulary)
    fields = {}
    for field in parts[0].fields:
        blocks = [rows_of(part.fields[field]) for part in parts]
        blocks = [rows._replace(indices=numbers[own][rows.indices]) for rows, own in zip(blocks, codes, strict=True)]
        fields[field] = stack(blocks, len(vocabulary))
    return Counts(vocabulary, fields)


def _some_rows(counts: Counts, rows: Array) -> Counts:
    fields = {field: matrix[rows] for field, matrix in counts.fields.items()}
    used = np.any([column_sizes(matrix.indices, len(counts.vocabulary)) for matrix in fields.values()], axis=0)
    numbers, vocabulary = np.where(used, used.cumsum() - 1, -1), counts.vocabulary.filter(used)
    return Counts(vocabulary, {field: keep_columns(fields[field], numbers, len(vocabulary)) for field in fields})
