"""Matching that learns from labelled pairs: a logistic regression over the best candidates of `match`."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.optimize import minimize_scalar
from scipy.special import expit

from fts_batch._arrays import best_of, find_indices, pair_keys, ranks, row_numbers, sorted_unique, split_keys
from fts_batch._runtime import Array, Immutable, check_flag, check_integer, check_number, short_repr, thread_count, warn
from fts_batch._storage import PathLike, SavedFolder, StorageOptions, load, path_of, save
from fts_batch._tables import (
    ColumnError,
    ColumnSelection,
    accepts_tables,
    column,
    column_names,
    decoded,
    frame_without_views,
    row_label,
)
from fts_batch.index import field_names
from fts_batch.matching._features import (
    LEFT_MARGIN,
    N_COSINE_FEATURES,
    RIGHT_MARGIN,
    TEXT,
    Candidates,
    column_kind,
    margins,
    name_features,
    pair_features,
)
from fts_batch.matching._join import Join, On, as_cosines
from fts_batch.matching._match import check_one_to_one, greedy_assignment, match_table, top_matches
from fts_batch.scoring import by_field

# The kind that a saved matcher's manifest names.
MATCHER = "Matcher"

# This is under 0.5, since a pair that has beaten its rivals is right more often than its probability alone says.
_DEFAULT_MIN_SCORE = 0.25
# scikit-learn's C: the inverse of the strength of the L2 penalty.
_INVERSE_PENALTY = 1
# The cosine features are scaled up by this, and so are penalised less. With few labels, the model stays near `match`.
_COSINE_FEATURE_SCALE = 3
# A floor on a feature's standard deviation, so that standardising does not inflate one that is nearly constant.
_MIN_STD = 0.05
# The weights of two kinds of made-up example, where a label has 1. `_without_partners` describes them.
_UNRIVALLED_WEIGHT = 0.5
_STRANGER_WEIGHT = 0.5
# The share of rows with a partner is estimated as if the table had this many more rows with one, and as many without.
_PSEUDO_ROWS = 2.5
# That estimate changes a pair's odds by at most this factor, so that a rare but plain match is still found.
_MAX_PRIOR_ODDS = 10
_MIN_EXAMPLES_PER_CLASS = 3
_LABEL_VALUES = dict.fromkeys(["1", "1.0", "true", "yes", "y"], 1) | dict.fromkeys(["0", "0.0", "false", "no", "n"], 0)


class Matcher(Immutable):
    """Learns which rows of two tables are the same thing, from a hundred or two labelled pairs.

    Parameters
    ----------
    on : str, list or dict
        The text columns by which `match` finds the candidates.
    compare : str or list of str, optional
        More columns of text, numbers or dates, which help to judge them. They may have missing values.
    k : int
        The number of candidates for each left row. No other pair can be a match.
    within, n_jobs, progress
        As for `match`.
    """

    def __init__(
        self,
        on: On,
        *,
        compare: ColumnSelection = None,
        k: int = 10,
        within: ColumnSelection = None,
        n_jobs: int | None = None,
        progress: bool | None = None,
    ) -> None:
        weights = on if isinstance(on, Mapping) else None
        fields = field_names(list(weights) if weights else on, "on")
        self.on = by_field("on", weights, fields, 1.0)
        if compare is True or within is True:
            raise TypeError('compare and within must name their columns, as in ["price"].')
        self.compare = [name for name in column_names(compare, (), "compare") if name not in self.on]
        self.k = check_integer("k", k)
        self.within = column_names(within, (), "within")
        thread_count(n_jobs)
        self.n_jobs = n_jobs
        self.progress = progress
        self._model: _LogisticModel | None = None
        self._labelled: Array = np.empty(0, np.uint64)  # The `_pair_hashes` of the pairs that `fit` was given.

    @accepts_tables
    def suggest(self, left: pd.DataFrame, right: pd.DataFrame, n: int = 50) -> pd.DataFrame:
        """Up to `n` pairs to label next: ``left``, ``right``, ``score``, and their columns side by side.

        Before `fit`, they range from likely to unlikely. After it, they are the unlabelled pairs that the model is
        least sure of.
        """
        n = check_integer("n", n)
        tables = {"left": left, "right": right}
        pairs, pair_ranks = self._candidates(tables, self._model is None or self._model.is_refined)
        if self._model is None:
            scores = pairs.cosines
            chosen = _evenly_by_score(scores, pair_ranks, n, len(left))
        else:
            scores = expit(self._logits(self._model, tables, pairs)).astype(np.float32)
            uncertain = np.argsort(np.abs(scores - 0.5), kind="stable")[: n + len(self._labelled)]
            hashes = _pair_hashes(tables, pairs.lefts[uncertain], pairs.rights[uncertain])
            chosen = uncertain[~np.isin(hashes, self._labelled)][:n]

        left_rows = self._compared_columns(left, "left").iloc[pairs.lefts[chosen]]
        right_rows = self._compared_columns(right, "right").iloc[pairs.rights[chosen]]
        columns = {
            "left": left_rows.index.to_flat_index(),
            "right": right_rows.index.to_flat_index(),
            "score": scores[chosen],
        }
        for name in self._column_names:
            columns[f"left_{name}"] = left_rows[name].array
            columns[f"right_{name}"] = right_rows[name].array
        return pd.DataFrame(columns)

    @accepts_tables
    def fit(self, left: pd.DataFrame, right: pd.DataFrame, labels: pd.DataFrame) -> "Matcher":
        """Learn afresh from `labels`: the index labels ``left`` and ``right``, and a ``label`` of 1 or 0.

        A row with no label is passed over.
        """
        tables = {"left": left, "right": right}
        kinds = [TEXT] * len(self.on) + [column_kind(tables, name) for name in self.compare]
        candidates, _ = self._candidates(tables, is_refined=True)
        labelled_keys, is_match = _read_labels(tables, labels, text_column=next(iter(self.on)))
        pairs = _with_labelled_pairs(candidates, labelled_keys, len(left))
        labelled_rows = find_indices(pair_keys(pairs.lefts, pairs.rights), labelled_keys)
        features = self._features(tables, kinds, pairs, is_refined=True)
        self._model = _fit_model(kinds, features, pairs, labelled_rows, is_match)
        self._labelled = sorted_unique(_pair_hashes(tables, *split_keys(labelled_keys)))
        return self

    @accepts_tables
    def match(
        self,
        left: pd.DataFrame,
        right: pd.DataFrame,
        *,
        k: int = 1,
        one_to_one: bool = False,
        min_score: float | None = None,
    ) -> pd.DataFrame:
        """As `fts_batch.match`, but the score is a probability, and `min_score` defaults to 0.25.

        The probability allows for how many of the left rows seem to have a partner at all.
        """
        min_score = _DEFAULT_MIN_SCORE if min_score is None else check_number("min_score", min_score, high=1)
        k = check_integer("k", k)
        check_one_to_one(one_to_one, k)
        if self._model is None:
            raise ValueError("This Matcher is not fitted. Label the pairs that suggest gives, and call fit.")
        tables = {"left": left, "right": right}
        pairs, _ = self._candidates(tables, self._model.is_refined)
        logits = self._logits(self._model, tables, pairs)
        if self._model.is_refined:
            logits += _prior_log_odds(pd.Series(logits).groupby(pairs.lefts).max().to_numpy())
        scores = expit(logits).astype(np.float32)
        kept = np.flatnonzero(scores >= min_score)
        if one_to_one:
            kept = kept[greedy_assignment(pairs.lefts[kept], pairs.rights[kept], scores[kept])]
        # Equal scores stay in the order of the candidates, in which accents have broken ties.
        hits = best_of(pairs.lefts[kept], kept, scores[kept], len(left), min(k, self.k))
        return match_table(left, right, hits._replace(docs=pairs.rights[hits.docs]))

    def save(self, path: PathLike, *, overwrite: bool = False, storage_options: StorageOptions = None) -> None:
        """Write the settings and what was learned to a folder."""
        settings = {
            "on": list(self.on.items()),
            "compare": self.compare,
            "k": self.k,
            "within": self.within,
            "model": None if self._model is None else self._model._asdict(),
        }
        save(
            path_of(path, storage_options),
            MATCHER,
            settings,
            {"labelled": self._labelled},
            check_flag("overwrite", overwrite),
        )

    @classmethod
    def load(
        cls,
        path: PathLike,
        *,
        n_jobs: int | None = None,
        progress: bool | None = None,
        storage_options: StorageOptions = None,
    ) -> "Matcher":
        """Open a saved matcher, for tables like those that it learned from."""

        def restore(saved: SavedFolder) -> Matcher:
            settings = dict(saved.settings)
            model = settings.pop("model")
            on = dict(settings.pop("on"))
            matcher = cls(on, **settings, n_jobs=n_jobs, progress=progress)
            vars(matcher).update(_model=_LogisticModel(**model) if model else None, _labelled=saved.numbers("labelled"))
            return matcher

        return load(path_of(path, storage_options), MATCHER, restore, mmap=False)

    def __repr__(self) -> str:
        return f"Matcher({self.on}, compare={self.compare}, k={self.k}, within={self.within})"

    @property
    def _column_names(self) -> list[str]:
        return [*self.on, *self.compare]

    def _compared_columns(self, frame: pd.DataFrame, what: str) -> pd.DataFrame:
        for name in self._column_names:
            column(frame, name, what, "on or compare")
        return frame_without_views(frame[self._column_names])

    def _candidates(self, tables: dict[str, pd.DataFrame], is_refined: bool) -> tuple[Candidates, Array]:
        """The best `k` right rows for each left row, and each pair's rank among those."""
        join = Join(
            tables,
            self.on,
            within=self.within,
            refines_score=is_refined,
            joins_bare_initials=is_refined,
            n_jobs=self.n_jobs,
            progress=self.progress,
        )
        hits = top_matches(join, self.k)
        cosines = as_cosines(hits.scores)
        pairs = Candidates(lefts=row_numbers(hits.indptr), rights=hits.docs.astype(np.int64), cosines=cosines)
        return pairs, ranks(hits.indptr)

    def _features(
        self, tables: dict[str, pd.DataFrame], kinds: list[str], pairs: Candidates, is_refined: bool
    ) -> list[Array]:
        column_kinds = list(zip(self._column_names, kinds, strict=True))
        features = pair_features(tables, column_kinds, pairs, is_refined, self.n_jobs)
        return features + name_features(tables, self.on, pairs) if is_refined else features

    def _logits(self, model: "_LogisticModel", tables: dict[str, pd.DataFrame], pairs: Candidates) -> Array:
        return model.logits(self._features(tables, model.kinds, pairs, model.is_refined))


def _evenly_by_score(scores: Array, pair_ranks: Array, n: int, n_left: int) -> Array:
    """The positions of `n` pairs at even steps from the highest score to the lowest.

    They come from each left row's best two candidates, or from more if those would be fewer than `n`.
    """
    needed_per_row = (n - 1) // max(n_left, 1) + 1  # Rounded up.
    depth = max(2, needed_per_row)
    pool = np.flatnonzero(pair_ranks <= depth)
    pool = pool[np.argsort(-scores[pool], kind="stable")]
    steps = np.linspace(0, len(pool) - 1, min(n, len(pool)))
    return pool[steps.round().astype(int)]


def _pair_hashes(tables: dict[str, pd.DataFrame], lefts: Array, rights: Array) -> Array:
    """A hash of each pair's two index labels. Unlike row numbers, it stays the same if the tables are reordered."""
    labels = {
        "left": tables["left"].index.take(lefts).to_flat_index().map(str),
        "right": tables["right"].index.take(rights).to_flat_index().map(str),
    }
    return pd.util.hash_pandas_object(pd.DataFrame(labels, dtype=object), index=False).to_numpy()


# The model.


class _LogisticModel(NamedTuple):
    """The names of these fields are keys in a saved matcher's manifest."""

    kinds: list[str]  # For each column, whether it is compared as text, numbers or dates.
    fillers: list[float]  # For each feature, the mean, which is imputed for a missing value.
    weights: list[float]
    bias: float
    # Whether it has the `name_features`, reads "K R" as "KR", counts like columns and accents, and assumes even odds.
    is_refined: bool

    def logits(self, features: list[Array]) -> Array:
        logits = np.full(len(features[0]), self.bias)
        for values, mean, weight in zip(features, self.fillers, self.weights, strict=True):
            logits += weight * np.where(np.isnan(values), mean, values)
        return logits


def _prior_log_odds(best_logits: Array) -> float:
    """The log odds that a left row has a partner, from each row's best candidate, by maximum likelihood.

    The model learns from each row once with its partner and once without, so it assumes even odds. A real table may
    have any share of partners. The correction is that of Saerens, Latinne and Decaestecker (2002).
    """

    def negative_log_likelihood(log_odds: float) -> float:
        of_rows = np.logaddexp(0, best_logits + log_odds).sum() + _PSEUDO_ROWS * log_odds
        return (len(best_logits) + 2 * _PSEUDO_ROWS) * np.logaddexp(0, log_odds) - of_rows

    limit = np.log(_MAX_PRIOR_ODDS)
    return minimize_scalar(negative_log_likelihood, bounds=(-limit, limit)).x


def _fit_model(
    kinds: list[str], features: list[Array], pairs: Candidates, labelled_rows: Array, is_match: Array
) -> _LogisticModel:
    """Fit to the labelled pairs, and then again with examples of rows that have no partner.

    Without those, a model whose every row had a partner would learn that the nearest name is always a match.
    """
    from sklearn.linear_model import LogisticRegression

    moments = pd.DataFrame(dict(enumerate(features)), copy=False).agg(["mean", "std"]).fillna(0).astype(float)
    means = moments.loc["mean"].to_numpy()
    scales = 1 / np.maximum(moments.loc["std"].to_numpy(), _MIN_STD)
    scales[:N_COSINE_FEATURES] *= _COSINE_FEATURE_SCALE

    def fit(*parts: _Examples) -> _LogisticModel:
        examples = _Examples(*map(np.concatenate, zip(*parts, strict=True)))
        regression = LogisticRegression(C=_INVERSE_PENALTY, solver="newton-cholesky")
        regression.fit(np.nan_to_num((examples.features - means) * scales), examples.is_match, examples.weights)
        # The standardisation is folded into the weights and the bias, so that the model takes raw features.
        weights = regression.coef_[0] * scales
        bias = float(regression.intercept_[0] - weights @ means)
        return _LogisticModel(kinds=kinds, fillers=means.tolist(), weights=weights.tolist(), bias=bias, is_refined=True)

    labelled = _Examples(_feature_rows(features, labelled_rows), is_match, np.ones(len(is_match)))
    # A row may have more partners than were labelled, so a likely pair is not taken for a wrong one.
    is_wrong = fit(labelled).logits(features) < 0
    is_wrong[labelled_rows] = is_match == 0
    has_partner = np.isin(pairs.lefts, pairs.lefts[labelled_rows[is_match == 1]])
    made_up = _without_partners(features, pairs, np.flatnonzero(has_partner & is_wrong))
    model = fit(labelled, *made_up)
    # Among namesakes, only the made-up examples lead their rivals. A lead must never count against a pair.
    if model.weights[LEFT_MARGIN] < 0:
        scales[LEFT_MARGIN] = 0
        model = fit(labelled, *made_up)
    return model


class _Examples(NamedTuple):
    features: Array  # Of shape (n_examples, n_features).
    is_match: Array
    weights: Array


def _without_partners(features: list[Array], pairs: Candidates, wrong: Array) -> list[_Examples]:
    """Examples of no match, from the `wrong` candidates of the left rows whose partners are known and now hidden.

    A row's best remaining candidate is shown as it would then look, and again with no rival for its right row, as in
    a small left table. Its worst candidate, shown with no rivals at all, stands for a row unlike any on the right.
    """
    lefts = pairs.lefts[wrong]
    cosines = pairs.cosines[wrong]
    n_left = lefts.max(initial=0) + 1
    positions = np.arange(len(wrong))
    best = best_of(lefts, positions, cosines, n_left, 1).docs
    worst = best_of(lefts, positions, -cosines, n_left, 1).docs

    runners_up = _feature_rows(features, wrong[best])
    runners_up[:, LEFT_MARGIN] = margins(lefts, cosines)[best]
    unrivalled = runners_up.copy()
    unrivalled[:, RIGHT_MARGIN] = 0
    strangers = _feature_rows(features, wrong[worst])
    strangers[:, [LEFT_MARGIN, RIGHT_MARGIN]] = 0
    weighted = [(runners_up, 1), (unrivalled, _UNRIVALLED_WEIGHT), (strangers, _STRANGER_WEIGHT)]
    return [_Examples(rows, np.zeros(len(rows)), np.full(len(rows), weight)) for rows, weight in weighted]


def _feature_rows(features: list[Array], positions: Array) -> Array:
    return np.column_stack([values[positions] for values in features])


def _with_labelled_pairs(candidates: Candidates, labelled_keys: Array, n_left: int) -> Candidates:
    """The candidates, followed by the labelled pairs that are not among them.

    The join did not score those pairs. Each is given the lowest cosine among its left row's candidates, or else 0.
    """
    candidate_keys = pair_keys(candidates.lefts, candidates.rights)
    extra_keys = labelled_keys[find_indices(candidate_keys, labelled_keys) < 0]
    lowest_cosines = np.zeros(n_left, candidates.cosines.dtype)
    lowest_cosines[candidates.lefts] = 1
    np.minimum.at(lowest_cosines, candidates.lefts, candidates.cosines)
    extra_lefts, _ = split_keys(extra_keys)
    lefts, rights = split_keys(np.append(candidate_keys, extra_keys))
    return Candidates(lefts=lefts, rights=rights, cosines=np.append(candidates.cosines, lowest_cosines[extra_lefts]))


# Reading the user's labels.


def _read_labels(tables: dict[str, pd.DataFrame], labels: pd.DataFrame, text_column: str) -> tuple[Array, Array]:
    """The distinct labelled pairs of rows, as sorted keys, and for each a 1 if it is a match or else a 0."""
    cells = column(labels, "label", "labels", None)
    words = decoded(cells).astype("string").str.strip().str.lower().fillna("")
    is_labelled = ~words.isin(["", "nan"]).to_numpy(bool)
    labels = labels[is_labelled]
    cells = cells[is_labelled]
    is_match = words[is_labelled].map(_LABEL_VALUES).to_numpy(float, na_value=np.nan)
    if np.isnan(is_match).any():
        row = int(np.isnan(is_match).argmax())
        raise ColumnError(
            f"Column 'label', {row_label(cells, row)}: {short_repr(cells.tolist()[row])} is no label. Write 1 or yes "
            "for a match, 0 or no for none, or leave it empty."
        )

    lefts = _labelled_rows(tables["left"], "left", labels, text_column)
    rights = _labelled_rows(tables["right"], "right", labels, text_column)
    keys, first_rows, codes = np.unique(pair_keys(lefts, rights), return_index=True, return_inverse=True)
    is_pair_match = is_match[first_rows]
    is_contradiction = is_match != is_pair_match[codes]
    if is_contradiction.any():
        row = int(is_contradiction.argmax())
        raise ColumnError(
            f"Column 'label' says both yes and no of one pair, in {row_label(cells, first_rows[codes[row]])} and "
            f"{row_label(cells, row)}: {short_repr(labels.iloc[row][['left', 'right']].tolist())}. Drop one."
        )
    if len(set(is_match)) < 2:
        raise ColumnError(
            f"Column 'label' has {int(is_match.sum()):,} matches and {int((is_match == 0).sum()):,} pairs that are "
            "none. Both are needed, so label more pairs."
        )
    if min(np.bincount(is_pair_match.astype(int))) < _MIN_EXAMPLES_PER_CLASS:
        warn(
            f"Fewer than {_MIN_EXAMPLES_PER_CLASS} pairs have one of the two labels, so little is learned. "
            "Label more pairs."
        )
    return keys, is_pair_match


def _labelled_rows(frame: pd.DataFrame, side: str, labels: pd.DataFrame, text_column: str) -> Array:
    """The row numbers in `frame` of the index labels in the column `side` of `labels`."""
    ids = column(labels, side, "labels", None)
    if frame.index.has_duplicates:
        raise ValueError(f"The index of {side} has repeats, so labels cannot name its rows. Give each row its own.")
    rows = frame.index.to_flat_index().get_indexer(pd.Index(ids.tolist(), tupleize_cols=False))
    if (rows < 0).any():
        row = int(rows.argmin())
        raise ColumnError(
            f"Column {side!r} of labels, {row_label(ids, row)}: {short_repr(ids.tolist()[row])} is not in the index of "
            f"the {side} table ({(rows < 0).sum():,} in all). Index that table by these ids, or drop the pair."
        )
    shown_column = f"{side}_{text_column}"
    if shown_column in labels.columns:
        _require_same_texts(labels[shown_column], frame[text_column].iloc[rows], side)
    return rows


def _require_same_texts(shown: pd.Series, actual: pd.Series, side: str) -> None:
    """Check the texts that `suggest` showed against the table, in case its ids now stand for other rows.

    A spreadsheet may rewrite some cells, so only letters are compared, and it is an error only if most cells differ.
    """
    shown_letters = _letters(shown)
    has_letters = shown_letters != ""
    differs = has_letters & (shown_letters != _letters(actual))
    if differs.sum() > has_letters.sum() / 2:
        row = int(differs.argmax())
        raise ColumnError(
            f"Column {shown.name!r} of labels, {row_label(shown, row)}, has {short_repr(shown.iloc[row])}, but that "
            f"row of the {side} table has {short_repr(actual.iloc[row])}. Pass the tables in the order, and "
            "with the ids, that the pairs were suggested for."
        )


def _letters(cells: pd.Series) -> Array:
    return cells.astype("string").str.lower().str.replace("[^a-z]", "", regex=True).fillna("").to_numpy()
