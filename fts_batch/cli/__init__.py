"""The ``fts-batch`` command."""

from fts_batch.cli._main import main

__all__ = ["main"]
