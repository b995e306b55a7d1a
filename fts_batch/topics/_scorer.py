"""Retrieval through topics: Hofmann's PLSI-U and PLSI-Q ("Probabilistic Latent Semantic Indexing", 1999).

Both are cosines, and both reduce to a dot product of two vectors over all the models' topics side by side.
So no documents x terms matrix is ever made.
"""

from collections.abc import Iterable
from typing import Any, Literal, Self

import numpy as np
import pandas as pd
from scipy import sparse

from fts_batch._arrays import column_sizes, offsets_of, ranks, row_numbers
from fts_batch._engine import DenseMatrix
from fts_batch._queries import QueryBatch, QueryTerms
from fts_batch._runtime import Array, even_chunks, machine_count, one_of, padded, padded_zeros, require_memory
from fts_batch._tables import distinct_documents
from fts_batch.index import Index, checked_index
from fts_batch.scoring import RUN_OPTIONS, PreparedVectors, Scorer
from fts_batch.topics._counts import summary_of
from fts_batch.topics._folding import folded_in
from fts_batch.topics._plsa import PLSA
from fts_batch.topics._state import plain_params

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
    worked_out
        For `load_scorer` alone.
    **plsa_options
        As for `PLSA`, but by default ``beta="auto"`` and ``stopwords="english"``.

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
        worked_out: Any = None,
        **plsa_options: Any,
    ) -> None:
        self.index, self._method = checked_index(index), one_of("method", method, ("u", "q"))
        self.n_jobs, self.progress = plsa_options.get("n_jobs"), plsa_options.get("progress")
        self._fitted_by: dict[str, Any] | None = None
        chosen = plsa_options.keys() - {"n_jobs", "progress"}
        if models is None:
            sizes = [machine_count("n_topics", n) for n in (n_topics if isinstance(n_topics, Iterable) else [n_topics])]
            self._require_room(sum(sizes))
            options: dict[str, Any] = {"beta": "auto", "stopwords": "english"} | plsa_options
            options = PLSA(**options).get_params()
            models = (
                worked_out["models"] if worked_out else [PLSA(**options | {"n_topics": n}).fit(index) for n in sizes]
            )
            self._fitted_by = {"n_topics": sizes} | {name: plain_params(options)[name] for name in sorted(chosen)}
        elif chosen:
            raise ValueError(f"models are fitted already, so {min(chosen)} would have no effect. Leave it out.")
        self.models = list(models) if isinstance(models, Iterable) else [models]
        vocabularies: list[Any] = [
            model.state_.vocabulary if hasattr(model, "state_") else None for model in self.models
        ]
        if not vocabularies or not all(each and each.terms == vocabularies[0].terms for each in vocabularies):
            raise ValueError("models must be one or more PLSA models, fitted on an Index with the same term filters.")
        self._vocabulary = vocabularies[0]
        self._require_room(sum(len(model.components_) for model in self.models))

        counts = self._vocabulary.counts_in(index)
        doc_freq = column_sizes(counts.indices, counts.shape[1])
        self._idf = np.log((len(index) + 1) / (doc_freq + 0.5)).astype(np.float32)
        self._topics = np.vstack([model.components_ for model in self.models], dtype=np.float32) * self._idf
        checksum = summary_of([counts], counts.shape[1]).checksum
        self._docs = DenseMatrix(self._doc_vectors(counts, checksum), self.n_jobs, self.progress)

    @property
    def params(self) -> dict[str, Any]:
        return (self._fitted_by or {"models": list(self.models)}) | {"method": self._method}

    @property
    def worked_out(self) -> dict[str, Any] | None:
        return self._fitted_by and {"models": self.models}

    def replace(self, **params: Any) -> Self:
        """A scorer with other values for some arguments. With only another `method`, it shares the models."""
        shared = {"worked_out": self.worked_out} if params.keys() <= {"method", *RUN_OPTIONS} else {}
        return super().replace(**shared | params)

    def prepare(self, batch: QueryBatch) -> PreparedVectors:
        sizes = offsets_of(np.array([len(model.components_) for model in self.models]))
        topics = pd.DataFrame({"model": row_numbers(sizes), "topic": ranks(sizes) - 1})
        vectors = self._query_vectors(batch)
        return PreparedVectors(self, batch, self._docs, vectors, self._text_vectors, dimensions=topics)

    def _require_room(self, width: int) -> None:
        what = f"{width:,} topics for {len(self.index):,} documents"
        overlaps = width if self._method == "u" else 0  # Of every topic with every other.
        require_memory(4 * width * (3 * len(self.index) + overlaps), what, "Use fewer or smaller models.")

    def _text_vectors(self, frame: pd.DataFrame) -> tuple[Array, Array]:
        docs, texts = distinct_documents(frame, self._vocabulary.fields, self.n_jobs)
        return docs, self._doc_vectors(self._vocabulary.read(texts, self.n_jobs)[0], [])

    def _doc_vectors(self, counts: sparse.csr_array, checksum: list[int]) -> Array:
        by_model = [_mixtures(model, counts, checksum) for model in self.models]
        if self._method == "q":
            return self._unit_mixtures(counts, by_model)
        vectors = padded_zeros(counts.shape[0], len(self._topics), np.float32)
        mixtures = vectors[:, : len(self._topics)]
        np.concatenate(by_model, axis=1, out=mixtures)
        overlap = self._topics @ self._topics.T
        for rows in even_chunks(len(vectors), _ROWS_PER_CHUNK):
            mixtures[rows] /= np.sqrt(((mixtures[rows] @ overlap) * mixtures[rows]).sum(axis=1, keepdims=True))
        vectors[np.diff(counts.indptr) == 0] = 0
        return vectors

    def _query_vectors(self, batch: QueryBatch) -> Array:
        texts = batch.texts
        require_memory(12 * len(texts) * len(self._topics), f"{len(texts):,} queries", "Pass them in chunks.")
        counts = self._vocabulary.counts_of_queries(
            QueryTerms(batch.to_score, batch.cells.name, self.index.reader, 1, self.n_jobs, self._vocabulary.analyzer)
        )
        if self._method == "q":
            return self._unit_mixtures(counts, [model.transform(counts) for model in self.models] if len(texts) else [])
        weighted = (counts * self._idf).tocsr().astype(np.float32)
        used = np.unique(weighted.indices)
        norms = np.sqrt(weighted.power(2).sum(axis=1))[:, None]
        return padded(weighted[:, used] @ self._topics[:, used].T / np.where(norms > 0, norms, 1), np.float32)

    def _unit_mixtures(self, counts: sparse.csr_array, mixtures: list[Array]) -> Array:
        """Each model's P(z|d), weighted by its topics' mean idf and scaled so that dot products are mean cosines."""
        vectors, start = padded_zeros(counts.shape[0], len(self._topics), np.float32), 0
        for mixture in mixtures:
            topics = slice(start, start := start + mixture.shape[1])
            weighted = np.asarray(mixture) * self._topics[topics].sum(axis=1)
            vectors[:, topics] = weighted / np.sqrt(len(mixtures) * np.square(weighted).sum(axis=1, keepdims=True))
        vectors[np.diff(counts.indptr) == 0] = 0
        return vectors


def _mixtures(model: PLSA, counts: sparse.csr_array, checksum: list[int]) -> Array:
    """P(z|d): as fitted if these are the fitted documents, or else folded in."""
    if (fitted := model.state_.fitted_mixtures(checksum)) is not None:
        return fitted
    return folded_in(model.state_, counts, model.max_iter, model.n_jobs, model.progress).mixtures
