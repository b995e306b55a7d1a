"""``fts-batch topics``: fitting topics or opening them, and writing their words, a report or labelled documents."""

import itertools
import sys
from collections.abc import Iterable, Iterator
from typing import Any

import click
import numpy as np
import pandas as pd
import pyarrow as pa

import fts_batch as fts
from fts_batch._storage import kind_of, require_writable
from fts_batch.cli import _options
from fts_batch.cli._guards import INPUT, OUTPUT
from fts_batch.cli._help import command, option, under
from fts_batch.cli._stored import stored_names
from fts_batch.cli._streams import ahead, conformed, counted, emit, naming, require_new
from fts_batch.cli._values import as_text
from fts_batch.io import Batch, ReadOptions, Wanted, beir_table, output_format, read_batches

_DOCS_PER_BATCH = 1 << 15
_LABEL_WORDS = 3


def _count_or_share(text: str) -> float:
    return int(text) if str(text).isdigit() else float(text)


@command("index --topics 8 --min-df 2 --report topics.html")
@click.argument("source", metavar="INDEX|MODEL")
@option("--topics", "n_topics", type=click.IntRange(1), default=10, show_default=True, help="How many to find.")
@under("Output")("--words", "n_words", type=click.IntRange(1), default=10, show_default=True, help="For each topic.")
@option("--distinctive", type=click.FloatRange(0, 1), default=0.0, help="Favour words that other topics lack.")
@_options.stopwords("english")
@option("--min-df", type=_count_or_share, metavar="NUMBER", default="1", help="A count, or a share such as 0.01.")
@option("--max-df", type=_count_or_share, metavar="NUMBER", default="1.0", help="A count, or a share such as 0.1.")
@option(
    "--beta",
    type=lambda text: text if text == "auto" else float(text),
    metavar="NUMBER|auto",
    default="1",
    help="Below 1, a softer fit that overfits less.",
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
@under("Output")("--report", type=OUTPUT, metavar="FILE.html", help="Write a page that shows the topics.")
@option("--index", "texts", type=INPUT, metavar="INDEX", help="For a MODEL's report: the index with the stored text.")
@option(
    "--apply", "docs", type=INPUT, metavar="DOCS", help="Write this table's rows with their topics, not the top words."
)
@option("--fields", callback=_options.name_list, help="The text columns of DOCS. By default, the index's.")
@under("Output")("--name", default="topic", show_default=True, help="What the new columns' names start with.")
@under("Output")("--columns", callback=_options.name_list, help="Stored columns to show in the report, not the fields.")
@_options.out
@_options.reading
@_options.running
def topics(
    source: str,
    n_words: int,
    distinctive: float,
    save: str | None,
    overwrite: bool,
    report: str | None,
    columns: list[str] | None,
    texts: str | None,
    docs: str | None,
    fields: list[str] | None,
    name: str,
    out: str | None,
    reading: ReadOptions,
    n_jobs: int | None,
    progress: bool | None,
    **fitting: Any,
) -> None:
    """Find the topics of a saved INDEX, or open a saved MODEL. List their top words, or label new documents."""
    _check_destinations(out, report, save, overwrite)
    _options.refuse([] if report else ["columns", "texts"], "has no effect without --report.")
    _options.refuse([] if save else ["overwrite"], "has no effect without --save.")
    _options.refuse(["n_words"] if docs and not report else [], "has no effect with --apply, but on a --report.")
    if is_saved := kind_of(source) == "PLSA":
        _options.refuse(fitting, f"is for fitting, and {source} is a fitted model. Drop it, or give an index.")
        model, index = fts.PLSA.load(source), fts.Index.load(texts) if texts else None
    else:
        _options.refuse(["texts"], f"is for a saved model, and {source} is none. Drop it.")
        model, index = fts.PLSA(**fitting), fts.Index.load(source)
    model.set_params(n_jobs=n_jobs, progress=progress)
    if columns is not None:
        if index is None:
            raise click.UsageError("--columns names stored columns. Give the index with --index.")
        columns = stored_names(index, columns, "--columns")
    batches = None
    if docs is None:
        _options.refuse(["fields", "name"], "describes the table to label. Name that with --apply.")
    else:
        if is_saved and model.state_.vocabulary is None:
            raise ValueError(f"{source} was fitted on a matrix, so it cannot read text. Fit topics to an index.")
        fitted: Any = model.state_.vocabulary if is_saved else index
        batches = _read(docs, fields or fitted.fields, reading, _new_columns(name, model.n_topics))
    if not is_saved:
        model.fit(index)
    if save:
        model.save(save, overwrite=overwrite)
    if report:
        model.report(report, index, n_words=n_words, distinctive=distinctive, columns=columns)
    if batches is None:
        _list_words(model, model.top_words(n_words, distinctive=distinctive), out)
    else:
        words, batches = model.top_words(_LABEL_WORDS, distinctive=distinctive), counted(batches, "Labelling", progress)
        emit(_labelled(model.set_params(progress=False), words, batches, name), out)


def _check_destinations(out: str | None, report: str | None, save: str | None, overwrite: bool) -> None:
    """All are checked before any work."""
    from fts_batch.topics import report_path

    try:
        output_format(out, is_run=False)
    except ValueError as error:
        raise ValueError(f"{error} For a report, use --report, and for the model's folder, --save.") from None
    if report and report_path(report).suffix.lower() not in (".html", ".htm"):
        raise click.UsageError(f"--report must end in .html; got {report}.")
    if save:
        require_writable(save, "PLSA", overwrite)


def _list_words(model: "fts.PLSA", words: pd.DataFrame, out: str | None) -> None:
    if out is None and sys.stdout.isatty():
        for topic, terms in words.groupby("topic").term:
            click.echo(f"{topic:>3} {model.topic_weights_[topic]:>4.0%}  {' '.join(map(str, terms))}")
    else:
        emit([pa.Table.from_pandas(words)], out)


def _new_columns(name: str, n_topics: int) -> Iterator[str]:
    return itertools.chain([name, f"{name}_label"], (f"{name}_{topic}" for topic in range(n_topics)))


def _read(docs: str, fields: list[str], reading: ReadOptions, new_columns: Iterable[str]) -> Iterator[Batch]:
    """The first batch is read at once, so that no fit is lost to a wrong file or column."""
    wanted = {str(field): Wanted([str(field)], "--fields") for field in fields}
    batches = read_batches(beir_table(docs, "corpus") or docs, wanted, reading, _DOCS_PER_BATCH)
    first = next(batches)
    require_new(first, new_columns, "Call the new ones otherwise with --name.")
    return ahead(itertools.chain([first], batches))


def _labelled(model: Any, words: pd.DataFrame, batches: Iterable[Batch], name: str) -> Iterator[pa.RecordBatch]:
    """Each row with its likeliest topic, that topic's top words, and its mixture."""
    labels = pa.array(words.groupby("topic").term.agg(" ".join).tolist())
    schema, n_unknown = None, 0
    for batch in batches:
        schema = schema or batch.table.schema
        with naming(batch.path):
            frame = batch.frame()
            frame = frame.assign(**{field: as_text(frame[field]) for field in batch.found})
            counts, _ = model.state_.vocabulary._replace(fields=list(batch.found)).read(frame, model.n_jobs)
        mixtures = model.transform(counts) if len(frame) else np.empty((0, len(labels)), model.components_.dtype)
        likeliest = pa.array(mixtures.argmax(axis=1), mask=np.diff(counts.indptr) == 0)
        n_unknown += likeliest.null_count
        columns = [*conformed(batch, schema).columns, likeliest, labels.take(likeliest), *mixtures.T]
        yield pa.record_batch(columns, [*schema.names, *_new_columns(name, len(labels))])
    if n_unknown:
        click.echo(f"{n_unknown:,} rows have no {name}, for they hold none of the model's words.", err=True)
