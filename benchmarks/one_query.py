"""`fts-batch search` for one query, on a saved index and on one of ten times the documents."""

import tempfile
from functools import partial
from pathlib import Path

from benchmarks.choices import chosen_corpora, corpus_arguments
from benchmarks.measure import THREADS, at_most, publish, python, race
from benchmarks.saved import megabytes
from benchmarks.workloads import grown_parts

command = partial(python, "from fts_batch.cli import main; main()")


def main() -> None:
    parser = corpus_arguments(__doc__, only="gcide")
    options = parser.parse_args()
    _, work = next(chosen_corpora(parser, options))
    query, searches, rows = work.queries["long"]["query"][0], {}, []
    with tempfile.TemporaryDirectory() as name:
        for number, part in enumerate(grown_parts(work, 10)):
            part.to_parquet(f"{name}/{number}.parquet")
        for scale, parts in ((1, "0"), (10, "*")):
            index = Path(name, f"index-{scale}")
            command("index", f"{name}/{parts}.parquet", "--fields", "text", "--out", index, "--jobs", THREADS)
            searches[scale] = partial(command, "search", index, "--text", query, "--jobs", THREADS)
            assert len(searches[scale]().splitlines()) > 1, "The query found nothing."
            rows.append([f"{scale * len(work.docs):,}", f"{megabytes(index):,.0f}"])
        seconds = race(searches, rounds=5, patience=8)
    rows[0] += [f"{seconds[1]:.2f}", "", ""]
    rows[1] += [f"{seconds[10]:.2f}", *at_most(seconds[10] / seconds[1], 1.15)]
    publish("one-query", ["documents", "index, MB", "seconds", "ratio", "target"], rows, options.write)


if __name__ == "__main__":
    main()
