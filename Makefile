# Every target creates the environment that it needs. uv is used where it is installed.
PYTHON ?= python3
VENV ?= .venv
# Beam's tests are skipped without it. It is left out by default because it holds protobuf back.
EXTRAS ?= dev
PEERS ?= .venv-peers
# The commit that `make bench` compares today's loaders with.
RELEASE ?= a9d9c55
# Passage lengths for the sequence benchmark: XQuAD's English file, which is not ours to ship.
SQUAD ?= $(or $(TFPIPE_TEST_DATA),../shared/data)/text/xquad.en.json
# HumanML3D's index.csv gives the motion benchmark its clips' lengths. It may be absent.
HUMANML3D_INDEX ?= $(wildcard $(or $(TFPIPE_TEST_DATA),../shared/data)/humanml3d/index.csv)
BIN := $(VENV)/bin
INSTALL := $(if $(shell command -v uv),uv pip install --quiet --compile-bytecode --python $(BIN)/python,$(BIN)/python -m pip install --quiet)

.PHONY: demo test frameworks lint docs fuzz release bench

demo: $(VENV)/.installed
	$(BIN)/tfpipe demo

test: $(VENV)/.installed-$(EXTRAS)
	$(BIN)/pytest -n 2 --dist loadfile --no-loadscope-reorder

# PyTorch and JAX are no dependencies. Their tests are skipped without them.
frameworks: $(VENV)/.frameworks

# mkdocstrings formats signatures with the ruff that it finds on the PATH.
docs: $(VENV)/.installed-$(EXTRAS)
	PATH="$(abspath $(BIN)):$$PATH" $(BIN)/mkdocs build --strict

# mypy and import-linter cannot follow setup.py's package_dir, hence the temporary link.
lint: $(VENV)/.installed-$(EXTRAS)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	ln -sfn ../builders tfpipe/builders; trap 'rm -f tfpipe/builders' EXIT; $(BIN)/mypy && $(BIN)/lint-imports

# FUZZ takes targets and options: see `make fuzz FUZZ=--help`.
fuzz: $(VENV)/.installed-$(EXTRAS)
	PYTHONPATH=tests $(BIN)/python -m fuzz --check_bounds $(FUZZ)

release: $(VENV)/.installed-$(EXTRAS)
	$(BIN)/python tests/check_release.py

$(SQUAD):
	$(error $@ is missing: fetch xquad.en.json from github.com/google-deepmind/xquad, and pass SQUAD=its path)

bench: $(SQUAD) $(VENV)/.installed $(VENV)/.frameworks $(PEERS)/.installed .venv-$(RELEASE)
	$(BIN)/python benchmarks/releases.py --release=.venv-$(RELEASE)
	$(BIN)/python benchmarks/events_loading.py --peers=$(PEERS)/bin/python
	$(BIN)/python benchmarks/events_augmenting.py --peers=$(PEERS)/bin/python
	$(BIN)/python benchmarks/events_reading.py --peers=$(PEERS)/bin/python
	$(BIN)/python benchmarks/events_tet.py --peers=$(PEERS)/bin/python
	$(BIN)/python benchmarks/events_scaling.py
	$(BIN)/python benchmarks/events_memory.py
	$(BIN)/python benchmarks/events_duration.py
	$(BIN)/python benchmarks/events_audio.py --peers=$(PEERS)/bin/python
	$(BIN)/python benchmarks/events_live.py
	$(BIN)/python benchmarks/events_windows.py --peers=$(PEERS)/bin/python
	$(BIN)/python benchmarks/events_windows_start.py --peers=$(PEERS)/bin/python
	$(BIN)/python benchmarks/events_windows_memory.py
	$(BIN)/python benchmarks/events_flow_grid.py --peers=$(PEERS)/bin/python
	$(BIN)/python benchmarks/workers.py
	$(BIN)/python benchmarks/sequences_loading.py --squad=$(SQUAD)
	$(BIN)/python benchmarks/sequences_packing.py
	$(BIN)/python benchmarks/motion_converting.py --peers=$(PEERS)/bin/python
	$(BIN)/python benchmarks/motion_windows.py
	$(BIN)/python benchmarks/motion_augmenting.py --peers=$(PEERS)/bin/python
	$(BIN)/python benchmarks/motion_humanml3d.py $(HUMANML3D_INDEX:%=--index=%)
	$(BIN)/python benchmarks/motion_scaling.py
	$(BIN)/python benchmarks/pose_loading.py --peers=$(PEERS)/bin/python
	$(BIN)/python benchmarks/pose_scaling.py
	$(BIN)/python benchmarks/pose_lifting.py

$(PEERS)/.installed: benchmarks/peers.txt
	$(PYTHON) -m venv $(PEERS)
	$(PEERS)/bin/python -m pip install --quiet -r $<
	touch $@

# Without its dependencies, so that both versions run on the same ones.
.venv-$(RELEASE): | $(BIN)/python
	$(INSTALL) --no-deps --target $@ 'git+file://$(CURDIR)@$(RELEASE)'

$(VENV)/.frameworks: | $(BIN)/python
	$(BIN)/python -m pip install --quiet --no-compile torch==2.13.0
	$(INSTALL) 'jax>=0.10,<0.11'
	touch $@

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: setup.py | $(BIN)/python
	$(INSTALL) -e .
	touch $@

$(VENV)/.installed-$(EXTRAS): setup.py | $(BIN)/python
	$(INSTALL) -e '.[$(EXTRAS)]'
	touch $@ $(VENV)/.installed
