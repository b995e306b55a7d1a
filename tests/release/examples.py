"""The data that the releases' programs share, and their views of a result. All of it runs on release 0.1.0."""

import numpy as np
import pandas as pd
from release.recording import command, refused, roughly, write
from scipy import sparse

from fts_batch.index import CorpusStats, Index
from fts_batch.scoring import BM25F
from fts_batch.text import Analyzer
from fts_batch.topics import PLSA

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


def counted():
    counts = {"skills": sparse.csr_array(COUNTS.to_numpy()), "wishes": COUNTS.to_numpy()[::-1] // 2}
    options = {"ids": list(COUNTS.index), "lengths": {"skills": [9, 8, 20, 11, 8]}}
    return Index.from_counts(counts, list(COUNTS), analyzer=Analyzer(pretokenized=True), **options)


# Text that only stored folders hold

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


# Files

PAGES = {
    "a.md": "# Oak\n## Leaves\nA *tall* tree, see [elm](trees/b.md).\n\n```\nplant_oak\n```\n",
    "trees/b.md": "---\ntitle: Elm\n---\nCall `GetElm` by the river.\n",
}


def write_folders():
    for name, text in PAGES.items():
        write(f"site/{name}", text)
    corpus = DOCS[:4].set_axis(["_id", "title", "text"], axis=1)
    write("beir/corpus.jsonl", corpus.to_json(orient="records", lines=True))
    write("beir/queries.jsonl", QUERIES.set_axis(["_id", "text"], axis=1).to_json(orient="records", lines=True))
    write("beir/qrels/test.tsv", "query-id\tcorpus-id\tscore\nq0\td00\t1\nq1\td01\t2\nq2\td02\t1\n")
    write("beir/qrels/dev.tsv", "query-id\tcorpus-id\tscore\nq0\td03\t1\n")


def write_tables():
    qrels = QRELS[QRELS.qid.isin(QUERIES.qid)]
    for name, frame in {"docs": DOCS, "pairs": PAIRS, "queries": QUERIES, "unknown": UNKNOWN, "qrels": qrels}.items():
        frame.to_csv(f"{name}.csv", index=False)
    command("index docs.csv --fields title,body --out index")


# Views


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


def gathered(lazy):
    return lazy.compute().reset_index(drop=True)
