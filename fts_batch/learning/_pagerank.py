"""Authority from links."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from fts_batch._arrays import pair_keys, sorted_distinct, split_keys
from fts_batch._runtime import number
from fts_batch._tables import Ids, accepts_tables, column, id_series

_TOLERANCE = 1e-12


@accepts_tables
def pagerank(links: pd.DataFrame, ids: Iterable[Any], *, damping: float = 0.85) -> pd.Series:
    """The PageRank of each of `ids`, summing to 1.

    `links` has the columns ``source`` and ``target``, or is a frame from `read_markdown`. A repeated link counts
    once. A link to the same page, or to or from anything outside `ids`, is passed over.

    Examples
    --------
    >>> pagerank(pd.DataFrame({"source": ["a", "b"], "target": "c"}), ["a", "b", "c"]).idxmax()
    'c'
    """
    damping = number("damping", damping, high=0.99)
    pages = Ids(id_series(ids, "ids").rename(getattr(ids, "name", None) or "docno"))
    if isinstance(links, pd.DataFrame) and "source" not in links and {"docno", "links"} <= set(links):
        links = links[["docno", "links"]].explode("links").dropna().set_axis(["source", "target"], axis=1)
    sources, targets = (pages.find(column(links, end, "links", None)) for end in ("source", "target"))
    known, size = (sources >= 0) & (targets >= 0), max(len(pages), 1)
    if len(links) and not known.any():
        raise ValueError("No link joins two of the ids. Check that they are the same ids.")
    sources, targets = split_keys(sorted_distinct(pair_keys(sources, targets)[known & (sources != targets)]))
    passed = sparse.csr_array((damping / np.bincount(sources)[sources], (targets, sources)), (size, size))
    rank, change = np.full(size, 1 / size), 1.0
    while change > _TOLERANCE:
        following = passed @ rank
        following += (1 - following.sum()) / size  # The random jumps, and the pages that link nowhere.
        rank, change = following, np.abs(following - rank).sum()
    return pd.Series(rank[: len(pages)], pages.labels, name="pagerank")
