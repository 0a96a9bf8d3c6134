"""The base class of every deringer: the public calls, their checks and the layouts."""

import inspect
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import InputError, NonFiniteWarning, OptionError
from ..validation import LAYOUTS, MAX_ANGLES, MAX_COLUMNS, MAX_SINOGRAM_PIXELS, stack_shape
from . import options
from .backend import Array, CpuBackend, overlap

# Every method's margin repeats with a period of at most this many rows.
_MARGIN_PERIOD = 256


@dataclass
class Outcome:
    """The report of one call."""

    n_filled: int = 0  # NaN or infinite values that were filled before filtering
    maps: dict[str, np.ndarray] = field(default_factory=dict)  # what was found, by row, on the host

    def warn(self, stacklevel: int) -> None:
        if self.n_filled:
            message = (
                f"{self.n_filled} NaN or infinite values, or intensities of zero or less, were"
                " filled from their neighbours"
            )
            warnings.warn(message, NonFiniteWarning, stacklevel=stacklevel + 1)


class Deringer:
    """A method planned for one sinogram shape, to be called many times.

    Every call works in place unless given `output` (or `out`, its other name), and returns the
    array written. It accepts any number of sinograms, any real type and any strides. The
    arithmetic is float32.

    Parameters
    ----------
    sinos_shape
        ``(n_angles, n_x)`` or ``(n_z, n_angles, n_x)``.

    Examples
    --------
    >>> from nabu_rings import MunchDeringer
    >>> sinos = np.ones((4, 180, 256), np.float32)
    >>> sinos[..., 100] += 0.1
    >>> _ = MunchDeringer(sinos.shape, sigma=1.0, levels=4, padding=True).remove_rings(sinos)
    >>> bool(abs(sinos - 1).max() < 0.01)
    True
    """

    # For a CUDA class: sets of options that together run all of its kernels. It is compared with
    # the CPU class for each set before its first use.
    self_check_options: Sequence[dict[str, Any]] = ()

    # The attributes that hold arrays derived from the options. A CUDA class uploads them.
    tables: tuple[str, ...] = ()

    # Whether it is for reconstructed slices, which it takes in place of sinograms.
    takes_slices = False

    # Whether it has the stages `measure`, `fit` and `subtract`, as `AutoDeringer` does.
    fits_detector = False

    def __new__(cls, *arguments: Any, **keywords: Any) -> Any:
        given = [name for name in keywords if name != "sinos_shape"]
        options.known_names(cls.__name__, given, cls.option_defaults())
        return super().__new__(cls)

    def __init__(self, sinos_shape: tuple[int, ...]) -> None:
        self.sinos_shape = _checked_shape(sinos_shape)
        self.n_z, self.n_angles, self.n_x = self.sinos_shape
        self.backend = CpuBackend()

    @classmethod
    @cache
    def option_defaults(cls) -> dict[str, Any]:
        """Return every option of the class, with its default. Do not change the result."""
        parameters = list(inspect.signature(cls.__init__).parameters.values())[2:]
        return {parameter.name: parameter.default for parameter in parameters}

    def remove_rings(self, sinos: Array, output: Array = None, *, out: Array = None) -> Array:
        """Correct a stack ``(n_z, n_angles, n_x)`` or one sinogram ``(n_angles, n_x)``."""
        return self._remove(sinos, output, out, "sinograms")

    def remove_rings_sinogram(self, sino: Array, output: Any = None, *, out: Any = None) -> Array:
        """Correct one sinogram ``(n_angles, n_x)``."""
        return self._remove(sino, output, out, "sinograms")

    remove_rings_sinograms = remove_rings  # nabu's name for it

    def remove_rings_radios(
        self, radios: Array, output: Array = None, *, out: Array = None
    ) -> Array:
        """Correct a stack of projections ``(n_angles, n_z, n_x)``."""
        return self._remove(radios, output, out, "projections")

    def apply(self, data: Array, output: Array = None, layout: str = "sinograms") -> Outcome:
        """Correct `data` as `remove_rings` does, but return an `Outcome` and give no warning."""
        layout = options.one_of("layout", layout, LAYOUTS)
        self.require_self_check()
        with self.backend.activate(data, output):
            source = self.backend.view(data, "the input")
            target = source if output is None else self.backend.view(output, "the output")
            if target.shape != source.shape:
                raise InputError(f"the output has shape {target.shape}, the input {source.shape}")
            if not self.backend.is_writable(data if output is None else output):
                hint = "input is read-only: pass a writable array as output="
                raise InputError(f"the {hint if output is None else 'output is read-only'}")
            source, target = self.as_sinograms(source, layout), self.as_sinograms(target, layout)
            if len(source) == 0:
                return Outcome()
            return self._process(source.copy() if overlap(source, target) else source, target)

    def require_self_check(self) -> None:
        """Raise `BackendError` if this is a CUDA class that fails its self-check on its device."""
        self.backend.require_self_check(self)

    def rows_needed(self, start: int, stop: int, n_z: int) -> tuple[int, int]:
        """Return the rows to pass in so that ``start:stop`` come out as from all `n_z` at once."""
        return start, stop

    @property
    def margin(self) -> int:
        """The most rows that `rows_needed` adds on one side. It is 0 if rows are independent."""
        # Not a cached_property: before Python 3.12 its lock can hang a forked child.
        if "_margin" not in vars(self):
            rows = range(_MARGIN_PERIOD, 2 * _MARGIN_PERIOD)
            needed = ((z, *self.rows_needed(z, z + 1, 3 * _MARGIN_PERIOD)) for z in rows)
            self._margin = max(max(z - first, last - z - 1) for z, first, last in needed)
        return self._margin

    def check_detector(self, n_z: int) -> None:
        """Raise `OptionError` if an option, such as a mask, does not fit a scan of `n_z` rows."""

    def for_rows(self, start: int, stop: int) -> "Deringer":
        """Return a deringer for these rows of the detector alone, with any masks cut to them."""
        return self

    def option_files(self) -> dict[str, Path]:
        """Return the absolute path of each option that was given as a file."""
        return {}

    def findings(self, maps: dict[str, np.ndarray]) -> list[str]:
        """Return a sentence for each thing in a whole scan's `maps` that a user should check."""
        return []

    def warnings(self) -> list[str]:
        """Return a sentence for each option that is valid but probably wrong for this shape."""
        return []

    def scratch_bytes(self, n_z: int) -> int:
        """Return an upper bound on the working memory for `n_z` sinograms, besides the data.

        It is host memory for a CPU class and device memory for a CUDA class. The default allows
        for four temporary sinograms.
        """
        return 4 * 4 * self.n_angles * self.n_x

    def _process(self, source: Array, target: Array) -> Outcome:
        """Correct a checked stack of any type. A method that looks across rows overrides this."""
        return Outcome(self.backend.run(self._correct, source, target))

    def _correct(self, source: Array, target: Array) -> Array:
        """Correct a float32 stack with x contiguous into another, which may be the same array.

        Returns a flag for each sinogram, set if it held a non-finite value and was left unwritten.
        A method detects those in its own first pass, so that finite data needs no extra pass.
        """
        raise NotImplementedError

    def _remove(self, data: Array, output: Array, out: Array, layout: str) -> Array:
        if output is not None and out is not None:
            raise OptionError("give output or out, not both")
        output = out if output is None else output
        self.apply(data, output, layout).warn(stacklevel=3)
        return data if output is None else output

    def as_sinograms(self, array: Array, layout: str) -> Array:
        """Check an array against the plan, and return it as a view ``(n_z, n_angles, n_x)``."""
        if array.dtype.kind not in "fiu":
            raise InputError(f"the data must be integer or floating point, not {array.dtype}")
        found = stack_shape(array.shape, layout)
        if found[1:] != self.sinos_shape[1:]:
            raise InputError(
                f"this deringer is for {self.n_angles} angles and {self.n_x} columns, but an array"
                f" of shape {array.shape} in the {layout!r} layout has {found[1]} and {found[2]}"
            )
        if array.ndim == 2:
            return array[None]
        return array.swapaxes(0, 1) if layout == "projections" else array


def _checked_shape(shape: Any) -> tuple[int, int, int]:
    is_sequence = isinstance(shape, tuple | list | np.ndarray) and np.ndim(shape) == 1
    if not is_sequence or len(shape) not in (2, 3):
        options.refuse("sinos_shape", "(n_angles, n_x) or (n_z, n_angles, n_x)", shape)
    n_z, n_angles, n_x = stack_shape(tuple(shape), "sinograms")
    n_z = options.whole("the number of sinograms", n_z, 0, 2**31 - 1)
    n_angles = options.whole("the number of angles", n_angles, 1, MAX_ANGLES)
    n_x = options.whole("the number of columns", n_x, 1, MAX_COLUMNS)
    if n_angles * n_x > MAX_SINOGRAM_PIXELS:
        raise InputError(f"{n_angles} x {n_x} is past the limit of {MAX_SINOGRAM_PIXELS} pixels")
    return n_z, n_angles, n_x
