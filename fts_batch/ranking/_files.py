"""A saved re-ranker, and the recipes from which its scorers are made again."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from fts_batch._runtime import one_of, warn
from fts_batch._storage import PathLike, Saved, save
from fts_batch._tables import Scorer
from fts_batch.index import Index, checked_index
from fts_batch.ranking._features import Extractor
from fts_batch.ranking._hybrid import Hybrid
from fts_batch.ranking._linear import Linear
from fts_batch.ranking._neighbours import Neighbours
from fts_batch.ranking._ranker import Ranker
from fts_batch.ranking._rm3 import RM3
from fts_batch.ranking._trees import Trees
from fts_batch.scoring import BM25F, LexicalScorer, Proximity, QueryLikelihood, TfIdf
from fts_batch.text import analyzer_from_saved, analyzer_to_save

# A scorer belongs here if its `params` are plain values or other such scorers. Those that take an index get it first.
_ON_AN_INDEX = {kind.__name__: kind for kind in (BM25F, TfIdf, QueryLikelihood)}
_ON_SCORERS = {kind.__name__: kind for kind in (RM3, Proximity, Neighbours, Hybrid)}


def save_reranker(
    path: PathLike, extractor: Extractor, retriever: Scorer, depth: int, ranker: Ranker, overwrite: bool
) -> None:
    bm25, index = extractor.bm25, extractor.bm25.index
    settings = {
        "depth": depth,
        "title": ranker.title,
        "model": ranker.kind,
        "features": ranker.features,
        "importances": ranker.importances,
        "analyzer": analyzer_to_save(index.analyzer),
        "bm25": _plain(bm25),
        "dtype": bm25.dtype.name,
        "scorers": [[name, _recipe(scorer, bm25)] for name, scorer in extractor.scorers.items()],
        "outlines": [[name, _outline(scorer)] for name, scorer in extractor.scorers.items()],
        "priors": extractor.stored_priors,
        "columns": extractor.columns,
        "positional": extractor.positional,
        "retriever": _recipe(retriever, bm25),
    }
    save(path, "Reranker", settings, ranker.model.to_save() if ranker.model else {}, overwrite)


def saved_arguments(saved: Saved, given: Any, scorers: Any, priors: Any, retriever: Any) -> dict[str, Any]:
    """The arguments of `Reranker`: those given, and the others made again. Format 1 has no recipes or analyzer."""
    settings = saved.settings
    bm25 = given if isinstance(given, BM25F) else _saved_bm25(saved, checked_index(given))
    if saved.arrays and settings["bm25"] != _plain(bm25):
        warn(f"{saved.path} was fitted on a BM25F with other parameters: {settings['bm25']}.")
    if "analyzer" in settings and analyzer_from_saved(settings["analyzer"], saved.path) != bm25.index.analyzer:
        warn(f"{saved.path} was saved on an index with another analyzer, so its scores will differ. Fit it again.")
    if scorers is None or isinstance(scorers, Mapping):
        scorers = _with_saved_scorers(saved, bm25, dict(scorers or {}))
    if retriever is None and not (retriever := _made(settings.get("retriever", "bm25"), bm25)):
        lacking = [name for name, recipe in settings["scorers"] if not recipe]
        also = f", and {lacking} as scorers=" if lacking else ""
        raise ValueError(
            f"{saved.path} has a retriever that cannot be made from the index. Pass it as retriever={also}."
        )
    return {name: settings[name] for name in ("depth", "title", "model")} | {
        "bm25": bm25,
        "scorers": scorers,
        "priors": settings.get("priors") if priors is None else priors,
        "columns": settings.get("columns"),
        "positional": settings.get("positional", False),
        "retriever": retriever,
    }


def saved_ranker(saved: Saved, unfitted: Ranker, n_threads: int) -> Ranker:
    features = saved.settings["features"]
    if lacking := [name for name in features if name not in unfitted.features]:
        raise ValueError(
            f"{saved.path} was saved with other features: {lacking} cannot be made from the index. Pass the same "
            "fields, and those as scorers= or priors=."
        )
    if others := [name for name in unfitted.features if name not in features]:
        raise ValueError(
            f"{saved.path} was saved with other features: it lacks {others}. Leave them out, or fit again."
        )
    model: Linear | Trees | None = None
    if "trees" in saved.arrays:
        model = Trees(saved.arrays["trees"][0].as_py(), n_threads)
    elif saved.arrays:
        model = Linear(*map(saved.numbers, Linear._fields))
    return unfitted._replace(features=features, model=model, importances=saved.settings.get("importances"))


def _with_saved_scorers(saved: Saved, bm25: BM25F, given: dict[Any, Any]) -> dict[Any, Any]:
    for name, outline in saved.settings.get("outlines", ()) if saved.arrays else ():
        if name in given and _outline(given[name]) != outline:
            warn(f"{saved.path} was fitted with another scorers[{name!r}], so its scores will differ: {outline}.")
    return {name: _made(recipe, bm25) for name, recipe in saved.settings.get("scorers", ()) if recipe} | given


def _outline(value: Any) -> str:
    """Text that tells a scorer of this package from one with other parameters, and other scorers by their kind."""
    if isinstance(value, Scorer):
        return f"{type(value).__name__}({', '.join(f'{name}={_outline(own)}' for name, own in value.params.items())})"
    if isinstance(value, list):
        return f"[{', '.join(map(_outline, value))}]"
    return repr(value) if isinstance(value, str | int | float | dict | None) else type(value).__name__


def _saved_bm25(saved: Saved, index: Index) -> BM25F:
    params = saved.settings["bm25"]
    if set(params["weights"]) != set(index.fields):
        raise ValueError(f"{saved.path} needs an index of the fields {list(params['weights'])}; got {index.fields}.")
    if params.get("boost") is True:
        raise ValueError(f"{saved.path} has a boost that is not a stored column. Pass its BM25F in place of the index.")
    return BM25F(index, **params, dtype=saved.settings.get("dtype", "float32"))


def _plain(bm25: BM25F) -> dict[str, Any]:
    """The parameters as they are saved. Of a boost by id, that is only that there was one."""
    return {name: True if isinstance(value, pd.Series) else value for name, value in bm25.params.items()}


def _recipe(scorer: Any, bm25: BM25F) -> Any:
    """Plain values from which `_made` gives the scorer again, or None if the index is not enough for that."""
    if isinstance(scorer, list):
        return None if None in (recipes := [_recipe(own, bm25) for own in scorer]) else recipes
    if scorer is bm25:
        return "bm25"
    if type(scorer) not in (_ON_AN_INDEX | _ON_SCORERS).values() or scorer.index is not bm25.index:
        return None
    params = scorer.params | ({"dtype": scorer.dtype.name} if isinstance(scorer, LexicalScorer) else {})
    inner = {name: _recipe(params.pop(name), bm25) for name in ("bm25", "scorer", "scorers") if name in params}
    if None in inner.values() or any(isinstance(value, pd.Series) for value in params.values()):
        return None
    return {"kind": type(scorer).__name__, "params": params, "scorers": inner}


def _made(recipe: Any, bm25: BM25F) -> Any:
    if isinstance(recipe, list):
        return [_made(own, bm25) for own in recipe]
    if not isinstance(recipe, dict):
        return recipe and bm25
    kind = one_of("A saved scorer", recipe["kind"], _ON_AN_INDEX | _ON_SCORERS)
    params = recipe["params"] | {name: _made(inner, bm25) for name, inner in recipe["scorers"].items()}
    if kind in _ON_AN_INDEX:
        return _ON_AN_INDEX[kind](bm25.index, **params, n_jobs=bm25.n_jobs, progress=bm25.progress)
    return _ON_SCORERS[kind](**params)
