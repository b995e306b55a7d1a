"""Checks of parameters, memory and optional dependencies, with errors that give the remedy."""

import functools
import importlib
import inspect
import sys
import warnings
from collections.abc import Collection
from numbers import Integral, Real
from types import ModuleType
from typing import Any

import numpy as np

# Parameters stay below this so that no product of them overflows a float32.
LARGEST_PARAMETER = 1e9
_LONGEST_SHOWN = 100


def brief(value: Any) -> str:
    """How an error shows a user's value, which may be of any size."""
    try:
        text = repr(value[:_LONGEST_SHOWN] if isinstance(value, str | bytes) else value)
    except ValueError:  # Python refuses to print a huge integer.
        text = f"a huge {type(value).__name__}"
    return text if len(text) <= _LONGEST_SHOWN else f"{text[:_LONGEST_SHOWN]}..."


def number(name: str, value: Any, low: float = 0, high: float = LARGEST_PARAMETER) -> float:
    """`value` as a float from `low` to `high`. NaN is in no range."""
    is_number: Any = isinstance(value, Real) and not isinstance(value, bool)
    if not (is_number and low <= value <= high):
        error = ValueError if is_number else TypeError
        raise error(f"{name} must be a number from {low:g} to {high:g}; got {brief(value)}.")
    return float(value)


def whole_number(name: str, value: Any, low: int = 1, also: str = "") -> int:
    """`value` as an int of at least `low`. `also` names the other values that the caller accepts."""
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < low:
        raise ValueError(f"{name} must be a whole number of at least {low}{also}; got {brief(value)}.")
    return int(value)


def machine_count(name: str, value: Any) -> int:
    """A `whole_number` of things to make or do, which unlike a cut-off cannot be endless."""
    if whole_number(name, value) > sys.maxsize:
        raise ValueError(f"{name} must be a whole number from 1 to {sys.maxsize:,}; got {brief(value)}.")
    return int(value)


def one_of(name: str, value: Any, choices: Collection[str]) -> str:
    """`value`, if it is among `choices`."""
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}; got {brief(value)}.")
    return value


def flag(name: str, value: Any) -> bool:
    """`value` as True or False."""
    if not isinstance(value, Integral | np.bool_) or value not in (True, False):
        raise TypeError(f"{name} must be True or False; got {brief(value)}.")
    return bool(value)


def float_type(dtype: Any) -> np.dtype[Any]:
    """`dtype` as float32 or float64."""
    name = getattr(dtype, "__name__", str(dtype))
    return np.dtype(one_of("dtype", "float64" if dtype is float else name, ("float32", "float64")))


def type_name(value: Any) -> str:
    """How an error names a type. Several libraries have a DataFrame, so the library comes first."""
    library = type(value).__module__.partition(".")[0]
    return type(value).__name__ if library == "builtins" else f"{library} {type(value).__name__}"


def import_extra(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or name the extra that brings it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise ImportError(
            f"This needs {module}, from the {extra!r} extra: install fts-batch[{extra}] "
            f'(in a clone, pip install ".[{extra}]").'
        ) from error


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    """Warn at the line of the user's own code, however deep the call."""
    frame, level = inspect.currentframe(), 1
    while frame and frame.f_globals.get("__name__", "").startswith("fts_batch."):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)


class Immutable:
    """Once it is made, an assignment to a parameter would have no effect or only half of one. So it is refused."""

    def __init_subclass__(cls) -> None:
        initialise = cls.__init__

        @functools.wraps(initialise)
        def sealing(self: Any, *args: Any, **kwargs: Any) -> None:
            initialise(self, *args, **kwargs)
            if type(self) is cls:
                vars(self)["_is_sealed"] = True

        cls.__init__ = sealing  # type: ignore[method-assign]

    def __setattr__(self, name: str, value: Any) -> None:
        is_parameter = not name.startswith("_") and not callable(getattr(type(self), name, None))
        if is_parameter and "_is_sealed" in vars(self):
            maker = "its replace" if hasattr(self, "replace") else type(self).__name__
            raise AttributeError(f"A {type(self).__name__} cannot be changed. Make another, with {maker}({name}=...).")
        super().__setattr__(name, value)
