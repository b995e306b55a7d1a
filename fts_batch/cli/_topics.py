"""``fts-batch topics``."""

import sys
from typing import Any

import click
import pyarrow as pa

import fts_batch as fts
from fts_batch._storage import require_writable
from fts_batch.cli import _options
from fts_batch.cli._streams import emit
from fts_batch.io import output_format


def _count_or_share(text: str) -> float:
    return int(text) if str(text).isdigit() else float(text)


@click.command()
@click.argument("index")
@click.option("--topics", "n_topics", type=click.IntRange(1), default=10, show_default=True)
@click.option("--words", "n_words", type=click.IntRange(1), default=10, show_default=True, help="For each topic.")
@_options.stopwords("english")
@click.option("--min-df", type=_count_or_share, metavar="NUMBER", default="1", help="A count, or a share such as 0.01.")
@click.option(
    "--max-df", type=_count_or_share, metavar="NUMBER", default="1.0", help="A count, or a share such as 0.1."
)
@click.option("--beta", type=lambda text: text if text == "auto" else float(text), metavar="NUMBER|auto", default="1")
@click.option("--solver", type=click.Choice(["em", "fast"]), default="em", show_default=True)
@click.option("--max-iter", type=click.IntRange(1), default=200, show_default=True)
@click.option("--seed", "random_state", type=click.IntRange(0), default=42, show_default=True)
@click.option("--save", help="A folder to save the model in.")
@click.option("--overwrite", is_flag=True, help="Replace a model that is there.")
@_options.out
@_options.running
def topics(index: str, n_words: int, save: str | None, overwrite: bool, out: str | None, **options: Any) -> None:
    """Find the topics of a saved INDEX, and list their top words."""
    output_format(out, is_run=False)
    if save:
        require_writable(save, "PLSA", overwrite)
    model = fts.PLSA(**options).fit(fts.Index.load(index))
    if save:
        model.save(save, overwrite=overwrite)
    words = model.top_words(n_words)
    if out is None and sys.stdout.isatty():
        for topic, own in words.groupby("topic").term:
            click.echo(f"{topic:>3} {model.topic_weights_[topic]:>4.0%}  {' '.join(own)}")
    else:
        emit([pa.Table.from_pandas(words)], out)
