"""A scorer in the form in which it travels to workers."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

from fts_batch._runtime import import_extra
from fts_batch._storage import AnyPath, require_same_save
from fts_batch.distributed._sending import offer, reachable
from fts_batch.index import Index, reopen
from fts_batch.scoring import Scorer, Source, nodes_in, source_of


class SavedIndex(NamedTuple):
    """What a task carries in place of a mapped index, which would open its folder when the scheduler unpickled it."""

    path: AnyPath
    fingerprint: str

    @classmethod
    def of(cls, index: Index) -> "SavedIndex | Index":
        return cls(*index.saved_as) if index.is_mapped and index.saved_as else index

    def open(self) -> Index:
        return reopen(reachable(*self), self.fingerprint)


def _replaced(spec: Any, kind: type, replace: Callable[[Any], Any]) -> Any:
    """A copy of a spec, with each value of this `kind` replaced."""
    if isinstance(spec, kind):
        return replace(spec)
    if isinstance(spec, dict):
        return {name: _replaced(value, kind, replace) for name, value in spec.items()}
    return [_replaced(value, kind, replace) for value in spec] if isinstance(spec, list) else spec


class PortableScorer:
    """A scorer without its index, as it is sent to workers: a spec, or the path of a saved scorer.

    Two that describe the same scorer are equal, so that a worker can cache the scorer that it loads.
    """

    def __init__(self, source: Source, given: Any, options: dict[str, Any]) -> None:
        self._source = source._replace(saved=None, spec=_replaced(source.spec, Index, SavedIndex.of))
        self._given = given
        self._options = options
        self._fingerprint = source.saved.fingerprint if source.saved else None
        self.token = import_extra("dask.base", "dask").tokenize(self._fingerprint, self._source.spec, given, options)

    def offer_folders(self) -> None:
        """On the client, before any task loads this."""
        if self._fingerprint and self._source.path:
            offer(self._source.path.path, self._fingerprint)
        for part in nodes_in(self._source.spec):
            second_index = part.get("params", {}).get("index")
            if isinstance(second_index, SavedIndex):
                offer(*second_index)

    def load(self, index: Index) -> Scorer:
        source = self._source
        if self._fingerprint and source.path:
            path = source.path.path
            source = source_of(reachable(path, self._fingerprint), source.spec["kind"], source.storage_options)
            require_same_save(path, self._fingerprint, source.saved.fingerprint if source.saved else None)
        spec = _replaced(self._source.spec, SavedIndex, functools.cache(SavedIndex.open))
        return source._replace(spec=spec).make(index, self._given, **self._options)

    def __hash__(self) -> int:
        return hash(self.token)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, PortableScorer) and other.token == self.token
