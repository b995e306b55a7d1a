"""A table of labelled pairs, as row numbers and truth values."""

import numpy as np
import pandas as pd

from fts_batch._arrays import pair_keys
from fts_batch._runtime import Array, brief, warn
from fts_batch._tables import ColumnError, column, decoded, row_label

_FEW = 3
_MEANINGS = dict.fromkeys(["1", "1.0", "true", "yes", "y"], 1) | dict.fromkeys(["0", "0.0", "false", "no", "n"], 0)


def labelled_pairs(tables: dict[str, pd.DataFrame], labels: pd.DataFrame, name: str) -> tuple[Array, Array]:
    """The distinct pairs, as sorted keys, and whether each is a match. `name` is a column of text in the tables."""
    cells = column(labels, "label", "labels", None)
    words = decoded(cells).astype("string").str.strip().str.lower().fillna("")
    is_given = ~words.isin(["", "nan"]).to_numpy(bool)
    truth, cells = words[is_given].map(_MEANINGS).to_numpy(float, na_value=np.nan), cells[is_given]
    if np.isnan(truth).any():
        row = int(np.isnan(truth).argmax())
        raise ColumnError(
            f"Column 'label', {row_label(cells, row)}: {brief(cells.tolist()[row])} is no label. Write 1 or yes for a "
            "match, 0 or no for none, or leave it empty."
        )
    keys = pair_keys(*(_rows(frame, side, labels[is_given], name) for side, frame in tables.items()))
    distinct, firsts, codes = np.unique(keys, return_index=True, return_inverse=True)
    if (differs := truth != truth[firsts][codes]).any():
        row = int(differs.argmax())
        raise ColumnError(
            f"Column 'label' says both yes and no of one pair, in {row_label(cells, firsts[codes[row]])} and "
            f"{row_label(cells, row)}: {brief(labels[is_given].iloc[row][['left', 'right']].tolist())}. Drop one."
        )
    if len(set(truth)) < 2:
        raise ColumnError(
            f"Column 'label' has {int(truth.sum()):,} matches and {int((truth == 0).sum()):,} pairs that are none. "
            "Both are needed, so label more pairs."
        )
    if min(np.bincount(truth[firsts].astype(int))) < _FEW:
        warn(f"Fewer than {_FEW} pairs have one of the two labels, so little is learned. Label more pairs.")
    return distinct, truth[firsts]


def fingerprints(tables: dict[str, pd.DataFrame], lefts: Array, rights: Array) -> Array:
    """A number for each pair's index labels, which outlasts a change in the tables' order."""
    sides = zip(tables.items(), (lefts, rights), strict=True)
    names = {side: frame.index.take(rows).to_flat_index().map(str) for (side, frame), rows in sides}
    return pd.util.hash_pandas_object(pd.DataFrame(names, dtype=object), index=False).to_numpy()


def _rows(frame: pd.DataFrame, side: str, labels: pd.DataFrame, name: str) -> Array:
    names = column(labels, side, "labels", None)
    if frame.index.has_duplicates:
        raise ValueError(f"The index of {side} has repeats, so labels cannot name its rows. Give each row its own.")
    rows = frame.index.to_flat_index().get_indexer(pd.Index(names.tolist(), tupleize_cols=False))
    if (rows < 0).any():
        row = int(rows.argmin())
        raise ColumnError(
            f"Column {side!r} of labels, {row_label(names, row)}: {brief(names.tolist()[row])} is not in the index of "
            f"the {side} table ({(rows < 0).sum():,} in all). Index that table by these ids, or drop the pair."
        )
    if (shown := f"{side}_{name}") in labels.columns:
        # A spreadsheet may rewrite some cells, so only letters are compared, and most must differ.
        typed, held = (
            cells.astype("string").str.lower().str.replace("[^a-z]", "", regex=True).fillna("").to_numpy()
            for cells in (labels[shown], frame[name].iloc[rows])
        )
        if (differs := (typed != held) & (typed != "")).sum() > (typed != "").sum() / 2:
            row = int(differs.argmax())
            raise ColumnError(
                f"Column {shown!r} of labels, {row_label(names, row)}, has {brief(labels[shown].iloc[row])}, but that "
                f"row of the {side} table has {brief(frame[name].iloc[rows[row]])}. Pass the tables in the order, and "
                "with the ids, that the pairs were suggested for."
            )
    return rows
