"""`open_corrected`: a scan as an array of its corrected values, computed only where indexed."""

import logging
import os
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ... import validation
from ...errors import InputError
from ...io.frames import Frames, runs
from ...io.scan import Scan
from ...methods.flatfield import read_frames
from ..choices import SCAN_READING, as_scan
from ..files.step import Slab
from .detector import DetectorModel
from .fit import fit_detector, scan_id
from .raw_chunks import as_model

BLOCK_BYTES = 2**27


@dataclass(frozen=True, eq=False, repr=False)
class CorrectedScan:
    """What `open_corrected` returns. It takes any NumPy index, pickles, and holds no file open.

    Attributes
    ----------
    shape, dtype, ndim
        As for an array ``(n_angles, n_z, n_x)`` of float32.
    angles
        In degrees, or None.
    model
        That of this scan, with its flats.
    """

    frames: Frames
    model: DetectorModel
    angles: np.ndarray | None
    dtype = np.dtype(np.float32)
    ndim = 3

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.frames.shape

    def __len__(self) -> int:
        return len(self.frames)

    def __repr__(self) -> str:
        return f"<{self.model.about['scans'][0]}, corrected: {self.shape} float32>"

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        return np.asarray(self[...], dtype)

    def __getitem__(self, key: Any) -> Any:
        key = key if isinstance(key, tuple) else (key,)
        np.broadcast_to(False, self.shape)[key]  # so that NumPy raises any error
        key = tuple(index for part in key for index in _without_masks(part))
        n_given = sum(part is not None and part is not Ellipsis for part in key)
        if not any(part is Ellipsis for part in key):
            key += (Ellipsis,)
        numbers: list[np.ndarray] = []
        inside: list[Any] = []
        for part in key:
            for index in [slice(None)] * (3 - n_given) if part is Ellipsis else [part]:
                if index is not None:
                    wanted = np.arange(self.shape[len(numbers)])[index]
                    numbers.append(np.unique(wanted))
                    if isinstance(index, slice):
                        index = slice(None, None, -1 if (index.step or 1) < 0 else 1)
                    else:
                        index = np.searchsorted(numbers[-1], wanted)
                inside.append(index)
        return self._block(*numbers)[tuple(inside)]

    def _block(self, frames: np.ndarray, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """Correct some frames and rows, each with the neighbours that its values depend on."""
        block = np.empty((len(frames), len(rows), len(columns)), np.float32)
        if not block.size:
            return block
        assert self.model.flat_field is not None
        used = np.flatnonzero(~self.model.flat_field.is_blank)  # the defects count only those
        needed = self.model.defects.frames_needed(np.flatnonzero(np.isin(used, frames)))
        read = np.union1d(frames, used[needed])
        _, n_z, n_x = self.shape
        margin = self.model.defects.margin
        height = max(8 * margin + 1, BLOCK_BYTES // (4 * len(read) * n_x))
        for run in runs((rows - rows[0]) // height, step=0):
            near = Slab.around(range(rows[run][0], rows[run][-1] + 1), margin, n_z).loaded
            values = self.model.apply(read_frames(self.frames, read, near), frames=read, rows=near)
            values = values[_index(np.searchsorted(read, frames))][..., _index(columns)]
            block[:, run] = values[:, _index(rows[run] - near.start)]
        return block


def _index(numbers: np.ndarray) -> Any:
    """Return ascending numbers as a slice if they are consecutive, since that copies nothing."""
    return slice(numbers[0], numbers[-1] + 1) if np.ptp(numbers) < len(numbers) else numbers


def _without_masks(index: Any) -> tuple[Any, ...]:
    is_mask = np.ndim(index) > 1 and np.asarray(index).dtype == bool
    return np.nonzero(index) if is_mask else (index,)


def open_corrected(input: Any, model: Any = None, **options: Any) -> CorrectedScan:
    """Open a scan as a lazy array ``(n_angles, n_z, n_x)`` of what `correct` would write.

    Only the frames and rows that are indexed are read. It also suits ``dask.array.from_array``.

    Parameters
    ----------
    input
        A path, an array or a `Scan`.
    model
        A `DetectorModel`, or its file. One from another scan is first checked against this scan,
        which reads it once. With none, one is fitted.
    **options
        As for `fit_detector`.

    Examples
    --------
    >>> corrected = open_corrected("scan.h5", "detector.h5")    # doctest: +SKIP
    >>> sinogram = corrected[:, 500]                            # doctest: +SKIP
    """
    scan = as_scan(input, **{name: options.pop(name, None) for name in SCAN_READING})
    if isinstance(model, str | os.PathLike):
        model = DetectorModel.load(model)
    if not isinstance(model, DetectorModel | None):
        validation.refuse("model", "a DetectorModel or its file", model)
    is_as_fitted = not options.keys() - {"backend", "max_memory", "progress", "scratch"}
    if not (model and is_as_fitted and model.about["scan_id"] == scan_id(scan)):
        own = {"defects_from": model, "strength": model.about["strength"]} if model else {}
        model = fit_detector(scan, **own | options)
    return CorrectedScan(scan.projections, model, scan.angles)


class CorrectedDataset:
    """Stands in for the HDF5 dataset that nabu or httomo reads: the same frames, but corrected.

    Making it fits `auto` with `options` to the frames `numbers`, unless the options name a model.
    It pickles, so one process can fit for all.
    """

    dtype = np.dtype(np.float32)

    def __init__(self, scan: Scan, numbers: Any, angles: Any, options: dict[str, Any]) -> None:
        self.path, self.numbers = scan.path, scan.projections.indices
        self.shape = scan.projections.images.shape
        places, model = self._places(numbers), as_model(options.get("defects_from"))
        if model is None:
            logging.getLogger("nabu_rings").info("fitting auto to all of %s", scan.path)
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
