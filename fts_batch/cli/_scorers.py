"""From a command's options to its scorer: the options become a spec, and the spec is built on a saved index."""

import contextlib
import math
import re
from collections.abc import Collection
from functools import partial
from typing import Any

import click
import pandas as pd

import fts_batch as fts
from fts_batch._kinds import KINDS
from fts_batch._runtime import Array, import_extra
from fts_batch._storage import kind_of
from fts_batch.cli._cluster import connect_to_cluster, uses_cluster
from fts_batch.cli._columns import stored_name
from fts_batch.cli._options import INPUT, OptionValues, group, option, parse_field_numbers, parse_names, refuse
from fts_batch.io import matching_names
from fts_batch.scoring import (
    GIVEN,
    RUN_OPTIONS,
    LexicalScorer,
    Source,
    kind_named,
    node,
    nodes_in,
    parameters_of,
    source_of,
)

Spec = dict[str, Any]

_PROXIMITY_OPTIONS = ("ordered", "unordered", "window")
MODEL_OPTIONS = (
    "weights",
    "b",
    "k1",
    "variant",
    "delta",
    "piece_weight",
    "query_unit",
    "sublinear",
    "mu",
    "boost",
    *_PROXIMITY_OPTIONS,
)
# For each scorer that wraps another, the option that sets each of its parameters.
_WRAPPER_OPTIONS = {
    "hybrid": {"weights": "hybrid_weights", "depth": "hybrid_depth"},
    "neighbours": {"n": "neighbours_n", "weight": "neighbours_weight"},
}
# For each kind of scorer that runs a neural model, the option that names the model.
_NEURAL_MODEL_OPTIONS = {"Embeddings": "embedding_model", "CrossEncoder": "cross_encoder"}
# For each of those, the options that say how its model reads and compares text.
_NEURAL_SETTINGS = {
    "Embeddings": ("query_prompt", "document_prompt", "similarity", "truncate"),
    "CrossEncoder": ("truncate",),
}
# The neural kinds that --model may name in each command, beside the lexical kinds and Proximity.
_NEURAL_KINDS_BY_COMMAND = {"score": ("Embeddings", "CrossEncoder"), "search": ("Embeddings",)}
RETRIEVERS = ["rm3", "tfidf", "query-likelihood", "neighbours", "embeddings", "hybrid"]


# The options


def _parse_model(context: click.Context, parameter: click.Parameter, text: str) -> str:
    """The kind of scorer that a name such as query-likelihood stands for."""
    other_kinds = ("Proximity", *_NEURAL_KINDS_BY_COMMAND.get(str(context.command.name), ()))

    def is_allowed(kind: str) -> bool:
        return kind in other_kinds or issubclass(kind_named(kind), LexicalScorer)

    name = re.sub("[-_]", "", text.lower())
    for kind in KINDS:
        if kind.lower() == name and is_allowed(kind):
            return kind
    allowed = ", ".join(filter(is_allowed, KINDS)).lower()
    raise click.BadParameter(f"expected one of {allowed}; got {text!r}. For others, use --scorer.")


def _parse_b(context: click.Context, parameter: click.Parameter, text: str | None) -> Any:
    """One number for all fields, or one for each."""
    if not text:
        return text
    with contextlib.suppress(ValueError):
        return float(text)
    return parse_field_numbers(context, parameter, text)


def _parse_hybrid_weights(context: click.Context, parameter: click.Parameter, text: str | None) -> list[float] | None:
    if text is None:
        return None
    try:
        lexical, dense = map(float, text.split(","))
    except ValueError:
        raise click.BadParameter(f"expected two numbers, such as 1,2; got {text!r}.") from None
    if not (0 <= lexical < math.inf and 0 <= dense < math.inf and lexical + dense > 0):
        raise click.BadParameter(f"expected finite weights from 0 up, and not both 0; got {text!r}.")
    return [lexical, dense]


def _parse_features(context: click.Context, parameter: click.Parameter, texts: tuple[str, ...]) -> dict[str, str]:
    """The source of each named feature."""
    sources = {}
    for text in texts:
        name, _, source = text.partition("=")
        if not (name and source) or name in sources or name.lstrip().startswith("{"):
            raise click.BadParameter(f"expected each name once, with its source, as in topics=model; got {text!r}.")
        sources[name] = INPUT.convert(source, parameter, context)
    return sources


_scoring = partial(option, section="Scoring")
_proximity = partial(option, section="Proximity")
_mixed = partial(option, section="Mixed scorers")
_neural = partial(option, section="Neural models")
_feature = partial(option, section="Features")

refresh_option = _scoring(
    "--refresh", is_flag=True, help="Let a saved scorer be used on an index that has changed since."
)
_bm25f_options = group(
    _scoring(
        "--scorer",
        type=INPUT,
        metavar="SOURCE",
        help="A saved scorer, a JSON file or JSON text, in place of scoring options.",
    ),
    refresh_option,
    _scoring("--weights", callback=parse_field_numbers, help="Field weights, such as title=5,body=1."),
    _scoring("--b", callback=_parse_b, help="One number, or as for weights.  [default: 0.75]"),
    _scoring(
        "--k1", type=float, help="How long repeats of a word go on raising a score. At 0, they do not.  [default: 1.5]"
    ),
    _scoring("--variant", help="lucene, robertson, atire, bm25l or bm25+.  [default: lucene]"),
    _scoring("--delta", type=float, help="For bm25l and bm25+."),
    _scoring("--piece-weight", type=float, help="What a piece of a compound counts for.  [default: 1]"),
    _scoring("--query-unit", help="What counts once in a query: a word, or each token of it.  [default: word]"),
)
model_options = group(
    _scoring(
        "--model",
        default="bm25f",
        show_default=True,
        callback=_parse_model,
        help="Or another kind, such as tfidf, query-likelihood, dot-product or proximity.",
    ),
    _bm25f_options,
    _scoring("--sublinear", is_flag=True, default=None, help="For tfidf: take 1 + ln(tf)."),
    _scoring("--mu", type=float, help="For query-likelihood: the smoothing.  [default: 1000]"),
    _proximity("--ordered", type=float, help="The weight of words in order.  [default: 0.1]"),
    _proximity("--unordered", type=float, help="That of words in a window.  [default: 0.05]"),
    _proximity("--window", type=int, help="Its size in words.  [default: 8]"),
)
_wrapper_options = group(
    _mixed(
        "--hybrid-weights",
        callback=_parse_hybrid_weights,
        help="Of the words' score and the embeddings'.  [default: 1,1]",
    ),
    _mixed("--hybrid-depth", type=click.IntRange(1), help="Search each part no deeper, which may miss a document."),
    _mixed("--neighbours-n", type=click.IntRange(1), help="How many similar documents.  [default: 10]"),
    _mixed("--neighbours-weight", type=click.FloatRange(0, 1), help="Their share of a score.  [default: 0.3]"),
)
neural_options = group(
    _neural("--embedding-model", help="A name on the Hugging Face hub, or a folder, in place of the default."),
    _neural("--cross-encoder", help="Likewise, for score --model cross-encoder, or --scorers cross-encoder."),
    _neural("--query-prompt", help="What embeddings put before a query.  [default: the model's own]"),
    _neural("--document-prompt", help="Likewise, before a document."),
    _neural("--similarity", type=click.Choice(["cosine", "dot"]), help="Of embeddings.  [default: the model's own]"),
    _neural("--truncate", is_flag=True, default=None, help="Read only the start of a long text, which is quicker."),
    _neural("--cache", help="A folder that keeps a model's results for the next command."),
    _neural("--device", help="Where a model runs, such as cpu. By default, a GPU if there is one."),
)
scorer_options = group(
    model_options,
    _mixed("--hybrid", is_flag=True, help="Add embeddings to the model. For them alone, --model embeddings."),
    _mixed("--neighbours", is_flag=True, help="Mix in the scores of similar documents."),
    _wrapper_options,
    neural_options,
    _scoring("--boost", help="A stored column of numbers, by which each document's score is multiplied."),
)
feature_options = group(
    _bm25f_options,
    _feature("--columns", callback=parse_names, help="Columns of numbers in the rows to use as features, as ctr."),
    _feature("--priors", callback=parse_names, help="Stored columns of numbers to use as features."),
    _feature(
        "--scorers",
        callback=parse_names,
        help="Scores to use as features: auto, or some of rm3, tfidf, query-likelihood, neighbours, embeddings, "
        "hybrid and cross-encoder.",
    ),
    _feature(
        "--feature",
        "named_features",
        multiple=True,
        callback=_parse_features,
        metavar="NAME=SOURCE",
        help="A column for a saved scorer, a JSON file, JSON text or a saved topic model. May be repeated.",
    ),
    _wrapper_options,
    neural_options,
)


# From options to a spec


def scorer_source(options: OptionValues, fields: list[str]) -> Source:
    """The spec that ``--scorer`` names, or else the one that the other options describe."""
    if options["scorer"] is not None:
        others = ["model", *MODEL_OPTIONS]
        for wrapper, parameters in _WRAPPER_OPTIONS.items():
            others += [wrapper, *parameters.values()]
        refuse(others, "cannot go with --scorer, which describes the whole scorer. Put it in the spec.")
        return source_of(options["scorer"])

    refuse(["refresh"], "has no effect without --scorer.")
    spec = _model_spec(options["model"], options, fields)
    if spec["kind"] in _NEURAL_MODEL_OPTIONS:
        refuse(["hybrid"], "adds embeddings to a model of words. Drop it, or change --model.")
    wrappers = [wrapper for wrapper in _WRAPPER_OPTIONS if options.get(wrapper)]
    _refuse_options_of_unused_wrappers(wrappers)
    for wrapper in wrappers:
        spec = _derived_spec(wrapper, spec, options)
    return Source(spec)


def reranker_source(options: OptionValues, fields: list[str], **params: Any) -> Source:
    """The spec of a re-ranker with the chosen features.

    A ``--scorer`` that is a BM25F becomes the re-ranker's own. Any other is a feature and the default retriever.
    """
    is_auto = options["scorers"] == ["auto"]
    names = [] if is_auto else options["scorers"] or []
    for name in names:
        if name not in (*RETRIEVERS, "cross-encoder"):
            raise click.UsageError(
                f"--scorers takes auto alone, or {', '.join(RETRIEVERS)}, cross-encoder; got {name!r}."
            )
    retriever_name = options.get("retriever")
    if retriever_name != "hybrid":
        refuse(["hybrid_depth"], "has no effect on given pairs. It is for train --retriever hybrid.")
    _refuse_options_of_unused_wrappers([*names, retriever_name])

    bm25 = _model_spec("BM25F", options, fields)
    extra_scorer = None
    if options["scorer"] is None:
        if not options["named_features"]:
            refuse(["refresh"], "has no effect without --scorer or --feature.")
        source = Source({})
    else:
        source = source_of(options["scorer"])
        if source.spec["kind"] == "BM25F":
            refuse(MODEL_OPTIONS, "cannot go with a --scorer that is a BM25F. Put it in the spec.")
            bm25 = source.spec
        else:
            extra_scorer = source.spec

    scorers = {name: _derived_spec(name, bm25, options) for name in names}
    if extra_scorer:
        scorers["scorer"] = extra_scorer
    retriever = _derived_spec(retriever_name, bm25, options) if retriever_name else extra_scorer
    spec = node("Reranker", bm25=bm25, scorers="auto" if is_auto else scorers, retriever=retriever, **params)
    return source._replace(spec=spec)


def _model_spec(kind: str, options: OptionValues, fields: list[str]) -> Spec:
    """Every model option that was given must be a parameter of this kind."""
    params = {name: options[name] for name in MODEL_OPTIONS if options.get(name) is not None}
    for name, value in params.items():
        if isinstance(value, dict):
            params[name] = _with_index_field_names(value, fields, f"--{name}")

    # Proximity wraps a BM25F, which gets the options that are not Proximity's own.
    is_proximity = kind == "Proximity"
    base_kind = "BM25F" if is_proximity else kind
    proximity_params = {name: params.pop(name) for name in _PROXIMITY_OPTIONS if is_proximity and name in params}
    for name in params:
        if name not in parameters_of(kind_named(base_kind)):
            flag = "--" + name.replace("_", "-")
            raise click.UsageError(f"{flag} does not apply to {kind}. Drop it, or change --model.")
    base = node(base_kind, **params)
    return node("Proximity", bm25=base, **proximity_params) if is_proximity else base


def _with_index_field_names(numbers: dict[str, float], fields: list[str], flag: str) -> dict[str, float]:
    """Fields match as a file's columns do. A name that matches no single field is left for the scorer to report."""
    renamed = {}
    for name, number in numbers.items():
        matches = matching_names(fields, name)
        renamed[matches[0] if len(matches) == 1 else name] = number
    if len(renamed) < len(numbers):
        raise click.UsageError(f"{flag} names a field twice, in {list(numbers)}.")
    return renamed


def _derived_spec(name: str, base: Spec, options: OptionValues) -> Spec:
    """The scorer that a name in ``--scorers`` or ``--retriever`` stands for. It wraps `base`, or shares its weights."""
    wrapper_params = {
        parameter: options[option_name]
        for parameter, option_name in _WRAPPER_OPTIONS.get(name, {}).items()
        if options.get(option_name) is not None
    }
    weights = base.get("params", {}).get("weights")
    specs = {
        "rm3": node("RM3", bm25=base),
        "tfidf": node("TfIdf", weights=weights),
        "query-likelihood": node("QueryLikelihood", weights=weights),
        "neighbours": node("Neighbours", scorer=base, **wrapper_params),
        "embeddings": node("Embeddings"),
        "hybrid": node("Hybrid", scorers=[base, node("Embeddings")], **wrapper_params),
        "cross-encoder": node("CrossEncoder"),
    }
    return specs[name]


def _refuse_options_of_unused_wrappers(used: Collection[str | None]) -> None:
    for wrapper, parameters in _WRAPPER_OPTIONS.items():
        if wrapper not in used:
            refuse(parameters.values(), f"has no effect, since no scorer here is {wrapper.title()}.")


# From a spec to a scorer


def open_index(path: str, check: bool = False) -> Any:
    """A saved index, whole or in shards."""
    if kind_of(path) == "ShardedIndex":
        return fts.distributed.open_index(path)
    return fts.Index.load(path, check=check)


def open_whole_index(path: str) -> Any:
    if kind_of(path) == "ShardedIndex":
        raise click.UsageError(
            f"{path} is in shards, and this command needs a whole index. Build one with no --workers."
        )
    return fts.Index.load(path)


def open_scorer(path: str, options: OptionValues) -> Any:
    """The scorer of a command that can run on Dask: a local one, or a `ClusterScorer`."""
    index = open_index(path)
    if not (uses_cluster(options) or isinstance(index, fts.Index)):
        raise click.UsageError(f"{path} is in shards, so it needs --workers or --scheduler.")
    if options["boost"]:
        options = options | {"boost": stored_name(index, options["boost"], "--boost")}
    source = scorer_source(options, index.fields)

    if uses_cluster(options):
        n_workers = connect_to_cluster(options)
        run_options = {name: options[name] for name in ("n_jobs", "refresh", "cache", "device") if options[name]}
        _set_neural_models([source], index, options)
        scorer = fts.distributed.scorer(source, index, **run_options)
        return ClusterScorer(scorer, n_workers)
    # The command shows a progress bar of its own. Only a neural model's encoding of the documents needs another.
    progress = options["progress"] if _neural_nodes(source) else False
    return build_scorer(source, index, options | {"progress": progress})


def scorer_from_options(index: Any, options: OptionValues) -> Any:
    return build_scorer(scorer_source(options, index.fields), index, options)


def build_scorer(source: Source, index: Any, options: OptionValues) -> Any:
    _set_neural_models([source], index, options)
    return _make(source, index, options)


def build_reranker(source: Source, index: Any, options: OptionValues) -> Any:
    """The re-ranker of `reranker_source`, with the features that ``--feature`` names. Each has a source of its own."""
    paths = options["named_features"]
    sources = {name: source_of(path) for name, path in paths.items() if not _is_topic_model(path)}
    _set_neural_models([source, *sources.values()], index, options)
    reranker = _make(source, index, options)
    if not paths:
        return reranker
    scorers = reranker.params["scorers"]
    for name, path in paths.items():
        if name in scorers:
            raise click.UsageError(f"--scorers makes a feature {name!r} too. Give --feature another name.")
        scorers[name] = _make(sources[name], index, options) if name in sources else fts.PLSA.load(path)
    return reranker.replace(scorers=scorers)


def _is_topic_model(source: str) -> bool:
    return not source.lstrip().startswith("{") and kind_of(source) == "PLSA"


def _make(source: Source, index: Any, options: OptionValues) -> Any:
    run_options = {name: options.get(name) for name in RUN_OPTIONS}
    return source.make(index, None, options.get("refresh", False), **run_options)


def _set_neural_models(sources: list[Source], index: Any, options: OptionValues) -> None:
    """Write the models that the options name into the specs, and check that the command line can build all of them."""
    for source in sources:
        unrecorded = [part.get("params", {}).get("name") for part in nodes_in(source.spec) if part["kind"] == GIVEN]
        if unrecorded:
            raise ValueError(
                f"{source.path or 'The spec'} was saved in Python, and does not record how to make its scorers "
                f"{unrecorded}. Load it there, or save it with models that have a name or a folder."
            )
    neural_nodes = [part for source in sources for part in _neural_nodes(source)]
    for kind, option_name in _NEURAL_MODEL_OPTIONS.items():
        if not any(part["kind"] == kind for part in neural_nodes):
            refuse([option_name], f"has no effect, since no scorer here is {kind}.")
    if not neural_nodes:
        refuse(["truncate", "cache", "device"], "has no effect, since no scorer here runs a model.")
    if not any(part["kind"] == "Embeddings" for part in neural_nodes):
        refuse(["query_prompt", "document_prompt", "similarity"], "has no effect, since no scorer here is Embeddings.")

    for part in neural_nodes:
        params = part.setdefault("params", {})
        reads_all_fields = not params.keys() & {"fields", "vectors", "index"}
        if reads_all_fields and not set(index.fields) <= set(index.stored):
            to_store = ",".join(map(str, dict.fromkeys([*index.stored, *index.fields])))
            raise ValueError(
                f"A model reads the documents' text, which the index does not store. Build it with --store {to_store}."
            )
        model = options.get(_NEURAL_MODEL_OPTIONS[part["kind"]])
        if model:
            params["model"] = model
        if "worked_out" in params:
            refuse(_NEURAL_SETTINGS[part["kind"]], "cannot change a saved scorer. Drop it, or make the scorer anew.")
        _set_neural_settings(params, {name: options.get(name) for name in _NEURAL_SETTINGS[part["kind"]]})


def _set_neural_settings(params: Spec, settings: OptionValues) -> None:
    given = {name: value for name, value in settings.items() if value is not None}
    prompts = {role: given.pop(f"{role}_prompt") for role in ("query", "document") if f"{role}_prompt" in given}
    if prompts:
        in_spec = params.get("prompts")
        params["prompts"] = in_spec | prompts if isinstance(in_spec, dict) else prompts
    params |= given


def _neural_nodes(source: Source) -> list[Spec]:
    return [part for part in nodes_in(source.spec) if part["kind"] in _NEURAL_MODEL_OPTIONS]


class ClusterScorer:
    """A distributed scorer that takes and gives pandas frames, so that the commands can use it as a local one."""

    def __init__(self, scorer: Any, n_workers: int) -> None:
        self._scorer = scorer
        self._n_workers = n_workers
        self.index = scorer.index
        self.ids = scorer.ids

    def score(self, pairs: pd.DataFrame, **options: Any) -> pd.Series:
        return self._scorer.score(self._partitioned(pairs), **options).compute()

    def search(self, queries: pd.DataFrame, k: int, **options: Any) -> pd.DataFrame:
        return self._scorer.search(self._partitioned(queries), k, **options).compute()

    def count(self, queries: pd.DataFrame, **options: Any) -> pd.DataFrame:
        return self._scorer.count(self._partitioned(queries), **options).compute()

    def are_indexed(self, ids: pd.Series) -> Array:
        return self._scorer.are_indexed(ids)

    def _partitioned(self, frame: pd.DataFrame) -> Any:
        return import_extra("dask.dataframe", "dask").from_pandas(frame, npartitions=self._n_workers, sort=False)
