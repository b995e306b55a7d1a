"""A scorer as a value: from its arguments to plain JSON, and back.

A dict with a text under ``"kind"`` is a node, and has ``"params"``. Most nodes are scorers of the registry. The others
stand for values that JSON lacks: `TABLE`, `MAPPING`, `ARRAY`, one of the saved `MODELS`, and `GIVEN` for all the rest.
"""

import functools
import inspect
import json
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from fts_batch._kinds import KINDS, MODELS, is_among, registered_class
from fts_batch._runtime import Array, brief, one_of
from fts_batch._storage import Location, PathLike, local_path
from fts_batch._tables import id_keys, to_arrow
from fts_batch.index import Index

TABLE = "Table"
MAPPING = "Mapping"
ARRAY = "Array"
GIVEN = "Given"
# These say how to run, and change no score. So they belong to the caller, and never to a spec.
RUN_OPTIONS = ("n_jobs", "progress", "cache", "device")
# Each Neighbours multiplies the work by its n, so it counts as two levels.
_DEEPEST = 10
TOO_DEEP = f"Scorers may be nested {_DEEPEST} deep, where Neighbours counts as two. Put the parts in one Hybrid."
_DEEPEST_JSON = 8 * _DEEPEST


_OF_A_MODEL = {"model", "digest_version"}


class StaleError(ValueError):
    """What a constructor was given as ``worked_out`` does not fit its other arguments."""


def kind_named(name: Any) -> Any:
    return registered_class(one_of("kind", name, KINDS))


def is_registered(scorer: Any) -> bool:
    return is_among(scorer, KINDS)


@functools.cache
def parameters_of(kind: type) -> tuple[str, ...]:
    """The constructor's, with those that it passes on."""
    named = [name for name, how in inspect.signature(kind).parameters.items() if how.kind != how.VAR_KEYWORD]
    return tuple(dict.fromkeys([*named, *getattr(kind, "PASSED_ON", ())]))


def known_arguments(kind: type, given: dict[str, Any], but: Collection[str] = ()) -> dict[str, Any]:
    known = [name for name in parameters_of(kind) if name not in but]
    if unknown := [name for name in given if name not in known]:
        listed = ", ".join(name for name in known if name != "worked_out")
        raise TypeError(f"{kind.__name__} has no parameter {brief(unknown[0])} to set here. It takes {listed}.")
    return given


def arguments_of(scorer: Any) -> dict[str, Any]:
    """All that the constructor needs to give the scorer again."""
    held = {"index", *["dtype"] * hasattr(scorer, "core"), *RUN_OPTIONS}
    kind: Any = type(scorer)
    return {name: getattr(scorer, name) for name in parameters_of(kind) if name in held} | scorer.params


def nesting_depth(parts: Iterable[Any], levels: int = 1) -> int:
    """The depth of a scorer that adds so many levels to its `parts`."""
    depth = levels + max(getattr(part, "nesting", 1) for part in parts)
    if depth > _DEEPEST:
        raise ValueError(TOO_DEEP)
    return depth


def require_shallow(spec: Any, what: str) -> None:
    """Checked level by level, since all else that reads a spec is recursive."""
    level = [spec]
    for _ in range(_DEEPEST_JSON):
        containers = {id(value): value for value in level if isinstance(value, list | dict)}.values()
        level = [inner for value in containers for inner in (value.values() if isinstance(value, dict) else value)]
    if level:
        raise ValueError(f"{what}: {TOO_DEEP}")


def nodes_in(value: Any) -> Iterator[dict[str, Any]]:
    """The nodes of a spec, each before those inside it."""
    if kind := _is_node(value) and value["kind"]:
        yield value
    if isinstance(value, list | dict) and kind != TABLE:
        for inner in value.values() if isinstance(value, dict) else value:
            yield from nodes_in(inner)


def node(kind: str, **params: Any) -> dict[str, Any]:
    return {"kind": kind, "params": params}


class Writer:
    """Describes a scorer. A subclass keeps more of what JSON cannot hold."""

    keeps_work = False

    def __init__(self, root: Any) -> None:
        if not is_registered(root):
            raise TypeError(f"{type(root).__name__} is not in the registry of scorers, so no spec can name it.")
        self.root, self.scorers = root, list[Any]()
        self._written: dict[int, tuple[Any, Any]] = {}
        self._names = Counter[str]()

    def spec(self) -> dict[str, Any]:
        return self.described(self.root, "scorer")

    def described(self, value: Any, name: Any) -> Any:
        if isinstance(value, np.generic | np.dtype):
            return value.name if isinstance(value, np.dtype) else value.item()
        if isinstance(value, Location) and not self.keeps_work:
            return value.given
        if isinstance(value, str | int | float | None):
            return value
        if isinstance(value, list | tuple | set | frozenset):
            return [self.described(item, name) for item in (value if isinstance(value, Sequence) else sorted(value))]
        if isinstance(value, dict):
            items = {key: self.described(item, key) for key, item in value.items()}
            is_plain = all(isinstance(key, str) for key in items)
            return items if is_plain else node(MAPPING, items=self.described(list(value.items()), name))
        if id(value) not in self._written:  # The value is held too, or a later one could get its id.
            self._written[id(value)] = value, self._scorer(value) if is_registered(value) else self.other(value, name)
        return self._written[id(value)][1]

    def other(self, value: Any, name: Any) -> Any:
        if isinstance(value, pd.Series | pd.DataFrame):
            frame, names = pd.DataFrame(value), None if isinstance(value, pd.Series) else value.columns.tolist()
            columns = [self.column(values.to_numpy(np.float64, na_value=np.nan)) for _, values in frame.items()]
            return node(TABLE, ids=self.column(id_keys(value.index.to_series())), names=names, columns=columns)
        if isinstance(value, Index) and value.location:
            return value.location.given
        self._names[name := str(name)] += 1
        return node(GIVEN, name=name if self._names[name] == 1 else f"{name} {self._names[name]}")

    def column(self, values: Any) -> Any:
        return to_arrow(values).to_pylist()

    def _scorer(self, scorer: Any) -> dict[str, Any]:
        self.scorers.append(scorer)
        arguments = {name: value for name, value in arguments_of(scorer).items() if name not in RUN_OPTIONS}
        if scorer.index.reader is self.root.index.reader:
            arguments.pop("index", None)
        if np.dtype(arguments.get("dtype", "float32")) == np.float32:
            arguments.pop("dtype", None)
        if self.keeps_work and (worked_out := scorer.worked_out):
            arguments["worked_out"] = worked_out
        return {"kind": type(scorer).__name__, "params": self.described(arguments, "")}


class LiveWriter(Writer):
    """For use in memory: what JSON cannot hold stays in the spec as it is, and so does what was worked out."""

    keeps_work = True

    def other(self, value: Any, name: Any) -> Any:
        return value


class Reader:
    """Makes the scorers of a spec, each distinct one once. Any value in it that is not JSON is taken as it is.

    Paths count from `folder`, and columns that are not listed lie in `arrays`. If those were made for other documents,
    it `is_stale`. To `refresh` is to work out again what does not fit, where otherwise that is an error.
    """

    def __init__(
        self,
        index: Index,
        folder: Path,
        arrays: Mapping[str, pa.Array],
        given: Mapping[str, Any],
        options: Mapping[str, Any],
        refresh: bool,
        is_stale: bool,
    ) -> None:
        self._index, self._folder, self._arrays, self._given = index, folder, arrays, given
        self._options, self._refresh, self._is_stale = options, refresh, is_stale
        self._made: dict[str, Any] = {}

    def made(self, value: Any) -> Any:
        if isinstance(value, list):
            return [self.made(item) for item in value]
        if not _is_node(value):
            return {key: self.made(item) for key, item in value.items()} if isinstance(value, dict) else value
        if (key := json.dumps(value, default=id)) not in self._made:
            others: dict[str, Callable[..., Any]] = {TABLE: self._table, MAPPING: self._mapping, ARRAY: self._array}
            others |= {GIVEN: self._named} | {name: functools.partial(self._model, name) for name in MODELS}
            kind, params = value["kind"], dict(value.get("params", {}))
            self._made[key] = others[kind](**params) if kind in others else self._scorer(kind_named(kind), params)
        return self._made[key]

    def _scorer(self, kind: type, params: dict[str, Any]) -> Any:
        worked_out = known_arguments(kind, params, but=RUN_OPTIONS).pop("worked_out", None)
        held = {"index": self._index, **self._options}
        arguments = {name: held[name] for name in held if name in parameters_of(kind)} | self.made(params)
        if worked_out is not None and params.get("model_id") and _is_node(model := params["model"]):
            # The saved name says nothing of the object that is given now. Only its giver can.
            arguments["model_id"] = self._given.get(model["params"]["name"].replace("model", "model_id"))
        if isinstance(path := arguments.get("index"), str):
            arguments["index"] = self._second_index(path)
        for name, how in inspect.signature(kind).parameters.items():
            if name not in arguments and how.default is how.empty and how.kind != how.VAR_KEYWORD:
                raise TypeError(f'{kind.__name__} needs {name!r} in its "params". A scorer in it is a spec of its own.')
        if worked_out is not None and not self._is_stale:
            try:
                return kind(**arguments, worked_out=self.made(worked_out))
            except StaleError:
                if not self._refresh:
                    raise
        if worked_out is not None and "model" in worked_out:  # Other documents are no reason to take another model.
            return kind(**arguments, worked_out={name: worked_out[name] for name in worked_out.keys() & _OF_A_MODEL})
        return kind(**arguments)

    def _second_index(self, path: str) -> Index:
        if self._is_stale:
            raise ValueError(
                "The scorer has a second index of the documents as they were, and those have changed. "
                "Build it again, and then make the scorer anew."
            )
        if path not in self._made:
            self._made[path] = Index.load(self._path(path))
        if not self._made[path].reader.ids.equals(self._index.reader.ids):
            raise ValueError(
                f"The second index {path} has other documents than the first, or another order. "
                "Build it again, and then make the scorer anew."
            )
        return self._made[path]

    def _model(self, kind: str, path: str) -> Any:
        return registered_class(kind).load(self._path(path))

    def _path(self, path: str) -> PathLike:
        return path if local_path(path).is_absolute() else self._folder / path

    def _named(self, name: str) -> Any:
        if name not in self._given:
            raise ValueError(
                f"The scorer's {name} was a Python object that is not stored with it. "
                f"Pass it again, as in load_scorer(..., given={{{name!r}: ...}})."
            )
        return self._given[name]

    def _table(self, ids: Any, names: list[Any] | None, columns: list[Any]) -> pd.Series | pd.DataFrame:
        labels = pd.Index(self._column(ids).to_pandas(), name=self._index.reader.ids.name)
        values = [pd.Series(np.asarray(self._column(column), np.float64), labels) for column in columns]
        return values[0] if names is None else pd.DataFrame(dict(zip(names, values, strict=True)), labels)

    def _mapping(self, items: list[list[Any]]) -> dict[Any, Any]:
        return {tuple(key) if isinstance(key, list) else key: self.made(value) for key, value in items}

    def _array(self, values: Any, shape: list[int]) -> Array:
        if self._is_stale:
            raise ValueError("The scorer was given an array for other documents. Make it again with one for these.")
        return np.asarray(self._column(values)).reshape(shape)

    def _column(self, values: Any) -> pa.Array:
        return self._arrays[values] if isinstance(values, str) else pa.array(values)


def _is_node(value: Any) -> bool:
    return isinstance(value, dict) and isinstance(value.get("kind"), str)
