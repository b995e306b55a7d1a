"""Spell correction against a corpus's own words."""

from collections.abc import Iterable

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from rapidfuzz.distance import OSA
from rapidfuzz.process import cpdist

from fts_batch._arrays import (
    Hits,
    Spans,
    StringTable,
    best_of,
    buffers,
    gather,
    intern,
    join_hits,
    replace_spans,
    row_numbers,
    spans_of,
)
from fts_batch._runtime import Array, even_chunks, in_threads, thread_count, whole_number
from fts_batch._tables import Queries, distinct_texts, query_texts, takes_tables, texts_of
from fts_batch.index import Index, corpus_of
from fts_batch.spelling._trigrams import Trigrams
from fts_batch.text import (
    APOSTROPHES,
    PIECE,
    WHOLE,
    analyse_words,
    find_words,
    folded,
    for_real_words,
    is_unspaced,
    sort_vocabulary,
    split_compounds,
)

# A word of at least this many characters may be one, two and three edits from its correction.
_LENGTH_FOR_EDITS = (3, 5, 8)
_WORDS_PER_CHUNK = 2048
# With all its accents. A word with more than this for each letter of the longest known one is near nothing.
_MOST_BYTES_A_LETTER = 16
# A word that these join to other letters is a fragment, as in "doesn't". The owner in "oak's" is still a word.
_JOINER = r"['\x{2019}\x{2018}`\x{B4}\p{Cf}]"
_JOINED_BEFORE, _JOINED_AFTER = rf"[\pL\pM]{_JOINER}$", rf"^{_JOINER}([^\PLsS]|[sS]\pL)"
_JOINED_INSIDE = rf"[{APOSTROPHES}]([dDmMtT]|(?i:ll|re|ve))$"


class Speller:
    """Corrects words that an index lacks to the nearest that it has.

    Nearest means the fewest edits, where swapping two neighbours is one; then the most documents; then the
    alphabet. Words of 3 or 4 characters get one edit, of 5 to 7 two, and longer ones three.

    Parameters
    ----------
    index : Index or ShardedIndex
    min_df : int
        Only words in at least this many documents are suggested, which keeps the corpus's own typos out.
    n_jobs : int, optional
        The number of threads. By default, all usable cores.

    Examples
    --------
    >>> index = Index.build(pd.DataFrame({"text": ["lambda bucket permission"]}), ["text"])
    >>> Speller(index, min_df=1).correct(["lamdba permssion 42", "GetBukcet"]).tolist()
    ['lambda permission 42', 'GetBucket']
    """

    def __init__(self, index: Index, *, min_df: int = 3, n_jobs: int | None = None) -> None:
        self._corpus, self._n_jobs = corpus_of(index), thread_count(n_jobs)
        words, doc_freq = self._corpus.real_words(n_jobs)
        analyzer = self._corpus.analyzer
        # No term of n-grams is a word, so there the real words tell what is known.
        self._analyzer = for_real_words(analyzer) if analyzer.ngrams else analyzer
        self._known = StringTable(words) if analyzer.ngrams else self._corpus.stats.terms.table
        if analyzer.stems_accents:
            codes, words = intern(spans_of(folded(words, analyzer)))
            numbers, words = sort_vocabulary(words)
            doc_freq = np.bincount(numbers[codes], doc_freq).astype(doc_freq.dtype)
        kept = np.flatnonzero(doc_freq >= whole_number("min_df", min_df))
        kept = kept[np.argsort(-doc_freq[kept], kind="stable")]
        self._words, self._doc_freq = words.take(kept).to_numpy(zero_copy_only=False), doc_freq[kept]
        self._by_length = np.argsort(pc.utf8_length(words).to_numpy()[kept], kind="stable")
        self._trigrams = Trigrams(self._words[self._by_length])
        self._most_bytes = _MOST_BYTES_A_LETTER * (max(map(len, self._words[self._by_length[-1:]]), default=0) + 3)

    @takes_tables
    def correct(self, queries: Queries, *, query: str = "query") -> pd.Series:
        """Each query with its unknown words replaced. Of an unknown compound, the pieces are corrected.

        Known words, stop words, words with digits, contractions, scripts without spaces, and words with nothing near
        stay as typed.
        """
        given = query_texts(queries, query)
        codes, texts = distinct_texts(given, self._n_jobs)
        texts = _strings(texts, given)
        spans = self._unknown_spans(texts)
        span_codes, typed = intern(spans)
        stays = self._is_known(typed) | _flags(typed, r"\p{N}")
        if not self._analyzer.pretokenized:
            stays |= _flags(typed, _JOINED_INSIDE) | is_unspaced(spans_of(typed), self._analyzer)
        hits = self._nearest(typed, np.flatnonzero(~stays), 1)
        fixes = pa.array(self._words[hits.docs], typed.type)
        if not self._corpus.analyzer.pretokenized:
            fixes = _in_the_case_of(typed.take(row_numbers(hits.indptr)), fixes)
        changed = np.diff(hits.indptr)[span_codes] > 0
        spans = Spans(spans.data, spans.starts[changed], spans.ends[changed])
        corrected = replace_spans(texts, spans, fixes.take(hits.indptr[span_codes[changed]]))
        return corrected.take(codes).to_pandas().set_axis(given.index).rename(given.name).mask(given.isna())

    @takes_tables
    def suggest(self, words: Iterable[str] | str, n: int = 5) -> pd.DataFrame:
        """Up to `n` near words for each of `words`, best first: ``word``, ``suggestion``, ``distance`` and ``df``."""
        given = query_texts(words, "word")
        typed = _strings(texts_of(given), given)
        hits = self._nearest(typed, np.arange(len(typed)), whole_number("n", n))
        columns = {"word": typed.take(row_numbers(hits.indptr))}
        columns["suggestion"] = pa.array(self._words[hits.docs], typed.type)
        return pa.table(columns | {"distance": -hits.scores, "df": self._doc_freq[hits.docs]}).to_pandas()

    def _unknown_spans(self, texts: pa.LargeStringArray) -> Spans:
        """The words that the index lacks or, where they have any, their pieces."""
        analyzer = self._analyzer
        words, _ = find_words(texts, analyzer)
        codes, distinct = intern(words)
        unknown = ~self._is_known(distinct)[codes]
        words = Spans(words.data, words.starts[unknown], words.ends[unknown])
        if not analyzer.pretokenized:
            words = _whole_words(words, buffers(texts)[1])
        if analyzer.pretokenized or not (analyzer.split_compounds or analyzer.split_connectors):
            return words
        tokens, roles, indptr = split_compounds(words, analyzer)
        smallest = (roles == PIECE) | (np.diff(indptr) == 1)[row_numbers(indptr)]
        return Spans(tokens.data, tokens.starts[smallest], tokens.ends[smallest])

    def _is_known(self, words: pa.LargeStringArray) -> Array:
        """Whether each word is indexed whole, or is a stop word."""
        lexicon, vocabulary = analyse_words(words, self._analyzer)
        lexicon = lexicon.where(lexicon.roles == WHOLE)
        lacking = lexicon.where(self._known.find(vocabulary)[lexicon.terms] < 0)
        return np.diff(lacking.indptr) == 0

    def _nearest(self, words: pa.LargeStringArray, chosen: Array, n: int) -> Hits:
        """For the `chosen` of the words, their `n` nearest. The scores are minus the distances."""
        is_short = pc.less_equal(pc.binary_length(words), self._most_bytes)
        analyzer, plain = self._corpus.analyzer, pc.if_else(is_short, words, pa.scalar("", words.type))
        chosen = chosen[is_short.to_numpy(zero_copy_only=False)[chosen]]
        if not analyzer.pretokenized:
            plain = folded(plain, analyzer)
        limits = np.zeros(len(words), np.int64) - 1
        limits[chosen] = np.searchsorted(_LENGTH_FOR_EDITS, pc.utf8_length(plain).to_numpy()[chosen], side="right")
        strings = plain.to_numpy(zero_copy_only=False)
        chunks = even_chunks(len(words), _WORDS_PER_CHUNK)
        return join_hits(in_threads(lambda rows: self._search(strings[rows], limits[rows], n), chunks, self._n_jobs))

    def _search(self, words: Array, limits: Array, n: int) -> Hits:
        """Widen the search an edit at a time, since most words need only the first and narrowest."""
        parts, counts = [np.empty((3, 0), np.int64)], np.zeros(len(words), np.int64)
        for edits in range(1, len(_LENGTH_FOR_EDITS) + 1):
            waiting = np.flatnonzero((counts < n) & (limits >= (edits if edits > 1 else 0)))
            reach = np.minimum(limits[waiting], edits)
            for asked, found in self._trigrams.candidates(words[waiting], reach):
                found = self._by_length[found]
                distances = cpdist(words[waiting[asked]], self._words[found], scorer=OSA.distance).astype(np.int64)
                new = (distances <= reach[asked]) & ((distances == edits) | (edits == 1))
                best = best_of(waiting[asked[new]], found[new], -distances[new], len(words), n)
                parts.append(np.array([row_numbers(best.indptr), best.docs, best.scores]))
                counts += np.diff(best.indptr)
        asked, found, scores = np.hstack(parts)
        return best_of(asked, found, scores, len(words), n)


def _strings(texts: pa.Array, given: pd.Series) -> pa.LargeStringArray:
    if not isinstance(texts, pa.LargeStringArray):
        raise TypeError(f"Column {given.name!r} holds lists. Spelling needs strings: join them with .str.join(' ').")
    return texts


def _whole_words(words: Spans, offsets: Array) -> Spans:
    """Those that are not fragments, in texts that start at `offsets`."""
    rows = np.searchsorted(offsets, words.starts, side="right")
    before = Spans(words.data, _character_at(words.data, np.maximum(words.starts - 8, offsets[rows - 1])), words.starts)
    after = Spans(words.data, words.ends, _character_at(words.data, np.minimum(words.ends + 8, offsets[rows])))
    kept = ~(_flags(gather(before), _JOINED_BEFORE) | _flags(gather(after), _JOINED_AFTER))
    return Spans(words.data, words.starts[kept], words.ends[kept])


def _character_at(data: Array, places: Array) -> Array:
    """Where the UTF-8 character that holds each byte starts."""
    for _ in range(3):
        places = places - ((places < len(data)) & (data.take(places, mode="clip") >> 6 == 2))
    return places


def _flags(words: pa.LargeStringArray, pattern: str) -> Array:
    return pc.match_substring_regex(words, pattern).to_numpy(zero_copy_only=False)


def _in_the_case_of(typed: pa.LargeStringArray, words: pa.LargeStringArray) -> pa.LargeStringArray:
    """Capitals are kept so that a corrected compound still splits."""
    words = pc.if_else(_flags(typed, r"^\p{Lu}"), pc.utf8_capitalize(words), words)
    return pc.if_else(pc.utf8_is_upper(typed), pc.utf8_upper(words), words)
