"""Folders that release 0.2.0 stored."""

import contextlib
import pickle
import shutil
import tempfile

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
    NEW,
    PAIRS,
    QRELS,
    QUERIES,
    WORLD,
    contents,
    fitted,
    gathered,
    learned,
    settings,
    start,
    statistics,
    words_of,
)
from release.recording import SAVED, case, command, roughly, table
from release.v0_2.command_line import facts, write_shop
from release.v0_2.examples import (
    ARRIVALS,
    LOG,
    PHRASES,
    SHOP,
    SHOPPERS,
    TERMS,
    TEXTS,
    Letters,
    brief,
    candidates,
    cells,
    filtered,
    with_more_types,
)

import fts_batch as fts

EXTRA = {"shop": "east", "stars": 1.5, "stock": 7, "is_new": False}
# Later rules may cut these otherwise, and a stored index must not.
ODD = pd.DataFrame(
    [("w5", "Kaua\u02bbi Lee,Ann K. R. Holt", "Zentol 2.5 mg bolt 1/2 in ti\u1ebfng Vi\u1ec7t")], columns=DOCS.columns
)
WIDE = with_more_types(pd.concat([SHOP, pd.concat([WORLD, ODD]).assign(**EXTRA)], ignore_index=True))
ADDED = with_more_types(
    pd.concat([ARRIVALS, LATER.assign(**EXTRA), ODD.assign(docno="w6", **EXTRA)], ignore_index=True)
)
WORDS = [*ASKED, *ODD.title, *ODD.body]
QUOTED = [*PHRASES, '"server side"', '"的猫"', '"cafe naive"']
LONG = pd.DataFrame({"docno": ["a", "b", "c"], "body": ["oak " * 300 + "elm", "elm oak " * 255, "oak ash"]})
LONGER = LONG.assign(body=["oak " * 70_000 + "elm", "elm " * 256, "oak ash"])


def stored_scorers(index):
    return {
        "default": fts.BM25F(index),
        "boosted": fts.BM25F(
            index, weights={"title": 3}, b={"title": 0.3}, piece_weight=0.5, boost="stars", dtype="float64"
        ),
        "tfidf": fts.TfIdf(index),
        "likelihood": fts.QueryLikelihood(index),
    }


def with_bm25f(index):
    return lambda path: index.save(path, scorers=[fts.BM25F(index)])


def store():
    analyzer = fts.Analyzer(connectors=":-+#", split_connectors=True, stopwords="english", stemmer="english")
    options = {"id_column": "docno", "analyzer": analyzer, "positions": True}
    index = fts.Index.build(WIDE, FIELDS, store=True, **options)
    bm25 = fts.BM25F(index, weights={"title": 2})
    grams = fts.Analyzer(ngrams=3, strip_html=True, connectors="-", min_length=2, numbers=False)
    marked = WIDE[:6].assign(title="<b>" + WIDE.title + "</b> 42 a")
    counts = {"skills": COUNTS.to_numpy() / 4, "wishes": COUNTS.to_numpy()[::-1] * 0.3}
    parts = dd.from_pandas(WIDE[[*SHOP]], npartitions=2)
    learning = {"priors": ["stars"], "columns": ["ctr"], "scorers": {"rm3": fts.RM3(bm25), "tfidf": fts.TfIdf(index)}}
    writers = {
        "index-text-2": lambda path: index.save(path, scorers=stored_scorers(index).values()),
        "index-command-2": lambda path: command(f"index docs.csv --fields title,body --out '{path}'"),
        "index-ngrams-2": with_bm25f(
            fts.Index.build(pd.concat([marked, WIDE[18:]]), ["title"], **options | {"analyzer": grams})
        ),
        "index-counts-2": with_bm25f(
            fts.Index.from_counts(
                counts, list(COUNTS), ids=list(COUNTS.index), analyzer=fts.Analyzer(pretokenized=True)
            )
        ),
        "index-long-2": with_bm25f(fts.Index.build(LONG, ["body"], id_column="docno", positions=True)),
        "index-longer-2": fts.Index.build(LONGER, ["body"], id_column="docno").save,
        "shards-2": lambda path: fts.distributed.build_index(
            parts, FIELDS, path, store=["title", "shop", "stars", "stock"], **options
        ),
        "plsa-index-2": fitted(index).save,
        "plsa-frame-2": fts.PLSA(2, solver="fast", **EXACT_STEPS).fit(COUNTS, init=start(5, 5, 2)).save,
        "reranker-linear-2": fts.Reranker(bm25, **learning).fit(LOG, label="clicked").save,
        "reranker-lambdamart-2": fts.Reranker(bm25, model="lambdamart", **learning).fit(LOG, label="clicked").save,
        "reranker-retriever-2": fts.Reranker(bm25, retriever=fts.TfIdf(index), depth=4).fit(LESSONS, QRELS).save,
        "reranker-command-2": lambda path: command(
            f"train '{SAVED / 'index-text-2'}' log.csv --label clicked --columns ctr --priors stars "
            f"--scorers query-likelihood,neighbours --neighbours-n 3 --k1 1.2 --out '{path}'"
        ),
        "embeddings-function-2": fts.Embeddings(index, Letters, feedback=2).save,
        "embeddings-cache-2": lambda path: fts.Embeddings(index, Letters, cache=path).search(QUERIES),
    }
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        write_shop()
        for name, save in writers.items():
            if not (SAVED / name).exists():
                save(SAVED / name)


def copied(name, target="index"):
    """A copy in the case's folder, which may be written to."""
    return shutil.copytree(SAVED / name, target)


def totals(index):
    """The contents as matrices, for counts that are large or not whole."""
    fields = [[index.counts(field).astype(float), index.lengths(field).astype(float)] for field in index.fields]
    return [index.ids, index.terms, fields, statistics(index.stats)]


def put_to_use(name, queries, added, view=contents, **search):
    """Search, score, change, save over and reopen a stored index."""

    def used(index):
        pairs = pd.DataFrame({"query": queries}).merge(pd.Series(index.ids[-3:], name="docno"), how="cross")
        scorers = [fts.BM25F(index), fts.BM25F(index, k1=0.9), fts.TfIdf(index), fts.QueryLikelihood(index)]
        return [[brief(scorer.search(queries, 2, **search)), scorer.score(pairs).to_numpy()] for scorer in scorers]

    index = fts.Index.load(copied(name, name))
    yield f"{name}, contents", [view(index), settings(index.analyzer), index.has_positions, index.stored]
    yield f"{name}, as saved", used(index)
    yield f"{name}, pickled", fts.BM25F(pickle.loads(pickle.dumps(index))).search(queries, 2)
    first, others = index.drop(index.ids[1:]), index.drop(index.ids[:1])
    changed = fts.Index.concat([others.add(added), first])
    changed.save(name, overwrite=True, scorers=[fts.BM25F(changed)])
    again = fts.Index.load(name, check=True)
    yield f"{name}, saved over", [view(again), used(again)]


@case
def stored_index():
    index = fts.Index.load(SAVED / "index-text-2")
    yield "contents", [contents(index), settings(index.analyzer), index.has_positions, index.stored]
    yield "documents", cells(index.documents())
    yield "tokens", [index.analyzer.tokenize(text) for text in WORDS]
    for name, scorer in stored_scorers(index).items():
        yield name, [filtered(scorer), brief(scorer.search(WORDS, 2)), brief(scorer.search(TERMS, 2))]
        yield (
            f"{name}, more",
            [scorer.score_texts(TEXTS), scorer.score_matrix(["oak"]), brief(scorer.explain(PAIRS))],
        )
    bm25 = fts.BM25F(index, k1=0.9, piece_weight=0.5)
    yield "not stored", [filtered(bm25), filtered(fts.Proximity(bm25))]
    yield "phrases", [bm25.search(QUOTED, phrases="quoted", slop=slop) for slop in (0, 2)]
    yield "fetch", cells(bm25.search(QUERIES, 1, fetch=[name for name in index.stored if name != "docno"]))
    yield "highlight", fts.highlight(bm25.search(ASKED, 1, keep=True), index, "body", words=4)
    yield "features", fts.features(PAIRS, bm25, priors=["stock"], positional=True)
    yield "spelling", fts.Speller(index, min_df=1).correct(["fishng brigde", "oakelm"])
    yield "feedback", roughly([fts.RM3(bm25).score(PAIRS), fts.Neighbours(bm25, n=3).score(PAIRS)])


@case
def stored_index_changed():
    def used(index):
        runs = [scorer.search(QUOTED, 2, phrases="quoted", fetch="stock") for scorer in stored_scorers(index).values()]
        return [
            *map(brief, runs),
            brief(fts.BM25F(index).search(WORDS, 2)),
            fts.BM25F(index).score(PAIRS, missing="nan"),
        ]

    index = fts.Index.load(copied("index-text-2"))
    yield "in memory", used(fts.Index.load("index", mmap=False, check=True))
    yield "pickled", used(pickle.loads(pickle.dumps(index)))
    yield (
        "pickled scorers",
        [pickle.loads(pickle.dumps(scorer)).score(PAIRS) for scorer in stored_scorers(index).values()],
    )
    index.save("again", scorers=stored_scorers(index).values())
    yield "saved again", used(fts.Index.load("again"))
    changed = index.drop(DOCS.docno[5:]).add(ADDED)
    yield "changed", [contents(changed), used(changed)]
    fresh = fts.Index.build(ADDED, FIELDS, id_column="docno", analyzer=index.analyzer, store=True, positions=True)
    yield "concat", used(fts.Index.concat([fresh, index]))
    changed.save("index", overwrite=True, scorers=stored_scorers(changed).values())
    again = fts.Index.load("index").add(ADDED[:1].assign(docno="d00"), replace=True)
    yield "saved over", [cells(again.documents()), used(again)]


@case
def stored_other_indexes():
    yield from put_to_use("index-command-2", list(QUERIES["query"]), NEW)
    added = pd.concat([LATER, ODD.assign(docno="w6", title="<i>Kaua\u02bbi</i> 2.5 K. R.")])
    yield from put_to_use("index-ngrams-2", ["ottre", "cafes", "的猫", "Kauai"], added)
    added = pd.DataFrame({"docno": [7], "skills": "C++ Go", "wishes": "Rust"})
    yield from put_to_use("index-counts-2", ["C++ Rust", "oak Go"], added, totals)
    added = pd.DataFrame({"docno": ["d"], "body": "ash " * 400 + "oak elm"})
    yield from put_to_use("index-long-2", ["oak", "oak elm"], added, totals, phrases="whole")
    yield from put_to_use("index-longer-2", ["oak", "oak elm"], added, totals)


@case
def stored_indexes_on_the_command_line():
    write_shop()
    for name, flags in {
        "index-command-2": "",
        "index-text-2": "--within shop --fetch title,day --highlight body",
    }.items():
        copied(name, name)
        yield name, [facts(name), table(f"search {name} queries.csv -k 2 {flags}"), table(f"score {name} pairs.csv")]
    command("index new.csv --fields title --out index-command-2 --overwrite")
    yield "replaced", fts.Index.load("index-command-2").ids
    yield "rerank", roughly(table(f"rerank index-text-2 {copied('reranker-command-2', 'model')} few.csv"))
    yield (
        "topics",
        roughly(table(f"topics {copied('plsa-index-2', 'topics')} --apply new.csv").drop(columns="topic_label")),
    )
    yield "shards", facts(copied("shards-2", "shards"))


@case
def stored_shards():
    sharded = fts.distributed.open_index(copied("shards-2"))
    yield "contents", [sharded.fields, sharded.n_shards, sharded.stored, statistics(sharded.stats)]
    bm25 = fts.distributed.BM25F(sharded)
    scorers = {
        "default": bm25,
        "boosted": fts.distributed.BM25F(sharded, weights={"title": 3}, piece_weight=0.5, boost="stars"),
        "tfidf": fts.distributed.TfIdf(sharded),
        "likelihood": fts.distributed.QueryLikelihood(sharded),
        "proximity": fts.distributed.Proximity(bm25),
    }
    for name, scorer in scorers.items():
        runs = [
            scorer.search(SHOPPERS, 2, within="shop", fetch=["title", "stock"]),
            scorer.search(QUOTED, 2, phrases="quoted"),
        ]
        yield name, [scorer.score(PAIRS).compute(), *(brief(gathered(run)) for run in runs)]
    yield "words", gathered(bm25.search(WORDS, 2))
    yield "pickled", pickle.loads(pickle.dumps(sharded)).n_shards
    yield "spelling", fts.Speller(sharded).correct("fishng brigde")
    model = fts.distributed.fit_plsa(sharded, 3, init=fts.PLSA.load(SAVED / "plsa-index-2"), **EXACT_STEPS)
    yield "topics", roughly(model.topic_weights_)
    yield "one index", fts.distributed.BM25F(SAVED / "index-text-2").score(PAIRS).compute()


@case
def stored_topics():
    index, model = fts.Index.load(SAVED / "index-text-2"), fts.PLSA.load(SAVED / "plsa-index-2")
    yield "of an index", [learned(model), words_of(model), roughly(model.top_documents(2).drop(columns="docno"))]
    yield "transform", roughly([model.transform(WORDS), model.transform(index.drop(DOCS.docno).add(ADDED))])
    yield "scorer", roughly(fts.TopicScorer(index, models=[model]).score(PAIRS))
    model.save("again")
    yield "saved again", roughly(fts.PLSA.load("again").transform(WORDS))
    model = fts.PLSA.load(SAVED / "plsa-frame-2")
    yield "of a frame", [model.solver, learned(model), roughly([model.top_words(2), model.transform(COUNTS)])]


@case
def stored_rerankers():
    index = fts.Index.load(SAVED / "index-text-2")
    changed, rows = index.drop(["w1"]).add(ADDED), LOG[:12]
    for model in ("linear", "lambdamart"):
        reranker = fts.Reranker.load(SAVED / f"reranker-{model}-2", index)
        yield model, roughly([brief(reranker.rerank(rows)), brief(reranker.search(QUERIES.assign(ctr=0.5), 3))])
        yield f"{model}, why", roughly([reranker.importances_.sort_index(), brief(reranker.explain(rows[1:2]))])
        yield f"{model}, texts", roughly(reranker.score_texts(ARRIVALS.assign(query="oak otter", ctr=0.3)))
        reranker.save(model)
        yield (
            f"{model}, saved again",
            roughly([fts.Reranker.load(model, opened).score(rows) for opened in (index, changed)]),
        )
    yield "retriever", candidates(fts.Reranker.load(SAVED / "reranker-retriever-2", index).search(QUERIES, 4))


@case
def stored_embeddings():
    index = fts.Index.load(SAVED / "index-text-2")
    embeddings = fts.Embeddings.load(SAVED / "embeddings-function-2", index, Letters)
    yield "load", roughly([embeddings.vectors[:2], filtered(embeddings), embeddings.replace(feedback=0).score(PAIRS)])
    embeddings.save("again")
    index.save("index")
    yield "saved again", roughly(fts.Embeddings.load("again", fts.Index.load("index"), Letters).score(PAIRS))
    # Whether the model is spared is not pinned: a cache may be passed over, but must never change a result.
    cached = fts.Embeddings(index.add(ADDED), Letters, cache=copied("embeddings-cache-2", "vectors"))
    yield "cache", roughly([cached.search(QUERIES, 3), cached.vectors[-1]])
