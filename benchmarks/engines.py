"""fts_batch and its peers behind one interface. Making an engine takes it from text to ready-to-search.

Each peer has the fastest settings that we found for exact BM25 at k1 = 1.5 and b = 0.75.
"""

import os
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

import fts_batch as fts
from benchmarks.measure import THREADS

K1, B = 1.5, 0.75


class Ours:
    def __init__(self, docs: pd.DataFrame, weights: dict[str, float] | None = None) -> None:
        weights = weights or {"text": 1}
        index = fts.Index.build(docs, list(weights), id_column="docno", n_jobs=THREADS, progress=False)
        self.bm25 = fts.BM25F(index, weights=weights, k1=K1, b=B, n_jobs=THREADS, progress=False)
        self.bm25.search("the")  # The first search works out the weights and the postings.

    def search(self, queries: pd.DataFrame, k: int) -> pd.DataFrame:
        return self.bm25.search(queries, k)

    def score(self, pairs: pd.DataFrame) -> np.ndarray:
        return self.bm25.score(pairs).to_numpy()


class Bm25s:
    def __init__(self, docs: pd.DataFrame) -> None:
        import bm25s

        tokens = bm25s.tokenize(
            docs.text.tolist(), lower=False, token_pattern=r"\S+", stopwords=None, show_progress=False
        )
        self.model = bm25s.BM25(k1=K1, b=B, backend="numba", csc_backend="scipy")
        self.model.index(tokens, show_progress=False)
        self.ids = pd.Index(docs.docno, dtype=object)

    def search(self, queries: pd.DataFrame, k: int) -> tuple[np.ndarray, np.ndarray]:
        tokens = [query.split() for query in queries["query"].tolist()]
        rows, scores = self.model.retrieve(tokens, k=k, n_threads=THREADS, show_progress=False)
        return self.ids.to_numpy()[rows], scores

    def score(self, pairs: pd.DataFrame) -> np.ndarray:
        rows = self.ids.get_indexer(pairs.docno)
        scores = np.empty(len(pairs), np.float32)

        def score_query(group: tuple[str, np.ndarray]) -> None:
            scores[group[1]] = self.model.get_scores(group[0].split())[rows[group[1]]]

        with ThreadPoolExecutor(THREADS) as pool:
            list(pool.map(score_query, pairs.groupby("query", sort=False).indices.items()))
        return scores * (K1 + 1)  # bm25s leaves this constant factor out.


class ByHand:
    """What a pandas user would write: bm25s's weights as a CSR matrix, a row gather and a product."""

    def __init__(self, source: Bm25s) -> None:
        stored, self.ids, self.vocabulary = source.model.scores, source.ids, source.model.vocab_dict
        columns = (stored["data"] * np.float32(K1 + 1), stored["indices"], stored["indptr"])
        self.weights = sparse.csc_array(columns, (len(self.ids), len(stored["indptr"]) - 1)).tocsr()

    def score(self, pairs: pd.DataFrame) -> np.ndarray:
        codes, queries = pd.factorize(pairs["query"])
        cells = [
            (row, self.vocabulary[word])
            for row, query in enumerate(queries.tolist())
            for word in query.split()
            if word in self.vocabulary
        ]
        entries = (np.ones(len(cells), np.float32), tuple(np.array(cells, np.int32).T))
        vectors = sparse.csr_array(entries, (len(queries), self.weights.shape[1]))

        def score_chunk(start: int) -> np.ndarray:
            chunk = slice(start, start + 100_000)
            rows = self.ids.get_indexer(pairs.docno.iloc[chunk])
            return self.weights[rows].multiply(vectors[codes[chunk]]).sum(axis=1)

        with ThreadPoolExecutor(THREADS) as pool:
            return np.concatenate(list(pool.map(score_chunk, range(0, len(pairs), 100_000))))


class Tantivy:
    def __init__(self, docs: pd.DataFrame) -> None:
        import tantivy

        schema = tantivy.SchemaBuilder()
        schema.add_text_field("text", tokenizer_name="whitespace", index_option="freq")
        schema.add_unsigned_field("row", fast=True)
        self.index = tantivy.Index(schema.build())
        writer = self.index.writer(heap_size=1 << 30, num_threads=THREADS)
        for row, text in enumerate(docs.text.tolist()):
            document = tantivy.Document()
            document.add_text("text", text)
            document.add_unsigned("row", row)
            writer.add_document(document)
        writer.commit()
        self.index.reload()
        assert self.index.searcher().num_docs == len(docs)


class Pisa:
    def __init__(self, docs: pd.DataFrame) -> None:
        from pyterrier_pisa import PisaIndex

        self.folder = tempfile.TemporaryDirectory()
        index = PisaIndex(f"{self.folder.name}/index", "text", stemmer="none", stops="none", threads=THREADS)
        with _silenced():
            index.index({"docno": docno, "text": text} for docno, text in zip(docs.docno, docs.text, strict=True))

        @cache
        def retriever(k: int, algorithm: str) -> Any:
            with _silenced():
                return index.bm25(K1, B, num_results=k, query_algorithm=algorithm)

        self.retriever = retriever

    def search(self, queries: pd.DataFrame, k: int, algorithm: str = "block_max_maxscore") -> pd.DataFrame:
        return self.retriever(k, algorithm).transform(queries)


def count_vectorizer(docs: pd.DataFrame) -> Any:
    """Counts alone, with no weights: a part of the job."""
    from sklearn.feature_extraction.text import CountVectorizer

    return CountVectorizer(analyzer=str.split, dtype=np.int32).fit_transform(docs.text.tolist())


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
