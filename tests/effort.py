"""How hard the tests try. `make test` makes a tenth of the effort, and `make test-slow` the rest."""

import os

import pytest


def examples(count):
    return max(count // 10, 3) if os.environ.get("FTS_BATCH_QUICK") else count


def mostly_thorough(cases, quick):
    return [pytest.param(case, marks=[pytest.mark.thorough] * (case not in quick)) for case in cases]
