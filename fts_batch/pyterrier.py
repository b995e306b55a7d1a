"""Any scorer as a step of a PyTerrier pipeline. Needs the ``pyterrier`` extra, and no Java."""

import re
from typing import Any

import numpy as np
import pandas as pd

from fts_batch._arrays import best_of, ranks
from fts_batch._runtime import Array, check_integer, import_extra, type_name
from fts_batch._tables import column, first_occurrences
from fts_batch.text import Analyzer

__all__ = ["transformer"]

# A word, or words in brackets, and then a weight: oak^2 or (red oak)^0.5.
_WEIGHTED_WORDS = re.compile(r"(\([^()]*\)|\S+)\^(-?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)(?!\S)")
# One of Terrier's matching operators, such as #combine( or #uw8(.
_OPERATOR = re.compile(r"(?<!\S)#(?:combine|syn|band|prefix|fuzzy|base64|\d+|uw\d+)(?::\S*)?\(")
_SKIP_ANALYSIS = "applypipeline:off"  # Terrier's mark on a query whose terms are stemmed already.


def transformer(scorer: Any, k: int = 1000) -> Any:
    """A PyTerrier transformer that searches topics for their best `k`, or re-scores every row of a run.

    Its input's other columns are kept. As in PyTerrier, ``docno`` is text, and ranks start at 0. A column
    ``query_toks``, and queries such as ``oak^0.9 elm^2``, are weighted terms.
    """
    pyterrier = import_extra("pyterrier", "pyterrier")
    k = check_integer("k", k)
    if not all(hasattr(scorer, name) for name in ("index", "score")):
        raise TypeError(f"scorer must be a scorer, such as BM25F(index); got {type_name(scorer)}.")
    # The class is made here, since its base class is in an optional library. Experiments show its name.
    name = type(scorer).__name__
    methods = {"transform": lambda _, frame: _transform(scorer, k, frame), "__repr__": lambda _: name}
    return type(name, (pyterrier.Transformer,), methods)()


def _transform(scorer: Any, k: int, frame: pd.DataFrame) -> pd.DataFrame:
    frame = frame.drop(columns=["score", "rank"], errors="ignore").reset_index(drop=True)
    query_codes, qids = pd.factorize(column(frame, "qid", "The input", None))
    distinct_queries = _read_queries(frame.iloc[first_occurrences(query_codes)], scorer.index.analyzer)
    queries = distinct_queries[query_codes]
    is_weighted = np.array([isinstance(query, dict) for query in distinct_queries], bool)[query_codes]

    # One call to a scorer takes either texts or weighted terms, so each kind has a call of its own.
    masks = [mask for mask in (is_weighted, ~is_weighted) if mask.any()]
    if not masks:  # An empty input still needs one call, for the result's columns.
        masks = [is_weighted]
    if "docno" in frame.columns:
        runs = [_rescore(scorer, frame[mask], queries[mask], query_codes[mask]) for mask in masks]
    else:
        runs = [_search(scorer, frame[mask], queries[mask], k) for mask in masks]
    run = pd.concat(runs)
    input_order = np.argsort(qids.get_indexer(run["qid"]), kind="stable")
    return run.iloc[input_order].reset_index(drop=True)


def _search(scorer: Any, topics: pd.DataFrame, queries: Array, k: int) -> pd.DataFrame:
    found = scorer.search(topics.assign(query=queries, qid=np.arange(len(topics))), k)
    doc_ids = found[scorer.index.reader.ids.name]
    run = topics.iloc[found["qid"]].reset_index(drop=True)
    return run.assign(docno=doc_ids.astype(str), score=found["score"].astype(float), rank=found["rank"] - 1)


def _rescore(scorer: Any, run: pd.DataFrame, queries: Array, query_codes: Array) -> pd.DataFrame:
    ids = scorer.index.reader.ids
    pairs = run.assign(query=queries)
    pairs[ids.name] = run["docno"].astype(str if ids.is_text else ids.labels.dtype)
    scores = np.asarray(scorer.score(pairs), float)
    hits = best_of(query_codes, np.arange(len(run)), scores, 0, len(run))
    return run.iloc[hits.docs].assign(score=hits.scores, rank=ranks(hits.indptr) - 1)


def _read_queries(topics: pd.DataFrame, analyzer: Analyzer) -> Array:
    """Each query as text or, if it has weights, as a dict of weighted terms."""
    query_toks = topics.get("query_toks", [None] * len(topics))
    if len(topics) and all(isinstance(terms, dict) for terms in query_toks):
        queries = list(query_toks)  # The input then needs no column of texts.
    else:
        texts = column(topics, "query", "The input", None)
        queries = [
            terms if isinstance(terms, dict) else _parse_query(text, analyzer)
            for terms, text in zip(query_toks, texts, strict=True)
        ]
    return np.fromiter(queries, object, len(queries))


def _parse_query(text: Any, analyzer: Analyzer) -> Any:
    """A query in Terrier's syntax as a dict of weighted terms. If it has no weights, it is left as it is."""
    if not isinstance(text, str):
        return text
    if _OPERATOR.search(text):
        raise ValueError(f"The query {text!r:.80} has one of Terrier's operators. Give words, or weights as in oak^2.")
    if not _WEIGHTED_WORDS.search(text):
        return text
    is_analysed = _SKIP_ANALYSIS in text.split()
    text = text.replace(_SKIP_ANALYSIS, "")
    unweighted_words = _WEIGHTED_WORDS.sub(" ", text)
    weights: dict[str, float] = {}
    for words, weight in [*_WEIGHTED_WORDS.findall(text), (unweighted_words, 1)]:
        terms = words.strip("()").split() if is_analysed else analyzer.tokenize(words)
        for term in terms:
            weights[term] = weights.get(term, 0) + float(weight)
    return weights
