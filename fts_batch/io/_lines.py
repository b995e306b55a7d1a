"""A batch as lines of CSV, TSV, JSON or a TREC run. `duck` gives a DuckDB connection, to spell typed values."""

import json
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fts_batch._arrays import buffers
from fts_batch._tables import converted_inside

_TEXT = pa.large_string()


def delimited_lines(duck: Any, columns: list[pa.Array], separator: str) -> pa.Buffer:
    """Quoted only where a reader could mistake the cell: for several, for a comment, or for a missing one."""
    cells = []
    for array, texts in zip(columns, as_texts(duck, columns), strict=True):
        cells.append(texts if pa.types.is_primitive(array.type) else _quoted(texts, f'{separator}"#\r\n'))
    return _bytes([*cells[:-1], _joined([cells[-1], "\n"])], separator)


def json_lines(duck: Any, batch: pa.RecordBatch, before: str, after: str) -> pa.Buffer:
    """An object for each row. The keys are joined on here, since DuckDB would rename two that differ only in case."""
    keys = [json.dumps(name, ensure_ascii=False) for name in batch.schema.names]
    finite = [converted_inside(array, pa.types.is_floating, _finite) for array in batch.columns]
    values = _selected(duck, finite, "coalesce(to_json({})::VARCHAR, 'null')")
    parts = [part for key, array in zip(keys, values, strict=True) for part in (f",{key}:", array)]
    return _bytes([before + "{" + parts[0][1:], *parts[1:], "}" + after])


def trec_lines(duck: Any, run: pa.RecordBatch) -> pa.Buffer:
    qids, docs, ranks, scores = as_texts(duck, [run.column(0), run.column(1), run["rank"], run["score"]])
    for ids in (qids, docs):
        if len(spaced := ids.filter(pc.match_substring_regex(ids, r"[\s\p{Z}]|^$"))):
            raise ValueError(f"A TREC run cannot hold the id {spaced[0].as_py()!r}. Write Parquet, CSV or TSV instead.")
    return _bytes([qids, " Q0 ", docs, " ", ranks, " ", scores, " fts_batch\n"])


def _finite(floats: pa.Array) -> pa.Array:
    """JSON has no NaN and no infinity."""
    floats = floats.cast(pa.float32()) if floats.type == pa.float16() else floats
    return pc.if_else(pc.is_finite(floats), floats, None)


def _of_pandas(kind: pa.DataType) -> bool:
    return getattr(kind, "extension_name", "").startswith("pandas.")


def _as_pandas_spells(values: pa.Array) -> pa.Array:
    """A period or an interval, which DuckDB would give as the numbers that it is stored as."""
    return pa.array(pa.chunked_array([values]).to_pandas().astype("string"), _TEXT)


def _quoted(texts: pa.Array, signs: str) -> pa.Array:
    # Most columns have no such sign, and a search of all their bytes at once is many times quicker than by cell.
    data, offsets = buffers(texts)
    content = data[offsets[0] : offsets[-1]].tobytes()
    has_signs = any(sign in content for sign in signs.encode())
    needs = pc.match_substring_regex(texts, f"[{signs}]|^$") if has_signs else pc.equal(texts, "")
    if not needs.true_count:
        return texts
    return pc.if_else(needs, _joined(['"', pc.replace_substring(texts, '"', '""'), '"']), texts)


def as_texts(duck: Any, columns: list[pa.Array]) -> list[pa.Array]:
    """Arrow has no spelling for lists, and its own for dates and the like."""
    texts = [_spelled(duck, array) for array in columns]
    rest = iter(
        _selected(duck, [array for array, text in zip(columns, texts, strict=True) if text is None], "{}::VARCHAR")
    )
    return [next(rest) if text is None else text for text in texts]


def _spelled(duck: Any, values: pa.Array) -> pa.Array | None:
    """Text and numbers, for which DuckDB seldom need be loaded."""
    kind = values.type
    if pa.types.is_dictionary(kind) and kind.value_type in (pa.string(), _TEXT):
        return values.dictionary.cast(_TEXT).take(values.indices)
    if pa.types.is_integer(kind) or kind in (pa.string(), _TEXT):
        return values.cast(_TEXT)
    if kind not in (pa.float32(), pa.float64()):
        return None
    sizes = np.abs(values.fill_null(0).to_numpy())
    ends = pa.array(["", ".0"], _TEXT).take((sizes == np.floor(sizes)).view(np.int8))  # Arrow writes 1.0 as 1.
    texts = pc.binary_join_element_wise(values.cast(_TEXT), ends, pa.scalar("", _TEXT))
    unusual = pa.array(~((sizes == 0) | ((sizes > 1e-4) & (sizes < 1e9))))  # Arrow writes exponents otherwise.
    if not unusual.true_count:
        return texts
    return pc.replace_with_mask(texts, unusual, _selected(duck, [values.filter(unusual)], "{}::VARCHAR")[0].cast(_TEXT))


def _selected(duck: Any, columns: list[pa.Array], expression: str) -> list[pa.Array]:
    if not columns:
        return []
    import duckdb

    names = [f"c{place}" for place in range(len(columns))]
    columns = [array.cast(pa.float32()) if array.type == pa.float16() else array for array in columns]
    columns = [converted_inside(array, _of_pandas, _as_pandas_spells) for array in columns]
    try:
        rows = duck().from_arrow(pa.table(columns, names)).select(", ".join(map(expression.format, names)))
        return [array.combine_chunks() for array in pa.table(rows).columns]
    except duckdb.Error as error:
        raise ValueError(f"A column cannot be written as text ({error!s:.200}). Write Parquet instead.") from error


def _joined(parts: list[Any], separator: str = "") -> pa.Array:
    """Each row's parts as one text. A missing part is empty."""
    texts = [pa.scalar(part, _TEXT) if isinstance(part, str) else part for part in [*parts, separator]]
    return pc.binary_join_element_wise(*texts, null_handling="replace")


def _bytes(parts: list[Any], separator: str = "") -> pa.Buffer:
    lines = _joined(parts, separator)
    return lines.buffers()[2][: pc.sum(pc.binary_length(lines)).as_py()]
