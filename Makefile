# `make demo` and `make test` need only Python 3.11 or later. Each sets up .venv itself.

BIN := .venv/bin
PYTHON ?= python3 python3.13 python3.12 python3.11
REQUIREMENTS := $(wildcard workloads/*/requirements.in)
BENCHMARKS ?= $(basename $(notdir $(wildcard benchmarks/[!_]*.py)))
PYTEST := $(BIN)/pytest $(PYTEST_ARGS)
# A file's tests share their set-up, so a worker takes a whole file, in the order that tests/tiers.py gives.
BY_FILE := --maxprocesses 4 --dist loadfile --no-loadscope-reorder
# Integration tests spend half their time waiting, so they get one worker more than there are cores.
WORKERS = --numprocesses $$(($$(nproc) + 1))
# `make test-gpu` on a machine with its own torch: make test-gpu GPU_PYTHON=python3
GPU_PYTHON ?= $(BIN)/python

# One cache for .venv and for orch's builds, so that torch is downloaded once.
export UV_CACHE_DIR ?= $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/uv

unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-fast test-integration test-images test-catalog test-cuda test-vllm test-kubernetes test-gpu shakedown-pack lint docs benchmark base-image
.DEFAULT_GOAL := demo

demo: base-image
	$(BIN)/orch run --config smoke
	@printf '\nNext, the language benchmarks:\n  %s\n' '$(BIN)/orch run --select llm'

# The fast and the integration tier. tests/tiers.py says which test is in which.
test: .venv/.dev base-image
	$(PYTEST) $(WORKERS) $(BY_FILE)

test-fast: .venv/.dev
	$(PYTEST) --numprocesses auto $(BY_FILE) -m fast

test-integration: .venv/.dev base-image
	$(PYTEST) $(WORKERS) $(BY_FILE) -m integration

# The torch stack, and every benchmark at debug size in its own image. WORKLOADS="llm vision" narrows it.
test-images: .venv/.dev base-image
	ORCH_TEST_WORKLOADS='$(WORKLOADS)' $(PYTEST) --numprocesses 2 --dist loadgroup -m images

# The workloads' part of test-images.
test-catalog: .venv/.dev base-image
	ORCH_TEST_WORKLOADS='$(WORKLOADS)' $(PYTEST) -m catalog

# Every torch benchmark at every size on a stand-in for CUDA, with the memory that each took.
test-cuda: .venv/.dev
	$(PYTEST) --numprocesses auto --maxprocesses 4 -m cuda_standin -raP tests/workloads/test_cuda.py

# Builds the CUDA serving image, and gives its vLLM our commands on the stand-in for CUDA.
test-vllm: .venv/.dev base-image
	$(PYTEST) -m cuda_standin tests/builder/test_vllm.py

# The Kubernetes launcher, on a real cluster whose two nodes are emulated. It needs root, Debian and micromamba.
test-kubernetes: .venv/.dev base-image
	scripts/install-kubernetes /opt/orch-kubernetes
	$(BIN)/python -m tests.backends.kubernetes.cluster \
		$(PYTEST) --numprocesses 3 $(BY_FILE) -m kubernetes tests/backends

test-gpu: $(if $(filter $(BIN)/python,$(GPU_PYTHON)),.venv/.dev)
	$(if $(filter $(BIN)/python,$(GPU_PYTHON)),,ORCH_TEST_RUNTIME=host) $(GPU_PYTHON) -m pytest $(PYTEST_ARGS) -m gpu --capture=no tests/gpu

# For an offline machine with its own torch. PACKAGES is a file with its `pip list --format freeze`.
shakedown-pack: .venv/.orch
	$(BIN)/python -m scripts.shakedown.pack $(PACK_ARGS) $(PACKAGES)

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports
	$(BIN)/mypy --explicit-package-bases orchestrator benchmarks scripts
	@# One at a time, since each has a module called main.
	@set -e; for folder in workloads/*/; do echo "mypy $$folder"; $(BIN)/mypy --no-error-summary $$folder; done

docs: .venv/.dev
	$(BIN)/python scripts/reference.py
	$(BIN)/python scripts/schemas.py

benchmark: .venv/.dev base-image
	@set -e; for name in $(BENCHMARKS); do echo "== $$name"; $(BIN)/python -m benchmarks.$$name; done

$(BIN)/uv:
	@for python in $(PYTHON); do \
		$$python -c 'import sys, ensurepip; sys.exit(sys.version_info < (3, 11))' 2>/dev/null || continue; \
		echo "Setting up .venv with $$python"; \
		$$python -m venv .venv && exec $(BIN)/pip install --quiet uv; \
	done; \
	echo "orch needs Python 3.11 or later, with its venv module. Install one, for example with" >&2; \
	echo "'apt install python3-venv' or 'uv python install 3.13', or name it: make PYTHON=/path/to/python" >&2; \
	exit 3

# uv doesn't read pip's settings, so a mirror that pip knows of is passed on.
INSTALL = index="$${PIP_INDEX_URL:-$$($(BIN)/pip config get global.index-url 2>/dev/null)}"; \
	[ -z "$$index" ] || export UV_DEFAULT_INDEX="$${UV_DEFAULT_INDEX:-$$index}"; \
	$(BIN)/uv pip install --quiet --python $(BIN)/python --compile-bytecode

.venv/.orch: pyproject.toml | $(BIN)/uv
	@$(INSTALL) --editable .
	@touch $@

.venv/.dev: pyproject.toml $(REQUIREMENTS) | $(BIN)/uv
	@echo "Installing the test tools, torch, JAX and the workloads' libraries in .venv"
	@$(INSTALL) --editable '.[torch]' --group dev $(addprefix --requirements ,$(REQUIREMENTS))
	@touch .venv/.orch $@

# With an engine but no registry, orch can make its base image with mmdebstrap. It never installs anything itself.
LACKS_A_BASE := from orchestrator.builder import providers; from orchestrator.schema import environment as e; \
	exit(not providers.obstacle("docker", e.Target(arch="cpu"), e.BuildOptions()))
base-image: .venv/.orch
	@if [ "$$(id -u)" = 0 ] && [ -e /etc/debian_version ] && ! command -v mmdebstrap >/dev/null \
		&& docker info >/dev/null 2>&1 \
		&& $(BIN)/python -c '$(LACKS_A_BASE)'; \
	then \
		echo "Docker runs, but no image registry answers. Installing mmdebstrap, to make the base image here."; \
		scripts/apt-install mmdebstrap debian-archive-keyring \
			|| echo "That failed, so orch will run without containers."; \
	fi
