"""The options that say which corpora a benchmark runs on."""

from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from pathlib import Path

from benchmarks.measure import arguments
from benchmarks.workloads import Workload, corpora, load_workload


def corpus_arguments(description: str | None, only: str | None = None) -> ArgumentParser:
    """`only` is the default corpus of a benchmark that runs on one."""
    parser = arguments(description)
    parser.add_argument("collections", type=Path, nargs="?", help="a folder of collections, for simplewiki and awsdocs")
    parser.add_argument("--only", choices=list(corpora(Path())), default=only, help="run on this corpus alone")
    parser.add_argument("--sample", type=int, metavar="N", help="try the benchmark out on N documents")
    return parser


def chosen_corpora(parser: ArgumentParser, options: Namespace) -> Iterator[tuple[str, Workload]]:
    """Each corpus is loaded when its turn comes."""
    loaders = corpora(options.collections)
    if options.only and options.only not in loaders:
        parser.error(f"{options.only} needs the folder of collections")
    if options.write and (options.sample or options.only != parser.get_default("only")):
        parser.error("--write records a whole run, so it cannot go with --sample or --only")
    names = [options.only] if options.only else loaders
    return ((name, load_workload(name, options.collections, options.sample)) for name in names)
