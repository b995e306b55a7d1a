"""A first build, score and search in a new process, with an empty kernel cache and with a full one."""

import tempfile
from functools import partial
from pathlib import Path

import numpy as np

import fts_batch as fts
from benchmarks.measure import CHECKOUT, THREADS, add_against, arguments, once, publish, python, race, times

# Each process ends as soon as it has its result, so that Python's clean-up is not timed.
FIRST_STEPS = f"""
import os, sys, pandas as pd, fts_batch as fts
assert os.path.samefile(fts.__path__[0], "fts_batch"), "Another checkout's package was imported."
docs = pd.read_parquet(sys.argv[1])
bm25 = fts.BM25F(fts.Index.build(docs, ["title", "body"], id_column="docno", n_jobs={THREADS}), n_jobs={THREADS})
assert bm25.score(docs[["docno"]].assign(query=docs.title)).any()
assert len(bm25.search(docs.title.head(100).tolist()))
os._exit(0)
"""
IMPORTS = "import os, pandas, scipy.sparse, numba; os._exit(0)"


def cold_and_warm(checkouts: list[Path], docs: Path) -> list[tuple[float, float]]:
    """Each checkout's median seconds over three turns. The first process of a turn fills the cache for the second."""

    def turn(checkout: Path) -> tuple[float, float]:
        with tempfile.TemporaryDirectory() as kernels:
            run = partial(python, FIRST_STEPS, docs, checkout=checkout, kernels=Path(kernels))
            return once(run), once(run)

    return np.median([[turn(checkout) for checkout in checkouts] for _ in range(3)], axis=0).tolist()


def main() -> None:
    parser = arguments(__doc__)
    add_against(parser)
    options = parser.parse_args()
    imports = race({"imports": partial(python, IMPORTS)}, rounds=3)["imports"]
    with tempfile.TemporaryDirectory() as folder:
        fts.datasets.aws_api().sample(20_000, random_state=0).to_parquet(docs := Path(folder, "docs.parquet"))
        (cold, warm), *earlier = cold_and_warm([CHECKOUT, options.against] if options.against else [CHECKOUT], docs)
        rows = [["empty kernel cache", f"{cold:.1f}"], ["full kernel cache", f"{warm:.2f}"]]
        header = ["a new process", "seconds"]
        if earlier:
            old_cold, old_warm = earlier[0]
            header += ["earlier version", "ratio"]
            rows[0] += [f"{old_cold:.1f}", times(cold / old_cold)]
            rows[1] += [f"{old_warm:.2f}", times(warm / old_warm)]
    rows.append(["importing pandas, scipy and numba alone", f"{imports:.2f}", *[""] * (len(header) - 2)])
    publish("first-run", header, rows, options.write)


if __name__ == "__main__":
    main()
