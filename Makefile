PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed

.PHONY: run nightly test bench lint gpu install install-all install-gpu

# The four core backends, unless ARGS names others. With BACKENDS= it takes all that are installed.
BACKENDS ?= $(if $(findstring --backend,$(ARGS)),,numpy torchvision jax cuda)
# Within the budget the ops take turns, so each is reached. ARGS may give another.
run: $(INSTALLED)
	$(BIN)/diffharness run $(addprefix --backend ,$(BACKENDS)) --budget 140 $(ARGS)

# Each night is the next one's baseline. The shards of one night need the same SEED.
OUT ?= diffharness-out
BASELINE ?= $(OUT)
BUDGET ?= 1800
SEED ?= $(shell date +%s)
nightly: $(INSTALLED)
	$(BIN)/diffharness run --tier nightly --seed $(SEED) --budget $(BUDGET) --out "$(OUT)" \
		--baseline "$(BASELINE)" $(if $(SHARD),--shard $(SHARD)) $(ARGS)

test: $(INSTALLED)
	$(BIN)/pytest -n logical --dist worksteal --diffharness-out build/examples $(ARGS)

bench: $(INSTALLED)
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[bench]'
	$(BIN)/python benchmarks/speed $(ARGS)

EXAMPLES := $(filter-out examples/test_%,$(wildcard examples/*.py)) examples/plugin/running_sum
lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy diffharness adapters cases reports docs/generate $(EXAMPLES)

# Without a .venv it uses the frameworks that are installed already, and no network.
GPU_PYTHON ?= $(if $(wildcard $(INSTALLED)),$(BIN)/python,$(PYTHON))
GPU_BACKENDS := --backend cuda --backend torchvision --backend jax --device cuda
GPU_TESTS = $(shell grep -rl --include='test_*.py' 'mark\.gpu' tests examples)
gpu: export PYTHONPATH := $(CURDIR)/build/gpu$(if $(PYTHONPATH),:$(PYTHONPATH))
gpu: $(if $(filter $(BIN)/python,$(GPU_PYTHON)),install-gpu)
	rm -rf build/gpu
	$(GPU_PYTHON) -m pip install --quiet --no-index --no-deps --no-build-isolation --target build/gpu .
	$(GPU_PYTHON) -m diffharness list $(GPU_BACKENDS) > /dev/null
	status=0; \
	$(GPU_PYTHON) -m pytest -m gpu -n 4 $(GPU_TESTS) || status=1; \
	$(GPU_PYTHON) -m diffharness run $(GPU_BACKENDS) --device cuda-host $(ARGS) || status=1; \
	exit $$status

install: $(INSTALLED)

# PyPI's torch has CUDA already, and its JAX does not.
install-gpu: $(INSTALLED)
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]' 'jax[cuda13]'

# All eleven backends. Caffe2 needs micromamba, mamba or conda.
install-all: $(INSTALLED)
	$(BIN)/pip install --constraint constraints.txt --editable '.[openvino,paddle]'
	$(BIN)/diffharness setup chainer caffe2

$(INSTALLED): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --constraint constraints.txt --editable '.[dev]'
	touch $@
