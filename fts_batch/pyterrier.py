"""Any scorer as a step of a PyTerrier pipeline. Needs the ``pyterrier`` extra, and no Java."""

from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from fts_batch._arrays import best_of, ranks
from fts_batch._runtime import import_extra, type_name, whole_number
from fts_batch._tables import column

__all__ = ["transformer"]


def transformer(scorer: Any, k: int = 1000) -> Any:
    """A PyTerrier transformer that searches topics for their best `k`, or re-scores every row of a run.

    Its input's other columns are kept. As in PyTerrier, ``docno`` is text, and ranks start at 0.
    """
    library, k = import_extra("pyterrier", "pyterrier"), whole_number("k", k)
    if not all(hasattr(scorer, name) for name in ("index", "score")):
        raise TypeError(f"scorer must be a scorer, such as BM25F(index); got {type_name(scorer)}.")
    return library.apply.generic(partial(_transform, scorer, k), label=type(scorer).__name__)


def _transform(scorer: Any, k: int, frame: pd.DataFrame) -> pd.DataFrame:
    ids, frame = scorer.index.reader.ids, frame.drop(columns=["score", "rank"], errors="ignore").reset_index(drop=True)
    queries, _ = pd.factorize(column(frame, "qid", "The input", None))
    if "docno" not in frame.columns:
        found = scorer.search(frame.assign(qid=np.arange(len(frame))), k)
        run = frame.iloc[found["qid"]].reset_index(drop=True)
        return run.assign(docno=found[ids.name].astype(str), score=found["score"].astype(float), rank=found["rank"] - 1)
    pairs = frame.copy(deep=False)
    pairs[ids.name] = frame["docno"].astype(str if ids.is_text else ids.labels.dtype)
    scores = np.asarray(scorer.score(pairs), float)
    hits = best_of(queries, np.arange(len(frame)), scores, 0, len(frame))
    return frame.iloc[hits.docs].reset_index(drop=True).assign(score=hits.scores, rank=ranks(hits.indptr) - 1)
