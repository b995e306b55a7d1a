"""Changing a saved index where it lies."""

from collections.abc import Callable
from typing import Any

import pandas as pd

from fts_batch._storage import PathLike, drafting
from fts_batch.index._build import changed
from fts_batch.index._index import Index, ScorerMaker, commit


def update_saved(
    path: PathLike,
    changes: Callable[[Index], tuple[Any, pd.Series | None, list[ScorerMaker]]],
    replace: bool,
    n_jobs: int | None,
) -> tuple[int, Index]:
    """Change a saved index in bounded memory. Returns its number of documents before, and what it is now.

    `changes` gives the frames to add, the ids to drop and the scorers to store. It is called once the folder is locked,
    so that of two updates at once, neither is lost.
    """
    Index.load(path)  # A wrong path is refused before a draft makes a folder there.
    with drafting(path, "Index", overwrite=True) as draft:
        docs, ids, makers = changes(old := Index.load(path))
        new, n_before = (
            Index(changed(old.reader.contents, docs, replace, ids, draft.new_builder, n_jobs, False)),
            len(old),
        )
        del old
        commit(draft, new, makers, n_jobs)
        return n_before, Index.load(path)
