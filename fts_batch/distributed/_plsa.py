"""The public functions of pLSA on a sharded index. The fit itself is in `_plsa_shards.py`.

That file and `topics` load scikit-learn, so they are imported only when one of these functions is called.
"""

import secrets
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from fts_batch._storage import PathLike, StorageOptions, path_of, remove_folder
from fts_batch.distributed._cluster import dask_dataframe, task
from fts_batch.distributed._sending import offer
from fts_batch.distributed._sharded import ShardedIndex

if TYPE_CHECKING:
    from fts_batch.topics import PLSA


def fit_plsa(
    sharded: ShardedIndex,
    n_topics: int = 10,
    *,
    init: Any = None,
    gather: bool = False,
    folder: PathLike | None = None,
    n_jobs: int | None = 1,
    storage_options: StorageOptions = None,
    **plsa_options: Any,
) -> "PLSA":
    """Fit topics to a sharded index. A seed gives the same start as on one machine.

    Parameters
    ----------
    sharded : ShardedIndex
    n_topics, init, **plsa_options
        As for `PLSA` and its `fit`.
    gather : bool
        Also bring ``doc_topic_`` and ``ids_`` into this process. Otherwise `doc_topic` reads them lazily.
    folder : path, optional
        A URL or a shared folder for each shard's P(z|d), with any `storage_options`. By default, the index's own.
    n_jobs : int
        The number of threads in each task.
    """
    from fts_batch.distributed._plsa_shards import ShardedCorpus
    from fts_batch.topics import PLSA, fit_settings, fit_topics, recorded_share, require_topic_memory, with_records

    if not isinstance(sharded, ShardedIndex):
        raise TypeError(f"sharded must come from build_index or open_index; got {type(sharded).__name__}.")
    model = PLSA(n_topics, n_jobs=n_jobs, **plsa_options)
    settings = fit_settings(model, is_warm=init is not None)
    vocabulary = settings.term_filter.vocabulary(sharded, n_jobs)
    n_terms = len(vocabulary.terms)
    if not n_terms:
        raise ValueError("The index is empty, so there is nothing to model.")
    require_topic_memory((0, n_terms), 0, settings.n_topics, settings.dtype)  # This process holds no documents.

    work_folder = (
        path_of(folder or sharded.reader.folder, storage_options).absolute() / f"topics-{secrets.token_hex(8)}"
    )
    work_folder.mkdir(parents=True)
    offer(*sharded.reader.reference)
    try:
        corpus = ShardedCorpus(sharded, vocabulary, settings, work_folder)
        state = fit_topics(corpus, settings, init.state_ if isinstance(init, PLSA) else init)
        share = recorded_share(sum(shard.n_entries for shard in sharded.reader.shards))
        model.state_ = with_records(state, corpus.sample(share))
    finally:
        remove_folder(work_folder)

    if gather:
        table = doc_topic(model).compute()
        parts = [(part.lengths, part.digests) for part in model.state_.shards.parts()]
        lengths, digests = map(np.concatenate, zip(*parts, strict=True))
        model.state_ = model.state_._replace(
            doc_topic=table.to_numpy(), ids=table.index, lengths=lengths, digests=digests
        )
    return model


def doc_topic(model: "PLSA") -> Any:
    """P(z|d) of a model from `fit_plsa`, as a lazy Dask DataFrame that is indexed by id."""
    if not hasattr(model, "state_") or model.state_.shards is None:
        raise ValueError("model must come straight from fit_plsa. For any other, use model.transform.")
    mixtures = model.state_.shards
    sharded = mixtures.reference.open()
    offer(*mixtures.reference)
    columns = model.get_feature_names_out()
    read = partial(mixtures.frame, columns)
    partitions = [task(read, number) for number in range(sharded.n_shards)]
    meta = pd.DataFrame(index=sharded.reader.ids.labels[:0], columns=columns, dtype=model.components_.dtype)
    return dask_dataframe().from_delayed(partitions, meta, verify_meta=False)
