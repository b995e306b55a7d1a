"""Pictures of topic models and click models. These need the ``plot`` extra."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from fts_batch._runtime import import_extra, type_name, whole_number

if TYPE_CHECKING:
    from fts_batch.topics import PLSA

__all__ = ["convergence", "examination", "top_words"]

_COLUMNS = 5
_LONGEST_LABEL = 24
_MOST_PANELS = 200


def top_words(
    model: "PLSA", n: int = 10, *, topics: Sequence[int] | None = None, terms: Any = None, distinctive: float = 0.0
) -> Any:
    """A matplotlib figure with a bar chart of the `n` top words for each topic, or for those in `topics`."""
    words = model.top_words(n, terms=terms, distinctive=distinctive).groupby("topic")
    shown = list(range(len(words))) if topics is None else [whole_number("topics", topic, 0) for topic in topics]
    if not 0 < len(shown) <= _MOST_PANELS or max(shown) >= len(words):
        raise ValueError(f"topics must list 1 to {_MOST_PANELS} of the model's topics, 0 to {len(words) - 1}.")
    n_columns = min(len(shown), _COLUMNS)
    n_rows = math.ceil(len(shown) / n_columns)
    figure = _figure(2.7 * n_columns, (0.9 + 0.2 * words.size().max()) * n_rows)
    for place, topic in enumerate(shown, 1):
        axes, of_topic = figure.add_subplot(n_rows, n_columns, place), words.get_group(topic)
        axes.barh(-of_topic["rank"], of_topic.probability)
        labels = [str(term)[:_LONGEST_LABEL] for term in of_topic.term]
        axes.set_yticks(-of_topic["rank"], labels, parse_math=False)
        axes.set_title(f"Topic {topic} ({model.topic_weights_[topic]:.0%})", loc="left")
        axes.tick_params(axis="y", length=0)
        axes.locator_params(axis="x", nbins=3)
        axes.spines[["top", "right"]].set_visible(False)
    figure.supxlabel("P(word | topic)")
    return figure


def convergence(model: "PLSA") -> Any:
    """A matplotlib figure of the log-likelihood after each iteration, with a line for each beta."""
    model.get_feature_names_out()  # Raises scikit-learn's error if the model is not fitted.
    figure = _figure(6.5, 3.8)
    axes = figure.add_subplot()
    for beta, stage in model.history_.groupby("beta", sort=False):
        axes.plot(stage.iteration, stage.log_likelihood, marker=".", markersize=4, label=f"beta = {beta:g}")
    outcome = "Converged" if model.converged_ else "Not converged"
    axes.set(xlabel="iteration", ylabel="log-likelihood", title=f"{outcome} after {model.n_iter_} iterations")
    axes.locator_params(axis="x", integer=True)
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False)
    return figure


def examination(model: Any) -> Any:
    """A matplotlib figure of how often each position is looked at, from the result of `click_model`."""
    if not hasattr(model, "examination"):
        raise TypeError(f"model must be the result of click_model; got {type_name(model)}.")
    figure = _figure(6.5, 3.8)
    axes = figure.add_subplot()
    axes.plot(model.examination.index, model.examination, marker="o")
    axes.set(xlabel="position", ylabel="examination, where the first has 1", ylim=(0, None))
    axes.locator_params(axis="x", integer=True)
    axes.spines[["top", "right"]].set_visible(False)
    return figure


def _figure(width: float, height: float) -> Any:
    """A figure that pyplot does not keep open, so a notebook shows it once and a loop does not leak it."""
    pyplot = import_extra("matplotlib.pyplot", "plot")
    figure = pyplot.figure(figsize=(width, height), layout="constrained")
    pyplot.close(figure)
    return figure
