"""The public `Index`: an immutable count matrix per field, over one vocabulary.

This file checks arguments and keeps track of folders. `_build.py` and `_merge.py` make an index's contents,
`_reader.py` holds them, and `_saved.py` writes and reads them.
"""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from scipy import sparse

from fts_batch._arrays import csr, rows_of, upcast_counts
from fts_batch._runtime import Array, check_choice, check_flag, read_only, short_repr
from fts_batch._storage import (
    AnyPath,
    Draft,
    Location,
    PathLike,
    SavedFolder,
    StorageOptions,
    load,
    location_of,
    open_draft,
    path_of,
    require_same_save,
)
from fts_batch._tables import ColumnSelection, accepts_tables, id_series
from fts_batch.index._build import BuildOptions, field_names, from_frames, from_matrices
from fts_batch.index._changes import apply_changes, with_synonyms
from fts_batch.index._merge import Segment, merge, without_rows
from fts_batch.index._reader import Contents, CorpusReader, CorpusStats, IndexReader
from fts_batch.index._saved import SavedContents, contents_to_save, scorers_to_save
from fts_batch.text import Analyzer, checked_analyzer


class Index:
    """Raw term counts for each field of each document. Make one with `build` or `from_counts`.

    Examples
    --------
    >>> docs = pd.DataFrame({"docno": ["a", "b"], "title": ["RunInstances", "Run, run"]})
    >>> index = Index.build(docs, ["title"], id_column="docno")
    >>> list(index.terms)
    ['instances', 'run', 'runinstances']
    >>> index.counts("title").toarray().tolist()
    [[1, 1, 1], [0, 2, 0]]
    """

    def __init__(
        self, contents: Contents, stats: CorpusStats | None = None, scorers: Mapping[str, SavedFolder] | None = None
    ) -> None:
        if not isinstance(contents, Contents):
            raise TypeError("Make an index with Index.build(docs, fields) or Index.from_counts(counts, terms).")
        self.reader = IndexReader(contents, stats, scorers)  # The seam for other parts; see docs/architecture.md.
        # The folder that it was last loaded from or saved to, and the fingerprint of that save.
        self.saved_as: tuple[AnyPath, str] | None = None
        self.location: Location | None = None
        self.is_mapped = False
        # Every such folder and fingerprint, of this index and of those that it was derived from. `save` uses them to
        # notice that it would overwrite a later save.
        self.origins: frozenset[tuple[AnyPath, str]] = frozenset()

    @classmethod
    @accepts_tables(copy=False)
    def build(
        cls,
        docs: pd.DataFrame | Iterable[pd.DataFrame],
        fields: str | Iterable[str],
        *,
        id_column: str | None = None,
        analyzer: Analyzer | None = None,
        store: ColumnSelection = None,
        positions: bool = False,
        path: PathLike | None = None,
        overwrite: bool = False,
        scorers: Iterable[Callable[["Index"], Any]] = (),
        storage_options: StorageOptions = None,
        n_jobs: int | None = None,
        progress: bool | None = None,
    ) -> "Index":
        """Index the text columns of a frame.

        Parameters
        ----------
        docs : DataFrame or iterable of DataFrames
            A document per row. Of an iterable, only one frame's text is held at a time.
        fields : list of str
            The columns to index. A cell is a string, a list of strings, or missing.
        id_column : str, optional
            The column of unique text or integer ids. By default ``docno``, unless the frame lacks that column or its
            index has another name. Then it is the frame's index.
        analyzer : Analyzer, optional
            By default, ``Analyzer()``.
        store : list of str or True, optional
            Columns, or all of them, to keep as they are: for `documents`, ``fetch``, ``within``, priors and boosts.
        positions : bool
            Also keep the order of the words, at 4 bytes each: for phrases, `Proximity` and the positional features.
        path : str or Path, optional
            A folder to build the index in. Then it may be larger than memory: it is saved there, and returned mapped.
        overwrite : bool
            Replace an index that is in `path`.
        scorers : list of functions
            With `path`, each makes a scorer from the index, as ``BM25F`` does, and its postings are stored too.
        storage_options : dict, optional
            As for `save`.
        n_jobs : int, optional
            The number of threads. By default, all usable cores.
        progress : bool, optional
            By default, a bar appears for long work on a terminal or in a notebook.
        """
        options = BuildOptions(
            fields=field_names(fields),
            id_column=id_column,
            analyzer=checked_analyzer(analyzer),
            store=store,
            positions=check_flag("positions", positions),
            n_jobs=n_jobs,
            progress=progress,
        )
        factories = scorer_factories(scorers)
        overwrite = check_flag("overwrite", overwrite)
        if path is None:
            if overwrite or factories or storage_options:
                raise ValueError(
                    "overwrite, scorers and storage_options are for an index that is built in a folder. Pass path too."
                )
            return cls(from_frames(docs, options))
        location = location_of(path, storage_options)
        with open_draft(location, "Index", overwrite) as draft:
            _commit_with_new_scorers(draft, cls(from_frames(docs, options, draft.new_builder)), factories, n_jobs)
            return cls.load(location)

    @classmethod
    @accepts_tables
    def from_counts(
        cls,
        counts: Mapping[str, Any],
        terms: Iterable[str],
        *,
        ids: Iterable[Any] | None = None,
        lengths: Mapping[str, Any] | None = None,
        analyzer: Analyzer | None = None,
    ) -> "Index":
        """Index counts that were made elsewhere.

        Parameters
        ----------
        counts : dict
            For each field, a sparse or dense matrix of shape (n_docs, n_terms). It is copied.
        terms : list of str
            The term of each column. The index sorts them, and drops those that no document holds.
        ids : list, optional
            The id of each row. By default, its position.
        lengths : dict, optional
            For any field, each document's length. By default, the sum of its counts.
        analyzer : Analyzer, optional
            How queries become these terms. ``Analyzer(pretokenized=True)`` takes them as they are.
        """
        return cls(from_matrices(counts, terms, ids, lengths, checked_analyzer(analyzer)))

    @property
    def fields(self) -> list[str]:
        """The names of the indexed columns."""
        return list(self.reader.lengths)

    @property
    def ids(self) -> pd.Index:
        """The documents' ids, in the order of the matrices' rows."""
        return self.reader.ids.labels.view()

    @property
    def terms(self) -> pd.Index:
        """The sorted vocabulary, in the order of the matrices' columns."""
        return pd.Index(self.reader.vocabulary.to_pandas(), name="term")

    @property
    def analyzer(self) -> Analyzer:
        """The analyzer for documents and queries."""
        return self.reader.analyzer

    @property
    def stored(self) -> list[str]:
        """The names of the stored columns."""
        return list(self.reader.stored.names)

    @property
    def has_positions(self) -> bool:
        """Whether the index knows the order of its words."""
        return self.reader.contents.has_positions

    @property
    def stats(self) -> CorpusStats:
        """The number of documents, each term's document frequency, and each field's mean length."""
        return self.reader.stats

    def counts(self, field: str | None = None) -> sparse.csr_array:
        """One field's counts, or the sum of all, as a read-only matrix of shape (n_docs, n_terms)."""
        fields = self.reader.counts
        matrix = self.reader.all_fields if field is None else fields[check_choice("field", field, fields)]
        return csr(read_only(rows_of(upcast_counts(matrix))), matrix.shape[1])

    def lengths(self, field: str) -> Array:
        """Each document's number of words in `field`, without stop words."""
        return read_only(self.reader.lengths[check_choice("field", field, self.fields)])

    @accepts_tables
    def documents(self, ids: Iterable[Any] | None = None, columns: ColumnSelection = None) -> pd.DataFrame:
        """The ids and stored `columns` of the documents `ids`, in that order. Both default to all."""
        all_ids = self.reader.ids
        stored = self.reader.stored
        names = stored.resolve_names(True if columns is None else columns, "columns")
        rows = np.arange(len(self)) if ids is None else all_ids.require(id_series(ids, "ids"), "Leave it out.")
        return pd.concat([all_ids.take(rows), *(stored.fetched(name, rows) for name in names)], axis=1)

    @accepts_tables(copy=False)
    def add(
        self,
        docs: pd.DataFrame | Iterable[pd.DataFrame],
        *,
        replace: bool = False,
        n_jobs: int | None = None,
        progress: bool | None = None,
    ) -> "Index":
        """A new index with `docs` at the end. An id that is there already is an error, unless `replace`."""
        # To `apply_changes`, None would mean that nothing is added. In a list, it is refused like any other non-frame.
        frames = [docs] if docs is None else docs
        replace = check_flag("replace", replace)
        contents = apply_changes(self.reader.contents, add=frames, replace=replace, n_jobs=n_jobs, progress=progress)
        return _derived(contents, self.origins)

    @accepts_tables
    def drop(self, ids: Iterable[Any]) -> "Index":
        """A new index without these documents, all of which must be in this one."""
        contents = apply_changes(self.reader.contents, drop=id_series(ids, "ids"))
        return _derived(contents, self.origins)

    def with_synonyms(self, synonyms: Any, *, n_jobs: int | None = None) -> "Index":
        """A new index whose analyzer has these `synonyms` in place of its own, or none. No text is read again.

        A new member that has several words, or is a stop word, needs an index with positions.
        """
        old = self.reader.contents
        contents = with_synonyms(old, synonyms, n_jobs)
        index = _derived(contents, self.origins)
        if contents.terms is old.terms:
            index.reader.add_postings(old.saved_postings)
        return index

    @classmethod
    def concat(cls, indexes: Iterable["Index"]) -> "Index":
        """One index with the documents of several, in order. They need the same fields and analyzer."""
        sources = [] if isinstance(indexes, Index) else list(map(checked_index, indexes))
        if not sources:
            raise ValueError("indexes must be a list of one or more indexes.")
        contents = merge([Segment(source.reader.contents) for source in sources])
        return _derived(contents, frozenset().union(*(source.origins for source in sources)))

    def save(
        self,
        path: PathLike,
        *,
        overwrite: bool = False,
        scorers: Iterable[Any] = (),
        storage_options: StorageOptions = None,
    ) -> None:
        """Write the index to a folder. If this is cut short, an index that was there stays whole.

        The postings of `scorers` are stored too, a block at a time. After `load`, an equal scorer maps them, and so
        starts at once and shares its memory with other processes.

        If the index came from that folder, and another has been saved there since, the save is refused.

        `path` may be a URL such as ``s3://bucket/index``, with any `storage_options` for fsspec.
        """
        location = location_of(path, storage_options)
        listed = list(scorers) if isinstance(scorers, Iterable) else [scorers]
        require_made_on(self, listed)
        with open_draft(path_of(path, storage_options), "Index", check_flag("overwrite", overwrite)) as draft:
            known = {fingerprint for folder, fingerprint in self.origins if folder in _path_aliases(location)}
            if known and draft.replaces and draft.replaces not in known:
                raise FileExistsError(
                    f"{path} has changed since this index was loaded from it or saved to it, and saving would undo "
                    "that change. Load it again and repeat your own changes, or save to another folder."
                )
            fingerprint = _commit(draft, self, listed)
        self._note_save(location, fingerprint)

    @classmethod
    def load(
        cls, path: PathLike, *, mmap: bool = True, check: bool = False, storage_options: StorageOptions = None
    ) -> "Index":
        """Open a saved index. A mapped index pickles as its path.

        Nothing in it is used unchecked. A large map is checked as it is read, or with `check`, all at once.
        An index at a URL is first copied to this machine's cache, once.
        """
        location = location_of(path, storage_options)

        # `_storage.load` upgrades an older manifest before it calls this. `_saved.py` describes the steps.
        def restore(saved: SavedFolder) -> Index:
            index = cls(SavedContents(saved))
            index.is_mapped = mmap
            index._note_save(location, saved.fingerprint)
            return index

        return load(location, "Index", restore, mmap, check)

    def __len__(self) -> int:
        return len(self.reader.ids)

    def __repr__(self) -> str:
        n_terms = len(self.reader.vocabulary)
        return f"<Index of {len(self):,} documents and {n_terms:,} terms, with fields {self.fields}>"

    def __reduce__(self) -> tuple[Any, ...]:
        if self.is_mapped:
            return reopen, self.saved_as, {"origins": self.origins}
        return _derived, (self.reader.contents, self.origins)

    def _note_save(self, location: Location, fingerprint: str) -> None:
        self.location = location
        self.saved_as = location.path, fingerprint
        self.origins |= {(folder, fingerprint) for folder in _path_aliases(location)}


# A function that makes a scorer from an index, such as the class `BM25F`.
ScorerFactory: TypeAlias = Callable[[Index], Any]


def checked_index(index: Any) -> Index:
    if not isinstance(index, Index):
        raise TypeError(f"index must be an fts_batch.Index, as from Index.build; got {type(index).__name__}.")
    return index


def corpus_of(index: Any) -> CorpusReader:
    """The reader of an `Index` or of a `ShardedIndex`, which belongs to a higher layer and cannot be imported here."""
    if hasattr(index, "n_shards"):
        return index.reader
    return checked_index(index).reader


def subindex(index: Index, docs: Array) -> Index:
    """An index of the documents at the ascending rows `docs`, which keeps the statistics of the whole `index`."""
    if len(docs) == len(index):
        return index
    others = np.flatnonzero(np.bincount(docs, minlength=len(index)) == 0)
    return Index(merge([without_rows(index.reader.contents, others)]), index.stats)


def _derived(contents: Contents, origins: frozenset[tuple[AnyPath, str]]) -> Index:
    """A new index that inherits the `origins` of those that it was made from."""
    index = Index(contents)
    index.origins = origins
    return index


# Indexes in folders


def reopen(path: AnyPath, fingerprint: str) -> Index:
    """Load the very save that another process had open."""
    index = Index.load(path)
    require_same_save(path, fingerprint, index.saved_as[1] if index.saved_as else None)
    return index


def update_saved(
    path: PathLike,
    changes: Callable[[Index], tuple[Any, pd.Series | None, list[ScorerFactory]]],
    replace: bool,
    n_jobs: int | None,
    synonyms: Any = None,
    out: PathLike | None = None,
    overwrite: bool = False,
) -> tuple[int, Index]:
    """Change a saved index in bounded memory. Returns its former number of documents, and the new index.

    `changes` takes the old index, and gives the frames to add, the ids to drop and the scorers to store. It is called
    only once the folder is locked, so that neither of two simultaneous updates is lost.
    Any `synonyms` replace the index's. With `out`, the new index is saved there, and the old one stays.
    """
    Index.load(path)  # This refuses a wrong path before the draft would make a folder there.
    with open_draft(out or path, "Index", overwrite or not out) as draft:
        old = Index.load(path)
        n_docs_before = len(old)
        docs, ids, factories = changes(old)
        if synonyms is not None:
            old = old.with_synonyms(synonyms, n_jobs=n_jobs)
        contents = apply_changes(
            old.reader.contents, add=docs, drop=ids, replace=replace, new_builder=draft.new_builder, n_jobs=n_jobs
        )
        del old  # Release its maps before the new index is written.
        _commit_with_new_scorers(draft, Index(contents), factories, n_jobs)
        return n_docs_before, Index.load(out or path)


def scorer_factories(scorers: Any) -> list[ScorerFactory]:
    """The functions in the ``scorers=`` argument of a build."""
    factories = list(scorers) if isinstance(scorers, Iterable) else [scorers]
    if not all(map(callable, factories)):
        raise TypeError(
            "The index does not exist yet, so scorers must list functions that make a scorer from it, such as "
            f"[fts_batch.BM25F] or [functools.partial(fts_batch.BM25F, k1=1.2)]; got {short_repr(scorers)}."
        )
    return factories


def require_made_on(index: Index, scorers: list[Any]) -> None:
    """Only a lexical scorer has postings, and they are valid only for its own index."""
    if not all(hasattr(scorer, "weighting") and scorer.index.reader is index.reader for scorer in scorers):
        raise ValueError("scorers must list lexical scorers, such as BM25F, that were made on this index.")


def _commit_with_new_scorers(draft: Draft, index: Index, factories: list[ScorerFactory], n_jobs: int | None) -> None:
    """Save an index that was built in `draft`, with the scorers that `factories` make from it."""
    index.reader.set_n_jobs(n_jobs)
    scorers = [factory(index) for factory in factories]
    require_made_on(index, scorers)
    _commit(draft, index, scorers)


def _commit(draft: Draft, index: Index, scorers: list[Any]) -> str:
    """Write the index and its scorers' postings, and return the fingerprint of the save."""
    settings, arrays = contents_to_save(index.reader)
    scorer_settings, scorer_arrays = scorers_to_save(scorers, draft.new_builder)
    return draft.commit(settings | scorer_settings, arrays | scorer_arrays)


def _path_aliases(location: Location) -> set[AnyPath]:
    """The path as given and with its links resolved. A link may later point elsewhere, so both are remembered."""
    return {location.path, location.path.resolve()}
