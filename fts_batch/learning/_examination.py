"""How often each position is looked at, from the pairs that were shown at several.

Whatever a pair's relevance, its clicks should fall on its positions in proportion to impressions times examination.
So the likelihood of where they fell has no relevance in it. That is why pairs with few impressions do not bias it, as
they do a joint fit, and why Newton's method ends in a few steps.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse
from threadpoolctl import threadpool_limits

from fts_batch._arrays import Rows, csr, offsets_of
from fts_batch._runtime import Array, brief, warn
from fts_batch._tables import factors

_MOST_POSITIONS, _MOST_STEPS = 2000, 50
# A warning comes if one of the first positions has a larger standard error, in its logarithm.
_FIRST_POSITIONS, _LARGEST_ERROR = 5, 0.3
_REMEDY = "Pass examination= (--examination), as measured where some results were shuffled."


class Showings(NamedTuple):
    """The distinct triples of query, document and position, sorted by `pairs`. `places` number the positions."""

    pairs: Array
    places: Array
    clicks: Array
    impressions: Array


def fitted_examination(shown: Showings, positions: Array) -> Array:
    if (n_places := len(positions)) > _MOST_POSITIONS:
        raise ValueError(
            f"The log has {n_places:,} different positions, and {_MOST_POSITIONS:,} is the most. Drop the deepest rows."
        )
    sizes, totals = np.bincount(shown.pairs), np.bincount(shown.pairs, shown.clicks)
    if not (tells := (sizes > 1) & (totals > 0)).any():
        raise ValueError(
            "No clicked document was shown at two positions for one query, so the log cannot tell position from "
            f"relevance. Check that query= names the queries' text. If the ranking never varies: {_REMEDY}"
        )
    kept, totals = tells[shown.pairs], totals[tells]
    impressions = csr(Rows(offsets_of(sizes[tells]), shown.places[kept], shown.impressions[kept]), n_places)
    clicks, by_place = np.bincount(shown.places[kept], shown.clicks[kept], n_places), impressions.T.tocsr()
    # A position with few clicks leans on its neighbours, which are more alike further down.
    differences = np.diff(np.eye(n_places), axis=0) * np.sqrt(np.arange(1, n_places))[:, None]

    def loss(logs: Array) -> float:
        with np.errstate(all="ignore"):
            return totals @ np.log(impressions @ np.exp(logs)) - clicks @ logs + logs @ smoothing @ logs / 2

    with threadpool_limits(1):  # BLAS would give other bits on other threads.
        logs, smoothing = np.zeros(n_places), differences.T @ differences
        for _ in range(_MOST_STEPS):
            exposures = impressions @ (examination := np.exp(logs))
            expected = examination * (by_place @ (totals / exposures))
            together = (by_place @ (sparse.diags_array(totals / exposures**2) @ impressions)).toarray()
            information = np.diag(expected) - together * np.outer(examination, examination)
            gradient = (expected - clicks + smoothing @ logs)[1:]
            step = np.append(0, np.linalg.solve((information + smoothing)[1:, 1:], gradient))
            if gradient @ step[1:] < 1e-6:
                break
            current = loss(logs)
            while not loss(logs - step) <= current:
                step /= 2
            logs = logs - step
        variances = np.diag(np.linalg.inv((information + 1e-6 * smoothing)[1:, 1:]))[: _FIRST_POSITIONS - 1]
    if (is_unsure := variances > _LARGEST_ERROR**2).any():
        warn(
            "Too few clicked documents were shown at several positions to tell how often position "
            f"{positions[1 + is_unsure.argmax()]} is examined, so some bias will remain. {_REMEDY}"
        )
    return np.exp(logs)


def given_examination(given: Any, positions: Array) -> Array:
    """A list starts at position 1, or at 0 if the log does."""
    if not isinstance(given, pd.Series | Mapping | list | tuple | np.ndarray):
        raise TypeError(f"examination must be a Series or dict by position, or a list; got {brief(given)}.")
    values = pd.Series(given)
    if not isinstance(given, pd.Series | Mapping):
        values = values.set_axis(np.arange(len(values)) + min(positions[0], 1))
    chances = pd.Series(factors(values, "examination"), values.index).groupby(level=0).first().reindex(positions)
    if not (is_given := chances > 0).all():
        raise ValueError(
            f"examination has no value above 0 for position {is_given.idxmin()}. It needs one for each of the "
            f"log's positions, which run from {positions[0]} to {positions[-1]}."
        )
    return chances.to_numpy() / chances.iloc[0]
