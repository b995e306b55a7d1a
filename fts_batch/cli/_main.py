"""The command group, and how a failure or a warning becomes one line and an exit code."""

import warnings
from importlib import import_module
from typing import Any

import click

from fts_batch import __version__

# Each command's module, which is imported only when it is needed.
_MODULES = {
    "demo": "_demo",
    "index": "_index",
    "score": "_score",
    "search": "_score",
    "topics": "_index",
    "evaluate": "_evaluate",
    "info": "_index",
}
_INTERRUPTED = 130


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_MODULES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return getattr(import_module(f"fts_batch.cli.{_MODULES[cmd_name]}"), cmd_name) if cmd_name in _MODULES else None

    def invoke(self, ctx: click.Context) -> Any:
        try:
            with warnings.catch_warnings():
                warnings.showwarning = lambda message, *_, **__: click.echo(f"Warning: {message}", err=True)
                return super().invoke(ctx)
        except BrokenPipeError:
            raise  # click ends quietly when the reader of a pipe has left.
        except KeyboardInterrupt:
            ctx.exit(_INTERRUPTED)
        except (ValueError, TypeError, OSError, MemoryError, ImportError) as error:
            raise click.ClickException(" ".join(str(error).split())) from error


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__)
def main() -> None:
    """Text relevance in bulk."""
