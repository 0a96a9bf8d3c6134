"""One open page: its pictures, and a timer that copies the session into it."""

import html
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from bokeh import layouts, models

from ..errors import without_python_names
from ..pictures.greys import GreyScale, about_zero, stretched
from ..report.words import printable
from . import pointing
from .controls import WIDE, Controls, row
from .pictures import Picture, Place
from .plots import DetectorPlot, Plots
from .rows import Rows
from .saving import Saver
from .session import Session

POLL = 30  # milliseconds
HINT = "Click a ring to find its pixel, or drag round a region with the box tool."
ALERT = '<div style="color: #b3400e">{}: {}</div>'
NO_ICON = '{% block preamble %}<link rel="icon" href="data:,">{% endblock %}'

Div = partial(models.Div, disable_math=True, **WIDE)


class Page:
    def __init__(self, session: Session, saver: Saver, document: Any) -> None:
        self.session, self._seen = session, dict[str, Any]()
        self.controls = c = Controls(session, saver)
        self.plots = Plots(["Before", "After", "Removed"], self._point)
        self.detector = DetectorPlot(self._point_at_detector)
        self.detector.figure.update(visible=not session.subject.is_volume, min_height=260)
        self.status, self.said, self.facts = (Div() for _ in range(3))
        self.levels = models.RangeSlider(start=0, end=1, value=(0, 1), title="Greys", **WIDE)
        self.levels.format = models.PrintfTickFormatter(format="%.2g")
        c.on(self.levels, self._set_levels)
        whole = c.button("Whole picture", lambda: self._seen.update(frame=None, frame_of_map=None))

        images = layouts.gridplot([self.plots.figures], toolbar_location="right")
        images.toolbar.logo, images.min_height, images.sizing_mode = None, 320, "stretch_both"
        filters = row(c.strength, c.paganin, self.levels)
        panel = layouts.column(c.correction, filters, c.marking, self.said, *c.keeping, **WIDE)
        top = row(*c.moving, whole, c.button("Fit greys", self._fit_greys))
        parts = top, self.status, images, row(self.detector.figure, panel), self.facts
        styles = {"padding": "6px", "background": "white"}
        document.add_root(layouts.column(*parts, sizing_mode="stretch_both", styles=styles))
        document.title = printable(f"{session.subject.name}: nabu_rings")
        document.template = NO_ICON
        document.add_periodic_callback(self.refresh, POLL)

    def _point(self, version: int, box: pointing.Box, place: Place | None = None) -> None:
        if shown := self.session.shown:
            self.session.selection = pointing.select(shown[0], place or shown[1], box, version)
            self.session.message = ""

    def _point_at_detector(self, version: int, box: pointing.Box) -> None:
        self._point(version, box, replace(self.session.place, kind="Projection"))
        if (chosen := self.session.selection) and self.session.place.row not in chosen.rows:
            self.session.look_at(row=chosen.rows[len(chosen.rows) // 2])

    def _set_levels(self, ends: tuple[float, float]) -> None:
        if ends[0] < ends[1]:
            self.plots.set_greys(slice(2), GreyScale(np.array(ends), np.arange(2.0)))

    def _fit_greys(self) -> None:
        """Choose the grey scales for what is in view."""
        in_view = self.plots.in_view()
        before, after, removed = (each[in_view] for each in self.plots.picture.versions)
        scale = stretched([before, after] if np.isfinite(after).any() else [before])
        (low, high), room = scale.values[[0, -1]], np.ptp(scale.values) / 4
        self.levels.update(start=low - room, end=high + room, step=room / 100, value=(low, high))
        self.plots.set_greys(slice(2), scale)
        self.plots.set_greys(slice(2, 3), about_zero([removed]))

    def _is_new(self, name: str, *state: Any) -> bool:
        is_new, self._seen[name] = self._seen.get(name) != state, state
        return is_new

    def refresh(self) -> None:
        session, rows, selection = self.session, self.session.rows, self.session.selection
        state = rows, rows.found, rows.n_mapped, rows.failure, session.place, selection
        if self._is_new("texts", *state, session.message, session.error):
            self.controls.follow()
            told = pointing.describe(rows, selection) if selection else HINT
            self.said.text = _escaped(session.message or told)
            self._show_facts(rows)
            self.detector.draw_lines(pointing.cross(rows, session.place.row, selection))
        if session.shown:
            self._show_pictures(*session.shown)
        if rows.n_mapped and self._is_new("map", rows, rows.n_mapped):
            self.detector.show(rows.removed, rows.maps | rows.settings.masks)
        if rows.n_mapped and self._is_new("frame_of_map"):
            self.detector.show_whole(has_square_pixels=False)
        self.detector.draw()

        filtered = ", seen through Paganin's filter" * bool(session.place.paganin)
        exact = f"<b>This is what the command gives</b>{filtered}."
        text = exact if session.is_exact else "<b>Preview.</b>"
        for stage, done in [*session.stages.values()]:
            text += f' {stage.capitalize()} <progress value="{done:.2f}"></progress>'
        self.status.text = ALERT.format("Error", _escaped(session.error)) if session.error else text

    def _show_pictures(self, rows: Rows, place: Place, picture: Picture) -> None:
        plots, selection, before = self.plots, self.session.selection, picture.versions[0]
        if is_new := self._is_new("picture", picture):
            after = picture.versions[1] if len(picture.versions) > 1 else before * np.nan
            plots.picture = replace(picture, versions=[before, after, before - after])
        if self._is_new("frame", place.kind, plots.screen):
            is_strip = 8 * len(before) < before.shape[1]
            plots.show_whole(has_square_pixels=place.kind != "Sinogram" and not is_strip)
        # The greys follow the drafts of a new kind of picture, and then stay, from row to row.
        if is_new and self._seen.get("greys") != (place.kind, place.paganin):
            self._fit_greys()
            self._seen["greys"] = (place.kind, place.paganin) if picture.done == 1 else None
        if self._is_new("outline", selection, place, rows.found) and selection:
            plots.draw_lines(pointing.outline(rows, place, selection))
        plots.draw()

    def _show_facts(self, rows: Rows) -> None:
        subject, about = self.session.subject, rows.found or rows.step
        text = _escaped("; ".join([f"{subject.name}: {subject.size}", *about.notes]))
        warnings = dict.fromkeys(filter(None, [*rows.step.warnings, *about.warnings, rows.failure]))
        self.facts.text = text + "".join(ALERT.format("Warning", _escaped(w)) for w in warnings)


def _escaped(text: str) -> str:
    return html.escape(printable(without_python_names(text)))
