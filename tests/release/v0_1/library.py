"""Release 0.1.0 from Python."""

import pickle
from pathlib import Path

import dask.dataframe as dd
import pandas as pd
from release.examples import (
    BY_OTHER_NAMES,
    COUNTS,
    DOCS,
    EXACT_STEPS,
    FIELDS,
    LESSONS,
    NEW,
    PAGES,
    PAIRS,
    QRELS,
    QUERIES,
    UNKNOWN,
    as_scorer,
    built,
    contents,
    counted,
    extras,
    fitted,
    gathered,
    learned,
    renamed,
    settings,
    start,
    statistics,
    themes,
    words_of,
    write_folders,
)
from release.recording import case, refused, roughly, write
from scipy import sparse
from sklearn.base import clone

import fts_batch as fts
from fts_batch.index import CorpusStats, Index
from fts_batch.ranking import RM3, Reranker, compare, evaluate, features, fuse, pagerank, tune
from fts_batch.scoring import BM25F, bm25_score, score_frame
from fts_batch.spelling import Speller
from fts_batch.text import Analyzer
from fts_batch.topics import PLSA, TopicScorer


@case
def names():
    public = [Analyzer, CorpusStats, Index, BM25F, bm25_score, score_frame, PLSA, TopicScorer, Speller, RM3, Reranker]
    public += [compare, evaluate, features, fuse, pagerank, tune]
    yield "at the top", [getattr(fts, item.__name__) is item and item.__name__ in fts.__all__ for item in public]
    yield "version", isinstance(fts.__version__, str)


@case
def analysis():
    text = "The running getXMLData of max_items in ARNs, s3 Boats"
    for options in (
        {},
        {"split_compounds": False},
        {"stopwords": "english", "stemmer": "english"},
        {"stopwords": ["boats", "of"], "connectors": ":", "fold_accents": False},
        {"pretokenized": True},
    ):
        yield str(options), Analyzer(**options).tokenize(text)
    yield "list", Analyzer().tokenize(text=["Oak tree", "ElmTree"])
    yield "settings", settings(Analyzer(connectors=":", stopwords=["of"], stemmer="english", fold_accents=False))


@case
def indexes():
    index = Index.build(DOCS, FIELDS, id_column="docno", n_jobs=2, progress=False)
    yield "contents", [index.fields, index.terms, contents(index), settings(index.analyzer)]
    yield "all fields", index.counts().sum(axis=1).tolist()
    yield "frames", contents(Index.build(iter([DOCS[:2], DOCS[2:4]]), ["body"]))
    yield "lists", contents(Index.build(pd.DataFrame({"tags": [["oak tree", "elm"], None]}), ["tags"]))
    small = index.drop(DOCS.docno[3:])
    yield "add", contents(small.add(NEW, n_jobs=1, progress=False))
    yield "replace", contents(small.add(NEW.assign(docno=["d01", "n2"]), replace=True))
    yield "repeated id", refused(ValueError, small.add, DOCS[:1])
    yield "concat", contents(Index.concat([Index.build(NEW, FIELDS, id_column="docno"), small]))
    index.save("index")
    yield "no overwrite", refused(FileExistsError, small.save, "index")
    small.save(Path("index"), overwrite=True)
    yield "load", [contents(Index.load("index", mmap=False)), pickle.loads(pickle.dumps(Index.load("index"))).ids]
    yield "from counts", contents(counted())
    yield "from bare counts", contents(Index.from_counts({"text": [[2, 0, 0], [1, 1, 0]]}, ["oak", "elm", "ash"]))


@case
def scoring():
    index = built()
    bm25 = BM25F(index, weights={"title": 3}, b={"title": 0.3}, k1=1.2, n_jobs=2, progress=False)
    yield "scorer", as_scorer(bm25)
    yield "params", [bm25.params[name] for name in ("weights", "b", "k1", "variant", "delta", "piece_weight")]
    yield "from params", BM25F(index, **bm25.params).score(PAIRS)
    for variant in ("lucene", "robertson", "atire", "bm25l", "bm25+"):
        yield variant, BM25F(index, variant=variant).score(PAIRS)
    yield "delta", BM25F(index, variant="bm25+", delta=0.25, b=0.5).score(PAIRS)
    yield "pieces", BM25F(index, piece_weight=0.5).score(PAIRS)
    yield "float64", BM25F(index, dtype="float64").score(PAIRS)
    yield "stemmed", BM25F(built(stemmer="english", stopwords="english")).search("the forest runs")
    yield "kinds of query", [bm25.search(queries, 2) for queries in (["oak", "otter"], pd.Series({"a": "elm"}))]
    yield "min_match", [bm25.search("oak elm maple", min_match=needed) for needed in (2, "all")]
    yield "include for each", bm25.search(QUERIES, include=PAIRS[["qid", "docno"]])
    yield "exclude for all", bm25.search("oak", exclude=["d00"])
    yield "matrix", [bm25.score_matrix(["oak"]), bm25.score_matrix(renamed(QUERIES), query="text")]
    yield "texts", bm25.score_texts(NEW.assign(query="oak otter"))
    yield "texts, other name", bm25.score_texts(NEW.assign(text="bucket"), query="text")
    yield "explain", [bm25.explain(PAIRS), bm25.explain(renamed(PAIRS), query="text", doc="page")]
    frame, stems = PAIRS.merge(DOCS), Analyzer(stemmer="english")
    yield "frame", score_frame(frame, FIELDS)
    yield (
        "frame, options",
        score_frame(renamed(frame), {"body": 2}, query="text", id_column="page", analyzer=stems, b=1),
    )
    pair = (["oak", "elm", "oak"], {"oak": 2, "elm": 1}, 7, 5.5, {"oak": 3, "elm": 40}, 100)
    yield "one pair", [bm25_score(*pair), bm25_score(*pair, k1=0.9, b=0.4)]


@case
def spelling():
    speller = Speller(built(), min_df=2, n_jobs=1)
    yield "correct", speller.correct(["the rivr brigde", "GetBuckte oak", "zzzzzz s3"])
    yield "frame", speller.correct(pd.DataFrame({"text": ["polcy"]}, index=[7]), query="text")
    yield "suggest", [speller.suggest(["oatter", "mapel"]), speller.suggest(["oater"], 1)]
    yield "min_df", Speller(built().add(NEW)).correct("getbuckte")


@case
def topics():
    index = built()
    model = fitted(index)
    yield "fit", learned(model)
    yield "texts", roughly([model.transform(["oak elm otter"]), model.transform(NEW, max_iter=2)])
    yield "index", roughly(model.transform(index.drop(DOCS.docno[2:])))
    yield "perplexity", roughly([model.perplexity(index, method=method) for method in ("fold_in", "background")])
    yield "completion", 1 < model.perplexity(index) < 2 * len(index.terms)
    yield "words", [words_of(model), len(model.top_words())]
    yield "coherence", [roughly(model.coherence(index, len(index.terms))), model.coherence(index).index]
    yield "names", [model.get_feature_names_out(), model.get_feature_names_out(model.terms_)]
    yield "warm start", roughly(PLSA(3, **EXACT_STEPS).fit(index, init=model).log_likelihood_)
    model.save("model")
    model.save("model", overwrite=True)
    yield "load", roughly([PLSA.load("model").topic_weights_, PLSA.load("model", mmap=False).terms_])

    matrix = COUNTS.to_numpy()
    bare = PLSA(2, dtype="float64", n_jobs=1, progress=False, **EXACT_STEPS).fit(matrix, None, init=start(5, 5, 2))
    yield "matrix", [learned(bare), roughly([bare.transform(matrix), bare.top_words(2, terms=list(COUNTS))])]
    yield "scikit-learn", [clone(bare).get_params()["n_topics"], clone(bare).set_params(n_topics=3).n_topics]
    yield "fit_transform", roughly(clone(bare).fit_transform(sparse.csr_array(matrix), init=start(5, 5, 2)))

    seeded = PLSA(3, n_init=4, stopwords="english", min_df=2, max_df=0.9, random_state=1).fit(index)
    yield "seeded", [themes(seeded.top_words(3)), seeded.terms_, seeded.converged_]
    yield "auto", 0 < PLSA(2, beta="auto").fit(index).beta_ <= 1

    figures = [fts.plot.top_words(model), fts.plot.top_words(bare, 2, topics=[1], terms=list(COUNTS))]
    yield "bars", [[len(axes.patches) for axes in figure.axes] for figure in figures]
    yield "labels", [label.get_text() for label in figures[1].axes[0].get_yticklabels()]
    yield "convergence", roughly(list(fts.plot.convergence(model).axes[0].lines[0].get_ydata()))


@case
def topic_scorers():
    index = built()
    models = [fitted(index, 2), fitted(index, 3)]
    found = as_scorer(TopicScorer(index, models=models))
    del found["search"]["docno"], found["exclude"]["docno"]  # Their best documents nearly tie.
    yield "u", roughly(found)
    yield "q", roughly(TopicScorer(index, method="q", models=models).score(PAIRS))
    seeded = TopicScorer(index, [3, 4], beta=1.0, n_init=4)
    yield "seeded", [[model.n_topics for model in seeded.models], int(seeded.search("otter", 1).docno[0][1:]) % 3]


@case
def measuring():
    index = built()
    runs = {"titles": BM25F(index, weights={"body": 0}).search(LESSONS), "both": BM25F(index).search(LESSONS)}
    run, others = runs["both"], {name: renamed(run) for name, run in runs.items()}
    named = {"qid": "topic", "doc": "page"}
    yield "evaluate", [evaluate(run, QRELS), evaluate(run, QRELS, ["AP", "RR@10", "R@3", "P@2"])]
    yield "per query", evaluate(renamed(run), renamed(QRELS), per_query=True, **named)
    yield "no ranks", evaluate(run.assign(score=run["rank"] * 1.0).drop(columns="rank"), QRELS)
    yield "compare", roughly([compare(runs, QRELS), compare(others, renamed(QRELS), "R@3", **named)])
    short = {name: run[run.topic == "q1"] for name, run in others.items()}
    yield "rrf", fuse([run[run.qid == "q1"] for run in runs.values()])
    yield "linear", fuse(short, weights={"titles": 1, "both": 3}, method="linear", k=3, **named)
    links = pd.DataFrame({"source": ["a", "a", "b", "c"], "target": ["b", "c", "c", "x"]})
    yield "pagerank", roughly([pagerank(links, ["a", "b", "c"]), pagerank(links, ["c", "b", "a"], damping=0.5)])


@case
def tuning():
    bm25 = BM25F(built(), weights={"title": 2})
    tuned = tune(bm25, LESSONS, QRELS, n_trials=4)
    yield "trials", [len(tuned.trials), tuned.trials[:1]]
    yield "best", abs(evaluate(tuned.scorer.search(LESSONS), QRELS).iloc[0] - tuned.trials.score.max()) < 1e-9
    yield "params", tuned.params == tuned.scorer.params
    options = {"measure": "RR@2", "folds": 3, "n_trials": 1, "random_state": 0}
    given = tune(bm25, renamed(LESSONS), renamed(QRELS), **options, **BY_OTHER_NAMES)
    yield "one trial", [given.cv_score, given.cv_run]


@case
def reranking():
    index = built()
    bm25, more = BM25F(index, n_jobs=1), extras(index)
    yield "features", features(PAIRS, bm25)
    yield "more features", features(renamed(PAIRS[:3]), bm25, query="text", doc="page", **more)
    yield "rm3", roughly(as_scorer(RM3(bm25, n_docs=3, n_terms=4, query_weight=0.7)))
    yield "rm3 by default", roughly(RM3(bm25).score(PAIRS))
    yield "rule", roughly([as_scorer(Reranker(bm25)), Reranker(bm25, depth=3, title="body").search(QUERIES, 2)])

    linear, run = Reranker(bm25, **more).fit(LESSONS, QRELS), bm25.search(QUERIES, 3)
    yield "linear", roughly([linear.search(QUERIES, 3), linear.rerank(run, QUERIES)])
    yield "rerank", roughly(linear.rerank(renamed(run), renamed(QUERIES), **BY_OTHER_NAMES))
    linear.save("model")
    linear.save("model", overwrite=True)
    yield "load", roughly(Reranker.load("model", bm25, **more).score(PAIRS))
    lessons = renamed(LESSONS), renamed(QRELS)
    listed = {"candidates": renamed(bm25.search(LESSONS, 3)), **BY_OTHER_NAMES}
    yield "candidates", roughly(Reranker(bm25, **more).fit(*lessons, **listed).score(PAIRS))
    yield "a fold for each query", roughly(linear.cross_validate(*lessons, folds=9, random_state=0, **listed))
    yield "five folds", linear.cross_validate(LESSONS, QRELS).groupby("qid").size().to_dict()
    trees = Reranker(bm25, model="lambdamart", **more).fit(LESSONS, QRELS)
    before, after = (evaluate(scorer.search(LESSONS), QRELS).iloc[0] for scorer in (bm25, trees))
    yield "lambdamart learns", after > before + 0.05


@case
def files():
    write_folders()
    pages = fts.io.read_markdown("site", encoding="ascii", progress=False)
    yield "markdown", pages.map(lambda cell: cell.split() if isinstance(cell, str) else cell)
    yield "series", fts.io.read_markdown(pd.Series(PAGES))[["docno", "title", "links"]]
    yield "links", roughly(pagerank(pages, pages.docno))
    yield "beir", [fts.io.read_beir("beir"), fts.io.read_beir("beir", split="dev")[2]]
    write("qrels.txt", "1 0 007 2\n1 0 NA 0\n")
    write("table.csv", "topic,page,score\n1,café,2\n", "cp1252")
    options = {"qid": "topic", "doc": "page", "encoding": "cp1252"}
    yield "qrels", [fts.io.read_qrels("qrels.txt"), fts.io.read_qrels("table.csv", **options)]
    yield "run", fts.io.read_run("table.csv", **options)
    run = pd.DataFrame({"qid": ["a", "a", "b"], "docno": ["x", "007", "x"], "score": [2.5, 0.5, 1.25]})
    for name in ("run.trec", "run.csv", "run.tsv", "run.jsonl", "run.parquet"):
        fts.io.write_run(run, name)
        yield name, fts.io.read_run(name).to_dict("list")
    fts.io.write_run(renamed(run), "run.txt", qid="topic", doc="page")
    yield "trec", [line.split()[:5] for line in Path("run.txt").read_text().splitlines()]


@case
def distributed():
    docs, pairs = dd.from_pandas(DOCS, npartitions=2), dd.from_pandas(PAIRS, npartitions=2, sort=False)
    fts.distributed.build_index(docs, ["title"], "shards", id_column="docno", analyzer=Analyzer(stemmer="english"))
    fts.distributed.build_index(docs, FIELDS, "shards", id_column="docno", overwrite=True, n_jobs=2)
    sharded = fts.distributed.open_index("shards")
    yield "shards", [isinstance(sharded, fts.distributed.ShardedIndex), sharded.path.name, sharded.n_shards]
    yield "contents", [sharded.fields, settings(sharded.analyzer), statistics(sharded.stats)]
    bm25 = fts.distributed.BM25F(sharded, n_jobs=2, weights={"title": 3})
    yield "score", [bm25.score(pairs).compute(), bm25.index.n_shards]
    yield "unknown id", bm25.score(renamed(UNKNOWN), query="text", doc="page", missing="nan").compute()
    yield "search", gathered(bm25.search(dd.from_pandas(QUERIES, npartitions=2), 3))
    filters = {"min_match": 2, "include": list(DOCS.docno[:12]), "exclude": renamed(PAIRS[["qid", "docno"]])}
    yield "filters", gathered(bm25.search(renamed(QUERIES), **filters, **BY_OTHER_NAMES))
    built().save("index")
    yield "one index", fts.distributed.BM25F("index").score(pairs).compute()
    yield "spelling", Speller(sharded).correct("brigde")

    options = {"init": fitted(built()), "folder": Path("mixtures").resolve(), "n_jobs": 2, **EXACT_STEPS}
    options["folder"].mkdir()
    yield "topics", learned(fts.distributed.fit_plsa(sharded, 3, gather=True, **options))
    model = fts.distributed.fit_plsa(sharded, 3, stopwords="english", n_init=4)
    mixtures = fts.distributed.doc_topic(model).compute()
    yield "seeded", [themes(model.top_words(3)), mixtures.columns, roughly(mixtures.sum(axis=1).to_dict())]
