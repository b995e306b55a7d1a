import pandas as pd
import pytest
from corpora import random_docs
from hypothesis import HealthCheck, settings

import fts_batch as fts

settings.register_profile(
    "quick",
    derandomize=True,
    deadline=None,
    max_examples=60,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("quick")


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
