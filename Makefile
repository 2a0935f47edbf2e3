PYTHON ?= python3
BIN := .venv/bin
SOURCES := pyproject.toml setup.py constraints.txt $(wildcard src/robustnas/networks/native/c/*.[ch])
LOWEST ?= build/lowest

.PHONY: demo test quick lint lower-bounds

demo: .venv/.installed
	$(BIN)/robustnas run --out runs/demo

test: lint
	$(BIN)/pytest -n auto --maxprocesses 8

quick: .venv/.installed-dev
	$(BIN)/pytest -n auto --maxprocesses 8 -m 'not slow'

lint: .venv/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Every dependency and extra at the lowest version that pyproject.toml allows. It downloads several GB.
lower-bounds:
	$(PYTHON) -m venv --clear $(LOWEST)
	$(PYTHON) .ci/lowest_versions.py > $(LOWEST)/lowest.txt
	$(LOWEST)/bin/pip install --quiet --no-compile --requirement $(LOWEST)/lowest.txt .
	$(LOWEST)/bin/robustnas run --out $(LOWEST)/run $(RUN_OPTIONS)
	$(LOWEST)/bin/robustnas export $(LOWEST)/run --out $(LOWEST)/model.onnx
	$(LOWEST)/bin/robustnas export $(LOWEST)/run --out $(LOWEST)/model.pt2

.venv/.installed: $(SOURCES)
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[onnx]'
	touch $@

# torchattacks is a test oracle. It declares torchvision, which the attacks we call do not need.
.venv/.installed-dev: .venv/.installed
	ROBUSTNAS_REQUIRE_KERNELS=1 $(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	$(BIN)/pip install --quiet --no-deps torchattacks==3.5.1
	touch $@
