PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo test notebook fuzz fuzz-python fuzz-loops mutate lint docs bench

demo: $(VENV)/has-test
	$(BIN)/python examples/lynx_and_hare.py

test: $(VENV)/has-test
	$(BIN)/python -m pytest -q -n auto

notebook: $(VENV)/has-notebook
	$(BIN)/jupyter lab --notebook-dir=examples examples/1_loop_by_hand.ipynb

# The leak tests at full size, then random programs with the seeds from FIRST on. Failures are shrunk.
FIRST ?= 0
COUNT ?= 20000
fuzz: $(VENV)/has-test
	$(BIN)/python -m pytest -q -m thorough tests/project/test_signals_threads_and_leaks.py
	OPENBLAS_NUM_THREADS=1 $(BIN)/python -m tests.fuzzing $(FIRST) $(COUNT)

# Random Python functions, under jit and by themselves.
fuzz-python: $(VENV)/has-test
	OPENBLAS_NUM_THREADS=1 $(BIN)/python -m tests.fuzzing.python_functions $(FIRST) $(COUNT)

# Random loop nests over elements, likewise.
fuzz-loops: $(VENV)/has-test
	OPENBLAS_NUM_THREADS=1 $(BIN)/python -m tests.fuzzing.loop_nests $(FIRST) $(COUNT)

# Files of every kind, damaged at random.
mutate: $(VENV)/has-test
	$(BIN)/python -m tests.fuzzing.file_mutation $(FIRST) $(COUNT)

lint: $(VENV)/has-test $(VENV)/has-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache --no-logo

bench: $(VENV)/has-bench
	$(BIN)/python benchmarks/against_numba.py
	$(BIN)/python benchmarks/run.py
	$(BIN)/python benchmarks/compile_time.py
	$(BIN)/python benchmarks/families.py

docs: $(VENV)/has-test
	$(BIN)/python scripts/write_op_reference.py
	$(BIN)/python scripts/draw_readme_graph.py

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

# The environment, with one of the extras of pyproject.toml installed.
$(VENV)/has-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[$*]"
	touch $@
