"""What a worker does to score or search a partition."""

import functools
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from fts_batch._arrays import (
    Hits,
    best_of,
    collapsed,
    counts_by_group,
    offsets_of,
    pair_keys,
    ranks,
    row_numbers,
    split_keys,
)
from fts_batch._queries import Request
from fts_batch._runtime import Array, ProcessLock, import_extra
from fts_batch._tables import MISSING_REMEDY, group_codes, joined_ids, query_rows, read_queries, unknown_ids
from fts_batch.distributed._across import Spread, SpreadBatch, is_local
from fts_batch.distributed._cluster import Resident, Residents, require_visible
from fts_batch.distributed._sharded import Reference, empty_index
from fts_batch.index import Index, reopen
from fts_batch.scoring import Scorer, Source, count_rows, source_of

_OPENING = ProcessLock()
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
            require_visible(Path(source.path, self._fingerprint))
            source = source_of(str(source.path))._replace(spec=source.spec)  # A worker has its own working folder.
        return source.make(index, self._given, **self._options)

    def __hash__(self) -> int:
        return hash(self.token)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Parcel) and other.token == self.token


def score_on_whole(saved_as: Any, options: dict[str, Any], pairs: pd.DataFrame, parcel: Parcel) -> pd.Series:
    return _whole_scorer(saved_as, parcel).score(pairs, **options)


def search_whole(saved_as: Any, parcel: Parcel, queries: pd.DataFrame, request: Request) -> pd.DataFrame:
    return _whole_scorer(saved_as, parcel).answer(queries, request)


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
    reference: Reference, residents: Residents, parcel: Parcel, missing: str, syntax: bool, pairs: pd.DataFrame
) -> pd.Series:
    index = reference.open()
    rows, shards = index.reader.locate(pairs.iloc[:, 1])
    shards, rows = split_keys(np.sort(pair_keys(shards, rows)))
    groups = np.split(rows, np.searchsorted(shards, np.arange(1, index.n_shards)))
    if is_local(scorer := _without_documents(reference, parcel)):
        scores, unknown = np.full(len(pairs), np.nan, scorer.dtype), np.ones(len(pairs), bool)
        pieces = residents.visit(partial(_score_piece, syntax), [pairs.iloc[group] for group in groups])
        for group, (values, is_known) in zip(groups, pieces, strict=True):
            scores[group[is_known]], unknown[group[is_known]] = values[is_known], False
    else:
        spread = Spread(index, residents, scorer)
        batch = SpreadBatch(spread, pairs.iloc[:, 0], pairs, None, Request(1, syntax=syntax))
        unknown = (docs := spread.find(pairs.iloc[:, 1], groups)) < 0
        scores = scorer.prepare(batch).score_matches(docs)
    if missing == "raise" and unknown.any():
        raise unknown_ids(pairs.iloc[unknown, 1], MISSING_REMEDY)
    return pd.Series(scores, pairs.index, name="score")


def _score_piece(syntax: bool, resident: Resident, pairs: pd.DataFrame) -> tuple[Array, Array]:
    """The scores, and which of the documents the shard has."""
    scorer, (query, doc) = resident.get(), pairs.columns
    scores = scorer.score(pairs, query=query, doc=doc, missing="nan", syntax=syntax).to_numpy()
    return scores, scorer.ids.find(pairs[doc]) >= 0 if syntax else ~np.isnan(scores)


def search_shard(resident: Resident, queries: pd.DataFrame, request: Request) -> pd.DataFrame:
    """The shard's hits, in numbered columns: the query's position, the score or count, and the `_labels`."""
    scorer = resident.get()
    batch = request.batch(queries, scorer.index.reader, scorer.n_jobs)
    hits = scorer.prepare(batch).results(request.resolve(batch, scorer.index.reader), request)
    return _numbered(hits, _labels(request.fetch, request.grouped_by, scorer, hits.docs))


def search_across(
    reference: Reference, residents: Residents, parcel: Parcel, queries: pd.DataFrame, request: Request
) -> pd.DataFrame:
    """The same columns for all the shards, from a scorer that must ask them more than once."""
    scorer, index = _without_documents(reference, parcel), reference.open()
    spread, (qids, cells) = Spread(index, residents, scorer), read_queries(queries, request.query, request.qid)
    batch = SpreadBatch(spread, cells, queries, qids, request)
    search = request.resolve(batch, scorer.index.reader)
    hits = scorer.prepare(batch).results(search, request)
    parts, order = spread.by_document(partial(_labels, request.fetch, request.grouped_by), hits.docs)
    return _numbered(hits, _stacked(parts).iloc[order].reset_index(drop=True))


def _numbered(hits: Hits, labels: pd.DataFrame) -> pd.DataFrame:
    return pd.concat([pd.DataFrame({0: row_numbers(hits.indptr), 1: hits.scores}), labels], axis=1)


def _labels(fetch: Any, grouped_by: str | None, scorer: Scorer, docs: Array) -> pd.DataFrame:
    """The id, what is fetched, and last any value by which hits are grouped."""
    stored = scorer.index.reader.stored
    fetched = (stored.column(name, docs) for name in [*stored.chosen(fetch, "fetch"), *stored.chosen(grouped_by, "by")])
    return pd.DataFrame(dict(enumerate([scorer.ids.take(docs), *fetched], _ID)))


def _stacked(parts: list[pd.DataFrame]) -> pd.DataFrame:
    rows = pd.concat([part for part in parts if len(part)] or parts[:1], ignore_index=True)
    rows[_ID] = joined_ids([part[_ID] for part in parts]).array
    return rows


def _groups(rows: pd.DataFrame, request: Request) -> Array:
    return np.zeros(len(rows), np.int32) if request.grouped_by is None else group_codes(rows.iloc[:, -1])


def best_rows(parts: list[pd.DataFrame], request: Request) -> pd.DataFrame:
    """Shards are in the order of their documents, so ties that go by row go by document."""
    rows = _stacked(parts)
    owners, places, scores = rows[0].to_numpy(), np.arange(len(rows)), rows[1].to_numpy()
    if request.is_count:
        hits = counts_by_group(owners, places, _groups(rows, request), scores, 0)
    elif request.collapse:
        hits = best_of(owners, places, scores, 0, len(rows))
        hits = collapsed(hits, _groups(rows, request)[hits.docs], request.collapse[1], request.k)
    else:
        hits = best_of(owners, places, scores, 0, request.k)
    rows = rows.iloc[hits.docs].reset_index(drop=True)
    rows[1] = hits.scores
    return rows


def as_run(rows: pd.DataFrame, queries: pd.DataFrame, request: Request, names: list[Any]) -> pd.DataFrame:
    """`names` are the result's columns: its own, those that were fetched, and then those to keep."""
    qids, cells = read_queries(queries, request.query, request.qid)
    owners, scores, ids, *fetched = (rows[n] for n in rows)
    hits = Hits(offsets_of(np.bincount(owners, minlength=len(qids))), np.arange(len(rows)), scores.to_numpy())
    if request.is_count:
        hits = count_rows(hits, _groups(rows, request), request)
        columns: list[Any] = [fetched[0].iloc[hits.docs].reset_index(drop=True)] if request.by is not None else []
        columns.append(hits.scores)
    else:
        columns = [ids, scores, ranks(hits.indptr), *fetched[: len(fetched) - bool(request.collapse)]]
    kept = query_rows(queries, cells, request.query, request.qid).iloc[row_numbers(hits.indptr)].reset_index(drop=True)
    columns.insert(0, qids.take(row_numbers(hits.indptr)))
    return pd.DataFrame(dict(zip(names, [*columns, *(kept[name] for name in names[len(columns) :])], strict=True)))
