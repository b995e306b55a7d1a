"""Runs and judgments, in TREC's formats or as tables."""

import csv
import io
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import pandas as pd
import pyarrow as pa

from fts_batch._runtime import warn
from fts_batch._storage import PathLike, local_path
from fts_batch._tables import accepts_tables, as_numbers, finite_numbers
from fts_batch.evaluation import as_rows, doc_column, places, shared_codes
from fts_batch.io._delimited import find_header
from fts_batch.io._folders import files_of
from fts_batch.io._names import ReadOptions, Wanted, count_found, find_columns, matching_names
from fts_batch.io._sources import format_of, on_disk, utf8_blocks
from fts_batch.io._tables import read_frame, stacked
from fts_batch.io._writers import output_format, write_batches

QID = ("qid", "query-id", "_id")
_DOC = ("docno", "corpus-id", "doc_id", "docid", "_id")
_LABEL = ("label", "relevance", "score")

# A source's files, each with its rows.
_Parts = dict[Path, pd.DataFrame]


class _Kind(NamedTuple):
    """The numbers that a table of this kind holds, and the fields of each form that has no header."""

    numbers: dict[str, Wanted]
    forms: list[list[str]]


_QRELS = _Kind({"label": Wanted(_LABEL)}, [["qid", "iteration", "docno", "label"]])
_RUN = _Kind(
    {"score": Wanted(["score"], required=False), "rank": Wanted(["rank"], required=False)},
    [["qid", "q0", "docno", "rank", "score", "tag"], ["qid", "docno", "rank"]],
)


def read_qrels(
    path: PathLike,
    *,
    qid: str | None = None,
    doc: str | None = None,
    encoding: str = "utf-8",
    columns: Sequence[str] | None = None,
    sheet: str | None = None,
) -> pd.DataFrame:
    """Judgments as ``qid``, ``docno`` and ``label``, from a TREC or BEIR file or any table with such columns.

    `columns` names those of a table that has no header, and `sheet` picks one of a workbook's.
    """
    return _joined(_read(path, _QRELS, qid, doc, _options(path, encoding, columns, sheet)), _QRELS, doc)


def read_run(
    path: PathLike,
    *,
    qid: str | None = None,
    doc: str | None = None,
    encoding: str = "utf-8",
    columns: Sequence[str] | None = None,
    sheet: str | None = None,
) -> pd.DataFrame:
    """A run as ``qid``, ``docno``, ``score`` and, if the file has it, ``rank``, from a TREC file or a table.

    A run with only ranks, as MS MARCO's are, gets minus the rank as its score. The options are `read_qrels`'s.
    """
    return _joined(_read(path, _RUN, qid, doc, _options(path, encoding, columns, sheet)), _RUN, doc)


def read_judged(
    runs: Sequence[tuple[PathLike, ReadOptions]], qrels: tuple[PathLike, ReadOptions], qid: str | None, doc: str | None
) -> tuple[list[pd.DataFrame], pd.DataFrame]:
    """Runs and their judgments. Where a table has several columns that could be the id, it is the one that all have."""
    judged = _read(qrels[0], _QRELS, qid, doc, qrels[1])
    ranked = [_read(path, _RUN, qid, doc, options) for path, options in runs]
    others = [_other_columns(frame) for parts in (judged, *ranked) for frame in parts.values()]
    shared = [name for name in others[0] if all(matching_names(names, name) for names in others)]
    return [_joined(parts, _RUN, doc, shared) for parts in ranked], _joined(judged, _QRELS, doc, shared)


@accepts_tables
def write_run(run: pd.DataFrame, path: PathLike, *, qid: str = "qid", doc: str | None = None) -> None:
    """Write a run, whole or not at all: as a table if the extension names one, or else in TREC's format."""
    kind = format_of(local_path(path)) or "trec"
    output_format(path if format_of(Path(path)) else Path(path).with_name("run.trec"))
    run = as_rows(run, qid, "score", doc)
    doc, frames = doc_column(run, "run", qid, doc), {"run": run}
    shared_codes(frames, doc, "doc=")
    finite_numbers(run, "score", "run")
    ranked = run[[qid, doc, "score"]].assign(rank=places(run, "run", shared_codes(frames, qid, "qid=")[1], doc))
    write_batches([pa.Table.from_pandas(ranked, preserve_index=False)], path, kind)


def _options(source: PathLike, encoding: str, columns: Sequence[str] | None, sheet: str | None) -> ReadOptions:
    if sheet is not None and "xlsx" not in map(format_of, files_of(source)):
        raise ValueError(f"sheet is for a workbook, and {source} is none. Leave it out.")
    return ReadOptions(encoding=encoding, columns=columns, sheet=sheet)


def _read(source: PathLike, kind: _Kind, qid: str | None, doc: str | None, options: ReadOptions) -> _Parts:
    if isinstance(options.columns, str):
        raise TypeError(f"columns must be a list of names, such as ['qid', 'docno', 'score']; got {options.columns!r}.")
    wanted = {"qid": Wanted([qid] if qid else QID[:2], "--qid")} | kind.numbers
    parts = {}
    for path in files_of(source):
        with on_disk(path, options.stdin_format or "trec") as file:
            if _is_table(file, wanted, options):
                parts[path] = read_frame(file, wanted, options)
            else:
                parts[path] = _read_trec(file, kind, options).rename(columns={"docno": doc or "docno"})
    return parts


def _is_table(path: Path, wanted: dict[str, Wanted], options: ReadOptions) -> bool:
    if options.columns or format_of(path) not in (None, "trec", "tsv"):
        return True
    if not path.is_file():  # A pipe can be read only once.
        return False
    with utf8_blocks(path, options.encoding) as blocks:
        start = next(blocks)
        return bool(start.strip()) and count_found(find_header(start, path, wanted, options).names, wanted) > 0


def _joined(parts: _Parts, kind: _Kind, doc: str | None, shared: Sequence[str] = ()) -> pd.DataFrame:
    frames = []
    for path, frame in parts.items():
        if not (numbers := {name: as_numbers(frame[name], path) for name in kind.numbers if name in frame}):
            raise ValueError(
                f"{path} has no column 'score' or 'rank'; its columns are {list(frame)!r:.300}. Rename one."
            )
        if kind is _RUN:
            numbers["score"] = numbers["score"].astype(float) if "score" in numbers else -numbers["rank"].astype(float)
        frame = pd.DataFrame({"qid": frame.qid, "docno": frame[_id_column(frame, doc, shared, path)]} | numbers)
        if (lacking := frame.qid.isna() | frame.docno.isna()).any():
            raise ValueError(f"{path}, row {lacking.idxmax()} lacks a query id or a document id. Mend or remove it.")
        frames.append(frame.filter(["qid", "docno", *kind.numbers]))
    return stacked(frames).reset_index(drop=True)


def _id_column(frame: pd.DataFrame, doc: str | None, shared: Sequence[str], path: Path) -> str:
    """The document id's column has a usual name, or is the only one left, or the only one shared."""
    alone = [names[0] for names in (_other_columns(frame), shared) if len(names) == 1]
    wanted = Wanted([doc] if doc else [*_DOC, *alone], "--doc")
    return find_columns(list(frame.columns), {"docno": wanted}, path)["docno"]


def _other_columns(frame: pd.DataFrame) -> list[str]:
    return [name for name in frame.columns if name.casefold() not in ("qid", "query", "rank", *_LABEL)]


def _read_trec(path: Path, kind: _Kind, options: ReadOptions) -> pd.DataFrame:
    with utf8_blocks(path, options.encoding) as blocks:
        data = b"".join(blocks)
        width = len(first[0].decode().split()) if (first := re.search(rb"\S[^\r\n]*", data)) else 0
        names = next((form for form in kind.forms if len(form) == width), kind.forms[0])
        remedy = f"Each line needs the {len(names)} fields {' '.join(names)}, or else a header or --names to name them."
        settings = {"keep_default_na": False, "na_values": [""], "quoting": csv.QUOTE_NONE, "skip_blank_lines": False}
        try:
            frame = pd.read_csv(io.BytesIO(data), sep=r"\s+", names=[*names, "extra"], dtype=str, **settings)
        except pd.errors.ParserError as error:
            raise ValueError(f"{path} could not be read: {error} {remedy}") from error
    if not isinstance(frame.index, pd.RangeIndex) and len(frame):
        raise ValueError(f"{path}, row 1 has too many fields. {remedy}")
    frame = frame.set_axis(range(1, len(frame) + 1)).dropna(how="all")
    if (wrong := frame[names[-1]].isna() | frame.pop("extra").notna()).any():
        raise ValueError(f"{path}, row {wrong.idxmax()} has too few or too many fields. {remedy}")
    if not len(frame):
        warn(f"{path} has no rows.")
    elif names[-1] == "rank":
        _require_ranks(as_numbers(frame["rank"], path), frame.qid, path)
    return frame


def _require_ranks(values: pd.Series, qids: pd.Series, path: Path) -> None:
    """A third field might as well be a score, and to take that for a rank would turn the run upside down."""
    steps = values.groupby(qids).diff().dropna()
    if (values % 1 != 0).any() or (values < 0).any() or (len(steps) and (steps <= 0).all()):
        raise ValueError(
            f"{path} has three fields, and the last does not look like a rank. "
            "Say which it is: --names qid,docno,score or --names qid,docno,rank."
        )
