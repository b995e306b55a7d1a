"""``fts-batch demo``: the main job on real text."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import click

import fts_batch as fts
from fts_batch.cli._help import command, option

_QUERIES = ("RunInstances", "run instances")
_N_QUERIES = 2000
_N_TOPICS = 12


@command("--service s3")
@option("--pairs", "n_pairs", type=click.IntRange(1), default=2_000_000, show_default=True, help="Pairs to score.")
@option("--service", "services", multiple=True, help="Use only this AWS service, such as ec2. May be repeated.")
def demo(n_pairs: int, services: tuple[str, ...]) -> None:
    """Index the AWS API reference, score pairs, search it and find its topics."""
    with _timed("Loading the AWS API reference"):
        docs = fts.datasets.aws_api()
    if unknown := set(services) - set(docs.service.unique()):
        raise ValueError(f"--service names the unknown service {min(unknown)!r}. Try ec2, s3 or iam.")
    docs = docs[docs.service.isin(services)] if services else docs
    operations = docs.title[docs.kind == "operation"]
    queries = operations.sample(min(_N_QUERIES, len(operations)), random_state=0).reset_index(drop=True)
    pairs = docs[["docno"]].sample(n_pairs, replace=True, random_state=0)
    pairs["query"] = queries.sample(n_pairs, replace=True, random_state=1).array

    with _timed("Loading kernels (compiled on the first run)"):
        small = _scorer(docs.head(2000))
        small.score(pairs.head(1000), missing="nan")
    with _timed(f"Indexing {len(docs):,} documents", len(docs), "documents"):
        bm25 = _scorer(docs)
    with _timed(f"Scoring {n_pairs:,} pairs", n_pairs, "pairs"):
        bm25.score(pairs)
    with _timed(f"Searching for {len(queries):,} names, top 10", len(queries), "queries"):
        bm25.search(queries)
    for query in _QUERIES:
        click.secho(f"\nSearch: {query}", bold=True)
        for hit in bm25.search(query, k=5).itertuples():
            click.echo(f"  {hit.rank}  {hit.score:6.2f}  {hit.docno}")
    click.echo()
    model = fts.PLSA(_N_TOPICS, stopwords="english", min_df=5, max_df=0.1, tol=1e-3, progress=False)
    with _timed(f"Fitting {_N_TOPICS} topics"):
        model.fit(bm25.index)
    for topic, words in model.top_words(8).groupby("topic").term:
        click.echo(f"  {topic:>2}  {' '.join(words)}")


def _scorer(docs: Any) -> "fts.BM25F":
    index = fts.Index.build(docs, ["title", "body"], id_column="docno", progress=False)
    bm25 = fts.BM25F(index, weights={"title": 5}, progress=False)
    bm25.search(_QUERIES)  # The first search works out the weights, which belongs to indexing.
    return bm25


@contextmanager
def _timed(label: str, count: int = 0, unit: str = "") -> Iterator[None]:
    click.echo(f"{label:<46}", nl=False)
    start = time.perf_counter()
    try:
        yield
        seconds = time.perf_counter() - start
        click.echo(f"{seconds:6.2f} s" + (f"{count / seconds:>13,.0f} {unit}/s" if count else ""), nl=False)
    finally:
        click.echo()
