"""Phrase search beside tantivy and searcharray, the positional features, and what positions add to a build."""

import logging
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

import fts_batch as fts
from benchmarks.choices import chosen_corpora, corpus_arguments
from benchmarks.measure import THREADS, at_least, at_most, headline, once, publish, race
from benchmarks.workloads import Workload, random_pairs

N_PHRASES, N_FOR_SLOW_PEER, N_SCANNED, SLOP = 600, 60, 20, 2
QUIETLY = {"n_jobs": THREADS, "progress": False}


def phrases_of(work: Workload) -> list[str]:
    """Two to four words from random places in the text, so that common phrases are as common as they are there."""
    starts = work.queries["long"]["query"].head(N_PHRASES).str.split()
    return [" ".join(words[: 2 + number % 3]) for number, words in enumerate(starts)]


def tantivy_search(docs: pd.DataFrame) -> Callable[[list[str], int], list[Any]]:
    import tantivy

    schema = (
        tantivy.SchemaBuilder().add_text_field("text", tokenizer_name="whitespace", index_option="position").build()
    )
    index = tantivy.Index(schema)
    writer = index.writer(heap_size=1 << 30, num_threads=1)  # One segment searches fastest.
    for text in docs.text.tolist():
        writer.add_document(tantivy.Document(text=text))
    writer.commit()
    index.reload()
    searcher, query = index.searcher(), partial(tantivy.Query.phrase_query, schema, "text")
    return lambda phrases, slop: [searcher.search(query(own.split(), slop), 10, count=False).hits for own in phrases]


def searcharray_search(docs: pd.DataFrame) -> Callable[[list[str]], list[Any]]:
    from searcharray import SearchArray

    logging.getLogger("searcharray.indexing").setLevel(logging.WARNING)
    array = SearchArray.index(docs.text.tolist(), workers=THREADS)
    return lambda phrases: [np.argpartition(array.score(own.split()), -10)[-10:] for own in phrases]


def phrase_rows(work: Workload, bm25: fts.BM25F) -> tuple[list[list[str]], float]:
    phrases, padded = phrases_of(work), " " + work.docs.text + " "
    for phrase in phrases[:N_SCANNED]:
        scanned = work.docs.docno[padded.str.contains(f" {phrase} ", regex=False)]
        assert set(bm25.search(phrase, len(padded), phrases="whole").docno) == set(scanned), phrase
    search, tantivy = partial(bm25.search, phrases, phrases="whole"), partial(tantivy_search(work.docs), phrases)
    assert len(search()) == sum(map(len, tantivy(0)))
    jobs = {
        "ours": (search, N_PHRASES),
        "tantivy": (partial(tantivy, 0), THREADS * N_PHRASES),
        "searcharray": (partial(searcharray_search(work.docs), phrases[:N_FOR_SLOW_PEER]), THREADS * N_FOR_SLOW_PEER),
        "ours, slop": (partial(search, slop=SLOP), N_PHRASES),
        "tantivy, slop": (partial(tantivy, SLOP), THREADS * N_PHRASES),
    }
    seconds = race({name: job for name, (job, _) in jobs.items()}, patience=2)
    speed = {name: count / seconds[name] for name, (_, count) in jobs.items()}
    lead, with_slop = speed["ours"] / speed["tantivy"], speed["ours, slop"] / speed["tantivy, slop"]
    text = {name: f"{own:,.0f}/s" for name, own in speed.items()}
    beside = f"tantivy {text['tantivy']}; searcharray {text['searcharray']}"
    return [
        ["top-10 phrases", text["ours"], beside, *at_least(lead, 1.5)],
        [f"with `slop={SLOP}`", text["ours, slop"], f"tantivy {text['tantivy, slop']}", f"**{with_slop:.2f}x**", ""],
    ], lead


def cost_rows(work: Workload, bm25: fts.BM25F) -> Iterator[list[str]]:
    build = partial(fts.Index.build, work.docs, ["text"], id_column="docno", **QUIETLY)
    placed, plain = race({"placed": partial(build, positions=True), "plain": build}).values()
    yield ["`Index.build` with positions", f"{placed:.2f} s", f"without, {plain:.2f} s", *at_most(placed / plain, 1.3)]
    n_words, size = bm25.index.lengths("text").sum(), sum(own.nbytes for own in bm25.index.reader.contents.positions)
    yield ["their size", f"{size / n_words:.1f} bytes a word", "", "", ""]
    fresh = fts.BM25F(build(positions=True), **QUIETLY)
    fresh.search("of the")
    first = once(partial(fresh.search, "of the", phrases="whole"))
    held = f"{fresh.index.reader.signatures.bits.nbytes / n_words:.1f} bytes a word in memory"
    yield ["a process's first phrase", f"{first:.2f} s", held, "", ""]
    pairs = random_pairs(work, 500_000)
    job = partial(fts.features, pairs, bm25, positional=True)
    job()
    seconds, length = race({"job": job}, patience=2)["job"], n_words / len(work.docs)
    each = f"{seconds / len(pairs) / length * 1e9:.1f} ns a word, of {length:,.0f}"
    yield ["all features, with the positional", f"{len(pairs) / seconds / 1e6:.2f} M pairs/s", each, "", ""]


def main() -> None:
    parser = corpus_arguments(__doc__)
    options, rows, leads = parser.parse_args(), [], {}
    for name, work in chosen_corpora(parser, options):
        bm25 = fts.BM25F(fts.Index.build(work.docs, ["text"], id_column="docno", positions=True, **QUIETLY), **QUIETLY)
        phrases, leads[name] = phrase_rows(work, bm25)
        rows += [[name, *row] for row in (*phrases, *cost_rows(work, bm25))]
    publish("positions", ["corpus", "job", "fts_batch", "beside", "ratio", "target"], rows, options.write)
    headline("exact top-10 phrases", leads, "tantivy", options.write)


if __name__ == "__main__":
    main()
