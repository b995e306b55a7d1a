"""An index's contents as the settings and arrays of a saved folder."""

from typing import Any

import numpy as np
import pyarrow as pa
from scipy import sparse

from fts_batch._arrays import Rows, csr
from fts_batch._storage import Saved
from fts_batch._tables import Ids, labels_from_saved, labels_to_save
from fts_batch.index._contents import Contents, Counts
from fts_batch.text import analyzer_from_saved, analyzer_to_save


def contents_to_save(contents: Contents) -> tuple[dict[str, Any], dict[str, Any]]:
    ids, keys = labels_to_save(contents.ids.labels)
    settings = {"fields": list(contents.lengths), "ids": ids, "ids_are_a_column": contents.ids_are_a_column}
    arrays = {"ids": keys}
    for kind, counts in (("terms", contents.terms), ("words", contents.words)):
        if counts is not None:
            arrays[kind] = counts.vocabulary
            for number, matrix in enumerate(counts.fields.values()):
                arrays |= {f"{number}-{kind}-{part}": getattr(matrix, part) for part in Rows._fields}
    arrays |= {f"{number}-lengths": lengths for number, lengths in enumerate(contents.lengths.values())}
    return settings | {"analyzer": analyzer_to_save(contents.analyzer)}, arrays


def contents_from_saved(saved: Saved) -> Contents:
    fields = saved.settings["fields"]
    ids = Ids(labels_from_saved(saved.settings["ids"], saved.arrays["ids"]), known_unique=True)
    lengths = {field: saved.numbers(f"{number}-lengths") for number, field in enumerate(fields)}
    if any(len(own) != len(ids) for own in lengths.values()):
        raise ValueError("the lengths do not fit the ids")

    def counts(kind: str) -> Counts:
        matrices = {field: _matrix(saved, number, kind, len(ids)) for number, field in enumerate(fields)}
        return Counts(saved.arrays[kind].cast(pa.large_string()), matrices)

    words = counts("words") if "words" in saved.arrays else None
    analyzer = analyzer_from_saved(
        saved.settings["analyzer"], saved.path, saved.arrays.get("words"), saved.arrays["terms"]
    )
    return Contents(ids, analyzer, counts("terms"), words, lengths, saved.settings["ids_are_a_column"])


def _matrix(saved: Saved, number: int, kind: str, n_docs: int) -> sparse.csr_array:
    """Kernels trust a matrix, and checksums do not show that another program wrote a sound one."""
    rows, width = Rows(*(saved.numbers(f"{number}-{kind}-{part}") for part in Rows._fields)), len(saved.arrays[kind])
    matrix = csr(rows, width)
    columns = matrix.indices.view(f"u{matrix.indices.itemsize}")
    in_range = (np.diff(matrix.indptr) >= 0).all() and not (len(columns) and columns.max() >= width)
    if matrix.shape[0] != n_docs or not in_range or (kind == "terms" and not matrix.has_canonical_format):
        raise ValueError(f"the {number}-{kind} files are not a well-formed matrix")
    return matrix
