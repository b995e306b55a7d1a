"""The documents, queries and pairs that the speed benchmarks run on."""

from typing import NamedTuple

import numpy as np
import pandas as pd

N_QUERIES = 2000
N_PAIRS = 2_000_000


class Workload(NamedTuple):
    """`docs` has the raw ``title`` and ``body``, both as plain words, and those joined as ``text``."""

    docs: pd.DataFrame
    queries: dict[str, pd.DataFrame]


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
    docs["text"] = (docs.title_words + " " + docs.body_words).str.strip()
    random = np.random.default_rng(seed)
    titles = docs.title_words[docs.kind == "operation"] if "kind" in docs else docs.title_words
    short = titles[titles != ""].sample(N_QUERIES, random_state=random).tolist()
    bodies = docs.body_words[docs.body_words.str.count(" ") >= 9].sample(N_QUERIES, random_state=random)
    long = []
    for words in bodies.str.split():
        start = random.integers(len(words) - 9)
        long.append(" ".join(words[start : start + 10]))
    qids = [f"q{number}" for number in range(N_QUERIES)]
    texts = {"short": short, "long": long}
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
