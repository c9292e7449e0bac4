# Everything is set up in .venv on first use.
PYTHON ?= python3
BIN := .venv/bin
NATIVE := $(shell find kernels csrc -name '*.cpp' -o -name '*.h' -o -name '*.cu')
FORMATTED := $(shell find kernels csrc tests bench examples \
    -name '*.c' -o -name '*.cpp' -o -name '*.h' -o -name '*.hpp' -o -name '*.cu')

# Through the environment and unexpanded, so that neither make nor the shell interprets it.
TEXT ?= Where is the station? I would like a cup of coffee.
override TEXT := $(value TEXT)
export TEXT

.PHONY: cuda marian opennmt run test bench gpu-check installs fuzz sanitize lint format

run: .venv/built
	@$(BIN)/fastnmt translate -- "$$TEXT"

test: .venv/tools .venv/built
	$(BIN)/pytest -n auto --maxprocesses 4 --dist worksteal -p no:benchmark

# Rewrites the tables and charts of the benchmarks that it runs.
bench: .venv/tools .venv/built opennmt
	$(BIN)/pytest $(or $(addprefix bench/,$(ONLY)),bench) --page=docs/performance.md

# On the machine's own PyTorch: no .venv, and nothing is downloaded.
REPORT ?= build/gpu-report.json
gpu-check:
	@$(PYTHON) -m bench.gpu_check "$(REPORT)"

# Of the last commit, not the working tree.
installs:
	$(PYTHON) tests/platforms/installs.py

# These two need clang and its sanitizers' runtimes.
fuzz sanitize: .venv/tools .venv/built
	$(BIN)/python -m tests.fuzz.run $@

lint: .venv/tools
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	@$(BIN)/clang-format --dry-run --Werror $(FORMATTED)
	$(BIN)/mypy

format: .venv/tools
	$(BIN)/ruff check --fix-only .
	$(BIN)/ruff format .
	@$(BIN)/clang-format -i $(FORMATTED)

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/tools: requirements-dev.txt | $(BIN)/pip
	$(BIN)/pip install --quiet -r requirements-dev.txt
	@touch $@

# Peers, each in a folder of its own. Without one, the tests and benchmarks that need it skip.
marian: build/marian/installed
opennmt: build/opennmt/installed

MARIAN_PYTHON ?= python3.11
build/marian/installed: requirements-marian.txt | $(BIN)/pip
	$(MARIAN_PYTHON) -m venv --clear --without-pip build/marian
	$(BIN)/pip --python build/marian install --quiet -r requirements-marian.txt
	@touch $@

build/opennmt/installed: requirements-opennmt.txt | $(BIN)/pip
	rm -rf build/opennmt
	$(BIN)/pip install --quiet --no-deps --target build/opennmt -r requirements-opennmt.txt
	@touch $@

.venv/built: pyproject.toml setup.py CMakeLists.txt $(wildcard cmake/*) $(NATIVE) | $(BIN)/pip
	@echo "Compiling fastnmt; this takes a minute or two." >&2
	FASTNMT_CUDA=0 $(BIN)/pip install --quiet --editable .
	@touch $@

# The same with the CUDA module, which `run` and `test` do not wait for.
cuda: | $(BIN)/pip
	$(BIN)/pip install --quiet --editable .
	@$(BIN)/python -c 'import importlib.util as u, sys; \
	    sys.exit(None if u.find_spec("fastnmt._cuda") else "nvcc is missing or failed")'

.NOTPARALLEL:
