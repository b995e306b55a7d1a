"""The cores and memory that this process may use. In a container, that is its quota and not the host's."""

import functools

from fts_batch._runtime._checks import whole_number

_SMALL_JOB = 1 << 26


def thread_count(n_jobs: int | None) -> int:
    """The number of threads that `n_jobs` stands for: None and -1 mean every usable core."""
    if n_jobs is None or n_jobs == -1:
        return _usable_cores()
    return whole_number("n_jobs", n_jobs, also=", or None for all cores")


def require_memory(n_bytes: float, what: str, remedy: str) -> None:
    """Refuse a job before it allocates more memory than is free."""
    if n_bytes < _SMALL_JOB:
        return
    import psutil

    used = psutil.Process().memory_info()
    free = max(min(psutil.virtual_memory().available, _memory_quota() - used.rss + getattr(used, "shared", 0)), 0)
    if n_bytes > free:
        raise MemoryError(f"{what} would need {n_bytes / 1e9:,.1f} GB, but {free / 1e9:,.1f} GB is free. {remedy}")


@functools.cache
def _usable_cores() -> int:
    import joblib

    return joblib.cpu_count()


@functools.cache
def _memory_quota() -> float:
    """DuckDB reads both kinds of control group, and gives itself four fifths of what they allow."""
    import duckdb

    with duckdb.connect() as connection:
        size, unit = connection.sql("SELECT current_setting('memory_limit')").fetchall()[0][0].split()
    return float(size) * 1024 ** "bKMGTP".index(unit[0]) / 0.8
