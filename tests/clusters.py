"""Dask frames and dying workers, for the tests on a cluster."""

import os
import signal
from itertools import pairwise
from unittest import mock

import dask
import dask.dataframe as dd

_NO_INVERTING = mock.patch("fts_batch._engine._matrix.invert", None)


def partitioned(frame, *cuts):
    """Each partition's index starts again from 0, as when it is read from files."""
    bounds = [0, *cuts, len(frame)]
    parts = [frame[start:end].reset_index(drop=True) for start, end in pairwise(bounds)]
    return dd.from_delayed([dask.delayed(part) for part in parts], frame[:0])


def die_once(marker):
    if not marker.exists():
        marker.touch()
        os.kill(os.getpid(), signal.SIGKILL)


def forbid_inverting(is_forbidden):
    (_NO_INVERTING.start if is_forbidden else _NO_INVERTING.stop)()


def assert_same(result, expected):
    assert result.compute().to_dict("list") == expected.to_dict("list")
