"""Which terms does this text hold?"""

from fts_batch.text._analyzer import Analyzer, checked_analyzer
from fts_batch.text._compounds import PIECE, WHOLE, split_compounds
from fts_batch.text._counting import Bags, count_terms, count_words, discount_pieces, merge_bags
from fts_batch.text._lexicon import Lexicon, analyse_words, fold, folded, plain_lexicon, sort_vocabulary
from fts_batch.text._saving import analyzer_from_saved, analyzer_to_save
from fts_batch.text._stopwords import stop_list
from fts_batch.text._words import find_words

__all__ = [
    "PIECE",
    "WHOLE",
    "Analyzer",
    "Bags",
    "Lexicon",
    "analyse_words",
    "analyzer_from_saved",
    "analyzer_to_save",
    "checked_analyzer",
    "count_terms",
    "count_words",
    "discount_pieces",
    "find_words",
    "fold",
    "folded",
    "merge_bags",
    "plain_lexicon",
    "sort_vocabulary",
    "split_compounds",
    "stop_list",
]
