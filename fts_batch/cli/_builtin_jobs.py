"""The commands that run jobs on data of their own: ``demo``, and ``compile``, which fills the kernel cache."""

import contextlib
import tempfile
import time
import warnings
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import click
import pandas as pd

import fts_batch as fts
from fts_batch.cli._options import command, option
from fts_batch.index import corpus_of

_DEMO_SEARCHES = ("RunInstances", "run instances")
_DEMO_N_QUERIES = 2000
_DEMO_N_TOPICS = 12

_SAMPLE_TEXTS = ["RunInstances starts an instance", "Stop the instances", "Delete a bucket", "A bucket of tools"]
_QUERY_WITH_EVERY_OPERATOR = '+run -"stop the" title:an inst* bukcet~ tools^2'
# A long list of pairs is scored by other kernels than a short one.
_MANY_PAIRS = 1 << 15


@command("--service s3")
@option("--pairs", "n_pairs", type=click.IntRange(1), default=2_000_000, show_default=True, help="Pairs to score.")
@option("--service", "services", multiple=True, help="Use only this AWS service, such as ec2. May be repeated.")
def demo(n_pairs: int, services: tuple[str, ...]) -> None:
    """Index the AWS API reference, score pairs, search it and find its topics."""
    with _timed("Loading the AWS API reference"):
        docs = fts.datasets.aws_api()
    unknown_services = set(services) - set(docs.service.unique())
    if unknown_services:
        raise ValueError(f"--service names the unknown service {min(unknown_services)!r}. Try ec2, s3 or iam.")
    if services:
        docs = docs[docs.service.isin(services)]
    operations = docs.title[docs.kind == "operation"]
    queries = operations.sample(min(_DEMO_N_QUERIES, len(operations)), random_state=0).reset_index(drop=True)
    pairs = docs[["docno"]].sample(n_pairs, replace=True, random_state=0)
    pairs["query"] = queries.sample(n_pairs, replace=True, random_state=1).array

    with _timed("Loading kernels (compiled on the first run)"):
        _demo_scorer(docs.head(2000)).score(pairs.head(1000), missing="nan")
    with _timed(f"Indexing {len(docs):,} documents", len(docs), "documents"):
        bm25 = _demo_scorer(docs)
    with _timed(f"Scoring {n_pairs:,} pairs", n_pairs, "pairs"):
        bm25.score(pairs)
    with _timed(f"Searching for {len(queries):,} names, top 10", len(queries), "queries"):
        bm25.search(queries)
    for query in _DEMO_SEARCHES:
        click.secho(f"\nSearch: {query}", bold=True)
        for hit in bm25.search(query, k=5).itertuples():
            click.echo(f"  {hit.rank}  {hit.score:6.2f}  {hit.docno}")
    click.echo()

    model = fts.PLSA(_DEMO_N_TOPICS, progress=False)
    with _timed(f"Fitting {_DEMO_N_TOPICS} topics"):
        model.fit(bm25.index)
    for topic, words in model.top_words(8).groupby("topic").term:
        click.echo(f"  {topic:>2}  {' '.join(words)}")


def _demo_scorer(docs: pd.DataFrame) -> "fts.BM25F":
    index = fts.Index.build(docs, ["title", "body"], id_column="docno", progress=False)
    bm25 = fts.BM25F(index, weights={"title": 5}, progress=False)
    bm25.search(_DEMO_SEARCHES)  # The first search builds the postings, whose time belongs to indexing.
    return bm25


@contextlib.contextmanager
def _timed(label: str, count: int = 0, unit: str = "") -> Iterator[None]:
    """Print one line: the label at once, and then the time and any rate."""
    click.echo(f"{label:<46}", nl=False)
    start = time.perf_counter()
    try:
        yield
        seconds = time.perf_counter() - start
        rate = f"{count / seconds:>13,.0f} {unit}/s" if count else ""
        click.echo(f"{seconds:6.2f} s{rate}", nl=False)
    finally:
        click.echo()


@command("--dtype float32")
@option(
    "--dtype",
    "dtypes",
    multiple=True,
    default=["float32"],
    type=click.Choice(["float32", "float64"]),
    help="Of the scores.",
)
def compile(dtypes: tuple[str, ...]) -> None:
    """Compile the kernels now, so that no later job waits for them."""
    start = time.perf_counter()
    # Windows cannot remove files that are still memory-mapped.
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder, warnings.catch_warnings(action="ignore"):
        for dtype in dtypes:
            _run_every_job(Path(folder, dtype), dtype)
            _run_large_index_job(Path(folder, f"large {dtype}"), dtype)
    click.echo(f"The kernels are compiled, in {time.perf_counter() - start:.0f} s.", err=True)


def _run_every_job(path: Path, dtype: str) -> None:
    """One tiny job of each kind. A new kernel must be reached from here."""
    docs = pd.DataFrame(
        {
            "docno": list("abcd"),
            "title": _SAMPLE_TEXTS,
            "body": _SAMPLE_TEXTS[::-1],
            "query": "run instances",
            "price": 0.5,
        }
    )
    index = fts.Index.build(
        docs,
        ["title", "body"],
        id_column="docno",
        store=True,
        positions=True,
        path=path,
        scorers=[partial(fts.BM25F, dtype=dtype)],
    )
    bm25 = fts.BM25F(index, dtype=dtype)
    weighted_pieces = fts.BM25F(index, piece_weight=0.5, dtype=dtype)
    for lexical in (bm25, weighted_pieces):
        lexical.explain(docs)
        fts.features(docs, lexical, positional=True)
    with_synonyms = fts.BM25F(index.with_synonyms([["run", "bucket"]]), dtype=dtype)
    fts.features(docs.assign(query="run"), with_synonyms)

    scorers: list[Any] = [
        bm25,
        fts.RM3(weighted_pieces),
        fts.Proximity(weighted_pieces),
        fts.Neighbours(weighted_pieces),
        fts.QueryLikelihood(index, dtype=dtype),
    ]
    for n_topics in (8, 32):  # Rows of topics come in two SIMD widths, and so do embeddings.
        scorers.append(fts.TopicScorer(index, n_topics, method="q", beta=1, max_iter=2, dtype=dtype))
        fts.PLSA(n_topics, dtype=dtype).fit(index)
    fts.PLSA(1, dtype=dtype).fit(index)  # With enough documents for each topic, the start looks for neighbours.
    many_pairs = docs.sample(_MANY_PAIRS, replace=True)
    for width in (16, 32):
        embeddings = fts.Embeddings(index, lambda texts, width=width: [[1] * width] * len(texts), n_jobs=1)
        embeddings.score(many_pairs)
    scorers.append(embeddings)
    for scorer in scorers:
        _run_every_query(scorer, docs)

    bm25.replace(n_jobs=1).score(many_pairs)
    bm25.score_matrix(_SAMPLE_TEXTS)
    for model in (fts.TfIdf, fts.QueryLikelihood, fts.DotProduct):  # Each formula has kernels of its own.
        model(index, dtype=dtype).search("run instances")
        model(index, dtype=dtype).score(docs[:1])
        model(index, dtype=dtype).score(docs.assign(query="run*"), syntax=True)
    log = docs.assign(label=[1, 0, 1, 0])
    fts.Reranker(weighted_pieces).fit(log).rerank(log, keep=True)
    _run_text_jobs(index, docs)
    index.drop(["a"]).add(docs[:1])
    corpus_of(index).ids.hashes(docs.docno)


def _run_every_query(scorer: Any, docs: pd.DataFrame) -> None:
    scorer.score(docs)
    scorer.score(docs.assign(query=_QUERY_WITH_EVERY_OPERATOR), syntax=True)
    scorer.search(docs.assign(qid=range(len(docs))), within="title")

    combined_filters = {"min_match": 2, "include": docs.assign(qid=0)}
    for filters in ({}, {"min_score": 0.1}, {"min_match": 2}, {"phrases": "whole"}, combined_filters):
        scorer.search("run instances", **filters)
        scorer.search("run instances", exclude=["a"], **filters)

    queries = ["run", _QUERY_WITH_EVERY_OPERATOR]
    for arguments in ({}, {"syntax": True}, {"between": {"price": (0, 1)}}, {"syntax": True, "exclude": ["a"]}):
        for grouping in (None, "title"):
            scorer.search(queries, **arguments, collapse=grouping)
            scorer.count(queries, **arguments, by=grouping)


def _run_text_jobs(index: Any, docs: pd.DataFrame) -> None:
    fts.Analyzer(ngrams=3, strip_html=True).tokenize("<p>東京</p>")
    fts.Analyzer(connectors="+").tokenize("C++")
    fts.BM25F(index.with_synonyms([["a bucket", "pail"]])).search("a bucket")
    fts.highlight(docs.assign(query='"run instances"'), index, "body")
    fts.highlight(docs, index, "body", spans=True)
    fts.passages(docs, "body")
    fts.match(docs, docs, ["title", "body"], one_to_one=True)
    fts.duplicates(docs, "title", within="query")
    fts.Speller(index, min_df=1).correct("bukcet")


def _run_large_index_job(path: Path, dtype: str) -> None:
    """Reach the kernels for counts over 255, which take two bytes, and for an index that is checked as it is read."""
    text = "oak " * 256 + " ".join(_SAMPLE_TEXTS)
    docs = pd.DataFrame({"text": text, "padding": " " * 2**25}, index=[0])
    make_scorer = partial(fts.BM25F, dtype=dtype)
    index = fts.Index.build(docs, "text", store="padding", path=path, scorers=[make_scorer])
    make_scorer(index).search("oak")
    fts.PLSA(1, dtype=dtype).fit(index)
