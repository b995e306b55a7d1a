"""The commands that use judgments or clicks.

``features``, ``train`` and ``rerank`` are for learning to rank. ``tune`` fits a lexical scorer, and ``clicks`` and
``negatives`` prepare training data.
"""

import itertools
import json
import shlex
from typing import Any, NamedTuple

import click
import numpy as np
import pandas as pd
import pyarrow as pa

import fts_batch as fts
from fts_batch._storage import require_writable
from fts_batch._tables import Ids, arrow_series, as_floats, distinct_cells
from fts_batch.cli import _options
from fts_batch.cli._columns import as_index_ids, as_text, as_text_ids, stored_names, stored_types
from fts_batch.cli._options import TABLE_OUTPUT, OptionValues, command, group, option, pick, refuse
from fts_batch.cli._pipeline import (
    Annotation,
    PairReader,
    annotate_rows,
    concat_batches,
    locate_errors,
    read_query_table,
    require_new_columns,
    write_frame,
    write_output,
)
from fts_batch.cli._scorers import (
    RETRIEVERS,
    build_reranker,
    build_scorer,
    feature_options,
    model_options,
    neural_options,
    open_whole_index,
    refresh_option,
    reranker_source,
    scorer_from_options,
)
from fts_batch.evaluation import merge_spacings
from fts_batch.io import (
    QID_NAMES,
    FileBatch,
    WantedColumn,
    beir_table,
    concat_frames,
    find_columns,
    matching_names,
    read_batches,
    read_runs_and_qrels,
)
from fts_batch.scoring import SCORER, source_of

_VALIDATION_MEASURE = "nDCG@10"
_POSITIONS_SHOWN = 10
_ROW_COLUMN = "\0row"  # No column of a user's has this name.

_no_position = option(
    "--no-position",
    section="Click logs",
    is_flag=True,
    help="Take the labels as they are, though a column is named position.",
)
_training_columns = group(
    _options.label_column, _options.click_log, _no_position, _options.pair_columns, _options.qid_column
)


class _TrainingSet(NamedTuple):
    """Labelled rows and no `qrels`, or queries and their `qrels`."""

    rows: pd.DataFrame
    qrels: pd.DataFrame | None
    log_arguments: dict[str, Any]  # The keyword arguments that name the label and describe a click log.


@command("index log.csv --scorers rm3 --feature topics=model --out features.parquet")
@click.argument("index")
@click.argument("pairs")
@_options.out
@_options.pair_columns
@_options.missing
@_options.syntax
@option("--positional", section="Features", is_flag=True, help="Add the features that need an index with --positions.")
@feature_options
@_options.reading
@_options.running
def features(index: str, pairs: str, out: str | None, positional: bool, **options: Any) -> None:
    """Write the rows of PAIRS, of query text and document id, with a column for each ranking feature."""
    reranker = _unfitted_reranker(index, options, positional=positional)
    arguments = pick(reranker.params, "bm25", "scorers", "priors", "columns", "positional")
    arguments |= pick(options, "missing", "syntax")
    arguments["bm25"] = arguments["bm25"].replace(progress=False)  # The command shows a progress bar of its own.
    own_columns = arguments["columns"]
    reader = PairReader(arguments["bm25"].ids, options, own_columns)

    def add_features(batch: FileBatch) -> Annotation:
        result = fts.features(reader.frame(batch), **arguments)
        # The rows' own features are written in their places, as numbers.
        added = {name: pa.array(result[name]) for name in result if name not in own_columns}
        replaced = {name: pa.array(result[name]) for name in result if name in own_columns}
        return Annotation(added=added, replaced=replaced)

    annotate_rows(reader.batches(pairs), add_features, out, clash_remedy="Rename it, for a feature has that name.")
    reader.unknown_ids.report("features")


@command("index queries.csv qrels.csv --scorers auto --folds 5 --out model")
@click.argument("index")
@click.argument("rows")
@click.argument("qrels", required=False)
@option("--out", "-o", section="Output", required=True, help="The folder to save the model in.")
@option("--overwrite", is_flag=True, help="Replace a model that is there.")
@_training_columns
@option(
    "--model", type=click.Choice(["linear", "lambdamart"]), default="linear", show_default=True, help="What is learned."
)
@option("--depth", type=click.IntRange(1), default=50, show_default=True, help="Candidates of a search.")
@option("--retriever", type=click.Choice(RETRIEVERS), help="What finds them, and what the model starts from.")
@option("--title", help="The field for the title rule. By default title, or else the shortest.")
@option(
    "--folds", type=click.IntRange(2), help=f"Also report {_VALIDATION_MEASURE}, cross-validated in this many folds."
)
@_options.seed
@feature_options
@_options.reading
@_options.running
def train(index: str, rows: str, qrels: str | None, out: str, overwrite: bool, **options: Any) -> None:
    """Fit a re-ranker to ROWS of query, document id and label, or to queries and QRELS. Lists what it learned."""
    require_writable(out, SCORER, overwrite)
    reranker = _unfitted_reranker(index, options, **pick(options, "model", "depth", "title"))
    training = _read_training_set(rows, qrels, reranker.ids, options)
    if not options["folds"]:
        refuse(["random_state"], "has no effect without --folds.")
    with locate_errors(rows):
        if options["folds"]:
            _report_cross_validation(reranker, training, options)
        reranker.fit(training.rows, training.qrels, **training.log_arguments).save(out, overwrite=overwrite)
    write_frame(reranker.importances_.reset_index(), None)


def _unfitted_reranker(path: str, options: OptionValues, **params: Any) -> Any:
    """A re-ranker with the features that the options name."""
    index = open_whole_index(path)
    columns = options["columns"] or []
    for name in (options["query"] or "query", options["doc"] or index.reader.ids.name):
        if matching_names(columns, name):
            raise click.UsageError(
                f"Here --columns lists numbers to use as features, and {name!r} is none. "
                "For a file with no header, name its columns in order with --names."
            )
    priors = stored_names(index, options["priors"], "--priors")
    source = reranker_source(options, index.fields, priors=priors, columns=columns, **params)
    return build_reranker(source, index, options)


def _report_cross_validation(reranker: Any, training: _TrainingSet, options: OptionValues) -> None:
    """Compare the cross-validated run with the same rows in the retriever's order."""
    settings = pick(options, "folds", "random_state")
    run = reranker.cross_validate(training.rows, training.qrels, **settings, **training.log_arguments)
    doc = reranker.ids.name
    label = training.log_arguments["label"]
    if label in ("score", "rank"):  # The run has its own columns of these names.
        label = f"previous_{label}"
    run = _run_to_measure(run, training, doc, label)

    retriever = reranker.params["retriever"] or reranker.params["bm25"]
    baseline = run.assign(score=retriever.score(run)).drop(columns="rank", errors="ignore")

    def measure(ranked: pd.DataFrame) -> float:
        return fts.evaluate(ranked, training.qrels, [_VALIDATION_MEASURE], label=label, doc=doc).iloc[0]

    click.echo(
        f"Cross-validated {_VALIDATION_MEASURE}: {measure(run):.4f}, from {measure(baseline):.4f} before learning.",
        err=True,
    )


def _run_to_measure(run: pd.DataFrame, training: _TrainingSet, doc: str, label: str) -> pd.DataFrame:
    """The run with its query texts. If it came from a log, it gets one row and one grade for each pair."""
    from fts_batch.learning import as_grades

    if training.qrels is not None:
        return run.merge(training.rows[["qid", "query"]])
    if training.log_arguments["position"]:  # Raw clicks would reward repeating the ranking that was shown.
        pairs = fts.click_model(training.rows, doc=doc, **training.log_arguments).relevance
        graded = pairs.assign(**{label: as_grades(pairs["relevance"].to_numpy())})
        return graded.merge(run[["query", doc, "score"]].drop_duplicates(["query", doc]))

    keys = [name for name in ("qid", "query", doc) if name in run]
    is_raw_log = run.duplicated(keys).mean() > 0.5
    if is_raw_log:  # As in `tune`, each pair counts once, by its mean label.
        run = run.groupby(keys, as_index=False)[[label, "score"]].mean()
        run[label] = as_grades(run[label].to_numpy())
    return run


@command("index model new.csv --out ranked.csv")
@click.argument("index")
@click.argument("model")
@click.argument("rows")
@_options.out
@_options.pair_columns
@_options.qid_column
@refresh_option
@neural_options
@_options.reading
@_options.progress
def rerank(index: str, model: str, rows: str, out: str | None, **options: Any) -> None:
    """Order ROWS of query and document id by a saved MODEL. Writes them query by query, with score and rank.

    The rows' own score and rank become previous_score and previous_rank. To get such rows from a search, give it
    --keep query.
    """
    if rows.lower().removesuffix(".gz").endswith(".trec"):
        raise click.UsageError(f"{rows} is a TREC run, which has no query text. Write a table, by search --keep query.")
    source = source_of(model, "Reranker")
    params = source.spec["params"]
    # The candidates are given, so the retriever is built only if the model starts from its score.
    if not (params.get("learned") or {}).get("start"):
        params["retriever"] = None
    reranker = build_scorer(source, open_whole_index(index), options)

    reader = PairReader(reranker.ids, options, reranker.params["columns"])
    batches = []
    frames = []
    for batch in reader.batches(rows):
        batches.append(batch)
        frames.append(reader.frame(batch))
    table = concat_batches(batches)
    frame = concat_frames(frames)
    with locate_errors(rows):
        run = reranker.rerank(frame.assign(**{_ROW_COLUMN: np.arange(len(frame))}), keep=True)

    renamed = {name: f"previous_{name}" for name in ("score", "rank") if name in table.column_names}
    require_new_columns(batches[0], renamed.values(), "Rename it.")
    table = table.take(run[_ROW_COLUMN].to_numpy())
    columns = {renamed.get(name, name): table[name] for name in table.column_names}
    columns["score"] = run["score"].to_numpy()
    columns["rank"] = run["rank"].to_numpy()
    write_output([pa.table(columns)], out)


@command("index queries.csv qrels.csv --n-trials 20")
@click.argument("index")
@click.argument("rows")
@click.argument("qrels", required=False)
@option("--measure", "-m", default="nDCG@10", show_default=True, help="What to raise.")
@option("--folds", type=click.IntRange(2), default=5, show_default=True, help="Of the cross-validation.")
@option("--n-trials", type=click.IntRange(1), default=100, show_default=True, help="Settings to try.")
@_options.seed
@option("--out", "-o", section="Output", type=TABLE_OUTPUT, help="A table file for every trial and its score.")
@_training_columns
@model_options
@_options.reading
@_options.running
def tune(index: str, rows: str, qrels: str | None, out: str | None, **options: Any) -> None:
    """Tune a lexical scorer on ROWS of query, document id and label, or on queries and QRELS.

    Prints the best setting as options, or with --scorer, as a spec.
    """
    scorer = scorer_from_options(open_whole_index(index), options)
    training = _read_training_set(rows, qrels, scorer.ids, options)
    settings = pick(options, "measure", "folds", "n_trials", "random_state")
    with locate_errors(rows):
        tuned = fts.tune(scorer, training.rows, training.qrels, **settings, **training.log_arguments)
    if out:
        write_frame(tuned.trials, out)

    as_given = tuned.trials.score.iloc[0]
    click.echo(f"{options['measure']}: {as_given:.4f} as given, {tuned.cv_score:.4f} cross-validated.", err=True)
    if options["scorer"] is not None:
        click.echo(json.dumps(tuned.scorer.spec))
        return
    best = {} if options["model"] == "BM25F" else {"model": options["model"].lower()}
    tried = ("weights", "b", *scorer.weighting.tuned)
    best |= {name: value for name, value in tuned.params.items() if name in tried or options.get(name) is not None}
    click.echo(_as_command_line(best))


def _as_command_line(params: dict[str, Any]) -> str:
    words = []
    for name, value in params.items():
        words.append("--" + name.replace("_", "-"))
        if isinstance(value, dict):
            words.append(",".join(f"{field}={number}" for field, number in value.items()))
        elif value is not True:
            words.append(str(value))
    return shlex.join(words)


@command("clicks.csv --label clicked --out relevance.csv")
@click.argument("rows", metavar="LOG")
@option("--label", section="Columns", default="clicked", show_default=True, help="The column of clicks.")
@_options.click_log
@_options.query_column
@option("--doc", section="Columns", help="The column of document ids.  [default: docno]")
@_options.out
@option("--examination-out", section="Output", type=TABLE_OUTPUT, help="A table file for every position's examination.")
@_options.reading
def clicks(rows: str, out: str | None, examination_out: str | None, **options: Any) -> None:
    """Write the relevance of each query and document in a click LOG, without the bias of their positions."""
    options["position"] = options["position"] or "position"
    doc = options["doc"] or "docno"
    numeric_columns = _log_columns(options)
    wanted = {name: WantedColumn([name], f"--{role}") for role, name in numeric_columns.items()}
    wanted["query"] = WantedColumn([options["query"]] if options["query"] else ["query", *QID_NAMES], "--query")
    wanted[doc] = WantedColumn([doc], "--doc")

    frames = []
    for batch in read_batches(rows, wanted, options["reading"]):
        frame = batch.frame()
        numbers = {name: as_floats(frame[name], batch.path, gaps=False) for name in numeric_columns.values()}
        frames.append(frame.assign(**numbers, query=as_text(frame["query"])))
        query_name = batch.found["query"]
    with locate_errors(rows):
        model = fts.click_model(concat_frames(frames), doc=doc, examination=options["examination"], **numeric_columns)

    shown = (f"{position}: {value:.2f}" for position, value in model.examination.head(_POSITIONS_SHOWN).items())
    click.echo(f"Examination by position: {', '.join(shown)}", err=True)
    if examination_out:
        write_frame(model.examination.reset_index(), examination_out)
    write_frame(model.relevance.rename(columns={"query": query_name}), out)


@command("index queries.csv qrels.csv -n 3 --fetch body --out triples.jsonl")
@click.argument("index")
@click.argument("queries")
@click.argument("qrels")
@option("-n", type=click.IntRange(1), default=5, show_default=True, help="Negatives for each positive.")
@option("--skip", type=click.IntRange(0), default=0, show_default=True, help="Leave out this many of the best.")
@option("--margin", type=float, help="Leave out any above this share of the positive's score.")
@_options.fetch
@option(
    "--within",
    section="Filters",
    callback=_options.parse_names,
    help="Stored columns shared with the query, or the positive.",
)
@_options.out
@_options.pair_columns
@_options.qid_column
@model_options
@neural_options
@_options.reading
@_options.running
def negatives(index: str, queries: str, qrels: str, n: int, out: str | None, **options: Any) -> None:
    """Mine hard negatives for each of QUERIES and each of its positives in QRELS."""
    scorer = scorer_from_options(open_whole_index(index), options)
    fetch = stored_names(scorer.index, options["fetch"], "--fetch")
    within = stored_names(scorer.index, options["within"], "--within")
    query_frame = read_query_table(queries, options, within_types=stored_types(scorer.index, within))
    judgments = _read_judgments(qrels, scorer.ids, options)
    with locate_errors(queries):
        triples = fts.negatives(
            scorer, query_frame, judgments, n, fetch=fetch, within=within, **pick(options, "skip", "margin")
        )
    write_output([pa.Table.from_pandas(triples, preserve_index=False).replace_schema_metadata()], out)


# Reading training data


def _read_training_set(rows: str, qrels: str | None, ids: Ids, options: OptionValues) -> _TrainingSet:
    log_arguments = pick(options, "label", *_options.CLICK_LOG_COLUMNS, "examination")
    if qrels is not None:
        refuse(
            [*log_arguments, "no_position", "columns"], "describes a log. Drop it, or give that one table and no QRELS."
        )
        queries = read_query_table(rows, options)
        return _TrainingSet(rows=queries, qrels=_read_judgments(qrels, ids, options), log_arguments=log_arguments)

    features = options.get("columns") or []

    def reader_of(columns: OptionValues) -> PairReader:
        required = {f"--{role}": name for role, name in _log_columns(columns).items()}
        return PairReader(ids, options, features=features, required=required)

    batches = reader_of(options).batches(rows)
    if options["no_position"]:
        refuse(["position"], "contradicts --no-position. Drop one.")
    elif not options["position"]:  # The rows may come from a pipe, so the first batch has to tell their columns.
        first_batch = next(batches)
        batches = itertools.chain([first_batch], batches)
        unused = [name for name in first_batch.table.schema.names if name not in first_batch.found.values()]
        if matching_names(unused, "position"):
            log_arguments["position"] = "position"
            batches = map(_with_position, batches)
    if not log_arguments["position"]:
        refuse(["impressions", "examination"], "needs --position.")

    reader = reader_of(log_arguments)
    labelled = concat_frames([reader.frame(batch) for batch in batches])
    return _TrainingSet(rows=_with_single_spaces(labelled), qrels=None, log_arguments=log_arguments)


def _with_position(batch: FileBatch) -> FileBatch:
    found = find_columns(batch.table.schema.names, {"position": WantedColumn(["position"], "--position")}, batch.path)
    return batch._replace(found=batch.found | found)


def _with_single_spaces(rows: pd.DataFrame) -> pd.DataFrame:
    """The rows with each query spelled as `click_model` gives it, so that the two can be joined."""
    codes, texts = merge_spacings(*distinct_cells(rows["query"], None))
    if isinstance(texts, pa.LargeListArray):
        return rows
    return rows.assign(query=arrow_series(texts.take(codes), rows["query"]))


def _log_columns(options: OptionValues) -> dict[str, Any]:
    """The columns of numbers that the options name in a log, by their roles: label, position and so on."""
    return {role: options[role] for role in ("label", *_options.CLICK_LOG_COLUMNS) if options[role]}


def _read_judgments(source: str, ids: Ids, options: OptionValues) -> pd.DataFrame:
    """Judgments with text query ids, and with document ids of the index's name and type."""
    file = beir_table(source, "qrels") or source
    _, judgments = read_runs_and_qrels([], file, options["reading"], qid=options["qid"], doc=options["doc"])
    judgments = judgments.assign(qid=as_text_ids(judgments.qid), docno=as_index_ids(judgments.docno, ids))
    return judgments.rename(columns={"docno": ids.name})
