"""The features of pairs that need the words' positions, in one kernel."""

from collections.abc import Callable, Iterable

import numpy as np

from fts_batch._engine import (
    Nearness,
    Phrases,
    Slots,
    holds_phrase,
    measure_nearness,
    new_costs,
    new_nearness,
    prefetch_sequence,
)
from fts_batch._queries import BatchRows, QueryBatch, chains_of, phrases_from, slots_of, with_order
from fts_batch._runtime import Array, in_threads, kernel
from fts_batch.scoring import BM25F

POSITIONAL = ("phrase", "ordered_pairs", "window_pairs", "shortest_span", "first_match")
_WINDOW = 8


def positional_names(fields: Iterable[str]) -> list[str]:
    return [f"{field}_{feature}" for field in fields for feature in POSITIONAL]


def positional_features(bm25: BM25F, batch: QueryBatch) -> Callable[[BatchRows, Array], dict[str, Array]]:
    """A function from some of the batch's rows, and their documents, to the features."""
    chains = chains_of(with_order(batch.texts, "Positional features"), reader := bm25.index.reader)
    phrases = phrases_from(chains, 0, np.empty(0, np.int64), reader.sequences[0])
    slots, names = slots_of(chains, reader)[0], positional_names(reader.counts)

    def features_of(rows: BatchRows, docs: Array) -> dict[str, Array]:
        codes, docs = batch.codes[rows].astype(np.int32), docs.astype(np.int64, copy=False)
        values = np.empty((len(reader.counts), len(POSITIONAL), len(docs)), bm25.dtype)

        def measure(pairs: slice) -> None:
            scratch = new_costs(phrases), new_nearness(slots)
            for field, out in enumerate(values):
                _measure(phrases, slots, field * len(reader.ids), codes[pairs], docs[pairs], pairs.start, *scratch, out)

        in_threads(measure, reader.chunks_by_words(docs), bm25.n_jobs, bm25.progress, "Positions")
        return dict(zip(names, values.reshape(len(names), len(docs)), strict=True))

    return features_of


@kernel
def _measure(
    phrases: Phrases,
    slots: Slots,
    first_row: int,
    queries: Array,
    docs: Array,
    first: int,
    scratch_costs: Array,
    scratch: Nearness,
    out: Array,
) -> None:
    """Fill the columns of `out`, of shape (len(POSITIONAL), n_pairs), from `first` on."""
    for pair in range(len(docs)):
        prefetch_sequence(phrases.text, first_row, docs, pair)
        query, row, column = queries[pair], first_row + docs[pair], first + pair
        out[3, column], out[4, column] = measure_nearness(slots, query, phrases.text, row, _WINDOW, scratch)
        ordered = unordered = 0
        for slot in range(slots.indptr[query + 1] - slots.indptr[query]):
            ordered, unordered = ordered + scratch.ordered[slot], unordered + scratch.unordered[slot]
        out[0, column] = phrases.sizes[query] > 0 and holds_phrase(phrases, query, row, scratch_costs)
        out[1, column], out[2, column] = ordered, unordered
