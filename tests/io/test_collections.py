import pandas as pd
import polars as pl
import pytest

import fts_batch as fts
from fts_batch import io

RUN = pd.DataFrame({"qid": ["007", "007", "NA"], "docno": ['a"1', "b,", "null"], "score": [2.5, 0.1, 3.0]})
QRELS = [["007", "NA", 2], ["8", "d", 0]]


@pytest.mark.parametrize("name", ["r.trec", "r", "r.txt.gz", "r.csv", "r.tsv.gz", "r.jsonl", "r.parquet"])
def test_a_run_comes_back_as_written(tmp_path, name):
    io.write_run(RUN, tmp_path / name)
    assert io.read_run(tmp_path / name).to_dict("list") == RUN.assign(rank=[1, 2, 1]).to_dict("list")
    assert [path.name for path in tmp_path.iterdir()] == [name]


def test_a_trec_run_has_six_fields_and_no_spaces_in_ids(tmp_path):
    io.write_run(RUN[1:2], path := tmp_path / "r.trec")
    with pytest.raises(ValueError, match="'a b'"):
        io.write_run(RUN.assign(docno="a b"), path)
    assert path.read_text() == "007 Q0 b, 1 0.1 fts_batch\n"


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("qrels", "007 0 NA 2\n\n8\t0  d 0 \r\n"),
        ("qrels.tsv", "007\t0\tNA\t2\n8\t0\td\t0\n"),
        ("qrels.tsv", "query-id\tcorpus-id\tscore\n007\tNA\t2\n8\td\t0\n"),
        ("qrels.csv", "Query Id, Doc Id, Relevance\n007, NA, 2\n8, d, 0\n"),
        ("qrels.csv", "Judgments\nQID;sku;Label\n007;NA;2\n;;\n8;d;0\n"),
    ],
)
def test_judgments_in_any_form(tmp_path, name, text):
    (tmp_path / name).write_text(text)
    assert io.read_qrels(tmp_path / name).to_numpy().tolist() == QRELS


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1 0 a 1\n1 b 1\n", "row 2"),
        ("qid,docno,label\nTotal,,3\n", "row 1 lacks"),
        ("1 0 a 1\n1 0 b yes\n", "row 2.*'yes'"),
        ("1 Q0 a 1 2.0 x\n", "too many"),
    ],
)
def test_bad_judgments_name_their_row(tmp_path, text, message):
    (tmp_path / "qrels.txt").write_text(text)
    with pytest.raises(ValueError, match=message):
        io.read_qrels(tmp_path / "qrels.txt")


def test_the_beir_layout(beir):
    docs, queries, qrels = io.read_beir(beir)
    assert docs.to_dict("list") == {"docno": ["1", "2"], "text": ["a tree", "2024-01-02"], "title": ["Oak", "Elm"]}
    assert queries.to_numpy().tolist() == [["5", "oak"]]
    assert qrels.to_numpy().tolist() == [["5", "1", 1]]
    with pytest.raises(FileNotFoundError, match=r"dev\.tsv"):
        io.read_beir(beir, split="dev")


@pytest.mark.parametrize(
    ("text", "columns"),
    [
        ("1\ta\t1\n1\tb\t2\n", None),
        ("1 a 1\n1 b 2\n", None),
        ("Rank,qid,docno\n1,1,a\n2,1,b\n", None),
        ("a 1 1\nb 1 2\n", ["docno", "qid", "rank"]),
    ],
)
def test_a_run_with_only_ranks(tmp_path, text, columns):
    (path := tmp_path / "run.tsv").write_text(text)
    assert io.read_run(path, columns=columns).to_numpy().tolist() == [["1", "a", -1, 1], ["1", "b", -2, 2]]


@pytest.mark.parametrize("text", ["1 a 0.5\n1 b 0.7\n", "1 a 9\n1 b 3\n"])
def test_scores_are_not_taken_for_ranks(tmp_path, text):
    (path := tmp_path / "run.txt").write_text(text)
    with pytest.raises(ValueError, match="--names qid,docno,score"):
        io.read_run(path)


def test_signed_and_unsigned_parts_keep_their_ids(tmp_path):
    for part, docno in enumerate([2**53 + 1, 2**63 + 1]):
        pd.DataFrame({"qid": [1], "docno": [docno], "score": 1.0}).to_parquet(tmp_path / f"{part}.parquet")
    assert io.read_run(tmp_path).docno.tolist() == [2**53 + 1, 2**63 + 1]


def test_write_run_takes_polars(tmp_path):
    fts.io.write_run(pl.DataFrame({"qid": [1, 1], "docno": ["a", "b"], "score": [1.0, 2.0]}), tmp_path / "run.trec")
    assert fts.io.read_run(tmp_path / "run.trec").set_index("docno")["rank"].to_dict() == {"a": 2, "b": 1}
