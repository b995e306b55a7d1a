"""``fts-batch train`` and ``rerank``."""

from typing import Any

import click
import numpy as np
import pandas as pd
import pyarrow as pa

import fts_batch as fts
from fts_batch._storage import require_writable
from fts_batch.cli import _options, _scoring_options
from fts_batch.cli._help import command, option, under
from fts_batch.cli._ranking import chosen_reranker, open_whole, read_pairs, read_training_set
from fts_batch.cli._scorers import RETRIEVERS, made
from fts_batch.cli._streams import emit, naming, require_new, whole
from fts_batch.io import output_format, stacked
from fts_batch.learning import as_grades
from fts_batch.scoring import SCORER, source_of

_MEASURE = "nDCG@10"
_PLACE = "\0place"  # No column of a user's has this name.


@command("index queries.csv qrels.csv --scorers auto --folds 5 --out model")
@click.argument("index")
@click.argument("rows")
@click.argument("qrels", required=False)
@under("Output")("--out", "-o", required=True, help="The folder to save the model in.")
@option("--overwrite", is_flag=True, help="Replace a model that is there.")
@_options.label
@_options.log
@_options.pair_columns
@_options.qid
@option(
    "--model", type=click.Choice(["linear", "lambdamart"]), default="linear", show_default=True, help="What is learned."
)
@option("--depth", type=click.IntRange(1), default=50, show_default=True, help="Candidates of a search.")
@option("--retriever", type=click.Choice(RETRIEVERS), help="What finds them, and what the model starts from.")
@option("--title", help="The field for the title rule. By default title, or else the shortest.")
@option("--folds", type=click.IntRange(2), help=f"Also report {_MEASURE}, cross-validated in this many folds.")
@_options.seed
@_scoring_options.features
@_options.running
def train(
    index: str, rows: str, qrels: str | None, out: str, overwrite: bool, folds: int | None, **options: Any
) -> None:
    """Fit a re-ranker to ROWS of query, document id and label, or to queries and QRELS. Lists what it learned."""
    require_writable(out, SCORER, overwrite)
    reranker = chosen_reranker(index, options, **{name: options[name] for name in ("model", "depth", "title")})
    table, judged, described = read_training_set(rows, qrels, reranker.ids, options, options["columns"] or [])
    _options.refuse([] if folds else ["random_state"], "has no effect without --folds.")
    with naming(rows):
        if folds:
            run = reranker.cross_validate(table, judged, folds=folds, random_state=options["random_state"], **described)
            learned, first = _measures(reranker, run, table, judged, described)
            click.echo(f"Cross-validated {_MEASURE}: {learned:.4f}, from {first:.4f} before learning.", err=True)
        reranker.fit(table, judged, **described).save(out, overwrite=overwrite)
    emit([pa.Table.from_pandas(reranker.importances_.reset_index())], None)


def _measures(
    reranker: Any, run: pd.DataFrame, table: pd.DataFrame, judged: Any, described: dict[str, Any]
) -> list[float]:
    """Of a run, and of its rows by the retriever's score. Raw clicks would reward repeating the old ranking."""
    doc, label, params = reranker.ids.name, described["label"], reranker.params
    if label in ("score", "rank"):
        label = f"previous_{label}"
    if judged is not None:
        run = run.merge(table[["qid", "query"]])
    elif described["position"]:
        pairs = fts.click_model(table, doc=doc, **described).relevance
        run = pairs.assign(**{label: as_grades(pairs["relevance"].to_numpy())}).merge(
            run[["query", doc, "score"]].drop_duplicates(["query", doc])
        )
    else:
        keys = [name for name in ("qid", "query", doc) if name in run]
        if run.duplicated(keys).mean() > 0.5:  # As in `tune`, each pair of a log counts once.
            run = run.groupby(keys, as_index=False)[[label, "score"]].mean()
            run[label] = as_grades(run[label].to_numpy())
    before = run.assign(score=(params["retriever"] or params["bm25"]).score(run)).drop(columns="rank", errors="ignore")
    return [fts.evaluate(ranked, judged, [_MEASURE], label=label, doc=doc).iloc[0] for ranked in (run, before)]


@command("index model new.csv --out ranked.csv")
@click.argument("index")
@click.argument("model")
@click.argument("rows")
@_options.out
@_options.pair_columns
@_options.qid
@_scoring_options.refresh
@_scoring_options.neural
@_options.reading
@_options.progress
def rerank(index: str, model: str, rows: str, out: str | None, **options: Any) -> None:
    """Order ROWS of query and document id by a saved MODEL. Writes them query by query, with score and rank.

    The rows' own score and rank become previous_score and previous_rank. To get such rows from a search, give it
    --keep query.
    """
    output_format(out, is_run=False)
    if rows.lower().removesuffix(".gz").endswith(".trec"):
        raise click.UsageError(f"{rows} is a TREC run, which has no query text. Write a table, by search --keep query.")
    source = source_of(model, "Reranker")
    if not (source.spec["params"].get("learned") or {}).get("start"):
        source.spec["params"]["retriever"] = None  # The rows are given.
    reranker = made(source, open_whole(index), options)
    batches, frames = zip(*read_pairs(rows, reranker.ids, options, reranker.params["columns"]), strict=True)
    table, frame = whole(batches), stacked(frames)
    with naming(rows):
        run = reranker.rerank(frame.assign(**{_PLACE: np.arange(len(frame))}), keep=True)
    previous = {name: f"previous_{name}" for name in ("score", "rank") if name in table.column_names}
    require_new(batches[0], previous.values(), "Rename it.")
    table = table.take(run[_PLACE].to_numpy())
    columns = {previous.get(name, name): table[name] for name in table.column_names}
    emit([pa.table(columns | {name: run[name].to_numpy() for name in ("score", "rank")})], out)
