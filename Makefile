PYTHON_VERSION := $(shell cat .python-version)
PYTHON ?= python$(PYTHON_VERSION)
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt --editable
COMPILE_KERNELS := $(BIN)/python -c "import logitd.optimizer.kernels"
COMPILE := uv pip compile --quiet --upgrade --universal --no-header --no-annotate --python-version $(PYTHON_VERSION)

.PHONY: run test lint bench lock

run: .venv/service
	$(COMPILE_KERNELS)
	$(BIN)/logitd serve

# The kernels are compiled first, or every test server that starts in parallel would compile them.
test: .venv/tools
	$(COMPILE_KERNELS)
	$(BIN)/pytest --numprocesses 2 --dist loadfile

lint: .venv/tools
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Requires wrk. ONLY selects groups, as in: make bench ONLY="fit serve"
bench: .venv/tools
	$(COMPILE_KERNELS)
	$(BIN)/python -m benchmarks $(ONLY)

# Requires uv.
lock:
	$(COMPILE) --all-extras pyproject.toml -o constraints.txt
	for peer in benchmarks/peers/*.in; do $(COMPILE) $$peer -o $${peer%.in}.txt; done

.venv/python-$(PYTHON_VERSION):
	@$(PYTHON) -c "" 2>/dev/null || { \
		echo "$(PYTHON) was not found. Install it, for example with: uv python install $(PYTHON_VERSION)" >&2; exit 1; }
	$(PYTHON) -m venv --clear .venv
	touch $@

.venv/service: pyproject.toml constraints.txt .venv/python-$(PYTHON_VERSION)
	$(INSTALL) '.[onnx]'
	touch $@

.venv/tools: pyproject.toml constraints.txt .venv/python-$(PYTHON_VERSION)
	$(INSTALL) '.[test,lint]'
	touch $@ .venv/service
