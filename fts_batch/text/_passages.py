"""Cutting documents into passages, whose ids say which document they are from."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from fts_batch._arrays import Spans, buffers, gather, offsets_of, ranks, row_numbers
from fts_batch._runtime import Array, brief, kernel, weighted_chunks, whole_number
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
from fts_batch.text._characters import IDEOGRAPH, SEPARATOR, UNSPACED, read_character, token_kinds, word_kinds
from fts_batch.text._places import as_lines

# The last mark in an id is ours, so a document's id may hold any. It also tells the type, even in a run file.
_AFTER_TEXT, _AFTER_INTEGER = "#", ":"
_PASSAGE_ID = rf"(?s)^(?:(?P<text>.*){_AFTER_TEXT}|(?P<integer>-?\d{{1,20}}){_AFTER_INTEGER})\d+$"
_TEXT = pa.large_string()
_CHUNK_BYTES = 1 << 22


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
    if whole_number("overlap", overlap, 0) >= whole_number("words", words):
        raise ValueError(f"overlap must be less than words, which is {brief(words)}; got {brief(overlap)}. Lower it.")
    values = column(docs, field, "docs", "field")
    if id_column is None and "docno" not in docs.columns:
        ids = Ids(docs.index.to_series(name="docno" if docs.index.name is None else docs.index.name))
    else:
        ids = Ids(column(docs, "docno" if id_column is None else id_column, "docs", "id_column="))
    if ids.name == field:
        raise ColumnError(f"Column {field!r} cannot be both the text and the ids. Name another in id_column=.")
    texts, width, stride = as_lines(texts_of(values, False)), min(words, 2**40), min(words - overlap, 2**40)
    parts = [_cut(texts[rows], width, stride) for rows in weighted_chunks(buffers(texts)[1], _CHUNK_BYTES)]
    indptr = offsets_of(np.concatenate([counts for counts, _ in parts]))
    owners = row_numbers(indptr)
    cut = pc.if_else(values.isna().to_numpy()[owners], None, pa.chunked_array([part for _, part in parts]))
    keys, mark = id_keys(ids.labels.to_series()), _AFTER_TEXT if ids.is_text else _AFTER_INTEGER
    names = pc.binary_join_element_wise(
        pa.array(keys).cast(_TEXT).take(owners), pa.array(ranks(indptr)).cast(_TEXT), pa.scalar(mark, _TEXT)
    ).to_pandas()
    # The long texts are left behind first, or each would be copied for every one of its passages.
    result = docs.drop(columns=field).take(owners).reset_index(drop=True)
    result.insert(list(docs.columns).index(field), field, cut.to_pandas())
    result[ids.name] = names
    return result.set_axis(pd.Index(names))


def are_passage_ids(ids: pd.Series) -> Array:
    if not is_strings(ids := ids.astype(object) if isinstance(ids.dtype, pd.CategoricalDtype) else decoded(ids)):
        return np.zeros(len(ids), bool)
    return pc.match_substring_regex(texts_of(ids), _PASSAGE_ID).to_numpy(zero_copy_only=False)


def documents_of(ids: pd.Series) -> pd.Series:
    """The id of each passage's document, in its own type."""
    if not (known := are_passage_ids(ids)).all():
        row = int(known.argmin())
        raise ColumnError(
            f"Column {ids.name!r} has {brief(ids.tolist()[row])} in {row_label(ids, row)}, which is not the id of a "
            "passage. Search an index of what passages() gives."
        )
    texts, integers = pc.extract_regex(texts_of(ids), _PASSAGE_ID).flatten()
    if not (n_integers := np.count_nonzero(pc.binary_length(integers))):
        return texts.to_pandas().rename(ids.name)
    if n_integers < len(ids):
        raise ColumnTypeError(
            f"Column {ids.name!r} has passages of both text and integer ids. Give the documents one kind."
        )
    is_unsigned = pc.max(integers.cast(pa.decimal128(21))).as_py() >= 2**63
    return integers.cast(pa.uint64() if is_unsigned else pa.int64()).to_pandas().rename(ids.name)


def _cut(texts: pa.LargeStringArray, width: int, stride: int) -> tuple[Array, pa.LargeStringArray]:
    """Each row's number of passages, and all of them. One runs on to the start of the word after its last."""
    texts.validate(full=True)  # The kernel trusts its UTF-8.
    data, offsets = buffers(texts)
    used, indptr = data[offsets[0] : offsets[-1]], np.zeros(len(offsets), np.int64)
    cuts = np.empty(len(used) // 2 + 3 * len(texts), np.int64)
    _find_cuts(data, offsets, token_kinds(), word_kinds(Analyzer(), used), cuts, indptr)
    counts = 1 + (np.maximum(np.diff(indptr) - 1 - width, 0) + stride - 1) // stride
    owners = row_numbers(bounds := offsets_of(counts))
    firsts = indptr[owners] + (ranks(bounds) - 1) * stride
    return counts, gather(Spans(data, cuts[firsts], cuts[np.minimum(firsts + width, indptr[owners + 1] - 1)]))


@kernel
def _find_cuts(data: Array, offsets: Array, spaces: Array, kinds: Array, out: Array, out_indptr: Array) -> None:
    """Note each row's start, the starts of its words after the first, and its end."""
    count = 0
    for row in range(len(offsets) - 1):
        at, end = offsets[row], offsets[row + 1]
        out[count], count = at, count + 1
        follows_space, has_word = True, False
        while at < end:
            is_space = read_character(data, at, spaces)[0] == SEPARATOR
            kind, after = read_character(data, at, kinds)
            if not is_space and (follows_space or IDEOGRAPH <= kind <= UNSPACED):
                out[count], count, has_word = at, count + has_word, True
            at, follows_space = after, is_space
        out[count], count = end, count + 1
        out_indptr[row + 1] = count
