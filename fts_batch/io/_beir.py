"""Collections in BEIR's layout: corpus.jsonl, queries.jsonl, and qrels.tsv or qrels/SPLIT.tsv."""

from pathlib import Path

import pandas as pd

from fts_batch._storage import PathLike, local_path
from fts_batch.io._names import ReadOptions, Wanted
from fts_batch.io._sources import format_of
from fts_batch.io._tables import read_frame
from fts_batch.io._trec import read_qrels


def read_beir(folder: PathLike, *, split: str = "test") -> tuple[pd.DataFrame, pd.DataFrame, pd.DataFrame]:
    """The documents (``docno``, ``text``, and the rest), queries (``qid``, ``query``) and judgments. Ids are text."""
    paths = {part: beir_file(folder, part, split) for part in ("corpus", "queries", "qrels")}
    corpus, asked, judged = paths.values()
    if corpus is None or asked is None or judged is None:
        lacking = next(_names(part, split)[0] for part, path in paths.items() if path is None)
        raise FileNotFoundError(f"{Path(folder, lacking)} is missing, so {folder} is not in the BEIR layout.")
    docs = read_frame(corpus, {"docno": Wanted(["_id"]), "text": Wanted(["text"])}, ReadOptions())
    queries = read_frame(asked, {"qid": Wanted(["_id"]), "query": Wanted(["text"])}, ReadOptions())
    docs, queries = docs.astype({"docno": str}), queries[["qid", "query"]].astype({"qid": str})
    return docs.reset_index(drop=True), queries.reset_index(drop=True), read_qrels(judged)


def beir_file(folder: PathLike, part: str, split: str = "test") -> Path | None:
    """The file of one part, if `folder` has it."""
    paths = (local_path(folder) / (name + suffix) for name in _names(part, split) for suffix in ("", ".gz"))
    return next(filter(Path.is_file, paths), None)


def beir_table(source: PathLike, part: str) -> Path | None:
    """`beir_file`, for a source that could also be a folder of tables, none of which may be passed over."""
    if (file := beir_file(source, part)) is None:
        return None
    is_collection = beir_file(source, "corpus") and beir_file(source, "queries")
    for other in sorted(local_path(source).iterdir()):
        stem = other.name.partition(".")[0]
        is_another_part = stem != part and stem in ("corpus", "queries", "qrels")
        is_like = stem.startswith(part) or not (is_collection or is_another_part)
        if other != file and is_like and format_of(other) not in (None, "trec"):
            raise ValueError(f"{source} has {other.name} beside BEIR's {file.name}. Name one file, or a quoted glob.")
    return file


def _names(part: str, split: str) -> list[str]:
    if part != "qrels":
        return [f"{part}.jsonl"]
    return [f"qrels/{split}.tsv", *(["qrels.tsv"] if split == "test" else [])]
