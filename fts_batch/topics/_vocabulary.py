"""The terms that a model keeps from an index, and how other text is matched to them."""

from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse

from fts_batch._arrays import StringTable, csr, keep_columns
from fts_batch._queries import QueryTerms
from fts_batch._runtime import Array, number, whole_number
from fts_batch._tables import column
from fts_batch.index import Index
from fts_batch.text import Analyzer, folded, is_stopword, stems_of, stop_list


class Vocabulary(NamedTuple):
    """Sorted `terms`, the real word to show for each, and how text becomes them."""

    terms: pa.LargeStringArray
    words: pa.LargeStringArray
    analyzer: Analyzer
    fields: list[str]

    def counts_in(self, index: Index) -> sparse.csr_array:
        """The index's counts of these terms, of shape (n_docs, n_terms)."""
        for option in ("stemmer", "ngrams"):
            if (fitted := getattr(self.analyzer, option)) != (other := getattr(index.analyzer, option)):
                raise ValueError(
                    f"The model's terms come from {option}={fitted!r}, but the index's from "
                    f"{option}={other!r}, so many will not match. Pass the text instead."
                )
        return keep_columns(index.counts(), self.numbers_in(index), len(self.terms))

    def numbers_in(self, index: Index) -> Array:
        """For each of the index's terms, its place among these, or -1."""
        return StringTable(self.terms).find(index.reader.vocabulary)

    def counts_of_queries(self, batch: QueryTerms) -> sparse.csr_array:
        """The variants of a prefix or a fuzzy word share its count."""
        numbers, shares = StringTable(self.terms).find(batch.terms), batch.counts.data
        if batch.term_groups is not None:
            shares = (shares / np.diff(batch.term_groups.indptr))[batch.term_groups.data]
        return keep_columns(csr(batch.spread(shares), len(numbers)), numbers, len(self.terms)).sorted_indices()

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
        numbered = texts.reset_index(drop=True).rename_axis("document")
        index = Index.build(numbered, fields, analyzer=self.analyzer, n_jobs=n_jobs, progress=False)
        return self.counts_in(index), texts.index


class TermFilter(NamedTuple):
    stopwords: Any
    min_df: Any
    max_df: Any

    def vocabulary(self, index: Any, n_jobs: int | None) -> Vocabulary:
        """The terms of an index, whole or in shards, that pass. A stem is a stop word if its commonest word is one."""
        n_docs, terms, analyzer = index.stats.n_docs, index.stats.terms, index.analyzer
        shown, kept = terms.vocabulary, np.ones(len(terms.vocabulary), bool)
        if analyzer.stemmer and not analyzer.ngrams:
            words, doc_freq = index.reader.real_words(n_jobs)
            shown, kept = _commonest_words(shown, words, doc_freq, analyzer)
        if not analyzer.ngrams:
            stopwords = stop_list(self.stopwords)
            kept &= ~pc.is_in(shown, pa.array(list(stopwords), shown.type)).to_numpy(zero_copy_only=False)
            kept &= ~is_stopword(folded(shown, analyzer) if analyzer.stems_accents else shown, stopwords, analyzer)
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
    terms: pa.LargeStringArray, words: pa.LargeStringArray, doc_freq: Array, analyzer: Analyzer
) -> tuple[pa.LargeStringArray, Array]:
    """For each of `terms`, the word with the most documents that stems to it, or else the term itself.

    Also which terms are more than a word's second stem, which would show that word twice.
    """
    words = words.take(np.argsort(-doc_freq, kind="stable"))
    firsts, seconds = stems_of(words, analyzer)
    places = pc.index_in(terms, firsts)
    kept = pc.or_(places.is_valid(), pc.invert(pc.is_in(terms, seconds)))
    return pc.coalesce(words.take(places), terms), np.array(kept)
