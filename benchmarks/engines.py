"""fts_batch and its peers behind one interface. Making an engine takes it from text to ready-to-search.

Each peer has the fastest settings that we found for BM25 at k1 = 1.5 and b = 0.75.
"""

import os
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse

import fts_batch as fts
from benchmarks.measure import THREADS

K1, B = 1.5, 0.75
CHUNK = 20_000


class Ours:
    def __init__(self, docs: pd.DataFrame, weights: dict[str, float] | None = None, threads: int = THREADS) -> None:
        weights = weights or {"text": 1}
        index = fts.Index.build(docs, list(weights), id_column="docno", n_jobs=threads, progress=False)
        self.bm25 = fts.BM25F(index, weights=weights, k1=K1, b=B, n_jobs=threads, progress=False)
        self.bm25.search("the")  # The first search works out the weights and the postings.

    def search(self, queries: pd.DataFrame, k: int) -> pd.DataFrame:
        return self.bm25.search(queries, k)

    def score(self, pairs: pd.DataFrame) -> np.ndarray:
        return self.bm25.score(pairs).to_numpy()

    def features(self, pairs: pd.DataFrame) -> pd.DataFrame:
        return fts.features(pairs, self.bm25, positional=False)


def duplicates(docs: pd.DataFrame) -> pd.Series:
    return fts.duplicates(docs, "body_words", min_score=0.9, analyzer=fts.Analyzer(), n_jobs=THREADS, progress=False)


def lucene_weights(texts: pd.Series) -> tuple[sparse.csc_array, list[str]]:
    """The documents x terms matrix that bm25s would make, and its terms, without a Python loop over the words."""
    lists = pc.split_pattern(_arrow(texts.mask(texts == "")), " ")
    lengths = pc.list_value_length(lists).fill_null(0).to_numpy()
    words = pc.list_flatten(lists).dictionary_encode().combine_chunks()
    del lists
    pa.default_memory_pool().release_unused()
    starts = np.concatenate([[0], lengths.cumsum()]).astype(np.int32)
    matrix = sparse.csr_array((np.ones(len(words), np.float32), words.indices.to_numpy(), starts)).tocsc()
    matrix.sum_duplicates()
    n_holding = np.diff(matrix.indptr)
    idf = np.log1p((len(texts) - n_holding + 0.5) / (n_holding + 0.5)).astype(np.float32)
    norms = (K1 * (1 - B + B * lengths / lengths.mean())).astype(np.float32)
    matrix.data /= matrix.data + norms[matrix.indices]
    matrix.data *= idf.repeat(n_holding)
    return matrix, words.dictionary.to_pylist()


class Bm25s:
    def __init__(self, docs: pd.DataFrame, own_indexing: bool = True) -> None:
        """Its `own_indexing` is slow. Where that is not what is timed, it is handed the same matrix ready-made."""
        import bm25s

        self.model = model = bm25s.BM25(k1=K1, b=B, backend="numba", csc_backend="scipy")
        if own_indexing:
            # The words are ready, so splitting is twice as fast as the library's tokeniser.
            codes = defaultdict(count().__next__)
            tokens = [list(map(codes.__getitem__, text.split())) for text in docs.text.tolist()]
            model.index((tokens, dict(codes)), show_progress=False)
        else:
            matrix, terms = lucene_weights(docs.text)
            model.scores = {name: getattr(matrix, name) for name in ("data", "indices", "indptr")}
            model.scores["num_docs"], model.nonoccurrence_array = len(docs), None
            model.vocab_dict = dict(zip([*terms, ""], count()))
            model.unique_token_ids_set = set(model.vocab_dict.values())
        self.ids, self.id_set = docs.docno.to_numpy(object), _arrow(docs.docno)

    def search(self, queries: pd.DataFrame, k: int) -> tuple[np.ndarray, np.ndarray]:
        tokens = [query.split() for query in queries["query"].tolist()]
        rows, scores = self.model.retrieve(tokens, k=k, n_threads=THREADS, show_progress=False)
        return self.ids[rows], scores

    def score(self, pairs: pd.DataFrame) -> np.ndarray:
        scores, groups = np.empty(len(pairs), np.float32), pairs.groupby("query", sort=False).indices

        def score_query(query: str) -> None:
            scores[groups[query]] = self.model.get_scores(query.split())[rows[groups[query]]]

        with ThreadPoolExecutor(THREADS) as pool:
            rows = np.concatenate(list(pool.map(self.rows_of, _shares(pairs))))
            list(pool.map(score_query, groups))
        return scores * (K1 + 1)  # bm25s leaves this constant factor out.

    def rows_of(self, pairs: pd.DataFrame) -> np.ndarray:
        """Each call hashes all the ids, so a thread makes only one."""
        return pc.index_in(_arrow(pairs.docno), self.id_set).to_numpy()


class ByHand:
    """bm25s's weights as a CSR matrix, with Arrow for the strings and scipy for the sums."""

    def __init__(self, source: Bm25s) -> None:
        stored, self.rows_of, self.vocabulary = source.model.scores, source.rows_of, source.model.vocab_dict
        columns = (stored["data"] * np.float32(K1 + 1), stored["indices"], stored["indptr"])
        self.weights = sparse.csc_array(columns, (len(source.ids), len(stored["indptr"]) - 1)).tocsr()

    def score(self, pairs: pd.DataFrame, whole_rows: bool) -> np.ndarray:
        """Multiply each pair's `whole_rows`, or look up only the cells of the query's terms."""

        def score_share(share: pd.DataFrame) -> np.ndarray:
            rows, queries = self.rows_of(share), _arrow(share["query"]).dictionary_encode().combine_chunks()
            vectors, codes = self.vectors(queries.dictionary.to_pylist()), queries.indices.to_numpy()
            # scipy bisects a row only when it is asked for more cells than a tenth of the matrix holds.
            size = CHUNK if whole_rows else max(CHUNK, self.weights.nnz * len(queries.dictionary) // vectors.nnz // 8)
            step = self.multiply if whole_rows else self.look_up
            chunks = (slice(start, start + size) for start in range(0, len(share), size))
            return np.concatenate([step(rows[chunk], vectors[codes[chunk]]) for chunk in chunks])

        with ThreadPoolExecutor(THREADS) as pool:
            return np.concatenate(list(pool.map(score_share, _shares(pairs))))

    def vectors(self, queries: list[str]) -> sparse.csr_array:
        cells = [
            (row, self.vocabulary[word])
            for row, query in enumerate(queries)
            for word in query.split()
            if word in self.vocabulary
        ]
        entries = (np.ones(len(cells), np.float32), tuple(np.array(cells, np.int32).T))
        return sparse.csr_array(entries, (len(queries), self.weights.shape[1]))

    def multiply(self, rows: np.ndarray, vectors: sparse.csr_array) -> np.ndarray:
        return self.weights[rows].multiply(vectors).sum(axis=1)

    def look_up(self, rows: np.ndarray, vectors: sparse.csr_array) -> np.ndarray:
        vectors.data *= self.weights[np.repeat(rows, np.diff(vectors.indptr)), vectors.indices]
        return vectors.sum(axis=1)


class Tantivy:
    """The binding has no bulk call. `feeding` is the Python loop's share of the processor time."""

    def __init__(
        self, docs: pd.DataFrame, as_json: bool = True, heap_megabytes: int = 128, folder: str | None = None
    ) -> None:
        import tantivy

        process_start, loop_start = time.process_time(), time.thread_time()
        schema = tantivy.SchemaBuilder()
        schema.add_text_field("text", tokenizer_name="whitespace", index_option="freq")
        schema.add_integer_field("row", fast=True)
        self.index = tantivy.Index(schema.build(), folder)
        writer = self.index.writer(heap_size=heap_megabytes << 20, num_threads=THREADS)
        for start in range(0, len(docs), CHUNK):
            texts = enumerate(docs.text.iloc[start : start + CHUNK].tolist(), start)
            if as_json:
                for row, text in texts:
                    writer.add_json(f'{{"text":"{text}","row":{row}}}')  # Plain words need no escaping.
            else:
                for row, text in texts:
                    writer.add_document(tantivy.Document(text=text, row=row))
        loop = time.thread_time() - loop_start
        writer.commit()
        writer.wait_merging_threads()  # Or a merge would run on into the next engine's turn.
        self.index.reload()
        self.feeding = loop / (time.process_time() - process_start)
        assert self.index.searcher().num_docs == len(docs)


class Pisa:
    ALGORITHMS = ("maxscore", "block_max_maxscore", "wand", "block_max_wand", "ranked_or")

    def __init__(self, docs: pd.DataFrame) -> None:
        from pyterrier_pisa import PisaIndex

        self.folder = tempfile.TemporaryDirectory()
        index = PisaIndex(f"{self.folder.name}/index", "text", stemmer="none", stops="none", threads=THREADS)
        with _silenced():
            index.index({"docno": docno, "text": text} for docno, text in zip(docs.docno, docs.text, strict=True))

        @cache
        def retriever(k: int, algorithm: str, impacts: bool) -> Any:
            with _silenced():
                return index.bm25(K1, B, num_results=k, query_algorithm=algorithm, precompute_impact=impacts)

        self.retriever = retriever

    def search(self, queries: pd.DataFrame, k: int, algorithm: str, impacts: bool) -> pd.DataFrame:
        """With `impacts`, the weights are precomputed and quantized, so the scores are not exact."""
        return self.retriever(k, algorithm, impacts).transform(queries)

    def megabytes(self) -> float:
        """Of the files that an exact search reads: not the forward index, nor the postings before compression."""
        self.retriever(10, "block_max_maxscore", False)
        files = Path(self.folder.name, "index").iterdir()
        needed = (file for file in files if file.suffix in (".termlex", ".doclex") or file.stem not in ("fwd", "inv"))
        return sum(file.stat().st_size for file in needed) / 1e6


def _arrow(column: pd.Series) -> pa.ChunkedArray:
    return pa.table({"column": column})["column"]


def _shares(pairs: pd.DataFrame) -> list[pd.DataFrame]:
    size = -(-len(pairs) // THREADS)
    return [pairs.iloc[start : start + size] for start in range(0, len(pairs), size)]


@contextmanager
def _silenced() -> Iterator[None]:
    """PISA reports its progress from C++, straight to the file descriptors."""
    saved = {number: os.dup(number) for number in (1, 2)}
    with tempfile.TemporaryFile() as sink:
        for number in saved:
            os.dup2(sink.fileno(), number)
        try:
            yield
        finally:
            for number, copy in saved.items():
                os.dup2(copy, number)
                os.close(copy)
