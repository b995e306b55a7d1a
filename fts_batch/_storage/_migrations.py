"""All that is known of older formats. `upgrade` turns an older manifest into one of today's, a version at a time.

Files are never rewritten, so a step that needs a value which was not saved writes None, and the reader works it out.
A step also writes in any setting whose default has changed since, so that a saved scorer scores as it did.
"""

import json
import re
import zlib
from collections.abc import Callable
from typing import Any, TypeAlias

import pyarrow as pa

Json: TypeAlias = dict[str, Any]
# From a file's name and its entry in the manifest to its array.
ReadArray: TypeAlias = Callable[[str, Json], pa.Array]

FORMAT_VERSION = 4
# Until format 3, only these two scorers could be saved, each as a kind of its own.
FORMER_KINDS = {"Reranker": "Scorer", "Embeddings": "Scorer"}

# Format 2's command line named a feature after the scorer that gave it, as in hybrid(1,2):MODEL.
_NEURAL_FEATURE = re.compile(r"(embeddings|hybrid|cross-encoder)(?:\((.+?),(.+?)\))?:(.+)")


def upgrade(kind: str, version: int, manifest: Json, read: ReadArray) -> Json:
    """`kind` is the one that the manifest names, which is changed in place."""
    if version <= 1:
        _from_1(kind, manifest)
    if version <= 2:
        _from_2(kind, manifest, read)
    if version <= 3:
        _from_3(kind, manifest["settings"])
    return manifest


def _from_1(kind: str, manifest: Json) -> None:
    """Format 2 brought checksums by block, stored columns, statistics and postings, and versions of the text rules."""
    for entry in manifest["files"].values():
        entry["block_size"] = entry["size"]
        entry["blocks"] = f"{entry['crc32']:08x}"
    settings = manifest["settings"]
    if "analyzer" in settings:
        settings["analyzer"]["settings"]["rules"] = 1
        settings["analyzer"]["stemmer_package"] = None
    if kind == "Index":
        settings |= {"total_length": None, "stored": [], "scorers": []}
    if kind == "ShardedIndex":
        settings |= {"stored": [], "positions": False, "lacks_term_totals": True}
    if kind == "Reranker":
        settings |= {"scorers": [], "retriever": "bm25", "positional": False, "dtype": "float32", "analyzer": None}
        settings |= {"importances": None, "priors": None, "columns": None}


def _from_2(kind: str, manifest: Json, read: ReadArray) -> None:
    """Format 3 brought specs for all scorers, synonyms, and another layout of postings."""
    settings = manifest["settings"]
    if settings.get("analyzer"):
        settings["analyzer"]["settings"]["synonyms"] = None
    if kind == "Index":
        settings["scorers"] = list(map(_label_without_postings, settings["scorers"]))
    if kind == "ShardedIndex":
        settings["scorers"] = []
        for shard in settings["shards"]:
            shard["postings"] = ""
    if kind == "Embeddings":
        spec = _embeddings_spec(settings)
        manifest["settings"] = {"spec": spec, "fields": None, "analyzer": None, "documents": None, "scorers": []}
    if kind == "Reranker":
        arrays = {name.removesuffix(".arrow"): read(name, entry) for name, entry in manifest["files"].items()}
        manifest["settings"] = {
            "spec": _reranker_spec(settings, arrays),
            "fields": list(settings["bm25"]["weights"]),
            "analyzer": settings["analyzer"],
            "documents": None,
            "scorers": [],
        }


def _from_3(kind: str, settings: Json) -> None:
    """Format 4 gives CSV columns types, and refuses text rules beside ``pretokenized``, which had no effect."""
    if kind == "Index":
        settings["has_untyped_columns"] = True
    if settings.get("analyzer") and (rules := settings["analyzer"]["settings"])["pretokenized"]:
        rules["connectors"] = ""
        rules["fold_accents"] = bool(rules["fold_accents"])


def _label_without_postings(text: str) -> Json:
    """The scorer is still known, so that an update stores its postings in today's layout."""
    kind, params, boost_digest, dtype = json.loads(text)
    return {"kind": kind, "params": params | {"dtype": dtype}, "boost_digest": boost_digest, "is_outdated": True}


def _embeddings_spec(settings: Json) -> Json:
    vectors = _node("Array", values="vectors", shape=[-1, settings["dimensions"]])
    model = settings["model"] or _node("Given", name="model")
    params = {"model": model, "fields": settings["fields"], "feedback": settings["feedback"]}
    precomputed = {"model": settings["identity"], "digest_version": 1, "documents": settings["documents"]}
    if settings["fields"]:
        precomputed["vectors"] = vectors
    else:  # The user gave them.
        params["vectors"] = vectors
    return _node("Embeddings", **params, worked_out=precomputed)


def _reranker_spec(settings: Json, arrays: dict[str, pa.Array]) -> Json:
    bm25 = _node("BM25F", **settings["bm25"])
    if settings["dtype"] == "float64":
        bm25["params"]["dtype"] = "float64"
    if bm25["params"].get("boost") is True:
        bm25["params"]["boost"] = _node("Given", name="boost")

    # These models start from the title rule, and not from the retriever's score.
    learned = {"features": settings["features"], "importances": settings["importances"], "start": None}
    if "trees" in arrays:
        text = arrays["trees"][0].as_py()
        learned |= {"trees": text, "crc32": zlib.crc32(text.encode()), "fillers": None, "start_weight": 0}
    else:
        learned |= {name: values.to_pylist() for name, values in arrays.items()}

    return _node(
        "Reranker",
        bm25=bm25,
        scorers={name: _spec_of_recipe(recipe, name, bm25) for name, recipe in settings["scorers"]},
        retriever=_spec_of_recipe(settings["retriever"], "retriever", bm25),
        learned=learned,
        **{name: settings[name] for name in ("depth", "title", "model", "priors", "columns", "positional")},
    )


def _spec_of_recipe(recipe: Any, name: Any, bm25: Json) -> Any:
    """A recipe is ``"bm25"``, a kind with its parts, a list of recipes, or None for what could not be saved."""
    if isinstance(recipe, list):
        return [_spec_of_recipe(part, name, bm25) for part in recipe]
    if isinstance(recipe, dict):
        parts = {parameter: _spec_of_recipe(part, name, bm25) for parameter, part in recipe["scorers"].items()}
        return _node(recipe["kind"], **recipe["params"] | parts)
    if recipe:
        return bm25
    found = _NEURAL_FEATURE.fullmatch(str(name))
    if found is None:
        return _node("Given", name=str(name))
    label, lexical_weight, neural_weight, model = found.groups()
    neural = _node("CrossEncoder" if label == "cross-encoder" else "Embeddings", model=model)
    if label != "hybrid":
        return neural
    weights = [float(lexical_weight), float(neural_weight)] if lexical_weight else None
    return _node("Hybrid", scorers=[bm25, neural], weights=weights)


def _node(kind: str, /, **params: Any) -> Json:
    return {"kind": kind, "params": params}
