"""What is known of each document, and how is it kept?"""

from fts_batch.index._build import field_names
from fts_batch.index._index import (
    Index,
    ScorerFactory,
    checked_index,
    corpus_of,
    reopen,
    require_made_on,
    scorer_factories,
    subindex,
    update_saved,
)
from fts_batch.index._positions import (
    IRREGULAR,
    WORDS_PER_BLOCK,
    WORDS_PER_COLUMN,
    ForwardIndex,
    Positions,
    blocks_with,
    forward_index_of,
    key_masks,
    pair_hash,
    prefetch_blocks,
)
from fts_batch.index._reader import CorpusStats, IndexReader, postings_key
from fts_batch.index._saved import (
    postings_from_saved,
    postings_labels,
    scorers_to_save,
    stored_from_saved,
    stored_to_save,
)

__all__ = [
    "IRREGULAR",
    "WORDS_PER_BLOCK",
    "WORDS_PER_COLUMN",
    "CorpusStats",
    "ForwardIndex",
    "Index",
    "IndexReader",
    "Positions",
    "ScorerFactory",
    "blocks_with",
    "checked_index",
    "corpus_of",
    "field_names",
    "forward_index_of",
    "key_masks",
    "pair_hash",
    "postings_from_saved",
    "postings_key",
    "postings_labels",
    "prefetch_blocks",
    "reopen",
    "require_made_on",
    "scorer_factories",
    "scorers_to_save",
    "stored_from_saved",
    "stored_to_save",
    "subindex",
    "update_saved",
]
