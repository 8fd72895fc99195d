# `make test` and `make demo` set up .venv by themselves. See README.md.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
NATIVE := $(shell find ops/cpu -name '*.cpp' -o -name '*.h' 2>/dev/null) $(wildcard CMakeLists.txt)

.PHONY: install dev demo test lint bench

install: $(VENV)/.installed
dev: $(VENV)/.dev

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: pyproject.toml $(NATIVE) | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

$(VENV)/.dev: pyproject.toml $(NATIVE) | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable '.[dev]'
	touch $@ $(VENV)/.installed

demo: install
	$(BIN)/voxwarp models pull samples --to demo
	$(BIN)/segment demo/scan.nii.gz -o demo/labels.nii.gz
	$(BIN)/animate demo/portrait.png demo/driving.mp4 --engine mesh -o demo/animated.mp4
	@echo "Results: demo/labels.nii.gz and demo/animated.mp4"

test: dev
	$(BIN)/python -m pytest $(ARGS)

# mypy must see the checkout under the name of the package.
lint: dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	find ops tests -name '*.cpp' -o -name '*.h' -o -name '*.cu' -o -name '*.cuh' \
		| xargs $(BIN)/clang-format --dry-run --Werror
	link=$$(mktemp -d) && trap 'rm -r "$$link"' EXIT && ln -s "$(CURDIR)" "$$link/voxwarp" && cd "$$link" \
		&& "$(abspath $(BIN))/mypy" --config-file voxwarp/pyproject.toml --cache-dir "$(CURDIR)/.mypy_cache" \
		$(addprefix -p voxwarp.,_common configs models ops runners)

bench: dev
	$(BIN)/python -m benchmarks $(ARGS)
