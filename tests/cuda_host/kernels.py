"""Building a kernel file for the host, and launching from it with a real device's limits."""

import ctypes
import hashlib
import os
import re
import subprocess
import tempfile
import threading
from functools import cache
from pathlib import Path

import numpy as np

HEADER = Path(__file__).with_name("host.h")
BUILDS = Path(tempfile.gettempdir()) / f"nabu_rings_host_kernels_{os.getuid()}"

# Those of the smallest devices in use.
LARGEST_GRID = (2**31 - 1, 65535, 65535)
MOST_THREADS = 1024
LARGEST_SHARED_BYTES = 64 * 1024

_one_at_a_time = threading.Lock()  # threadIdx and shared memory are globals


def compile_with_nvrtc(source, options=("-std=c++17",)):
    """Build for a real architecture, which needs no device. Returns the machine code's size."""
    from cuda.bindings import nvrtc

    _, program = nvrtc.nvrtcCreateProgram(source.encode(), b"kernel.cu", 0, [], [])
    flags = [flag.encode() for flag in (*options, "--gpu-architecture=sm_80", "-default-device")]
    (status,) = nvrtc.nvrtcCompileProgram(program, len(flags), flags)
    log = bytearray(nvrtc.nvrtcGetProgramLogSize(program)[1])
    nvrtc.nvrtcGetProgramLog(program, log)
    assert status == nvrtc.nvrtcResult.NVRTC_SUCCESS, log.decode()
    return nvrtc.nvrtcGetCUBINSize(program)[1]


@cache
def build(source, options):
    """Every specialisation that a test launches must also build with NVRTC."""
    digest = hashlib.sha256((source + HEADER.read_text()).encode()).hexdigest()[:24]
    library = BUILDS / f"{digest}.so"
    if not library.exists():
        compile_with_nvrtc(source, options)
        on_host = re.sub(
            r"extern __shared__ (.+?) (\w+)\[\];", r"auto \2 = (\1*)dynamic_shared;", source
        )
        on_host = subprocess.run(
            ["g++", "-E", "-P", "-x", "c++", "-D__launch_bounds__(...)=", "-"],
            input=on_host,
            capture_output=True,
            text=True,
            check=True,
        ).stdout
        names = re.findall(r"__global__\s+void\s+(\w+)", on_host)
        BUILDS.mkdir(exist_ok=True)
        unfinished = library.with_suffix(f".{os.getpid()}")
        flags = ["-std=c++17", "-O1", "-fno-strict-aliasing", "-fno-gnu-unique", "-shared", "-fPIC"]
        flags += ["-Wl,-Bsymbolic", "-fsanitize=alignment", "-fsanitize-undefined-trap-on-error"]
        built = subprocess.run(
            ["g++", *flags, "-include", HEADER, "-x", "c++", "-", "-o", unfinished],
            input=on_host + "".join(f"\nEXPORT({name})" for name in names),
            capture_output=True,
            text=True,
        )
        assert built.returncode == 0, built.stderr
        unfinished.replace(library)
    return ctypes.CDLL(str(library))


class RawModule:
    def __init__(self, code, options=()):
        self.library = build(code, tuple(options))

    def get_function(self, name):
        return RawKernel(name, getattr(self.library, f"launch_{name}"))


class RawKernel:
    max_dynamic_shared_size_bytes = 48 * 1024

    def __init__(self, name, entry):
        self.name, self.entry = name, entry
        entry.restype = ctypes.c_bool
        entry.argtypes = [ctypes.c_void_p] * 4 + [ctypes.c_size_t]

    def __call__(self, grid, block, arguments, shared_mem=0):
        shape = np.array([(*axes, 1, 1)[:3] for axes in (grid, block)], np.uint32)
        assert shape.min() > 0 and (shape[0] <= LARGEST_GRID).all(), (self.name, grid, block)
        assert shape[1].prod() <= MOST_THREADS, (self.name, block)
        assert shared_mem <= self.max_dynamic_shared_size_bytes <= LARGEST_SHARED_BYTES, self.name
        values = [self._as_bytes(argument) for argument in arguments]
        addresses = np.array([value.ctypes.data for value in values], np.uint64)
        sizes = np.array([value.nbytes for value in values], np.uint64)
        shared = np.full(shared_mem + 256, 0xFF, np.uint8)
        with _one_at_a_time:
            tables = (shape, shared, addresses, sizes)
            fits = self.entry(*(table.ctypes.data for table in tables), len(values))
        assert fits, f"{self.name} does not take arguments of sizes {sizes}"
        assert (shared[shared_mem:] == 0xFF).all(), f"{self.name} wrote past its shared memory"

    def _as_bytes(self, argument):
        if hasattr(argument, "__cuda_array_interface__"):
            return np.array(argument.data.ptr, np.uint64)
        value = np.array(argument)
        assert value.size == 1, f"{self.name} was given a host array"
        return value
