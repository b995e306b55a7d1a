"""Each field as its sequence of words: a forward index, which is what pairs need."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from fts_batch._arrays import StringTable, offsets_of, row_numbers
from fts_batch._runtime import Array, in_threads
from fts_batch.text import BREAK, Analyzer, Run, Units, units_of


class Positions(NamedTuple):
    """Field f of document d is row ``f * n_docs + d``, which is ``codes[indptr[row]:indptr[row + 1]]``.

    A code is the place of a word, as written, in `vocabulary`, or `BREAK`.
    """

    vocabulary: pa.LargeStringArray
    indptr: Array
    codes: Array


def stacked_positions(runs: list[Run], vocabulary: pa.LargeStringArray, n_jobs: int | None = 1) -> Positions:
    sizes = np.concatenate([np.diff(run.indptr) for run in runs])
    starts = offsets_of(np.array([run.indptr[-1] - run.indptr[0] for run in runs]))
    codes, tables = np.empty(starts[-1], np.int32), {id(run.numbers): run.numbers for run in runs}
    tables = {key: np.append(numbers, BREAK).astype(np.int32) for key, numbers in tables.items()}

    def copy(number: int) -> None:
        indptr, of_run, numbers = runs[number]
        tables[id(numbers)].take(
            of_run[indptr[0] : indptr[-1]], out=codes[starts[number] : starts[number + 1]], mode="wrap"
        )

    in_threads(copy, range(len(runs)), n_jobs)
    return Positions(vocabulary, offsets_of(sizes), codes)


class Sequences(NamedTuple):
    """`Positions` as kernels take them. `masks` has, for each word and last for `BREAK`, a bit for each of its keys."""

    indptr: Array
    codes: Array
    units: Units
    masks: Array
    n_docs: int


def sequences_of(positions: Positions, analyzer: Analyzer, n_docs: int) -> tuple[Sequences, StringTable]:
    """Also gives the table that finds keys."""
    units, keys, _ = units_of(positions.vocabulary, analyzer, is_query=False)
    masks = np.append(key_masks(units.key_indptr[units.indptr], units.keys), -1)
    indptr = positions.indptr.astype(np.int64, copy=False)
    return Sequences(indptr, positions.codes, units, masks, n_docs), StringTable(keys)


def key_masks(indptr: Array, keys: Array) -> Array:
    """For each row of `keys`, 64 bits. Rows whose masks share no bit share no key."""
    masks = np.zeros(len(indptr) - 1, np.int64)
    np.bitwise_or.at(masks, row_numbers(indptr), (keys >= 0) << (keys & 63))
    return masks
