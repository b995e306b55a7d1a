"""Matching two tables: F1 on judged pairs, and speed beside scikit-learn with sparse_dot_topn."""

from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

import fts_batch as fts
from benchmarks.measure import THREADS, in_new_process, once, race, times
from benchmarks.settings import Settings

JUDGED = {"abt-buy": (["name"], ["description", "price"]), "dblp-acm": (["title", "authors"], ["venue", "year"])}
SIZES = (10_000, 100_000)


def f1_by_threshold(found: pd.DataFrame, truth: pd.DataFrame) -> pd.Series:
    is_right = pd.MultiIndex.from_frame(found[["left", "right"]]).isin(pd.MultiIndex.from_frame(truth))
    by_score = pd.Series(is_right).groupby(found.score.to_numpy()).agg(["sum", "size"])[::-1].cumsum()
    return 2 * by_score["sum"] / (by_score["size"] + len(truth))


def quality_row(folder: Path, on: list[str], compare: list[str]) -> list[str]:
    left, right = (pd.read_csv(folder / f"{side}.csv", index_col="id") for side in ("left", "right"))
    found, truth = fts.match(left, right, on, one_to_one=True), pd.read_csv(folder / "matches.csv")
    f1 = f1_by_threshold(found, truth)
    # The threshold is picked on every second left row, and judged on the others.
    halves = [
        f1_by_threshold(found[found.left.isin(half)], truth[truth.iloc[:, 0].isin(half)])
        for half in (left.index[::2], left.index[1::2])
    ]
    held_out = halves[1][halves[1].index >= halves[0].idxmax()].iloc[-1]
    matcher, labels = fts.Matcher(on, compare=compare, n_jobs=THREADS), []
    for _ in range(4):
        labels.append(matcher.suggest(left, right, 50).merge(truth.assign(label=1), how="left").fillna({"label": 0}))
        matcher.fit(left, right, pd.concat(labels))
    learned = f1_by_threshold(matcher.match(left, right, one_to_one=True), truth).iloc[-1]
    # Every second row that has a partner loses it. The matcher is not trained again.
    lost = truth[::2]
    unpartnered = lost.left.isin(matcher.match(left, right.drop(lost.right)).left).mean()
    unrivalled = lost.left.isin(matcher.match(left.loc[lost.left], right.drop(lost.right)).left).mean()
    jobs = {
        "learned": partial(matcher.match, left, right),
        "plain": partial(fts.match, left, right, on, k=10, n_jobs=THREADS),
    }
    slow, quick = race(jobs).values()
    return [
        folder.name,
        f"{f1.max():.3f}",
        f"{held_out:.3f}",
        f"{learned:.3f}",
        f"{unpartnered:.1%}",
        f"{unrivalled:.1%}",
        times(slow / quick),
    ]


def names(scale: int) -> tuple[pd.DataFrame, pd.DataFrame]:
    """A service and one of its names from the AWS API reference. Each left row is a right row with a letter lost."""
    docs, random = fts.datasets.aws_api(), np.random.default_rng(0)
    known = (docs.service + " " + docs.title.str.replace(r"([a-z])([A-Z])", r"\1 \2", regex=True)).drop_duplicates()
    right = known.sample(SIZES[1] * scale, replace=scale > 1, random_state=0, ignore_index=True)
    if scale > 1:  # There are too few names, so each also gets a model number.
        right += " " + pd.Series(random.integers(10**5, size=len(right))).astype(str)
    drawn = right.sample(SIZES[0] * scale, random_state=1)
    left = [name[:at] + name[at + 1 :] for name, at in zip(drawn, random.integers(drawn.str.len()), strict=True)]
    return pd.DataFrame({"name": left}), right.to_frame("name")


def ours(left: pd.DataFrame, right: pd.DataFrame) -> np.ndarray:
    return fts.match(left, right, "name", n_jobs=THREADS, progress=False).right.to_numpy()


def theirs(left: pd.DataFrame, right: pd.DataFrame) -> np.ndarray:
    from sklearn.feature_extraction.text import TfidfVectorizer
    from sparse_dot_topn import sp_matmul_topn

    vectorizer = TfidfVectorizer(analyzer="char_wb", ngram_range=(3, 3), dtype=np.float32)
    known = vectorizer.fit_transform(right.name.tolist()).T.tocsr()
    return sp_matmul_topn(vectorizer.transform(left.name.tolist()), known, top_n=1, n_threads=THREADS).indices


def larger() -> list[str]:
    left, right = names(10)
    ours(left[:9], right[:9])
    seconds = once(partial(ours, left, right))
    return [f"{len(left):,} against {len(right):,}", f"{seconds:.1f}", "", ""]


def matching(settings: Settings) -> None:
    left, right = names(1)
    agreement = np.mean(ours(left, right) == theirs(left, right))
    assert agreement > 0.9, f"Only {agreement:.0%} of the matches agree."
    seconds, peer = race({"ours": partial(ours, left, right), "theirs": partial(theirs, left, right)}).values()
    rows = [[f"{len(left):,} against {len(right):,}", f"{seconds:.2f}", f"{peer:.2f}", times(peer / seconds)]]
    rows += [] if settings.quick else [in_new_process(larger)]
    settings.publish("matching-speed", ["names", "`match`, s", "sparse_dot_topn, s", "lead"], rows)
    rows = [quality_row(settings.folder(name), *JUDGED[name]) for name in settings.some(JUDGED)]
    header = [
        "F1",
        "`match`, best threshold",
        "threshold from other rows",
        "`Matcher`",
        "rows it matches without a partner",
        "if no row has one",
        "its time over `match`'s",
    ]
    settings.publish("matching", header, rows)
