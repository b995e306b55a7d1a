"""Relevance on judged collections, cross-validated by query, with one recipe for all of them."""

import warnings
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import fts_batch as fts
from benchmarks.judged import ENGLISH, Collection, read_collection
from benchmarks.measure import THREADS, arguments, publish

NAMES = ("cranfield", "med", "cacm", "scifact", "awsdocs", "crowdflower")
# Most judged products are relevant and the others are not judged, so only the judged pairs can be ranked.
JUDGED_PAIRS_ONLY = "crowdflower"
DEPTH, FOLDS = 50, 5


def ndcg(run: pd.DataFrame, qrels: pd.DataFrame) -> float:
    return fts.evaluate(run, qrels)["nDCG@10"]


def lambdamart(pairs: pd.DataFrame, table: pd.DataFrame, qrels: pd.DataFrame) -> pd.DataFrame:
    """LightGBM on the same candidates and features, with those also standardised within each query."""
    from lightgbm import LGBMRanker

    groups = table.groupby(pairs.qid)
    inputs = pd.concat([table, ((table - groups.transform("mean")) / groups.transform("std")).add_suffix("_z")], axis=1)
    labels = pairs.merge(qrels, how="left").label.fillna(0).clip(lower=0).astype(int).to_numpy()
    codes, qids = pd.factorize(pairs.qid)
    folds, scores = (np.random.default_rng(42).permutation(len(qids)) % FOLDS)[codes], np.zeros(len(pairs))
    options = {"n_estimators": 300, "learning_rate": 0.03, "num_leaves": 7, "colsample_bytree": 0.5, "verbose": -1}
    for held_out in (folds == fold for fold in range(FOLDS)):
        model = LGBMRanker(label_gain=list(range(10)), n_jobs=THREADS, random_state=42, **options)
        model.fit(inputs[~held_out], labels[~held_out], group=np.unique(codes[~held_out], return_counts=True)[1])
        scores[held_out] = model.predict(inputs[held_out])
    return pairs[["qid", "docno"]].assign(score=scores)


def measure(collection: Collection, judged_only: bool) -> dict[str, float]:
    docs, queries, qrels = collection
    bm25 = fts.BM25F(fts.Index.build(docs, ["title", "text"], id_column="docno", analyzer=ENGLISH), k1=1.2)
    by_words = fts.TopicScorer(bm25.index)
    by_topics = fts.TopicScorer(bm25.index, models=by_words.models, method="q")
    scorers = {"rm3": fts.RM3(bm25), "topics_u": by_words, "topics_q": by_topics}
    # In index order, so that ties say nothing of the labels.
    judged = docs[["docno"]].merge(qrels[["qid", "docno"]]).merge(queries).sort_values("qid", kind="stable")
    judged = judged.reset_index(drop=True)

    def run_of(scorer: Any) -> pd.DataFrame:
        return judged.assign(score=scorer.score(judged)) if judged_only else scorer.search(queries)

    pairs = judged if judged_only else bm25.search(queries, DEPTH)[["qid", "docno"]].merge(queries)
    reranker = fts.Reranker(bm25, depth=DEPTH, scorers=scorers)
    runs = {
        "plain BM25": run_of(fts.BM25F(collection.plain_index(), k1=1.2)),
        "RM3": run_of(scorers["rm3"]),
        "Reranker": reranker.cross_validate(queries, qrels, folds=FOLDS, candidates=judged if judged_only else None),
        "LambdaMART": lambdamart(pairs, fts.features(pairs, bm25, scorers=scorers), qrels),
    }
    if not judged_only:
        runs["tune"] = fts.tune(bm25, queries, qrels, folds=FOLDS).cv_run
    return {name: ndcg(run, qrels) for name, run in runs.items()}


def table(folder: Path) -> tuple[list[str], list[list[str]]]:
    results = pd.DataFrame({name: measure(read_collection(folder / name), name == JUDGED_PAIRS_ONLY) for name in NAMES})
    base = results.loc["plain BM25"]
    rows = [["plain BM25", *(f"{value:.3f}" for value in base), ""]]
    for method in ("tune", "RM3", "Reranker", "LambdaMART"):
        gains = results.loc[method] / base - 1
        cells = [
            f"{results.at[method, name]:.3f} ({gain:+.1%})" if gain == gain else "" for name, gain in gains.items()
        ]
        rows.append([method, *cells, f"{gains.mean():+.1%}"])
    return ["nDCG@10", *NAMES, "mean"], rows


def main() -> None:
    options = arguments(__doc__, collections=True).parse_args()
    warnings.filterwarnings("ignore", "pLSA had not converged")
    publish("quality", *table(options.collections), options.write)


if __name__ == "__main__":
    main()
