"""Timing and peak memory."""

import gc
import multiprocessing
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
import tracemalloc
from collections.abc import Callable, Mapping
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

THREADS = 2
CHECKOUT = Path(__file__).parent.parent
QUIETLY = {"n_jobs": THREADS, "progress": False}
OURS, EARLIER = "fts_batch", "earlier version"
COMMAND = "from fts_batch.cli import main; main()"


def checkouts(against: Path | None) -> dict[str, Path]:
    return {OURS: CHECKOUT} | ({EARLIER: against} if against else {})


class TimedElsewhere(NamedTuple):
    """A job that another process runs and times."""

    seconds: Callable[[], float]


Job = Callable[[], Any] | TimedElsewhere


def once(job: Job) -> float:
    if isinstance(job, TimedElsewhere):
        return job.seconds()
    gc.collect()
    start = time.perf_counter()
    result = job()  # Held until the clock has stopped, so that freeing it is not timed.
    elapsed = time.perf_counter() - start
    del result
    return elapsed


def race(jobs: Mapping[str, Job], rounds: int = 7, patience: float = 4) -> dict[str, float]:
    """Each job's median seconds once it is warm. Jobs take turns; one that has used `patience` seconds gets no more."""
    for job in jobs.values():
        once(job)
    taken: dict[str, list[float]] = {name: [] for name in jobs}
    for _ in range(rounds):
        for name, job in jobs.items():
            if sum(taken[name]) < patience:
                taken[name].append(once(job))
    return {name: statistics.median(seconds) for name, seconds in taken.items()}


def share_on_one_thread(function: Callable[..., Any], *args: Any) -> float:
    """The share of a call's time in which only one of two threads works, from its processor time."""
    start, processor_start = time.perf_counter(), time.process_time()
    function(*args)
    return min(max(THREADS - (time.process_time() - processor_start) / (time.perf_counter() - start), 0), 1)


def beside(job: Job, other: Job) -> tuple[float, float]:
    first, second = race({"job": job, "other": other}, rounds=15, patience=6).values()
    return first, second


def megabytes_of_a_call(job: Callable[[], Any]) -> float:
    job()
    tracemalloc.start()
    job()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 1e6


def peak_megabytes(pid: int | str = "self") -> float:
    """The most memory that a process has had resident. Linux only."""
    status = Path(f"/proc/{pid}/status").read_text()
    return int(status.split("VmHWM:")[1].split()[0]) * 1024 / 1e6


def in_new_process(function: Callable[..., Any], *args: Any) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *args).result()


def python(code: str, *args: Any, checkout: Path = CHECKOUT, kernels: Path | None = None, **options: Any) -> str:
    """What `code` prints in a new interpreter, with `checkout`'s package and `kernels` as its kernel cache."""
    environment = _environment() | ({"NUMBA_CACHE_DIR": str(kernels)} if kernels else {})
    command = [sys.executable, "-c", code, *map(str, args)]
    return subprocess.run(
        command, cwd=checkout, env=environment, check=True, stdout=subprocess.PIPE, text=True, **options
    ).stdout


class Usage(NamedTuple):
    """A process's time and its peaks in megabytes. `private` leaves out the mapped files, which `resident` counts."""

    seconds: float
    private: float
    resident: float
    printed: str


def watched(code: str, *args: Any, checkout: Path = CHECKOUT, timeout: float = float("inf")) -> Usage:
    """Run `code` as `python` does. Linux keeps no peak of private memory, so it is read every 10 ms."""
    command, peaks = [sys.executable, "-c", code, *map(str, args)], {"RssAnon": 0.0, "VmHWM": 0.0}
    with tempfile.TemporaryFile("w+") as output:
        start = time.perf_counter()
        with subprocess.Popen(command, cwd=checkout, env=_environment(), stdout=output) as process:
            while process.poll() is None:
                if time.perf_counter() - start > timeout:
                    process.kill()
                    raise subprocess.TimeoutExpired(command, timeout)
                status = Path(f"/proc/{process.pid}/status").read_text()
                for name, kilobytes in re.findall(r"(RssAnon|VmHWM):\s+(\d+)", status):
                    peaks[name] = max(peaks[name], int(kilobytes) * 1024 / 1e6)
                time.sleep(0.01)
        seconds = time.perf_counter() - start
        if process.returncode:
            raise subprocess.CalledProcessError(process.returncode, command)
        output.seek(0)
        return Usage(seconds, peaks["RssAnon"], peaks["VmHWM"], output.read())


def _environment() -> dict[str, str]:
    """A user's Python keeps its byte code, so a timed one must too."""
    return {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}


def times(ratio: float) -> str:
    return f"**{ratio:.2f}x**"
