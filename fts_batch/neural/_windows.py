"""Cutting a long text into windows, each of which a model can read whole."""

import itertools
from collections.abc import Callable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse

from fts_batch._arrays import offsets_of
from fts_batch._runtime import Array

# A cut moves back by up to this share of a window, to the first kind of separator that it finds there.
_SLACK = 0.2
_SEPARATORS = ("\n\n", ". ", "。", "\n", " ")
# Tokenizers give about one token for each byte at most, so a much shorter text than a window need not be counted.
_MOST_TOKENS_PER_BYTE = 2


def split_into_windows(
    texts: pa.LargeStringArray, max_tokens: Array, count_tokens: Callable[[pa.LargeStringArray], Array]
) -> tuple[pa.LargeStringArray, Array]:
    """The windows of all the texts in order, and the row of each one's text. `max_tokens` has a number for each text.

    A text that fits is its own one window. Any other is cut into parts of about equal length, and a part that is still
    too long is cut again. So the tokenizer need only count, and the model reads each word once.
    """
    rows = np.arange(len(texts))
    may_be_long = _MOST_TOKENS_PER_BYTE * pc.binary_length(texts).to_numpy() > max_tokens
    n_tokens = np.zeros(len(texts))
    n_tokens[may_be_long] = count_tokens(texts.filter(may_be_long))
    is_long = (n_tokens > max_tokens) & (pc.utf8_length(texts).to_numpy() > 1)
    if not is_long.any():
        return texts, rows

    n_parts = np.ceil((1 + _SLACK) * n_tokens[is_long] / max_tokens[is_long].clip(min=1)).astype(int)
    parts_by_text = map(_cut, texts.filter(is_long).to_pylist(), n_parts.clip(min=2).tolist())
    parts = pa.array(parts_by_text, pa.large_list(pa.large_string()))
    part_rows = rows[is_long][pc.list_parent_indices(parts).to_numpy()]
    windows, window_parts = split_into_windows(parts.flatten(), max_tokens[part_rows], count_tokens)

    windows = pa.concat_arrays([texts.filter(~is_long), windows])
    window_rows = np.concatenate([rows[~is_long], part_rows[window_parts]])
    order = np.argsort(window_rows, kind="stable")
    return windows.take(order), window_rows[order]


def _cut(text: str, n_parts: int) -> list[str]:
    """Parts that are each shorter than `text`. Blank ones are left out, unless there are no others."""
    n_parts = min(n_parts, len(text))
    slack = int(_SLACK * len(text) / n_parts)
    even_cuts = (len(text) * part // n_parts for part in range(1, n_parts))
    cuts = [0, *(_last_boundary(text, cut - slack, cut) for cut in even_cuts), len(text)]
    parts = (text[start:end].strip() for start, end in itertools.pairwise(cuts))
    return [part for part in parts if part] or [""]


def _last_boundary(text: str, start: int, end: int) -> int:
    for separator in _SEPARATORS:
        position = text.rfind(separator, start, end)
        if position >= 0:
            return position + len(separator)
    return end


def mean_of_windows(values: Array, n_windows: Array) -> Array:
    """For each text, the mean of its windows' rows of `values`."""
    shares = np.repeat(1 / n_windows, n_windows).astype(values.dtype)
    return sparse.csr_array((shares, np.arange(len(values)), offsets_of(n_windows))) @ values
