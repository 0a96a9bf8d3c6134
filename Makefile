# Each target makes the virtual environment that it needs. With an NVIDIA GPU, name CuPy's extra:
#   make test GPU=cuda13
PYTHON ?= python3
GPU ?=

DEMO := .venv-demo$(GPU)
DEV := .venv-dev$(GPU)

.PHONY: demo test lint docs bench quality clean

demo: $(DEMO)/installed
	$(DEMO)/bin/nabu-rings demo

test: $(DEV)/installed
	$(DEV)/bin/pytest -n auto --maxprocesses 8 --dist worksteal

lint: $(DEV)/installed
	$(DEV)/bin/ruff check .
	$(DEV)/bin/ruff format --check .
	$(DEV)/bin/mypy

docs: $(DEV)/installed
	$(DEV)/bin/mkdocs build --strict

bench: $(DEV)/installed
	$(DEV)/bin/python -m benchmarks.speed
	$(DEV)/bin/python -m benchmarks.files
	$(DEV)/bin/python -m benchmarks.nabu_step
	$(DEV)/bin/python -m benchmarks.workers

quality: $(DEV)/installed
	$(DEV)/bin/python -m benchmarks.quality

clean:
	rm -rf .venv-demo* .venv-dev* build dist site

$(DEMO)/installed: EXTRAS := $(GPU)
$(DEV)/installed: EXTRAS := test,lint,docs,$(or $(GPU),nvrtc)

%/installed: pyproject.toml setup.py
	$(PYTHON) -m venv $*
	$*/bin/pip install --quiet --no-compile --editable ".$(if $(EXTRAS),[$(EXTRAS)])"
	touch $@
