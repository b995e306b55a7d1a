"""What a worker does to score or search a partition."""

import functools
import threading
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from fts_batch._arrays import Hits, at_least_score, best_of, offsets_of, pair_keys, ranks, row_numbers, split_keys
from fts_batch._queries import EVERY_ROW, Request, Search
from fts_batch._runtime import Array, import_extra
from fts_batch._tables import MISSING_REMEDY, joined_ids, query_rows, read_queries, unknown_ids
from fts_batch.distributed._across import Spread, SpreadBatch, is_local
from fts_batch.distributed._cluster import Resident, Residents, require_visible
from fts_batch.distributed._sharded import Reference, empty_index
from fts_batch.index import Index, reopen
from fts_batch.scoring import Scorer, Source, answer, source_of

_OPENING = threading.Lock()
_ID = 2  # The column of the ids, among a shard's hits.


class Parcel:
    """A scorer without its index: a spec, or a saved folder. Equal ones are one key, so a worker makes each once."""

    def __init__(self, source: Source, given: Any, options: dict[str, Any]) -> None:
        self._source, self._given, self._options = source._replace(saved=None), given, options
        self._fingerprint = source.saved and source.saved.fingerprint
        self.token = import_extra("dask.base", "dask").tokenize(self._fingerprint, source.spec, given, options)

    def made(self, index: Index) -> Scorer:
        source = self._source
        if self._fingerprint and source.path:
            require_visible(source.path / self._fingerprint)
            source = source._replace(saved=source_of(source.path).saved)
        return source.made(index, self._given, **self._options)

    def __hash__(self) -> int:
        return hash(self.token)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Parcel) and other.token == self.token


def score_on_whole(saved_as: Any, missing: Any, query: Any, doc: Any, pairs: pd.DataFrame, parcel: Parcel) -> pd.Series:
    return _whole_scorer(saved_as, parcel).score(pairs, query=query, doc=doc, missing=missing)


def search_whole(saved_as: Any, parcel: Parcel, queries: pd.DataFrame, request: Request) -> pd.DataFrame:
    return answer(_whole_scorer(saved_as, parcel), queries, request)


def _whole_scorer(saved_as: tuple[Path, str], parcel: Parcel) -> Scorer:
    with _OPENING:
        return _opened_scorer(*saved_as, parcel)


@functools.lru_cache(maxsize=2)
def _opened_scorer(path: Path, fingerprint: str, parcel: Parcel) -> Scorer:
    require_visible(path / fingerprint)
    return parcel.made(reopen(path, fingerprint))


@functools.lru_cache(maxsize=2)
def _without_documents(reference: Reference, parcel: Parcel) -> Scorer:
    return parcel.made(empty_index(reference.open()))


def shard_scorer(reference: Reference, parcel: Parcel, number: int) -> Scorer:
    return parcel.made(reference.open().reader.shard(number))


def score_on_shards(
    reference: Reference, residents: Residents, parcel: Parcel, missing: str, pairs: pd.DataFrame
) -> pd.Series:
    index = reference.open()
    rows, shards = index.reader.locate(pairs.iloc[:, 1])
    shards, rows = split_keys(np.sort(pair_keys(shards, rows)))
    groups = np.split(rows, np.searchsorted(shards, np.arange(1, index.n_shards)))
    if is_local(scorer := _without_documents(reference, parcel)):
        scores = np.full(len(pairs), np.nan, scorer.dtype)
        for group, values in zip(
            groups, residents.visit(_score_piece, [pairs.iloc[group] for group in groups]), strict=True
        ):
            scores[group] = np.fmax(scores[group], values)
    else:
        spread = Spread(index, residents, scorer)
        batch = SpreadBatch(spread, pairs.iloc[:, 0], pairs)
        scores = scorer.prepare(batch).score(EVERY_ROW, spread.find(pairs.iloc[:, 1], groups))
    if missing == "raise" and (unknown := np.isnan(scores)).any():
        raise unknown_ids(pairs.iloc[unknown, 1], MISSING_REMEDY)
    return pd.Series(scores, pairs.index, name="score")


def _score_piece(resident: Resident, pairs: pd.DataFrame) -> Array:
    return resident.get().score(pairs, query=pairs.columns[0], doc=pairs.columns[1], missing="nan").to_numpy()


def search_shard(resident: Resident, queries: pd.DataFrame, request: Request) -> pd.DataFrame:
    """The shard's hits, in numbered columns: the query's position, the score, the id, and what is fetched."""
    scorer = resident.get()
    search = (batch := request.batch(queries, scorer.index.reader, scorer.n_jobs)).search(request.k, request.min_score)
    hits = at_least_score(scorer.prepare(batch).top(search), request.min_score)
    return _numbered(hits, _labels(request.fetch, scorer, hits.docs))


def search_across(
    reference: Reference, residents: Residents, parcel: Parcel, queries: pd.DataFrame, request: Request
) -> pd.DataFrame:
    """The same columns for all the shards, from a scorer that must ask them more than once."""
    scorer, index = _without_documents(reference, parcel), reference.open()
    spread, (qids, cells) = Spread(index, residents, scorer), read_queries(queries, request.query, request.qid)
    batch = SpreadBatch(spread, cells, queries, qids, request)
    is_filtered = request.batch(queries, scorer.index.reader, 1).conditions.are_any
    hits = scorer.prepare(batch).top(Search(np.arange(len(qids)), request.k, is_filtered, request.min_score))
    hits = at_least_score(hits, request.min_score)
    parts, order = spread.by_document(partial(_labels, request.fetch), hits.docs)
    return _numbered(hits, _stacked(parts).iloc[order].reset_index(drop=True))


def _numbered(hits: Hits, labels: pd.DataFrame) -> pd.DataFrame:
    return pd.concat([pd.DataFrame({0: row_numbers(hits.indptr), 1: hits.scores}), labels], axis=1)


def _labels(fetch: Any, scorer: Scorer, docs: Array) -> pd.DataFrame:
    stored = scorer.index.reader.stored
    fetched = (stored.column(name, docs) for name in stored.chosen(fetch, "fetch"))
    return pd.DataFrame(dict(enumerate([scorer.ids.take(docs), *fetched], _ID)))


def _stacked(parts: list[pd.DataFrame]) -> pd.DataFrame:
    rows = pd.concat([part for part in parts if len(part)] or parts[:1], ignore_index=True)
    rows[_ID] = joined_ids([part[_ID] for part in parts]).array
    return rows


def best_rows(parts: list[pd.DataFrame], k: int) -> pd.DataFrame:
    """Shards are in the order of their documents, so ties that go by row go by document."""
    rows = _stacked(parts)
    hits = best_of(rows[0].to_numpy(), np.arange(len(rows)), rows[1].to_numpy(), 0, k)
    return rows.iloc[hits.docs].reset_index(drop=True)


def as_run(rows: pd.DataFrame, queries: pd.DataFrame, request: Request, names: list[Any]) -> pd.DataFrame:
    """`names` are the run's columns: its own four, those that were fetched, and then those to keep."""
    qids, cells = read_queries(queries, request.query, request.qid)
    owners, scores, ids, *fetched = (rows[n] for n in rows)
    kept = query_rows(queries, cells, request.query, request.qid).iloc[owners].reset_index(drop=True)
    places = ranks(offsets_of(np.bincount(owners)))
    columns = [qids.take(owners.to_numpy()), ids, scores, places, *fetched]
    return pd.DataFrame(dict(zip(names, [*columns, *(kept[name] for name in names[len(columns) :])], strict=True)))
