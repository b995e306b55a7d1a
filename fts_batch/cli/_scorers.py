"""From a command's options to a scorer's spec, and from that to the scorer."""

from typing import Any

import click

from fts_batch.cli import _options
from fts_batch.io import matching_names
from fts_batch.scoring import GIVEN, RUN_OPTIONS, Source, kind_named, node, nodes_in, parameters_of, source_of

_OF_PROXIMITY = ("ordered", "unordered", "window")
OF_A_MODEL = ("weights", "b", "k1", "variant", "delta", "piece_weight", "sublinear", "mu", "boost", *_OF_PROXIMITY)
_OF_WRAPPERS = ("hybrid_weights", "hybrid_depth", "neighbours_n", "neighbours_weight")
# Each kind that runs a model, and the option that names the model.
_NEURAL = {"Embeddings": "embedding_model", "CrossEncoder": "cross_encoder"}
RETRIEVERS = ["rm3", "tfidf", "query-likelihood", "neighbours", "embeddings", "hybrid"]


def chosen_source(options: dict[str, Any], fields: list[str]) -> Source:
    """What ``--scorer`` names, or else what the other options describe."""
    if options["scorer"] is not None:
        others = ["model", "hybrid", "neighbours", *OF_A_MODEL, *_OF_WRAPPERS]
        _options.refuse(others, "cannot go with --scorer, which describes the whole scorer. Put it in the spec.")
        return source_of(options["scorer"])
    _options.refuse(["refresh"], "has no effect without --scorer.")
    spec = _model_spec(options["model"], options, fields)
    if spec["kind"] in _NEURAL:
        _options.refuse(["hybrid"], "adds embeddings to a model of words. Drop it, or change --model.")
    used = [name for name in ("hybrid", "neighbours") if options.get(name)]
    _refuse_unused(used)
    for name in used:
        spec = _named_spec(name, spec, options)
    return Source(spec)


def chosen_scorer(index: Any, options: dict[str, Any]) -> Any:
    return made(chosen_source(options, index.fields), index, options)


def reranker_source(options: dict[str, Any], fields: list[str], **params: Any) -> Source:
    """A re-ranker with the chosen features. A ``--scorer`` is its BM25F, or else one more feature and its retriever."""
    names, retriever = options["scorers"] or [], options.get("retriever")
    names = [] if (is_auto := names == ["auto"]) else names
    for name in set(names) - {*RETRIEVERS, "cross-encoder"}:
        raise click.UsageError(f"--scorers takes auto alone, or {', '.join(RETRIEVERS)}, cross-encoder; got {name!r}.")
    if retriever != "hybrid":
        _options.refuse(["hybrid_depth"], "has no effect on given pairs. It is for train --retriever hybrid.")
    _refuse_unused([*names, retriever])
    source, bm25 = Source({}), _model_spec("BM25F", options, fields)
    if options["scorer"] is None:
        _options.refuse(["refresh"], "has no effect without --scorer.")
    elif (source := source_of(options["scorer"])).spec["kind"] == "BM25F":
        _options.refuse(OF_A_MODEL, "cannot go with a --scorer that is a BM25F. Put it in the spec.")
        bm25 = source.spec
    other = {"scorer": source.spec} if source.spec and source.spec is not bm25 else {}
    scorers = {name: _named_spec(name, bm25, options) for name in names} | other
    first_pass = _named_spec(retriever, bm25, options) if retriever else other.get("scorer")
    return source._replace(
        spec=node("Reranker", bm25=bm25, scorers="auto" if is_auto else scorers, retriever=first_pass, **params)
    )


def made(source: Source, index: Any, options: dict[str, Any]) -> Any:
    running = {name: options.get(name) for name in RUN_OPTIONS}
    return with_models(source, index, options).make(index, None, options.get("refresh", False), **running)


def with_models(source: Source, index: Any, options: dict[str, Any]) -> Source:
    """The source with the models that the options name. Those options must have an effect."""
    if lacking := [part.get("params", {}).get("name") for part in nodes_in(source.spec) if part["kind"] == GIVEN]:
        raise ValueError(
            f"{source.path or 'The spec'} was saved in Python, and does not record how to make its scorers {lacking}. "
            "Load it there, or save it with models that have a name or a folder."
        )
    neural = [part for part in nodes_in(source.spec) if part["kind"] in _NEURAL]
    for kind in _NEURAL.keys() - {part["kind"] for part in neural}:
        _options.refuse([_NEURAL[kind]], f"has no effect, since no scorer here is {kind}.")
    _options.refuse([] if neural else ["cache", "device"], "has no effect, since no scorer here runs a model.")
    for part in neural:
        params = part.setdefault("params", {})
        if not params.keys() & {"fields", "vectors", "index"} and set(index.fields) - set(index.stored):
            raise ValueError(
                "A model reads the documents' text, which the index does not store. "
                f"Build it with --store {','.join(map(str, dict.fromkeys([*index.stored, *index.fields])))}."
            )
        if model := options.get(_NEURAL[part["kind"]]):
            params["model"] = model
    return source


def _model_spec(kind: str, options: dict[str, Any], fields: list[str]) -> dict[str, Any]:
    """The options that were given must all be the model's. Fields match as columns do."""
    given = {name: value for name in OF_A_MODEL if (value := options.get(name)) is not None}
    for name, value in given.items():
        if isinstance(value, dict):
            matches = {key: matching_names(fields, key) for key in value}
            given[name] = {found[0] if len(found) == 1 else key: value[key] for key, found in matches.items()}
            if len(given[name]) < len(value):
                raise click.UsageError(f"--{name} names a field twice, in {list(value)}.")
    outer = {name: given.pop(name) for name in _OF_PROXIMITY if kind == "Proximity" and name in given}
    inner = "BM25F" if kind == "Proximity" else kind
    if foreign := [name for name in given if name not in parameters_of(kind_named(inner))]:
        raise click.UsageError(
            f"--{foreign[0].replace('_', '-')} does not apply to {kind}. Drop it, or change --model."
        )
    return node(kind, **given) if kind == inner else node(kind, bm25=node(inner, **given), **outer)


def _named_spec(name: str, base: dict[str, Any], options: dict[str, Any]) -> dict[str, Any]:
    given = {
        option.partition("_")[2]: value
        for option in _OF_WRAPPERS
        if option.startswith(name) and (value := options.get(option)) is not None
    }
    weights = base.get("params", {}).get("weights")
    return {
        "rm3": node("RM3", bm25=base),
        "tfidf": node("TfIdf", weights=weights),
        "query-likelihood": node("QueryLikelihood", weights=weights),
        "neighbours": node("Neighbours", scorer=base, **given),
        "embeddings": node("Embeddings"),
        "hybrid": node("Hybrid", scorers=[base, node("Embeddings")], **given),
        "cross-encoder": node("CrossEncoder"),
    }[name]


def _refuse_unused(used: list[Any]) -> None:
    for name in {"hybrid", "neighbours"} - set(used):
        options = [option for option in _OF_WRAPPERS if option.startswith(name)]
        _options.refuse(options, f"has no effect, since no scorer here is {name.title()}.")
