PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
LOWEST_VENV ?= $(VENV)/lowest

.PHONY: demo test test-gpu test-lowest lint docs docs-examples bench

demo: $(VENV)/.base
	$(BIN)/softcount fit mixture examples/faithful.csv -k 2
	$(BIN)/softcount fit hmm examples/faithful.csv -k 2

test: $(VENV)/.test
	$(BIN)/pytest --numprocesses auto --maxprocesses 4 --ignore tests/gpu

# On a GPU if there is one, and otherwise under Triton's interpreter. TORCH can pin a build.
test-gpu: $(VENV)/.test
	$(BIN)/pip install --quiet --editable ".[gpu]" $(TORCH)
	$(BIN)/pytest --numprocesses auto --maxprocesses 4 tests/gpu

# The lowest version of each dependency that pyproject.toml allows, in a separate environment.
test-lowest: $(VENV)/.base
	$(BIN)/pip install --quiet uv
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python $(LOWEST_VENV)
	$(BIN)/uv pip install --quiet --python $(LOWEST_VENV) --resolution lowest-direct --editable ".[test]"
	NUMBA_CACHE_DIR=$(abspath $(LOWEST_VENV))/kernels $(LOWEST_VENV)/bin/pytest $(ARGS)

lint: $(VENV)/.lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# The site, at build/site/docs/index.html.
docs: $(VENV)/.docs
	rm -rf build/site docs/generated
	$(BIN)/sphinx-build --quiet --fail-on-warning --jobs auto --conf-dir docs . build/site

# Runs the manual's examples, and rewrites their outputs and pictures.
docs-examples: $(VENV)/.test
	SOFTCOUNT_UPDATE_DOCS=1 $(BIN)/pytest tests/test_docs.py::test_examples_run $(ARGS)

# These two variables force an older BLAS kernel on us and on the peers.
bench: $(VENV)/.bench
	env -u OPENBLAS_CORETYPE -u OPENBLAS_L2_SIZE $(BIN)/python -m benchmarks $(ARGS)

$(VENV)/.base: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --editable .
	touch $@

$(VENV)/.test $(VENV)/.lint $(VENV)/.docs $(VENV)/.bench: $(VENV)/.%: $(VENV)/.base
	$(BIN)/pip install --quiet --editable ".[$*]"
	touch $@
