PYTHON ?= python3
BIN := .venv/bin
INSTALL := -m pip install --quiet --disable-pip-version-check

.PHONY: demo test lint test-timm benchmark

demo: .venv/installed
	$(BIN)/bagwise demo

test: .venv/installed
	OMP_NUM_THREADS=1 $(BIN)/pytest -q --numprocesses 2 --dist loadfile

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# timm needs torchvision, whose releases each fit one torch, so this also tries a second torch.
test-timm: .venv-timm/installed
	.venv-timm/bin/pytest -q tests/nn tests/models/neural/test_pretrained.py tests/models/test_starter.py

benchmark: .venv/installed
	$(BIN)/python -m benchmarks

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/python $(INSTALL) --constraint constraints.txt --editable '.[dev]'
	touch $@

.venv-timm/installed: pyproject.toml
	$(PYTHON) -m venv .venv-timm
	.venv-timm/bin/python $(INSTALL) torch==2.14.1 torchvision==0.29.1 pytest hypothesis --editable '.[timm]'
	touch $@
