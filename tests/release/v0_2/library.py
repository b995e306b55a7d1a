"""What release 0.2.0 added in Python."""

import pickle
from pathlib import Path

import dask.dataframe as dd
import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
from release.examples import (
    BY_OTHER_NAMES,
    DOCS,
    EXACT_STEPS,
    FIELDS,
    LESSONS,
    PAIRS,
    PRIORS,
    QRELS,
    QUERIES,
    as_scorer,
    built,
    contents,
    fitted,
    gathered,
    renamed,
    themes,
)
from release.recording import case, refused, roughly, write
from release.v0_2.examples import (
    ARRIVALS,
    LOG,
    OURS,
    PHRASES,
    POSITIVES,
    SHOP,
    SHOPPERS,
    TERMS,
    TEXTS,
    THEIRS,
    Letters,
    brief,
    candidates,
    cells,
    filtered,
    overlap,
    shop_index,
    with_more_types,
)

import fts_batch as fts
from fts_batch.matching import duplicates, match
from fts_batch.neural import CrossEncoder, Embeddings
from fts_batch.ranking import Hybrid, Neighbours, best_passage, negatives
from fts_batch.scoring import Proximity, QueryLikelihood, TfIdf, highlight
from fts_batch.text import passages


@case
def names():
    public = [duplicates, match, CrossEncoder, Embeddings, Hybrid, Neighbours, best_passage, negatives, Proximity]
    public += [QueryLikelihood, TfIdf, highlight, passages]
    yield "at the top", [getattr(fts, item.__name__) is item and item.__name__ in fts.__all__ for item in public]


@case
def analysis():
    text = "<p>The server-side <b>Get</b>Object of 42 s3 boats &amp; a lamp</p><script>track()</script>"
    for options in (
        {"strip_html": True},
        {"connectors": "-", "split_connectors": True},
        {"min_length": 3, "numbers": False},
        {"ngrams": 3, "strip_html": True},
        {"ngrams": 4, "stopwords": "english", "stemmer": "english", "connectors": "-"},
        {"rules": 1},
        {"rules": 2},
    ):
        analyzer = fts.Analyzer(**options)
        yield str(options), [analyzer.tokenize(text), [bool(getattr(analyzer, name)) for name in options]]
    yield "n-grams", fts.BM25F(built(ngrams=3)).search(["mapel forest", "otters"], 3)


@case
def stored_columns():
    docs = with_more_types(SHOP[:4])
    index = fts.Index.build([docs[:2], docs[2:]], FIELDS, id_column="docno", store=True, positions=True)
    yield "all", [index.stored, index.has_positions, cells(index.documents())]
    yield "some", index.documents(["d03", "d00"], ["title", "stars"])
    yield "none", [built().stored, built().has_positions]
    index = fts.Index.build(SHOP[:3], FIELDS, id_column="docno", store=["shop", "stock"])
    changed = fts.Index.concat([index.drop(["d00"]).add(ARRIVALS), index.drop(["d01", "d02"])])
    yield "changed", changed.documents()
    changed.save("index", scorers=[fts.BM25F(changed, k1=1.2), TfIdf(changed)])
    loaded = fts.Index.load("index", check=True)
    yield "load", [contents(loaded), loaded.documents()]
    yield (
        "scorers",
        [scorer.search(QUERIES) for scorer in (fts.BM25F(loaded, k1=1.2), TfIdf(loaded), fts.BM25F(loaded))],
    )


@case
def other_tables():
    index = fts.Index.build(pl.DataFrame(cells(SHOP)), FIELDS, id_column="docno", store=["shop", "stars"])
    bm25 = fts.BM25F(index, boost=pl.DataFrame(cells(SHOP[["docno", "stars"]])))
    kinds = {"polars": pl.DataFrame, "arrow": pa.table, "duckdb": lambda columns: duckdb.from_arrow(pa.table(columns))}
    for name, kind in kinds.items():
        scored = bm25.score(kind(cells(PAIRS)), keep=True)
        run = bm25.search(kind(cells(SHOPPERS)), 2, within="shop", fetch="stars", keep=True)
        yield name, [[type(table).__module__.partition(".")[0], cells(table)] for table in (scored, run)]
    yield "series", bm25.score(pl.DataFrame(cells(PAIRS))).to_list()
    yield "evaluate", fts.evaluate(bm25.search(pl.DataFrame(cells(LESSONS))), pl.DataFrame(cells(QRELS)))
    yield "match", cells(match(pl.DataFrame(cells(OURS)), pl.DataFrame(cells(THEIRS)), "name"))


@case
def scoring():
    index = shop_index()
    bm25 = fts.BM25F(index, weights={"title": 3}, b={"title": 0.3})
    yield "bm25f", filtered(bm25)
    yield "boost", [filtered(fts.BM25F(index, boost="stars")), fts.BM25F(index, boost=PRIORS.stars).search(QUERIES, 3)]
    yield "within two", bm25.search(SHOPPERS.assign(stock=[0, 1, 2]), within=["shop", "stock"])
    yield "no positions", refused(ValueError, fts.BM25F(built()).search, "oak elm", phrases="whole")
    for kind, options in ((TfIdf, {"sublinear": True}), (QueryLikelihood, {"mu": 20})):
        name, scorer = kind.__name__, kind(index, weights={"title": 2}, n_jobs=2, progress=False, **options)
        yield name, [as_scorer(kind(index)), filtered(scorer)]
        yield f"{name}, params", [[scorer.params[key] for key in options], kind(index, **scorer.params).score(PAIRS)]
        yield f"{name}, float64", kind(index, dtype="float64").score(PAIRS)
        yield f"{name}, more", [scorer.score_texts(TEXTS), scorer.score_matrix(["oak"]), scorer.explain(PAIRS)]
        yield f"{name}, terms", scorer.search(TERMS, 2)
    yield "terms", [bm25.search(TERMS, 3), bm25.score_matrix(TERMS)]
    near = Proximity(bm25, ordered=0.5, unordered=0.2, window=3)
    yield "proximity", [as_scorer(Proximity(bm25)), filtered(near), near.score_texts(TEXTS)]
    yield "pickles", [pickle.loads(pickle.dumps(scorer)).score(PAIRS) for scorer in (bm25, near)]


@case
def mixed_scorers():
    index = shop_index()
    bm25 = fts.BM25F(index)
    rm3 = fts.RM3(bm25, n_docs=3, n_terms=4)
    yield "rm3", roughly([filtered(rm3), rm3.score_texts(TEXTS), fts.RM3(**rm3.params).score(PAIRS)])
    yield (
        "expand",
        roughly(
            [rm3.expand(QUERIES).sort_values(["qid", "term"], ignore_index=True), bm25.search(rm3.expand(QUERIES), 2)]
        ),
    )
    yield "rule", roughly(filtered(fts.Reranker(bm25)))
    hybrid = Hybrid([bm25, TfIdf(built(ngrams=3))], weights=[1, 2], depth=18)
    yield "hybrid", [as_scorer(Hybrid([bm25, QueryLikelihood(index)])), Hybrid(**hybrid.params).search("mapel oak", 3)]
    yield "hybrid, filters", filtered(Hybrid([bm25, TfIdf(index)], weights=[2, 1]))
    near = Neighbours(bm25, n=3, weight=0.4)
    yield "neighbours", roughly([as_scorer(Neighbours(bm25)), filtered(near), Neighbours(**near.params).score(PAIRS)])
    yield "graph", roughly(near.graph[:3])


@case
def models():
    index = shop_index()
    embeddings = Embeddings(index, lambda texts: list(Letters(texts)), n_jobs=1, progress=False)
    yield "embeddings", roughly([as_scorer(embeddings), filtered(embeddings), embeddings.vectors[:2]])
    yield (
        "feedback",
        roughly(
            [embeddings.replace(feedback=2).search(QUERIES, 2), Embeddings(index, Letters, feedback=1).score(PAIRS)]
        ),
    )
    yield "vectors", roughly(Embeddings(built(), Letters, vectors=np.array(Letters(DOCS.title))).score(PAIRS))
    for turn in ("first", "second"):
        cached = Embeddings(index, Letters, fields="body", cache="vectors", device="cpu")
        yield f"cache, {turn}", roughly(cached.score(PAIRS))
    cached.save("embeddings")
    cached.save("embeddings", overwrite=True)
    yield "load", roughly(Embeddings.load("embeddings", index, Letters, feedback=2).score(PAIRS))
    yield "other documents", refused(ValueError, Embeddings.load, "embeddings", index.drop(["d00"]), Letters)
    yield "hybrid", roughly(Hybrid([fts.BM25F(index), embeddings]).search(QUERIES, 3))
    crossed = CrossEncoder(index, overlap)
    yield "cross-encoder", [as_scorer(crossed), filtered(crossed)]
    yield "its options", CrossEncoder(index, overlap, fields=["title"], cache="scores", device="cpu").score(PAIRS)


@case
def highlights_and_passages():
    index = shop_index(stemmer="english")
    pairs = pd.DataFrame(
        {"query": ["forest oak", "otters", "object runs", "none"], "docno": ["d09", "d04", "d14", "d03"]}
    )
    yield "highlight", highlight(pairs, index, "body")
    yield "options", highlight(renamed(pairs), index, "body", words=3, tags=("[", "]"), query="text", doc="page")
    cut = passages(DOCS[:5], "body", words=4, overlap=1)
    yield "passages", [cut, passages(DOCS[:1], "body")]
    yield (
        "integer ids",
        passages(DOCS[3:5].assign(page=[7, 8])[["page", "body"]], "body", words=5, overlap=0, id_column="page"),
    )
    run = fts.BM25F(fts.Index.build(cut, FIELDS, id_column="docno", store="body")).search(QUERIES, fetch="body")
    yield "best", [best_passage(run), best_passage(renamed(run), k=1, qid="topic", doc="page")]


@case
def matching():
    yield "by default", match(OURS, THEIRS, "name")
    yield "more", match(OURS, THEIRS, ["name", "street"], k=2, min_score=0.3, n_jobs=2, progress=False)
    yield "one to one", match(OURS, THEIRS, {"name": 2, "street": 1}, one_to_one=True, within="town")
    yield "words", match(OURS, THEIRS, "name", analyzer=fts.Analyzer(stemmer="english"))
    yield "duplicates", [duplicates(THEIRS, "name"), duplicates(THEIRS, "name", min_score=0.3, within="town")]
    yield "of words", duplicates(OURS, ["name"], min_score=0.5, analyzer=fts.Analyzer(stemmer="english"))


@case
def spelling():
    index, queries = shop_index(), ["oakelm birch", "the rivr otter", "buck et policy", "boats brigde"]
    for context in (None, True, False):
        yield str(context), fts.Speller(index, min_df=1, context=context).correct(queries)
    yield "no positions", refused(ValueError, fts.Speller, built(), context=True)


@case
def topics():
    index = shop_index()
    model = fitted(index)
    every = model.top_documents(len(index)).sort_values(["topic", "docno"], ignore_index=True)
    yield "documents", roughly([every.drop(columns="rank"), model.top_documents().drop(columns="docno")])
    yield "score", -np.log(2 * len(index.terms)) < model.score(index) < 0
    model.report("bare.html")
    model.report("report.html", index, n_words=len(index.terms), n_documents=len(index))
    yield (
        "report",
        [Path("bare.html").exists(), [text in Path("report.html").read_text() for text in ("otter", "d07", "north")]],
    )
    fast = fts.PLSA(3, solver="fast", n_init=8, stopwords="english").fit(index)
    yield "fast", [fast.solver, themes(fast.top_words(3))]
    yield (
        "filters",
        roughly(
            fts.TopicScorer(index, models=[model])
            .search(SHOPPERS, 1, within="shop", min_match=2, keep=True)
            .drop(columns="docno")
        ),
    )


@case
def learning():
    index = shop_index()
    bm25 = fts.BM25F(index)
    yield "features", fts.features(LOG[:8], bm25, priors=["stars", "is_new"], columns=["ctr"], positional=True)
    reranker = fts.Reranker(bm25, scorers={"tfidf": TfIdf(index)}, priors=["stars"], columns=["ctr"])
    reranker.fit(LOG, label="clicked")
    yield "log", roughly([reranker.rerank(LOG[:12], keep=True), reranker.importances_.sort_index()])
    yield "search", roughly(reranker.search(QUERIES.assign(ctr=0.5), 2))
    yield "explain", roughly(reranker.explain(LOG[1:2]))
    yield "texts", roughly(reranker.score_texts(ARRIVALS.assign(query="oak otter", ctr=0.3)))
    reranker.save("model")
    yield "load", roughly(fts.Reranker.load("model", index).score(LOG[:6]))
    run = reranker.cross_validate(LOG, label="clicked", folds=9)
    yield "a fold for each query", roughly([run[:12], fts.evaluate(run, label="clicked")])
    no_ids = fts.Reranker(bm25, positional=False, priors=["stars"]).fit(LOG.drop(columns="qid"), label="clicked")
    yield "no query ids", roughly(no_ids.score(PAIRS))
    trees = fts.Reranker(bm25, priors=["stars"], model="lambdamart").fit(LOG, label="clicked")
    before, after = (fts.evaluate(scorer.search(LESSONS), QRELS).iloc[0] for scorer in (bm25, trees))
    yield "lambdamart learns", after > before + 0.05
    yield (
        "retriever",
        candidates(fts.Reranker(bm25, retriever=TfIdf(index), depth=3).fit(LESSONS, QRELS).search(QUERIES, 3)),
    )

    scored = LOG.assign(bm25=bm25.score(LOG))
    yield "one table", fts.evaluate(scored, measures=["nDCG@3", "NumRet"], score="bm25", label="clicked")
    tuned = fts.tune(bm25, candidates=LOG, label="clicked", n_trials=1, folds=3)
    yield "tune", [tuned.cv_score, tuned.trials]
    yield "negatives", negatives(bm25, QUERIES, POSITIVES)
    yield (
        "their options",
        negatives(bm25, renamed(QUERIES), renamed(POSITIVES), 2, skip=1, fetch="title", **BY_OTHER_NAMES),
    )
    yield "margin", negatives(bm25, QUERIES, POSITIVES, n=2, margin=0.95, within="shop")


@case
def files():
    write("bare.csv", "d1;7;2\nd2;7;0\n")
    yield (
        "columns",
        [
            fts.io.read_qrels("bare.csv", columns=["docno", "qid", "label"]),
            fts.io.read_run("bare.csv", columns=["docno", "qid", "score"]),
        ],
    )
    run = pd.DataFrame({"qid": ["a", "a", "b"], "docno": ["x", "007", "x"], "score": [2.5, 0.5, 1.25]})
    with pd.ExcelWriter("book.xlsx") as book:
        for sheet, frame in {"old": run[:1], "new": run, "judged": POSITIVES}.items():
            frame.to_excel(book, sheet_name=sheet, index=False)
    yield "sheets", [fts.io.read_run("book.xlsx", sheet="new"), fts.io.read_qrels("book.xlsx", sheet="judged")]
    for name in ("run.feather", "run.json"):
        fts.io.write_run(run, name)
        yield name, fts.io.read_run(name).to_dict("list")
    write("marco.tsv", "1\t7\t1\n1\t9\t2\n")
    yield "ranks", fts.io.read_run("marco.tsv")


@case
def distributed():
    docs = dd.from_pandas(SHOP, npartitions=2)
    sharded = fts.distributed.build_index(
        docs, FIELDS, "shards", id_column="docno", store=["shop", "stars"], positions=True
    )
    yield "stored", sharded.stored
    scorers = {
        "boost": fts.distributed.BM25F(sharded, boost="stars"),
        "tfidf": fts.distributed.TfIdf(sharded, sublinear=True),
        "likelihood": fts.distributed.QueryLikelihood(sharded, mu=20),
        "proximity": fts.distributed.Proximity(fts.distributed.BM25F(sharded), window=3),
    }
    for name, scorer in scorers.items():
        within = scorer.search(SHOPPERS, 2, within="shop", fetch="stars", keep=True, min_score=0.1)
        runs = [scorer.score(PAIRS, keep=True), within, scorer.search(PHRASES, 2, phrases="quoted", slop=1)]
        yield name, [brief(gathered(run)) for run in runs]
    yield "terms", gathered(scorers["boost"].search(TERMS, 2))
    model = fts.distributed.fit_plsa(sharded, 3, init=fitted(built()), **EXACT_STEPS)
    yield "documents", roughly(model.top_documents(2).drop(columns="docno"))


@case
def pyterrier():
    index = built()
    run = fts.pyterrier.transformer(fts.BM25F(index), k=2)(QUERIES)
    columns = ["qid", "query", "docno", "score", "rank"]
    yield "search", run[columns]
    yield "score", fts.pyterrier.transformer(TfIdf(index))(run)[columns]
