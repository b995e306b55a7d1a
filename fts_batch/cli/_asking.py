"""What ``search`` and ``count`` share: the queries, and what is asked of their hits."""

import itertools
from collections.abc import Iterable, Iterator
from typing import Any

import click
import pandas as pd
import pyarrow as pa

from fts_batch._runtime import even_chunks
from fts_batch._tables import Ids, as_numbers, is_weighted, query_rows, read_queries
from fts_batch.cli import _options
from fts_batch.cli._help import option, under
from fts_batch.cli._job import Job
from fts_batch.cli._stored import stored_names, stored_types
from fts_batch.cli._values import as_text, as_type
from fts_batch.io import QID, Batch, Wanted, beir_table, find_columns, stacked


def _ranges(context: click.Context, parameter: click.Parameter, texts: tuple[str, ...]) -> dict[str, list[str | None]]:
    ranges: dict[str, list[str | None]] = {}
    for name, _, ends in (text.partition("=") for text in texts):
        if ends.count("..") != 1 or "..." in ends or name in ranges:
            raise click.BadParameter(
                f"expected each column once, with a range such as price=10..50 or price=..max_price; got {name}={ends}."
            )
        ranges[name] = [end.strip() or None for end in ends.split("..")]
    return ranges


def _collapse(context: click.Context, parameter: click.Parameter, text: str | None) -> tuple[str, int] | None:
    name, is_counted, most = (text or "").partition("=")
    if is_counted and not (most.isdecimal() and int(most)):
        raise click.BadParameter(f"expected a stored column, as in brand or brand=2; got {text!r}.")
    return None if text is None else (name, int(most or 1))


asking = _options.group(
    click.argument("index"),
    click.argument("queries", required=False),
    option("--text", "-t", "texts", multiple=True, help="A query, in place of a file. May be repeated."),
    _options.out,
    _options.qid,
    under("Output")("--keep", callback=_options.names_or_all, help="Columns of QUERIES to add, or all."),
    _options.syntax,
    under("Filters")("--min-match", default="1", show_default=True, help="How many query words a hit needs, or all."),
    under("Filters")("--min-score", type=float, help="Leave out lower scores."),
    under("Filters")(
        "--within", callback=_options.name_list, help="Stored columns in which a hit must equal its query."
    ),
    under("Filters")(
        "--between",
        multiple=True,
        callback=_ranges,
        metavar="COLUMN=LOW..HIGH",
        help="A range of a stored column. An end is a value, a column of QUERIES, or left out. May be repeated.",
    ),
    under("Filters")(
        "--collapse",
        callback=_collapse,
        metavar="COLUMN[=N]",
        help="Keep the best hit, or N, for each value.",
    ),
    under("Filters")("--phrases", type=click.Choice(["quoted", "whole"]), help="What must stand in a hit as a phrase."),
    under("Filters")("--slop", type=click.IntRange(0), default=0, help="How many other words a phrase may hold."),
)


class Asking:
    """The `job` that answers, and the Arrow `types` of the columns that its results may get."""

    def __init__(self, options: dict[str, Any], label: str) -> None:
        self.source, texts = options["queries"], options["texts"]
        if bool(self.source) == bool(texts):
            raise click.UsageError("Give either a file of QUERIES or --text.")
        _options.refuse(
            ["within", "qid", "query"] * bool(texts), "reads each query's own columns. Give a file of QUERIES."
        )
        _options.refuse(
            [] if options["phrases"] or options["syntax"] else ["slop"], "has no effect without --phrases or --syntax."
        )
        self.job = job = Job(options["index"], options)
        self._within, self._keep = stored_names(job.index, options["within"], "--within"), options["keep"]
        between = {self.stored_name(name, "--between"): ends for name, ends in options["between"].items()}
        self._asked = {name: options[name] for name in ("min_score", "phrases", "slop", "syntax")} | {
            "min_match": int(needed) if (needed := options["min_match"]).isdecimal() else needed,
            "within": self._within,
            "between": between,
            "collapse": (each := options["collapse"]) and {self.stored_name(each[0], "--collapse"): each[1]},
        }
        # All batches need one schema, and Arrow cannot tell the type of an empty column of objects.
        self.types = {"query": pa.large_string()} | stored_types(job.index, self._within)
        self._frames: Iterable[pd.DataFrame] = [pd.DataFrame({"qid": range(1, len(texts) + 1), "query": texts})]
        if self.source:
            wanted = {end: Wanted([end], required=False) for ends in between.values() for end in ends if end}
            wanted |= {name: Wanted([name]) for name in (*self._within, *([] if self._keep is True else self._keep))}
            wanted["qid"] = Wanted([options["qid"]] if options["qid"] else QID, "--qid")
            wanted["query"] = Wanted([job.query] if job.query else ["query", "text", "term"], "--query")
            batches = job.read(beir_table(self.source, "queries") or self.source, wanted, label)
            batches = map(Batch.with_all, batches) if self._keep is True else batches
            try:
                first = next(batches)
            except FileNotFoundError as error:
                raise FileNotFoundError(f"{error} To search for these words, put --text before them.") from error
            self.types = {key: _plain(first.table[name].type) for key, name in first.found.items()} | self.types
            self._frames = _query_frames(itertools.chain([first], batches), job.query)
        self._seen: list[pd.DataFrame] = []

    def stored_name(self, name: str, option: str) -> str:
        return stored_names(self.job.index, [name], option)[0]

    def batches(self, size: int) -> Iterator[tuple[pd.DataFrame, dict[str, Any]]]:
        """Frames of so many queries, and the arguments to pass with each."""
        for frame in self._frames:
            self._seen.append(frame[["qid"]])
            frame = frame.assign(**{name: as_type(frame[name], self.types[name], self.source) for name in self._within})
            kept = self._keep
            if not is_weighted(frame["query"]):
                frame = frame.assign(query=self.job.corrected(frame["query"]))
            elif kept:
                kept = [name for name in (frame.columns if kept is True else kept) if name != "query"]
            yield from ((frame[rows], self._asked | {"keep": kept}) for rows in even_chunks(len(frame), size))
        Ids(stacked(self._seen).qid)  # An id may be repeated across batches.

    def table(self, result: pd.DataFrame, computed: list[str]) -> pa.Table:
        """The `computed` columns hold numbers, or ids. Others were stored or kept."""
        are_text = {"qid": self._seen[0].qid.dtype.kind not in "iuf", self.job.ids.name: self.job.ids.is_text}
        columns = []
        for name, values in result.items():
            if name not in computed:
                kind = self.types[str(name)]
                is_typed = values.dtype != object or not pa.types.is_nested(kind)
                columns.append(pa.array(values).cast(kind) if is_typed else pa.array(values, kind))
            elif name in are_text:
                unsigned = pa.types.is_uint64((ids := pa.array(values)).type)
                columns.append(
                    ids.cast(pa.large_string() if are_text[str(name)] else pa.uint64() if unsigned else pa.int64())
                )
            else:
                columns.append(pa.array(values))
        return pa.table(columns, [str(name) for name in result.columns])


def _query_frames(batches: Iterable[Batch], query: str | None) -> Iterator[pd.DataFrame]:
    """Frames of qid, query and any others. Weighted terms are gathered first, since a query's may lie in any batch."""
    terms = []
    for batch in batches:
        if query is None and batch.found["query"].lower() == "term":
            found = find_columns(batch.table.schema.names, {"weight": Wanted(["weight"])}, batch.path)
            frame = batch._replace(found=batch.found | found).frame()
            words = as_text(frame.pop("query"))
            terms.append(frame.assign(term=words, weight=as_numbers(frame.weight, batch.path)))
        else:
            yield batch.frame()
    if terms:
        qids, cells = read_queries(frame := stacked(terms), "query", "qid")
        rows = query_rows(frame, cells, "query", "qid").drop(columns=["term", "weight"], errors="ignore")
        yield rows.reset_index(drop=True).assign(qid=qids.labels, query=cells.array)


def _plain(kind: pa.DataType) -> pa.DataType:
    return kind.value_type if pa.types.is_dictionary(kind) else kind
