"""The options that describe a scorer."""

import math
import re

import click

from fts_batch._kinds import KINDS
from fts_batch.cli import _options
from fts_batch.cli._guards import INPUT
from fts_batch.cli._help import under
from fts_batch.scoring import LexicalScorer, kind_named

_ALIASES = {"bm25": "BM25F", "ql": "QueryLikelihood"}
# The kinds, beside the lexical ones and Proximity, that --model may name in each command.
_NEURAL_MODELS = {"score": ("Embeddings", "CrossEncoder"), "search": ("Embeddings",)}


def _model(context: click.Context, parameter: click.Parameter, text: str) -> str:
    name, others = re.sub("[-_]", "", text.lower()), ("Proximity", *_NEURAL_MODELS.get(str(context.command.name), ()))
    kind = (_ALIASES | {kind.lower(): kind for kind in KINDS}).get(name)
    if kind is None or not (kind in others or issubclass(kind_named(kind), LexicalScorer)):
        known = [kind for kind in KINDS if kind in others or issubclass(kind_named(kind), LexicalScorer)]
        raise click.BadParameter(f"expected one of {', '.join(known).lower()}; got {text!r}. For others, use --scorer.")
    return kind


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


neural = _options.group(
    under("Neural models")(
        "--embedding-model", help="A name on the Hugging Face hub, or a folder, in place of the default."
    ),
    under("Neural models")(
        "--cross-encoder", help="Likewise, for score --model cross-encoder, or --scorers cross-encoder."
    ),
    under("Neural models")("--cache", help="A folder that keeps a model's results for the next command."),
    under("Neural models")("--device", help="Where a model runs, such as cpu. By default, a GPU if there is one."),
)
mixing = _options.group(
    under("Mixed scorers")(
        "--hybrid-weights", callback=_two_weights, help="Of the words' score and the embeddings'.  [default: 1,1]"
    ),
    under("Mixed scorers")(
        "--hybrid-depth", type=click.IntRange(1), help="A search's candidates from each.  [default: 200]"
    ),
    under("Mixed scorers")("--neighbours-n", type=click.IntRange(1), help="How many similar documents.  [default: 10]"),
    under("Mixed scorers")(
        "--neighbours-weight", type=click.FloatRange(0, 1), help="Their share of a score.  [default: 0.3]"
    ),
)
refresh = under("Scoring")(
    "--refresh", is_flag=True, help="Let a saved scorer be used on an index that has changed since."
)
bm25f = _options.group(
    under("Scoring")(
        "--scorer",
        type=INPUT,
        metavar="SOURCE",
        help="A saved scorer, a JSON file or JSON text, in place of scoring options.",
    ),
    refresh,
    under("Scoring")("--weights", callback=_options.by_field, help="Field weights, such as title=5,body=1."),
    under("Scoring")("--b", callback=_options.by_field, help="One number, or as for weights.  [default: 0.75]"),
    under("Scoring")("--k1", type=float, help="[default: 1.5]"),
    under("Scoring")("--variant", help="lucene, robertson, atire, bm25l or bm25+.  [default: lucene]"),
    under("Scoring")("--delta", type=float, help="For bm25l and bm25+."),
    under("Scoring")("--piece-weight", type=float, help="What a piece of a compound counts for.  [default: 1]"),
)
model = _options.group(
    under("Scoring")(
        "--model",
        default="bm25f",
        show_default=True,
        callback=_model,
        help="Or another kind, such as tfidf, query-likelihood, dot-product or proximity.",
    ),
    bm25f,
    under("Scoring")("--sublinear", is_flag=True, default=None, help="For tfidf: take 1 + ln(tf)."),
    under("Scoring")("--mu", type=float, help="For query-likelihood: the smoothing.  [default: 1000]"),
    under("Scoring")("--ordered", type=float, help="For proximity: the weight of words in order.  [default: 0.1]"),
    under("Scoring")("--unordered", type=float, help="For proximity: that of words in a window.  [default: 0.05]"),
    under("Scoring")("--window", type=int, help="For proximity: its size in words.  [default: 8]"),
)
scoring = _options.group(
    under("Columns")("--query", help="The column of query text.  [default: query]"),
    model,
    under("Mixed scorers")(
        "--hybrid", is_flag=True, help="Add embeddings to the model. For them alone, --model embeddings."
    ),
    under("Mixed scorers")("--neighbours", is_flag=True, help="Mix in the scores of similar documents."),
    mixing,
    neural,
    under("Scoring")("--boost", help="A stored column of numbers, by which each document's score is multiplied."),
    under("Scoring")("--spell", is_flag=True, help="Correct unknown query words, and report the changes."),
)
features = _options.group(
    bm25f,
    under("Features")(
        "--columns", callback=_options.name_list, help="Columns of numbers in the rows to use as features, as ctr."
    ),
    under("Features")("--priors", callback=_options.name_list, help="Stored columns of numbers to use as features."),
    under("Features")(
        "--scorers",
        callback=_options.name_list,
        help="Scores to use as features: auto, or some of rm3, tfidf, query-likelihood, neighbours, embeddings, "
        "hybrid and cross-encoder.",
    ),
    mixing,
    neural,
    _options.reading,
)
