"""Folders that release 0.1.0 stored."""

import dask.dataframe as dd
import pandas as pd
from release.examples import (
    ASKED,
    COUNTS,
    DOCS,
    EXACT_STEPS,
    FIELDS,
    LATER,
    LESSONS,
    PAIRS,
    QRELS,
    QUERIES,
    WORLD,
    contents,
    counted,
    extras,
    fitted,
    gathered,
    learned,
    settings,
    start,
    statistics,
    words_of,
)
from release.recording import SAVED, case, roughly

import fts_batch as fts
from fts_batch.index import Index
from fts_batch.ranking import Reranker
from fts_batch.scoring import BM25F
from fts_batch.spelling import Speller
from fts_batch.text import Analyzer
from fts_batch.topics import PLSA, TopicScorer


def store():
    analyzer = Analyzer(connectors=":-+#", stopwords="english", stemmer="english")
    docs = pd.concat([DOCS, WORLD], ignore_index=True)
    index = Index.build(docs, FIELDS, id_column="docno", analyzer=analyzer)
    parts = dd.from_pandas(pd.concat([WORLD, DOCS[:3]], ignore_index=True), npartitions=2)
    writers = {
        "index-text-1": index.save,
        "index-counts-1": counted().save,
        "shards-stemmed-1": lambda path: fts.distributed.build_index(
            parts, ["body"], path, id_column="docno", analyzer=analyzer
        ),
        "plsa-index-1": fitted(index).save,
        "plsa-frame-1": PLSA(2, **EXACT_STEPS).fit(COUNTS, init=start(5, 5, 2)).save,
    }
    for model in ("linear", "lambdamart"):
        reranker = Reranker(BM25F(index, weights={"title": 2}), depth=6, model=model, **extras(index))
        writers[f"reranker-{model}-1"] = reranker.fit(LESSONS, QRELS).save
    for name, save in writers.items():
        if not (SAVED / name).exists():
            save(SAVED / name)


@case
def stored_index():
    index = Index.load(SAVED / "index-text-1")
    yield "contents", contents(index)
    yield "tokens", [index.analyzer.tokenize(text) for text in ASKED]
    yield "search", [BM25F(index).search(ASKED, 2), BM25F(index, piece_weight=0.5).search(ASKED, 2, min_match="all")]
    yield "texts", BM25F(index).score_texts(LATER.merge(pd.Series(ASKED, name="query"), how="cross"))
    yield "spelling", Speller(index, min_df=1).correct(["fishng brigde"])
    changed = index.drop(DOCS.docno[2:]).add(LATER)
    yield "changed", [contents(changed), BM25F(changed).search(ASKED, 2)]
    changed.save("again")
    again = Index.load("again", mmap=False).add(LATER.assign(docno="w1"), replace=True)
    yield "saved again", [contents(again), BM25F(again).search(ASKED, 2)]
    yield "concat", contents(Index.concat([index.drop(DOCS.docno), index.drop(index.ids[1:])]))


@case
def stored_counts():
    index = Index.load(SAVED / "index-counts-1")
    yield "contents", [contents(index), settings(index.analyzer), BM25F(index).search(["C++ Rust", "oak", "c"])]
    changed = index.drop([40]).add(pd.DataFrame({"docno": [7], "skills": "C++ Go", "wishes": "Rust"}))
    yield "changed", [contents(changed), BM25F(changed).search("C++ Go")]


@case
def stored_shards():
    sharded = fts.distributed.open_index(SAVED / "shards-stemmed-1")
    bm25 = fts.distributed.BM25F(sharded)
    yield "contents", [sharded.fields, sharded.n_shards, statistics(sharded.stats)]
    yield "search", gathered(bm25.search(ASKED))
    yield "score", bm25.score(pd.DataFrame({"query": "forest runs 猫", "docno": ["w3", "d00", "w2"]})).compute()


@case
def stored_topics():
    index, model = Index.load(SAVED / "index-text-1"), PLSA.load(SAVED / "plsa-index-1")
    yield "of an index", [learned(model), words_of(model)]
    yield "transform", roughly([model.transform(ASKED), model.transform(index.drop(DOCS.docno).add(LATER))])
    yield "scorer", roughly(TopicScorer(index, models=[model]).score(PAIRS))
    model = PLSA.load(SAVED / "plsa-frame-1")
    yield "of a frame", [learned(model), roughly([model.top_words(2), model.transform(COUNTS)])]


@case
def stored_rerankers():
    index = Index.load(SAVED / "index-text-1")
    for model in ("linear", "lambdamart"):
        for label, own in {"as saved": index, "changed": index.drop(["w1"]).add(LATER)}.items():
            reranker = Reranker.load(SAVED / f"reranker-{model}-1", BM25F(own, weights={"title": 2}), **extras(own))
            yield f"{model}, {label}", roughly([reranker.score(PAIRS), reranker.search(QUERIES, 3)])
