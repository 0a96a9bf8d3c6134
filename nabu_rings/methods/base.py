"""The base class of every deringer: the public calls, their checks and the layouts."""

import inspect
import warnings
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ..errors import InputError, NonFiniteWarning
from . import options
from .backend import Array, CpuBackend

LAYOUTS = ("sinograms", "projections")

# Far above any detector or scan. They keep every index within one sinogram below 2**31.
MAX_ANGLES = 2**20
MAX_COLUMNS = 2**17
MAX_SINOGRAM_PIXELS = 2**30


@dataclass
class Outcome:
    """What one call did.

    Attributes
    ----------
    n_filled
        How many NaN or infinite values were filled before filtering.
    maps
        What the method found, by name: host arrays whose first axis is the detector row.
    """

    n_filled: int = 0
    maps: dict[str, np.ndarray] = field(default_factory=dict)

    def warn(self, stacklevel: int) -> None:
        if self.n_filled:
            message = f"{self.n_filled} NaN or infinite values were filled from their neighbours"
            warnings.warn(message, NonFiniteWarning, stacklevel=stacklevel + 1)


class Deringer:
    """A method planned for one sinogram shape, to be called many times.

    Every call works in place unless given `output`, accepts any number of sinograms, any real
    type and any strides, and returns the array written. The arithmetic is float32.

    Parameters
    ----------
    sinos_shape
        ``(n_angles, n_x)`` or ``(n_z, n_angles, n_x)``.
    """

    def __new__(cls, *arguments: Any, **keywords: Any) -> Any:
        given = [name for name in keywords if name != "sinos_shape"]
        options.known_names(cls.__name__, given, cls.option_defaults())
        return super().__new__(cls)

    def __init__(self, sinos_shape: tuple[int, ...]) -> None:
        self.sinos_shape = _checked_shape(sinos_shape)
        self.n_z, self.n_angles, self.n_x = self.sinos_shape
        self.backend = CpuBackend()

    @classmethod
    def option_defaults(cls) -> dict[str, Any]:
        """Every option of the class, with its default."""
        parameters = list(inspect.signature(cls.__init__).parameters.values())[2:]
        return {parameter.name: parameter.default for parameter in parameters}

    def remove_rings(self, sinos: Array, output: Array | None = None) -> Array:
        """Correct a stack ``(n_z, n_angles, n_x)`` or one sinogram ``(n_angles, n_x)``."""
        return self._remove(sinos, output, "sinograms")

    def remove_rings_sinogram(self, sino: Array, output: Array | None = None) -> Array:
        """Correct one sinogram ``(n_angles, n_x)``."""
        return self._remove(sino, output, "sinograms")

    def remove_rings_sinograms(self, sinos: Array, output: Array | None = None) -> Array:
        """Correct a stack of sinograms ``(n_z, n_angles, n_x)``."""
        return self._remove(sinos, output, "sinograms")

    def remove_rings_radios(self, radios: Array, output: Array | None = None) -> Array:
        """Correct a stack of projections ``(n_angles, n_z, n_x)``."""
        return self._remove(radios, output, "projections")

    def apply(self, data: Array, output: Array | None = None, layout: str = "sinograms") -> Outcome:
        """As the calls above, but it returns what was done and does not warn."""
        layout = options.one_of("layout", layout, LAYOUTS)
        with self.backend.activate(data):
            source = self.backend.view(data, "the input")
            target = source if output is None else self.backend.view(output, "the output")
            if target.shape != source.shape:
                raise InputError(f"the output has shape {target.shape}, the input {source.shape}")
            if not self.backend.is_writable(data if output is None else output):
                raise InputError(
                    "the input is read-only: pass a writable array as output="
                    if output is None
                    else "the output is read-only"
                )
            source, target = self._as_stack(source, layout), self._as_stack(target, layout)
            if len(source) == 0:
                return Outcome()
            if self.backend.overlap(source, target):
                source = source.copy()
            return self._process(source, target)

    def rows_needed(self, start: int, stop: int, n_z: int) -> tuple[int, int]:
        """The rows to pass in so that rows ``start:stop`` come out as from all `n_z` at once."""
        return start, stop

    def scratch_bytes(self, n_z: int) -> int:
        """An upper bound on the working memory for `n_z` float32 sinograms, beside the data.

        It is host memory for a CPU class and device memory for a CUDA class.
        """
        raise NotImplementedError

    def _process(self, source: Array, target: Array) -> Outcome:
        """Correct a checked stack of any type. A method that looks across rows overrides this."""
        return Outcome(self.backend.run(self._correct, source, target))

    def _correct(self, source: Array, target: Array) -> Array:
        """The method itself, on float32 stacks with x contiguous; the two may be the same.

        Returns a flag for each sinogram, set if it held a non-finite value and was left unwritten.
        A method notices those in its own first pass, which spares finite data a pass.
        """
        raise NotImplementedError

    def _remove(self, data: Array, output: Array | None, layout: str) -> Array:
        self.apply(data, output, layout).warn(stacklevel=3)
        return data if output is None else output

    def _as_stack(self, array: Array, layout: str) -> Array:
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


def stack_shape(shape: tuple[int, ...], layout: str) -> tuple[int, int, int]:
    """``(n_z, n_angles, n_x)`` of an array of this shape and layout."""
    if len(shape) == 2:
        return 1, shape[0], shape[1]
    if len(shape) != 3:
        raise InputError(f"the data must have 2 or 3 dimensions, not shape {tuple(shape)}")
    first, second, n_x = shape
    return (second, first, n_x) if layout == "projections" else (first, second, n_x)


def _checked_shape(shape: Any) -> tuple[int, int, int]:
    is_sequence = isinstance(shape, tuple | list | np.ndarray) and np.ndim(shape) == 1
    if not is_sequence or len(shape) not in (2, 3):
        options.refuse("sinos_shape", "(n_angles, n_x) or (n_z, n_angles, n_x)", shape)
    n_z, n_angles, n_x = stack_shape(tuple(shape), "sinograms")
    n_z = options.whole("the number of sinograms", n_z, 0, 2**31 - 1)
    n_angles = options.whole("the number of angles", n_angles, 1, MAX_ANGLES)
    n_x = options.whole("the number of columns", n_x, 1, MAX_COLUMNS)
    if n_angles * n_x > MAX_SINOGRAM_PIXELS:
        raise InputError(
            f"a sinogram of {n_angles} x {n_x} is past the limit of {MAX_SINOGRAM_PIXELS} pixels"
        )
    return n_z, n_angles, n_x
