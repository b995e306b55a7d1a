"""How ``--help`` is laid out: a command's options by subject, and then an example."""

from collections.abc import Callable
from functools import partial
from typing import Any

import click

from fts_batch.cli._guards import check_paths

_SUBJECTS = ["Options", "Columns", "Filters", "Output", "Click logs", "Learning", "Text rules", "Scoring", "Features"]
_SUBJECTS += ["Mixed scorers", "Neural models", "Reading files", "Running"]


class _Option(click.Option):
    """click would keep only the last value of an option that is given twice, so every value is gathered."""

    def __init__(self, *args: Any, subject: str, **settings: Any) -> None:
        is_flag = settings.get("is_flag") or any("/" in name for name in args[0])
        if not (is_flag or settings.get("multiple")):
            settings |= {"multiple": True, "callback": partial(_only_value, settings.get("callback"))}
            settings |= {"default": [settings["default"]]} if "default" in settings else {}
        super().__init__(*args, **settings)
        self.subject = subject


def _only_value(callback: Any, context: click.Context, parameter: click.Parameter, values: tuple[Any, ...]) -> Any:
    if len(set(values)) > 1:
        raise click.BadParameter(f"expected it once; got {list(values)}. Where it takes a list, use commas.")
    value = values[0] if values else None
    return callback(context, parameter, value) if callback else value


class _Command(click.Command):
    def invoke(self, ctx: click.Context) -> Any:
        check_paths(ctx)
        return super().invoke(ctx)

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        records: dict[str, list[tuple[str, str]]] = {subject: [] for subject in _SUBJECTS}
        for parameter in self.get_params(ctx):
            if isinstance(parameter, click.Option) and (record := parameter.get_help_record(ctx)):
                records[getattr(parameter, "subject", "Options")].append(record)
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


option = under("Options")
