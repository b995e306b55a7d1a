"""``fts-batch index``."""

import warnings
from collections.abc import Callable, Collection, Iterator
from functools import partial
from typing import Any

import click
import pandas as pd

import fts_batch as fts
from fts_batch._kinds import KINDS
from fts_batch._storage import require_writable
from fts_batch._tables import require_no_clash
from fts_batch.cli import _options, _scoring_options
from fts_batch.cli._cluster import build_shards, connect
from fts_batch.cli._help import command, option, under
from fts_batch.cli._scorers import OF_A_MODEL, chosen_scorer, chosen_source
from fts_batch.cli._streams import ahead, counted, naming
from fts_batch.cli._values import as_stored, as_text, inferred_types
from fts_batch.io import (
    MARKDOWN_FIELDS,
    Batch,
    ReadOptions,
    Wanted,
    beir_table,
    files_of,
    has_untyped,
    is_markdown,
    on_disk,
    read_batches,
)
from fts_batch.scoring import RUN_OPTIONS, LexicalScorer, Source, kind_named, known_arguments, nodes_in

_DOCS_PER_BATCH = 1 << 16


@command("docs.csv --fields title,body --stemmer english --store all --out index")
@click.argument("docs")
@option("--fields", help="The text columns, such as title,body. Markdown and BEIR folders have defaults.")
@under("Columns")("--id", "id_column", help="The column of document ids.  [default: docno]")
@option("--store", callback=_options.names_or_all, help="Columns to keep in the index, such as title,url, or all.")
@option(
    "--as-text",
    "codes",
    callback=_options.name_list,
    help="Stored columns whose digits are codes, such as zip,version.",
)
@option("--positions", is_flag=True, help="Keep the order of the words, for phrases and proximity.")
@under("Output")("--out", "-o", required=True, help="The folder to save the index in.")
@option("--overwrite", is_flag=True, help="Replace an index that is there.")
@_options.analyzer
@_scoring_options.model
@_options.reading
@_options.running
@_options.cluster
@under("Running")(
    "--shard-size", type=click.IntRange(1), default=250_000, show_default=True, help="Documents, on Dask."
)
def index(
    docs: str,
    fields: str | None,
    id_column: str | None,
    store: Any,
    codes: list[str] | None,
    positions: bool,
    out: str,
    overwrite: bool,
    reading: ReadOptions,
    n_jobs: int | None,
    progress: bool | None,
    scheduler: str | None,
    workers: int | None,
    shard_size: int,
    **analysis: Any,
) -> None:
    """Index DOCS: a table, a glob of tables, a BEIR folder or a folder of Markdown. It may be larger than memory.

    The postings for the scoring options are stored too, so that score and search with the same ones start at once.
    """
    scoring = {name: analysis.pop(name, None) for name in ("model", "scorer", "refresh", *OF_A_MODEL)}
    analyzer = fts.Analyzer(**analysis)
    _options.refuse([] if scheduler or workers else ["shard_size"], "has no effect without --scheduler or --workers.")
    require_writable(out, "ShardedIndex" if scheduler or workers else "Index", overwrite)
    names = [field.strip() for field in fields.split(",")] if fields else []
    frames, names = documents(docs, names, id_column, store, reading, progress, as_codes=codes or ())
    key, scorers = id_column or "docno", _lexical_makers(chosen_source(scoring, names), n_jobs)
    if _options.typed(scoring):  # A wrong value is refused before the documents are indexed.
        sample = fts.Index.build(
            pd.DataFrame(dict.fromkeys(names, "a"), [0]), names, positions=positions, progress=False
        )
        if scoring["scorer"] is None:
            chosen_scorer(sample, scoring)
        for make in scorers:
            make(sample, boost=None)
    with naming(docs):
        if n_workers := connect(scheduler, workers):
            settings = names, out, key, analyzer, overwrite, n_jobs or 1, store, positions, scorers
            built = build_shards(frames, shard_size, n_workers, *settings)
        else:
            built = fts.Index.build(
                frames,
                names,
                id_column=key,
                analyzer=analyzer,
                store=store,
                positions=positions,
                path=out,
                overwrite=overwrite,
                scorers=scorers,
                n_jobs=n_jobs,
                progress=False,
            )
    click.echo(f"Indexed {len(built):,} documents into {out}.", err=True)


def _lexical_makers(source: Source, n_jobs: int | None) -> list[Callable[..., Any]]:
    """For the lexical scorers of a spec, but for those on a second index."""
    parts = [
        (kind_named(part["kind"]), part.get("params", {})) for part in nodes_in(source.spec) if part["kind"] in KINDS
    ]
    return [
        partial(kind, **known_arguments(kind, params, but=RUN_OPTIONS), n_jobs=n_jobs, progress=False)
        for kind, params in parts
        if issubclass(kind, LexicalScorer) and "index" not in params and not isinstance(params.get("boost"), dict)
    ]


def documents(
    source: str,
    fields: list[str],
    id_column: str | None,
    store: Any,
    options: ReadOptions,
    progress: bool | None,
    known: Collection[str] | None = None,
    as_codes: Collection[str] = (),
) -> tuple[Iterator[pd.DataFrame], list[str]]:
    """Frames of the documents in `source`, and their text columns.

    For an update, `known` lists the stored columns that have their types already. `as_codes` stay text.
    """
    corpus, key, are_options = beir_table(source, "corpus"), id_column or "docno", known is None
    if corpus is None and is_markdown(source):
        pages = fts.io.read_markdown(source, encoding=options.encoding, progress=progress)
        if key != "docno":
            require_no_clash([key], pages.columns, source, "Choose another --id.")
        return iter([pages.rename(columns={"docno": key})]), fields or list(MARKDOWN_FIELDS)
    optional = ["title"] if corpus and not fields else []
    if not (fields := fields or (["title", "text"] if corpus else [])):
        raise click.UsageError("Name the text columns with --fields, such as --fields title,body.")
    wanted = {name: Wanted([name], "--store" * are_options, is_text=False) for name in ([] if store is True else store)}
    wanted |= {field: Wanted([field], "--fields" * are_options, field not in optional) for field in fields}
    if unstored := [name for name in as_codes if store is not True and name not in store]:
        raise click.UsageError(f"--as-text names {unstored[0]!r}, which --store does not. Add it there.")
    wanted |= {name: Wanted([name], "--as-text") for name in as_codes}
    wanted[key] = Wanted([key, "_id"] if key == "docno" else [key], "--id")
    table: Any = corpus or source
    given = [key, *fields, *(known or ()), *as_codes]
    needs_types = (store is True or set(store) - set(given)) and has_untyped(table, options)
    if needs_types and len(files := files_of(table)) == 1 and not files[0].is_file():  # A pipe is read only once.
        table = click.get_current_context().with_resource(on_disk(files[0], options.stdin_format or "csv"))

    def batches() -> Iterator[Batch]:
        found = read_batches(table, wanted, options, _DOCS_PER_BATCH)
        return map(Batch.with_all, found) if store is True else found

    def frames() -> Iterator[pd.DataFrame]:
        with warnings.catch_warnings(action="ignore"):  # The second pass gives them.
            types = inferred_types(batches(), but=given) if needs_types else {}
        for batch in counted(ahead(batches()), "Indexing", progress):
            frame = batch.frame()
            texts = {field: as_text(frame[field]) if field in frame else "" for field in (*fields, *as_codes)}
            typed = {name: as_stored(frame[name], kind) for name, kind in types.items() if name in frame}
            yield frame.assign(**texts, **typed)

    return frames(), fields
