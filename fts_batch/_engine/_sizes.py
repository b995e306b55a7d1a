"""The sizes by which the engine divides its work and chooses between methods. None of them changes a result."""

from dataclasses import dataclass

# A posting numbers its document within a block, in 16 bits.
MAX_BLOCK_DOCS = 1 << 16


@dataclass(slots=True)
class Sizes:
    """An entry is one nonzero count of one field."""

    # A block of postings has at most this many documents and entries. The entries bound the memory of a build.
    block_docs: int = MAX_BLOCK_DOCS
    block_entries: int = 1 << 22
    # Whole rows are weighed this many entries at a time, so that they stay in the cache.
    chunk_entries: int = 1 << 17

    # Up to this many entries, postings hold exact weights in place of bounds, which spares a search its rescoring.
    max_entries_for_exact_postings: int = 1 << 23
    # Up to this many entries, all weights are kept in memory once a call is large enough to repay computing them.
    max_entries_for_kept_weights: int = 1 << 25

    # Pairs are sorted this many at a time, and each thread gets at least `min_sorted_pairs_per_thread` of them.
    sorted_pairs: int = 1 << 23
    min_sorted_pairs_per_thread: int = 1 << 16
    # A chunk of sorted pairs has about this many query terms to look up.
    chunk_lookups: int = 1 << 17

    # Queries are searched in waves whose shortlists have about this many slots in all.
    wave_slots: int = 1 << 24
    # A query's shortlist has slots for twice its k, and this many more.
    spare_slots: int = 128
    # Threads wait for each other after a round of blocks, which has about this many visits of a query to a block.
    visits_per_round: int = 1 << 14
    # From this k on, a query's first threshold is estimated from a sample of the documents.
    min_k_for_sampling: int = 200

    # Prefix filtering gives a query up to MaxScore if it has more candidates than twice its k and this many more,
    spare_prefix_candidates: int = 256
    # or if its lists hold more than one posting for this many documents.
    docs_per_prefix_posting: int = 16

    # Dense vectors: the pairs of a chunk, the queries of a chunk, and the products of one BLAS call.
    dense_chunk_pairs: int = 1 << 15
    dense_chunk_queries: int = 512
    dense_block_products: int = 1 << 20


# Tests shrink these, so that a few documents cross every boundary.
SIZES = Sizes()
