"""Timing, peak memory, and the tables that go into the docs."""

import argparse
import gc
import multiprocessing
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

THREADS = 2
CHECKOUT = Path(__file__).parent.parent
README = CHECKOUT / "README.md"
OURS, EARLIER = "fts_batch", "earlier version"
COMMAND = "from fts_batch.cli import main; main()"


def arguments(description: str | None, collections: bool = False) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--write", action="store_true", help="also put the tables into the docs")
    if collections:
        parser.add_argument("collections", type=Path, help="a folder of collections in the BEIR layout")
    return parser


def checkout_folder(text: str) -> Path:
    """Without this check, a wrong path would quietly give the installed package."""
    if not Path(text, "fts_batch", "__init__.py").exists():
        raise argparse.ArgumentTypeError(f"{text} is not a checkout of fts_batch")
    return Path(text).resolve()


def add_against(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--against", type=checkout_folder, metavar="CHECKOUT", help="an earlier version to run too")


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
    """Each job's median seconds. Jobs take turns; one that has used `patience` seconds gets no more."""
    taken: dict[str, list[float]] = {name: [] for name in jobs}
    for _ in range(rounds):
        for name, job in jobs.items():
            if sum(taken[name]) < patience:
                taken[name].append(once(job))
    return {name: statistics.median(seconds) for name, seconds in taken.items()}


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
