"""Files in and out."""

from fts_batch.io._arrow import declared_schema as declared_schema
from fts_batch.io._collections import QID_NAMES as QID_NAMES
from fts_batch.io._collections import beir_table as beir_table
from fts_batch.io._collections import read_beir, read_qrels, read_run, write_run
from fts_batch.io._collections import read_runs_and_qrels as read_runs_and_qrels
from fts_batch.io._files import STANDARD_INPUT as STANDARD_INPUT
from fts_batch.io._files import EncodingError as EncodingError
from fts_batch.io._files import ReadOptions as ReadOptions
from fts_batch.io._files import WantedColumn as WantedColumn
from fts_batch.io._files import all_files as all_files
from fts_batch.io._files import find_columns as find_columns
from fts_batch.io._files import format_of as format_of
from fts_batch.io._files import is_markdown as is_markdown
from fts_batch.io._files import is_unnamed_index as is_unnamed_index
from fts_batch.io._files import matching_names as matching_names
from fts_batch.io._files import on_disk as on_disk
from fts_batch.io._files import table_files as table_files
from fts_batch.io._markdown import MARKDOWN_FIELDS as MARKDOWN_FIELDS
from fts_batch.io._markdown import read_markdown
from fts_batch.io._tables import BATCH_ROWS as BATCH_ROWS
from fts_batch.io._tables import FileBatch as FileBatch
from fts_batch.io._tables import concat_frames as concat_frames
from fts_batch.io._tables import has_untyped_columns as has_untyped_columns
from fts_batch.io._tables import lossless_frame as lossless_frame
from fts_batch.io._tables import read_batches as read_batches
from fts_batch.io._tables import read_frame as read_frame
from fts_batch.io._writers import output_format as output_format
from fts_batch.io._writers import write_batches as write_batches

__all__ = ["read_beir", "read_markdown", "read_qrels", "read_run", "write_run"]
