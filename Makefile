# Each target makes the virtual environment that it needs. With an NVIDIA GPU, name CuPy's extra:
#   make test GPU=cuda13
PYTHON ?= python3
GPU ?=
# UV=1 installs with uv. It is much faster than pip, but does not read pip's settings.
UV ?=

# Some containers set this. Each new process would then compile its imports again, for seconds.
unexport PYTHONDONTWRITEBYTECODE

DEMO := .venv-demo$(GPU)
DEV := .venv-dev$(GPU)
RECIPES := .venv-recipes

.PHONY: demo dev test real-cupy recipes lint docs bench quality gpu-check kernels clean

demo: $(DEMO)/installed
	$(DEMO)/bin/nabu-rings demo

dev: $(DEV)/installed

test: $(DEV)/installed
	$(DEV)/bin/pytest -n auto --maxprocesses 8 --dist worksteal

# CuPy is kept beside the environment, where the other tests do not find it. It needs no GPU.
real-cupy: $(DEV)/cupy/installed
	PYTHONPATH=$(DEV)/cupy $(DEV)/bin/pytest -p tests.cuda_host.real_cupy tests/test_real_cupy.py

# The manual's recipes, with nabu on OpenCL and with httomo. They need pocl and OpenCL's headers.
recipes: $(RECIPES)/installed
	$(RECIPES)/bin/pytest tests/pipelines/test_recipes.py

lint: $(DEV)/installed
	$(DEV)/bin/ruff check .
	$(DEV)/bin/ruff format --check .
	$(DEV)/bin/mypy

docs: $(DEV)/installed
	$(DEV)/bin/mkdocs build --strict

bench: $(DEV)/installed
	$(DEV)/bin/python -m benchmarks.speed
	$(DEV)/bin/python -m benchmarks.auto
	$(DEV)/bin/python -m benchmarks.commands
	$(DEV)/bin/python -m benchmarks.files
	$(DEV)/bin/python -m benchmarks.interfaces
	$(DEV)/bin/python -m benchmarks.batch
	$(DEV)/bin/python -m benchmarks.nabu_step
	$(DEV)/bin/python -m benchmarks.workers
	$(DEV)/bin/python -m benchmarks.slices speed

quality: $(DEV)/installed
	$(DEV)/bin/python -m benchmarks.quality
	$(DEV)/bin/python -m benchmarks.slices quality

# CUDA 12 runs on every supported GPU and driver. The peer is optional, and pins an old CuPy.
gpu-check: GPU_ENV := .venv-dev$(or $(GPU),cuda12)
gpu-check:
	$(MAKE) $(GPU_ENV)/installed GPU=$(or $(GPU),cuda12)
	-$(GPU_ENV)/bin/pip install --quiet --no-deps httomolibgpu nvtx
	$(GPU_ENV)/bin/python -m benchmarks.gpu_check

# Compiles every kernel for sm_70 to sm_90, with no GPU. Only CUDA 12 still has sm_70.
kernels: .venv-devnvrtc12/installed
	.venv-devnvrtc12/bin/pytest tests/test_cuda_build.py -k compiles --all-architectures

clean:
	rm -rf .venv-* build dist site

$(DEMO)/installed: EXTRAS := $(GPU)
$(DEV)/installed: EXTRAS := test,lint,docs,$(or $(GPU),nvrtc)
.venv-devnvrtc12/installed: EXTRAS := nvrtc12

# $(call install,ENVIRONMENT)
install = $1/bin/$(if $(UV),uv pip install --python $1,pip install --no-compile) --quiet

$(DEV)/cupy/installed: $(DEV)/installed
	$(call install,$(DEV)) --upgrade --no-deps --target $(@D) 'cupy-cuda13x==14.3.*' cuda-core nvmath-python
	touch $@

# httomo needs Python 3.12. Its own dependencies include CuPy's source, so the extra lists the rest.
$(RECIPES)/installed: pyproject.toml setup.py $(DEV)/installed
	$(DEV)/bin/pip install --quiet uv
	$(DEV)/bin/uv venv --quiet --clear --python 3.12 $(@D)
	VKFFT_BACKEND=opencl $(DEV)/bin/uv pip install --quiet --python $(@D) --editable ".[recipes]"
	$(DEV)/bin/uv pip install --quiet --python $(@D) --no-deps \
		httomo==3.3.2 httomo-backends==1.3.1 httomolib==4.3.1 httomolibgpu==6.0.1
	touch $@

%/installed: pyproject.toml setup.py
	$(PYTHON) -m venv $*
	$(if $(UV),$*/bin/pip install --quiet uv)
	$(call install,$*) --editable ".$(if $(EXTRAS),[$(EXTRAS)])"
	touch $@
