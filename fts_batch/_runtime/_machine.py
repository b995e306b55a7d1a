"""The cores and memory that this process may use. In a container, that is its quota and not the host's."""

import functools

from fts_batch._runtime._checks import whole_number
from fts_batch._runtime._forks import LOADING, import_late

_SMALL_JOB = 1 << 26


def thread_count(n_jobs: int | None) -> int:
    """The number of threads that `n_jobs` stands for: None and -1 mean every usable core."""
    if n_jobs is None or n_jobs == -1:
        return _usable_cores()
    return whole_number("n_jobs", n_jobs, also=", or None for all cores")


def require_memory(n_bytes: float, what: str, remedy: str) -> None:
    """Refuse a job before it allocates more memory than is free."""
    if not fits_in_memory(n_bytes):
        free = _free_memory()
        raise MemoryError(f"{what} would need {n_bytes / 1e9:,.1f} GB, but {free / 1e9:,.1f} GB is free. {remedy}")


def fits_in_memory(n_bytes: float) -> bool:
    return n_bytes < _SMALL_JOB or n_bytes <= _free_memory()


@functools.cache
def memory_quota() -> float:
    """DuckDB reads Slurm's limit and both kinds of control group, and gives itself four fifths of what they allow."""
    duckdb = import_late("duckdb")
    try:
        with LOADING, duckdb.connect() as connection:
            size, unit = connection.sql("SELECT current_setting('memory_limit')").fetchall()[0][0].split()
    except duckdb.OutOfMemoryException:  # To Slurm, a limit of 0 means all of the node's memory.
        size, unit = 0, "bytes"
    return float(size) * 1024 ** "bKMGTP".index(unit[0]) / 0.8 or import_late("psutil").virtual_memory().total


def _free_memory() -> float:
    psutil = import_late("psutil")
    used = psutil.Process().memory_info()
    private = used.rss - getattr(used, "shared", 0)
    return max(min(psutil.virtual_memory().available, memory_quota() - private), 0)


@functools.cache
def _usable_cores() -> int:
    return import_late("joblib").cpu_count()
