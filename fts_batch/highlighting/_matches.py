"""Where matches stand in the stored text, in characters."""

import numpy as np
import pyarrow as pa

from fts_batch._arrays import Spans, buffers, gather, offsets_of
from fts_batch._runtime import Array
from fts_batch._tables import Texts
from fts_batch.text import Analyzer, Places, as_written, plain_text


def in_characters(
    contents: Texts, text: Places, analyzer: Analyzer, rows: Array, starts: Array, ends: Array
) -> dict[str, Array | pa.Array]:
    """`starts` and `ends` are bytes of `text`, made of `contents`. In a list, they come to count within an item."""
    is_list = isinstance(contents, pa.LargeListArray)
    values, firsts = (
        (contents.flatten(), offsets_of(np.diff(contents.offsets)))
        if is_list
        else (contents, np.arange(len(contents) + 1))
    )
    plain = offsets_of(np.diff(buffers(plain_text(values, analyzer))[1]))
    # In `text`, one byte stands between the values of a list.
    joined, origins = plain + np.arange(len(plain)), firsts[rows]
    starts, ends = (places - text.offsets[rows] + joined[origins] for places in (starts, ends))
    items = np.searchsorted(joined, starts, "right") - 1
    starts, ends = as_written(values, analyzer, starts - items, np.minimum(ends - items, plain[items + 1]))

    data, offsets = buffers(values)
    data, offsets = data[offsets[0] : offsets[-1]], offsets - offsets[0]
    inner = np.flatnonzero(data >> 6 == 2)
    start, end, origin = (places - np.searchsorted(inner, places) for places in (starts, ends, offsets[items]))
    columns = {"start": start - origin, "end": end - origin, "match": gather(Spans(data, starts, ends))}
    return {"item": items - origins} | columns if is_list else columns
