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
DICTIONARIES = Path("/usr/share/dictd")


class Workload(NamedTuple):
    """`docs` has the raw ``title`` and ``body``, both as plain words, and those joined as ``text``."""

    docs: pd.DataFrame
    queries: dict[str, pd.DataFrame]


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


def corpora(collections: Path | None = None) -> dict[str, Callable[[], pd.DataFrame]]:
    """Loaders of ``docno``, ``title`` and ``body``: short documents, a large vocabulary, and long documents."""
    loaders = {"aws-api": fts.datasets.aws_api, "gcide": gcide}
    return loaders | ({"awsdocs": partial(awsdocs, collections)} if collections else {})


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
    docs["text"] = (docs.title_words + " " + docs.body_words).str.strip()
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


def random_pairs(work: Workload, count: int = N_PAIRS, seed: int = 0) -> pd.DataFrame:
    """Short and long queries with documents drawn at random, in random order."""
    random = np.random.default_rng(seed)
    queries = pd.concat(work.queries.values())["query"].array
    return pd.DataFrame(
        {
            "query": queries.take(random.integers(len(queries), size=count)),
            "docno": work.docs.docno.array.take(random.integers(len(work.docs), size=count)),
        }
    )


def grown_parts(work: Workload, count: int) -> Iterator[pd.DataFrame]:
    """Parts that are each the size of the corpus, resampled from it.

    A twentieth of the words are swapped for others, so that copies differ, and a hundredth for new words from a
    long tail, so that the vocabulary grows.
    """
    lists = pc.split_pattern(pa.table(work.docs[["text"]])["text"].cast(pa.large_string()).combine_chunks(), " ")
    words = lists.flatten().dictionary_encode()
    known, lists = words.indices.to_numpy(), pa.LargeListArray.from_arrays(lists.offsets, words.indices)
    for part in range(count):
        random = np.random.default_rng(part)
        drawn = lists.take(random.integers(len(lists), size=len(lists)))
        codes = drawn.flatten().to_numpy().copy()
        chance = random.random(len(codes))
        codes[chance < 0.05] = random.choice(known, np.count_nonzero(chance < 0.05))
        fresh = pa.array(
            [f"new{rank}" for rank in random.zipf(1.1, np.count_nonzero(chance > 0.99))], pa.large_string()
        )
        codes[chance > 0.99] = len(words.dictionary) + np.arange(len(fresh))
        tokens = pa.LargeListArray.from_arrays(drawn.offsets, pa.concat_arrays([words.dictionary, fresh]).take(codes))
        text = pc.binary_join(tokens, pa.scalar(" ", pa.large_string()))
        yield pd.DataFrame({"docno": f"{part}/" + work.docs.docno, "text": text.to_pandas()})
