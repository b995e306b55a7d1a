"""``--scheduler`` and ``--workers``. Files are still read and written here, so only the index must be shared."""

import logging
from collections import deque
from collections.abc import Iterable, Iterator
from typing import Any

import click
import pandas as pd

import fts_batch as fts
from fts_batch._runtime import import_extra
from fts_batch._storage import kind_of
from fts_batch.io import stacked
from fts_batch.scoring import Source


def connect(scheduler: str | None, workers: int | None) -> int:
    """Make a Dask client that lasts as long as the command. Gives the number of workers, or 0 if none is wanted."""
    if scheduler and workers:
        raise click.UsageError("Give either --scheduler or --workers.")
    if not (scheduler or workers):
        return 0
    library, keep = import_extra("distributed", "dask"), click.get_current_context().with_resource
    settings = {"distributed.admin.large-graph-warning-threshold": "1TB", "dataframe.convert-string": False}
    keep(import_extra("dask", "dask").config.set(settings))
    if workers:
        local = {"host": "127.0.0.1", "dashboard_address": None, "silence_logs": logging.CRITICAL}
        scheduler = keep(library.LocalCluster(n_workers=workers, threads_per_worker=1, **local))
    return max(len(keep(library.Client(scheduler)).nthreads()), 1)


def open_saved(path: str, check: bool = False) -> Any:
    """A saved index, whole or in shards."""
    return fts.distributed.open_index(path) if kind_of(path) == "ShardedIndex" else fts.Index.load(path, check=check)


class OnCluster:
    """A distributed scorer that takes and gives pandas frames."""

    def __init__(self, source: Source, index: Any, n_workers: int, options: dict[str, Any]) -> None:
        self._scorer = fts.distributed.scorer(source, index, **options)
        self.index, self.ids, self._n_workers = self._scorer.index, self._scorer.ids, n_workers
        self.are_indexed = self._scorer.are_indexed

    def score(self, pairs: pd.DataFrame, **options: Any) -> pd.Series:
        return self._scorer.score(self._spread(pairs), **options).compute()

    def search(self, queries: pd.DataFrame, k: int, **options: Any) -> pd.DataFrame:
        return self._scorer.search(self._spread(queries), k, **options).compute()

    def count(self, queries: pd.DataFrame, **options: Any) -> pd.DataFrame:
        return self._scorer.count(self._spread(queries), **options).compute()

    def _spread(self, frame: pd.DataFrame) -> Any:
        return import_extra("dask.dataframe", "dask").from_pandas(frame, npartitions=self._n_workers, sort=False)


def build_shards(frames: Iterable[pd.DataFrame], shard_size: int, n_workers: int, *settings: Any) -> Any:
    """`settings` are those of `build_with`. Only a few shards' text is on its way at one time."""
    from fts_batch.distributed import ShardWriter, Summary, build_with, current_client, merged

    def write_all(write: ShardWriter) -> Summary:
        waiting, done = deque[Any](), []
        for frame in _regrouped(frames, shard_size):
            waiting.append(current_client().submit(write, frame, pure=False))
            if len(waiting) > n_workers:
                done.append(waiting.popleft().result())
        return merged([*done, *(future.result() for future in waiting)])

    return build_with(write_all, *settings)


def _regrouped(frames: Iterable[pd.DataFrame], size: int) -> Iterator[pd.DataFrame]:
    rest = None
    for frame in frames:
        rest = frame if rest is None or rest.empty else stacked([rest, frame])
        while len(rest) > size:
            yield rest.iloc[:size].copy()
            rest = rest.iloc[size:]
    yield rest
