"""The scorer that the options describe."""

import io
import json
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
from pandas.testing import assert_frame_equal
from toy_models import WordModel, encoder, judge

import fts_batch as fts

# --scorer


@pytest.fixture
def index(run, shop):
    run("index docs.csv --fields title,body --store title,body --out index")
    return fts.Index.load("index")


@pytest.fixture
def hybrid(index):
    grams = fts.Index.build(index.documents(), "title", id_column="docno", analyzer=fts.Analyzer(ngrams=3))
    scorer = fts.Neighbours(fts.Hybrid([bm25 := fts.BM25F(index, k1=1), fts.RM3(bm25), fts.TfIdf(grams)]))
    scorer.save("hybrid")
    return scorer


def parse_run(text):
    return pd.read_csv(io.StringIO(text), dtype={"qid": str, "docno": str})


@pytest.mark.slow
def test_a_hybrid_of_two_indexes_gives_its_run_in_a_new_process(hybrid, shop):
    command = "search index queries.csv --scorer hybrid --out run.parquet"
    subprocess.run([sys.executable, "-m", "fts_batch", *command.split()], check=True)
    assert pd.read_parquet("run.parquet").to_dict("list") == hybrid.search(shop.queries).to_dict("list")


def test_every_command_that_scores_takes_it(run, hybrid, shop):
    expected = pytest.approx(hybrid.score(shop.new).tolist(), abs=1e-5)
    assert parse_run(run("score index new.csv --scorer hybrid").stdout).score.tolist() == expected
    assert parse_run(run("features index new.csv --scorer hybrid").stdout).scorer.tolist() == expected
    mined = pd.read_csv(io.StringIO(run("negatives index queries.csv qrels.csv --scorer hybrid").stdout), dtype=str)
    assert mined.negative.tolist() == fts.negatives(hybrid, shop.queries, shop.qrels).negative.tolist()
    run("train index queries.csv qrels.csv --scorer hybrid --out model")
    trained = fts.Reranker(fts.BM25F(hybrid.index), scorers={"scorer": hybrid}, retriever=hybrid).fit(
        shop.queries, shop.qrels
    )
    found = parse_run(run("search index queries.csv --scorer model").stdout)
    assert_frame_equal(found, trained.search(shop.queries), check_dtype=False)


def test_a_tuned_spec_is_stored_by_index_and_searched(run, index, shop, monkeypatch):
    tuned = run("""tune index queries.csv qrels.csv --n-trials 5 --scorer '{"kind": "QueryLikelihood"}'""").stdout
    Path("tuned.json").write_text(tuned)
    flags = run("tune index queries.csv qrels.csv --n-trials 5 --model query-likelihood").stdout
    expected = run(f"search index queries.csv {flags}").stdout
    run("index docs.csv --fields title,body --scorer tuned.json --out other")
    run("update other")
    monkeypatch.setattr("fts_batch._engine._matrix.invert", None)
    assert run("search other queries.csv --scorer tuned.json").stdout == expected


def test_an_updated_index_needs_refresh(run, index, shop):
    fts.Neighbours(fts.BM25F(index)).save("near")
    index.drop(index.ids[:1]).save("index", overwrite=True)
    assert "--refresh" in run("search index queries.csv --scorer near", 1).stderr
    assert (
        run("search index queries.csv --scorer near --refresh").stdout
        == run("search index queries.csv --neighbours").stdout
    )


@pytest.mark.parametrize("flags", ["--scorer hybrid --k1 1", "--scorer hybrid --model tfidf", "--refresh"])
def test_options_that_would_have_no_effect_are_refused(run, index, flags):
    assert "--scorer" in run(f"search index queries.csv {flags}", 2).stderr


@pytest.mark.parametrize("number", [float, str])
def test_weighted_terms_come_from_json_lines(run, number):
    docs = [
        {"docno": "a", "vector": {"oak": 1.5, "##s": 1, 'say "a", b': 2}},
        {"docno": "b", "vector": {"Oak": 3, "elm": 0.5}},
    ]
    docs = [doc | {"vector": {term: number(weight) for term, weight in doc["vector"].items()}} for doc in docs]
    Path("docs.jsonl").write_text("\n".join(map(json.dumps, docs)))
    Path("queries.jsonl").write_text(json.dumps({"qid": 1, "query": {"oak": 2, "elm": 1}}))
    run("index docs.jsonl --fields vector --pretokenized --model dot-product --out sparse")
    found = parse_run(run("search sparse queries.jsonl --model dot-product").stdout)
    assert found[["docno", "score"]].to_numpy().tolist() == [["a", 3], ["b", 0.5]]


def test_the_manuals_recipe_runs(shop, recipe):
    assert len(parse_run(recipe("command-line.md", "Any scorer")[-1].stdout)) == len(shop.new)


# Neural models


TEXT = dict.fromkeys(["qid", "docno"], str)


@pytest.fixture
def loads(run, shop, monkeypatch):
    """Each model that is loaded. Its name sets its numbers."""
    loaded = []

    def load(name, kind, device, progress, revision):
        loaded.append((name, device))
        return judge() if kind == "CrossEncoder" else encoder(seed=len(name))

    monkeypatch.setattr("fts_batch.neural._models.load_model", load)
    run("index docs.csv --fields title,body --store title,body --out index")
    return loaded


def table(result):
    return pd.read_csv(io.StringIO(result.stdout), dtype=TEXT)


@pytest.mark.usefixtures("loads")
@pytest.mark.parametrize(
    ("flags", "make"),
    [
        ("--model embeddings", fts.Embeddings),
        ("--hybrid --k1 1 --embedding-model a/b", lambda i: fts.Hybrid([fts.BM25F(i, k1=1), fts.Embeddings(i, "a/b")])),
        ("--model tfidf --neighbours", lambda i: fts.Neighbours(fts.TfIdf(i))),
        ("--neighbours --neighbours-n 3 --neighbours-weight 1", lambda i: fts.Neighbours(fts.BM25F(i), n=3, weight=1)),
        ("--hybrid --hybrid-weights 1,3", lambda i: fts.Hybrid([fts.BM25F(i), fts.Embeddings(i)], weights=[1, 3])),
        ("--hybrid --neighbours", lambda i: fts.Neighbours(fts.Hybrid([fts.BM25F(i), fts.Embeddings(i)]))),
    ],
)
def test_score_and_search_give_what_python_does(run, shop, flags, make):
    scorer = make(shop.index)
    assert_frame_equal(table(run(f"search index queries.csv {flags}")), scorer.search(shop.queries), check_dtype=False)
    shop.new.to_parquet("new.parquet")
    scores = table(run(f"score index new.parquet {flags}")).score
    assert scores.tolist() == pytest.approx(scorer.score(shop.new).tolist(), abs=1e-5)


@pytest.mark.usefixtures("loads")
@pytest.mark.parametrize(
    ("flags", "kind", "options"),
    [
        ("--model embeddings", fts.Embeddings, {}),
        ("--model embeddings --embedding-model intfloat/e5-base", fts.Embeddings, {"model": "intfloat/e5-base"}),
        (
            "--model embeddings --truncate --similarity cosine",
            fts.Embeddings,
            {"truncate": True, "similarity": "cosine"},
        ),
        (
            "--model embeddings --query-prompt 'q: ' --document-prompt ''",
            fts.Embeddings,
            {"prompts": {"query": "q: ", "document": ""}},
        ),
        ("--model cross-encoder", fts.CrossEncoder, {}),
        ("--model cross-encoder --truncate", fts.CrossEncoder, {"truncate": True}),
    ],
)
def test_a_model_reads_text_as_it_does_in_python(run, shop, monkeypatch, flags, kind, options):
    monkeypatch.setattr("fts_batch.neural._models.load_model", lambda *_: WordModel("dot", {"document": "d: "}))
    expected = kind(shop.index, **options).score(shop.new).tolist()
    assert table(run(f"score index new.csv {flags}")).score.tolist() == pytest.approx(expected, rel=1e-5, abs=1e-5)


@pytest.mark.usefixtures("loads")
def test_a_trained_model_keeps_its_settings(run, shop):
    run("train index log.csv --label clicked --scorers embeddings --query-prompt 'q: ' -o model")
    assert fts.Reranker.load("model", fts.Index.load("index")).params["scorers"]["embeddings"].params["prompts"] == {
        "query": "q: "
    }
    assert "cannot change a saved scorer" in run("rerank index model new.csv --truncate", 2).stderr


def test_a_cross_encoder_scores_pairs_and_a_cache_spares_the_model(run, shop, loads):
    line = "score index new.csv --model cross-encoder --cross-encoder a/b --device cpu --cache kept"
    first, second = table(run(line)), table(run(line))
    assert loads == [("a/b", "cpu")]
    assert (
        first.score.tolist() == second.score.tolist() == fts.CrossEncoder(shop.index, judge()).score(shop.new).tolist()
    )


@pytest.mark.usefixtures("loads")
def test_the_manuals_recipe_trains_and_reranks(shop, recipe):
    recipe("command-line.md", "Embeddings")
    embeddings = fts.Embeddings(shop.index)
    hybrid = fts.Hybrid([shop.bm25, embeddings])
    scorers = {"n": fts.Neighbours(shop.bm25), "e": embeddings, "h": hybrid}
    reranker = fts.Reranker(shop.bm25, scorers=scorers, retriever=hybrid).fit(shop.queries, shop.qrels)
    assert pd.read_csv("ranked.csv").score.tolist() == pytest.approx(reranker.rerank(shop.new).score.tolist(), abs=1e-4)


def test_features_share_one_model(run, shop, loads):
    found = table(run("features index new.csv --scorers embeddings,hybrid,cross-encoder --k1 1"))
    assert len(loads) == 2
    hybrid = fts.Hybrid([fts.BM25F(shop.index, k1=1), fts.Embeddings(shop.index)])
    assert found.hybrid.tolist() == pytest.approx(hybrid.score(shop.new).tolist(), abs=1e-5)
    assert found["cross-encoder"].tolist() == fts.CrossEncoder(shop.index).score(shop.new).tolist()


@pytest.mark.usefixtures("loads")
def test_the_hybrids_depth_limits_a_searchs_candidates(run, shop):
    deep, shallow = (fts.Hybrid([shop.bm25, fts.Embeddings(shop.index)], depth=depth) for depth in (200, 1))
    found = table(run("search index queries.csv --hybrid --hybrid-depth 1 -k 2")).docno.tolist()
    assert found == shallow.search(shop.queries, 2).docno.tolist() != deep.search(shop.queries, 2).docno.tolist()


@pytest.mark.usefixtures("loads")
def test_rerank_mixes_scores_as_train_did(run, shop):
    run(
        "train index queries.csv qrels.csv --scorers hybrid,neighbours --retriever hybrid --depth 9 -o model "
        "--hybrid-weights 1,2.5 --hybrid-depth 3 --neighbours-n 2 --neighbours-weight 1"
    )
    hybrid = fts.Hybrid([shop.bm25, fts.Embeddings(shop.index)], weights=[1, 2.5], depth=3)
    scorers = {"h": hybrid, "n": fts.Neighbours(shop.bm25, n=2, weight=1)}
    reranker = fts.Reranker(shop.bm25, scorers=scorers, retriever=hybrid, depth=9).fit(shop.queries, shop.qrels)
    ranked = table(run("rerank index model new.csv"))
    assert ranked.score.tolist() == pytest.approx(reranker.rerank(shop.new).score.tolist(), abs=1e-4)


@pytest.mark.usefixtures("loads")
def test_rerank_takes_a_model_from_python_unless_it_holds_a_function(run, shop):
    for name, model in (("named", "a/b"), ("function", encoder())):
        reranker = fts.Reranker(shop.bm25, scorers={"dense": fts.Embeddings(shop.index, model)})
        reranker.fit(shop.log, label="clicked").save(name)
    assert len(table(run("rerank index named new.csv --cache kept"))) == len(shop.new)
    assert "its scorers ['model']" in run("rerank index function new.csv --cache kept", 1).stderr


@pytest.mark.usefixtures("loads")
def test_rerank_remembers_the_model_that_was_trained_with(run, shop):
    Path("mine").mkdir()
    run("train index log.csv --label clicked --scorers hybrid --k1 1 --embedding-model mine -o model")
    assert "another model" in run("rerank index model new.csv --embedding-model a/b", 1).stderr
    bm25 = fts.BM25F(shop.index, k1=1)
    scorers = {"hybrid": fts.Hybrid([bm25, fts.Embeddings(shop.index, "mine")])}
    expected = fts.Reranker(bm25, scorers=scorers).fit(shop.log, label="clicked").rerank(shop.new)
    for flags in ("", "--embedding-model mine"):
        ranked = table(run(f"rerank index model new.csv {flags}"))
        assert ranked.score.tolist() == pytest.approx(expected.score.tolist(), abs=1e-4)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("search shards -t oak --neighbours", "in shards"),
        ("search index -t oak --model cross-encoder", "--model"),
        ("negatives index queries.csv qrels.csv --model embeddings", "--model"),
        ("search index -t oak --model embeddings --hybrid", "--hybrid"),
        ("search index -t oak --model embeddings --k1 1", "--k1"),
        ("search index -t oak --cache kept", "--cache"),
        ("search index -t oak --truncate", "--truncate"),
        ("score index new.csv --model cross-encoder --query-prompt q", "no scorer here is Embeddings"),
        ("score index new.csv --hybrid --cross-encoder a/b", "--cross-encoder"),
        ("search index -t oak --hybrid-weights 1,2", "no scorer here is Hybrid"),
        ("search index -t oak --hybrid --hybrid-weights 2", "two numbers"),
        ("search index -t oak --hybrid --hybrid-weights 0,0", "not both 0"),
        ("search index -t oak --hybrid --neighbours-n 3", "no scorer here is Neighbours"),
        ("score index new.csv --hybrid --hybrid-depth 5", "for a search"),
        ("features index new.csv --scorers hybrid --hybrid-depth 5", "--retriever hybrid"),
        ("rerank index model run.trec", "--keep query"),
    ],
)
def test_what_cannot_work_is_refused_before_a_model_is_loaded(run, loads, line, message):
    shards = Path(__file__).parents[1] / "saved/shards-1"
    assert message in run(line.replace("shards", f"'{shards}'"), 2).stderr
    assert not loads


@pytest.mark.usefixtures("loads")
def test_a_model_needs_the_text(run):
    run("index docs.csv --fields title,body --store stars --out bare")
    assert "--store stars,title,body" in run("search bare -t oak --hybrid", 1).stderr
    assert len(table(run("search bare -t oak --neighbours"))) == 10
