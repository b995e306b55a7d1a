"""Rows of words in their order, and making one word of each synonym that has several."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from fts_batch._arrays import Spans, entries_between, factorize, intern, offsets_of, spans_of
from fts_batch._runtime import Array, in_threads, kernel
from fts_batch.text._options import Options
from fts_batch.text._thesaurus import has_sequences, joined_words, thesaurus_of

# Stands between the values of a list, so that no phrase runs from one into the next.
BREAK = -1


class Run(NamedTuple):
    """Rows of words as they stand: row i is ``numbers[codes[indptr[i]:indptr[i + 1]]]``, but for any `BREAK`."""

    indptr: Array
    codes: Array
    numbers: Array


def with_members_joined(
    words: pa.LargeStringArray, runs: Sequence[Run], analyzer: Options, n_jobs: int | None
) -> tuple[pa.LargeStringArray, list[Run]]:
    """The joined words get numbers after the others. A word that stands only inside them is then no longer used.

    The codes of `runs` are overwritten.
    """
    thesaurus, tables = thesaurus_of(analyzer), {id(run.numbers): run.numbers for run in runs}
    of_words = thesaurus.find(words, n_jobs)
    member_words = {key: thesaurus.member_words(of_words[numbers]) for key, numbers in tables.items()}

    def find(run: Run) -> tuple[Array, Array, pa.LargeStringArray]:
        starts, ends = thesaurus.sequences_in(run.indptr, run.codes, member_words[id(run.numbers)])
        return (
            starts,
            ends,
            joined_words(words, run.numbers[run.codes[entries_between(starts, ends)[1]]], ends - starts),
        )

    found = in_threads(find, runs, n_jobs)
    codes, joined = factorize(pa.concat_arrays([strings for _, _, strings in found]), n_jobs)
    firsts = offsets_of(np.array([len(starts) for starts, _, _ in found]))
    longer = {key: np.append(numbers, len(words) + np.arange(len(joined))) for key, numbers in tables.items()}

    def join(number: int) -> Run:
        run, (starts, ends, _) = runs[number], found[number]
        size = _replace(starts, ends, len(run.numbers) + codes[firsts[number] : firsts[number + 1]], run.codes)
        gone = entries_between(starts + 1, ends)[1]
        return Run(run.indptr - np.searchsorted(gone, run.indptr), run.codes[:size], longer[id(run.numbers)])

    return pa.concat_arrays([words, joined]), in_threads(join, range(len(runs)), n_jobs)


def words_in_order(found: Spans, indptr: Array, analyzer: Options) -> tuple[Spans, Array]:
    """What `find_words` gave, with the synonyms joined."""
    if not has_sequences(analyzer):
        return found, indptr
    codes, words = intern(found)
    words, (run,) = with_members_joined(words, [Run(indptr, codes, np.arange(len(words)))], analyzer, 1)
    return spans_of(words.take(run.codes)), run.indptr


@kernel
def _replace(starts: Array, ends: Array, codes: Array, out: Array) -> Any:
    """Put one of `codes` in place of each stretch of `out`, close the gaps, and return the size that is left."""
    size = np.uint64(starts[0] if len(starts) else len(out))
    for member in range(len(starts)):
        out[size], size = codes[member], size + np.uint64(1)
        for at in range(
            np.uint64(ends[member]), np.uint64(starts[member + 1] if member + 1 < len(starts) else len(out))
        ):
            out[size], size = out[at], size + np.uint64(1)
    return np.int64(size)
