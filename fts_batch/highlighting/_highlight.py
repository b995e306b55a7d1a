"""`highlight`, which shows where documents match queries. It analyses both, and hands the pairs to the kernels."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from fts_batch._arrays import (
    Rows,
    Spans,
    StringTable,
    intern,
    offsets_of,
    row_numbers,
    row_sums,
    sorted_unique,
    spans_of,
)
from fts_batch._engine import Phrases
from fts_batch._queries import QueryTerms, Syntax, automata_of_words, compile_phrases, parse_quotes, parse_syntax
from fts_batch._runtime import (
    Array,
    check_flag,
    check_integer,
    even_chunks,
    parallel_imap,
    parallel_map,
    short_repr,
    slice_offsets,
    weighted_chunks,
    with_progress,
)
from fts_batch._tables import (
    WEIGHTED_TERMS,
    Texts,
    accepts_tables,
    attach_to_rows,
    column,
    distinct_cells,
    doc_ids,
    is_weighted,
    texts_of,
    with_pair_columns,
)
from fts_batch.highlighting._matches import TextPairs, all_matches, in_characters
from fts_batch.highlighting._snippets import best_snippets, html_symbols
from fts_batch.index import ForwardIndex, Index, IndexReader, Positions, checked_index, forward_index_of
from fts_batch.text import Analyzer, TokenOffsets, as_lines, find_words, plain_text, token_offsets_of

_DEFAULT_WORDS = 30
_DEFAULT_TAGS = ("<b>", "</b>")
_WIDER_THAN_ANY_TEXT = 2**31
_FIXED_POINT_ONE = 1 << 40

# Texts are read a block at a time, and analysed a chunk at a time.
_DOCS_PER_BLOCK = 1 << 11
_CHUNK_BYTES = 1 << 20
# A kernel cannot be interrupted, so each job is kept short for Ctrl-C's sake.
_WORDS_PER_JOB = 1 << 20


class _Job(NamedTuple):
    """A chunk of texts, and some of the pairs whose documents they are."""

    stored: Texts
    text: TokenOffsets  # The same texts, analysed.
    phrases: Phrases | None
    pairs: TextPairs
    pair_numbers: Array  # The pairs' rows in the user's table.


@accepts_tables
def highlight(
    pairs: pd.DataFrame,
    index: Index,
    field: str,
    *,
    words: int = _DEFAULT_WORDS,
    tags: tuple[str, str] = _DEFAULT_TAGS,
    spans: bool = False,
    syntax: bool = False,
    query: str = "query",
    doc: str | None = None,
    n_jobs: int | None = None,
    progress: bool | None = None,
) -> Any:
    """The snippet of each row's document that best matches its query, as HTML with the matches marked.

    The best snippet is the one whose distinct query terms have the largest sum of idf. Ties go to the one with the most
    matches, and then to the earliest. If nothing matches, it is the start of the text. But if the document holds the
    query's first quoted phrase, the snippet shows that phrase.

    Parameters
    ----------
    pairs : DataFrame
        In any order, with any repeats, such as a run from ``search(..., keep=True)``.
    index : Index
    field : str
        A stored column of text.
    words : int
        The length of the snippet. In a script without spaces, a letter counts as a word.
    tags : (str, str)
        What stands before and after a match. Only these are not escaped.
    spans : bool
        Give the place of every match in the whole text, in place of HTML.
    syntax : bool
        Read operators, as `search` does. Forbidden words are not marked.
    query, doc : str
        The columns of query text and document ids. `doc` defaults to the index's id column.

    Returns
    -------
    Series or DataFrame
        With the index and order of `pairs`. Missing text gives an empty string. With `spans`, there is a row for each
        match, labelled as its pair is: the query, the document id, ``start``, ``end`` and ``match``, which is
        ``text[start:end]``. For a list of texts, ``item`` says which.

    Examples
    --------
    >>> index = Index.build(pd.DataFrame({"text": ["Call RunInstances & wait."]}), ["text"], store=True)
    >>> highlight(pd.DataFrame({"query": ["instances"], "docno": [0]}), index, "text").tolist()
    ['Call Run<b>Instances</b> &amp; wait.']
    """
    reader = checked_index(index).reader
    width = min(check_integer("words", words), _WIDER_THAN_ANY_TEXT)
    _check_arguments(field, words, tags, spans)
    reader.stored.resolve_names(field, "field")
    cells = column(pairs, query, "pairs", "query=")
    ids = doc_ids(pairs, "pairs", reader.ids, doc)
    docs = reader.ids.require(ids, "Drop those rows.", n_jobs=n_jobs)

    query_of_pair, texts = distinct_cells(cells, n_jobs)
    operators = parse_syntax(texts, reader) if check_flag("syntax", syntax) else None
    terms = QueryTerms(texts if operators is None else operators, cells.name, reader, n_jobs=n_jobs)
    term_table = StringTable(terms.terms)
    weights = _term_weights(terms, reader, is_weighted(cells))
    phrases = _QuotedPhrases(texts, operators, reader.analyzer)
    symbols = html_symbols(tags)

    # The pairs are sorted by document, so that each text is read and analysed once.
    order = np.argsort(docs, kind="stable")
    distinct_docs = sorted_unique(docs)
    pair_indptr = np.append(np.searchsorted(docs[order], distinct_docs), len(docs))

    def jobs_of(block: slice) -> list[_Job]:
        jobs = []
        for chunk, stored, text in _analysed_texts(reader, field, distinct_docs[block], term_table):
            indptr = slice_offsets(slice_offsets(pair_indptr, block), chunk)
            pair_numbers = order[indptr[0] : indptr[-1]]
            queries = query_of_pair[pair_numbers].astype(np.int64)
            rows = row_numbers(indptr)
            n_words = np.diff(text.indptr)[rows] + 1
            chunk_phrases = None if spans else phrases.on(text)
            for some in weighted_chunks(offsets_of(n_words), _WORDS_PER_JOB):
                some_pairs = TextPairs(queries=queries[some], rows=rows[some], weights=weights, n_terms=term_table.size)
                jobs.append(_Job(stored, text, chunk_phrases, some_pairs, pair_numbers[some]))
        return jobs

    def run(job: _Job) -> Any:
        if spans:
            return _table_of_matches(job, reader.analyzer)
        return best_snippets(job.text, job.pairs, job.phrases, width, symbols)

    blocks = even_chunks(len(distinct_docs), _DOCS_PER_BLOCK)
    jobs_by_block = with_progress(parallel_imap(jobs_of, blocks, n_jobs), len(blocks), progress, "Highlighting")
    parts = [part for jobs in jobs_by_block for part in parallel_map(run, jobs, n_jobs)]

    if check_flag("spans", spans):
        matches = pa.concat_tables(parts, promote_options="default").sort_by("pair").to_pandas()
        return with_pair_columns(cells, ids, matches.set_index("pair"))
    by_document = pa.concat_arrays(parts)
    parts.clear()  # Free one copy of the snippets before the next is made.
    snippets = by_document.take(np.argsort(order)).to_pandas()
    return attach_to_rows(pairs, snippets.set_axis(pairs.index).rename("highlight"))


def _check_arguments(field: Any, words: int, tags: Any, spans: bool) -> None:
    if not isinstance(field, str):
        raise TypeError(f"field must be the name of one stored column; got {short_repr(field)}.")
    if not (isinstance(tags, tuple | list) and len(tags) == 2 and all(isinstance(tag, str) for tag in tags)):
        raise TypeError(f'tags must be two strings, such as ("<b>", "</b>"); got {short_repr(tags)}.')
    if spans and (words != _DEFAULT_WORDS or tuple(tags) != _DEFAULT_TAGS):
        raise ValueError("words and tags have no effect with spans=True, which lists every match. Leave them out.")


def _term_weights(terms: QueryTerms, reader: IndexReader, are_weighted: bool) -> Rows:
    """Each term's share of its query's total idf, in fixed point. A word that a text repeats counts once."""
    counts = terms.counts
    corpus = reader.stats.terms
    doc_freq = corpus.of(terms.in_corpus, corpus.doc_freq)
    idf = np.log((reader.stats.n_docs + 1) / (doc_freq + 0.5))
    weights = idf[counts.indices]
    if are_weighted:
        weights = weights * counts.data
    shares = weights / row_sums(counts._replace(data=weights))[row_numbers(counts.indptr)]
    by_term = terms.spread(shares)  # Each synonym or variant of a word gets the word's share.
    return Rows(
        indptr=by_term.indptr.astype(np.int64),
        indices=by_term.indices.astype(np.int32),
        data=np.ceil(by_term.data * _FIXED_POINT_ONE).astype(np.int64),
    )


class _QuotedPhrases:
    """Each query's first quoted phrase, as the automaton that a search would run. A query without one has no states."""

    def __init__(self, queries: Texts, operators: Syntax | None, analyzer: Analyzer) -> None:
        self._analyzer = analyzer
        self._automata = None
        if queries.type == WEIGHTED_TERMS or analyzer.pretokenized:
            return
        quoted = (parse_quotes(queries) if operators is None else operators).phrases()
        has_phrase = np.diff(quoted.indptr) > 0
        if has_phrase.any():
            first_phrases = quoted.texts.take(quoted.indptr[:-1][has_phrase])
            words, indptr = find_words(plain_text(first_phrases, analyzer), analyzer)
            automata, keys = automata_of_words(words, indptr[offsets_of(has_phrase)], analyzer)
            self._keys = StringTable(keys)
            no_text = self._sequences(spans_of(keys[:0]), np.zeros(1, np.int64))
            self._automata = compile_phrases(automata, 0, no_text)

    def on(self, text: TokenOffsets) -> Phrases | None:
        """The phrases with a chunk of texts to run them on, or None if no query has a phrase."""
        return self._automata and self._automata._replace(text=self._sequences(text.words, text.indptr))

    def _sequences(self, words: Spans, indptr: Array) -> ForwardIndex:
        codes, vocabulary = intern(words)
        positions = Positions(vocabulary, indptr, codes.astype(np.int32, copy=False))
        return forward_index_of(positions, self._analyzer, len(indptr) - 1, self._keys)[0]


def _analysed_texts(
    reader: IndexReader, field: str, docs: Array, term_table: StringTable
) -> Iterator[tuple[slice, Texts, TokenOffsets]]:
    """Each chunk of `docs`, with its texts as stored and as analysed. Their terms are numbered as in `term_table`."""
    cells = reader.stored.column(field, docs).set_axis(reader.ids.take(docs))
    stored = texts_of(cells, reader.analyzer.pretokenized)
    n_bytes = pc.binary_length(as_lines(stored)).to_numpy()
    for chunk in weighted_chunks(offsets_of(n_bytes), _CHUNK_BYTES):
        text, vocabulary = token_offsets_of(stored[chunk], reader.analyzer)
        numbers = term_table.find(vocabulary)
        numbers = np.where(numbers < 0, term_table.size, numbers)
        yield chunk, stored[chunk], text._replace(lexicon=text.lexicon.renumbered(numbers))


def _table_of_matches(job: _Job, analyzer: Analyzer) -> pa.Table:
    pairs, starts, ends = all_matches(job.text, job.pairs)
    columns = in_characters(job.stored, job.text, analyzer, job.pairs.rows[pairs], starts, ends)
    return pa.table({"pair": job.pair_numbers[pairs]} | columns)
