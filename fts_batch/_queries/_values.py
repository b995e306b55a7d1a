"""A stored column as a field, so that ``brand:acer`` is tested just as ``title:oak`` is. A whole value is one term."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse

from fts_batch._arrays import SortedLists, intern, lower_bounds, prefix_ranges, rows_of, spans_of
from fts_batch._engine import Field
from fts_batch._runtime import Array, cached_property
from fts_batch.index import IndexReader
from fts_batch.text import sort_vocabulary


class StoredValues:
    """The column's distinct values, numbered in the order of their text. A list gives its document several."""

    def __init__(self, name: str, array: pa.Array) -> None:
        n_docs = len(array)
        docs = np.arange(n_docs)
        if pa.types.is_list(array.type) or pa.types.is_large_list(array.type):
            docs = pc.list_parent_indices(array).to_numpy()
            array = array.flatten()
        self._type = array.type
        try:
            texts = array.cast(pa.large_string())
        except pa.ArrowException:
            raise TypeError(
                f"A query names the stored column {name!r}, whose {array.type} cannot be typed. Store it as text."
            ) from None
        encoded = texts.drop_null().dictionary_encode()
        codes, distinct = intern(spans_of(self._normalized(encoded.dictionary)))
        numbers, self._values = sort_vocabulary(distinct)
        places = docs[np.asarray(texts.is_valid())], numbers[codes][encoded.indices.to_numpy()]
        self._matrix = sparse.csr_array((np.ones(len(encoded), bool), places), shape=(n_docs, len(distinct)))
        self.field = Field(rows_of(self._matrix.astype(np.uint8)), np.zeros(n_docs, np.int64))

    def ranges(self, typed: pa.LargeStringArray, is_prefix: Array) -> tuple[Array, Array]:
        """The first value that each text stands for, and the one after its last."""
        if pa.types.is_timestamp(self._type):  # A date with no time is the whole day.
            is_prefix = is_prefix | np.asarray(pc.match_substring_regex(typed, r"^\d{4}-\d\d-\d\d$"))
        typed = self._normalized(typed)
        starts, prefix_ends = prefix_ranges(self._values, typed)
        just_after = pc.binary_join_element_wise(typed, pa.scalar("\0", typed.type), pa.scalar("", typed.type))
        return starts, np.where(is_prefix, prefix_ends, lower_bounds(self._values, just_after))

    @cached_property
    def docs(self) -> SortedLists:
        """The documents that have each value."""
        by_value = self._matrix.tocsc()
        return SortedLists(by_value.indptr, by_value.indices)

    def _normalized(self, texts: pa.LargeStringArray) -> pa.LargeStringArray:
        """In lower case, with single spaces. Numbers lose their closing zeros, and times their midnight."""
        texts = pc.utf8_lower(pc.utf8_normalize(texts, "NFKC"))
        texts = pc.replace_substring_regex(pc.utf8_trim_whitespace(texts), r"\s+", " ")
        if pa.types.is_timestamp(self._type):
            return pc.replace_substring_regex(texts, r"( 00:00:00)?(\.0*)?$", "", max_replacements=1)
        if any(test(self._type) for test in (pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal)):
            return pc.replace_substring_regex(texts, r"\.0*$|(\.\d*[1-9])0+$", r"\1")
        return texts


def stored_values(reader: IndexReader, name: str) -> StoredValues:
    return reader.cached((StoredValues, name), lambda: StoredValues(name, reader.stored.array(name)))
