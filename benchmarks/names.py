"""On awsdocs: finding an API page by its name, and what splitting compounds does to questions."""

from dataclasses import replace

import pandas as pd

import fts_batch as fts
from benchmarks.judged import read_collection
from benchmarks.measure import arguments, publish
from benchmarks.workloads import plain_words

PARAMS = {
    "weights": {"title": 5, "headers": 2.5, "code": 1.5, "body": 1},
    "b": {"title": 0.3, "headers": 0.5, "code": 0.7, "body": 0.75},
    "k1": 1.2,
}
BEST_PRACTICE = "bp-partition-key-design.md"


def examples(bm25: fts.BM25F) -> tuple[int, int]:
    deep = bm25.search("dynamodb partition key", 1000)
    n_api_pages = bm25.search("permission").docno.str.contains("/API_").sum()
    return n_api_pages, deep["rank"][deep.docno.str.endswith(BEST_PRACTICE)].iloc[0]


def api_names(pages: pd.DataFrame) -> pd.Series:
    """The CamelCase titles that only one API page has, by docno."""
    titles = pages.set_index("docno").title
    titles = titles[titles.index.str.contains(r"/API_[^/]*\.md$")].drop_duplicates(keep=False)
    return titles[titles.str.isalnum() & (titles.map(fts.Analyzer().tokenize).str.len() > 1)]


def main() -> None:
    options = arguments(__doc__, collections=True).parse_args()
    docs, questions, qrels = read_collection(options.collections / "awsdocs")
    pages = fts.io.read_markdown(docs.set_index("docno").text)
    names, scorers = api_names(pages), {}
    for label, split in (("not split", False), ("split", True)):
        analyzer = fts.Analyzer(connectors=":-./@", split_compounds=split)
        scorers[label] = fts.BM25F(
            fts.Index.build(pages, PARAMS["weights"], id_column="docno", analyzer=analyzer), **PARAMS
        )
    scorers["split, `piece_weight=0.5`"] = fts.BM25F(scorers["split"].index, piece_weight=0.5, **PARAMS)

    def row(label: str, scorer: fts.BM25F | fts.Reranker) -> list[str]:
        firsts = (scorer.search(queries, 1) for queries in (names, plain_words(names)))
        shares = [f"{(run.qid == run.docno).sum() / len(names):.1%}" for run in firsts]
        return [label, *shares, f"{fts.evaluate(scorer.search(questions), qrels)['nDCG@10']:.3f}"]

    rows = []
    for label, bm25 in scorers.items():
        rows += [row(f"BM25F, {label}", bm25), row("with the unfitted `Reranker`", fts.Reranker(bm25))]
    header = ["", f"first for its name ({len(names)})", "for the name as words", "questions, nDCG@10"]
    publish("names", header, rows, options.write)
    for label, bm25 in list(scorers.items()):
        stemmed = fts.Index.build(
            pages, bm25.index.fields, id_column="docno", analyzer=replace(bm25.index.analyzer, stemmer="english")
        )
        scorers[f"stemmed, {label}"] = fts.BM25F(stemmed, **bm25.params)
    header = ["BM25F", "`permission`: API pages in the top 10", f"`dynamodb partition key`: rank of {BEST_PRACTICE}"]
    publish("splitting", header, [[label, *examples(bm25)] for label, bm25 in scorers.items()], options.write)


if __name__ == "__main__":
    main()
