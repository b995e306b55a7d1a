"""What any release saved still opens, and gives what it gave under 0.3."""

import json
import shutil

import pandas as pd
import pytest
from release.folders import PLAIN, RESULTS, SAVED, command, of_index, plain, results_of

import fts_batch as fts

pytestmark = pytest.mark.filterwarnings("ignore:.*(PyStemmer|no model_id)")
RECORDED = json.loads(RESULTS.read_text("utf-8"))
INDEXES = [name for name in RECORDED if name.startswith("index")]


def leaves(value, place=""):
    """Nested lists and dicts as one flat dict."""
    if not isinstance(value, list | dict):
        return {place: value}
    items = value.items() if isinstance(value, dict) else enumerate(value)
    return {key: leaf for name, item in items for key, leaf in leaves(item, f"{place}/{name}").items()}


def assert_as_recorded(results, name):
    expected = leaves(RECORDED[name])
    floats = {key: pytest.approx(leaf, rel=1e-4, abs=1e-4) for key, leaf in expected.items() if isinstance(leaf, float)}
    assert leaves(plain(results)) == expected | floats


def test_every_folder_is_recorded():
    assert sorted(RECORDED) == sorted(path.name for path in SAVED.iterdir())


@pytest.mark.parametrize("name", RECORDED)
def test_a_folder_gives_what_it_gave(name, tmp_path):
    assert_as_recorded(results_of(name, shutil.copytree(SAVED / name, tmp_path / name)), name)


@pytest.mark.parametrize("name", INDEXES)
def test_an_index_is_whole_after_it_is_saved_in_todays_format(name, tmp_path):
    command(f"update '{shutil.copytree(SAVED / name, tmp_path / name)}'")
    assert_as_recorded(of_index(fts.Index.load(tmp_path / name, check=True)), name)


@pytest.mark.parametrize("name", ["index-text-2", "index-text-3", "index-command-3"])
def test_an_index_takes_back_its_own_documents(name):
    index = fts.Index.load(SAVED / name)
    changed = index.drop(index.ids[-4:]).add(index.documents(index.ids[-4:]))
    assert list(changed.terms) == list(index.terms)
    pd.testing.assert_frame_equal(fts.BM25F(changed).search(PLAIN), fts.BM25F(index).search(PLAIN))
