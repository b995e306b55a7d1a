"""What ``score`` and ``search`` share."""

from collections.abc import Iterator
from typing import Any

import click
import pandas as pd

import fts_batch as fts
from fts_batch._storage import kind_of
from fts_batch.cli import _options
from fts_batch.cli._cluster import OnCluster, connect, open_saved
from fts_batch.cli._neural import NEURAL, Neural
from fts_batch.cli._spelling import Corrections
from fts_batch.cli._stored import stored_names
from fts_batch.cli._streams import ahead, counted
from fts_batch.cli._values import as_text
from fts_batch.io import Batch, Wanted, read_batches


class Job:
    """The scorer and the settings that both commands take."""

    def __init__(self, path: str, options: dict[str, Any]) -> None:
        model, hybrid, neighbours = (options.pop(name) for name in ("model", "hybrid", "neighbours"))
        neural = Neural(options, [model, "Embeddings"] if hybrid else [model])
        for_hybrid = _options.arguments_of("hybrid", options, hybrid)
        for_neighbours = _options.arguments_of("neighbours", options, neighbours)
        if model in NEURAL:
            _options.refuse(["hybrid"], "adds embeddings to a model of words. Drop it, or change --model.")
        if (hybrid or neighbours or model in NEURAL) and (
            options["scheduler"] or options["workers"] or kind_of(path) == "ShardedIndex"
        ):
            raise click.UsageError(
                "Neighbours and neural models need a whole index, on one machine. "
                "Build and use it with no --workers or --scheduler."
            )
        self.query, self.spell, self._progress = (options.pop(name) for name in ("query", "spell", "progress"))
        self._reading = options.pop("reading")
        workers = connect(options.pop("scheduler"), options.pop("workers"))
        if not workers and kind_of(path) == "ShardedIndex":
            raise click.UsageError(f"{path} is in shards, so it needs --workers or --scheduler.")
        opened = open_saved(path)
        for name in stored_names(opened, (boost := options.pop("boost")) and [boost], "--boost"):
            options["boost"] = name
        given = _options.model_arguments(model, options, opened.fields)
        if workers:
            self.scorer: Any = OnCluster(model, path, workers, given)
        elif model in NEURAL:
            self.scorer = neural.scorer(model, opened)
        else:
            self.scorer = _options.new_scorer(fts, model, opened, progress=False, **given)
        if hybrid:
            self.scorer = neural.hybrid(self.scorer, **for_hybrid)
        if neighbours:
            self.scorer = fts.Neighbours(self.scorer, **for_neighbours)
        self.index, self.ids = self.scorer.index, self.scorer.ids
        self.takes_encoded = not (workers or self.spell)
        self._corrections = Corrections(self.index, options["n_jobs"]) if self.spell else None

    def read(self, source: Any, wanted: dict[str, Wanted], label: str, keep_encoded: bool = False) -> Iterator[Batch]:
        batches = read_batches(source, wanted, self._reading._replace(keep_encoded=keep_encoded))
        return counted(ahead(batches), label, self._progress)

    def corrected(self, queries: pd.Series) -> pd.Series:
        return self._corrections.apply(as_text(queries)) if self._corrections else as_text(queries)

    def report(self) -> None:
        if self._corrections:
            self._corrections.report()
