"""Spell correction against a corpus's own words."""

import dataclasses
from collections.abc import Iterable

import numpy as np
import pandas as pd
import pyarrow as pa

from fts_batch._arrays import StringTable, gather_strings, intern, row_numbers, spans_of, string_buffers
from fts_batch._runtime import (
    Immutable,
    cached_property,
    check_flag,
    check_integer,
    parallel_map,
    thread_count,
    weighted_chunks,
)
from fts_batch._tables import (
    ColumnTypeError,
    Queries,
    accepts_tables,
    attach_to_rows,
    distinct_texts,
    query_texts,
    texts_of,
)
from fts_batch.index import Index, IndexReader, corpus_of
from fts_batch.spelling._context import BigramModel, ContextCorrector
from fts_batch.spelling._words import Dictionary, replace_words, take_spans, unknown_words
from fts_batch.text import folded, sort_vocabulary, surface_analyzer

_BYTES_PER_CHUNK = 1 << 18


class Speller(Immutable):
    """Corrects words that an index lacks to the nearest words that it has.

    The nearest word takes the fewest edits, where swapping two neighbours is one. Ties go to the word in the most
    documents, and then by the alphabet. Words of 3 or 4 characters may take one edit, words of 5 to 7 two, and longer
    ones three.

    Parameters
    ----------
    index : Index or ShardedIndex
    min_df : int
        Only words in at least this many documents are suggested, which keeps the corpus's own typos out.
    context : bool, optional
        Whether `correct` weighs near words by their neighbours, and joins and splits words. That needs an `Index`
        with positions. By default, context is used if the index has them.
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
        self._corpus = corpus_of(index)
        self._n_jobs = thread_count(n_jobs)
        self._context_reader = _reader_for_context(index, context)
        self._min_df = check_integer("min_df", min_df)
        analyzer = self._corpus.analyzer
        words, doc_freq = self._corpus.surface_words(n_jobs)

        # A word is known if its terms are indexed. N-grams cannot show that, so with them the word itself is looked up.
        self._analyzer = surface_analyzer(analyzer) if analyzer.ngrams else analyzer
        self._known = StringTable(words) if analyzer.ngrams else self._corpus.stats.terms.table

        if analyzer.stems_accents:  # Then the words still have their accents. Merge those that fold to the same.
            codes, distinct = intern(spans_of(folded(words, analyzer)))
            numbers, words = sort_vocabulary(distinct)
            doc_freq = np.bincount(numbers[codes], doc_freq).astype(doc_freq.dtype)
        common = np.flatnonzero(doc_freq >= self._min_df)
        self._dictionary = Dictionary(words.take(common), doc_freq[common], analyzer)

    @accepts_tables
    def correct(self, queries: Queries, *, query: str = "query") -> pd.Series:
        """Each query with its unknown words replaced. Of an unknown compound, the pieces are corrected.

        Known words, stop words, words with digits, contractions, scripts without spaces, and words with nothing near
        stay as typed, except that in context known words may be joined.
        """
        given = query_texts(queries, query)
        codes, texts = distinct_texts(given, self._n_jobs)
        texts = _require_strings(texts, given)
        corrected = (
            self._correct_word_by_word(texts) if self._context_reader is None else self._correct_in_context(texts)
        )
        result = corrected.take(codes).to_pandas().set_axis(given.index).mask(given.isna())
        return attach_to_rows(queries, result.rename(given.name), prefix="corrected_")

    @accepts_tables
    def suggest(self, words: Iterable[str] | str, n: int = 5) -> pd.DataFrame:
        """Up to `n` near words for each of `words`, best first: ``word``, ``suggestion``, ``distance`` and ``df``."""
        given = query_texts(words, "word")
        typed = _require_strings(texts_of(given), given)
        hits = self._dictionary.nearest(typed, check_integer("n", n), self._n_jobs)
        columns = {
            "word": typed.take(row_numbers(hits.indptr)),
            "suggestion": self._dictionary.words.take(hits.docs),
            "distance": -hits.scores,
            "df": self._dictionary.doc_freq[hits.docs],
        }
        return pa.table(columns).to_pandas()

    def _correct_word_by_word(self, texts: pa.LargeStringArray) -> pa.LargeStringArray:
        unknown = unknown_words(texts, self._analyzer, self._known)
        codes, distinct = intern(unknown)
        hits = self._dictionary.nearest(distinct, 1, self._n_jobs)
        has_correction = np.diff(hits.indptr)[codes] > 0
        best = hits.docs[hits.indptr[codes[has_correction]]]
        corrections = self._dictionary.words.take(best)
        return replace_words(texts, take_spans(unknown, has_correction), corrections, self._analyzer)

    def _correct_in_context(self, texts: pa.LargeStringArray) -> pa.LargeStringArray:
        corrector = self._context_corrector

        def correct(chunk: slice) -> pa.LargeStringArray:
            # A slice shares the whole batch's buffer, which `replace_words` would copy for every chunk.
            own_copy = gather_strings(spans_of(texts[chunk]))
            joined = corrector.join_words(own_copy)
            return corrector.correct_words(joined, unknown_words(joined, self._analyzer, self._known))

        _, offsets = string_buffers(texts)
        return pa.concat_arrays(parallel_map(correct, weighted_chunks(offsets, _BYTES_PER_CHUNK), self._n_jobs))

    @cached_property
    def _context_corrector(self) -> ContextCorrector:
        assert self._context_reader is not None
        positions = self._context_reader.contents.positions
        assert positions is not None
        # Suggestions are folded as the index is, even where the analyzer of real words keeps accents.
        analyzer = dataclasses.replace(self._analyzer, fold_accents=self._corpus.analyzer.fold_accents)
        model = BigramModel(positions.vocabulary, positions.indptr, positions.codes, self._dictionary.words, analyzer)
        return ContextCorrector(model, self._dictionary, analyzer, self._min_df)


def _reader_for_context(index: Index, context: bool | None) -> IndexReader | None:
    """The reader whose positions give the context, or None if each word is to be corrected alone."""
    if context is None:
        context = isinstance(index, Index) and index.has_positions
    if not check_flag("context", context):
        return None
    if not isinstance(index, Index):
        raise ValueError("context=True needs an Index, not a ShardedIndex. Leave it out to correct each word alone.")
    index.reader.require_positions("context=True")
    return index.reader


def _require_strings(texts: pa.Array, given: pd.Series) -> pa.LargeStringArray:
    if not isinstance(texts, pa.LargeStringArray):
        raise ColumnTypeError(
            f"Column {given.name!r} holds lists. Spelling needs strings: join them with .str.join(' ')."
        )
    return texts
