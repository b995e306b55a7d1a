"""Runs and judgments, in TREC's formats or as tables."""

import csv
from pathlib import Path

import pandas as pd
import pyarrow as pa

from fts_batch._storage import PathLike
from fts_batch._tables import finite_numbers
from fts_batch.io._formats import files_of, format_of
from fts_batch.io._tables import Wanted, as_numbers, count_found, find_columns, read_frame
from fts_batch.io._text_files import TextOptions, decoding, find_header, open_text
from fts_batch.io._writers import output_format, write_batches
from fts_batch.ranking import doc_column, places, shared_codes

QID = ("qid", "query-id", "_id")
_DOC = ("docno", "corpus-id", "doc_id", "docid", "_id")
_LABEL = ("label", "relevance", "score")


def read_qrels(
    path: PathLike, *, qid: str | None = None, doc: str | None = None, encoding: str = "utf-8"
) -> pd.DataFrame:
    """Judgments as ``qid``, ``docno`` and ``label``, from a TREC or BEIR file or any table with such columns."""
    frame = _read(path, {"label": Wanted(_LABEL)}, ["qid", "iteration", "docno", "label"], qid, doc, encoding)
    return frame[["qid", "docno", "label"]]


def read_run(
    path: PathLike, *, qid: str | None = None, doc: str | None = None, encoding: str = "utf-8"
) -> pd.DataFrame:
    """A run as ``qid``, ``docno``, ``score`` and, if the file has it, ``rank``, from a TREC file or a table."""
    frame = _read(
        path, {"score": Wanted(["score"])}, ["qid", "q0", "docno", "rank", "score", "tag"], qid, doc, encoding
    )
    return frame.filter(["qid", "docno", "score", "rank"]).astype({"score": float})


def write_run(run: pd.DataFrame, path: PathLike, *, qid: str = "qid", doc: str | None = None) -> None:
    """Write a run, whole or not at all: as a table if the extension names one, or else in TREC's format."""
    kind = format_of(Path(path)) or "trec"
    output_format(path if format_of(Path(path)) else Path(path).with_name("run.trec"))
    doc, frames = doc_column(run, "run", qid, doc), {"run": run}
    shared_codes(frames, doc, "doc=")
    finite_numbers(run, "score", "run")
    ranked = run[[qid, doc, "score"]].assign(rank=places(run, "run", shared_codes(frames, qid, "qid=")[1]))
    write_batches([pa.Table.from_pandas(ranked, preserve_index=False)], path, kind)


def _read(
    source: PathLike, value: dict[str, Wanted], trec_names: list[str], qid: str | None, doc: str | None, encoding: str
) -> pd.DataFrame:
    wanted, options = {"qid": Wanted([qid] if qid else QID[:2], "--qid")} | value, TextOptions(encoding)
    frames = []
    for path in files_of(source):
        if format_of(path) in ("parquet", "jsonl", "csv") or _has_header(path, options, wanted):
            frame = _with_docno(read_frame(path, wanted, options), doc, path)
        else:
            frame = _read_trec(path, trec_names, encoding)
        for name in frame.columns.intersection(["label", "score", "rank"]):
            frame[name] = as_numbers(frame[name], path)
        if (lacking := frame.qid.isna() | frame.docno.isna()).any():
            raise ValueError(f"{path}, row {lacking.idxmax()} lacks a query id or a document id. Mend or remove it.")
        frames.append(frame)
    return pd.concat(frames, ignore_index=True)


def _has_header(path: Path, options: TextOptions, wanted: dict[str, Wanted]) -> bool:
    if not path.stat().st_size:
        return False
    return count_found(find_header(path, options, lambda cells: count_found(cells, wanted))[2], wanted) > 0


def _with_docno(frame: pd.DataFrame, doc: str | None, path: Path) -> pd.DataFrame:
    """The document id's column has a usual name, or is the only one left."""
    frame = frame.rename(columns=lambda name: "rank" if name.strip().casefold() == "rank" else name)
    others = [name for name in frame.columns if name.strip().casefold() not in ("qid", "query", "rank", *_LABEL)]
    names = [doc] if doc else [*_DOC, *(others if len(others) == 1 else ())]
    name = find_columns(list(frame.columns), {"docno": Wanted(names, "--doc")}, path)["docno"]
    return frame.assign(docno=frame[name])


def _read_trec(path: Path, names: list[str], encoding: str) -> pd.DataFrame:
    remedy = f"Each line needs the {len(names)} fields {' '.join(names)}, or else the file needs a header."
    try:
        with decoding(path, encoding), open_text(path, encoding) as text:
            options = {
                "keep_default_na": False,
                "na_values": [""],
                "quoting": csv.QUOTE_NONE,
                "skip_blank_lines": False,
            }
            frame = pd.read_csv(text, sep=r"\s+", names=[*names, "extra"], dtype=str, **options)
    except pd.errors.ParserError as error:
        raise ValueError(f"{path} could not be read: {error} {remedy}") from error
    if not isinstance(frame.index, pd.RangeIndex) and len(frame):
        raise ValueError(f"{path}, row 1 has too many fields. {remedy}")
    frame = frame.set_axis(range(1, len(frame) + 1)).dropna(how="all")
    if (wrong := frame[names[-1]].isna() | frame.pop("extra").notna()).any():
        raise ValueError(f"{path}, row {wrong.idxmax()} has too few or too many fields. {remedy}")
    return frame
