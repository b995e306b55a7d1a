"""Scoring pairs against dense NumPy, for rows of every length around the SIMD widths."""

import ctypes
import mmap
import subprocess
import sys

import numba
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

import fts_batch as fts
from fts_batch._arrays import Rows
from fts_batch._engine import Field, FieldTable, add_counts

N_TERMS = 400
ROW_SIZES = [*range(19), *range(30, 35), *range(46, 51), *range(62, 68), *range(126, 131), *range(142, 147), 300]


def random_counts(seed, sizes, largest=4):
    random, counts = np.random.default_rng(seed), np.zeros((len(sizes), N_TERMS), np.int64)
    for row, size in zip(counts, sizes, strict=True):
        row[random.permutation(N_TERMS)[:size]] = random.integers(1, largest, size, endpoint=True)
    return counts


@numba.njit
def look_up_all(fields, terms, out):
    for doc in range(len(out)):
        add_counts(fields[0], doc, terms, 0.5, out[doc])


def looked_up(indptr, terms, counts):
    table, out = FieldTable([Field(Rows(indptr, terms, counts), np.diff(indptr))]), np.zeros((len(indptr) - 1, N_TERMS))
    look_up_all(table.records, np.arange(N_TERMS, dtype=np.int32), out)
    return out


@pytest.mark.parametrize("index_type", [np.int32, np.int64])
@pytest.mark.parametrize(
    ("count_type", "largest"), [("u1", 255), ("u2", 65535), ("i4", 2**31 - 1), ("i8", 2**40), ("f4", 9), ("f8", 9)]
)
@given(seed=st.integers(0, 99), n_empty=st.sampled_from([0, 600]), last=st.sampled_from(ROW_SIZES))
def test_every_count_is_found_in_rows_of_any_length(index_type, count_type, largest, seed, n_empty, last):
    dense = random_counts(seed, [0] * n_empty + [*ROW_SIZES, last], largest)
    matrix = sparse.csr_array(dense)
    found = looked_up(
        matrix.indptr.astype(index_type), matrix.indices.astype(index_type), matrix.data.astype(count_type)
    )
    assert np.array_equal(found, dense / 2)


def at_the_end_of_a_map(values):
    """A copy that ends where an unreadable page starts."""
    n_bytes = -(-values.nbytes // mmap.PAGESIZE) * mmap.PAGESIZE
    memory = np.frombuffer(mmap.mmap(-1, n_bytes + mmap.PAGESIZE), np.uint8)
    assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(memory.ctypes.data + n_bytes), mmap.PAGESIZE, 0) == 0
    copy = memory[n_bytes - values.nbytes : n_bytes].view(values.dtype)
    copy[:] = values
    return copy


def read_rows_at_the_end_of_a_map():
    for size in ROW_SIZES:
        for n_after in (0, 1, 7, 14, 15, 16, 17):
            dense = random_counts(size, [size, n_after])
            matrix = sparse.csr_array(dense.astype(np.uint8))
            arrays = map(at_the_end_of_a_map, (matrix.indptr, matrix.indices, matrix.data))
            assert np.array_equal(looked_up(*arrays), dense / 2)


@pytest.mark.slow
@pytest.mark.skipif(sys.platform == "win32", reason="It needs mprotect.")
def test_nothing_is_read_past_the_end_of_a_mapped_file(request, tmp_path):
    (tmp_path / "copied.py").write_text(request.path.read_text())
    code = "import copied; copied.read_rows_at_the_end_of_a_map()"
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True)


@given(st.integers(0, 99), st.integers(1, 20))
def test_any_number_of_fields_gives_the_formula(seed, n_fields):
    random = np.random.default_rng(seed)
    fields = {f"f{n}": random_counts(seed + n, random.choice(ROW_SIZES, 30)) for n in range(n_fields)}
    terms = [f"t{n:03}" for n in range(N_TERMS)]
    weights, b = (dict(zip(fields, random.random(n_fields), strict=True)) for _ in range(2))
    bm25 = fts.BM25F(fts.Index.from_counts(fields, terms), weights=weights, b=b, k1=1.2, dtype="float64")

    tf = 0
    for name, counts in fields.items():
        lengths = counts.sum(axis=1, keepdims=True)
        tf = tf + weights[name] * counts / (1 - b[name] + b[name] * lengths / lengths.mean())
    doc_freq = (sum(fields.values()) > 0).sum(axis=0)
    expected = np.log1p((30 - doc_freq + 0.5) / (doc_freq + 0.5)) * tf * 2.2 / (tf + 1.2)

    asked = random.permutation(N_TERMS)[: random.integers(1, 40)]
    query = " ".join(terms[term] for term in asked)
    scores = bm25.score(pd.DataFrame({"query": query, "docno": range(30)}))
    np.testing.assert_allclose(scores, expected[:, asked].sum(axis=1), rtol=1e-12)
    run = bm25.search(query, 30)
    assert run.score.tolist() == scores[run.docno].tolist()
