"""Data to try things on: a real corpus, and a small shop that is made up."""

import contextlib
import html
import itertools
import json
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from fts_batch._runtime import import_extra
from fts_batch._storage import atomic_write

__all__ = ["aws_api", "shop"]

# These tags separate words, so each becomes a space. Other tags are just removed.
_BLOCK_TAG = re.compile(r"</?(?:p|li|ul|ol|br|dl|dt|dd|note|important|div|pre|h\d|table|tr|td|th)\b[^<>]*>")
_TAG = re.compile(r"</?[A-Za-z][^<>]*>")

_WOODS = ("oak", "pine", "teak", "walnut", "birch")
_BRANDS = ("Alto", "Borg", "Casa", "Dale")
# For each room, its items of furniture and their uses.
_ROOMS = {
    "kitchen": (("table", "stool", "trolley"), ("meals", "cooking", "breakfast", "plates")),
    "bedroom": (("bed", "wardrobe", "dresser"), ("sleep", "clothes", "linen", "pillows")),
    "garden": (("bench", "planter", "lounger"), ("flowers", "sun", "rain", "herbs")),
}
_VISITS_PER_QUERY = 100
_RESULTS_PER_VISIT = 6


def aws_api() -> pd.DataFrame:
    """The AWS API reference that ships inside botocore. Needs the ``demo`` extra, and no download.

    The first call caches it in ``$XDG_CACHE_HOME/fts_batch``, by default under ``~/.cache``.

    Returns
    -------
    DataFrame
        A row for each documented operation, type and member: ``docno``, ``kind``, ``service``, ``title``
        (the CamelCase name) and ``body`` (the description, without tags).
    """
    botocore = import_extra("botocore", "demo")
    data = Path(botocore.__path__[0], "data")
    folder = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "fts_batch")
    try:
        cache = folder.expanduser() / f"aws_api-botocore-{botocore.__version__}.parquet"
    except RuntimeError:  # There is no home folder.
        return _read_services(data)
    with contextlib.suppress(OSError, ValueError):  # The cache may be absent or damaged.
        docs = pd.read_parquet(cache)
        if len(docs):
            return docs
    docs = _read_services(data)
    with contextlib.suppress(OSError):  # A cache that cannot be written only costs time.
        cache.parent.mkdir(parents=True, exist_ok=True)
        with atomic_write(cache) as file:
            file.write(docs.to_parquet())
    return docs


def _read_services(data: Path) -> pd.DataFrame:
    # Each path is service/version/file. Versions are dates, so the last path of each service is its newest.
    newest = {path.parent.parent.name: path for path in sorted(data.glob("*/*/service-2.json*"))}
    rows = []
    for service, path in newest.items():
        for kind, name, markup in _entries(path):
            body = _plain_text(markup)
            if body:
                title = name.rpartition(".")[2]
                rows.append((f"{service}/{kind}/{name}", kind, service, title, body))
    if not rows:
        raise FileNotFoundError(f"{data} holds no documented service-2.json. Install botocore again with pip.")
    return pd.DataFrame(rows, columns=["docno", "kind", "service", "title", "body"])


def _plain_text(markup: str) -> str:
    without_tags = _TAG.sub("", _BLOCK_TAG.sub(" ", markup))
    return " ".join(html.unescape(without_tags).split())


def _entries(path: Path) -> Iterator[tuple[str, str, str]]:
    """The kind, name and HTML description of everything in a service's model."""
    model = json.loads(pa.input_stream(str(path)).read())  # Arrow decompresses the file if its name ends in .gz.
    for name, operation in model.get("operations", {}).items():
        yield "operation", name, operation.get("documentation", "")
    for name, shape in model.get("shapes", {}).items():
        yield "type", name, shape.get("documentation", "")
        for member_name, member in shape.get("members", {}).items():
            yield "member", f"{name}.{member_name}", member.get("documentation", "")


class Shop(NamedTuple):
    products: pd.DataFrame
    queries: pd.DataFrame
    qrels: pd.DataFrame
    log: pd.DataFrame


def shop() -> Shop:
    """A made-up furniture shop: its products, its queries, judgments of them, and a log of simulated clicks.

    A product is relevant if it is the item and wood that were asked for, and more so with four stars or five.
    The log's old ranking favours cheap products, and its users look less often the further down they go.
    """
    random = np.random.default_rng(0)
    products = _products(random)
    queries = products[["query"]].drop_duplicates(ignore_index=True).rename_axis("qid").reset_index()
    relevant = queries.merge(products)
    relevant["label"] = 1 + (relevant.stars > 3)
    return Shop(
        products=products.drop(columns="query"),
        queries=queries,
        qrels=relevant[["qid", "docno", "label"]],
        log=_click_log(_shown(queries, products, relevant), random),
    )


def _products(random: np.random.Generator) -> pd.DataFrame:
    """Every item in every wood and brand, with the query that it is relevant to."""
    rows: list[dict[str, Any]] = []
    for room, wood, brand in itertools.product(_ROOMS, _WOODS, _BRANDS):
        items, uses = _ROOMS[room]
        for item, other_item in zip(items, random.permutation(items), strict=True):
            first_use, second_use = random.permutation(uses)[:2]
            other_wood = random.choice(_WOODS)
            rows.append(
                {
                    "docno": f"p{len(rows):03}",
                    "title": f"{brand} {wood} {item}",
                    "body": f"For the {room}, {first_use} and {second_use}. Goes with our {other_wood} {other_item}.",
                    "brand": brand,
                    "price": random.integers(20, 500),
                    "stars": random.integers(1, 6),
                    "query": f"{wood} {item}",
                }
            )
    return pd.DataFrame(rows)


def _shown(queries: pd.DataFrame, products: pd.DataFrame, relevant: pd.DataFrame) -> pd.DataFrame:
    """What the old ranking finds for each query: its relevant products, and the cheapest others that have its words."""
    pairs = queries.merge(products.drop(columns="query"), how="cross")
    texts = (pairs.title + " " + pairs.body).to_numpy(str)
    words = pairs["query"].str.split(expand=True).to_numpy(str)
    has_words = (np.char.find(texts[:, None], words) >= 0).all(axis=1)
    found = pairs[has_words].merge(relevant[["qid", "docno", "label"]], how="left").fillna({"label": 0})
    return found.sort_values(["label", "price"], ascending=[False, True]).groupby("qid").head(_RESULTS_PER_VISIT)


def _click_log(shown: pd.DataFrame, random: np.random.Generator) -> pd.DataFrame:
    """Each visit shows a query's products, roughly by price. Clicks follow a position-based model."""
    log = shown.merge(pd.DataFrame({"visit": range(_VISITS_PER_QUERY)}), how="cross")
    noisy_price = log.price + random.normal(0, 100, len(log))
    log["position"] = noisy_price.groupby([log.qid, log.visit]).rank().astype(int)
    click_probability = (0.1 + 0.15 * log.label) / log.position
    log["clicked"] = random.random(len(log)) < click_probability
    log = log.sort_values(["qid", "visit", "position"], ignore_index=True)
    return log[["query", "docno", "position", "clicked"]]
