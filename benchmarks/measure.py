"""Timing, peak memory, and the tables that go into the docs."""

import argparse
import gc
import multiprocessing
import os
import re
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

THREADS = 2
CHECKOUT = Path(__file__).parent.parent
README = CHECKOUT / "README.md"


def arguments(description: str | None, collections: bool = False) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--write", action="store_true", help="also put the tables into the docs")
    if collections:
        parser.add_argument("collections", type=Path, help="a folder of collections in the BEIR layout")
    return parser


def once(job: Callable[[], Any]) -> float:
    gc.collect()
    start = time.perf_counter()
    result = job()  # Held until the clock has stopped, so that freeing it is not timed.
    elapsed = time.perf_counter() - start
    del result
    return elapsed


def race(jobs: Mapping[str, Callable[[], Any]], rounds: int = 7, patience: float = 4) -> dict[str, float]:
    """Each job's median seconds. Jobs take turns; one that has used `patience` seconds gets no more."""
    times: dict[str, list[float]] = {name: [] for name in jobs}
    for _ in range(rounds):
        for name, job in jobs.items():
            if sum(times[name]) < patience:
                times[name].append(once(job))
    return {name: statistics.median(seconds) for name, seconds in times.items()}


def peak_megabytes(pid: int | str = "self") -> float:
    """The most memory that a process has had resident. Linux only."""
    status = Path(f"/proc/{pid}/status").read_text()
    return int(status.split("VmHWM:")[1].split()[0]) * 1024 / 1e6


def in_new_process(function: Callable[..., Any], *args: Any) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *args).result()


def python(code: str, *args: Any, checkout: Path = CHECKOUT, kernels: Path | None = None, **options: Any) -> str:
    """What `code` prints in a new interpreter, with `checkout`'s package and `kernels` as its kernel cache."""
    environment = os.environ | ({"NUMBA_CACHE_DIR": str(kernels)} if kernels else {})
    environment.pop("PYTHONDONTWRITEBYTECODE", None)
    command = [sys.executable, "-c", code, *map(str, args)]
    return subprocess.run(
        command, cwd=checkout, env=environment, check=True, stdout=subprocess.PIPE, text=True, **options
    ).stdout


def at_least(ratio: float, target: float) -> list[str]:
    """Two cells: a ratio, and how it stands to its target."""
    return [f"**{ratio:.2f}x**", f"{target:g}x or more: {'met' if ratio >= target else 'missed'}"]


def at_most(ratio: float, target: float) -> list[str]:
    return [f"**{ratio:.2f}x**", f"{target:g}x or less: {'met' if ratio <= target else 'missed'}"]


def _line(cells: Iterable[Any]) -> str:
    return "| " + " | ".join(map(str, cells)) + " |"


def _around(name: str, page: Path) -> list[str]:
    """The page's text before, between and after the markers for `name`, or all of it if it has none."""
    return re.split(rf"(?s)(?<=<!-- {name} -->\n)(.*?)(?=<!-- end -->)", page.read_text(), maxsplit=1)


def publish(name: str, header: list[str], rows: Iterable[Iterable[Any]], write: bool) -> None:
    """Print a Markdown table and, if `write`, put it between the docs' markers for `name`."""
    table = "\n".join(map(_line, [header, ["---"] * len(header), *rows]))
    print(f"\n{name}\n{table}", flush=True)
    for page in CHECKOUT.glob("docs/*.md") if write else ():
        before, *rest = _around(name, page)
        if rest:
            page.write_text(f"{before}{table}\n{rest[1]}")


def headline(job: str, leads_by_corpus: Mapping[str, float], peer: str, write: bool) -> None:
    """Print a job's range of leads and, if `write`, replace or add its row in the README's table.

    A lead is the peer's time over ours, so one below 1 is a loss.
    """
    ends = dict.fromkeys(f"{end(leads_by_corpus.values()):.1f}x" for end in (min, max))
    row = _line([job, " to ".join(ends), peer, len(leads_by_corpus)])
    print(row, flush=True)
    if write:
        before, table, after = _around("headline", README)
        rows = {line.split("|")[1].strip(): line for line in table.splitlines()} | {job: row}
        README.write_text(before + "\n".join(rows.values()) + "\n" + after)
