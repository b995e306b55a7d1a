"""The two neural scorers: `Embeddings`, which is a bi-encoder, and `CrossEncoder`."""

import copy
import hashlib
from collections.abc import Callable
from functools import partial
from typing import Any, Self

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse

from fts_batch._arrays import Hits, factorize, hash_strings, pair_keys, split_keys
from fts_batch._engine import DenseMatrix, Search
from fts_batch._queries import BatchRows, QueryBatch
from fts_batch._runtime import Array, check_integer, even_chunks, padded_zeros, read_only, thread_count
from fts_batch._storage import PathLike
from fts_batch._tables import WEIGHTED_TERMS, ColumnSelection, Texts, arrow_series, column, texts_of
from fts_batch.index import Index, checked_index
from fts_batch.neural._cache import Encoder, MemoryCache, as_keys, text_digests
from fts_batch.neural._models import Model, Role, checked_numbers
from fts_batch.scoring import RUN_OPTIONS, Prepared, PreparedVectors, Scorer, StaleError, load_scorer, source_of

_ROWS_PER_CHUNK = 1 << 12
# A vector whose length is this near 1 has been normalised already, but for rounding to float32.
_UNIT_LENGTH_TOLERANCE = 1e-7
# A cross-encoder refuses to search more documents than this, unless each query's candidates are listed.
_MAX_DOCS_TO_CROSS_ENCODE = 1000
_SPACE = pa.scalar(" ", pa.large_string())


class Embeddings(Scorer):
    """Scores by meaning, from -1 to 1, and so finds documents that share no word with the query.

    Parameters
    ----------
    index : Index
        It must store the text, unless `vectors` are given.
    model : str, path, SentenceTransformer or function
        A name on the Hugging Face hub, a folder, a loaded model, or a function from a list of texts to their vectors.
    fields : str or list of str, optional
        The stored columns to read, joined by spaces. By default, the indexed fields.
    vectors : array of shape (n_documents, n_dimensions), optional
        The documents' vectors in index order. The model then encodes only queries.
    cache : path, optional
        A folder that keeps each text's vector, so that a stopped job goes on and a new document costs only itself.
    model_id : str, optional
        Your name for the model and its version. A function needs one to be cached, or checked when it is loaded.
    device : str, optional
        Where a named model runs. By default, a GPU if there is one.
    feedback : int
        Add the mean vector of the query's best `feedback` documents in the whole index to its own.
    worked_out
        For `load_scorer` alone.
    """

    dtype = np.dtype(np.float32)

    def __init__(
        self,
        index: Index,
        model: Any = "sentence-transformers/all-MiniLM-L6-v2",
        *,
        fields: ColumnSelection = None,
        vectors: Any = None,
        cache: PathLike | None = None,
        model_id: str | None = None,
        device: str | None = None,
        feedback: int = 0,
        n_jobs: int | None = None,
        progress: bool | None = None,
        worked_out: Any = None,
    ) -> None:
        self.index = checked_index(index)
        self.feedback = check_integer("feedback", feedback, 0)
        thread_count(n_jobs)
        self.n_jobs = n_jobs
        self.progress = progress
        self.cache = cache
        self.device = device
        self._model = Model(model, "SentenceTransformer", model_id=model_id, device=device, progress=progress)
        self._encoder = Encoder(self._model, cache)
        self._query_cache = MemoryCache()
        self._feedback_cache = MemoryCache()
        self._has_given_vectors = vectors is not None
        reads_text = vectors is None or fields is not None
        self.fields = _text_fields(index, fields) if reads_text else None

        if worked_out is not None:
            # After a refresh for other documents, only the model's identity is handed back.
            if "documents" in worked_out and worked_out["documents"] != _documents_checksum(index, self.fields):
                raise StaleError("It was saved for another index: the documents or their order differ. Encode again.")
            self._model.require_same_as_saved(worked_out)
            vectors = worked_out.get("vectors", vectors)

        vector_of_doc = None  # Documents with the same text share one row of `vectors`.
        if vectors is not None:
            vectors = checked_numbers(vectors, (len(index), None), "vectors", self.ids.labels)
        elif len(index):
            vector_of_doc, texts = factorize(_stored_texts(index, self.fields or []), n_jobs)
            vectors = self._encode("document", texts)
        else:
            vectors = np.empty((0, 1))
        self._n_dimensions = vectors.shape[1]
        self._docs = DenseMatrix(_normalised(vectors, vector_of_doc), n_jobs, progress, floor=-np.inf)

    @property
    def params(self) -> dict[str, Any]:
        params = {
            "model": self._model.given,
            "model_id": self._model.model_id,
            "fields": self.fields,
            "feedback": self.feedback,
        }
        if self._has_given_vectors:
            params["vectors"] = self.vectors
        return params

    @property
    def worked_out(self) -> dict[str, Any]:
        encoded = {} if self._has_given_vectors else {"vectors": self.vectors}
        return encoded | {"model": self._model.identity, "documents": _documents_checksum(self.index, self.fields)}

    @property
    def vectors(self) -> Array:
        """The documents' vectors, of length 1, in index order."""
        return read_only(self._docs.rows[:, : self._n_dimensions])

    def replace(self, *, feedback: int | None = None, **params: Any) -> Self:
        """A scorer with other values for some arguments. With only another `feedback`, it shares all else."""
        feedback = self.feedback if feedback is None else feedback
        if not params:
            other = copy.copy(self)
            vars(other).update(feedback=check_integer("feedback", feedback, 0), _feedback_cache=MemoryCache())
            return other
        if params.keys() <= set(RUN_OPTIONS):  # These change no vector, so the documents are not encoded again.
            params["worked_out"] = self.worked_out
        return super().replace(feedback=feedback, **params)

    @classmethod
    def load(cls, path: PathLike, index: Index, model: Any = None, **options: Any) -> Self:
        """`load_scorer`, with its `options`, for a folder that holds embeddings.

        A function or a loaded model must be passed again. Other `options` take the place of the saved parameters.
        """
        source = source_of(path, "Embeddings")
        params = source.spec["params"]
        if model is not None:
            params |= {"model": model, "model_id": None}
        elif not isinstance(params["model"], str):
            saved_with = params["worked_out"]["model"] or "of a function"
            raise ValueError(f"{path} was saved with the model {saved_with}. Pass it as model=.")
        load_options = {name: options.pop(name) for name in ("refresh", *RUN_OPTIONS) if name in options}
        params |= options
        return load_scorer(source, index, **load_options)

    def prepare(self, batch: QueryBatch) -> PreparedVectors:
        codes, queries = _distinct_queries(batch)
        # A model gives a vector even for a blank query, but the documents nearest to that vector mean nothing.
        has_text = pc.binary_length(pc.utf8_trim_whitespace(queries)).to_numpy() > 0
        vectors = self._query_vectors(queries)[codes]
        return PreparedVectors(self, batch, self._docs, vectors, self._unindexed_vectors, has_text[codes])

    def _query_vectors(self, queries: pa.LargeStringArray) -> Array:
        if not len(queries) or not len(self.index):
            return np.zeros((len(queries), self._docs.rows.shape[1]), np.float32)
        vectors = self._query_cache.get(queries, lambda rows: self._unit_vectors("query", queries.take(rows)))
        if not self.feedback:
            return vectors
        return self._feedback_cache.get(queries, lambda rows: self._with_feedback(vectors[rows]))

    def _with_feedback(self, vectors: Array) -> Array:
        """Rocchio's pseudo-relevance feedback. Filters play no part in it, so that a pair has one score."""
        hits = self._docs.top(vectors, Search(np.arange(len(vectors)), self.feedback))
        shares = np.full(len(hits.docs), 1 / min(self.feedback, len(self.index)), np.float32)
        averaging = sparse.csr_array((shares, hits.docs, hits.indptr), shape=(len(vectors), len(self.index)))
        centroids = averaging @ self._docs.rows
        is_nonzero = vectors.any(axis=1, keepdims=True)
        return _normalised(vectors + centroids * is_nonzero)

    def _unindexed_vectors(self, frame: pd.DataFrame) -> tuple[Array, Array]:
        """For documents in a frame: the number of each one's vector, and the distinct vectors."""
        codes, texts = factorize(_frame_texts(frame, self.fields or self.index.fields), self.n_jobs)
        vectors = self._unit_vectors("document", texts) if len(texts) else self._docs.rows[:0]
        return codes, vectors

    def _unit_vectors(self, role: Role, texts: pa.LargeStringArray) -> Array:
        vectors = self._encode(role, texts)
        if vectors.shape[1] != self._n_dimensions:
            raise ValueError(
                f"The model gives a {role} {vectors.shape[1]} dimensions, but the documents' vectors have "
                f"{self._n_dimensions}. Pass the model that made them."
            )
        return _normalised(vectors)

    def _encode(self, role: Role, texts: pa.LargeStringArray) -> Array:
        keys = as_keys(text_digests(texts))
        lengths = pc.binary_length(texts).to_numpy()
        return self._encoder.encode(role, keys, lengths, lambda rows: texts.take(rows).to_pylist())


def _normalised(vectors: Array, rows: Array | None = None) -> Array:
    """The given `rows` of `vectors`, or all, scaled to length 1 and padded for SIMD. Rows of zeros stay zero.

    Rows of length 1 are left exactly as they are, so that saving and loading changes no score.
    """
    n_dimensions = vectors.shape[1]
    result = padded_zeros(len(vectors if rows is None else rows), n_dimensions, np.float32)
    for chunk in even_chunks(len(result), _ROWS_PER_CHUNK):
        block = vectors[chunk if rows is None else rows[chunk]].astype(np.float64, order="C")
        norms = np.sqrt(np.square(block).sum(axis=1, keepdims=True))
        is_unchanged = (norms == 0) | (abs(norms - 1) < _UNIT_LENGTH_TOLERANCE)
        result[chunk, :n_dimensions] = block / np.where(is_unchanged, 1, norms)
    return result


def _documents_checksum(index: Index, fields: list[str] | None) -> str:
    """A checksum of the ids in order, and of the encoded text. If the user gave the vectors, lengths stand for text."""
    reader = index.reader
    digest = hashlib.sha256(reader.ids.hashes(reader.ids.labels.to_series()).tobytes())
    if fields:
        digest.update(hash_strings(_stored_texts(index, _text_fields(index, fields))).tobytes())
    else:
        digest.update(np.array(list(reader.lengths.values()), np.float64).tobytes())
    return digest.hexdigest()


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
        fields: ColumnSelection = None,
        cache: PathLike | None = None,
        model_id: str | None = None,
        device: str | None = None,
        n_jobs: int | None = None,
        progress: bool | None = None,
        worked_out: Any = None,
    ) -> None:
        self.index = checked_index(index)
        self.fields = _text_fields(index, fields)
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
        return {"model": self._model.given, "model_id": self._model.model_id, "fields": self.fields}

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
        lengths = pc.binary_length(texts).to_numpy()[pair_texts]

        def inputs(rows: Array) -> list[tuple[str, str]]:
            query_strings = queries.take(pair_queries[rows]).to_pylist()
            doc_strings = texts.take(pair_texts[rows]).to_pylist()
            return list(zip(query_strings, doc_strings, strict=True))

        def compute(new: Array) -> Array:
            return self._encoder.encode("pair", keys.take(new), lengths[new], lambda rows: inputs(new[rows]))

        return self._score_cache.get(keys, compute)[pair_codes, 0]


class _PreparedCrossEncoder(Prepared[CrossEncoder]):
    finds_true_top = True

    def __init__(self, scorer: CrossEncoder, batch: QueryBatch, score_pairs: Callable[..., Array]) -> None:
        super().__init__(scorer, batch)
        codes, queries = _distinct_queries(batch)
        self._query_codes = codes[batch.codes]
        self._score_pairs = partial(score_pairs, queries)

    def score(self, rows: BatchRows, docs: Array) -> Array:
        is_known = docs >= 0
        text_codes, distinct_docs = pd.factorize(docs[is_known])
        texts = _stored_texts(self.scorer.index, self.scorer.fields, distinct_docs)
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
        texts = _frame_texts(self.batch.table, self.scorer.fields)
        return self._score_pairs(self._query_codes, texts, np.arange(len(texts)))


# The text that a model reads: one string for each query and for each document.


def _text_fields(index: Index, fields: ColumnSelection) -> list[str]:
    """The stored columns that `fields` names. By default they are the indexed fields."""
    names = index.reader.stored.resolve_names(index.fields if fields is None else fields, "fields")
    if not names:
        raise ValueError("fields names no column. Name the stored columns that hold the text.")
    return names


def _distinct_queries(batch: QueryBatch) -> tuple[Array, pa.LargeStringArray]:
    """For each of the batch's texts, its number among the distinct query strings. Also gives those strings."""
    if batch.texts.type == WEIGHTED_TERMS:
        raise TypeError("A neural model reads text, not weighted terms. Pass the queries' text.")
    return factorize(_as_strings(batch.texts), batch.n_jobs)


def _stored_texts(index: Index, fields: list[str], docs: Array | None = None) -> pa.LargeStringArray:
    """The text of some of the index's documents, or of all."""
    return _join_fields([arrow_series(index.reader.stored.array(name, docs)).rename(name) for name in fields])


def _frame_texts(frame: pd.DataFrame, fields: list[str]) -> pa.LargeStringArray:
    return _join_fields([column(frame, name, "frame", None) for name in fields])


def _join_fields(columns: list[pd.Series]) -> pa.LargeStringArray:
    joined, *others = (_as_strings(texts_of(values, lists_hold_tokens=False)) for values in columns)
    for texts in others:
        joined = pc.utf8_trim(pc.binary_join_element_wise(joined, texts, _SPACE), " ")  # An empty field adds no space.
    return joined


def _as_strings(texts: Texts) -> pa.LargeStringArray:
    """Strings as they are, or lists of strings joined by spaces."""
    return texts if texts.type == pa.large_string() else pc.binary_join(texts, _SPACE)
