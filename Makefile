PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
PINS := tests/pins/evalmesh.txt
INSTALL := $(BIN)/uv pip install --quiet --compile-bytecode --python $(BIN)/python -c $(PINS) -b $(PINS)
QUICK := -q -n 2 --dist loadgroup -m "not services and not models"
EXTRAS := azure,bedrock,celery,parquet,postgres,ray,redis,server,temporal,vertex

.PHONY: demo test quick lowest newest lint format pins bench

demo: $(VENV)/base.installed ## Score some sample replies. Needs no key and no server.
	$(BIN)/python examples/demo.py

test: lint $(VENV)/models.installed ## Everything, against real servers, which it fetches and starts.
	$(BIN)/python -m tests.services
	$(BIN)/python -m compileall -q src
	$(BIN)/pytest -q -n 3 --dist loadgroup

quick: $(VENV)/dev.installed ## The tests that need no server, browser or model.
	$(BIN)/pytest $(QUICK)

lowest: RESOLUTION := lowest-direct
newest: RESOLUTION := highest
lowest newest: $(BIN)/uv ## The quick tests, at the lowest or the newest versions that pyproject.toml allows.
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python .venv-$@
	$(BIN)/uv pip compile --quiet --no-deps --all-extras --resolution $(RESOLUTION) --python .venv-$@ \
		--output-file .venv-$@/versions.txt pyproject.toml
	$(BIN)/uv pip install --quiet --compile-bytecode --python .venv-$@ -c .venv-$@/versions.txt \
		--editable ".[$(EXTRAS)]" --group dev
	.venv-$@/bin/pytest $(QUICK)

lint: $(VENV)/models.installed
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

format: $(VENV)/dev.installed
	$(BIN)/ruff format
	$(BIN)/ruff check --fix

pins: $(BIN)/uv ## Pin what pyproject.toml has gained. ARGS=--upgrade takes the newest of everything.
	$(BIN)/python tests/pins/update.py $(ARGS)

bench: $(VENV)/models.installed ## Time evalmesh beside its peers, and rewrite docs/performance.md.
	$(BIN)/python -m benchmarks $(ARGS)

$(BIN)/uv:
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet -c $(PINS) uv

$(VENV)/base.installed: pyproject.toml $(PINS) | $(BIN)/uv
	$(INSTALL) --editable .
	touch $@

$(VENV)/dev.installed: pyproject.toml $(PINS) | $(BIN)/uv
	$(INSTALL) --editable ".[$(EXTRAS)]" --group dev
	touch $@

# torch comes through pip, which honours an index or a folder of CPU builds in the user's pip settings.
$(VENV)/models.installed: $(VENV)/dev.installed
	$(BIN)/pip install --quiet -c $(PINS) torch
	$(INSTALL) --editable ".[models]"
	touch $@
