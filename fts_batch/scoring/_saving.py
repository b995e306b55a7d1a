"""Saving a scorer to a folder, and making one from a folder, a JSON file or a spec.

A folder's settings have the spec, and a digest of the index. The spec names the files ``array-N``, and the saved
folders ``index-N`` and ``topics-N`` inside the data folder. Postings that the index lacks are ``scorerS-*``.
"""

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from fts_batch._kinds import KINDS, MODELS, is_among
from fts_batch._runtime import check_choice, check_flag, short_repr, type_name
from fts_batch._storage import (
    AnyPath,
    HiddenOptions,
    Location,
    PathLike,
    SavedFolder,
    StorageOptions,
    Url,
    load,
    location_of,
    open_draft,
    path_of,
)
from fts_batch._tables import to_arrow
from fts_batch.index import Index, checked_index, postings_from_saved, scorers_to_save
from fts_batch.scoring._spec import (
    ARRAY,
    GIVEN,
    TOO_DEEP,
    SpecReader,
    SpecWriter,
    is_lexical,
    node,
    nodes_in,
    require_shallow,
)
from fts_batch.text import analyzer_from_saved, analyzer_to_save

SCORER = "Scorer"


def load_scorer(
    source: Any,
    index: Index,
    *,
    given: Mapping[str, Any] | None = None,
    refresh: bool = False,
    n_jobs: int | None = None,
    progress: bool | None = None,
    cache: PathLike | None = None,
    device: str | None = None,
    storage_options: StorageOptions = None,
) -> Any:
    """Make a scorer on an index. Nothing that the source names is ever imported or run.

    Parameters
    ----------
    source : dict, str or path
        A spec, its JSON text, a JSON file, or the folder of a saved scorer.
    index : Index
        For a folder, it must have the documents that the scorer was saved for.
    given : dict, optional
        What could not be stored, such as a Python function, by name. The error for a lacking one gives its name.
        A ``"model"`` is checked and cached only if its ``"model_id"`` is given too.
    refresh : bool
        Let a folder be used on other documents, such as an updated index. What was stored for the old ones is then
        worked out again.
    n_jobs, progress, cache, device
        For each scorer that takes them.
    storage_options : dict, optional
        For `source` if it is a URL, and for any URL in the spec.

    Examples
    --------
    >>> import pandas as pd
    >>> index = Index.build(pd.DataFrame({"text": ["red oak", "red elm"]}), ["text"])
    >>> load_scorer({"kind": "BM25F", "params": {"k1": 1.2}}, index).search("elm").docno.tolist()
    [1]
    """
    options = {"n_jobs": n_jobs, "progress": progress, "cache": cache, "device": device}
    found = source_of(source, storage_options=storage_options)
    _require_needed(given or {}, found.spec)
    while True:
        try:
            return found.make(checked_index(index), given, check_flag("refresh", refresh), **options)
        except FileNotFoundError:  # Another process may have saved over it, and removed its second index.
            tried = found.saved
            found = source_of(source, storage_options=storage_options)
            if not (tried and found.saved) or tried.fingerprint == found.saved.fingerprint:
                raise


def _require_needed(given: Mapping[str, Any], spec: dict[str, Any]) -> None:
    """Refuse a `given` value that the spec sets itself, and so would ignore. A Reranker's ``model`` is only a name."""
    nodes = list(nodes_in(spec))
    needed = {part["params"]["name"] for part in nodes if part["kind"] == GIVEN}
    needed |= {name.replace("model", "model_id") for name in needed}
    for name in given.keys() - needed:
        if any(part.get("params", {}).get(name) is not None for part in nodes if part["kind"] != "Reranker"):
            raise ValueError(
                f"given has {short_repr(name)}, which the scorer has already. Leave it out, or use replace."
            )


class Source(NamedTuple):
    """A spec, and the `path` of any file or `saved` folder that it came from."""

    spec: dict[str, Any]
    path: Location | None = None
    saved: SavedFolder | None = None
    storage_options: StorageOptions = None  # For the URLs in the spec.

    def make(self, index: Index, given: Any = None, refresh: bool = False, **options: Any) -> Any:
        """The scorer, on `index`. An error names the file that the spec came from."""
        path = self.path.path if self.path else Path()
        if self.path and isinstance(path, Path):  # A second index then remembers a path as short as the one given.
            path = Path(self.path.given)
        saved = self.saved
        is_stale = saved is not None and not self._was_saved_for(saved, index, refresh)
        if saved and not is_stale:
            index.reader.add_postings(postings_from_saved(saved))
        reader = SpecReader(
            index,
            folder=path / saved.fingerprint if saved else path.parent,
            storage_options=self.storage_options,
            arrays=saved.arrays if saved else {},
            given=given or {},
            options={name: value for name, value in options.items() if value is not None},
            refresh=refresh,
            is_stale=is_stale,
        )
        try:
            return reader.make(self.spec)
        except (TypeError, ValueError) as error:
            if self.path is None or str(self.path) in str(error):
                raise
            raise (TypeError if isinstance(error, TypeError) else ValueError)(f"{self.path}: {error}") from error
        except (LookupError, AttributeError, RecursionError) as error:
            raise ValueError(f"{self.path or 'The spec'} does not describe a scorer: {error!r:.200}.") from error

    def _was_saved_for(self, saved: SavedFolder, index: Index, refresh: bool) -> bool:
        """Whether the folder was saved for these very documents. A setting that is None was not recorded."""
        settings = saved.settings
        if set(settings["fields"] or index.fields) != set(index.fields):
            raise ValueError(f"{self.path} needs an index of the fields {settings['fields']}; got {index.fields}.")
        if settings["documents"] and is_index(settings["documents"], index):
            return True
        analyzer = analyzer_from_saved(settings["analyzer"], saved.path) if settings["analyzer"] else index.analyzer
        if analyzer != index.analyzer and not refresh:
            raise ValueError(
                f"{self.path} was saved for another index, with the analyzer {analyzer}. Use that index, or pass "
                "refresh=True (--refresh) to score under this one's."
            )
        if settings["documents"] is None:
            return True
        if not refresh:
            raise ValueError(
                f"{self.path} was saved for another index: the documents, their order or their terms differ. Use that "
                "index, or pass refresh=True (--refresh) to work its arrays out again."
            )
        return False


def source_of(source: Any, kind: str | None = None, storage_options: StorageOptions = None) -> Source:
    """With `kind`, it must be a folder that holds such a scorer."""
    if isinstance(source, Source):
        return source
    if kind is None:
        found = _find_source(source, storage_options)
    else:
        found = _saved_source(_location(source, storage_options))
        if found.spec["kind"] != kind:
            raise ValueError(f"{found.path} is of a saved {found.spec['kind']}. A saved {kind} is needed.")
    return found._replace(storage_options=HiddenOptions(storage_options or {}))


def _location(source: PathLike, storage_options: StorageOptions) -> Location:
    """A local file may name URLs, so there the options are no error."""
    return location_of(source, storage_options if isinstance(path_of(source), Url) else None)


def _find_source(source: Any, storage_options: StorageOptions) -> Source:
    if isinstance(source, str) and source.lstrip().startswith("{"):
        return Source(_parsed(source, "The spec"))
    if isinstance(source, dict):
        return Source(_checked(source, "The spec"))
    if not isinstance(source, str | os.PathLike | Url):
        raise TypeError(f"source must be a spec, a JSON file or a saved scorer's folder; got {type_name(source)}.")
    location = _location(source, storage_options)
    path = location.path
    if path.is_file():
        return Source(_parsed(path.read_bytes(), location.given), location)
    if isinstance(path, Path) and not path.exists():
        raise FileNotFoundError(f"{source} does not exist. Name a saved scorer's folder, or a JSON file with its spec.")
    return _saved_source(location)


def _saved_source(location: Location) -> Source:
    def restore(saved: SavedFolder) -> Source:
        return Source(saved.settings["spec"], location, saved)

    return load(location, SCORER, restore, check=False)


def _parsed(text: str | bytes, what: str) -> dict[str, Any]:
    try:
        return _checked(json.loads(text), what)
    except RecursionError:
        raise ValueError(f"{what}: {TOO_DEEP}") from None
    except (json.JSONDecodeError, UnicodeError) as error:
        raise ValueError(f"{what} is not valid JSON: {error}.") from None


def _checked(spec: Any, what: str) -> dict[str, Any]:
    require_shallow(spec, what)
    if not isinstance(spec, dict) or "kind" not in spec:
        raise ValueError(
            f'{what} must name a scorer, as in {{"kind": "BM25F", "params": {{}}}}; got {short_repr(spec)}.'
        )
    check_choice(f"{what}: kind", spec["kind"], KINDS)
    for part in nodes_in(spec):
        if part.keys() - {"kind", "params"} or not isinstance(part.get("params", {}), dict):
            raise ValueError(
                f'{what} may have only a "kind" and a dict of "params" for a scorer; got {short_repr(part)}.'
            )
    return spec


def identity_of_index(index: Index) -> dict[str, Any]:
    return {"digest": index.reader.digest, "saved_as": index.saved_as and index.saved_as[1]}


def is_index(identity: dict[str, Any], index: Index) -> bool:
    """Computing a digest reads all the counts. An index that was loaded from the same save needs none."""
    is_same_save = bool(index.saved_as and index.saved_as[1] == identity["saved_as"])
    return is_same_save or index.reader.digest == identity["digest"]


def save_scorer(scorer: Any, path: PathLike, overwrite: bool, with_postings: bool = True) -> None:
    index = scorer.index
    with open_draft(path, SCORER, check_flag("overwrite", overwrite)) as draft:
        writer = _FolderWriter(scorer, draft.folder)
        settings = {"spec": writer.spec(), "documents": identity_of_index(index), "fields": index.fields}
        lexical = [part for part in writer.scorers if with_postings and is_lexical(part)]
        for name, second in writer.indexes.items():
            twin = Index(second.reader.contents)  # Saving the user's own would make it refer to this folder.
            on_twin = [part.replace(index=twin) for part in lexical if part.index is second]
            twin.save(draft.folder / name, scorers=on_twin)
        unsaved = [part for part in lexical if part.index.reader is index.reader and not part.has_postings_in_index]
        labels, postings = scorers_to_save(unsaved, draft.new_builder)
        settings |= labels | {"analyzer": analyzer_to_save(index.analyzer)}
        draft.commit(settings, writer.arrays | postings)


class _FolderWriter(SpecWriter):
    keeps_worked_out = True

    def __init__(self, root: Any, folder: AnyPath) -> None:
        super().__init__(root)
        self._folder = folder
        self._n_models = 0
        self.arrays: dict[str, Any] = {}
        self.indexes: dict[str, Index] = {}

    def describe_object(self, value: Any, name: Any) -> Any:
        if isinstance(value, np.ndarray):
            return node(ARRAY, values=self.describe_column(value.ravel()), shape=list(value.shape))
        if isinstance(value, Index):
            path = f"index-{len(self.indexes)}"
            self.indexes[path] = value
            return path
        if is_among(value, MODELS):
            path = f"topics-{self._n_models}"
            self._n_models += 1
            value.save(self._folder / path)
            return node(type(value).__name__, path=path)
        return super().describe_object(value, name)

    def describe_column(self, values: Any) -> str:
        name = f"array-{len(self.arrays)}"
        self.arrays[name] = to_arrow(values) if isinstance(values, pd.Index) else values
        return name
