import pytest
from clusters import partitioned
from distributed import Client

from fts_batch import distributed
from fts_batch.cli._cluster import local_cluster


@pytest.fixture(scope="module", autouse=True)
def client():
    with local_cluster(2) as cluster, Client(cluster) as client:
        yield client


@pytest.fixture(scope="module")
def sharded(client, docs, tmp_path_factory):
    path = tmp_path_factory.mktemp("sharded")
    return distributed.build_index(partitioned(docs, 0, 90, 90, 91, 300), ["title", "body"], path, id_column="docno")


@pytest.fixture(scope="module")
def pairs(docs, queries):
    return queries.merge(docs[["docno"]], how="cross").sample(3000, random_state=0, ignore_index=True)
