"""The figure of `compare`: a column for each result, a row for each way of looking at it."""

import textwrap
from collections.abc import Sequence

import numpy as np

from ..errors import without_python_names
from ..pictures.drawing import ACCENT, ALERT, FAINT, Sheet
from .views import Row
from .words import printable

# In pixels.
PANEL, SINOGRAM_HEIGHT, GAP, MARGIN = 480, 300, 10, 24
LEFT, RIGHT = 70, 140  # for the rows' names and their grey scales
LINE = 36
LETTER = 15  # the width of one at TEXT, in the monospaced font
TITLE, TEXT = 30, 24
BOLD, MONO = "Sans-Bold", "SansMono"

ON_GREYS = "Each row of pictures has one grey scale, stretched at the commonest values"
HOW_TO_READ = (
    "What each method took\nfrom the slice.\n\nThe rings that you see in the\n"
    "uncorrected slice: good.\n\nThe sample's shapes, or\nother rings: harm."
)


def draw(
    row: Row,
    title: str,
    facts: Sequence[str],
    warnings: Sequence[str],
    headings: Sequence[Sequence[str]],
    commands: Sequence[str],
) -> Sheet:
    """Draw the versions of `row`, each under the lines of its heading."""
    panels = row.panels(PANEL, SINOGRAM_HEIGHT)
    lefts = [LEFT + i * (PANEL + GAP) for i in range(len(headings))]
    width = lefts[-1] + PANEL + RIGHT
    room = width - LEFT - MARGIN
    header = [(line, FAINT) for line in _wrapped([f"{'; '.join(facts)}. {ON_GREYS}."], room)]
    header += [(line, ALERT) for line in _wrapped([f"Warning: {w}" for w in warnings], room)]
    columns = [_wrapped(heading, PANEL + LETTER) for heading in headings]
    footer = _wrapped([f"{i:<3}{command}" for i, command in enumerate(commands, 1)], room)

    headings_top = MARGIN + 2 * LINE + LINE * len(header)
    top = headings_top + LINE // 2 + LINE * max(map(len, columns))
    commands_top = top + sum(len(panel.images[0]) + GAP for panel in panels.values()) + MARGIN
    sheet = Sheet(width, commands_top + LINE * (1 + len(footer)) + MARGIN)

    sheet.text(LEFT, MARGIN, printable(title), TITLE + 2, BOLD)
    for i, (line, colour) in enumerate(header):
        sheet.text(LEFT, MARGIN + (i + 1.5) * LINE, line, TEXT, colour=colour)
    for left, (name, *lines) in zip(lefts, columns, strict=True):
        sheet.text(left, headings_top, name, TITLE, BOLD)
        for i, line in enumerate(lines):
            sheet.text(left, headings_top + (i + 1.3) * LINE, line, TEXT)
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
            sheet.pen.rectangle([(LEFT + end, top + end) for end in ends], outline=ACCENT, width=2)
        if name == "removed":
            sheet.text(LEFT + 30, top + height / 2, HOW_TO_READ, TEXT + 2, "Sans", FAINT, "lm")
        top += height + GAP
    if footer:
        sheet.text(LEFT, commands_top, "To correct all of it", TEXT + 2, BOLD)
    for i, line in enumerate(footer):
        sheet.text(LEFT, commands_top + (i + 1.2) * LINE, line, TEXT, MONO)
    return sheet


def _wrapped(texts: Sequence[str], width: int) -> list[str]:
    wrapper = textwrap.TextWrapper(width // LETTER, "", " " * 6, break_on_hyphens=False)
    return [line for text in texts for line in wrapper.wrap(printable(without_python_names(text)))]
