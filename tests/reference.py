"""The rules and formulas in plain Python, sharing no code with the package."""

import math
import re
from collections import Counter

import Stemmer

_BOUNDARY = re.compile(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z](?!s(?![a-z]))[a-z])")


def words(text, analyzer):
    """For each word of ASCII text, its tokens and, of those, its smallest pieces."""
    joiners = analyzer.connectors
    found = []
    for word in re.findall(rf"[\w{re.escape(joiners)}]+", text):
        word = word.strip("_" + joiners)
        tokens, pieces = [word], []
        for part in word.split("_") if analyzer.split_compounds else []:
            part = part.strip(joiners)
            stretches = re.split(f"[{re.escape(joiners)}]", part) if joiners else [part]
            camel = [piece for s in stretches if _BOUNDARY.search(s) for piece in _BOUNDARY.split(s)]
            own = [part] if "_" in word else []
            tokens += own + camel
            pieces += camel or own
        if tokens := _normalised(tokens, analyzer):
            found.append((tokens, _normalised(pieces, analyzer)))
    return found


def _normalised(tokens, analyzer):
    tokens = [token.lower() for token in tokens if token and token.lower() not in (analyzer.stopwords or ())]
    return Stemmer.Stemmer(analyzer.stemmer).stemWords(tokens) if analyzer.stemmer else tokens


def terms(text, analyzer):
    return [token for tokens, _ in words(text, analyzer) for token in tokens]


def words_held(query, text, analyzer):
    """How many of the query's distinct words the text holds, and how many there are."""
    held = set(terms(text, analyzer))
    found = {}
    for tokens, pieces in words(query, analyzer):
        found.setdefault(tokens[0], tokens[0] in held or (bool(pieces) and held >= set(pieces)))
    return sum(found.values()), len(found)


def bm25f(docs, query, analyzer, weights=None, b=None, k1=1.5, variant="lucene", piece_weight=1, delta=None):
    """The query's score for each row of `docs`, all of whose columns are fields."""
    n = len(docs)
    counts = {field: [_counts(text, analyzer, piece_weight) for text in docs[field]] for field in docs}
    lengths = {field: [len(words(text, analyzer)) for text in docs[field]] for field in docs}
    scores = [0.0] * n
    for term, repeats in _counts(query, analyzer, piece_weight).items():
        df = sum(any(counts[field][doc][term] for field in docs) for doc in range(n))
        for doc in range(n):
            tf = 0
            for field in docs:
                if counts[field][doc][term]:
                    own_b = (b or {}).get(field, 0.75)
                    norm = 1 - own_b + own_b * lengths[field][doc] * n / sum(lengths[field])
                    tf += (weights or {}).get(field, 1) * counts[field][doc][term] / norm
            if tf > 0:
                scores[doc] += repeats * _term_score(tf, df, n, k1, variant, delta)
    return scores


def _counts(text, analyzer, piece_weight):
    counts = Counter()
    for tokens, _ in words(text, analyzer):
        for place, token in enumerate(tokens):
            counts[token] += piece_weight if place else 1
    return counts


def _term_score(tf, df, n, k1, variant, delta):
    delta = {"bm25l": 0.5}.get(variant, 1) if delta is None else delta
    part = tf * (k1 + 1) / (tf + k1)
    return {
        "lucene": math.log(1 + (n - df + 0.5) / (df + 0.5)) * part,
        "robertson": max(0, math.log((n - df + 0.5) / (df + 0.5))) * part,
        "atire": math.log(n / df) * part,
        "bm25l": math.log((n + 1) / (df + 0.5)) * (k1 + 1) * (tf + delta) / (k1 + tf + delta),
        "bm25+": math.log((n + 1) / df) * (part + delta),
    }[variant]


def ranking(scores, k):
    """The positions of the best k scores above 0, with ties in order."""
    return sorted((doc for doc, score in enumerate(scores) if score > 0), key=lambda doc: -scores[doc])[:k]
