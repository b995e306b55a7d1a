"""What a worker does to score or search a partition."""

import functools
import json
import threading
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from fts_batch import scoring
from fts_batch._ids import unknown_ids
from fts_batch._jit import Array
from fts_batch._runs import MISSING_REMEDY, best_of, ranks, read_filters, read_queries
from fts_batch._sparse import row_numbers
from fts_batch.distributed._cluster import (
    Resident,
    Residents,
    require_visible,
)
from fts_batch.distributed._sharded import Reference
from fts_batch.index._index import reopen

_OPENING = threading.Lock()


def call(saved_as: Any, options: str, method: str, fixed: dict[str, Any], frame: pd.DataFrame, more: Any = None) -> Any:
    with _OPENING:
        scorer = _whole_scorer(*saved_as, options)
    return getattr(scorer, method)(frame, **fixed, **more or {})


@functools.lru_cache(maxsize=2)
def _whole_scorer(path: Path, fingerprint: str, options: str) -> scoring.BM25F:
    require_visible(path / fingerprint)
    return scoring.BM25F(reopen(path, fingerprint), progress=False, **json.loads(options))


def shard_scorer(reference: Reference, options: str, number: int) -> scoring.BM25F:
    return scoring.BM25F(reference.open()._shard(number), progress=False, **json.loads(options))


def score_on_shards(reference: Reference, residents: Residents, missing: str, pairs: pd.DataFrame) -> pd.Series:
    index = reference.open()
    rows, shards = index._locate(pairs.iloc[:, 1])
    keys = np.sort(shards.astype(np.int64) << 32 | rows)
    groups = np.split(keys & 0xFFFFFFFF, np.searchsorted(keys, np.arange(1, index.n_shards) << 32))
    parts = residents.visit(_score_piece, [pairs.iloc[group] for group in groups])
    scores = np.full(len(pairs), np.nan, parts[0].dtype)
    for group, values in zip(groups, parts, strict=True):
        scores[group] = np.fmax(scores[group], values)
    if missing == "raise" and (unknown := np.isnan(scores)).any():
        raise unknown_ids(pairs.iloc[unknown, 1], MISSING_REMEDY)
    return pd.Series(scores, pairs.index, name="score")


def _score_piece(resident: Resident, pairs: pd.DataFrame) -> Array:
    return resident.get().score(pairs, query=pairs.columns[0], doc=pairs.columns[1], missing="nan").to_numpy()


def search_shard(resident: Resident, queries: pd.DataFrame, options: dict[str, Any]) -> pd.DataFrame:
    """The shard's hits: the query's position, the document's id and the score."""
    bm25, (qids, texts) = resident.get(), read_queries(queries, options["query"], options["qid"])
    filters = read_filters(options["include"], options["exclude"], qids, bm25._ids, options["doc"])
    hits = bm25._best(qids, texts, options["k"], filters, options["min_match"])
    return pd.DataFrame({"query": row_numbers(hits.indptr), "id": bm25._ids.take(hits.docs), "score": hits.scores})


def best_rows(parts: list[pd.DataFrame], k: int) -> pd.DataFrame:
    """Shards are in the order of their documents, so ties that go by row go by document."""
    rows = pd.concat(parts, ignore_index=True)
    hits = best_of(rows["query"].to_numpy(), np.arange(len(rows)), rows["score"].to_numpy(), 0, k)
    return rows.iloc[hits.docs].reset_index(drop=True).assign(rank=ranks(hits.indptr))


def as_run(rows: pd.DataFrame, queries: pd.DataFrame, qid: str, id_name: Any) -> pd.DataFrame:
    qids = queries[qid].iloc[rows["query"]].reset_index(drop=True)
    return pd.DataFrame({qid: qids, id_name: rows["id"], "score": rows["score"], "rank": rows["rank"]})
