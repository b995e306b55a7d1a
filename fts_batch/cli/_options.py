"""How commands and options are declared and checked, and the options that several commands share.

Two rules hold for every command. It writes over nothing that it reads, and each option is either honoured or refused.
"""

import contextlib
import dataclasses
import functools
import os
import stat
import sys
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

from fts_batch._storage import AnyPath, Url, holds_saved_file, kind_of, path_of
from fts_batch._tables import as_numbers
from fts_batch.io import ReadOptions, WantedColumn, all_files, format_of, output_format, read_frame
from fts_batch.text import Analyzer, read_stop_list

# The value of each option of the running command, by its parameter's name.
OptionValues = dict[str, Any]
Decorator = Callable[[Callable[..., Any]], Any]

_HELP_SECTIONS = (
    "Options",
    "Columns",
    "Filters",
    "Output",
    "Gate",
    "Report",
    "Click logs",
    "Learning",
    "Text rules",
    "Scoring",
    "Features",
    "Proximity",
    "Mixed scorers",
    "Neural models",
    "Reading files",
    "Running",
)


def command(example: str) -> Decorator:
    """`click.command`, with an example to end its help: what follows the command's name."""
    return click.command(cls=_Command, epilog=example)


def option(*declarations: str, section: str = "Options", **settings: Any) -> Decorator:
    """`click.option`, listed under a section of the help."""
    return click.option(*declarations, cls=_Option, section=section, **settings)


def group(*decorators: Decorator) -> Decorator:
    """Several options as one decorator."""

    def decorate(function: Callable[..., Any]) -> Any:
        for decorator in reversed(decorators):
            function = decorator(function)
        return function

    return decorate


def given_options(names: Iterable[str]) -> list[click.Parameter]:
    """Those of the named options that stand on the running command's line."""
    context = click.get_current_context()
    return [
        parameter
        for parameter in context.command.params
        if parameter.name in names and context.get_parameter_source(str(parameter.name)) is ParameterSource.COMMANDLINE
    ]


def refuse(names: Iterable[str], reason: str) -> None:
    """Raise an error if the user gave any of the named options. `reason` follows the option in the message."""
    given = given_options(names)
    if given:
        raise click.UsageError(f"{given[0].opts[0]} {reason}")


def pick(options: OptionValues, *names: str) -> OptionValues:
    """The named options, to pass on as keyword arguments."""
    return {name: options[name] for name in names}


class _Command(click.Command):
    def invoke(self, ctx: click.Context) -> Any:
        _check_paths(ctx)
        return super().invoke(ctx)

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        sections: dict[str, list[tuple[str, str]]] = {section: [] for section in _HELP_SECTIONS}
        for parameter in self.get_params(ctx):
            record = parameter.get_help_record(ctx) if isinstance(parameter, click.Option) else None
            if record:
                sections[getattr(parameter, "section", "Options")].append(record)
        for section, records in sections.items():
            if records:
                with formatter.section(section):
                    formatter.write_dl(records)

    def format_epilog(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        formatter.write(f"\nExample:\n  fts-batch {self.name} {self.epilog}\n")


class _Option(click.Option):
    """click keeps only the last value of an option that is given twice. This one gathers all, to refuse a second."""

    def __init__(self, declarations: list[str], *, section: str, **settings: Any) -> None:
        is_flag = settings.get("is_flag") or any("/" in declaration for declaration in declarations)
        if not (is_flag or settings.get("multiple")):
            settings["multiple"] = True
            settings["callback"] = functools.partial(_only_value, settings.get("callback"))
            if "default" in settings:
                settings["default"] = [settings["default"]]
        super().__init__(declarations, **settings)
        self.section = section


def _only_value(callback: Any, context: click.Context, parameter: click.Parameter, values: tuple[Any, ...]) -> Any:
    if len(set(values)) > 1:
        raise click.BadParameter(f"expected it once; got {list(values)}. Where it takes a list, use commas.")
    value = values[0] if values else None
    return callback(context, parameter, value) if callback else value


# The guard on outputs


class _InputPath(click.ParamType):  # type: ignore[type-arg]
    """An option that names something to read. It is recorded here, before a callback replaces it by its content."""

    name = "path"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        if ctx is not None:
            ctx.meta.setdefault("inputs", []).append(value)
        return value


class OutputPath(click.ParamType):  # type: ignore[type-arg]
    """An option that names a file to write. Before any work, it is compared with the inputs and passed to `check`."""

    name = "path"

    def __init__(self, check: Callable[[str], Any]) -> None:
        self._check = check

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        if ctx is not None and param is not None:
            ctx.meta.setdefault("outputs", {})[param.opts[0], value] = self._check
        return value


INPUT = _InputPath()
TABLE_OUTPUT = OutputPath(functools.partial(output_format, allow_trec=False))
TABLE_OR_RUN_OUTPUT = OutputPath(output_format)


def _check_paths(context: click.Context) -> None:
    """Every argument is an input, and so is each option of the type `INPUT`."""
    arguments = [parameter for parameter in context.command.params if isinstance(parameter, click.Argument)]
    inputs = [context.params[str(argument.name)] for argument in arguments]
    inputs = [*filter(None, inputs), *context.meta.get("inputs", [])]
    outputs = context.meta.get("outputs", {})
    for source in inputs:
        path_of(source)  # A URL with a secret is refused before any message can show it.

    flag_by_file: dict[AnyPath, str] = {}
    for flag, path in outputs:
        file = path_of(path).resolve()
        if flag_by_file.setdefault(file, flag) != flag:
            raise click.UsageError(f"{flag_by_file[file]} and {flag} both name {path}. Give each its own file.")
        if file.is_file() and any(_reads_file(source, file) for source in inputs):
            raise FileExistsError(f"{flag} names {path}, which this command reads. Choose another name.")
    if not outputs:
        stdout_file = _redirected_file(sys.stdout)
        if stdout_file and any(_reads(source, stdout_file) for source in inputs):
            raise FileExistsError("Standard output goes to a file that this command reads. Choose another name.")

    if context.params.get("sheet"):
        input_formats = {format_of(file) for source in inputs for file in _input_files(source)}
        if "xlsx" not in input_formats:
            raise click.UsageError("--sheet is for a workbook, and no input is one. Drop it.")
    for (_, path), check in outputs.items():
        check(path)


def _reads_file(source: str, file: AnyPath) -> bool:
    is_table = file in _input_files(source, Url) if isinstance(file, Url) else _reads(source, file.stat())
    return is_table or holds_saved_file(source, file)


def _reads(source: str, output: os.stat_result) -> bool:
    """Whether the output is one of the source's files. They are compared by inode, so that links count too."""
    if source == "-":
        stdin_file = _redirected_file(sys.stdin)
        return stdin_file is not None and os.path.samestat(stdin_file, output)
    return any(os.path.samestat(file.stat(), output) for file in _input_files(source, Path))


def _input_files(source: str, kind: Any = object) -> list[Any]:
    """The files of a source other than a saved folder. A source that cannot be listed is left for its reader to report.

    A scorer's spec, given as text, is no path at all. A source is listed only if it is of this `kind` of path.
    """
    try:
        path = path_of(source)
        if not isinstance(path, kind) or kind_of(path):
            return []
        # A run that lies in a folder of tables is not read with them.
        return [file for file in all_files(path) if not (path.is_dir() and format_of(file) == "trec")]
    except (OSError, ValueError):
        return []


def _redirected_file(stream: Any) -> os.stat_result | None:
    """The status of the regular file behind a standard stream, if there is one."""
    with contextlib.suppress(OSError, ValueError):
        status = os.fstat(stream.fileno())
        if stat.S_ISREG(status.st_mode):
            return status
    return None


# Callbacks that parse an option's text


def parse_names(context: click.Context, parameter: click.Parameter, text: str | None) -> list[str] | None:
    return [name.strip() for name in text.split(",")] if text else None


def parse_names_or_all(context: click.Context, parameter: click.Parameter, text: str | None) -> list[str] | bool:
    """``all`` gives True, as the library takes it."""
    if text == "all":
        return True
    return parse_names(context, parameter, text) or []


def parse_field_numbers(context: click.Context, parameter: click.Parameter, text: str | None) -> Any:
    """``title=5,body=1`` as a dict."""
    if text is None:
        return None
    items = [item.rsplit("=", 1) for item in text.split(",")]
    try:
        numbers = {field.strip(): float(value) for field, value in items}
    except ValueError:
        raise click.BadParameter(f"expected numbers by field, such as title=0.5,body=1; got {text!r}.") from None
    if len(numbers) < len(items):
        raise click.BadParameter(f"expected each field once; got {text!r}.")
    return numbers


def _parse_stopwords(context: click.Context, parameter: click.Parameter, text: str | None) -> Any:
    if text is None or text == "none":
        return None
    if text == "english":
        return text
    try:
        return sorted(read_stop_list(path_of(text)))
    except (OSError, ValueError) as error:
        raise click.BadParameter(f"expected english, none, or a UTF-8 file of words; {error}.") from None


def _parse_examination(context: click.Context, parameter: click.Parameter, text: str | None) -> Any:
    if text is None:
        return None
    if path_of(text).is_file():
        wanted = {name: WantedColumn([name]) for name in ("position", "examination")}
        table = read_frame(path_of(text), wanted, ReadOptions())
        return as_numbers(table["examination"], text).set_axis(as_numbers(table["position"], text))
    try:
        return [float(number) for number in text.split(",")]
    except ValueError:
        raise click.BadParameter(f"expected a file, or numbers such as 1,0.6,0.4; got {text!r}.") from None


# Shared options

_STDIN_FORMATS = ("csv", "tsv", "jsonl", "json", "parquet", "feather")
# The parameters, of any command, that name a table to read.
_TABLE_PARAMETERS = ("docs", "pairs", "queries", "rows", "run", "baseline", "qrels", "left", "right", "labels")


def reading(function: Callable[..., Any]) -> Any:
    """The options of every command that reads a table. The command gets them as one argument, `reading`."""

    @option(
        "--encoding", section="Reading files", default="utf-8", show_default=True, help="Of text files, such as cp1252."
    )
    @option(
        "--quotes/--no-quotes",
        section="Reading files",
        default=None,
        help="Whether quotation marks in CSV or TSV enclose cells, or are text.",
    )
    @option("--names", section="Reading files", callback=parse_names, help="For a table with no header, as docno,text.")
    @option("--sheet", section="Reading files", help="Of an xlsx file. By default, the one that has the columns.")
    @option(
        "--format",
        "stdin_format",
        section="Reading files",
        type=click.Choice(_STDIN_FORMATS),
        help="Of standard input, which - names.",
    )
    @functools.wraps(function)
    def with_read_options(
        encoding: str,
        quotes: bool | None,
        names: list[str] | None,
        sheet: str | None,
        stdin_format: str | None,
        **others: Any,
    ) -> Any:
        sources: list[str | None] = []
        for name in _TABLE_PARAMETERS:
            value = others.get(name)
            sources += value if isinstance(value, tuple) else [value]
        if sources.count("-") > 1:
            raise click.UsageError("Standard input can be read only once. Give a file for the other table.")
        if "-" not in sources:
            refuse(["stdin_format"], "describes standard input, which - names. A file's format goes by its extension.")
        options = ReadOptions(encoding=encoding, quotes=quotes, columns=names, sheet=sheet, stdin_format=stdin_format)
        return function(reading=options, **others)

    return with_read_options


def out_of_type(path_type: OutputPath) -> Decorator:
    return option(
        "--out",
        "-o",
        section="Output",
        type=path_type,
        help="A .parquet, .feather, .xlsx, .csv, .tsv, .jsonl, .json or .trec file. By default, standard output.",
    )


def stopwords(default: str) -> Decorator:
    return option(
        "--stopwords",
        section="Text rules",
        type=INPUT,
        default=default,
        show_default=True,
        callback=_parse_stopwords,
        help="english, none, or a file of words.",
    )


out = out_of_type(TABLE_OUTPUT)
fetch = option(
    "--fetch", section="Output", callback=parse_names_or_all, help="Stored columns to add, such as title,url, or all."
)
missing = option("--missing", type=click.Choice(["raise", "nan"]), default="raise", help="What an unknown id gives.")
syntax = option("--syntax", is_flag=True, help='Read operators, as in: +oak -elm "oak table" title:oak head*')
seed = option(
    "--seed", "random_state", type=click.IntRange(0), default=42, show_default=True, help="For what is drawn at random."
)

query_column = option("--query", section="Columns", help="The column of query text.  [default: query]")
doc_column = option("--doc", section="Columns", help="The column of document ids. By default, named as in the index.")
qid_column = option("--qid", section="Columns", help="The column of query ids.  [default: qid]")
label_column = option(
    "--label", section="Columns", default="label", show_default=True, help="The rows' column of labels, with no QRELS."
)
pair_columns = group(query_column, doc_column)

CLICK_LOG_COLUMNS = ("position", "impressions", "weight")
click_log = group(
    option(
        "--position",
        section="Click logs",
        help="A click log's column of positions, whose bias is then taken out.  [default: position]",
    ),
    option(
        "--impressions",
        section="Click logs",
        help="The column that counts a row's showings. The label then counts clicks.",
    ),
    option("--weight", section="Click logs", help="A column of weights for the rows."),
    option(
        "--examination",
        section="Click logs",
        type=INPUT,
        callback=_parse_examination,
        help="If known, as 1,0.6,0.4 or a file from --examination-out.",
    ),
)

ANALYZER_OPTIONS = tuple(field.name for field in dataclasses.fields(Analyzer))
_text_rule = functools.partial(option, section="Text rules")
analyzer = group(
    _text_rule("--split/--no-split", "split_compounds", default=True, help="Split CamelCase and under_scores."),
    _text_rule("--connectors", default="", help="Punctuation that stays inside words, such as ':-./@'."),
    _text_rule("--split-connectors", is_flag=True, help="Also index the parts between connectors."),
    stopwords("none"),
    _text_rule("--stemmer", help="A Snowball language, such as english."),
    _text_rule(
        "--fold-accents/--keep-accents",
        default=None,
        callback=lambda context, parameter, flag: "both" if flag is None else flag,
        help="Index words only without their accents, or only with them. By default, both ways.",
    ),
    _text_rule(
        "--ngrams",
        type=int,
        help="Use runs of so many letters in place of words. match and duplicates use 3, unless you pass 0.",
    ),
    _text_rule("--strip-html", is_flag=True, help="Drop tags, scripts and styles, and decode entities."),
    _text_rule("--min-length", default=1, show_default=True, help="Leave out shorter words."),
    _text_rule("--numbers/--no-numbers", default=True, help="Keep words that have no letter."),
    _text_rule("--synonyms", type=INPUT, metavar="FILE", help="Words that also find others, in Solr's format."),
    _text_rule("--pretokenized", is_flag=True, help="Only split on white space."),
)

progress = option(
    "--progress/--no-progress", section="Running", default=None, help="By default, shown for long work on a terminal."
)
running = group(
    option("--jobs", "-j", "n_jobs", section="Running", type=click.IntRange(1), help="Threads. By default, all cores."),
    progress,
)
cluster = group(
    option(
        "--scheduler",
        section="Running",
        metavar="ADDRESS",
        help="Run on this Dask cluster.",
    ),
    option("--workers", section="Running", type=click.IntRange(1), help="Run on this many local Dask workers."),
)
