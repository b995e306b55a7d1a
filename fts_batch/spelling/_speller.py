"""Spell correction against a corpus's own words."""

import dataclasses
from collections.abc import Iterable

import numpy as np
import pandas as pd
import pyarrow as pa

from fts_batch._arrays import (
    StringTable,
    buffers,
    gather,
    intern,
    row_numbers,
    spans_of,
)
from fts_batch._runtime import Immutable, cached_property, flag, in_threads, thread_count, weighted_chunks, whole_number
from fts_batch._tables import ColumnTypeError, Queries, accepts_tables, distinct_texts, for_rows, query_texts, texts_of
from fts_batch.index import Index, IndexReader, corpus_of
from fts_batch.spelling._bigrams import Bigrams
from fts_batch.spelling._context import Context
from fts_batch.spelling._nearest import Nearest
from fts_batch.spelling._typed import rewritten, some_spans, suspects
from fts_batch.text import (
    folded,
    for_real_words,
    sort_vocabulary,
)

_BYTES_PER_CHUNK = 1 << 18


class Speller(Immutable):
    """Corrects words that an index lacks to the nearest that it has.

    Nearest means the fewest edits, where swapping two neighbours is one; then the most documents; then the
    alphabet. Words of 3 or 4 characters get one edit, of 5 to 7 two, and longer ones three.

    Parameters
    ----------
    index : Index or ShardedIndex
    min_df : int
        Only words in at least this many documents are suggested, which keeps the corpus's own typos out.
    context : bool, optional
        Whether `correct` weighs near words by their neighbours, and joins and splits words. That needs an `Index`
        with positions, and by default is done if this is one.
    n_jobs : int, optional
        The number of threads. By default, all usable cores.

    Examples
    --------
    >>> index = Index.build(pd.DataFrame({"text": ["lambda bucket permission"]}), ["text"])
    >>> Speller(index, min_df=1).correct(["lamdba permssion 42", "GetBukcet"]).tolist()
    ['lambda permission 42', 'GetBucket']
    """

    def __init__(
        self, index: Index, *, min_df: int = 3, context: bool | None = None, n_jobs: int | None = None
    ) -> None:
        self._corpus, self._n_jobs = corpus_of(index), thread_count(n_jobs)
        self._reader = _reader_for_context(index, context)
        words, doc_freq = self._corpus.real_words(n_jobs)
        analyzer = self._corpus.analyzer
        # No term of n-grams is a word, so there the real words tell what is known.
        self._analyzer = for_real_words(analyzer) if analyzer.ngrams else analyzer
        self._known = StringTable(words) if analyzer.ngrams else self._corpus.stats.terms.table
        if analyzer.stems_accents:
            codes, words = intern(spans_of(folded(words, analyzer)))
            numbers, words = sort_vocabulary(words)
            doc_freq = np.bincount(numbers[codes], doc_freq).astype(doc_freq.dtype)
        self._min_df = whole_number("min_df", min_df)
        kept = np.flatnonzero(doc_freq >= self._min_df)
        self._nearest = Nearest(words.take(kept), doc_freq[kept], analyzer)

    @accepts_tables
    def correct(self, queries: Queries, *, query: str = "query") -> pd.Series:
        """Each query with its unknown words replaced. Of an unknown compound, the pieces are corrected.

        Known words, stop words, words with digits, contractions, scripts without spaces, and words with nothing near
        stay as typed, except that in context known words may be joined.
        """
        given = query_texts(queries, query)
        codes, texts = distinct_texts(given, self._n_jobs)
        texts = _strings(texts, given)
        corrected = self._in_context(texts) if self._reader else self._word_by_word(texts)
        result = corrected.take(codes).to_pandas().set_axis(given.index).mask(given.isna())
        return for_rows(queries, result.rename(given.name), prefix="corrected_")

    @accepts_tables
    def suggest(self, words: Iterable[str] | str, n: int = 5) -> pd.DataFrame:
        """Up to `n` near words for each of `words`, best first: ``word``, ``suggestion``, ``distance`` and ``df``."""
        given = query_texts(words, "word")
        typed = _strings(texts_of(given), given)
        hits = self._nearest.find(typed, whole_number("n", n), self._n_jobs)
        columns = {"word": typed.take(row_numbers(hits.indptr))}
        columns["suggestion"] = self._nearest.words.take(hits.docs)
        return pa.table(columns | {"distance": -hits.scores, "df": self._nearest.doc_freq[hits.docs]}).to_pandas()

    def _word_by_word(self, texts: pa.LargeStringArray) -> pa.LargeStringArray:
        spans = suspects(texts, self._analyzer, self._known)
        codes, typed = intern(spans)
        hits = self._nearest.find(typed, 1, self._n_jobs)
        changed = np.diff(hits.indptr)[codes] > 0
        fixes = self._nearest.words.take(hits.docs[hits.indptr[codes[changed]]])
        return rewritten(texts, some_spans(spans, changed), fixes, self._analyzer)

    def _in_context(self, texts: pa.LargeStringArray) -> pa.LargeStringArray:
        context = self._context

        def correct(rows: slice) -> pa.LargeStringArray:
            joined = context.joined(gather(spans_of(texts[rows])))
            return context.corrected(joined, suspects(joined, self._analyzer, self._known))

        return pa.concat_arrays(in_threads(correct, weighted_chunks(buffers(texts)[1], _BYTES_PER_CHUNK), self._n_jobs))

    @cached_property
    def _context(self) -> Context:
        assert self._reader is not None
        positions = self._reader.contents.positions
        assert positions is not None
        # Suggestions are folded as the index is, even where the analyzer of real words keeps accents.
        analyzer = dataclasses.replace(self._analyzer, fold_accents=self._corpus.analyzer.fold_accents)
        return Context(Bigrams(*positions, self._nearest.words, analyzer), self._nearest, analyzer, self._min_df)


def _reader_for_context(index: Index, context: bool | None) -> IndexReader | None:
    if context is None:
        context = isinstance(index, Index) and index.has_positions
    if not flag("context", context):
        return None
    if not isinstance(index, Index):
        raise ValueError("context=True needs an Index, not a ShardedIndex. Leave it out to correct each word alone.")
    index.reader.require_positions("context=True")
    return index.reader


def _strings(texts: pa.Array, given: pd.Series) -> pa.LargeStringArray:
    if not isinstance(texts, pa.LargeStringArray):
        raise ColumnTypeError(
            f"Column {given.name!r} holds lists. Spelling needs strings: join them with .str.join(' ')."
        )
    return texts
