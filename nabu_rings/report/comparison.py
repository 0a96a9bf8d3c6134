"""What `compare` returns."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from .figure import draw
from .geometry import Geometry
from .scores import Scores
from .views import Row
from .words import duration, printable


@dataclass(frozen=True, eq=False)
class Result:
    """One row after one method. `seconds` is for one row on one core, or on the GPU."""

    method: str
    options: dict[str, Any]
    sinogram: np.ndarray = field(repr=False)
    seconds: float
    scores: Scores | None
    command: str | None

    @property
    def summary(self) -> list[str]:
        left = [] if self.scores is None else [self.scores.describe(1)]
        return [
            *(f"{name}={value}" for name, value in self.options.items()),
            f"{duration(self.seconds)} a row",
            *left,
        ]


@dataclass(frozen=True, eq=False, repr=False)
class Comparison:
    """What `compare` found. It prints as a short table, and shows its figure in a notebook.

    Sinograms are attenuation ``(n_angles, n_x)``, in angle order. A volume has slices there.

    Attributes
    ----------
    row, uncorrected
        The detector row, and its sinogram before any method.
    results
        One for each method and set of options. Each has `method`, the `options` that were given,
        the corrected `sinogram`, the `seconds` that one takes, the `scores` of the stripes and the
        wide rings before and after, and the `command` that corrects the whole file in this way.
    geometry
        It has the `angles` in degrees, and the column of the rotation `axis`.
    notes, warnings
        What was assumed, and what looks wrong, as sentences.
    """

    title: str
    shown: Row
    results: list[Result]
    backend: str
    notes: list[str]
    warnings: list[str]
    facts: list[str]

    @property
    def row(self) -> int:
        return self.shown.index

    @property
    def uncorrected(self) -> np.ndarray:
        return self.shown.versions[0]

    @property
    def geometry(self) -> Geometry | None:
        return self.shown.geometry

    def __repr__(self) -> str:
        lines = [f"{result.method:<18}{', '.join(result.summary)}" for result in self.results]
        return "\n  ".join(map(printable, [self.title, *lines]))

    def _repr_png_(self) -> bytes:
        return self.figure("png")

    def figure(self, format: str) -> bytes:
        """Draw the figure, and return it as a ``"png"``, ``"pdf"`` or ``"svg"`` file."""
        scores = self.results[0].scores
        headings = [["uncorrected", *([scores.describe(0)] if scores else [])]]
        headings += [[f"{i}  {r.method}", *r.summary] for i, r in enumerate(self.results, 1)]
        commands = [result.command for result in self.results if result.command]
        sheet = draw(self.shown, self.title, self.facts, self.warnings, headings, commands)
        return sheet.as_bytes(format)
