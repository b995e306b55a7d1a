"""All numba policy: how kernels and their steps are compiled, cached and called."""

import contextlib
import functools
import inspect
import sys
import threading
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeAlias, TypeVar, cast

import numba
import numpy as np
from numba.extending import register_jitable

Array: TypeAlias = np.ndarray[Any, Any]
Function = TypeVar("Function", bound=Callable[..., Any])

# Without numba's runtime, arrays are not reference-counted, so slices and tuples of arrays are free in hot
# loops. The price is that a kernel cannot allocate: Python passes in its outputs and scratch space.
_OPTIONS = {"_nrt": False, "error_model": "numpy"}
_MAKING = threading.Lock()


def step(function: Function) -> Function:
    """Let kernels call `function`, inlined. Called from Python, it is still plain Python."""
    return cast(Function, register_jitable(forceinline=True, **_OPTIONS)(function))


def kernel(function: Function) -> Function:
    """Compile `function` on its first call, to run without the GIL, and cache it where a folder is writable.

    A kernel may write only to parameters whose names start with ``out`` or ``scratch``. All other arrays
    reach it read-only, which also gives mapped, Arrow and ordinary arrays one compiled signature.
    """
    writable = [name.startswith(("out", "scratch")) for name in inspect.signature(function).parameters]
    made: list[Any] = []

    def compiled() -> Any:
        with _MAKING:
            if not made:
                function.__qualname__ += _cache_tag(function)
                dispatcher = numba.njit(nogil=True, **_OPTIONS)(function)
                with contextlib.suppress(RuntimeError):
                    dispatcher.enable_caching()
                made.append(dispatcher)
        return made[0]

    @functools.wraps(function)
    def call(*args: Any) -> Any:
        run = made[0] if made else compiled()
        return run(*[arg if keep else read_only(arg) for arg, keep in zip(args, writable, strict=True)])

    call.compiled = compiled  # type: ignore[attr-defined]
    return cast(Function, call)


def read_only(value: Any) -> Any:
    """A read-only view of an array, or of each array in a named tuple."""
    if isinstance(value, np.ndarray):
        value = value.view(np.ndarray)
        value.flags.writeable = False
    elif hasattr(value, "_make"):
        value = value._make(map(read_only, value))
    return value


def _cache_tag(function: Callable[..., Any]) -> str:
    """Name what numba's cache key leaves out: this policy, what the kernel imports at any depth, and bounds checks."""
    seen, waiting = set[str](), {__name__, function.__module__}
    while waiting:
        seen.add(name := waiting.pop())
        waiting |= _fingerprint(name)[1] - seen
    return f"_{sum(_fingerprint(name)[0] for name in seen):x}" + ("_checked" if numba.config.BOUNDSCHECK else "")


@functools.cache
def _fingerprint(module: str) -> tuple[int, frozenset[str]]:
    """A checksum of a module's source and the numbers that it imports, and our modules that it takes code from."""
    values = list(vars(sys.modules[module]).values())
    numbers = repr([value for value in values if isinstance(value, int | float)]).encode()
    homes = {str(getattr(value, "__module__", "")) for value in values if callable(value)}
    source = Path(inspect.getfile(sys.modules[module])).read_bytes()
    return zlib.crc32(source + numbers), frozenset(home for home in homes if home.startswith("fts_batch."))
