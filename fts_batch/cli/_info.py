"""``fts-batch info``."""

from pathlib import Path

import click
import pyarrow as pa

import fts_batch as fts
from fts_batch.cli._cluster import open_saved
from fts_batch.cli._help import command
from fts_batch.cli._stored import stored_types
from fts_batch.index import stored_scorers


@command("index")
@click.argument("index")
def info(index: str) -> None:
    """Check a saved INDEX and describe it."""
    opened = open_saved(index, check=True)
    reader, ids = opened.reader, opened.reader.ids.labels
    stats, size = opened.stats, sum(file.stat().st_size for file in Path(index).rglob("*.arrow"))
    facts = {"documents": f"{stats.n_docs:,}", "terms": f"{len(stats.doc_freq):,}"}
    facts |= {f"field {field}": f"{length:,.1f} words on average" for field, length in stats.avg_length.items()}
    facts |= {"ids": f"{ids.name} ({ids.dtype})", "analyzer": f"{opened.analyzer!r:.300}"}
    facts["positions"] = "yes" if opened.has_positions else "no"
    for name, kind in stored_types(opened, opened.stored).items():
        facts[f"stored {name}"] = "text" if kind == pa.large_string() else str(kind)
    is_whole = isinstance(opened, fts.Index)
    for number, label in enumerate(stored_scorers(reader.contents.saved) if is_whole else reader.check(), 1):
        params = {name: value for name, value in label["params"].items() if name not in ("dtype", "boost")}
        facts[f"scorer {number}"] = f"{label['kind']} {params}" + ", boosted" * bool(label["boost_digest"])
        if label.get("is_outdated"):
            facts[f"scorer {number}"] += "; stored in an older layout, which `fts-batch update` renews"
    if not is_whole:
        facts["shards"] = f"{opened.n_shards:,}"
    for name, fact in (facts | {"size": f"{size / 1e6:,.1f} MB"}).items():
        click.echo(f"{name:<{max(map(len, facts))}}  {fact}")
