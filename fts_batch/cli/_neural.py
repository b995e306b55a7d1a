"""The scorers that run a model, as the options describe them."""

import inspect
from collections.abc import Collection
from typing import Any

import click

import fts_batch as fts
from fts_batch.cli import _options

# Each scorer, and the option that names its model.
NEURAL = {"Embeddings": "embedding_model", "CrossEncoder": "cross_encoder"}


class Neural:
    """Takes its options out of a command's. `kinds` are the scorers in use, and each is made once."""

    def __init__(self, options: dict[str, Any], kinds: Collection[str]) -> None:
        self.models = {kind: options.pop(name) or default_model(kind) for kind, name in NEURAL.items()}
        self._settings = {name: options.pop(name) for name in ("cache", "device")}
        self._settings |= {name: options.get(name) for name in ("n_jobs", "progress")}
        self._made: dict[str, Any] = {}
        for kind in NEURAL.keys() - kinds:
            _options.refuse([NEURAL[kind]], f"has no effect, since no scorer here is {kind}.")
        if not NEURAL.keys() & kinds:
            _options.refuse(["cache", "device"], "has no effect, since no scorer here runs a model.")

    def scorer(self, kind: str, index: Any) -> Any:
        if set(index.fields) - set(index.stored):
            raise ValueError(
                "A model reads the documents' text, which the index does not store. "
                f"Build it with --store {','.join(map(str, dict.fromkeys([*index.stored, *index.fields])))}."
            )
        if kind not in self._made:
            self._made[kind] = getattr(fts, kind)(index, self.models[kind], **self._settings)
        return self._made[kind]

    def hybrid(self, lexical: Any, **given: Any) -> Any:
        return fts.Hybrid([lexical, self.scorer("Embeddings", lexical.index)], **given)

    def require(self, kind: str, trained_with: str) -> None:
        """Another name may be the same model in a new place, so only leaving the name out is an error."""
        if trained_with == self.models[kind]:
            return
        if not _options.typed([NEURAL[kind]]):
            flag = NEURAL[kind].replace("_", "-")
            raise click.UsageError(f"The re-ranker was trained with --{flag} {trained_with}. Repeat that option.")
        click.echo(f"Warning: The re-ranker was trained with {trained_with}, not {self.models[kind]}.", err=True)


def default_model(kind: str) -> str:
    return inspect.signature(getattr(fts, kind)).parameters["model"].default
