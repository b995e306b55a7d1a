"""The scorers whose postings a folder stores. Each is known by its spec, and by a digest of any boost's values."""

import json
from collections.abc import Callable, Iterable
from typing import Any

from fts_batch._arrays import ArrayBuilder
from fts_batch._storage import Saved


def scorers_to_save(
    scorers: Iterable[Any], new_builder: Callable[[Any], ArrayBuilder]
) -> tuple[dict[str, Any], dict[str, Any]]:
    distinct = {postings_key(scorer.postings_label): scorer for scorer in scorers}.values()
    arrays: dict[str, Any] = {}
    for number, scorer in enumerate(distinct):
        arrays |= {f"scorer{number}-{name}": values for name, values in scorer.postings_to_save(new_builder).items()}
    return {"scorers": [scorer.postings_label for scorer in distinct]}, arrays


def scorers_from_saved(saved: Saved) -> dict[str, Saved]:
    labels = enumerate(stored_scorers(saved))
    return {postings_key(label): saved.part(f"scorer{n}-") for n, label in labels if not label.get("is_outdated")}


def stored_scorers(saved: Saved) -> list[dict[str, Any]]:
    return saved.settings["scorers"]


def postings_key(label: dict[str, Any]) -> str:
    """Equal for scorers that give an index the same matrix, wherever their boosts came from."""
    return json.dumps([label["kind"], label["params"] | {"boost": label["boost_digest"]}], sort_keys=True)
