PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin

.PHONY: chart wheel dist dist-amd64 dist-arm64 image dist-windows test-dist docs bench demo check test test-planner test-quick test-ha test-fleet test-guides lab test-windows lint setup

demo: setup
	$(BIN)/kubejoin demo

check: setup
	@$(MAKE) --no-print-directory --jobs=3 --output-sync lint test-planner test-quick

test-planner: setup
	$(BIN)/coverage run -m pytest --quiet --no-lab tests/lifecycle
	$(BIN)/coverage report

test-quick: setup
	$(BIN)/pytest --quiet -rfE --no-lab --ignore=tests/lifecycle --numprocesses=2

lab: setup
	$(BIN)/python -m kubejoin.lab

test: setup
	@$(MAKE) --no-print-directory --jobs=3 --output-sync lint test-planner lab
	$(BIN)/pytest --ignore=tests/lifecycle --numprocesses=3 --dist=loadfile --no-loadscope-reorder

test-ha: lab
	$(BIN)/pytest tests/ha --numprocesses=2 --dist=loadfile

test-fleet: setup
	$(BIN)/python -m kubejoin.lab --fleet
	$(BIN)/pytest tests/slow_fleet --numprocesses=2 --dist=loadfile

test-guides: setup
	$(BIN)/python -m kubejoin.lab --fleet
	$(BIN)/pytest tests/guides --numprocesses=2 --dist=loadfile

test-windows: setup
	$(BIN)/python tests/windows/wine.py
	$(BIN)/pytest tests/windows

wheel: setup
	$(BIN)/python -m release wheel

dist: dist-amd64 dist-arm64

dist-amd64 dist-arm64: dist-%: wheel
	$(BIN)/python -m release linux-$*

image: dist
	$(BIN)/python -m release image

dist-windows: wheel
	$(BIN)/python -m release windows

chart: setup
	"$$($(BIN)/python -c 'from kubejoin.lab.conda import helm_program; print(helm_program())')" \
	  package charts/kubejoin-approver --destination dist

test-dist: image dist-windows
	$(BIN)/python -m pytest tests/dist

bench: setup
	$(BIN)/python -m bench

docs: setup
	$(BIN)/kubejoin explain -o markdown > docs/troubleshooting.md

lint: setup
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy

# Where Python may not write bytecode, every kubejoin process would compile the source again.
setup: $(VENV)/.installed
	@$(BIN)/python -m compileall -q src

$(VENV)/.installed: pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/python -m pip install --quiet -c constraints.txt -e '.[approver,lab,dev]'
	@touch $@

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11))' || { \
	  echo "kubejoin needs Python 3.11 or later, and '$(PYTHON)' is not that. Name one: make PYTHON=python3.11" >&2; \
	  exit 1; }
	$(PYTHON) -m venv $(VENV)
