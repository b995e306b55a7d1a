"""Building a sharded index.

1. A task indexes each partition as a shard, and returns a `ShardSummary` of it.
2. The summaries are merged into the statistics of the whole corpus.
3. A task weighs each shard's postings under those statistics, and stores them.
4. The manifest is written. Until then, the folder does not open as an index.
"""

import secrets
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from fts_batch._arrays import merge_vocabularies
from fts_batch._runtime import Array, check_flag, short_repr, type_name
from fts_batch._storage import (
    AnyPath,
    Draft,
    PathLike,
    SavedFolder,
    StorageOptions,
    load,
    open_draft,
    path_of,
    remove_folder,
    save,
)
from fts_batch._tables import (
    ColumnError,
    ColumnSelection,
    ColumnTypeError,
    column,
    column_names,
    concat_stored,
    labels_to_save,
)
from fts_batch.distributed._cluster import (
    compute,
    dask_dataframe,
    meta_of,
    refuse_stringified,
    require_shared,
    task,
    tree_reduce,
)
from fts_batch.distributed._sharded import POSTINGS, SHARDED, Shard, ShardedIndex, open_index, term_totals_name
from fts_batch.index import (
    CorpusStats,
    Index,
    ScorerFactory,
    field_names,
    reopen,
    require_made_on,
    scorer_factories,
    scorers_to_save,
    stored_to_save,
)
from fts_batch.scoring import BM25F
from fts_batch.text import Analyzer, analyzer_to_save, checked_analyzer, sort_vocabulary

# The name and kind of the temporary folder from which the workers read the corpus's statistics in step 3.
_STATISTICS = "statistics"


class _Frequencies(NamedTuple):
    """A sorted vocabulary, with counts that add up over shards."""

    vocabulary: pa.LargeStringArray
    doc_freq: Array
    field_totals: list[Array]  # For each field, the collection frequency of each term. Words have none.


class ShardSummary(NamedTuple):
    """What the manifest needs to know of one shard, or of several consecutive ones."""

    shards: list[Shard]
    total_length: dict[str, float]
    terms: _Frequencies
    words: _Frequencies | None  # Of the words as they were written. Tokens that the user made are the terms.
    id_hashes: Array
    first_id: pd.Index  # It gives the name and type of the ids, and is empty if there are no documents.
    stored_samples: list[pa.Table]  # For each shard, a value of each stored column, from which to tell its type.


ShardWriter = Callable[[pd.DataFrame], ShardSummary]


def build_index(
    docs: Any,
    fields: str | Iterable[str],
    path: PathLike,
    *,
    id_column: str,
    analyzer: Analyzer | None = None,
    store: ColumnSelection = None,
    positions: bool = False,
    overwrite: bool = False,
    scorers: Iterable[ScorerFactory] = (BM25F,),
    n_jobs: int | None = 1,
    storage_options: StorageOptions = None,
) -> ShardedIndex:
    """Index a Dask DataFrame, a shard for each partition, at a URL or in a folder that all the workers share.

    Nothing opens as an index until every shard is written. `n_jobs` is the number of threads in each task; the
    other arguments are as for `Index.build`. By default, each shard stores the postings of ``BM25F``.
    """
    if not isinstance(docs, dask_dataframe().DataFrame):
        raise TypeError(f"docs must be a Dask DataFrame; got {type_name(docs)}. Use dask.dataframe.from_pandas.")
    if id_column is None:
        raise ValueError("id_column must name a column. If the ids are the index, call docs.reset_index().")
    fields = field_names(fields)
    store = column_names(store, docs.columns, "store")
    needed_columns = list(dict.fromkeys([*fields, id_column, *store]))
    for name in needed_columns:
        column(meta_of(docs), name, "docs", "fields, id_column or store")
    partitions = docs[needed_columns].to_delayed()

    def write_all(write: ShardWriter) -> ShardSummary:
        summaries = [task(write, partition) for partition in partitions]
        return compute([tree_reduce(merge_summaries, summaries)])[0]

    return build_sharded(
        write_all,
        fields,
        path_of(path, storage_options),
        id_column=id_column,
        analyzer=checked_analyzer(analyzer),
        overwrite=overwrite,
        n_jobs=n_jobs,
        store=store,
        positions=positions,
        scorers=scorers,
    )


def build_sharded(
    write_all: Callable[[ShardWriter], ShardSummary],
    fields: list[str],
    path: PathLike,
    id_column: str,
    analyzer: Analyzer,
    overwrite: bool,
    n_jobs: int | None,
    store: ColumnSelection = None,
    positions: bool = False,
    scorers: Iterable[ScorerFactory] = (),
) -> ShardedIndex:
    """`build_index` for a caller that sends the documents to the workers itself.

    `write_all` is given the function that writes a frame as a shard. It must call that on each frame, and return the
    merged summaries.
    """
    makers = scorer_factories(scorers)
    with open_draft(path_of(path).absolute(), SHARDED, overwrite) as draft:
        build_options = {
            "id_column": id_column,
            "analyzer": analyzer,
            "store": store,
            "positions": check_flag("positions", positions),
            "n_jobs": n_jobs,
        }
        corpus = write_all(partial(_write_shard, draft.folder, fields, build_options))
        id_hashes, id_shards = _id_directory(corpus)
        _require_distinct_ids(draft.folder, corpus.shards, id_hashes, id_shards)
        shards, scorer_labels = _write_all_postings(draft.folder, corpus, makers, n_jobs)
        _remove_leftovers(draft.folder, shards)
        settings = {"scorers": scorer_labels, "positions": bool(positions), "analyzer": analyzer_to_save(analyzer)}
        _commit(draft, corpus._replace(shards=shards), settings, {"id_hashes": id_hashes, "id_shards": id_shards})
    return open_index(path)


def _write_shard(folder: AnyPath, fields: list[str], build_options: dict[str, Any], docs: pd.DataFrame) -> ShardSummary:
    analyzer = build_options["analyzer"]
    require_shared(folder, "the index's path")
    if analyzer.pretokenized:
        for field in fields:
            refuse_stringified(docs[field])
    index = Index.build(docs, fields, progress=False, **build_options)
    # A task may run twice if a worker dies, so each attempt has a folder of its own.
    name = f"shard-{secrets.token_hex(8)}"
    index.save(folder / name)
    assert index.saved_as is not None
    _, fingerprint = index.saved_as

    terms = index.stats.terms
    ids = index.reader.ids
    shard = Shard(
        folder=name, fingerprint=fingerprint, n_docs=len(index), n_entries=int(terms.doc_freq.sum()), postings=""
    )
    words, word_doc_freq = index.reader.surface_words(build_options["n_jobs"])
    stored_sample = pa.table({name: _first_valid(index.reader.stored.array(name)) for name in index.stored})
    return ShardSummary(
        shards=[shard],
        total_length=index.stats.total_length,
        terms=_Frequencies(terms.vocabulary, terms.doc_freq, [terms.totals(field) for field in fields]),
        words=None if analyzer.pretokenized else _Frequencies(words, word_doc_freq, []),
        id_hashes=ids.hashes(ids.labels.to_series()),
        first_id=pd.Index(ids.take(np.arange(min(len(ids), 1)))),
        stored_samples=[stored_sample],
    )


def _first_valid(values: pa.Array) -> pa.Array:
    """An array of the first value that is not null, or else of the first value, if there is one."""
    if not len(values):
        return values
    position = pc.index(values.is_valid(), True).as_py()
    return values.take([max(position, 0)])


def merge_summaries(summaries: list[ShardSummary]) -> ShardSummary:
    """One summary for consecutive ones. Empty shards are dropped, unless all are empty."""
    summaries = [summary for summary in summaries if len(summary.first_id)] or summaries[:1]
    first = summaries[0]
    id_types = [labels_to_save(summary.first_id)[1].type for summary in summaries]
    if len({id_type == pa.large_string() for id_type in id_types}) > 1:
        raise ColumnTypeError(f"Column {first.first_id.name!r} has text ids in some partitions and integers in others.")
    words = [summary.words for summary in summaries if summary.words]
    return ShardSummary(
        shards=[shard for summary in summaries for shard in summary.shards],
        total_length={field: sum(summary.total_length[field] for summary in summaries) for field in first.total_length},
        terms=_sum_frequencies([summary.terms for summary in summaries]),
        words=_sum_frequencies(words) if words else None,
        id_hashes=np.concatenate([summary.id_hashes for summary in summaries]),
        first_id=first.first_id,
        stored_samples=[sample for summary in summaries for sample in summary.stored_samples],
    )


def _sum_frequencies(parts: list[_Frequencies]) -> _Frequencies:
    codes, unsorted = merge_vocabularies([part.vocabulary for part in parts])
    sorted_numbers, vocabulary = sort_vocabulary(unsorted)
    term_numbers = sorted_numbers[np.concatenate(codes)]

    def total(counts: list[Array]) -> Array:
        return np.bincount(term_numbers, np.concatenate(counts), len(vocabulary)).astype(counts[0].dtype)

    n_fields = len(parts[0].field_totals)
    return _Frequencies(
        vocabulary=vocabulary,
        doc_freq=total([part.doc_freq for part in parts]),
        field_totals=[total([part.field_totals[field] for part in parts]) for field in range(n_fields)],
    )


def _id_directory(corpus: ShardSummary) -> tuple[Array, Array]:
    """The sorted hashes of all the ids, and the number of the shard that holds each id."""
    shard_sizes = [shard.n_docs for shard in corpus.shards]
    id_shards = np.repeat(np.arange(len(shard_sizes), dtype=np.int32), shard_sizes)
    order = np.argsort(corpus.id_hashes)
    return corpus.id_hashes[order], id_shards[order]


def _require_distinct_ids(folder: AnyPath, shards: list[Shard], id_hashes: Array, id_shards: Array) -> None:
    """Compare the ids that share a hash. They are nearly always equal, so the loop rarely gets past the first."""
    for start in np.flatnonzero(id_hashes[1:] == id_hashes[:-1]):
        shared_hash = id_hashes[start]
        end = np.searchsorted(id_hashes, shared_hash, "right")
        colliding = []
        for number in np.unique(id_shards[start:end]):
            ids = Index.load(folder / shards[number].folder).reader.ids
            colliding += ids.labels[ids.hashes(ids.labels.to_series()) == shared_hash].tolist()
        repeated = [label for label in colliding if colliding.count(label) > 1]
        if repeated:
            raise ColumnError(
                f"Column {ids.labels.name!r} has duplicate ids: {short_repr(repeated[0])} is in more than one "
                "partition. Give each row its own id, or drop the repeats."
            )


def _write_all_postings(
    folder: AnyPath, corpus: ShardSummary, makers: list[ScorerFactory], n_jobs: int | None
) -> tuple[list[Shard], list[Any]]:
    """Gives the shards with their folders of postings, and the labels of the scorers that those are for."""
    if not makers:
        return corpus.shards, []
    settings = {"n_docs": len(corpus.id_hashes), "total_length": corpus.total_length}
    save(folder / _STATISTICS, _STATISTICS, settings, _term_arrays(corpus.terms), False)
    results = compute([task(partial(_write_postings, folder, makers, n_jobs, shard)) for shard in corpus.shards])
    _, scorer_labels = results[0]  # They are the same for every shard.
    return [shard for shard, _ in results], scorer_labels


def _write_postings(
    folder: AnyPath, makers: list[ScorerFactory], n_jobs: int | None, shard: Shard
) -> tuple[Shard, list[Any]]:
    require_shared(folder, "the index's path")
    contents = reopen(folder / shard.folder, shard.fingerprint).reader.contents
    index = Index(contents, load(folder / _STATISTICS, _STATISTICS, _stats_from_saved, check=False))
    scorers = [make(index) for make in makers]
    require_made_on(index, scorers)
    name = f"postings-{secrets.token_hex(8)}"
    with open_draft(folder / name, POSTINGS, False) as draft:
        scorers = [scorer.replace(n_jobs=n_jobs, progress=False) for scorer in scorers]
        settings, arrays = scorers_to_save(scorers, draft.new_builder)
        draft.commit(settings, arrays)
    return shard._replace(postings=name), settings["scorers"]


def _term_arrays(terms: _Frequencies) -> dict[str, Any]:
    totals = {term_totals_name(field): counts for field, counts in enumerate(terms.field_totals)}
    return {"terms": terms.vocabulary, "doc_freq": terms.doc_freq} | totals


def _stats_from_saved(saved: SavedFolder) -> CorpusStats:
    fields = list(saved.settings["total_length"])
    return CorpusStats(
        n_docs=saved.settings["n_docs"],
        terms=saved.arrays["terms"],
        doc_freq=saved.numbers("doc_freq"),
        total_length=saved.settings["total_length"],
        count_field=lambda field: saved.numbers(term_totals_name(fields.index(field))),
    )


def _remove_leftovers(folder: AnyPath, shards: list[Shard]) -> None:
    """Remove the temporary statistics, the empty shards, and the first attempts of tasks that ran twice."""
    in_use = {name for shard in shards for name in (shard.folder, shard.postings)}
    for entry in folder.iterdir():
        if entry.name not in in_use:
            remove_folder(entry)


def _commit(draft: Draft, corpus: ShardSummary, settings: dict[str, Any], arrays: dict[str, Any]) -> None:
    """Write the manifest and the arrays: those that describe the corpus, and the given ones."""
    id_settings, first_id = labels_to_save(corpus.first_id)
    no_stored_rows = concat_stored(corpus.stored_samples).table(np.arange(0))
    stored_settings, stored_arrays = stored_to_save(concat_stored([no_stored_rows]))
    corpus_settings = {
        "shards": [shard._asdict() for shard in corpus.shards],
        "total_length": corpus.total_length,
        "ids": id_settings,
    }
    corpus_arrays = _term_arrays(corpus.terms) | {"first_id": first_id}
    if corpus.words:
        corpus_arrays |= {"words": corpus.words.vocabulary, "word_doc_freq": corpus.words.doc_freq}
    draft.commit(corpus_settings | stored_settings | settings, corpus_arrays | stored_arrays | arrays)
