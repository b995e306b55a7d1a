"""A user's program, written against release 0.1.0 (commit 9da920e), that uses all of its public interface.

Each case runs in an empty folder and yields named results. With that release installed, and no other, running this
file records them in ``expected.json``, and writes any of its folders that ``tests/saved`` lacks.

New indexes hold plain ASCII words, since the rules for other text may improve; a stored index keeps its rules for
ever. No result depends on NumPy's random streams: a seeded fit is pinned only by what any seed would give.
"""

import contextlib
import inspect
import io
import json
import pickle
import shlex
import tempfile
from importlib import import_module
from pathlib import Path

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
from click.testing import CliRunner
from dask.distributed import LocalCluster
from scipy import sparse
from sklearn.base import clone

import fts_batch as fts
from fts_batch.cli import main
from fts_batch.index import CorpusStats, Index
from fts_batch.ranking import RM3, Reranker, compare, evaluate, features, fuse, pagerank, tune
from fts_batch.scoring import BM25F, bm25_score, score_frame
from fts_batch.spelling import Speller
from fts_batch.text import Analyzer
from fts_batch.topics import PLSA, TopicScorer

EXPECTED = Path(__file__).resolve().with_name("expected.json")
SAVED = EXPECTED.parents[1] / "saved"
CASES = {}
SLOW = {"demo", "command_line_on_workers"}

# Data

FIELDS = ["title", "body"]
THEMES = [
    ["oak", "elm", "birch", "maple", "forests", "leaves"],
    ["river", "otter", "boats", "bridge", "fishing", "water"],
    ["bucket", "policy", "server", "running", "GetObject", "max_items"],
]


def document(n):
    """Words of one theme, with one of the next in every fourth document."""
    own, other, place = THEMES[n % 3], THEMES[(n + 1) % 3], n // 3
    body = [own[(place + step * (step + 1) // 2 + step // 3) % 6] for step in range(4 + n % 5)]
    body += ["the"] * (n % 2) + [other[place]] * (n % 4 == 0)
    return f"d{n:02}", " ".join(own[(place + step) % 6] for step in range(1 + n % 2)), " ".join(body)


DOCS = pd.DataFrame(map(document, range(18)), columns=["docno", *FIELDS])
NEW = pd.DataFrame({"docno": ["n1", "n2"], "title": ["oak bridge", None], "body": ["otter boats", "GetBucket oak"]})
QUERIES = pd.DataFrame({"qid": ["q0", "q1", "q2"], "query": ["oak leaves", "the otter river", "GetObject bucket max"]})
PAIRS = QUERIES.merge(DOCS.docno.iloc[[0, 1, 2, 4, 14, 15]], how="cross").iloc[::-2]
UNKNOWN = pd.DataFrame({"query": ["oak", "oak"], "docno": ["d00", "nowhere"]})
PRIORS = pd.DataFrame({"stars": [n * 7 % 18 / 2 for n in range(18)]}, index=DOCS.docno)
LESSONS = pd.DataFrame({"qid": [f"q{n}" for n in range(9)], "query": DOCS.title[:9] + " " + DOCS.title.array[9:]})
QRELS = pd.DataFrame(
    [(f"q{q}", f"d{n:02}", int(PRIORS.stars.iloc[n] // 3)) for q in range(9) for n in range(q % 3, 18, 3)],
    columns=["qid", "docno", "label"],
)
COUNTS = pd.DataFrame(
    [[4, 2, 1, 0, 0], [3, 3, 0, 1, 0], [0, 1, 4, 2, 1], [1, 0, 2, 5, 3], [2, 1, 0, 1, 4]],
    index=[50, 40, 30, 20, 2**53 + 1],
    columns=["oak", "elm", "C++", "C#", "Rust"],
)
OTHER_NAMES = {"qid": "topic", "query": "text", "docno": "page"}
BY_OTHER_NAMES = {"qid": "topic", "query": "text", "doc": "page"}
EXACT_STEPS = {"max_iter": 8, "tol": 0}


def renamed(frame):
    return frame.rename(columns=OTHER_NAMES)


def built(**analysis):
    return Index.build(DOCS, FIELDS, id_column="docno", analyzer=Analyzer(**analysis))


def start(n_docs, n_terms, n_topics=3):
    """A pair (doc_topic, components) for `init`."""
    doc_topic = 1 + 4.0 * (np.arange(n_docs)[:, None] % n_topics == np.arange(n_topics))
    return doc_topic, 1.0 + (np.arange(n_terms) + np.arange(n_topics)[:, None]) % 4


def fitted(index, n_topics=3):
    return PLSA(n_topics, beta=0.8, **EXACT_STEPS).fit(index, init=start(len(index), len(index.terms), n_topics))


def extras(index):
    return {"scorers": {"flat": BM25F(index, b=0, k1=0.5)}, "priors": PRIORS}


# Results


def plain(value):
    """`value` as JSON holds it. Of the types of arrays, only those of floats are kept."""
    if isinstance(value, pd.DataFrame):
        columns = {str(name): plain(column.to_numpy()) for name, column in value.items()}
        return {"columns": list(columns), "index": plain(value.index), "values": columns}
    if isinstance(value, pd.Series):
        return {"name": value.name, "index": plain(value.index), "values": plain(value.to_numpy())}
    if sparse.issparse(value):
        return plain(value.toarray())
    if isinstance(value, np.ndarray) and value.dtype.kind == "f":
        return {str(value.dtype): plain(list(value.ravel())), "shape": list(value.shape)}
    if isinstance(value, dict):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple | np.ndarray | pd.Index):
        return [plain(item) for item in value]
    if isinstance(value, float | np.floating):
        return None if np.isnan(value) else float(str(value))  # The shortest digits that tell a float32 from the next.
    return value.item() if isinstance(value, np.generic) else value


def roughly(value):
    """Marks a result that may move a little with the processor or a library's version."""
    return {"roughly": value}


def refused(kind, function, *arguments, **options):
    try:
        function(*arguments, **options)
    except kind:
        return True
    return False


def contents(index):
    counts = {field: index.counts(field).toarray().astype(int) for field in index.fields}
    rows = {field: [np.repeat(list(index.terms), row) for row in matrix] for field, matrix in counts.items()}
    return {
        "ids": [len(index), index.ids.name, index.ids],
        "terms": {field: [" ".join(row) for row in rows[field]] for field in index.fields},
        "lengths": [index.lengths(field).tolist() for field in index.fields],
        "stats": statistics(index.stats),
    }


def statistics(stats):
    return [isinstance(stats, CorpusStats), stats.n_docs, stats.doc_freq, stats.avg_length]


def settings(analyzer):
    names = ["split_compounds", "connectors", "stemmer", "fold_accents", "pretokenized"]
    return [getattr(analyzer, name) for name in names] + [sorted(analyzer.stopwords or ())]


def learned(model):
    names = ["components_", "doc_topic_", "topic_weights_", "terms_", "ids_", "beta_", "n_iter_", "converged_"]
    return roughly({name: getattr(model, name) for name in [*names, "log_likelihood_", "history_", "n_features_in_"]})


def words_of(model):
    """Nearly equal words may swap places, so the ranks and the words are each pinned by their probabilities."""
    every = model.top_words(len(model.terms_)).sort_values(["topic", "term"], ignore_index=True)
    return roughly([model.top_words(2).drop(columns="term"), every.term[every.topic == 0].tolist(), every.probability])


def themes(words):
    """The theme of each topic's top words, in any order of topics."""
    theme_of = {term: n for n, theme in enumerate(THEMES) for term in Analyzer().tokenize(theme)}
    return sorted(sorted({theme_of[term] for term in own}) for _, own in words.groupby("topic").term)


def as_scorer(scorer):
    """What all the scorers share."""
    listed = renamed(PAIRS[["qid", "docno"]])
    return {
        "index": len(scorer.index),
        "score": scorer.score(PAIRS),
        "other names": scorer.score(renamed(PAIRS), query="text", doc="page"),
        "unknown id": [scorer.score(UNKNOWN, missing="nan"), refused(ValueError, scorer.score, UNKNOWN)],
        "search": scorer.search(QUERIES, 2),
        "include": scorer.search(QUERIES, k=1, include=["d00", "d01", "d02"]),
        "exclude": scorer.search(renamed(QUERIES), 2, exclude=listed, **BY_OTHER_NAMES),
    }


def case(function):
    CASES[function.__name__] = function
    return function


def results(name, folder):
    with contextlib.chdir(folder), dask.config.set(scheduler="synchronous"):
        return {label: plain(result) for label, result in CASES[name]()}


# Python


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


def counted():
    counts = {"skills": sparse.csr_array(COUNTS.to_numpy()), "wishes": COUNTS.to_numpy()[::-1] // 2}
    options = {"ids": list(COUNTS.index), "lengths": {"skills": [9, 8, 20, 11, 8]}}
    return Index.from_counts(counts, list(COUNTS), analyzer=Analyzer(pretokenized=True), **options)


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


PAGES = {
    "a.md": "# Oak\n## Leaves\nA *tall* tree, see [elm](trees/b.md).\n\n```\nplant_oak\n```\n",
    "trees/b.md": "---\ntitle: Elm\n---\nCall `GetElm` by the river.\n",
}


def write(path, text, encoding="utf-8"):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(text, encoding)


def write_folders():
    for name, text in PAGES.items():
        write(f"site/{name}", text)
    corpus = DOCS[:4].set_axis(["_id", "title", "text"], axis=1)
    write("beir/corpus.jsonl", corpus.to_json(orient="records", lines=True))
    write("beir/queries.jsonl", QUERIES.set_axis(["_id", "text"], axis=1).to_json(orient="records", lines=True))
    write("beir/qrels/test.tsv", "query-id\tcorpus-id\tscore\nq0\td00\t1\nq1\td01\t2\nq2\td02\t1\n")
    write("beir/qrels/dev.tsv", "query-id\tcorpus-id\tscore\nq0\td03\t1\n")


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


def gathered(lazy):
    return lazy.compute().reset_index(drop=True)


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


# The command line


def command(line):
    result = CliRunner().invoke(main, shlex.split(line), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def exit_code(line):
    return CliRunner().invoke(main, shlex.split(line), catch_exceptions=False).exit_code


def table(line):
    return pd.read_csv(io.StringIO(command(line)), dtype={"score": "float32", "bm25": "float32"})


def write_tables():
    qrels = QRELS[QRELS.qid.isin(QUERIES.qid)]
    for name, frame in {"docs": DOCS, "pairs": PAIRS, "queries": QUERIES, "unknown": UNKNOWN, "qrels": qrels}.items():
        frame.to_csv(f"{name}.csv", index=False)
    command("index docs.csv --fields title,body --out index")


@case
def command_line_index():
    write_tables()
    write_folders()
    yield "by default", [contents(Index.load("index")), settings(Index.load("index").analyzer)]
    yield "info", [line.split() for line in command("info index").splitlines() if line.startswith(("doc", "terms"))]
    write("odd.tsv", 'page\ttext\ncafé\t"the Running GetObject\nb\toak boats\n', "cp1252")
    write("stop.txt", "oak\nthe\n")
    for flags in (
        "--split --fold-accents --stopwords none --jobs 1 --progress",
        "--no-split --keep-accents --connectors : --stopwords stop.txt --stemmer english -j 2 --no-progress",
        "--pretokenized",
    ):
        command(f"index odd.tsv --fields text --id page -o index --overwrite --encoding cp1252 --no-quotes {flags}")
        yield flags, [contents(Index.load("index")), settings(Index.load("index").analyzer)]
    DOCS[:2].to_parquet("part-0.parquet", index=False)
    DOCS[2:4].to_parquet("part-1.parquet", index=False)
    DOCS[:2].to_json("docs.jsonl.gz", orient="records", lines=True)
    for source in ("site --stopwords english", "beir", "'part-*.parquet' --fields body", "docs.jsonl.gz --fields body"):
        command(f"index {source} -o index --overwrite")
        yield source, contents(Index.load("index"))
    yield "errors", [exit_code(line) for line in ("index beir -o index", "info nowhere", "info", "nothing")]
    yield "help", [exit_code(line) for line in ("--help", "-h", "--version", "search --help")]


@case
def command_line_scoring():
    write_tables()
    write_folders()
    write("odd.tsv", 'topic\ttext\tpage\ncafé\t"oak mapel\td00\n', "cp1252")
    formula = "--weights title=3,body=0.5 --b title=0.3 --k1 1.2 --variant bm25l --delta 0.3 --piece-weight 0.5"
    reading = "--query text --encoding cp1252 --no-quotes --spell"
    for line in (
        "score index pairs.csv",
        f"score index pairs.csv {formula} --name bm25 --jobs 1 --progress",
        f"score index odd.tsv --doc page {reading} --b 0.5 -j 2 --no-progress",
        "score index unknown.csv --missing nan",
        "search index queries.csv",
        f"search index queries.csv -k 2 {formula} --jobs 1 --progress",
        f"search index odd.tsv --qid topic {reading} --min-match all -j 2 --no-progress",
        "search index --text 'oak elm maple' -t 'otter river' --min-match 2",
        "search index beir -k 1",
    ):
        yield line, table(line)
    command("score index pairs.csv --out scored.parquet")
    command("score index pairs.csv -o scored.jsonl --missing raise")
    yield "parquet", pd.read_parquet("scored.parquet")
    yield "json lines", pd.read_json("scored.jsonl", lines=True, precise_float=True).astype({"score": "float32"})
    yield "errors", [exit_code("score index unknown.csv"), exit_code("search index")]

    command("search index queries.csv --out run.trec")
    command("search index queries.csv -k 2 -o old.tsv")
    yield "runs", [fts.io.read_run(name).astype({"score": "float32"}) for name in ("run.trec", "old.tsv")]
    write("odd.csv", "topic,page,score\ncafé,a,2\ncafé,b,0\n", "cp1252")
    for line in (
        "evaluate run.trec qrels.csv",
        "evaluate run.trec beir --measure AP -m RR@10 --per-query",
        "evaluate run.trec qrels.csv --baseline old.tsv -m R@10",
        "evaluate odd.csv odd.csv --qid topic --doc page --encoding cp1252 --per-query",
    ):
        yield line, roughly(table(line).to_dict("list"))
    command("evaluate run.trec qrels.csv --out means.csv")
    command("evaluate run.trec qrels.csv -o means.parquet")
    yield "means", [pd.read_csv("means.csv"), pd.read_parquet("means.parquet")]


@case
def command_line_topics():
    write_tables()
    words = table("topics index --save model")
    model = PLSA.load("model")
    yield "by default", [words.columns, words.shape, model.terms_, model.beta_, model.max_iter, model.random_state]
    flags = "--stopwords none --min-df 5 --max-df 0.9 --beta 0.9 --max-iter 50 --seed 7 --save model --overwrite"
    command(f"topics index --topics 1 --words 1 {flags} --out words.csv --jobs 1 --progress")
    model = PLSA.load("model")
    yield "flags", roughly([pd.read_csv("words.csv"), model.terms_, model.beta_, model.max_iter, model.random_state])
    command("topics index --topics 2 --words 3 --beta auto -o words.parquet -j 2 --no-progress")
    yield "auto", pd.read_parquet("words.parquet")[["topic", "rank"]]


@case
def command_line_on_a_scheduler():
    write_tables()
    local = {"host": "127.0.0.1", "protocol": "tcp", "dashboard_address": None}
    with LocalCluster(n_workers=1, processes=False, **local) as cluster:
        flag = f"--scheduler {cluster.scheduler_address}"
        command(f"index docs.csv --fields title,body --out shards --shard-size 10 {flag}")
        yield "score", table(f"score shards pairs.csv {flag}")
        yield "search", table(f"search shards queries.csv -k 2 {flag}")
    yield "shards", [fts.distributed.open_index("shards").n_shards, exit_code("info shards")]


@case
def command_line_on_workers():
    write_tables()
    yield "search", table("search index queries.csv -k 2 --workers 1")


@case
def demo():
    yield "columns", fts.datasets.aws_api().columns
    yield "pairs", "1,234" in command("demo --pairs 1234 --service sqs --service sns")


# Folders that the release stored

WORLD = pd.DataFrame(
    [
        ("w1", "Cafés naïve", "informação informações Donau\u00addampf\u00adschiff Straße"),
        ("w2", "我家的猫很可爱", "猫 東京タワー كَتَبَ"),
        ("w3", "C++ and C# don't", "O'Brien's server-side s3:GetObject isn\u2019t running"),
    ],
    columns=DOCS.columns,
)
LATER = pd.DataFrame(
    [("w4", "Crème brûlées", "C++ won't PutObject client-side 猫很小 Donau\u00adschiff كَتَبَ informação")],
    columns=DOCS.columns,
)
ASKED = ["cafe", "informação", "猫", "的猫", "C++", "don't", "server side", "server-side", "s3:GetObject runs"]
ASKED += ["Donaudampfschiff", "schiff", "كتب", "كَتَبَ", "O'Brien", "creme brulee", "the boat"]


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


# Signatures


def resolve(name):
    module, _, path = name.partition(":")
    found = import_module(module)
    for part in path.split("."):
        found = getattr(found, part)
    return found


def parameters(name):
    """Each parameter's name and kind, then its default if it has one."""
    return [
        [item.name, item.kind.name, *([] if item.default is item.empty else [plain(item.default)])]
        for item in inspect.signature(resolve(name)).parameters.values()
        if item.name != "self"
    ]


def callables():
    """The public functions, classes and methods, but for constructors that only the package calls."""
    for module in (fts, fts.io, fts.plot, fts.datasets, fts.distributed):
        for name in module.__all__:
            if name not in ("Index", "CorpusStats", "ShardedIndex"):
                yield f"{module.__name__}:{name}"
            if inspect.isclass(owner := getattr(module, name)):
                for method, function in inspect.getmembers(owner, inspect.isroutine):
                    if not method.startswith(("_", "set_")) and function.__module__.startswith("fts_batch"):
                        yield f"{module.__name__}:{name}.{method}"


def usage(name):
    """A command's arguments in order, and each spelling of its flags."""
    arguments, flags = [], {}
    for item in main.get_command(main.make_context("fts-batch", [name]), name).params:
        if item.param_type_name == "argument":
            arguments.append({"required": item.required})
            continue
        default = item.default if isinstance(item.default, str | int | float | list) else None
        facts = {"is_flag": item.is_flag, "multiple": item.multiple, "required": item.required, "default": default}
        flags |= dict.fromkeys([*item.opts, *item.secondary_opts], facts)
    return {"arguments": arguments, "flags": flags}


def record():
    store()
    recorded = {f"signature {name}": parameters(name) for name in callables()}
    recorded |= {f"command {name}": usage(name) for name in main.list_commands(None)}
    for name in CASES:
        with tempfile.TemporaryDirectory() as folder:
            recorded[f"case {name}"] = results(name, folder)
    lines = [f'"{key}":{json.dumps(value, separators=(",", ":"))}' for key, value in recorded.items()]
    EXPECTED.write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    record()
