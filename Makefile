PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
# The peers pin NumPy and need Python 3.12, so they get an environment of their own.
PEERS := $(VENV)/peers

.PHONY: demo test lint docs outputs benchmark sweep calibrate

demo: $(VENV)/installed-core
	$(BIN)/countbayes demo

test: $(VENV)/installed-test
	$(BIN)/python -m pytest -n 2

lint: $(VENV)/installed-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# The manual, as site/index.html. A warning fails the build.
docs: $(VENV)/installed-docs
	$(BIN)/mkdocs build --strict

# Rewrite the output and the plots that the manual shows. Some only: make outputs PAGES=README.md
outputs: $(VENV)/installed-test
	$(BIN)/python tests/manual.py $(PAGES)
	$(BIN)/python docs/picture.py

# Some rows only: make benchmark ROWS="1 5". R with mixsqp, MCMCpack, glmmTMB and jsonlite is needed.
benchmark: $(PEERS)/installed
	$(PEERS)/bin/python -m benchmarks $(ROWS)

# Some cases only: make sweep CASES="shrink --small". R also needs lme4.
sweep: $(PEERS)/installed
	$(PEERS)/bin/python -m benchmarks.sweep $(CASES)

# Some parts only: make calibrate PARTS="groups auto".
calibrate: $(VENV)/installed-core
	$(BIN)/python -m calibration $(PARTS)

define create
@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, $(2)) and \
    "This needs Python 3.$(2) or later. Name one: make $(MAKECMDGOALS) PYTHON=python3.13")'
$(PYTHON) -m venv $(1)
endef

$(BIN)/pip:
	$(call create,$(VENV),11)

$(VENV)/installed-test: EXTRAS := [test]
$(VENV)/installed-docs: EXTRAS := [docs]
$(VENV)/installed-lint: EXTRAS := [test,lint]
$(VENV)/installed-%: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable ".$(EXTRAS)"
	touch $@

$(PEERS)/installed: pyproject.toml benchmarks/requirements.txt
	$(call create,$(PEERS),12)
	$(PEERS)/bin/pip install --quiet --editable ".[test]" --requirement benchmarks/requirements.txt
	touch $@
