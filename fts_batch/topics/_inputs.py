"""What a user passes as `X`, as checked counts."""

from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.base import BaseEstimator
from sklearn.utils.validation import validate_data

from fts_batch._arrays import checked_counts
from fts_batch.index import Index
from fts_batch.topics._counts import Counts, IndexCounts
from fts_batch.topics._documents import require_room
from fts_batch.topics._local import LocalCorpus
from fts_batch.topics._settings import FitSettings
from fts_batch.topics._vocabulary import Vocabulary

# Within this range, no ratio in the kernels overflows a float32 or sinks under their floor.
_WEIGHT_RANGE = (1e-6, 2.0**31)
# Reading an index again in each pass takes time, so up to this many whole counts are copied instead.
_MOST_COPIED = 1 << 24


def corpus_to_fit(X: Any, settings: FitSettings, blank: BaseEstimator) -> LocalCorpus:
    """scikit-learn's checks write to an estimator. They get a `blank` one, so that a failed fit changes no model."""
    if isinstance(X, Index):
        require_room((len(X), 0), 0, settings.n_topics, settings.dtype)
        vocabulary = settings.term_filter.vocabulary(X, settings.n_jobs)
        return LocalCorpus(_index_counts(X, vocabulary, settings.n_jobs), X.ids, settings, vocabulary=vocabulary)
    if _is_text(X):
        raise TypeError("fit takes an Index or a matrix of counts, not text. Use fts.Index.build(docs, fields).")
    if settings.term_filter != (None, 1, 1.0):
        raise ValueError("stopwords, min_df and max_df apply to an Index. For a matrix, set them where it is made.")
    counts = _matrix(X, blank, reset=True)
    ids = X.index if isinstance(X, pd.DataFrame) else pd.RangeIndex(counts.shape[0])
    return LocalCorpus(counts, ids, settings, columns=getattr(blank, "feature_names_in_", None))


def counts_for(model: BaseEstimator, X: Any) -> tuple[sparse.csr_array, pd.Index | None]:
    """The counts of a fitted model's terms, and the rows' labels unless `X` is a matrix."""
    if (vocabulary := model.state_.vocabulary) is not None and _is_text(X):
        return vocabulary.read(X, model.n_jobs)
    if hasattr(X, "n_shards"):
        raise TypeError("X cannot be a sharded index. Pass a sample of its documents as a pandas DataFrame.")
    if isinstance(X, Index | str):
        raise TypeError("This model was fitted on a matrix, so it knows no terms. Pass a matrix of its width.")
    return _matrix(X, model, reset=False), None


def _index_counts(index: Index, vocabulary: Vocabulary, n_jobs: int | None) -> Counts:
    fields = index.reader.counts.values()
    if sum(field.nnz for field in fields) <= _MOST_COPIED or any(field.dtype.kind == "f" for field in fields):
        return _in_range(vocabulary.counts_in(index))
    return IndexCounts(index.reader, vocabulary.numbers_in(index), len(vocabulary.terms), n_jobs)


def _matrix(X: Any, model: BaseEstimator, reset: bool) -> sparse.csr_array:
    X = checked_counts(X, "X") if sparse.issparse(X) else X
    X = validate_data(model, X, accept_sparse=True, ensure_non_negative=True, reset=reset)
    return _in_range(X if sparse.issparse(X) else checked_counts(X, "X"))


def _in_range(counts: sparse.csr_array) -> sparse.csr_array:
    low, high = _WEIGHT_RANGE
    if counts.nnz and not low <= counts.data.max() <= high:
        raise ValueError(f"X's largest weight is {counts.data.max():g}; it must be from {low:g} to {high:g}. Scale X.")
    return counts


def _is_text(X: Any) -> bool:
    """Whether `X` is an Index or text, and not a matrix of numbers."""
    if isinstance(X, pd.DataFrame):
        return not all(map(pd.api.types.is_numeric_dtype, X.dtypes))
    if isinstance(X, list | tuple):
        first = next((cell for cell in X if not isinstance(cell, list | tuple) or cell), None)
        first = first[0] if isinstance(first, list | tuple) else first
        return isinstance(first, str) or (pd.api.types.is_scalar(first) and pd.isna(first))
    if isinstance(X, np.ndarray):
        return X.ndim == 1 and X.dtype.kind in "OUT"
    return isinstance(X, Index | str | pd.Series | pd.Index | pd.api.extensions.ExtensionArray)
