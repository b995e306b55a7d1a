"""Files in and out."""

from fts_batch.io._beir import read_beir
from fts_batch.io._markdown import read_markdown
from fts_batch.io._trec import read_qrels, read_run, write_run

__all__ = ["read_beir", "read_markdown", "read_qrels", "read_run", "write_run"]
