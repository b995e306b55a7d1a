"""The terms that a model keeps from an index, and how other text is matched to them."""

import warnings
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import Stemmer
from scipy import sparse

from fts_batch._arrays import StringTable, csr, keep_columns
from fts_batch._engine import QueryBatch
from fts_batch._runtime import Array, number, whole_number
from fts_batch._tables import column
from fts_batch.index import Index
from fts_batch.text import Analyzer, fold, stop_list


class Vocabulary(NamedTuple):
    """Sorted `terms`, the real word to show for each, and how text becomes them."""

    terms: pa.LargeStringArray
    words: pa.LargeStringArray
    analyzer: Analyzer
    fields: list[str]

    def counts_in(self, index: Index) -> sparse.csr_array:
        """The index's counts of these terms, of shape (n_docs, n_terms)."""
        if index.analyzer.stemmer != self.analyzer.stemmer:
            warnings.warn(
                f"The model's terms come from stemmer={self.analyzer.stemmer!r}, but the index's from "
                f"stemmer={index.analyzer.stemmer!r}, so many will not match. Pass the text instead.",
                stacklevel=2,
            )
        numbers = StringTable(self.terms).find(index.reader.vocabulary)
        return keep_columns(index.counts(), numbers, len(self.terms))

    def counts_of_queries(self, batch: QueryBatch) -> sparse.csr_array:
        numbers = StringTable(self.terms).find(batch.terms)
        return keep_columns(csr(batch.counts, len(numbers)), numbers, len(self.terms)).sorted_indices()

    def read(self, texts: Any, n_jobs: int | None) -> tuple[sparse.csr_array, pd.Index]:
        """The counts and row labels of an Index, a frame with the fields, a Series, a list or a string."""
        if isinstance(texts, Index):
            return self.counts_in(texts), texts.ids
        fields = self.fields
        if not isinstance(texts, pd.DataFrame):
            values = [texts] if isinstance(texts, str) else texts
            texts, fields = pd.Series(values, dtype=getattr(values, "dtype", object)).to_frame("text"), ["text"]
        for field in fields:
            column(texts, field, "X", None)
        index = Index.build(texts.reset_index(drop=True), fields, analyzer=self.analyzer, n_jobs=n_jobs, progress=False)
        return self.counts_in(index), texts.index


class TermFilter(NamedTuple):
    stopwords: Any
    min_df: Any
    max_df: Any

    def vocabulary(self, index: Any, n_jobs: int | None) -> Vocabulary:
        """The terms of an index, whole or in shards, that pass. A stem is a stop word if its commonest word is one."""
        n_docs, terms, analyzer = index.stats.n_docs, index.stats.terms, index.analyzer
        words, doc_freq = index.reader.real_words(n_jobs)
        shown = _commonest_words(terms.vocabulary, words, doc_freq, analyzer.stemmer)
        stopwords = stop_list(self.stopwords)
        stopwords |= {fold(word, analyzer.fold_accents) for word in stopwords}
        kept = ~pc.is_in(shown, pa.array(list(stopwords), shown.type)).to_numpy(zero_copy_only=False)
        kept &= terms.doc_freq >= _documents("min_df", self.min_df, n_docs)
        kept &= terms.doc_freq <= _documents("max_df", self.max_df, n_docs)
        if len(kept) and not kept.any():
            raise ValueError(
                f"No term is left after stopwords, min_df={self.min_df} and max_df={self.max_df}, "
                f"among {n_docs:,} documents. Loosen them."
            )
        return Vocabulary(terms.vocabulary.filter(kept), shown.filter(kept), analyzer, index.fields)


def _documents(name: str, value: Any, n_docs: int) -> float:
    """A whole number is a number of documents, and a float is a share of them."""
    return whole_number(name, value, 0) if isinstance(value, Integral) else number(name, value, high=1) * n_docs


def _commonest_words(
    terms: pa.LargeStringArray, words: pa.LargeStringArray, doc_freq: Array, stemmer: str | None
) -> pa.LargeStringArray:
    """For each of `terms`, the word with the most documents that stems to it, or else the term itself."""
    if stemmer is None:
        return terms
    ascending = words.take(np.argsort(-doc_freq, kind="stable")[::-1]).to_pylist()
    word_of = dict(zip(Stemmer.Stemmer(stemmer, 0).stemWords(ascending), ascending, strict=True))
    return pa.array([word_of.get(term, term) for term in terms.to_pylist()], terms.type)
