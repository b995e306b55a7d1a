"""How good is a ranking?"""

from fts_batch.evaluation._compare import TIE_TOLERANCE, compare
from fts_batch.evaluation._evaluate import Evaluator, evaluate
from fts_batch.evaluation._fusion import best_passage, fuse
from fts_batch.evaluation._report import report
from fts_batch.evaluation._runs import (
    ColumnNames,
    Judgments,
    as_floats,
    describe_ids,
    doc_column,
    judgments_for,
    merge_spacings,
    mostly_repeats,
    nested_to_frame,
    query_groups,
    query_numbers,
    read_labels,
    require_no_empty_query,
    run_ranks,
    shared_codes,
    tie_break_key,
    whole_labels,
)

__all__ = [
    "TIE_TOLERANCE",
    "ColumnNames",
    "Evaluator",
    "Judgments",
    "as_floats",
    "best_passage",
    "compare",
    "describe_ids",
    "doc_column",
    "evaluate",
    "fuse",
    "judgments_for",
    "merge_spacings",
    "mostly_repeats",
    "nested_to_frame",
    "query_groups",
    "query_numbers",
    "read_labels",
    "report",
    "require_no_empty_query",
    "run_ranks",
    "shared_codes",
    "tie_break_key",
    "whole_labels",
]
