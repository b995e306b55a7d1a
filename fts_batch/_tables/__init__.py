"""How does a user's table become checked arrays, and back?"""

from fts_batch._tables._arrow import arrow_series, converted_inside, decoded, laid_out, takable, to_arrow, without_views
from fts_batch._tables._cells import (
    WEIGHTED_TERMS,
    cell_array,
    distinct_cells,
    distinct_documents,
    is_weighted,
    weighted_terms,
)
from fts_batch._tables._columns import (
    Texts,
    column,
    distinct_texts,
    first_rows,
    is_strings,
    require_no_clash,
    row_label,
    texts_of,
)
from fts_batch._tables._edge import as_pandas, indexed_by_id, takes_tables, takes_tables_as_they_lie
from fts_batch._tables._groups import group_codes
from fts_batch._tables._ids import (
    MISSING_REMEDY,
    Ids,
    doc_ids,
    id_keys,
    id_series,
    joined_ids,
    labels_from_saved,
    labels_to_save,
    pair_docs,
    unknown_ids,
)
from fts_batch._tables._numbers import boost_by_id, by_id_remedy, factors, factors_by_id, finite_numbers, rows_by_id
from fts_batch._tables._numerals import MISSING, as_floats, as_numbers, holds_text, without_decimals
from fts_batch._tables._queries import Queries, lists_terms, query_cells, query_rows, query_texts, read_queries
from fts_batch._tables._ranges import as_quantities
from fts_batch._tables._runs import run_frame
from fts_batch._tables._stored import Columns, Stored, column_names, joined_stores, to_store

__all__ = [
    "MISSING",
    "MISSING_REMEDY",
    "WEIGHTED_TERMS",
    "Columns",
    "Ids",
    "Queries",
    "Stored",
    "Texts",
    "arrow_series",
    "as_floats",
    "as_numbers",
    "as_pandas",
    "as_quantities",
    "boost_by_id",
    "by_id_remedy",
    "cell_array",
    "column",
    "column_names",
    "converted_inside",
    "decoded",
    "distinct_cells",
    "distinct_documents",
    "distinct_texts",
    "doc_ids",
    "factors",
    "factors_by_id",
    "finite_numbers",
    "first_rows",
    "group_codes",
    "holds_text",
    "id_keys",
    "id_series",
    "indexed_by_id",
    "is_strings",
    "is_weighted",
    "joined_ids",
    "joined_stores",
    "labels_from_saved",
    "labels_to_save",
    "laid_out",
    "lists_terms",
    "pair_docs",
    "query_cells",
    "query_rows",
    "query_texts",
    "read_queries",
    "require_no_clash",
    "row_label",
    "rows_by_id",
    "run_frame",
    "takable",
    "takes_tables",
    "takes_tables_as_they_lie",
    "texts_of",
    "to_arrow",
    "to_store",
    "unknown_ids",
    "weighted_terms",
    "without_decimals",
    "without_views",
]
