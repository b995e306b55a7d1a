"""The rules and formulas in plain Python, sharing no code with the package."""

import math
import re
from collections import Counter
from itertools import pairwise
from typing import NamedTuple

import Stemmer

_BOUNDARY = re.compile(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z](?!s(?![a-z]))[a-z])")
_HAN = "[\\u4e00-\\u9fff]"


class _Word(NamedTuple):
    whole: list  # One token, or none.
    others: list
    pieces: list  # Those of the others that together make up the word.

    @property
    def tokens(self):
        return self.whole + self.others

    def is_in(self, terms):
        return any(tokens and terms >= set(tokens) for tokens in (self.whole, self.pieces))


def words(text, analyzer):
    """For each word of ASCII or Han text, its tokens and, of those, its smallest pieces."""
    return [(word.tokens, word.pieces) for word in _words(text, analyzer)]


def _words(text, analyzer):
    found = []
    for run in re.findall(rf"{_HAN}+|(?:(?!{_HAN})[\w{re.escape(analyzer.connectors)}])+", text):
        if not run.isascii():
            bigrams = [_Word([a + b], [a, b], []) for a, b in pairwise(run)]
            found += bigrams or [_Word([run], [], [])]
        else:
            found.append((_in_ngrams if analyzer.ngrams else _compound)(run.strip("_" + analyzer.connectors), analyzer))
    return [word for word in found if word.tokens]


def _compound(word, analyzer):
    joiners = analyzer.connectors
    dividers = "_" * analyzer.split_compounds + joiners * analyzer.split_connectors
    parts = re.split(f"[{re.escape(dividers)}]", word) if dividers else []
    others, pieces = [], []
    for part in parts:
        part = part.strip(joiners)
        stretches = re.split(f"[{re.escape(joiners)}]", part) if joiners else [part]
        camel = [piece for s in stretches if _BOUNDARY.search(s) for piece in _BOUNDARY.split(s)]
        camel, own = camel * analyzer.split_compounds, [part] * (len(parts) > 1)
        others += own + camel
        pieces += camel or own
    return _Word(*(_normalised(tokens, analyzer) for tokens in ([word], others, pieces)))


def _in_ngrams(word, analyzer):
    marked = [f"_{token}_" for token in _normalised(["".join(filter(str.isalnum, word))], analyzer)]
    n = analyzer.ngrams
    grams = [token[at : at + n] for token in marked for at in range(max(len(token) - n, 0) + 1)]
    return _Word([], grams, grams)


def _normalised(tokens, analyzer):
    tokens = [token.lower() for token in tokens if len(token) >= analyzer.min_length]
    tokens = [token for token in tokens if analyzer.numbers or re.search("[a-z]", token)]
    tokens = [token for token in tokens if token not in (analyzer.stopwords or ())]
    return Stemmer.Stemmer(analyzer.stemmer).stemWords(tokens) if analyzer.stemmer else tokens


def terms(text, analyzer):
    return [token for tokens, _ in words(text, analyzer) for token in tokens]


def words_held(query, text, analyzer):
    """How many of the query's distinct words the text holds, and how many there are."""
    held = set(terms(text, analyzer))
    found = {}
    for word in _words(query, analyzer):
        found.setdefault(tuple(word.whole or word.others), word.is_in(held))
    return sum(found.values()), len(found)


def words_covered(query, text, analyzer):
    """How many of the text's words, with repeats, the query holds, and how many there are."""
    asked, found = set(terms(query, analyzer)), _words(text, analyzer)
    return sum(word.is_in(asked) for word in found), len(found)


def bm25f(docs, query, analyzer, weights=None, b=None, k1=1.5, variant="lucene", piece_weight=1, delta=None):
    """The query's score for each row of `docs`, all of whose columns are fields."""
    n = len(docs)
    counts = {field: [_counts(text, analyzer, piece_weight) for text in docs[field]] for field in docs}
    lengths = {field: [len(words(text, analyzer)) for text in docs[field]] for field in docs}
    scores = [0.0] * n
    for term, repeats in query_weights(query, analyzer, piece_weight).items():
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


def query_weights(text, analyzer, piece_weight=1):
    """A word has 1, and its pieces 0.9 between them. N-grams, and the characters of a bigram, count in full."""
    weights = Counter()
    for word in _words(text, analyzer):
        weights.update(word.whole)
        is_compound = not analyzer.ngrams and word.tokens[0].isascii()
        for token in word.others:
            weights[token] += piece_weight * (0.9 / len(word.others) if is_compound else 1)
    return weights


def _counts(text, analyzer, piece_weight):
    counts = Counter()
    for word in _words(text, analyzer):
        counts.update(word.whole)
        for token in word.others:
            counts[token] += piece_weight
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
