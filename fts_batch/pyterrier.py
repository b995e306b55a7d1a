"""Any scorer as a step of a PyTerrier pipeline. Needs the ``pyterrier`` extra, and no Java."""

import re
from typing import Any

import numpy as np
import pandas as pd

from fts_batch._arrays import best_of, ranks
from fts_batch._runtime import Array, import_extra, type_name, whole_number
from fts_batch._tables import column, first_rows
from fts_batch.text import Analyzer

__all__ = ["transformer"]

_WEIGHTED = re.compile(r"(\S+)\^(\d+\.?\d*(?:[eE]-?\d+)?)(?!\S)")
_AS_THEY_ARE = "applypipeline:off"  # Terrier's mark on a query whose terms are stemmed already.


def transformer(scorer: Any, k: int = 1000) -> Any:
    """A PyTerrier transformer that searches topics for their best `k`, or re-scores every row of a run.

    Its input's other columns are kept. As in PyTerrier, ``docno`` is text, and ranks start at 0. A column
    ``query_toks``, and queries such as ``oak^0.9 elm^2``, are weighted terms.
    """
    library, k = import_extra("pyterrier", "pyterrier"), whole_number("k", k)
    if not all(hasattr(scorer, name) for name in ("index", "score")):
        raise TypeError(f"scorer must be a scorer, such as BM25F(index); got {type_name(scorer)}.")
    methods = {"transform": lambda _, frame: _transform(scorer, k, frame), "__repr__": lambda _: type(scorer).__name__}
    return type(type(scorer).__name__, (library.Transformer,), methods)()


def _transform(scorer: Any, k: int, frame: pd.DataFrame) -> pd.DataFrame:
    ids, frame = scorer.index.reader.ids, frame.drop(columns=["score", "rank"], errors="ignore").reset_index(drop=True)
    queries, _ = pd.factorize(column(frame, "qid", "The input", None))
    asked = frame.assign(query=_weighted(frame, queries, scorer.index.analyzer))
    if "docno" not in frame.columns:
        found = scorer.search(asked.assign(qid=np.arange(len(frame))), k)
        run = frame.iloc[found["qid"]].reset_index(drop=True)
        return run.assign(docno=found[ids.name].astype(str), score=found["score"].astype(float), rank=found["rank"] - 1)
    asked[ids.name] = frame["docno"].astype(str if ids.is_text else ids.labels.dtype)
    scores = np.asarray(scorer.score(asked), float)
    hits = best_of(queries, np.arange(len(frame)), scores, 0, len(frame))
    return frame.iloc[hits.docs].reset_index(drop=True).assign(score=hits.scores, rank=ranks(hits.indptr) - 1)


def _weighted(frame: pd.DataFrame, queries: Array, analyzer: Analyzer) -> Any:
    """The queries, all as weighted terms if any has a weight."""
    if "query_toks" in frame.columns:
        return frame["query_toks"].to_numpy()[first_rows(queries)][queries]
    codes, texts = pd.factorize(cells := column(frame, "query", "The input", None), use_na_sentinel=False)
    if not any(isinstance(text, str) and _WEIGHTED.search(text) for text in texts):
        return cells
    return np.array([_terms(text, analyzer) for text in texts.fillna("")])[codes]


def _terms(text: str, analyzer: Analyzer) -> dict[str, float]:
    terms, words = dict[str, float](), text.split()
    for word in (word for word in words if word != _AS_THEY_ARE):
        word, weight = found.groups() if (found := _WEIGHTED.fullmatch(word)) else (word, 1)
        for term in [word] if _AS_THEY_ARE in words else analyzer.tokenize(word):
            terms[term] = terms.get(term, 0) + float(weight)
    return terms
