"""Synonyms that are merged in the index, as in one that was saved before format 4.

Groups that share a member are joined, and all their members give one term, in documents and queries alike. The text is
gone, so such an index cannot be unmerged. It goes on analysing in this way, so that its updates match it.
"""

import functools
from itertools import chain

import numpy as np
import pyarrow as pa
from scipy import sparse

from fts_batch._arrays import StringTable, gather_strings, offsets_of, row_numbers
from fts_batch._runtime import Array, lazy_import
from fts_batch.text._options import AnalyzerOptions
from fts_batch.text._synonyms import Synonyms
from fts_batch.text._token_filters import base_forms, folded, is_multiword, join_words
from fts_batch.text._tokenizer import find_words


class MergedGroups:
    """`members` has each member's words as written, and `single_words` has the members of one word, folded."""

    def __init__(self, synonyms: Synonyms, analyzer: AnalyzerOptions) -> None:
        spans, indptr = find_words(pa.array(list(chain.from_iterable(synonyms)), pa.large_string()), analyzer)
        words = gather_strings(spans)
        n_words = np.diff(indptr)
        self.members = pa.LargeListArray.from_arrays(indptr, words)
        self.single_words = folded(words.take(indptr[:-1][n_words == 1]), analyzer, analyzer.stems_accents)

        group_sizes = np.fromiter(map(len, synonyms), np.int64, len(synonyms))
        groups = row_numbers(offsets_of(group_sizes))[n_words > 0]
        distinct = join_words(indptr, base_forms(words, analyzer)).filter(n_words > 0).dictionary_encode()
        self._terms = distinct.dictionary
        self._table = StringTable(self._terms)
        self._representatives = _representatives(self._terms, distinct.indices.to_numpy(), groups)

    def conflate(self, terms: pa.LargeStringArray) -> pa.LargeStringArray:
        """`terms`, with each member's replaced by its group's."""
        members = self._table.find(terms)
        group_terms = len(terms) + np.append(self._representatives, 0)[members]
        return pa.concat_arrays([terms, self._terms]).take(np.where(members < 0, np.arange(len(terms)), group_terms))


def merged_groups_of(analyzer: AnalyzerOptions) -> MergedGroups:
    """Analyzers that differ only in options that the groups do not read share them."""
    return _merged_groups(
        analyzer.merged_synonyms, analyzer.connectors, analyzer.stemmer, bool(analyzer.fold_accents), analyzer.rules
    )


@functools.lru_cache(maxsize=8)
def _merged_groups(
    synonyms: Synonyms, connectors: str, stemmer: str | None, fold_accents: bool, rules: int
) -> MergedGroups:
    options = AnalyzerOptions(connectors=connectors, stemmer=stemmer, fold_accents=fold_accents, rules=rules)
    return MergedGroups(synonyms, options)


def _representatives(members: pa.LargeStringArray, codes: Array, groups: Array) -> Array:
    """For each of the distinct `members`, the member that is the term of its joined group.

    That is the group's first member of one word, if it has any. Member ``codes[i]`` is listed in group ``groups[i]``.
    """
    connected_components = lazy_import("scipy.sparse.csgraph").connected_components

    first_in_group = codes[np.searchsorted(groups, groups)]
    graph = sparse.coo_array((np.ones(len(codes)), (codes, first_in_group)), shape=(len(members), len(members)))
    _, components = connected_components(graph, directed=False)
    order = np.lexsort((is_multiword(members), components))
    return order[np.searchsorted(components[order], components)]
