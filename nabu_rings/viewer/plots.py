"""Bokeh plots of large images. The browser gets what is in view, at the screen's resolution."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
from bokeh import events, models, palettes, plotting
from bokeh.core.property.descriptors import UnsetValueError

from ..pictures.detector_map import MARKS, colour_limit, marked, strongest
from ..pictures.drawing import resized
from ..pictures.greys import GreyScale
from .pictures import Picture
from .pointing import Box

CLICK_SLACK = 4  # screen pixels
N_GREYS = 1024
UNKNOWN, OUTLINE = "#e8ebef", "#f5a000"  # the colours of NaN and of the selection


class Plots:
    """The versions of a `picture` side by side, with one zoom, and with `lines` on top.

    ``on_point(version, box)`` is called after a click or a drag in one of them.
    """

    shrink = staticmethod(resized)

    def __init__(self, names: list[str], on_point: Callable[[int, Box], None]) -> None:
        self.picture = Picture([np.full((1, 1), np.nan, np.float32)] * len(names))
        self.x, self.y = models.Range1d(0, 1), models.Range1d(1, 0)
        self.lines = models.ColumnDataSource({"xs": [], "ys": []})
        self.colours = [models.LinearColorMapper(["#000"], nan_color=UNKNOWN) for _ in names]
        calls = [partial(on_point, version) for version in range(len(names))]
        self.figures = list(map(self._figure, names, self.colours, calls))
        self._drawn: Any = None

    def _figure(self, name: str, colours: Any, on_point: Callable[[Box], None]) -> Any:
        def on_tap(event: Any) -> None:
            slack = CLICK_SLACK * (self.x.end - self.x.start) / self.screen[1]
            on_point(Box(event.x, event.x, event.y, event.y, slack))

        def on_box(event: Any) -> None:
            if event.final and (box := event.geometry)["type"] == "rect":
                on_point(Box(*sorted([box["x0"], box["x1"]]), *sorted([box["y0"], box["y1"]])))

        figure = plotting.figure(name=name, title=name, x_range=self.x, y_range=self.y, tools="pan")
        figure.update(sizing_mode="stretch_both", background_fill_color=UNKNOWN, min_border_left=44)
        figure.grid.visible, figure.toolbar.logo = False, None
        figure.axis.ticker = models.BasicTicker(min_interval=1)
        image = figure.image(image=[], x=[], y=[], dw=[], dh=[], color_mapper=colours)
        figure.multi_line(source=self.lines, color=OUTLINE)
        figure.toolbar.active_scroll = zoom = models.WheelZoomTool(zoom_on_axis=False)
        tips = [("x, y", "$x{0}, $y{0}"), ("value", "@image")]
        box = models.BoxSelectTool(renderers=[figure.scatter([], [])], persistent=False)
        figure.add_tools(zoom, box, models.HoverTool(tooltips=tips, renderers=[image]))
        figure.on_event(events.Tap, on_tap)
        figure.on_event(events.SelectionGeometry, on_box)
        return figure

    @property
    def screen(self) -> tuple[int, int]:
        """The height and the width of a frame in screen pixels, once the browser has said."""
        with suppress(UnsetValueError):
            return max(self.figures[0].inner_height, 1), max(self.figures[0].inner_width, 1)
        return 400, 400

    def show_whole(self, has_square_pixels: bool) -> None:
        shape, step = np.array(self.picture.versions[0].shape), np.array(self.picture.step)
        middle, half = self.picture.origin + (shape - 1) * step / 2, shape * step / 2
        if has_square_pixels:
            half = max(half / self.screen) * np.array(self.screen)
        (top, left), (bottom, right) = middle - half, middle + half
        self.x.update(start=left, end=right)
        self.y.update(start=bottom, end=top)

    def in_view(self) -> tuple[slice, ...]:
        """Return the rows and the columns of the picture that are in view."""
        ends = np.array([[self.y.end, self.x.start], [self.y.start, self.x.end]])
        first, last = np.maximum((ends - self.picture.origin) / self.picture.step + 0.5, 0)
        return tuple(map(slice, first.astype(int), np.ceil(last).astype(int)))

    def draw(self) -> None:
        """Send the part of the picture that is in view, unless the browser has it."""
        if (wanted := (self.picture, self.in_view(), self.screen)) == self._drawn:
            return
        self._drawn = picture, (rows, columns), screen = wanted
        y, x = picture.origin + (np.array([rows.start, columns.start]) - 0.5) * picture.step
        for figure, image in zip(self.figures, picture.versions, strict=True):
            if (part := image[rows, columns]).size:
                sent = np.ascontiguousarray(self.shrink(part, *np.minimum(part.shape, screen)), "f")
                height, width = np.multiply(part.shape, picture.step)
                data = {"image": [sent], "x": [x], "y": [y], "dw": [width], "dh": [height]}
                figure.renderers[0].data_source.data = data

    def draw_lines(self, lines: list[np.ndarray]) -> None:
        self.lines.data = {"xs": [line[0] for line in lines], "ys": [line[1] for line in lines]}

    def set_greys(self, versions: slice, scale: GreyScale) -> None:
        low, high = scale.values[[0, -1]]
        levels = scale.as_bytes(np.linspace(low, high, N_GREYS))
        greys = ["#" + 3 * f"{level:02x}" for level in levels]
        for colours in self.colours[versions]:
            colours.update(low=low, high=high, palette=greys)


class DetectorPlot(Plots):
    """What was removed from each detector pixel, with the pixels that are filled or marked."""

    shrink = staticmethod(strongest)

    def __init__(self, on_point: Callable[[int, Box], None]) -> None:
        super().__init__(["Detector"], on_point)
        self.figure = self.figures[0]
        self.figure.add_layout(models.Legend(orientation="horizontal", padding=0), "below")
        self.colours[0].palette = palettes.interp_palette(palettes.RdBu11, 255)
        scatter = partial(self.figure.scatter, [], [], size=7, fill_color=None)
        self.marks = {
            name: scatter(marker=marker, color=colour, legend_label=meaning).data_source
            for name, (meaning, colour, marker) in MARKS.items()
        }

    def show(self, removed: np.ndarray, maps: dict[str, np.ndarray]) -> None:
        self.picture, limit = Picture([removed]), colour_limit(removed)
        self.colours[0].update(low=-limit, high=limit)
        self.figure.title.text = f"Detector: removed, -{limit:.1%} (blue) to +{limit:.1%} (red)"
        for name, source in self.marks.items():
            source.data = dict(zip("yx", marked(maps, name).T, strict=True))
