"""All numba policy: how kernels and their steps are compiled, cached and called."""

import contextlib
import functools
import gc
import inspect
import sys
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeAlias, TypeVar, cast

import numba
import numpy as np
from numba.core import event
from numba.extending import register_jitable

from fts_batch._runtime._forks import LOADING

Array: TypeAlias = np.ndarray[Any, Any]
Function = TypeVar("Function", bound=Callable[..., Any])

# Without numba's runtime, arrays are not reference-counted, so slices and tuples of arrays are free in hot
# loops. The price is that a kernel cannot allocate: Python passes in its outputs and scratch space.
_OPTIONS = {"_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True}


def step(function: Function) -> Function:
    """Let kernels call `function`, inlined. Called from Python, it is still plain Python."""
    return register_jitable(forceinline=True, **_OPTIONS)(function)


def routine(function: Function) -> Function:
    """A `step` that is not forced inline. In a large kernel, that leaves a hot loop all the registers."""
    return register_jitable(**_OPTIONS)(function)


def kernel(function: Function) -> Function:
    """Compile `function` on its first call, to run without the GIL, and cache it where a folder is writable.

    A kernel may write only to parameters whose names start with ``out`` or ``scratch``. All other arrays
    reach it read-only, which also gives mapped, Arrow and ordinary arrays one compiled signature.
    """
    return cast(Function, functools.wraps(function)(_Kernel(function)))


def read_only(value: Any) -> Any:
    """A read-only view of an array, or of each array in a named tuple."""
    if isinstance(value, np.ndarray):
        value = value.view(np.ndarray)
        value.flags.writeable = False
    elif hasattr(value, "_make"):
        value = value._make(map(read_only, value))
    return value


class _Kernel:
    def __init__(self, function: Any) -> None:
        self._function = function
        self._is_writable = [name.startswith(("out", "scratch")) for name in inspect.signature(function).parameters]
        self.dispatcher: Any = None

    def __call__(self, *given: Any) -> Any:
        arguments = [
            value if is_writable else read_only(value)
            for value, is_writable in zip(given, self._is_writable, strict=True)
        ]
        dispatcher = self.dispatcher or self._first_dispatcher()
        try:
            return dispatcher(*arguments)
        except Exception as error:
            has_run = tuple(map(numba.typeof, arguments)) in dispatcher.signatures and not isinstance(error, OSError)
            if has_run or isinstance(error, numba.NumbaError):
                raise
        # The cache is damaged or full. It only saves time, so this process does without, and the next fills it again.
        self._discard_cache(dispatcher)
        return self.dispatcher(*arguments)

    def _first_dispatcher(self) -> Any:
        with LOADING:
            if self.dispatcher is None:
                # numba names its cache files after the function, so the tag becomes a part of their key.
                self._function.__qualname__ += _cache_tag(self._function.__module__)
                try:
                    self.dispatcher = self._jit(cache=True)
                except (RuntimeError, OSError):  # No folder is writable.
                    self.dispatcher = self._jit(cache=False)
        return self.dispatcher

    def _discard_cache(self, failed: Any) -> None:
        with LOADING:
            if self.dispatcher is failed:
                self.dispatcher = self._jit(cache=False)
                with contextlib.suppress(OSError):
                    for file in Path(failed.stats.cache_path).glob(f"*.{self._function.__qualname__}-*"):
                        file.unlink()

    def _jit(self, cache: bool) -> Any:
        return numba.njit(self._function, nogil=True, cache=cache, **_OPTIONS)


def _cache_tag(module: str) -> str:
    """Name what numba's cache key leaves out: the code that `module` imports at any depth, and bounds checks."""
    seen: set[str] = set()
    waiting = {__name__, module}
    while waiting:
        name = waiting.pop()
        seen.add(name)
        waiting |= _imported_modules(name) - seen
    checksum = sum(map(_source_checksum, seen))
    return f"_{checksum:x}_checked" if numba.config.BOUNDSCHECK else f"_{checksum:x}"


@functools.cache
def _imported_modules(module: str) -> set[str]:
    """Those of our modules that `module` takes code from."""
    homes = {str(getattr(value, "__module__", "")) for value in vars(sys.modules[module]).values() if callable(value)}
    return {home for home in homes if home.startswith("fts_batch.")}


@functools.cache
def _source_checksum(module: str) -> int:
    """Of a module's source and the numbers that it imports, which numba compiles in as constants."""
    numbers = [value for value in vars(sys.modules[module]).values() if isinstance(value, int | float)]
    source = Path(inspect.getfile(sys.modules[module])).read_bytes()
    return zlib.crc32(source + repr(numbers).encode())


class _Announcer(event.Listener):
    """Tells a user at a terminal why the first call takes long."""

    has_spoken = False

    def on_start(self, compiling: Any) -> None:
        is_ours = compiling.data["dispatcher"].py_func.__module__.startswith("fts_batch.")
        if is_ours and not self.has_spoken and sys.stderr and sys.stderr.isatty():
            self.has_spoken = True
            print("fts_batch is compiling its kernels, once. `fts-batch compile` does this ahead.", file=sys.stderr)

    def on_end(self, compiling: Any) -> None:
        pass


class _CollectorPause(event.Listener):
    """numba makes millions of objects as it compiles or loads, and looking for cycles among them is slow."""

    def __init__(self) -> None:
        self._were_collecting: list[bool] = []

    def on_start(self, _: Any) -> None:
        self._were_collecting.append(gc.isenabled())
        gc.disable()

    def on_end(self, _: Any) -> None:
        if self._were_collecting.pop():
            gc.enable()


event.register("numba:compile", _Announcer())
event.register("numba:compiler_lock", _CollectorPause())
