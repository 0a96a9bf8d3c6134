"""An emulation of CuPy and a GPU on the host. It checks results, and says nothing about speed.

`fake_cupy` is the module that replaces CuPy. It is strict, so that these mistakes fail a test:

- `memory`: a kernel reads or writes past the end of an array, or uses an unwritten or freed one.
- `streams`: a stream or the host uses a result without waiting for it.
- `arrays`: host and device arrays are mixed.
- `kernels`: an argument has the wrong type, a launch exceeds a limit, or NVRTC rejects the source.

`counting` counts launches, waits, transfers and peak memory.

`real_cupy` runs the real package instead, to catch wrong uses of CuPy itself.
"""
