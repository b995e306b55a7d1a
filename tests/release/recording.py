"""How a release is pinned: a user's program that uses all of its public interface, and the results that it gave.

Each release has a folder here. Each of its cases runs in an empty folder and yields named results. With that release
installed, and no other, ``python -m release.recording v0_2`` in ``tests`` records them in the folder's
``expected.json``, and writes any of the release's folders that ``tests/saved`` lacks.

New indexes hold plain ASCII words, since the rules for other text may improve; a stored index keeps its rules for
ever. No result depends on NumPy's random streams: a seeded fit is pinned only by what any seed would give.
"""

import contextlib
import inspect
import io
import json
import shlex
import sys
import tempfile
from importlib import import_module
from pathlib import Path

import dask
import numpy as np
import pandas as pd
from click.testing import CliRunner
from scipy import sparse

import fts_batch as fts
from fts_batch.cli import main

SAVED = Path(__file__).resolve().parents[1] / "saved"
# Each release's program, by its files. A program uses what its release added.
RELEASES = {
    "v0_1": ["library", "command_line", "stored"],  # Commit 9da920e.
    "v0_2": ["library", "command_line", "stored"],  # Commit e147545.
}
# The methods in the API reference. Classes have others without an underscore, which only the package calls.
METHODS = {
    *("tokenize", "build", "from_counts", "counts", "lengths", "documents", "add", "drop", "concat", "save", "load"),
    *("score", "search", "score_texts", "score_matrix", "explain", "expand", "replace", "rerank", "cross_validate"),
    *("fit", "fit_transform", "transform", "perplexity", "coherence", "top_words", "top_documents", "report"),
    *("get_feature_names_out", "correct", "suggest"),
}

# Cases


def case(function):
    function.is_case = True
    return function


def cases(release):
    modules = [import_module(f"release.{release}.{name}") for name in RELEASES[release]]
    return {
        name: item
        for module in modules
        for name, item in vars(module).items()
        if inspect.isfunction(item) and hasattr(item, "is_case")
    }


def results(release, name, folder):
    run = cases(release)[name]
    with contextlib.chdir(folder), dask.config.set(scheduler="synchronous"):
        return {label: plain(result) for label, result in run()}


def plain(value):
    """`value` as JSON holds it. Of the types of arrays, only those of floats are kept."""
    if isinstance(value, pd.DataFrame):
        columns = {str(name): plain(column.to_numpy()) for name, column in value.items()}
        return {"columns": list(columns), "index": plain(value.index), "values": columns}
    if isinstance(value, pd.Series):
        return {"name": value.name, "index": plain(value.index), "values": plain(value.to_numpy())}
    if sparse.issparse(value):
        return plain(value.toarray())
    if isinstance(value, np.ndarray) and value.dtype.kind == "f":
        return {str(value.dtype): plain(list(value.ravel())), "shape": list(value.shape)}
    if isinstance(value, dict):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple | np.ndarray | pd.Index):
        return [plain(item) for item in value]
    if isinstance(value, float | np.floating):
        return None if np.isnan(value) else float(str(value))  # The shortest digits that tell a float32 from the next.
    return value.item() if isinstance(value, np.generic) else value


def roughly(value):
    """Marks a result that may move a little with the processor or a library's version."""
    return {"roughly": value}


def refused(kind, function, *arguments, **options):
    try:
        function(*arguments, **options)
    except kind:
        return True
    return False


def write(path, text, encoding="utf-8"):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(text, encoding)


def command(line):
    result = CliRunner().invoke(main, shlex.split(line), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def exit_code(line):
    return CliRunner().invoke(main, shlex.split(line), catch_exceptions=False).exit_code


def table(line):
    return pd.read_csv(io.StringIO(command(line)), dtype={"score": "float32", "bm25": "float32"})


# Signatures


def resolve(name):
    module, _, path = name.partition(":")
    found = import_module(module)
    for part in path.split("."):
        found = getattr(found, part)
    return found


def parameters(name):
    """Each parameter's name and kind, then its default if it has one."""
    return [
        [item.name, item.kind.name, *([] if item.default is item.empty else [plain(item.default)])]
        for item in inspect.signature(resolve(name)).parameters.values()
        if item.name != "self"
    ]


def callables():
    """The public functions, classes and methods, but for constructors that only the package calls."""
    if hasattr(fts, "pyterrier"):
        yield "fts_batch.pyterrier:transformer"
    for module in (fts, fts.io, fts.plot, fts.datasets, fts.distributed):
        for name in module.__all__:
            if name not in ("Index", "CorpusStats", "ShardedIndex"):
                yield f"{module.__name__}:{name}"
            if inspect.isclass(owner := getattr(module, name)):
                for method, function in inspect.getmembers(owner, inspect.isroutine):
                    if method in METHODS and function.__module__.startswith("fts_batch"):
                        yield f"{module.__name__}:{name}.{method}"


def usage(name):
    """A command's arguments in order, and each spelling of its flags."""
    arguments, flags = [], {}
    for item in main.get_command(main.make_context("fts-batch", [name]), name).params:
        if item.param_type_name == "argument":
            arguments.append({"required": item.required})
            continue
        default = item.default if isinstance(item.default, str | int | float | list) else None
        facts = {"is_flag": item.is_flag, "multiple": item.multiple, "required": item.required, "default": default}
        flags |= dict.fromkeys([*item.opts, *item.secondary_opts], facts)
    return {"arguments": arguments, "flags": flags}


# The record


def expected_path(release):
    return Path(__file__).resolve().parent / release / "expected.json"


def record(release):
    import_module(f"release.{release}.stored").store()
    recorded = {f"signature {name}": parameters(name) for name in callables()}
    recorded |= {f"command {name}": usage(name) for name in main.list_commands(None)}
    for name in cases(release):
        with tempfile.TemporaryDirectory() as folder:
            recorded[f"case {name}"] = results(release, name, folder)
    lines = [f'"{key}":{json.dumps(value, separators=(",", ":"))}' for key, value in recorded.items()]
    expected_path(release).write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    record(sys.argv[1])
