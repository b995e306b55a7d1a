"""`fts-batch search` for one query, on a saved index and on one of ten times the documents."""

import tempfile
from functools import partial
from itertools import product
from pathlib import Path

from benchmarks.choices import chosen_corpora, corpus_arguments
from benchmarks.measure import COMMAND, EARLIER, OURS, THREADS, add_against, checkouts, publish, python, race, times
from benchmarks.saved import index_files, megabytes, write_grown

SCALES = (1, 10)


def main() -> None:
    parser = corpus_arguments(__doc__, only="gcide")
    add_against(parser)
    options = parser.parse_args()
    corpus, work = next(chosen_corpora(parser, options))
    query, searches, sizes, printed = work.queries["long"]["query"][0], {}, {}, {}
    with tempfile.TemporaryDirectory() as folder:
        for scale, (version, checkout) in product(SCALES, checkouts(options.against).items()):
            index, key = Path(folder, f"{version} {scale}"), (version, scale)
            index_files(write_grown(work, corpus, scale * len(work.docs), Path(folder)), index, checkout)
            search = partial(python, COMMAND, "search", index, "--text", query, "--jobs", THREADS, checkout=checkout)
            searches[key], sizes[key], printed[key] = search, megabytes(index), search()
            assert len(printed[key].splitlines()) > 1, "The query found nothing."
            assert printed[key] == printed[OURS, scale], "The checkouts' results differ."
        seconds = race(searches, rounds=7, patience=8)
    header, rows = ["documents", "index, MB", "seconds"], []
    for scale in SCALES:
        rows.append([f"{scale * len(work.docs):,}", f"{sizes[OURS, scale]:,.0f}", f"{seconds[OURS, scale]:.2f}"])
        if options.against:
            rows[-1] += [f"{seconds[EARLIER, scale]:.2f}", times(seconds[OURS, scale] / seconds[EARLIER, scale])]
    publish("one-query", header + ([EARLIER, "ratio"] if options.against else []), rows, options.write)


if __name__ == "__main__":
    main()
