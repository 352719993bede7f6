PYTHON ?= python3
BIN := .venv/bin
# Empty for the newest releases that pyproject.toml allows.
CONSTRAINTS ?= -c constraints.txt

.PHONY: install quickstart reproduce gpu-check speed test test-slow lint

install: .venv/installed

.venv/installed: pyproject.toml constraints.txt
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --disable-pip-version-check $(CONSTRAINTS) -e '.[dev]'
	touch $@

quickstart: install
	$(BIN)/taskdesc sweep --config recipes/quickstart.yaml --output_dir outputs/quickstart

reproduce: install
	$(BIN)/taskdesc sweep --config recipes/synthetic/p11_figure1.yaml --output_dir outputs/reproduce

gpu-check: install .venv/readers
	PYTHONPATH=.venv/readers $(BIN)/python benchmarks/gpu_check.py $(OPTIONS)

speed: install .venv/readers
	PYTHONPATH=benchmarks:.venv/readers $(BIN)/python -m speed $(OPTIONS)

# Three workers keep two cores busy, since many tests wait for a server or a process.
test: install
	$(BIN)/pytest -n 3 --dist loadfile --no-loadscope-reorder -m 'not slow'

# DeepSpeed has a folder of its own, since accelerate imports it in every run that can find it.
.venv/deepspeed: | install
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --no-deps --target $@ \
		'deepspeed==0.20.*' einops hjson msgpack ninja py-cpuinfo

# TRL and lm-eval, which read our datasets. Their own requirements would change the versions in constraints.txt.
.venv/readers: | install
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --no-deps --target $@ \
		'trl==1.21.*' 'lm-eval==0.4.13' more_itertools sqlitedict \
		pytablewriter DataProperty mbstrdecoder pathvalidate pytz tabledata tcolorpy typepy

test-slow: install .venv/deepspeed .venv/readers
	PYTHONPATH=$(CURDIR)/.venv/deepspeed:$(CURDIR)/.venv/readers PATH=$(CURDIR)/.venv/deepspeed/bin:$$PATH \
		$(BIN)/pytest -m slow

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
