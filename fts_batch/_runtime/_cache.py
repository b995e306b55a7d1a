"""The cache of compiled kernels: what makes an entry stale, and living without one that is damaged."""

import contextlib
import functools
import gc
import inspect
import sys
import zlib
from pathlib import Path
from typing import Any

import numba
from numba.core.caching import FunctionCache
from numba.core.registry import CPUDispatcher

from fts_batch._runtime._steps import KernelLibrary, LeanCompiler


class CachingDispatcher(CPUDispatcher):
    def enable_caching(self) -> None:
        with contextlib.suppress(RuntimeError, OSError):  # No folder is writable.
            self._cache = _Cache(self.py_func)


class Compiler(LeanCompiler):
    """Runs only when the cache has nothing."""

    def compile_extra(self, function: Any) -> Any:
        _announce()
        self.state.library = KernelLibrary(self.state.targetctx.codegen(), function.__qualname__)
        self.state.library.enable_object_caching()
        was_collecting = gc.isenabled()
        gc.disable()  # The compiler makes millions of objects, and looking for cycles among them is slow.
        try:
            return super().compile_extra(function)
        finally:
            if was_collecting:
                gc.enable()


@functools.cache
def _announce() -> None:
    if sys.stderr and sys.stderr.isatty():
        print("fts_batch is compiling its kernels, once. `fts-batch compile` does this ahead.", file=sys.stderr)


class _Cache(FunctionCache):
    """A cache only saves time, so a file that cannot be read or written means compiling afresh."""

    def load_overload(self, signature: Any, context: Any) -> Any:
        try:
            # numba would first import all its implementations, which is slow. A kernel with no runtime needs none.
            return self._load_overload(signature, context)
        except Exception:  # A cut file can fail in any way.
            with contextlib.suppress(OSError):
                self.flush()
            return None

    def save_overload(self, signature: Any, result: Any) -> None:
        with contextlib.suppress(Exception):
            super().save_overload(signature, result)


def cache_tag(*modules: str) -> str:
    """Name what numba's cache key leaves out: the code that `modules` import at any depth, and bounds checks."""
    seen, waiting = set[str](), set(modules)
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
