"""Real misspellings from codespell's dictionary whose correction is in the AWS API corpus, beside SymSpell."""

from importlib.resources import files

import pandas as pd
from symspellpy import SymSpell, Verbosity

import fts_batch as fts
from benchmarks.measure import arguments, publish, race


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


def main() -> None:
    options = arguments(__doc__).parse_args()
    index = fts.Index.build(fts.datasets.aws_api(), ["title", "body"])
    doc_freq = index.stats.doc_freq
    cases, words = misspellings(doc_freq, 3), doc_freq[doc_freq >= 3]
    typed = cases.typed.tolist()
    # symspellpy holds the GIL, so both sides get one thread.
    makers = {"fts_batch": lambda: fts.Speller(index, n_jobs=1)}
    makers |= {f"symspellpy, {edits} edits": lambda edits=edits: symspell(words, edits) for edits in (2, 3)}

    def correct(speller: fts.Speller | SymSpell) -> list[str]:
        if isinstance(speller, fts.Speller):
            return speller.correct(typed).tolist()
        return [speller.lookup(word, Verbosity.TOP, include_unknown=True)[0].term for word in typed]

    jobs = {name: lambda speller=make(): correct(speller) for name, make in makers.items()}  # noqa: B008
    right = {name: (cases.meant == job()).mean() for name, job in jobs.items()}
    seconds, set_up = race(jobs), race(makers)
    rows = [[name, f"{right[name]:.1%}", f"{len(cases) / seconds[name]:,.0f}", f"{set_up[name]:.2f}"] for name in jobs]
    publish("spelling", [f"{len(cases):,} misspellings", "corrected", "words/s", "set-up, s"], rows, options.write)


if __name__ == "__main__":
    main()
