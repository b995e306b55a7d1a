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

_WEIGHTED = re.compile(r"(\([^()]*\)|\S+)\^(-?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)(?!\S)")
_OPERATOR = re.compile(r"(?<!\S)#(?:combine|syn|band|prefix|fuzzy|base64|\d+|uw\d+)(?::\S*)?\(")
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
    """A batch is all text or all weighted terms, so each kind has its own."""
    frame = frame.drop(columns=["score", "rank"], errors="ignore").reset_index(drop=True)
    queries, qids = pd.factorize(column(frame, "qid", "The input", None))
    cells = _cells(frame.iloc[first_rows(queries)], scorer.index.analyzer)[queries]
    is_weighted = np.array([isinstance(cell, dict) for cell in cells[first_rows(queries)]], bool)[queries]
    kinds = [rows for rows in (is_weighted, ~is_weighted) if rows.any()] or [is_weighted]
    run = pd.concat([_ranked(scorer, k, frame[rows], queries[rows], cells[rows]) for rows in kinds])
    return run.iloc[np.argsort(qids.get_indexer(run["qid"]), kind="stable")].reset_index(drop=True)


def _ranked(scorer: Any, k: int, frame: pd.DataFrame, queries: Array, cells: Array) -> pd.DataFrame:
    ids, asked = scorer.index.reader.ids, frame.assign(query=cells)
    if "docno" not in frame.columns:
        found = scorer.search(asked.assign(qid=np.arange(len(frame))), k)
        run = frame.iloc[found["qid"]].reset_index(drop=True)
        return run.assign(docno=found[ids.name].astype(str), score=found["score"].astype(float), rank=found["rank"] - 1)
    asked[ids.name] = frame["docno"].astype(str if ids.is_text else ids.labels.dtype)
    scores = np.asarray(scorer.score(asked), float)
    hits = best_of(queries, np.arange(len(frame)), scores, 0, len(frame))
    return frame.iloc[hits.docs].assign(score=hits.scores, rank=ranks(hits.indptr) - 1)


def _cells(topics: pd.DataFrame, analyzer: Analyzer) -> Array:
    """Each query as text or, if it has weights, as weighted terms."""
    tokens = topics.get("query_toks", [None] * len(topics))
    has_tokens = len(topics) and all(isinstance(terms, dict) for terms in tokens)
    texts = tokens if has_tokens else column(topics, "query", "The input", None)
    cells = [
        terms if isinstance(terms, dict) else _read(text, analyzer) for terms, text in zip(tokens, texts, strict=True)
    ]
    return np.fromiter(cells, object, len(cells))


def _read(text: Any, analyzer: Analyzer) -> Any:
    if isinstance(text, str) and _OPERATOR.search(text):
        raise ValueError(f"The query {text!r:.80} has one of Terrier's operators. Give words, or weights as in oak^2.")
    if not isinstance(text, str) or not _WEIGHTED.search(text):
        return text
    terms, are_terms = dict[str, float](), _AS_THEY_ARE in text.split()
    text = text.replace(_AS_THEY_ARE, "")
    for words, weight in [*_WEIGHTED.findall(text), (_WEIGHTED.sub(" ", text), 1)]:
        for term in words.strip("()").split() if are_terms else analyzer.tokenize(words):
            terms[term] = terms.get(term, 0) + float(weight)
    return terms
