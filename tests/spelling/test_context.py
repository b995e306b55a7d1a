import math
from collections import Counter
from itertools import pairwise
from unittest import mock

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from effort import examples
from hypothesis import given, settings
from hypothesis import strategies as st

import fts_batch as fts
from fts_batch import Analyzer, Index, Speller
from fts_batch.spelling._context import BigramModel

TEXT = [
    *["a dead letter queue", "at a later time", "the later version", "delete bucket now", "open the database"] * 30,
    *["raw data", "base image", "SendBatch", "one match", "one match", "log in here", "login page", "x_PutItems"] * 3,
    *["it doesn't work", "we set it", "東京都 大学", "café noir", "ec2 host", "cannot"] * 30,
]
ANALYSES = [{}, {"stemmer": "english", "stopwords": "english"}, {"stemmer": "portuguese"}, {"connectors": "-"}]
SHARED = [
    ("dead leter queue", "dead letter queue"),
    ("a leter time", "a later time"),
    ('"Dead LETER" queue', '"Dead LETTER" queue'),
    ("daed leter", "dead letter"),
    ("open the data base", "open the database"),
    ('Open the "Data base"', 'Open the "Database"'),
    ("Deletebucket now", "Delete bucket now"),
    ("open teh database", "open the database"),
    ("cafénoir", "cafe noir"),
    ("東京 dead leter 大学", "東京 dead letter 大学"),
]


def index_of(texts, positions=True, **analysis):
    return Index.build(pd.DataFrame({"text": texts}), ["text"], analyzer=Analyzer(**analysis), positions=positions)


@pytest.mark.parametrize("analysis", [*ANALYSES, {"ngrams": 3}])
def test_neighbours_choose_join_and_split(analysis):
    typed, meant = zip(*SHARED, strict=True)
    assert Speller(index_of(TEXT, **analysis)).correct(list(typed)).tolist() == list(meant)


@pytest.mark.parametrize("analysis", ANALYSES)
def test_pieces_are_neighbours_and_parts_are_corrections(analysis):
    corrected = Speller(index_of(TEXT, **analysis)).correct(["DeadLeter", "send xatch", "xatch", "putitmes"])
    assert corrected.tolist() == ["DeadLetter", "send batch", "match", "putitems"]


@pytest.mark.parametrize("analysis", ANALYSES)
def test_what_is_never_joined_or_split(analysis):
    texts = ["log in", 'the "data" base', "the data, base", "RawData base", "raw_deletebucket", "sendbatch", "hostdead"]
    texts += ["it doesn't work", "data's et it", "ec 2 host", "ec2host", "東 京", "東京都大学", "the data", "base", ""]
    assert Speller(index_of(TEXT, **analysis)).correct(texts).tolist() == texts


def test_tokens_of_the_user_are_weighed_but_not_joined_or_split():
    corrected = Speller(index_of(TEXT, pretokenized=True)).correct(["dead leter", "the data base", "deletebucket"])
    assert corrected.tolist() == ["dead letter", "the data base", "deletebucket"]


def test_a_word_joins_only_its_likelier_neighbour():
    speller = Speller(index_of(["notebook"] * 300 + ["bookcase"] * 900))
    assert speller.correct("note book case")[0] == "note bookcase"


def test_context_can_be_turned_off_and_needs_positions():
    typed, bag = ["dead leter", "the data base", "deletebucket"], index_of(TEXT, positions=False)
    for speller in (Speller(index_of(TEXT), context=False), Speller(bag)):
        assert speller.correct(typed).tolist() == ["dead later", *typed[1:]]
    with pytest.raises(ValueError, match=r"context=True needs .* positions=True"):
        Speller(bag, context=True)
    with pytest.raises(TypeError, match="context must be"):
        Speller(bag, context="yes")


def test_nothing_to_correct_or_to_correct_to():
    assert Speller(index_of(TEXT)).correct([]).empty
    assert Speller(index_of(TEXT)).correct([None, "?"]).isna().tolist() == [True, False]
    assert Speller(index_of([""])).correct("oak tree").tolist() == ["oak tree"]


@pytest.fixture(scope="module")
def spellers():
    return [Speller(index_of(TEXT), n_jobs=n_jobs) for n_jobs in (1, 2)]


parts = st.sampled_from(
    ["dead", "leter", "Leter", "data", "base", "the", "delete", "bucket", "東京", "é", *"    '\"_\xad"]
)


@settings(max_examples=examples(40))
@given(st.lists(st.lists(parts, max_size=9).map("".join), max_size=6))
def test_a_result_depends_on_neither_batch_nor_threads(spellers, queries):
    expected = [spellers[0].correct([query])[0] for query in queries]
    assert spellers[0].correct(queries).tolist() == expected
    with mock.patch("fts_batch.spelling._speller._BYTES_PER_CHUNK", 20):
        assert spellers[1].correct(queries).tolist() == expected


PIECES = {
    "oak": ["oak"],
    "Oak": ["oak"],
    "the": ["the"],
    "OakElm": ["oak", "elm"],
    "elm_elm_ash": ["elm", "elm", "ash"],
}
values = st.lists(st.sampled_from(list(PIECES)), max_size=5)


@settings(max_examples=examples(60))
@given(st.lists(st.lists(values, min_size=1, max_size=3), min_size=1, max_size=4), st.integers(1, 9))
def test_the_model_is_that_of_a_plain_count(docs, chunk):
    counts, pairs = Counter(), Counter()
    for value in (value for doc in docs for value in doc):
        for word in value:
            counts.update({word.lower(), *PIECES[word]})
            pairs.update(pairwise(PIECES[word]))
        for left, right in pairwise(value):
            pairs.update((a, b) for a in {left.lower(), PIECES[left][-1]} for b in {right.lower(), PIECES[right][0]})
    index = index_of([[" ".join(value) for value in doc] for doc in docs], stopwords="english")
    with mock.patch("fts_batch.spelling._context._CODES_PER_CHUNK", chunk):
        model = BigramModel(*index.reader.contents.positions, pa.array([], pa.large_string()), index.analyzer)
    words = [*counts, "unknown"]
    numbers = model.find(pa.array(words, pa.large_string()))
    for left, number in zip(words, numbers, strict=True):
        seen = [count for (first, _), count in pairs.items() if first == left]
        shares = [max(counts[right], 1) / max(counts.total(), 1) for right in words]
        if seen:
            kept = [max(pairs[left, right] - 0.9, 0) for right in words]
            shares = [(count + 0.9 * len(seen) * share) / sum(seen) for count, share in zip(kept, shares, strict=True)]
        assert model.log_after(np.full(len(words), number), numbers) == pytest.approx(list(map(math.log, shares)))


def test_no_s_is_split_off():
    index = fts.Index.build(pd.DataFrame({"text": ["the city's walls"] * 9}), "text", positions=True)
    assert fts.Speller(index).correct("citys walls").tolist() == ["city walls"]
