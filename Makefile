# Each target makes its own virtual environment, named after the extra that it installs.
PYTHON ?= python3

.PHONY: demo test lint test-bounds bench clean
.PRECIOUS: .venv-%/ready

demo: .venv-demo/ready
	@.venv-demo/bin/fts-batch demo

test: .venv-dev/ready
	.venv-dev/bin/pytest

test-bounds: .venv-dev/ready
	NUMBA_BOUNDSCHECK=1 .venv-dev/bin/pytest -m "not slow"

lint: .venv-dev/ready
	.venv-dev/bin/ruff check .
	.venv-dev/bin/ruff format --check .
	.venv-dev/bin/mypy

bench: .venv-bench/ready
	.venv-bench/bin/python -m benchmarks.speed

clean:
	rm -rf .venv-*

.venv-%/ready: pyproject.toml
	$(PYTHON) -m venv .venv-$*
	.venv-$*/bin/python -m pip install --quiet --disable-pip-version-check --editable ".[$*]"
	@touch $@
