import pandas as pd
import pytest
from corpora import random_docs
from effort import examples
from engines import keeping_weights, resized
from hypothesis import HealthCheck, settings

import fts_batch as fts

settings.register_profile(
    "quick",
    derandomize=True,
    deadline=None,
    max_examples=examples(60),
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("quick")


@pytest.fixture(scope="session", autouse=True)
def as_a_large_corpus():
    """Tests take the path of large corpora, with bounds in the postings and no kept weights, unless they say not."""
    with resized(**keeping_weights(False)):
        yield


@pytest.fixture(scope="session")
def docs():
    return random_docs(400)


@pytest.fixture(scope="session")
def index(docs):
    return fts.Index.build(docs, ["title", "body"], id_column="docno")


@pytest.fixture(scope="session")
def bm25(index):
    return fts.BM25F(index, weights={"title": 3}, b={"title": 0.3})


@pytest.fixture(scope="session")
def queries():
    return pd.DataFrame({"qid": [f"q{n}" for n in range(20)], "query": random_docs(20, seed=5).title + " w3"})


@pytest.fixture
def beir(tmp_path):
    folder = tmp_path / "beir"
    (folder / "qrels").mkdir(parents=True)
    docs = pd.DataFrame({"_id": ["1", "2"], "title": ["Oak", "Elm"], "text": ["a tree", "2024-01-02"]})
    docs.to_json(folder / "corpus.jsonl.gz", orient="records", lines=True)
    (folder / "queries.jsonl").write_text('{"_id": 5, "text": "oak", "metadata": {}}\n')
    (folder / "qrels/test.tsv").write_text("query-id\tcorpus-id\tscore\n5\t1\t1\n")
    return folder


@pytest.fixture(autouse=True)
def no_hub(request, monkeypatch):
    """Only the tests of real models may ask the hub for a revision."""
    if not request.node.get_closest_marker("models"):
        monkeypatch.setattr("fts_batch.neural._models.hub_revision", lambda name: None)
