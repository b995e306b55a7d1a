"""The engine with sizes so small that a few documents cross every boundary."""

import contextlib

import pytest

from fts_batch._engine import SIZES


@contextlib.contextmanager
def resized(**sizes):
    with pytest.MonkeyPatch.context() as patch:
        for name, size in sizes.items():
            patch.setattr(SIZES, name, size)
        yield


def keeping_weights(keeps_weights):
    """The path of a small corpus, or that of a large one."""
    limit = 1 << 30 if keeps_weights else 0
    return {"max_entries_for_exact_postings": limit, "max_entries_for_kept_weights": limit}


def tiny(block, keeps_weights, is_deep=False):
    return resized(
        block_docs=block,
        block_entries=8 * block,
        chunk_entries=64,
        visits_per_round=12,
        min_k_for_sampling=2 if is_deep else 200,
        wave_slots=100,
        spare_slots=8,
        sorted_pairs=300,
        min_sorted_pairs_per_thread=50,
        chunk_lookups=256,
        **keeping_weights(keeps_weights),
    )
