PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin
PYTEST = $(BIN)/python -m pytest -q -n auto --maxprocesses 4 --dist worksteal
FAST_COMPILE_FLAGS = --xla_backend_optimization_level=0 --xla_llvm_disable_expensive_passes=true \
	--xla_backend_extra_options=xla_cpu_disable_tiled_emitter=true

.PHONY: demo test lint api notebooks benchmark

demo: $(VENV)/.has-core
	$(BIN)/logreg-jax sweep --dataset breast_cancer

# Rounding depends on the compiled program, so tests marked default_flags get a user's flags and device count.
test: $(VENV)/.has-test
	JAX_NUM_CPU_DEVICES=1 $(PYTEST) -m default_flags
	XLA_FLAGS="$(FAST_COMPILE_FLAGS)" $(PYTEST) -m "not default_flags"

lint: $(VENV)/.has-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

api: $(VENV)/.has-core
	$(BIN)/python docs/generate_api.py

notebooks: $(VENV)/.has-notebooks
	PATH="$(abspath $(BIN)):$$PATH" jupyter execute $(ARGS) notebooks/*.ipynb

benchmark: $(VENV)/.has-core
	$(BIN)/python -m benchmarks $(ARGS)

$(VENV)/.has-core: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install -q -e .
	touch $@

$(VENV)/.has-%: $(VENV)/.has-core
	$(BIN)/pip install -q -e ".[$*]"
	touch $@
