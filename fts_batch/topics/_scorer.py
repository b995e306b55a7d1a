"""Retrieval through topics: Hofmann's PLSI-U and PLSI-Q ("Probabilistic Latent Semantic Indexing", 1999).

Both are cosines. Both reduce to the dot product of a query's vector and a document's, with a dimension for each topic
of each model. So no dense documents x terms matrix is ever made.
"""

from collections.abc import Iterable
from typing import Any, Literal, Self

import numpy as np
import pandas as pd
from scipy import sparse

from fts_batch._arrays import column_nnz, offsets_of, ranks, row_numbers
from fts_batch._engine import DenseMatrix
from fts_batch._queries import QueryBatch, QueryTerms, QueryUnit, checked_query_unit
from fts_batch._runtime import Array, check_choice, check_count, even_chunks, pad_rows, padded_zeros, require_memory
from fts_batch._tables import distinct_documents
from fts_batch.index import Index, checked_index
from fts_batch.scoring import RUN_OPTIONS, PreparedVectors, Scorer
from fts_batch.topics._documents import checksum_of, folded_in
from fts_batch.topics._plsa import PLSA
from fts_batch.topics._state import Vocabulary, plain_params

_PLSA_DEFAULTS: dict[str, Any] = {
    "start": "random",
    "background": 0,
    "solver": "em",
    "beta": "auto",
    "stopwords": "english",
}
_ROWS_PER_CHUNK = 1 << 14


class TopicScorer(Scorer):
    """Scores queries by an average of pLSA models, and so finds documents that share no word with the query.

    Parameters
    ----------
    index : Index
    n_topics : int or list of int
        A model is fitted for each.
    method : {"u", "q"}
        ``"u"`` is the cosine of the query and the document's smoothed words, P(w|d), both weighted by idf.
        ``"q"`` folds the query in, and is the mean cosine of the two topic mixtures.
    models : list of PLSA, optional
        Models that were fitted on an Index and share their terms, in place of new ones.
    query_unit
        As for `BM25F`.
    worked_out
        For `load_scorer` alone.
    **plsa_options
        As for `PLSA`, but by default Hofmann's plain model, with ``beta="auto"`` and ``stopwords="english"``.

    Attributes
    ----------
    index : Index
    models : list of PLSA
    """

    PASSED_ON = tuple(PLSA().get_params())
    dtype = np.dtype(np.float32)

    def __init__(
        self,
        index: Index,
        n_topics: int | Iterable[int] = (32, 48, 64, 80, 128),
        *,
        method: Literal["u", "q"] = "u",
        models: PLSA | Iterable[PLSA] | None = None,
        query_unit: QueryUnit = "word",
        worked_out: Any = None,
        **plsa_options: Any,
    ) -> None:
        self.index = checked_index(index)
        self._method = check_choice("method", method, ("u", "q"))
        self._query_unit = checked_query_unit(query_unit)
        self.n_jobs = plsa_options.get("n_jobs")
        self.progress = plsa_options.get("progress")

        # The arguments that the models were fitted with, or None if the user passed the models.
        self._fit_params: dict[str, Any] | None = None
        fit_options = plsa_options.keys() - {"n_jobs", "progress"}
        if models is None:
            sizes = [check_count("n_topics", n) for n in (n_topics if isinstance(n_topics, Iterable) else [n_topics])]
            self._require_memory(sum(sizes))
            options = PLSA(**_PLSA_DEFAULTS | plsa_options).get_params()
            if worked_out:
                models = worked_out["models"]
            else:
                models = [PLSA(**options | {"n_topics": size}).fit(index) for size in sizes]
            self._fit_params = {"n_topics": sizes} | {name: plain_params(options)[name] for name in sorted(fit_options)}
        elif fit_options:
            raise ValueError(f"models are fitted already, so {min(fit_options)} would have no effect. Leave it out.")
        self.models = list(models) if isinstance(models, Iterable) else [models]
        self._vocabulary = _shared_vocabulary(self.models)
        self._require_memory(sum(len(model.components_) for model in self.models))

        counts = self._vocabulary.counts_in(index)
        doc_freq = column_nnz(counts.indices, counts.shape[1])
        self._idf = np.log((len(index) + 1) / (doc_freq + 0.5)).astype(np.float32)
        # P(w|z) times idf, with a row for each topic of each model.
        self._topics = np.vstack([model.components_ for model in self.models], dtype=np.float32) * self._idf
        self._docs = DenseMatrix(self._doc_vectors(counts, checksum_of(counts)), self.n_jobs, self.progress)

    @property
    def params(self) -> dict[str, Any]:
        unit = {} if self._query_unit == "word" else {"query_unit": self._query_unit}
        return (self._fit_params or {"models": list(self.models)}) | {"method": self._method} | unit

    @property
    def worked_out(self) -> dict[str, Any] | None:
        return None if self._fit_params is None else {"models": self.models}

    def replace(self, **params: Any) -> Self:
        """A scorer with other values for some arguments. With only another `method`, it shares the models."""
        if params.keys() <= {"method", "query_unit", *RUN_OPTIONS}:
            params["worked_out"] = self.worked_out
        return super().replace(**params)

    def prepare(self, batch: QueryBatch) -> PreparedVectors:
        offsets = offsets_of(np.array([len(model.components_) for model in self.models]))
        dimensions = pd.DataFrame({"model": row_numbers(offsets), "topic": ranks(offsets) - 1})
        vectors = self._query_vectors(batch)
        return PreparedVectors(self, batch, self._docs, vectors, self._text_vectors, dimensions=dimensions)

    def _require_memory(self, n_topics: int) -> None:
        n_floats = 3 * len(self.index) * n_topics
        if self._method == "u":
            n_floats += n_topics**2  # The topics' Gram matrix.
        what = f"{n_topics:,} topics for {len(self.index):,} documents"
        require_memory(self.dtype.itemsize * n_floats, what, "Use fewer or smaller models.")

    def _text_vectors(self, frame: pd.DataFrame) -> tuple[Array, Array]:
        """Each row's place among the frame's distinct documents, and the vectors of those."""
        docs, texts = distinct_documents(frame, self._vocabulary.fields, self.n_jobs)
        counts, _ = self._vocabulary.read(texts, self.n_jobs)
        return docs, self._doc_vectors(counts, checksum=[])

    def _doc_vectors(self, counts: sparse.csr_array, checksum: list[int]) -> Array:
        mixtures = [_mixtures(model, counts, checksum) for model in self.models]
        if self._method == "q":
            return self._mixture_vectors(counts, mixtures)

        # A document's smoothed words are its mixtures times `_topics`. The mixtures are divided by the norm of that
        # product, which the Gram matrix gives without making the product.
        vectors = padded_zeros(counts.shape[0], len(self._topics), np.float32)
        unpadded = vectors[:, : len(self._topics)]
        np.concatenate(mixtures, axis=1, out=unpadded)
        gram = self._topics @ self._topics.T
        for rows in even_chunks(len(vectors), _ROWS_PER_CHUNK):
            squared_norms = ((unpadded[rows] @ gram) * unpadded[rows]).sum(axis=1, keepdims=True)
            unpadded[rows] /= np.sqrt(squared_norms)
        vectors[np.diff(counts.indptr) == 0] = 0
        return vectors

    def _query_vectors(self, batch: QueryBatch) -> Array:
        n_queries = len(batch.texts)
        n_floats = 3 * n_queries * len(self._topics)
        require_memory(self.dtype.itemsize * n_floats, f"{n_queries:,} queries", "Pass them in chunks.")
        analyzer = self._vocabulary.analyzer
        terms = QueryTerms(
            batch.to_score, batch.cells.name, self.index.reader, self.n_jobs, unit=self._query_unit, analyzer=analyzer
        )
        counts = self._vocabulary.counts_of_queries(terms)
        if self._method == "q":
            mixtures = [model.transform(counts) for model in self.models] if n_queries else []
            return self._mixture_vectors(counts, mixtures)

        weighted = (counts * self._idf).tocsr().astype(np.float32)
        used_terms = np.unique(weighted.indices)
        projected = weighted[:, used_terms] @ self._topics[:, used_terms].T
        norms = np.sqrt(weighted.power(2).sum(axis=1))[:, None]
        return pad_rows(projected / np.where(norms > 0, norms, 1), np.float32)

    def _mixture_vectors(self, counts: sparse.csr_array, mixtures: list[Array]) -> Array:
        """Each model's P(z|d), weighted by its topics' mean idf and scaled so that dot products are mean cosines."""
        vectors = padded_zeros(counts.shape[0], len(self._topics), np.float32)
        start = 0
        for mixture in mixtures:
            end = start + mixture.shape[1]
            weighted = np.asarray(mixture) * self._topics[start:end].sum(axis=1)
            vectors[:, start:end] = weighted / np.sqrt(len(mixtures) * np.square(weighted).sum(axis=1, keepdims=True))
            start = end
        vectors[np.diff(counts.indptr) == 0] = 0
        return vectors


def _shared_vocabulary(models: list[PLSA]) -> Vocabulary:
    vocabularies: list[Any] = [model.state_.vocabulary if hasattr(model, "state_") else None for model in models]
    if not vocabularies or not all(each is not None and _counts_alike(each, vocabularies[0]) for each in vocabularies):
        raise ValueError("models must be one or more PLSA models, fitted on an Index with the same term filters.")
    return vocabularies[0]


def _counts_alike(first: Vocabulary, second: Vocabulary) -> bool:
    return first.terms == second.terms and first.is_binary == second.is_binary


def _mixtures(model: PLSA, counts: sparse.csr_array, checksum: list[int]) -> Array:
    """P(z|d): as fitted if these are the fitted documents, or else folded in."""
    fitted = model.state_.fitted_mixtures(checksum)
    if fitted is not None:
        return fitted
    return folded_in(model.state_, counts, model.max_iter, model.n_jobs, model.progress).mixtures
