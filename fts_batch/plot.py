"""Pictures of topic models and click models. These need the ``plot`` extra."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from fts_batch._runtime import check_integer, import_extra, type_name

if TYPE_CHECKING:
    from fts_batch.topics import PLSA

__all__ = ["convergence", "examination", "top_words"]

_MAX_COLUMNS = 5
_MAX_PANELS = 200
_MAX_LABEL_LENGTH = 24
# Sizes, in inches.
_PANEL_WIDTH = 2.7
_PANEL_MARGIN = 0.9
_BAR_HEIGHT = 0.2
_LINE_CHART_SIZE = (6.5, 3.8)


def top_words(
    model: "PLSA", n: int = 10, *, topics: Sequence[int] | None = None, terms: Any = None, distinctive: float = 0.0
) -> Any:
    """A matplotlib figure with a bar chart of the `n` top words for each topic, or for those in `topics`."""
    words = model.top_words(n, terms=terms, distinctive=distinctive).groupby("topic")
    shown = list(range(len(words))) if topics is None else [check_integer("topics", topic, 0) for topic in topics]
    if not 0 < len(shown) <= _MAX_PANELS or max(shown) >= len(words):
        raise ValueError(f"topics must list 1 to {_MAX_PANELS} of the model's topics, 0 to {len(words) - 1}.")
    n_columns = min(len(shown), _MAX_COLUMNS)
    n_rows = math.ceil(len(shown) / n_columns)
    panel_height = _PANEL_MARGIN + _BAR_HEIGHT * words.size().max()
    figure = _figure(_PANEL_WIDTH * n_columns, panel_height * n_rows)
    names = model.state_.names
    for panel, topic in enumerate(shown, 1):
        topic_words = words.get_group(topic)
        heights = -topic_words["rank"]  # The first word goes at the top.
        labels = [str(term)[:_MAX_LABEL_LENGTH] for term in topic_words.term]
        axes = figure.add_subplot(n_rows, n_columns, panel)
        axes.barh(heights, topic_words.probability)
        axes.set_yticks(heights, labels, parse_math=False)
        name = "" if names is None else names[topic][:_MAX_LABEL_LENGTH]
        title = f"{topic}: {name}" if name else f"Topic {topic}"
        axes.set_title(f"{title} ({model.topic_weights_[topic]:.0%})", loc="left", parse_math=False)
        axes.tick_params(axis="y", length=0)
        axes.locator_params(axis="x", nbins=3)
        axes.spines[["top", "right"]].set_visible(False)
    figure.supxlabel("P(word | topic)")
    return figure


def convergence(model: "PLSA") -> Any:
    """A matplotlib figure of the log-likelihood after each iteration, with a line for each beta."""
    model.get_feature_names_out()  # Raises scikit-learn's error if the model is not fitted.
    figure, axes = _line_chart()
    for beta, stage in model.history_.groupby("beta", sort=False):
        axes.plot(stage.iteration, stage.log_likelihood, marker=".", markersize=4, label=f"beta = {beta:g}")
    outcome = "Converged" if model.converged_ else "Not converged"
    axes.set(xlabel="iteration", ylabel="log-likelihood", title=f"{outcome} after {model.n_iter_} iterations")
    axes.legend(frameon=False)
    return figure


def examination(model: Any) -> Any:
    """A matplotlib figure of how often each position is looked at, from the result of `click_model`."""
    if not hasattr(model, "examination"):
        raise TypeError(f"model must be the result of click_model; got {type_name(model)}.")
    figure, axes = _line_chart()
    axes.plot(model.examination.index, model.examination, marker="o")
    axes.set(xlabel="position", ylabel="examination, where the first has 1", ylim=(0, None))
    return figure


def _line_chart() -> tuple[Any, Any]:
    """A figure and its axes, for a line over whole numbers."""
    figure = _figure(*_LINE_CHART_SIZE)
    axes = figure.add_subplot()
    axes.locator_params(axis="x", integer=True)
    axes.spines[["top", "right"]].set_visible(False)
    return figure, axes


def _figure(width: float, height: float) -> Any:
    """A figure that pyplot does not keep open, so a notebook shows it once and a loop does not leak it."""
    pyplot = import_extra("matplotlib.pyplot", "plot")
    figure = pyplot.figure(figsize=(width, height), layout="constrained")
    pyplot.close(figure)
    return figure
