"""`RingsStage`: a method as one step of another program's pipeline, called on each chunk."""

import threading
from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any

import numpy as np

from .. import validation
from ..errors import InputError
from ..methods.backend import Array
from ..methods.base import Deringer
from ..validation import LAYOUTS, stack_shape
from . import table
from .backends import BACKENDS, backend_of
from .nabu import config as nabu_config
from .plans import place_for, warn_if_wrong_kind, with_device

MAX_PLANS = 8


class RingsStage:
    """Ring removal as a step of a pipeline. Make it once, and call it on every chunk of rows.

    It plans on the first chunk and keeps the plan, whatever the number of rows in later ones. It
    pickles without its plans, so it can be made on one machine and used on others.

    Parameters
    ----------
    method, layout, **options
        As for `remove_rings`. With ``defects_from=``, `auto` applies a `DetectorModel`.
        Give `data_kind` if you know it, and with counts `air_level`: what is left out is judged
        from each chunk. A method of None makes a stage that changes nothing.
    backend
        ``"cpu"``, ``"cuda"``, or ``"auto"``, as for `remove_rings`. A device array is corrected
        on the device that holds it.

    Examples
    --------
    >>> radios = np.random.default_rng(0).normal(1, 0.01, (180, 10, 256)).astype("f")
    >>> radios[..., 100] += 0.1
    >>> stage = RingsStage("vo", layout="projections", sm_size=11)
    >>> for start in range(0, 10, 4):
    ...     _ = stage(radios[:, start : start + 4])
    >>> bool(abs(radios.mean(axis=0) - 1).max() < 0.01)
    True
    """

    def __init__(
        self,
        method: str | table.Method | None = table.DEFAULT_METHOD,
        layout: str = "sinograms",
        backend: str = "auto",
        **options: Any,
    ) -> None:
        self.entry = table.Method(_Unchanged) if method is None else table.find_method(method)
        self.method = self.entry.name or None
        self.layout = validation.one_of("layout", layout, LAYOUTS)
        self.backend = validation.one_of("backend", backend, BACKENDS)
        self.options = options if self.method else {}
        self._plans = lru_cache(MAX_PLANS)(self._make)
        self._lock = threading.Lock()
        self._is_kind_checked = False
        # A small plan checks the options now, and tells which rows the method needs.
        n_angles = np.size(angles) if (angles := options.get("angles")) is not None else 16
        self._sample = self._make(max(n_angles, 1), 16, "cpu", None)

    @classmethod
    def from_nabu(
        cls,
        sino_rings_correction: str | None,
        sino_rings_options: str | None = "",
        layout: str = "sinograms",
        backend: str = "auto",
        **options: Any,
    ) -> "RingsStage":
        """Make a stage from the two strings of a nabu configuration, with nabu's defaults.

        `options` override those in the string.

        Examples
        --------
        >>> RingsStage.from_nabu("munch", "sigma=1.5; levels=4")
        RingsStage('munch', layout='sinograms', backend='auto', padding=True, levels=4, sigma=1.5)
        """
        method = nabu_config.read_method(sino_rings_correction)
        if method is None:
            return cls(None, layout, backend)
        given = nabu_config.read_options(method, sino_rings_options)
        table.full_options(method, table.cpu_options(method, given))  # checks the names
        return cls(method, layout, backend, **(given | options))

    def __call__(
        self, chunk: Array, out: Array | None = None, first_row: int | None = None
    ) -> Array:
        """Correct `chunk` in place, or into `out`, and return the array written.

        A chunk holds every angle and column of some consecutive rows, on the host or a device.
        `first_row` is its place on the detector. It is needed for a model, or a mask of pixels.
        """
        if self.method is None and hasattr(chunk, "shape"):
            return chunk if out is None else _copied(chunk, out)
        deringer = self.plan_for(chunk, out)
        if first_row is not None:
            start = validation.whole("first_row", first_row, 0, 2**31 - 1)
            deringer = deringer.for_rows(start, start + stack_shape(chunk.shape, self.layout)[0])
        if not self._is_kind_checked:
            self._is_kind_checked = True
            warn_if_wrong_kind(self.entry, self.options, deringer, chunk, self.layout)
        # One chunk fills a GPU, and its FFT plans are not for two threads at once.
        with self._lock if deringer.backend.name == "cuda" else nullcontext():
            deringer.apply(chunk, out, self.layout).warn(stacklevel=2)
        return chunk if out is None else out

    @property
    def margin(self) -> int:
        """The most rows that `rows_needed` adds on one side. 0 if rows are independent."""
        return self._sample.margin

    def rows_needed(self, start: int, stop: int, n_z: int) -> tuple[int, int]:
        """Return the rows to pass in so that ``start:stop`` come out as from all `n_z` at once."""
        if not 0 <= start < stop <= n_z:
            raise InputError(f"rows {start}:{stop} are not within the {n_z} rows of the scan")
        return self._sample.rows_needed(start, stop, n_z)

    def chunks(self, n_z: int, n_rows: int) -> Iterator[tuple[slice, slice]]:
        """Cut `n_z` rows into chunks of `n_rows`.

        Yields the rows of the scan to read, margins included, and the rows of that chunk to keep.
        """
        for start in range(0, n_z, validation.whole("n_rows", n_rows, 1, 2**31 - 1)):
            stop = min(start + n_rows, n_z)
            first, last = self.rows_needed(start, stop, n_z)
            yield slice(first, last), slice(start - first, stop - first)

    def scratch_bytes(self, chunk_shape: tuple[int, ...]) -> int:
        """Return an upper bound on the working memory for a float32 chunk, besides the chunk.

        It is device memory if the stage runs on CUDA, for a chunk that is already there.
        """
        return self.plan(chunk_shape).scratch_bytes(stack_shape(chunk_shape, self.layout)[0])

    def plan(self, chunk_shape: tuple[int, ...]) -> Deringer:
        """Return a deringer for chunks of this shape, on the current GPU if one can be used."""
        entry, backend = replace(self.entry, memory_bound=False), self.backend
        place = place_for(entry, backend if self.method else "cpu", self.options)
        return self._plans(*stack_shape(chunk_shape, self.layout)[1:], *place)

    def plan_for(self, chunk: Array, out: Array | None = None) -> Deringer:
        """Return the deringer that a call with these arrays uses."""
        if not hasattr(chunk, "shape"):
            raise InputError(f"the chunk must be an array, not {type(chunk).__name__}")
        size = stack_shape(chunk.shape, self.layout)[1:]
        backend = self.backend if self.method else "cpu"
        return self._plans(*size, *place_for(self.entry, backend, self.options, chunk, out))

    def _make(self, n_angles: int, n_x: int, backend: str, device: int | None) -> Deringer:
        options = table.options_for(self.entry, with_device(self.options, device), "auto", backend)
        return table.make_deringer(self.entry, (1, n_angles, n_x), options, backend)

    def __reduce__(self) -> tuple[Any, ...]:
        # The process that unpickles it may not have called `register_method`.
        method = self.method if self.method in (None, *table.BUILT_IN_NAMES) else self.entry
        return partial(type(self), **self.options), (method, self.layout, self.backend)

    def __repr__(self) -> str:
        settings = {"layout": self.layout, "backend": self.backend} | self.options
        listed = ", ".join(f"{name}={value!r}" for name, value in settings.items())
        return f"{type(self).__name__}({self.method!r}, {listed})"


class _Unchanged(Deringer):
    """The plan of a stage with no method, so that a pipeline needs no special case for that."""

    def scratch_bytes(self, n_z: int) -> int:
        return 0


def _copied(chunk: Array, out: Array) -> Array:
    with (backend := backend_of(chunk, out)).activate(chunk, out):
        backend.store(backend.load(backend.view(chunk, "the input")), backend.view(out, "out"))
    return out
