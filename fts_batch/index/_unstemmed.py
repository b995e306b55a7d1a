"""An index's real words: its terms as they were before stemming."""

from dataclasses import replace

import numpy as np
import pyarrow as pa
import Stemmer

from fts_batch._jit import Array
from fts_batch._sparse import column_sizes
from fts_batch.index._contents import summed
from fts_batch.index._index import Index
from fts_batch.text._counting import count_terms
from fts_batch.text._lexicon import analyse_words


def real_words(index: Index, n_jobs: int | None) -> tuple[pa.LargeStringArray, Array]:
    """The sorted, unstemmed vocabulary, and each word's number of documents."""
    terms, words = index._contents.terms, index._contents.words
    if words is None or index.analyzer.stemmer is None:
        return terms.vocabulary, column_sizes(index.counts().indices, len(terms.vocabulary))
    lexicon, vocabulary = analyse_words(words.vocabulary, replace(index.analyzer, stemmer=None))
    counts, _ = count_terms(summed(words.fields.values()), lexicon, len(vocabulary), n_jobs)
    return vocabulary, column_sizes(counts.indices, len(vocabulary))


def commonest_words(
    terms: pa.LargeStringArray, words: pa.LargeStringArray, doc_freq: Array, stemmer: str | None
) -> pa.LargeStringArray:
    """For each of `terms`, the word with the most documents that stems to it, or else the term itself."""
    if stemmer is None:
        return terms
    ascending = words.take(np.argsort(-doc_freq, kind="stable")[::-1]).to_pylist()
    word_of = dict(zip(Stemmer.Stemmer(stemmer, 0).stemWords(ascending), ascending, strict=True))
    return pa.array([word_of.get(term, term) for term in terms.to_pylist()], terms.type)
