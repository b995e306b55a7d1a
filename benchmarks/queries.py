"""Operators, counts and phrases beside tantivy, and what the other options add to a plain call."""

import itertools
import logging
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

import fts_batch as fts
from benchmarks.engines import Tantivy
from benchmarks.measure import QUIETLY, THREADS, Job, beside, megabytes_of_a_call, race, times
from benchmarks.settings import Settings
from benchmarks.workloads import Workload, numbered, phrases_of

N_QUERIES, N_FOR_PEER, N_SCANNED, N_PARSED, N_GROUPS = 5000, 1000, 5, 100_000, 10_000


def as_shop(work: Workload) -> pd.DataFrame:
    """Made-up prices and dates, and 2,000 brands whose sizes follow Zipf's law."""
    random, n_docs = np.random.default_rng(0), len(work.docs)
    sizes = 1 / np.arange(1, 2001)
    return work.docs[["docno", "text"]].assign(
        price=random.uniform(0, 1000, n_docs).round(2),
        added=pd.Timestamp("2020-01-01") + pd.to_timedelta(random.integers(1000 * 24, size=n_docs), "h"),
        brand=pd.array([f"brand {number}" for number in range(2000)]).take(
            random.choice(2000, n_docs, p=sizes / sizes.sum())
        ),
    )


def with_operator(queries: pd.DataFrame, kind: str) -> pd.DataFrame:
    """One word at random gets a sign, or the last is cut to four letters and gets a star."""
    random, rows = np.random.default_rng(0), [text.split() for text in queries["query"] if " " in text]
    for words in rows:
        place = -1 if kind == "*" else random.integers(len(words))
        words[place] = words[place][:4] + kind if kind == "*" else kind + words[place]
    return pd.DataFrame({"qid": range(len(rows)), "query": list(map(" ".join, rows))})


def scanned(padded: pd.Series, text: str) -> pd.Series:
    """A mask of the documents that a query with one operator should find."""

    def holding(word: str) -> pd.Series:
        return padded.str.contains(f" {word} ".replace("* ", ""), regex=False)

    found = pd.Series(False, padded.index)
    for word in text.split():
        found |= holding(word.lstrip("+")) if word[0] != "-" else False
    for word in text.split():
        found &= holding(word[1:]) == (word[0] == "+") if word[0] in "+-" else True
    return found


class Peer:
    """tantivy gives a prefix one score for all its words, which is less work than ours."""

    def __init__(self, docs: pd.DataFrame) -> None:
        import tantivy

        self._index, self._library = Tantivy(docs).index, tantivy
        self._searcher, self._schema = self._index.searcher(), self._index.schema

    def query(self, text: str) -> Any:
        library, schema, parts = self._library, self._schema, []
        for word in text.split():
            occur = {"+": library.Occur.Must, "-": library.Occur.MustNot}.get(word[0], library.Occur.Should)
            if word.endswith("*"):
                parts.append((occur, library.Query.regex_query(schema, "text", word[:-1] + ".*")))
            else:
                parts.append((occur, library.Query.term_query(schema, "text", word.lstrip("+-"), "freq")))
        return library.Query.boolean_query(parts) if len(parts) > 1 else parts[0][1]

    def search(self, queries: pd.DataFrame) -> list[Any]:
        return [self._searcher.search(self.query(text), 10, count=False).hits for text in queries["query"]]

    def count(self, queries: pd.DataFrame) -> list[int]:
        """An aggregation scores nothing, and is twice as fast as a search that counts."""
        asked = {"hits": {"value_count": {"field": "row"}}}
        return [self._searcher.aggregate(self.query(text), asked)["hits"]["value"] for text in queries["query"]]


def peer_rows(work: Workload, bm25: fts.BM25F) -> Iterator[list[str]]:
    peer, padded = Peer(work.docs), " " + work.docs.text + " "
    for kind, plain in work.best_queries(N_QUERIES).items():
        jobs = {"a count": (bm25.count, peer.count, plain)}
        assert bm25.count(plain[:50]).hits.tolist() == peer.count(plain[:50])
        for name, mark in (("a required word", "+"), ("a forbidden word", "-"), ("a prefix", "*")):
            jobs[f"top-10 with {name}"] = partial(bm25.search, syntax=True), peer.search, with_operator(plain, mark)
            for text in with_operator(plain[: 2 * N_SCANNED], mark)["query"][:N_SCANNED]:
                found = bm25.search(text, len(padded), syntax=True).docno
                assert set(found) == set(work.docs.docno[scanned(padded, text)]), text
        for name, (ours, theirs, queries) in jobs.items():
            few = queries[:N_FOR_PEER]
            taken, other = beside(partial(ours, queries), partial(theirs, few))
            speed, peer_speed = len(queries) / taken, THREADS * len(few) / other
            yield [name, kind, f"{speed:,.0f}", f"{peer_speed:,.0f}", times(speed / peer_speed)]


def option_jobs(work: Workload, bm25: fts.BM25F, synonym_index: fts.Index) -> Iterator[tuple[str, str, Job, Job]]:
    random = np.random.default_rng(0)
    for kind, queries in work.best_queries(N_QUERIES).items():
        plain = partial(bm25.search, queries)
        for share in (0.01, 0.9):
            low = random.uniform(0, 1 - share, len(queries)) * 1000
            ranged = partial(
                bm25.search, queries.assign(low=low, high=low + 1000 * share), between={"price": ("low", "high")}
            )
            yield f"`between` prices that keep {share:.0%}", kind, ranged, plain
        asked = queries.assign(
            asked=pd.Timestamp("2020-01-01") + pd.to_timedelta(random.uniform(0, 1000, len(queries)), "D")
        )
        yield (
            "`between`, up to each query's date",
            kind,
            partial(bm25.search, asked, between={"added": (None, "asked")}),
            plain,
        )
        of_brands = queries.assign(brand=random.choice(bm25.index.documents(None, ["brand"]).brand, len(queries)))
        yield "`within` a brand", kind, partial(bm25.search, of_brands, within="brand"), plain
        with_synonyms = fts.BM25F(synonym_index, **QUIETLY)
        yield f"a search with {N_GROUPS:,} synonym groups", kind, partial(with_synonyms.search, queries), plain
        yield "`collapse` by brand", kind, partial(plain, collapse="brand"), plain
        few = partial(
            bm25.search,
            queries[: N_QUERIES // 50].sample(N_QUERIES, replace=True, random_state=0).assign(qid=range(N_QUERIES)),
        )
        yield "`collapse`, where one brand holds the best 1,000", kind, partial(few, collapse=f"giant_{kind}"), few
    many = (
        numbered(work.best_queries(N_PARSED)).sample(N_PARSED, replace=True, random_state=0).assign(qid=range(N_PARSED))
    )
    yield (
        f"`syntax=True` on {N_PARSED:,} plain queries",
        "all",
        partial(bm25.search, many, syntax=True),
        partial(bm25.search, many),
    )


def with_giants(docs: pd.DataFrame, work: Workload) -> pd.DataFrame:
    """For each kind of query, brands in which one has the best thousand hits of the first queries."""
    bm25 = fts.BM25F(fts.Index.build(docs, "text", id_column="docno", **QUIETLY), **QUIETLY)
    best = {kind: bm25.search(queries, 1000).docno for kind, queries in work.best_queries(N_QUERIES // 50).items()}
    return docs.assign(
        **{f"giant_{kind}": docs.brand.mask(docs.docno.isin(ids), "giant") for kind, ids in best.items()}
    )


def synonym_groups(bm25: fts.BM25F) -> list[list[str]]:
    """Two of the 50,000 commonest words, and in every third group a member of two of the 5,000 commonest."""
    random, words = np.random.default_rng(0), bm25.index.stats.doc_freq.nlargest(50_000).index.to_numpy()
    groups = random.choice(words, (min(N_GROUPS, len(words) // 2), 2), replace=False).tolist()
    return [group + [" ".join(random.choice(words[:5000], 2))] * (place % 3 == 0) for place, group in enumerate(groups)]


N_PHRASES, N_FOR_SLOW_PEER, N_PHRASES_SCANNED, SLOP = 600, 60, 20, 2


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
    return lambda phrases, slop: [
        searcher.search(query(phrase.split(), slop), 10, count=False).hits for phrase in phrases
    ]


def searcharray_search(docs: pd.DataFrame) -> Callable[[list[str]], list[Any]]:
    from searcharray import SearchArray

    logging.getLogger("searcharray.indexing").setLevel(logging.WARNING)
    array = SearchArray.index(docs.text.tolist(), workers=THREADS)
    return lambda phrases: [np.argpartition(array.score(phrase.split()), -10)[-10:] for phrase in phrases]


def phrase_cells(work: Workload, bm25: fts.BM25F) -> list[str]:
    phrases, padded = phrases_of(work, N_PHRASES), " " + work.docs.text + " "
    for phrase in phrases[:N_PHRASES_SCANNED]:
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
    return [
        *(f"{speed[name]:,.0f}" for name in ("ours", "tantivy", "searcharray")),
        times(speed["ours"] / speed["tantivy"]),
        times(speed["ours, slop"] / speed["tantivy, slop"]),
    ]


def operators(settings: Settings) -> None:
    work, rows = settings.corpus(), {}
    bm25 = fts.BM25F(fts.Index.build(work.docs, "text", id_column="docno", **QUIETLY), **QUIETLY)
    for name, _, speed, _, lead in peer_rows(work, bm25):
        rows.setdefault(name, [name]).append(f"{speed}/s ({lead})")
    settings.publish("operators", ["job", "short queries", "long queries"], rows.values())


def options(settings: Settings) -> None:
    docs, rows = with_giants(as_shop(work := settings.corpus()), work), {}
    build = partial(fts.Index.build, docs, "text", id_column="docno", **QUIETLY)
    bm25 = fts.BM25F(build(store=list(docs.columns[2:])), **QUIETLY)
    groups, fresh = synonym_groups(bm25), itertools.count(10**9)

    def with_synonyms() -> fts.Index:
        """Each list differs, so that no cache has it."""
        return build(analyzer=fts.Analyzer(synonyms=[*groups, [str(next(fresh)), "x"]]))

    builds = {
        f"a build with {len(groups):,} synonym groups": with_synonyms,
        "a build with positions": partial(build, positions=True),
    }
    for name, kind, job, plain in [
        *option_jobs(work, bm25, with_synonyms()),
        *((name, "", job, build) for name, job in builds.items()),
    ]:
        taken, other = beside(job, plain)
        rows.setdefault(name, []).append(taken / other)
        print(name, kind, f"{taken * 1e3:,.0f} ms", f"{megabytes_of_a_call(job):,.0f} MB", sep=", ")
    cells = [[name, " to ".join(dict.fromkeys(map(times, sorted(ratios))))] for name, ratios in rows.items()]
    settings.publish("options", ["option", "time over the plain call's"], cells)


def phrases(settings: Settings) -> None:
    def row(name: str, work: Workload) -> list[str]:
        index = fts.Index.build(work.docs, ["text"], id_column="docno", positions=True, **QUIETLY)
        return [name, *phrase_cells(work, fts.BM25F(index, **QUIETLY))]

    header = ["phrases/s", "ours", "tantivy", "searcharray", "lead", f"with `slop={SLOP}`"]
    settings.publish("phrases", header, itertools.starmap(row, settings.corpora()))
