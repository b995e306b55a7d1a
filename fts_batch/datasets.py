"""Data to try things on: a real corpus, and a small shop that is made up."""

import contextlib
import html
import itertools
import json
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from fts_batch._runtime import import_extra
from fts_batch._storage import replacing

__all__ = ["aws_api", "shop"]

_BLOCK_TAG = re.compile(r"</?(?:p|li|ul|ol|br|dl|dt|dd|note|important|div|pre|h\d|table|tr|td|th)\b[^<>]*>")
_TAG = re.compile(r"</?[A-Za-z][^<>]*>")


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
    data, folder = Path(botocore.__path__[0], "data"), Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "fts_batch")
    try:
        cache = folder.expanduser() / f"aws_api-botocore-{botocore.__version__}.parquet"
    except RuntimeError:  # There is no home folder.
        return _extract(data)
    with contextlib.suppress(OSError, ValueError):
        if len(docs := pd.read_parquet(cache)):
            return docs
    docs = _extract(data)
    with contextlib.suppress(OSError):  # A cache that cannot be written only costs time.
        cache.parent.mkdir(parents=True, exist_ok=True)
        with replacing(cache) as file:
            file.write(docs.to_parquet())
    return docs


def _extract(data: Path) -> pd.DataFrame:
    # Versions are dates, so the last path of each service is its newest.
    newest = {path.parts[-3]: path for path in sorted(data.glob("*/*/service-2.json*"))}
    rows = [
        (f"{service}/{kind}/{name}", kind, service, name.rpartition(".")[2], body)
        for service, path in newest.items()
        for kind, name, markup in _entries(path)
        if (body := " ".join(html.unescape(_TAG.sub("", _BLOCK_TAG.sub(" ", markup))).split()))
    ]
    if not rows:
        raise FileNotFoundError(f"{data} holds no documented service-2.json. Install botocore again with pip.")
    return pd.DataFrame(rows, columns=["docno", "kind", "service", "title", "body"])


def _entries(path: Path) -> Iterator[tuple[str, str, str]]:
    """The kind, name and HTML description of everything in a service's model."""
    model = json.loads(pa.input_stream(str(path)).read())
    for name, operation in model.get("operations", {}).items():
        yield "operation", name, operation.get("documentation", "")
    for name, shape in model.get("shapes", {}).items():
        yield "type", name, shape.get("documentation", "")
        for member_name, member in shape.get("members", {}).items():
            yield "member", f"{name}.{member_name}", member.get("documentation", "")


_WOODS = ("oak", "pine", "teak", "walnut", "birch")
_ROOMS = {
    "kitchen": (("table", "stool", "trolley"), ("meals", "cooking", "breakfast", "plates")),
    "bedroom": (("bed", "wardrobe", "dresser"), ("sleep", "clothes", "linen", "pillows")),
    "garden": (("bench", "planter", "lounger"), ("flowers", "sun", "rain", "herbs")),
}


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
    random, rows = np.random.default_rng(0), list[tuple[object, ...]]()
    for (room, (items, uses)), wood, brand in itertools.product(
        _ROOMS.items(), _WOODS, ("Alto", "Borg", "Casa", "Dale")
    ):
        for item, other in zip(items, random.permutation(items), strict=True):
            body = "For the {}, {} and {}. Goes with our {} {}.".format(
                room, *random.permutation(uses)[:2], random.choice(_WOODS), other
            )
            rows.append(
                (
                    f"p{len(rows):03}",
                    f"{brand} {wood} {item}",
                    body,
                    brand,
                    random.integers(20, 500),
                    random.integers(1, 6),
                    f"{wood} {item}",
                )
            )
    products = pd.DataFrame(rows, columns=["docno", "title", "body", "brand", "price", "stars", "query"])
    queries = products[["query"]].drop_duplicates(ignore_index=True).rename_axis("qid").reset_index()
    qrels = queries.merge(products).assign(label=lambda pairs: 1 + (pairs.stars > 3))

    log = qrels.merge(pd.DataFrame({"visit": range(100)}), how="cross")
    log["position"] = (log.price + random.normal(0, 100, len(log))).groupby([log.qid, log.visit]).rank().astype(int)
    log["clicked"] = random.random(len(log)) < 0.3 * log.label / log.position
    log = log.sort_values(["qid", "visit", "position"], ignore_index=True)[["query", "docno", "position", "clicked"]]
    return Shop(products.drop(columns="query"), queries, qrels[["qid", "docno", "label"]], log)
