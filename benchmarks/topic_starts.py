"""Topics of whole corpora: a start from samples, beside a random one and beside other libraries."""

from collections.abc import Iterator
from functools import partial
from itertools import product

import numpy as np
from scipy import sparse
from threadpoolctl import threadpool_limits

import fts_batch as fts
from benchmarks.choices import chosen_corpora, corpus_arguments
from benchmarks.measure import EARLIER, OURS, THREADS, add_against, publish, times
from benchmarks.topic_fits import Outcome, coherence_of, lda, nmf, plsa, split_counts, timed
from benchmarks.topics import PEER_ITERATIONS, log_likelihood, peers
from benchmarks.workers import Held, Worker, started

SIZES, SEEDS = (16, 64), (0, 1, 2)
COUNTS, HELD = Held("counts"), Held("held")
HEADER = ["corpus", "topics", "random start, s", "samples reach its likelihood, s", "sooner", "samples converge, s"]
HEADER += ["ms a pass", "perplexity", "coherence"]
PEERS_HEADER = ["corpus", "topics", "library", "seconds", "coherence", "samples reach its likelihood, s", "sooner"]


def time_to_reach(likelihood: float, whole: Outcome, ours: Worker, n_topics: int, seed: int) -> float:
    """The time of a fit from samples that is stopped once it has passed `likelihood`, as the `whole` one did."""
    if not len(passed := np.flatnonzero(whole.log_likelihoods >= likelihood)):
        return np.inf
    options = {"start": "sample", "random_state": seed, "max_iter": int(passed[0]) + 1}
    return ours.call(plsa, COUNTS, None, n_topics, options).seconds


def pass_time(worker: Worker, n_topics: int) -> float:
    short, long = (worker.call(plsa, COUNTS, None, n_topics, {"max_iter": n, "tol": 0}).seconds for n in (2, 12))
    return (long - short) / 10 * 1000


def start_cells(workers: dict[str, Worker], n_topics: int) -> list[str]:
    """Medians over the seeds. The random start is the earlier version's."""
    baseline, ours, figures = workers.get(EARLIER, workers[OURS]), workers[OURS], []
    for seed in SEEDS:
        plain = baseline.call(plsa, COUNTS, HELD, n_topics, {"random_state": seed})
        sampled = ours.call(plsa, COUNTS, HELD, n_topics, {"start": "sample", "random_state": seed})
        seconds = time_to_reach(plain.log_likelihoods[-1], sampled, ours, n_topics, seed)
        speeds = plain.seconds, seconds, plain.seconds / seconds, sampled.seconds
        passes = pass_time(ours, n_topics), pass_time(baseline, n_topics)
        figures.append([*speeds, *passes, sampled.perplexity, plain.perplexity, sampled.coherence, plain.coherence])
    plain_seconds, seconds, lead, whole, *pairs = np.median(figures, axis=0)
    reached = [f"{seconds:.1f}", times(lead)] if seconds < np.inf else ["never", ""]
    forms = "{:,.0f} ({:,.0f})", "{:,.0f} ({:,.0f})", "{:.3f} ({:.3f})"
    beside = [form.format(*pair) for form, pair in zip(forms, np.reshape(pairs, (3, 2)), strict=True)]
    return [f"{plain_seconds:.1f}", *reached, f"{whole:.1f}", *beside]


def peer_rows(counts: sparse.csr_array, n_topics: int, ours: Worker) -> Iterator[list[str]]:
    sampled = ours.call(plsa, COUNTS, HELD, n_topics, {"start": "sample", "random_state": SEEDS[0]})
    yield ["fts_batch, from samples", f"{sampled.seconds:.1f}", f"{sampled.coherence:.3f}", "", ""]
    # Its solver in blocks fails past 65,535 documents.
    enstop, matrix = peers()["plain"].set_params(n_components=n_topics), sparse.csr_matrix(counts)
    timed(partial(enstop.set_params(n_iter=1).fit, matrix[:100]))  # Compiles.
    theirs, _ = timed(partial(enstop.set_params(n_iter=PEER_ITERATIONS).fit, matrix))
    likelihood = log_likelihood(matrix, enstop.embedding_, enstop.components_)
    seconds, coherence = (
        time_to_reach(likelihood, sampled, ours, n_topics, SEEDS[0]),
        coherence_of(enstop.components_, counts),
    )
    yield ["enstop's pLSA", f"{theirs:.1f}", f"{coherence:.3f}", f"{seconds:.1f}", times(theirs / seconds)]
    for name, fit in {"scikit-learn's NMF": nmf, "tomotopy's LDA": lda}.items():
        seconds, components = fit(counts, n_topics)
        yield [name, f"{seconds:.1f}", f"{coherence_of(components, counts):.3f}", "", ""]


def main() -> None:
    parser = corpus_arguments(__doc__)
    add_against(parser)
    parser.add_argument("--peers", action="store_true", help="instead, run other libraries on the first corpus")
    options, rows = parser.parse_args(), []
    works = chosen_corpora(parser, options)
    with started(options.against) as workers, threadpool_limits(THREADS):
        for corpus, work in [next(works)] if options.peers else works:
            parts = split_counts(fts.Index.build(work.docs, ["text"], progress=False))
            for worker, (name, part) in product(workers.values(), zip(("counts", "held"), parts, strict=True)):
                worker.put(name, part)
            for n_topics in SIZES:
                for worker in workers.values():
                    worker.call(plsa, HELD, HELD, n_topics, {"max_iter": 2, "beta": 0.9})  # Loads the kernels.
                found = (
                    peer_rows(parts[0], n_topics, workers[OURS]) if options.peers else [start_cells(workers, n_topics)]
                )
                for cells in found:
                    rows.append([corpus, n_topics, *cells])
                    print(*rows[-1], sep=" | ", flush=True)
    publish(*(("topic-peers", PEERS_HEADER) if options.peers else ("topic-starts", HEADER)), rows, options.write)


if __name__ == "__main__":
    main()
