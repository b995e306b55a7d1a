import os
import re
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import fts_batch as fts

pytestmark = pytest.mark.models
EMBEDDER, JUDGE = "sentence-transformers/all-MiniLM-L6-v2", "cross-encoder/ms-marco-MiniLM-L6-v2"
TEXTS = ["Otters eat fish and crabs.", "Shut down a virtual machine.", "Die Eiche ist ein Baum.", ""]
QUERIES = ["how do I stop my server", "what do river mammals feed on"]
PAIRS = pd.DataFrame([(query, doc) for query in QUERIES for doc in range(4)], columns=["query", "docno"])


@pytest.fixture(scope="module")
def library():
    import sentence_transformers

    return sentence_transformers


@pytest.fixture(scope="module")
def small():
    return fts.Index.build(pd.DataFrame({"docno": range(4), "text": TEXTS}), ["text"], id_column="docno", store=True)


def cosines(model, query_prompt="", document_prompt=""):
    queries, docs = model.encode(QUERIES, prompt=query_prompt), model.encode(TEXTS, prompt=document_prompt)
    return model.similarity(queries, docs).numpy().ravel()


def test_the_default_embeddings_equal_the_librarys(library, small, tmp_path):
    fts.Embeddings(small).save(tmp_path)
    embeddings = fts.Embeddings.load(tmp_path, small)
    np.testing.assert_allclose(embeddings.score(PAIRS), cosines(library.SentenceTransformer(EMBEDDER)), atol=1e-5)
    assert embeddings.search(QUERIES, 1).docno.tolist() == [1, 0]


def test_the_default_cross_encoder_equals_the_librarys(library, small):
    model = library.CrossEncoder(JUDGE)
    expected = model.predict([(query, text) for query in QUERIES for text in TEXTS])
    for scorer in (fts.CrossEncoder(small), fts.CrossEncoder(small, model)):
        np.testing.assert_allclose(scorer.score(PAIRS), expected, atol=1e-4)
    with pytest.raises(TypeError, match="must be a SentenceTransformer"):
        fts.Embeddings(small, model)


def test_a_loaded_model_and_a_folder_use_their_own_prompts(library, small, tmp_path):
    for prompt in ("passage: ", "text: "):
        model = library.SentenceTransformer(EMBEDDER, prompts={"query": "query: ", "document": prompt})
        model.save(str(tmp_path / "model"), create_model_card=False)
        for given in (model, tmp_path / "model"):
            scores = fts.Embeddings(small, given, cache=tmp_path / "cache").score(PAIRS)
            np.testing.assert_allclose(scores, cosines(model, "query: ", prompt), atol=1e-5)


@pytest.mark.parametrize("layer", ["", "3_Dense"])
def test_pickled_weights_are_refused_unread(library, small, tmp_path, monkeypatch, layer):
    import torch

    model = library.SentenceTransformer(EMBEDDER)
    model.append(library.sentence_transformer.modules.Dense(384, 8))
    model.save(str(tmp_path), create_model_card=False)
    assert fts.Embeddings(small, tmp_path).vectors.shape == (4, 8)
    (tmp_path / layer / "model.safetensors").rename(tmp_path / layer / "pytorch_model.bin")
    monkeypatch.setattr(torch, "load", lambda *args, **options: pytest.fail("unpickled"))
    with pytest.raises(OSError, match="safetensors"):
        fts.Embeddings(small, tmp_path)


def test_a_folders_own_code_is_not_run(small, tmp_path):
    (tmp_path / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w').close()\nclass Layer: pass")
    (tmp_path / "modules.json").write_text('[{"idx": 0, "name": "0", "path": "", "type": "own.Layer"}]')
    with pytest.raises(OSError, match="no code of its own"):
        fts.Embeddings(small, tmp_path)
    assert not (tmp_path / "ran").exists()


def test_a_model_that_cannot_be_fetched_is_named(small, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    with pytest.raises(OSError, match="'nobody/nothing' could not be fetched"):
        fts.Embeddings(small, "nobody/nothing")


@pytest.mark.parametrize("progress", [None, False, True])
def test_loading_shows_a_bar_only_if_asked_and_leaves_the_librarys_switch(small, capsys, progress):
    from transformers.utils.logging import is_progress_bar_enabled

    fts.Embeddings(small, progress=progress)
    assert ("Loading weights" in capsys.readouterr().err) == bool(progress)
    assert is_progress_bar_enabled()


def test_a_model_of_the_other_kind_is_refused(library, small, tmp_path):
    library.SentenceTransformer(EMBEDDER).save(str(tmp_path / "embedder"), create_model_card=False)
    library.CrossEncoder(JUDGE).save(str(tmp_path / "judge"), create_model_card=False)
    for model in (EMBEDDER, tmp_path / "embedder"):
        with pytest.raises(ValueError, match="Name a cross-encoder"):
            fts.CrossEncoder(small, model).score(PAIRS)
    for model in (JUDGE, tmp_path / "judge"):
        with pytest.raises(ValueError, match="Name an embedding model"):
            fts.Embeddings(small, model)
    assert fts.CrossEncoder(small, tmp_path / "judge").search(QUERIES, 1).docno.tolist() == [1, 0]


def test_a_sparse_encoders_terms_give_its_own_similarities(library):
    model = library.SparseEncoder("distilbert/distilbert-base-uncased", max_active_dims=50)
    docs, queries = model.encode_document(TEXTS), model.encode_query(QUERIES)
    index = fts.Index.build(
        pd.DataFrame({"terms": model.decode(docs)}), "terms", analyzer=fts.Analyzer(pretokenized=True)
    )
    scores = fts.DotProduct(index).score_matrix(model.decode(queries)).toarray()
    np.testing.assert_allclose(scores, model.similarity(queries, docs).numpy(), rtol=1e-5)


def test_a_hub_model_is_known_by_its_commit(small):
    assert re.fullmatch(f"{EMBEDDER}@[0-9a-f]{{40}}", fts.Embeddings(small).worked_out["model"])


def test_a_passage_prompt_is_used_and_changed_settings_are_noticed(library, small):
    model = library.SentenceTransformer(EMBEDDER, prompts={"query": "query: ", "passage": "passage: "})
    np.testing.assert_allclose(
        fts.Embeddings(small, model).score(PAIRS), cosines(model, "query: ", "passage: "), atol=1e-5
    )
    known = [fts.Embeddings(small, model).worked_out["model"]]
    for owner, name, value in ((model, "default_prompt_name", "query"), (model.tokenizer, "truncation_side", "left")):
        setattr(owner, name, value)
        known.append(fts.Embeddings(small, model).worked_out["model"])
    assert len(set(known)) == 3


def test_a_model_is_compared_by_its_own_dot_product(library, small, tmp_path):
    model = library.SentenceTransformer(EMBEDDER, similarity_fn_name="dot")
    del model[2]  # It scales the vectors to length 1.
    model.save(str(tmp_path), create_model_card=False)
    expected = (model.encode(QUERIES) @ model.encode(TEXTS).T).ravel()
    assert expected.max() > 2
    for given in (model, tmp_path):
        np.testing.assert_allclose(fts.Embeddings(small, given).score(PAIRS), expected, atol=1e-3)


def test_e5_gets_the_prompts_that_it_does_not_declare(library, small):
    model = library.SentenceTransformer(name := "intfloat/e5-small-v2")
    expected = cosines(model, "query: ", "passage: ")
    for given in (name, model):
        np.testing.assert_allclose(fts.Embeddings(small, given).score(PAIRS), expected, atol=1e-5)


@pytest.mark.parametrize(("kind", "n_words"), [(fts.Embeddings, 254), (fts.CrossEncoder, 508)])
def test_all_of_a_long_text_counts_and_one_that_just_fits_is_not_cut(kind, n_words):
    start = "The committee met on Monday to discuss the budget. " * 60
    texts = [start + TEXTS[1], start + TEXTS[0], "oak " * (n_words - 1) + "fish", "oak " * n_words + "fish"]
    halves = ["oak " * (n_words // 2), "oak " * (n_words // 2) + "fish"]
    index = fts.Index.build(pd.DataFrame({"docno": range(6), "text": texts + halves}), ["text"], store=True)
    pairs = pd.DataFrame({"query": "fish", "docno": range(6)})
    whole, truncated = (kind(index, truncate=truncate).score(pairs) for truncate in (False, True))
    assert truncated[0] == pytest.approx(truncated[1], abs=1e-5)
    assert whole[1] > whole[0] + 0.05
    assert whole[2] == pytest.approx(truncated[2], abs=1e-4)
    assert whole[3] == pytest.approx(truncated[4:].max(), abs=1e-4)


def test_a_generator_and_a_sparse_encoder_are_refused(library, small, tmp_path):
    with pytest.raises(ValueError, match="not trained to score pairs"):
        fts.CrossEncoder(small, "google-t5/t5-small").score(PAIRS)
    library.SparseEncoder("distilbert/distilbert-base-uncased").save(str(tmp_path), create_model_card=False)
    with pytest.raises(ValueError, match="DotProduct"):
        fts.Embeddings(small, tmp_path)


def test_a_fresh_process_knows_a_models_revision_and_keeps_it_in_the_librarys_folder(small, tmp_path):
    small.save(tmp_path / "index")
    job = "import fts_batch as fts; fts.Embeddings(fts.Index.load('index')).save('saved')"
    environment = os.environ | {"SENTENCE_TRANSFORMERS_HOME": str(tmp_path / "models")}
    subprocess.run([sys.executable, "-c", job], cwd=tmp_path, env=environment, check=True)
    (snapshot,) = tmp_path.glob("models/*/snapshots/*")
    assert f"{EMBEDDER}@{snapshot.name}" in (tmp_path / "saved/manifest.json").read_text()
    assert (snapshot / "model.safetensors").exists()
