"""What other libraries' tables, `within` and stored columns cost."""

import tempfile
from functools import partial

import numpy as np
import polars as pl

import fts_batch as fts
from benchmarks.awkward import megabytes_of_a_call
from benchmarks.measure import THREADS, arguments, at_most, publish, race
from benchmarks.workloads import random_pairs, workload

N_GROUPS = 100


def timed(name: str, job: partial, other: str, other_job: partial, target: float) -> list[str]:
    race(jobs := {name: job, other: other_job}, rounds=1)
    own, others = race(jobs, rounds=9).values()
    return [name, f"{own * 1000:,.0f} ms", other, f"{others * 1000:,.0f} ms", *at_most(own / others, target)]


def main() -> None:
    options, random = arguments(__doc__).parse_args(), np.random.default_rng(0)
    work = workload(fts.datasets.aws_api())
    docs = work.docs.assign(group=random.permutation(len(work.docs)) % N_GROUPS)
    queries = work.queries["short"].assign(group=random.integers(N_GROUPS, size=len(work.queries["short"])))
    with tempfile.TemporaryDirectory() as folder:
        scorers = []
        for store in (None, True):
            fts.Index.build(docs, ["text"], id_column="docno", store=store).save(f"{folder}/{store}")
            scorers.append(fts.BM25F(fts.Index.load(f"{folder}/{store}"), n_jobs=THREADS))
        bare, full = scorers
        pairs, search = random_pairs(work), partial(full.search, queries)
        in_polars, within = pl.from_pandas(pairs), partial(search, within="group")
        rows = [
            timed(
                "2 million pairs in Polars", partial(bare.score, in_polars), "pandas", partial(bare.score, pairs), 1.1
            ),
            timed(f"search `within` {N_GROUPS} equal groups", within, "no filter", search, 1),
            timed("search, all columns stored", search, "none stored", partial(bare.search, queries), 1.05),
        ]
        cells = len(queries) * len(docs) / 1e6
        rows.append(
            [
                "the memory of that `within`",
                f"{megabytes_of_a_call(within):.1f} MB",
                "a byte for each query and document",
                f"{cells:,.0f} MB",
                "",
                "",
            ]
        )
    publish("tables", ["job", "cost", "beside", "its cost", "ratio", "target"], rows, options.write)


if __name__ == "__main__":
    main()
