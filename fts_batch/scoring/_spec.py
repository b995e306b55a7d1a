"""A scorer as a value: from its arguments to plain JSON, and back.

A dict with a text under ``"kind"`` is a node, and has ``"params"``. Most nodes are scorers of the registry. The others
stand for values that JSON lacks: `TABLE`, `MAPPING`, `ARRAY`, one of the saved `MODELS`, and `GIVEN` for all the rest.
"""

import functools
import inspect
import json
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from fts_batch._kinds import KINDS, MODELS, is_among, registered_class
from fts_batch._runtime import Array, check_choice, short_repr
from fts_batch._storage import AnyPath, Location, PathLike, StorageOptions, Url, path_in_store
from fts_batch._tables import id_keys, to_arrow
from fts_batch.index import Index

TABLE = "Table"
MAPPING = "Mapping"
ARRAY = "Array"
GIVEN = "Given"
# These say how to run, and change no score. So they belong to the caller, and never to a spec.
RUN_OPTIONS = ("n_jobs", "progress", "cache", "device")
# Each Neighbours multiplies the work by its n, so it counts as two levels.
_MAX_DEPTH = 10
TOO_DEEP = f"Scorers may be nested {_MAX_DEPTH} deep, where Neighbours counts as two. Put the parts in one Hybrid."
_MAX_JSON_DEPTH = 8 * _MAX_DEPTH
# The keys of ``worked_out`` that identify a neural model, and so still hold for other documents.
_MODEL_IDENTITY = {"model", "digest_version"}


class StaleError(ValueError):
    """What a constructor was given as ``worked_out`` does not fit its other arguments."""


def kind_named(name: Any) -> Any:
    return registered_class(check_choice("kind", name, KINDS))


def is_registered(scorer: Any) -> bool:
    return is_among(scorer, KINDS)


def is_lexical(scorer: Any) -> bool:
    return hasattr(scorer, "weighting")


@functools.cache
def parameters_of(kind: type) -> tuple[str, ...]:
    """The names of a constructor's parameters, with those that it passes on through ``**options``."""
    named = [each.name for each in inspect.signature(kind).parameters.values() if each.kind != each.VAR_KEYWORD]
    return tuple(dict.fromkeys([*named, *getattr(kind, "PASSED_ON", ())]))


def known_arguments(kind: type, given: dict[str, Any], but: Collection[str] = ()) -> dict[str, Any]:
    known = [name for name in parameters_of(kind) if name not in but]
    unknown = [name for name in given if name not in known]
    if unknown:
        listed = ", ".join(name for name in known if name != "worked_out")
        raise TypeError(f"{kind.__name__} has no parameter {short_repr(unknown[0])} to set here. It takes {listed}.")
    return given


def arguments_of(scorer: Any) -> dict[str, Any]:
    """All that the constructor needs to give the scorer again."""
    attributes = {"index", *RUN_OPTIONS}
    if is_lexical(scorer):
        attributes.add("dtype")
    kind: Any = type(scorer)
    return {name: getattr(scorer, name) for name in parameters_of(kind) if name in attributes} | scorer.params


def with_settings(value: Any, settings: Mapping[str, Any]) -> Any:
    """A scorer that stands in for a saved one, with the saved `settings` in it and in all its parts that take them."""
    if isinstance(value, list):
        return [with_settings(part, settings) for part in value]
    if not settings or not is_registered(value):
        return value
    params = value.params
    kind: Any = type(value)
    changes = {
        name: settings[name] for name in settings.keys() & parameters_of(kind) if settings[name] != params.get(name)
    }
    changes |= {name: with_settings(params[name], settings) for name in params.keys() & {"bm25", "scorer", "scorers"}}
    return value.replace(**changes) if changes else value


def nesting_depth(parts: Iterable[Any], levels: int = 1) -> int:
    """The depth of a scorer that adds `levels` to those of its `parts`."""
    depth = levels + max(getattr(part, "nesting", 1) for part in parts)
    if depth > _MAX_DEPTH:
        raise ValueError(TOO_DEEP)
    return depth


def require_shallow(spec: Any, what: str) -> None:
    """Refuse deep nesting by a breadth-first walk, before anything reads the spec recursively."""
    level = [spec]
    for _ in range(_MAX_JSON_DEPTH):
        containers = {id(value): value for value in level if isinstance(value, list | dict)}.values()
        level = [inner for value in containers for inner in (value.values() if isinstance(value, dict) else value)]
    if level:
        raise ValueError(f"{what}: {TOO_DEEP}")


def nodes_in(value: Any) -> Iterator[dict[str, Any]]:
    """The nodes of a spec, each before those inside it."""
    kind = value["kind"] if _is_node(value) else None
    if kind:
        yield value
    if isinstance(value, list | dict) and kind != TABLE:
        for inner in value.values() if isinstance(value, dict) else value:
            yield from nodes_in(inner)


def node(kind: str, **params: Any) -> dict[str, Any]:
    return {"kind": kind, "params": params}


class SpecWriter:
    """Describes a scorer. A subclass decides what becomes of the objects that JSON cannot hold."""

    keeps_worked_out = False

    def __init__(self, root: Any) -> None:
        if not is_registered(root):
            raise TypeError(f"{type(root).__name__} is not in the registry of scorers, so no spec can name it.")
        self.root = root
        self.scorers: list[Any] = []
        self._written: dict[int, tuple[Any, Any]] = {}
        self._names = Counter[str]()

    def spec(self) -> dict[str, Any]:
        return self.describe(self.root, "scorer")

    def describe(self, value: Any, name: Any) -> Any:
        if isinstance(value, np.generic | np.dtype):
            return value.name if isinstance(value, np.dtype) else value.item()
        if isinstance(value, Location) and not self.keeps_worked_out:
            return value.given
        if isinstance(value, str | int | float | None):
            return value
        if isinstance(value, list | tuple | set | frozenset):
            in_order = value if isinstance(value, Sequence) else sorted(value)
            return [self.describe(item, name) for item in in_order]
        if isinstance(value, dict):
            items = {key: self.describe(item, key) for key, item in value.items()}
            is_plain = all(isinstance(key, str) for key in items)
            return items if is_plain else node(MAPPING, items=self.describe(list(value.items()), name))
        if id(value) not in self._written:
            description = self._scorer(value) if is_registered(value) else self.describe_object(value, name)
            self._written[id(value)] = value, description  # The value is kept alive, or a later one could get its id.
        return self._written[id(value)][1]

    def describe_object(self, value: Any, name: Any) -> Any:
        if isinstance(value, pd.Series | pd.DataFrame):
            frame = pd.DataFrame(value)
            names = None if isinstance(value, pd.Series) else value.columns.tolist()
            columns = [
                self.describe_column(values.to_numpy(np.float64, na_value=np.nan)) for _, values in frame.items()
            ]
            return node(TABLE, ids=self.describe_column(id_keys(value.index.to_series())), names=names, columns=columns)
        if isinstance(value, Index) and value.location:
            return value.location.given
        name = str(name)
        self._names[name] += 1
        return node(GIVEN, name=name if self._names[name] == 1 else f"{name} {self._names[name]}")

    def describe_column(self, values: Any) -> Any:
        return to_arrow(values).to_pylist()

    def _scorer(self, scorer: Any) -> dict[str, Any]:
        self.scorers.append(scorer)
        arguments = {name: value for name, value in arguments_of(scorer).items() if name not in RUN_OPTIONS}
        if scorer.index.reader is self.root.index.reader:
            arguments.pop("index", None)
        if np.dtype(arguments.get("dtype", "float32")) == np.float32:
            arguments.pop("dtype", None)
        worked_out = scorer.worked_out if self.keeps_worked_out else None
        if worked_out:
            arguments["worked_out"] = worked_out
        return {"kind": type(scorer).__name__, "params": self.describe(arguments, "")}


class LiveWriter(SpecWriter):
    """For use in memory: what JSON cannot hold stays in the spec as it is, and so does what was worked out."""

    keeps_worked_out = True

    def describe_object(self, value: Any, name: Any) -> Any:
        return value


class SpecReader:
    """Makes the scorers of a spec, each distinct one once. Any value in it that is not JSON is taken as it is.

    Paths are relative to `folder`, and a column that the spec only names is in `arrays`. If those were saved for other
    documents, the spec `is_stale`. With `refresh`, what does not fit the index is computed again, and is no error.
    """

    def __init__(
        self,
        index: Index,
        *,
        folder: AnyPath,
        storage_options: StorageOptions,
        arrays: Mapping[str, pa.Array],
        given: Mapping[str, Any],
        options: Mapping[str, Any],
        refresh: bool,
        is_stale: bool,
    ) -> None:
        self._index = index
        self._folder = folder
        self._storage_options = storage_options
        self._arrays = arrays
        self._given = given
        self._options = options
        self._refresh = refresh
        self._is_stale = is_stale
        self._made: dict[str, Any] = {}

    def make(self, value: Any) -> Any:
        if isinstance(value, list):
            return [self.make(item) for item in value]
        if not isinstance(value, dict):
            return value
        if not _is_node(value):
            return {key: self.make(item) for key, item in value.items()}
        key = json.dumps(value, default=id)
        if key not in self._made:
            self._made[key] = self._make_node(value["kind"], dict(value.get("params", {})))
        return self._made[key]

    def _make_node(self, kind: str, params: dict[str, Any]) -> Any:
        makers: dict[str, Callable[..., Any]] = {
            TABLE: self._table,
            MAPPING: self._mapping,
            ARRAY: self._array,
            GIVEN: self._given_object,
        }
        if kind in makers:
            return makers[kind](**params)
        if kind in MODELS:
            return self._model(kind, **params)
        return self._scorer(kind_named(kind), params)

    def _scorer(self, kind: type, params: dict[str, Any]) -> Any:
        worked_out = known_arguments(kind, params, but=RUN_OPTIONS).pop("worked_out", None)
        arguments = self._arguments(kind, params, is_saved=worked_out is not None)
        if worked_out is None:
            return kind(**arguments)
        if not self._is_stale:
            try:
                return kind(**arguments, worked_out=self.make(worked_out))
            except StaleError:
                if not self._refresh:
                    raise
        if "model" in worked_out:  # The documents have changed, but the model must still be the saved one.
            arguments["worked_out"] = {name: worked_out[name] for name in worked_out.keys() & _MODEL_IDENTITY}
        return kind(**arguments)

    def _arguments(self, kind: type, params: dict[str, Any], is_saved: bool) -> dict[str, Any]:
        shared = {"index": self._index, **self._options}
        arguments = {name: value for name, value in shared.items() if name in parameters_of(kind)}
        arguments |= self.make(params)
        if is_saved and params.get("model_id") and _is_node(params["model"]):
            # The saved id was that of the object given then. Only the caller knows the id of the one given now.
            model_name = params["model"]["params"]["name"]
            arguments["model_id"] = self._given.get(model_name.replace("model", "model_id"))
        if isinstance(arguments.get("index"), str):
            arguments["index"] = self._second_index(arguments["index"])
        for name, parameter in inspect.signature(kind).parameters.items():
            is_required = parameter.default is parameter.empty and parameter.kind != parameter.VAR_KEYWORD
            if is_required and name not in arguments:
                raise TypeError(f'{kind.__name__} needs {name!r} in its "params". A scorer in it is a spec of its own.')
        return arguments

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
        found = path_in_store(path, self._storage_options)
        if isinstance(found, Url):
            return found
        return path if found.is_absolute() else self._folder / path

    def _given_object(self, name: str, **settings: Any) -> Any:
        if name not in self._given:
            raise ValueError(
                f"The scorer's {name} was a Python object that is not stored with it. "
                f"Pass it again, as in load_scorer(..., given={{{name!r}: ...}})."
            )
        return with_settings(self._given[name], settings)

    def _table(self, ids: Any, names: list[Any] | None, columns: list[Any]) -> pd.Series | pd.DataFrame:
        labels = pd.Index(self._column(ids).to_pandas(), name=self._index.reader.ids.name)
        values = [pd.Series(np.asarray(self._column(column), np.float64), labels) for column in columns]
        return values[0] if names is None else pd.DataFrame(dict(zip(names, values, strict=True)), labels)

    def _mapping(self, items: list[list[Any]]) -> dict[Any, Any]:
        return {tuple(key) if isinstance(key, list) else key: self.make(value) for key, value in items}

    def _array(self, values: Any, shape: list[int]) -> Array:
        if self._is_stale:
            raise ValueError("The scorer was given an array for other documents. Make it again with one for these.")
        return np.asarray(self._column(values)).reshape(shape)

    def _column(self, values: Any) -> pa.Array:
        return self._arrays[values] if isinstance(values, str) else pa.array(values)


def _is_node(value: Any) -> bool:
    return isinstance(value, dict) and isinstance(value.get("kind"), str)
