PYTHON ?= python3
VENV := .venv
RUN := $(VENV)/bin/python

# Without bytecode, each of the many processes that these targets start takes twice as long.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-long test-ray lint bench scale soak bench-serve replace-head

demo: $(VENV)/has-core
	$(RUN) examples/inverted_index.py $(FOLDER)

test: $(VENV)/has-test
	$(RUN) -m pytest -n 4 $(or $(ARGS),-m 'not long')

test-long: $(VENV)/has-test
	$(RUN) -m pytest -n 4 -m long
	$(RUN) -m pytest -n 4 tests/api --mode=chaos
	$(RUN) -m pytest -n 4 tests/api --mode=local
	$(RUN) -m pytest -n 4 tests/api tests/util --mode=explore
	$(RUN) -m tinyray simulate --seeds 500

test-ray: $(VENV)/has-test $(VENV)/has-ray
	$(RUN) -m tests.on_ray $(ARGS)

lint: $(VENV)/has-lint
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	$(VENV)/bin/mypy
	$(VENV)/bin/lint-imports

bench: $(VENV)/has-test $(VENV)/has-ray
	$(RUN) -m benchmarks $(ARGS)

scale: $(VENV)/has-test
	$(RUN) -m benchmarks.scale $(ARGS)

soak: $(VENV)/has-test
	$(RUN) -m benchmarks.soak $(ARGS)

replace-head: $(VENV)/has-redis
	$(RUN) -m benchmarks.head_replacement $(ARGS)

# In an environment of its own: with these packages Ray starts more, which would skew `make bench`.
bench-serve:
	$(PYTHON) -m venv $(VENV)/serve
	$(VENV)/serve/bin/python -m pip install --quiet --editable '.[serve]' psutil 'ray[serve]==2.61.0'
	$(VENV)/serve/bin/python -m benchmarks.serve $(ARGS)

$(RUN):
	$(PYTHON) -m venv $(VENV)

$(VENV)/has-core: pyproject.toml | $(RUN)
	$(RUN) -m pip install --quiet --editable .
	touch $@

$(VENV)/has-%: pyproject.toml | $(RUN)
	$(RUN) -m pip install --quiet --editable '.[$*]'
	touch $@
