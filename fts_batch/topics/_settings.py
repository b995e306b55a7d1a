"""A model's parameters, checked and in the form that a fit uses."""

from typing import Any, NamedTuple

import numpy as np
from sklearn.utils import check_random_state

from fts_batch._runtime import float_type, machine_count, number, one_of, whole_number
from fts_batch.topics._em import PLAIN_ITERATIONS, Schedule
from fts_batch.topics._steps import SOLVERS
from fts_batch.topics._vocabulary import TermFilter

_MOST_STARTS = 1e6


class FitSettings(NamedTuple):
    schedule: Schedule
    chooses_beta: bool
    starts_from_samples: bool
    dtype: np.dtype[Any]
    term_filter: TermFilter
    split_seed: int
    start_seeds: list[int]
    n_jobs: int | None
    progress: bool | None

    @property
    def n_topics(self) -> int:
        return self.schedule.n_topics


def fit_settings(model: Any, is_warm: bool) -> FitSettings:
    """The settings of a `PLSA`. A warm fit has one start."""
    n_topics, max_iter = machine_count("n_topics", model.n_topics), machine_count("max_iter", model.max_iter)
    chooses_beta = model.beta == "auto"
    beta = 1.0 if chooses_beta else number('beta, unless "auto",', model.beta, 0.01, 1)
    n_plain = min(PLAIN_ITERATIONS, max_iter // 2)
    schedule = Schedule(
        n_topics, max_iter, number("tol", model.tol), beta, n_plain, one_of("solver", model.solver, tuple(SOLVERS))
    )
    dtype, term_filter = float_type(model.dtype), TermFilter(model.stopwords, model.min_df, model.max_df)
    n_starts = int(number("n_init", whole_number("n_init", model.n_init), 1, _MOST_STARTS))
    split_seed, *seeds = check_random_state(model.random_state).randint(2**31, size=2 if is_warm else n_starts + 1)
    from_samples = one_of("start", model.start, ("random", "sample")) == "sample" and not is_warm
    return FitSettings(
        schedule, chooses_beta, from_samples, dtype, term_filter, split_seed, seeds, model.n_jobs, model.progress
    )
