"""Which terms does this text hold?"""

from fts_batch.text._analysis import analyse_tokens, analyse_words, is_stopword, is_unspaced, with_synonyms_of
from fts_batch.text._analyzer import Analyzer, checked_analyzer, for_real_words
from fts_batch.text._characters import APOSTROPHES
from fts_batch.text._compounds import PART, PIECE, WHOLE, split_compounds
from fts_batch.text._counting import (
    Stripe,
    as_run,
    count_terms,
    discount_pieces,
    merge_words,
    read_weighted,
    read_words,
    sum_weights,
)
from fts_batch.text._folding import folded, stems_of
from fts_batch.text._html import as_written, plain_text
from fts_batch.text._lexicon import Lexicon, plain_lexicon, sort_vocabulary
from fts_batch.text._passages import are_passage_ids, documents_of, passages
from fts_batch.text._places import Places, as_lines, places_of
from fts_batch.text._runs import BREAK, Run, words_in_order
from fts_batch.text._saving import analyzer_from_saved, analyzer_to_save
from fts_batch.text._stopwords import stop_list
from fts_batch.text._trigrams import Trigrams, letters_of
from fts_batch.text._units import Units, units_of
from fts_batch.text._words import find_words

__all__ = [
    "APOSTROPHES",
    "BREAK",
    "PART",
    "PIECE",
    "WHOLE",
    "Analyzer",
    "Lexicon",
    "Places",
    "Run",
    "Stripe",
    "Trigrams",
    "Units",
    "analyse_tokens",
    "analyse_words",
    "analyzer_from_saved",
    "analyzer_to_save",
    "are_passage_ids",
    "as_lines",
    "as_run",
    "as_written",
    "checked_analyzer",
    "count_terms",
    "discount_pieces",
    "documents_of",
    "find_words",
    "folded",
    "for_real_words",
    "is_stopword",
    "is_unspaced",
    "letters_of",
    "merge_words",
    "passages",
    "places_of",
    "plain_lexicon",
    "plain_text",
    "read_weighted",
    "read_words",
    "sort_vocabulary",
    "split_compounds",
    "stems_of",
    "stop_list",
    "sum_weights",
    "units_of",
    "with_synonyms_of",
    "words_in_order",
]
