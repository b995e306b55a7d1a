import pytest
from corpora import random_docs

import fts_batch as fts


def pytest_runtest_setup(item):
    if item.get_closest_marker("models") and item.config.option.markexpr != "models":
        pytest.skip("needs torch and the models: make test-neural")


@pytest.fixture(scope="session")
def table():
    docs = random_docs(150)[["docno", "title", "body"]].fillna("")
    return docs.assign(shelf=[n % 3 for n in range(len(docs))], text=(docs.title + " " + docs.body).str.strip())


@pytest.fixture(scope="session")
def stored(table):
    return fts.Index.build(table, ["title", "body"], id_column="docno", store=True)
