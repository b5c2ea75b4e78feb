PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint servers

demo: .venv-demo/installed  ## Install the runtime alone and run the demo.
	.venv-demo/bin/coatprint demo

test: lint servers  ## Install everything and run all checks.
	$(BIN)/pytest

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

servers:
	sh tests/install-servers.sh .servers

.venv-demo/installed: EXTRAS = cpu
.venv/installed: EXTRAS = cpu,train,dev
%/installed: pyproject.toml
	$(PYTHON) -m venv $*
	$*/bin/python -m pip install --quiet --editable '.[$(EXTRAS)]'
	touch $@
