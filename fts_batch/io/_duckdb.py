"""The DuckDB connection that reads JSON, and spells typed values as text."""

import contextlib
from collections.abc import Iterator
from typing import Any


@contextlib.contextmanager
def duckdb_connection() -> Iterator[Any]:
    import duckdb

    settings: Any = {"autoinstall_known_extensions": False, "autoload_known_extensions": False, "temp_directory": ""}
    try:
        with duckdb.connect(config=settings) as connection:
            connection.execute("SET enable_progress_bar = false; SET arrow_large_buffer_size = true")
            yield connection
    except RuntimeError as error:
        if error.__cause__ and not isinstance(error.__cause__, Exception):  # It wraps what a signal handler raises.
            raise error.__cause__ from None
        raise
