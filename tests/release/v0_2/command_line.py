"""What release 0.2.0 added on the command line."""

import contextlib
import io
import shlex
import sys
from pathlib import Path
from types import SimpleNamespace

import pandas as pd
import pytest
from click.testing import CliRunner
from dask.distributed import LocalCluster
from release.examples import DOCS, LESSONS, NEW, PAIRS, QRELS, QUERIES, contents, renamed
from release.recording import case, command, exit_code, roughly, table, write
from release.v0_2.examples import (
    LOG,
    OURS,
    POSITIVES,
    SHOP,
    SHOPPERS,
    TERMS,
    THEIRS,
    Letters,
    brief,
    candidates,
    overlap,
)

import fts_batch as fts
from fts_batch.cli import main

FORMULA = "--weights title=3 --b 0.5 --k1 1.2 --variant bm25l --delta 0.3 --piece-weight 0.5"
OTHER_NAMES = "--query text --doc page"


def write_shop():
    frames = {"docs": SHOP, "pairs": PAIRS, "queries": SHOPPERS, "terms": TERMS, "log": LOG, "positives": POSITIVES}
    frames |= {"lessons": LESSONS, "qrels": QRELS, "renamed": renamed(LOG), "new": NEW, "few": LOG[:6]}
    for name, frame in frames.items():
        frame.to_csv(f"{name}.csv", index=False)
    command("index docs.csv --fields title,body --store all --positions --out index")


def facts(index):
    """What `info` says, but for the size on disk and how the analyzer and the scorers are spelled."""
    lines = command(f"info {index}").splitlines()
    return [
        line.split() for line in lines if line.startswith(("doc", "terms", "field", "positions", "stored", "shards"))
    ]


def tables(*lines):
    return [(line, brief(table(line))) for line in lines]


@case
def command_line_index():
    write_shop()
    yield "info", facts("index")
    write("page.csv", "docno,text\na,<p>The server-side <b>lamp</b> of 42</p>\n")
    for flags in ("--strip-html --ngrams 4 --numbers", "--connectors - --split-connectors --min-length 2 --no-numbers"):
        command(f"index page.csv --fields text -o page --overwrite {flags}")
        yield flags, contents(fts.Index.load("page"))
    for flags in (
        FORMULA,
        "--model tfidf --sublinear",
        "--model query-likelihood --mu 20",
        "--model proximity --ordered 0.5 --unordered 0.2 --window 3",
    ):
        command(f"index docs.csv --fields title,body --store shop,stars --positions -o scored --overwrite {flags}")
        yield from tables(f"search scored queries.csv -k 2 {flags}", f"score scored pairs.csv {flags}")
    yield "stored", fts.Index.load("scored").documents(["d01"])
    yield "compile", [exit_code("compile --help"), exit_code("compile --dtype float8")]


@case
def command_line_search():
    write_shop()
    yield from tables(
        "search index queries.csv -k 2 --within shop --fetch title,stock --keep all --boost stars --min-score 5",
        "search index queries.csv -k 1 --keep user,query",
        "search index terms.csv -k 2",
        "search index --text '\"oak birch\" elm' --phrases quoted --slop 1",
        "search index --text 'oak elm' --phrases whole --highlight body --words 3 --tags [ ]",
        "search index --text 'oakelm brigde' --spell -k 2",
        "score index pairs.csv --boost stars",
        "highlight index few.csv --field body",
        f"highlight index renamed.csv --field title --words 1 --tags '<em>' '</em>' {OTHER_NAMES} -j 1 --no-progress",
        "passages new.csv --field body",
    )
    for line in ("search index queries.csv -k 2", "score index pairs.csv"):
        yield f"{line}, neighbours", roughly(table(f"{line} --neighbours --neighbours-n 3 --neighbours-weight 0.5"))
    command("passages docs.csv --field body --id docno --words 4 --overlap 1 --out passages.parquet")
    yield "passages", pd.read_parquet("passages.parquet")[["docno", "body", "shop"]][:6]
    command("index passages.parquet --fields title,body --store body --out passages")
    yield from tables("search passages queries.csv --best-passage -k 2 --depth 20 --fetch body")


@case
def command_line_files():
    write_shop()
    QUERIES.to_feather("queries.feather")
    QUERIES.to_json("queries.json", orient="records")
    QUERIES.to_csv("bare.csv", sep=";", header=False, index=False)
    write("titled.csv", "Our queries\n\nQID|Query\n007|oak\n")
    with pd.ExcelWriter("book.xlsx") as book:
        for sheet, frame in {"old": QUERIES[:1], "new": QUERIES[1:], "docs": DOCS[:2]}.items():
            frame.to_excel(book, sheet_name=sheet, index=False)
    sources = ["queries.feather", "queries.json", "titled.csv", "book.xlsx --sheet new"]
    sources += ["bare.csv --names qid,query", "bare.csv --columns qid,query"]
    yield from tables(*(f"search index {source} -k 1" for source in sources))
    for flags, text in {
        "": QUERIES.to_csv(index=False),
        "--format jsonl": QUERIES.to_json(orient="records", lines=True),
    }.items():
        piped = CliRunner().invoke(main, shlex.split(f"search index - -k 1 {flags}"), text, catch_exceptions=False)
        yield f"piped {flags}", pd.read_csv(io.StringIO(piped.stdout), dtype={"score": "float32"})
    command("index book.xlsx --fields title,body --out book")
    yield "workbook", contents(fts.Index.load("book"))
    command("score index pairs.csv --out scored.feather")
    command("score index pairs.csv --out scored.json")
    yield (
        "out",
        [
            pd.read_feather("scored.feather"),
            pd.read_json("scored.json", precise_float=True).astype({"score": "float32"}),
        ],
    )
    table("search index queries.csv").to_csv("run.csv", header=False, index=False)
    POSITIVES[["docno", "label", "qid"]].to_csv("judged.csv", header=False, index=False)
    yield (
        "evaluate",
        roughly(table("evaluate run.csv judged.csv --names qid,docno,score,rank --qrels-columns docno,label,qid")),
    )


@case
def command_line_learning():
    write_shop()
    yield (
        "features",
        roughly(
            table(
                "features index few.csv --positional --columns ctr --priors stars,is_new "
                "--scorers rm3,tfidf,query-likelihood,neighbours --neighbours-n 3"
            )
        ),
    )
    command(f"features index renamed.csv {OTHER_NAMES} {FORMULA} --out features.parquet")
    yield "their options", pd.read_parquet("features.parquet")[:3]
    for line in (
        "train index log.csv --label clicked --columns ctr --priors stars --scorers tfidf --folds 3 --seed 1",
        f"train index renamed.csv --label clicked {OTHER_NAMES} --qid topic --title body {FORMULA}",
        "train index lessons.csv qrels.csv --depth 5 --model linear --priors stars",
    ):
        importances = table(f"{line} --out model --overwrite")
        yield (
            line,
            roughly([brief(importances.sort_values(importances.columns[0])), table("rerank index model few.csv")]),
        )
    command(f"rerank index model renamed.csv {OTHER_NAMES} --qid topic --out ranked.parquet")
    yield "rerank", roughly(pd.read_parquet("ranked.parquet")[:6])
    command("train index lessons.csv qrels.csv --retriever tfidf --depth 3 -o model --overwrite")
    yield "retriever", candidates(fts.Reranker.load("model", fts.Index.load("index")).search(QUERIES, 3))
    command("train index log.csv --label clicked --priors stars --model lambdamart -o trees")
    yield "lambdamart learns", fts.evaluate(table("rerank index trees log.csv"), label="clicked").iloc[0] > 0.95
    for line in (
        f"tune index log.csv --label clicked {FORMULA}",
        "tune index lessons.csv qrels.csv -m RR@2 --folds 3 --seed 1",
    ):
        yield line, [command(f"{line} --n-trials 1 --out trials.csv").split(), pd.read_csv("trials.csv")]
    for flags in (
        "",
        "-n 2 --skip 1 --fetch title --model tfidf --sublinear",
        f"-n 2 --margin 0.95 --within shop {FORMULA}",
    ):
        found = table(f"negatives index queries.csv positives.csv {flags}")
        yield f"negatives {flags}", found.astype({"positive_score": "float32", "negative_score": "float32"})


@contextlib.contextmanager
def models_in_folders():
    """The command line takes no function, so a stand-in for sentence-transformers runs one for each folder."""

    def file_path(folder, name, subfolder=""):
        return str(path) if (path := Path(folder, subfolder, name)).exists() else None

    library = SimpleNamespace(
        SentenceTransformer=lambda *_, **__: Letters,
        CrossEncoder=lambda *_, **__: overlap,
        util=SimpleNamespace(load_file_path=file_path),
    )
    write("letters/config_sentence_transformers.json", '{"model_type": "SentenceTransformer"}')
    write("overlap/config_sentence_transformers.json", '{"model_type": "CrossEncoder"}')
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(sys.modules, "sentence_transformers", library)
        yield


@case
def command_line_models():
    write_shop()
    # Without --progress, the libraries beneath sentence-transformers would be asked to hide their bars.
    letters = "--embedding-model letters --cache vectors --device cpu --progress"
    with models_in_folders():
        for line in (
            f"search index queries.csv -k 2 --model embeddings {letters}",
            f"search index queries.csv -k 2 --hybrid --hybrid-weights 1,2 --hybrid-depth 18 {letters}",
            f"score index pairs.csv --hybrid {letters}",
            "score index pairs.csv --model cross-encoder --cross-encoder overlap --progress",
            f"features index few.csv --scorers embeddings,hybrid,cross-encoder --cross-encoder overlap {letters}",
        ):
            yield line, roughly(brief(table(line)))
        command(f"train index log.csv --label clicked --priors stars --scorers embeddings,hybrid -o model {letters}")
        yield "rerank", roughly(table(f"rerank index model few.csv {letters}"))


@case
def command_line_matching():
    OURS.to_csv("ours.csv", index_label="sku")
    THEIRS.to_csv("theirs.csv", index_label="sku")
    yield from tables(
        "match ours.csv theirs.csv --on name",
        "match ours.csv theirs.csv --on name=2,street=1 --id sku --one-to-one --within town -j 1 --no-progress",
        "match ours.csv theirs.csv --on name,street -k 2 --min-score 0.3 --ngrams 0 --stemmer english",
        "duplicates theirs.csv --on name",
        "duplicates theirs.csv --on name --min-score 0.3 --within town --name cluster --stopwords english",
    )


@case
def command_line_topics():
    write_shop()
    command("topics index --topics 1 --solver fast --save model --report first.html")
    command("topics model --index index --out second.html")
    command("topics index --topics 2 --out other/")
    yield "saved", [fts.PLSA.load("model").solver, fts.PLSA.load("other").n_topics]
    yield (
        "reports",
        [
            "north" in Path(name).read_text() or "south" in Path(name).read_text()
            for name in ("first.html", "second.html")
        ],
    )
    yield "apply", roughly(table("topics model --apply new.csv").drop(columns="topic_label"))
    yield "its options", table("topics other --apply queries.csv --fields query --name theme").columns


@case
def command_line_on_a_scheduler():
    write_shop()
    local = {"host": "127.0.0.1", "protocol": "tcp", "dashboard_address": None}
    with LocalCluster(n_workers=1, processes=False, **local) as cluster:
        flag = f"--scheduler {cluster.scheduler_address}"
        command(f"index docs.csv --fields title,body --store shop,title --positions -o shards --shard-size 10 {flag}")
        yield "score", table(f"score shards pairs.csv --model query-likelihood {flag}")
        yield "within", table(f"search shards queries.csv -k 2 --within shop --fetch title --keep user {flag}")
        yield "phrase", table(f"search shards -t 'oak elm' --phrases whole --model proximity {flag}")
    yield "info", facts("shards")
