"""The re-rankers and embeddings that formats 1 and 2 saved, as the settings of a saved scorer."""

import re
import zlib
from typing import Any

from fts_batch._storage import Saved
from fts_batch.scoring._spec import ARRAY, GIVEN, node

# The command line named a feature after a scorer that runs a model, since it could not be saved: hybrid(1,2):MODEL.
_LABEL = re.compile(r"(embeddings|hybrid|cross-encoder)(?:\((.+?),(.+?)\))?:(.+)")


def newer_settings(saved: Saved) -> dict[str, Any]:
    return _reranker(saved) if "bm25" in saved.settings else {"spec": _embeddings(saved.settings)}


def _embeddings(settings: dict[str, Any]) -> dict[str, Any]:
    vectors = node(ARRAY, values="vectors", shape=[-1, settings["dimensions"]])
    worked_out = {"model": settings["identity"], "documents": settings["documents"]}
    params = {"model": settings["model"] or node(GIVEN, name="model"), "fields": settings["fields"]}
    (worked_out if settings["fields"] else params)["vectors"] = vectors  # With no fields, the user gave them.
    return node("Embeddings", **params, feedback=settings["feedback"], worked_out=worked_out)


def _reranker(saved: Saved) -> dict[str, Any]:
    """Format 1 has no recipes for its scorers, and no analyzer."""
    settings = saved.settings
    bm25 = node("BM25F", **settings["bm25"], **{"dtype": "float64"} if settings.get("dtype") == "float64" else {})
    if bm25["params"].get("boost") is True:
        bm25["params"]["boost"] = node(GIVEN, name="boost")
    learned = {"features": settings["features"], "importances": settings.get("importances")}
    if "trees" in saved.files:
        learned |= {"trees": (text := saved.arrays["trees"][0].as_py()), "crc32": zlib.crc32(text.encode())}
    else:
        learned |= {name: saved.numbers(name).tolist() for name in saved.files}
    scorers = {name: _scorer(recipe, name, bm25) for name, recipe in settings.get("scorers", ())}
    spec = node(
        "Reranker",
        bm25=bm25,
        scorers=scorers,
        retriever=_scorer(settings.get("retriever", "bm25"), "retriever", bm25),
        positional=settings.get("positional", False),
        learned=learned,
        **{name: settings.get(name) for name in ("depth", "title", "model", "priors", "columns")},
    )
    kept = {"analyzer": settings["analyzer"]} if "analyzer" in settings else {}
    return {"spec": spec, "fields": list(settings["bm25"]["weights"])} | kept


def _scorer(recipe: Any, name: Any, bm25: dict[str, Any]) -> Any:
    if isinstance(recipe, list):
        return [_scorer(part, name, bm25) for part in recipe]
    if isinstance(recipe, dict):
        parts = {parameter: _scorer(part, name, bm25) for parameter, part in recipe["scorers"].items()}
        return {"kind": recipe["kind"], "params": recipe["params"] | parts}
    if recipe or not (found := _LABEL.fullmatch(str(name))):
        return bm25 if recipe else node(GIVEN, name=str(name))
    label, words, meaning, model = found.groups()
    neural = node("CrossEncoder" if label == "cross-encoder" else "Embeddings", model=model)
    weights = [float(words), float(meaning)] if words else None
    return node("Hybrid", scorers=[bm25, neural], weights=weights) if label == "hybrid" else neural
