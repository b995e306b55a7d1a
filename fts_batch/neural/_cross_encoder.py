"""`CrossEncoder`: a model that reads the query and the document together."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from fts_batch._arrays import Hits, factorize, offsets_of, pair_keys, split_keys
from fts_batch._engine import Search
from fts_batch._queries import BatchRows, QueryBatch
from fts_batch._runtime import Array, check_flag, thread_count, weighted_chunks
from fts_batch._storage import PathLike
from fts_batch._tables import ColumnSelection
from fts_batch.index import Index, checked_index
from fts_batch.neural._cache import Encoder, MemoryCache, as_keys, text_digests
from fts_batch.neural._models import Model
from fts_batch.neural._texts import distinct_queries, frame_texts, stored_texts, text_fields
from fts_batch.neural._windows import mean_of_windows, split_into_windows
from fts_batch.scoring import Prepared, Scorer

# A cross-encoder refuses to search more documents than this, unless each query's candidates are listed.
_MAX_DOCS_TO_CROSS_ENCODE = 1000
# Each pair gets its own copy of its texts, so pairs are scored in chunks of about this much text.
_PAIR_BYTES_PER_CHUNK = 1 << 26


class CrossEncoder(Scorer):
    """Scores each pair by running a model on it: slowly, so it is for the best few candidates of another scorer.

    A pair that is too long for the model scores as the document's best window. If the query takes more than half of
    the room, it is read in windows too, and their scores are averaged.

    Parameters
    ----------
    index : Index
        It must store the text.
    model : str, path, sentence_transformers.CrossEncoder or function
        A name on the Hugging Face hub, a folder, a loaded model, or a function from a list of (query, text) to scores.
    fields, truncate, cache, model_id, device, worked_out
        As for `Embeddings`.
    """

    dtype = np.dtype(np.float32)

    def __init__(
        self,
        index: Index,
        model: Any = "cross-encoder/ms-marco-MiniLM-L6-v2",
        *,
        fields: ColumnSelection = None,
        truncate: bool = False,
        cache: PathLike | None = None,
        model_id: str | None = None,
        device: str | None = None,
        n_jobs: int | None = None,
        progress: bool | None = None,
        worked_out: Any = None,
    ) -> None:
        self.index = checked_index(index)
        self.fields = text_fields(index, fields)
        self.truncate = check_flag("truncate", truncate)
        thread_count(n_jobs)
        self.n_jobs = n_jobs
        self.progress = progress
        self.cache = cache
        self.device = device
        self._model = Model(model, "CrossEncoder", model_id=model_id, device=device, progress=progress)
        self._encoder = Encoder(self._model, cache)
        self._score_cache = MemoryCache()
        if worked_out is not None:
            self._model.require_same_as_saved(worked_out)

    @property
    def params(self) -> dict[str, Any]:
        return {
            "model": self._model.given,
            "model_id": self._model.model_id,
            "fields": self.fields,
            "truncate": self.truncate,
        }

    @property
    def worked_out(self) -> dict[str, Any]:
        return {"model": self._model.identity}

    def prepare(self, batch: QueryBatch) -> "_PreparedCrossEncoder":
        return _PreparedCrossEncoder(self, batch, self._score_pairs)

    def _score_pairs(
        self, queries: pa.LargeStringArray, query_codes: Array, texts: pa.LargeStringArray, text_codes: Array
    ) -> Array:
        """The scores of ``queries[query_codes]`` with ``texts[text_codes]``. The model sees each distinct pair once."""
        if not len(query_codes):
            return np.empty(0, self.dtype)
        distinct_codes, texts = factorize(texts, self.n_jobs)
        pair_codes, pairs = pd.factorize(pair_keys(query_codes, distinct_codes[text_codes]))
        pair_queries, pair_texts = split_keys(pairs)
        keys = as_keys(np.hstack([text_digests(queries.take(pair_queries)), text_digests(texts)[pair_texts]]))
        n_bytes = pc.binary_length(queries).to_numpy()[pair_queries] + pc.binary_length(texts).to_numpy()[pair_texts]

        def compute(new: Array) -> Array:
            chunks = (new[chunk] for chunk in weighted_chunks(offsets_of(n_bytes[new]), _PAIR_BYTES_PER_CHUNK))
            return np.concatenate(
                [
                    self._score_in_windows(queries.take(pair_queries[rows]), texts.take(pair_texts[rows]))
                    for rows in chunks
                ]
            )

        return self._score_cache.get(keys, compute)[pair_codes, 0]

    def _score_in_windows(self, queries: pa.LargeStringArray, texts: pa.LargeStringArray) -> Array:
        """A row with the score of each query and the text beside it."""
        room = math.inf if self.truncate else self._encoder.max_tokens("pair")
        if room == math.inf:
            return self._run_model(queries, texts)
        count_tokens = self._encoder.count_tokens
        query_rooms = np.maximum(room - count_tokens(texts), room // 2)
        query_windows, pairs = split_into_windows(queries, query_rooms, count_tokens)
        text_rooms = room - count_tokens(query_windows)
        text_windows, query_rows = split_into_windows(texts.take(pairs), text_rooms, count_tokens)
        scores = self._run_model(query_windows.take(query_rows), text_windows)
        best_scores = np.maximum.reduceat(scores, offsets_of(np.bincount(query_rows))[:-1])
        return mean_of_windows(best_scores, np.bincount(pairs))

    def _run_model(self, queries: pa.LargeStringArray, texts: pa.LargeStringArray) -> Array:
        """Documents may share a window, so the distinct pairs are found again."""
        digests = np.hstack([text_digests(queries), text_digests(texts)])
        keys = as_keys(digests).dictionary_encode()
        codes = keys.indices.to_numpy()
        _, firsts = np.unique(codes, return_index=True)
        lengths = pc.binary_length(texts).to_numpy()[firsts]

        def inputs(rows: Array) -> list[tuple[str, str]]:
            query_strings = queries.take(firsts[rows]).to_pylist()
            doc_strings = texts.take(firsts[rows]).to_pylist()
            return list(zip(query_strings, doc_strings, strict=True))

        return self._encoder.encode("pair", keys.dictionary, lengths, inputs)[codes]


class _PreparedCrossEncoder(Prepared[CrossEncoder]):
    finds_true_top = True

    def __init__(self, scorer: CrossEncoder, batch: QueryBatch, score_pairs: Callable[..., Array]) -> None:
        super().__init__(scorer, batch)
        codes, queries = distinct_queries(batch)
        self._query_codes = codes[batch.codes]
        self._score_pairs = partial(score_pairs, queries)

    def score(self, rows: BatchRows, docs: Array) -> Array:
        is_known = docs >= 0
        text_codes, distinct_docs = pd.factorize(docs[is_known])
        texts = stored_texts(self.scorer.index, self.scorer.fields, distinct_docs)
        scores = np.full(len(docs), np.nan, self.scorer.dtype)
        scores[is_known] = self._score_pairs(self._query_codes[rows][is_known], texts, text_codes)
        return scores

    def top(self, search: Search) -> Hits:
        if search.included is None:
            allowed = np.ones(len(self.scorer.index), bool) if search.allowed is None else search.allowed
            if allowed.sum() > _MAX_DOCS_TO_CROSS_ENCODE:
                raise ValueError(
                    f"A CrossEncoder runs its model on every pair, so it searches at most "
                    f"{_MAX_DOCS_TO_CROSS_ENCODE:,} documents. List each query's candidates, as with "
                    "include=bm25.search(queries, 100)."
                )
            search = search._replace(allowed=allowed)
        has_required_words = self.word_test(search)

        def score(queries: Array, docs: Array) -> tuple[Array, Array]:
            """The words are tested first, so that the model runs only on the pairs that could be returned."""
            is_kept = np.ones(len(docs), bool) if has_required_words is None else has_required_words(queries, docs)
            return self.score(search.rows[queries], np.where(is_kept, docs, -1)), is_kept

        return search.best_candidates(score)

    def score_texts(self) -> Array:
        texts = frame_texts(self.batch.table, self.scorer.fields)
        return self._score_pairs(self._query_codes, texts, np.arange(len(texts)))
