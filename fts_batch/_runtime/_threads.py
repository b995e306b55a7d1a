"""How work is cut into chunks and run on threads, with a progress bar."""

import contextlib
import itertools
import os
import sys
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import pairwise
from typing import Any, TypeVar

import numpy as np

from fts_batch._runtime._forks import import_late
from fts_batch._runtime._jit import Array
from fts_batch._runtime._machine import thread_count

Item = TypeVar("Item")
Result = TypeVar("Result")

_QUIET_SECONDS = 1.0
_TURNS = itertools.count(os.getpid())


def even_chunks(count: int, size: int) -> list[slice]:
    """Cut ``range(count)`` into slices of `size`. There is always one, so results can be concatenated."""
    return [slice(start, min(start + size, count)) for start in range(0, max(count, 1), size)]


def weighted_chunks(offsets: Array, size: int, max_rows: int = 1 << 16) -> list[slice]:
    """Cut rows into slices of about `size` units, where row i spans ``offsets[i:i + 2]``."""
    count = len(offsets) - 1
    by_size = np.searchsorted(offsets, np.arange(offsets[0], offsets[-1], size, dtype=offsets.dtype))
    cuts = sorted({*by_size.tolist(), *range(0, count, max_rows), count})
    return [slice(start, stop) for start, stop in pairwise(cuts)] or [slice(0, 0)]


def fenceposts(offsets: Array, rows: slice) -> Array:
    """The offsets that bound `rows`: one more than there are rows."""
    return offsets[rows.start : rows.stop + 1]


def in_threads(
    work: Callable[[Item], Result],
    items: Sequence[Item],
    n_jobs: int | None,
    progress: bool | None = False,
    label: str = "",
) -> list[Result]:
    """Map `work` over `items`, in order."""
    with thread_pool(n_jobs, len(items)) as run:
        return list(tracked(run(work, items), len(items), progress, label))


def in_order(work: Callable[[Item], Result], items: Iterable[Item], n_jobs: int | None) -> Iterator[Result]:
    """`in_threads` as a stream, for results that are too large to hold: only one for each thread is made ahead."""
    items = list(items)
    with thread_pool(n_jobs, len(items)) as run:
        coming = deque[Iterator[Result]]()
        for item in items:
            coming.append(run(work, [item]))
            if len(coming) > thread_count(n_jobs):
                yield from coming.popleft()
        yield from itertools.chain.from_iterable(coming)


@contextmanager
def thread_pool(n_jobs: int | None, n_items: int) -> Iterator[Callable[..., Iterator[Any]]]:
    """A `map` on threads. It lives for one job, which keeps forks and concurrent callers safe; numba's do not."""
    if (n_threads := min(thread_count(n_jobs), n_items)) <= 1:
        yield map
        return
    pool = ThreadPoolExecutor(n_threads, initializer=_move_to_next_core)
    try:
        yield pool.map
    finally:
        pool.shutdown(cancel_futures=True)


def _move_to_next_core() -> None:
    """Linux may leave new threads on their parent's core for longer than a job lasts. They stay free to move on."""
    if hasattr(os, "sched_setaffinity"):
        with contextlib.suppress(OSError):
            cores = sorted(os.sched_getaffinity(0))
            os.sched_setaffinity(0, [cores[next(_TURNS) % len(cores)]])
            os.sched_setaffinity(0, cores)


def tracked(items: Iterable[Item], total: int | None, progress: bool | None, label: str) -> Iterator[Item]:
    """Yield `items` behind a bar. With ``progress=None`` it appears only if someone is left waiting."""
    remaining, done = iter(items), 0
    if progress is None and ("ipykernel" in sys.modules or (sys.stderr and sys.stderr.isatty())):
        deadline = time.monotonic() + _QUIET_SECONDS
        for item in remaining:
            yield item
            done += 1
            if progress := time.monotonic() > deadline and done != total:
                break
    if progress:
        remaining = iter(import_late("tqdm").tqdm(remaining, desc=label, total=total, initial=done, leave=False))
    yield from remaining
