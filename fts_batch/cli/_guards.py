"""What every command checks before it starts: that it writes over nothing that it reads."""

import contextlib
import os
import stat
import sys
from pathlib import Path
from typing import Any

import click

from fts_batch._storage import holds_saved_file, kind_of, local_path
from fts_batch.io import files_in, format_of


class _Role(click.ParamType):  # type: ignore[type-arg]
    """A path whose use is noted, before any callback reads it."""

    def __init__(self, role: str) -> None:
        self.name, self._role = "path", role

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        if ctx is not None and param is not None:
            ctx.meta.setdefault(self._role, {})[param.opts[0], value] = value
        return value


INPUT, OUTPUT = _Role("inputs"), _Role("outputs")


def check_paths(context: click.Context) -> None:
    """Every argument is an input, and so is each option of the type `INPUT`."""
    arguments = [context.params[str(each.name)] for each in context.command.params if isinstance(each, click.Argument)]
    inputs = [*filter(None, arguments), *context.meta.get("inputs", {}).values()]
    outputs: dict[Path, str] = {}
    for (option, _), given in context.meta.get("outputs", {}).items():
        output = local_path(given).resolve()
        if outputs.setdefault(output, option) != option:
            raise click.UsageError(f"{outputs[output]} and {option} both name {given}. Give each its own file.")
        for source in inputs if output.is_file() else ():
            if _is_read(output.stat(), source) or holds_saved_file(source, output):
                raise FileExistsError(f"{option} names {given}, which this command reads. Choose another name.")
    if not outputs and (redirected := _status(sys.stdout)) and any(_is_read(redirected, each) for each in inputs):
        raise FileExistsError("Standard output goes to a file that this command reads. Choose another name.")
    if context.params.get("sheet") and not any(format_of(file) == "xlsx" for each in inputs for file in _files(each)):
        raise click.UsageError("--sheet is for a workbook, and no input is one. Drop it.")


def _is_read(output: os.stat_result, source: str) -> bool:
    statuses = [_status(sys.stdin)] if source == "-" else [file.stat() for file in _files(source)]
    return any(status and os.path.samestat(status, output) for status in statuses)


def _files(source: str) -> list[Path]:
    """A source that cannot be listed is left for its reader to report. So is a spec, which is no path at all."""
    with contextlib.suppress(OSError, ValueError):
        path = local_path(source)
        return (
            []
            if kind_of(path)
            else [file for file in files_in(path) if not (path.is_dir() and format_of(file) == "trec")]
        )
    return []


def _status(stream: Any) -> os.stat_result | None:
    """That of the file behind a redirected stream."""
    with contextlib.suppress(OSError, ValueError):
        status = os.fstat(stream.fileno())
        return status if stat.S_ISREG(status.st_mode) else None
    return None
