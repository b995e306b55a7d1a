"""The Boolean tree that a query's hits must satisfy, for ``min_match``, operators and phrases alike.

An inner node needs a given number of its children: all for AND, one for OR, and any number for ``min_match``. A leaf
asks for any of a set of terms, or for a phrase, perhaps in one field. `TreeBuilder` takes nodes in any order, and lays
them out for the kernels of `_clauses.py`:

- Negation is pushed down to the leaves by De Morgan's laws. A leaf that cannot be tested yet can then be taken as true.
- The root needs all its children, which are the query's *clauses*. Each is tested by the cheapest means that decide it.
"""

from typing import Any, NamedTuple

import numpy as np

from fts_batch._arrays import SortedLists, offsets_of
from fts_batch._engine._phrases import Phrases
from fts_batch._runtime import Array

# The columns of `Tree.nodes`. A node needs `NEEDED` of its children, which are ``FIRST:END``.
FIRST, END, NEEDED, PARENT = range(4)
# A leaf has a row of `Tree.term_sets` or a phrase, and the other is -1. So is the field, if any will do.
TERMS, PHRASE, FIELD = range(4, 7)
# Whether the node stands under an odd number of NOTs, and what a search reads to test it.
IS_NEGATED, CHECKS = range(7, 9)

# The bits of `CHECKS`, for leaves and clauses. Postings know neither fields nor order, so they may only rule out.
BY_POSTINGS = 1
BY_DOCUMENT = 2
# As a node's number of needed children.
ALL = -1
# A set of more terms than this, such as a short prefix's, is quicker to find in a document than in the postings.
_MANY_TERMS = 256


class Tree(NamedTuple):
    """The trees of a batch of queries. A query's nodes are together, and each comes before its children."""

    of_queries: Array  # (n_queries, 2): each query's root, and the end of its nodes.
    nodes: Array
    height: int
    term_sets: SortedLists
    plan_terms: Array  # For each value of `term_sets` whose postings are read, its position in `Plan.terms`.
    fields: Array  # The records of a `FieldTable`, or none if no leaf is tested in a document's fields.
    searched_fields: Array  # The fields that the postings are made of, which are those of a leaf that names none.
    phrases: Phrases | None

    @property
    def reads_fields(self) -> bool:
        """Whether a search tests any set of terms in a document."""
        return bool(((self.nodes[:, TERMS] >= 0) & (self.nodes[:, CHECKS] & BY_DOCUMENT > 0)).any())


class TreeBuilder:
    """Node q is the root of query q. Any argument may be one value for all the nodes that are added."""

    def __init__(self, n_queries: int) -> None:
        self._n_queries = n_queries
        self._parts: list[Array] = []
        self.size = 0
        self.add(np.full(n_queries, -1))

    def add(
        self,
        parents: Array,
        needed: Any = ALL,
        *,
        is_negated: Any = False,
        terms: Any = -1,
        phrases: Any = -1,
        fields: Any = -1,
    ) -> Array:
        """Add a node under each of `parents`, and return the new nodes' numbers."""
        part = np.zeros((CHECKS + 1, len(parents)), np.int32)
        part[PARENT] = parents
        part[NEEDED] = needed
        part[IS_NEGATED] = is_negated
        part[TERMS] = terms
        part[PHRASE] = phrases
        part[FIELD] = fields
        self._parts.append(part)
        self.size += len(parents)
        return np.arange(self.size - len(parents), self.size)

    def finish(self, term_sets: SortedLists, searched_fields: Array, phrases: Phrases | None) -> Tree:
        columns = np.concatenate(self._parts, axis=1)
        levels = _levels(columns[PARENT])
        _push_negation_down(columns, levels)
        is_kept = _dissolve_needless_nodes(columns, levels)

        # Sorting by parent puts siblings together, and a parent's depth keeps it before its children.
        parents = columns[PARENT]
        queries = np.arange(self.size)
        depths = np.zeros(self.size, np.int64)
        for level in levels[1:]:
            queries[level] = queries[parents[level]]
            depths[level] = depths[parents[level]] + 1
        kept = np.flatnonzero(is_kept)
        order = kept[np.lexsort((parents[kept], depths[kept], queries[kept]))]
        places = np.full(self.size + 1, -1)
        places[order] = np.arange(len(order))
        nodes = np.ascontiguousarray(columns[:, order].T, np.int64)
        nodes[:, PARENT] = places[parents[order]]

        children = np.flatnonzero(nodes[:, PARENT] >= 0)
        nodes[nodes[children, PARENT], END] = children + 1  # The last child is written last.
        nodes[:, FIRST] = nodes[:, END] - np.bincount(nodes[children, PARENT], minlength=len(nodes))
        roots = places[: self._n_queries]
        nodes[roots, NEEDED] = nodes[roots, END] - nodes[roots, FIRST]
        _choose_checks(nodes, term_sets, searched_fields)
        return Tree(
            of_queries=np.column_stack([roots, offsets_of(np.bincount(queries[kept], minlength=len(roots)))[1:]]),
            nodes=nodes,
            height=int(depths[kept].max(initial=0)),
            term_sets=SortedLists(term_sets.indptr.astype(np.int64), term_sets.values.astype(np.int32)),
            plan_terms=np.empty(0, np.int32),
            fields=np.empty(0),
            searched_fields=searched_fields,
            phrases=phrases,
        )


def _levels(parents: Array) -> list[Array]:
    """The nodes at each depth."""
    levels = []
    is_in_level = parents < 0
    while is_in_level.any():
        levels.append(np.flatnonzero(is_in_level))
        is_in_level = np.append(is_in_level, False)[parents]
    return levels


def _n_children(parents: Array) -> Array:
    return np.bincount(parents + 1, minlength=len(parents) + 1)[1:]


def _is_leaf(columns: Array) -> Array:
    return (columns[TERMS] >= 0) | (columns[PHRASE] >= 0)


def _push_negation_down(columns: Array, levels: list[Array]) -> None:
    """A node has fewer than k of its n children exactly if it lacks n - k + 1 of them."""
    for level in levels[1:]:
        columns[IS_NEGATED, level] ^= columns[IS_NEGATED, columns[PARENT, level]]
    n_children = _n_children(columns[PARENT])
    needed = np.where(columns[NEEDED] == ALL, n_children, columns[NEEDED])
    columns[NEEDED] = np.where(columns[IS_NEGATED], n_children - needed + 1, needed)


def _dissolve_needless_nodes(columns: Array, levels: list[Array]) -> Array:
    """Hand the children of a node that only passes one on, or of an AND under a root, to its parent.

    Returns a mask of the nodes that are left.
    """
    parents = columns[PARENT]
    n_children = _n_children(parents)
    needs_all = ~_is_leaf(columns) & (columns[NEEDED] == n_children)
    is_kept = np.ones(len(parents), bool)
    for level in levels[1:]:
        parents[level] = np.where(is_kept[parents[level]], parents[level], parents[parents[level]])
        is_under_root = parents[parents[level]] < 0
        is_kept[level] = ~(needs_all[level] & (is_under_root | (n_children[level] == 1)))
    return is_kept


def value_leaves(tree: Tree, n_indexed_fields: int) -> tuple[Array, Array, Array]:
    """The leaves that ask for stored values, in the trees that a document may satisfy with none of the query's words.

    Returns each one's query, its field and its set of values.
    """
    nodes = tree.nodes
    is_stored = nodes[:, FIELD] >= n_indexed_fields
    is_negated = nodes[:, IS_NEGATED] > 0
    roots, ends = tree.of_queries.T
    queries = np.repeat(np.arange(len(roots)), ends - roots)
    needs_no_word = _evaluate(nodes, is_stored | is_negated)[roots]
    leaves = np.flatnonzero(is_stored & ~is_negated & needs_no_word[queries])
    return queries[leaves], nodes[leaves, FIELD], nodes[leaves, TERMS]


def _evaluate(nodes: Array, leaf_values: Array) -> Array:
    """The truth of every node, given that of the leaves, after their negation. Other nodes' values are not read."""
    values = leaf_values.copy()
    is_leaf = _is_leaf(nodes.T)
    for level in reversed(_levels(nodes[:, PARENT])):
        inner = level[~is_leaf[level]]
        n_true = offsets_of(values)
        values[inner] = n_true[nodes[inner, END]] - n_true[nodes[inner, FIRST]] >= nodes[inner, NEEDED]
    return values


def _choose_checks(nodes: Array, term_sets: SortedLists, searched_fields: Array) -> None:
    has_few_terms = np.append(np.diff(term_sets.indptr) <= _MANY_TERMS, False)[nodes[:, TERMS]]
    is_decided = has_few_terms & (nodes[:, FIELD] < 0)
    is_narrowed = has_few_terms & np.isin(nodes[:, FIELD], searched_fields) & (nodes[:, IS_NEGATED] == 0)
    in_postings = is_decided | is_narrowed

    # A clause is tested by postings if they can rule a document out, and in the document if a leaf is left undecided.
    parents = nodes[:, PARENT]
    clauses = np.arange(len(nodes))
    for level in _levels(parents)[2:]:
        clauses[level] = clauses[parents[level]]
    is_undecided = np.bincount(clauses, _is_leaf(nodes.T) & ~is_decided, len(nodes)) > 0
    can_fail = ~_evaluate(nodes, ~in_postings)
    by_postings = can_fail[clauses] & (in_postings | ~_is_leaf(nodes.T))
    nodes[:, CHECKS] = BY_POSTINGS * by_postings + BY_DOCUMENT * is_undecided[clauses]
