"""The step for a reconstructed volume. Its values skip the flat-field, and its NaNs stay."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ...io.volumes.volume import Volume
from ...io.writer import Output
from ...methods.base import Deringer
from ...methods.flatfield import round_for_type
from ...methods.slices import find_axis
from ...preprocessing.masks import read_mask_file
from ..slices import NO_RINGS
from ..table import SLICES
from .slice_signs import refuse_projections
from .step import Slab, SlabResult, Step, choose_method


@dataclass(frozen=True, eq=False)
class VolumeStep(Step):
    """A volume and `slices`, which takes each slice as other methods take a sinogram."""

    source: Volume

    def correct(
        self, deringer: Deringer, slab: Slab, loaded: Any, out: np.ndarray, output: Output
    ) -> SlabResult:
        deringer.for_rows(slab.loaded.start, slab.loaded.stop).apply(loaded, out, "projections")
        return SlabResult(slab.rows, n_clipped=round_for_type(out, slab.inner, output.dtype, False))


def read_slice(volume: Volume, z: int) -> np.ndarray:
    return volume.frames.read(range(z, z + 1))[:, 0].astype(np.float32)


def make_volume_step(volume: Volume, options: dict[str, Any], backend: str) -> VolumeStep:
    """Turn a user's options into those of the deringer. The axis is found once, for all slabs."""
    options = dict(options)
    centre = options.pop("centre", None)
    if isinstance(options.get("protect"), str | os.PathLike):
        options["protect"] = read_mask_file("protect", Path(options["protect"]).expanduser()) != 0
    volume.read(-1)  # a compressed file shows only at its end that it is cut
    options["axis"] = axis = find_axis(lambda z: read_slice(volume, z), volume.shape, centre)
    if centre is None:
        refuse_projections(volume, axis.is_found)
    options["rounds"] = volume.dtype.kind != "f"
    how = "as found" if centre is None else "as given"
    notes = [f"the centre of the rings is at Y,X = {axis}, {how}"] if axis.is_found else []
    entry, options, backend, warnings = choose_method(SLICES, options, backend)
    step = VolumeStep(
        volume, volume.frames, entry, options, backend, volume.notes, volume.warnings, ()
    )
    return step.noting(notes, warnings + ([] if axis.is_found else [NO_RINGS])).checked()
