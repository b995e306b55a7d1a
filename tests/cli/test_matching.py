import io
from pathlib import Path

import pandas as pd
import pytest


@pytest.fixture(autouse=True)
def tables(run):
    Path("ours.csv").write_text("sku,name,year\n007,Sony PS-LX350H,1\n008,,1\n009,Bose radio,2\n")
    Path("theirs.csv").write_text("SKU,Name,year\nx,BOSE RADIO,1\ny,PSLX350H sony,1\n")
    Path("customers.csv").write_text("name,street,postcode\nAcme Ltd.,1 Elm,01\nACME Ltd,1 Elm,1\nacme ltd,1 elm,01\n")


def test_the_manuals_recipe_matches_and_groups(recipe):
    recipe("matching.md", "Matching")
    assert Path("pairs.csv").read_text().splitlines()[0] == "left,right,score,rank,left_name,right_name"
    assert pd.read_csv("pairs.csv", dtype={"left": str}).to_numpy().tolist() == [
        ["007", "y", 1, 1, "Sony PS-LX350H", "PSLX350H sony"],
        ["009", "x", 1, 1, "Bose radio", "BOSE RADIO"],
    ]
    grouped = pd.read_csv("grouped.csv", dtype={"postcode": str})
    assert (grouped.postcode.tolist(), grouped.group.tolist()) == (["01", "1", "01"], [0, 1, 0])


def test_rows_are_numbered_from_one_and_within_meets_across_types(run):
    pd.read_csv("theirs.csv").to_parquet("theirs.parquet")
    found = pd.read_csv(io.StringIO(run("match ours.csv theirs.parquet --on name --within year").stdout))
    assert found[["left", "right"]].to_numpy().tolist() == [[1, 2]]


@pytest.mark.parametrize(("flags", "n_pairs"), [("", 1), ("--strip-html", 1), ("--ngrams 0", 0)])
def test_analyzer_flags_keep_the_trigrams(run, flags, n_pairs):
    assert len(run(f"match - theirs.csv --on name {flags}", stdin="name\nradios\n").stdout.splitlines()) == 1 + n_pairs


def test_analyzer_flags_keep_the_connectors(run):
    found = run("match - theirs.csv --on name --strip-html", stdin="name\nPS\N{EN DASH}LX350H sony\n").stdout
    assert pd.read_csv(io.StringIO(found)).score.tolist() == [1]


def test_a_wrong_column_names_its_option(run):
    assert "--on" in run("match ours.csv theirs.csv --on title", 1).stderr
    assert "--name" in run("duplicates ours.csv --on name --name year", 1).stderr
