PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.ready

.PHONY: demo test test-all lint format docs bench bench-published calibrate conformance timings docker

demo: $(READY)
	@$(BIN)/jagsbridge demo

# Two test processes fill the cores, so more threads would only spin. Tests start many a Python, which is
# slow without bytecode.
test: $(READY)
	$(BIN)/python -m compileall -q jagsbridge
	OPENBLAS_NUM_THREADS=1 $(BIN)/pytest -q -n 2 --dist worksteal

test-all: $(READY)
	JAGSBRIDGE_THOROUGH=1 $(MAKE) test

lint: $(READY)
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

format: $(READY)
	$(BIN)/ruff format
	$(BIN)/ruff check --fix

# Writes the examples' output and figures into the pages, and builds the site. A broken link fails it.
docs: $(READY)
	$(BIN)/python -m docs.run_examples
	$(BIN)/sphinx-build --quiet --fail-on-warning --fresh-env --conf-dir docs . site
	cp site/README.html site/index.html

# Set RSCRIPT to an Rscript that has R2jags, unless the one on the PATH does.
bench: $(READY)
	$(BIN)/python -m benchmarks.speed

# Set MODELS to a folder of other people's models, laid out as benchmarks/published.py says.
bench-published: $(READY)
	$(BIN)/python -m benchmarks.published "$(MODELS)"

timings: $(READY)
	$(BIN)/python -m benchmarks.timings

calibrate: $(READY)
	$(BIN)/python -m benchmarks.calibration
	$(BIN)/python -m benchmarks.sweep
	$(BIN)/python -m benchmarks.multimodal
	$(BIN)/python -m benchmarks.predictive_checks

# Set EXAMPLES to the vol1 folder of JAGS's classic examples.
conformance: $(READY)
	$(BIN)/python -m benchmarks.conformance "$(EXAMPLES)"

docker:
	docker build -t jagsbridge .

$(READY): pyproject.toml
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 12) and "jagsbridge needs Python 3.12 or newer, as pyjags does, and this is %d.%d: try make PYTHON=python3.12" % sys.version_info[:2])'
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --editable '.[dev]'
	@touch $@
