"""The Dask cluster that a command runs on: the user's, with ``--scheduler``, or its own, with ``--workers``."""

import contextlib
import logging
from collections.abc import Iterator
from typing import Any

import click

from fts_batch._runtime import import_extra
from fts_batch.cli._options import OptionValues


def uses_cluster(options: OptionValues) -> bool:
    return bool(options["scheduler"] or options["workers"])


def connect_to_cluster(options: OptionValues) -> int:
    """Make a Dask client that lasts as long as the command, and return its number of workers."""
    scheduler = options["scheduler"]
    if scheduler and options["workers"]:
        raise click.UsageError("Give either --scheduler or --workers.")
    distributed = import_extra("distributed", "dask")
    dask = import_extra("dask", "dask")
    context = click.get_current_context()

    # Each batch is sent as a part of the task graph, and its columns must keep their types.
    settings = {"distributed.admin.large-graph-warning-threshold": "1TB", "dataframe.convert-string": False}
    context.with_resource(dask.config.set(settings))
    if options["workers"]:
        scheduler = context.with_resource(local_cluster(options["workers"]))
    client = context.with_resource(distributed.Client(scheduler))
    return max(len(client.nthreads()), 1)


@contextlib.contextmanager
def local_cluster(n_workers: int) -> Iterator[Any]:
    """A quiet cluster on loopback, whose workers have one thread each."""
    distributed = import_extra("distributed", "dask")
    dask = import_extra("dask", "dask")
    with (
        # By default, a worker that is down 15 seconds after it died never comes back, and the job may wait for ever.
        dask.config.set({"distributed.deploy.lost-worker-timeout": "52w"}),
        distributed.LocalCluster(
            n_workers=n_workers,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address=None,
            # Even with no dashboard, the scheduler would take port 8787, and warn if another cluster has it.
            scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
            silence_logs=logging.CRITICAL,
        ) as cluster,
    ):
        yield cluster
