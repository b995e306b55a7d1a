"""A model that reads a query and a document together."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from fts_batch._arrays import Hits, factorize, pair_keys, split_keys
from fts_batch._engine import Search
from fts_batch._queries import BatchRows, QueryBatch
from fts_batch._runtime import Array, thread_count
from fts_batch._storage import PathLike
from fts_batch._tables import Columns
from fts_batch.index import Index, checked_index
from fts_batch.neural._cache import Cache, Recent, digests, keys_of
from fts_batch.neural._models import Model
from fts_batch.neural._texts import frame_texts, query_strings, stored_texts, text_fields
from fts_batch.scoring import Prepared, Scorer

_MOST_UNLISTED = 1000


class CrossEncoder(Scorer):
    """Scores each pair by one run of a model: slowly, so it is for the best few candidates of another scorer.

    Parameters
    ----------
    index : Index
        It must store the text.
    model : str, path, sentence_transformers.CrossEncoder or function
        A name on the Hugging Face hub, a folder, a loaded model, or a function from a list of (query, text) to scores.
    fields, cache, model_id, device, worked_out
        As for `Embeddings`.
    """

    dtype = np.dtype(np.float32)

    def __init__(
        self,
        index: Index,
        model: Any = "cross-encoder/ms-marco-MiniLM-L6-v2",
        *,
        fields: Columns = None,
        cache: PathLike | None = None,
        model_id: str | None = None,
        device: str | None = None,
        n_jobs: int | None = None,
        progress: bool | None = None,
        worked_out: Any = None,
    ) -> None:
        self.index, self.fields = checked_index(index), text_fields(index, fields)
        thread_count(n_jobs)
        self.n_jobs, self.progress, self.cache, self.device = n_jobs, progress, cache, device
        self._cache, self._recent = Cache(Model(model, "CrossEncoder", device, progress, model_id), cache), Recent()
        if worked_out is not None:
            self._cache.model.require(worked_out)

    @property
    def params(self) -> dict[str, Any]:
        return {"model": self._cache.model.given, "model_id": self._cache.model.model_id, "fields": self.fields}

    @property
    def worked_out(self) -> dict[str, Any]:
        return {"model": self._cache.model.identity}

    def prepare(self, batch: QueryBatch) -> "_Prepared":
        return _Prepared(self, batch, self._scores)

    def _scores(self, queries: pa.LargeStringArray, codes: Array, texts: pa.LargeStringArray, places: Array) -> Array:
        """Of the pairs of ``queries[codes]`` and ``texts[places]``. The model sees each distinct one once."""
        if not len(codes):
            return np.empty(0, self.dtype)
        text_codes, texts = factorize(texts, self.n_jobs)
        pair_codes, pairs = pd.factorize(pair_keys(codes, text_codes[places]))
        left, right = split_keys(pairs)
        keys = keys_of(np.hstack([digests(queries.take(left)), digests(texts)[right]]))
        sizes = pc.binary_length(texts).to_numpy()[right]

        def inputs(rows: Array) -> list[tuple[str, str]]:
            return list(zip(queries.take(left[rows]).to_pylist(), texts.take(right[rows]).to_pylist(), strict=True))

        def compute(new: Array) -> Array:
            return self._cache.get("pair", keys.take(new), sizes[new], lambda rows: inputs(new[rows]))

        return self._recent.get(keys, compute)[pair_codes, 0]


class _Prepared(Prepared[CrossEncoder]):
    def __init__(self, scorer: CrossEncoder, batch: QueryBatch, run_model: Callable[..., Array]) -> None:
        super().__init__(scorer, batch)
        codes, queries = query_strings(batch)
        self._codes, self._run_model = codes[batch.codes], partial(run_model, queries)

    def score(self, rows: BatchRows, docs: Array) -> Array:
        scores, is_known = np.full(len(docs), np.nan, self.scorer.dtype), docs >= 0
        places, used = pd.factorize(docs[is_known])
        texts = stored_texts(self.scorer.index, self.scorer.fields, used)
        scores[is_known] = self._run_model(self._codes[rows][is_known], texts, places)
        return scores

    def top(self, search: Search) -> Hits:
        if search.included is None and search.allowed is None:
            search = search._replace(allowed=np.ones(len(self.scorer.index), bool))
        if search.included is None and search.allowed is not None and search.allowed.sum() > _MOST_UNLISTED:
            raise ValueError(
                f"A CrossEncoder runs its model on every pair, so it searches at most {_MOST_UNLISTED:,} documents. "
                "List each query's candidates, as with include=bm25.search(queries, 100)."
            )
        holds_words = self.word_test(search)

        def score(queries: Array, docs: Array) -> tuple[Array, Array]:
            is_hit = np.ones(len(docs), bool) if holds_words is None else holds_words(queries, docs)
            return self.score(search.rows[queries], np.where(is_hit, docs, -1)), is_hit

        return search.best_candidates(score)

    def score_texts(self) -> Array:
        texts = frame_texts(self.batch.table, self.scorer.fields)
        return self._run_model(self._codes, texts, np.arange(len(texts)))
