PYTHON ?= python3
BIN := .venv/bin
INSTALL := -m pip install --quiet --disable-pip-version-check
# Between them, these use every dependency and extra.
LOWEST_TESTS := tests/io tests/released tests/test_cli.py tests/test_parallel.py \
	tests/nn/test_encoders.py tests/nn/test_gp.py tests/models/neural/test_pretrained.py \
	tests/models/neural/bleeds/test_starter.py tests/reports/test_dicom.py tests/tasks/test_tiles.py \
	tests/models/neural/test_export.py tests/workflows/test_identifiers.py tests/workflows/test_slides.py \
	tests/workflows/listening/test_receiving.py tests/workflows/reviewing/test_server.py

.PHONY: demo test lint docs test-lowest benchmark

demo: .venv/installed
	$(BIN)/bagwise demo

test: .venv/installed
	OMP_NUM_THREADS=1 $(BIN)/pytest -q --numprocesses 2 --dist loadfile

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/installed
	$(BIN)/mkdocs build --strict

# The oldest release that pyproject.toml allows of each dependency and extra. timm runs only here.
test-lowest: .venv-lowest/installed
	OMP_NUM_THREADS=1 .venv-lowest/bin/pytest -q --numprocesses 2 --dist loadfile $(LOWEST_TESTS)

benchmark: .venv/installed
	$(BIN)/python -m benchmarks

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/python $(INSTALL) --constraint constraints.txt --editable '.[dev]'
	touch $@

.venv-lowest/installed: pyproject.toml
	$(PYTHON) -m venv .venv-lowest
	sed -nE 's/.*"([A-Za-z0-9_.-]+)>=([0-9.]+)".*/\1==\2/p' pyproject.toml > .venv-lowest/bounds.txt
	.venv-lowest/bin/python $(INSTALL) --constraint .venv-lowest/bounds.txt --editable '.[test,timm]'
	touch $@
