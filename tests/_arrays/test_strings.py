import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fts_batch._arrays import StringTable, factorize, hash_strings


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


@pytest.mark.parametrize("prefix", ["", "a prefix of more than sixteen bytes "])
def test_strings_with_one_hash_stay_apart(prefix):
    strings = arrow([f"{prefix}{number * 7919:x}" for number in range(600_000)])
    hashes = hash_strings(strings) >> 32  # The half that a table keeps.
    order = np.argsort(hashes)
    twins = np.flatnonzero(np.diff(hashes[order]) == 0)
    first, second = strings.take(order[twins]), strings.take(order[twins + 1])
    assert len(twins) > 5
    assert (StringTable(first).find(second) == -1).all()
    both = pa.concat_arrays([first, second])
    assert StringTable(both).find(both).tolist() == factorize(both, 1)[0].tolist() == list(range(len(both)))
