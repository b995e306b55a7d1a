"""What is known of each document, and how is it kept?"""

from fts_batch.index._build import field_names
from fts_batch.index._files import stored_from_saved, stored_to_save
from fts_batch.index._index import (
    Index,
    ScorerMaker,
    checked_index,
    corpus_of,
    reopen,
    require_made_on,
    scorer_makers,
    some_documents,
)
from fts_batch.index._positions import Sequences, key_masks
from fts_batch.index._postings import postings_key, scorers_from_saved, scorers_to_save, stored_scorers
from fts_batch.index._reader import IndexReader
from fts_batch.index._signatures import WORDS_PER_BLOCK, WORDS_PER_COLUMN, blocks_with, pair_hash, prefetch_blocks
from fts_batch.index._stats import CorpusStats
from fts_batch.index._update import update_saved

__all__ = [
    "WORDS_PER_BLOCK",
    "WORDS_PER_COLUMN",
    "CorpusStats",
    "Index",
    "IndexReader",
    "ScorerMaker",
    "Sequences",
    "blocks_with",
    "checked_index",
    "corpus_of",
    "field_names",
    "key_masks",
    "pair_hash",
    "postings_key",
    "prefetch_blocks",
    "reopen",
    "require_made_on",
    "scorer_makers",
    "scorers_from_saved",
    "scorers_to_save",
    "some_documents",
    "stored_from_saved",
    "stored_scorers",
    "stored_to_save",
    "update_saved",
]
