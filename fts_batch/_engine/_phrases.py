"""Checking whether a field holds a phrase.

The postings have no positions. The index keeps each field as its sequence of words instead, and a phrase is checked
in stages, each of which costs more and sees fewer documents than the one before.

1. Text. `_queries/_syntax.py` finds the quoted parts of a query. `_queries/_clauses.py` makes of each a node that
   needs all the phrase's words and the phrase itself, and `_queries/_phrases.py` an automaton for it (`Phrases`).
2. Postings. MaxScore scores the query as a bag of words. The node makes the phrase's words required, so only the
   documents in the intersection of their postings become candidates. `keep_matches` in `_clauses.py` checks the words
   that MaxScore cannot enforce. A candidate that beats the threshold goes to `verdict`, which calls `holds_phrase`
   for each field.
3. Signatures. Each block of 32 words has a Bloom filter of its pairs of neighbours (`index/_positions.py`).
   `_next_block` skips the blocks that lack one of the phrase's pairs. With slop, the filters are of single words.
4. Positions. In the blocks that are left, `_next_start` looks for the phrase's first word with its second close behind.
   From there, `phrase_end` runs the automaton over the words. Only this last step can accept a document.

The postings cannot show that a document has a phrase, so a forbidden phrase skips their intersection. Scoring given
pairs reads no postings either. Both look the words up in the document's row of terms, and go on from stage 3.

A *unit* is a word as written, or one piece of a compound word. A *key* is a unit's analysed form. Keys are like terms,
except that stop words have them too.
"""

from typing import NamedTuple

import numpy as np

from fts_batch._arrays import Rows, lower_bound
from fts_batch._runtime import Array, branchless_select, step, trailing_zeros
from fts_batch.index import WORDS_PER_BLOCK, WORDS_PER_COLUMN, ForwardIndex, blocks_with, prefetch_blocks
from fts_batch.text import BREAK

# The cost of a state that no match has reached. It is more than any slop.
NEVER = 1 << 40

# The rows of the costs: one for the costs between words, and two that take turns while a word's pieces are read.
_BETWEEN_WORDS, _EVEN_PIECES, _ODD_PIECES = range(3)
# A column of the signatures has a bit for each of 64 blocks.
_LAST_BLOCK = 63


class Phrases(NamedTuple):
    """An automaton for each phrase, with the text to run them on. Phrase p has the edges ``indptr[p]:indptr[p + 1]``.

    A match starts in state 0, and every edge leads to a later state. The masks are as `key_masks` makes them.
    """

    indptr: Array
    # For each edge, in order of keys. Reading the key leads from the source state to the target state.
    keys: Array
    sources: Array
    targets: Array
    sizes: Array  # Each phrase's accepting state, which is 0 if it has no words.
    first_masks: Array  # For each phrase, the keys that can start a match.
    second_masks: Array  # The keys of which a match has one in its first word or, slop aside, in the next.
    slops: Array  # For each phrase, how many other words may stand inside a match, in all.
    text: ForwardIndex
    signatures: Array  # Of pairs of words, for phrases with no slop. Empty if they are not used.
    word_signatures: Array  # Of single words, for the others.
    pairs: Rows  # For each phrase, the hashes of the pairs that every match holds. The data are their source states.


def new_phrase_costs(phrases: Phrases | None) -> Array:
    """Scratch space for `holds_phrase`, of shape (3, the most states of any phrase)."""
    n_states = 1 if phrases is None else phrases.sizes.max(initial=0) + 1
    return np.empty((3, n_states), np.int64)


@step
def holds_phrase(phrases: Phrases, phrase: int, row: int, costs: Array) -> bool:
    """Whether a row of `phrases.text`, which is one field of one document, holds the phrase."""
    return phrase_end(phrases, phrase, phrases.text.indptr[row], phrases.text.indptr[row + 1], costs) >= 0


@step
def phrase_end(phrases: Phrases, phrase: int, at: int, stop: int, costs: Array) -> int:
    """The position after the phrase's first match in the words ``at:stop`` of `phrases.text`, or -1.

    A state's cost is the least slop with which any partial match has reached it. That tracks all the partial matches in
    one pass over the row. While there is none, `_next_start` skips ahead, so the automaton reads few of the words.
    """
    text = phrases.text
    accepting = phrases.sizes[phrase]
    slop = phrases.slops[phrase]
    has_partial_match = False
    while at < stop:
        if not has_partial_match:
            at = _next_start(phrases, phrase, at, stop)
            if at == stop:
                break
        word = text.codes[at]
        at += 1
        if word == BREAK:  # No match runs from one item of a list into the next.
            has_partial_match = False
            continue

        # Read the word whole.
        for state in range(accepting + 1):
            costs[_EVEN_PIECES, state] = costs[_BETWEEN_WORDS, state] if has_partial_match else NEVER
        whole = text.units.indptr[word]
        pieces_end = text.units.indptr[word + 1]
        _advance(phrases, phrase, whole, costs, _EVEN_PIECES, _BETWEEN_WORDS)

        # From the same costs, read it again piece by piece. A match may end inside the word.
        latest, spare = _EVEN_PIECES, _ODD_PIECES
        for piece in range(whole + 1, pieces_end):
            _advance(phrases, phrase, piece, costs, latest, spare)
            latest, spare = spare, latest
            if costs[latest, accepting] <= slop:
                return at

        # Keep the cheaper of the two readings.
        has_pieces = pieces_end > whole + 1
        has_partial_match = False
        for state in range(1, accepting + 1):
            cost_by_pieces = costs[latest, state] if has_pieces else NEVER
            costs[_BETWEEN_WORDS, state] = min(costs[_BETWEEN_WORDS, state], cost_by_pieces)
            has_partial_match |= costs[_BETWEEN_WORDS, state] <= slop
        if costs[_BETWEEN_WORDS, accepting] <= slop:
            return at
    return -1


@step
def _advance(phrases: Phrases, phrase: int, unit: int, costs: Array, before: int, after: int) -> None:
    """Read one unit, from row `before` of the costs into row `after`.

    A partial match skips the unit at a cost of 1, or follows an edge with one of the unit's keys at no cost.
    """
    units = phrases.text.units
    end = phrases.indptr[phrase + 1]
    costs[before, 0] = 0  # A match may start anywhere.
    for state in range(1, phrases.sizes[phrase] + 1):
        costs[after, state] = costs[before, state] + 1
    for key in units.keys[units.key_indptr[unit] : units.key_indptr[unit + 1]]:
        edge = lower_bound(phrases.keys, phrases.indptr[phrase], end, key)  # A prefix may have thousands of edges.
        while edge < end and phrases.keys[edge] == key:
            target = phrases.targets[edge]
            costs[after, target] = min(costs[after, target], costs[before, phrases.sources[edge]])
            edge += 1


@step
def _next_start(phrases: Phrases, phrase: int, at: int, stop: int) -> int:
    """The first position from `at` on where a match might start, or else `stop`.

    A branch on the first word alone would often be mispredicted, if that word is common. So the inner loop has one
    branch, which is taken only for a second word within reach of a first.
    """
    codes = phrases.text.codes
    masks = phrases.text.masks
    first_mask = phrases.first_masks[phrase]
    second_mask = phrases.second_masks[phrase]
    reach = phrases.slops[phrase] + 1
    has_signature = phrases.pairs.indptr[phrase] < phrases.pairs.indptr[phrase + 1]
    at = _next_block(phrases, phrase, at, stop)
    while at < stop:
        block_end = (at | (WORDS_PER_BLOCK - 1)) + 1
        end = min(block_end, stop) if has_signature else stop
        reached = -1  # The last position that is within reach of a first word.
        for position in range(at, min(end + reach, stop)):
            mask = masks[codes[np.uint64(position)]]
            reached = branchless_select(mask & first_mask != 0, position + reach, reached)
            if branchless_select(position <= reached, mask & second_mask, 0):
                # Go back to the earliest first word within reach.
                at = max(at, position - reach)
                while not masks[codes[at]] & first_mask:
                    at += 1
                return at
        at = _next_block(phrases, phrase, end, stop)
    return stop


@step
def _next_block(phrases: Phrases, phrase: int, at: int, stop: int) -> int:
    """The first position from `at` on whose block the signatures allow a match to start in, or at least `stop`.

    The 64 blocks of a column are tested at once, as the bits of one integer.
    """
    pairs = phrases.pairs
    signatures = phrases.word_signatures if phrases.slops[phrase] else phrases.signatures
    while at < stop:
        column = at // WORDS_PER_COLUMN
        block = (at // WORDS_PER_BLOCK) & _LAST_BLOCK
        possible = -1 << block
        for pair in range(pairs.indptr[phrase], pairs.indptr[phrase + 1]):
            allowed = blocks_with(signatures, pairs.indices[pair], column)
            if pairs.data[pair]:
                # A pair that does not start the phrase may lie in the next block. The last block's next is in another
                # column, so the last block is never ruled out.
                allowed |= (allowed >> 1) | (-1 << _LAST_BLOCK)
            possible &= allowed
        if possible:
            return max(at, column * WORDS_PER_COLUMN + trailing_zeros(possible) * WORDS_PER_BLOCK)
        at = (column + 1) * WORDS_PER_COLUMN
    return at


@step
def prefetch_signatures(phrases: Phrases | None, phrase: int, fields: Array, doc: int) -> None:
    """Start loading what `_next_block` reads first in each of the document's fields. The phrase may be -1, for none."""
    if phrases is not None:  # numba drops this branch from a search without phrases.
        if phrase < 0:
            return
        pairs = phrases.pairs
        text = phrases.text
        signatures = phrases.word_signatures if phrases.slops[phrase] else phrases.signatures
        for field in fields:
            column = text.indptr[field * text.n_docs + doc] // WORDS_PER_COLUMN
            for pair in range(pairs.indptr[phrase], pairs.indptr[phrase + 1]):
                prefetch_blocks(signatures, pairs.indices[pair], column)
