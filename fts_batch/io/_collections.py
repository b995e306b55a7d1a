"""Test collections: runs and judgments (qrels) in TREC's formats or as tables, and folders in BEIR's layout."""

import csv
import io
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import pandas as pd
import pyarrow as pa

from fts_batch._runtime import warn
from fts_batch._storage import AnyPath, PathLike, StorageOptions, Url, path_of
from fts_batch._tables import accepts_tables, as_numbers, finite_numbers
from fts_batch.evaluation import doc_column, nested_to_frame, run_ranks, shared_codes
from fts_batch.io._csv import find_header
from fts_batch.io._files import (
    ReadOptions,
    WantedColumn,
    WantedColumns,
    count_found,
    find_columns,
    format_of,
    matching_names,
    on_disk,
    table_files,
    utf8_blocks,
)
from fts_batch.io._tables import concat_frames, read_frame
from fts_batch.io._writers import output_format, write_batches

# The usual names of each column, in order of preference.
QID_NAMES = ("qid", "query-id")
_DOC_NAMES = ("docno", "corpus-id", "doc_id", "docid", "_id")
_LABEL_NAMES = ("label", "relevance", "score")
_BEIR_PARTS = ("corpus", "queries", "qrels")

_FramesByFile = dict[AnyPath, pd.DataFrame]


class _Layout(NamedTuple):
    """What a file of runs, or of judgments, holds beside its ids."""

    numeric_columns: dict[str, WantedColumn]
    headerless_forms: list[list[str]]  # The fields of each form that has no header. TREC's comes first.


_QRELS = _Layout(
    numeric_columns={"label": WantedColumn(_LABEL_NAMES)},
    headerless_forms=[["qid", "iteration", "docno", "label"]],
)
_RUN = _Layout(
    numeric_columns={"score": WantedColumn(["score"], required=False), "rank": WantedColumn(["rank"], required=False)},
    headerless_forms=[["qid", "q0", "docno", "rank", "score", "tag"], ["qid", "docno", "rank"]],
)


def read_qrels(
    path: PathLike,
    *,
    qid: str | None = None,
    doc: str | None = None,
    encoding: str = "utf-8",
    columns: Sequence[str] | None = None,
    sheet: str | None = None,
    storage_options: StorageOptions = None,
) -> pd.DataFrame:
    """Judgments as ``qid``, ``docno`` and ``label``, from a TREC or BEIR file or any table with such columns.

    `columns` names those of a table that has no header, and `sheet` picks one of a workbook's.
    """
    path = path if path == "-" else path_of(path, storage_options)
    options = _checked_options(path, encoding, columns, sheet)
    return _standardized(_read_files(path, _QRELS, qid, doc, options), _QRELS, doc)


def read_run(
    path: PathLike,
    *,
    qid: str | None = None,
    doc: str | None = None,
    encoding: str = "utf-8",
    columns: Sequence[str] | None = None,
    sheet: str | None = None,
    storage_options: StorageOptions = None,
) -> pd.DataFrame:
    """A run as ``qid``, ``docno``, ``score`` and, if the file has it, ``rank``, from a TREC file or a table.

    A run with only ranks, as MS MARCO's are, gets minus the rank as its score. The options are `read_qrels`'s.
    """
    path = path if path == "-" else path_of(path, storage_options)
    options = _checked_options(path, encoding, columns, sheet)
    return _standardized(_read_files(path, _RUN, qid, doc, options), _RUN, doc)


def read_runs_and_qrels(
    runs: Sequence[PathLike],
    qrels: PathLike | None,
    options: ReadOptions,
    *,
    qid: str | None,
    doc: str | None,
    qrels_columns: Sequence[str] | None = None,
) -> tuple[list[pd.DataFrame], Any]:
    """Runs and any judgments. If several columns could be the document id, it is the one that all the files have.

    `options.columns` names the columns of the runs, and `qrels_columns` those of the judgments.
    """
    qrels_frames = _read_files(qrels, _QRELS, qid, doc, options._replace(columns=qrels_columns)) if qrels else {}
    run_frames = [_read_files(run, _RUN, qid, doc, options) for run in runs]
    candidates = [_id_candidates(frame) for frames in (qrels_frames, *run_frames) for frame in frames.values()]
    shared = [name for name in candidates[0] if all(matching_names(names, name) for names in candidates)]
    standard_runs = [_standardized(frames, _RUN, doc, shared) for frames in run_frames]
    return standard_runs, _standardized(qrels_frames, _QRELS, doc, shared) if qrels else None


@accepts_tables
def write_run(
    run: pd.DataFrame,
    path: PathLike,
    *,
    qid: str = "qid",
    doc: str | None = None,
    storage_options: StorageOptions = None,
) -> None:
    """Write a run, whole or not at all: as a table if the extension names one, or else in TREC's format."""
    path = path_of(path, storage_options)
    # Any other name will do for a TREC run, so then only the folder is checked.
    file_format = output_format(path if format_of(path) else path.with_name("run.trec"))

    run = nested_to_frame(run, qid, "score", doc)
    doc = doc_column(run, "run", qid, doc)
    shared_codes({"run": run}, doc, "doc=")  # This checks the document ids.
    finite_numbers(run, "score", "run")
    _, query_codes = shared_codes({"run": run}, qid, "qid=")
    ranked = run[[qid, doc, "score"]].assign(rank=run_ranks(run, "run", query_codes, doc))
    write_batches([pa.Table.from_pandas(ranked, preserve_index=False)], path, file_format)


def _checked_options(source: PathLike, encoding: str, columns: Sequence[str] | None, sheet: str | None) -> ReadOptions:
    if sheet is not None and "xlsx" not in map(format_of, table_files(source)):
        raise ValueError(f"sheet is for a workbook, and {source} is none. Leave it out.")
    if isinstance(columns, str):
        raise TypeError(f"columns must be a list of names, such as ['qid', 'docno', 'score']; got {columns!r}.")
    return ReadOptions(encoding=encoding, columns=columns, sheet=sheet)


def _read_files(
    source: PathLike, layout: _Layout, qid: str | None, doc: str | None, options: ReadOptions
) -> _FramesByFile:
    """Each file with all its columns, since which of them is the document id may depend on other files."""
    wanted = {"qid": WantedColumn([qid] if qid else QID_NAMES, "--qid")} | layout.numeric_columns
    frames = {}
    for path in table_files(source):
        with on_disk(path, options.stdin_format or "trec") as file:
            if _has_column_names(file, wanted, options):
                frames[path] = read_frame(file, wanted, options)
            else:
                frames[path] = _read_headerless(file, layout, options).rename(columns={"docno": doc or "docno"})
    return frames


def _has_column_names(path: AnyPath, wanted: WantedColumns, options: ReadOptions) -> bool:
    if options.columns or format_of(path) not in (None, "trec", "tsv"):
        return True
    if not path.is_file():  # A device can be read only once.
        return False
    with utf8_blocks(path, options.encoding) as blocks:
        first_block = next(blocks)
        if not first_block.strip():
            return False
        header = find_header(first_block, path, wanted, options)
        return count_found(header.names, wanted) > 0


def _standardized(frames: _FramesByFile, layout: _Layout, doc: str | None, shared: Sequence[str] = ()) -> pd.DataFrame:
    """All the files' rows, as ``qid``, ``docno`` and the layout's numeric columns."""
    parts = []
    for path, frame in frames.items():
        numbers = {name: as_numbers(frame[name], path) for name in layout.numeric_columns if name in frame}
        if not numbers:
            raise ValueError(
                f"{path} has no column 'score' or 'rank'; its columns are {list(frame)!r:.300}. Rename one."
            )
        if "score" in numbers:
            numbers["score"] = numbers["score"].astype(float)
        elif "rank" in numbers:
            numbers["score"] = -numbers["rank"].astype(float)

        doc_ids = frame[_id_column(frame, doc, shared, path)]
        part = pd.DataFrame({"qid": frame.qid, "docno": doc_ids} | numbers)
        lacks_id = part.qid.isna() | part.docno.isna()
        if lacks_id.any():
            raise ValueError(f"{path}, row {lacks_id.idxmax()} lacks a query id or a document id. Mend or remove it.")
        parts.append(part.filter(["qid", "docno", *layout.numeric_columns]))
    return concat_frames(parts).reset_index(drop=True)


def _id_column(frame: pd.DataFrame, doc: str | None, shared: Sequence[str], path: AnyPath) -> str:
    """The document id's column has a usual name, or is this file's only candidate, or is the only `shared` one."""
    only_candidates = [names[0] for names in (_id_candidates(frame), shared) if len(names) == 1]
    wanted = WantedColumn([doc] if doc else [*_DOC_NAMES, *only_candidates], "--doc")
    return find_columns(list(frame.columns), {"docno": wanted}, path)["docno"]


def _id_candidates(frame: pd.DataFrame) -> list[str]:
    return [name for name in frame.columns if name.casefold() not in ("qid", "query", "rank", *_LABEL_NAMES)]


def _read_headerless(path: AnyPath, layout: _Layout, options: ReadOptions) -> pd.DataFrame:
    """Lines of fields that white space separates. The first line's number of fields chooses among the forms."""
    with utf8_blocks(path, options.encoding) as blocks:
        data = b"".join(blocks)
        first_line = re.search(rb"\S[^\r\n]*", data)
        n_fields = len(first_line[0].decode().split()) if first_line else 0
        forms = layout.headerless_forms
        names = next((form for form in forms if len(form) == n_fields), forms[0])
        remedy = f"Each line needs the {len(names)} fields {' '.join(names)}, or else a header or --names to name them."
        try:
            frame = pd.read_csv(
                io.BytesIO(data),
                sep=r"\s+",
                names=[*names, "extra"],
                dtype=str,
                keep_default_na=False,
                na_values=[""],
                quoting=csv.QUOTE_NONE,
                skip_blank_lines=False,
            )
        except pd.errors.ParserError as error:
            raise ValueError(f"{path} could not be read: {error} {remedy}") from error

    # If the first row has more fields than there are names, pandas makes an index of the surplus.
    if not isinstance(frame.index, pd.RangeIndex) and len(frame):
        raise ValueError(f"{path}, row 1 has too many fields. {remedy}")
    frame = frame.set_axis(range(1, len(frame) + 1)).dropna(how="all")
    extra_fields = frame.pop("extra")
    is_malformed = frame[names[-1]].isna() | extra_fields.notna()
    if is_malformed.any():
        raise ValueError(f"{path}, row {is_malformed.idxmax()} has too few or too many fields. {remedy}")

    if not len(frame):
        warn(f"{path} has no rows.")
    elif names[-1] == "rank":
        _require_ranks(as_numbers(frame["rank"], path), frame.qid, path)
    return frame


def _require_ranks(values: pd.Series, qids: pd.Series, path: AnyPath) -> None:
    """A third field might as well be a score, and to take a score for a rank would reverse the run."""
    steps = values.groupby(qids).diff().dropna()
    never_rises = len(steps) > 0 and (steps <= 0).all()
    if (values % 1 != 0).any() or (values < 0).any() or never_rises:
        raise ValueError(
            f"{path} has three fields, and the last does not look like a rank. "
            "Say which it is: --names qid,docno,score or --names qid,docno,rank."
        )


# BEIR's layout: corpus.jsonl, queries.jsonl, and qrels.tsv or qrels/SPLIT.tsv


def read_beir(
    folder: PathLike, *, split: str = "test", storage_options: StorageOptions = None
) -> tuple[pd.DataFrame, pd.DataFrame, pd.DataFrame]:
    """The documents (``docno``, ``text``, and the rest), queries (``qid``, ``query``) and judgments. Ids are text."""
    folder = path_of(folder, storage_options)
    files = {}
    for part in _BEIR_PARTS:
        file = _beir_file(folder, part, split)
        if file is None:
            if isinstance(folder, Url):
                folder.require_bucket()
            expected = folder / _beir_names(part, split)[0]
            raise FileNotFoundError(f"{expected} is missing, so {folder} is not in the BEIR layout.")
        files[part] = file

    id_column = WantedColumn(["_id"])
    text_column = WantedColumn(["text"])
    docs = read_frame(files["corpus"], {"docno": id_column, "text": text_column}, ReadOptions())
    docs = docs.astype({"docno": str}).reset_index(drop=True)
    queries = read_frame(files["queries"], {"qid": id_column, "query": text_column}, ReadOptions())
    queries = queries[["qid", "query"]].astype({"qid": str}).reset_index(drop=True)
    return docs, queries, read_qrels(files["qrels"])


def beir_table(source: PathLike, part: str) -> AnyPath | None:
    """The file of the corpus, queries or qrels, if the source is a BEIR folder.

    The source could also be a folder of tables, which must be read whole. So it is refused if it has another table that
    may belong to the same part.
    """
    file = _beir_file(source, part)
    if file is None:
        return None
    is_whole_collection = _beir_file(source, "corpus") and _beir_file(source, "queries")
    others: list[Any] = [*path_of(source).iterdir()]
    for other in sorted(others):
        if other == file or format_of(other) in (None, "trec"):
            continue
        stem = other.name.partition(".")[0]
        is_unrelated = not stem.startswith(part) and (is_whole_collection or stem in _BEIR_PARTS)
        if not is_unrelated:
            raise ValueError(f"{source} has {other.name} beside BEIR's {file.name}. Name one file, or a quoted glob.")
    return file


def _beir_file(folder: PathLike, part: str, split: str = "test") -> AnyPath | None:
    paths = (path_of(folder) / (name + suffix) for name in _beir_names(part, split) for suffix in ("", ".gz"))
    return next((path for path in paths if path.is_file()), None)


def _beir_names(part: str, split: str) -> list[str]:
    if part != "qrels":
        return [f"{part}.jsonl"]
    if split == "test":
        return ["qrels/test.tsv", "qrels.tsv"]
    return [f"qrels/{split}.tsv"]
