"""Made-up documents for the tests."""

import numpy as np
import pandas as pd
from hypothesis import strategies as st

import fts_batch as fts

WORDS = ["red", "oak", "elm", "Red", "RedOak", "red_elm", "the", "trees", "tree", "oakElmTree", "ash"]
texts = st.lists(st.sampled_from(WORDS), max_size=7).map(" ".join)
frames = st.lists(st.tuples(texts, texts), min_size=1, max_size=12).map(
    lambda rows: pd.DataFrame(rows, columns=["title", "body"])
)
analyzers = st.sampled_from(
    [
        fts.Analyzer(),
        fts.Analyzer(split_compounds=False),
        fts.Analyzer(stopwords="english", stemmer="english"),
    ]
)


def random_docs(count, seed=0, n_words=300):
    """Titles and bodies whose words follow Zipf's law."""
    random = np.random.default_rng(seed)
    chances = 1 / np.arange(1, n_words + 1)
    words = np.array([f"w{number}" for number in range(n_words)])

    def column(longest):
        sizes = random.integers(longest + 1, size=count)
        drawn = random.choice(words, sizes.sum(), p=chances / chances.sum())
        return [" ".join(text) for text in np.split(drawn, sizes.cumsum()[:-1])]

    return pd.DataFrame({"docno": [f"d{n}" for n in range(count)], "title": column(4), "body": column(30)})


def scorer_of(*texts, analyzer=None, **options):
    """BM25 over one field, with positions as ids."""
    docs = pd.DataFrame({"text": pd.Series(list(texts), dtype=object)})
    return fts.BM25F(fts.Index.build(docs, ["text"], analyzer=analyzer), **options)


def all_scores(scorer, query):
    return scorer.score(pd.DataFrame({"query": query, scorer.index.ids.name: scorer.index.ids})).to_numpy()


def three_blocks(seed=0):
    """Each document draws from one of the blocks a0 to a9, b0 to b9 and c0 to c9."""
    random = np.random.default_rng(seed)
    bodies = [" ".join(f"{block}{n}" for n in random.integers(10, size=20)) for block in "abc" * 30]
    return pd.DataFrame({"docno": [f"d{n}" for n in range(90)], "text": bodies})


def catalogues():
    """Two tables of the same products under the same ids. Each name comes in two sizes, with other prices and dates."""
    random = np.random.default_rng(0)
    names = np.repeat(["".join(random.choice(list("abcdefghij"), 8)) for _ in range(50)], 2)
    ages = random.integers(10, 100, 100) * np.tile([1, 12], 50)
    left = pd.DataFrame(
        {"name": names, "price": ages * 1.0, "since": pd.Timestamp("2020-01-01") + pd.to_timedelta(ages, "D")},
        pd.Index([f"{number:03}" for number in range(100)], name="sku"),
    )
    right = left.assign(name=left.name + " ltd", price=(left.price * random.uniform(0.95, 1.05, 100)).round(2))
    return left, right.assign(price=right.price.mask(right.index == "050")).sample(frac=1, random_state=0)
