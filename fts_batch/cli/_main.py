"""The command group, and how a failure becomes one line and an exit code."""

from typing import Any

import click

from fts_batch import __version__
from fts_batch.cli._demo import demo


class _Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            raise  # click ends quietly when the reader of a pipe has left.
        except (ValueError, TypeError, OSError, MemoryError, ImportError) as error:
            raise click.ClickException(" ".join(str(error).split())) from error


@click.group(cls=_Commands, commands=[demo], context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__)
def main() -> None:
    """Text relevance in bulk."""
