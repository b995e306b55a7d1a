"""Which terms does this text hold? Start at `_analyzer.py` for the rules, or at `_counting.py` for whole columns."""

from fts_batch.text._analyzer import (
    Analyzer,
    analyzer_from_saved,
    analyzer_to_save,
    checked_analyzer,
    surface_analyzer,
)
from fts_batch.text._counting import (
    Partition,
    count_terms,
    discount_pieces,
    expand_counts,
    merge_words,
    read_weighted_terms,
    read_words,
    sum_weights,
)
from fts_batch.text._html import plain_text, source_offsets
from fts_batch.text._lexicon import (
    Lexicon,
    add_merged_words,
    analyse_tokens,
    analyse_words,
    insert_terms,
    kept_stop_words,
    plain_lexicon,
    sort_vocabulary,
)
from fts_batch.text._multiwords import multiwords_of, query_words
from fts_batch.text._options import read_stop_list, stop_list
from fts_batch.text._passages import are_passage_ids, documents_of, passages
from fts_batch.text._positions import PhraseUnits, TokenOffsets, as_lines, phrase_units_of, token_offsets_of
from fts_batch.text._thesaurus import add_multiword_terms, thesaurus_of
from fts_batch.text._token_filters import (
    ACCENTED,
    PART,
    PIECE,
    SECOND_STEM,
    WHOLE,
    folded,
    is_multiword,
    is_stopword,
    split_compounds,
    split_multiwords,
    stems_of,
)
from fts_batch.text._tokenizer import APOSTROPHES, BREAK, WordRows, find_words, is_unspaced, map_numbers
from fts_batch.text._trigrams import Trigrams, letter_masks_of

__all__ = [
    "ACCENTED",
    "APOSTROPHES",
    "BREAK",
    "PART",
    "PIECE",
    "SECOND_STEM",
    "WHOLE",
    "Analyzer",
    "Lexicon",
    "Partition",
    "PhraseUnits",
    "TokenOffsets",
    "Trigrams",
    "WordRows",
    "add_merged_words",
    "add_multiword_terms",
    "analyse_tokens",
    "analyse_words",
    "analyzer_from_saved",
    "analyzer_to_save",
    "are_passage_ids",
    "as_lines",
    "checked_analyzer",
    "count_terms",
    "discount_pieces",
    "documents_of",
    "expand_counts",
    "find_words",
    "folded",
    "insert_terms",
    "is_multiword",
    "is_stopword",
    "is_unspaced",
    "kept_stop_words",
    "letter_masks_of",
    "map_numbers",
    "merge_words",
    "multiwords_of",
    "passages",
    "phrase_units_of",
    "plain_lexicon",
    "plain_text",
    "query_words",
    "read_stop_list",
    "read_weighted_terms",
    "read_words",
    "sort_vocabulary",
    "source_offsets",
    "split_compounds",
    "split_multiwords",
    "stems_of",
    "stop_list",
    "sum_weights",
    "surface_analyzer",
    "thesaurus_of",
    "token_offsets_of",
]
