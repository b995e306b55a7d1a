"""What a worker does to score or search a partition."""

import functools
import threading
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from fts_batch import scoring
from fts_batch._arrays import at_least_score, best_of, offsets_of, pair_keys, ranks, row_numbers, split_keys
from fts_batch._runtime import Array, import_extra
from fts_batch._tables import MISSING_REMEDY, Request, Scorer, joined_ids, query_rows, read_queries, unknown_ids
from fts_batch.distributed._cluster import Resident, Residents, require_visible
from fts_batch.distributed._sharded import Reference
from fts_batch.index import Index, reopen

_OPENING = threading.Lock()


class Recipe:
    """A scorer without its index. Equal recipes are one key, so a worker makes each scorer once."""

    def __init__(self, model: Any, options: dict[str, Any]) -> None:
        self.make = partial(model, **options)
        self.token = import_extra("dask.base", "dask").tokenize(model.__name__, options)

    def __hash__(self) -> int:
        return hash(self.token)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Recipe) and other.token == self.token


def proximity_scorer(index: Index, bm25: dict[str, Any], n_jobs: int | None, progress: bool, **options: Any) -> Scorer:
    return scoring.Proximity(scoring.BM25F(index, **bm25), **options)


def score_on_whole(saved_as: Any, recipe: Recipe, missing: Any, pairs: pd.DataFrame) -> pd.Series:
    return _whole_scorer(saved_as, recipe).score(pairs, query=pairs.columns[0], doc=pairs.columns[1], missing=missing)


def search_whole(saved_as: Any, recipe: Recipe, queries: pd.DataFrame, request: Request) -> pd.DataFrame:
    return _whole_scorer(saved_as, recipe).answer(queries, request)


def _whole_scorer(saved_as: tuple[Path, str], recipe: Recipe) -> Scorer:
    with _OPENING:
        return _opened_scorer(*saved_as, recipe)


@functools.lru_cache(maxsize=2)
def _opened_scorer(path: Path, fingerprint: str, recipe: Recipe) -> Scorer:
    require_visible(path / fingerprint)
    return recipe.make(reopen(path, fingerprint))


def shard_scorer(reference: Reference, recipe: Recipe, number: int) -> Scorer:
    return recipe.make(reference.open().reader.shard(number))


def score_on_shards(reference: Reference, residents: Residents, missing: str, pairs: pd.DataFrame) -> pd.Series:
    index = reference.open()
    rows, shards = index.reader.locate(pairs.iloc[:, 1])
    shards, rows = split_keys(np.sort(pair_keys(shards, rows)))
    groups = np.split(rows, np.searchsorted(shards, np.arange(1, index.n_shards)))
    parts = residents.visit(_score_piece, [pairs.iloc[group] for group in groups])
    scores = np.full(len(pairs), np.nan, parts[0].dtype)
    for group, values in zip(groups, parts, strict=True):
        scores[group] = np.fmax(scores[group], values)
    if missing == "raise" and (unknown := np.isnan(scores)).any():
        raise unknown_ids(pairs.iloc[unknown, 1], MISSING_REMEDY)
    return pd.Series(scores, pairs.index, name="score")


def _score_piece(resident: Resident, pairs: pd.DataFrame) -> Array:
    return resident.get().score(pairs, query=pairs.columns[0], doc=pairs.columns[1], missing="nan").to_numpy()


def search_shard(resident: Resident, queries: pd.DataFrame, request: Request) -> pd.DataFrame:
    """The shard's hits, in numbered columns: the query's position, the id, the score, and what is fetched."""
    scorer = resident.get()
    search = request.resolved(queries, scorer.ids, stored := scorer.index.reader.stored)
    hits = at_least_score(scorer.top_rows(search), search.min_score)
    fetched = (stored.column(name, hits.docs) for name in stored.chosen(request.fetch, "fetch"))
    return pd.DataFrame(dict(enumerate([row_numbers(hits.indptr), scorer.ids.take(hits.docs), hits.scores, *fetched])))


def best_rows(parts: list[pd.DataFrame], k: int) -> pd.DataFrame:
    """Shards are in the order of their documents, so ties that go by row go by document."""
    rows = pd.concat([part for part in parts if len(part)] or parts[:1], ignore_index=True)
    rows[1] = joined_ids([part[1] for part in parts]).array
    hits = best_of(rows[0].to_numpy(), np.arange(len(rows)), rows[2].to_numpy(), 0, k)
    return rows.iloc[hits.docs].reset_index(drop=True)


def as_run(rows: pd.DataFrame, queries: pd.DataFrame, request: Request, names: list[Any]) -> pd.DataFrame:
    """`names` are the run's columns: its own four, those that were fetched, and then those to keep."""
    qids, cells = read_queries(queries, request.query, request.qid)
    owners, ids, scores, *fetched = (rows[n] for n in rows)
    own = query_rows(queries, cells, request.query, request.qid).iloc[owners].reset_index(drop=True)
    places = ranks(offsets_of(np.bincount(owners)))
    columns = [qids.take(owners.to_numpy()), ids, scores, places, *fetched]
    return pd.DataFrame(dict(zip(names, [*columns, *(own[name] for name in names[len(columns) :])], strict=True)))
