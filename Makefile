PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin

.PHONY: demo test gpu-check lint docs

demo: $(VENV)/installed-train
	$(BIN)/mmdata demo demo

test: $(VENV)/installed-dev
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadfile

gpu-check: $(VENV)/installed-dev
	$(BIN)/pytest -m gpu -rs
	$(BIN)/python benchmarks/data_wait.py

lint: $(VENV)/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: $(VENV)/installed-dev
	$(BIN)/sphinx-build --fail-on-warning --fresh-env --quiet docs build/docs

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

$(VENV)/installed-train: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --editable '.[train]'
	touch $@

$(VENV)/installed-dev: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --editable '.[train,vtk,gmsh,dask,dev]'
	touch $@
