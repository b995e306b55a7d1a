"""Collections in BEIR's layout: corpus.jsonl, queries.jsonl, and qrels.tsv or qrels/SPLIT.tsv."""

from pathlib import Path

import pandas as pd

from fts_batch._storage import PathLike
from fts_batch.io._names import ReadOptions, Wanted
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
    paths = (Path(folder, name + suffix).expanduser() for name in _names(part, split) for suffix in ("", ".gz"))
    return next(filter(Path.is_file, paths), None)


def _names(part: str, split: str) -> list[str]:
    if part != "qrels":
        return [f"{part}.jsonl"]
    return [f"qrels/{split}.tsv", *(["qrels.tsv"] if split == "test" else [])]
