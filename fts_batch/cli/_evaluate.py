"""``fts-batch evaluate``."""

import click
import pandas as pd
import pyarrow as pa

import fts_batch as fts
from fts_batch.cli import _options
from fts_batch.cli._guards import INPUT
from fts_batch.cli._help import command, option, under
from fts_batch.cli._streams import emit
from fts_batch.cli._values import ids_like
from fts_batch.io import ReadOptions, beir_table, output_format, read_judged


@command("run.csv qrels.csv -m nDCG@10 -m RR@10")
@click.argument("run")
@click.argument("qrels")
@option("--measure", "-m", "measures", multiple=True, default=["nDCG@10"], show_default=True, help="May be repeated.")
@option("--per-query", is_flag=True, help="A row for each query, in place of the means.")
@option("--baseline", type=INPUT, help="Another run to compare with.")
@under("Columns")("--qid", help="The column of query ids, in tables.")
@under("Columns")("--doc", help="The column of document ids, in tables.")
@option("--qrels-columns", callback=_options.name_list, help="As --names, which is for the runs.")
@_options.out
@_options.reading
def evaluate(
    run: str,
    qrels: str,
    measures: tuple[str, ...],
    per_query: bool,
    baseline: str | None,
    qid: str | None,
    doc: str | None,
    out: str | None,
    qrels_columns: list[str] | None,
    reading: ReadOptions,
) -> None:
    """Measure a RUN against the judgments in QRELS: TREC files, tables, or a BEIR folder."""
    output_format(out, is_run=False)
    if baseline and per_query:
        raise click.UsageError("Give either --baseline or --per-query.")

    if baseline and len(measures) > 1:
        raise click.UsageError("--baseline compares on one measure. Give one --measure.")
    judged = beir_table(qrels, "qrels") or qrels, reading._replace(columns=qrels_columns)
    runs, judgments = read_judged([(path, reading) for path in (run, baseline) if path], judged, qid, doc)
    runs, judgments = [_with_text_ids(ranked) for ranked in runs], _with_text_ids(judgments)
    if baseline:
        table = fts.compare({"baseline": runs[1], "run": runs[0]}, judgments, measures[0])
        table = table.assign(won=table.won.str.join(" "), lost=table.lost.str.join(" "))
    else:
        table = fts.evaluate(runs[0], judgments, measures, per_query=per_query)
        table = table if per_query else table.rename_axis("measure").to_frame("mean")
    emit([pa.Table.from_pandas(table.reset_index())], out)


def _with_text_ids(frame: pd.DataFrame) -> pd.DataFrame:
    return frame.assign(qid=ids_like(frame.qid, text=True), docno=ids_like(frame.docno, text=True))
