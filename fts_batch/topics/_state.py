"""A fitted topic model as plain values: its state, the vocabulary that it keeps from an index, and its saved form.

A saved folder has the arrays ``components`` in row order, ``topic_weights``, and the history's ``log_likelihood`` and
``beta``. A model that holds its documents adds ``ids``, ``doc_topic`` in row order and, if it knows them, ``lengths``.
A fit on an index adds ``terms`` and their ``words``, and a fit on a frame adds ``columns``. A model with a
background adds its P(w) as ``background``. `_labelling_to_save` has the arrays that list, name and edit topics.
"""

from collections.abc import Collection
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse

from fts_batch._arrays import Rows, StringTable, csr, keep_columns, rows_of
from fts_batch._queries import QueryTerms
from fts_batch._runtime import Array, check_flag, check_float_dtype, check_integer, check_number
from fts_batch._storage import SavedFolder
from fts_batch._tables import as_pandas, column, labels_from_saved, labels_to_save
from fts_batch.index import Index
from fts_batch.text import Analyzer, analyzer_from_saved, analyzer_to_save, folded, is_stopword, stems_of, stop_list

MAX_BACKGROUND = 0.99
# ``min_df="auto"`` is 1, 2, 3, 4 or 5 from these numbers of documents on.
_CORPUS_SIZES_BY_MIN_DF = (0, 100, 1000, 10_000, 100_000)
# ``binary="auto"`` is true if the mean document holds less than this share of the terms.
_MAX_BINARY_DENSITY = 0.5


class TopicState(NamedTuple):
    """A fitted model. The fields that `PLSA` has as attributes are described there."""

    components: Array
    topic_weights: Array
    beta: float
    history: pd.DataFrame
    converged: bool
    checksum: list[int]  # Of the fitted counts. It is empty after a fit on Dask, where they are never in one place.
    vocabulary: "Vocabulary | None" = None  # Only after a fit on an index.
    background: Array | None = None  # P(w), of shape (n_terms,), unless its share is 0.
    background_share: float = 0.0
    columns: Array | None = None  # Only after a fit on a frame of numbers.
    doc_topic: Array | None = None
    ids: pd.Index | None = None
    shards: Any = None  # Where a fit on Dask left P(z|d). Its `parts()` gives a `FittedDocuments` for each shard.
    lengths: Array | None = None  # Each document's number of fitted tokens, or 0 if its topic was dropped.
    digests: Array | None = None  # For each document, a number that only its copies share.
    sizes: Array | None = None  # Each topic's number of documents.
    occurrences: "Occurrences | None" = None
    names: Array | None = None  # The user's name for each topic, or an empty string.
    edits: "Edits | None" = None

    @property
    def terms(self) -> pd.Index:
        if self.vocabulary is not None:
            return pd.Index(self.vocabulary.terms.to_pandas(), name="term")
        if self.columns is not None:
            return pd.Index(self.columns, name="term")
        return pd.RangeIndex(self.components.shape[1], name="term")

    def fitted_mixtures(self, checksum: list[int]) -> Array | None:
        """P(z|d) as fitted, if the counts with this checksum are the fitted ones."""
        return self.doc_topic if checksum and checksum == self.checksum else None


class FittedDocuments(NamedTuple):
    """Some of the fitted documents: their ids, P(z|d), numbers of tokens and, if they are known, digests."""

    ids: pd.Index
    doc_topic: Array
    lengths: Array
    digests: Array | None = None


class Occurrences(NamedTuple):
    """Which documents of a sample hold the topics' top `terms`. Coherence is worked out from this, also after edits."""

    terms: Array
    is_present: sparse.csr_array  # Of shape (n_sampled, len(terms)).


class Edits(NamedTuple):
    """The topics as they were fitted, and for each edit since, every topic's new number, or -1 if it was dropped."""

    components: Array
    topic_weights: Array
    steps: list[list[int]]


def history_table(log_likelihoods: list[float], betas: list[float]) -> pd.DataFrame:
    return pd.DataFrame({"iteration": range(1, len(betas) + 1), "log_likelihood": log_likelihoods, "beta": betas})


# The vocabulary.


class Vocabulary(NamedTuple):
    """A model's sorted `terms`, the real word to show for each, and how text is turned into those terms."""

    terms: pa.LargeStringArray
    words: pa.LargeStringArray
    analyzer: Analyzer
    fields: list[str]
    is_binary: bool

    def capped(self, counts: sparse.csr_array) -> sparse.csr_array:
        """Counts as the model takes them."""
        return binary_counts(counts) if self.is_binary else counts

    def counts_in(self, index: Index) -> sparse.csr_array:
        """The index's counts of these terms, of shape (n_docs, n_terms)."""
        for option in ("stemmer", "ngrams"):
            of_model = getattr(self.analyzer, option)
            of_index = getattr(index.analyzer, option)
            if of_model != of_index:
                raise ValueError(
                    f"The model's terms come from {option}={of_model!r}, but the index's from "
                    f"{option}={of_index!r}, so many will not match. Fit the model on this index, or pass it the text."
                )
        return self.capped(keep_columns(index.counts(), self.columns_for(index), len(self.terms)))

    def columns_for(self, index: Index) -> Array:
        """For each of the index's terms, its place among these terms, or -1."""
        return StringTable(self.terms).find(index.reader.vocabulary)

    def counts_of_queries(self, queries: QueryTerms) -> sparse.csr_array:
        """The queries' counts of these terms. A word's synonyms or variants share its count."""
        columns = StringTable(self.terms).find(queries.terms)
        sizes = np.diff(queries.groups.indptr)
        counts = csr(queries.spread(queries.counts.data, 1 / np.repeat(sizes, sizes)), len(columns))
        return keep_columns(counts, columns, len(self.terms)).sorted_indices()

    def read(self, texts: Any, n_jobs: int | None) -> tuple[sparse.csr_array, pd.Index]:
        """The counts and row labels of an Index, a frame with the fields, a Series, a list or a string."""
        if isinstance(texts, Index):
            return self.counts_in(texts), texts.ids
        if isinstance(texts, pd.DataFrame):
            frame = texts
            fields = self.fields
        else:
            values = [texts] if isinstance(texts, str) else texts
            frame = pd.Series(values, dtype=getattr(values, "dtype", object)).to_frame("text")
            fields = ["text"]
        for field in fields:
            column(frame, field, "X", None)  # If the column is missing, this error names the user's argument.
        numbered = frame.reset_index(drop=True).rename_axis("document")
        index = Index.build(numbered, fields, analyzer=self.analyzer, n_jobs=n_jobs, progress=False)
        return self.counts_in(index), frame.index


def binary_counts(counts: sparse.csr_array) -> sparse.csr_array:
    """Weights under 1 stay as they are."""
    return csr(rows_of(counts)._replace(data=np.minimum(counts.data, 1)), counts.shape[1])


class TermFilter(NamedTuple):
    """The parameters of `PLSA` that choose which of an index's terms to model, and how to count them."""

    stopwords: Any
    min_df: Any
    max_df: Any
    binary: Any

    def without_auto(self) -> "TermFilter":
        """The filter of Hofmann's plain model and of a matrix, where "auto" keeps every term and its counts."""
        return TermFilter(*(plain if _is_auto(value) else value for value, plain in zip(self, NO_FILTER, strict=True)))

    def vocabulary(self, index: Any, n_jobs: int | None) -> Vocabulary:
        """The terms that pass, from an index that is whole or in shards."""
        analyzer = index.analyzer
        n_docs = index.stats.n_docs
        doc_freq = index.stats.terms.doc_freq
        words, kept = _readable_words(index, n_jobs)
        stopwords, min_df, max_df, binary = self.without_auto()
        kept &= ~_is_stopword(words, stopwords, analyzer)
        kept &= doc_freq >= _as_document_count("min_df", min_df, n_docs)
        kept &= doc_freq <= _as_document_count("max_df", max_df, n_docs)
        if len(kept) and not kept.any():
            raise ValueError(
                f"No term is left after stopwords, min_df={min_df} and max_df={max_df}, "
                f"among {n_docs:,} documents. Loosen them."
            )

        if _is_auto(self.stopwords):
            kept = _narrowed(kept, ~_is_stopword(words, "english", analyzer))
        if _is_auto(self.min_df):
            kept = _narrowed(kept, doc_freq >= np.searchsorted(_CORPUS_SIZES_BY_MIN_DF, n_docs, "right"))
        if _is_auto(self.binary):  # Where documents hold most of the terms, only their counts tell them apart.
            binary = bool(doc_freq[kept].sum() < _MAX_BINARY_DENSITY * n_docs * kept.sum())
        return Vocabulary(
            terms=index.stats.terms.vocabulary.filter(kept),
            words=words.filter(kept),
            analyzer=analyzer,
            fields=index.fields,
            is_binary=check_flag('binary, unless "auto",', binary),
        )


NO_FILTER = TermFilter(stopwords=None, min_df=1, max_df=1.0, binary=False)


def _is_auto(value: Any) -> bool:
    return isinstance(value, str) and value == "auto"


def _narrowed(kept: Array, passes: Array) -> Array:
    """A filter that the user did not ask for gives way if it would leave nothing."""
    narrowed = kept & passes
    return narrowed if narrowed.any() else kept


def _is_stopword(words: pa.LargeStringArray, stopwords: Any, analyzer: Analyzer) -> Array:
    """Whether each word is in the stop list, either as that was written or as the analyzer reads it.

    So a stem is a stop word if its commonest word is one. An n-gram never is.
    """
    listed = frozenset() if analyzer.ngrams else stop_list(stopwords)
    as_written = pc.is_in(words, pa.array(list(listed), words.type)).to_numpy(zero_copy_only=False)
    if not (analyzer.stems_accents or analyzer.fold_accents == "both"):
        return as_written | is_stopword(words, listed, analyzer)
    # These words have kept their accents.
    keep_accents = analyzer.exact_accents
    return as_written | is_stopword(folded(words, analyzer, keep_accents), listed, analyzer, keep_accents)


def _as_document_count(name: str, value: Any, n_docs: int) -> float:
    """A whole number is a number of documents, and a float is a share of them."""
    if isinstance(value, Integral):
        return check_integer(name, value, 0)
    return check_number(name, value, high=1) * n_docs


def _readable_words(index: Any, n_jobs: int | None) -> tuple[pa.LargeStringArray, Array]:
    """The word to show for each of an index's terms, and a mask of the terms that are no second form of a word."""
    analyzer = index.analyzer
    terms = index.stats.terms
    words = terms.vocabulary
    kept = np.ones(len(words), bool)
    if analyzer.fold_accents == "both" and not analyzer.pretokenized:
        words, kept = _commonest_accents(terms.vocabulary, terms.doc_freq, analyzer)
    if analyzer.stemmer and not analyzer.ngrams:
        surface_words, doc_freq = index.reader.surface_words(n_jobs)
        words, is_first_stem = _commonest_words(terms.vocabulary, surface_words, doc_freq, analyzer)
        kept &= is_first_stem
    return words, kept


def _commonest_accents(
    terms: pa.LargeStringArray, doc_freq: Array, analyzer: Analyzer
) -> tuple[pa.LargeStringArray, Array]:
    """For each of `terms`, the way to write it that has the most documents. Also a mask of the folded terms.

    A word with accents gave both itself and its folded form. So the folded form's other documents wrote it without.
    """
    folded_terms = folded(terms, analyzer)
    is_folded = np.array(pc.equal(folded_terms, terms))
    targets = StringTable(terms).find(folded_terms)
    accented = np.flatnonzero(~is_folded & (targets >= 0))
    n_unaccented = doc_freq - np.bincount(targets[accented], doc_freq[accented], len(terms))
    rivals = accented[doc_freq[accented] >= n_unaccented[targets[accented]]]
    rivals = rivals[np.argsort(-doc_freq[rivals], kind="stable")]
    replaced, firsts = np.unique(targets[rivals], return_index=True)
    places = np.arange(len(terms))
    places[replaced] = rivals[firsts]
    return terms.take(places), is_folded


def _commonest_words(
    terms: pa.LargeStringArray, words: pa.LargeStringArray, doc_freq: Array, analyzer: Analyzer
) -> tuple[pa.LargeStringArray, Array]:
    """For each of `terms`, the word with the most documents that stems to it, or else the term itself.

    Also a mask of the terms to keep. A word may have two stems, and a term that is only ever the second is dropped,
    since it would show that word twice.
    """
    words = words.take(np.argsort(-doc_freq, kind="stable"))
    first_stems, second_stems = stems_of(words, analyzer)
    places = pc.index_in(terms, first_stems)
    kept = pc.or_(places.is_valid(), pc.invert(pc.is_in(terms, second_stems)))
    return pc.coalesce(words.take(places), terms), np.array(kept)


# The saved form.


def model_to_save(params: dict[str, Any], state: TopicState) -> tuple[dict[str, Any], dict[str, Any]]:
    """The settings and the arrays of a saved folder."""
    has_lengths = state.doc_topic is not None and state.lengths is not None
    settings: dict[str, Any] = {
        "params": plain_params(params),
        "converged": state.converged,
        "checksum": state.checksum,
        "has_lengths": has_lengths,
        "background_share": state.background_share,
    }
    arrays: dict[str, Any] = {
        "components": state.components.ravel(),
        "topic_weights": state.topic_weights,
        "log_likelihood": state.history["log_likelihood"].to_numpy(),
        "beta": state.history["beta"].to_numpy(),
    }
    if state.doc_topic is not None:
        settings["ids"], arrays["ids"] = labels_to_save(state.ids)
        arrays["doc_topic"] = state.doc_topic.ravel()
    if state.background is not None:
        arrays["background"] = state.background
    if has_lengths:
        arrays["lengths"] = state.lengths
    if state.vocabulary is not None:
        settings["analyzer"] = analyzer_to_save(state.vocabulary.analyzer)
        settings["fields"] = state.vocabulary.fields
        settings["is_binary"] = state.vocabulary.is_binary
        arrays["terms"] = state.vocabulary.terms
        arrays["words"] = state.vocabulary.words
    if state.columns is not None:
        arrays["columns"] = state.columns
    if state.edits is not None:
        settings["edits"] = state.edits.steps
    return settings, arrays | _labelling_to_save(state)


def model_from_saved(saved: SavedFolder) -> tuple[dict[str, Any], TopicState]:
    """The parameters and the state of a saved model."""
    settings = saved.settings
    arrays = saved.arrays
    topic_weights = saved.numbers("topic_weights")
    n_topics = len(topic_weights)
    betas = arrays["beta"].to_pylist()
    state = TopicState(
        components=saved.numbers("components").reshape(n_topics, -1),
        topic_weights=topic_weights,
        beta=betas[-1],
        history=history_table(arrays["log_likelihood"].to_pylist(), betas),
        converged=settings["converged"],
        checksum=settings["checksum"],
    )
    if settings["background_share"]:
        share = check_number("background", settings["background_share"], high=MAX_BACKGROUND)
        background = saved.numbers("background").reshape(state.components.shape[1])
        state = state._replace(background=background, background_share=share)
    if "terms" in arrays:
        state = state._replace(vocabulary=_vocabulary_from_saved(saved, state.components.shape[1]))
    if "doc_topic" in arrays:
        ids = pd.Index(labels_from_saved(settings["ids"], arrays["ids"]))
        state = state._replace(ids=ids, doc_topic=saved.numbers("doc_topic").reshape(len(ids), n_topics))
        if settings["has_lengths"]:
            state = state._replace(lengths=saved.numbers("lengths").reshape(len(ids)))
    if "columns" in arrays:
        state = state._replace(columns=np.array(arrays["columns"].to_pylist(), object))
    return settings["params"], _with_saved_labelling(state, saved)


def _labelling_to_save(state: TopicState) -> dict[str, Any]:
    arrays = {"digests": state.digests, "sizes": state.sizes, "names": state.names}
    if state.occurrences is not None:
        arrays["occurrence_terms"] = state.occurrences.terms
        arrays["occurrence_indptr"] = state.occurrences.is_present.indptr
        arrays["occurrence_indices"] = state.occurrences.is_present.indices
    if state.edits is not None:
        arrays["fitted_components"] = state.edits.components.ravel()
        arrays["fitted_topic_weights"] = state.edits.topic_weights
    return {name: values for name, values in arrays.items() if values is not None}


def _with_saved_labelling(state: TopicState, saved: SavedFolder) -> TopicState:
    n_topics, n_terms = state.components.shape
    if "digests" in saved.arrays:
        state = state._replace(digests=saved.numbers("digests"))
    if "sizes" in saved.arrays:
        state = state._replace(sizes=saved.numbers("sizes").reshape(n_topics))
    if "names" in saved.arrays:
        state = state._replace(names=np.array(saved.arrays["names"].to_pylist(), object).reshape(n_topics))
    if "occurrence_terms" in saved.arrays:
        terms = saved.numbers("occurrence_terms")
        indices = saved.numbers("occurrence_indices")
        is_present = csr(Rows(saved.numbers("occurrence_indptr"), indices, np.ones(len(indices), bool)), len(terms))
        is_present.check_format()
        state = state._replace(occurrences=Occurrences(terms, is_present))
    if "fitted_components" in saved.arrays:
        weights = saved.numbers("fitted_topic_weights")
        components = saved.numbers("fitted_components").reshape(len(weights), n_terms)
        state = state._replace(edits=Edits(components, weights, saved.settings["edits"]))
    return state


def _vocabulary_from_saved(saved: SavedFolder, n_terms: int) -> Vocabulary:
    terms = saved.arrays["terms"]
    if len(terms) != n_terms:
        raise ValueError("the terms do not fit the components")
    words = saved.arrays["words"]
    analyzer = analyzer_from_saved(saved.settings["analyzer"], saved.path, words, terms)
    return Vocabulary(
        terms=terms,
        words=words,
        analyzer=analyzer,
        fields=saved.settings["fields"],
        is_binary=saved.settings["is_binary"],
    )


def plain_params(params: dict[str, Any]) -> dict[str, Any]:
    """A model's parameters as JSON values. A `random_state` that is not a number cannot be kept, and becomes None."""
    seed = params["random_state"] if isinstance(params["random_state"], Integral) else None
    params = params | {"dtype": check_float_dtype(params["dtype"]).name, "random_state": seed}
    return {name: _plain_value(value) for name, value in params.items()}


def _plain_value(value: Any) -> Any:
    value = as_pandas(value)
    if isinstance(value, Collection) and not isinstance(value, str):
        return sorted(value)
    return value.item() if isinstance(value, np.generic) else value
