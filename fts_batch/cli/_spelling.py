"""``--spell``."""

from typing import Any

import click
import pandas as pd

import fts_batch as fts

_CHANGES_SHOWN = 20


class Corrections:
    """Corrects batches of queries, and reports on standard error what it changed."""

    def __init__(self, index: Any, n_jobs: int | None) -> None:
        self._speller, self._shown = fts.Speller(index, n_jobs=n_jobs), set[str]()
        self._n_changed = 0

    def apply(self, queries: pd.Series) -> pd.Series:
        corrected = self._speller.correct(queries)
        changes = pd.DataFrame({"typed": queries.astype("string"), "meant": corrected.astype("string")})
        changes = changes[(changes.typed != changes.meant).fillna(False)]
        self._n_changed += len(changes)
        for typed, meant in changes.drop_duplicates().head(_CHANGES_SHOWN).itertuples(index=False):
            if typed not in self._shown and len(self._shown) < _CHANGES_SHOWN:
                self._shown.add(typed)
                click.echo(f"Spelling: {typed!r} -> {meant!r}", err=True)
        return corrected

    def report(self) -> None:
        click.echo(f"Spelling changed {self._n_changed:,} row{'s' * (self._n_changed != 1)}.", err=True)
