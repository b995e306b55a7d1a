"""How ``--help`` is laid out: a command's options by subject, and then an example."""

from collections.abc import Callable
from functools import partial
from typing import Any

import click

_SUBJECTS = ["Options", "Columns", "Filters", "Output", "Click logs", "Learning", "Text rules", "Scoring", "Features"]
_SUBJECTS += ["Mixed scorers", "Neural models", "Reading files", "Running"]


class _Option(click.Option):
    def __init__(self, *args: Any, subject: str, **options: Any) -> None:
        super().__init__(*args, **options)
        self.subject = subject


class _Command(click.Command):
    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        records: dict[str, list[tuple[str, str]]] = {subject: [] for subject in _SUBJECTS}
        for option in self.get_params(ctx):
            if isinstance(option, click.Option) and (record := option.get_help_record(ctx)):
                records[getattr(option, "subject", "Options")].append(record)
        for subject in filter(records.get, records):
            with formatter.section(subject):
                formatter.write_dl(records[subject])

    def format_epilog(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        formatter.write(f"\nExample:\n  fts-batch {self.name} {self.epilog}\n")


def command(example: str) -> Callable[[Callable[..., Any]], click.Command]:
    """`example` is what follows the command's name."""
    return click.command(cls=_Command, epilog=example)


def under(subject: str) -> Callable[..., Any]:
    """`click.option`, for the options of one subject."""
    return partial(click.option, cls=_Option, subject=subject)
