"""On awsdocs: finding an API page by its name, and what splitting compounds does to questions."""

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


if __name__ == "__main__":
    main()
