PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: test test-system lint demo bench lock

$(VENV)/installed: pyproject.toml requirements.lock
	test -x $(BIN)/pip || $(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --constraint requirements.lock --editable '.[dev]'
	touch $@

test: $(VENV)/installed
	$(BIN)/pytest -q -n auto --ignore tests/system

# Needs root on Debian 12: it installs the real servers that it tests against.
test-system: $(VENV)/installed
	tests/system/install.sh
	$(BIN)/pytest -q -n 2 --dist loadfile tests/system

# The long trials behind docs/guarantees.md; power cuts need root. One alone: TRIAL="kills 200".
.PHONY: torture
torture: $(VENV)/installed
	$(BIN)/python -m tests.torture $(TRIAL)

# Needs root on Debian 12 and about 40 quiet minutes. Some parts alone: PARTS="race clients".
bench: .venv-bench/installed
	tests/system/install.sh benchmarks/packages.txt
	PYTHONDONTWRITEBYTECODE= .venv-bench/bin/python -m benchmarks $(PARTS)

.venv-bench/installed: pyproject.toml requirements.lock benchmarks/requirements.txt
	$(PYTHON) -m venv .venv-bench
	.venv-bench/bin/pip install --quiet --constraint requirements.lock --editable '.[dev]' \
		--requirement benchmarks/requirements.txt
	touch $@

lint: $(VENV)/installed
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

demo: $(VENV)/installed
	$(BIN)/python docs/examples/demo.py

# Each builds a package into dist/, for this machine's system and Python.
.PHONY: deb rpm dashboard
deb rpm:
	packaging/build.sh $@

dashboard: $(VENV)/installed
	$(BIN)/python etc/grafana/dashboard.py >etc/grafana/workerd.json

.PHONY: docs
docs: $(VENV)/installed
	page=$$($(BIN)/python -m docs.reference) && printf '%s\n' "$$page" >docs/reference.md

# Needs uv. The lock file pins every version that tests and packages are built with.
lock:
	uv pip compile --quiet --universal --all-extras --python-version 3.11 --no-header \
		--no-annotate pyproject.toml --output-file requirements.lock
