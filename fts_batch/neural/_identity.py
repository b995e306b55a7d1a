"""What tells one model from another, so that neither gets the other's vectors."""

import hashlib
import inspect
from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path
from types import CodeType
from typing import Any

import numpy as np

_DEPTH = 8


def identity_of(model: Any) -> str:
    """A name on the hub stands for itself. Anything else is known by a digest of what it holds."""
    if isinstance(model, str) and not Path(model).is_dir():
        return model
    digest = hashlib.sha256()
    for part in _folder_parts(Path(model)) if isinstance(model, str) else _parts(model, _DEPTH, {}):
        digest.update(part)
    kind = "a folder" if isinstance(model, str) else getattr(model, "__name__", type(model).__name__)
    return f"{kind} ({digest.hexdigest()[:16]})"


def _folder_parts(folder: Path) -> Iterator[bytes]:
    for path in sorted(path for path in folder.rglob("*") if path.suffix in (".json", ".safetensors")):
        with path.open("rb") as file:
            yield hashlib.file_digest(file, "sha256").digest()


def _parts(value: Any, depth: int, seen: dict[int, Any], is_mutable: bool = False) -> Iterator[bytes]:
    """Code, constants and arrays. In lists and dicts only arrays count, since a function may keep a log there."""
    if isinstance(value, str | bytes | int | float | Path):
        yield b"" if is_mutable else repr(value).encode()
    elif isinstance(value, np.ndarray) and value.dtype != object:
        yield repr(value.shape).encode() + value.tobytes()
    elif depth and id(value) not in seen:
        seen[id(value)] = value
        for inner in _held_by(value):
            yield from _parts(inner, depth - 1, seen, is_mutable or isinstance(value, list | dict))


def _held_by(value: Any) -> Iterable[Any]:
    if isinstance(value, tuple | list | dict):
        return tuple(value.values() if isinstance(value, dict) else value)
    if isinstance(value, CodeType):
        return value.co_code, *value.co_names, *value.co_consts
    if isinstance(value, partial):
        return value.func, *value.args, *value.keywords.values()
    if inspect.ismethod(value):
        return value.__name__, value.__self__
    if inspect.isfunction(value):
        named = [value.__globals__.get(name) for name in _names(value.__code__)]
        defaults = *(value.__defaults__ or ()), *(value.__kwdefaults__ or {}).values()
        return value.__code__, *defaults, *inspect.getclosurevars(value).nonlocals.values(), *named
    if inspect.ismodule(value) or inspect.isclass(value):
        return (value.__name__,)
    if hasattr(value, "state_dict"):
        settings = [repr(getattr(value, name, None)) for name in ("prompts", "max_seq_length", "truncate_dim")]
        return repr(value), *settings, *(tensor.float().cpu().numpy() for tensor in value.state_dict().values())
    code = type(value).__call__ if callable(value) else None
    return type(value).__name__, code, *getattr(value, "__dict__", {}).values()


def _names(code: CodeType) -> list[str]:
    """Those that the code uses, in its comprehensions and inner functions too."""
    return [
        *code.co_names,
        *(name for inner in code.co_consts if isinstance(inner, CodeType) for name in _names(inner)),
    ]
