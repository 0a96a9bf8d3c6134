"""Build a kernel file for the host, and launch its kernels within a real device's limits."""

import ctypes
import hashlib
import os
import re
import subprocess
import tempfile
from functools import cache, partial
from pathlib import Path

import numpy as np

from .counting import count
from .streams import current_stream, lock  # noqa: F401

HEADER = Path(__file__).with_name("host.h")
BUILDS = Path(tempfile.gettempdir()) / f"nabu_rings_host_kernels_{os.getuid()}"
FLAGS = ["-std=c++17", "-O1", "-fno-strict-aliasing", "-fno-gnu-unique", "-fPIC"]
FLAGS += ["-fsanitize=alignment", "-fsanitize-undefined-trap-on-error"]

# Those of the smallest devices in use.
LARGEST_GRID = (2**31 - 1, 65535, 65535)
MAX_THREADS = 1024
LARGEST_SHARED_BYTES = 64 * 1024

ARCHITECTURES = (70, 75, 80, 86, 89, 90)


def architectures():
    """Return those of `ARCHITECTURES` that the installed NVRTC supports. Version 13 lacks 70."""
    from cuda.bindings import nvrtc

    return [number for number in ARCHITECTURES if number in nvrtc.nvrtcGetSupportedArchs()[1]]


def compile_with_nvrtc(source, options, architecture):
    """Compile with the flags that CuPy adds, and return the size of the machine code."""
    from cuda.bindings import nvrtc

    _, program = nvrtc.nvrtcCreateProgram(source.encode(), b"kernel.cu", 0, [], [])
    added = ("-ftz=true", f"-arch=sm_{architecture}", "--device-as-default-execution-space")
    flags = [flag.encode() for flag in (*options, *added)]
    (status,) = nvrtc.nvrtcCompileProgram(program, len(flags), flags)
    log = bytearray(nvrtc.nvrtcGetProgramLogSize(program)[1])
    nvrtc.nvrtcGetProgramLog(program, log)
    assert status == nvrtc.nvrtcResult.NVRTC_SUCCESS, log.decode()
    return nvrtc.nvrtcGetCUBINSize(program)[1]


@cache
def build(source, options):
    """Build a host library. The source must also compile with NVRTC, for the newest GPU."""
    digest = hashlib.sha256((source + HEADER.read_text()).encode()).hexdigest()[:24]
    library = BUILDS / f"{digest}.so"
    if not library.exists():
        compile_with_nvrtc(source, options, ARCHITECTURES[-1])
        on_host = subprocess.run(
            ["g++", "-E", "-P", "-x", "c++", "-D__launch_bounds__(...)=", "-"],
            input=with_shared(source),
            capture_output=True,
            text=True,
            check=True,
        ).stdout
        names = re.findall(r"__global__\s+void\s+(\w+)", on_host)
        exports = "".join(f"\nEXPORT({name})" for name in names)
        link(library, precompiled(HEADER), on_host + exports)
    return ctypes.CDLL(str(library))


def with_shared(source):
    return re.sub(r"extern __shared__ (.+?) (\w+)\[\];", r"auto \2 = (\1*)dynamic_shared;", source)


def link(library, header, source, *flags):
    flags = [*flags, "-shared", "-Wl,-Bsymbolic", "-include", header, "-x", "c++", "-"]
    compile_for_host(library, *flags, text=source)


@cache
def precompiled(header, *flags):
    """Return a precompiled copy of a header. Its standard headers take longer than a kernel."""
    digest = hashlib.sha256(HEADER.read_bytes() + header.read_bytes() + repr(flags).encode())
    copy = BUILDS / f"{digest.hexdigest()[:24]}.h"
    if not (compiled := copy.with_suffix(".h.gch")).exists():
        compile_for_host(compiled, *flags, "-x", "c++-header", header)
    return copy


def compile_for_host(output, *arguments, text=""):
    BUILDS.mkdir(exist_ok=True)
    unfinished = output.with_suffix(f".{os.getpid()}")  # other test processes build it too
    command = ["g++", *FLAGS, *arguments, "-o", unfinished]
    built = subprocess.run(command, input=text, capture_output=True, text=True)
    assert built.returncode == 0, built.stderr
    unfinished.replace(output)


class RawModule:
    def __init__(self, code, options=()):
        self.library = build(code, tuple(options))

    def get_function(self, name):
        return RawKernel(name, self.library)


class RawKernel:
    max_dynamic_shared_size_bytes = 48 * 1024

    def __init__(self, name, library):
        self.name, self.library = name, library
        self.entry = getattr(library, f"launch_{name}")
        self.entry.argtypes = [ctypes.c_void_p] * 3
        describe = getattr(library, f"describe_{name}")
        describe.argtypes, text = [ctypes.c_char_p], ctypes.create_string_buffer(1024)
        describe(text)
        self.parameters = text.value.decode().split()

    def __call__(self, grid, block, arguments, shared_mem=0):
        shape = np.array([(*axes, 1, 1)[:3] for axes in (grid, block)], np.uint32)
        assert shape.min() > 0 and (shape[0] <= LARGEST_GRID).all(), (self.name, grid, block)
        assert shape[1].prod() <= MAX_THREADS and shape[1, 2] <= 64, (self.name, block)
        assert shared_mem <= self.max_dynamic_shared_size_bytes <= LARGEST_SHARED_BYTES, self.name
        assert len(arguments) == len(self.parameters), f"{self.name} takes {self.parameters}"
        for place, (argument, parameter) in enumerate(zip(arguments, self.parameters, strict=True)):
            assert _fits(argument, parameter), (
                f"argument {place} of {self.name} must be {parameter}"
                f"{', contiguous and on the device' * parameter.endswith('*')},"
                f" not {type(argument).__name__} of {argument.dtype} and shape {argument.shape}"
            )
        values = [
            np.array(argument.data.ptr, np.uint64) if _is_on_device(argument) else argument.copy()
            for argument in arguments
        ]
        values = list(map(np.array, values))
        addresses = np.array([value.ctypes.data for value in values], np.uint64)
        run = partial(self._run, shape, shared_mem, addresses, values)
        count(launches=1, module=self.library)
        current_stream().enqueue(run)

    def _run(self, shape, shared_mem, addresses, their_owners):
        shared = np.full(shared_mem + 256, 0xFF, np.uint8)
        signal = self.entry(*(table.ctypes.data for table in (shape, shared, addresses)))
        assert not signal, f"{self.name} used an address that is out of bounds or misaligned"
        assert (shared[shared_mem:] == 0xFF).all(), f"{self.name} wrote past its shared memory"


def _is_on_device(argument):
    return hasattr(argument, "__cuda_array_interface__")


def _fits(argument, parameter):
    """Compare with a type from host.h: a NumPy kind (V for a struct), a size, * for a pointer."""
    kind, size, dtype = parameter[0], int(parameter[1:].rstrip("*")), argument.dtype
    if not parameter.endswith("*"):
        is_one_value = not _is_on_device(argument) and argument.size == 1
        return is_one_value and (dtype.kind, dtype.itemsize) == (kind, size)
    if not _is_on_device(argument):
        return type(argument) is np.uint64 and argument == 0
    if not argument.transpose(np.argsort(argument.strides)[::-1].tolist()).flags.c_contiguous:
        return False
    if kind == "V":
        return argument.nbytes % size == 0
    given = np.dtype(np.uint8) if dtype.kind == "b" else dtype
    given = np.finfo(given).dtype if given.kind == "c" else given
    return (given.kind, given.itemsize) == (kind, size)
