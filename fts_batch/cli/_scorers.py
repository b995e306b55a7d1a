"""The scorers that ``--scorers`` and ``--retriever`` name, and how a saved re-ranker gets them again."""

from collections.abc import Callable
from typing import Any

import click

import fts_batch as fts
from fts_batch.cli._neural import Neural


def _like(kind: str) -> Callable[[Any, Neural], Any]:
    return lambda bm25, _: getattr(fts, kind)(bm25.index, weights=bm25.params["weights"], n_jobs=bm25.n_jobs)


_SCORERS: dict[str, Callable[[Any, Neural], Any]] = {
    "rm3": lambda bm25, _: fts.RM3(bm25),
    "tfidf": _like("TfIdf"),
    "query-likelihood": _like("QueryLikelihood"),
    "neighbours": lambda bm25, _: fts.Neighbours(bm25),
    "embeddings": lambda bm25, neural: neural.scorer("Embeddings", bm25.index),
    "hybrid": lambda bm25, neural: neural.hybrid(bm25),
    "cross-encoder": lambda bm25, neural: neural.scorer("CrossEncoder", bm25.index),
}
_RUNS = {"embeddings": "Embeddings", "hybrid": "Embeddings", "cross-encoder": "CrossEncoder"}
RETRIEVERS = [name for name in _SCORERS if name != "cross-encoder"]


def named_scorers(bm25: Any, options: dict[str, Any], to_save: bool) -> dict[str, Any]:
    """`scorers`, and any `retriever`. A re-ranker keeps no model, so a feature `to_save` has the model in its name."""
    names, retriever = options["scorers"] or [], options.get("retriever")
    for name in set(names) - set(_SCORERS):
        raise click.UsageError(f"--scorers takes {', '.join(_SCORERS)}; got {name!r}.")
    neural = Neural(options, [_RUNS[name] for name in (*names, retriever) if name in _RUNS])
    labels = {name: f"{name}:{neural.models[_RUNS[name]]}" if to_save and name in _RUNS else name for name in names}
    scorers = {label: _SCORERS[name](bm25, neural) for name, label in labels.items()}
    return {"scorers": scorers} | ({"retriever": _SCORERS[retriever](bm25, neural)} if retriever else {})


def saved_scorers(index: Any, settings: dict[str, Any], options: dict[str, Any]) -> dict[str, Any]:
    """What `Reranker.load` cannot make from the index. Given rows need no retriever, so any will do."""
    parts = {label: str(label).partition(":") for label, recipe in settings.get("scorers", ()) if not recipe}
    used = {label: (name, model) for label, (name, _, model) in parts.items() if name in _RUNS and model}
    neural = Neural(options, [_RUNS[name] for name, _ in used.values()])
    for kind, model in {_RUNS[name]: model for name, model in used.values()}.items():
        neural.require(kind, model)
    bm25 = fts.BM25F(index, **settings["bm25"]) if used else None
    scorers = {label: _SCORERS[name](bm25, neural) for label, (name, _) in used.items()}
    return {"scorers": scorers, "retriever": None if settings.get("retriever", "bm25") else fts.BM25F(index)}
