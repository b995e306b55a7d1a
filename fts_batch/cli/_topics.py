"""The command ``topics``: it fits or opens a topic model, and writes top words, a report or labelled documents."""

import itertools
from collections.abc import Iterator
from typing import Any

import click
import numpy as np
import pyarrow as pa

import fts_batch as fts
from fts_batch._storage import kind_of, require_writable
from fts_batch.cli import _options
from fts_batch.cli._columns import as_text, stored_names
from fts_batch.cli._options import INPUT, OptionValues, OutputPath, command, option, pick, refuse
from fts_batch.cli._pipeline import (
    Annotation,
    annotate_rows,
    is_terminal,
    prefetch_with_progress,
    require_new_columns,
    write_frame,
)
from fts_batch.io import FileBatch, WantedColumn, beir_table, output_format, read_batches

_DOCS_PER_BATCH = 1 << 15
_WORDS_PER_LABEL = 3
_FIT_OPTIONS = ("n_topics", "stopwords", "min_df", "max_df", "beta", "solver", "start", "max_iter", "random_state")
_CLASH_REMEDY = "Call the new ones otherwise with --name."


def _parse_count_or_share(text: str) -> float:
    return int(text) if str(text).isdigit() else float(text)


def _parse_beta(text: str) -> float | str:
    return text if text == "auto" else float(text)


def _check_table_path(path: str) -> None:
    try:
        output_format(path, allow_trec=False)
    except ValueError as error:
        raise ValueError(f"{error} For a report, use --report, and for the model's folder, --save.") from None


def _check_report_path(path: str) -> None:
    from fts_batch.topics import report_path

    if report_path(path).suffix.lower() not in (".html", ".htm"):
        raise click.UsageError(f"--report must end in .html; got {path}.")


@command("index --topics 8 --min-df 2 --report topics.html")
@click.argument("source", metavar="INDEX|MODEL")
@option("--topics", "n_topics", type=click.IntRange(1), default=10, show_default=True, help="How many to find.")
@option(
    "--words",
    "n_words",
    section="Output",
    type=click.IntRange(1),
    default=10,
    show_default=True,
    help="For each topic.",
)
@option("--distinctive", type=click.FloatRange(0, 1), default=0.0, help="Favour words that other topics lack.")
@_options.stopwords("english")
@option("--min-df", type=_parse_count_or_share, metavar="NUMBER", default="1", help="A count, or a share such as 0.01.")
@option(
    "--max-df", type=_parse_count_or_share, metavar="NUMBER", default="1.0", help="A count, or a share such as 0.1."
)
@option(
    "--beta", type=_parse_beta, metavar="NUMBER|auto", default="1", help="Below 1, a softer fit that overfits less."
)
@option("--solver", type=click.Choice(["em", "fast"]), default="em", show_default=True, help="For large corpora, fast.")
@option(
    "--start",
    type=click.Choice(["random", "sample"]),
    default="random",
    show_default=True,
    help="For large corpora, sample.",
)
@option("--max-iter", type=click.IntRange(1), default=200, show_default=True, help="The most passes over the corpus.")
@_options.seed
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
@option("--fields", callback=_options.parse_names, help="The text columns of DOCS. By default, the index's.")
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
    """Find the topics of a saved INDEX, or open a saved MODEL. List their top words, or label new documents."""
    if save:
        require_writable(save, "PLSA", options["overwrite"])
    if not report:
        refuse(["columns", "report_index"], "has no effect without --report.")
    if not save:
        refuse(["overwrite"], "has no effect without --save.")
    if docs and not report:
        refuse(["n_words"], "has no effect with --apply, but on a --report.")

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
    if batches is None:
        _write_top_words(model, out, options)
    else:
        _label_documents(model, batches, out, options)


def _open_model(path: str, options: OptionValues) -> tuple[Any, Any]:
    """A saved model, and the index for its report if one is given."""
    refuse(_FIT_OPTIONS, f"is for fitting, and {path} is a fitted model. Drop it, or give an index.")
    model = fts.PLSA.load(path)
    index = fts.Index.load(options["report_index"]) if options["report_index"] else None
    return model, index


def _new_model(index_path: str, options: OptionValues) -> tuple[Any, Any]:
    """A model that is not fitted yet, and the index to fit it to."""
    refuse(["report_index"], f"is for a saved model, and {index_path} is none. Drop it.")
    return fts.PLSA(**pick(options, *_FIT_OPTIONS)), fts.Index.load(index_path)


def _write_top_words(model: Any, out: str | None, options: OptionValues) -> None:
    words = model.top_words(options["n_words"], distinctive=options["distinctive"])
    if not is_terminal(out):
        write_frame(words, out)
        return
    for topic, terms in words.groupby("topic").term:
        click.echo(f"{topic:>3} {model.topic_weights_[topic]:>4.0%}  {' '.join(map(str, terms))}")


def _open_documents(source: str, fields: list[str], n_topics: int, options: OptionValues) -> Iterator[FileBatch]:
    """The first batch is read at once, so that no fit is lost to a wrong file or column."""
    wanted = {str(field): WantedColumn([str(field)], "--fields") for field in fields}
    batches = read_batches(beir_table(source, "corpus") or source, wanted, options["reading"], _DOCS_PER_BATCH)
    first = next(batches)
    require_new_columns(first, _topic_columns(options["name"], n_topics), _CLASH_REMEDY)
    return prefetch_with_progress(itertools.chain([first], batches), "Labelling", options["progress"])


def _label_documents(model: Any, batches: Iterator[FileBatch], out: str | None, options: OptionValues) -> None:
    """Write each row with its likeliest topic, that topic's top words, and its mixture of topics."""
    name = options["name"]
    words = model.top_words(_WORDS_PER_LABEL, distinctive=options["distinctive"])
    labels = pa.array(words.groupby("topic").term.agg(" ".join).tolist())
    n_topics = len(labels)
    model.set_params(progress=False)  # The command shows a progress bar of its own.
    n_unlabelled = 0

    def label_batch(batch: FileBatch) -> Annotation:
        nonlocal n_unlabelled
        fields = list(batch.found)
        frame = batch.frame()
        frame = frame.assign(**{field: as_text(frame[field]) for field in fields})
        counts, _ = model.state_.vocabulary._replace(fields=fields).read(frame, model.n_jobs)
        mixtures = model.transform(counts) if len(frame) else np.empty((0, n_topics), model.components_.dtype)

        has_no_known_word = np.diff(counts.indptr) == 0
        likeliest = pa.array(mixtures.argmax(axis=1), mask=has_no_known_word)
        n_unlabelled += likeliest.null_count
        columns = [likeliest, labels.take(likeliest), *map(pa.array, mixtures.T)]
        return Annotation(dict(zip(_topic_columns(name, n_topics), columns, strict=True)))

    annotate_rows(batches, label_batch, out, clash_remedy=_CLASH_REMEDY)
    if n_unlabelled:
        click.echo(f"{n_unlabelled:,} rows have no {name}, for they hold none of the model's words.", err=True)


def _topic_columns(name: str, n_topics: int) -> list[str]:
    return [name, f"{name}_label", *(f"{name}_{topic}" for topic in range(n_topics))]
