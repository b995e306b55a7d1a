"""This checkout beside another on many kinds of call, to show whether any got slower or changed its result."""

import argparse
from pathlib import Path

from benchmarks.calls import CALLS, ON_THE_CORPUS, Inputs, prepared
from benchmarks.measure import EARLIER, OURS, checkout_folder, publish, race, times
from benchmarks.workers import Held, Worker, identical, started
from benchmarks.workloads import corpora, load_workload

HEADER = ["call", f"{OURS}, ms", f"{EARLIER}, ms", "our time over its", "results"]


def row(name: str, workers: dict[str, Worker]) -> list[str]:
    calls = {worker: worker.hold("call", prepared, name, Held("inputs")) for worker in workers.values()}
    same = identical(*(worker.call(call) for worker, call in calls.items()))  # This warms them up, too.
    jobs = {version: worker.job(calls[worker]) for version, worker in workers.items()}
    ours, earlier = race(jobs, rounds=9, patience=1.5).values()
    return [name, f"{ours * 1e3:,.1f}", f"{earlier * 1e3:,.1f}", times(ours / earlier), "same" if same else "DIFFER"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkout", type=checkout_folder, help="an earlier version")
    parser.add_argument("collections", type=Path, nargs="?", help="a folder of collections, for the calls on scifact")
    parser.add_argument("--only", metavar="NAME,NAME", help=f"some of {', '.join(CALLS)}")
    parser.add_argument("--corpus", choices=list(corpora(Path())), default="aws-api", help="default: %(default)s")
    parser.add_argument("--sample", type=int, metavar="N", help="try the benchmark out on N documents")
    options, rows = parser.parse_args(), []
    known = CALLS if options.collections else ON_THE_CORPUS
    names = options.only.split(",") if options.only else list(known)
    if unknown := (set(names) - set(known)) | ({options.corpus} - set(corpora(options.collections))):
        parser.error(f"unknown, or in need of the folder of collections: {', '.join(sorted(unknown))}")
    work = load_workload(options.corpus, options.collections, options.sample)
    with started(options.checkout) as workers:
        for worker in workers.values():
            worker.hold("inputs", Inputs, work, options.collections)
        for name in names:
            rows.append(row(name, workers))
            print(*rows[-1], sep=" | ", flush=True)
    differ = [name for name, *_, results in rows if results != "same"]
    publish("against", HEADER, rows, write=False)
    if differ:
        raise SystemExit(f"The checkouts' results differ in {', '.join(differ)}.")


if __name__ == "__main__":
    main()
