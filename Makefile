PYTHON ?= python3
VENV ?= .venv
WORKERS ?= 3
ifdef KUBERNETES
export CARETAKER_SANDBOX_KUBERNETES := $(KUBERNETES)
endif

# The tests start many processes, and each would compile its modules again.
unexport PYTHONDONTWRITEBYTECODE

BIN := $(VENV)/bin
INSTALLED := $(VENV)/.installed
PIP := $(BIN)/pip install --quiet --disable-pip-version-check
UV_PIP := $(BIN)/uv pip install --python $(BIN)/python --quiet
DEMO_INSTALLED := $(VENV)/.demo-installed
LOCK := $(BIN)/uv pip compile --quiet --universal --python-version 3.11 --generate-hashes --no-header

.DEFAULT_GOAL := help
.PHONY: help setup demo test test-quick lint lint-console bench bench-large chaos e2e openapi openapi-check lock

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "%-15s %s\n", $$1, $$2 }' Makefile

setup: $(INSTALLED) ## Create the virtualenv from the lock file

demo: $(DEMO_INSTALLED) ## Tour a local control plane, then keep serving the console
	@$(BIN)/caretaker demo $(ARGS)

test: $(INSTALLED) ## Run the tests; ARGS goes to pytest, and KUBERNETES=1.30 picks the control plane
	$(BIN)/python -m tests.browser
	$(BIN)/pytest -n $(WORKERS) --dist worksteal $(ARGS)

test-quick: $(INSTALLED) ## Run the tests that need no cluster
	$(BIN)/pytest -n $(WORKERS) --dist worksteal -m "not cluster" $(ARGS)

lint: $(INSTALLED) lint-console ## Check style, types and layers
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

lint-console: node_modules/.package-lock.json ## Check the console's style, and its types against the API; needs Node.js
	npm run --silent check

bench-large: $(INSTALLED) ## Run the benchmarks of 150,000 pods; they need about 16 GiB
	$(MAKE) bench ARGS="large $(ARGS)"

bench: $(INSTALLED) ## Run the other benchmarks; ARGS names some
	@$(BIN)/python -m compileall -q app  # as an installed copy has it
	$(BIN)/python -m tests.benchmarks $(ARGS)

chaos: $(INSTALLED) ## Run drains and reapers through seeded faults
	$(BIN)/python -m tests.chaos $(ARGS)

e2e: $(INSTALLED) ## Run the image and the chart on real kubelets in virtual machines; needs root
	@tests/e2e/run.sh $(BIN)/python $(ARGS)

openapi: $(INSTALLED) ## Regenerate the OpenAPI document, the configuration's schema, and the chart's CRDs, rights and schema
	@mkdir -p openapi schema
	$(BIN)/python -m app.api.openapi > openapi/openapi.json.new
	@mv openapi/openapi.json.new openapi/openapi.json
	$(BIN)/python -m app.config.schema > schema/config.schema.json.new
	@mv schema/config.schema.json.new schema/config.schema.json
	$(BIN)/python -m app.config.chart helm/caretaker

openapi-check: $(INSTALLED) ## Fail if any of them differs from its source
	@$(BIN)/python -m app.config.chart helm/caretaker --check
	@$(BIN)/python -m app.api.openapi | diff -u openapi/openapi.json - \
		|| { echo "openapi/openapi.json is out of date: run 'make openapi'." >&2; exit 1; }
	@$(BIN)/python -m app.config.schema | diff -u schema/config.schema.json - \
		|| { echo "schema/config.schema.json is out of date: run 'make openapi'." >&2; exit 1; }

lock: | $(BIN)/uv ## Rewrite the lock files from pyproject.toml; ARGS=--upgrade takes newer versions
	$(LOCK) $(ARGS) --all-extras pyproject.toml requirements/tools.in -o requirements/dev.txt
	$(LOCK) $(ARGS) --no-annotate pyproject.toml -c requirements/dev.txt -o requirements/runtime.txt
	for extra in archive aws azure notify; do \
		$(LOCK) $(ARGS) --no-annotate --extra $$extra pyproject.toml -c requirements/dev.txt -o requirements/$$extra.txt; \
	done
	$(LOCK) $(ARGS) --no-annotate --extra sandbox pyproject.toml requirements/tools.in -c requirements/dev.txt -o requirements/demo.txt
	$(LOCK) $(ARGS) --no-annotate requirements/build.in -c requirements/dev.txt -o requirements/build.txt

node_modules/.package-lock.json: package-lock.json
	npm ci --no-audit --no-fund --ignore-scripts

$(BIN)/uv:
	$(MAKE) setup

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11))' \
		|| { echo "Python 3.11 or newer is needed. Name one: make PYTHON=python3.12 ..." >&2; exit 1; }
	$(PYTHON) -m venv $(VENV)

# uv installs in a tenth of pip's time. It does not read pip's settings, so pip takes over if it fails.
$(DEMO_INSTALLED): requirements/demo.txt pyproject.toml | $(BIN)/pip
	@echo "Installing what the demo needs into $(VENV) ..."
	@sed -n '/^uv==/,/[^\\]$$/p' requirements/demo.txt > $(VENV)/uv.txt
	@$(PIP) --require-hashes -r $(VENV)/uv.txt
	@$(UV_PIP) --require-hashes -r requirements/demo.txt || $(PIP) --require-hashes -r requirements/demo.txt
	@$(UV_PIP) --no-deps --no-build-isolation -e .
	@touch $@

$(INSTALLED): requirements/dev.txt pyproject.toml | $(BIN)/pip
	@echo "Installing dependencies into $(VENV) ..."
	@$(PIP) --require-hashes -r requirements/dev.txt
	@$(PIP) --no-deps --no-build-isolation -e .
	@$(BIN)/pip check > /dev/null \
		|| { $(BIN)/pip check; echo "The lock file does not satisfy pyproject.toml: run 'make lock'." >&2; exit 1; }
	@touch $@ $(DEMO_INSTALLED)
