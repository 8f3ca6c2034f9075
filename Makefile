PYTHON ?= python3
DIR ?= runs/demo
HOST_DIR ?= runs/host
BIN := .venv/bin
# pip compiles an installed package, but not one that is run from its checkout.
COMPILE := $(BIN)/python -m compileall -q pidd_serve
# The tests mostly wait for processes, so there are more workers than cores.
WORKERS ?= 4

.PHONY: run host test test-slow test-real soak proof bench lint fmt check setup clean

run: .venv/.run ## Serve a run that echoes. DIR and ARGS choose another.
	@$(COMPILE)
	@exec $(BIN)/pidd-serve run $(DIR) $(ARGS)

host: .venv/.run ## Serve any number of runs that echo. HOST_DIR and ARGS choose others.
	@$(COMPILE)
	@exec $(BIN)/pidd-serve host $(HOST_DIR) $(ARGS)

test: .venv/.test ## The quick suite. It needs only Python.
	$(BIN)/pytest -q -n $(WORKERS) $(ARGS)

test-slow: .venv/.test ## The rest of the tests that need only Python. They start many processes.
	$(BIN)/pytest -q -n $(WORKERS) -m 'slow and not (real or soak or proof)' $(ARGS)

test-real: .venv/.real ## The tests of the extras, and those against real systemd, nginx, a browser, a model and Node.
	$(BIN)/pytest -q -n 2 --dist worksteal -m real $(ARGS)

soak: .venv/.test ## The tests that run for minutes.
	$(BIN)/pytest -q -m soak $(ARGS)

proof: .venv/.test ## The model, the fault sweeps, power loss, fuzzing and limits. It needs spin, gcc and strace.
	$(BIN)/pytest -q -n 2 -m proof tests/proof tests/door $(ARGS)

bench: .venv/.run ## Time the door beside its peers. It needs wrk and Node.
	@$(COMPILE)
	$(BIN)/python -m bench $(ARGS)

lint: .venv/.lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

fmt: .venv/.lint
	$(BIN)/ruff check --fix .
	$(BIN)/ruff format .
	$(BIN)/python docs/make_api.py

check: lint test test-slow test-real proof ## All that CI runs.

setup: .venv/.lint

clean:
	rm -rf .venv .cache dist

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "pidd-serve needs Python 3.11 or later: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv

.venv/.run: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install -q --disable-pip-version-check -e .
	@touch $@

.venv/.test: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install -q --disable-pip-version-check -e '.[test]'
	@touch $@ .venv/.run

.venv/.real: .venv/.test
	$(BIN)/python -m pip install -q --disable-pip-version-check -e '.[test,real]'
	@touch $@

.venv/.lint: .venv/.test
	$(BIN)/python -m pip install -q --disable-pip-version-check -e '.[test,lint]'
	@touch $@
