"""The data that release 0.2.0's program adds, and its views of a result."""

import datetime
import decimal
import string

import pandas as pd
import pyarrow as pa
from release.examples import DOCS, FIELDS, LESSONS, NEW, PAIRS, PRIORS, QRELS, QUERIES

import fts_batch as fts

SHOP = DOCS.assign(
    shop=["north", "south"] * 9,
    stars=PRIORS.stars.to_numpy() + 0.5,
    stock=[n % 4 for n in range(18)],
    is_new=[n % 5 == 0 for n in range(18)],
)
ARRIVALS = NEW.assign(shop=["south", "east"], stars=[2.5, 7.0], stock=[3, 9], is_new=True)
SHOPPERS = QUERIES.assign(shop=["north", "south", "north"], user=["ann", "bo", "cy"])
PHRASES = ['"oak elm" leaves', '"river boats"', '"get object" bucket', '"leaves the"']
TERMS = pd.DataFrame({"qid": ["a", "a", "b"], "term": ["oak", "otter", "bucket"], "weight": [0.25, 2.0, 1.5]})
TEXTS = NEW.assign(query="otter boats oak")
LOG = LESSONS.merge(QRELS).rename(columns={"label": "clicked"})
LOG["ctr"] = [None if n % 11 == 0 else (n * 5 % 7 + clicked) / 10 for n, clicked in enumerate(LOG.clicked)]
POSITIVES = pd.DataFrame({"qid": ["q0", "q1", "q2"], "docno": ["d00", "d01", "d14"], "label": 1})
OURS = pd.DataFrame(
    {
        "name": ["Red oak table", "Elm garden chair", "Birch shelf", "Oak tables"],
        "street": ["Mill Lane", "High Street", "River Road", "Mill Road"],
        "town": ["Ely", "Ely", "Rye", "Rye"],
    },
    index=list("abcd"),
)
THEIRS = pd.DataFrame(
    {
        "name": ["garden chairs elm", "RED OAK TABLE", "oak tabel", "birch shelves", "the red oak table"],
        "street": ["High St", "Mill Lane", "Mill Rd", "River Rd", "Bridge End"],
        "town": ["Ely", "Ely", "Rye", "Rye", "Rye"],
    }
)


class Letters(list):
    """An embedding model. A function would be known by its bytecode, which differs between versions of Python."""

    def __init__(self, texts):
        super().__init__([text.lower().count(letter) for letter in string.ascii_lowercase] for text in texts)


def overlap(pairs):
    """A cross-encoder."""
    return [sum(map(text.count, query.split())) - len(text) / 128 for query, text in pairs]


def shop_index(**analysis):
    options = {"analyzer": fts.Analyzer(**analysis), "store": True, "positions": True}
    return fts.Index.build(SHOP, FIELDS, id_column="docno", **options)


def with_more_types(docs):
    """Only the added columns have gaps."""
    numbers = range(len(docs))
    return docs.assign(
        day=[datetime.date(2024, 1, 1 + n) for n in numbers],
        seen=pd.to_datetime([f"2024-02-{1 + n:02} 12:30" for n in numbers], utc=True),
        price=[decimal.Decimal(f"{10 + n}.25") for n in numbers],
        code=[bytes([n, 255]) for n in numbers],
        tags=[["wood", f"t{n}"][: 2 - n % 3] for n in numbers],
        note=[None if n % 2 else f"note {n}" for n in numbers],
        serial=pd.array([None if n % 3 == 1 else 2**53 + n for n in numbers], "Int64"),
        size=pd.Categorical(["small", "large"][n % 2] for n in numbers),
    )


def cells(frame):
    """Any library's table as lists, with what JSON lacks as text."""
    table = pa.Table.from_pandas(frame, preserve_index=False) if isinstance(frame, pd.DataFrame) else pa.table(frame)
    as_text = datetime.date | decimal.Decimal | bytes
    return {
        name: [str(cell) if isinstance(cell, as_text) else cell for cell in column]
        for name, column in table.to_pydict().items()
    }


def brief(frame):
    """A frame's columns without its index, for a shorter record."""
    return {name: column.to_numpy() for name, column in frame.items()}


def candidates(run):
    """Each query's documents, in no order of merit."""
    return {qid: sorted(docs) for qid, docs in run.groupby("qid").docno}


def filtered(scorer):
    """The options that every scorer gained, on an index of `SHOP`."""
    third = float(scorer.search("oak leaves", 3).score.iloc[-1])
    runs = {
        "keep pairs": scorer.score(PAIRS, keep=True),
        "search": scorer.search(QUERIES, 3),
        "within": scorer.search(SHOPPERS, 2, within="shop", fetch=["title", "stars"], keep=True),
        "keep some": scorer.search(SHOPPERS, 1, keep=["user"], fetch="stock"),
        "min_score": scorer.search("oak leaves", min_score=third - abs(third) / 1000),
        "min_match": scorer.search(QUERIES, 2, min_match=2, exclude=["d00"]),
        "quoted": scorer.search(PHRASES, 2, phrases="quoted"),
        "slop": scorer.search(["oak birch", "otter bridge"], 3, phrases="whole", slop=1),
    }
    return {name: brief(run) for name, run in runs.items()}
