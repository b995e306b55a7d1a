"""The command ``evaluate``: a run's measures, its comparison with a baseline, and the gate of a nightly job."""

from typing import Any

import click
import pandas as pd

import fts_batch as fts
from fts_batch._page import report_path
from fts_batch.cli import _options
from fts_batch.cli._columns import as_index_ids, as_text_ids, stored_names
from fts_batch.cli._options import INPUT, OptionValues, OutputPath, command, option, pick, refuse
from fts_batch.cli._pipeline import is_terminal, read_query_table, write_frame
from fts_batch.cli._scorers import open_whole_index
from fts_batch.evaluation import TIE_TOLERANCE
from fts_batch.io import beir_table, read_runs_and_qrels

_GATE_EXIT_CODE = 3
_IDS_ON_A_TERMINAL = 5
_REPORT_OPTIONS = ("index", "queries", "query", "columns", "n", "syntax")


@command("run.csv qrels.csv --baseline old.csv -m nDCG@10 -m RR@10 --max-drop 0.01")
@click.argument("run")
@click.argument("qrels", required=False)
@option("--measure", "-m", "measures", multiple=True, default=["nDCG@10"], show_default=True, help="May be repeated.")
@option("--per-query", is_flag=True, help="A row for each query, in place of the means.")
@option("--baseline", type=INPUT, help="Another run to compare with. Without QRELS, their top hits are compared.")
@option("-k", type=click.IntRange(1), default=10, show_default=True, help="Top hits, for the overlap and the report.")
@option("--max-drop", section="Gate", type=click.FloatRange(0), help="Fail if a measure falls by more, such as 0.01.")
@option(
    "--min-overlap",
    section="Gate",
    type=click.FloatRange(0, 1),
    help="Fail if the runs share less of their top hits, such as 0.8.",
)
@option("--report", section="Report", type=OutputPath(report_path), help="An HTML file that shows the runs' hits.")
@option("--index", section="Report", type=INPUT, help="The saved index that has the documents.")
@option("--queries", section="Report", type=INPUT, help="The queries that were searched.")
@option(
    "--columns", section="Report", callback=_options.parse_names, help="Stored columns to show, in place of fields."
)
@option("-n", section="Report", type=click.IntRange(1), default=50, show_default=True, help="Queries in each list.")
@option("--syntax", section="Report", is_flag=True, help="The queries were searched with --syntax.")
@_options.query_column
@option("--qid", section="Columns", help="The column of query ids, in tables.")
@option("--doc", section="Columns", help="The column of document ids, in tables.")
@option("--qrels-columns", callback=_options.parse_names, help="As --names, which is for the runs.")
@_options.out
@_options.reading
def evaluate(run: str, qrels: str | None, baseline: str | None, out: str | None, **options: Any) -> None:
    """Measure a RUN against the judgments in QRELS: TREC files, tables, or a BEIR folder.

    With --baseline, compare two runs. If RUN then fails --max-drop or --min-overlap, the exit code is 3.
    """
    _check_options(qrels, baseline, options)
    sources = {"baseline": baseline, "run": run} if baseline else {"run": run}
    frames, judgments = read_runs_and_qrels(
        list(sources.values()),
        qrels and (beir_table(qrels, "qrels") or qrels),
        options["reading"],
        **pick(options, "qid", "doc", "qrels_columns"),
    )
    runs = dict(zip(sources, map(_with_text_ids, frames), strict=True))
    judgments = None if judgments is None else _with_text_ids(judgments)

    if baseline:
        table = _comparison(runs, judgments, options)
    elif options["per_query"]:
        table = fts.evaluate(runs["run"], judgments, options["measures"], per_query=True).reset_index()
    else:
        means = fts.evaluate(runs["run"], judgments, options["measures"])
        table = means.rename_axis("measure").reset_index(name="mean")
    if options["report"]:
        _write_report(runs, judgments, options)
    write_frame(_with_ids_joined(table, out) if baseline else table, out)
    _apply_gate(table, options)


def _check_options(qrels: str | None, baseline: str | None, options: OptionValues) -> None:
    if not (qrels or baseline):
        raise click.UsageError("Give the judgments as QRELS, or another run as --baseline.")
    if not qrels:
        refuse(["measures", "max_drop", "qrels_columns"], "needs judgments. Give QRELS.")
    if baseline:
        refuse(["per_query"], "cannot go with --baseline. Drop one.")
    else:
        refuse(["max_drop", "min_overlap"], "needs a run to compare with. Give --baseline.")
    if not options["report"]:
        refuse(_REPORT_OPTIONS, "has no effect without --report.")
    elif not (options["index"] and options["queries"]):
        raise click.UsageError("--report shows documents and queries, so it needs --index and --queries.")
    if qrels and options["min_overlap"] is None and not options["report"]:
        refuse(["k"], "has no effect here. Give the measure a cutoff instead, as in nDCG@20.")


def _with_text_ids(frame: pd.DataFrame) -> pd.DataFrame:
    return frame.assign(qid=as_text_ids(frame.qid), docno=as_text_ids(frame.docno))


def _comparison(runs: dict[str, pd.DataFrame], judgments: pd.DataFrame | None, options: OptionValues) -> pd.DataFrame:
    if judgments is None:
        return fts.compare(runs, k=options["k"]).reset_index()
    measures = options["measures"]
    table = fts.compare(runs, judgments, measures if len(measures) > 1 else measures[0]).reset_index()
    if options["min_overlap"] is None:
        return table
    return table.join(fts.compare(runs, k=options["k"]).overlap, on="run")


def _with_ids_joined(table: pd.DataFrame, out: str | None) -> pd.DataFrame:
    limit = _IDS_ON_A_TERMINAL if is_terminal(out) else None
    return table.assign(
        **{name: table[name].str[:limit].str.join(" ") for name in table.filter(["won", "lost", "moved"])}
    )


def _write_report(runs: dict[str, pd.DataFrame], judgments: pd.DataFrame | None, options: OptionValues) -> None:
    index = open_whole_index(options["index"])

    def with_index_ids(frame: pd.DataFrame) -> pd.DataFrame:
        ids = as_index_ids(frame.docno, index.reader.ids)
        if ids.hasnans:
            example = frame.docno[ids.isna()].iloc[0]
            raise ValueError(f"The ids of {options['index']} are integers, and {example!r} is none. Check --index.")
        return frame.assign(docno=ids)

    judged = {} if judgments is None else {"qrels": with_index_ids(judgments), "measure": options["measures"]}
    fts.report(
        options["report"],
        {name: with_index_ids(run) for name, run in runs.items()},
        queries=read_query_table(options["queries"], options),
        scorer=fts.BM25F(index),
        columns=options["columns"] and stored_names(index, options["columns"], "--columns"),
        **judged,
        **pick(options, "n", "k", "syntax"),
    )


def _apply_gate(table: pd.DataFrame, options: OptionValues) -> None:
    """Say how the run did on each limit, and exit if it failed one. A value that is NaN fails."""
    max_drop = options["max_drop"]
    min_overlap = options["min_overlap"]
    checks = {}
    if max_drop is not None:
        means = table["mean"].to_numpy().reshape(-1, 2)
        for measure, (old, new) in zip(dict.fromkeys(options["measures"]), means, strict=True):
            finding = f"{measure} went from {old:.4f} to {new:.4f}, against a --max-drop of {max_drop:g}"
            if new == 0:  # Wrong judgments give both runs 0, and would otherwise let anything through.
                finding = f"{measure} went from {old:.4f} to 0. Check that the run and QRELS have the same ids"
            checks[finding] = new != 0 and old - new <= max_drop + TIE_TOLERANCE
    if min_overlap is not None:
        overlap = table.overlap.iloc[-1]
        finding = f"the top {options['k']:,} overlap by {overlap:.4f}, against a --min-overlap of {min_overlap:g}"
        checks[finding] = overlap >= min_overlap - TIE_TOLERANCE
    for finding, has_passed in checks.items():
        click.echo(f"{'Passed' if has_passed else 'Failed'}: {finding}.", err=True)
    if not all(checks.values()):
        click.get_current_context().exit(_GATE_EXIT_CODE)
