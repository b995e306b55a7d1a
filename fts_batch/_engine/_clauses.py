"""Testing documents against a query's Boolean tree, which `_tree.py` describes. The tree changes no score.

Before a search, `pruning_hints` tells MaxScore which terms a hit must hold. Then `keep_matches` tests clauses against
the postings, for all of a tile's candidates at once. What the postings cannot decide is left to `verdict`, which reads
one document. Pairs use no postings, so `match_pairs` calls `verdict` for every clause.

The top of `_phrases.py` follows a phrase through all these stages.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fts_batch._arrays import Rows, SortedLists, expand_ranges, row_entries
from fts_batch._engine._fields import FieldTable, count_of_any
from fts_batch._engine._maxscore import Candidates, Tile, bounds_by_doc
from fts_batch._engine._phrases import Phrases, holds_phrase, new_phrase_costs, prefetch_signatures
from fts_batch._engine._postings import SIZE, START, PostingLists, is_dense, is_present
from fts_batch._engine._tree import (
    BY_DOCUMENT,
    BY_POSTINGS,
    CHECKS,
    END,
    FIELD,
    FIRST,
    IS_NEGATED,
    NEEDED,
    PARENT,
    PHRASE,
    TERMS,
    Tree,
)
from fts_batch._runtime import Array, kernel, routine, step

# The verdicts on a document: it lacks something that is required, passes all the clauses, or has something forbidden.
# Where several scorers each give a verdict, the largest counts.
LACKING, PASSES, FORBIDDEN = range(3)

_NO_FIELDS = FieldTable([])


class WordlessHits(NamedTuple):
    """The documents that queries such as ``brand:acer`` may return though they hold no word, and so score 0."""

    ranges: Rows  # For each query, ranges of `docs`. The indices are their starts, and the data their ends.
    docs: Array

    def of(self, queries: Array) -> tuple[Array, Array]:
        """Pairs of a position in `queries` and a document."""
        owners, entries = row_entries(self.ranges.indptr, queries)
        ranges, places = expand_ranges(self.ranges.indices[entries], self.ranges.data[entries])
        return owners[ranges], self.docs[places]

    def sizes(self, queries: Array) -> Array:
        owners, entries = row_entries(self.ranges.indptr, queries)
        return np.bincount(owners, self.ranges.data[entries] - self.ranges.indices[entries], len(queries)).astype(int)


class Clauses(NamedTuple):
    """The trees of a batch of queries, and what else testing them takes."""

    tree: Tree
    open_fields: Callable[[], FieldTable]  # It caches its result. A mapped index is read only if this is called.
    reads_fields: bool
    wordless: WordlessHits | None = None

    def for_kernels(self, queries: Array | slice, for_pairs: bool = False) -> Tree:
        fields = self.open_fields() if for_pairs or self.reads_fields else _NO_FIELDS
        return self.tree._replace(of_queries=self.tree.of_queries[queries], fields=fields.records)


class TreeScratch(NamedTuple):
    """A thread's counts of true children, for each level of a tree, and its costs for `holds_phrase`."""

    tallies: Array  # With a column for each document of a block.
    counts: Array
    costs: Array


def new_tree_scratch(tree: Tree | None, block_width: int = 0) -> TreeScratch:
    n_levels = 0 if tree is None else tree.height + 1
    return TreeScratch(
        tallies=np.empty((n_levels, block_width), np.uint32),
        counts=np.empty(n_levels, np.int64),
        costs=new_phrase_costs(tree and tree.phrases),
    )


# Testing a tile's candidates against the postings.


@step
def keep_matches(
    tree: Tree | None, query: int, lists: PostingLists, tile: Tile, candidates: Candidates, size: int, tallies: Array
) -> int:
    """Drop the candidates that the postings show to fail one of the query's clauses. Returns the new size."""
    if tree is None:
        return size
    root = tree.of_queries[query, 0]
    for clause in range(tree.nodes[root, FIRST], tree.nodes[root, END]):
        if size and tree.nodes[clause, CHECKS] & BY_POSTINGS:
            _tally(tree, clause, lists, tile, candidates, size, tallies)
            size = _keep_tallied(tallies[0], candidates, size)
    return size


@step
def _tally(
    tree: Tree, clause: int, lists: PostingLists, tile: Tile, candidates: Candidates, size: int, tallies: Array
) -> None:
    """Set ``tallies[0, doc]`` above 0 for each candidate that may meet the clause, by a depth-first walk."""
    nodes = tree.nodes
    docs = candidates.docs[:size]
    node = clause
    depth = 0
    _clear(tallies[0], docs)
    while True:
        while nodes[node, FIRST] < nodes[node, END]:
            depth += 1
            _clear(tallies[depth], docs)
            node = nodes[node, FIRST]

        terms = nodes[node, TERMS]
        if terms < 0 or not nodes[node, CHECKS] & BY_POSTINGS:
            if terms >= 0 or nodes[node, PHRASE] >= 0 or nodes[node, NEEDED] <= 0:
                _add_where_at_least(tallies[depth], 0, False, docs, tallies[depth])
        else:
            first, end = tree.term_sets.indptr[terms], tree.term_sets.indptr[terms + 1]
            is_one_wanted_term = end - first == 1 and not nodes[node, IS_NEGATED]
            held = tallies[depth if is_one_wanted_term else depth + 1]
            if not is_one_wanted_term:
                _clear(held, docs)
            for term in tree.plan_terms[first:end]:
                _count_term(lists, tile, term, candidates, size, held)
            if not is_one_wanted_term:
                _add_where_at_least(held, 1, nodes[node, IS_NEGATED] > 0, docs, tallies[depth])

        while node != clause and node + 1 == nodes[nodes[node, PARENT], END]:
            node = nodes[node, PARENT]
            depth -= 1
            _add_where_at_least(tallies[depth + 1], nodes[node, NEEDED], False, docs, tallies[depth])
        if node == clause:
            return
        node += 1


@routine
def _clear(counts: Array, docs: Array) -> None:
    for doc in docs:
        counts[doc] = 0


@routine
def _add_where_at_least(counts: Array, least: int, is_negated: bool, docs: Array, out: Array) -> None:
    for doc in docs:
        out[doc] += (counts[doc] >= least) != is_negated


@step
def _count_term(lists: PostingLists, tile: Tile, term: int, candidates: Candidates, size: int, counts: Array) -> None:
    """Add 1 for each candidate that holds the term, by the cheapest of three ways. Others' counts may change too."""
    start = tile.table[term, START]
    n_postings = tile.table[term, SIZE]
    if is_dense(n_postings, tile.width) and 8 * size > tile.stop - tile.start:
        row = lists.dense[start:]
        for doc in range(np.uint64(tile.start), np.uint64(tile.stop)):
            counts[doc] += is_present(row[doc])
    elif is_dense(n_postings, tile.width) or 8 * size < n_postings:
        row, row_start = bounds_by_doc(lists, tile, term, candidates, size)
        for doc in candidates.docs[:size]:
            counts[doc] += is_present(row[np.uint64(row_start + doc)])
    else:
        for doc in lists.docs[start : start + n_postings]:
            counts[doc] += 1


@routine
def _keep_tallied(counts: Array, candidates: Candidates, size: int) -> int:
    n_kept = 0
    for at in range(np.uint64(size)):
        doc = candidates.docs[at]
        upper_bound = candidates.upper_bounds[at]
        candidates.docs[np.uint64(n_kept)] = doc
        candidates.upper_bounds[np.uint64(n_kept)] = upper_bound
        n_kept += counts[doc] > 0
    return n_kept


# Testing one document.


def match_pairs(clauses: Clauses, queries: Array, docs: Array) -> Array:
    """The verdict on each pair: `LACKING`, `PASSES` or `FORBIDDEN`."""
    tree = clauses.for_kernels(slice(None), for_pairs=True)
    verdicts = np.empty(len(docs), np.int8)
    _match_pairs(
        tree, queries.astype(np.int64, copy=False), docs.astype(np.int64, copy=False), new_tree_scratch(tree), verdicts
    )
    return verdicts


@kernel
def _match_pairs(tree: Tree, queries: Array, docs: Array, scratch: TreeScratch, out: Array) -> None:
    """`queries`, `docs` and `out` have shape (n_pairs,)."""
    for pair in range(len(out)):
        out[pair] = verdict(tree, queries[pair], docs[pair], True, scratch)


@step
def verdict(tree: Tree, query: int, doc: int, tests_all: bool, scratch: TreeScratch) -> int:
    """`LACKING`, `PASSES` or `FORBIDDEN`. Unless it `tests_all`, it skips the clauses that the postings decide."""
    nodes = tree.nodes
    root = tree.of_queries[query, 0]
    result = PASSES
    for clause in range(nodes[root, FIRST], nodes[root, END]):
        can_change_result = nodes[clause, IS_NEGATED] or result == PASSES
        is_tested = tests_all or nodes[clause, CHECKS] & BY_DOCUMENT
        if is_tested and can_change_result and not _meets(tree, clause, doc, scratch):
            if nodes[clause, IS_NEGATED]:
                return FORBIDDEN
            result = LACKING
    return result


@routine
def _meets(tree: Tree, clause: int, doc: int, scratch: TreeScratch) -> bool:
    """A depth-first walk, which leaves a node as soon as its children so far decide it."""
    nodes = tree.nodes
    counts = scratch.counts
    node = clause
    depth = 0
    while True:
        while nodes[node, FIRST] < nodes[node, END]:
            depth += 1
            counts[depth] = 0
            node = nodes[node, FIRST]
        is_true = nodes[node, NEEDED] <= 0
        if nodes[node, TERMS] >= 0 or nodes[node, PHRASE] >= 0:
            is_true = _holds_leaf(tree, nodes[node], doc, scratch.costs) != nodes[node, IS_NEGATED]
        while node != clause:
            parent = nodes[node, PARENT]
            counts[depth] += is_true
            n_missing = nodes[parent, NEEDED] - counts[depth]
            if 0 < n_missing < nodes[parent, END] - node:
                break
            is_true = n_missing <= 0
            node = parent
            depth -= 1
        if node == clause:
            return is_true
        node += 1


@step
def _holds_leaf(tree: Tree, leaf: Array, doc: int, costs: Array) -> bool:
    for at in range(len(tree.searched_fields) if leaf[FIELD] < 0 else 1):
        field = tree.searched_fields[at] if leaf[FIELD] < 0 else leaf[FIELD]
        if leaf[TERMS] >= 0:
            terms = tree.term_sets.values[tree.term_sets.indptr[leaf[TERMS]] : tree.term_sets.indptr[leaf[TERMS] + 1]]
            if count_of_any(tree.fields[field], doc, terms, None) > 0:
                return True
        elif _holds_phrase_in(tree.phrases, leaf[PHRASE], field, doc, costs):
            return True
    return False


@step
def _holds_phrase_in(phrases: Phrases | None, phrase: int, field: int, doc: int, costs: Array) -> bool:
    if phrases is not None:  # numba drops this branch from a search without phrases.
        return phrases.sizes[phrase] == 0 or holds_phrase(phrases, phrase, field * phrases.text.n_docs + doc, costs)
    return False


@step
def prefetch_phrases(tree: Tree, query: int, doc: int) -> None:
    """Start loading the signatures that `verdict` will read for the clauses that are phrases."""
    root = tree.of_queries[query, 0]
    for clause in range(tree.nodes[root, FIRST], tree.nodes[root, END]):
        prefetch_signatures(tree.phrases, tree.nodes[clause, PHRASE], tree.searched_fields, doc)


# What the tree tells MaxScore before a search.


def pruning_hints(vectors: Rows, tree: Tree | None, n_terms: int) -> tuple[Array, Array, Tree | None, Array]:
    """What the trees imply for the query vectors, whose terms are in order of rising document frequency.

    Returns
    -------
    max_essential
        For each query, a number n such that every hit holds one of the vector's first n terms.
    is_required
        For each entry of the vectors, whether every hit holds its term.
    tree
        With just these queries' nodes, and without the checks of postings that `is_required` makes needless.
    entries
        Those of the tree's `term_sets` whose postings the remaining checks read.
    """
    max_essential = np.diff(vectors.indptr)
    is_required = np.zeros(len(vectors.indices), bool)
    if tree is None:
        return max_essential, is_required, None, np.empty(0, np.int64)

    tree = _own_nodes(tree)
    nodes = tree.nodes
    terms = Rows(vectors.indptr.astype(np.int64), vectors.indices.astype(np.int32), np.empty(0))
    essential = np.empty(len(max_essential), np.int64)
    places = np.zeros(n_terms, np.int64)
    _find_hints(
        terms, tree.of_queries, tree.term_sets, places, np.empty(len(nodes), int), nodes, essential, is_required
    )
    read_sets = nodes[(nodes[:, TERMS] >= 0) & (nodes[:, CHECKS] & BY_POSTINGS > 0), TERMS]
    return essential.astype(max_essential.dtype), is_required, tree, row_entries(tree.term_sets.indptr, read_sets)[1]


def _own_nodes(tree: Tree) -> Tree:
    """The tree with a copy of just its queries' nodes."""
    roots, ends = tree.of_queries.T
    queries, old_numbers = expand_ranges(roots, ends)
    shifts = np.cumsum(ends - roots) - ends
    nodes = tree.nodes[old_numbers]
    for column in (FIRST, END, PARENT):
        nodes[:, column] += shifts[queries]
    return tree._replace(of_queries=tree.of_queries + shifts[:, None], nodes=nodes)


@kernel
def _find_hints(
    vectors: Rows,
    of_queries: Array,
    term_sets: SortedLists,
    scratch_places: Array,
    scratch_prefixes: Array,
    out_nodes: Array,
    out_essential: Array,
    out_required: Array,
) -> None:
    """A node's prefix is a number n such that a document that meets the node holds one of the vector's first n terms.

    `scratch_places` has a zero for each term of the index, before and after. Meanwhile it has their places, from 1.
    """
    nodes = out_nodes
    for query in range(len(of_queries)):
        root = of_queries[query, 0]
        first_entry = vectors.indptr[query]
        terms = vectors.indices[first_entry : vectors.indptr[query + 1]]
        is_required = out_required[first_entry:]
        for at in range(len(terms)):
            scratch_places[terms[at]] = at + 1
        for node in range(of_queries[query, 1] - 1, root - 1, -1):
            scratch_prefixes[node] = _prefix_of(nodes[node], term_sets, scratch_places, scratch_prefixes, len(terms))
        n_essential = scratch_prefixes[root]
        out_essential[query] = n_essential

        for clause in range(nodes[root, FIRST], nodes[root, END]):
            place = _place_of_only_term(nodes[clause], term_sets, scratch_places)
            if place:
                is_required[place - 1] = True
        # MaxScore looks a required term up in each candidate, unless it is essential. A first term's postings are the
        # only source of candidates if the next term is required too, or there is none.
        for clause in range(nodes[root, FIRST], nodes[root, END]):
            place = _place_of_only_term(nodes[clause], term_sets, scratch_places)
            if place > n_essential or (place == 1 and (len(terms) == 1 or is_required[1])):
                nodes[clause, CHECKS] &= ~BY_POSTINGS
        for term in terms:
            scratch_places[term] = 0


@step
def _prefix_of(node: Array, term_sets: SortedLists, places: Array, prefixes: Array, n_terms: int) -> int:
    """The whole vector is always safe, since a hit holds one of its terms."""
    if node[TERMS] >= 0 or node[PHRASE] >= 0:
        if node[IS_NEGATED] or not node[CHECKS] & BY_POSTINGS:
            return n_terms
        prefix = 0
        for term in term_sets.values[term_sets.indptr[node[TERMS]] : term_sets.indptr[node[TERMS] + 1]]:
            prefix = max(prefix, places[term] if places[term] else n_terms)
        return prefix
    # A document that may fail m children meets one of any m + 1. Bisection finds the shortest prefix that so many have.
    n_wanted = node[END] - node[FIRST] - node[NEEDED] + 1
    low = 0
    high = n_terms
    while low < high:
        middle = (low + high) >> 1
        n_within = 0
        for child in range(node[FIRST], node[END]):
            n_within += prefixes[child] <= middle
        if n_within >= n_wanted:
            high = middle
        else:
            low = middle + 1
    return low


@step
def _place_of_only_term(clause: Array, term_sets: SortedLists, places: Array) -> int:
    """If the clause requires just one term, that term's place in the vector. Otherwise 0."""
    terms = clause[TERMS]
    if terms < 0 or clause[IS_NEGATED] or not clause[CHECKS] & BY_POSTINGS:
        return 0
    first = term_sets.indptr[terms]
    return places[term_sets.values[first]] if term_sets.indptr[terms + 1] == first + 1 else 0
