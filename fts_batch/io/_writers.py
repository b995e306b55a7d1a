"""Writing a stream of batches to a file that appears whole or not at all, or to standard output."""

import contextlib
import itertools
import shutil
import sys
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from fts_batch._storage import PathLike
from fts_batch.io._formats import compression_of, connect, format_of


def output_format(path: PathLike | None, is_run: bool = True) -> str:
    """The format for a path, which is checked now so that no work is lost to it."""
    if path is None:
        return "csv"
    path = Path(path).expanduser()
    if (
        (kind := format_of(path)) is None
        or ".json" in path.suffixes[-2:]
        or (kind == "parquet" and compression_of(path))
    ):
        raise ValueError(f"{path} must end in .parquet, or in .csv, .tsv, .jsonl or .trec with an optional .gz.")
    if kind == "trec" and not is_run:
        raise ValueError(f"{path} names a TREC run, which only a search writes. Use .parquet, .csv, .tsv or .jsonl.")
    if not path.parent.is_dir() or path.is_dir():
        raise FileNotFoundError(f"{path} cannot be written: it must be a file in a folder that exists.")
    return kind


def write_batches(batches: Iterable[pa.Table | pa.RecordBatch], path: PathLike | None, kind: str) -> None:
    """Write one or more batches with one schema. For a TREC run, its columns are qid, id, score and rank."""
    with _whole_or_nothing(path) as sink:
        remaining = iter(batches)
        first = next(remaining)
        batches = itertools.chain([first], remaining)
        if kind == "parquet":
            # Statistics of random ids, and dictionaries of scores, cost time and help no reader.
            text = [field.name for field in first.schema if not pa.types.is_primitive(field.type)]
            with pq.ParquetWriter(sink, first.schema, use_dictionary=text, write_statistics=False) as writer:
                for batch in batches:
                    writer.write(batch)
        else:
            _write_text(batches, sink, kind)


@contextlib.contextmanager
def _whole_or_nothing(path: PathLike | None) -> Iterator[Any]:
    if path is None:
        yield sys.stdout.buffer
        sys.stdout.buffer.flush()
        return
    path = Path(path).expanduser().resolve()
    with tempfile.TemporaryDirectory(prefix=".fts-batch-", dir=path.parent) as scratch:
        with pa.output_stream(draft := f"{scratch}/partial", compression_of(path)) as sink:
            yield sink
        Path(draft).replace(path)


def _write_text(batches: Iterable[Any], sink: Any, kind: str) -> None:
    """DuckDB writes only whole files, so each batch goes through a small one."""
    with connect() as connection, tempfile.TemporaryDirectory() as scratch:
        part = Path(scratch, "part")
        for number, batch in enumerate(batches):
            rows = connection.from_arrow(pa.table(_trec_columns(batch) if kind == "trec" else batch))
            if kind == "jsonl":
                rows = rows.set_alias("__row").select("to_json(__row)")
            bare = {"header": False, "sep": " ", "quotechar": ""}
            tabular = {"header": number == 0, "sep": "," if kind == "csv" else "\t"}
            rows.write_csv(str(part), **tabular if kind in ("csv", "tsv") else bare)
            with part.open("rb") as text:
                shutil.copyfileobj(text, sink)


def _trec_columns(run: Any) -> dict[str, Any]:
    qids, docs = (run.column(place).cast(pa.large_string()) for place in (0, 1))
    for ids in (qids, docs):
        if len(spaced := ids.filter(pc.match_substring_regex(ids, r"[\s\p{Z}]|^$"))):
            raise ValueError(f"A TREC run cannot hold the id {spaced[0].as_py()!r}. Write Parquet, CSV or TSV instead.")
    iteration, tag = (pa.repeat(text, len(run)) for text in ("Q0", "fts_batch"))
    return {"qid": qids, "q0": iteration, "doc": docs, "rank": run["rank"], "score": run["score"], "tag": tag}
