"""The documents that show each topic best."""

from collections.abc import Iterable

import numpy as np
import pandas as pd

from fts_batch._runtime import Array
from fts_batch.topics._state import Fitted, TopicState


def top_documents_of(state: TopicState, n: int) -> pd.DataFrame:
    """See `PLSA.top_documents`. Of each shard, only its best rows are held."""
    tables, id_name = [], None
    for part in _parts(state):
        id_name = part.ids.name
        tables.append(_best_of(part, n))
    table = pd.concat([own for own in tables if len(own)] or tables[:1], ignore_index=True)
    table = table.sort_values(["topic", "probability", "length"], ascending=[True, False, False])
    table = table.assign(rank=table.groupby("topic").cumcount() + 1)
    table = table.loc[table["rank"] <= n, ["topic", "rank", "docno", "probability"]].reset_index(drop=True)
    return table if id_name is None or id_name in table else table.rename(columns={"docno": id_name})


def _parts(state: TopicState) -> Iterable[Fitted]:
    if state.doc_topic is None:
        if state.shards is not None:
            return state.shards.parts()
        raise ValueError(
            "This model was fitted on Dask and saved without its documents. Fit it with gather=True, or use transform."
        )
    lengths = state.lengths
    if lengths is None:  # They were not saved, but an empty document is known by its mixture.
        lengths = (state.doc_topic != state.topic_weights.astype(state.doc_topic.dtype)).any(axis=1)
        lengths |= lengths.sum() == 0
    return [Fitted(state.ids, state.doc_topic, lengths)]


def _best_of(part: Fitted, n: int) -> pd.DataFrame:
    # Many documents are wholly of one topic, and the longest of them is the best evidence.
    longest = np.argsort(-part.lengths.astype(float), kind="stable")[: np.count_nonzero(part.lengths)]
    n = min(n, len(longest))
    rows = np.concatenate([longest[_largest(shares[longest], n)] for shares in part.doc_topic.T])
    topics = np.arange(part.doc_topic.shape[1]).repeat(n)
    table = pd.DataFrame({"topic": topics, "docno": part.ids.take(rows).to_flat_index()})
    return table.assign(probability=part.doc_topic[rows, topics], length=part.lengths[rows])


def _largest(values: Array, n: int) -> Array:
    """The places of the `n` largest, the earlier of equals first."""
    places = np.flatnonzero(values >= np.partition(values, -n)[-n]) if n else np.arange(0)
    return places[np.argsort(-values[places], kind="stable")[:n]]
