"""The registry of scorers: each kind that a spec may name, and its module. Nothing else is imported for a spec."""

from importlib import import_module
from typing import Any

# The fitted models that a scorer may hold. Each saves itself to a folder, and has a `load`.
MODELS = {"PLSA": "topics._plsa"}

KINDS = {
    "BM25F": "scoring._bm25f",
    "TfIdf": "scoring._tfidf",
    "QueryLikelihood": "scoring._likelihood",
    "DotProduct": "scoring._dot_product",
    "Proximity": "scoring._proximity",
    "RM3": "scoring._rm3",
    "Neighbours": "scoring._neighbours",
    "Hybrid": "scoring._hybrid",
    "TopicScorer": "topics._scorer",
    "Embeddings": "neural._embeddings",
    "CrossEncoder": "neural._cross_encoder",
    "Reranker": "learning._reranker",
}


def registered_class(name: str) -> Any:
    return getattr(import_module(f"fts_batch.{(KINDS | MODELS)[name]}"), name)


def is_among(value: Any, registry: dict[str, str]) -> bool:
    """A subclass from elsewhere is not, since a spec could not name it."""
    name = type(value).__name__
    return name in registry and type(value) is registered_class(name)
