"""Retrieval in other languages: words, stems and n-grams on XQuAD."""

import fts_batch as fts
from benchmarks.judged import Collection, read_collection
from benchmarks.measure import arguments, at_least, publish

TARGET = 0.93
# Each language's folder and Snowball stemmer, and whether the default analyzer must reach the target too.
LANGUAGES = {
    "Arabic": ("xquad-ar", "arabic", False),
    "Chinese": ("xquad-zh", None, False),
    "German": ("xquad-de", "german", False),
    "Thai": ("xquad-th", None, True),
}


def mrr(collection: Collection, analyzer: fts.Analyzer) -> float:
    run = fts.BM25F(collection.plain_index(analyzer)).search(collection.queries, 10)
    relevant = run.merge(collection.qrels[collection.qrels.label > 0], on=["qid", "docno"])
    places = relevant.groupby("qid")["rank"].min() - run["rank"].min() + 1
    return float((1 / places).sum() / len(collection.queries))


def main() -> None:
    options, rows = arguments(__doc__, collections=True).parse_args(), []
    for language, (folder, stemmer, by_default) in LANGUAGES.items():
        collection = read_collection(options.collections / folder)
        default, three, four = (mrr(collection, fts.Analyzer(ngrams=n)) for n in (None, 3, 4))
        stemmed = f"{mrr(collection, fts.Analyzer(stemmer=stemmer)):.3f}" if stemmer else ""
        judged = at_least((min(default, four) if by_default else four) / TARGET, 1)
        rows.append([language, f"{default:.3f}", stemmed, f"{three:.3f}", f"{four:.3f}", *judged])
    header = [
        "",
        "default",
        "Snowball",
        "`ngrams=3`",
        "`ngrams=4`",
        f"4-grams (and Thai's default) over {TARGET}",
        "target",
    ]
    publish("languages", header, rows, options.write)


if __name__ == "__main__":
    main()
