"""Run some of the benchmarks, or all of them."""

import argparse
import warnings
from importlib import import_module
from pathlib import Path

from benchmarks.settings import LackingError, Settings
from benchmarks.workloads import corpora

# Each module's benchmarks. A module is imported only if it runs, since it may need a peer.
MODULES = {
    "speed": ["speed", "speed_large"],
    "processes": ["first_run", "memory", "streaming"],
    "large": ["big_jobs", "capped"],
    "scale": ["dask"],
    "queries": ["operators", "options", "phrases"],
    "awkward": ["awkward", "growth"],
    "vectors": ["vectors", "neighbours"],
    "spelling": ["spelling"],
    "matching": ["matching"],
    "clicks": ["clicks"],
    "quality": ["quality", "windows", "languages", "names", "topic_retrieval"],
    "topic_subjects": ["topic_subjects"],
    "topics": ["topic_starts", "topic_solvers", "topic_peers"],
    "against": ["against"],
}
HOMES = {name.replace("_", "-"): (module, name) for module, names in MODULES.items() for name in names}


def checkout_folder(text: str) -> Path:
    """Without this check, a wrong path would quietly give the installed package."""
    if not Path(text, "fts_batch", "__init__.py").exists():
        raise argparse.ArgumentTypeError(f"{text} is not a checkout of fts_batch")
    return Path(text).resolve()


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(HOMES))
    parser.add_argument("--collections", type=Path, help="the folder of judged collections and simplewiki")
    parser.add_argument("--quick", action="store_true", help="try them out on little data")
    parser.add_argument("--write", action="store_true", help="put the tables and the chart into the manual")
    parser.add_argument("--against", type=checkout_folder, metavar="CHECKOUT", help="another version to run too")
    parser.add_argument("--only", choices=list(corpora(Path())), help="one corpus")
    parser.add_argument("--vectors", type=Path, help="a cache, which adds the rows that need the neural extra")
    options = vars(parser.parse_args())
    names, settings = options.pop("names"), Settings(**options)
    if unknown := set(names) - set(HOMES):
        parser.error(f"there is no benchmark {min(unknown)}")
    if settings.write and (settings.quick or settings.only or not settings.collections):
        parser.error("--write records whole runs, so it needs --collections, and neither --quick nor --only")
    warnings.simplefilter("ignore")
    for name in names or HOMES:
        print(f"\n# {name}", flush=True)
        module, function = HOMES[name]
        try:
            getattr(import_module(f"benchmarks.{module}"), function)(settings)
        except LackingError as error:
            print(f"Nothing was measured: {error}.")


if __name__ == "__main__":
    main()
