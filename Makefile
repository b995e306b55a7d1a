# Each target makes its own virtual environment, named after the extra that it installs.
PYTHON ?= python3
PARALLEL ?= --numprocesses 2 --dist worksteal

.PHONY: demo test test-slow lint test-bounds test-oldest test-neural test-arm bench clean
.PRECIOUS: .venv-%/ready

demo: .venv-demo/ready
	@.venv-demo/bin/fts-batch demo

test: .venv-dev/ready
	FTS_BATCH_QUICK=1 .venv-dev/bin/pytest $(PARALLEL) -m "not slow and not thorough"

# The properties run again here, on ten times the examples.
test-slow: .venv-dev/ready
	.venv-dev/bin/pytest $(PARALLEL) -m "slow or thorough or hypothesis"

test-bounds: .venv-dev/ready
	NUMBA_BOUNDSCHECK=1 .venv-dev/bin/pytest $(PARALLEL) -m "not slow"

# uv can resolve every direct dependency to the lowest version that pyproject.toml allows.
test-oldest:
	$(PYTHON) -m venv .venv-oldest
	.venv-oldest/bin/python -m pip install --quiet --disable-pip-version-check uv
	.venv-oldest/bin/uv pip install --quiet --python .venv-oldest --resolution lowest-direct --editable ".[dev]"
	FTS_BATCH_QUICK=1 .venv-oldest/bin/pytest $(PARALLEL) -m "not slow and not thorough"

test-neural: .venv-neural/ready
	.venv-neural/bin/pytest tests/neural -m models

test-arm:
	.ci/arm

lint: .venv-dev/ready
	.venv-dev/bin/ruff check .
	.venv-dev/bin/ruff format --check .
	.venv-dev/bin/lint-imports
	.venv-dev/bin/mypy

bench: .venv-bench/ready
	.venv-bench/bin/python -m benchmarks --quick

clean:
	rm -rf .venv-*

# torch comes first, so that the extra does not choose a build. Set TORCH to pip's arguments for your CPU build.
TORCH ?= torch==2.13.0
.venv-neural/ready: pyproject.toml
	$(PYTHON) -m venv .venv-neural
	.venv-neural/bin/python -m pip install --quiet --disable-pip-version-check $(TORCH)
	.venv-neural/bin/python -m pip install --quiet --disable-pip-version-check --editable ".[neural]" hypothesis pytest
	@touch $@

.venv-%/ready: pyproject.toml
	$(PYTHON) -m venv .venv-$*
	.venv-$*/bin/python -m pip install --quiet --disable-pip-version-check --editable ".[$*]"
	@touch $@
