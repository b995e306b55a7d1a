"""Processes that each run one checkout's package under this checkout's benchmarks, so that versions can race."""

import multiprocessing
import subprocess
import sys
import traceback
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import partial
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from benchmarks.measure import CHECKOUT, TimedElsewhere, checkouts, once

START = """
import sys
sys.path[0] = sys.argv[1]
import fts_batch
sys.path[0] = sys.argv[2]
from benchmarks.workers import serve
serve(int(sys.argv[3]))
"""


class Held(NamedTuple):
    """Among the arguments of a call in a worker, this stands for what the worker holds under `name`."""

    name: str


class Worker:
    """Functions travel by name, so they must come from a module other than the one that is being run."""

    def __init__(self, checkout: Path) -> None:
        self.connection, theirs = multiprocessing.Pipe()
        with theirs:
            command = [sys.executable, "-c", START, str(checkout), str(CHECKOUT), str(theirs.fileno())]
            self.process = subprocess.Popen(command, pass_fds=[theirs.fileno()])

    def put(self, name: str, value: Any) -> Held:
        return self.hold(name, _itself, value)

    def hold(self, name: str, function: Callable[..., Any], *args: Any) -> Held:
        """Leave the call's result in the worker."""
        self._ask("hold", name, function, args)
        return Held(name)

    def call(self, function: Callable[..., Any] | Held, *args: Any) -> Any:
        return self._ask("call", None, function, args)

    def job(self, function: Callable[..., Any] | Held, *args: Any) -> TimedElsewhere:
        """The clock runs inside the worker, around the call alone."""
        return TimedElsewhere(partial(self._ask, "time", None, function, args))

    def close(self) -> None:
        self.connection.close()
        self.process.wait()

    def _ask(self, *request: Any) -> Any:
        self.connection.send(request)
        failure, answer = self.connection.recv()
        if failure:
            raise RuntimeError(f"The worker for {self.process.args[3]} failed:\n{failure}")
        return answer


def _itself(value: Any) -> Any:
    return value


def serve(descriptor: int) -> None:
    connection, held = Connection(descriptor), {}

    def answer(action: str, name: str | None, function: Any, args: tuple[Any, ...]) -> Any:
        call = partial(*(held[item.name] if isinstance(item, Held) else item for item in (function, *args)))
        if action == "hold":
            held[name] = call()
            return None
        return once(call) if action == "time" else call()

    with suppress(EOFError, BrokenPipeError, KeyboardInterrupt):
        while True:
            request = connection.recv()
            try:
                connection.send((None, answer(*request)))
            except Exception:
                connection.send((traceback.format_exc(), None))


@contextmanager
def started(against: Path | None) -> Iterator[dict[str, Worker]]:
    """A worker for this checkout and, if there is one, for the other."""
    with ExitStack() as stack:
        yield {name: stack.enter_context(closing(Worker(path))) for name, path in checkouts(against).items()}


def identical(first: Any, second: Any) -> bool:
    """Whether two results have the same ids in the same order, and the same bits in their numbers."""
    if isinstance(first, pd.DataFrame):
        return list(first) == list(second) and all(identical(first[name], second[name]) for name in first)
    if sparse.issparse(first):
        first, second = (matrix.tocsr().sorted_indices() for matrix in (first, second))
        return all(identical(getattr(first, name), getattr(second, name)) for name in ("indptr", "indices", "data"))
    if isinstance(first, pd.Series) and first.dtype.kind != "f":
        return first.equals(second)
    first, second = np.asarray(first), np.asarray(second)
    return first.tobytes() == second.tobytes() if first.dtype.kind == "f" else np.array_equal(first, second)


def agreed(workers: Mapping[str, Worker], function: Callable[..., Any] | Held, *args: Any) -> Any:
    """The call's result, which must be identical in every worker."""
    first, *others = (worker.call(function, *args) for worker in workers.values())
    assert all(identical(first, other) for other in others), f"The checkouts' results differ: {function}, {args}."
    return first
