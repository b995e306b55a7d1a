"""Learning from simulated clicks on real judgments, and the calibration and time of `click_model`."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

import fts_batch as fts
from benchmarks.judged import Collection, read_collection
from benchmarks.measure import THREADS, race
from benchmarks.settings import Settings

NAMES, SHOWN, SHOWINGS, SEEDS = ("crowdflower", "cranfield", "scifact"), 20, 100, 3
EXAMINATION = 1 / np.arange(1, SHOWN + 1)
N_ROWS = 20_000_000
TAIL_QUERIES, TAIL_BANDS = 20_000, (1, 2, 5, 20, 100, 1000)


def judged_pairs(collection: Collection, bm25: fts.BM25F, judged_only: bool) -> pd.DataFrame:
    """What the old system can show for each query, with the true labels."""
    docs, queries, qrels = collection
    if judged_only:
        return docs[["docno"]].merge(qrels).merge(queries).groupby("qid").head(SHOWN).reset_index(drop=True)
    pairs = bm25.search(queries, SHOWN, keep=True).merge(qrels, how="left").fillna({"label": 0})
    return pairs[["qid", "query", "docno"]].assign(label=pairs.label.clip(0).astype(int))


def simulated(pairs: pd.DataFrame, bm25: fts.BM25F, user: str, jitter: float, seed: int) -> pd.DataFrame:
    """The old system ranks by the text alone and favours long documents, with some noise in each showing."""
    random, described = np.random.default_rng(seed), fts.features(pairs, bm25)
    liking = sum(described[name].groupby(pairs.qid).rank(pct=True) for name in ("text_bm25", "text_length"))
    log = pairs.assign(liking=liking).merge(pd.DataFrame({"showing": range(SHOWINGS)}), how="cross")
    log["liking"] += jitter * random.normal(size=len(log))
    log = log.sort_values(["qid", "showing", "liking"], ascending=False, kind="stable", ignore_index=True)
    log["position"] = log.groupby(["qid", "showing"]).cumcount() + 1
    attracted = random.random(len(log)) < 0.05 + 0.85 * log.label / log.label.max()
    if user == "cascade":  # This one reads down the list, and stops at the first click.
        clicked = attracted & (attracted.groupby([log.qid, log.showing]).cumsum() == 1)
    else:
        clicked = attracted & (random.random(len(log)) < EXAMINATION[log.position - 1])
    return log[["query", "docno", "position"]].assign(clicked=clicked)


def quality_rows(folder: Path, seeds: list[int]) -> Iterator[list[str]]:
    collection = read_collection(folder)
    analyzer = fts.Analyzer(stopwords="english", stemmer="english")
    bm25 = fts.BM25F(fts.Index.build(collection.docs, ["title", "text"], id_column="docno", analyzer=analyzer))
    pairs = judged_pairs(collection, bm25, folder.name == "crowdflower").drop_duplicates(["query", "docno"])
    truth, reranker = pairs.drop(columns="qid"), fts.Reranker(bm25)

    def ndcg(run: pd.DataFrame) -> float:
        return fts.evaluate(truth.merge(run[["query", "docno", "score"]].drop_duplicates())).iloc[0]

    untrained, best = ndcg(truth.assign(score=bm25.score(truth))), ndcg(reranker.cross_validate(truth))
    for user, jitter in (("position-based", 0.2), ("cascade", 0.2), ("position-based", 0)):
        results = []
        for seed in seeds:
            log, known = simulated(pairs, bm25, user, jitter, seed), None if jitter else EXAMINATION
            found = fts.click_model(log, examination=known).examination[:10] / EXAMINATION[:10]
            corrected = reranker.cross_validate(log, label="clicked", examination=known)
            uncorrected = reranker.cross_validate(log, label="clicked", position=None)
            results.append([ndcg(uncorrected), ndcg(corrected), abs(found - 1).mean()])
        raw, corrected, error = np.mean(results, axis=0)
        case = user if jitter else "fixed order"
        scores = (f"{value:.3f}" for value in (untrained, raw, corrected, best))
        yield [folder.name, case, *scores, f"{error:.1%}" if jitter and user != "cascade" else ""]


def calibration_rows() -> Iterator[list[str]]:
    """Queries' showings follow Zipf's law. Common queries have better results, and better results stand higher."""
    random = np.random.default_rng(0)
    showings = np.repeat(random.zipf(1.6, TAIL_QUERIES).clip(max=100_000), 10)
    typical = 0.05 * showings**0.15
    pairs = pd.DataFrame({"qid": np.arange(len(showings)) // 10, "docno": np.arange(len(showings)), "shown": showings})
    pairs["truth"] = random.beta(1.5, 1.5 / typical - 1.5)
    liking = np.log(pairs.truth) + random.normal(size=len(pairs))
    pairs["position"] = liking.groupby(pairs.qid).rank(ascending=False).astype(int)
    pairs["clicked"] = random.binomial(pairs.shown, pairs.truth * EXAMINATION[pairs.position - 1])
    pairs["estimate"] = fts.click_model(pairs, impressions="shown", examination=EXAMINATION).relevance.relevance
    for lowest, band in pairs.groupby(
        pd.cut(pairs.shown, [*TAIL_BANDS, np.inf], right=False, labels=TAIL_BANDS), observed=True
    ):
        parts = (band, band[band.clicked > 0])
        yield [f"from {lowest:,}", *(f"{part[name].mean():.3f}" for part in parts for name in ("truth", "estimate"))]


def large_log(n_rows: int) -> pd.DataFrame:
    """Ten results for each showing, from 30 for each of 100,000 queries whose frequencies follow Zipf's law."""
    random, chances = np.random.default_rng(0), 1 / np.arange(1, 100_001)
    queries = np.repeat(random.choice(len(chances), n_rows // 10, p=chances / chances.sum()), 10)
    places = np.tile(np.arange(10), n_rows // 10)
    docs = (queries * 7919 + 2 * places + random.integers(12, size=n_rows)) % 1_000_003
    clicked = random.random(n_rows) < (docs % 10 + 1) / 12 / (places + 1)
    texts = pd.array([f"query number {number}" for number in range(len(chances))], "string[pyarrow]").take(queries)
    return pd.DataFrame({"query": texts, "docno": docs, "position": places + 1, "clicked": clicked})


def clicks(settings: Settings) -> None:
    log = large_log(settings.sized(N_ROWS))
    jobs = {
        "ours": partial(fts.click_model, log, n_jobs=THREADS),
        "pandas": lambda: log.groupby(["query", "docno", "position"], sort=False).clicked.agg(["sum", "size"]),
    }
    ours, theirs = race(jobs, rounds=3, patience=20).values()
    row = [f"{len(log):,}", f"{ours:.1f}", f"{theirs:.1f}"]
    settings.publish("clicks-speed", ["rows", "`click_model`, s", "a pandas group-by, s"], [row])
    header = ["showings", "true relevance", "estimate", "true, of clicked pairs", "estimate, of clicked pairs"]
    settings.publish("clicks-calibration", header, calibration_rows())
    folders, seeds = list(map(settings.folder, settings.some(NAMES))), settings.some(range(SEEDS))
    header = ["nDCG@10", "clicks", "untrained", "raw clicks", "corrected", "true labels", "examination's error"]
    settings.publish("clicks", header, (row for folder in folders for row in quality_rows(folder, seeds)))
