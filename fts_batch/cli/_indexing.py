"""The commands that make and maintain a saved index: ``index``, ``update``, ``info`` and ``passages``."""

import contextlib
import warnings
from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator
from functools import partial
from typing import Any

import click
import numpy as np
import pandas as pd
import pyarrow as pa

import fts_batch as fts
from fts_batch._kinds import KINDS
from fts_batch._runtime import short_repr, warn
from fts_batch._storage import kind_of, path_of, require_writable, saved_bytes
from fts_batch._tables import (
    ColumnError,
    Ids,
    cell_types,
    column,
    concat_ids,
    require_no_clash,
    row_label,
    strip_cells,
    to_arrow,
)
from fts_batch.cli import _options
from fts_batch.cli._cluster import connect_to_cluster, uses_cluster
from fts_batch.cli._columns import as_comparable, as_index_ids, as_text, infer_types, parse_as, stored_types
from fts_batch.cli._options import INPUT, OptionValues, command, given_options, option, pick, refuse
from fts_batch.cli._pipeline import (
    Annotation,
    annotate_rows,
    locate_errors,
    prefetch_with_progress,
    read_input,
)
from fts_batch.cli._scorers import MODEL_OPTIONS, model_options, open_index, scorer_from_options, scorer_source
from fts_batch.index import ScorerFactory, postings_labels, update_saved
from fts_batch.io import (
    MARKDOWN_FIELDS,
    FileBatch,
    WantedColumn,
    beir_table,
    concat_frames,
    has_untyped_columns,
    is_markdown,
    on_disk,
    read_batches,
    read_markdown,
    table_files,
)
from fts_batch.scoring import RUN_OPTIONS, LexicalScorer, Source, kind_named, known_arguments, node, nodes_in

_DOCS_PER_BATCH = 1 << 16
# Most text columns show in their first rows that they hold no numbers, which saves parsing the rest.
_TYPE_SAMPLE_ROWS = 1000

_id_option = option("--id", "id_column", section="Columns", help="The column of document ids.  [default: docno]")


@command("docs.csv --fields title,body --stemmer english --store all --out index")
@click.argument("docs")
@option(
    "--fields",
    callback=_options.parse_names,
    help="The text columns, such as title,body. Markdown and BEIR folders have defaults.",
)
@_id_option
@option(
    "--store", callback=_options.parse_names_or_all, help="Columns to keep in the index, such as title,url, or all."
)
@option(
    "--as-text",
    "text_columns",
    callback=_options.parse_names,
    help="Stored columns whose digits are codes, such as zip,version.",
)
@option("--positions", is_flag=True, help="Keep the order of the words, for phrases and proximity.")
@option("--out", "-o", section="Output", required=True, help="The folder to save the index in.")
@option("--overwrite", is_flag=True, help="Replace an index that is there.")
@_options.analyzer
@model_options
@_options.reading
@_options.running
@_options.cluster
@option(
    "--shard-size",
    section="Running",
    type=click.IntRange(1),
    default=250_000,
    show_default=True,
    help="Documents, on Dask.",
)
def index(docs: str, fields: list[str] | None, id_column: str | None, out: str, **options: Any) -> None:
    """Index DOCS: a table, a glob of tables, a BEIR folder or a folder of Markdown. It may be larger than memory.

    The postings for the scoring options are stored too, so that score and search with the same ones start at once.
    """
    analyzer = fts.Analyzer(**{name: options[name] for name in _options.ANALYZER_OPTIONS if name in options})
    if not uses_cluster(options):
        refuse(["shard_size"], "has no effect without --scheduler or --workers.")
    require_writable(out, "ShardedIndex" if uses_cluster(options) else "Index", options["overwrite"])
    id_column = id_column or "docno"
    frames, fields = _read_documents(
        docs, fields or [], id_column, options["store"], options, text_columns=options["text_columns"] or ()
    )

    settings = {
        "fields": fields,
        "id_column": id_column,
        "analyzer": analyzer,
        "scorers": _scorers_to_store(fields, options),
        "path": out,
        **pick(options, "store", "positions", "overwrite"),
    }
    with locate_errors(docs):
        if uses_cluster(options):
            n_workers = connect_to_cluster(options)
            built = _build_shards(frames, options["shard_size"], n_workers, n_jobs=options["n_jobs"] or 1, **settings)
        else:
            built = fts.Index.build(frames, n_jobs=options["n_jobs"], progress=False, **settings)
    click.echo(f"Indexed {len(built):,} documents into {out}.", err=True)


def _scorers_to_store(fields: list[str], options: OptionValues) -> list[Callable[..., Any]]:
    """The scorers whose postings the index will hold. They are tried on one document, so that a bad value fails now."""
    scoring = {name: options.get(name) for name in ("model", "scorer", "refresh", *MODEL_OPTIONS)}
    makers = _lexical_scorer_makers(scorer_source(scoring, fields), options["n_jobs"])
    if given_options(scoring):
        document = pd.DataFrame(dict.fromkeys(fields, "a"), index=[0])
        sample = fts.Index.build(document, fields, positions=options["positions"], progress=False)
        if scoring["scorer"] is None:
            scorer_from_options(sample, scoring)
        for make in makers:
            make(sample, boost=None)
    return makers


def _lexical_scorer_makers(source: Source, n_jobs: int | None) -> list[Callable[..., Any]]:
    """A maker for each lexical scorer in a spec, except those on a second index or with a table of boosts."""
    makers: list[Callable[..., Any]] = []
    for part in nodes_in(source.spec):
        if part["kind"] not in KINDS:
            continue
        scorer_class = kind_named(part["kind"])
        params = part.get("params", {})
        needs_other_data = "index" in params or isinstance(params.get("boost"), dict)
        if issubclass(scorer_class, LexicalScorer) and not needs_other_data:
            arguments = known_arguments(scorer_class, params, but=RUN_OPTIONS)
            makers.append(partial(scorer_class, **arguments, n_jobs=n_jobs, progress=False))
    return makers


def _build_shards(frames: Iterable[pd.DataFrame], shard_size: int, n_workers: int, **settings: Any) -> Any:
    """Only about one shard for each worker is in flight, which bounds the memory. `settings` go to `build_sharded`."""
    from fts_batch.distributed import ShardSummary, ShardWriter, build_sharded, current_client, merge_summaries

    def write_all(write_shard: ShardWriter) -> ShardSummary:
        pending = deque[Any]()
        summaries = []
        for frame in _frames_of_size(frames, shard_size):
            pending.append(current_client().submit(write_shard, frame, pure=False))
            if len(pending) > n_workers:
                summaries.append(pending.popleft().result())
        summaries += [future.result() for future in pending]
        return merge_summaries(summaries)

    return build_sharded(write_all, **settings)


def _frames_of_size(frames: Iterable[pd.DataFrame], n_rows: int) -> Iterator[pd.DataFrame]:
    """The same rows in frames of `n_rows`. The last frame has the rest."""
    rest = None
    for frame in frames:
        rest = frame if rest is None or rest.empty else concat_frames([rest, frame])
        while len(rest) > n_rows:
            yield rest.iloc[:n_rows].copy()
            rest = rest.iloc[n_rows:]
    yield rest


def _read_documents(
    source: str,
    fields: list[str],
    id_column: str,
    store: Any,
    options: OptionValues,
    *,
    text_columns: Collection[str] = (),
    typed_by_index: Collection[str] | None = None,
) -> tuple[Iterator[pd.DataFrame], list[str]]:
    """Frames of the documents in `source`, and their fields, for which Markdown and BEIR folders have defaults.

    The types of stored columns are inferred in a first pass, except for `text_columns`, which stay text. An update
    passes `typed_by_index`: the stored columns whose types the index has already.
    """
    reading = options["reading"]
    beir_corpus = beir_table(source, "corpus")
    if beir_corpus is None and is_markdown(source):
        pages = read_markdown(source, encoding=reading.encoding, progress=options["progress"])
        if id_column != "docno":
            require_no_clash([id_column], pages.columns, source, "Choose another --id.")
        return iter([pages.rename(columns={"docno": id_column})]), fields or list(MARKDOWN_FIELDS)

    optional_fields = []
    if not fields:
        if beir_corpus is None:
            raise click.UsageError("Name the text columns with --fields, such as --fields title,body.")
        fields = ["title", "text"]
        optional_fields = ["title"]
    stores_all = store is True
    named_stored = [] if stores_all else store
    for name in text_columns:
        if not stores_all and name not in named_stored:
            raise click.UsageError(f"--as-text names {name!r}, which --store does not. Add it there.")

    # In an update the index names the columns, so errors must not point to these options.
    store_flag, fields_flag = ("--store", "--fields") if typed_by_index is None else ("", "")
    wanted = {name: WantedColumn([name], store_flag, is_text=False) for name in named_stored}
    wanted |= {field: WantedColumn([field], fields_flag, required=field not in optional_fields) for field in fields}
    wanted |= {name: WantedColumn([name], "--as-text") for name in text_columns}
    wanted[id_column] = _wanted_id(id_column)

    table: Any = beir_corpus or source
    not_inferred = {id_column, *fields, *text_columns, *(typed_by_index or ())}
    infers_types = (stores_all or not not_inferred.issuperset(named_stored)) and has_untyped_columns(table, reading)
    if infers_types:
        files = table_files(table)
        if len(files) == 1 and not files[0].is_file():  # A pipe could not be read twice.
            table = click.get_current_context().with_resource(on_disk(files[0], reading.stdin_format or "csv"))

    def read_pass() -> Iterator[FileBatch]:
        batches = read_batches(table, wanted, reading, _DOCS_PER_BATCH)
        return map(FileBatch.with_all_columns, batches) if stores_all else batches

    def frames() -> Iterator[pd.DataFrame]:
        with warnings.catch_warnings(action="ignore"):  # The second pass gives the same warnings.
            types = infer_types(read_pass(), excluded=not_inferred) if infers_types else {}
        for batch in prefetch_with_progress(read_pass(), "Indexing", options["progress"]):
            frame = batch.frame()
            texts = {name: as_text(frame[name]) if name in frame else "" for name in (*fields, *text_columns)}
            parsed = {name: parse_as(frame[name], arrow_type) for name, arrow_type in types.items() if name in frame}
            yield frame.assign(**texts, **parsed)

    return frames(), fields


def _wanted_id(id_column: str) -> WantedColumn:
    """BEIR's ``_id`` stands in for the default name."""
    return WantedColumn(["docno", "_id"] if id_column == "docno" else [id_column], "--id")


@command("index --add changed.csv --replace --drop withdrawn.csv")
@click.argument("index")
@option(
    "--add", "docs", type=INPUT, metavar="FILE", multiple=True, help="Documents, with the id, text and stored columns."
)
@option("--replace", is_flag=True, help="Let an added document replace the one that has its id.")
@option(
    "--drop",
    "rows",
    type=INPUT,
    metavar="FILE",
    multiple=True,
    help="A table whose id column lists the documents to take out.",
)
@option("--synonyms", type=INPUT, metavar="FILE", help="Rules in Solr's format, in place of the index's own.")
@option("--out", "-o", section="Output", help="A folder for the updated index. INDEX is then left as it is.")
@option("--overwrite", section="Output", is_flag=True, help="Replace an index that is in that folder.")
@option("--missing-ok", is_flag=True, help="Pass over the ids to drop that are not in the index.")
@option(
    "--id", "id_column", section="Columns", help="The files' column of document ids. By default, named as in the index."
)
@_options.reading
@_options.running
def update(index: str, docs: tuple[str, ...], rows: tuple[str, ...], **options: Any) -> None:
    """Add documents to a saved INDEX, drop some or change its synonyms, and store its scorers' postings again.

    --add and --drop can be repeated, but no id may be in both. With no option, an older index gets the newest format.
    With only --out and --overwrite, INDEX takes the place of another in one step.
    """
    out = options["out"]
    if not out:
        refuse(["overwrite"], "has no effect without --out.")
    elif path_of(index).resolve() in (target := path_of(out).resolve(), *target.parents):
        raise click.UsageError(f"--out would change {index}. Choose another folder, or drop --out to update it.")
    if not docs:
        refuse(["replace"], "has no effect without --add.")
    if not rows:
        refuse(["missing_ok"], "has no effect without --drop.")
    if not (docs or rows):
        refuse(["id_column"], "has no effect without --add or --drop.")
    if kind_of(index) == "ShardedIndex":
        raise click.UsageError(f"{index} is in shards, which cannot be updated. Index all the documents again.")
    n_read = 0
    n_dropped = 0

    def read_all_added(old: fts.Index, id_column: str) -> Iterator[pd.DataFrame]:
        nonlocal n_read
        for source in docs:
            for frame in _read_added(source, id_column, old, options):
                n_read += len(frame)
                yield frame

    def changes(old: fts.Index) -> tuple[Any, pd.Series | None, list[ScorerFactory]]:
        nonlocal n_dropped
        ids = old.reader.ids
        id_column = options["id_column"] or str(ids.name)
        dropped = None
        if rows:
            dropped = concat_ids([_read_dropped(source, id_column, ids, options) for source in rows])
            n_dropped = dropped.nunique()
        added = read_all_added(old, id_column) if docs else None
        return added, dropped, _scorers_to_store_again(old, options["n_jobs"])

    with locate_errors(" or ".join(docs or rows) or index):
        n_before, new = update_saved(
            index, changes, **pick(options, "replace", "n_jobs", "synonyms", "out", "overwrite")
        )

    n_added = len(new) - n_before + n_dropped
    first_read = len(new) - n_read  # The documents that were read come last.
    n_words = np.sum([new.lengths(field)[first_read:] for field in new.fields], axis=0)
    click.echo(
        f"{index} had {n_before:,} documents, and {out or 'now'} has {len(new):,}: {n_added:,} added, "
        f"{n_read - n_added:,} replaced and {n_dropped:,} dropped, with {(n_words == 0).sum():,} left empty.",
        err=True,
    )


def _read_dropped(source: str, id_column: str, ids: Ids, options: OptionValues) -> pd.Series:
    with locate_errors(source):
        batches = read_batches(source, {id_column: _wanted_id(id_column)}, options["reading"])
        frame = concat_frames([batch.frame() for batch in batches])
        dropped = _checked_ids(frame[id_column], ids)
        if options["missing_ok"]:
            dropped = dropped[ids.find(dropped) >= 0]
        ids.require(dropped, "Leave it out, or pass --missing-ok.")
    return dropped


def _read_added(source: str, id_column: str, old: fts.Index, options: OptionValues) -> Iterator[pd.DataFrame]:
    """Frames of documents whose ids and stored columns have the types that the index has."""
    ids = old.reader.ids
    stored = {name: old.reader.stored.array(name) for name in old.stored if name not in old.fields}
    stored = {name: array for name, array in stored.items() if array.null_count < len(array)}
    implied_types = _implied_types(stored) if old.reader.contents.has_untyped_columns else {}

    frames, _ = _read_documents(source, old.fields, id_column, old.stored, options, typed_by_index=stored)
    for frame in frames:
        with locate_errors(source):
            for name, arrow_type in implied_types.items():
                parse_as(column(frame, name, source, None), arrow_type)  # This only checks the cells. They stay text.
            typed = {
                name: _as_stored_type(column(frame, name, source, None), array.type, source)
                for name, array in stored.items()
            }
            doc_ids = _checked_ids(frame[id_column], ids).rename(ids.name)
        frame = frame.assign(**typed).rename_axis(None)
        frame[ids.name] = doc_ids
        yield frame


def _implied_types(stored: dict[str, pa.Array]) -> dict[str, pa.DataType]:
    """Filters read a text column as numbers or dates if all its cells are such, so new cells must be too."""
    implied = {}
    for name, array in stored.items():
        may_be_parsed = array.type == pa.large_string() and cell_types(array[:_TYPE_SAMPLE_ROWS])
        if may_be_parsed and len(strip_cells(array).drop_null()):
            types = cell_types(array)
            if types:
                implied[name] = types[0]
    return implied


def _as_stored_type(values: pd.Series, arrow_type: pa.DataType, source: str) -> pd.Series:
    is_number = pa.types.is_integer(arrow_type) or pa.types.is_floating(arrow_type) or pa.types.is_decimal(arrow_type)
    if is_number or pa.types.is_date(arrow_type) or pa.types.is_timestamp(arrow_type):
        return parse_as(values, arrow_type)
    return as_comparable(values, arrow_type, source)


def _checked_ids(values: pd.Series, ids: Ids) -> pd.Series:
    """`as_index_ids`, but an id that cannot be converted is an error. An empty index takes ids of any type."""
    converted = as_index_ids(values, ids) if len(ids) else values
    is_lost = (converted.isna() & values.notna()).to_numpy()
    if is_lost.any():
        row = int(is_lost.argmax())
        raise ColumnError(
            f"Column {values.name!r} has the id {short_repr(values.iloc[row])} in {row_label(values, row)}, but the "
            "index's ids are integers. Correct it, or index all the documents again with text ids."
        )
    return converted


def _scorers_to_store_again(old: Any, n_jobs: int | None) -> list[ScorerFactory]:
    """The scorers whose postings the index holds, as far as they can be built from their labels."""
    makers: list[ScorerFactory] = []
    for label in postings_labels(old.reader.contents.saved):
        kind = label["kind"]
        params = label["params"]
        is_boosted = bool(label["boost_digest"])
        if kind in KINDS and is_boosted and "boost" not in params:
            params = params | _find_boost_column(old, label)
        if kind in KINDS and is_boosted == ("boost" in params):
            makers.append(partial(fts.load_scorer, node(kind, **params), n_jobs=n_jobs, progress=False))
        else:
            scorer = f"the boosted {kind}" if is_boosted else kind
            warn(
                f"The postings of {scorer} {params} are not stored again, since its boost or its class came from "
                "Python. Pass it to Index.save(scorers=...) there."
            )
    return makers


def _find_boost_column(old: fts.Index, label: dict[str, Any]) -> dict[str, str]:
    """A boost that Python gave as numbers may equal a stored column. If so, this is the parameter that names it."""
    for name in set(old.stored) - set(old.fields):
        with contextlib.suppress(ValueError, TypeError):  # The column's values cannot be boosts.
            scorer = fts.load_scorer(node(label["kind"], **label["params"], boost=name), old)
            if scorer.postings_label["boost_digest"] == label["boost_digest"]:
                return {"boost": name}
    return {}


@command("index")
@click.argument("index")
def info(index: str) -> None:
    """Check a saved INDEX and describe it."""
    opened = open_index(index, check=True)
    stats = opened.stats
    ids = opened.reader.ids.labels
    facts = {"documents": f"{stats.n_docs:,}", "terms": f"{len(stats.doc_freq):,}"}
    for field, length in stats.avg_length.items():
        facts[f"field {field}"] = f"{length:,.1f} words on average"
    facts["ids"] = f"{ids.name} ({ids.dtype})"
    facts["analyzer"] = f"{opened.analyzer!r:.300}"
    facts["positions"] = "yes" if opened.has_positions else "no"
    for name, arrow_type in stored_types(opened, opened.stored).items():
        facts[f"stored {name}"] = "text" if arrow_type == pa.large_string() else str(arrow_type)

    is_whole = isinstance(opened, fts.Index)
    labels = postings_labels(opened.reader.contents.saved) if is_whole else opened.reader.check()
    for number, label in enumerate(labels, 1):
        facts[f"scorer {number}"] = _describe_scorer(label)
    if not is_whole:
        facts["shards"] = f"{opened.n_shards:,}"
    facts["size"] = f"{saved_bytes(index) / 1e6:,.1f} MB"

    width = max(map(len, facts))
    for name, fact in facts.items():
        click.echo(f"{name:<{width}}  {fact}")


def _describe_scorer(label: dict[str, Any]) -> str:
    params = {name: value for name, value in label["params"].items() if name not in ("dtype", "boost")}
    description = f"{label['kind']} {params}"
    if label["boost_digest"]:
        description += ", boosted"
    if label.get("is_outdated"):
        description += "; stored in an older layout, which `fts-batch update` renews"
    return description


@command("docs.csv --field body --words 150 --out passages.parquet")
@click.argument("docs")
@option("--field", required=True, help="The column of text to cut.")
@_id_option
@option("--words", type=click.IntRange(1), default=150, show_default=True, help="In a passage.")
@option("--overlap", type=click.IntRange(0), default=30, show_default=True, help="Words that the next repeats.")
@_options.out
@_options.reading
@_options.progress
def passages(docs: str, field: str, id_column: str | None, out: str | None, **options: Any) -> None:
    """Cut DOCS, a table or a BEIR folder, into passages to index. Search them with --best-passage."""

    def cut_batch(batch: FileBatch) -> Annotation:
        if batch.found["text"] == batch.found["id"]:
            raise ColumnError(f"Column {field!r} cannot be both the text and the ids. Name another with --id.")
        frame = batch.frame()
        frame = frame.assign(text=as_text(frame.text), row=range(len(frame)))
        cut = fts.passages(frame, "text", id_column="id", **pick(options, "words", "overlap"))
        replaced = {key: to_arrow(cut[key], pa.large_string()) for key in ("text", "id")}
        return Annotation(added={}, replaced=replaced, source_rows=cut.row.to_numpy())

    wanted = {
        "text": WantedColumn([field], "--field"),
        "id": WantedColumn([id_column] if id_column else ["docno", "_id"], "--id"),
    }
    source = beir_table(docs, "corpus") or docs
    batches = read_input(source, wanted, options["reading"], "Cutting", options["progress"])
    annotate_rows(_with_unique_ids(batches, docs), cut_batch, out)


def _with_unique_ids(batches: Iterable[FileBatch], source: str) -> Iterator[FileBatch]:
    """Check the ids of each batch, and at the end those of all, since an id may be repeated across batches."""
    name = None
    id_frames = []
    for batch in batches:
        name = name or batch.found["id"]
        id_frame = batch._replace(found={name: batch.found["id"]}).frame()
        with locate_errors(batch.path):
            Ids(id_frame[name])
        id_frames.append(id_frame)
        yield batch
    with locate_errors(source):
        Ids(concat_frames(id_frames)[name])
