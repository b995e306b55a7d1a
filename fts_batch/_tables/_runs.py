"""The run that comes out of a search."""

import pandas as pd

from fts_batch._arrays import Hits, ranks, row_numbers
from fts_batch._runtime import in_threads
from fts_batch._tables._ids import Ids

_MANY = 1 << 18


def run_frame(hits: Hits, qids: Ids, ids: Ids, n_jobs: int | None = 1) -> pd.DataFrame:
    """The frame that users get: query id, document id, score and rank."""
    names = [qids.name, ids.name, "score", "rank"]
    if len(set(names)) < len(names):
        raise ValueError(f"A run would have the columns {names}. Give the id column or the qid another name.")
    owners, places = in_threads(
        lambda job: job(hits.indptr), [row_numbers, ranks], n_jobs if len(hits.docs) > _MANY else 1
    )
    values = [qids.take(owners, n_jobs), ids.take(hits.docs, n_jobs), hits.scores, places]
    return pd.DataFrame(dict(zip(names, values, strict=True)), copy=False)
