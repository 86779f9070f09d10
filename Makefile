PYTHON ?= python3
BIN := .venv/bin
BENCHMARKS := watch polling fleet parsers api page interfaces scrape history \
	submit backlog planner machines scaling

.PHONY: run test lint bench soak

run: .venv/.runtime
	$(BIN)/qherd serve

test: .venv/.dev
	$(BIN)/pytest -n 3 --dist loadgroup

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/.dev
	$(BIN)/pip install --quiet --editable '.[bench]'
	for name in $(BENCHMARKS); do $(BIN)/python -m benchmarks.$$name || exit; done

soak: .venv/.dev
	$(BIN)/python -m tests.soak

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.runtime: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/pip install --quiet --constraint constraints.txt --editable .
	$(BIN)/python -m compileall -q src
	touch $@

.venv/.dev: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	$(BIN)/python -m compileall -q src
	touch $@ .venv/.runtime
