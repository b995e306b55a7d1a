"""How good is a ranking?"""

from fts_batch.evaluation._evaluate import Judge, compare, evaluate
from fts_batch.evaluation._fusion import best_passage, fuse
from fts_batch.evaluation._runs import (
    ColumnNames,
    Judgments,
    as_floats,
    as_rows,
    doc_column,
    judgments_for,
    mostly_repeats,
    query_groups,
    query_numbers,
    read_labels,
    run_ranks,
    shared_codes,
    some_ids,
    tie_order,
    whole_labels,
)

numbers = as_floats
places = run_ranks

__all__ = [
    "ColumnNames",
    "Judge",
    "Judgments",
    "as_floats",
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
    "run_ranks",
    "shared_codes",
    "some_ids",
    "tie_order",
    "whole_labels",
]
