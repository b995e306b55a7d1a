"""Deterministic functions in place of neural models."""

import zlib

import numpy as np


def encoder(size=20, seed=0, log=None):
    def encode(texts):
        if log is not None:
            log.extend(texts)
        return np.array([np.random.default_rng([seed, zlib.crc32(text.encode())]).normal(size=size) for text in texts])

    return encode


def judge(log=None):
    def score(pairs):
        if log is not None:
            log.extend(pairs)
        return [zlib.crc32(repr(pair).encode()) % 50 - 40 for pair in pairs]

    return score


def unit(vectors):
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


class WordModel:
    """Stands for both kinds of loaded model. Its tokens are words, and it silently reads only the first few."""

    max_seq_length = 12

    def __init__(self, similarity="cosine", prompts=None, name=""):
        self.similarity_fn_name = similarity
        self.prompts = prompts or {}
        self.tokenizer = WordTokenizer(name)
        self.log = []

    def __call__(self):
        raise NotImplementedError

    def __repr__(self):
        return "WordModel()"

    def state_dict(self):
        return {}

    def words(self, value, prompt):
        texts = [value] if isinstance(value, str) else value
        return ["[CLS]", *(prompt + " ".join(texts)).split()][: self.max_seq_length]

    def preprocess(self, inputs, prompt="", task=None):
        return {"input_ids": np.array([self.words(value, prompt) for value in inputs])}

    def encode_query(self, texts, show_progress_bar, prompt=""):
        self.log.extend(prompt + text for text in texts)
        return np.array([encoder(size=200)(self.words(text, prompt)).sum(axis=0) for text in texts])

    encode_document = encode_query

    def predict(self, pairs, show_progress_bar):
        """How many of the words that it reads are repeats."""
        self.log.extend(pairs)
        return [len(words := self.words(pair, "")) - len(set(words)) for pair in pairs]


class WordTokenizer:
    def __init__(self, name):
        self.name_or_path = name

    def __call__(self, texts, **options):
        return {"input_ids": [text.split() for text in texts]}
