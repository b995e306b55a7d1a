"""``fts-batch train`` and ``rerank``."""

from typing import Any

import click
import numpy as np
import pandas as pd
import pyarrow as pa

import fts_batch as fts
from fts_batch._storage import require_writable
from fts_batch.cli import _options, _scoring_options
from fts_batch.cli._help import command, under
from fts_batch.cli._ranking import chosen_reranker, open_whole, read_lessons, read_pairs
from fts_batch.cli._scorers import RETRIEVERS, made
from fts_batch.cli._streams import emit, naming, whole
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
@click.option("--overwrite", is_flag=True, help="Replace a model that is there.")
@_options.label
@_options.log
@_options.pair_columns
@_options.qid
@click.option(
    "--model", type=click.Choice(["linear", "lambdamart"]), default="linear", show_default=True, help="What is learned."
)
@click.option("--depth", type=click.IntRange(1), default=50, show_default=True, help="Candidates of a search.")
@click.option("--retriever", type=click.Choice(RETRIEVERS), help="What finds them, and what the model starts from.")
@click.option("--title", help="The field for the title rule. By default title, or else the shortest.")
@click.option("--folds", type=click.IntRange(2), help=f"Also report {_MEASURE}, cross-validated in this many folds.")
@_options.seed
@_scoring_options.features
@_options.running
def train(
    index: str, rows: str, qrels: str | None, out: str, overwrite: bool, folds: int | None, **options: Any
) -> None:
    """Fit a re-ranker to ROWS of query, document id and label, or to queries and QRELS. Lists what it learned."""
    require_writable(out, SCORER, overwrite)
    reranker = chosen_reranker(index, options, **{name: options[name] for name in ("model", "depth", "title")})
    table, judged, described = read_lessons(rows, qrels, reranker.ids, options, options["columns"] or [])
    with naming(rows):
        if folds:
            run = reranker.cross_validate(table, judged, folds=folds, random_state=options["random_state"], **described)
            truth, label = judged, options["label"]
            if options["position"]:
                truth, label = _graded(table, reranker.ids.name, described), "label"
                run = run.drop_duplicates(["query", reranker.ids.name]).assign(qid=run["query"]).drop(columns="rank")
            measured = fts.evaluate(run, truth, [_MEASURE], label=label, doc=reranker.ids.name).iloc[0]
            click.echo(f"Cross-validated {_MEASURE}: {measured:.4f}", err=True)
        reranker.fit(table, judged, **described).save(out, overwrite=overwrite)
    emit([pa.Table.from_pandas(reranker.importances_.reset_index())], None)


def _graded(log: pd.DataFrame, doc: str, described: dict[str, Any]) -> pd.DataFrame:
    """Judgments by query text. Raw clicks would reward a model for repeating the old ranking."""
    pairs = fts.click_model(log, doc=doc, **described).relevance
    return pd.DataFrame({"qid": pairs["query"], doc: pairs[doc], "label": as_grades(pairs["relevance"].to_numpy())})


@command("index model new.csv --out ranked.csv")
@click.argument("index")
@click.argument("model")
@click.argument("rows")
@_options.out
@_options.pair_columns
@_options.qid
@_scoring_options.neural
@_options.reading
@_options.progress
def rerank(index: str, model: str, rows: str, out: str | None, **options: Any) -> None:
    """Order ROWS of query and document id by a saved MODEL. Writes them query by query, with score and rank."""
    output_format(out, is_run=False)
    if rows.lower().removesuffix(".gz").endswith(".trec"):
        raise click.UsageError(f"{rows} is a TREC run, which has no query text. Write a table, by search --keep query.")
    source = source_of(model, "Reranker")
    if not (source.spec["params"].get("learned") or {}).get("start"):
        source.spec["params"]["retriever"] = None  # The rows are given.
    reranker = made(source, open_whole(index), options | {"refresh": True})
    batches, frames = zip(*read_pairs(rows, reranker.ids, options, reranker.params["columns"]), strict=True)
    table, frame = whole(batches), stacked(frames)
    with naming(rows):
        run = reranker.rerank(frame.assign(**{_PLACE: np.arange(len(frame))}), keep=True)
    columns = dict(zip(table.column_names, table.take(run[_PLACE].to_numpy()).columns, strict=True))
    emit([pa.table(columns | {name: run[name].to_numpy() for name in ("score", "rank")})], out)
