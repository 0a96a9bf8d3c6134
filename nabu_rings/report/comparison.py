"""What `compare` returns, and its figure: a column for each result, a row for each panel."""

import textwrap
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ..errors import without_python_names
from ..pictures.drawing import ACCENT, ALERT, BOLD, FAINT, MONO, Sheet
from .scores import Scores
from .views import Row
from .words import duration, printable

# In pixels.
PANEL, SINOGRAM_HEIGHT, GAP, MARGIN = 480, 300, 10, 24
LEFT, RIGHT = 70, 140  # for the rows' names and their grey scales
TITLE, TEXT, LINE = 30, 24, 36
LETTER = 15  # the width of one at TEXT, in the monospaced font

ON_GREYS = "Each row of pictures has one grey scale, stretched at the commonest values"
HOW_TO_READ = (
    "What each method took\nfrom the slice.\n\nThe rings that you see in the\n"
    "uncorrected slice: good.\n\nThe sample's shapes, or\nother rings: harm."
)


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
        options = [f"{name}={value}" for name, value in self.options.items()]
        left = [self.scores.describe(1)] if self.scores else []
        return [*options, f"{duration(self.seconds)} a row", *left]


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

    row = property(lambda self: self.shown.index)
    uncorrected = property(lambda self: self.shown.versions[0])
    geometry = property(lambda self: self.shown.geometry)

    def __repr__(self) -> str:
        lines = [f"{result.method:<18}{', '.join(result.summary)}" for result in self.results]
        return "\n  ".join(map(printable, [self.title, *lines]))

    def _repr_png_(self) -> bytes:
        return self.figure("png")

    def figure(self, format: str) -> bytes:
        """Draw the figure, and return it as a ``"png"``, ``"pdf"`` or ``"svg"`` file."""
        row, numbered, scores = self.shown, [*enumerate(self.results, 1)], self.results[0].scores
        panels = row.panels(PANEL, SINOGRAM_HEIGHT)
        panels = {"sinogram": panels["sinogram"], **panels} if row.geometry else panels
        lefts = [LEFT + i * (PANEL + GAP) for i in range(len(row.versions))]
        room = lefts[-1] + PANEL + RIGHT - LEFT - MARGIN
        facts = _wrapped([f"{'; '.join(self.facts)}. {ON_GREYS}."], room)
        warnings = _wrapped([f"Warning: {warning}" for warning in self.warnings], room)
        headings = [["uncorrected", *([scores.describe(0)] if scores else [])]]
        headings += [[f"{i}  {result.method}", *result.summary] for i, result in numbered]
        headings = [_wrapped(heading, PANEL + LETTER) for heading in headings]
        commands = _wrapped([f"{i:<3}{r.command}" for i, r in numbered if r.command], room)
        n_lines = len(facts + warnings + commands) + max(map(len, headings)) + 5
        height = LINE * n_lines + sum(len(panel.images[0]) + GAP for panel in panels.values())
        sheet = Sheet(LEFT + room + MARGIN, height)

        def write(left: int, top: int, lines: Sequence[str], size: int, **looks: str) -> int:
            for i, line in enumerate(lines):
                sheet.text(left, top + i * LINE, line, size, **looks)
            return top + len(lines) * LINE + GAP * bool(lines)

        top = write(LEFT, MARGIN, [printable(self.title)], TITLE, font=BOLD)
        top = write(LEFT, top, facts, TEXT, fill=FAINT)
        top = write(LEFT, top, warnings, TEXT, fill=ALERT)
        top = max(
            write(left, write(left, top, [name], TITLE, font=BOLD), lines, TEXT)
            for left, (name, *lines) in zip(lefts, headings, strict=True)
        )
        for name, (caption, images, scale) in panels.items():
            height = len(images[0])
            sheet.text_upward(MARGIN, top + height / 2, caption, TITLE)
            for left, image in zip(lefts[-len(images) :], images, strict=True):
                sheet.image(left, top, scale.as_bytes(image))
            greys = np.linspace(255, 0, max(height - 32, 1)).astype(np.uint8)
            labels = [f"{value:.2g}" for value in scale.value_of(np.linspace(1, 0, 5))]
            sheet.bar(lefts[-1] + PANEL + GAP, top + 16, greys, labels, TEXT - 6)
            if name == "slice" and row.geometry:  # outline the centre that is enlarged below
                ends = PANEL / 2 * (1 + np.array([-1, 1]) * row.zoom_width / row.width)
                sheet.pen.rectangle([(LEFT + end, top + end) for end in ends], None, ACCENT, 2)
            if name == "removed":
                sheet.text(LEFT + 30, top + height / 2, HOW_TO_READ, TEXT, fill=FAINT, anchor="lm")
            top += height + GAP
        top = write(LEFT, top + GAP, ["To correct all of it"] * bool(commands), TEXT, font=BOLD)
        write(LEFT, top, commands, TEXT, font=MONO)
        return sheet.as_bytes(format)


def _wrapped(texts: Sequence[str], width: int) -> list[str]:
    wrapper = textwrap.TextWrapper(width // LETTER, "", " " * 6, break_on_hyphens=False)
    return [line for text in texts for line in wrapper.wrap(printable(without_python_names(text)))]
