"""Correcting a scan with the static defects that an earlier output recorded.

The problem: in a time series, a fit of its own for each scan makes small differences between scans
that look like changes of the sample. So one scan is fitted, and all others get its corrections.
"""

from functools import partial
from typing import Any

import numpy as np

from ...errors import OptionError
from ...preprocessing import masks
from .. import options
from ..backend import Array
from . import fit, wide_defects
from .batches import FittedTile, StackCorrector
from .inspection import Inspection
from .survey import Survey

# Stray light past this share of the beam is beyond the series that `subtract_model` uses.
MAX_SERIES_LIGHT = 0.01
MIN_REMAINING = 0.02  # of a pixel's light, after its stray light is taken away


def read_defects(output: Any) -> np.ndarray:
    """Return each pixel's stray light, gain error and repair flag (z, x, 3) from an output."""
    from ...io import record

    if (path := masks.as_path(output)) is None:
        options.refuse("defects_from", "the path of an earlier output", output)
    maps, rows, n_z = record.read_maps(path)
    if "offsets" not in maps or "repaired" not in maps:
        raise OptionError(f"defects_from: {output} was not made with the method auto")
    if len(rows) != n_z:
        raise OptionError(
            f"defects_from: {output} holds only the rows {rows.start}:{rows.stop} of {n_z}"
        )
    gain = maps.get("gain_errors", maps["offsets"])  # the first release fitted no stray light
    light = maps.get("stray_light", np.zeros_like(gain))
    return np.stack([light, gain, maps["repaired"]], axis=2).astype(np.float32)


class KnownDefectsCorrector(StackCorrector):
    """A `StackCorrector` that takes each tile's model from `Settings.defects`."""

    def _fit(
        self, rows: Array, surveyed: Survey, first: int, spans: list[range]
    ) -> list[FittedTile]:
        return [self._known(rows[span.start - first : span.stop - first], span) for span in spans]

    def _known(self, rows: Array, span: range) -> FittedTile:
        assert self.settings.defects is not None
        whole = slice(span.start, span.stop)
        found = Inspection.blank(self.protected[whole], rows.shape[1])
        defects = self.settings.defects[whole] * ~found.excluded[..., None]
        light, gain, is_repaired = np.moveaxis(defects, 2, 0)
        found.repaired = (is_repaired > 0) | self.bad_pixels[whole] & ~found.excluded
        read = partial(self._read_corrected, rows, light, gain)
        if found.repaired.any():
            values = wide_defects.interpolate(read, found.repaired, ~found.repaired)
            found.replace(found.repaired, values)
        if (bright := (abs(light) > MAX_SERIES_LIGHT) & ~found.repaired).any():
            found.replace(bright, read(*np.nonzero(bright)))
            found.light, found.offset = light * bright, gain * bright
        maps = np.zeros((len(span), fit.N_MAPS, rows.shape[2]), np.float32)
        maps[:, fit.LIGHT] = light * ~found.replaced
        maps[:, fit.OFFSET] = maps[:, fit.MEAN_OFFSET] = gain * ~found.replaced
        return FittedTile(span, found, maps)

    def _read_corrected(
        self, rows: Array, light: np.ndarray, gain: np.ndarray, z: np.ndarray, x: np.ndarray
    ) -> np.ndarray:
        seen = np.exp(-self.ops.read_pixels(rows, z, x).astype(np.float64))
        return (
            -np.log(np.maximum(seen - light[z, x, None], MIN_REMAINING * seen)) - gain[z, x, None]
        )
