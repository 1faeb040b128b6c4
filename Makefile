PYTHON ?= python3
BIN := .venv/bin
BENCHMARKS ?= commands peers readers exports growth

.PHONY: demo test lint bench

demo: .venv/.installed
	$(BIN)/cellpost demo

test: .venv/.test
	$(BIN)/pytest -n 2 $(ARGS)

lint: .venv/.test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict
	$(BIN)/lint-imports

bench: .venv/.bench .tools/magic
	set -e; for name in $(BENCHMARKS); do PYTHONPATH=.tools/magic $(BIN)/python benchmarks/$$name.py; done

# Apart and without its pins, which would downgrade pandas.
.tools/magic: | $(BIN)/python
	$(BIN)/python -m pip install --quiet --no-deps --target $@ \
		magic-impute graphtools scprep tasklogger pygsp Deprecated wrapt future decorator

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

.venv/.test .venv/.bench: .venv/.%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable '.[$*]'
	touch $@ .venv/.installed
