"""The files of documents and the saved indexes that benchmarks open."""

from argparse import ArgumentParser
from pathlib import Path

import fts_batch as fts
from benchmarks.measure import CHECKOUT, COMMAND, THREADS, Usage, watched
from benchmarks.workloads import Workload, grown_parts


def add_keep(parser: ArgumentParser) -> None:
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="keep the grown corpus here, for the next run")


def write_grown(work: Workload, name: str, n_docs: int, parent: Path) -> Path:
    """A folder of Parquet files, of the corpus itself or grown to `n_docs`. One that is there already is reused."""
    size = len(work.docs)
    folder = parent.resolve() / f"{name}-{size}-to-{n_docs}"
    if not folder.exists():
        (unfinished := folder.with_suffix(".unfinished")).mkdir(parents=True, exist_ok=True)
        parts = [work.docs[["docno", "text"]]] if n_docs == size else grown_parts(work, -(-n_docs // size))
        for number, part in enumerate(parts):
            part.head(n_docs - number * size).to_parquet(unfinished / f"{number:04}.parquet", index=False)
        unfinished.rename(folder)
    return folder


def command(*args: object, checkout: Path = CHECKOUT) -> Usage:
    """Run `checkout`'s ``fts-batch``."""
    return watched(COMMAND, *args, "--jobs", THREADS, checkout=checkout)


def index_files(docs: Path, index: Path, checkout: Path = CHECKOUT) -> Usage:
    return command("index", docs / "*.parquet", "--fields", "text", "--out", index, checkout=checkout)


def save_grown(work: Workload, scale: int, path: Path) -> Path:
    """Save `scale` times the corpus, with the default scorer's postings."""
    index = fts.Index.build(grown_parts(work, scale), ["text"], id_column="docno", n_jobs=THREADS, progress=False)
    index.save(path, scorers=[fts.BM25F(index, n_jobs=THREADS, progress=False)])
    return path


def open_saved(path: Path) -> "fts.BM25F":
    return fts.BM25F(fts.Index.load(path), n_jobs=THREADS, progress=False)


def files(path: Path) -> list[Path]:
    return [file for file in path.rglob("*") if file.is_file()]


def megabytes(path: Path) -> float:
    return sum(file.stat().st_size for file in files(path)) / 1e6
