"""What the viewer shows, and the two threads that work on it. All open pages share one session."""

import logging
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any

from ..api.fitter import Fitter, fit_key
from ..api.subject import Subject
from ..errors import RingsError, one_line
from .marks import MASKS, Selection, Settings, as_mask
from .pictures import Picture, Place, pictures
from .rows import Rows

NAP = 0.05  # seconds

log = logging.getLogger("nabu_rings")


class _Stopped(Exception):
    """The work is no longer wanted."""


class Session:
    """Pages call `look_at`, `change` and `undo`, which return at once, and poll the attributes.

    One thread draws. The other prepares the exact correction, which for `auto` means fitting the
    whole detector, and waits while the first has work. Until then the pictures are previews.

    Attributes
    ----------
    place, settings
        What was asked for last.
    shown
        The newest picture, with the rows and the place that it is of.
    working, preparing
        What each thread is doing and the share that is done, or None.
    """

    def __init__(
        self, subject: Subject, method: str | None, options: dict[str, Any], limit: int
    ) -> None:
        self.subject = subject
        method, options = method or subject.methods()[0], dict(options)
        axis = options.pop("centre" if subject.is_volume else "axis", None)
        # Made here, so that a wrong option is refused before the server starts.
        step = subject.step(method, self.options(Settings(method, options, axis, {})))
        masks = {n: as_mask(step, n) for n in MASKS if options.pop(n, None) is not None}
        self.settings = Settings(step.method, options, axis, masks)
        self.rows, self._settings_of_rows = Rows(step, axis, limit // 4), self.settings
        self.place = Place("Slice", self.rows.shape[1] // 2, 0)
        self.history: list[Settings] = []
        self.shown: tuple[Rows, Place, Picture] | None = None
        self.working: tuple[str, float] | None = ("reading", 0)
        self.preparing: tuple[str, float] | None = None
        self.selection: Selection | None = None
        self.error = self.message = ""
        self._is_closed = False
        self._dragged: Settings | None = None
        self._asked = threading.Event()
        self._fitter, self._is_prepared = Fitter(3 * limit // 4), False
        jobs = self._draw_forever, self._prepare_forever
        self._threads = [threading.Thread(target=job, daemon=True) for job in jobs]

    def start(self) -> None:
        self._asked.set()
        for thread in self._threads:
            thread.start()

    def close(self) -> None:
        self._is_closed = True
        for thread in self._threads:
            thread.join()
        self._fitter.close()

    @property
    def is_ready(self) -> bool:
        """Whether `rows` corrects as the command would."""
        return self._settings_of_rows is self.settings and self.rows.is_exact

    @property
    def is_exact(self) -> bool:
        """Whether the picture is of that correction."""
        return self.is_ready and bool(self.shown and self.shown[0] is self.rows)

    def options(self, settings: Settings) -> dict[str, Any]:
        return settings.options_for(self.subject.defaults(settings.method))

    def look_at(self, **changes: Any) -> None:
        self.place, self.error = replace(self.place, **changes), ""
        self._asked.set()

    def change(self, settings: Settings) -> None:
        self.history.append(self.settings)
        self._use(settings)

    def set_strength(self, strength: float) -> None:
        """Change the strength. A drag of its slider is one step to undo."""
        if self.settings is not self._dragged:
            self.history.append(self.settings)
        self._dragged = replace(
            self.settings, options=self.settings.options | {"strength": strength}
        )
        self._use(self._dragged)

    def undo(self) -> None:
        if self.history:
            self._use(self.history.pop())

    def _use(self, settings: Settings) -> None:
        old, self.settings = self.settings, settings
        self.error = self.message = ""
        # The strength scales what is removed, which needs no work. Above 1, `auto` fits anew.
        was, now = (min(s.strength, 2 if self.subject.is_volume else 1) for s in (old, settings))
        if self.shown and was and was != now and len(self.shown[2].versions) == 2:
            rows, place, picture = self.shown
            before, after = picture.versions
            versions = [before, before + (after - before) * (now / was)]
            self.shown = rows, place, replace(picture, versions=versions)
        self._asked.set()

    @contextmanager
    def showing_errors(self) -> Iterator[None]:
        """Put an error in the page. The viewer goes on, since the user's marks are in it."""
        try:
            with suppress(_Stopped):
                yield
        except (RingsError, OSError) as error:
            self.error, self.message = one_line(error), ""
        except Exception as error:
            log.exception("the viewer failed")
            self.error = f"that failed unexpectedly: {one_line(error)}"

    def _draw_forever(self) -> None:
        while not self._is_closed:
            if self._asked.wait(NAP):
                self.working = "reading", 0
                self._asked.clear()
                with self.showing_errors():
                    self._draw(self._rows_for(self.settings), self.place)
                self.working = None

    def _rows_for(self, settings: Settings) -> Rows:
        if settings is self._settings_of_rows and not self._is_prepared:
            return self.rows
        self._is_prepared, old = False, self.rows
        try:
            step: Any = self.subject.step(settings.method, self.options(settings))
            if model := self._fitter.known(step):
                step = self._fitter.applying(step, model)
            rows = Rows(step, settings.axis, old.share, model)
        except RingsError as error:  # go back to what worked
            self.error, self.settings = one_line(error), self._settings_of_rows
            while self.history and self.history.pop() is not self.settings:
                pass
            return old
        rows.found = old.found if (old.axis, old.shape) == (rows.axis, rows.shape) else None
        self.rows, self._settings_of_rows = rows, settings
        return rows

    def _draw(self, rows: Rows, place: Place) -> None:
        # A whole picture of this place is better than the drafts of the next one.
        has_whole = self.shown and self.shown[1] == place and self.shown[2].done == 1
        for picture in pictures(rows, place):
            if self.settings is not self._settings_of_rows:
                raise _Stopped
            if picture.done == 1 or not has_whole or place.kind not in ("Slice", "Sinogram"):
                self.shown = rows, place, picture
            self._drawing("drawing", picture.done)
        if rows.is_exact and rows.n_mapped < len(rows.removed):
            for _, done, _ in rows.sweep(range(len(rows.removed)), place.row, rows.removed):
                self._drawing("mapping the detector", done)

    def _drawing(self, stage: str, done: float) -> None:
        self.working = stage, done
        if self._asked.is_set() or self._is_closed:
            raise _Stopped

    def _prepare_forever(self) -> None:
        tried = None
        while not self._is_closed:
            time.sleep(NAP)
            is_busy = self.working or self._asked.is_set()
            if not is_busy and (rows := self.rows) is not tried and not rows.is_exact:
                tried = rows
                with self.showing_errors():
                    self._prepare(rows)
                self.preparing = None

    def _prepare(self, rows: Rows) -> None:
        key = fit_key(rows.step)

        def progress(stage: str, done: int, total: int) -> None:
            self.preparing = stage, done / max(total, 1)
            while (self.working or self._asked.is_set()) and not self._is_closed:
                time.sleep(NAP)
            # The measurement serves any options, and a fit every strength up to 1.
            step = self.rows.step
            is_wanted = step.needs_fit if stage != "fitting" else fit_key(step) == key
            if self._is_closed or not (is_wanted or rows is self.rows):
                raise _Stopped

        progress("surveying", 0, 1)
        self.subject.survey()
        if rows.step.needs_fit:
            step: Any = self.subject.step(rows.step.method, rows.step.options)
            try:
                self._fitter.fit(step, progress)
            except RingsError as error:  # the next click clears an error, and this must stay
                rows.step = rows.step.noting(warnings=[f"only a preview can be shown: {error}"])
                raise
        self._is_prepared = True
        self._asked.set()
