"""`PLSA`, the estimator that users meet, and how what they pass as `X` becomes checked counts."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any, Literal

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils.validation import check_is_fitted, validate_data

from fts_batch._arrays import checked_counts
from fts_batch._page import report_path
from fts_batch._runtime import Array, check_choice, check_integer, check_number, pad_rows
from fts_batch._storage import PathLike, SavedFolder, StorageOptions, load, path_of, save
from fts_batch._tables import ColumnSelection, accepts_tables, as_pandas, attach_to_rows
from fts_batch.index import Index
from fts_batch.topics._documents import Counts, IndexCounts, documents_under, folded_in, hold_out, require_topic_memory
from fts_batch.topics._fitting import FitSettings, LocalCorpus, fit_settings, fit_topics
from fts_batch.topics._labels import (
    WORDS_PER_LABEL,
    edited,
    labels_table,
    mean_npmi,
    mixtures_and_topics,
    topic_labels,
    topics_table,
    with_local_records,
)
from fts_batch.topics._report import top_documents_of, write_report
from fts_batch.topics._state import NO_FILTER, TopicState, Vocabulary, model_from_saved, model_to_save

# If the largest count is in this range, no ratio in the kernels overflows a float32 or sinks under their floor.
_WEIGHT_RANGE = (1e-6, 2.0**31)
# The counts of an index are copied if they have at most this many entries. A larger index is read again in each
# iteration, which is slower but needs no memory.
_MAX_COPIED_ENTRIES = 1 << 24
_MIN_TERM_PROBABILITY = 1e-12
# The model's attribute for each field of the state that may be None. scikit-learn expects it to be absent in that case.
_OPTIONAL_ATTRIBUTES = {
    "vocabulary": "_vocabulary",
    "background": "background_",
    "columns": "feature_names_in_",
    "doc_topic": "doc_topic_",
    "ids": "ids_",
    "shards": "_sharded_state",
    "lengths": "_lengths",
    "digests": "_digests",
    "sizes": "_sizes",
    "occurrences": "_occurrences",
    "names": "_names",
    "edits": "_edits",
}


class _PerDocumentAttribute:
    """Raises a helpful error until a fit sets the attribute, which a fit on Dask does only with ``gather=True``."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, model: "PLSA | None", owner: type) -> Any:
        if model is None:
            return self
        hint = " It stayed with the shards: use distributed.doc_topic(model), or fit with gather=True."
        raise AttributeError(f"This PLSA has no attribute {self._name!r}.{hint if hasattr(model, 'state_') else ''}")


class PLSA(TransformerMixin, BaseEstimator):
    """Probabilistic latent semantic analysis (Hofmann, 1999), as a scikit-learn transformer.

    The defaults give topics for people to read. ``start="random", background=0, solver="em"`` is Hofmann's plain model.

    Parameters
    ----------
    n_topics : int
    start : {"clusters", "random", "sample"}
        ``"clusters"`` starts from clusters of up to about 20,000 documents, which finds their subjects best.
        ``"sample"`` fits growing samples first, which is the quickest way to a high likelihood on a large corpus.
    background : float
        The share of every document's tokens, from 0 to 0.99, that come from the corpus's own word distribution and not
        from a topic. That takes the common words out of the topics, in any language.
    solver : {"fast", "em"}
        ``"fast"`` goes beyond EM's steps, and reaches a given likelihood in far fewer iterations.
    max_iter : int
        The most EM iterations over the whole corpus. A fit that ends on this gives a ``ConvergenceWarning``.
    tol : float or "auto"
        Stop once iterations change the log-likelihood per token by less than this. ``"auto"`` is 0.01 with
        ``start="clusters"``, and otherwise 0.0001.
    beta : float or "auto"
        Below 1, the E-step is tempered against overfitting. ``"auto"`` chooses it on held-out tokens.
    n_init : int
        The number of starts. The likeliest result is kept.
    stopwords : "auto", "english", a collection of str or None
        ``"auto"`` is ``"english"``.
    min_df, max_df : int or float
        Keep terms that are in at least, and at most, this number (int) or share (float) of the documents.
        ``min_df="auto"`` is 1 under 100 documents, and one more for each further power of ten, up to 5.
    binary : bool or "auto"
        Count a term once in each document, so that no word leads a topic because a few documents repeat it.
        ``"auto"`` does so unless the mean document holds half of the terms.
        This, `stopwords`, `min_df` and `max_df` apply to an Index. With ``background=0``, their ``"auto"`` keeps every
        term and count.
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
    background_ : ndarray of shape (n_terms,)
        The background's P(w), if there is one.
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
    >>> docs = pd.DataFrame({"text": ["the oak and the elm", "an oak", "the cod", "cod and eel"]})
    >>> model = PLSA(2).fit(Index.build(docs, ["text"]))
    >>> sorted(model.top_words(1).term)
    ['cod', 'oak']
    """

    doc_topic_: Any = _PerDocumentAttribute()
    ids_: Any = _PerDocumentAttribute()

    def __init__(
        self,
        n_topics: int = 10,
        *,
        start: Literal["clusters", "random", "sample"] = "clusters",
        background: float = 0.9,
        solver: Literal["fast", "em"] = "fast",
        max_iter: int = 200,
        tol: float | Literal["auto"] = "auto",
        beta: float | Literal["auto"] = 1.0,
        n_init: int = 1,
        stopwords: str | Collection[str] | None = "auto",
        min_df: float | Literal["auto"] = "auto",
        max_df: float = 1.0,
        binary: bool | Literal["auto"] = "auto",
        random_state: Any = 42,
        dtype: Any = "float32",
        n_jobs: int | None = None,
        progress: bool | None = None,
    ) -> None:
        # An iterator can be read only once, but each fit and `save` need the words.
        if isinstance(stopwords, Iterator):
            stopwords = tuple(stopwords)
        self.n_topics = n_topics
        self.start = start
        self.background = background
        self.solver = solver
        self.max_iter = max_iter
        self.tol = tol
        self.beta = beta
        self.n_init = n_init
        self.stopwords = stopwords
        self.min_df = min_df
        self.max_df = max_df
        self.binary = binary
        self.random_state = random_state
        self.dtype = dtype
        self.n_jobs = n_jobs
        self.progress = progress

    def fit(self, X: Any, y: Any = None, *, init: Any = None) -> "PLSA":
        """Find the topics of an Index, or of a documents x terms matrix of non-negative weights.

        `init` is a fitted model, or the pair ``(doc_topic, components)``, to start from; topics keep their
        numbers. It may also come second, in the place of scikit-learn's `y`. Any other `y` is ignored.
        """
        if _is_warm_start(y):
            init = y
        settings = fit_settings(self, is_warm=init is not None)
        corpus, counts = _corpus_to_fit(as_pandas(X), settings)
        state = fit_topics(corpus, settings, init.state_ if isinstance(init, PLSA) else init)
        self.state_ = with_local_records(state, counts, self.n_jobs)
        return self

    @accepts_tables
    def transform(self, X: Any, *, max_iter: int | None = None) -> Any:
        """Fold documents in: find their P(z|d) with the topics fixed. Each row depends on its document alone.

        A matrix must have the fitted width, and gives an array. A model that was fitted on an Index also takes
        another Index, a frame with its fields, or texts, and gives a labelled frame.
        """
        counts, labels = self._counts_and_labels(X)
        doc_topic, _ = mixtures_and_topics(self, counts, max_iter)
        if labels is None:
            return np.ascontiguousarray(doc_topic)
        return attach_to_rows(X, pd.DataFrame(doc_topic, labels, self.get_feature_names_out()))

    @accepts_tables
    def label(self, X: Any, *, keep: bool = False, terms: Sequence[str] | None = None, distinctive: float = 0.0) -> Any:
        """Each row's likeliest ``topic``, its ``topic_label``, and the topic's ``probability`` in the row.

        `X` is as in `transform`. A row has missing values if it holds none of the model's terms, or if its topic was
        dropped. With `keep`, the columns of `X` come first. `terms` and `distinctive` are as in `top_words`.
        """
        labels = topic_labels(self.state_, self.top_words(WORDS_PER_LABEL, terms=terms, distinctive=distinctive))
        counts, index = self._counts_and_labels(X)
        mixtures, topics = mixtures_and_topics(self, counts)
        return labels_table(X, index, mixtures, topics, labels, keep)

    @accepts_tables
    def topics(self, *, terms: Sequence[str] | None = None, distinctive: float = 0.0) -> pd.DataFrame:
        """A row for each ``topic``: its ``label``, its fitted ``documents``, ``share`` of tokens and ``coherence``.

        A label is the topic's name, or else its top three words, for which `terms` and `distinctive` are as in
        `top_words`. A document counts for its likeliest topic. Coherence is over a sample, if the corpus is huge.
        """
        return topics_table(self.state_, self.top_words(WORDS_PER_LABEL, terms=terms, distinctive=distinctive))

    def renamed(self, names: Mapping[int, str | None]) -> "PLSA":
        """A new model in which some topics have names, as in ``{3: "Music"}``. None takes a topic's name away."""
        return edited(self, names=names)

    def merged(self, groups: Iterable[Iterable[int]]) -> "PLSA":
        """A new model in which each group, as in ``[[1, 7]]``, is one topic, with the sum of its parts' probabilities.

        It stands in the place of the group's lowest topic, and has the first name in the group. Later topics move up.
        """
        return edited(self, groups=groups)

    def without(self, topics: int | Iterable[int]) -> "PLSA":
        """A new model without some topics. Later topics move up, and mixtures are scaled to add up to 1 again.

        A document whose likeliest topic is dropped has no topic. The others keep theirs.
        """
        return edited(self, dropped=topics)

    @accepts_tables
    def perplexity(self, X: Any, *, method: Literal["completion", "fold_in", "background"] = "completion") -> float:
        """exp of minus the log-likelihood per token of `X`. Lower is better.

        ``"completion"`` folds in a random half of each document and scores the other half, so it is the one to
        compare models by. ``"fold_in"`` scores what it folded in. ``"background"`` scores under the topics' mean.
        """
        state = self.state_
        counts, _ = self._counts_and_labels(X)
        observed = scored = counts
        if check_choice("method", method, ("completion", "fold_in", "background")) == "completion":
            observed, scored = hold_out(counts, 0.5, np.random.default_rng(0))
        if not scored.nnz:
            raise ValueError("X has too few of the model's terms to score: it is empty, or all zeros.")
        dtype = state.components.dtype
        if method == "background":
            documents = documents_under(state, scored, self.n_jobs)
        else:
            documents = folded_in(state, observed, self.max_iter, self.n_jobs, self.progress).with_counts(scored)
        log_likelihood = documents.log_likelihood(pad_rows(state.components.T, dtype))
        return float(np.exp(-log_likelihood / scored.data.sum()))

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
        top = self._top_terms(check_integer("n", n), check_number("distinctive", distinctive, high=1))
        if terms is None:
            vocabulary = self.state_.vocabulary
            terms = self.terms_ if vocabulary is None else vocabulary.words.to_pandas()
        if len(terms) != len(self.terms_):
            raise ValueError(f"terms must name the model's {len(self.terms_):,} columns; got {len(terms):,} names.")
        topics, ranks = np.indices(top.shape).reshape(2, -1)
        return pd.DataFrame(
            {
                "topic": topics,
                "rank": ranks + 1,
                "term": pd.Index(terms).take(top.ravel()),
                "probability": self.components_[topics, top.ravel()],
            }
        )

    def top_documents(self, n: int = 5) -> pd.DataFrame:
        """Each topic's `n` fitted documents of highest P(z|d): ``topic``, ``rank``, the id and ``probability``.

        Ties go to the longer document, and then to the earlier. Copies, which have the same counts of the model's
        terms, are listed once. Documents with no topic are left out.
        """
        return top_documents_of(self.state_, check_integer("n", n))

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
        columns: ColumnSelection = None,
        storage_options: StorageOptions = None,
    ) -> None:
        """Write one HTML file that shows the topics by weight, with their top words, typical and purest documents.

        Documents are shown by id, and by the start of the fitted fields that `index` stores. `columns` names other
        stored columns to show in their place. The index must hold the fitted documents as they were.
        `terms` and `distinctive` are as in `top_words`.
        """
        if index is not None and not hasattr(index, "stored"):
            raise TypeError(f"index must be the Index that the model was fitted on; got {type(index).__name__}.")
        if index is None and columns is not None:
            raise ValueError("columns names stored columns of the index. Pass the index too.")
        words = self.top_words(check_integer("n_words", n_words), terms=terms, distinctive=distinctive)
        target = report_path(path, storage_options)
        n_documents = check_integer("n_documents", n_documents)
        write_report(target, self.state_, words, n_documents=n_documents, index=index, columns=columns)

    @accepts_tables
    def coherence(self, X: Any, n: int = 10) -> pd.Series:
        """The mean NPMI of each topic's top `n` words, from -1 to 1, by the documents of `X` that they share."""
        counts, _ = self._counts_and_labels(X)
        top = self._top_terms(check_integer("n", n, 2))
        if top.shape[1] < 2 or not counts.shape[0]:
            raise ValueError(f"Coherence needs a document and two terms; X has shape {counts.shape}.")
        return pd.Series(mean_npmi(counts, top), name="npmi").rename_axis("topic")

    def save(self, path: PathLike, *, overwrite: bool = False, storage_options: StorageOptions = None) -> None:
        """Write the fitted model to a folder. If this is cut short, a model that was there stays whole."""
        settings, arrays = model_to_save(self.get_params(), self.state_)
        save(path_of(path, storage_options), "PLSA", settings, arrays, overwrite)

    @classmethod
    def load(cls, path: PathLike, *, mmap: bool = True, storage_options: StorageOptions = None) -> "PLSA":
        """Open a saved model, after checking its files."""

        def restore(saved: SavedFolder) -> "PLSA":
            params, state = model_from_saved(saved)
            model = cls(**params)
            model.state_ = state
            return model

        return load(path_of(path, storage_options), "PLSA", restore, mmap)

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
        """Built from the attributes each time, so that it reflects a user's assignment to one of them."""
        check_is_fitted(self)
        optional: dict[str, Any] = {field: vars(self).get(name) for field, name in _OPTIONAL_ATTRIBUTES.items()}
        return TopicState(
            components=self.components_,
            topic_weights=self.topic_weights_,
            beta=self.beta_,
            history=self.history_,
            converged=self.converged_,
            checksum=self._checksum,
            background_share=self._background_share,
            **optional,
        )

    @state_.setter
    def state_(self, state: TopicState) -> None:
        self.components_ = state.components
        self.topic_weights_ = state.topic_weights
        self.beta_ = state.beta
        self.history_ = state.history
        self.converged_ = state.converged
        self.n_iter_ = len(state.history)
        self.log_likelihood_ = float(state.history.log_likelihood.iloc[-1])
        self.n_features_in_ = state.components.shape[1]
        self._checksum = state.checksum
        self._background_share = state.background_share
        for field, name in _OPTIONAL_ATTRIBUTES.items():
            value = getattr(state, field)
            if value is not None:
                setattr(self, name, value)
            elif name in vars(self):
                delattr(self, name)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.input_tags.positive_only = True
        tags.transformer_tags.preserves_dtype = [getattr(self.dtype, "__name__", str(self.dtype))]
        return tags

    def _top_terms(self, n: int, distinctive: float = 0) -> Array:
        """Each topic's `n` top terms by "relevance" (Sievert and Shirley, 2014), with lambda = 1 - `distinctive`."""
        components = self.state_.components
        relevance = components
        if distinctive:
            term_probabilities = self.topic_weights_.astype(np.float64) @ components
            # A term that no document has is at the floor in every topic, and must not rank high by its ratio.
            relevance = components / np.maximum(term_probabilities, _MIN_TERM_PROBABILITY) ** distinctive
        return np.argsort(-relevance, axis=1, kind="stable")[:, :n]

    def _counts_and_labels(self, X: Any) -> tuple[sparse.csr_array, pd.Index | None]:
        """The counts of the fitted terms in `X`, and the labels of its rows unless it is a matrix."""
        vocabulary = self.state_.vocabulary
        if vocabulary is not None and _is_text(X):
            return vocabulary.read(X, self.n_jobs)
        if hasattr(X, "n_shards"):
            raise TypeError("X cannot be a sharded index. Pass a sample of its documents as a pandas DataFrame.")
        if hasattr(X, "map_partitions"):
            raise TypeError("X cannot be a Dask table. Call .compute() on it, or pass this method to map_partitions.")
        if isinstance(X, Index | str):
            raise TypeError("This model was fitted on a matrix, so it knows no terms. Pass a matrix of its width.")
        counts = _matrix_counts(X, self, reset=False)
        return counts if vocabulary is None else vocabulary.capped(counts), None


# Reading the user's arguments.


def _corpus_to_fit(X: Any, settings: FitSettings) -> tuple[LocalCorpus, Counts]:
    if isinstance(X, Index):
        require_topic_memory((len(X), 0), 0, settings.n_topics, settings.dtype)
        vocabulary = settings.term_filter.vocabulary(X, settings.n_jobs)
        counts = _index_counts(X, vocabulary, settings.n_jobs)
        return LocalCorpus(counts, X.ids, settings, index=X, vocabulary=vocabulary), counts
    if _is_text(X):
        raise TypeError("fit takes an Index or a matrix of counts, not text. Use fts.Index.build(docs, fields).")
    if settings.term_filter.without_auto() != NO_FILTER:
        raise ValueError(
            "stopwords, min_df, max_df and binary apply to an Index. For a matrix, set them where it is made."
        )
    # scikit-learn's checks write to an estimator. They get a spare one, so that a failed fit changes no model.
    spare = PLSA()
    counts = _matrix_counts(X, spare, reset=True)
    ids = X.index if isinstance(X, pd.DataFrame) else pd.RangeIndex(counts.shape[0])
    return LocalCorpus(counts, ids, settings, columns=getattr(spare, "feature_names_in_", None)), counts


def _index_counts(index: Index, vocabulary: Vocabulary, n_jobs: int | None) -> Counts:
    """Fractional counts are always copied, since only a copy has its range checked."""
    fields = index.reader.counts.values()
    is_small = sum(field.nnz for field in fields) <= _MAX_COPIED_ENTRIES
    if is_small or any(field.dtype.kind == "f" for field in fields):
        return _checked_range(vocabulary.counts_in(index))
    return IndexCounts(index, vocabulary, n_jobs)


def _matrix_counts(X: Any, model: PLSA, reset: bool) -> sparse.csr_array:
    """With `reset`, the width and column names of `X` are recorded in `model`. Otherwise they are checked."""
    if sparse.issparse(X):  # scikit-learn trusts a sparse matrix to be well-formed, so that is checked first.
        X = checked_counts(X, "X")
    X = validate_data(model, X, accept_sparse=True, ensure_non_negative=True, reset=reset)
    return _checked_range(X if sparse.issparse(X) else checked_counts(X, "X"))


def _checked_range(counts: sparse.csr_array) -> sparse.csr_array:
    low, high = _WEIGHT_RANGE
    if counts.nnz and not low <= counts.data.max() <= high:
        raise ValueError(f"X's largest weight is {counts.data.max():g}; it must be from {low:g} to {high:g}. Scale X.")
    return counts


def _is_text(X: Any) -> bool:
    """Whether `X` is an Index or text, and not a matrix of numbers."""
    if isinstance(X, pd.DataFrame):
        return not all(map(pd.api.types.is_numeric_dtype, X.dtypes))
    if isinstance(X, list | tuple):
        # A list holds texts, lists of tokens or rows of numbers. Its first value tells which.
        first = next((cell for cell in X if not isinstance(cell, list | tuple) or cell), None)
        if isinstance(first, list | tuple):
            first = first[0]
        return isinstance(first, str) or (pd.api.types.is_scalar(first) and pd.isna(first))
    if isinstance(X, np.ndarray):
        return X.ndim == 1 and X.dtype.kind in "OUT"
    return isinstance(X, Index | str | pd.Series | pd.Index | pd.api.extensions.ExtensionArray)


def _is_warm_start(y: Any) -> bool:
    """Whether `y` is a model or a pair of matrices. scikit-learn's labels are never either."""
    return isinstance(y, PLSA) or (isinstance(y, tuple) and len(y) == 2 and np.ndim(y[0]) == 2)
