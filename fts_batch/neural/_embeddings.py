"""`Embeddings`: a bi-encoder, which scores a pair by comparing two vectors."""

import copy
import hashlib
import math
from collections.abc import Mapping
from typing import Any, Literal, Self

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse

from fts_batch._arrays import factorize, hash_strings, offsets_of
from fts_batch._engine import DenseMatrix, Search
from fts_batch._queries import QueryBatch
from fts_batch._runtime import (
    Array,
    check_choice,
    check_flag,
    check_integer,
    even_chunks,
    padded_zeros,
    read_only,
    thread_count,
)
from fts_batch._storage import PathLike
from fts_batch._tables import ColumnSelection
from fts_batch.index import Index, checked_index
from fts_batch.neural._cache import Encoder, MemoryCache, as_keys, text_digests
from fts_batch.neural._models import Model, Role, checked_numbers
from fts_batch.neural._texts import distinct_queries, frame_texts, stored_texts, text_fields
from fts_batch.neural._windows import mean_of_windows, split_into_windows
from fts_batch.scoring import RUN_OPTIONS, PreparedVectors, Scorer, StaleError, load_scorer, source_of

_ROWS_PER_CHUNK = 1 << 12
# A vector whose length is this near 1 has been normalised already, but for rounding to float32.
_UNIT_LENGTH_TOLERANCE = 1e-7
_SIMILARITIES = ("cosine", "dot")


class Embeddings(Scorer):
    """Scores by meaning, and so finds documents that share no word with the query.

    Text that is too long for the model is read in windows. A document scores as its best window, and a query is the
    mean of its windows.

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
    prompts : dict or "declared", optional
        What to put before each text, as in ``{"query": "query: ", "document": "passage: "}``. By default, the prompts
        that the model declares, or else those of the E5 models if it has the name of one. ``"declared"`` takes only
        the former.
    similarity : {"cosine", "dot"}, optional
        By default, the model's own. A function's is the cosine.
    truncate : bool
        Read only the start of a long text, which is quicker. A function is given whole texts either way.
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
        prompts: Mapping[str, str] | Literal["declared"] | None = None,
        similarity: str | None = None,
        truncate: bool = False,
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
        self.truncate = check_flag("truncate", truncate)
        self._given_similarity = None if similarity is None else check_choice("similarity", similarity, _SIMILARITIES)
        self._given_prompts = dict(prompts) if isinstance(prompts, Mapping) else prompts
        thread_count(n_jobs)
        self.n_jobs = n_jobs
        self.progress = progress
        self.cache = cache
        self.device = device
        self._model = Model(
            model, "SentenceTransformer", model_id=model_id, device=device, progress=progress, prompts=prompts
        )
        self._encoder = Encoder(self._model, cache)
        self._query_cache = MemoryCache()
        self._feedback_cache = MemoryCache()
        self._has_given_vectors = vectors is not None
        reads_text = vectors is None or fields is not None
        self.fields = text_fields(index, fields) if reads_text else None

        if worked_out is not None:
            self._require_same_as_saved(worked_out)
        saved = worked_out or {}
        self._is_cosine = (similarity or saved.get("similarity") or self._own_similarity()) == "cosine"

        vectors = saved.get("vectors", vectors)
        n_windows = _checked_n_windows(saved.get("n_windows", np.ones(len(index), np.int64)), len(index))
        vector_of_window = None  # Windows with the same text share one row of `vectors`.
        if vectors is not None:
            labels = self.ids.labels.repeat(n_windows)
            vectors = checked_numbers(vectors, (len(labels), None), "vectors", labels)
        elif len(index):
            vectors, vector_of_window, n_windows = self._encode("document", stored_texts(index, self.fields or []))
        else:
            vectors = np.empty((0, 1))
        self._n_dimensions = vectors.shape[1]
        rows = self._as_compared(vectors, vector_of_window)
        self._docs = DenseMatrix(rows, n_jobs, progress, floor=-np.inf, offsets=offsets_of(n_windows))
        self._doc_means = self._window_means(rows, n_windows)

    @property
    def params(self) -> dict[str, Any]:
        params = {
            "model": self._model.given,
            "model_id": self._model.model_id,
            "fields": self.fields,
            "prompts": self._given_prompts,
            "similarity": self._given_similarity,
            "truncate": self.truncate,
            "feedback": self.feedback,
        }
        if self._has_given_vectors:
            params["vectors"] = self.vectors
        return params

    @property
    def worked_out(self) -> dict[str, Any]:
        worked_out: dict[str, Any] = {
            "model": self._model.identity,
            "documents": _documents_checksum(self.index, self.fields),
            "encoded_with": self._encoded_with,
            "similarity": "cosine" if self._is_cosine else "dot",
        }
        if not self._has_given_vectors:
            worked_out["vectors"] = read_only(self._docs.rows[:, : self._n_dimensions])
        if len(self._docs.rows) > len(self.index):
            worked_out["n_windows"] = np.diff(self._docs.offsets)
        return worked_out

    @property
    def vectors(self) -> Array:
        """Each document's vector in index order, which is the mean of its windows'. For the cosine, it has length 1."""
        return read_only(self._doc_means[:, : self._n_dimensions])

    def replace(self, *, feedback: int | None = None, **params: Any) -> Self:
        """A scorer with other values for some arguments. With only another `feedback`, it shares all else."""
        feedback = self.feedback if feedback is None else feedback
        if not params:
            other = copy.copy(self)
            vars(other).update(feedback=check_integer("feedback", feedback, 0), _feedback_cache=MemoryCache())
            return other
        if (
            self._has_given_vectors
            and self._is_cosine
            and params.get("similarity") == "dot"
            and "vectors" not in params
        ):
            raise ValueError("The given vectors were scaled to length 1 for the cosine. Pass vectors= again.")
        if params.keys() <= set(RUN_OPTIONS):  # These change no vector, so the documents are not encoded again.
            params["worked_out"] = self.worked_out
        return super().replace(feedback=feedback, **params)

    @classmethod
    def load(cls, path: PathLike, index: Index, model: Any = None, **options: Any) -> Self:
        """`load_scorer`, with its `options`, for a folder that holds embeddings.

        A function or a loaded model must be passed again. Other `options` take the place of the saved parameters.
        """
        source = source_of(path, "Embeddings", options.pop("storage_options", None))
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
        codes, queries = distinct_queries(batch)
        # A model gives a vector even for a blank query, but the documents nearest to that vector mean nothing.
        has_text = pc.binary_length(pc.utf8_trim_whitespace(queries)).to_numpy() > 0
        vectors = self._query_vectors(queries)[codes]
        return PreparedVectors(self, batch, self._docs, vectors, self._unindexed_vectors, has_text[codes])

    @property
    def _encoded_with(self) -> dict[str, Any]:
        """All but the model and the text that decides the documents' vectors."""
        return {"prompts": self._model.prompts, "similarity": self._given_similarity, "truncate": self.truncate}

    def _require_same_as_saved(self, worked_out: dict[str, Any]) -> None:
        # After a refresh, only the model's identity is handed back.
        if "documents" in worked_out and worked_out["documents"] != _documents_checksum(self.index, self.fields):
            raise StaleError("It was saved for another index: the documents or their order differ. Encode again.")
        self._model.require_same_as_saved(worked_out)
        saved = worked_out.get("encoded_with", self._encoded_with)
        for name, value in self._encoded_with.items():
            if saved[name] != value:
                raise StaleError(f"It was saved with {name}={saved[name]!r}, not {value!r}. Encode again.")

    def _own_similarity(self) -> str:
        similarity = self._encoder.similarity()
        if similarity not in _SIMILARITIES:
            raise ValueError(
                f"The model compares vectors by {similarity} distance, which Embeddings cannot search by. "
                'Pass similarity="cosine" or "dot" (--similarity) to use one of those in its place.'
            )
        return similarity

    def _query_vectors(self, queries: pa.LargeStringArray) -> Array:
        if not len(queries) or not len(self.index):
            return np.zeros((len(queries), self._docs.rows.shape[1]), np.float32)
        vectors = self._query_cache.get(
            queries, lambda rows: self._window_means(*self._window_vectors("query", queries.take(rows)))
        )
        if not self.feedback:
            return vectors
        return self._feedback_cache.get(queries, lambda rows: self._with_feedback(vectors[rows]))

    def _with_feedback(self, vectors: Array) -> Array:
        """Rocchio's pseudo-relevance feedback. Filters play no part in it, so that a pair has one score."""
        hits = self._docs.top(vectors, Search(np.arange(len(vectors)), self.feedback))
        shares = np.full(len(hits.docs), 1 / min(self.feedback, len(self.index)), np.float32)
        averaging = sparse.csr_array((shares, hits.docs, hits.indptr), shape=(len(vectors), len(self.index)))
        centroids = averaging @ self._doc_means
        is_nonzero = vectors.any(axis=1, keepdims=True)
        return self._as_compared(vectors + centroids * is_nonzero)

    def _unindexed_vectors(self, frame: pd.DataFrame) -> tuple[Array, DenseMatrix]:
        """For documents in a frame: the number of each among the distinct ones, and the vectors of those."""
        codes, texts = factorize(frame_texts(frame, self.fields or self.index.fields), self.n_jobs)
        if not len(texts):
            return codes, self._docs
        rows, n_windows = self._window_vectors("document", texts)
        return codes, DenseMatrix(rows, self.n_jobs, False, offsets=offsets_of(n_windows))

    def _window_vectors(self, role: Role, texts: pa.LargeStringArray) -> tuple[Array, Array]:
        """A row for each window of the texts, and each text's number of windows."""
        vectors, vector_of_window, n_windows = self._encode(role, texts)
        if vectors.shape[1] != self._n_dimensions:
            raise ValueError(
                f"The model gives a {role} {vectors.shape[1]} dimensions, but the documents' vectors have "
                f"{self._n_dimensions}. Pass the model that made them."
            )
        return self._as_compared(vectors, vector_of_window), n_windows

    def _encode(self, role: Role, texts: pa.LargeStringArray) -> tuple[Array, Array, Array]:
        """The vectors of the distinct windows, the row there of each window, and each text's number of windows."""
        max_tokens = np.full(len(texts), math.inf if self.truncate else self._encoder.max_tokens(role))
        windows, text_of_window = split_into_windows(texts, max_tokens, self._encoder.count_tokens)
        codes, distinct = factorize(windows, self.n_jobs)
        keys = as_keys(text_digests(distinct))
        lengths = pc.binary_length(distinct).to_numpy()
        vectors = self._encoder.encode(role, keys, lengths, lambda rows: distinct.take(rows).to_pylist())
        return vectors, codes, np.bincount(text_of_window)

    def _window_means(self, rows: Array, n_windows: Array) -> Array:
        return rows if len(rows) == len(n_windows) else self._as_compared(mean_of_windows(rows, n_windows))

    def _as_compared(self, vectors: Array, rows: Array | None = None) -> Array:
        """The given `rows` of `vectors`, or all, padded for SIMD. For the cosine, they are scaled to length 1."""
        n_dimensions = vectors.shape[1]
        result = padded_zeros(len(vectors if rows is None else rows), n_dimensions, np.float32)
        for chunk in even_chunks(len(result), _ROWS_PER_CHUNK):
            block = vectors[chunk if rows is None else rows[chunk]]
            result[chunk, :n_dimensions] = _normalised(block) if self._is_cosine else block
        return result


def _normalised(vectors: Array) -> Array:
    """Rows of zeros stay zero. Rows of length 1 are left exactly as they are, so that saving changes no score."""
    vectors = vectors.astype(np.float64, order="C")
    norms = np.sqrt(np.square(vectors).sum(axis=1, keepdims=True))
    is_unchanged = (norms == 0) | (abs(norms - 1) < _UNIT_LENGTH_TOLERANCE)
    return vectors / np.where(is_unchanged, 1, norms)


def _checked_n_windows(values: Any, n_docs: int) -> Array:
    """Kernels trust these numbers, which a spec may have brought."""
    n_windows = np.asarray(values)
    if n_windows.shape != (n_docs,) or n_windows.dtype.kind != "i" or (n_windows < 1).any():
        raise ValueError("The saved numbers of windows do not fit the documents. Make the scorer anew.")
    return n_windows


def _documents_checksum(index: Index, fields: list[str] | None) -> str:
    """A checksum of the ids in order, and of the encoded text. If the user gave the vectors, lengths stand for text."""
    reader = index.reader
    digest = hashlib.sha256(reader.ids.hashes(reader.ids.labels.to_series()).tobytes())
    if fields:
        digest.update(hash_strings(stored_texts(index, text_fields(index, fields))).tobytes())
    else:
        digest.update(np.array(list(reader.lengths.values()), np.float64).tobytes())
    return digest.hexdigest()
