"""A model that reads a query and a document together."""

from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from fts_batch._arrays import Hits, factorize, pair_keys, split_keys
from fts_batch._engine import match_pairs, words_asked
from fts_batch._runtime import Array, thread_count
from fts_batch._storage import PathLike
from fts_batch._tables import Columns, Scorer, Search
from fts_batch.index import Index, checked_index
from fts_batch.neural._cache import Cache, Recent, digests, keys_of
from fts_batch.neural._models import Model
from fts_batch.neural._texts import query_strings, stored_texts, text_fields

_MOST_UNLISTED = 1000


class CrossEncoder(Scorer):
    """Scores each pair by one run of a model: slowly, so it is for the best few candidates of another scorer.

    Parameters
    ----------
    index : Index
        It must store the text.
    model : str, path, sentence_transformers.CrossEncoder or function
        A name on the Hugging Face hub, a folder, a loaded model, or a function from a list of (query, text) to scores.
    fields, cache, device
        As for `Embeddings`.
    """

    def __init__(
        self,
        index: Index,
        model: Any = "cross-encoder/ms-marco-MiniLM-L6-v2",
        *,
        fields: Columns = None,
        cache: PathLike | None = None,
        device: str | None = None,
        n_jobs: int | None = None,
        progress: bool | None = None,
    ) -> None:
        self.index, self.fields = checked_index(index), text_fields(index, fields)
        thread_count(n_jobs)
        self.n_jobs, self.progress = n_jobs, progress
        self._cache, self._recent = Cache(Model(model, "CrossEncoder", device, progress), cache), Recent()

    def __repr__(self) -> str:
        return f"CrossEncoder({self.index!r}, {self._cache.model.identity!r})"

    @property
    def params(self) -> dict[str, Any]:
        return {"model": self._cache.model.identity, "fields": self.fields}

    def score_rows(self, queries: pd.Series, docs: Array, pairs: pd.DataFrame) -> Array:
        codes, distinct = query_strings(queries, self.n_jobs)
        return self._scores(distinct, codes, docs)

    def top_rows(self, search: Search) -> Hits:
        filters = search.filters
        if filters.included is None and filters.allowed is None:
            filters = filters._replace(allowed=np.ones(len(self.index), bool))
        if filters.included is None and filters.allowed is not None and filters.allowed.sum() > _MOST_UNLISTED:
            raise ValueError(
                f"A CrossEncoder runs its model on every pair, so it searches at most {_MOST_UNLISTED:,} documents. "
                "List each query's candidates, as with include=bm25.search(queries, 100)."
            )
        codes, distinct = query_strings(search.queries, self.n_jobs)
        matching, terms = words_asked(search, self.index.reader)

        def score(queries: Array, docs: Array) -> tuple[Array, Array]:
            kept = filters.permit(slice(0, len(codes)), queries, docs)
            if terms is not None:
                kept &= match_pairs(matching, terms, queries, docs)
            return self._scores(distinct, codes[queries], np.where(kept, docs, -1)), kept

        return filters.best_listed(score, len(codes), search.k)

    def _scores(self, queries: pa.LargeStringArray, codes: Array, docs: Array) -> Array:
        """The model sees each distinct pair of texts once."""
        scores, is_known = np.full(len(docs), np.nan, np.float32), docs >= 0
        if not is_known.any():
            return scores
        doc_codes, used = pd.factorize(docs[is_known])
        text_codes, texts = factorize(stored_texts(self.index, self.fields, used), self.n_jobs)
        pair_codes, pairs = pd.factorize(pair_keys(codes[is_known], text_codes[doc_codes]))
        left, right = split_keys(pairs)
        keys = keys_of(np.hstack([digests(queries)[left], digests(texts)[right]]))
        sizes = pc.binary_length(texts).to_numpy()[right]

        def inputs(rows: Array) -> list[tuple[str, str]]:
            return list(zip(queries.take(left[rows]).to_pylist(), texts.take(right[rows]).to_pylist(), strict=True))

        def compute(new: Array) -> Array:
            return self._cache.get("pair", keys.take(new), sizes[new], lambda rows: inputs(new[rows]))

        scores[is_known] = self._recent.get(keys, compute)[pair_codes, 0]
        return scores
