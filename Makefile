PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test test-slow test-oldest lint stress compare benchmark

demo: .venv/installed
	$(BIN)/ktb demo

PYTEST := pytest -q -n 2 --dist loadgroup

test: .venv/installed-test
	KERAS_BACKEND=tensorflow $(BIN)/$(PYTEST) -m "not slow"

# TensorFlow does not free all of its old graphs, so these folders each get new processes.
APART := tests/models tests/tasks tests/pretrained tests/serving

test-slow: .venv/installed-test .venv/installed-test-slow
	KERAS_BACKEND=jax $(BIN)/$(PYTEST) -m any_backend
	KERAS_BACKEND=torch $(BIN)/$(PYTEST) -m any_backend
	for folder in $(APART); do KERAS_BACKEND=tensorflow $(BIN)/$(PYTEST) -m slow $$folder || exit; done
	KERAS_BACKEND=tensorflow $(BIN)/$(PYTEST) -m slow $(APART:%=--ignore %)

OLDEST_TESTS ?= tests/release tests/layers/test_contract.py tests/serving/test_export.py \
	tests/runs/test_checkpoints.py

# On the oldest TensorFlow and Keras that setup.cfg allows. OLDEST_TESTS=tests runs all of `test`.
test-oldest: .venv-oldest/installed
	KERAS_BACKEND=tensorflow .venv-oldest/bin/$(PYTEST) -m "not slow" $(OLDEST_TESTS)

# Twenty kills of a run, two workers of which one dies, and 5,000 requests from eight threads.
stress: .venv/installed-test
	$(BIN)/pytest -q -s tests/stress/*.py

# Real checkpoints against transformers. It downloads about 9 GB, and PyTorch. Whisper's
# comparison needs espeak-ng and sox.
compare: .venv/installed-test .venv-reference/installed
	$(BIN)/pytest -q -s tests/pretrained/compare_*.py

DATA ?= ../shared/data
PARTS ?= tiny base translation start embedding generation
PEERS := $(foreach peer,keras_hub pytorch ctranslate2 onnxruntime,.venv-$(peer)/installed)

# Speed beside KerasHub, PyTorch, CTranslate2 and ONNX Runtime, each in its own environment.
benchmark: .venv/installed-pretrained $(PEERS)
	$(BIN)/python -m benchmarks.speed $(DATA) $(PARTS)

lint: .venv/installed-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/installed: setup.cfg | $(BIN)/pip
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/installed-%: setup.cfg | $(BIN)/pip
	$(BIN)/pip install --quiet --editable ".[$*]"
	touch $@

define new_environment
$(PYTHON) -m venv $(@D)
$(@D)/bin/pip install --quiet --requirement $<
touch $@
endef

.venv-reference/installed: tests/pretrained/reference/requirements.txt
	$(new_environment)

.venv-oldest/installed: tests/release/oldest.txt setup.cfg
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/pip install --quiet --constraint $< --editable ".[test]"
	touch $@

.venv-%/installed: benchmarks/speed/requirements/%.txt
	$(new_environment)
