"""All numba policy: how kernels and the functions that they call are compiled, cached and called.

Python calls a `kernel`. A kernel calls `step`s, which are inlined, and `routine`s, which need not be.
"""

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

from fts_batch._runtime._process import LOADING_LOCK

Array: TypeAlias = np.ndarray[Any, Any]
Function = TypeVar("Function", bound=Callable[..., Any])

# Without numba's runtime (NRT), arrays are not reference-counted, so slices and tuples of arrays cost nothing in hot
# loops. The price is that a kernel cannot allocate: Python passes in its outputs and scratch space.
_OPTIONS = {"_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True}
_WRITABLE_PREFIXES = ("out", "scratch")


def kernel(function: Function) -> Function:
    """Compile `function` on its first call, to run without the GIL, and cache it where a folder is writable.

    A kernel takes its arguments by position, and may write only to parameters whose names start with ``out`` or
    ``scratch``. All other arrays reach it read-only, which also gives memory-mapped, Arrow and ordinary arrays one
    compiled signature.
    """
    return cast(Function, functools.wraps(function)(_Kernel(function)))


def step(function: Function) -> Function:
    """Let kernels call `function`, inlined. Called from Python, it is still plain Python."""
    return register_jitable(forceinline=True, **_OPTIONS)(function)


def routine(function: Function) -> Function:
    """Let kernels call `function`, without forcing it inline.

    A hot loop that is compiled on its own has all the registers, which it would not have inside a large kernel.
    """
    return register_jitable(**_OPTIONS)(function)


def read_only(value: Any) -> Any:
    """A read-only view of an array, or of each array in a named tuple. Any other value is returned as it is."""
    if isinstance(value, np.ndarray):
        view = value.view(np.ndarray)
        view.flags.writeable = False
        return view
    if hasattr(value, "_make"):
        return value._make(map(read_only, value))
    return value


class _Kernel:
    """Wraps numba's dispatcher, to make inputs read-only and to survive a cache that cannot be read or written."""

    def __init__(self, function: Any) -> None:
        self._function = function
        self._is_writable = [name.startswith(_WRITABLE_PREFIXES) for name in inspect.signature(function).parameters]
        self.dispatcher: Any = None

    def __call__(self, *given: Any) -> Any:
        arguments = [
            value if is_writable else read_only(value)
            for value, is_writable in zip(given, self._is_writable, strict=True)
        ]
        dispatcher = self.dispatcher or self._create_dispatcher()
        try:
            return dispatcher(*arguments)
        except Exception as error:
            if not _is_cache_failure(error, dispatcher, arguments):
                raise
        # The cache only saves time, so this process does without it, and the next process fills it again.
        self._discard_cache(dispatcher)
        return self.dispatcher(*arguments)

    def _create_dispatcher(self) -> Any:
        with LOADING_LOCK:
            if self.dispatcher is None:
                # numba names its cache files after the function, so the tag becomes a part of their key.
                self._function.__qualname__ += _cache_tag(self._function)
                try:
                    self.dispatcher = self._jit(cache=True)
                except (RuntimeError, OSError):  # No folder is writable.
                    self.dispatcher = self._jit(cache=False)
        return self.dispatcher

    def _discard_cache(self, failed: Any) -> None:
        """Replace the `failed` dispatcher by one that has no cache, unless another thread has, and delete its files."""
        with LOADING_LOCK:
            if self.dispatcher is failed:
                self.dispatcher = self._jit(cache=False)
                with contextlib.suppress(OSError):
                    for file in Path(failed.stats.cache_path).glob(f"*.{self._function.__qualname__}-*"):
                        file.unlink()

    def _jit(self, cache: bool) -> Any:
        return numba.njit(self._function, nogil=True, cache=cache, **_OPTIONS)


def _is_cache_failure(error: Exception, dispatcher: Any, arguments: list[Any]) -> bool:
    """Whether a damaged cache or a full disk caused `error`, and not the compiler or the kernel itself."""
    if isinstance(error, numba.NumbaError):
        return False
    was_loaded = tuple(map(numba.typeof, arguments)) in dispatcher.signatures
    return not was_loaded or isinstance(error, OSError)


# The cache's key


def _cache_tag(function: Any) -> str:
    """A suffix for a kernel's name, which changes whenever its compiled code would.

    numba's own key covers only the kernel's file. This adds the modules that it imports at any depth, those of the
    steps in its closure, this module's options, and whether bounds are checked.
    """
    seen: set[str] = set()
    pending = {__name__, function.__module__}
    pending |= {cell.cell_contents.__module__ for cell in function.__closure__ or ()}
    while pending:
        name = pending.pop()
        seen.add(name)
        pending |= _imported_modules(name) - seen
    checksum = sum(map(_source_checksum, seen))
    return f"_{checksum:x}_checked" if numba.config.BOUNDSCHECK else f"_{checksum:x}"


@functools.cache
def _imported_modules(module: str) -> set[str]:
    """The modules of this package that define the functions and classes which `module` imports."""
    callables = filter(callable, vars(sys.modules[module]).values())
    origins = {str(getattr(value, "__module__", "")) for value in callables}
    return {origin for origin in origins if origin.startswith("fts_batch.")}


@functools.cache
def _source_checksum(module: str) -> int:
    """A checksum of a module's source and of its global numbers, which may be imported and which numba compiles in."""
    constants = [value for value in vars(sys.modules[module]).values() if isinstance(value, int | float)]
    source = Path(inspect.getfile(sys.modules[module])).read_bytes()
    return zlib.crc32(source + repr(constants).encode())


# What happens while numba compiles


class _CompileNotice(event.Listener):
    """Tells a user at a terminal, once, why the first call takes long."""

    was_shown = False

    def on_start(self, compiling: Any) -> None:
        is_ours = compiling.data["dispatcher"].py_func.__module__.startswith("fts_batch.")
        if is_ours and not self.was_shown and sys.stderr and sys.stderr.isatty():
            self.was_shown = True
            print("fts_batch is compiling its kernels, once. `fts-batch compile` does this ahead.", file=sys.stderr)

    def on_end(self, compiling: Any) -> None:
        pass


class _ForkGuard(event.Listener):
    """Makes a fork wait while numba holds its compiler lock, which would stay held in the child."""

    def on_start(self, _: Any) -> None:
        LOADING_LOCK.acquire()

    def on_end(self, _: Any) -> None:
        LOADING_LOCK.release()


class _GarbageCollectorPause(event.Listener):
    """Pauses the search for reference cycles, which is slow among the millions of objects that numba makes."""

    def __init__(self) -> None:
        self._was_enabled: list[bool] = []  # A stack, since compilations nest.

    def on_start(self, _: Any) -> None:
        self._was_enabled.append(gc.isenabled())
        gc.disable()

    def on_end(self, _: Any) -> None:
        if self._was_enabled.pop():
            gc.enable()


event.register("numba:compile", _CompileNotice())
event.register("numba:compiler_lock", _ForkGuard())
event.register("numba:compiler_lock", _GarbageCollectorPause())
