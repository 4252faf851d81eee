PYTHON ?= python3
BIN := .venv/bin

.PHONY: baseline bench regression speed test test-long test-manual lint

# The study's methods on one dataset and budget. Add options with ARGS="...".
bench: .venv/installed
	$(BIN)/pytest bench --dataset faces --budget 16 -n auto --maxprocesses 4 $(ARGS)

# Has any method changed? From an empty store, so that nothing is taken on trust. One method: ARGS="-k simac".
REGRESSION = store=$$(mktemp -d) && trap 'rm -rf "$$store"' EXIT && $(BIN)/pytest bench -n 2 --benchmark-disable \
	--config=bench/baselines/pocket.toml --store="$$store" --report-dir=reports/regression

regression: .venv/installed
	$(REGRESSION) --baseline=bench/baselines/pocket.json $(ARGS)

# Accept a change that was meant.
baseline: .venv/installed
	$(REGRESSION) --save-baseline=bench/baselines/pocket.json $(ARGS)

test: .venv/installed
	$(BIN)/pytest tests -m "not long" -n 2 --dist worksteal $(ARGS)

test-manual: .venv/installed
	$(BIN)/pytest tests/manual --durations=5 $(ARGS)

test-long: .venv/installed
	$(BIN)/pytest tests -m long $(ARGS)

# Beside the original recipes. Pieces: ARGS="-k test_protections", test_adversary, test_scoring, test_beyond.
speed: .venv/installed
	$(BIN)/pytest tests/speed --benchmark-quiet $(ARGS)

lint: .venv/installed
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

.venv/installed: pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or newer is needed: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --constraint constraints.txt --editable '.[dev]'
	touch $@
