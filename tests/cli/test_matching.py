import io
from pathlib import Path

import pandas as pd
import pytest
from corpora import catalogues


@pytest.fixture(autouse=True)
def tables(run):
    Path("ours.csv").write_text("sku,name,year\n007,Sony PS-LX350H,1\n008,,1\n009,Bose radio,2\n")
    Path("theirs.csv").write_text("SKU,Name,year\nx,BOSE RADIO,1\ny,PSLX350H sony,1\n")
    Path("customers.csv").write_text("name,street,postcode\nAcme Ltd.,1 Elm,01\nACME Ltd,1 Elm,1\nacme ltd,1 elm,01\n")


def test_the_manuals_recipe_matches_and_groups(recipe):
    recipe("matching.md", "Fuzzy matching and duplicates")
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


@pytest.mark.parametrize("suffix", ["csv", "xlsx"])
def test_pairs_are_labelled_in_a_spreadsheet_and_then_matched(run, suffix):
    for name, table in zip(("ours.csv", "theirs.csv"), catalogues(), strict=True):
        table.to_csv(name)
    command, labels = "match ours.csv theirs.csv --id sku", ""
    for name in (f"first.{suffix}", f"second.{suffix}"):
        run(f"{command} --on name --compare price --suggest 30 {labels} --out {name}")
        pairs = (
            pd.read_csv(name) if suffix == "csv" else pd.read_excel(name)
        )  # As a spreadsheet does, it reads 007 as 7.
        pairs["label"] = (pairs.left == pairs.right).map({True: "Yes", False: "no "}).mask(pairs.index == 3)
        pairs = pairs.rename(columns=str.title)
        pairs.to_csv(name, sep=";", decimal=",", encoding="utf-8-sig") if suffix == "csv" else pairs.to_excel(name)
        labels += f" --labels {name}"
    found = run(f"{command} --on name --compare price {labels} --one-to-one --save learned").stdout
    assert sum(line[:3] == line[4:7] for line in found.splitlines()) > 90
    assert run(f"{command} --matcher learned --one-to-one").stdout == found
    assert "may hold labels" in run(f"{command} --on name --suggest 5 --out first.{suffix}", 1).stderr
    swapped = "match theirs.csv ours.csv --id sku --on name"
    assert "the pairs were suggested for" in run(f"{swapped} {labels}", 1).stderr
    Path("odd.csv").write_text("left,right,label\n1,1E+17,1\n")
    assert "odd.csv, row 1: '1E+17' is not one row" in run(f"{command} --on name --labels odd.csv", 1).stderr
    assert "--suggest or --labels" in run(f"{command} --on name --compare price", 2).stderr


@pytest.mark.parametrize("flag", ["", "--no-pooled"])
def test_columns_are_compared_each_with_its_like(run, flag):
    Path("trips.csv").write_text("start,end\nLeeds,York\nYork,Leeds\n")
    assert run(f"duplicates trips.csv --on start,end {flag}").stdout.split()[1:] == ["Leeds,York,0", "York,Leeds,1"]


def test_labels_in_another_encoding_name_their_own_option(run):
    Path("names.csv").write_text("name\nAcme\nApex\n")
    Path("labels.csv").write_bytes("left,right,label,note\n1,1,1,café\n".encode("cp1252"))
    assert "with --labels-encoding" in run("match names.csv names.csv --on name --labels labels.csv", 1).stderr


def test_within_is_typed_across_batches(run):
    Path("names.csv").write_text("name,price\nAcme,10\nAcme,3\nAcme,10.0")  # An unended last line is a batch alone.
    assert run("duplicates names.csv --on name --within price").stdout.split()[1:] == [
        "Acme,10,0",
        "Acme,3,1",
        "Acme,10.0,0",
    ]
