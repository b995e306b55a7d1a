"""The cosine of a query's and a document's vectors, from a sentence embedding model."""

import copy
import hashlib
from typing import Any, Self

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse

from fts_batch._arrays import factorize, hash_strings
from fts_batch._engine import DenseMatrix, Search
from fts_batch._queries import QueryBatch
from fts_batch._runtime import Array, even_chunks, padded_zeros, read_only, thread_count, whole_number
from fts_batch._storage import PathLike
from fts_batch._tables import Columns
from fts_batch.index import Index, checked_index
from fts_batch.neural._cache import Cache, Recent, digests, keys_of
from fts_batch.neural._models import Model, Role, checked_numbers
from fts_batch.neural._texts import frame_texts, query_strings, stored_texts, text_fields
from fts_batch.scoring import RUN_OPTIONS, PreparedVectors, Scorer, StaleError, load_scorer, source_of

_ROWS_PER_CHUNK = 1 << 12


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
        fields: Columns = None,
        vectors: Any = None,
        cache: PathLike | None = None,
        model_id: str | None = None,
        device: str | None = None,
        feedback: int = 0,
        n_jobs: int | None = None,
        progress: bool | None = None,
        worked_out: Any = None,
    ) -> None:
        self.index, self.feedback = checked_index(index), whole_number("feedback", feedback, 0)
        thread_count(n_jobs)
        self.n_jobs, self.progress, self.cache, self.device = n_jobs, progress, cache, device
        self._cache = Cache(Model(model, "SentenceTransformer", device, progress, model_id), cache)
        self._queries, self._with_feedback = Recent(), Recent()
        self.fields = text_fields(index, fields) if vectors is None or fields is not None else None
        self._has_given_vectors = vectors is not None
        if worked_out is not None:
            if "documents" in worked_out and worked_out["documents"] != _checksum(index, self.fields):
                raise StaleError("It was saved for another index: the documents or their order differ. Encode again.")
            self._cache.model.require(worked_out)
            vectors = worked_out.get("vectors", vectors)
        if vectors is not None:
            vectors, codes = checked_numbers(vectors, (len(index), None), "vectors", self.ids.labels), None
        elif len(index):
            codes, texts = factorize(stored_texts(index, self.fields or []), n_jobs)
            vectors = self._encode("document", texts)
        else:
            vectors, codes = np.empty((0, 1)), None
        self._n_dimensions = vectors.shape[1]
        self._docs = DenseMatrix(_unit_rows(vectors, codes), n_jobs, progress, floor=-np.inf)

    @property
    def params(self) -> dict[str, Any]:
        given = {"vectors": self.vectors} if self._has_given_vectors else {}
        return {
            "model": self._cache.model.given,
            "model_id": self._cache.model.model_id,
            "fields": self.fields,
            "feedback": self.feedback,
        } | given

    @property
    def worked_out(self) -> dict[str, Any]:
        made = {} if self._has_given_vectors else {"vectors": self.vectors}
        return made | {"model": self._cache.model.identity, "documents": _checksum(self.index, self.fields)}

    @property
    def vectors(self) -> Array:
        """The documents' vectors, of length 1, in index order."""
        return read_only(self._docs.rows[:, : self._n_dimensions])

    def replace(self, *, feedback: int | None = None, **params: Any) -> Self:
        """A scorer with other values for some arguments. With only another `feedback`, it shares all else."""
        feedback = self.feedback if feedback is None else feedback
        if params:
            shared = {"worked_out": self.worked_out} if params.keys() <= set(RUN_OPTIONS) else {}
            return super().replace(feedback=feedback, **shared | params)
        other = copy.copy(self)
        vars(other).update(feedback=whole_number("feedback", feedback, 0), _with_feedback=Recent())
        return other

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
        of_loading = {name: options.pop(name) for name in ("refresh", *RUN_OPTIONS) if name in options}
        params |= options
        return load_scorer(source, index, **of_loading)

    def prepare(self, batch: QueryBatch) -> PreparedVectors:
        codes, distinct = query_strings(batch)
        # A model has a vector even for no text, whose nearest documents mean nothing.
        is_asked = pc.binary_length(pc.utf8_trim_whitespace(distinct)).to_numpy() > 0
        vectors = self._query_vectors(distinct)[codes]
        return PreparedVectors(self, batch, self._docs, vectors, self._text_vectors, is_asked[codes])

    def _text_vectors(self, frame: pd.DataFrame) -> tuple[Array, Array]:
        codes, texts = factorize(frame_texts(frame, self.fields or self.index.fields), self.n_jobs)
        return codes, self._unit_vectors("document", texts) if len(texts) else self._docs.rows[:0]

    def _encode(self, role: Role, texts: pa.LargeStringArray) -> Array:
        sizes = pc.binary_length(texts).to_numpy()
        return self._cache.get(role, keys_of(digests(texts)), sizes, lambda rows: texts.take(rows).to_pylist())

    def _query_vectors(self, texts: pa.LargeStringArray) -> Array:
        if not (len(texts) and len(self.index)):
            return np.zeros((len(texts), self._docs.rows.shape[1]), np.float32)
        vectors = self._queries.get(texts, lambda rows: self._unit_vectors("query", texts.take(rows)))
        return self._with_feedback.get(texts, lambda rows: self._moved(vectors[rows])) if self.feedback else vectors

    def _unit_vectors(self, role: Role, texts: pa.LargeStringArray) -> Array:
        if (vectors := self._encode(role, texts)).shape[1] != self._n_dimensions:
            raise ValueError(
                f"The model gives a {role} {vectors.shape[1]} dimensions, but the documents' vectors have "
                f"{self._n_dimensions}. Pass the model that made them."
            )
        return _unit_rows(vectors)

    def _moved(self, vectors: Array) -> Array:
        """Rocchio's feedback. Filters play no part, so that a pair has one score."""
        hits = self._docs.top(vectors, Search(np.arange(len(vectors)), self.feedback))
        shares = np.full(len(hits.docs), 1 / min(self.feedback, len(self.index)), np.float32)
        means = sparse.csr_array((shares, hits.docs, hits.indptr), (len(vectors), len(self.index))) @ self._docs.rows
        return _unit_rows(vectors + means * vectors.any(axis=1, keepdims=True))


def _unit_rows(vectors: Array, rows: Array | None = None) -> Array:
    """Some rows or all, `padded` and of length 1 or 0. Those of length 1 stay as they are, through any save."""
    result = padded_zeros(len(vectors if rows is None else rows), vectors.shape[1], np.float32)
    for chunk in even_chunks(len(result), _ROWS_PER_CHUNK):
        some = vectors[chunk if rows is None else rows[chunk]].astype(np.float64, order="C")
        norms = np.sqrt(np.square(some).sum(axis=1, keepdims=True))
        result[chunk, : some.shape[1]] = some / np.where((norms == 0) | (abs(norms - 1) < 1e-7), 1, norms)
    return result


def _checksum(index: Index, fields: list[str] | None) -> str:
    """Of the ids in order, and of the text that was encoded, or else of the fields' lengths."""
    reader = index.reader
    digest = hashlib.sha256(reader.ids.hashes(reader.ids.labels.to_series()).tobytes())
    if fields:
        digest.update(hash_strings(stored_texts(index, text_fields(index, fields))).tobytes())
    else:
        digest.update(np.array(list(reader.lengths.values()), np.float64).tobytes())
    return digest.hexdigest()
