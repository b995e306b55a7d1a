import polars as pl

import fts_batch as fts


def test_write_run_takes_polars(tmp_path):
    fts.io.write_run(pl.DataFrame({"qid": [1, 1], "docno": ["a", "b"], "score": [1.0, 2.0]}), tmp_path / "run.trec")
    assert fts.io.read_run(tmp_path / "run.trec").set_index("docno")["rank"].to_dict() == {"a": 2, "b": 1}


def test_read_markdown_gives_polars_for_polars():
    pages = fts.io.read_markdown(pl.Series(["# Oak\n[elm](b.md)"]))
    assert pages.select("docno", "title", "links").rows() == [(0, "Oak", ["b.md"])]
