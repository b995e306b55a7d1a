"""The time to find each document's ten neighbours, and how many of the true ten they are."""

import numpy as np
import pandas as pd

import fts_batch as fts
from benchmarks.measure import THREADS, arguments, once, publish
from benchmarks.workloads import corpora

N_CHECKED = 200


def row(name: str, docs: pd.DataFrame) -> list[str]:
    docs = docs.assign(text=docs.title + " " + docs.body).reset_index(drop=True)
    index = fts.Index.build(docs, ["text"], n_jobs=THREADS, progress=False)
    scorer = fts.Neighbours(fts.BM25F(index, n_jobs=THREADS, progress=False))
    seconds, sample = once(lambda: scorer.graph), docs.text.sample(min(N_CHECKED, len(docs)), random_state=0)
    counts = index.counts()[sample.index].tocoo()
    terms = pd.DataFrame({"qid": sample.index[counts.row], "term": index.terms[counts.col], "weight": counts.data})
    exact = fts.TfIdf(index, sublinear=True).search(terms, 11).query("qid != docno").groupby("qid").head(10)
    found = scorer.graph[sample.index].tocoo()
    tenth = exact.groupby("qid").score.min().reindex(sample.index).to_numpy()
    share = np.count_nonzero(found.data >= tenth[found.row] - 1e-5) / len(exact)
    return [name, f"{len(docs):,}", f"{seconds:.1f}", f"{share:.0%}"]


def main() -> None:
    options, loaded = arguments(__doc__).parse_args(), {name: load() for name, load in corpora().items()}
    docs = pd.concat(loaded.values())
    row("to compile", docs[:1000])
    rows = [row(" and ".join(loaded), docs.sample(size, random_state=0)) for size in (30_000, 300_000)]
    publish("neighbours", ["a sample of", "documents", "seconds", "of the true ten nearest"], rows, options.write)


if __name__ == "__main__":
    main()
