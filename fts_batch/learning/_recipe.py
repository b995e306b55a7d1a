"""The features that ``scorers="auto"`` stands for, and what a re-ranker starts from."""

from collections.abc import Iterator
from typing import Any

from fts_batch.neural import Embeddings
from fts_batch.scoring import BM25F, RM3, Hybrid, Neighbours, QueryLikelihood, Scorer


def recipe(bm25: BM25F, retriever: Scorer) -> dict[str, Scorer]:
    """A `Hybrid` of one scorer puts its scores on one scale for all queries."""
    rm3, running = RM3(bm25), {name: getattr(bm25, name) for name in ("dtype", "n_jobs", "progress")}
    raw = {"bm25": bm25, "rm3": rm3, "near_rm3": Neighbours(rm3, weight=1)}
    raw |= {f"near_{n}": Neighbours(bm25, n=n, weight=1) for n in (3, 10, 30)}
    if vectors := next((part for part in _parts(retriever) if isinstance(part, Embeddings)), None):
        raw |= {f"feedback_{n}": vectors.replace(feedback=n) for n in (1, 5, 20)}
        raw |= {"embeddings": vectors, "near_retriever": Neighbours(retriever, weight=1)}
    return {name: Hybrid([scorer]) for name, scorer in raw.items()} | {"ql": QueryLikelihood(bm25.index, **running)}


def start_for_texts(bm25: BM25F, retriever: Scorer) -> Hybrid:
    """Text that is not indexed has no neighbours."""
    while isinstance(retriever, Neighbours):
        retriever = retriever.scorer
    return Hybrid([bm25 if any(isinstance(part, Neighbours) for part in _parts(retriever)) else retriever])


def _parts(value: Any) -> Iterator[Scorer]:
    if isinstance(value, Scorer):
        yield value
        value = list(value.params.values())
    for inner in value if isinstance(value, list) else ():
        yield from _parts(inner)
