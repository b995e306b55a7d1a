"""Showing where a document matches a query."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from fts_batch._arrays import (
    Rows,
    StringTable,
    entries_of,
    offsets_of,
    row_numbers,
    row_sums,
    sorted_distinct,
)
from fts_batch._queries import QueryTerms, Syntax, parsed, read_phrases, wanted_phrases
from fts_batch._runtime import (
    Array,
    brief,
    even_chunks,
    fenceposts,
    flag,
    in_order,
    in_threads,
    tracked,
    weighted_chunks,
    whole_number,
)
from fts_batch._tables import (
    WEIGHTED_TERMS,
    Texts,
    accepts_tables,
    beside_pairs,
    column,
    distinct_cells,
    doc_ids,
    for_rows,
    is_weighted,
    texts_of,
)
from fts_batch.highlighting._matches import in_characters
from fts_batch.highlighting._snippets import QuotedWords, all_matches, best_stretches, spellings
from fts_batch.index import Index, IndexReader, checked_index
from fts_batch.text import Places, as_lines, places_of

_DOCS_PER_BLOCK, _CHUNK_BYTES, _WORDS_PER_JOB = 1 << 11, 1 << 20, 1 << 20
_WHOLE_WEIGHT = 1 << 40


class _Job(NamedTuple):
    """Some stored texts, and pairs of a query and one of those. `pairs` are their places among the user's."""

    contents: Texts
    text: Places
    queries: Array
    rows: Array
    pairs: Array


@accepts_tables
def highlight(
    pairs: pd.DataFrame,
    index: Index,
    field: str,
    *,
    words: int = 30,
    tags: tuple[str, str] = ("<b>", "</b>"),
    spans: bool = False,
    syntax: bool = False,
    query: str = "query",
    doc: str | None = None,
    n_jobs: int | None = None,
    progress: bool | None = None,
) -> Any:
    """The stretch of each row's document that best matches its query, as HTML with the matches marked.

    That is the one whose distinct query terms have the largest sum of idf, then the one with the most matches, and
    then the earliest. If nothing matches, it is the start of the text. A query's first quoted phrase comes before all
    that, where the document holds it.

    Parameters
    ----------
    pairs : DataFrame
        In any order, with any repeats, such as a run from ``search(..., keep=True)``.
    index : Index
    field : str
        A stored column of text.
    words : int
        The length of the stretch. In a script without spaces, a letter counts as a word.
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
    reader, width = checked_index(index).reader, min(whole_number("words", words), 2**31)
    if not isinstance(field, str):
        raise TypeError(f"field must be the name of one stored column; got {brief(field)}.")
    if not (isinstance(tags, tuple | list) and len(tags) == 2 and all(isinstance(tag, str) for tag in tags)):
        raise TypeError(f'tags must be two strings, such as ("<b>", "</b>"); got {brief(tags)}.')
    if spans and (words, tuple(tags)) != (30, ("<b>", "</b>")):
        raise ValueError("words and tags have no effect with spans=True, which lists every match. Leave them out.")
    reader.stored.chosen(field, "field")
    cells, spelled = column(pairs, query, "pairs", "query="), spellings(tags)
    docs = reader.ids.require(doc_ids(pairs, "pairs", reader.ids, doc), "Drop those rows.", n_jobs=n_jobs)
    codes, texts = distinct_cells(cells, n_jobs)
    operators = parsed(texts, index.fields) if flag("syntax", syntax) else None
    batch = QueryTerms(operators or texts, cells.name, reader, n_jobs=n_jobs)
    weights, table = _weights(batch, reader, is_weighted(cells)), StringTable(batch.terms)
    phrases = _first_phrases(texts, operators, reader, table)
    order, distinct = np.argsort(docs, kind="stable"), sorted_distinct(docs)
    indptr = np.append(np.searchsorted(docs[order], distinct), len(docs))

    def analysed(block: slice) -> list[_Job]:
        """Each job is short, so Ctrl-C is heard."""
        stored = reader.stored.column(field, distinct[block]).set_axis(reader.ids.take(distinct[block]))
        contents, jobs = texts_of(stored, reader.analyzer.pretokenized), []
        for chunk in weighted_chunks(offsets_of(pc.binary_length(as_lines(contents)).to_numpy()), _CHUNK_BYTES):
            text, vocabulary = places_of(contents[chunk], reader.analyzer)
            text = text._replace(lexicon=text.lexicon.renumbered(table.find(vocabulary) % (table.size + 1)))
            bounds = fenceposts(fenceposts(indptr, block), chunk)
            queries, rows = codes[order[bounds[0] : bounds[-1]]].astype(np.int64), row_numbers(bounds)
            by_words = weighted_chunks(offsets_of(np.diff(text.indptr)[rows] + 1), _WORDS_PER_JOB)
            jobs += [
                _Job(contents[chunk], text, queries[pairs], rows[pairs], order[bounds[0] : bounds[-1]][pairs])
                for pairs in by_words
            ]
        return jobs

    def mark(job: _Job) -> Any:
        if not spans:
            return best_stretches(job.text, weights, phrases, table.size, job.queries, job.rows, width, spelled)
        owners, starts, ends = all_matches(job.text, weights, table.size, job.queries, job.rows).T
        places = in_characters(job.contents, job.text, reader.analyzer, job.rows[owners], starts, ends)
        return pa.table({"pair": job.pairs[owners]} | places)

    chunks = even_chunks(len(distinct), _DOCS_PER_BLOCK)
    coming = tracked(in_order(analysed, chunks, n_jobs), len(chunks), progress, "Highlighting")
    parts = [part for jobs in coming for part in in_threads(mark, jobs, n_jobs)]
    if flag("spans", spans):
        found = pa.concat_tables(parts, promote_options="default").sort_by("pair").to_pandas()
        return beside_pairs(cells, doc_ids(pairs, "pairs", reader.ids, doc), found.set_index("pair"))
    by_document = pa.concat_arrays(parts)
    parts.clear()
    marked = by_document.take(np.argsort(order)).to_pandas()
    return for_rows(pairs, marked.set_axis(pairs.index).rename("highlight"))


def _weights(batch: QueryTerms, reader: IndexReader, are_weighted: bool) -> Rows:
    """Each term's share of its query's idf. A word that a query repeats counts once."""
    counts, corpus = batch.counts, reader.stats.terms
    idf = np.log((reader.stats.n_docs + 1) / (corpus.of(batch.in_corpus, corpus.doc_freq) + 0.5))
    weights = idf[counts.indices] * (counts.data if are_weighted else 1)
    shares = weights / row_sums(counts._replace(data=weights))[row_numbers(counts.indptr)]
    counts = batch.spread(shares if batch.term_groups is None else shares[batch.term_groups.data])
    whole = np.ceil(counts.data * _WHOLE_WEIGHT).astype(np.int64)
    return Rows(counts.indptr.astype(np.int64), counts.indices.astype(np.int32), whole)


def _first_phrases(queries: Texts, syntax: Syntax | None, reader: IndexReader, table: StringTable) -> QuotedWords:
    """A word of a phrase is known by its first term, and a compound by those of its pieces."""
    if queries.type == WEIGHTED_TERMS or reader.analyzer.pretokenized:
        return QuotedWords(np.zeros(len(queries) + 1, np.int64), np.empty(0, np.int64))
    quoted = read_phrases(queries, "quoted")[1] if syntax is None else wanted_phrases(syntax)
    has_one = np.diff(quoted.indptr) > 0
    text, vocabulary = places_of(quoted.texts.take(quoted.indptr[:-1][has_one]), reader.analyzer)
    words, tokens = entries_of(text.token_indptr, text.codes)
    is_compound = (tokens == text.token_indptr[text.codes][words]) & (np.diff(text.token_indptr)[text.codes][words] > 1)
    kept = ~is_compound & (np.diff(text.lexicon.indptr)[tokens] > 0)
    terms = table.find(vocabulary)[text.lexicon.terms[text.lexicon.indptr[tokens[kept]]]]
    return QuotedWords(np.searchsorted(words[kept], text.indptr[offsets_of(has_one)]), terms.astype(np.int64))
