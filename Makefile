PYTHON ?= python3
BIN := .venv/bin

.PHONY: run test lint bench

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
	$(BIN)/python -m benchmarks.watch
	$(BIN)/python -m benchmarks.submit
	$(BIN)/python -m benchmarks.planner
	$(BIN)/python -m benchmarks.machines
	$(BIN)/python -m benchmarks.scaling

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
