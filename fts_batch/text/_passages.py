"""Cutting documents into passages, whose ids say which document they are from."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from fts_batch._arrays import Spans, gather_strings, offsets_of, ranks, row_numbers, string_buffers
from fts_batch._runtime import Array, check_integer, kernel, short_repr, weighted_chunks
from fts_batch._tables import (
    ColumnError,
    ColumnTypeError,
    Ids,
    accepts_tables,
    column,
    decoded,
    id_keys,
    is_strings,
    row_label,
    texts_of,
)
from fts_batch.text._analyzer import Analyzer
from fts_batch.text._positions import as_lines
from fts_batch.text._tokenizer import IDEOGRAPH, SEPARATOR, UNSPACED, read_character, whitespace_classes, word_classes

# A passage's id is its document's id, a separator and a number. Only the last separator counts, so a document's id may
# hold either. The separator also tells the type of the document's id, which a run file would otherwise lose.
_TEXT_SEPARATOR = "#"
_INTEGER_SEPARATOR = ":"
_PASSAGE_ID = rf"(?s)^(?:(?P<text>.*){_TEXT_SEPARATOR}|(?P<integer>-?\d{{1,20}}){_INTEGER_SEPARATOR})\d+$"
_CHUNK_BYTES = 1 << 22
# More words than any text has. Larger arguments are clipped to it, so that they cannot overflow.
_MAX_WORDS = 2**40


@accepts_tables
def passages(
    docs: pd.DataFrame, field: str, *, words: int = 150, overlap: int = 30, id_column: str | None = None
) -> pd.DataFrame:
    """Cut a column of text into overlapping passages, to index in place of the documents. See `best_passage`.

    Parameters
    ----------
    docs : DataFrame
    field : str
        The column to cut. The values of a list become lines.
    words, overlap : int
        A passage's length, and how much of it the next one repeats. White space separates words, and in a script
        without spaces a letter counts as one.
    id_column : str, optional
        The column of unique ids. By default ``docno`` or, if there is none, the frame's index.

    Returns
    -------
    DataFrame
        A row for each passage, and at least one for each document, with its other columns. The ids, which are also
        the frame's index, are ``a#1``, ``a#2``, ... for the document ``"a"``, and ``7:1``, ... for the integer 7.

    Examples
    --------
    >>> cut = passages(pd.DataFrame({"docno": ["a"], "text": ["Oak, elm and ash."]}), "text", words=3, overlap=1)
    >>> cut.to_numpy().tolist()
    [['a#1', 'Oak, elm and '], ['a#2', 'and ash.']]
    """
    if check_integer("overlap", overlap, 0) >= check_integer("words", words):
        raise ValueError(
            f"overlap must be less than words, which is {short_repr(words)}; got {short_repr(overlap)}. Lower it."
        )
    values = column(docs, field, "docs", "field")
    ids = _document_ids(docs, id_column)
    if ids.name == field:
        raise ColumnError(f"Column {field!r} cannot be both the text and the ids. Name another in id_column=.")

    texts = as_lines(texts_of(values, False))
    width = min(words, _MAX_WORDS)
    stride = min(words - overlap, _MAX_WORDS)
    chunks = [_cut(texts[rows], width, stride) for rows in weighted_chunks(string_buffers(texts)[1], _CHUNK_BYTES)]
    indptr = offsets_of(np.concatenate([counts for counts, _ in chunks]))
    doc_of_passage = row_numbers(indptr)
    is_missing = values.isna().to_numpy()[doc_of_passage]
    passage_texts = pc.if_else(is_missing, None, pa.chunked_array([strings for _, strings in chunks]))
    passage_ids = _passage_ids(ids, doc_of_passage, ranks(indptr))

    # The long texts are dropped first, or each would be copied for every one of its passages.
    result = docs.drop(columns=field).take(doc_of_passage).reset_index(drop=True)
    result.insert(list(docs.columns).index(field), field, passage_texts.to_pandas())
    result[ids.name] = passage_ids
    return result.set_axis(pd.Index(passage_ids))


def are_passage_ids(ids: pd.Series) -> Array:
    """Whether each id has the form that `passages` gives."""
    ids = ids.astype(object) if isinstance(ids.dtype, pd.CategoricalDtype) else decoded(ids)
    if not is_strings(ids):
        return np.zeros(len(ids), bool)
    return pc.match_substring_regex(texts_of(ids), _PASSAGE_ID).to_numpy(zero_copy_only=False)


def documents_of(ids: pd.Series) -> pd.Series:
    """The id of each passage's document, as text or as an integer, whichever it was."""
    is_passage = are_passage_ids(ids)
    if not is_passage.all():
        row = int(is_passage.argmin())
        raise ColumnError(
            f"Column {ids.name!r} has {short_repr(ids.tolist()[row])} in {row_label(ids, row)}, which is not the id of "
            "a passage. Search an index of what passages() gives."
        )
    texts, integers = pc.extract_regex(texts_of(ids), _PASSAGE_ID).flatten()
    n_integers = np.count_nonzero(pc.binary_length(integers))
    if not n_integers:
        return texts.to_pandas().rename(ids.name)
    if n_integers < len(ids):
        raise ColumnTypeError(
            f"Column {ids.name!r} has passages of both text and integer ids. Give the documents one kind."
        )
    is_unsigned = pc.max(integers.cast(pa.decimal128(21))).as_py() >= 2**63
    return integers.cast(pa.uint64() if is_unsigned else pa.int64()).to_pandas().rename(ids.name)


def _document_ids(docs: pd.DataFrame, id_column: str | None) -> Ids:
    if id_column is None and "docno" not in docs.columns:
        return Ids(docs.index.to_series(name="docno" if docs.index.name is None else docs.index.name))
    return Ids(column(docs, "docno" if id_column is None else id_column, "docs", "id_column="))


def _passage_ids(ids: Ids, doc_of_passage: Array, numbers: Array) -> pd.Series:
    text = pa.large_string()
    prefixes = pa.array(id_keys(ids.labels.to_series())).cast(text).take(doc_of_passage)
    separator = pa.scalar(_TEXT_SEPARATOR if ids.is_text else _INTEGER_SEPARATOR, text)
    return pc.binary_join_element_wise(prefixes, pa.array(numbers).cast(text), separator).to_pandas()


def _cut(texts: pa.LargeStringArray, width: int, stride: int) -> tuple[Array, pa.LargeStringArray]:
    """Each row's number of passages, and all the passages. A passage runs on to the start of the next word."""
    texts.validate(full=True)  # The kernel trusts that the bytes are UTF-8.
    data, offsets = string_buffers(texts)
    used = data[offsets[0] : offsets[-1]]
    boundaries = np.empty(len(used) // 2 + 3 * len(texts), np.int64)
    boundary_indptr = np.zeros(len(offsets), np.int64)
    _find_boundaries(data, offsets, whitespace_classes(), word_classes(Analyzer(), used), boundaries, boundary_indptr)

    n_words = np.diff(boundary_indptr) - 1
    n_passages = 1 + (np.maximum(n_words - width, 0) + stride - 1) // stride
    passage_indptr = offsets_of(n_passages)
    rows = row_numbers(passage_indptr)
    firsts = boundary_indptr[rows] + (ranks(passage_indptr) - 1) * stride
    lasts = np.minimum(firsts + width, boundary_indptr[rows + 1] - 1)
    return n_passages, gather_strings(Spans(data, boundaries[firsts], boundaries[lasts]))


@kernel
def _find_boundaries(
    data: Array, offsets: Array, space_classes: Array, classes: Array, out: Array, out_indptr: Array
) -> None:
    """Write the bytes at which each row may be cut: its start, the starts of its words after the first, and its end.

    `offsets` and `out_indptr` have shape (n_rows + 1,).
    """
    count = 0
    for row in range(len(offsets) - 1):
        at, end = offsets[row], offsets[row + 1]
        out[count] = at
        count += 1
        follows_space = True
        has_word = False
        while at < end:
            is_space = read_character(data, at, space_classes)[0] == SEPARATOR
            char_class, after = read_character(data, at, classes)
            if not is_space and (follows_space or IDEOGRAPH <= char_class <= UNSPACED):
                out[count] = at
                count += has_word  # The row's start stands for its first word.
                has_word = True
            follows_space = is_space
            at = after
        out[count] = end
        count += 1
        out_indptr[row + 1] = count
