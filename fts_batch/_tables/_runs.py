"""The run that comes out of a search."""

import numpy as np
import pandas as pd

from fts_batch._arrays import Hits, ranks
from fts_batch._runtime import require_memory
from fts_batch._tables._ids import Ids


def require_room_for_run(n_rows: int, qids: Ids, ids: Ids) -> None:
    size = n_rows * (40 + qids.bytes_each + ids.bytes_each)
    require_memory(size, f"A run of up to {n_rows:,} rows", "Lower k, or search the queries in chunks.")


def run_frame(hits: Hits, qids: Ids, ids: Ids, n_jobs: int | None = 1) -> pd.DataFrame:
    """The frame that users get: query id, document id, score and rank."""
    names = [qids.labels.name, ids.labels.name, "score", "rank"]
    if len(set(names)) < len(names):
        raise ValueError(f"A run would have the columns {names}. Give the id column or the qid another name.")
    owners = pd.Series(qids.labels.repeat(np.diff(hits.indptr)), dtype=qids.labels.dtype, copy=False)
    values = [owners, ids.take(hits.docs, n_jobs), hits.scores, ranks(hits.indptr)]
    return pd.DataFrame(dict(zip(names, values, strict=True)), copy=False)
