"""The command ``topics``: it fits, opens or edits a topic model, and writes its topics, a report or labelled rows."""

import inspect
import itertools
from collections.abc import Iterator
from typing import Any, get_args

import click
import pandas as pd
import pyarrow as pa

import fts_batch as fts
from fts_batch._page import report_path
from fts_batch._storage import kind_of, path_of, require_writable
from fts_batch.cli import _options
from fts_batch.cli._columns import as_text, stored_names
from fts_batch.cli._options import (
    INPUT,
    Decorator,
    OptionValues,
    OutputPath,
    command,
    given_options,
    option,
    pick,
    refuse,
)
from fts_batch.cli._pipeline import (
    Annotation,
    annotate_rows,
    is_terminal,
    prefetch_with_progress,
    require_new_columns,
    write_frame,
)
from fts_batch.io import FileBatch, WantedColumn, beir_table, output_format, read_batches
from fts_batch.text import read_stop_list
from fts_batch.topics import PLSA, edited, mixtures_and_topics

_DOCS_PER_BATCH = 1 << 15
_PARAMETERS = inspect.signature(PLSA).parameters
_FIT_OPTIONS = (
    "n_topics",
    "stopwords",
    "min_df",
    "max_df",
    "binary",
    "background",
    "beta",
    "solver",
    "start",
    "max_iter",
    "random_state",
)
_EDIT_OPTIONS = ("new_names", "groups", "dropped")
_CLASH_REMEDY = "Call the new ones otherwise with --name."


def _parse_number_or_auto(text: str) -> float | str:
    """A whole number stays one, since it may be a count where a float is a share."""
    if text == "auto":
        return text
    return int(text) if str(text).isdigit() else float(text)


def _parse_stopwords(context: click.Context, parameter: click.Parameter, text: str) -> Any:
    named = {"auto": "auto", "english": "english", "none": None}
    try:
        return named[text] if text in named else sorted(read_stop_list(path_of(text)))
    except (OSError, ValueError) as error:
        raise click.BadParameter(f"expected auto, english, none, or a UTF-8 file of words; {error}.") from None


def _parse_topics(context: click.Context, parameter: click.Parameter, texts: tuple[str, ...]) -> list[list[int]]:
    try:
        return [[int(number) for number in text.split(",")] for text in texts]
    except ValueError:
        raise click.BadParameter(f"expected topics' numbers, such as 1,7; got {' '.join(texts)!r}.") from None


def _parse_new_names(context: click.Context, parameter: click.Parameter, texts: tuple[str, ...]) -> Any:
    """``3=Music`` names a topic, and ``3=`` takes its name away."""
    names: dict[int, str | None] = {}
    for text in texts:
        number, equals, name = text.partition("=")
        if not (equals and number.strip().isdecimal()):
            raise click.BadParameter(f"expected a topic's number and its name, such as 3=Music; got {text!r}.")
        if int(number) in names:
            raise click.BadParameter(f"expected one name for each topic; got two for topic {int(number)}.")
        names[int(number)] = name.strip() or None
    return names


def _fit_option(flag: str, name: str, **settings: Any) -> Decorator:
    """An option for a parameter of `PLSA`, which gives it its default and, unless it has a `type`, its choices."""
    parameter = _PARAMETERS[name]
    settings.setdefault("type", click.Choice(get_args(parameter.annotation)))
    return option(flag, name, default=parameter.default, show_default=True, **settings)


def _check_table_path(path: str) -> None:
    try:
        output_format(path, allow_trec=False)
    except ValueError as error:
        raise ValueError(f"{error} For a report, use --report, and for the model's folder, --save.") from None


def _check_report_path(path: str) -> None:
    if report_path(path).suffix.lower() not in (".html", ".htm"):
        raise click.UsageError(f"--report must end in .html; got {path}.")


@command("index --topics 8 --save model --report topics.html")
@click.argument("source", metavar="INDEX|MODEL")
@_fit_option("--topics", "n_topics", type=click.IntRange(1), help="How many to find.")
@option(
    "--words",
    "n_words",
    section="Output",
    type=click.IntRange(1),
    default=10,
    show_default=True,
    help="For each topic.",
)
@option(
    "--distinctive",
    section="Output",
    type=click.FloatRange(0, 1),
    default=0.0,
    help="Favour words that other topics lack.",
)
@_fit_option(
    "--stopwords",
    "stopwords",
    section="Text rules",
    type=INPUT,
    metavar="NAME|FILE",
    callback=_parse_stopwords,
    help="auto, english, none, or a file of words.",
)
@_fit_option(
    "--min-df",
    "min_df",
    section="Text rules",
    type=_parse_number_or_auto,
    metavar="NUMBER",
    help="A count, or a share such as 0.01.",
)
@_fit_option(
    "--max-df",
    "max_df",
    section="Text rules",
    type=_parse_number_or_auto,
    metavar="NUMBER",
    help="A count, or a share such as 0.1.",
)
@option(
    "--binary/--no-binary",
    section="Text rules",
    default=None,
    help="Count a word once in a document. By default, decided by the corpus.",
)
@_fit_option("--background", "background", type=float, help="The share of all words that is put down to no topic.")
@_fit_option(
    "--beta",
    "beta",
    type=_parse_number_or_auto,
    metavar="NUMBER|auto",
    help="Below 1, a softer fit that overfits less.",
)
@_fit_option("--solver", "solver", help="em takes plain EM steps, and fast takes longer ones.")
@_fit_option("--start", "start", help="Where the first topics come from.")
@_fit_option("--max-iter", "max_iter", type=click.IntRange(1), help="The most passes over the corpus.")
@_fit_option("--seed", "random_state", type=click.IntRange(0), help="For what is drawn at random.")
@option(
    "--rename",
    "new_names",
    multiple=True,
    callback=_parse_new_names,
    metavar="3=NAME",
    help="Name a topic of a MODEL. May be repeated.",
)
@option(
    "--merge",
    "groups",
    multiple=True,
    callback=_parse_topics,
    metavar="1,7",
    help="Make these topics of a MODEL one. May be repeated.",
)
@option(
    "--drop",
    "dropped",
    multiple=True,
    callback=_parse_topics,
    metavar="0,4",
    help="Leave out these topics of a MODEL. Their documents get no topic.",
)
@option("--list", "lists_topics", section="Output", is_flag=True, help="Write a row for each topic, not its top words.")
@option("--save", help="A folder to save the model in.")
@option("--overwrite", is_flag=True, help="Replace a model that is there.")
@option(
    "--report",
    section="Output",
    type=OutputPath(_check_report_path),
    metavar="FILE.html",
    help="Write a page that shows the topics.",
)
@option(
    "--index", "report_index", type=INPUT, metavar="INDEX", help="For a MODEL's report: the index with the stored text."
)
@option(
    "--apply", "docs", type=INPUT, metavar="DOCS", help="Write this table's rows with their topics, not the top words."
)
@option(
    "--fields",
    section="Columns",
    callback=_options.parse_names,
    help="The text columns of DOCS. By default, the index's.",
)
@option("--name", section="Output", default="topic", show_default=True, help="What the new columns' names start with.")
@option(
    "--columns",
    section="Output",
    callback=_options.parse_names,
    help="Stored columns to show in the report, not the fields.",
)
@_options.out_of_type(OutputPath(_check_table_path))
@_options.reading
@_options.running
def topics(
    source: str, save: str | None, report: str | None, docs: str | None, out: str | None, **options: Any
) -> None:
    """Find the topics of a saved INDEX, or open a saved MODEL. List their top words, or label new documents.

    --rename, --merge and --drop all go by the topics' numbers in MODEL. Later topics then move up. Keep the result
    with --save.
    """
    if save:
        require_writable(save, "PLSA", options["overwrite"])
    if not report:
        refuse(["columns", "report_index"], "has no effect without --report.")
    if not save:
        refuse(["overwrite"], "has no effect without --save.")
    if docs:
        refuse(["lists_topics"], "and --apply each write a table. Give one of them.")
    if (docs or options["lists_topics"]) and not report:
        refuse(["n_words"], "has no effect with --apply or --list, but on a --report.")

    is_fitted = kind_of(source) == "PLSA"
    model, index = _open_model(source, options) if is_fitted else _new_model(source, options)
    model.set_params(**pick(options, "n_jobs", "progress"))
    report_columns = None
    if options["columns"] is not None:
        if index is None:
            raise click.UsageError("--columns names stored columns. Give the index with --index.")
        report_columns = stored_names(index, options["columns"], "--columns")

    batches = None
    if docs is None:
        refuse(["fields", "name"], "describes the table to label. Name that with --apply.")
    else:
        if is_fitted and model.state_.vocabulary is None:
            raise ValueError(f"{source} was fitted on a matrix, so it cannot read text. Fit topics to an index.")
        fitted_fields = model.state_.vocabulary.fields if is_fitted else index.fields
        batches = _open_documents(docs, options["fields"] or fitted_fields, model.n_topics, options)

    if not is_fitted:
        model.fit(index)
    if save:
        model.save(save, overwrite=options["overwrite"])
    if report:
        model.report(report, index, columns=report_columns, **pick(options, "n_words", "distinctive"))
    if batches is not None:
        _label_documents(model, batches, out, options)
    elif options["lists_topics"]:
        write_frame(model.topics(distinctive=options["distinctive"]), out)
    else:
        _write_top_words(model, out, options)
    if given_options(_EDIT_OPTIONS) and not save:
        click.echo(f"{source} is as it was. To keep the edits, add --save.", err=True)


def _open_model(path: str, options: OptionValues) -> tuple[Any, Any]:
    """A saved model with any edits, and the index for its report if one is given."""
    refuse(_FIT_OPTIONS, f"is for fitting, and {path} is a fitted model. Drop it, or give an index.")
    model = PLSA.load(path)
    if given_options(_EDIT_OPTIONS):
        dropped = list(itertools.chain.from_iterable(options["dropped"]))
        model = edited(model, names=options["new_names"], groups=options["groups"], dropped=dropped)
    index = fts.Index.load(options["report_index"]) if options["report_index"] else None
    return model, index


def _new_model(index_path: str, options: OptionValues) -> tuple[Any, Any]:
    """A model that is not fitted yet, and the index to fit it to."""
    refuse(["report_index", *_EDIT_OPTIONS], f"is for a saved model, and {index_path} is none. Drop it.")
    given = [str(parameter.name) for parameter in given_options(_FIT_OPTIONS)]
    return PLSA(**pick(options, *given)), fts.Index.load(index_path)


def _write_top_words(model: Any, out: str | None, options: OptionValues) -> None:
    words = model.top_words(options["n_words"], distinctive=options["distinctive"])
    if not is_terminal(out):
        write_frame(words, out)
        return
    names = model.state_.names
    for topic, terms in words.groupby("topic").term:
        name = f"{names[topic]}: " if names is not None and names[topic] else ""
        click.echo(f"{topic:>3} {model.topic_weights_[topic]:>4.0%}  {name}{' '.join(map(str, terms))}")


def _open_documents(source: str, fields: list[str], n_topics: int, options: OptionValues) -> Iterator[FileBatch]:
    """The first batch is read at once, so that no fit is lost to a wrong file or column."""
    wanted = {str(field): WantedColumn([str(field)], "--fields") for field in fields}
    batches = read_batches(beir_table(source, "corpus") or source, wanted, options["reading"], _DOCS_PER_BATCH)
    first = next(batches)
    require_new_columns(first, _topic_columns(options["name"], n_topics), _CLASH_REMEDY)
    return prefetch_with_progress(itertools.chain([first], batches), "Labelling", options["progress"])


def _label_documents(model: Any, batches: Iterator[FileBatch], out: str | None, options: OptionValues) -> None:
    """Write each row with its likeliest topic, that topic's label, and its mixture of topics."""
    name = options["name"]
    labels = pa.array(model.topics(distinctive=options["distinctive"]).label.tolist())
    n_topics = len(labels)
    model.set_params(progress=False)  # The command shows a progress bar of its own.
    n_unlabelled = 0

    def label_batch(batch: FileBatch) -> Annotation:
        nonlocal n_unlabelled
        fields = list(batch.found)
        frame = batch.frame()
        frame = frame.assign(**{field: as_text(frame[field]) for field in fields})
        counts, _ = model.state_.vocabulary._replace(fields=fields).read(frame, model.n_jobs)
        mixtures, topics = mixtures_and_topics(model, counts)
        likeliest = pa.array(topics, mask=topics < 0)
        n_unlabelled += likeliest.null_count
        columns = [likeliest, labels.take(likeliest), *map(pa.array, mixtures.T)]
        return Annotation(dict(zip(_topic_columns(name, n_topics), columns, strict=True)))

    # Without this metadata, pandas would read a Parquet or Feather column of integers with gaps as floats.
    metadata = pa.Schema.from_pandas(pd.DataFrame({name: pd.array([], "Int64")}), preserve_index=False).metadata
    batches = (batch._replace(table=batch.table.replace_schema_metadata(metadata)) for batch in batches)
    annotate_rows(batches, label_batch, out, clash_remedy=_CLASH_REMEDY, keep_metadata=True)
    if n_unlabelled:
        or_dropped = "" if model.state_.edits is None else ", or belong to a dropped topic"
        reason = f"they hold none of the model's words{or_dropped}"
        click.echo(f"{n_unlabelled:,} rows have no {name}, for {reason}.", err=True)


def _topic_columns(name: str, n_topics: int) -> list[str]:
    return [name, f"{name}_label", *(f"{name}_{topic}" for topic in range(n_topics))]
