"""Options that several commands share, and how they become the library's arguments."""

import dataclasses
import functools
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

from fts_batch._tables import as_numbers
from fts_batch.cli._guards import INPUT, OUTPUT
from fts_batch.cli._help import option, under
from fts_batch.io import ReadOptions, Wanted, read_frame
from fts_batch.text import Analyzer

Command = Callable[..., Any]

_STDIN_FORMATS = ("csv", "tsv", "jsonl", "json", "parquet", "feather")
# The parameters that name a table to read.
_TABLES = ("docs", "pairs", "queries", "rows", "run", "baseline", "qrels", "left", "right", "labels")


def group(*options: Callable[[Command], Command]) -> Callable[[Command], Command]:
    def decorate(command: Command) -> Command:
        for add_option in reversed(options):
            command = add_option(command)
        return command

    return decorate


def by_field(context: click.Context, parameter: click.Parameter, text: str | None) -> Any:
    """``0.5`` as a number, or ``title=5,body=1`` as a map."""
    try:
        if text is None or ("=" not in text and parameter.name == "b"):
            return text and float(text)
        items = [item.rsplit("=", 1) for item in text.split(",")]
        numbers = {field.strip(): float(value) for field, value in items}
    except ValueError:
        raise click.BadParameter(f"expected numbers by field, such as title=0.5,body=1; got {text!r}.") from None
    if len(numbers) < len(items):
        raise click.BadParameter(f"expected each field once; got {text!r}.")
    return numbers


def _stop_list(context: click.Context, parameter: click.Parameter, text: str | None) -> Any:
    if text in (None, "english", "none"):
        return text if text == "english" else None
    try:
        return Path(str(text)).read_text("utf-8-sig").split()
    except (OSError, UnicodeError) as error:
        raise click.BadParameter(f"expected english, none, or a UTF-8 file of words; {error}.") from None


def stopwords(default: str) -> Callable[[Command], Command]:
    return under("Text rules")(
        "--stopwords",
        type=INPUT,
        default=default,
        show_default=True,
        callback=_stop_list,
        help="english, none, or a file of words.",
    )


def name_list(context: click.Context, parameter: click.Parameter, text: str | None) -> list[str] | None:
    return [name.strip() for name in text.split(",")] if text else None


def names_or_all(context: click.Context, parameter: click.Parameter, text: str | None) -> list[str] | bool:
    return text == "all" or name_list(context, parameter, text) or []


def names_or_weights(context: click.Context, parameter: click.Parameter, text: str | None) -> Any:
    return (by_field if "=" in (text or "") else name_list)(context, parameter, text)


def typed(names: Iterable[str]) -> list[click.Parameter]:
    """Those of the running command's options that the user typed."""
    context = click.get_current_context()
    named = (each for each in context.command.params if each.name in names)
    return [each for each in named if context.get_parameter_source(str(each.name)) is ParameterSource.COMMANDLINE]


def refuse(names: Iterable[str], reason: str) -> None:
    """An option that would have no effect is an error."""
    for parameter in typed(names):
        raise click.UsageError(f"{parameter.opts[0]} {reason}")


def _n_piped(given: Any) -> int:
    return given.count("-") if isinstance(given, tuple) else given == "-"


def reading(command: Command) -> Command:
    """The options of every command that reads a table. It gets them as one argument, `reading`."""

    @under("Reading files")("--encoding", default="utf-8", show_default=True, help="Of text files, such as cp1252.")
    @under("Reading files")(
        "--quotes/--no-quotes", default=None, help="Whether quotation marks in CSV or TSV enclose cells, or are text."
    )
    @under("Reading files")("--names", callback=name_list, help="For a table with no header, as docno,text.")
    @under("Reading files")("--sheet", help="Of an xlsx file. By default, the one that has the columns.")
    @under("Reading files")(
        "--format", "kind", type=click.Choice(_STDIN_FORMATS), help="Of standard input, which - names."
    )
    @functools.wraps(command)
    def gathered(encoding: str, quotes: bool | None, names: Any, sheet: Any, kind: Any, **rest: Any) -> Any:
        if (n_piped := sum(map(_n_piped, map(rest.get, _TABLES)))) > 1:
            raise click.UsageError("Standard input can be read only once. Give a file for the other table.")
        if not n_piped:
            refuse(["kind"], "describes standard input, which - names. A file's format goes by its extension.")
        options = ReadOptions(encoding=encoding, quotes=quotes, columns=names, sheet=sheet, stdin_format=kind)
        return command(reading=options, **rest)

    return gathered


pair_columns = group(
    under("Columns")("--query", help="The column of query text.  [default: query]"),
    under("Columns")("--doc", help="The column of document ids. By default, named as in the index."),
)
qid = under("Columns")("--qid", help="The column of query ids.  [default: qid]")
label = under("Columns")(
    "--label", default="label", show_default=True, help="The rows' column of labels, with no QRELS."
)


def _examination(context: click.Context, parameter: click.Parameter, text: str | None) -> Any:
    if text is not None and Path(text).is_file():
        table = read_frame(Path(text), {name: Wanted([name]) for name in ("position", "examination")}, ReadOptions())
        return as_numbers(table["examination"], text).set_axis(as_numbers(table["position"], text))
    try:
        return None if text is None else list(map(float, text.split(",")))
    except ValueError:
        raise click.BadParameter(f"expected a file, or numbers such as 1,0.6,0.4; got {text!r}.") from None


LOG_COLUMNS = ("position", "impressions", "weight")
log = group(
    under("Click logs")("--position", help="A click log's column of positions, whose bias is then taken out."),
    under("Click logs")("--impressions", help="The column that counts a row's showings. The label then counts clicks."),
    under("Click logs")("--weight", help="A column of weights for the rows."),
    under("Click logs")(
        "--examination",
        type=INPUT,
        callback=_examination,
        help="If known, as 1,0.6,0.4 or a file from --examination-out.",
    ),
)
seed = option(
    "--seed", "random_state", type=click.IntRange(0), default=42, show_default=True, help="For what is drawn at random."
)
fetch = under("Output")("--fetch", callback=names_or_all, help="Stored columns to add, such as title,url, or all.")
out = under("Output")(
    "--out",
    "-o",
    type=OUTPUT,
    help="A .parquet, .feather, .xlsx, .csv, .tsv, .jsonl, .json or .trec file. By default, standard output.",
)
progress = under("Running")(
    "--progress/--no-progress", default=None, help="By default, shown for long work on a terminal."
)
running = group(
    under("Running")("--jobs", "-j", "n_jobs", type=click.IntRange(1), help="Threads. By default, all cores."),
    progress,
)
OF_ANALYZER = tuple(field.name for field in dataclasses.fields(Analyzer))
analyzer = group(
    under("Text rules")(
        "--split/--no-split", "split_compounds", default=True, help="Split CamelCase and under_scores."
    ),
    under("Text rules")("--connectors", default="", help="Punctuation that stays inside words, such as ':-./@'."),
    under("Text rules")("--split-connectors", is_flag=True, help="Also index the parts between connectors."),
    stopwords("none"),
    under("Text rules")("--stemmer", help="A Snowball language, such as english."),
    under("Text rules")(
        "--fold-accents/--keep-accents", default=True, help="Take off accents and optional vowel marks."
    ),
    under("Text rules")(
        "--ngrams",
        type=int,
        help="Use runs of so many letters in place of words. match and duplicates use 3, unless you pass 0.",
    ),
    under("Text rules")("--strip-html", is_flag=True, help="Drop tags, scripts and styles, and decode entities."),
    under("Text rules")("--min-length", default=1, show_default=True, help="Leave out shorter words."),
    under("Text rules")("--numbers/--no-numbers", default=True, help="Keep words that have no letter."),
    under("Text rules")(
        "--synonyms", type=INPUT, metavar="FILE", help="Groups of words that count as one, in Solr's format."
    ),
    under("Text rules")("--pretokenized", is_flag=True, help="Only split on white space."),
)
syntax = option("--syntax", is_flag=True, help='Read operators, as in: +oak -elm "oak table" title:oak head*')
stretch = group(
    under("Output")("--words", type=click.IntRange(1), default=30, show_default=True, help="In a highlight."),
    under("Output")("--tags", nargs=2, default=("<b>", "</b>"), show_default=True, help="Before and after a match."),
)
cluster = group(
    under("Running")(
        "--scheduler", metavar="ADDRESS", help="Run on this Dask cluster, whose workers share the index's folder."
    ),
    under("Running")("--workers", type=click.IntRange(1), help="Run on this many local Dask workers."),
)
