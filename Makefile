# Each target does its own set-up, and needs Python 3.11 or later. Some need Node 20 or later too.
PYTHON ?= python3
PORT ?= 9092
BIN := .venv/bin
INSTALL ?= $(BIN)/pip install --quiet
READY := .venv/.installed
NPM := npm --prefix typescript
NODE_READY := typescript/node_modules/.installed

.PHONY: demo test programs dist lint format schema bench simulate chaos release-ledger broker constraints

demo: $(READY)
	@$(BIN)/amends demo
	@echo "      (after: . .venv/bin/activate)"

test: $(if $(ARGS),,programs) $(READY) $(NODE_READY)
	$(BIN)/pytest -q -n 3 --dist worksteal $(ARGS)

# Names every program that the tests need and this machine lacks.
programs:
	@$(PYTHON) tests/support/programs.py

# A wheel and an sdist each, of the whole product and of amends-sdk, and the npm package.
dist: $(READY) $(NODE_READY)
	rm -rf dist
	$(BIN)/python -m build --no-isolation --outdir dist .
	$(BIN)/python -m build --no-isolation --outdir dist distributions/sdk
	cd typescript && npm pack --silent --pack-destination ../dist

lint: $(READY) $(NODE_READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(NPM) run --silent lint

format: $(READY) $(NODE_READY)
	$(BIN)/ruff check --fix-only .
	$(BIN)/ruff format .
	$(NPM) run --silent format

schema: $(READY)
	$(BIN)/python -m amends.domain.events.schema > docs/events.schema.json

bench: $(READY)
	PYTHONPATH=tests $(BIN)/python -m benchmarks $(ARGS)

simulate: $(READY)
	PYTHONPATH=tests $(BIN)/python -m simulation $(ARGS)

chaos: $(READY)
	PYTHONPATH=tests $(BIN)/python -m chaos $(ARGS)

release-ledger: $(READY)
	PYTHONPATH=tests $(BIN)/python -m support.lived_in

# A throwaway Apache Kafka on loopback, until Ctrl-C.
broker: $(READY)
	PYTHONPATH=tests $(BIN)/python -m support.broker $(PORT)

# Records the versions that are installed as the tested ones.
constraints: $(READY)
	$(BIN)/pip freeze --exclude-editable --exclude uv > constraints.txt

$(READY): pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "amends needs Python 3.11 or later. Try: make PYTHON=python3.12")'
	$(PYTHON) -m venv .venv
	$(INSTALL) --constraint constraints.txt --editable '.[dev]'
	touch $@

$(NODE_READY): typescript/package-lock.json
	$(NPM) ci --ignore-scripts --loglevel=error
	touch $@
