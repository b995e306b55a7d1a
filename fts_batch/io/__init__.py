"""Files in and out."""

from fts_batch.io._beir import beir_table as beir_table
from fts_batch.io._beir import read_beir
from fts_batch.io._columnar import declared_schema as declared_schema
from fts_batch.io._folders import files_in as files_in
from fts_batch.io._folders import files_of as files_of
from fts_batch.io._folders import is_markdown as is_markdown
from fts_batch.io._markdown import MARKDOWN_FIELDS as MARKDOWN_FIELDS
from fts_batch.io._markdown import read_markdown
from fts_batch.io._names import ReadOptions as ReadOptions
from fts_batch.io._names import Wanted as Wanted
from fts_batch.io._names import find_columns as find_columns
from fts_batch.io._names import is_unnamed_index as is_unnamed_index
from fts_batch.io._names import matching_names as matching_names
from fts_batch.io._sources import STANDARD_INPUT as STANDARD_INPUT
from fts_batch.io._sources import format_of as format_of
from fts_batch.io._sources import on_disk as on_disk
from fts_batch.io._tables import Batch as Batch
from fts_batch.io._tables import exact_frame as exact_frame
from fts_batch.io._tables import has_untyped as has_untyped
from fts_batch.io._tables import read_batches as read_batches
from fts_batch.io._tables import read_frame as read_frame
from fts_batch.io._tables import stacked as stacked
from fts_batch.io._trec import QID as QID
from fts_batch.io._trec import read_judged as read_judged
from fts_batch.io._trec import read_qrels, read_run, write_run
from fts_batch.io._writers import output_format as output_format
from fts_batch.io._writers import write_batches as write_batches

__all__ = ["read_beir", "read_markdown", "read_qrels", "read_run", "write_run"]
