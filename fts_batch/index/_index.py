"""The index: an immutable count matrix per field, over one vocabulary."""

import dataclasses
from collections.abc import Iterable, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from scipy import sparse

from fts_batch._checks import one_of
from fts_batch._jit import Array, read_only
from fts_batch._runs import id_series
from fts_batch._sparse import column_sizes, csr, keep_columns, rows_of
from fts_batch._storage import PathLike, Saved, load, save
from fts_batch._strings import StringTable
from fts_batch.index._build import field_names, from_frames, from_matrices
from fts_batch.index._contents import Contents, summed
from fts_batch.index._files import from_saved, to_save
from fts_batch.index._stats import CorpusStats
from fts_batch.index._update import joined, without
from fts_batch.text._analyzer import Analyzer, checked_analyzer
from fts_batch.text._counting import count_terms, discount_pieces
from fts_batch.text._lexicon import Lexicon, analyse_words, plain_lexicon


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

    def __init__(self, contents: Contents) -> None:
        if not isinstance(contents, Contents):
            raise TypeError("Make an index with Index.build(docs, fields) or Index.from_counts(counts, terms).")
        self._contents = contents
        self._saved_as: tuple[Path, str] | None = None
        self._is_mapped = False

    @classmethod
    def build(
        cls,
        docs: pd.DataFrame | Iterable[pd.DataFrame],
        fields: str | Iterable[str],
        *,
        id_column: str | None = None,
        analyzer: Analyzer | None = None,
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
        n_jobs : int, optional
            The number of threads. By default, all usable cores.
        progress : bool, optional
            By default, a bar appears for long work on a terminal or in a notebook.
        """
        return cls(from_frames(docs, field_names(fields), id_column, checked_analyzer(analyzer), n_jobs, progress))

    @classmethod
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
        return list(self._contents.lengths)

    @property
    def ids(self) -> pd.Index:
        """The documents' ids, in the order of the matrices' rows."""
        return self._contents.ids.labels.view()

    @property
    def terms(self) -> pd.Index:
        """The sorted vocabulary, in the order of the matrices' columns."""
        return pd.Index(self._contents.terms.vocabulary.to_pandas(), name="term")

    @property
    def analyzer(self) -> Analyzer:
        """The analyzer for documents and queries."""
        return self._contents.analyzer

    @cached_property
    def stats(self) -> CorpusStats:
        """The number of documents, each term's document frequency, and each field's mean length."""
        terms = self._contents.terms.vocabulary
        totals = {field: float(lengths.sum()) for field, lengths in self._contents.lengths.items()}
        return CorpusStats(len(self), terms, column_sizes(self._all_fields.indices, len(terms)), totals)

    def counts(self, field: str | None = None) -> sparse.csr_array:
        """One field's counts, or the sum of all, as a read-only matrix of shape (n_docs, n_terms)."""
        fields = self._contents.terms.fields
        matrix = self._all_fields if field is None else fields[one_of("field", field, fields)]
        return csr(read_only(rows_of(matrix)), matrix.shape[1])

    def lengths(self, field: str) -> Array:
        """Each document's number of words in `field`, without stop words."""
        return read_only(self._contents.lengths[one_of("field", field, self.fields)])

    def add(
        self,
        docs: pd.DataFrame | Iterable[pd.DataFrame],
        *,
        replace: bool = False,
        n_jobs: int | None = None,
        progress: bool | None = None,
    ) -> "Index":
        """A new index with `docs` at the end. An id that is there already is an error, unless `replace`."""
        old, ids = self._contents, self._contents.ids
        id_column = ids.labels.name if old.ids_are_a_column else None
        new = from_frames(docs, self.fields, id_column, self.analyzer, n_jobs, progress)
        rows = ids.find(new.ids.labels.to_series())
        if (known := rows >= 0).any():
            if not replace:
                raise ValueError(
                    f"The id {new.ids.labels[known].tolist()[0]!r} is in the index already ({known.sum():,} in all). "
                    "Give the documents new ids or, if they are new versions, pass replace=True."
                )
            old = without(old, rows[known])
        return Index(joined([old, new]))

    def drop(self, ids: Iterable[Any]) -> "Index":
        """A new index without these documents, all of which must be in this one."""
        return Index(without(self._contents, self._contents.ids.require(id_series(ids, "ids"), "Leave it out.")))

    @classmethod
    def concat(cls, indexes: Iterable["Index"]) -> "Index":
        """One index with the documents of several, in order. They need the same fields and analyzer."""
        if isinstance(indexes, Index) or not (parts := [checked_index(index)._contents for index in indexes]):
            raise ValueError("indexes must be a list of one or more indexes.")
        return cls(joined(parts))

    def save(self, path: PathLike, *, overwrite: bool = False) -> None:
        """Write the index to a folder. If this is cut short, an index that was there stays whole."""
        fingerprint = save(path, "Index", *to_save(self._contents), overwrite)
        self._saved_as = Path(path).expanduser().absolute(), fingerprint

    @classmethod
    def load(cls, path: PathLike, *, mmap: bool = True) -> "Index":
        """Open a saved index, after checking its files. A mapped index pickles as its path."""

        def restore(saved: Saved) -> Index:
            index = cls(from_saved(saved))
            index._saved_as, index._is_mapped = (saved.path, saved.fingerprint), mmap
            return index

        return load(path, "Index", restore, mmap)

    def __len__(self) -> int:
        return len(self._contents.ids)

    def __repr__(self) -> str:
        n_terms = len(self._contents.terms.vocabulary)
        return f"<Index of {len(self):,} documents and {n_terms:,} terms, with fields {self.fields}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return (reopen, self._saved_as) if self._is_mapped else (Index, (self._contents,))

    @cached_property
    def _all_fields(self) -> sparse.csr_array:
        return summed(self._contents.terms.fields.values())

    @cached_property
    def _term_table(self) -> StringTable:
        vocabulary = self._contents.terms.vocabulary
        return self.stats._table if self.stats._terms is vocabulary else StringTable(vocabulary)

    @cached_property
    def _lexicon(self) -> Lexicon:
        """The terms of each word as written."""
        if (words := self._contents.words) is None:
            return plain_lexicon(0)
        lexicon, vocabulary = analyse_words(words.vocabulary, self.analyzer)
        lexicon = lexicon.renumbered(self._term_table.find(vocabulary))
        return lexicon.where(lexicon.terms >= 0)  # Another version of the stemmer may give terms that are not here.

    @cached_property
    def _compounds(self) -> dict[str, sparse.csr_array]:
        """For each field, the counts of those words as written that have pieces."""
        if (words := self._contents.words) is None:
            return dict.fromkeys(self.fields, sparse.csr_array((len(self), 0), dtype=np.int32))
        has_pieces = self._lexicon.has_pieces
        numbers = np.where(has_pieces, np.arange(len(has_pieces)), -1)
        return {field: keep_columns(bags, numbers, len(numbers)) for field, bags in words.fields.items()}

    def _real_words(self, n_jobs: int | None) -> tuple[pa.LargeStringArray, Array]:
        """The sorted vocabulary as it was before stemming, and each word's number of documents."""
        if (words := self._contents.words) is None or self.analyzer.stemmer is None:
            return self.stats._terms, self.stats._doc_freq
        lexicon, vocabulary = analyse_words(words.vocabulary, dataclasses.replace(self.analyzer, stemmer=None))
        counts, _ = count_terms([rows_of(summed(words.fields.values()))], lexicon, len(vocabulary), n_jobs)
        return vocabulary, column_sizes(counts.indices, len(vocabulary))

    def _discounted(self, field: str, piece_weight: float) -> sparse.csr_array:
        """The field's counts, with the pieces of compounds counting `piece_weight` each."""
        if piece_weight == 1:
            return self.counts(field)
        return discount_pieces(self.counts(field), self._compounds[field], self._lexicon, piece_weight, 1)

    def _scored_as(self, stats: CorpusStats) -> "Index":
        """These documents as part of another corpus: how unindexed text and shards get that corpus's scores."""
        index = Index(self._contents)
        index.stats = stats
        return index


def checked_index(index: Any) -> Index:
    if not isinstance(index, Index):
        raise TypeError(f"index must be an fts_batch.Index, as from Index.build; got {type(index).__name__}.")
    return index


def reopen(path: Path, fingerprint: str) -> Index:
    """The very index that another process had open."""
    index = Index.load(path)
    if index._saved_as != (path, fingerprint):
        raise ValueError(f"{path} has been saved over since this index was opened. Load it again.")
    return index
