"""The documents, queries and pairs that the speed benchmarks run on."""

import base64
import gzip
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

import fts_batch as fts

N_QUERIES = 2000
N_PAIRS = 2_000_000
N_FOREIGN_WORDS = 100_000
# The fields of the speed benchmarks, and their weights.
FIELDS = {"title_words": 5.0, "body_words": 1.0}
DICTIONARIES = Path("/usr/share/dictd")


class Workload(NamedTuple):
    """`docs` has the raw ``title`` and ``body``, both as plain words, and those joined as ``text``.

    `queries` are made from the documents. `real_queries` are people's, by kind, if the corpus has any.
    """

    docs: pd.DataFrame
    queries: dict[str, pd.DataFrame]
    real_queries: dict[str, pd.DataFrame] | None = None

    def best_queries(self, count: int) -> dict[str, pd.DataFrame]:
        """Up to `count` of each kind, and real ones if there are any."""
        return {kind: queries.head(count) for kind, queries in (self.real_queries or self.queries).items()}


def gcide(folder: Path = DICTIONARIES) -> pd.DataFrame:
    """The GCIDE dictionary's distinct entries, each under the first headword that points to it."""
    entries, headwords = folder / "gcide.dict.dz", folder / "gcide.index"
    if not (entries.exists() and headwords.exists()):
        raise SystemExit(f"The GCIDE dictionary is not in {folder}. Install Debian's package dict-gcide.")
    text, titles = gzip.decompress(entries.read_bytes()), {}
    for line in headwords.read_text(errors="replace").splitlines():
        title, *numbers = line.split("\t")
        if not title.startswith("00-"):  # These describe the database.
            start, size = (int.from_bytes(base64.b64decode(digits.rjust(8, "A"))) for digits in numbers)
            titles.setdefault((start, size), title)
    bodies = [text[start : start + size].decode(errors="replace") for start, size in titles]
    ids = [f"gcide/{start}" for start, _ in titles]
    return pd.DataFrame({"docno": ids, "title": list(titles.values()), "body": bodies}, dtype="string[pyarrow]")


def awsdocs(collections: Path) -> pd.DataFrame:
    return fts.io.read_beir(collections / "awsdocs")[0].rename(columns={"text": "body"})


def simplewiki(collections: Path) -> pd.DataFrame:
    return pd.read_parquet(collections / "simplewiki/docs.parquet").rename(columns={"text": "body"})


def simplewiki_queries(collections: Path) -> dict[str, pd.DataFrame]:
    """Web queries and questions as plain words, shuffled so that the first few are a fair sample."""
    queries = pd.read_parquet(collections / "simplewiki/queries.parquet")
    queries = queries.assign(query=plain_words(queries["query"])).sample(frac=1, random_state=0)
    queries = queries[queries["query"] != ""]
    return {
        kind: queries.loc[queries.kind == kind, ["qid", "query"]].reset_index(drop=True) for kind in ("web", "question")
    }


def corpora(collections: Path | None = None) -> dict[str, Callable[[], pd.DataFrame]]:
    """Loaders of ``docno``, ``title`` and ``body``: paragraphs, short documents, a large vocabulary, and long pages."""
    loaders = {"aws-api": fts.datasets.aws_api, "gcide": gcide}
    if not collections:
        return loaders
    return {"simplewiki": partial(simplewiki, collections), **loaders, "awsdocs": partial(awsdocs, collections)}


def plain_words(texts: pd.Series) -> pd.Series:
    """Lower-case words joined by single spaces, so that every library finds the same tokens."""
    texts = texts.astype("string[pyarrow]")
    texts = texts.str.replace(r"([a-z0-9])([A-Z])", r"\1 \2", regex=True)
    texts = texts.str.replace(r"([A-Z])([A-Z][a-z]{2})", r"\1 \2", regex=True)
    texts = texts.str.lower().str.replace(r"[^a-z0-9]+", " ", regex=True)
    return texts.str.replace(r"\S{40,}", "", regex=True).str.replace(r" +", " ", regex=True).str.strip()


def workload(docs: pd.DataFrame, seed: int = 0) -> Workload:
    """Short queries are titles (of operations, if there are any); long ones are ten words of a body."""
    docs = docs.assign(title_words=plain_words(docs.title), body_words=plain_words(docs.body))
    docs["docno"] = docs.docno.astype("string[pyarrow]")
    docs["text"] = joined(docs)
    random = np.random.default_rng(seed)
    titles = docs.title_words[docs.kind == "operation"] if "kind" in docs else docs.title_words
    short, bodies = (
        texts.sample(N_QUERIES, replace=len(texts) < N_QUERIES, random_state=random)
        for texts in (titles[titles != ""], docs.body_words[docs.body_words.str.count(" ") >= 9])
    )
    long = []
    for words in bodies.str.split():
        start = random.integers(len(words) - 9)
        long.append(" ".join(words[start : start + 10]))
    qids = [f"q{number}" for number in range(N_QUERIES)]
    texts = {"short": short.tolist(), "long": long}
    return Workload(docs, {kind: pd.DataFrame({"qid": qids, "query": texts[kind]}) for kind in texts})


def load_workload(name: str, collections: Path | None, sample: int | None = None) -> Workload:
    docs = corpora(collections)[name]()
    if sample:
        docs = docs.sample(min(sample, len(docs)), random_state=0, ignore_index=True)
    return workload(docs)._replace(real_queries=simplewiki_queries(collections) if name == "simplewiki" else None)


def numbered(queries: dict[str, pd.DataFrame]) -> pd.DataFrame:
    """The queries of all kinds in one frame, shuffled, with new ids."""
    mixed = pd.concat(queries.values()).sample(frac=1, random_state=0, ignore_index=True)
    return mixed.assign(qid=mixed.index)


def random_pairs(work: Workload, count: int = N_PAIRS, seed: int = 0) -> pd.DataFrame:
    """Queries of every kind with documents drawn at random, in random order."""
    random = np.random.default_rng(seed)
    queries = pd.concat(work.queries.values())["query"].array
    return pd.DataFrame(
        {
            "query": queries.take(random.integers(len(queries), size=count)),
            "docno": work.docs.docno.array.take(random.integers(len(work.docs), size=count)),
        }
    )


def foreign_words(count: int) -> pa.LargeStringArray:
    """Made-up lower-case words in Latin letters with accents, in Cyrillic and in Greek."""
    alphabets = "abdeiklmnorstáéèíñóöüçšł", "абвгдежзиклмнопрстуя", "αβγδεηικλμνοπρστάέί"
    random, words = np.random.default_rng(0), set()
    while len(words) < count:
        alphabet = alphabets[random.choice(3, p=[0.7, 0.2, 0.1])]
        word = "".join(random.choice(list(alphabet), random.integers(6, 12)))
        if not word.isascii():
            words.add(word)
    return pa.array(sorted(words), pa.large_string())


def grown_parts(work: Workload, count: int, n_foreign: int = 0) -> Iterator[pd.DataFrame]:
    """Parts that are each the size of the corpus, resampled from it, with both fields and their joined ``text``.

    A twentieth of the words are swapped for others, so that copies differ. A hundredth are swapped for new words from a
    long tail, so that the vocabulary grows. With `n_foreign`, one in 300 is one of so many words that are not ASCII.
    """
    foreign = foreign_words(n_foreign)
    space = pa.scalar(" ", pa.large_string())
    coded = {}
    for field in FIELDS:
        texts = pa.table(work.docs[[field]])[field].cast(pa.large_string()).combine_chunks()
        lists = pc.split_pattern(texts, " ")
        words = lists.flatten().dictionary_encode()
        coded[field] = pa.LargeListArray.from_arrays(lists.offsets, words.indices), words.dictionary

    def resampled(field: str, rows: np.ndarray, random: np.random.Generator) -> pd.Series:
        lists, known = coded[field]
        drawn = lists.take(rows)
        codes = drawn.flatten().to_numpy().copy()
        chance = random.random(len(codes))
        is_swapped, is_fresh, is_foreign = chance < 0.05, chance > 0.99, abs(chance - 0.5) < bool(n_foreign) / 600
        codes[is_swapped] = random.choice(lists.values.to_numpy(), is_swapped.sum())
        codes[is_foreign] = len(known) + random.integers(max(n_foreign, 1), size=is_foreign.sum())
        codes[is_fresh] = len(known) + len(foreign) + np.arange(is_fresh.sum())
        fresh = pa.array([f"new{rank}" for rank in random.zipf(1.1, is_fresh.sum())], pa.large_string())
        tokens = pa.LargeListArray.from_arrays(drawn.offsets, pa.concat_arrays([known, foreign, fresh]).take(codes))
        return pc.binary_join(tokens, space).to_pandas()

    for part in range(count):
        random = np.random.default_rng(part)
        rows = random.integers(len(work.docs), size=len(work.docs))
        docs = pd.DataFrame({field: resampled(field, rows, random) for field in FIELDS})
        yield docs.assign(docno=f"{part}/" + work.docs.docno, text=joined(docs))


def joined(docs: pd.DataFrame) -> pd.Series:
    """Both fields as one, for the peers that have only one."""
    return (docs.title_words + " " + docs.body_words).str.replace(" +", " ", regex=True).str.strip()


def phrases_of(work: Workload, count: int = 600) -> list[str]:
    """Two to four words from random places in the text, so that common phrases are as common as they are there."""
    starts = work.queries["long"]["query"].head(count).str.split()
    return [" ".join(words[: 2 + number % 3]) for number, words in enumerate(starts)]
