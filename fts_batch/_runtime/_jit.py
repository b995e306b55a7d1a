"""All numba policy: how kernels and their steps are compiled, cached and called."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, TypeAlias, TypeVar, cast

import numpy as np

from fts_batch._runtime._cache import CachingDispatcher, Compiler, cache_tag
from fts_batch._runtime._forks import LOADING
from fts_batch._runtime._steps import register_step

Array: TypeAlias = np.ndarray[Any, Any]
Function = TypeVar("Function", bound=Callable[..., Any])

# Without numba's runtime, arrays are not reference-counted, so slices and tuples of arrays are free in hot
# loops. The price is that a kernel cannot allocate: Python passes in its outputs and scratch space.
_OPTIONS = {"_nrt": False, "nopython": True, "nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}


def step(function: Function) -> Function:
    """Let kernels call `function`, inlined. Called from Python, it is still plain Python."""
    register_step(function, is_inlined=True)
    return function


def routine(function: Function) -> Function:
    """A `step` that is not inlined. In a large kernel, that leaves a hot loop all the registers."""
    register_step(function, is_inlined=False)
    return function


def kernel(function: Function) -> Function:
    """Compile `function` on its first call, to run without the GIL, and cache it where a folder is writable.

    A kernel may write only to parameters whose names start with ``out`` or ``scratch``. All other arrays
    reach it read-only, which also gives mapped, Arrow and ordinary arrays one compiled signature.
    """
    writable = [name.startswith(("out", "scratch")) for name in inspect.signature(function).parameters]
    made: list[Any] = []

    def compiled() -> Any:
        with LOADING:
            if not made:
                function.__qualname__ += cache_tag(__name__, function.__module__)
                dispatcher = CachingDispatcher(function, targetoptions=_OPTIONS, pipeline_class=Compiler)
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
