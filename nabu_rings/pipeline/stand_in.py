"""Corrected frames in place of the raw ones that another program would read."""

import logging
from dataclasses import replace
from typing import Any

import numpy as np

from ..errors import InputError
from ..io.scan import Scan
from .model.corrected import open_corrected
from .raw_chunks import as_model

log = logging.getLogger("nabu_rings")


class CorrectedDataset:
    """Stands in for a scan's HDF5 dataset: the same frame numbers, but corrected values.

    Making it fits `auto` with `options` to the frames `numbers`, unless the options name a model.
    It pickles, so one process can fit for all.
    """

    dtype = np.dtype(np.float32)

    def __init__(self, scan: Scan, numbers: Any, angles: Any, options: dict[str, Any]) -> None:
        self.path, self.numbers = scan.path, scan.projections.indices
        self.shape = scan.projections.images.shape
        places, model = self._places(numbers), as_model(options.get("defects_from"))
        if model is None:
            log.info("fitting auto to all of %s", scan.path)
            scan = replace(scan.select(places), angles=np.asarray(angles, float)).with_own_angles()
            self.numbers = scan.projections.indices
        else:
            options = {name: value for name, value in options.items() if name != "defects_from"}
        # On the CPU, because nabu forks its workers later, and CUDA does not survive that.
        self.corrected = open_corrected(scan, model, backend="cpu", **options)

    def __getitem__(self, index: tuple[Any, slice, slice]) -> np.ndarray:
        frames, rows, columns = index
        places = self._places(np.arange(self.shape[0])[frames])
        return self.corrected[places, rows, columns]

    def _places(self, numbers: Any) -> np.ndarray:
        """Return the place of each of the dataset's frames among the scan's projections."""
        if len(others := np.setdiff1d(numbers, self.numbers)):
            raise InputError(
                f"frame {others[0]} of {self.path} is not one of its projections: leave it out"
            )
        return np.searchsorted(self.numbers, numbers)
