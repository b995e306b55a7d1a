"""The index: an immutable count matrix per field, over one vocabulary."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from fts_batch._arrays import csr, rows_of
from fts_batch._runtime import Array, brief, flag, one_of, read_only
from fts_batch._storage import PathLike, Saved, load, require_writable, save
from fts_batch._tables import Columns, id_series, takes_tables, takes_tables_as_they_lie
from fts_batch.index._build import field_names, from_frames, from_matrices
from fts_batch.index._contents import Contents
from fts_batch.index._files import SavedContents, contents_to_save
from fts_batch.index._reader import CorpusReader, IndexReader
from fts_batch.index._stats import CorpusStats
from fts_batch.index._update import joined, without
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

    def __init__(self, contents: Contents, stats: CorpusStats | None = None) -> None:
        if not isinstance(contents, Contents):
            raise TypeError("Make an index with Index.build(docs, fields) or Index.from_counts(counts, terms).")
        self.reader = IndexReader(contents, stats)  # The seam for other parts; see docs/architecture.md.
        self.saved_as: tuple[Path, str] | None = None
        self.is_mapped = False

    @classmethod
    @takes_tables_as_they_lie
    def build(
        cls,
        docs: pd.DataFrame | Iterable[pd.DataFrame],
        fields: str | Iterable[str],
        *,
        id_column: str | None = None,
        analyzer: Analyzer | None = None,
        store: Columns = None,
        positions: bool = False,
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
            The column of unique text or integer ids. By default, the frame's index.
        analyzer : Analyzer, optional
            By default, ``Analyzer()``.
        store : list of str or True, optional
            Columns, or all of them, to keep as they are: for `documents`, ``fetch``, ``within``, priors and boosts.
        positions : bool
            Also keep the order of the words, at 4 bytes each: for phrases, `Proximity` and the positional features.
        n_jobs : int, optional
            The number of threads. By default, all usable cores.
        progress : bool, optional
            By default, a bar appears for long work on a terminal or in a notebook.
        """
        return cls(
            from_frames(
                docs,
                field_names(fields),
                id_column,
                checked_analyzer(analyzer),
                store,
                flag("positions", positions),
                n_jobs,
                progress,
            )
        )

    @classmethod
    @takes_tables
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
        return csr(read_only(rows_of(matrix)), matrix.shape[1])

    def lengths(self, field: str) -> Array:
        """Each document's number of words in `field`, without stop words."""
        return read_only(self.reader.lengths[one_of("field", field, self.fields)])

    @takes_tables
    def documents(self, ids: Iterable[Any] | None = None, columns: Columns = None) -> pd.DataFrame:
        """The ids and stored `columns` of the documents `ids`, in that order. Both default to all."""
        known, stored = self.reader.ids, self.reader.stored
        names = stored.chosen(True if columns is None else columns, "columns")
        rows = np.arange(len(self)) if ids is None else known.require(id_series(ids, "ids"), "Leave it out.")
        return pd.concat([known.take(rows), *(stored.column(name, rows) for name in names)], axis=1)

    @takes_tables_as_they_lie
    def add(
        self,
        docs: pd.DataFrame | Iterable[pd.DataFrame],
        *,
        replace: bool = False,
        n_jobs: int | None = None,
        progress: bool | None = None,
    ) -> "Index":
        """A new index with `docs` at the end. An id that is there already is an error, unless `replace`."""
        old, ids = self.reader.contents, self.reader.ids
        id_column = ids.name if old.ids_are_a_column else None
        new = from_frames(
            docs, self.fields, id_column, self.analyzer, self.stored, self.has_positions, n_jobs, progress
        )
        rows = ids.find(new.ids.labels.to_series())
        if (known := rows >= 0).any():
            if not replace:
                raise ValueError(
                    f"The id {brief(new.ids.labels[known][:1].tolist()[0])} is in the index already ({known.sum():,} "
                    "in all). Give the documents new ids or, if they are new versions, pass replace=True."
                )
            old = without(old, rows[known])
        return Index(joined([old, new]))

    @takes_tables
    def drop(self, ids: Iterable[Any]) -> "Index":
        """A new index without these documents, all of which must be in this one."""
        return Index(without(self.reader.contents, self.reader.ids.require(id_series(ids, "ids"), "Leave it out.")))

    @classmethod
    def concat(cls, indexes: Iterable["Index"]) -> "Index":
        """One index with the documents of several, in order. They need the same fields and analyzer."""
        if isinstance(indexes, Index) or not (parts := [checked_index(index).reader.contents for index in indexes]):
            raise ValueError("indexes must be a list of one or more indexes.")
        return cls(joined(parts))

    def save(self, path: PathLike, *, overwrite: bool = False, scorers: Iterable[Any] = ()) -> None:
        """Write the index to a folder. If this is cut short, an index that was there stays whole.

        The weights and postings of `scorers` are stored too. After `load`, an equal scorer maps them, and so
        starts at once and shares its memory with other processes.
        """
        listed = list(scorers) if isinstance(scorers, Iterable) else [scorers]
        if not all(hasattr(scorer, "weighting") and scorer.index.reader is self.reader for scorer in listed):
            raise ValueError("scorers must list BM25F, TfIdf or QueryLikelihood scorers that were made on this index.")
        require_writable(path, "Index", overwrite)
        (settings, arrays), by_key = contents_to_save(self.reader), {scorer.key: scorer for scorer in listed}
        for number, scorer in enumerate(by_key.values()):
            arrays |= {f"scorer{number}-{name}": values for name, values in scorer.to_save().items()}
        fingerprint = save(path, "Index", settings | {"scorers": list(by_key)}, arrays, overwrite)
        self.saved_as = Path(path).expanduser().absolute(), fingerprint

    @classmethod
    def load(cls, path: PathLike, *, mmap: bool = True, check: bool = False) -> "Index":
        """Open a saved index. A mapped index pickles as its path.

        Nothing in it is used unchecked. A large map is checked as it is read, or with `check`, all at once.
        """

        def restore(saved: Saved) -> Index:
            index = cls(SavedContents(saved))
            index.saved_as, index.is_mapped = (saved.path, saved.fingerprint), mmap
            return index

        return load(path, "Index", restore, mmap, check)

    def __len__(self) -> int:
        return len(self.reader.ids)

    def __repr__(self) -> str:
        n_terms = len(self.reader.vocabulary)
        return f"<Index of {len(self):,} documents and {n_terms:,} terms, with fields {self.fields}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return (reopen, self.saved_as) if self.is_mapped else (Index, (self.reader.contents,))


def checked_index(index: Any) -> Index:
    if not isinstance(index, Index):
        raise TypeError(f"index must be an fts_batch.Index, as from Index.build; got {type(index).__name__}.")
    return index


def reopen(path: Path, fingerprint: str) -> Index:
    """The very index that another process had open."""
    index = Index.load(path)
    if index.saved_as != (path, fingerprint):
        raise ValueError(f"{path} has been saved over since this index was opened. Load it again.")
    return index


def corpus_of(index: Any) -> CorpusReader:
    """What is known of all the documents of an `Index` or a `ShardedIndex`."""
    return (index if hasattr(index, "n_shards") else checked_index(index)).reader
