"""What a worker does for one shard in a pLSA fit.

Each shard's P(z|d) is a file, a new one for each iteration. A task reads one and writes the next, so it can be
run again if its worker dies.
"""

import secrets
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from fts_batch._arrays import Rows, column_sums, keep_columns, rows_of
from fts_batch._runtime import Array, padded
from fts_batch.distributed._cluster import Resident, require_visible
from fts_batch.distributed._sharded import Reference
from fts_batch.topics import HELD_OUT_SHARE, Documents, Fitted, hold_out, predictable, sampled_rows


class Part(NamedTuple):
    """A shard's counts, over just those of the model's `terms` that it holds. `held` may be kept from the fit."""

    terms: Array
    counts: sparse.csr_array
    held: sparse.csr_array
    documents: Documents


def read_part(reference: Reference, home: Path, settings: tuple[int, Any, Any], seed: int | None, number: int) -> Part:
    """`settings` are those of `Documents`. With a `seed`, some tokens are held out."""
    require_visible(home)
    shard = reference.open().reader.shard(number)
    numbers = np.load(home / "numbers.npy")[shard.stats.terms.table.find(shard.reader.vocabulary)]
    kept = numbers >= 0
    counts = keep_columns(shard.counts(), np.where(kept, kept.cumsum() - 1, -1), int(kept.sum()))
    held = counts[:0]
    if seed is not None:
        counts, held = hold_out(counts, HELD_OUT_SHARE, np.random.default_rng([seed, number]))
    return Part(numbers[kept], counts, held, Documents(counts, *settings))


def on_part(function: Callable[..., Any], resident: Resident, state: Path, *args: Any) -> Any:
    require_visible(state.parent)
    part = resident.get()
    if state.exists():
        part.documents.start_from(np.load(state, mmap_mode="r"))
    return function(part, state, *args)


def totals_by_term(part: Part, state: Path) -> tuple[Array, Array, float]:
    return part.terms, column_sums(part.counts), float(part.held.sum())


def totals_by_topic(part: Part, state: Path) -> Array:
    return np.einsum("d,dz->z", part.counts.sum(axis=1), part.documents.mixtures, dtype=np.float64)


def sample(part: Part, state: Path, firsts: Array, share: float, n_terms: int) -> Rows:
    """Over all the model's terms. `firsts` has each shard's first row in the corpus."""
    counts = part.counts[sampled_rows(firsts[int(state.stem)], part.counts.shape[0], share)]
    return rows_of(keep_columns(counts, part.terms, n_terms))


def start(part: Part, state: Path, topics: Path | None = None, beta: float = 1, n_steps: int = 0) -> None:
    part.documents.start_from(None)
    if topics is not None:
        part.documents.fold_in(_rows_of_part(part, topics), beta, n_steps, False)
    write(state, part.documents.mixtures)


def sweep(
    part: Part, state: Path, topics: Path, beta: float, reach: float, following: Path
) -> tuple[Array, Array, float]:
    sums, log_likelihood = part.documents.sweep(_rows_of_part(part, topics), beta, reach)
    write(following / state.name, part.documents.mixtures)
    return part.terms, sums, log_likelihood


def log_likelihood(part: Part, state: Path, topics: Path, training_totals: Path | None) -> float:
    """Of the fitted tokens or, given the whole corpus's `training_totals`, of the held-out ones."""
    documents = part.documents
    if training_totals is not None:
        documents = documents.with_counts(predictable(part.held, np.load(training_totals)[part.terms]))
    return documents.log_likelihood(_rows_of_part(part, topics))


def fill_empty(part: Part, state: Path, topic_weights: Array) -> None:
    part.documents.mixtures[np.diff(part.counts.indptr) == 0] = topic_weights
    write(state, part.documents.mixtures)
    write(state.with_suffix(".lengths.npy"), part.counts.sum(axis=1))


class ShardMixtures(NamedTuple):
    """Where a finished fit left P(z|d)."""

    reference: Reference
    folder: Path

    def parts(self) -> Iterator[Fitted]:
        require_visible(self.folder)
        sharded = self.reference.open()
        for number in range(sharded.n_shards):
            doc_topic, lengths = (np.load(self.folder / f"{number}{end}.npy") for end in ("", ".lengths"))
            yield Fitted(sharded.reader.shard(number).ids, doc_topic, lengths)


def labelled(reference: Reference, folder: Path, columns: Array, number: int) -> pd.DataFrame:
    require_visible(folder)
    return pd.DataFrame(np.load(folder / f"{number}.npy"), reference.open().reader.shard(number).ids, columns)


def write(path: Path, values: Array) -> None:
    np.save(draft := path.with_name(f"{secrets.token_hex(8)}.npy"), values)
    draft.replace(path)


def _rows_of_part(part: Part, topics: Path) -> Array:
    rows = np.load(topics, mmap_mode="r")[part.terms]
    return padded(rows, rows.dtype)
