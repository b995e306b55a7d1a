import struct

import numpy as np
import pyarrow as pa
from hypothesis import given
from hypothesis import strategies as st

from fts_batch._arrays import (
    SortedStrings,
    StringTable,
    _strings,
    argsort_strings,
    factorize,
    gather_strings,
    hash_strings,
    spans_of,
)


def arrow(strings):
    return pa.array(strings, pa.large_string())


@given(st.lists(st.text("aé\0", max_size=40)), st.lists(st.text("aé\0", max_size=40)))
def test_strings_are_numbered_as_a_dict_numbers_them(strings, others):
    numbers = {string: number for number, string in enumerate(dict.fromkeys(strings))}
    codes, distinct = factorize(arrow(strings), 1)
    assert codes.tolist() == [numbers[string] for string in strings]
    assert distinct.to_pylist() == list(numbers)
    assert StringTable(distinct).find(arrow(others + strings)).tolist() == [
        numbers.get(s, -1) for s in others + strings
    ]


def test_strings_with_one_hash_stay_apart():
    """The hash of sixteen bytes is a sum of two products, so any second half has a first that collides."""
    mixer, other, wrap = int(_strings._MULTIPLIER_A), int(_strings._MULTIPLIER_B), 2**64
    lows = [(-high * other * pow(mixer, -1, wrap) % wrap) ^ (16 * other % wrap) for high in range(200)]
    strings = pa.array([struct.pack("<QQ", low, high) for high, low in enumerate(lows)], pa.large_binary())
    assert len(set(hash_strings(strings))) == 1
    assert StringTable(strings[:100]).find(strings).tolist() == [*range(100), *[-1] * 100]
    assert factorize(pa.concat_arrays([strings, strings]), 1)[0].tolist() == [*range(200)] * 2


def test_a_table_that_grows_and_outgrows_the_cache_keeps_its_codes():
    strings = arrow([f"{number * 7919:x}" * (1 + number % 4) for number in range(300_000)])
    assert factorize(pa.concat_arrays([strings, strings]), 2)[0].tolist() == [*range(300_000)] * 2
    assert StringTable(strings[::2]).find(strings, 2).tolist() == [-1 if n % 2 else n // 2 for n in range(300_000)]


@given(st.sets(st.text("aé\0z", max_size=12)))
def test_strings_sort_by_code_point(strings):
    strings = list(strings)
    assert [strings[at] for at in argsort_strings(arrow(strings))] == sorted(strings)


@given(st.lists(st.text("aé", max_size=90), min_size=1), st.lists(st.integers(0, 99)))
def test_gathering_strings_is_indexing_them(strings, rows):
    rows = np.array(rows, int) % len(strings)
    assert gather_strings(spans_of(arrow(strings)), rows).to_pylist() == [strings[row] for row in rows]


@given(st.lists(st.lists(st.sampled_from(["a", "thirteen long", "é" * 20]), max_size=4)), st.integers(0, 2))
def test_views_in_any_chunks_are_numbered_as_plain_strings(chunks, start):
    views = pa.chunked_array([pa.array(chunk, pa.string_view()) for chunk in chunks], pa.string_view())[start:]
    known = ["é" * 20, "thirteen long"]
    assert StringTable(arrow(known)).find(views).tolist() == [{"a": -1}.get(s, len(s) == 13) for s in views.to_pylist()]


def test_a_sorted_vocabulary_answers_alike_before_and_after_it_makes_its_table():
    strings = sorted(f"{number:x}é" for number in range(0, 800_000, 2))
    wanted, vocabulary = ["", strings[0], strings[-1], "1é", "zz", strings[1234], "2"], SortedStrings(arrow(strings))
    for _ in range(8):
        assert vocabulary.find(arrow(wanted)).tolist() == [-1, 0, len(strings) - 1, -1, -1, 1234, -1]
