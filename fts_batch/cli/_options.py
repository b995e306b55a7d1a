"""Options that several commands share, and how they become the library's arguments."""

import functools
import inspect
import math
import re
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

import fts_batch as fts
from fts_batch.io import ReadOptions, matching_names

Command = Callable[..., Any]

_MODELS = {
    "bm25f": "BM25F",
    "bm25": "BM25F",
    "tfidf": "TfIdf",
    "querylikelihood": "QueryLikelihood",
    "ql": "QueryLikelihood",
    "proximity": "Proximity",
}
_NEURAL_MODELS = {
    "score": {"embeddings": "Embeddings", "cross-encoder": "CrossEncoder"},
    "search": {"embeddings": "Embeddings"},
}
_STDIN_FORMATS = ("csv", "tsv", "jsonl", "json", "parquet", "feather")
# The parameters that name a table to read.
_TABLES = ("docs", "pairs", "queries", "rows", "run", "baseline", "qrels", "left", "right")
_PROXIMITY = ("ordered", "unordered", "window")
MODEL_OPTIONS = ("weights", "b", "k1", "variant", "delta", "piece_weight", "sublinear", "mu", *_PROXIMITY)


def _group(*options: Callable[[Command], Command]) -> Callable[[Command], Command]:
    def decorate(command: Command) -> Command:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


def _by_field(context: click.Context, parameter: click.Parameter, text: str | None) -> Any:
    """``0.5`` as a number, or ``title=5,body=1`` as a map."""
    try:
        if text is None or ("=" not in text and parameter.name == "b"):
            return text and float(text)
        return {field.strip(): float(value) for field, value in (item.rsplit("=", 1) for item in text.split(","))}
    except ValueError:
        raise click.BadParameter(f"expected numbers by field, such as title=0.5,body=1; got {text!r}.") from None


def _two_weights(context: click.Context, parameter: click.Parameter, text: str | None) -> list[float] | None:
    if text is None:
        return None
    try:
        words, meaning = map(float, text.split(","))
    except ValueError:
        raise click.BadParameter(f"expected two numbers, such as 1,2; got {text!r}.") from None
    if not (0 <= words < math.inf and 0 <= meaning < math.inf and words + meaning):
        raise click.BadParameter(f"expected finite weights from 0 up, and not both 0; got {text!r}.")
    return [words, meaning]


def _model(context: click.Context, parameter: click.Parameter, text: str) -> str:
    neural = _NEURAL_MODELS.get(str(context.command.name), {})
    models = _MODELS | {name.replace("-", ""): kind for name, kind in neural.items()}
    if (model := models.get(re.sub("[-_]", "", text.lower()))) is None:
        names = ", ".join(["bm25f", "tfidf", "query-likelihood", *neural])
        raise click.BadParameter(f"expected {names} or proximity; got {text!r}.")
    return model


def model_arguments(model: str, options: dict[str, Any], fields: Sequence[str]) -> dict[str, Any]:
    """The scoring options that were given, all of which must be the model's. Fields match as columns do."""
    given = {name: value for name, value in options.items() if value is not None}
    for name, value in given.items():
        if isinstance(value, dict):
            matches = {key: matching_names([own for own in fields if isinstance(own, str)], key) for key in value}
            given[name] = {own[0] if len(own) == 1 else key: value[key] for key, own in matches.items()}
            if len(given[name]) < len(value):
                raise click.UsageError(f"--{name} names a field twice, in {list(value)}.")
    known = [*inspect.signature(fts.BM25F).parameters] if model == "Proximity" else []
    known += inspect.signature(getattr(fts, model)).parameters
    if foreign := [name for name in given if name not in known]:
        raise click.UsageError(
            f"--{foreign[0].replace('_', '-')} does not apply to {model}. Drop it, or change --model."
        )
    return given


def new_scorer(library: Any, model: str, index: Any, **given: Any) -> Any:
    """A scorer of `library`, which is the package or its Dask part, from what `model_arguments` gave."""
    if model != "Proximity":
        return getattr(library, model)(index, **given)
    own = {name: given.pop(name) for name in _PROXIMITY if name in given}
    return library.Proximity(library.BM25F(index, **given), **own)


def _stop_list(context: click.Context, parameter: click.Parameter, text: str | None) -> Any:
    if text in (None, "english", "none"):
        return text if text == "english" else None
    try:
        return Path(str(text)).read_text("utf-8-sig").split()
    except (OSError, UnicodeError) as error:
        raise click.BadParameter(f"expected english, none, or a UTF-8 file of words; {error}.") from None


def stopwords(default: str) -> Callable[[Command], Command]:
    return click.option(
        "--stopwords",
        default=default,
        show_default=True,
        callback=_stop_list,
        help="english, none, or a file of words.",
    )


def name_list(context: click.Context, parameter: click.Parameter, text: str | None) -> list[str] | None:
    return [name.strip() for name in text.split(",")] if text else None


def names_or_all(context: click.Context, parameter: click.Parameter, text: str | None) -> list[str] | bool:
    return text == "all" or name_list(context, parameter, text) or []


def names_or_weights(context: click.Context, parameter: click.Parameter, text: str) -> Any:
    return (_by_field if "=" in text else name_list)(context, parameter, text)


def typed(names: Iterable[str]) -> list[click.Parameter]:
    """Those of the running command's options that the user typed."""
    context = click.get_current_context()
    named = (option for option in context.command.params if option.name in names)
    return [own for own in named if context.get_parameter_source(str(own.name)) is ParameterSource.COMMANDLINE]


def refuse(names: Iterable[str], reason: str) -> None:
    """An option that would have no effect is an error."""
    for option in typed(names):
        raise click.UsageError(f"{option.opts[0]} {reason}")


def arguments_of(scorer: str, options: dict[str, Any], is_used: bool) -> dict[str, Any]:
    """Takes the options of ``hybrid`` or ``neighbours`` out of a command's, under their names in Python."""
    names = [name for name in options if name.startswith(f"{scorer}_")]
    refuse([] if is_used else names, f"has no effect, since no scorer here is {scorer.title()}.")
    return {name.partition("_")[2]: value for name in names if (value := options.pop(name)) is not None}


def _n_piped(given: Any) -> int:
    return given.count("-") if isinstance(given, tuple) else given == "-"


def _reading(*header_flags: str) -> Callable[[Command], Command]:
    """The options of every command that reads a table. It gets them as one argument, `reading`."""

    def decorate(command: Command) -> Command:
        @click.option("--encoding", default="utf-8", show_default=True, help="Of text files, such as cp1252.")
        @click.option("--no-quotes", is_flag=True, help="Quotation marks in CSV or TSV are text.")
        @click.option(*header_flags, "header", callback=name_list, help="For a table with no header, as docno,text.")
        @click.option("--sheet", help="Of an xlsx file. By default, the one that has the columns.")
        @click.option("--format", "kind", type=click.Choice(_STDIN_FORMATS), help="Of standard input, which - names.")
        @functools.wraps(command)
        def gathered(encoding: str, no_quotes: bool, header: Any, sheet: Any, kind: Any, **rest: Any) -> Any:
            if (n_piped := sum(map(_n_piped, map(rest.get, _TABLES)))) > 1:
                raise click.UsageError("Standard input can be read only once. Give a file for the other table.")
            if not n_piped:
                refuse(["kind"], "describes standard input, which - names. A file's format goes by its extension.")
            return command(reading=ReadOptions(encoding, not no_quotes, header, sheet, stdin_format=kind), **rest)

        return gathered

    return decorate


neural = _group(
    click.option("--embedding-model", help="A name on the Hugging Face hub, or a folder, in place of the default."),
    click.option("--cross-encoder", help="Likewise, for score --model cross-encoder, or --scorers cross-encoder."),
    click.option("--cache", help="A folder that keeps a model's results for the next command."),
    click.option("--device", help="Where a model runs, such as cpu. By default, a GPU if there is one."),
)
mixing = _group(
    click.option(
        "--hybrid-weights", callback=_two_weights, help="Of the words' score and the embeddings'.  [default: 1,1]"
    ),
    click.option("--hybrid-depth", type=click.IntRange(1), help="A search's candidates from each.  [default: 200]"),
    click.option("--neighbours-n", type=click.IntRange(1), help="How many similar documents.  [default: 10]"),
    click.option("--neighbours-weight", type=click.FloatRange(0, 1), help="Their share of a score.  [default: 0.3]"),
)
reading = _reading("--columns", "--names")
# Where --columns has its meaning in Python: the numbers to learn from.
reading_with_features = _group(
    click.option("--columns", callback=name_list, help="Columns of numbers in the rows to use as features, as ctr."),
    click.option("--priors", callback=name_list, help="Stored columns of numbers to use as features."),
    click.option(
        "--scorers",
        callback=name_list,
        help="Scores to use as features: rm3, tfidf, query-likelihood, neighbours, embeddings, hybrid, cross-encoder.",
    ),
    mixing,
    neural,
    _reading("--names"),
)
pair_columns = _group(
    click.option("--query", help="The column of query text.  [default: query]"),
    click.option("--doc", help="The column of document ids. By default, named as in the index."),
)
qid = click.option("--qid", help="The column of query ids.  [default: qid]")
label = click.option("--label", default="label", show_default=True, help="The rows' column of labels, with no QRELS.")
seed = click.option("--seed", "random_state", type=click.IntRange(0), default=42, show_default=True)
fetch = click.option("--fetch", callback=names_or_all, help="Stored columns to add, such as title,url, or all.")
out = click.option(
    "--out", "-o", help="A .parquet, .feather, .csv, .tsv, .jsonl, .json or .trec file. By default, standard output."
)
progress = click.option("--progress/--no-progress", default=None, help="By default, shown for long work on a terminal.")
running = _group(
    click.option("--jobs", "-j", "n_jobs", type=click.IntRange(1), help="Threads. By default, all cores."),
    progress,
)
analyzer = _group(
    click.option("--split/--no-split", "split_compounds", default=True, help="Split CamelCase and under_scores."),
    click.option("--connectors", default="", help="Punctuation that stays inside words, such as ':-./@'."),
    click.option("--split-connectors", is_flag=True, help="Also index the parts between connectors."),
    stopwords("none"),
    click.option("--stemmer", help="A Snowball language, such as english."),
    click.option("--fold-accents/--keep-accents", default=True, help="Take off accents and optional vowel marks."),
    click.option("--ngrams", type=int, help="Index runs of this many characters, such as 4, in place of words."),
    click.option("--strip-html", is_flag=True, help="Drop tags, scripts and styles, and decode entities."),
    click.option("--min-length", default=1, show_default=True, help="Leave out shorter words."),
    click.option("--numbers/--no-numbers", default=True, help="Keep words that have no letter."),
    click.option("--pretokenized", is_flag=True, help="Only split on white space."),
)
bm25f = _group(
    click.option("--weights", callback=_by_field, help="Field weights, such as title=5,body=1."),
    click.option("--b", callback=_by_field, help="One number, or as for weights.  [default: 0.75]"),
    click.option("--k1", type=float, help="[default: 1.5]"),
    click.option("--variant", help="lucene, robertson, atire, bm25l or bm25+.  [default: lucene]"),
    click.option("--delta", type=float, help="For bm25l and bm25+."),
    click.option("--piece-weight", type=float, help="What a piece of a compound counts for.  [default: 1]"),
)
model = _group(
    click.option(
        "--model", default="bm25f", show_default=True, callback=_model, help="Or tfidf, query-likelihood, proximity."
    ),
    bm25f,
    click.option("--sublinear", is_flag=True, default=None, help="For tfidf: take 1 + ln(tf)."),
    click.option("--mu", type=float, help="For query-likelihood: the smoothing.  [default: 1000]"),
    click.option("--ordered", type=float, help="For proximity: the weight of words in order.  [default: 0.1]"),
    click.option("--unordered", type=float, help="For proximity: that of words in a window.  [default: 0.05]"),
    click.option("--window", type=int, help="For proximity: its size in words.  [default: 8]"),
)
stretch = _group(
    click.option("--words", type=click.IntRange(1), default=30, show_default=True, help="In a highlight."),
    click.option("--tags", nargs=2, default=("<b>", "</b>"), show_default=True, help="Before and after a match."),
)
scoring = _group(
    click.option("--query", help="The column of query text.  [default: query]"),
    model,
    click.option("--hybrid", is_flag=True, help="Add embeddings to the model. For them alone, --model embeddings."),
    click.option("--neighbours", is_flag=True, help="Mix in the scores of similar documents."),
    mixing,
    neural,
    click.option("--boost", help="A stored column of numbers, by which each document's score is multiplied."),
    click.option("--spell", is_flag=True, help="Correct unknown query words, and report the changes."),
)
cluster = _group(
    click.option(
        "--scheduler", metavar="ADDRESS", help="Run on this Dask cluster, whose workers share the index's folder."
    ),
    click.option("--workers", type=click.IntRange(1), help="Run on this many local Dask workers."),
)
