"""What the ranking commands share: their scorer, and their logs, queries and judgments."""

from collections.abc import Iterator, Mapping
from typing import Any

import click
import pandas as pd
import pyarrow as pa

import fts_batch as fts
from fts_batch._storage import kind_of
from fts_batch._tables import Ids, as_floats, unknown_ids
from fts_batch.cli import _options
from fts_batch.cli._scorers import made, reranker_source
from fts_batch.cli._stored import stored_names
from fts_batch.cli._streams import ahead, counted, naming
from fts_batch.cli._values import as_text, as_type, ids_for, ids_like
from fts_batch.io import QID, Batch, Wanted, beir_table, matching_names, read_batches, read_judged, stacked


def open_whole(path: str) -> Any:
    if kind_of(path) == "ShardedIndex":
        raise click.UsageError(
            f"{path} is in shards, and this command needs a whole index. Build one with no --workers."
        )
    return fts.Index.load(path)


def chosen_reranker(path: str, options: dict[str, Any], **params: Any) -> Any:
    """One that is not fitted, with the features that the options name."""
    index, columns = open_whole(path), options["columns"] or []
    for name in (options["query"] or "query", options["doc"] or index.reader.ids.name):
        if matching_names(columns, name):
            raise click.UsageError(
                f"Here --columns lists numbers to use as features, and {name!r} is none. "
                "For a file with no header, name its columns in order with --names."
            )
    priors = stored_names(index, options["priors"], "--priors")
    return made(reranker_source(options, index.fields, priors=priors, columns=columns, **params), index, options)


def read_pairs(
    source: str, ids: Ids, options: dict[str, Any], columns: list[str], required: Mapping[str, str] | None = None
) -> Iterator[tuple[Batch, pd.DataFrame]]:
    """Each batch with its query, document id and any query id under the library's names, and its numbers.

    `columns` may have gaps. Those that are `required`, by the option that names each, may not.
    """
    filled = {name: Wanted([name], option) for option, name in (required or {}).items()}
    wanted = {name: Wanted([name], "--columns") for name in columns} | filled
    numeric = list(wanted)
    wanted["query"] = Wanted([options["query"] or "query"], "--query")
    wanted[ids.name] = Wanted([options["doc"] or ids.name], "--doc")
    if "qid" in options:
        wanted["qid"] = Wanted([options["qid"]] if options["qid"] else QID[:2], "--qid", bool(options["qid"]))
    for batch in counted(ahead(read_batches(source, wanted, options["reading"])), "Reading", options["progress"]):
        with naming(batch.path):
            frame = batch.frame()
            docs = ids_for(frame[ids.name], ids)
            if (lacking := ids.find(docs) < 0).any():
                raise unknown_ids(frame[ids.name][lacking].rename(batch.found[ids.name]), "Drop those rows.")
        typed = {name: as_floats(frame[name], batch.path, gaps=name not in filled) for name in numeric}
        yield batch, frame.assign(**typed | {"query": as_text(frame["query"]), ids.name: docs})


def read_judged_queries(
    queries: str, qrels: str, ids: Ids, options: dict[str, Any], within: Mapping[str, pa.DataType] | None = None
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Queries, with those of the `within` columns that they have, and judgments whose ids meet theirs."""
    qid, query, reading, within = options["qid"], options["query"], options["reading"], within or {}
    wanted = {name: Wanted([name], required=False) for name in within}
    wanted |= {
        "qid": Wanted([qid] if qid else QID, "--qid"),
        "query": Wanted([query] if query else ["query", "text"], "--query"),
    }
    asked = stacked(
        [batch.frame() for batch in read_batches(beir_table(queries, "queries") or queries, wanted, reading)]
    )
    typed = {name: as_type(asked[name], kind, queries) for name, kind in within.items() if name in asked}
    asked = asked.assign(**typed, qid=ids_like(asked.qid, text=True), query=as_text(asked["query"]))
    source = beir_table(qrels, "qrels") or qrels
    _, judged = read_judged([], (source, reading._replace(columns=None)), qid, options["doc"])
    judged = judged.assign(qid=ids_like(judged.qid, text=True), docno=ids_for(judged.docno, ids))
    return asked, judged.rename(columns={"docno": ids.name})


def read_training_set(
    rows: str, qrels: str | None, ids: Ids, options: dict[str, Any], columns: list[str]
) -> tuple[pd.DataFrame, pd.DataFrame | None, dict[str, Any]]:
    """One table with labels, or queries and judgments; and the arguments that describe them."""
    described = {name: options[name] for name in ("label", *_options.LOG_COLUMNS, "examination")}
    if qrels is None:
        _options.refuse([] if options["position"] else ["impressions", "examination"], "needs --position.")
        required = {f"--{name}": options[name] for name in ("label", *_options.LOG_COLUMNS) if options[name]}
        return stacked([frame for _, frame in read_pairs(rows, ids, options, columns, required)]), None, described
    _options.refuse([*described, "columns"], "describes a log. Drop it, or give that one table and no QRELS.")
    return *read_judged_queries(rows, qrels, ids, options), described
