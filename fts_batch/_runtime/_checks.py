"""Checks of parameters, memory and optional dependencies, with errors that give the remedy."""

import importlib
from collections.abc import Collection
from numbers import Integral, Real
from types import ModuleType
from typing import Any

import numpy as np

# Parameters stay below this so that no product of them overflows a float32.
LARGEST_PARAMETER = 1e9


def number(name: str, value: Any, low: float = 0, high: float = LARGEST_PARAMETER) -> float:
    """`value` as a float from `low` to `high`. NaN is in no range."""
    message = f"{name} must be a number from {low:g} to {high:g}; got {value!r}."
    if isinstance(value, bool) or not isinstance(value, Real):
        raise TypeError(message)
    if not low <= float(value) <= high:
        raise ValueError(message)
    return float(value)


def whole_number(name: str, value: Any, low: int = 1, also: str = "") -> int:
    """`value` as an int of at least `low`. `also` names the other values that the caller accepts."""
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < low:
        raise ValueError(f"{name} must be a whole number of at least {low}{also}; got {value!r}.")
    return int(value)


def one_of(name: str, value: Any, choices: Collection[str]) -> str:
    """`value`, if it is among `choices`."""
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}; got {value!r}.")
    return value


def flag(name: str, value: Any) -> bool:
    """`value` as True or False."""
    if not isinstance(value, Integral | np.bool_) or value not in (True, False):
        raise TypeError(f"{name} must be True or False; got {value!r}.")
    return bool(value)


def float_type(dtype: Any) -> np.dtype[Any]:
    """`dtype` as float32 or float64."""
    name = getattr(dtype, "__name__", str(dtype))
    return np.dtype(one_of("dtype", "float64" if dtype is float else name, ("float32", "float64")))


def type_name(value: Any) -> str:
    """How an error names a type. Several libraries have a DataFrame, so the library comes first."""
    library = type(value).__module__.partition(".")[0]
    return type(value).__name__ if library == "builtins" else f"{library} {type(value).__name__}"


def require_memory(n_bytes: float, what: str, remedy: str) -> None:
    """Refuse a job before it allocates more memory than is free."""
    if n_bytes < 1 << 26:
        return
    import psutil

    free = psutil.virtual_memory().available
    if n_bytes > free:
        raise MemoryError(f"{what} would need {n_bytes / 1e9:,.1f} GB, but {free / 1e9:,.1f} GB is free. {remedy}")


def import_extra(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or name the extra that brings it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise ImportError(
            f"This needs {module}, from the {extra!r} extra: install fts-batch[{extra}] "
            f'(in a clone, pip install ".[{extra}]").'
        ) from error
