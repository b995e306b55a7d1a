"""Writing a shard for each partition, and reducing their statistics."""

import secrets
import shutil
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from fts_batch._arrays import unify
from fts_batch._runtime import Array, brief, flag, type_name
from fts_batch._storage import Draft, PathLike, Saved, drafting, load, local_path, save
from fts_batch._tables import ColumnError, Columns, ColumnTypeError, column, column_names, joined_stores, labels_to_save
from fts_batch.distributed._cluster import compute, dataframes, meta_of, reduced, refuse_printed, require_visible, task
from fts_batch.distributed._sharded import POSTINGS, SHARDED, Shard, ShardedIndex, open_index
from fts_batch.index import (
    CorpusStats,
    Index,
    ScorerMaker,
    field_names,
    reopen,
    require_made_on,
    scorer_makers,
    scorers_to_save,
    stored_to_save,
)
from fts_batch.scoring import BM25F
from fts_batch.text import Analyzer, analyzer_to_save, checked_analyzer, sort_vocabulary

_STATS = "statistics"
# A vocabulary, and figures for its entries that add up over shards: first, their numbers of documents.
Frequencies = tuple[pa.LargeStringArray, list[Array]]


class Summary(NamedTuple):
    """What the whole needs to know of some shards, in order."""

    shards: list[Shard]
    total_length: dict[str, float]
    terms: Frequencies
    words: Frequencies | None
    id_hashes: Array
    first_id: pd.Index
    samples: list[pa.Table]  # Of the stored columns: enough values to tell their types.


ShardWriter = Callable[[pd.DataFrame], Summary]


def build_index(
    docs: Any,
    fields: str | Iterable[str],
    path: PathLike,
    *,
    id_column: str,
    analyzer: Analyzer | None = None,
    store: Columns = None,
    positions: bool = False,
    overwrite: bool = False,
    scorers: Iterable[ScorerMaker] = (BM25F,),
    n_jobs: int | None = 1,
) -> ShardedIndex:
    """Index a Dask DataFrame, a shard for each partition, into a folder that all the workers share.

    Nothing opens as an index until every shard is written. `n_jobs` is the number of threads in each task; the
    other arguments are as for `Index.build`. By default, each shard stores the postings of ``BM25F``.
    """
    if not isinstance(docs, dataframes().DataFrame):
        raise TypeError(f"docs must be a Dask DataFrame; got {type_name(docs)}. Use dask.dataframe.from_pandas.")
    if id_column is None:
        raise ValueError("id_column must name a column. If the ids are the index, call docs.reset_index().")
    names = field_names(fields)
    store = column_names(store, docs.columns, "store")
    for name in [*names, id_column, *store]:
        column(meta_of(docs), name, "docs", "fields, id_column or store")
    partitions = docs[list(dict.fromkeys([*names, id_column, *store]))].to_delayed()

    def write_all(write: ShardWriter) -> Summary:
        return compute([reduced(merged, [task(write, partition) for partition in partitions])])[0]

    return build_with(
        write_all, names, path, id_column, checked_analyzer(analyzer), overwrite, n_jobs, store, positions, scorers
    )


def build_with(
    write_all: Callable[[ShardWriter], Summary],
    fields: list[str],
    path: PathLike,
    id_column: str,
    analyzer: Analyzer,
    overwrite: bool,
    n_jobs: int | None,
    store: Columns = None,
    positions: bool = False,
    scorers: Iterable[ScorerMaker] = (),
) -> ShardedIndex:
    """`write_all` gets the function that makes a frame a shard, and gives the `merged` results of it."""
    makers = scorer_makers(scorers)
    with drafting(local_path(path).absolute(), SHARDED, overwrite) as draft:
        options = {
            "id_column": id_column,
            "analyzer": analyzer,
            "store": store,
            "positions": flag("positions", positions),
            "n_jobs": n_jobs,
        }
        whole = write_all(partial(_write_shard, draft.folder, fields, options))
        _commit(draft, whole, analyzer, positions, makers, n_jobs)
    return open_index(path)


def merged(parts: list[Summary]) -> Summary:
    parts = [part for part in parts if len(part.first_id)] or parts[:1]
    first, words = parts[0], [part.words for part in parts if part.words]
    if len({labels_to_save(part.first_id)[1].type == pa.large_string() for part in parts}) > 1:
        raise ColumnTypeError(f"Column {first.first_id.name!r} has text ids in some partitions and integers in others.")
    return first._replace(
        shards=[shard for part in parts for shard in part.shards],
        total_length={field: sum(part.total_length[field] for part in parts) for field in first.total_length},
        terms=_summed([part.terms for part in parts]),
        words=_summed(words) if words else None,
        samples=[sample for part in parts for sample in part.samples],
        id_hashes=np.concatenate([part.id_hashes for part in parts]),
    )


def _write_shard(folder: Path, fields: list[str], options: dict[str, Any], docs: pd.DataFrame) -> Summary:
    analyzer = options["analyzer"]
    require_visible(folder)
    for field in fields if analyzer.pretokenized else ():
        refuse_printed(docs[field])
    index = Index.build(docs, fields, progress=False, **options)
    # A task may run twice if a worker dies, so each attempt has a folder of its own.
    index.save(folder / (name := f"shard-{secrets.token_hex(8)}"))
    assert index.saved_as is not None
    stats, ids = index.stats, index.reader.ids
    words, word_doc_freq = index.reader.real_words(options["n_jobs"])
    return Summary(
        [Shard(name, index.saved_as[1], len(index), int(stats.terms.doc_freq.sum()))],
        stats.total_length,
        (stats.terms.vocabulary, [stats.terms.doc_freq, *map(stats.terms.totals, fields)]),
        (words, [word_doc_freq]) if analyzer.hides_words or analyzer.synonyms else None,
        ids.hashes(ids.labels.to_series()),
        pd.Index(ids.take(np.arange(min(len(ids), 1)))),
        [pa.table({name: _sample(index.reader.stored.array(name)) for name in index.stored})],
    )


def _store_postings(
    folder: Path, makers: list[ScorerMaker], n_jobs: int | None, shard: Shard
) -> tuple[Shard, list[Any]]:
    """Weights depend on the whole corpus, so this follows the shards. Also gives the scorers' labels."""

    def stats_from(saved: Saved) -> CorpusStats:
        n_docs, total_length = saved.settings["n_docs"], saved.settings["total_length"]
        figures = saved.arrays["terms"], saved.numbers("doc_freq"), total_length
        return CorpusStats(n_docs, *figures, lambda field: saved.numbers(f"{list(total_length).index(field)}-totals"))

    require_visible(folder)
    contents = reopen(folder / shard.folder, shard.fingerprint).reader.contents
    index = Index(contents, load(folder / _STATS, _STATS, stats_from, check=False))
    require_made_on(index, scorers := [make(index) for make in makers])
    with drafting(folder / (name := f"postings-{secrets.token_hex(8)}"), POSTINGS, False) as draft:
        scorers = [scorer.replace(n_jobs=n_jobs, progress=False) for scorer in scorers]
        settings, arrays = scorers_to_save(scorers, draft.new_builder)
        draft.commit(settings, arrays)
    return shard._replace(postings=name), settings["scorers"]


def _sample(values: pa.Array) -> pa.Array:
    return values.take([max(pc.index(values.is_valid(), True).as_py(), 0)]) if len(values) else values


def _summed(parts: list[Frequencies]) -> Frequencies:
    codes, terms = unify([terms for terms, _ in parts])
    numbers, terms = sort_vocabulary(terms)
    places, figures = numbers[np.concatenate(codes)], zip(*(figure for _, figure in parts), strict=True)
    return terms, [
        np.bincount(places, np.concatenate(figure), len(terms)).astype(figure[0].dtype) for figure in figures
    ]


def _commit(
    draft: Draft, whole: Summary, analyzer: Analyzer, positions: bool, makers: list[ScorerMaker], n_jobs: int | None
) -> None:
    order = np.argsort(whole.id_hashes)
    owners = np.repeat(np.arange(len(whole.shards), dtype=np.int32), [shard.n_docs for shard in whole.shards])
    hashes, owners = whole.id_hashes[order], owners[order]
    _require_distinct(draft.folder, whole.shards, hashes, owners)
    terms, (doc_freq, *totals) = whole.terms
    arrays = {"terms": terms, "doc_freq": doc_freq} | {
        f"{number}-totals": counts for number, counts in enumerate(totals)
    }
    shards, keys = whole.shards, []
    if makers:
        figures = {"n_docs": len(owners), "total_length": whole.total_length}
        save(draft.folder / _STATS, _STATS, figures, arrays, False)
        store = partial(_store_postings, draft.folder, makers, n_jobs)
        stored = compute([task(partial(store, shard)) for shard in shards])
        shards, keys = [shard for shard, _ in stored], stored[0][1]
    kept = {draft.folder / name for shard in shards for name in (shard.folder, shard.postings)}
    for abandoned in set(draft.folder.iterdir()) - kept:
        shutil.rmtree(abandoned, ignore_errors=True)
    ids, first_id = labels_to_save(whole.first_id)
    settings: dict[str, Any] = {
        "shards": [shard._asdict() for shard in shards],
        "scorers": keys,
        "total_length": whole.total_length,
        "ids": ids,
    }
    arrays |= {"first_id": first_id}
    arrays |= {"words": whole.words[0], "word_doc_freq": whole.words[1][0]} if whole.words else {}
    stored_settings, no_rows = stored_to_save(joined_stores([joined_stores(whole.samples).table(np.arange(0))]))
    settings, arrays = settings | stored_settings | {"positions": bool(positions)}, arrays | no_rows
    draft.commit(
        settings | {"analyzer": analyzer_to_save(analyzer)}, arrays | {"id_hashes": hashes, "id_shards": owners}
    )


def _require_distinct(folder: Path, shards: list[Shard], hashes: Array, owners: Array) -> None:
    """Ids that share a hash are nearly always the same id, so the first of them usually settles it."""
    for at in np.flatnonzero(hashes[1:] == hashes[:-1]):
        suspects = []
        for number in np.unique(owners[at : np.searchsorted(hashes, hashes[at], "right")]):
            ids = Index.load(folder / shards[number].folder).reader.ids
            suspects += ids.labels[ids.hashes(ids.labels.to_series()) == hashes[at]].tolist()
        if repeated := [label for label in suspects if suspects.count(label) > 1]:
            raise ColumnError(
                f"Column {ids.labels.name!r} has duplicate ids: {brief(repeated[0])} is in more than one partition. "
                "Give each row its own id, or drop the repeats."
            )
