"""Checks of parameters and optional dependencies, and the pieces that errors and warnings are made of.

A check takes the parameter's name and the user's value. It returns the value in a plain type, or raises an error that
names the parameter, what is allowed and what was received.
"""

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
_MAX_REPR_LENGTH = 100


def check_number(name: str, value: Any, low: float = 0, high: float = LARGEST_PARAMETER) -> float:
    """Return `value` as a float, if it is from `low` to `high`. NaN is in no range."""
    is_number: Any = isinstance(value, Real) and not isinstance(value, bool)
    if not (is_number and low <= value <= high):
        error = ValueError if is_number else TypeError
        raise error(f"{name} must be a number from {low:g} to {high:g}; got {short_repr(value)}.")
    return float(value)


def check_integer(name: str, value: Any, low: int = 1, also: str = "") -> int:
    """Return `value` as an int, if it is at least `low`.

    `also` goes into the error, to name any other values that the caller accepts.
    """
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < low:
        raise ValueError(f"{name} must be a whole number of at least {low}{also}; got {short_repr(value)}.")
    return int(value)


def check_count(name: str, value: Any) -> int:
    """Return `value` as a positive int that fits a machine word.

    This is for a count of things to make or do, such as iterations. A cut-off, such as k, may be of any size.
    """
    count = check_integer(name, value)
    if count > sys.maxsize:
        raise ValueError(f"{name} must be a whole number from 1 to {sys.maxsize:,}; got {short_repr(value)}.")
    return count


def check_choice(name: str, value: Any, choices: Collection[str]) -> str:
    """Return `value`, if it is among `choices`."""
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}; got {short_repr(value)}.")
    return value


def check_flag(name: str, value: Any) -> bool:
    """Return `value` as a bool, if it is True, False, 1 or 0."""
    if not isinstance(value, Integral | np.bool_) or value not in (True, False):
        raise TypeError(f"{name} must be True or False; got {short_repr(value)}.")
    return bool(value)


def check_float_dtype(dtype: Any) -> np.dtype[Any]:
    """Return `dtype` as a NumPy dtype, if it stands for float32 or float64."""
    name = "float64" if dtype is float else getattr(dtype, "__name__", str(dtype))
    return np.dtype(check_choice("dtype", name, ("float32", "float64")))


def import_extra(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or raise an error that names the extra which installs it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise ImportError(
            f"This needs {module}, from the {extra!r} extra: install fts-batch[{extra}] "
            f'(in a clone, pip install ".[{extra}]").'
        ) from error


class Immutable:
    """A base class whose public attributes cannot be assigned once the constructor has returned.

    The constructor derives other state from the parameters, so a later assignment would take effect in part or not
    at all.
    """

    def __init_subclass__(cls) -> None:
        initialise = cls.__init__

        @functools.wraps(initialise)
        def initialise_and_freeze(self: Any, *args: Any, **kwargs: Any) -> None:
            initialise(self, *args, **kwargs)
            # A base class's constructor returns while the subclass's still has attributes to set.
            if type(self) is cls:
                vars(self)["_is_sealed"] = True

        cls.__init__ = initialise_and_freeze  # type: ignore[method-assign]

    def __setattr__(self, name: str, value: Any) -> None:
        is_parameter = not name.startswith("_") and not callable(getattr(type(self), name, None))
        if is_parameter and "_is_sealed" in vars(self):
            maker = "its replace" if hasattr(self, "replace") else type(self).__name__
            raise AttributeError(f"A {type(self).__name__} cannot be changed. Make another, with {maker}({name}=...).")
        super().__setattr__(name, value)


def short_repr(value: Any) -> str:
    """The repr of a user's value, truncated to fit in an error message."""
    if isinstance(value, str | bytes):
        value = value[:_MAX_REPR_LENGTH]
    try:
        text = repr(value)
    except ValueError:  # Python refuses to print a huge integer.
        text = f"a huge {type(value).__name__}"
    return text if len(text) <= _MAX_REPR_LENGTH else f"{text[:_MAX_REPR_LENGTH]}..."


def type_name(value: Any) -> str:
    """The name of a value's type, for an error. Several libraries have a DataFrame, so the library comes first."""
    library = type(value).__module__.partition(".")[0]
    name = type(value).__name__
    return name if library == "builtins" else f"{library} {name}"


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    """Issue a warning that points at the user's own line of code, however deep in the package the call is."""
    frame = inspect.currentframe()
    level = 1
    while frame and frame.f_globals.get("__name__", "").startswith("fts_batch."):
        frame = frame.f_back
        level += 1
    warnings.warn(message, category, stacklevel=level)
