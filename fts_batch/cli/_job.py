"""What ``score``, ``search`` and ``count`` share."""

from collections.abc import Iterator
from typing import Any

import click
import pandas as pd

import fts_batch as fts
from fts_batch._runtime import Array
from fts_batch.cli._cluster import OnCluster, connect, open_saved
from fts_batch.cli._scorers import chosen_source, made, with_models
from fts_batch.cli._spelling import Corrections
from fts_batch.cli._stored import stored_names
from fts_batch.cli._streams import ahead, counted
from fts_batch.cli._values import as_text
from fts_batch.io import Batch, Wanted, read_batches
from fts_batch.scoring import nodes_in


class Job:
    """The scorer and the settings that these commands take."""

    def __init__(self, path: str, options: dict[str, Any]) -> None:
        self.query, self.spell, self._progress = (options[name] for name in ("query", "spell", "progress"))
        self.syntax = options["syntax"]
        if self.syntax and self.spell:
            raise click.UsageError(
                "--spell would rewrite prefixes and fields, so it cannot go with --syntax. Use word~."
            )
        self._reading, opened = options["reading"], open_saved(path)
        if not (options["scheduler"] or options["workers"] or isinstance(opened, fts.Index)):
            raise click.UsageError(f"{path} is in shards, so it needs --workers or --scheduler.")
        for name in stored_names(opened, options["boost"] and [options["boost"]], "--boost"):
            options["boost"] = name
        source = chosen_source(options, opened.fields)
        # The command has a bar of its own. Only a model's first work on the documents comes before it.
        is_neural = any(part["kind"] in ("Embeddings", "CrossEncoder") for part in nodes_in(source.spec))
        if workers := connect(options["scheduler"], options["workers"]):
            running = {name: options[name] for name in ("n_jobs", "refresh", "cache", "device") if options[name]}
            self.scorer: Any = OnCluster(with_models(source, opened, options), opened, workers, running)
        else:
            self.scorer = made(source, opened, options | {"progress": is_neural and self._progress})
        self.index, self.ids = self.scorer.index, self.scorer.ids
        self.takes_encoded = not (workers or self.spell)
        self._corrections = Corrections(self.index, options["n_jobs"]) if self.spell else None

    def read(self, source: Any, wanted: dict[str, Wanted], label: str, keep_encoded: bool = False) -> Iterator[Batch]:
        batches = read_batches(source, wanted, self._reading._replace(keep_encoded=keep_encoded))
        return counted(ahead(batches), label, self._progress)

    def are_indexed(self, ids: pd.Series) -> Array:
        return self.scorer.are_indexed(ids) if isinstance(self.scorer, OnCluster) else self.ids.find(ids) >= 0

    def corrected(self, queries: pd.Series) -> pd.Series:
        return self._corrections.apply(as_text(queries)) if self._corrections else as_text(queries)

    def report(self) -> None:
        if self._corrections:
            self._corrections.report()
