PYTHON ?= python3
BIN := .venv/bin
SOURCES := pyproject.toml setup.py constraints.txt $(wildcard src/robustnas/networks/native/*.[ch])

.PHONY: demo test lint

demo: .venv/.installed
	$(BIN)/robustnas run --out runs/demo

test: lint
	$(BIN)/pytest -n auto --maxprocesses 8

lint: .venv/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

.venv/.installed: $(SOURCES)
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[onnx]'
	touch $@

# torchattacks is a test oracle. It declares torchvision, which the attacks we call do not need.
.venv/.installed-dev: .venv/.installed
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	$(BIN)/pip install --quiet --no-deps torchattacks==3.5.1
	touch $@
