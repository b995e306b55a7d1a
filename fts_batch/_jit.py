"""All numba policy: how kernels and their steps are compiled, cached and called."""

import contextlib
import functools
import inspect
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


def step(function: Function) -> Function:
    """Let kernels call `function`, inlined. Called from Python, it is still plain Python."""
    return cast(Function, register_jitable(forceinline=True, **_OPTIONS)(function))


def kernel(function: Function) -> Function:
    """Compile `function` on its first call, to run without the GIL, and cache it where a folder is writable.

    A kernel may write only to parameters whose names start with ``out`` or ``scratch``. All other arrays
    reach it read-only, which also gives mapped, Arrow and ordinary arrays one compiled signature.
    """
    writable = [name.startswith(("out", "scratch")) for name in inspect.signature(function).parameters]
    function.__qualname__ += _cache_tag(function)
    compiled = numba.njit(nogil=True, **_OPTIONS)(function)
    with contextlib.suppress(RuntimeError):
        compiled.enable_caching()

    @functools.wraps(function)
    def call(*args: Any) -> Any:
        return compiled(*[arg if keep else read_only(arg) for arg, keep in zip(args, writable, strict=True)])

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
    """Name what numba's cache key leaves out: the files that the kernel imports from, and bounds checks."""
    imported = [value for value in function.__globals__.values() if callable(value)]
    ours = [value for value in imported if str(getattr(value, "__module__", "")).startswith("fts_batch.")]
    checksum = sum(map(_module_checksum, {value.__module__ for value in ours} - {function.__module__}))
    return f"_{checksum:x}" + ("_checked" if numba.config.BOUNDSCHECK else "")


@functools.cache
def _module_checksum(name: str) -> int:
    path = Path(__file__).parent.parent.joinpath(*name.split(".")).with_suffix(".py")
    return zlib.crc32(path.read_bytes())
