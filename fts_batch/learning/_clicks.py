"""The position-based click model: P(click) = examination(position) x relevance(query, document).

A log is read and checked, the examination of each position is fitted or given, and each pair's relevance follows.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
from scipy import sparse
from threadpoolctl import threadpool_limits

from fts_batch._arrays import Rows, csr, factorize, offsets_of
from fts_batch._runtime import Array, short_repr, thread_count, warn
from fts_batch._tables import (
    ColumnError,
    Texts,
    accepts_tables,
    column,
    distinct_cells,
    factors,
    first_occurrences,
    frame_without_views,
    id_keys,
    require_no_clash,
    row_label,
    texts_of,
)
from fts_batch.evaluation import doc_column, merge_spacings, read_labels, require_no_empty_query

_TOP_GRADE = 20

# Pairs with about as many impressions share a prior, which is fitted to at least this many that were clicked.
_CLICKED_PAIRS_PER_BAND = 100
_PRIOR_ROUNDS = 3
# The dispersion is the variance of relevance over its squared mean. A log's is pulled towards the default, and a band's
# towards the log's, as if by so many pairs whose relevance is known.
_DEFAULT_DISPERSION = 0.25
_PAIRS_FOR_DEFAULT = 4
_PAIRS_FOR_OVERALL = 20
_MIN_DISPERSION = 0.01
_MIN_PRIOR_EXAMINATIONS = 0.5
# Where results are examined less often than this, a click counts no more towards a prior's mean than it does here.
_MIN_EXAMINATION = 0.05

_MAX_POSITIONS = 2000
_MAX_NEWTON_STEPS = 50
_NEWTON_TOLERANCE = 1e-6
# The fit warns if the log examination of one of the top positions has a larger standard error than this.
_MAX_STANDARD_ERROR = 0.3
_TOP_POSITIONS = 5
_REMEDY = "Pass examination= (--examination), as measured where some results were shuffled."


@dataclass(frozen=True, repr=False, eq=False)
class ClickModel:
    """What `click_model` found.

    Attributes
    ----------
    examination : Series
        By position, how often a result is looked at, where the first position has 1.
    relevance : DataFrame
        A row for each query and document: ``relevance``, which is its chance of a click at the first position, and
        its ``clicks`` and ``impressions``. A pair that was seldom seen stays near the mean of such pairs.
    """

    examination: pd.Series
    relevance: Any

    def __repr__(self) -> str:
        return f"<ClickModel of {len(self.relevance):,} pairs at {len(self.examination):,} positions>"


class LogOptions(NamedTuple):
    """The user's arguments that describe a click log: the names of three columns, and any known `examination`."""

    position: str | None = None
    impressions: str | None = None
    weight: str | None = None
    examination: Any = None


def click_model(
    log: pd.DataFrame,
    *,
    position: str = "position",
    label: str = "clicked",
    impressions: str | None = None,
    weight: str | None = None,
    examination: Any = None,
    query: str = "query",
    qid: str = "qid",
    doc: str | None = None,
    n_jobs: int | None = None,
) -> ClickModel:
    """Tell how relevant each document is from how high it was shown.

    Parameters
    ----------
    log : DataFrame
        A row for each result that was shown, clicked or not.
    position, label : str
        The columns of positions, from 0 or 1, and of clicks. A position may be a mean, such as 1.9.
    impressions : str, optional
        The column that counts how often a row was shown. `label` then counts its clicks.
    weight : str, optional
        A column of row weights. A row of weight 3 counts as three equal rows.
    examination : Series, dict or list, optional
        By position. It is needed if the log never shows one document at several positions for a query.
    query, qid, doc : str
        A query is its text, however that is spaced, or its `qid` if the log has no text.
        `doc` defaults to ``docno``, or the only column left.

    Examples
    --------
    >>> log = pd.DataFrame({"query": "oak", "docno": list("abab"), "position": [1, 2, 2, 1], "shown": 10_000})
    >>> model = click_model(log.assign(clicked=[4000, 1000, 2000, 2000]), impressions="shown")
    >>> model.examination.round(2).tolist(), model.relevance.relevance.round(2).tolist()
    ([1.0, 0.5], [0.4, 0.2])
    """
    options = LogOptions(position=position, impressions=impressions, weight=weight, examination=examination)
    examination_by_position = None

    # Only the relevance table is converted to the caller's library. The examination stays a pandas Series, because
    # another library's Series has no index to hold the positions.
    @accepts_tables
    def relevance_table(log: pd.DataFrame) -> pd.DataFrame:
        nonlocal examination_by_position
        columns = getattr(log, "columns", ())
        has_only_qid = query == "query" and query not in columns and qid in columns
        query_column = qid if has_only_qid else query
        queries = column(log, query_column, "log", "query=")
        other_columns = log.iloc[:1].drop(columns=[position, label, impressions, weight], errors="ignore")
        docs = column(log, doc_column(other_columns, "log", query_column, doc), "log", "doc=")
        require_no_clash(["relevance", "clicks", "impressions"], [query_column, docs.name], "log")
        thread_count(n_jobs)  # Refuses a bad n_jobs, even if the work below needs no threads.

        doc_codes = _id_codes(docs, n_jobs)
        if doc is None and docs.name != "docno":
            _require_likely_ids(docs, doc_codes, read_non_negative(log, position, "position="))
        query_codes, texts = (_id_codes(queries, n_jobs), None) if has_only_qid else logged_queries(queries, n_jobs)
        pairs = joint_codes(query_codes, doc_codes)
        clicks = read_clicks(log, pairs, label, options)
        examination_by_position = clicks.examination

        firsts = first_occurrences(pairs)
        distinct_pairs = frame_without_views(log[[query_column, docs.name]]).iloc[firsts].reset_index(drop=True)
        if isinstance(texts, pa.LargeStringArray):
            spaced = texts.take(query_codes[firsts])
            if not spaced.equals(texts_of(distinct_pairs[query_column])):  # Otherwise the column keeps its type.
                distinct_pairs[query_column] = spaced.to_pandas()
        return distinct_pairs.assign(**clicks.by_group(pairs))

    relevance = relevance_table(log)
    return ClickModel(examination=examination_by_position, relevance=relevance)


def as_grades(relevance: Array) -> Array:
    """Relevance as whole labels from 0 to 20, which LambdaMART and the evaluation measures need."""
    return np.round(relevance / (relevance.max() or 1) * _TOP_GRADE).astype(np.int64)


def joint_codes(codes: Array, *others: Array) -> Array:
    """A code for each distinct combination of the given codes, numbered in order of appearance."""
    for other in others:
        n_codes = int(other.max(initial=0)) + 1
        codes, _ = pd.factorize(codes.astype(np.int64, copy=False) * n_codes + other)
    return codes


def logged_queries(cells: pd.Series, n_jobs: int | None) -> tuple[Array, Texts]:
    """A code for each row's query, and the distinct queries."""
    codes, texts = merge_spacings(*distinct_cells(cells, n_jobs))
    require_no_empty_query(cells, codes, texts)
    return codes, texts


def _require_likely_ids(docs: pd.Series, codes: Array, positions: Array) -> None:
    """The only column left may be something else, such as a device. The ids are then missing, or are the index."""
    has_too_few_values = codes.max(initial=0) + 1 < len(pd.unique(np.rint(positions)))
    if has_too_few_values or docs.index.has_duplicates:
        raise ColumnError(
            f"log has no column 'docno', and {docs.name!r} may not hold the document ids. If it does, name it in doc=. "
            "If the index holds them, call .reset_index(names='docno')."
        )


def _id_codes(ids: pd.Series, n_jobs: int | None) -> Array:
    if ids.hasnans:
        raise ColumnError(f"Column {ids.name!r} has no id in {row_label(ids, int(ids.isna().argmax()))}. Drop the row.")
    keys = id_keys(ids)
    if isinstance(keys, pd.Index):
        return pd.factorize(keys)[0]
    return factorize(keys, n_jobs)[0]


# Reading a log.


class Clicks(NamedTuple):
    """A checked log. The arrays have an entry for each row, and `examination` has one for each whole position."""

    clicks: Array
    impressions: Array
    row_examination: Array
    examination: pd.Series

    def by_group(self, groups: Array) -> dict[str, Array]:
        """The ``relevance``, ``clicks`` and ``impressions`` of each group of rows."""
        examinations = self.impressions * self.row_examination
        totals = _PairTotals(
            clicks=np.bincount(groups, self.clicks),
            impressions=np.bincount(groups, self.impressions),
            examinations=np.bincount(groups, examinations),
            squares=np.bincount(groups, examinations * self.row_examination),
        )
        return {
            "relevance": _relevance(totals),
            "clicks": _int_if_whole(totals.clicks),
            "impressions": _int_if_whole(totals.impressions),
        }


def _int_if_whole(values: Array) -> Array:
    return values if (values % 1).any() else values.astype(np.int64)


def read_clicks(log: pd.DataFrame, pairs: Array, label: str, options: LogOptions) -> Clicks:
    """Check a log, and find the examination of its positions. `pairs` has a code for each row's query and document."""
    row_positions = read_non_negative(log, options.position, "position=")
    clicks = read_non_negative(log, label, "label=")
    _require_rows(log, options.position, row_positions < 2**53, "is not a position")
    impressions = _read_impressions(log, clicks, label, options)
    if options.weight is not None:
        weights = read_non_negative(log, options.weight, "weight=")
        clicks = clicks * weights
        impressions = impressions * weights
    if not impressions.any():
        raise ColumnError(
            f"Column {options.weight or options.impressions!r} leaves the log with no impressions at all."
        )
    if not 0 < clicks.sum() < impressions.sum():
        raise ColumnError(
            f"Column {label!r} says that {'every' if clicks.any() else 'no'} result was clicked. A log needs both the "
            "results that were clicked and those that were only shown."
        )

    position_codes, logged_positions = pd.factorize(row_positions, sort=True)
    if logged_positions[0] == 0:
        nearest_codes, _ = pd.factorize(np.rint(logged_positions), sort=True)
        _require_zero_is_the_top(options.position, nearest_codes[position_codes], clicks, impressions)
    positions, shares = _whole_positions(logged_positions)
    if options.examination is None:
        totals = _totals_by_pair_and_position(pairs, position_codes, clicks, impressions, len(logged_positions))
        examination = _fit_examination(totals, positions, shares)
    else:
        examination = _given_examination(options.examination, positions)
    return Clicks(
        clicks=clicks,
        impressions=impressions,
        row_examination=np.exp(shares @ np.log(examination))[position_codes],
        examination=pd.Series(examination, pd.Index(positions, name="position"), name="examination"),
    )


def read_non_negative(log: pd.DataFrame, name: Any, parameter: str) -> Array:
    """A column of numbers that are 0 or more. `parameter` is the argument that named the column."""
    is_present = column(log, name, "log", parameter).notna().to_numpy()
    _require_rows(log, name, is_present, "is not a number")
    values = read_labels(log, name, "log")
    _require_rows(log, name, values >= 0, "is negative")
    return values


def _read_impressions(log: pd.DataFrame, clicks: Array, label: str, options: LogOptions) -> Array:
    """How often each row was shown, checked against its `clicks`."""
    problem = "is more clicks than the row has impressions"
    if options.impressions is None:
        impressions = np.ones(len(log))
        problem += ". If it counts clicks, name the column of showings in impressions= (--impressions)"
    else:
        impressions = read_non_negative(log, options.impressions, "impressions=")
    _require_rows(log, label, clicks <= impressions, problem)
    if clicks.max() <= 1 < impressions.max() and (clicks % 1).any():
        raise ColumnError(f"Column {label!r} holds rates, and not counts of clicks. Multiply it by the impressions.")
    return impressions


def _require_zero_is_the_top(name: Any, position_codes: Array, clicks: Array, impressions: Array) -> None:
    """Some logs write 0 for an unknown position. Every other position would then be measured against those rows."""
    clicked = np.bincount(position_codes, clicks)
    shown = np.bincount(position_codes, impressions)
    if len(shown) > 1 and (shown[0] < shown[1] / 10 or (clicked[0] == 0 and clicked[1] >= 10)):
        raise ColumnError(
            f"Column {name!r} has {shown[0]:,.0f} impressions and {clicked[0]:,.0f} clicks at position 0, but "
            f"{shown[1]:,.0f} and {clicked[1]:,.0f} at the next. If 0 means unknown, drop those rows. Otherwise add 1."
        )


def _require_rows(log: pd.DataFrame, name: Any, is_valid: Array, problem: str) -> None:
    if not is_valid.all():
        row = int(is_valid.argmin())
        raise ColumnError(
            f"Column {name!r}, {row_label(log[name], row)}: {log[name].iloc[row]} {problem}. Mend or drop such rows."
        )


# The relevance of each pair.


class _PairTotals(NamedTuple):
    """Sums over each pair's impressions. `examinations` sums their examination, and `squares` the square of that."""

    clicks: Array
    impressions: Array
    examinations: Array
    squares: Array


def _relevance(totals: _PairTotals) -> Array:
    """Clicks over examinations, pulled towards a prior that is fitted to the log (empirical Bayes).

    This is Buehlmann's credibility estimate. It counts the prior as so many more examinations: the variance of one
    examination's click, over the variance of relevance among pairs.
    """
    is_shown = totals.examinations > 0
    shown = _PairTotals(*(values[is_shown] for values in totals))
    means, dispersions = _fit_priors(shown)
    click_variances = means - shown.squares / shown.examinations * means**2 * (1 + dispersions)
    prior_examinations = np.maximum(click_variances / (dispersions * means**2), _MIN_PRIOR_EXAMINATIONS)
    relevance = np.full(len(is_shown), means[shown.impressions.argmin()])
    relevance[is_shown] = (shown.clicks + prior_examinations * means) / (shown.examinations + prior_examinations)
    return np.minimum(relevance, 1)


def _fit_priors(totals: _PairTotals) -> tuple[Array, Array]:
    """The mean and the dispersion of relevance in each pair's band of impressions, by the method of moments.

    Rare pairs are often worse than common ones, so each band has its own prior. A prior does not depend on a pair's
    position, since that would bring the old ranking back.
    """
    clicks, impressions, examinations, squares = totals
    bands = _bands(impressions, clicks > 0)
    rates = clicks / examinations
    # A pair counts towards the mean as if it stood at an average position, or the top results would decide it.
    average_examinations = impressions * examinations.sum() / impressions.sum()
    depth_factors = np.minimum(examinations / impressions / _MIN_EXAMINATION, 1)
    is_repeated = impressions > 1  # A single impression says nothing of how pairs differ.

    means = np.full(len(clicks), clicks.sum() / examinations.sum())
    overall_dispersion = _DEFAULT_DISPERSION
    for _ in range(_PRIOR_ROUNDS):
        weights = depth_factors / (1 + 1 / (average_examinations * means * overall_dispersion))
        means = (np.bincount(bands, weights * rates) / np.bincount(bands, weights))[bands]

        # The clicks' variance is what chance gives, plus the dispersion times `slopes`. What chance gives is taken from
        # a pair's own clicks, which keeps it right even if better documents stand higher.
        expected = examinations * means
        chance_variances = clicks - squares * means**2
        slopes = expected**2 - squares * means**2
        weights = is_repeated / (expected + 1 / overall_dispersion) ** 2
        excess = np.bincount(bands, weights * ((clicks - expected) ** 2 - chance_variances))
        known_pairs = np.bincount(bands, weights * slopes)
        overall_dispersion = _pooled(excess.sum(), known_pairs.sum(), _DEFAULT_DISPERSION, _PAIRS_FOR_DEFAULT)
    return means, _pooled(excess, known_pairs, overall_dispersion, _PAIRS_FOR_OVERALL)[bands]


def _pooled(excess: Any, known_pairs: Any, dispersion: float, n_pairs: int) -> Any:
    """The dispersion ``excess / known_pairs``, as if there were `n_pairs` more with the given `dispersion`."""
    return np.maximum((excess + n_pairs * dispersion) / (known_pairs + n_pairs), _MIN_DISPERSION)


def _bands(impressions: Array, is_clicked: Array) -> Array:
    """Each pair's band. Impressions go by powers of two, and bands are joined until enough pairs have clicks."""
    octaves = np.log2(impressions.clip(1)).astype(np.int64)
    band_of_octave = []
    band = 0
    n_clicked = 0
    for count in np.bincount(octaves, is_clicked):
        band_of_octave.append(band)
        n_clicked += count
        if n_clicked >= _CLICKED_PAIRS_PER_BAND:
            band += 1
            n_clicked = 0
    last_full_band = max(band - 1, 0)
    return np.minimum(band_of_octave, last_full_band)[octaves]


# The examination of each position.


def _whole_positions(logged: Array) -> tuple[Array, sparse.csr_array]:
    """The whole positions around the `logged` ones, and their shares in those, of shape (n_logged, n_whole).

    The log examination of the mean position 1.9 is 0.1 of the first position's plus 0.9 of the second's.
    """
    fractions = logged % 1
    neighbours = np.concatenate([np.floor(logged), np.ceil(logged)]).astype(np.int64)
    positions, columns = np.unique(neighbours, return_inverse=True)
    rows = np.tile(np.arange(len(logged)), 2)
    return positions, sparse.csr_array((np.concatenate([1 - fractions, fractions]), (rows, columns)))


class _ClickTotals(NamedTuple):
    """The clicks and impressions of each pair at each position where it was shown, sorted by pair."""

    pairs: Array
    position_codes: Array
    clicks: Array
    impressions: Array


def _totals_by_pair_and_position(
    pairs: Array, position_codes: Array, clicks: Array, impressions: Array, n_positions: int
) -> _ClickTotals:
    groups, keys = pd.factorize(pairs * n_positions + position_codes)
    clicks = np.bincount(groups, clicks)
    impressions = np.bincount(groups, impressions)
    order = np.argsort(keys)
    order = order[impressions[order] > 0]
    pairs, position_codes = np.divmod(keys[order], n_positions)
    return _ClickTotals(pairs, position_codes, clicks=clicks[order], impressions=impressions[order])


def _fit_examination(totals: _ClickTotals, positions: Array, shares: sparse.csr_array) -> Array:
    """Estimate the examination from the clicked pairs that were shown at several positions.

    Whatever a pair's relevance, its clicks should fall on its positions in proportion to impressions times examination.
    So the conditional likelihood of where the clicks fell does not involve relevance. That is why pairs with few
    impressions do not bias this estimate, as they do a joint fit, and why Newton's method ends in a few steps.
    """
    n_logged, n_positions = shares.shape
    if n_positions > _MAX_POSITIONS:
        raise ValueError(
            f"The log has {n_positions:,} different positions, and {_MAX_POSITIONS:,} is the most. "
            "Drop the deepest rows."
        )
    positions_per_pair = np.bincount(totals.pairs)
    pair_clicks = np.bincount(totals.pairs, totals.clicks)
    is_informative = (positions_per_pair > 1) & (pair_clicks > 0)
    if not is_informative.any():
        raise ValueError(
            "No clicked document was shown at two positions for one query, so the log cannot tell position from "
            f"relevance. Check that query= names the queries' text. If the ranking never varies: {_REMEDY}"
        )
    kept = is_informative[totals.pairs]
    indptr = offsets_of(positions_per_pair[is_informative])
    impressions = csr(Rows(indptr, totals.position_codes[kept], totals.impressions[kept]), n_logged)
    position_clicks = np.bincount(totals.position_codes[kept], totals.clicks[kept], n_logged)

    with threadpool_limits(1):  # BLAS rounds differently for each number of threads.
        log_examination, variances = _maximise_likelihood(
            impressions, pair_clicks[is_informative], position_clicks, shares
        )
    is_uncertain = variances[: _TOP_POSITIONS - 1] > _MAX_STANDARD_ERROR**2
    if is_uncertain.any():
        warn(
            "Too few clicked documents were shown at several positions to tell how often position "
            f"{positions[1 + is_uncertain.argmax()]} is examined, so some bias will remain. {_REMEDY}"
        )
    return np.exp(log_examination)


def _maximise_likelihood(
    impressions: sparse.csr_array, pair_clicks: Array, position_clicks: Array, shares: sparse.csr_array
) -> tuple[Array, Array]:
    """Newton's method on the log examination, which is fixed at 0 for the first position.

    `impressions` has shape (n_pairs, n_logged), and `shares` (n_logged, n_positions). Returns the log examination of
    every whole position, and the variance of the estimate for each after the first.
    """
    n_positions = shares.shape[1]
    # A penalty on the differences between neighbours steadies a position that has few clicks. It grows with the
    # depth, since deeper positions are more alike.
    differences = np.diff(np.eye(n_positions), axis=0) * np.sqrt(np.arange(1, n_positions))[:, None]
    smoothing = differences.T @ differences

    def loss(logs: Array) -> float:
        with np.errstate(all="ignore"):
            logged = shares @ logs
            negative_log_likelihood = pair_clicks @ np.log(impressions @ np.exp(logged)) - position_clicks @ logged
            return negative_log_likelihood + logs @ smoothing @ logs / 2

    log_examination = np.zeros(n_positions)
    for _ in range(_MAX_NEWTON_STEPS):
        examination = np.exp(shares @ log_examination)
        pair_examinations = impressions @ examination
        expected_clicks = examination * ((pair_clicks / pair_examinations) @ impressions)
        by_position = impressions @ (sparse.diags_array(examination) @ shares)
        cross_terms = by_position.T @ (sparse.diags_array(pair_clicks / pair_examinations**2) @ by_position)
        information = (shares.T @ sparse.diags_array(expected_clicks) @ shares - cross_terms).toarray()
        gradient = ((expected_clicks - position_clicks) @ shares + smoothing @ log_examination)[1:]
        step = np.append(0, np.linalg.solve((information + smoothing)[1:, 1:], gradient))
        if gradient @ step[1:] < _NEWTON_TOLERANCE:
            break
        current_loss = loss(log_examination)
        while not loss(log_examination - step) <= current_loss:  # Written with "not", so that NaN halves the step too.
            step /= 2
        log_examination = log_examination - step

    # The variances should say what the data alone supports. A trace of the penalty keeps the matrix invertible.
    covariance = np.linalg.inv((information + 1e-6 * smoothing)[1:, 1:])
    return log_examination, np.diag(covariance)


def _given_examination(given: Any, positions: Array) -> Array:
    """The user's examination of `positions`, relative to the first. A list starts at 1, or at 0 if the log does."""
    if not isinstance(given, pd.Series | Mapping | list | tuple | np.ndarray):
        raise TypeError(f"examination must be a Series or dict by position, or a list; got {short_repr(given)}.")
    values = pd.Series(given)
    if not isinstance(given, pd.Series | Mapping):
        values = values.set_axis(np.arange(len(values)) + min(positions[0], 1))
    checked = pd.Series(factors(values, "examination"), values.index)
    examination = checked.groupby(level=0).first().reindex(positions)
    is_given = examination > 0
    if not is_given.all():
        raise ValueError(
            f"examination has no value above 0 for position {is_given.idxmin()}. It needs one for each of the "
            f"log's positions, which run from {positions[0]} to {positions[-1]}."
        )
    return examination.to_numpy() / examination.iloc[0]
