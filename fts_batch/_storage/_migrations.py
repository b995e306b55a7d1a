"""All that is known of older formats. `upgrade` turns an older manifest into one of today's, a version at a time.

Saved files are never rewritten. Where an older format lacks a value, a step writes None, and the reader computes it.
A step also writes in any setting whose default has changed since, so that a saved scorer scores as it did.
"""

import json
import re
import zlib
from collections.abc import Callable
from typing import Any, TypeAlias

import pyarrow as pa

Json: TypeAlias = dict[str, Any]
# Reads a file's array, given the file's name and its entry in the manifest.
ReadArray: TypeAlias = Callable[[str, Json], pa.Array]

FORMAT_VERSION = 4
# Until format 3, only these two scorers could be saved, each as a kind of its own.
FORMER_KINDS = {"Reranker": "Scorer", "Embeddings": "Scorer"}

# Format 2's command line named a feature after the scorer that gave it, as in hybrid(1,2):MODEL.
_NEURAL_FEATURE = re.compile(r"(embeddings|hybrid|cross-encoder)(?:\((.+?),(.+?)\))?:(.+)")


def upgrade(kind: str, version: int, manifest: Json, read: ReadArray) -> Json:
    """Change `manifest` in place, and return it. `kind` is as the manifest names it, so it may be a former kind."""
    if version <= 1:
        _from_1(kind, manifest)
    if version <= 2:
        _from_2(kind, manifest, read)
    if version <= 3:
        _from_3(kind, manifest)
    return manifest


def _from_1(kind: str, manifest: Json) -> None:
    """Format 2 brought checksums by block, stored columns, statistics and postings, and versions of the text rules."""
    for entry in manifest["files"].values():
        # One checksum covered the whole file, so the file is one block.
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
        settings |= {
            "scorers": [],
            "retriever": "bm25",
            "positional": False,
            "dtype": "float32",
            "analyzer": None,
            "importances": None,
            "priors": None,
            "columns": None,
        }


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
        manifest["settings"] = {
            "spec": _embeddings_spec(settings),
            "fields": None,
            "analyzer": None,
            "documents": None,
            "scorers": [],
        }
    if kind == "Reranker":
        arrays = {name.removesuffix(".arrow"): read(name, entry) for name, entry in manifest["files"].items()}
        manifest["settings"] = {
            "spec": _reranker_spec(settings, arrays),
            "fields": list(settings["bm25"]["weights"]),
            "analyzer": settings["analyzer"],
            "documents": None,
            "scorers": [],
        }


def _from_3(kind: str, manifest: Json) -> None:
    """Format 4 gives CSV columns types, moves synonyms to the query, and has other defaults for text and scorers."""
    settings = manifest["settings"]
    if kind == "PLSA":
        # Format 1 saved no documents' lengths. Formats 2 and 3 lack them too, if such a model was saved again.
        settings["has_lengths"] = "lengths.arrow" in manifest["files"]
        settings |= {"background_share": 0, "is_binary": False}
        # Formats 1 and 2 came before there was a choice of solver and start.
        settings["params"] = {"start": "random", "background": 0, "solver": "em", "binary": False} | settings["params"]
    if kind == "Matcher" and settings["model"]:
        settings["model"]["is_refined"] = False
    if kind == "Index":
        settings["has_untyped_columns"] = True
    if settings.get("analyzer"):
        analyzer = settings["analyzer"]["settings"]
        analyzer |= {"merged_synonyms": analyzer["synonyms"], "synonyms": None}
        analyzer |= {"exact_accents": False, "long_words": False}
        if analyzer["pretokenized"]:  # Text rules had no effect beside it, and are now refused.
            analyzer["connectors"] = ""
    if "spec" in settings:
        _keep_scorer_defaults_of_3(settings["spec"])


def _keep_scorer_defaults_of_3(value: Any) -> None:
    if isinstance(value, list | dict):
        for inner in value.values() if isinstance(value, dict) else value:
            _keep_scorer_defaults_of_3(inner)
    kind = value.get("kind") if isinstance(value, dict) else None
    if kind in ("BM25F", "TfIdf", "QueryLikelihood", "DotProduct", "TopicScorer", "Given"):
        value["params"]["query_unit"] = "token"
    if kind == "QueryLikelihood" and "boost" in value["params"]:
        value["params"]["negative_scores"] = "multiply"
    if kind in ("Embeddings", "CrossEncoder", "Given"):
        value["params"]["truncate"] = True
    if kind in ("Embeddings", "Given"):
        value["params"] |= {"prompts": "declared", "similarity": "cosine"}
    if kind == "Embeddings" and "worked_out" in value["params"]:
        value["params"]["worked_out"]["encoded_with"] = {"prompts": {}, "similarity": "cosine", "truncate": True}


def _label_without_postings(text: str) -> Json:
    """Describe a scorer whose stored postings are in format 2's layout, and so cannot be used.

    The scorer stays listed, so that an update of the index stores its postings again, in today's layout.
    """
    kind, params, boost_digest, dtype = json.loads(text)
    return {"kind": kind, "params": params | {"dtype": dtype}, "boost_digest": boost_digest, "is_outdated": True}


def _embeddings_spec(settings: Json) -> Json:
    """The spec for what format 2 saved as the kind "Embeddings"."""
    vectors = _node("Array", values="vectors", shape=[-1, settings["dimensions"]])
    model = settings["model"] or _node("Given", name="model")
    params = {"model": model, "fields": settings["fields"], "feedback": settings["feedback"]}
    worked_out = {"model": settings["identity"], "digest_version": 1, "documents": settings["documents"]}
    if settings["fields"]:
        worked_out["vectors"] = vectors
    else:  # With no fields to encode, the vectors were the user's own.
        params["vectors"] = vectors
    return _node("Embeddings", **params, worked_out=worked_out)


def _reranker_spec(settings: Json, arrays: dict[str, pa.Array]) -> Json:
    """The spec for what format 2 saved as the kind "Reranker"."""
    bm25 = _node("BM25F", **settings["bm25"])
    if settings["dtype"] == "float64":
        bm25["params"]["dtype"] = "float64"
    if bm25["params"].get("boost") is True:
        bm25["params"]["boost"] = _node("Given", name="boost")

    # A start of None means the title rule, which these models started from, and not the retriever's score.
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
    """The spec for a recipe, which is how format 2 described the scorer that a reranker knew by `name`.

    A recipe is ``"bm25"``, a kind with its parts, a list of recipes, or None for a scorer that could not be saved. The
    user must give that scorer again on loading, unless `name` says which neural model it was.
    """
    if isinstance(recipe, list):
        return [_spec_of_recipe(part, name, bm25) for part in recipe]
    if isinstance(recipe, dict):
        parts = {parameter: _spec_of_recipe(part, name, bm25) for parameter, part in recipe["scorers"].items()}
        return _node(recipe["kind"], **recipe["params"] | parts)
    if recipe:
        return bm25
    match = _NEURAL_FEATURE.fullmatch(str(name))
    if match is None:
        return _node("Given", name=str(name))
    label, lexical_weight, neural_weight, model = match.groups()
    neural = _node("CrossEncoder" if label == "cross-encoder" else "Embeddings", model=model)
    if label != "hybrid":
        return neural
    weights = [float(lexical_weight), float(neural_weight)] if lexical_weight else None
    return _node("Hybrid", scorers=[bm25, neural], weights=weights, depth=200)


def _node(kind: str, /, **params: Any) -> Json:
    """One node of a spec."""
    return {"kind": kind, "params": params}
