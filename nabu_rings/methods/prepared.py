"""Wrap a method in the steps that files get too: the logarithm, and sorting by angle."""

import copy
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from ..preprocessing import attenuation
from ..preprocessing.angles import checked_angles, filtering_order
from ..preprocessing.data_kind import DATA_KINDS, guess_data_kind, sample_indices, sample_of
from . import options
from .backend import Array, CpuBackend
from .base import Deringer, Outcome

# Plans the method for a shape of sinograms.
Plan: TypeAlias = Callable[[tuple[int, ...]], Deringer]
LEFT_TO_THE_METHOD = "rows_needed require_self_check check_detector option_files findings warnings"


class PreparedDeringer(Deringer):
    """Give a method the kind of values that it works on, with the frames in angle order.

    The result is in the units and the order of the input. Use `prepared` to make one.
    """

    def __init__(self, method: Deringer, plan: Plan, domain: str, *of_data: Any) -> None:
        super().__init__(method.sinos_shape)
        self.method, self.backend, self.plan, self.domain = method, method.backend, plan, domain
        self.data_kind, self.air_level, self.order = of_data
        for name in LEFT_TO_THE_METHOD.split():
            setattr(self, name, getattr(method, name))

    def for_rows(self, start: int, stop: int) -> Deringer:
        part = copy.copy(self)
        part.method = self.method.for_rows(start, stop)
        part.plan = lambda shape: self.plan(shape).for_rows(start, stop)
        return part

    def scratch_bytes(self, n_z: int) -> int:
        sinogram = 4 * self.n_angles * self.n_x
        n_rows = n_z if self.margin else self.backend.batch_size(n_z, sinogram)
        return self.method.scratch_bytes(n_z) + (3 + (self.order is not None)) * n_rows * sinogram

    def _process(self, source: Array, target: Array) -> Outcome:
        backend, method, order = self.backend, self.method, self.order
        units = units_of(backend, source, self.data_kind, self.air_level)
        if (is_blank := units.blank_frames(backend, source)).any():
            order = np.arange(self.n_angles) if order is None else order
            order = order[~is_blank[order]]
            method = self.plan((self.n_z, len(order), self.n_x))
        outcomes = []

        def correct(work: Array) -> None:
            outcomes.append(self._correct_in_place(work, method, order, units))

        if self.margin:  # every row needs its neighbours as they were
            correct(work := backend.load(source))
            backend.store(work, target)
        else:
            backend.map_batches(correct, source, target)
        maps = {name: np.concatenate([o.maps[name] for o in outcomes]) for name in outcomes[0].maps}
        return Outcome(sum(outcome.n_filled for outcome in outcomes), maps)

    def _correct_in_place(
        self, work: Array, method: Deringer, order: np.ndarray | None, units: "Units"
    ) -> Outcome:
        backend, xp = self.backend, self.backend.xp
        wants_intensity = units.kind is not None and self.domain == "transmission"
        order = None if order is None else xp.asarray(order)
        ordered = work if order is None else xp.take(work, order, axis=1)
        given = ordered.copy() if units.is_intensity and not ordered.min() > 0 else None
        if units.is_intensity:
            backend.take_log(ordered, units.level)
        n_filled = backend.fill(ordered)
        if wants_intensity:
            backend.take_exp(ordered, 1.0)
        outcome = method.apply(ordered)
        if wants_intensity:
            backend.take_log(ordered, 1.0)
            n_filled += backend.fill(ordered)
        if units.is_intensity:
            backend.take_exp(ordered, units.level)
        if given is not None:
            n_filled -= units.restore(backend, given, ordered)
        if order is not None:
            work[:, order] = ordered
        return Outcome(n_filled + outcome.n_filled, outcome.maps)


class Units(NamedTuple):
    """The kind of a stack, its level of air, and the value up to which noise can give a zero."""

    kind: str | None
    level: float = 1.0
    faint: float = 0.0

    @property
    def is_intensity(self) -> bool:
        return self.kind is not None and attenuation.needs_log(self.kind)

    def blank_frames(self, backend: CpuBackend, sinos: Array) -> np.ndarray:
        """Flag the frames of a stack that hold no image."""
        rows = sample_indices(*sinos.shape[:2])[0]
        return attenuation.blank_frames(
            (backend.to_host(sinos[z]) for z in rows), self.is_intensity
        )

    def restore(self, backend: CpuBackend, given: Array, corrected: Array) -> int:
        """Put the measured zeros of the intensities `given` back into `corrected`. Count them."""
        n_kept = 0
        for before, after in zip(given, corrected, strict=True):
            before = backend.xp.asarray(before)
            is_zero = before <= 0
            is_kept = is_zero & ((after <= self.faint) | is_zero.all(axis=1, keepdims=True))
            after[...] = backend.xp.where(is_kept, before, after)
            n_kept += int(is_kept.sum())
        return n_kept


def units_of(backend: CpuBackend, sinos: Array, kind: str | None, level: float | None) -> Units:
    """Judge the units of a stack from a sample. The `kind` and `level` that are given hold."""
    if kind in (None, "attenuation"):
        return Units(kind)
    values = backend.to_host(sample_of(sinos))
    kind = guess_data_kind(values).kind if kind == "auto" else str(kind)
    level = (level if kind == "counts" else None) or attenuation.air_level(kind, values)
    return Units(kind, level, attenuation.faint_level(values))


def prepared(
    plan: Plan,
    sinos_shape: tuple[int, ...],
    domain: str,
    data_kind: Any = None,
    air_level: Any = None,
    angles: Any = None,
) -> Deringer:
    """Plan a method that works on `domain`. Wrap it if the data needs converting or sorting."""
    method = plan(sinos_shape)
    if data_kind is not None:
        data_kind = options.one_of("data_kind", data_kind, ("auto", *DATA_KINDS))
    if air_level is not None:
        air_level = options.positive("air_level", air_level)
    degrees = checked_angles(angles, method.n_angles)
    found = None if degrees is None else filtering_order(degrees)
    order = found[0] if found and np.any(np.diff(found[0]) != 1) else None
    is_ready = data_kind is None or (data_kind == "attenuation" and domain != "transmission")
    if is_ready and order is None:
        return method
    return PreparedDeringer(method, plan, domain, data_kind, air_level, order)
