"""Relevance on judged collections: of each scorer, and for long text, other languages, API names and topics."""

import functools
import math
from pathlib import Path
from string import ascii_lowercase, digits
from typing import Any

import numpy as np
import pandas as pd
from bm25s.stopwords import STOPWORDS_EN
from sklearn.preprocessing import normalize

import fts_batch as fts
from benchmarks.judged import Collection, read_collection
from benchmarks.settings import LackingError, Settings
from benchmarks.workloads import plain_words

NAMES = ("cranfield", "med", "cacm", "scifact", "awsdocs", "crowdflower")
# Most judged products are relevant and the others are not judged, so only the judged pairs can be ranked.
JUDGED_PAIRS_ONLY = "crowdflower"
DEPTH, FOLDS = 100, 5
DEFAULT_MODEL, E5 = "sentence-transformers/all-MiniLM-L6-v2", "intfloat/e5-small-v2"
TOO_LONG_FOR_E5 = "awsdocs"  # It would take over an hour of processor time.
# The analysis behind published BM25 figures: Lucene's stop words, no one-character tokens, and Snowball.
PLAIN = fts.Analyzer(split_compounds=False, stopwords=[*STOPWORDS_EN, *ascii_lowercase, *digits], stemmer="english")


def ndcg(run: pd.DataFrame, qrels: pd.DataFrame) -> float:
    return fts.evaluate(run, qrels)["nDCG@10"]


@functools.cache
def in_bfloat16(name: str) -> Any:
    """On a processor, this takes under half the time of float32."""
    from sentence_transformers import SentenceTransformer

    return SentenceTransformer(name, model_kwargs={"dtype": "bfloat16"})


def measure(name: str, collection: Collection, cache: Path | None) -> dict[str, float]:
    judged_only = name == JUDGED_PAIRS_ONLY
    docs, queries, qrels = collection
    index = fts.Index.build(docs, ["title", "text"], id_column="docno", analyzer=PLAIN, store=True, positions=True)
    bm25 = fts.BM25F(index, k1=1.2)
    # In index order, so that ties say nothing of the labels.
    judged = docs[["docno"]].merge(qrels[["qid", "docno"]]).merge(queries).sort_values("qid", kind="stable")
    judged = judged.reset_index(drop=True)

    def run_of(scorer: Any) -> pd.DataFrame:
        return judged.assign(score=scorer.score(judged)) if judged_only else scorer.search(queries)

    def learned(**options: Any) -> pd.DataFrame:
        reranker = fts.Reranker(bm25, depth=DEPTH, **options)
        return reranker.cross_validate(queries, qrels, folds=FOLDS, candidates=judged if judged_only else None)

    runs = {
        "plain BM25": run_of(fts.BM25F(collection.plain_index(PLAIN), k1=1.2)),
        "`BM25F`": run_of(bm25),
        "`tune`": None if judged_only else fts.tune(bm25, queries, qrels, folds=FOLDS).cv_run,
        "`Proximity`": run_of(fts.Proximity(bm25)),
        "`RM3`": run_of(fts.RM3(bm25)),
        "`Neighbours`": run_of(fts.Neighbours(bm25)),
        "`Reranker`": learned(),
        'with `scorers="auto"`': learned(scorers="auto"),
        "and LambdaMART": learned(scorers="auto", model="lambdamart"),
    }
    if cache:
        embeddings = fts.Embeddings(index, in_bfloat16(DEFAULT_MODEL), cache=cache)
        e5 = None if name == TOO_LONG_FOR_E5 else fts.Embeddings(index, in_bfloat16(E5), cache=cache)
        hybrid = fts.Hybrid([bm25, embeddings])
        runs |= {
            "`Embeddings`": run_of(embeddings),
            "`Hybrid` of the two": run_of(hybrid),
            "`Reranker` over it": learned(retriever=hybrid),
            'over it, `scorers="auto"`': learned(retriever=hybrid, scorers="auto"),
            "over it, with LambdaMART": learned(retriever=hybrid, scorers="auto", model="lambdamart"),
            "`Embeddings` with e5-small-v2": e5 and run_of(e5),
            "`Hybrid` with that": e5 and run_of(fts.Hybrid([bm25, e5])),
        }
    return {method: math.nan if run is None else ndcg(run, qrels) for method, run in runs.items()}


def quality(settings: Settings) -> None:
    if settings.write and not settings.vectors:
        raise LackingError("the manual's table has rows that need --vectors")
    results = pd.DataFrame(
        {name: measure(name, read_collection(settings.folder(name)), settings.vectors) for name in settings.some(NAMES)}
    )
    base = results.loc["plain BM25"]
    rows = [["plain BM25, nDCG@10", *(f"{value:.3f}" for value in base), ""]]
    for method, gains in (results[1:] / base - 1).iterrows():
        rows.append([method, *(f"{gain:+.1%}" if gain == gain else "" for gain in gains), f"{gains.mean():+.1%}"])
    settings.publish("quality", ["", *results, "mean"], rows)


WITH_LONG_TEXT = ("awsdocs", "scifact")


def window_figures(collection: Collection, cache: Path) -> list[float]:
    docs, queries, qrels = collection
    index = fts.Index.build(docs, ["title", "text"], id_column="docno", analyzer=PLAIN, store=True)
    best = fts.Embeddings(index, in_bfloat16(DEFAULT_MODEL), cache=cache)
    scorers = [best.replace(truncate=True), best.replace(vectors=best.vectors), best]
    return [ndcg(scorer.search(queries), qrels) for scorer in scorers]


def windows(settings: Settings) -> None:
    """Ways to read a long document."""
    if not settings.vectors:
        raise LackingError("it needs --vectors")
    rows = []
    for name in settings.some(WITH_LONG_TEXT):
        figures = window_figures(read_collection(settings.folder(name)), settings.vectors)
        rows.append([name, *(f"{figure:.3f}" for figure in figures)])
    settings.publish("windows", ["nDCG@10", "first window", "mean of windows", "best window"], rows)


LANGUAGES = {"Arabic": ("ar", "arabic"), "Chinese": ("zh", None), "German": ("de", "german"), "Thai": ("th", None)}


def mrr(collection: Collection, analyzer: fts.Analyzer) -> float:
    run = fts.BM25F(collection.plain_index(analyzer)).search(collection.queries, 10)
    relevant = run.merge(collection.qrels[collection.qrels.label > 0], on=["qid", "docno"])
    places = relevant.groupby("qid")["rank"].min() - run["rank"].min() + 1
    return float((1 / places).sum() / len(collection.queries))


PARAMS = {
    "weights": {"title": 5, "headers": 2.5, "code": 1.5, "body": 1},
    "b": {"title": 0.3, "headers": 0.5, "code": 0.7, "body": 0.75},
    "k1": 1.2,
}


def api_names(pages: pd.DataFrame) -> pd.Series:
    """The CamelCase titles that only one API page has, by docno."""
    titles = pages.set_index("docno").title
    titles = titles[titles.index.str.contains(r"/API_[^/]*\.md$")].drop_duplicates(keep=False)
    return titles[titles.str.isalnum() & (titles.map(fts.Analyzer().tokenize).str.len() > 1)]


OF_THE_PAPER = ("med", "cranfield", "cacm")
PUBLISHED = {"cosine": (49.0, 35.2, 21.9), "PLSI-U*": (72.1, 40.4, 27.6), "PLSI-Q*": (66.3, 40.1, 28.3)}


def nine_point_precision(run: pd.DataFrame, qrels: pd.DataFrame) -> float:
    """Interpolated precision in %, averaged over recall 10% to 90% and over the judged queries."""
    ranked, means = dict(iter(run.groupby("qid").docno)), []
    for qid, relevant in qrels[qrels.label > 0].groupby("qid").docno:
        places = np.flatnonzero(ranked.get(qid, relevant[:0]).isin(relevant)) + 1
        precision = np.zeros(len(relevant))
        precision[: len(places)] = np.arange(1, len(places) + 1) / places
        interpolated = np.maximum.accumulate(precision[::-1])[::-1]
        means.append(interpolated[-(-np.arange(1, 10) * len(relevant) // 10) - 1].mean())
    return 100 * float(np.mean(means))


def cosine_run(index: fts.Index, queries: pd.DataFrame) -> pd.DataFrame:
    idf = np.log(len(index) / index.stats.doc_freq.to_numpy())
    asked = [index.terms.get_indexer(index.analyzer.tokenize(query)) for query in queries["query"]]
    vectors = np.array([np.bincount(terms[terms >= 0], minlength=len(idf)) for terms in asked]) * idf
    scores = pd.DataFrame(normalize(vectors) @ normalize(index.counts() * idf).T, queries.qid, index.ids)
    run = scores.stack().rename("score").reset_index()
    return run[run.score > 0].sort_values(["qid", "score"], ascending=[True, False], kind="stable")


def topic_precisions(collection: Collection, seed: int) -> dict[str, float]:
    """One recipe: stop words, Snowball, `TopicScorer`'s defaults, and scores mixed half and half."""
    index = collection.plain_index()
    queries, depth = collection.queries, len(index)
    by_words = fts.TopicScorer(index, random_state=seed)
    by_topics = fts.TopicScorer(index, models=by_words.models, method="q")
    cosine, bm25 = cosine_run(index, queries), fts.BM25F(index).search(queries, depth)
    smoothed, folded = by_words.search(queries, depth), by_topics.search(queries, depth)
    runs = {
        "cosine": cosine,
        "PLSI-U*": fts.fuse([cosine, smoothed], method="linear"),
        "PLSI-Q*": fts.fuse([cosine, folded], method="linear"),
        "BM25": bm25,
        "BM25 fused with `u`": fts.fuse([bm25, smoothed], method="linear"),
        "BM25 fused with `q`": fts.fuse([bm25, folded], method="linear"),
        "BM25 fused with both": (both := fts.fuse([bm25, smoothed, folded], weights=[2, 1, 1], method="linear")),
    }
    precisions = {name: nine_point_precision(run, collection.qrels) for name, run in runs.items()}
    # Recipes were compared on every third query.
    untouched = collection.qrels[~collection.qrels.qid.isin(queries.qid[::3])]
    precisions["BM25, untouched queries"] = nine_point_precision(bm25, untouched)
    precisions["BM25 fused with both, untouched queries"] = nine_point_precision(both, untouched)
    return precisions | {"mean beta": float(np.mean([model.beta_ for model in by_words.models]))}


def topic_retrieval(settings: Settings) -> None:
    """Table 3 of Hofmann, "Probabilistic Latent Semantic Indexing" (SIGIR 1999), in the paper's own measure."""
    folder, seeds = settings.folder(""), settings.some(range(3))
    columns = [
        pd.DataFrame([topic_precisions(read_collection(folder / name), seed) for seed in seeds]).mean()
        for name in OF_THE_PAPER
    ]
    rows = []
    for method in columns[0].index:
        published = [f" ({figure})" for figure in PUBLISHED.get(method, ())] or [""] * len(OF_THE_PAPER)
        digits = 2 if method == "mean beta" else 1
        rows.append(
            [
                method,
                *(f"{column[method]:.{digits}f}{theirs}" for column, theirs in zip(columns, published, strict=True)),
            ]
        )
    settings.publish("topic-retrieval", ["ours (published)", *OF_THE_PAPER], rows)


def languages(settings: Settings) -> None:
    rows = []
    for language, (code, stemmer) in settings.some(LANGUAGES.items()):
        collection = read_collection(settings.folder(f"xquad-{code}"))
        analyzers = fts.Analyzer(), stemmer and fts.Analyzer(stemmer=stemmer), fts.Analyzer(ngrams=4)
        rows.append([language, *(f"{mrr(collection, analyzer):.3f}" if analyzer else "" for analyzer in analyzers)])
    settings.publish("languages", ["RR@10", "default", "with a stemmer", "`ngrams=4`"], rows)


def names(settings: Settings) -> None:
    """Finding an API page by its name, and what splitting compounds does to questions."""
    docs, questions, qrels = read_collection(settings.folder("awsdocs"))
    pages = fts.io.read_markdown(docs.set_index("docno").text)
    titles, rows = api_names(pages), []
    for split, piece_weight in settings.some([(True, 1), (True, 0.5), (False, 1)]):
        analyzer = fts.Analyzer(connectors=":-./@", split_compounds=split)
        index = fts.Index.build(pages, PARAMS["weights"], id_column="docno", analyzer=analyzer)
        for scorer in (bm25 := fts.BM25F(index, piece_weight=piece_weight, **PARAMS), fts.Reranker(bm25)):
            firsts = (scorer.search(queries, 1) for queries in (titles, plain_words(titles)))
            shares = [f"{(run.qid == run.docno).sum() / len(titles):.1%}" for run in firsts]
            rows.append(
                [type(scorer).__name__, split * piece_weight, *shares, f"{ndcg(scorer.search(questions), qrels):.3f}"]
            )
    header = ["scorer", "a piece's weight", "first for its name", "for the name as words", "questions, nDCG@10"]
    settings.publish("names", header, rows)
