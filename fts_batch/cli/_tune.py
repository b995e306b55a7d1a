"""``fts-batch tune``."""

import shlex
from typing import Any

import click
import pyarrow as pa

import fts_batch as fts
from fts_batch.cli import _options
from fts_batch.cli._ranking import open_whole, read_lessons, scorer_of
from fts_batch.cli._streams import emit, naming
from fts_batch.io import output_format


@click.command()
@click.argument("index")
@click.argument("rows")
@click.argument("qrels", required=False)
@click.option("--measure", "-m", default="nDCG@10", show_default=True)
@click.option("--folds", type=click.IntRange(2), default=5, show_default=True)
@click.option("--n-trials", type=click.IntRange(1), default=100, show_default=True)
@_options.seed
@click.option("--out", "-o", help="A table file for every trial and its score.")
@_options.label
@_options.pair_columns
@_options.qid
@_options.bm25f
@_options.reading
@_options.running
def tune(index: str, rows: str, qrels: str | None, out: str | None, **options: Any) -> None:
    """Tune BM25F on ROWS of query, document id and label, or on queries and QRELS. Prints the best options."""
    output_format(out, is_run=False)
    bm25 = scorer_of(open_whole(index), options)
    table, judged = read_lessons(rows, qrels, bm25.ids, options, [])
    settings = {name: options[name] for name in ("label", "measure", "folds", "n_trials", "random_state")}
    with naming(rows):
        tuned = fts.tune(bm25, table, judged, **settings)
    if out:
        emit([pa.Table.from_pandas(tuned.trials)], out)
    as_given = tuned.trials.score.iloc[0]
    click.echo(f"{options['measure']}: {as_given:.4f} as given, {tuned.cv_score:.4f} cross-validated.", err=True)
    names = [
        "weights",
        "b",
        "k1",
        *(name for name in ("variant", "delta", "piece_weight") if options[name] is not None),
    ]
    click.echo(" ".join(f"--{name.replace('_', '-')} {shlex.quote(_spelled(tuned.params[name]))}" for name in names))


def _spelled(value: Any) -> str:
    return ",".join(f"{field}={own}" for field, own in value.items()) if isinstance(value, dict) else str(value)
