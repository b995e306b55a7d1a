"""How work is cut into chunks and run on threads, with a progress bar."""

import contextlib
import itertools
import os
import sys
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import numpy as np

from fts_batch._runtime._jit import Array
from fts_batch._runtime._process import lazy_import, thread_count

Item = TypeVar("Item")
Result = TypeVar("Result")

# How long a job runs before it shows a progress bar that nobody asked for.
_QUIET_SECONDS = 1.0
# Deals out cores to new threads in turn. It starts at the process id, so that processes start on different cores.
_CORE_COUNTER = itertools.count(os.getpid())


# Chunks


def even_chunks(count: int, size: int) -> list[slice]:
    """Cut ``range(count)`` into slices of `size`. There is always at least one, so results can be concatenated."""
    return [slice(start, min(start + size, count)) for start in range(0, max(count, 1), size)]


def weighted_chunks(offsets: Array, size: int, max_rows: int = 1 << 16) -> list[slice]:
    """Cut rows into one or more slices of about `size` units each, and of at most `max_rows` rows.

    Row i has the units from ``offsets[i]`` to ``offsets[i + 1]``, such as a CSR matrix's entries or a text's bytes.
    """
    n_rows = len(offsets) - 1
    targets = np.arange(offsets[0], offsets[-1], size, dtype=offsets.dtype)
    cuts_by_size = np.searchsorted(offsets, targets).tolist()
    cuts = sorted({*cuts_by_size, *range(0, n_rows, max_rows), n_rows})
    return [slice(start, stop) for start, stop in itertools.pairwise(cuts)] or [slice(0, 0)]


def slice_offsets(offsets: Array, rows: slice) -> Array:
    """The part of `offsets` that bounds a slice of rows. It has one more item than there are rows."""
    return offsets[rows.start : rows.stop + 1]


# Threads


def parallel_map(
    work: Callable[[Item], Result],
    items: Sequence[Item],
    n_jobs: int | None,
    progress: bool | None = False,
    label: str = "",
) -> list[Result]:
    """Map `work` over `items` on threads, and return the results in the items' order."""
    with thread_pool(n_jobs, len(items)) as pool_map:
        return list(with_progress(pool_map(work, items), len(items), progress, label))


def parallel_imap(work: Callable[[Item], Result], items: Iterable[Item], n_jobs: int | None) -> Iterator[Result]:
    """Map `work` over `items` on threads, and yield the results in the items' order.

    This is for results that are too large to hold all at once: only one for each thread is computed ahead.
    """
    items = list(items)
    with thread_pool(n_jobs, len(items)) as pool_map:
        pending = deque[Iterator[Result]]()
        for item in items:
            pending.append(pool_map(work, [item]))
            if len(pending) > thread_count(n_jobs):
                yield from pending.popleft()
        yield from itertools.chain.from_iterable(pending)


@contextlib.contextmanager
def thread_pool(n_jobs: int | None, n_items: int) -> Iterator[Callable[..., Iterator[Any]]]:
    """Give a `map` function that runs on threads.

    The pool lives for one job, so it is safe with forks and with concurrent callers. numba's own pools are not.
    """
    n_threads = min(thread_count(n_jobs), n_items)
    if n_threads <= 1:
        yield map
        return
    pool = ThreadPoolExecutor(n_threads, initializer=_move_to_next_core)
    is_abandoned = False
    try:
        yield pool.map
    except GeneratorExit:
        # The garbage collector may close a generator while `threading` holds its own lock. A join there never returns.
        is_abandoned = True
        raise
    finally:
        pool.shutdown(wait=not is_abandoned, cancel_futures=True)


def _move_to_next_core() -> None:
    """Move this thread to a core of its own, without pinning it there.

    Linux may otherwise leave new threads on their parent's core for longer than a job lasts.
    """
    if hasattr(os, "sched_setaffinity"):
        with contextlib.suppress(OSError):
            cores = sorted(os.sched_getaffinity(0))
            core = cores[next(_CORE_COUNTER) % len(cores)]
            os.sched_setaffinity(0, [core])
            os.sched_setaffinity(0, cores)


# Progress


def with_progress(items: Iterable[Item], total: int | None, progress: bool | None, label: str) -> Iterator[Item]:
    """Yield `items`, and show a progress bar if `progress` is true.

    With ``progress=None``, the bar appears only in a terminal or a notebook, once the work has taken `_QUIET_SECONDS`.
    """
    remaining = iter(items)
    n_done = 0
    if progress is None and _is_interactive():
        deadline = time.monotonic() + _QUIET_SECONDS
        for item in remaining:
            yield item
            n_done += 1
            if time.monotonic() > deadline and n_done != total:
                progress = True
                break
    if progress:
        bar = lazy_import("tqdm").tqdm(remaining, desc=label, total=total, initial=n_done, leave=False)
        remaining = iter(bar)
    yield from remaining


def _is_interactive() -> bool:
    return "ipykernel" in sys.modules or bool(sys.stderr and sys.stderr.isatty())
