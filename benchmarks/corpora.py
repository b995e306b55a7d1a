"""The speed benchmark on other corpora: long documents, and ten times the AWS API corpus."""

import pandas as pd

import fts_batch as fts
from benchmarks.engines import Bm25s, Ours, Pisa
from benchmarks.measure import arguments, publish
from benchmarks.speed import HEADER, check_agreement, compare, search_rows, searches_of
from benchmarks.workloads import grown_parts, workload


def large_rows() -> list[list[str]]:
    work = workload(fts.datasets.aws_api())
    docs = pd.concat(grown_parts(work, 10), ignore_index=True)
    engines, pisa = {"ours": Ours(docs), "bm25s": Bm25s(docs)}, Pisa(docs)
    check_agreement(work, engines["ours"], engines["bm25s"], pisa)
    return search_rows(work, searches_of(engines, pisa), n_queries=400)


def main() -> None:
    parser = arguments(__doc__, collections=True)
    parser.add_argument("--only", choices=["long", "large"])
    options = parser.parse_args()
    if options.only != "large":
        docs = fts.io.read_beir(options.collections / "awsdocs")[0].rename(columns={"text": "body"})
        publish("speed-long", HEADER, compare(workload(docs)), options.write)
    if options.only != "long":
        publish("speed-large", HEADER[:2] + HEADER[3:], [row[:2] + row[3:] for row in large_rows()], options.write)


if __name__ == "__main__":
    main()
