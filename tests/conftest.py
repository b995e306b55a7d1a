import os
import secrets
import sys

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
def no_notebook(monkeypatch):
    """Running a notebook imports ipykernel, and later tests would then get progress bars."""
    monkeypatch.delitem(sys.modules, "ipykernel", raising=False)


@pytest.fixture(autouse=True)
def no_hub(request, monkeypatch):
    """Only the tests of real models may ask the hub for a revision."""
    if not request.node.get_closest_marker("models"):
        monkeypatch.setattr("fts_batch.neural._models.hub_revision", lambda name: None)


@pytest.fixture(scope="session", autouse=True)
def no_cloud(tmp_path_factory):
    """With no keys, botocore would ask the cloud's metadata address. No test may reach past loopback."""
    settings = {
        "AWS_ACCESS_KEY_ID": "made-up-key",
        "AWS_SECRET_ACCESS_KEY": "made-up-secret",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_ENDPOINT_URL": "http://127.0.0.1:9",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        "AWS_MAX_ATTEMPTS": "1",
        "NO_PROXY": ",".join(filter(None, ["127.0.0.1", os.environ.get("NO_PROXY")])),
        "FTS_BATCH_CACHE": str(tmp_path_factory.mktemp("cache")),
    }
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith(("AWS_", "FSSPEC_"))]:
            patch.delenv(name)
        for name, value in settings.items():
            patch.setenv(name, value)
        yield


@pytest.fixture
def cache(tmp_path_factory, monkeypatch):
    folder = tmp_path_factory.mktemp("cache")
    monkeypatch.setenv("FTS_BATCH_CACHE", str(folder))
    return folder


@pytest.fixture
def memory():
    return f"memory://bucket-{secrets.token_hex(4)}"


@pytest.fixture(scope="session")
def s3_log(tmp_path_factory):
    return tmp_path_factory.mktemp("s3") / "requests.log"


@pytest.fixture(scope="session")
def s3_endpoint(no_cloud, s3_log):
    from stores import s3_server

    with s3_server(s3_log) as endpoint:
        yield endpoint


@pytest.fixture
def s3(s3_endpoint, monkeypatch):
    """The URL of a new bucket, on the server that the environment now names."""
    from stores import new_bucket

    monkeypatch.setenv("AWS_ENDPOINT_URL", s3_endpoint)
    return new_bucket(s3_endpoint)


@pytest.fixture(params=["memory", pytest.param("s3", marks=pytest.mark.slow)])
def store(request):
    return request.getfixturevalue(request.param)
