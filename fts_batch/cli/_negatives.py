"""``fts-batch negatives``."""

from typing import Any

import click
import pyarrow as pa

import fts_batch as fts
from fts_batch.cli import _options, _scoring_options
from fts_batch.cli._help import command, option, under
from fts_batch.cli._ranking import open_whole, read_judged_queries
from fts_batch.cli._scorers import chosen_scorer
from fts_batch.cli._stored import stored_names, stored_types
from fts_batch.cli._streams import emit, naming
from fts_batch.io import output_format


@command("index queries.csv qrels.csv -n 3 --fetch body --out triples.jsonl")
@click.argument("index")
@click.argument("queries")
@click.argument("qrels")
@option("-n", type=click.IntRange(1), default=5, show_default=True, help="Negatives for each positive.")
@option("--skip", type=click.IntRange(0), default=0, show_default=True, help="Leave out this many of the best.")
@option("--margin", type=float, help="Leave out any above this share of the positive's score.")
@_options.fetch
@under("Filters")(
    "--within", callback=_options.name_list, help="Stored columns shared with the query, or the positive."
)
@_options.out
@_options.pair_columns
@_options.qid
@_scoring_options.model
@_scoring_options.neural
@_options.reading
@_options.running
def negatives(index: str, queries: str, qrels: str, n: int, out: str | None, **options: Any) -> None:
    """Mine hard negatives for each of QUERIES and each of its positives in QRELS."""
    output_format(out, is_run=False)
    scorer = chosen_scorer(open_whole(index), options)
    stored = {name: stored_names(scorer.index, options[name], f"--{name}") for name in ("fetch", "within")}
    asked, judged = read_judged_queries(
        queries, qrels, scorer.ids, options, stored_types(scorer.index, stored["within"])
    )
    with naming(queries):
        found = fts.negatives(
            scorer,
            asked,
            judged,
            n,
            skip=options["skip"],
            margin=options["margin"],
            fetch=stored["fetch"],
            within=stored["within"],
        )
    emit([pa.Table.from_pandas(found, preserve_index=False).replace_schema_metadata()], out)
