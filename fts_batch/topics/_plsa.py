"""The pLSA estimator."""

import warnings
import zlib
from collections.abc import Collection, Sequence
from functools import partial
from typing import Any, Literal

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data

from fts_batch._checks import float_type, number, one_of, whole_number
from fts_batch._jit import Array
from fts_batch._sparse import checked_counts
from fts_batch._storage import PathLike, load, save
from fts_batch._vectors import padded
from fts_batch.index import Index
from fts_batch.topics._coherence import mean_npmi
from fts_batch.topics._documents import Documents
from fts_batch.topics._em import PLAIN_ITERATIONS, Fit, Schedule, hold_out
from fts_batch.topics._files import from_saved, to_save
from fts_batch.topics._fitting import check_scale, checked_start, fit_once, held_out_beta, require_room
from fts_batch.topics._vocabulary import TermFilter, Vocabulary, is_text

# A start from another corpus's fit gets this much of a uniform topic, or EM could never move what is zero there.
_FRESH_SHARE = 1e-3
# Topics have collapsed into one if the standard deviations of P(w|z) sum to less than this over the terms.
_ALIKE = 0.05


class PLSA(TransformerMixin, BaseEstimator):
    """Probabilistic latent semantic analysis (Hofmann, 1999), as a scikit-learn transformer.

    Parameters
    ----------
    n_topics : int
    max_iter : int
        The most EM iterations. A fit that ends on this gives a ``ConvergenceWarning``.
    tol : float
        Stop once an iteration changes the log-likelihood per token by less than this.
    beta : float or "auto"
        Below 1, the E-step is tempered against overfitting. ``"auto"`` chooses it on held-out tokens.
    n_init : int
        The number of random starts. The likeliest result is kept.
    stopwords : "english" or a collection of str, optional
    min_df, max_df : int or float
        Keep terms that are in at least, and at most, this number (int) or share (float) of the documents.
        These and `stopwords` apply to an Index.
    random_state : int, optional
        Fixes the result bit for bit on one machine, at any `n_jobs`.
    dtype : {"float32", "float64"}
    n_jobs : int, optional
        The number of threads. By default, all usable cores.
    progress : bool, optional
        By default, a bar appears for long work on a terminal or in a notebook.

    Attributes
    ----------
    components_ : ndarray of shape (n_topics, n_terms)
        P(w|z). `terms_` labels its columns.
    doc_topic_ : ndarray of shape (n_docs, n_topics)
        P(z|d). `ids_` labels its rows.
    topic_weights_ : ndarray of shape (n_topics,)
        Each topic's share of the corpus's tokens, which is also what an empty document gets.
    history_ : DataFrame
        ``iteration``, the ``log_likelihood`` after it, and its ``beta``. The last row gives `n_iter_`,
        `log_likelihood_` and `beta_`.
    converged_ : bool

    Examples
    --------
    >>> docs = pd.DataFrame({"text": ["the oak and the elm", "elm oak oak", "the cod", "cod and eel"]})
    >>> model = PLSA(2, stopwords="english").fit(Index.build(docs, ["text"]))
    >>> sorted(model.top_words(1).term)
    ['cod', 'oak']
    """

    def __init__(
        self,
        n_topics: int = 10,
        *,
        max_iter: int = 200,
        tol: float = 1e-4,
        beta: float | Literal["auto"] = 1.0,
        n_init: int = 1,
        stopwords: str | Collection[str] | None = None,
        min_df: float = 1,
        max_df: float = 1.0,
        random_state: Any = 42,
        dtype: Any = "float32",
        n_jobs: int | None = None,
        progress: bool | None = None,
    ) -> None:
        self.n_topics, self.max_iter, self.tol, self.beta, self.n_init = n_topics, max_iter, tol, beta, n_init
        self.stopwords, self.min_df, self.max_df = stopwords, min_df, max_df
        self.random_state, self.dtype, self.n_jobs, self.progress = random_state, dtype, n_jobs, progress

    def fit(self, X: Any, y: Any = None, *, init: Any = None) -> "PLSA":
        """Find the topics of an Index, or of a documents x terms matrix of non-negative weights.

        `init` is a fitted model, or the pair ``(doc_topic, components)``, to start from; topics keep their
        numbers. `y` is ignored.
        """
        if isinstance(y, PLSA) or (isinstance(y, tuple) and len(y) == 2 and np.ndim(y[0]) == 2):
            init = y  # scikit-learn needs `y` second, but fit(X, start) can mean only this.
        schedule, dtype, vocabulary = self._schedule(is_warm=init is not None), float_type(self.dtype), None
        if isinstance(X, Index):
            require_room((len(X), 0), 0, schedule.n_topics, dtype)
            vocabulary = self._term_filter().vocabulary(X, self.n_jobs)
            counts, ids = check_scale(vocabulary.counts_in(X)), X.ids
        elif is_text(X):
            raise TypeError("fit takes an Index or a matrix of counts, not text. Use fts.Index.build(docs, fields).")
        elif self._term_filter() != (None, 1, 1.0):
            raise ValueError("stopwords, min_df and max_df apply to an Index. For a matrix, set them where it is made.")
        else:
            counts = self._matrix(X, PLSA())
            ids = X.index if isinstance(X, pd.DataFrame) else pd.RangeIndex(counts.shape[0])
        if not counts.nnz:
            raise ValueError(f"X, of shape {counts.shape}, is empty or all zeros, so there is nothing to model.")
        require_room(counts.shape, counts.nnz, schedule.n_topics, dtype)

        start = None if init is None else self._start(init, counts, vocabulary)
        splitter, *starters = self._generators(is_warm=init is not None)
        if self.beta == "auto":
            beta = held_out_beta(counts, schedule.n_topics, dtype, splitter, self.n_jobs, self.progress)
            schedule = schedule._replace(beta=beta)
        runs = (fit_once(counts, schedule, start, dtype, random, self.n_jobs, self.progress) for random in starters)
        fit, doc_topic = max(runs, key=lambda run: run[0].history[-1][0])
        lengths = counts.sum(axis=1)
        self._finish(fit, np.einsum("d,dz->z", lengths, doc_topic), vocabulary)
        if vocabulary is None:
            validate_data(self, X, skip_check_array=True)
        doc_topic[lengths == 0] = self.topic_weights_
        self.doc_topic_, self.ids_, self._checksum = doc_topic, ids, _checksum(counts)
        return self

    def transform(self, X: Any, *, max_iter: int | None = None) -> Any:
        """Fold documents in: find their P(z|d) with the topics fixed. Each row depends on its document alone.

        A matrix must have the fitted width, and gives an array. A model that was fitted on an Index also takes
        another Index, a frame with its fields, or texts, and gives a labelled frame.
        """
        counts, labels = self._read(X)
        doc_topic = self._fold_in(counts, max_iter).mixtures
        if labels is None:
            return np.ascontiguousarray(doc_topic)
        return pd.DataFrame(doc_topic, labels, self.get_feature_names_out())

    def perplexity(self, X: Any, *, method: Literal["completion", "fold_in", "background"] = "completion") -> float:
        """exp of minus the log-likelihood per token of `X`. Lower is better.

        ``"completion"`` folds in a random half of each document and scores the other half, so it is the one to
        compare models by. ``"fold_in"`` scores what it folded in. ``"background"`` scores under the topics' mean.
        """
        seen = scored = self._read(X)[0]
        if one_of("method", method, ("completion", "fold_in", "background")) == "completion":
            seen, scored = hold_out(scored, 0.5, np.random.default_rng(0))
        if not scored.nnz:
            raise ValueError("X has too few of the model's terms to score: it is empty, or all zeros.")
        if method == "background":
            documents = Documents(scored, len(self.components_), self.components_.dtype, self.n_jobs)
        else:
            documents = self._fold_in(seen).with_counts(scored)
        return float(np.exp(-documents.log_likelihood(self._term_topic()) / scored.data.sum()))

    def top_words(self, n: int = 10, *, terms: Sequence[str] | None = None) -> pd.DataFrame:
        """Each topic's `n` likeliest words: ``topic``, ``rank``, ``term`` and ``probability``.

        A stem is shown as its commonest word. For a model fitted on a matrix, `terms` names the columns.
        """
        top = self._top_terms(whole_number("n", n))
        if terms is None:
            terms = self.terms_ if self._vocabulary is None else self._vocabulary.words.to_pandas()
        if len(terms) != len(self.terms_):
            raise ValueError(f"terms must name the model's {len(self.terms_):,} columns; got {len(terms):,} names.")
        topics, ranks = np.indices(top.shape).reshape(2, -1)
        words, probabilities = pd.Index(terms).take(top.ravel()), self.components_[topics, top.ravel()]
        return pd.DataFrame({"topic": topics, "rank": ranks + 1, "term": words, "probability": probabilities})

    def coherence(self, X: Any, n: int = 10) -> pd.Series:
        """The mean NPMI of each topic's top `n` words, from -1 to 1, by the documents of `X` that they share."""
        counts, top = self._read(X)[0], self._top_terms(whole_number("n", n, 2))
        if top.shape[1] < 2 or not counts.shape[0]:
            raise ValueError(f"Coherence needs a document and two terms; X has shape {counts.shape}.")
        return pd.Series(mean_npmi(counts, top), name="npmi").rename_axis("topic")

    def save(self, path: PathLike, *, overwrite: bool = False) -> None:
        """Write the fitted model to a folder. If this is cut short, a model that was there stays whole."""
        check_is_fitted(self)
        save(path, "PLSA", *to_save(self), overwrite)

    @classmethod
    def load(cls, path: PathLike, *, mmap: bool = True) -> "PLSA":
        """Open a saved model, after checking its files."""
        return load(path, "PLSA", partial(from_saved, cls), mmap)

    def get_feature_names_out(self, input_features: Any = None) -> Array:
        """``topic_0``, ``topic_1`` and so on."""
        check_is_fitted(self)
        if input_features is not None and len(input_features) != self.n_features_in_:
            raise ValueError(f"input_features should have length equal to the {self.n_features_in_} fitted terms.")
        return np.array([f"topic_{topic}" for topic in range(len(self.components_))], object)

    @property
    def terms_(self) -> pd.Index:
        """The index's terms that were kept, a frame's columns, or a matrix's column numbers."""
        check_is_fitted(self)
        if self._vocabulary is not None:
            return pd.Index(self._vocabulary.terms.to_pandas(), name="term")
        return pd.Index(getattr(self, "feature_names_in_", range(self.n_features_in_)), name="term")

    def __getattr__(self, name: str) -> Any:
        hint = ""
        if name in ("doc_topic_", "ids_") and "components_" in self.__dict__:
            hint = " It stayed with the shards: use distributed.doc_topic(model), or fit with gather=True."
        raise AttributeError(f"This PLSA has no attribute {name!r}.{hint}")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.input_tags.positive_only = True
        tags.transformer_tags.preserves_dtype = [getattr(self.dtype, "__name__", str(self.dtype))]
        return tags

    def _schedule(self, is_warm: bool) -> Schedule:
        n_topics, max_iter = whole_number("n_topics", self.n_topics), whole_number("max_iter", self.max_iter)
        beta = 1.0 if self.beta == "auto" else number('beta, unless "auto",', self.beta, 0.01, 1)
        n_plain = 0 if is_warm else min(PLAIN_ITERATIONS, max_iter // 2)
        return Schedule(n_topics, max_iter, number("tol", self.tol), beta, n_plain)

    def _term_filter(self) -> TermFilter:
        return TermFilter(self.stopwords, self.min_df, self.max_df)

    def _generators(self, is_warm: bool) -> list[np.random.Generator]:
        """One for holding tokens out, and then one for each start."""
        n_starts = whole_number("n_init", self.n_init)
        seeds = check_random_state(self.random_state).randint(2**31, size=2 if is_warm else n_starts + 1)
        return [np.random.default_rng(seed) for seed in seeds]

    def _start(self, init: Any, counts: sparse.csr_array, vocabulary: Vocabulary | None) -> tuple[Array, Array]:
        if not isinstance(init, PLSA):
            return checked_start(init, counts.shape, self.n_topics)
        components = init._components_for(vocabulary, counts.shape[1], self.n_topics)
        if init._checksum == _checksum(counts):
            return init.doc_topic_, init.components_
        documents = Documents(counts, self.n_topics, components.dtype, self.n_jobs)
        documents.fold_in(padded(components.T, components.dtype), init.beta_, PLAIN_ITERATIONS, False)
        return documents.mixtures, components

    def _components_for(self, vocabulary: Vocabulary | None, n_terms: int, n_topics: int) -> Array:
        """These topics over other terms, as the start of another fit."""
        check_is_fitted(self)
        components = self.components_
        if vocabulary is not None and self._vocabulary is not None:
            found = self.terms_.get_indexer(vocabulary.terms.to_pandas())
            components = components[:, found] * (found >= 0)
        if components.shape != (n_topics, n_terms):
            raise ValueError(f"init has {components.shape} topics and terms, but this fit has {(n_topics, n_terms)}.")
        return components + _FRESH_SHARE / n_terms

    def _finish(self, fit: Fit, topic_totals: Array, vocabulary: Vocabulary | None) -> None:
        self._adopt(fit, (topic_totals / topic_totals.sum()).astype(fit.term_topic.dtype), vocabulary)
        if not fit.converged:
            message = f"pLSA had not converged after max_iter={self.max_iter} iterations. Raise max_iter or tol."
            warnings.warn(message, ConvergenceWarning, stacklevel=3)
        elif len(self.components_) > 1 and self.components_.std(axis=0).sum() < _ALIKE:
            message = (
                f"pLSA's topics are all alike at beta={self.beta_:g}, so they cannot tell documents apart. "
                "Give it more text, or a higher beta."
            )
            warnings.warn(message, ConvergenceWarning, stacklevel=3)

    def _adopt(self, fit: Fit, topic_weights: Array, vocabulary: Vocabulary | None) -> None:
        """Take on everything of a fit that is not by document."""
        self.components_ = np.ascontiguousarray(fit.term_topic[:, : len(topic_weights)].T)
        self.topic_weights_, self.n_iter_, self.converged_ = topic_weights, len(fit.history), fit.converged
        self.history_ = pd.DataFrame(fit.history, columns=["log_likelihood", "beta"])
        self.history_.insert(0, "iteration", range(1, self.n_iter_ + 1))
        self.log_likelihood_, self.beta_ = fit.history[-1]
        self.n_features_in_, self._vocabulary = self.components_.shape[1], vocabulary
        for stale in ("feature_names_in_", "_sharded_state"):
            self.__dict__.pop(stale, None)

    @staticmethod
    def _matrix(X: Any, model: "PLSA") -> sparse.csr_array:
        """A checked matrix, which must match the model if that is fitted."""
        X = checked_counts(X, "X") if sparse.issparse(X) else X
        is_new = not hasattr(model, "components_")
        X = validate_data(model, X, accept_sparse=True, ensure_non_negative=True, reset=is_new)
        return check_scale(X if sparse.issparse(X) else checked_counts(X, "X"))

    def _read(self, X: Any) -> tuple[sparse.csr_array, pd.Index | None]:
        check_is_fitted(self)
        if self._vocabulary is not None and is_text(X):
            return self._vocabulary.read(X, self.n_jobs)
        if hasattr(X, "n_shards"):
            raise TypeError("X cannot be a sharded index. Pass a sample of its documents as a pandas DataFrame.")
        if isinstance(X, Index | str):
            raise TypeError("This model was fitted on a matrix, so it knows no terms. Pass a matrix of its width.")
        return self._matrix(X, self), None

    def _term_topic(self) -> Array:
        return padded(self.components_.T, self.components_.dtype)

    def _fold_in(self, counts: sparse.csr_array, max_iter: int | None = None) -> Documents:
        n_topics, dtype = len(self.components_), self.components_.dtype
        require_room(counts.shape, counts.nnz, n_topics, dtype)
        documents = Documents(counts, n_topics, dtype, self.n_jobs)
        max_iter = whole_number("max_iter", self.max_iter if max_iter is None else max_iter)
        documents.fold_in(self._term_topic(), self.beta_, max_iter, self.progress)
        documents.mixtures[np.diff(counts.indptr) == 0] = self.topic_weights_
        return documents

    def _mixtures(self, counts: sparse.csr_array) -> Array:
        """P(z|d): as fitted if these are the fitted documents, or else folded in."""
        if _checksum(counts) == self._checksum:
            return self.doc_topic_
        return self._fold_in(counts).mixtures

    def _top_terms(self, n: int) -> Array:
        check_is_fitted(self)
        return np.argsort(-self.components_, axis=1, kind="stable")[:, :n]


def _checksum(counts: sparse.csr_array) -> list[int]:
    """Tells whether a matrix is the one that a model was fitted on."""
    return [*counts.shape, *map(zlib.crc32, (counts.indptr, counts.indices, counts.data))]
