"""``fts-batch tune``."""

import json
import shlex
from typing import Any

import click
import pyarrow as pa

import fts_batch as fts
from fts_batch.cli import _options, _scoring_options
from fts_batch.cli._guards import OUTPUT
from fts_batch.cli._help import command, option, under
from fts_batch.cli._ranking import open_whole, read_training_set
from fts_batch.cli._scorers import chosen_scorer
from fts_batch.cli._streams import emit, naming
from fts_batch.io import output_format


@command("index queries.csv qrels.csv --n-trials 20")
@click.argument("index")
@click.argument("rows")
@click.argument("qrels", required=False)
@option("--measure", "-m", default="nDCG@10", show_default=True, help="What to raise.")
@option("--folds", type=click.IntRange(2), default=5, show_default=True, help="Of the cross-validation.")
@option("--n-trials", type=click.IntRange(1), default=100, show_default=True, help="Settings to try.")
@_options.seed
@under("Output")("--out", "-o", type=OUTPUT, help="A table file for every trial and its score.")
@_options.label
@_options.log
@_options.pair_columns
@_options.qid
@_scoring_options.model
@_options.reading
@_options.running
def tune(index: str, rows: str, qrels: str | None, out: str | None, **options: Any) -> None:
    """Tune a lexical scorer on ROWS of query, document id and label, or on queries and QRELS.

    Prints the best setting as options, or with --scorer, as a spec.
    """
    output_format(out, is_run=False)
    bm25 = chosen_scorer(open_whole(index), options)
    table, judged, described = read_training_set(rows, qrels, bm25.ids, options, [])
    settings = {name: options[name] for name in ("measure", "folds", "n_trials", "random_state")}
    with naming(rows):
        tuned = fts.tune(bm25, table, judged, **settings, **described)
    if out:
        emit([pa.Table.from_pandas(tuned.trials)], out)
    as_given = tuned.trials.score.iloc[0]
    click.echo(f"{options['measure']}: {as_given:.4f} as given, {tuned.cv_score:.4f} cross-validated.", err=True)
    if options["scorer"] is not None:
        click.echo(json.dumps(tuned.scorer.spec))
        return
    tried = ("weights", "b", *bm25.weighting.tuned)
    best = {name: value for name, value in tuned.params.items() if name in tried or options.get(name) is not None}
    best = ({} if options["model"] == "BM25F" else {"model": options["model"].lower()}) | best
    flags = ([f"--{name.replace('_', '-')}", *[_spelled(value)] * (value is not True)] for name, value in best.items())
    click.echo(shlex.join(word for flag in flags for word in flag))


def _spelled(value: Any) -> str:
    return ",".join(f"{field}={size}" for field, size in value.items()) if isinstance(value, dict) else str(value)
