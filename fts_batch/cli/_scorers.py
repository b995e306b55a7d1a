"""The scorers that ``--scorers`` and ``--retriever`` name, and how a saved re-ranker gets them again."""

import re
from collections.abc import Callable
from typing import Any

import click

import fts_batch as fts
from fts_batch.cli import _options
from fts_batch.cli._neural import Neural


def _like(kind: str) -> Callable[..., Any]:
    return lambda bm25, _: getattr(fts, kind)(bm25.index, weights=bm25.params["weights"], n_jobs=bm25.n_jobs)


_SCORERS: dict[str, Callable[..., Any]] = {
    "rm3": lambda bm25, _: fts.RM3(bm25),
    "tfidf": _like("TfIdf"),
    "query-likelihood": _like("QueryLikelihood"),
    "neighbours": lambda bm25, _, **given: fts.Neighbours(bm25, **given),
    "embeddings": lambda bm25, neural: neural.scorer("Embeddings", bm25.index),
    "hybrid": lambda bm25, neural, **given: neural.hybrid(bm25, **given),
    "cross-encoder": lambda bm25, neural: neural.scorer("CrossEncoder", bm25.index),
}
_RUNS = {"embeddings": "Embeddings", "hybrid": "Embeddings", "cross-encoder": "CrossEncoder"}
# A saved re-ranker keeps no scorer that runs a model, so the feature's name describes it: hybrid(1,2):MODEL.
_LABEL = re.compile(rf"({'|'.join(_RUNS)})(?:\((.+?),(.+?)\))?:(.+)")
RETRIEVERS = [name for name in _SCORERS if name != "cross-encoder"]


def named_scorers(bm25: Any, options: dict[str, Any], to_save: bool) -> dict[str, Any]:
    """`scorers`, and any `retriever`."""
    names, retriever = options["scorers"] or [], options.get("retriever")
    for name in set(names) - set(_SCORERS):
        raise click.UsageError(f"--scorers takes {', '.join(_SCORERS)}; got {name!r}.")
    if retriever != "hybrid":
        _options.refuse(["hybrid_depth"], "has no effect on given pairs. It is for train --retriever hybrid.")
    used = [*names, retriever]
    given = {name: _options.arguments_of(name, options, name in used) for name in ("hybrid", "neighbours")}
    neural = Neural(options, [_RUNS[name] for name in used if name in _RUNS])

    def made(name: str) -> Any:
        return _SCORERS[name](bm25, neural, **given.get(name, {}))

    def label(name: str) -> str:
        weights = "({},{})".format(*own) if (own := given.get(name, {}).get("weights")) else ""
        return f"{name}{weights}:{neural.models[_RUNS[name]]}" if to_save and name in _RUNS else name

    return {"scorers": {label(name): made(name) for name in names}} | (
        {"retriever": made(retriever)} if retriever else {}
    )


def saved_scorers(index: Any, settings: dict[str, Any], options: dict[str, Any]) -> dict[str, Any]:
    """What `Reranker.load` cannot make from the index. Given rows need no retriever, so any will do."""
    labels = [label for label, recipe in settings.get("scorers", ()) if not recipe]
    used = {label: found.groups() for label in labels if (found := _LABEL.fullmatch(str(label)))}
    if foreign := [label for label in labels if label not in used]:
        raise ValueError(
            f"The re-ranker was saved in Python, and does not record how to make its scorers {foreign}. "
            "Pass them to Reranker.load there, or fit one with fts-batch train --scorers."
        )
    neural = Neural(options, [_RUNS[name] for name, *_ in used.values()])
    for kind, model in {_RUNS[name]: model for name, *_, model in used.values()}.items():
        neural.require(kind, model)
    bm25 = fts.BM25F(index, **settings["bm25"]) if used else None
    scorers = {
        label: _SCORERS[name](bm25, neural, **({"weights": [float(words), float(meaning)]} if words else {}))
        for label, (name, words, meaning, _) in used.items()
    }
    return {"scorers": scorers, "retriever": None if settings.get("retriever", "bm25") else fts.BM25F(index)}
