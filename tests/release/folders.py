"""The folders in ``tests/saved``: how a release writes them, and what each of them must still give.

With a release installed, ``python -m release.folders 3`` in ``tests`` writes the folders of its format. It then adds
to ``results.json`` what it makes of each folder that has no entry yet. No folder or entry is ever rewritten.
"""

import contextlib
import datetime
import decimal
import json
import shlex
import shutil
import string
import sys
import tempfile
from pathlib import Path

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
from click.testing import CliRunner

import fts_batch as fts
from fts_batch.cli import main

SAVED = Path(__file__).resolve().parents[1] / "saved"
RESULTS = Path(__file__).with_name("results.json")
FIELDS = ["title", "body"]
THEMES = [
    ["oak", "elm", "birch", "maple", "forests", "leaves"],
    ["river", "otter", "boats", "bridge", "fishing", "water"],
    ["bucket", "policy", "server", "running", "GetObject", "max_items"],
]
WORLD = [
    ("w1", "Cafés naïve", "informação informações Donau\u00addampf\u00adschiff Straße"),
    ("w2", "我家的猫很可爱", "猫 東京タワー كَتَبَ"),
    ("w3", "C++ and C# don't", "O'Brien's server-side s3:GetObject isn\u2019t running"),
    ("w5", "Kaua\u02bbi Lee,Ann K. R. Holt", "Zentol 2.5 mg <b>bolt</b> 1/2 in ti\u1ebfng Vi\u1ec7t"),
]
# A query's words may come to be weighed otherwise, but an index keeps its rules for text.
PLAIN = ["oak leaves", "the otter river", "bucket policy", "oak elm"]
QUERIES = [*PLAIN, "GetObject max_items", "Cafés informação", "的猫", "C++ Rust", "server-side", "timber watercraft"]
COUNTS = pd.DataFrame(
    [[4, 2, 1, 0, 0], [3, 3, 0, 1, 0], [0, 1, 4, 2, 1], [1, 0, 2, 5, 3], [2, 1, 0, 1, 4]],
    index=[50, 40, 30, 20, 2**53 + 1],
    columns=["oak", "elm", "C++", "C#", "Rust"],
)
NAMES = pd.DataFrame({"name": [f"{tree} {thing}" for tree in THEMES[0] for thing in THEMES[1]], "price": range(36)})
MISSPELLED = NAMES.assign(name=NAMES.name.str[1:], price=NAMES.price + 0.5)
# The scorers that were not saved on index-text-N.
OTHER_INDEXES = {"reranker-1": "index-1"}


class Letters(list):
    """An embedding model. Format 2 knew a function by its bytecode, which differs between versions of Python."""

    def __init__(self, texts):
        super().__init__([text.lower().count(letter) for letter in string.ascii_lowercase] for text in texts)


def overlap(pairs):
    """A cross-encoder."""
    return [sum(map(text.count, query.split())) - len(text) / 128 for query, text in pairs]


def document(number):
    theme = THEMES[number % 3]
    words = [theme[(number // 3 + step * (step + 1) // 2) % 6] for step in range(5 + number % 4)]
    return f"d{number:02}", " ".join(words[:2]), " ".join(words[1:]) + " the" * (number % 2)


def documents():
    docs = pd.DataFrame([*map(document, range(18)), *WORLD], columns=["docno", *FIELDS])
    numbers = range(len(docs))
    return docs.assign(
        shop=pd.Categorical(["north", "south"][n % 2] for n in numbers),
        stars=[n * 7 % 18 / 2 + 0.5 for n in numbers],
        is_new=[n % 5 == 0 for n in numbers],
        day=[datetime.date(2024, 1, 1 + n) for n in numbers],
        seen=pd.to_datetime([f"2024-02-{1 + n:02} 12:30" for n in numbers], utc=True),
        price=[decimal.Decimal(f"{10 + n}.25") for n in numbers],
        tags=[["wood", f"t{n}"][: 2 - n % 3] for n in numbers],
        note=[None if n % 2 else f"note {n}" for n in numbers],
        serial=pd.array([None if n % 3 == 1 else 2**53 + n for n in numbers], "Int64"),
    )


def command(line):
    result = CliRunner().invoke(main, shlex.split(line), catch_exceptions=False)
    assert result.exit_code == 0, result.output


def write_folders(version):
    def path(name):
        return SAVED / f"{name}-{version}"

    docs = documents()
    rules = {"connectors": ":-+#", "split_connectors": True, "stopwords": "english", "stemmer": "english"}
    options = {"id_column": "docno", "analyzer": fts.Analyzer(**rules), "positions": True}
    index = fts.Index.build(docs, FIELDS, store=True, **options)
    bm25 = fts.BM25F(index, weights={"title": 2})
    boosted = fts.BM25F(index, b={"title": 0.3}, piece_weight=0.5, boost="stars", dtype="float64")
    index.save(path("index-text"), scorers=[fts.BM25F(index), boosted, fts.TfIdf(index), fts.QueryLikelihood(index)])

    analyzers = {
        "index-ngrams": fts.Analyzer(ngrams=3, strip_html=True, connectors="-", min_length=2, numbers=False),
        "index-synonyms": fts.Analyzer(synonyms=[["oak", "timber"], ["river boats", "watercraft"], ["c#", "sharp"]]),
        "index-accents": fts.Analyzer(fold_accents="both", split_compounds=False),
        "index-tokens": fts.Analyzer(pretokenized=True, connectors="-"),
    }
    for name, analyzer in analyzers.items():
        fts.Index.build(docs, FIELDS, id_column="docno", analyzer=analyzer, path=path(name), scorers=[fts.BM25F])
    counts = {"skills": COUNTS.to_numpy() / 4, "wishes": COUNTS.to_numpy()[::-1] * 0.3}
    counted = fts.Index.from_counts(counts, list(COUNTS), ids=list(COUNTS.index), analyzer=analyzers["index-tokens"])
    counted.save(path("index-counts"), scorers=[fts.DotProduct(counted)])
    long = pd.DataFrame({"body": ["oak " * 70_000 + "elm", "elm " * 256, "oak ash"]})
    fts.Index.build(long, "body").save(path("index-longer"))
    docs.drop(columns="tags").to_csv("docs.csv", index=False)
    command(f"index docs.csv --fields title,body --store all --out '{path('index-command')}'")
    parts = dd.from_pandas(docs[["docno", *FIELDS, "stars"]], npartitions=2)
    fts.distributed.build_index(parts, FIELDS, path("shards"), store=["title", "stars"], **options)

    topics = fts.PLSA(3, max_iter=8, tol=0, beta=0.8).fit(index)
    topics.save(path("plsa-index"))
    fts.PLSA(2, solver="fast", max_iter=8, tol=0).fit(COUNTS).save(path("plsa-frame"))
    sharded = fts.distributed.open_index(path("shards"))
    fts.distributed.fit_plsa(sharded, 3, max_iter=8, tol=0, gather=True).save(path("plsa-shards"))

    log = pd.DataFrame({"query": docs.title[:9]}).merge(docs[["docno", "stars"]], how="cross")
    log = log.assign(label=(log.pop("stars") + fts.BM25F(index).score(log)) // 3, ctr=log.index % 7 / 10)
    log.to_csv("log.csv", index=False)
    learning = {"priors": ["stars"], "columns": ["ctr"]}
    second = fts.Index.build(docs, "title", id_column="docno", analyzer=analyzers["index-ngrams"])
    scorers = {
        "scorer-bm25f": fts.BM25F(index, variant="bm25l", boost=docs.set_index("docno").stars),
        "scorer-hybrid": fts.Hybrid([fts.RM3(bm25), fts.Proximity(bm25), fts.Neighbours(fts.TfIdf(index), n=3)]),
        "scorer-second-index": fts.Hybrid([fts.QueryLikelihood(index), fts.DotProduct(second)], weights=[2, 1]),
        "scorer-topics": fts.TopicScorer(index, models=[topics], method="q"),
        "scorer-cross-encoder": fts.CrossEncoder(index, overlap, model_id="overlap"),
        "embeddings-function": fts.Embeddings(index, Letters, feedback=2, model_id="letters"),
        "reranker-linear": fts.Reranker(bm25, scorers="auto", **learning).fit(log),
        "reranker-lambdamart": fts.Reranker(bm25, model="lambdamart", **learning).fit(log),
        "reranker-retriever": fts.Reranker(bm25, retriever=fts.TfIdf(index), depth=4).fit(log),
    }
    for name, scorer in scorers.items():
        scorer.save(path(name))
    features = "--columns ctr --priors stars --scorers query-likelihood,neighbours --neighbours-n 3 --k1 1.2"
    command(f"train '{path('index-text')}' log.csv {features} --out '{path('reranker-command')}'")
    fts.Embeddings(index, Letters, model_id="letters", cache=path("embeddings-cache")).search(PLAIN)

    matcher = fts.Matcher("name", compare="price")
    pairs = matcher.suggest(NAMES, MISSPELLED, n=100)
    matcher.fit(NAMES, MISSPELLED, pairs.assign(label=pairs.left == pairs.right)).save(path("matcher"))


def pairs_of(ids, queries):
    some = pd.Series(ids[[0, 1, -2, -1]] if len(ids) > 3 else ids, name=ids.name)
    return pd.DataFrame({"query": queries, "ctr": 0.25}).merge(some, how="cross")


def of_index(index):
    counts = [index.counts(field).astype(float) for field in index.fields]
    weights = np.arange(len(index.terms)) % 7 + 1
    scorers = [fts.BM25F(index), fts.TfIdf(index), fts.QueryLikelihood(index)]
    results = {
        "documents": [" ".join(map(str, row)) for row in index.documents().astype(object).fillna("").to_numpy()],
        "terms": " ".join(index.terms),
        "counts": [[matrix @ weights, matrix.sum(axis=0)] for matrix in counts],
        "lengths": [index.lengths(field) for field in index.fields],
        "tokens": [" ".join(index.analyzer.tokenize(text)) for row in WORLD for text in row[1:]],
        "scores": [scorer.score(pairs_of(index.ids, PLAIN)) for scorer in scorers],
        "best": [scorer.search(PLAIN, 2).score for scorer in scorers],
        "found": scorers[0].count(QUERIES).hits,
    }
    if index.has_positions:
        results["phrases"] = scorers[0].count(QUERIES, phrases="whole", slop=1).hits
    return results


def of_shards(path):
    sharded = fts.distributed.open_index(path)
    bm25 = fts.distributed.BM25F(sharded)
    return {
        "facts": [sharded.n_shards, sharded.stats.n_docs, sharded.stats.doc_freq, sharded.stored],
        "best": bm25.search(PLAIN, 2, fetch=True).compute().drop(columns="docno").to_dict("list"),
        "found": bm25.count(QUERIES).compute().hits,
    }


def of_topics(model):
    texts = np.eye(model.n_features_in_)[:3] if model.state_.vocabulary is None else QUERIES
    if hasattr(model, "feature_names_in_"):
        texts = COUNTS
    return {
        "learned": [model.topic_weights_, model.log_likelihood_, model.n_iter_, model.beta_, model.solver],
        "words": [" ".join(map(str, model.terms_)), model.top_words(3).probability],
        "documents": model.top_documents(1).probability,
        "transform": np.asarray(model.transform(texts)),
    }


def of_scorer(name, path, index):
    model, model_id = (overlap, "overlap") if "cross-encoder" in name else (Letters, "letters")
    given = {}
    if "function" in name or "cross-encoder" in name:
        given = {"model": model} if name.endswith("2") else {"model": model, "model_id": model_id}
    if name in ("reranker-linear-1", "reranker-lambdamart-1"):
        priors = pd.DataFrame({"stars": [n * 7 % 18 / 2 for n in range(18)]}, [f"d{n:02}" for n in range(18)])
        scorer = fts.Reranker.load(path, index, scorers={"flat": fts.BM25F(index, b=0, k1=0.5)}, priors=priors)
    else:
        scorer = fts.load_scorer(path, index, given=given)
    asked = pd.DataFrame({"qid": range(len(QUERIES)), "query": QUERIES, "ctr": 0.25})
    return {"scores": scorer.score(pairs_of(index.ids, QUERIES)), "best": scorer.search(asked, 2).score}


def results_of(name, path):
    """What the folder `name` gives, or a copy of it at `path`."""
    kind, version = name.partition("-")[0], name[-1]
    if kind == "index":
        return of_index(fts.Index.load(path, check=True))
    if kind == "shards":
        with dask.config.set(scheduler="synchronous"):
            return of_shards(path)
    if kind == "plsa":
        return of_topics(fts.PLSA.load(path))
    if kind == "matcher":
        return fts.Matcher.load(path).match(NAMES, MISSPELLED[::-1]).to_dict("list")
    if name == "embeddings-2":  # Its model is on the hub, so only its vectors are read.
        index = fts.Index.build(pd.DataFrame({"text": ["oak", "elm"]}), "text", store=True)
        return {"vectors": fts.Embeddings.load(path, index).vectors}
    index = fts.Index.load(SAVED / OTHER_INDEXES.get(name, f"index-text-{version}"))
    if "cache" in name:
        return {"best": fts.Embeddings(index, Letters, model_id="letters", cache=path).search(PLAIN, 2).score}
    return of_scorer(name, path, index)


def plain(value):
    """The value as JSON holds it, with the floats to six digits."""
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list | np.ndarray | pd.Series):
        return [plain(item) for item in value]
    if isinstance(value, float | np.floating):
        return None if np.isnan(value) else float(f"{value:.6g}")
    return value.item() if isinstance(value, np.generic) else value


def record(version):
    recorded = json.loads(RESULTS.read_text("utf-8")) if RESULTS.exists() else {}
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        if not (SAVED / f"index-text-{version}").exists():
            write_folders(version)
        for path in sorted(SAVED.iterdir()):
            if path.name not in recorded:
                recorded[path.name] = plain(results_of(path.name, shutil.copytree(path, path.name)))
    lines = [f'"{name}":{json.dumps(results, separators=(",", ":"))}' for name, results in recorded.items()]
    RESULTS.write_text("{\n" + ",\n".join(lines) + "\n}\n", "utf-8")


if __name__ == "__main__":
    record(sys.argv[1])
