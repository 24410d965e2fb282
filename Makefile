# Each target first makes .venv, with the versions in constraints.txt.
PYTHON ?= python3
BIN := .venv/bin
INSTALL := -m pip install --quiet --no-compile --constraint constraints.txt
# Modules are compiled when first imported. Many tests start a process, which must find them so.
unexport PYTHONDONTWRITEBYTECODE

# The newest Python for which conda-forge has torch.
NEWEST_PYTHON := 3.14

.PHONY: run test test-all test-newest lint docs benchmark

run: .venv/installed
	$(BIN)/qtorch fit $(ARGS)

test: .venv/dev-installed
	$(BIN)/pytest --numprocesses auto --dist loadfile -m 'not slow' $(ARGS)

test-all: .venv/dev-installed
	$(BIN)/pytest --numprocesses auto --dist loadfile $(ARGS)

# Tracing reads bytecode and billing reads stack frames, and both change with Python's version.
test-newest: .venv-newest/installed
	.venv-newest/bin/python -m pytest --numprocesses auto --dist loadfile \
		tests/tracing/test_reasons.py tests/tracing/test_staleness.py \
		tests/tracing/test_surroundings.py tests/billing \
		tests/hardware/braket/test_service_journal.py \
		tests/hardware/braket/test_service_mishaps.py $(ARGS)

lint: .venv/dev-installed
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/dev-installed
	$(BIN)/mkdocs build --strict

benchmark: .venv/peers-installed
	$(BIN)/python -m benchmarks $(ARGS)
	$(if $(ARGS),,$(BIN)/python -m benchmarks.kernels)
	$(if $(ARGS),,$(BIN)/python -m benchmarks.optimisers)
	$(BIN)/python -m benchmarks.chart

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/python $(INSTALL) torch==2.13.0
	$(BIN)/python $(INSTALL) --editable .
	touch $@

.venv-newest/installed: pyproject.toml constraints.txt
	micromamba create --quiet --yes --prefix ./.venv-newest --channel conda-forge \
		python=$(NEWEST_PYTHON) 'pytorch=*=cpu_generic*' pip
	grep --invert-match '^torch==' constraints.txt > .venv-newest/constraints.txt
	.venv-newest/bin/python -m pip install --quiet --no-compile \
		--constraint .venv-newest/constraints.txt \
		--editable . hypothesis pytest pytest-socket pytest-timeout pytest-xdist
	touch $@

.venv/%-installed: .venv/installed
	$(BIN)/python $(INSTALL) --editable '.[$*]'
	touch $@
