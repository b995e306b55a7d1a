"""The engine with sizes so small that a few documents cross every boundary."""

import contextlib

import pytest


@contextlib.contextmanager
def tiny(block, keeps_weights, is_deep=False):
    sizes = {
        "_postings.BLOCK_DOCS": block,
        "_postings._BLOCK_ENTRIES": 8 * block,
        "_weights._CHUNK_ENTRIES": 64,
        "_matrix._SMALL": 1 << 30 if keeps_weights else 0,
        "_matrix._MOST_KEPT": 1 << 30 if keeps_weights else 0,
        "_shortlist._VISITS_PER_ROUND": 12,
        "_shortlist._DEEP": 2 if is_deep else 200,
        "_search._WAVE": 100,
        "_search._SPARE_ROOM": 8,
        "_pairs._MOST_DEALT": 300,
        "_pairs._DEALT_PER_THREAD": 50,
        "_pairs._CHUNK": 256,
    }
    with pytest.MonkeyPatch.context() as patch:
        for name, size in sizes.items():
            patch.setattr(f"fts_batch._engine.{name}", size)
        yield
