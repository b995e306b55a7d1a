"""``fts-batch clicks``."""

from typing import Any

import click
import pyarrow as pa

import fts_batch as fts
from fts_batch._tables import as_floats
from fts_batch.cli import _options
from fts_batch.cli._guards import OUTPUT
from fts_batch.cli._help import command, under
from fts_batch.cli._streams import emit, naming
from fts_batch.cli._values import as_text
from fts_batch.io import QID, Wanted, output_format, read_batches, stacked

_POSITIONS_SHOWN = 10


@command("clicks.csv --label clicked --position position --out relevance.csv")
@click.argument("rows", metavar="LOG")
@under("Columns")("--label", default="clicked", show_default=True, help="The column of clicks.")
@_options.log
@under("Columns")("--query", help="The column of query text.  [default: query]")
@under("Columns")("--doc", help="The column of document ids.  [default: docno]")
@_options.out
@under("Output")("--examination-out", type=OUTPUT, help="A table file for every position's examination.")
@_options.reading
def clicks(rows: str, out: str | None, examination_out: str | None, **options: Any) -> None:
    """Write the relevance of each query and document in a click LOG, without the bias of their positions."""
    for path in (out, examination_out):
        output_format(path, is_run=False)
    options["position"], doc = options["position"] or "position", options["doc"] or "docno"
    numbers = {name: options[name] for name in ("label", *_options.LOG_COLUMNS) if options[name]}
    wanted = {column: Wanted([column], f"--{name}") for name, column in numbers.items()}
    wanted["query"] = Wanted([options["query"]] if options["query"] else ["query", *QID[:2]], "--query")
    wanted[doc] = Wanted([doc], "--doc")
    frames = []
    for batch in read_batches(rows, wanted, options["reading"]):
        frame = batch.frame()
        typed = {name: as_floats(frame[name], batch.path, gaps=False) for name in numbers.values()}
        frames.append(frame.assign(**typed, query=as_text(frame["query"])))
    with naming(rows):
        model = fts.click_model(stacked(frames), doc=doc, examination=options["examination"], **numbers)
    shown = (f"{position}: {value:.2f}" for position, value in model.examination.head(_POSITIONS_SHOWN).items())
    click.echo(f"Examination by position: {', '.join(shown)}", err=True)
    if examination_out:
        emit([pa.Table.from_pandas(model.examination.reset_index())], examination_out)
    emit([pa.Table.from_pandas(model.relevance.rename(columns={"query": batch.found["query"]}))], out)
