import logging

import dask
import pytest
from clusters import partitioned
from distributed import Client, LocalCluster

from fts_batch import distributed


@pytest.fixture(scope="module", autouse=True)
def client():
    local = {"host": "127.0.0.1", "dashboard_address": None, "silence_logs": logging.CRITICAL}
    with (
        # Tests kill workers again and again. By default, one that is down 15 seconds after a death never comes back.
        dask.config.set({"distributed.deploy.lost-worker-timeout": "52w"}),
        LocalCluster(n_workers=2, threads_per_worker=1, **local) as cluster,
        Client(cluster) as client,
    ):
        yield client


@pytest.fixture(scope="module")
def sharded(client, docs, tmp_path_factory):
    path = tmp_path_factory.mktemp("sharded")
    return distributed.build_index(partitioned(docs, 0, 90, 90, 91, 300), ["title", "body"], path, id_column="docno")


@pytest.fixture(scope="module")
def pairs(docs, queries):
    return queries.merge(docs[["docno"]], how="cross").sample(3000, random_state=0, ignore_index=True)
