"""Bokeh plots of large images. The browser gets what is in view, at the screen's resolution."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from bokeh import events, models, palettes, plotting
from bokeh.core.property.descriptors import UnsetValueError

from ..pictures.detector_map import strongest
from ..pictures.drawing import resized
from ..pictures.greys import GreyScale
from .marks import Selection
from .pictures import Picture
from .pointing import Box, frame

CLICK_SLACK = 4  # screen pixels
N_GREYS = 1024
UNKNOWN, OUTLINE = "#e8ebef", "#f5a000"  # the colours of NaN and of the selection


class ImagePlot:
    """One image, with lines on top. Plots that are made `beside` another share its zoom."""

    def __init__(
        self,
        name: str,
        colours: models.LinearColorMapper,
        on_point: Callable[[Box], None],
        beside: "ImagePlot | None" = None,
        shrink: Callable[[np.ndarray, int, int], np.ndarray] = resized,
    ) -> None:
        self.shrink, self.on_point = shrink, on_point
        self.picture = Picture([np.full((1, 1), np.nan, np.float32)])
        self.figure: Any = plotting.figure(
            name=name,
            title=name,
            x_range=beside.figure.x_range if beside else models.Range1d(0, 1),
            y_range=beside.figure.y_range if beside else models.Range1d(1, 0),
            tools="pan,wheel_zoom",
            active_scroll="wheel_zoom",
            sizing_mode="stretch_both",
            background_fill_color=UNKNOWN,
            min_border_left=44,
            min_border_right=8,
        )
        figure = self.figure
        figure.grid.visible, figure.toolbar.logo = False, None
        figure.axis.ticker = models.BasicTicker(min_interval=1)
        figure.select_one(models.WheelZoomTool).zoom_on_axis = False
        self.pixels = models.ColumnDataSource({key: [] for key in ("image", "x", "y", "dw", "dh")})
        place = {key: key for key in self.pixels.data}
        image = figure.image(**place, source=self.pixels, color_mapper=colours)
        self.lines = figure.multi_line([], [], color=OUTLINE, line_width=1).data_source
        tips = [("x, y", "$x{0}, $y{0}"), ("value", "@image")]
        box = models.BoxSelectTool(renderers=[figure.scatter([], [])], persistent=False)
        figure.add_tools(box, models.HoverTool(tooltips=tips, renderers=[image]))
        figure.on_event(events.Tap, self._on_tap)
        figure.on_event(events.SelectionGeometry, self._on_box)
        self._drawn: Any = None

    @property
    def screen(self) -> tuple[int, int]:
        """The height and the width of the frame in screen pixels, once the browser has said."""
        try:
            return max(self.figure.inner_height, 1), max(self.figure.inner_width, 1)
        except UnsetValueError:
            return 400, 400

    def show_whole(self, has_square_pixels: bool) -> None:
        shape, step = np.array(self.picture.versions[0].shape), np.array(self.picture.step)
        middle, half = self.picture.origin + (shape - 1) * step / 2, shape * step / 2
        if has_square_pixels:
            half = max(half / self.screen) * np.array(self.screen)
        (top, left), (bottom, right) = middle - half, middle + half
        self.figure.x_range.update(start=left, end=right)
        self.figure.y_range.update(start=bottom, end=top)

    def in_view(self) -> tuple[slice, slice]:
        x, y, picture = self.figure.x_range, self.figure.y_range, self.picture
        ends = np.array([[y.end, x.start], [y.start, x.end]])
        first, last = (ends - picture.origin) / picture.step + 0.5
        rows, columns = (
            slice(max(math.floor(a), 0), max(math.ceil(b), 0))
            for a, b in zip(first, last, strict=True)
        )
        return rows, columns

    def draw(self) -> None:
        """Send the part of the picture that is in view, unless the browser has it."""
        wanted = self.picture, self.in_view(), self.screen
        if wanted == self._drawn:
            return
        self._drawn = picture, (rows, columns), screen = wanted
        part = picture.versions[0][rows, columns]
        if not part.size:
            self.pixels.data = {key: [] for key in self.pixels.data}
            return
        (dy, dx), (y, x) = picture.step, picture.origin
        self.pixels.data = {
            "image": [
                np.ascontiguousarray(self.shrink(part, *np.minimum(part.shape, screen)), "f")
            ],
            "x": [x + (columns.start - 0.5) * dx],
            "y": [y + (rows.start - 0.5) * dy],
            "dw": [part.shape[1] * dx],
            "dh": [part.shape[0] * dy],
        }

    def draw_lines(self, lines: list[np.ndarray]) -> None:
        self.lines.data = {"xs": [line[0] for line in lines], "ys": [line[1] for line in lines]}

    def _on_tap(self, event: Any) -> None:
        x_range = self.figure.x_range
        slack = CLICK_SLACK * (x_range.end - x_range.start) / self.screen[1]
        self.on_point(Box(event.x, event.x, event.y, event.y, slack))

    def _on_box(self, event: Any) -> None:
        if event.final and (box := event.geometry)["type"] == "rect":
            self.on_point(Box(*sorted([box["x0"], box["x1"]]), *sorted([box["y0"], box["y1"]])))


class MapPlot(ImagePlot):
    """What was removed from each detector pixel, with the pixels that are filled or marked."""

    MARKS = (
        ("repaired", "filled", "#00b33c", "circle"),
        ("dead_pixels", "dead", "#000000", "circle"),
        ("protect", "protected", "#7b2ff7", "square"),
        ("bad_pixels", "to mend", "#000000", "x"),
    )
    MAX_MARKS = 5000

    def __init__(self, on_point: Callable[[Box], None]) -> None:
        blue_to_red = palettes.interp_palette(palettes.RdBu11, 255)
        self.colours = models.LinearColorMapper(blue_to_red, nan_color=UNKNOWN)
        super().__init__("Detector", self.colours, on_point, shrink=strongest)
        self.marks = {
            name: self.figure.scatter(
                [], [], marker=marker, size=7, color=colour, fill_color=None, legend_label=label
            ).data_source
            for name, label, colour, marker in self.MARKS
        }
        legend = self.figure.legend[0]
        legend.update(orientation="horizontal", border_line_color=None, padding=0, margin=0)
        self.figure.add_layout(legend, "below")

    def show(self, removed: np.ndarray, maps: dict[str, np.ndarray]) -> None:
        self.picture = Picture([removed])
        sizes = abs(removed[np.isfinite(removed)])
        limit = float(np.percentile(sizes[:: sizes.size // 10**5 | 1], 99)) if sizes.size else 0
        self.colours.update(low=-(limit := limit or 0.01), high=limit)
        self.figure.title.text = (
            f"Detector: removed, from -{limit:.1%} (blue) to +{limit:.1%} (red)"
        )
        for name, source in self.marks.items():
            y, x = np.nonzero(maps.get(name, np.zeros((0, 0))))
            step = len(x) // self.MAX_MARKS + 1
            source.data = {"x": x[::step], "y": y[::step]}

    def point_out(self, row: int, selection: Selection | None) -> None:
        """Draw lines along the row that is shown, and round the columns that are selected."""
        n_z, n_x = self.picture.versions[0].shape
        lines = [frame(-0.5, n_x - 0.5, row - 0.5, row + 0.5)]
        if selection:
            left, right, top, bottom = selection.edges
            lines += [frame(left, right, -0.5, n_z - 0.5), frame(left, right, top, bottom)]
        self.draw_lines(lines)


def grey_mapper() -> models.LinearColorMapper:
    return models.LinearColorMapper(["#000"], nan_color=UNKNOWN)


def set_greys(colours: models.LinearColorMapper, scale: GreyScale) -> None:
    low, high = scale.values[[0, -1]]
    greys = scale.as_bytes(np.linspace(low, high, N_GREYS))
    colours.update(
        low=low, high=high, palette=[f"#{grey:02x}{grey:02x}{grey:02x}" for grey in greys]
    )
