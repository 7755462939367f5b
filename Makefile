PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test test-slow release-check test-oldest lint stress compare benchmark

demo: .venv/installed
	$(BIN)/ktb demo

PYTEST := pytest -q -n 2 --dist loadgroup

# The tests start many interpreters, and each would otherwise compile the package anew.
unexport PYTHONDONTWRITEBYTECODE

test: .venv/installed-test
	KERAS_BACKEND=tensorflow $(BIN)/$(PYTEST) -m "not slow"

# The parts of `test-slow`, longest first. Each is one process, and two run at a time. TensorFlow
# does not free all of its old graphs, so its tests are divided by folder.
BACKENDS := jax torch
APART := tasks models runs cli pretrained serving distribution
SLOW := KERAS_BACKEND=tensorflow $(BIN)/pytest -q -m "slow and not release"
SLOW_PARTS := $(addprefix slow-,$(BACKENDS) rest $(APART))
.PHONY: $(SLOW_PARTS)

test-slow: .venv/installed-test .venv/installed-test-slow
	$(MAKE) -j2 $(if $(filter output-sync,$(.FEATURES)),--output-sync) $(SLOW_PARTS)

$(BACKENDS:%=slow-%): slow-%:
	KERAS_BACKEND=$* $(BIN)/pytest -q -m "not release"

$(APART:%=slow-%): slow-%:
	$(SLOW) tests/$*

slow-rest:
	$(SLOW) $(APART:%=--ignore tests/%)

# It downloads t5-small, and needs the corpora in ../shared and tensorflow_model_server on PATH.
release-check: .venv/installed-test .venv/installed-test-slow
	KERAS_BACKEND=tensorflow $(BIN)/$(PYTEST) -m release --no-skips
	for backend in $(BACKENDS); do \
		KERAS_BACKEND=$$backend $(BIN)/$(PYTEST) --every-case -m any_backend || exit; \
	done

OLDEST_TESTS ?= tests/release tests/layers/test_contract.py tests/serving/test_export.py \
	tests/runs/test_checkpoints.py

# On the oldest TensorFlow and Keras that setup.cfg allows. OLDEST_TESTS=tests runs all of `test`.
# Then the newest TensorFlow writes exports, and the oldest serves them.
test-oldest: .venv-oldest/installed .venv/installed-test
	KERAS_BACKEND=tensorflow .venv-oldest/bin/$(PYTEST) -m "not slow" $(OLDEST_TESTS)
	KERAS_BACKEND=tensorflow SERVER_PYTHON=$(CURDIR)/.venv-oldest/bin/python $(BIN)/$(PYTEST) \
		tests/serving/test_every_task.py tests/serving/test_int8.py

# Twenty kills of a run, two workers of which one dies, and 5,000 requests from eight threads.
stress: .venv/installed-test
	$(BIN)/pytest -q -s tests/stress/*.py

# Real checkpoints against transformers. It downloads about 9 GB, and PyTorch. Whisper's
# comparison needs espeak-ng and sox.
compare: .venv/installed-test .venv-reference/installed
	$(BIN)/pytest -q -s tests/pretrained/compare_*.py

DATA ?= ../shared/data
PARTS ?= tiny base translation start embedding generation
PEERS := $(foreach peer,keras_hub pytorch ctranslate2 onnxruntime llama_cpp,.venv-$(peer)/installed)

# Speed beside Keras's layers, and beside KerasHub, PyTorch, CTranslate2, ONNX Runtime and
# llama.cpp, which each have their own environment.
benchmark: .venv/installed-pretrained $(PEERS)
	$(BIN)/python -m benchmarks.layers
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
