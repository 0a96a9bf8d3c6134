"""The steps of the wavelet transform on the device, for whole stacks."""

from typing import Any

import numpy as np

from ..methods.backend import Array
from ..methods.padding import source_columns
from ..methods.wavelets import WaveletsDeringer
from .on_cuda import OnCuda
from .runtime import blocks, cp, empty, launch, stack

THREADS = 256


class CudaWavelets(OnCuda, WaveletsDeringer):
    """A mixin, placed before a subclass of `WaveletsDeringer`."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        filters = np.dtype([("taps", np.float32, self.analysis_taps.shape)])
        self._analysis = np.array((self.analysis_taps,), filters)
        self._synthesis = np.array((self.synthesis_taps,), filters)
        with self.backend.activate():
            self._columns = cp.asarray(source_columns(self.n_x, self.padding, self.padding_mode))

    def _halve_angles(self, sinos: Array) -> Array:
        n_z, n_angles, n_x = sinos.shape
        low = empty(n_z, blocks(n_angles, 2), n_x)
        self._on_rows("halve_angles", low, stack(sinos), n_angles, n_x, self._analysis, stack(low))
        return low

    def _double_angles(self, halved: Array, n_angles: int) -> Array:
        n_z, n_low, n_x = halved.shape
        sinos, low = empty(n_z, n_angles, n_x), stack(halved)
        self._on_rows("double_angles", sinos, low, n_low, n_x, self._synthesis, stack(sinos))
        return sinos

    def _analyse_x(self, rows: Array, level: int) -> tuple[Array, Array]:
        rows = rows if level else self._padded(rows)
        n_z, n_rows, n_x = rows.shape
        low, high = (empty(n_z, n_rows, blocks(n_x, 2)) for _ in range(2))
        self._on_rows("analyse_x", rows, stack(rows), n_x, self._analysis, stack(low), stack(high))
        return low, high

    def _synthesise_x(self, smooth: Array, details: Array, level: int) -> Array:
        n_x = self.level_shapes[level][1]
        kept = slice(0, n_x) if level else self.unpadded
        rows = empty(*smooth.shape[:2], kept.stop - kept.start)
        bands = (stack(smooth), stack(details), n_x, self._synthesis)
        self._on_rows("synthesise_x", rows, *bands, kept.start, kept.stop, stack(rows))
        return rows

    def _mix_levels(self, rows: Array, mixes: Array) -> Array:
        """Do `MunchDeringer._mix_details` with three launches, however many levels there are."""
        rows, levels, kept = self._padded(rows), self.levels, self.unpadded
        n_z, n_rows, n_x = rows.shape
        width = sum(shape[1] for shape in self.level_shapes[1:])
        smooth, details, mixed = (empty(n_z, n_rows, width) for _ in range(3))
        result = empty(n_z, n_rows, self.n_x)

        bands = (stack(smooth), stack(details))
        self._on_rows("analyse_levels", rows, stack(rows), n_x, levels, self._analysis, *bands)
        grid = (blocks(width, THREADS), n_rows // mixes.shape[-1], n_z)
        self._launch("mix_levels", grid, stack(details), n_rows, n_x, levels, mixes, stack(mixed))
        inputs = (stack(mixed), n_x, levels, self._synthesis, stack(smooth))
        self._on_rows("synthesise_levels", rows, *inputs, kept.start, kept.stop, stack(result))
        return result

    def _padded(self, rows: Array) -> Array:
        if self.padding == (0, 0):
            return rows
        padded = empty(*rows.shape[:2], len(self._columns))
        arguments = (stack(rows), self._columns, len(self._columns), stack(padded))
        launch("padding.cu:pad_columns", (rows.shape[1], len(rows)), (THREADS,), *arguments)
        return padded

    def _on_rows(self, name: str, rows: Array, *arguments: Any) -> None:
        self._launch(name, (rows.shape[1], rows.shape[0]), *arguments)

    def _launch(self, name: str, grid: tuple[int, ...], *arguments: Any) -> None:
        n_taps = self.analysis_taps.shape[1]
        launch(f"wavelets.cu:{name}", grid, (THREADS,), *arguments, TAPS=n_taps)
