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
