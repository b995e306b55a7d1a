"""The time, peak memory and saved size of `fts-batch index`, `update` and `search` on large corpora."""

import os
import tempfile
from collections.abc import Iterator
from pathlib import Path

import pandas as pd

from benchmarks.choices import chosen_corpora, corpus_arguments
from benchmarks.engines import Pisa, Tantivy
from benchmarks.measure import Usage, add_against, checkouts, publish, python
from benchmarks.saved import add_keep, command, index_files, megabytes, write_grown
from benchmarks.workloads import Workload

SCALES = (1, 10)
N_PASSAGES, N_QUESTIONS = 8_800_000, 7000  # As in MS MARCO and its development set.
HEADER = ["documents", "job", "by", "seconds", "peak private memory, MB", "peak resident memory, MB", "saved, MB"]
HAS_UPDATE = "from fts_batch.cli import main; print(main.get_command(None, 'update') or '', end='')"


def cells(usage: Usage, saved: float) -> list[str]:
    return [f"{usage.seconds:.1f}", f"{usage.private:,.0f}", f"{usage.resident:,.0f}", f"{saved:,.0f}"]


def write_changes(docs: Path, folder: Path) -> list[object]:
    """The options of an update that adds, replaces and drops a hundredth of the documents each, from all over."""
    parts = (pd.read_parquet(file).sample(frac=0.03, random_state=0) for file in sorted(docs.iterdir()))
    drawn = pd.concat(parts, ignore_index=True)
    new, replaced, dropped = (drawn[start::3] for start in range(3))
    added = pd.concat([new.assign(docno="new/" + new.docno), replaced.assign(text=replaced.text + " revised")])
    added.to_parquet(folder / "add.parquet", index=False)
    dropped[["docno"]].to_parquet(folder / "drop.parquet", index=False)
    return ["--add", folder / "add.parquet", "--replace", "--drop", folder / "drop.parquet"]


def steps(docs: Path, checkout: Path, queries: pd.DataFrame | None) -> Iterator[tuple[str, list[str]]]:
    """Index `docs`. Then search for `queries` or, if there are none, update the index."""
    with tempfile.TemporaryDirectory() as name:
        index, asked, run = (Path(name, file) for file in ("index", "queries.parquet", "run.trec"))
        os.sync()  # Or the command would wait for the disk to take the benchmark's own files.
        yield "`index`", cells(index_files(docs, index, checkout), megabytes(index))
        if queries is not None:
            queries.to_parquet(asked)
            usage = command("search", index, asked, "-k", 1000, "--out", run, checkout=checkout)
            yield f"`search -k 1000`, {len(queries):,} queries", cells(usage, run.stat().st_size / 1e6)
        elif python(HAS_UPDATE, checkout=checkout):
            usage = command("update", index, *write_changes(docs, Path(name)), checkout=checkout)
            yield "`update`", cells(usage, megabytes(index))


def peer_sizes(folder: Path) -> Iterator[tuple[str, float]]:
    """Neither keeps positions or text. PISA keeps the ids, and tantivy only row numbers."""
    docs = pd.read_parquet(folder)
    with tempfile.TemporaryDirectory() as name:
        Tantivy(docs, heap_megabytes=1024, folder=name)
        yield "tantivy", megabytes(Path(name))
    yield "PISA", Pisa(docs).megabytes()


def warm_up(work: Workload, checkout: Path, queries: pd.DataFrame | None) -> None:
    """Fill the kernel cache, so that compiling is not measured."""
    few = work._replace(docs=work.docs.head(50_000))
    with tempfile.TemporaryDirectory() as name:
        docs = write_grown(few, "few", len(few.docs), Path(name))
        list(steps(docs, checkout, None if queries is None else queries.head(100)))


def main() -> None:
    parser = corpus_arguments(__doc__)
    add_against(parser)
    add_keep(parser)
    parser.add_argument("--no-peers", dest="peers", action="store_false", help="leave out the peers' sizes")
    described = f"instead, index N passages ({N_PASSAGES:,} by default) and write a top-1000 run"
    parser.add_argument("--passages", type=int, nargs="?", const=N_PASSAGES, metavar="N", help=described)
    options, rows = parser.parse_args(), []
    corpus, work = next(chosen_corpora(parser, options))
    versions = checkouts(options.against)
    *_, questions = work.best_queries(N_QUESTIONS).values()
    queries = questions if options.passages else None
    for checkout in versions.values():
        warm_up(work, checkout, queries)

    def report(*row: str) -> None:
        rows.append(row)
        print(*row, sep=" | ", flush=True)

    for n_docs in [options.passages] if options.passages else [scale * len(work.docs) for scale in SCALES]:
        with tempfile.TemporaryDirectory() as folder:
            docs = write_grown(work, corpus, n_docs, options.keep or Path(folder))
            for version, checkout in versions.items():
                for job, figures in steps(docs, checkout, queries):
                    report(f"{n_docs:,}", job, version, *figures)
            for peer, size in peer_sizes(docs) if options.peers and not options.passages else ():
                report(f"{n_docs:,}", "index", peer, "", "", "", f"{size:,.0f}")
    publish("big-run" if options.passages else "big-jobs", HEADER, rows, options.write)


if __name__ == "__main__":
    main()
