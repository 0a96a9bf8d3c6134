"""One open page: its layout, and a timer that copies the session into it."""

import html
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from bokeh import layouts, models
from bokeh.document import Document

from ..errors import without_python_names
from ..pictures.greys import GreyScale, about_zero, stretched
from ..report.words import printable
from . import pointing
from .controls import WIDE, Controls, button, row
from .pictures import Picture, Place
from .plots import ImagePlot, MapPlot, grey_mapper, set_greys
from .rows import Rows
from .saving import Saver
from .session import Session

POLL = 30  # milliseconds
HINT = "Click a ring to find its pixel, or drag round a region with the box tool."
ALERT = '<div style="color: #b3400e">{}: {}</div>'
NO_ICON = '{% block preamble %}<link rel="icon" href="data:,">{% endblock %}'


class Page:
    def __init__(self, session: Session, saver: Saver, document: Document) -> None:
        self.session, self.controls = session, Controls(session, saver)
        self._seen: dict[str, Any] = {}
        self.greys, self.changes = grey_mapper(), grey_mapper()
        before = ImagePlot("Before", self.greys, partial(self._point, 0))
        after = ImagePlot("After", self.greys, partial(self._point, 1), before)
        removed = ImagePlot("Removed", self.changes, partial(self._point, 2), before)
        self.plots, self.detector = (before, after, removed), MapPlot(self._point_at_detector)
        self.detector.figure.update(visible=not session.subject.is_volume, min_height=260)
        self.levels = models.RangeSlider(start=0, end=1, value=(0, 1), title="Greys", **WIDE)
        self.levels.on_change("value", lambda attr, old, new: self._set_levels(*new))
        texts = (models.Div(disable_math=True, **WIDE) for _ in range(3))
        self.status, self.said, self.facts = texts

        document.title = printable(f"{session.subject.name}: nabu_rings")
        document.template = NO_ICON
        document.add_root(self._layout())
        document.add_periodic_callback(self.refresh, POLL)

    def _layout(self) -> layouts.Column:
        c, figures = self.controls, [[plot.figure for plot in self.plots]]
        whole = button("Whole picture", lambda: self._seen.update(frame=None, frame_of_map=None))
        fit_greys = button("Fit greys", self._fit_greys)
        images = layouts.gridplot(figures, toolbar_location="right", sizing_mode="stretch_both")
        images.toolbar.logo, images.min_height = None, 320
        panel = layouts.column(
            row(c.method, c.axis, c.options),
            row(c.strength, c.paganin, self.levels),
            row(c.protect, c.mend, c.all_rows, c.undo),
            self.said,
            row(c.folder, c.save),
            row(c.command, c.copy),
            **WIDE,
        )
        return layouts.column(
            row(c.kind, c.counted, c.number, c.position, whole, fit_greys),
            self.status,
            images,
            row(self.detector.figure, panel),
            self.facts,
            sizing_mode="stretch_both",
            styles={"padding": "6px", "background": "white"},
        )

    def _point(self, version: int, box: pointing.Box, place: Place | None = None) -> None:
        if shown := self.session.shown:
            self.session.selection = pointing.select(shown[0], place or shown[1], box, version)
            self.session.message = ""

    def _point_at_detector(self, box: pointing.Box) -> None:
        session = self.session
        self._point(0, box, replace(session.place, kind="Projection"))
        if (chosen := session.selection) and session.place.row not in chosen.rows:
            session.look_at(row=chosen.rows[len(chosen.rows) // 2])

    def _set_levels(self, low: float, high: float) -> None:
        if low < high:
            set_greys(self.greys, GreyScale(np.array([low, high]), np.array([0.0, 1.0])))

    def _fit_greys(self) -> None:
        """Choose the grey scales for what is in view."""
        before, after, removed = (plot.picture.versions[0][plot.in_view()] for plot in self.plots)
        scale = stretched([before, after] if np.isfinite(after).any() else [before])
        low, high = scale.values[[0, -1]]
        room = (high - low) / 4
        self.levels.update(start=low - room, end=high + room, step=room / 100, value=(low, high))
        self.levels.format = models.PrintfTickFormatter(format="%.2g")
        set_greys(self.greys, scale)
        set_greys(self.changes, about_zero([removed]))

    def _is_new(self, name: str, *state: Any) -> bool:
        is_new, self._seen[name] = self._seen.get(name) != state, state
        return is_new

    def refresh(self) -> None:
        session, rows = self.session, self.session.rows
        chosen = session.place, session.settings, session.selection, session.message, session.error
        if self._is_new("controls", *chosen, rows, rows.found, rows.n_mapped, rows.failure):
            self.controls.follow()
            told = pointing.describe(rows, session.selection) if session.selection else HINT
            self.said.text = _escaped(session.message or told)
            self._show_facts(rows)
        if shown := session.shown:
            self._show_pictures(*shown)
        if not rows.is_volume:
            self._show_detector(rows)
        self._show_status()

    def _show_pictures(self, rows: Rows, place: Place, picture: Picture) -> None:
        first, selection = self.plots[0], self.session.selection
        before = picture.versions[0]
        if is_new := self._is_new("picture", picture):
            after = picture.versions[1] if len(picture.versions) > 1 else before * np.nan
            for plot, image in zip(self.plots, (before, after, before - after), strict=True):
                plot.picture = replace(picture, versions=[image])
        if self._is_new("frame", place.kind, first.screen):
            is_strip = 8 * len(before) < before.shape[1]
            first.show_whole(has_square_pixels=place.kind != "Sinogram" and not is_strip)
        # The greys follow the drafts of a new kind of picture, and then stay, from row to row.
        if is_new and self._seen.get("greys") != (place.kind, place.paganin):
            self._fit_greys()
            self._seen["greys"] = (place.kind, place.paganin) if picture.done == 1 else None
        for plot in self.plots:
            plot.draw()
        if self._is_new("outline", selection, place, rows.found) and selection:
            for plot in self.plots:
                plot.draw_lines(pointing.outline(rows, place, selection))

    def _show_detector(self, rows: Rows) -> None:
        session = self.session
        if rows.n_mapped and self._is_new("map", rows, rows.n_mapped, session.settings):
            self.detector.show(rows.removed, rows.maps | session.settings.masks)
        if self._is_new("frame_of_map", self.detector.picture.versions[0].shape):
            self.detector.show_whole(has_square_pixels=False)
        if self._is_new("cross", rows.n_mapped, session.selection, session.place.row):
            self.detector.point_out(session.place.row, session.selection)
        self.detector.draw()

    def _show_status(self) -> None:
        session = self.session
        if session.is_exact:
            filtered = ", seen through Paganin's filter" * bool(session.place.paganin)
            text = f"<b>This is what the command gives</b>{filtered}."
        else:
            text = "<b>Preview.</b>"
        for stage, done in [*session.stages.values()]:
            text += f' {stage.capitalize()} <progress value="{done:.2f}"></progress>'
        self.status.text = ALERT.format("Error", _escaped(session.error)) if session.error else text

    def _show_facts(self, rows: Rows) -> None:
        subject, about = self.session.subject, rows.found or rows.step
        text = _escaped("; ".join([f"{subject.name}: {subject.size}", *about.notes]))
        warnings = dict.fromkeys(filter(None, [*rows.step.warnings, *about.warnings, rows.failure]))
        self.facts.text = text + "".join(ALERT.format("Warning", _escaped(w)) for w in warnings)


def _escaped(text: str) -> str:
    return html.escape(printable(without_python_names(text)))
