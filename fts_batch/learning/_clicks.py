"""The position-based click model: P(click) = examination(position) x relevance(query, document)."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from fts_batch._arrays import factorize
from fts_batch._runtime import Array, thread_count
from fts_batch._tables import (
    ColumnError,
    accepts_tables,
    column,
    distinct_cells,
    first_rows,
    id_keys,
    require_no_clash,
    row_label,
    takable,
)
from fts_batch.evaluation import doc_column, read_labels
from fts_batch.learning._examination import Showings, fitted_examination, given_examination

# Each pair starts with so many examinations at the mean relevance.
_PRIOR = 0.5


class LogColumns(NamedTuple):
    """What the user calls them, and any `examination` that is known already."""

    position: str | None = None
    impressions: str | None = None
    weight: str | None = None
    examination: Any = None


@dataclass(frozen=True, repr=False, eq=False)
class ClickModel:
    """What `click_model` found.

    Attributes
    ----------
    examination : Series
        By position, how often a result is looked at, where the first position has 1.
    relevance : DataFrame
        A row for each query and document: ``relevance``, which is its chance of a click at the first position, and
        its ``clicks`` and ``impressions``. A pair that was seldom seen stays near the mean.
    """

    examination: pd.Series
    relevance: Any

    def __repr__(self) -> str:
        return f"<ClickModel of {len(self.relevance):,} pairs at {len(self.examination):,} positions>"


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
        The columns of positions, from 0 or 1, and of clicks.
    impressions : str, optional
        The column that counts a row's showings. `label` then counts its clicks.
    weight : str, optional
        A column by which a row counts as so many equal ones.
    examination : Series, dict or list, optional
        By position. It is needed if the log never shows one document at several positions for a query.
    query, qid, doc : str
        A query is its text, or its `qid` if the log has no text. `doc` defaults to ``docno``, or the only column left.

    Examples
    --------
    >>> log = pd.DataFrame({"query": "oak", "docno": list("abab"), "position": [1, 2, 2, 1], "shown": 10_000})
    >>> model = click_model(log.assign(clicked=[4000, 1000, 2000, 2000]), impressions="shown")
    >>> model.examination.round(2).tolist(), model.relevance.relevance.round(2).tolist()
    ([1.0, 0.5], [0.4, 0.2])
    """
    found: list[pd.Series] = []

    @accepts_tables
    def relevance(log: pd.DataFrame) -> pd.DataFrame:
        """Only this is of the caller's library, since another's Series would lose its positions."""
        by = qid if query == "query" and query not in (names := getattr(log, "columns", ())) and qid in names else query
        queries = column(log, by, "log", "query=")
        unnamed = log.iloc[:0].drop(columns=[position, label, impressions, weight], errors="ignore")
        docs = column(log, doc_column(unnamed, "log", by, doc), "log", "doc=")
        require_no_clash(["relevance", "clicks", "impressions"], [by, docs.name], "log")
        thread_count(n_jobs)
        codes = distinct_cells(queries, n_jobs)[0] if by == query else _id_codes(queries, n_jobs)
        pairs = joint_codes(codes, _id_codes(docs, n_jobs))
        clicks = read_clicks(log, pairs, label, LogColumns(position, impressions, weight, examination))
        found.append(clicks.examination)
        named = takable(log[[by, docs.name]]).iloc[first_rows(pairs)].reset_index(drop=True)
        return named.assign(**clicks.summed(pairs))

    table = relevance(log)
    return ClickModel(found[0], table)


class Clicks(NamedTuple):
    """For each row of a log: its `clicks` and `impressions`, and the place of its position in `examination`."""

    clicks: Array
    impressions: Array
    places: Array
    examination: pd.Series

    def summed(self, groups: Array) -> dict[str, Array]:
        """A group's relevance is its clicks over the times that it was looked at, drawn towards the mean."""
        clicks, impressions = (np.bincount(groups, values) for values in (self.clicks, self.impressions))
        looks = np.bincount(groups, self.impressions * self.examination.to_numpy()[self.places])
        relevance = np.minimum((clicks + _PRIOR * clicks.sum() / looks.sum()) / (looks + _PRIOR), 1)
        counts = {"clicks": clicks, "impressions": impressions}
        return {"relevance": relevance} | {
            name: values if (values % 1).any() else values.astype(np.int64) for name, values in counts.items()
        }


def read_clicks(log: pd.DataFrame, pairs: Array, label: str, names: LogColumns) -> Clicks:
    """`pairs` has a code for each row's query and document."""
    positions, clicks = read_amounts(log, names.position, "position="), read_amounts(log, label, "label=")
    _require(log, names.position, (positions == np.floor(positions)) & (positions < 2**53), "is not a position")
    impressions = (
        np.ones(len(log)) if names.impressions is None else read_amounts(log, names.impressions, "impressions=")
    )
    remedy = (
        ""
        if names.impressions
        else ". If it counts clicks, name the column of showings in impressions= (--impressions)"
    )
    _require(log, label, clicks <= impressions, f"is more clicks than the row has impressions{remedy}")
    if clicks.max() <= 1 < impressions.max() and (clicks % 1).any():
        raise ColumnError(f"Column {label!r} holds rates, and not counts of clicks. Multiply it by the impressions.")
    if names.weight is not None:
        clicks, impressions = clicks * (weights := read_amounts(log, names.weight, "weight=")), impressions * weights
    if not impressions.any():
        raise ColumnError(f"Column {names.weight or names.impressions!r} leaves the log with no impressions at all.")
    if not 0 < clicks.sum() < impressions.sum():
        raise ColumnError(
            f"Column {label!r} says that {'every' if clicks.any() else 'no'} result was clicked. A log needs both the "
            "results that were clicked and those that were only shown."
        )
    places, distinct = pd.factorize(positions.astype(np.int64), sort=True)
    if distinct[0] == 0 and len(distinct) > 1:
        _require_real_zero(names.position, places, clicks, impressions)
    if names.examination is None:
        triples, keys = pd.factorize(pairs * len(distinct) + places)
        sums = [np.bincount(triples, values) for values in (clicks, impressions)]
        order = np.argsort(keys)
        order = order[sums[1][order] > 0]
        shown = Showings(*np.divmod(keys[order], len(distinct)), *(values[order] for values in sums))
        examination = fitted_examination(shown, distinct)
    else:
        examination = given_examination(names.examination, distinct)
    return Clicks(
        clicks, impressions, places, pd.Series(examination, pd.Index(distinct, name="position"), name="examination")
    )


def read_amounts(log: pd.DataFrame, name: Any, parameter: str) -> Array:
    """A column of numbers from 0 up."""
    _require(log, name, column(log, name, "log", parameter).notna().to_numpy(), "is not a number")
    _require(log, name, (values := read_labels(log, name, "log")) >= 0, "is negative")
    return values


def joint_codes(first: Array, *others: Array) -> Array:
    """A code for each combination of some codes, in order of appearance."""
    for codes in others:
        first, _ = pd.factorize(first.astype(np.int64, copy=False) * (int(codes.max(initial=0)) + 1) + codes)
    return first


def _require_real_zero(name: Any, places: Array, clicks: Array, impressions: Array) -> None:
    """Logs also write 0 for a position that is unknown, and all the others would be measured against it."""
    clicked, shown = (np.bincount(places, values) for values in (clicks, impressions))
    if shown[0] < shown[1] / 10 or (clicked[0] == 0 and clicked[1] >= 10):
        raise ColumnError(
            f"Column {name!r} has {shown[0]:,.0f} impressions and {clicked[0]:,.0f} clicks at position 0, but "
            f"{shown[1]:,.0f} and {clicked[1]:,.0f} at the next. If 0 means unknown, drop those rows. Otherwise add 1."
        )


def _id_codes(ids: pd.Series, n_jobs: int | None) -> Array:
    if ids.hasnans:
        raise ColumnError(f"Column {ids.name!r} has no id in {row_label(ids, int(ids.isna().argmax()))}. Drop the row.")
    return (pd.factorize(keys) if isinstance(keys := id_keys(ids), pd.Index) else factorize(keys, n_jobs))[0]


def _require(log: pd.DataFrame, name: Any, is_sound: Array, problem: str) -> None:
    if not is_sound.all():
        row = int(is_sound.argmin())
        raise ColumnError(
            f"Column {name!r}, {row_label(log[name], row)}: {log[name].iloc[row]} {problem}. Mend or drop such rows."
        )
