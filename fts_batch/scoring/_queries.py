"""Queries as sparse vectors over an index's terms."""

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from fts_batch._columns import Texts
from fts_batch._jit import Array
from fts_batch._spans import offsets_of
from fts_batch._sparse import Rows, row_numbers, stack
from fts_batch.index import Index
from fts_batch.text._counting import count_terms, count_words, discount_pieces, merge_bags
from fts_batch.text._lexicon import Lexicon, analyse_words


class QueryWords(NamedTuple):
    """Each query's distinct words, ``words[indptr[i]:indptr[i + 1]]``, and their terms (-1 if not indexed)."""

    indptr: Array
    words: Array
    lexicon: Lexicon


class AnalysedQueries:
    """A batch of queries, analysed for one index.

    `vectors` holds how often each indexed term stands in each query, with the rarest term first and ties in
    vocabulary order. Every kernel adds terms in that order, which depends only on the corpus's statistics.
    So a pair has one score, to the last bit, and a search meets the terms that it can skip last.
    """

    def __init__(
        self, texts: Texts, name: str, index: Index, piece_weight: float, dtype: np.dtype[Any], n_jobs: int | None
    ) -> None:
        words, (blocks,) = merge_bags([count_words(texts, name, index.analyzer, n_jobs)])
        self._bags = stack(blocks, len(words))
        self._lexicon, vocabulary = analyse_words(words, index.analyzer)
        self._indexed = index._term_table.find(vocabulary)
        order = np.argsort(index.stats._doc_freq_of(vocabulary), kind="stable")
        known = self._lexicon.where(self._indexed[self._lexicon.terms] >= 0)
        known = known.renumbered(np.argsort(order))
        counts, _ = count_terms(blocks, known, len(vocabulary), n_jobs)
        counts = discount_pieces(counts, self._bags, known, piece_weight, n_jobs)
        terms = self._indexed[order].astype(np.int32)[counts.indices]
        self.vectors = Rows(counts.indptr.astype(np.int64), terms, counts.data.astype(dtype))

    @cached_property
    def words(self) -> QueryWords:
        """The words that `min_match` and coverage count: no stop words, and one for all that share a term."""
        lexicon, bags = self._lexicon, self._bags
        has_terms = np.diff(lexicon.indptr)[bags.indices] > 0
        queries, words = row_numbers(bags.indptr)[has_terms], bags.indices[has_terms]
        _, firsts = np.unique(queries * len(self._indexed) + lexicon.terms[lexicon.indptr[words]], return_index=True)
        indptr = offsets_of(np.bincount(queries[firsts], minlength=bags.shape[0]))
        return QueryWords(indptr, words[firsts].astype(np.int32), lexicon.renumbered(self._indexed))
