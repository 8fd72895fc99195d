# `make test` and `make demo` set up .venv by themselves. See README.md.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
NATIVE := $(shell find ops/backends/cpu -name '*.cpp' -o -name '*.h' 2>/dev/null) $(wildcard CMakeLists.txt)
PIP := $(BIN)/python -m pip --quiet --disable-pip-version-check

.PHONY: install dev demo test check-cuda check-gpu rehearse-gpu check-floors check-newest check-platforms lint bench bench-drop-in

install: $(VENV)/.installed
dev: $(VENV)/.dev

# With the build tools in the environment, a rebuild compiles only what has changed.
$(VENV)/.tools:
	$(PYTHON) -m venv $(VENV)
	$(PIP) install 'scikit-build-core>=0.11' 'nanobind>=2.4' 'cmake>=3.26' ninja uv
	touch $@

$(VENV)/.installed: pyproject.toml $(NATIVE) $(VENV)/.tools
	$(PIP) install --no-build-isolation --editable .
	touch $@

$(VENV)/.dev: pyproject.toml $(NATIVE) $(VENV)/.tools
	$(PIP) install --no-build-isolation --no-compile --editable '.[dev]'
	touch $@ $(VENV)/.installed

demo: install
	$(BIN)/voxwarp models pull samples --to demo
	$(BIN)/segment demo/scan.nii.gz -o demo/labels.nii.gz
	$(BIN)/animate demo/portrait.png demo/driving.mp4 --engine mesh -o demo/animated.mp4
	@echo "Results: demo/labels.nii.gz and demo/animated.mp4"

# In the order of their folders, the few long tests come early and leave no core idle at the end.
test: dev
	$(BIN)/python -m pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder --max-worker-restart 0 $(ARGS)

# The CUDA back end, without a GPU. It is part of `make test`.
check-cuda: dev
	$(BIN)/python -m pytest tests/ops/backends/cuda $(ARGS)

# The CUDA back end on a real GPU: the same checks, then the benchmark.
check-gpu: dev
	$(PIP) install --no-build-isolation --editable '.[dev,cuda]'
	$(BIN)/python -m pytest tests/ops/backends/cuda --gpu $(ARGS)
	$(BIN)/python benchmarks/gpu.py

# benchmarks/gpu.py without a GPU, with only the packages, and the old onnx-ir, of a bare GPU machine.
rehearse-gpu: dev
	$(PIP) install --no-deps --upgrade --target build/rehearsal 'onnx-ir==1.0.*'
	PYTHONPATH=build/rehearsal $(BIN)/python benchmarks/gpu.py --rehearse

build/liveportrait/checkpoints: | dev
	$(BIN)/python -c 'import tests.liveportrait as seeded; seeded.seeded_weights()'

check-newest: build/liveportrait/checkpoints
check-floors check-newest: $(VENV)/.tools
	PATH="$(abspath $(BIN)):$$PATH" .ci/$@

# Windows under Wine, Arm under QEMU, and more. See docs/platforms.md.
check-platforms:
	.ci/check-platforms $(ARGS)

node_modules/.package-lock.json: package-lock.json
	npm ci --silent --no-audit --no-fund

# mypy must see the checkout under the name of the package.
lint: dev node_modules/.package-lock.json
	npm run --silent lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	find ops tests training -name '*.c' -o -name '*.cpp' -o -name '*.h' -o -name '*.cu' -o -name '*.cuh' \
		| xargs $(BIN)/clang-format --dry-run --Werror
	link=$$(mktemp -d) && trap 'rm -r "$$link"' EXIT && ln -s "$(CURDIR)" "$$link/voxwarp" && cd "$$link" \
		&& "$(abspath $(BIN))/mypy" --config-file voxwarp/pyproject.toml --cache-dir "$(CURDIR)/.mypy_cache" \
		$(addprefix -p voxwarp.,_common configs models ops runners)

# OpenVINO goes in without its dependencies, one of which is its telemetry.
bench: dev
	$(PIP) install --no-build-isolation --editable '.[dev,bench]'
	$(PIP) install --no-deps openvino
	$(BIN)/python -m benchmarks.suite $(ARGS)
	$(BIN)/python -m benchmarks

# The applications go in without their dependencies, one of which is a second ONNX Runtime.
bench-drop-in: dev
	$(PIP) install --no-deps --upgrade --target build/drop-in/packages fastembed piper-tts timm \
		'torchvision==0.28.*' loguru mmh3 pathvalidate py-rust-stemmers safetensors 'tokenizers<1'
	PYTHONPATH=build/drop-in/packages $(BIN)/python -m benchmarks.drop_in $(ARGS)
