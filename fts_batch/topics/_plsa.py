"""The pLSA estimator."""

from collections.abc import Collection, Iterator, Sequence
from typing import Any, Literal

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from fts_batch._runtime import Array, number, whole_number
from fts_batch._storage import PathLike, Saved, load, save
from fts_batch._tables import Columns, accepts_tables, as_pandas, for_rows
from fts_batch.topics._fitting import fit_topics
from fts_batch.topics._folding import folded_in, mean_npmi, perplexity_of
from fts_batch.topics._inputs import corpus_to_fit, counts_for
from fts_batch.topics._report import report_path, top_documents_of, write_report
from fts_batch.topics._settings import fit_settings
from fts_batch.topics._state import TopicState, model_from_saved, model_to_save

_NEVER_SEEN = 1e-12
# The attribute for each field of the state that may be None. scikit-learn wants it absent then.
_OPTIONAL = {
    "vocabulary": "_vocabulary",
    "columns": "feature_names_in_",
    "doc_topic": "doc_topic_",
    "ids": "ids_",
    "shards": "_sharded_state",
    "lengths": "_lengths",
}


class _ByDocument:
    """Stands in for an attribute until a fit sets it, which a fit on Dask does only if asked."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, model: "PLSA | None", owner: type) -> Any:
        if model is None:
            return self
        hint = " It stayed with the shards: use distributed.doc_topic(model), or fit with gather=True."
        raise AttributeError(f"This PLSA has no attribute {self._name!r}.{hint if hasattr(model, 'state_') else ''}")


class PLSA(TransformerMixin, BaseEstimator):
    """Probabilistic latent semantic analysis (Hofmann, 1999), as a scikit-learn transformer.

    Parameters
    ----------
    n_topics : int
    solver : {"em", "fast"}
        ``"fast"`` goes beyond EM's steps, and reaches a given likelihood in far fewer iterations.
    start : {"random", "sample"}
        ``"sample"`` fits growing samples of the documents first, so that a large corpus needs far fewer iterations.
    max_iter : int
        The most EM iterations over the whole corpus. A fit that ends on this gives a ``ConvergenceWarning``.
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
    state_ : named tuple
        All of the above as plain values. Setting it makes a model a fitted one.

    Examples
    --------
    >>> from fts_batch import Index
    >>> docs = pd.DataFrame({"text": ["the oak and the elm", "elm oak oak", "the cod", "cod and eel"]})
    >>> model = PLSA(2, stopwords="english").fit(Index.build(docs, ["text"]))
    >>> sorted(model.top_words(1).term)
    ['cod', 'oak']
    """

    doc_topic_: Any = _ByDocument()
    ids_: Any = _ByDocument()

    def __init__(
        self,
        n_topics: int = 10,
        *,
        solver: Literal["em", "fast"] = "em",
        start: Literal["random", "sample"] = "random",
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
        if isinstance(stopwords, Iterator):  # Each fit reads them, and so does `save`.
            stopwords = tuple(stopwords)
        self.n_topics, self.max_iter, self.tol, self.beta, self.n_init = n_topics, max_iter, tol, beta, n_init
        self.solver, self.start, self.stopwords, self.min_df, self.max_df = solver, start, stopwords, min_df, max_df
        self.random_state, self.dtype, self.n_jobs, self.progress = random_state, dtype, n_jobs, progress

    def fit(self, X: Any, y: Any = None, *, init: Any = None) -> "PLSA":
        """Find the topics of an Index, or of a documents x terms matrix of non-negative weights.

        `init` is a fitted model, or the pair ``(doc_topic, components)``, to start from; topics keep their
        numbers. It may also come second, in the place of scikit-learn's `y`. Any other `y` is ignored.
        """
        init = y if _is_start(y) else init
        settings = fit_settings(self, is_warm=init is not None)
        corpus = corpus_to_fit(as_pandas(X), settings, PLSA())
        self.state_ = fit_topics(corpus, settings, init.state_ if isinstance(init, PLSA) else init)
        return self

    @accepts_tables
    def transform(self, X: Any, *, max_iter: int | None = None) -> Any:
        """Fold documents in: find their P(z|d) with the topics fixed. Each row depends on its document alone.

        A matrix must have the fitted width, and gives an array. A model that was fitted on an Index also takes
        another Index, a frame with its fields, or texts, and gives a labelled frame.
        """
        counts, labels = counts_for(self, X)
        max_iter = self.max_iter if max_iter is None else max_iter
        doc_topic = folded_in(self.state_, counts, max_iter, self.n_jobs, self.progress).mixtures
        if labels is None:
            return np.ascontiguousarray(doc_topic)
        return for_rows(X, pd.DataFrame(doc_topic, labels, self.get_feature_names_out()))

    @accepts_tables
    def perplexity(self, X: Any, *, method: Literal["completion", "fold_in", "background"] = "completion") -> float:
        """exp of minus the log-likelihood per token of `X`. Lower is better.

        ``"completion"`` folds in a random half of each document and scores the other half, so it is the one to
        compare models by. ``"fold_in"`` scores what it folded in. ``"background"`` scores under the topics' mean.
        """
        return perplexity_of(self.state_, counts_for(self, X)[0], method, self.max_iter, self.n_jobs, self.progress)

    @accepts_tables
    def score(self, X: Any, y: Any = None) -> float:
        """The log-likelihood per held-out token of `X`, which is ``-ln(perplexity(X))``. Higher is better.

        scikit-learn's model selection uses this. Half of each document is held out, so too many topics lose.
        """
        return -float(np.log(self.perplexity(X)))

    @accepts_tables
    def top_words(self, n: int = 10, *, terms: Sequence[str] | None = None, distinctive: float = 0.0) -> pd.DataFrame:
        """Each topic's `n` likeliest words: ``topic``, ``rank``, ``term`` and ``probability``.

        A stem is shown as its commonest word. For a model fitted on a matrix, `terms` names the columns.
        `distinctive`, from 0 to 1, is how far to rank by P(w|z) / P(w), which favours words that other topics lack.
        """
        top = self._top_terms(whole_number("n", n), number("distinctive", distinctive, high=1))
        if terms is None:
            vocabulary = self.state_.vocabulary
            terms = self.terms_ if vocabulary is None else vocabulary.words.to_pandas()
        if len(terms) != len(self.terms_):
            raise ValueError(f"terms must name the model's {len(self.terms_):,} columns; got {len(terms):,} names.")
        topics, ranks = np.indices(top.shape).reshape(2, -1)
        words, probabilities = pd.Index(terms).take(top.ravel()), self.components_[topics, top.ravel()]
        return pd.DataFrame({"topic": topics, "rank": ranks + 1, "term": words, "probability": probabilities})

    def top_documents(self, n: int = 5) -> pd.DataFrame:
        """Each topic's `n` fitted documents of highest P(z|d): ``topic``, ``rank``, the id and ``probability``.

        Of equals, the longer comes first, and then the earlier. Documents with none of the terms are left out.
        """
        return top_documents_of(self.state_, whole_number("n", n))

    @accepts_tables
    def report(
        self,
        path: PathLike,
        index: Any = None,
        *,
        n_words: int = 10,
        n_documents: int = 5,
        terms: Sequence[str] | None = None,
        distinctive: float = 0.0,
        columns: Columns = None,
    ) -> None:
        """Write one HTML file that shows the topics by weight, with their top words and documents.

        Documents are shown by id, and by the start of the fitted fields that `index` stores. `columns` names other
        stored columns to show in their place. The index must hold the fitted documents as they were.
        `terms` and `distinctive` are as in `top_words`.
        """
        if index is not None and not hasattr(index, "stored"):
            raise TypeError(f"index must be the Index that the model was fitted on; got {type(index).__name__}.")
        if index is None and columns is not None:
            raise ValueError("columns names stored columns of the index. Pass the index too.")
        words = self.top_words(whole_number("n_words", n_words), terms=terms, distinctive=distinctive)
        write_report(report_path(path), self.state_, words, whole_number("n_documents", n_documents), index, columns)

    @accepts_tables
    def coherence(self, X: Any, n: int = 10) -> pd.Series:
        """The mean NPMI of each topic's top `n` words, from -1 to 1, by the documents of `X` that they share."""
        counts, top = counts_for(self, X)[0], self._top_terms(whole_number("n", n, 2))
        if top.shape[1] < 2 or not counts.shape[0]:
            raise ValueError(f"Coherence needs a document and two terms; X has shape {counts.shape}.")
        return pd.Series(mean_npmi(counts, top), name="npmi").rename_axis("topic")

    def save(self, path: PathLike, *, overwrite: bool = False) -> None:
        """Write the fitted model to a folder. If this is cut short, a model that was there stays whole."""
        save(path, "PLSA", *model_to_save(self.get_params(), self.state_), overwrite)

    @classmethod
    def load(cls, path: PathLike, *, mmap: bool = True) -> "PLSA":
        """Open a saved model, after checking its files."""

        def restore(saved: Saved) -> "PLSA":
            params, state = model_from_saved(saved)
            model = cls(**params)
            model.state_ = state
            return model

        return load(path, "PLSA", restore, mmap)

    def get_feature_names_out(self, input_features: Any = None) -> Array:
        """``topic_0``, ``topic_1`` and so on."""
        check_is_fitted(self)
        if input_features is not None and len(input_features) != self.n_features_in_:
            raise ValueError(f"input_features should have length equal to the {self.n_features_in_} fitted terms.")
        return np.array([f"topic_{topic}" for topic in range(len(self.components_))], object)

    @property
    def terms_(self) -> pd.Index:
        """The index's terms that were kept, a frame's columns, or a matrix's column numbers."""
        return self.state_.terms

    @property
    def state_(self) -> TopicState:
        """Read from the attributes, so that it follows a user who assigns to one."""
        check_is_fitted(self)
        topics = self.components_, self.topic_weights_, self.beta_, self.history_, self.converged_
        optional: dict[str, Any] = {field: vars(self).get(name) for field, name in _OPTIONAL.items()}
        return TopicState(*topics, self._checksum, **optional)

    @state_.setter
    def state_(self, state: TopicState) -> None:
        self.components_, self.topic_weights_, self.beta_ = state.components, state.topic_weights, state.beta
        self.history_, self.converged_, self.n_iter_ = state.history, state.converged, len(state.history)
        self.log_likelihood_ = float(state.history.log_likelihood.iloc[-1])
        self.n_features_in_, self._checksum = state.components.shape[1], state.checksum
        for field, name in _OPTIONAL.items():
            if (value := getattr(state, field)) is not None:
                setattr(self, name, value)
            elif name in vars(self):
                delattr(self, name)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.input_tags.positive_only = True
        tags.transformer_tags.preserves_dtype = [getattr(self.dtype, "__name__", str(self.dtype))]
        return tags

    def _top_terms(self, n: int, distinctive: float = 0) -> Array:
        """By relevance (Sievert and Shirley, 2014), whose lambda is 1 - `distinctive`."""
        relevance = components = self.state_.components
        if distinctive:
            overall = self.topic_weights_.astype(np.float64) @ components
            # A term that no document has is at the floor in every topic, and its ratio says nothing.
            relevance = components / np.maximum(overall, _NEVER_SEEN) ** distinctive
        return np.argsort(-relevance, axis=1, kind="stable")[:, :n]


def _is_start(y: Any) -> bool:
    """Whether `y` is a model or a pair of matrices, which no labels are."""
    return isinstance(y, PLSA) or (isinstance(y, tuple) and len(y) == 2 and np.ndim(y[0]) == 2)
