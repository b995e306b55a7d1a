"""Queries as counts of terms in the one order in which every kernel adds them.

That order is rarest first, with ties in vocabulary order. It depends only on the corpus's statistics, so a pair
has one score to the last bit, in any batch and on any shard. It also lets a search meet last the terms that it
can skip.
"""

from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
from scipy import sparse

from fts_batch._arrays import (
    Rows,
    csr,
    intern,
    keep_columns,
    offsets_of,
    pair_keys,
    row_numbers,
    rows_of,
    spans_of,
    widened,
)
from fts_batch._engine import QueryWords
from fts_batch._runtime import Array
from fts_batch._tables import WEIGHTED_TERMS, Texts
from fts_batch.index import IndexReader
from fts_batch.text import (
    Analyzer,
    Lexicon,
    Run,
    analyse_words,
    count_terms,
    discount_pieces,
    merge_words,
    plain_lexicon,
    read_words,
    sort_vocabulary,
)


class QueryTerms:
    """Queries that are analysed for one index.

    Attributes
    ----------
    terms : Arrow strings
        All the batch's terms, indexed or not, in the order of summation.
    in_corpus : array
        Their places in the vocabulary of the corpus's statistics, or -1.
    counts : Rows
        Queries x `terms`, with sorted rows.
    """

    def __init__(
        self,
        queries: Texts,
        name: Any,
        reader: IndexReader,
        piece_weight: float = 1,
        n_jobs: int | None = 1,
        analyzer: Analyzer | None = None,
    ) -> None:
        reader.prepare(n_jobs)
        analyzer = analyzer or reader.analyzer
        if is_listed := queries.type == WEIGHTED_TERMS:
            bags, lexicon, vocabulary = _listed(queries)
            self._runs = [Run(bags.indptr, bags.indices, np.arange(bags.shape[1]))]
        else:
            words, (self._runs,) = merge_words([read_words(queries, name, analyzer, n_jobs)])
            lexicon, vocabulary = analyse_words(words, analyzer)

        corpus = reader.stats.terms
        numbers = corpus.table.find(vocabulary)
        rarest_first = np.argsort(corpus.of(numbers, corpus.doc_freq), kind="stable")
        self.terms, self._lexicon = vocabulary.take(rarest_first), lexicon.renumbered(np.argsort(rarest_first))
        self.in_corpus = numbers[rarest_first]
        is_whole = reader.term_table is corpus.table
        self._columns = (self.in_corpus if is_whole else reader.term_table.find(self.terms)).astype(np.int32)

        if is_listed:
            counts = keep_columns(bags, self._lexicon.terms, len(self.terms)).sorted_indices()
        else:
            counts = widened(count_terms(self._runs, self._lexicon, len(self.terms), n_jobs)[0])
            if piece_weight != 1:
                counts = discount_pieces(counts, self._runs, self._lexicon.pieces, piece_weight, n_jobs)
        self.counts = rows_of(counts)

    def __len__(self) -> int:
        return len(self.counts.indptr) - 1

    def indexed(self, weights: Array) -> Rows:
        """`weights`, one for each entry of `counts`, over the index's own terms. Each row keeps its order."""
        columns = self._columns[self.counts.indices]
        kept = (columns >= 0) & (weights > 0)
        return Rows(offsets_of(kept)[self.counts.indptr], columns[kept], weights[kept])

    @cached_property
    def words(self) -> QueryWords:
        """The words that `min_match` and coverage count: no stop words, and one for all that share a term."""
        lexicon, sizes = self._lexicon, np.concatenate([np.diff(run.indptr) for run in self._runs])
        words = np.concatenate([run.numbers[run.codes] for run in self._runs])
        has_terms = np.diff(lexicon.indptr)[words] > 0
        queries, words = row_numbers(offsets_of(sizes))[has_terms], words[has_terms]
        _, firsts = np.unique(pair_keys(queries, lexicon.identities[words]), return_index=True)
        indptr = offsets_of(np.bincount(queries[firsts], minlength=len(self)))
        return QueryWords(indptr, words[firsts].astype(np.int32), lexicon.renumbered(self._columns))


def _listed(queries: pa.LargeListArray) -> tuple[sparse.csr_array, Lexicon, pa.LargeStringArray]:
    """Weighted terms as words that are each their own term, with the sorted vocabulary of those terms."""
    terms, weights = queries.flatten().flatten()
    codes, words = intern(spans_of(terms))
    indptr = offsets_of(np.diff(queries.offsets))
    bags = csr(Rows(indptr, codes, weights.to_numpy().copy()), len(words))
    bags.sum_duplicates()
    bags.eliminate_zeros()
    numbers, vocabulary = sort_vocabulary(words)
    return bags, plain_lexicon(len(words)).renumbered(numbers), vocabulary
