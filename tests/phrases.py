"""Phrases and nearness by plain scans, sharing no code with the package."""

import dataclasses
import re
from functools import cache
from itertools import pairwise

import pandas as pd
import reference
from hypothesis import strategies as st

WORDS = ["red", "oak", "elm", "the", "RedOak", "redoak", "oak_elm", "theRedElm", "trees", "tree", "猫狗猫", "狗猫"]
texts = st.lists(st.sampled_from(WORDS), max_size=9).map(" ".join)
queries = st.lists(st.sampled_from(WORDS), max_size=4).map(" ".join)
frames = st.lists(st.tuples(st.lists(texts, max_size=3) | texts, texts), min_size=1, max_size=10).map(
    lambda rows: pd.DataFrame(rows, columns=["tags", "body"], dtype=object)
)


def words(text, analyzer):
    """For each word, its spelling and its pieces', each with whether it is a stop word."""
    plain = dataclasses.replace(analyzer, split_compounds=False, stopwords=None)
    found = []
    for word in text.split():
        if not word.isascii():
            found += [[(first + second, False)] for first, second in pairwise(word)]
            continue
        pieces = re.split("_|(?<=[a-z])(?=[A-Z])", word) if analyzer.split_compounds else [word]
        spans = [word, *pieces] if len(pieces) > 1 else [word]
        found.append([(reference.terms(own, plain)[0], own.lower() in (analyzer.stopwords or ())) for own in spans])
    return found


def edges(text, analyzer):
    """Each way to read on from each place, and the last place."""
    found, place = [], 0
    for (whole, _), *pieces in words(text, analyzer):
        found += [(whole, place, place + max(len(pieces), 1))]
        found += [(piece, place + at, place + at + 1) for at, (piece, _) in enumerate(pieces)]
        place += max(len(pieces), 1)
    return found, place


def values(cell):
    return [cell] if isinstance(cell, str) else cell


def holds_phrase(cell, phrase, analyzer, slop=0):
    asked, last = edges(phrase, analyzer)

    def holds(text):
        own, end = edges(text, analyzer)

        @cache
        def goes_on(node, place, left):
            onward = [(key, to) for key, start, to in own if start == place]
            return (
                node == last
                or any(
                    goes_on(b, to, left) for key, to in onward for wanted, a, b in asked if (wanted, a) == (key, node)
                )
                or (left > 0 and any(goes_on(node, to, left - 1) for _, to in onward))
            )

        return any(goes_on(0, place, slop) for place in range(end))

    return last > 0 and any(map(holds, values(cell)))


def slots(query, analyzer):
    """The query's words and pieces that are not stop words, with their places."""
    units = [unit for spans in words(query, analyzer) for unit in spans[1:] or spans]
    return [(key, place) for place, (key, is_stop) in enumerate(units) if not is_stop]


def nearness(cell, query, analyzer, window=8):
    """Each pair's ordered and unordered counts, the shortest span, and the first match."""
    asked = slots(query, analyzer)
    keys = [key for key, _ in asked]
    rows = [
        [
            key
            for spans in words(text, analyzer)
            for key, _ in (spans[:1] if spans[0][0] in keys else spans[1:] or spans)
        ]
        for text in values(cell)
    ]
    ordered, unordered = [], []
    for (a, here), (b, there) in pairwise(asked):
        ordered.append(sum(pair == (a, b) for row in rows for pair in zip(row, row[there - here :], strict=False)))
        other = {a: b, b: a}
        unordered.append(
            sum(other.get(key) in row[max(at - window + 1, 0) : at] for row in rows for at, key in enumerate(row))
        )
    spans = [
        (-sum(key in row[start:end] for key in keys), end - start)
        for row in rows
        for end in range(len(row) + 1)
        for start in range(end)
    ]
    most, shortest = min(spans, default=(0, 0))
    everything = [key for row in rows for key in row]
    first = next((at for at, key in enumerate(everything) if key in keys), len(everything))
    return ordered, unordered, shortest if most else 0, first
