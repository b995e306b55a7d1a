"""``fts-batch compile``: filling the kernel cache ahead, for an image or a cluster."""

import tempfile
import time
import warnings
from functools import partial
from pathlib import Path
from typing import Any

import click

import fts_batch as fts
from fts_batch.cli._help import command, option
from fts_batch.index import corpus_of

_TEXTS = ["RunInstances starts an instance", "Stop the instances", "Delete a bucket", "A bucket of tools"]
_OPERATORS = '+run -"stop the" title:an inst* bukcet~ tools^2'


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
    # Windows cannot remove the files that are still mapped.
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder, warnings.catch_warnings(action="ignore"):
        for dtype in dtypes:
            _run_every_job(Path(folder, dtype), dtype)
            _run_large_jobs(Path(folder, f"large {dtype}"), dtype)
    click.echo(f"The kernels are compiled, in {time.perf_counter() - start:.0f} s.", err=True)


def _run_every_job(path: Path, dtype: str) -> None:
    import pandas as pd

    docs = pd.DataFrame({"docno": list("abcd"), "title": _TEXTS, "body": _TEXTS[::-1], "query": "run instances"})
    docs["price"] = 0.5
    saved: dict[str, Any] = {"path": path, "scorers": [partial(fts.BM25F, dtype=dtype)]}
    index = fts.Index.build(docs, ["title", "body"], id_column="docno", store=True, positions=True, **saved)
    for piece_weight in (1, 0.5):
        bm25 = fts.BM25F(index, piece_weight=piece_weight, dtype=dtype)
        bm25.explain(docs)
        fts.features(docs, bm25, positional=True)
    scorers: list[Any] = [
        fts.BM25F(index, dtype=dtype),
        fts.RM3(bm25),
        fts.Proximity(bm25),
        fts.Neighbours(bm25),
        fts.QueryLikelihood(index, dtype=dtype),
    ]
    for n_topics in (8, 32):  # Rows of topics come in two widths.
        scorers += [fts.TopicScorer(index, n_topics, method="q", beta=1, max_iter=2, dtype=dtype)]
    for width in (16, 32):
        embeddings = fts.Embeddings(index, lambda texts, width=width: [[1] * width] * len(texts), n_jobs=1)
        embeddings.score(docs.sample(1 << 15, replace=True))
    scorers.append(embeddings)
    for scorer in scorers:
        scorer.score(docs)
        filters = {"min_match": 2, "include": docs.assign(qid=0)}
        for options in ({}, {"min_score": 0.1}, {"min_match": 2}, {"phrases": "whole"}, filters):
            scorer.search("run instances", **options)
            scorer.search("run instances", exclude=["a"], **options)
        queries = docs.assign(qid=range(len(docs)))
        scorer.search(queries, within="title")
        scorer.score(docs.assign(query=_OPERATORS), syntax=True)
        for asked in ({}, {"syntax": True}, {"between": {"price": (0, 1)}}, {"syntax": True, "exclude": ["a"]}):
            for grouping in (None, "title"):
                scorer.search(["run", _OPERATORS], **asked, collapse=grouping)
                scorer.count(["run", _OPERATORS], **asked, by=grouping)
    scorers[0].replace(n_jobs=1).score(docs.sample(1 << 15, replace=True))
    fts.Analyzer(ngrams=3, strip_html=True).tokenize("<p>東京</p>")
    fts.Analyzer(connectors="+").tokenize("C++")
    log = docs.assign(label=[1, 0, 1, 0])
    fts.Reranker(bm25).fit(log).rerank(log, keep=True)
    fts.TfIdf(index, dtype=dtype).search("run instances")
    scorers[0].score_matrix(_TEXTS)
    fts.highlight(docs.assign(query='"run instances"'), index, "body")
    fts.highlight(docs, index, "body", spans=True)
    fts.Index.build(docs, "body", analyzer=fts.Analyzer(synonyms=[["a bucket", "pail"]]), positions=True)
    fts.passages(docs, "body")
    fts.match(docs, docs, ["title", "body"], one_to_one=True)
    fts.duplicates(docs, "title", within="query")
    fts.Speller(index, min_df=1).correct("bukcet")
    index.drop(["a"]).add(docs[:1])
    corpus_of(index).ids.hashes(docs.docno)


def _run_large_jobs(path: Path, dtype: str) -> None:
    """A count over 255 takes two bytes, and a large index is checked only where it is read."""
    import pandas as pd

    docs = pd.DataFrame({"text": "oak " * 256 + " ".join(_TEXTS), "padding": " " * 2**25}, [0])
    scorers = [partial(fts.BM25F, dtype=dtype)]
    index = fts.Index.build(docs, "text", store="padding", path=path, scorers=scorers)
    scorers[0](index).search("oak")
