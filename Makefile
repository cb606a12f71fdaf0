PYTHON ?= python3
BIN := .venv/bin
COMMAND := $(BIN)/keras-transformer
PYTEST := $(BIN)/pytest -q -n 2
PORTABLE := -m "not (slow or processes or torch)" \
	tests/layers tests/models tests/test_objectives.py tests/test_labels.py tests/test_span_f1.py \
	tests/test_optimizers.py tests/test_internals.py

# For the benchmarks. Without DATA, Multi30k is downloaded.
DATA ?= $(wildcard ../shared/data/multi30k)
DATA_FLAG := $(if $(DATA),--data-dir $(DATA))
# newstest2014, English and then German, gzipped. Without NEWS, t5-small is left out.
NEWS ?= $(foreach side,en de,$(wildcard ../shared/data/wmt/newstest2014.$(side).gz))
NEWS_FLAGS := $(if $(strip $(NEWS)),--t5 runs/t5 --news $(NEWS))
# Banking77's train.csv. Without INTENTS, the classifier of intents is left out.
INTENTS ?= $(wildcard ../shared/data/banking77/train.csv.gz)

.PHONY: demo test test-all test-slow test-processes test-routes test-jax test-torch test-lowest lint bench

demo: .venv/.base
	$(COMMAND) train --dataset demo --epochs 6 --set num_layers=2 --out runs/demo
	mkdir -p saved_models/demo && cp -R runs/demo/saved_model/. saved_models/demo
	$(COMMAND) translate saved_models/demo "the small dog sees a red bird in this garden" "a wolf follows the tired farmer"
	$(COMMAND) translate saved_models/multi30k-en-de "Two children are playing with a dog in the snow."

test: .venv/.dev
	$(PYTEST) -m "not (slow or thorough or processes or torch)" --dist worksteal

# One session for the first three kinds, so that they share the run that they train.
test-all: .venv/.dev
	TF_ENABLE_ONEDNN_OPTS=1 $(PYTEST) -m "not torch" --dist worksteal --durations 20
	$(MAKE) test-routes test-jax test-torch test-lowest

# The other tests run with oneDNN on, unless the environment says otherwise.
test-routes: .venv/.dev
	TF_ENABLE_ONEDNN_OPTS=0 $(PYTEST) tests/test_routes.py --dist worksteal

test-slow: .venv/.dev
	$(PYTEST) -m "slow or thorough"

test-processes: .venv/.dev
	$(PYTEST) -m processes

# JAX compiles each op for each new shape, and that is nearly all of these tests' time.
test-jax: .venv/.dev
	KERAS_BACKEND=jax JAX_DISABLE_MOST_OPTIMIZATIONS=1 $(PYTEST) $(PORTABLE)

test-torch: .venv/.torch
	$(PYTEST) -m torch
	KERAS_BACKEND=torch $(PYTEST) $(PORTABLE)

# The oldest releases that pyproject.toml allows. `pretrained` comes last, as it raises a bound.
test-lowest: INSTALL := $(BIN)/uv pip install --quiet --python .venv/lowest
test-lowest: QUICK := .venv/lowest/bin/pytest -q --disable-warnings -m "not (slow or torch)"
test-lowest: .venv/.dev
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python .venv/lowest
	$(INSTALL) --resolution lowest-direct --editable ".[ctranslate2,serve]"
	$(INSTALL) --constraint constraints.txt filelock httpx hypothesis jinja2 pytest pytest-xdist tokenizers
	$(QUICK) tests/cli/test_commands.py tests/server/test_server.py tests/data \
		tests/exporting/test_ctranslate.py
	$(INSTALL) --resolution lowest-direct --upgrade --editable ".[pretrained]"
	$(QUICK) tests/pretrained

lint: .venv/.dev
	$(BIN)/ruff check --no-cache .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/.dev $(if $(NEWS_FLAGS),runs/t5)
	$(BIN)/python benchmarks/routes.py $(DATA_FLAG) $(if $(INTENTS),--intents $(INTENTS))
	$(COMMAND) train --dataset multi30k $(DATA_FLAG) --preset tiny --out runs/tiny
	$(BIN)/python benchmarks/speed.py runs/tiny $(DATA_FLAG) $(NEWS_FLAGS)

runs/t5: | .venv/.dev
	$(COMMAND) import google-t5/t5-small --prefix "translate English to German: " --out $@

.venv/.base: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable .
	touch $@

.venv/.dev: .venv/.base
	$(BIN)/pip install --quiet --constraint constraints.txt --editable ".[dev]"
	touch $@

.venv/.torch: .venv/.dev
	$(BIN)/pip install --quiet --constraint constraints.txt torch transformers
	touch $@
