"""The command group, and how a failure or a warning becomes one line and an exit code."""

import contextlib
import gc
import os
import signal
import sys
import threading
import warnings
from collections.abc import Iterator
from importlib import import_module
from typing import Any

import click

from fts_batch import __version__

# Each command's module, which is imported only when it is needed.
_MODULES = {
    "demo": "_demo",
    "index": "_index",
    "update": "_update",
    "score": "_score",
    "search": "_search",
    "count": "_search",
    "highlight": "_highlight",
    "passages": "_passages",
    "features": "_features",
    "clicks": "_clicks",
    "train": "_reranker",
    "rerank": "_reranker",
    "tune": "_tune",
    "negatives": "_negatives",
    "match": "_matching",
    "duplicates": "_matching",
    "topics": "_topics",
    "evaluate": "_evaluate",
    "info": "_info",
    "compile": "_compile",
}


class _Terminated(BaseException):
    """SIGTERM, raised where the work is so that it cleans up as it does for Ctrl-C."""


@contextlib.contextmanager
def _ending_cleanly() -> Iterator[None]:
    def stop(*_: Any) -> None:
        raise _Terminated

    with contextlib.ExitStack() as stack:
        if threading.current_thread() is threading.main_thread() and signal.getsignal(signal.SIGTERM) == signal.SIG_DFL:
            stack.callback(signal.signal, signal.SIGTERM, signal.signal(signal.SIGTERM, stop))
        yield


def _drop_unwritable_output() -> None:
    """Or Python would try again as it ends, and add a message and an exit code of its own."""
    try:
        sys.stdout.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _imported(name: str) -> Any:
    """Libraries' objects never become garbage, and looking through them takes a fifth of a short command's time."""
    if "pandas" in sys.modules or not gc.isenabled():  # Within another program, the collector is not ours to set.
        return import_module(name)
    gc.disable()
    try:
        return import_module(name)
    finally:
        gc.freeze()
        gc.enable()


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_MODULES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return getattr(_imported(f"fts_batch.cli.{_MODULES[cmd_name]}"), cmd_name) if cmd_name in _MODULES else None

    def invoke(self, ctx: click.Context) -> Any:
        try:
            with warnings.catch_warnings(), _ending_cleanly():
                warnings.showwarning = lambda message, *_, **__: click.echo(f"Warning: {message}", err=True)
                return super().invoke(ctx)
        except BrokenPipeError:
            raise  # click ends quietly when the reader of a pipe has left.
        except KeyboardInterrupt:
            click.echo("Interrupted.", err=True)
            ctx.exit(128 + signal.SIGINT)
        except _Terminated:
            click.echo("Terminated.", err=True)
            ctx.exit(128 + signal.SIGTERM)
        except (ValueError, TypeError, OSError, MemoryError, ImportError) as error:
            _drop_unwritable_output()
            raise click.ClickException(" ".join(str(error).split())) from error


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__)
def main() -> None:
    """Text relevance in bulk."""
