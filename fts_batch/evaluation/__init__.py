"""How good is a ranking?"""

from fts_batch.evaluation._best_passage import best_passage
from fts_batch.evaluation._evaluate import compare, evaluate
from fts_batch.evaluation._fuse import fuse
from fts_batch.evaluation._judgments import ColumnNames, Judgments, judgments_for, read_labels, whole_labels
from fts_batch.evaluation._measures import Judge
from fts_batch.evaluation._runs import (
    as_rows,
    doc_column,
    mostly_repeats,
    numbers,
    places,
    query_groups,
    query_numbers,
    shared_codes,
    some_ids,
    tie_order,
)

__all__ = [
    "ColumnNames",
    "Judge",
    "Judgments",
    "as_rows",
    "best_passage",
    "compare",
    "doc_column",
    "evaluate",
    "fuse",
    "judgments_for",
    "mostly_repeats",
    "numbers",
    "places",
    "query_groups",
    "query_numbers",
    "read_labels",
    "shared_codes",
    "some_ids",
    "tie_order",
    "whole_labels",
]
