PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/installed
AZURITE := .tools/azurite/node_modules/azurite/package.json
# Most tests wait on other processes, so more workers than cores pays.
PYTEST := $(BIN)/pytest -n 4 --dist worksteal
WINDOWS_MYPY := $(BIN)/mypy --platform win32 --cache-dir .mypy_cache/win32

.PHONY: demo deploy test test-system test-windows lint bench dist

demo: $(INSTALLED)
	$(BIN)/forewarn demo

deploy: $(INSTALLED)
	$(BIN)/python -m release.deploy

test: $(INSTALLED) $(AZURITE)
	$(PYTEST)

test-system: $(INSTALLED) $(AZURITE)
	$(PYTEST) -m system --timeout 900

test-windows: $(INSTALLED)
	$(BIN)/pytest -m windows tests/release

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/mypy infra/entra.py agent/packaging/enrolment.py
	$(WINDOWS_MYPY) -p forewarn_agent
	$(WINDOWS_MYPY) agent/packaging/windows/supervise.py agent/packaging/enrolment.py
	$(BIN)/lint-imports

bench: $(INSTALLED)
	$(BIN)/python -m benchmarks

dist: $(INSTALLED)
	$(BIN)/python -m release dist

$(INSTALLED): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[control,dev]'
	touch $@

$(AZURITE):
	npm install --silent --no-audit --no-fund --no-package-lock --prefix .tools/azurite azurite@3.35.0
