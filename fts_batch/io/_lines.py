"""A batch as lines of CSV, TSV, JSON or a TREC run."""

import json
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from fts_batch.io._duckdb import duckdb_connection

_TEXT = pa.large_string()


def delimited_lines(columns: list[pa.Array], separator: str) -> pa.Buffer:
    """Quoted only where a reader could mistake the cell: for several, for a comment, or for a missing one."""
    cells = []
    for own, texts in zip(columns, _as_texts(columns), strict=True):
        if not pa.types.is_primitive(own.type):
            needs = pc.match_substring_regex(texts, f'[{separator}"#\r\n]|^$')
            if needs.true_count:
                texts = pc.if_else(needs, _joined(['"', pc.replace_substring(texts, '"', '""'), '"']), texts)
        cells.append(texts)
    return _bytes([*[part for texts in cells for part in (separator, texts)][1:], "\n"])


def json_lines(batch: pa.RecordBatch, before: str, after: str) -> pa.Buffer:
    """An object for each row. The keys are joined on here, since DuckDB would rename two that differ only in case."""
    keys = [json.dumps(name, ensure_ascii=False) for name in batch.schema.names]
    values = _selected(batch.columns, "coalesce(to_json({})::VARCHAR, 'null')")
    parts = [part for key, own in zip(keys, values, strict=True) for part in (f",{key}:", own)]
    return _bytes([before + "{" + parts[0][1:], *parts[1:], "}" + after])


def trec_lines(run: pa.RecordBatch) -> pa.Buffer:
    qids, docs, ranks, scores = _as_texts([run.column(0), run.column(1), run["rank"], run["score"]])
    for ids in (qids, docs):
        if len(spaced := ids.filter(pc.match_substring_regex(ids, r"[\s\p{Z}]|^$"))):
            raise ValueError(f"A TREC run cannot hold the id {spaced[0].as_py()!r}. Write Parquet, CSV or TSV instead.")
    return _bytes([qids, " Q0 ", docs, " ", ranks, " ", scores, " fts_batch\n"])


def _as_texts(columns: list[pa.Array]) -> list[pa.Array]:
    """Arrow spells text and integers. It has no spelling for lists, and would write 1.0 as 1."""
    is_plain = [pa.types.is_integer(own.type) or own.type in (pa.string(), _TEXT) for own in columns]
    spelled = iter(_selected([own for own, plain in zip(columns, is_plain, strict=True) if not plain], "{}::VARCHAR"))
    return [own.cast(_TEXT) if plain else next(spelled) for own, plain in zip(columns, is_plain, strict=True)]


def _selected(columns: list[pa.Array], expression: str) -> list[pa.Array]:
    if not columns:
        return []
    import duckdb

    names = [f"c{place}" for place in range(len(columns))]
    columns = [own.cast(pa.float32()) if own.type == pa.float16() else own for own in columns]
    try:
        with duckdb_connection() as connection:
            rows = connection.from_arrow(pa.table(columns, names)).select(", ".join(map(expression.format, names)))
            return [own.combine_chunks() for own in pa.table(rows).columns]
    except duckdb.Error as error:
        raise ValueError(f"A column cannot be written as text ({error!s:.200}). Write Parquet instead.") from error


def _joined(parts: list[Any], **options: str) -> pa.Array:
    texts = [pa.scalar(part, _TEXT) if isinstance(part, str) else part for part in [*parts, ""]]
    return pc.binary_join_element_wise(*texts, **options)


def _bytes(parts: list[Any]) -> pa.Buffer:
    """Each row's parts, one row after another. A missing part is empty."""
    lines = _joined(parts, null_handling="replace")
    return lines.buffers()[2][: pc.sum(pc.binary_length(lines)).as_py()]
