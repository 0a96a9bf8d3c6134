"""A pytest plug-in that runs the real CuPy package with no device: ``make real-cupy``.

Only what CuPy asks of NVIDIA's driver and libraries is replaced. Device memory is host memory,
g++ builds CuPy's kernels as it does ours, and NumPy stands in for cuFFT, cuBLAS and Thrust. So
values are right, and every call meets CuPy's own checks, types and strides.

CuPy's modules find each other's C functions in ``__pyx_capi__`` when they are imported. The
entries are changed before that.
"""

import ctypes
import hashlib
import itertools
import os
import re
import sys
from ctypes import c_int, c_longlong, c_size_t, c_ssize_t, c_uint, c_void_p, py_object
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from nabu_rings.cuda import runtime

from . import kernels

os.environ["CUPY_ACCELERATORS"] = ""  # CUB and nvmath are machine code for a GPU
PACKAGE = Path(find_spec("cupy").origin).parent
DEVICE_BYTES = 2**33
C_TYPES = {"int": c_int, "unsigned int": c_uint, "size_t": c_size_t, "intptr_t": c_ssize_t}
C_TYPES |= {"PY_LONG_LONG": c_longlong, "PyObject *": py_object}

_api, _handles, _alive, errors = ctypes.pythonapi, itertools.count(16), [], []
_api.PyCapsule_GetName.restype, _api.PyCapsule_GetName.argtypes = c_void_p, [py_object]
_api.PyCapsule_SetPointer.argtypes = [py_object, c_void_p]


def replace(module, **functions):
    """Replace functions of a compiled module, for Python and for the other compiled modules."""
    for name, function in functions.items():
        setattr(module, name, function)
        if (capsule := module.__pyx_capi__.get(name)) is None:
            continue
        signature = ctypes.string_at(_api.PyCapsule_GetName(capsule)).decode()
        result, arguments = re.fullmatch(r"(.+?) ?\((.*)\)", signature).groups()
        arguments = arguments.partition("int __pyx_skip_dispatch")[0].split(", ")
        types = [C_TYPES.get(text, c_int) for text in arguments if text not in ("", "void")]
        form = ctypes.PYFUNCTYPE(C_TYPES.get(result, py_object), *types)
        _api.PyCapsule_SetPointer(capsule, address_of(function, form))


def address_of(function, form):
    """Make a C function. An error cannot pass through C, so it is kept for the end of the test."""

    def call(*arguments):
        try:
            return function(*arguments) or 0
        except Exception as error:
            errors.append(error)
            return 0

    _alive.append(callback := form(call))
    return ctypes.cast(callback, c_void_p).value


def returning(value):
    return lambda *arguments, **keywords: value


def new_handle(*arguments):
    return next(_handles)


def array_at(address, dtype, shape, steps=None):
    """View memory. `steps` are the strides in items."""
    dtype = np.dtype(dtype)
    strides = steps and tuple(step * dtype.itemsize for step in steps)
    form = {"data": (address, False), "shape": tuple(shape), "typestr": dtype.str}
    return np.asarray(SimpleNamespace(__array_interface__=form | {"strides": strides}))


# The runtime: memory, and streams whose work is done at once.

_memory, _pinned = {}, set()


def allocate(n_bytes):
    block = np.full(n_bytes + 512, 0xFF, np.uint8)
    _memory[address := block.ctypes.data + -block.ctypes.data % 512] = block
    return address


def allocate_pinned(n_bytes, flags):
    _pinned.add(address := allocate(n_bytes))
    return address


def free(address):
    _pinned.discard(address)
    del _memory[address]


def memory_type(address):
    for start, block in _memory.copy().items():
        if 0 <= address - start < len(block) - 512:
            return 1 if start in _pinned else 2
    return 0


def copy(target, source, n_bytes, *_):
    ctypes.memmove(target, source, n_bytes)


def fill(target, value, n_bytes, *_):
    ctypes.memset(target, value, n_bytes)


def replace_runtime():
    from cupy_backends.cuda.api import runtime as api

    attributes = {
        api.cudaDevAttrMaxThreadsPerBlock: kernels.MAX_THREADS,
        api.cudaDevAttrMaxSharedMemoryPerBlockOptin: kernels.LARGEST_SHARED_BYTES,
        75: 9,  # the compute capability
    }
    device = dict(name=b"host", uuid=bytes(16), totalGlobalMem=DEVICE_BYTES, major=9, minor=0)
    device["warpSize"] = 32
    nothing = "setDevice deviceSynchronize _ensure_context streamDestroy streamSynchronize"
    nothing += " streamWaitEvent eventRecord eventDestroy eventSynchronize"
    zero = "getDevice streamIsCapturing streamQuery eventQuery"
    replace(api, **dict.fromkeys(nothing.split(), returning(None)))
    replace(api, **dict.fromkeys(zero.split(), returning(0)))
    creating = [name for name in dir(api) if name.startswith(("streamCreate", "eventCreate"))]
    replace(
        api,
        **dict.fromkeys(creating, new_handle),
        getDeviceCount=returning(1),
        driverGetVersion=returning(13000),
        runtimeGetVersion=returning(13000),
        getDeviceProperties=returning(device),
        deviceGetAttribute=lambda name, _: attributes.get(name, 0),
        memGetInfo=returning((DEVICE_BYTES, DEVICE_BYTES)),
        malloc=allocate,
        hostAlloc=allocate_pinned,
        free=free,
        freeHost=free,
        memcpy=copy,
        memcpyAsync=copy,
        memset=fill,
        memsetAsync=fill,
        pointerGetMemoryType=memory_type,
        pointerGetAttributes=lambda at: api.PointerAttributes(0, at, at, memory_type(at)),
    )


# The driver and the compiler: a module is its source, and a function is built for the host.

_objects = {}
# There are hundreds of kernels, so the time to build them counts. The C++ library is loaded once.
QUICK = ["-O0", "-pipe", "-nodefaultlibs", "-fno-sanitize=all", "-fno-asynchronous-unwind-tables"]
ctypes.CDLL("libstdc++.so.6", ctypes.RTLD_GLOBAL)
HEADER = Path(__file__).with_name("host_cupy.h")


def keep(value):
    _objects[handle := new_handle()] = value
    return handle


def compile_module(source, options=(), **_):
    from cupy.cuda import function

    module = function.Module()
    module.load(source.encode())
    return module


@cache
def host_function(source, name):
    ours = (runtime.kernel_source(path.name) for path in runtime.KERNEL_FOLDER.glob("*.cu"))
    if any(text in source for text in ours):
        return kernels.RawKernel(name, kernels.build(source, runtime.COMPILER_OPTIONS)).entry
    folders = ["", "cupy/_cccl/thrust", "cupy/_cccl/libcudacxx"]
    flags = [*QUICK, "-w", "-fpermissive", *(f"-I{PACKAGE}/_core/include/{end}" for end in folders)]
    header = kernels.precompiled(HEADER, *flags)
    digest = hashlib.sha256(f"{header}{name}{source}".encode()).hexdigest()[:24]
    if not (library := kernels.BUILDS / f"{digest}.so").exists():
        text = re.sub(r"#include .cupy/(carray|complex|float16|atomics).cuh.", "", source)
        kernels.link(library, header, f"{kernels.with_shared(text)}\nLAUNCHER({name})", *flags)
    entry = getattr(ctypes.CDLL(str(library)), f"launch_{name}")
    entry.argtypes = [c_void_p] * 3
    return entry


def launch(function, *arguments):
    *shape, shared_bytes, _, values, _ = arguments
    shape, shared = np.array(shape, np.uint32), np.empty(shared_bytes + 1, np.uint8)
    assert shape.all() and (shape[:3] <= kernels.LARGEST_GRID).all(), shape
    with kernels.lock:
        assert not _objects[function](shape.ctypes.data, shared.ctypes.data, values)


def replace_driver():
    from cupy_backends.cuda.api import driver

    replace(
        driver,
        ctxGetCurrent=returning(1),
        moduleLoadData=lambda source: keep(source.decode()),
        moduleGetFunction=lambda module, name: keep(host_function(_objects[module], name)),
        moduleUnload=returning(None),
        funcGetAttribute=returning(kernels.MAX_THREADS),
        funcSetAttribute=returning(None),
        launchKernel=launch,
    )


# The libraries.


def multiply(dtype, flip_a, flip_b, m, n, k, alpha, a, b, beta, c, count=1):
    """cuBLAS's ``C = alpha op(A) op(B) + beta C``, for a batch of column-major matrices.

    Each matrix is its address, the step between its columns, and that between matrices.
    """

    def matrix(place, shape, flip=0):
        address, leading, step = (*place, 0)[:3]
        steps = (step, leading, 1) if flip else (step, 1, leading)
        values = array_at(address, dtype, (count, *shape), steps)
        return values.conj() if flip == 2 else values

    alpha, beta, result = array_at(alpha, dtype, ()), array_at(beta, dtype, ()), matrix(c, (m, n))
    product = alpha * (matrix(a, (m, k), flip_a) @ matrix(b, (k, n), flip_b))
    result[...] = product + beta * result if beta else product


def gemm(dtype, is_batched):
    """Return one of cuBLAS's forms of `multiply`. With no `dtype`, each matrix names its own."""
    size = 2 + is_batched + (dtype is None)

    def run(_, *v):
        a, b, beta, c = (
            v[6:][:size],
            v[6 + size :][:size],
            v[6 + 2 * size],
            v[7 + 2 * size :][:size],
        )
        kind = dtype or {0: "f4", 1: "f8", 4: "c8", 5: "c16"}[c[1]]
        a, b, c = (place if dtype else (place[0], *place[2:]) for place in (a, b, c))
        multiply(kind, *v[:6], a, b, beta, c, v[7 + 3 * size] if is_batched else 1)

    return run


def replace_cublas():
    cublas = import_module("cupy_backends.cuda.libs.cublas")  # without loading the library
    types = {"s": "f4", "d": "f8", "c": "c8", "z": "c16"}
    replace(
        cublas,
        **dict.fromkeys(["destroy", "setStream", "setPointerMode", "setMathMode"], returning(None)),
        **dict.fromkeys(["getPointerMode", "getMathMode"], returning(0)),
        **{f"{letter}gemm": gemm(dtype, False) for letter, dtype in types.items()},
        **{f"{letter}gemmStridedBatched": gemm(dtype, True) for letter, dtype in types.items()},
        gemmEx=gemm(None, False),
        gemmStridedBatchedEx=gemm(None, True),
        create=new_handle,
        getVersion=returning(130100),
    )


def replace_cufft():
    """Load a library of cuFFT's name, whose functions call back."""
    (extension,) = PACKAGE.glob("cuda/cufft.*.so")
    names = set(re.findall(r"\0(cufft[A-Z]\w+)(?=[\0@])", extension.read_text("latin-1")))
    source = "".join(
        f'extern "C" {{ int (*on_{name})(long, long, long, long, long);'
        f" int {name}(long a, long b, long c, long d, long e)"
        f" {{ return on_{name}(a, b, c, d, e); }} }}\n"
        for name in sorted(names)
    )
    flags = ["-shared", "-Wl,-soname,libcufft.so.12", "-x", "c++", "-"]
    kernels.compile_for_host(path := kernels.BUILDS / "libcufft.so.12", *flags, text=source)
    library = ctypes.CDLL(str(path), ctypes.RTLD_GLOBAL)

    def create(out, *_):
        c_int.from_address(out).value = new_handle()

    def make_plan(plan, length, _, count, work_bytes):
        c_size_t.from_address(work_bytes).value = 0
        _objects[c_int(plan).value] = c_int(length).value, c_int(count).value

    def transform(given, made):
        def run(plan, source, target, direction, _):
            length, count = _objects[c_int(plan).value]
            is_full = given == made
            half = length // 2 + 1
            sizes = [length if is_full or kind[0] == "f" else half for kind in (given, made)]
            source = array_at(source, given, (count, sizes[0]))
            if made[0] == "f" or (is_full and c_int(direction).value > 0):
                result = (np.fft.ifft if is_full else np.fft.irfft)(source, length, norm="forward")
            else:
                result = (np.fft.fft if is_full else np.fft.rfft)(source)
            array_at(target, made, (count, sizes[1]))[...] = result

        return run

    types = {"R": "f4", "D": "f8", "C": "c8", "Z": "c16"}
    functions = {"cufftCreate": create, "cufftMakePlan1d": make_plan}
    for name in names:
        if letters := re.fullmatch(r"cufftExec(.)2(.)", name):
            functions[name] = transform(*map(types.get, letters.groups()))
        function = functions.get(name, returning(None))
        form = ctypes.CFUNCTYPE(c_int, *[c_ssize_t] * 5)
        c_void_p.in_dll(library, f"on_{name}").value = address_of(function, form)


def sort(dtype, data, keys, shape, descending=False):
    array_at(data, dtype, shape).sort()


def argsort(dtype, order, data, keys, shape, descending=False):
    array_at(order, np.intp, shape)[...] = array_at(data, dtype, shape).argsort(kind="stable")


def install():
    assert "cupy" not in sys.modules
    replace_runtime(), replace_driver(), replace_cublas(), replace_cufft()
    import cupy

    cupy.cuda.compiler._compile_module_with_cache = compile_module
    cupy.cuda.thrust.sort, cupy.cuda.thrust.argsort = sort, argsort


@pytest.fixture(autouse=True)
def _no_error_in_a_replacement():
    errors.clear()
    yield
    if errors:
        raise errors[0]


@pytest.hookimpl(wrapper=True)
def pytest_cmdline_main(config):
    """Leave at once: CuPy's destructors would call the replacements after Python has freed them."""
    status = yield
    sys.stdout.flush(), sys.stderr.flush()
    os._exit(status)


install()
