"""Release 0.1.0 on the command line."""

import pandas as pd
from dask.distributed import LocalCluster
from release.examples import (
    DOCS,
    contents,
    settings,
    write_folders,
    write_tables,
)
from release.recording import case, command, exit_code, roughly, table, write

import fts_batch as fts
from fts_batch.index import Index
from fts_batch.topics import PLSA


@case
def command_line_index():
    write_tables()
    write_folders()
    yield "by default", [contents(Index.load("index")), settings(Index.load("index").analyzer)]
    yield "info", [line.split() for line in command("info index").splitlines() if line.startswith(("doc", "terms"))]
    write("odd.tsv", 'page\ttext\ncafé\t"the Running GetObject\nb\toak boats\n', "cp1252")
    write("stop.txt", "oak\nthe\n")
    for flags in (
        "--split --fold-accents --stopwords none --jobs 1 --progress",
        "--no-split --keep-accents --connectors : --stopwords stop.txt --stemmer english -j 2 --no-progress",
        "--pretokenized",
    ):
        command(f"index odd.tsv --fields text --id page -o index --overwrite --encoding cp1252 --no-quotes {flags}")
        yield flags, [contents(Index.load("index")), settings(Index.load("index").analyzer)]
    DOCS[:2].to_parquet("part-0.parquet", index=False)
    DOCS[2:4].to_parquet("part-1.parquet", index=False)
    DOCS[:2].to_json("docs.jsonl.gz", orient="records", lines=True)
    for source in ("site --stopwords english", "beir", "'part-*.parquet' --fields body", "docs.jsonl.gz --fields body"):
        command(f"index {source} -o index --overwrite")
        yield source, contents(Index.load("index"))
    yield "errors", [exit_code(line) for line in ("index beir -o index", "info nowhere", "info", "nothing")]
    yield "help", [exit_code(line) for line in ("--help", "-h", "--version", "search --help")]


@case
def command_line_scoring():
    write_tables()
    write_folders()
    write("odd.tsv", 'topic\ttext\tpage\ncafé\t"oak mapel\td00\n', "cp1252")
    formula = "--weights title=3,body=0.5 --b title=0.3 --k1 1.2 --variant bm25l --delta 0.3 --piece-weight 0.5"
    reading = "--query text --encoding cp1252 --no-quotes --spell"
    for line in (
        "score index pairs.csv",
        f"score index pairs.csv {formula} --name bm25 --jobs 1 --progress",
        f"score index odd.tsv --doc page {reading} --b 0.5 -j 2 --no-progress",
        "score index unknown.csv --missing nan",
        "search index queries.csv",
        f"search index queries.csv -k 2 {formula} --jobs 1 --progress",
        f"search index odd.tsv --qid topic {reading} --min-match all -j 2 --no-progress",
        "search index --text 'oak elm maple' -t 'otter river' --min-match 2",
        "search index beir -k 1",
    ):
        yield line, table(line)
    command("score index pairs.csv --out scored.parquet")
    command("score index pairs.csv -o scored.jsonl --missing raise")
    yield "parquet", pd.read_parquet("scored.parquet")
    yield "json lines", pd.read_json("scored.jsonl", lines=True, precise_float=True).astype({"score": "float32"})
    yield "errors", [exit_code("score index unknown.csv"), exit_code("search index")]

    command("search index queries.csv --out run.trec")
    command("search index queries.csv -k 2 -o old.tsv")
    yield "runs", [fts.io.read_run(name).astype({"score": "float32"}) for name in ("run.trec", "old.tsv")]
    write("odd.csv", "topic,page,score\ncafé,a,2\ncafé,b,0\n", "cp1252")
    for line in (
        "evaluate run.trec qrels.csv",
        "evaluate run.trec beir --measure AP -m RR@10 --per-query",
        "evaluate run.trec qrels.csv --baseline old.tsv -m R@10",
        "evaluate odd.csv odd.csv --qid topic --doc page --encoding cp1252 --per-query",
    ):
        yield line, roughly(table(line).to_dict("list"))
    command("evaluate run.trec qrels.csv --out means.csv")
    command("evaluate run.trec qrels.csv -o means.parquet")
    yield "means", [pd.read_csv("means.csv"), pd.read_parquet("means.parquet")]


@case
def command_line_topics():
    write_tables()
    words = table("topics index --save model")
    model = PLSA.load("model")
    yield "by default", [words.columns, words.shape, model.terms_, model.beta_, model.max_iter, model.random_state]
    flags = "--stopwords none --min-df 5 --max-df 0.9 --beta 0.9 --max-iter 50 --seed 7 --save model --overwrite"
    command(f"topics index --topics 1 --words 1 {flags} --out words.csv --jobs 1 --progress")
    model = PLSA.load("model")
    yield "flags", roughly([pd.read_csv("words.csv"), model.terms_, model.beta_, model.max_iter, model.random_state])
    command("topics index --topics 2 --words 3 --beta auto -o words.parquet -j 2 --no-progress")
    yield "auto", pd.read_parquet("words.parquet")[["topic", "rank"]]


@case
def command_line_on_a_scheduler():
    write_tables()
    local = {"host": "127.0.0.1", "protocol": "tcp", "dashboard_address": None}
    with LocalCluster(n_workers=1, processes=False, **local) as cluster:
        flag = f"--scheduler {cluster.scheduler_address}"
        command(f"index docs.csv --fields title,body --out shards --shard-size 10 {flag}")
        yield "score", table(f"score shards pairs.csv {flag}")
        yield "search", table(f"search shards queries.csv -k 2 {flag}")
    yield "shards", [fts.distributed.open_index("shards").n_shards, exit_code("info shards")]


@case
def command_line_on_workers():
    write_tables()
    yield "search", table("search index queries.csv -k 2 --workers 1")


@case
def demo():
    yield "columns", fts.datasets.aws_api().columns
    yield "pairs", "1,234" in command("demo --pairs 1234 --service sqs --service sns")
