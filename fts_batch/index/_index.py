"""The index: an immutable count matrix per field, over one vocabulary."""

from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from scipy import sparse

from fts_batch._arrays import csr, rows_of, widened
from fts_batch._runtime import Array, brief, flag, one_of, read_only
from fts_batch._storage import Draft, Location, PathLike, Saved, drafting, load, local_path, location_of
from fts_batch._tables import Columns, accepts_tables, id_series
from fts_batch.index._build import Reading, changed, field_names, from_frames, from_matrices
from fts_batch.index._contents import Contents
from fts_batch.index._files import SavedContents, contents_to_save
from fts_batch.index._joining import Part, joined, without
from fts_batch.index._postings import scorers_to_save
from fts_batch.index._reader import CorpusReader, IndexReader
from fts_batch.index._stats import CorpusStats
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
        self, contents: Contents, stats: CorpusStats | None = None, scorers: Mapping[str, Saved] | None = None
    ) -> None:
        if not isinstance(contents, Contents):
            raise TypeError("Make an index with Index.build(docs, fields) or Index.from_counts(counts, terms).")
        self.reader = IndexReader(contents, stats, scorers)  # The seam for other parts; see docs/architecture.md.
        self.saved_as: tuple[Path, str] | None = None
        self.location: Location | None = None
        self.is_mapped = False
        # The folders that it, or an index that it was made from, was loaded from or saved to, with their fingerprints.
        self.origins: frozenset[tuple[Path, str]] = frozenset()

    @classmethod
    @accepts_tables(copy=False)
    def build(
        cls,
        docs: pd.DataFrame | Iterable[pd.DataFrame],
        fields: str | Iterable[str],
        *,
        id_column: str | None = None,
        analyzer: Analyzer | None = None,
        store: Columns = None,
        positions: bool = False,
        path: PathLike | None = None,
        overwrite: bool = False,
        scorers: Iterable[Callable[["Index"], Any]] = (),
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
        n_jobs : int, optional
            The number of threads. By default, all usable cores.
        progress : bool, optional
            By default, a bar appears for long work on a terminal or in a notebook.
        """
        names, positions, makers = field_names(fields), flag("positions", positions), scorer_makers(scorers)
        reading = Reading(names, id_column, checked_analyzer(analyzer), store, positions, n_jobs, progress)
        if path is None:
            if flag("overwrite", overwrite) or makers:
                raise ValueError("overwrite and scorers are for an index that is built in a folder. Pass path too.")
            return cls(from_frames(docs, reading))
        with drafting(path, "Index", flag("overwrite", overwrite)) as draft:
            commit(draft, cls(from_frames(docs, reading, draft.new_builder)), makers, n_jobs)
            return cls.load(path)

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
        matrix = self.reader.all_fields if field is None else fields[one_of("field", field, fields)]
        return csr(read_only(rows_of(widened(matrix))), matrix.shape[1])

    def lengths(self, field: str) -> Array:
        """Each document's number of words in `field`, without stop words."""
        return read_only(self.reader.lengths[one_of("field", field, self.fields)])

    @accepts_tables
    def documents(self, ids: Iterable[Any] | None = None, columns: Columns = None) -> pd.DataFrame:
        """The ids and stored `columns` of the documents `ids`, in that order. Both default to all."""
        known, stored = self.reader.ids, self.reader.stored
        names = stored.chosen(True if columns is None else columns, "columns")
        rows = np.arange(len(self)) if ids is None else known.require(id_series(ids, "ids"), "Leave it out.")
        return pd.concat([known.take(rows), *(stored.fetched(name, rows) for name in names)], axis=1)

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
        frames = [docs] if docs is None else docs  # To `changed`, None means that nothing is added.
        contents = changed(self.reader.contents, frames, flag("replace", replace), None, None, n_jobs, progress)
        return _derived(contents, self.origins)

    @accepts_tables
    def drop(self, ids: Iterable[Any]) -> "Index":
        """A new index without these documents, all of which must be in this one."""
        contents = changed(self.reader.contents, None, False, id_series(ids, "ids"), None, None, False)
        return _derived(contents, self.origins)

    @classmethod
    def concat(cls, indexes: Iterable["Index"]) -> "Index":
        """One index with the documents of several, in order. They need the same fields and analyzer."""
        parts = [] if isinstance(indexes, Index) else list(map(checked_index, indexes))
        if not parts:
            raise ValueError("indexes must be a list of one or more indexes.")
        contents = joined([Part(part.reader.contents) for part in parts])
        return _derived(contents, frozenset().union(*(part.origins for part in parts)))

    def save(self, path: PathLike, *, overwrite: bool = False, scorers: Iterable[Any] = ()) -> None:
        """Write the index to a folder. If this is cut short, an index that was there stays whole.

        The postings of `scorers` are stored too, a block at a time. After `load`, an equal scorer maps them, and so
        starts at once and shares its memory with other processes.

        If the index came from that folder, and another has been saved there since, the save is refused.
        """
        listed = list(scorers) if isinstance(scorers, Iterable) else [scorers]
        require_made_on(self, listed)
        with drafting(path, "Index", flag("overwrite", overwrite)) as draft:
            known = {fingerprint for folder, fingerprint in self.origins if folder in _spellings(path)}
            if known and draft.replaces and draft.replaces not in known:
                raise FileExistsError(
                    f"{path} has changed since this index was loaded from it or saved to it, and saving would undo "
                    "that change. Load it again and repeat your own changes, or save to another folder."
                )
            fingerprint = _write(draft, self, listed)
        self._note_save(path, fingerprint)

    @classmethod
    def load(cls, path: PathLike, *, mmap: bool = True, check: bool = False) -> "Index":
        """Open a saved index. A mapped index pickles as its path.

        Nothing in it is used unchecked. A large map is checked as it is read, or with `check`, all at once.
        """

        def restore(saved: Saved) -> Index:
            index = cls(SavedContents(saved))
            index.is_mapped = mmap
            index._note_save(path, saved.fingerprint)
            return index

        return load(path, "Index", restore, mmap, check)

    def __len__(self) -> int:
        return len(self.reader.ids)

    def __repr__(self) -> str:
        n_terms = len(self.reader.vocabulary)
        return f"<Index of {len(self):,} documents and {n_terms:,} terms, with fields {self.fields}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return (
            (reopen, self.saved_as, {"origins": self.origins})
            if self.is_mapped
            else (_derived, (self.reader.contents, self.origins))
        )

    def _note_save(self, path: PathLike, fingerprint: str) -> None:
        self.location = location_of(path)
        self.saved_as = Path(self.location), fingerprint
        self.origins |= {(folder, fingerprint) for folder in _spellings(path)}


def _derived(contents: Contents, origins: frozenset[tuple[Path, str]]) -> Index:
    index = Index(contents)
    index.origins = origins
    return index


def _spellings(path: PathLike) -> set[Path]:
    """A link may lead to the folder, and may since have been pointed at another."""
    return {local_path(path).absolute(), local_path(path).resolve()}


ScorerMaker: TypeAlias = Callable[[Index], Any]


def checked_index(index: Any) -> Index:
    if not isinstance(index, Index):
        raise TypeError(f"index must be an fts_batch.Index, as from Index.build; got {type(index).__name__}.")
    return index


def some_documents(index: Index, docs: Array) -> Index:
    """The documents at these ascending rows, scored under the statistics of them all."""
    if len(docs) == len(index):
        return index
    others = np.flatnonzero(np.bincount(docs, minlength=len(index)) == 0)
    return Index(joined([without(index.reader.contents, others)]), index.stats)


def scorer_makers(scorers: Any) -> list[ScorerMaker]:
    """What the ``scorers=`` of a build stands for."""
    makers = list(scorers) if isinstance(scorers, Iterable) else [scorers]
    if not all(map(callable, makers)):
        raise TypeError(
            "The index does not exist yet, so scorers must list functions that make a scorer from it, such as "
            f"[fts_batch.BM25F] or [functools.partial(fts_batch.BM25F, k1=1.2)]; got {brief(scorers)}."
        )
    return makers


def require_made_on(index: Index, scorers: list[Any]) -> None:
    if not all(hasattr(scorer, "weighting") and scorer.index.reader is index.reader for scorer in scorers):
        raise ValueError("scorers must list lexical scorers, such as BM25F, that were made on this index.")


def commit(draft: Draft, index: Index, makers: list[ScorerMaker], n_jobs: int | None) -> None:
    """Save an index that was made for this draft, with the scorers that `makers` make from it."""
    index.reader.prepare(n_jobs)
    require_made_on(index, scorers := [make(index) for make in makers])
    _write(draft, index, scorers)


def _write(draft: Draft, index: Index, scorers: list[Any]) -> str:
    (settings, arrays), (keys, postings) = contents_to_save(index.reader), scorers_to_save(scorers, draft.new_builder)
    return draft.commit(settings | keys, arrays | postings)


def reopen(path: Path, fingerprint: str) -> Index:
    """The very index that another process had open."""
    index = Index.load(path)
    if index.saved_as != (path, fingerprint):
        raise ValueError(f"{path} has been saved over since this index was opened. Load it again.")
    return index


def corpus_of(index: Any) -> CorpusReader:
    """What is known of all the documents of an `Index` or a `ShardedIndex`."""
    return (index if hasattr(index, "n_shards") else checked_index(index)).reader
