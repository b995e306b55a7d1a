"""Real misspellings from codespell's dictionary whose correction is in the AWS API corpus, beside SymSpell."""

import re
from collections.abc import Callable
from functools import partial
from importlib.resources import files

import numpy as np
import pandas as pd
from symspellpy import SymSpell, Verbosity

import fts_batch as fts
from benchmarks.measure import race
from benchmarks.settings import Settings

NEIGHBOURS = 2
N_CORRECT = 20_000


def misspellings(doc_freq: pd.Series, min_df: int) -> pd.DataFrame:
    """Plain words with one correction. Misspellings that the corpus itself holds are left out."""
    lines = pd.Series((files("codespell_lib") / "data/dictionary.txt").read_text("utf-8").splitlines())
    cases = lines.str.extract(r"^(?P<typed>[a-z]+)->(?P<meant>[a-z]+)$").dropna()
    return cases[(cases.meant.map(doc_freq) >= min_df) & ~cases.typed.isin(doc_freq.index)]


def symspell(words: pd.Series, distance: int) -> SymSpell:
    peer = SymSpell(max_dictionary_edit_distance=distance)
    for word, doc_freq in words.items():
        peer.create_dictionary_entry(word, doc_freq)
    return peer


def corrector(speller: fts.Speller | SymSpell) -> Callable[[list[str]], list[str]]:
    if isinstance(speller, fts.Speller):
        return lambda queries: speller.correct(queries).tolist()
    return lambda queries: [
        " ".join([speller.lookup(word, Verbosity.TOP, include_unknown=True)[0].term for word in query.split()])
        for query in queries
    ]


def held_out(docs: pd.DataFrame) -> tuple[fts.Index, pd.DataFrame]:
    """An index of nine tenths of the documents, and each ``word`` of the rest with the text ``before`` and ``after``.

    Bodies that the index also has are dropped.
    """
    is_out = np.random.default_rng(0).random(len(docs)) < 0.1
    index = fts.Index.build(docs[~is_out], ["title", "body"], positions=True)
    bodies = docs.body[is_out & ~docs.body.isin(set(docs.body[~is_out]))].drop_duplicates()
    places = [
        (" ".join([*words[at - NEIGHBOURS : at], ""]), words[at], " ".join(["", *words[at + 1 : at + 1 + NEIGHBOURS]]))
        for words in (re.findall(r"\w+", body) for body in bodies)
        for at in range(NEIGHBOURS, len(words) - NEIGHBOURS)
    ]
    return index, pd.DataFrame(places, columns=["before", "word", "after"])


def misspelled_places(index: fts.Index, places: pd.DataFrame) -> pd.DataFrame:
    """Each misspelling at a random place of its correction, as the queries ``typed`` and ``meant``.

    The neighbours are indexed words, so that a query has one word to mend.
    """
    doc_freq, random = index.stats.doc_freq, np.random.default_rng(0)
    known = set(doc_freq.index)
    places = places[[known.issuperset(text.lower().split()) for text in places.before + places.after]]
    rows, cases = places.groupby("word").indices, misspellings(doc_freq, 3)
    cases = cases[cases.meant.isin(list(rows))]
    before, meant, after = places.iloc[[random.choice(rows[word]) for word in cases.meant]].to_numpy().T
    return pd.DataFrame({"typed": before + cases.typed.to_numpy() + after, "meant": before + meant + after})


def alone(docs: pd.DataFrame, settings: Settings) -> None:
    index = fts.Index.build(docs, ["title", "body"])
    doc_freq = index.stats.doc_freq
    cases, words = misspellings(doc_freq, 3), doc_freq[doc_freq >= 3]
    # symspellpy holds the GIL, so both sides get one thread.
    makers = {"fts_batch": lambda: fts.Speller(index, n_jobs=1)}
    makers |= {f"symspellpy, {edits} edits": partial(symspell, words, edits) for edits in (2, 3)}
    jobs = {name: partial(corrector(make()), cases.typed.tolist()) for name, make in makers.items()}
    right = {name: (cases.meant == job()).mean() for name, job in jobs.items()}
    seconds, set_up = race(jobs, patience=2), race(makers, patience=1)
    rows = [[name, f"{right[name]:.1%}", f"{len(cases) / seconds[name]:,.0f}", f"{set_up[name]:.2f}"] for name in jobs]
    settings.publish("spelling", [f"{len(cases):,} misspellings", "corrected", "words/s", "set-up, s"], rows)


def in_context(docs: pd.DataFrame, settings: Settings) -> None:
    index, places = held_out(docs)
    cases, doc_freq = misspelled_places(index, places), index.stats.doc_freq
    sample = places.sample(min(N_CORRECT, len(places)), random_state=0)
    correct = sample.before + sample.word + sample.after

    def ours(context: bool) -> fts.Speller:
        speller = fts.Speller(index, context=context, n_jobs=1)
        speller.correct("a")  # The pairs of words are counted on first use.
        return speller

    makers = {"in context": partial(ours, True), "`context=False`": partial(ours, False)}
    makers |= {"symspellpy, 2 edits": partial(symspell, doc_freq[doc_freq >= 3], 2)}
    correctors = {name: corrector(make()) for name, make in makers.items()}
    # SymSpell's words are lower-case. It also changes those that are too rare to be among them.
    typed = {name: cases.typed.str.lower() if "symspell" in name else cases.typed for name in makers}
    jobs = {name: partial(correctors[name], typed[name].tolist()) for name in makers}
    seconds, set_up = race(jobs, patience=3), race(makers, patience=1)
    rows, errors = [], {}
    for name, job in jobs.items():
        cells = ["", ""]
        if "symspell" not in name:
            errors[name] = (cases.meant != job()).mean()
            cells = [f"{errors[name]:.2%}", f"{(correct != correctors[name](correct.tolist())).mean():.2%}"]
        rows.append([name, *cells, f"{len(cases) / seconds[name]:,.0f}", f"{set_up[name]:.2f}"])
    header = [f"{len(cases):,} queries", "wrong", "correct queries changed", "queries/s", "set-up, s"]
    settings.publish("spelling-context", header, rows)


def spelling(settings: Settings) -> None:
    docs = fts.datasets.aws_api()
    docs = docs.sample(settings.sized(len(docs)), random_state=0).sort_index()
    alone(docs, settings)
    in_context(docs, settings)
