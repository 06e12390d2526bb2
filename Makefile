# Needs only Python 3.15 or later. Where uv is not installed, a private copy goes in .tools.
PYTHON ?= python3
UV := $(shell command -v uv >/dev/null 2>&1 && uv --version >/dev/null 2>&1 && echo uv || echo .tools/bin/uv)
SYNC = $(UV) sync --locked --inexact --quiet --python $(PYTHON)
BIN = .venv/bin
# Where Python may not write bytecode by itself, every command would compile the source again.
COMPILE = $(BIN)/python -m compileall -q shared services crawler

.PHONY: demo test check bench install install-dev

demo: install
	@exec $(BIN)/purvey demo

test: install-dev
	$(BIN)/pytest -n auto $(ARGS)

check: install-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(filter .tools/%,$(UV))
	$(SYNC) --all-groups && $(COMPILE)
	$(BIN)/python -m benchmarks $(ARGS)

install: $(filter .tools/%,$(UV))
	$(SYNC) --no-dev && $(COMPILE)

install-dev: $(filter .tools/%,$(UV))
	$(SYNC) --all-extras && $(COMPILE)

.tools/bin/uv:
	$(PYTHON) -m venv .tools
	.tools/bin/pip install --quiet uv
