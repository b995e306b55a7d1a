"""What does this query ask for? Terms, phrases and filters, as arrays for the engine."""

from fts_batch._queries._batch import EVERY_ROW, BatchRows, QueryBatch
from fts_batch._queries._clauses import WordConditions
from fts_batch._queries._phrases import automata_of_words, compile_phrases, phrase_automata, proximity_slots
from fts_batch._queries._request import Request, Searcher
from fts_batch._queries._syntax import Syntax, parse_quotes, parse_syntax, require_word_order
from fts_batch._queries._terms import QueryTerms, QueryUnit, QueryWords, TermMatrix, checked_query_unit
from fts_batch._queries._variants import EditDistanceIndex, edits_for_length

__all__ = [
    "EVERY_ROW",
    "BatchRows",
    "EditDistanceIndex",
    "QueryBatch",
    "QueryTerms",
    "QueryUnit",
    "QueryWords",
    "Request",
    "Searcher",
    "Syntax",
    "TermMatrix",
    "WordConditions",
    "automata_of_words",
    "checked_query_unit",
    "compile_phrases",
    "edits_for_length",
    "parse_quotes",
    "parse_syntax",
    "phrase_automata",
    "proximity_slots",
    "require_word_order",
]
