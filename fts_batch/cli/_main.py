"""The command group, and how a failure, a signal or a warning becomes one line and an exit code."""

import contextlib
import gc
import os
import signal
import sys
import threading
import warnings
from collections.abc import Iterator
from importlib import import_module
from types import ModuleType
from typing import Any, NamedTuple

import click

from fts_batch import __version__


class _Listing(NamedTuple):
    module: str
    summary: str


# The commands' modules load heavy libraries. So one is imported only when its command is used, and `--help` takes the
# summaries from here.
_COMMANDS = {
    "demo": _Listing("_builtin_jobs", "Index, score, search and find topics in the AWS API reference."),
    "index": _Listing("_indexing", "Index documents."),
    "update": _Listing("_indexing", "Add documents to a saved index, or drop some."),
    "score": _Listing("_retrieval", "Score pairs of a query and a document."),
    "search": _Listing("_retrieval", "Find the best documents for each query."),
    "count": _Listing("_retrieval", "Count the documents that a search would find."),
    "highlight": _Listing("_retrieval", "Mark a query's words in a snippet of a document."),
    "passages": _Listing("_indexing", "Cut documents into passages to index."),
    "features": _Listing("_learning", "Add ranking features to pairs."),
    "clicks": _Listing("_learning", "Estimate relevance from a click log, without position bias."),
    "train": _Listing("_learning", "Fit a re-ranker."),
    "rerank": _Listing("_learning", "Order pairs by a saved re-ranker."),
    "tune": _Listing("_learning", "Tune a lexical scorer's parameters."),
    "negatives": _Listing("_learning", "Mine hard negatives."),
    "match": _Listing("_matching", "Find the rows of two tables that nearly match."),
    "duplicates": _Listing("_matching", "Group the rows of a table that nearly match."),
    "topics": _Listing("_topics", "Find topics, or label documents with them."),
    "evaluate": _Listing("_evaluating", "Measure a run, or compare it with another."),
    "info": _Listing("_indexing", "Check a saved index and describe it."),
    "compile": _Listing("_builtin_jobs", "Compile the kernels now, so that no later job waits."),
}
# A shell reports death by a signal as this number plus the signal's.
_SIGNAL_EXIT_BASE = 128


class _LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl([(name, listing.summary) for name, listing in _COMMANDS.items()])

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            return None
        module = _import_without_gc(f"fts_batch.cli.{_COMMANDS[cmd_name].module}")
        return getattr(module, cmd_name)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            with warnings.catch_warnings(), _raising_on_sigterm():
                warnings.showwarning = lambda message, *_, **__: click.echo(f"Warning: {message}", err=True)
                return super().invoke(ctx)
        except BrokenPipeError:
            raise  # click ends quietly when the reader of a pipe has left.
        except KeyboardInterrupt:
            click.echo("Interrupted.", err=True)
            ctx.exit(_SIGNAL_EXIT_BASE + signal.SIGINT)
        except _Terminated:
            click.echo("Terminated.", err=True)
            ctx.exit(_SIGNAL_EXIT_BASE + signal.SIGTERM)
        except (ValueError, TypeError, OSError, MemoryError, ImportError) as error:
            _discard_unwritable_output()
            one_line = " ".join(str(error).split())
            raise click.ClickException(one_line) from error


@click.group(cls=_LazyGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__)
def main() -> None:
    """Text relevance in bulk."""


def _import_without_gc(name: str) -> ModuleType:
    """The libraries' objects never become garbage, and scanning them takes a fifth of a short command's time."""
    is_inside_another_program = "pandas" in sys.modules or not gc.isenabled()
    if is_inside_another_program:  # The garbage collector is then not ours to set.
        return import_module(name)
    gc.disable()
    try:
        return import_module(name)
    finally:
        gc.freeze()
        gc.enable()


class _Terminated(BaseException):
    """SIGTERM as an exception, so that a command cleans up as it does after Ctrl-C."""


@contextlib.contextmanager
def _raising_on_sigterm() -> Iterator[None]:
    """Only the main thread may set a handler, and one that a calling program has set is left alone."""

    def handler(*_: Any) -> None:
        raise _Terminated

    is_main_thread = threading.current_thread() is threading.main_thread()
    if not is_main_thread or signal.getsignal(signal.SIGTERM) != signal.SIG_DFL:
        yield
        return
    signal.signal(signal.SIGTERM, handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)


def _discard_unwritable_output() -> None:
    """Python would otherwise try to flush standard output again as it ends, and add its own message and exit code."""
    try:
        sys.stdout.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
