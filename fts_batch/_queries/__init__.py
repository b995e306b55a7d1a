"""What does this query ask for? Terms, phrases and filters, as arrays for the engine."""

from fts_batch._queries._batch import EVERY_ROW, BatchRows, QueryBatch
from fts_batch._queries._chains import chains_of, phrases_from, slots_of
from fts_batch._queries._phrases import read_phrases, wanted_phrases, with_order
from fts_batch._queries._request import Request, Searcher
from fts_batch._queries._syntax import Syntax, parsed
from fts_batch._queries._terms import QueryTerms, QueryWords

__all__ = [
    "EVERY_ROW",
    "BatchRows",
    "QueryBatch",
    "QueryTerms",
    "QueryWords",
    "Request",
    "Searcher",
    "Syntax",
    "chains_of",
    "parsed",
    "phrases_from",
    "read_phrases",
    "slots_of",
    "wanted_phrases",
    "with_order",
]
