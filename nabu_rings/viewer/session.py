"""What the viewer shows, and the two threads that work on it. All open pages share one session."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from threading import Event, RLock, Thread
from typing import Any

from ..api.subject import Subject, fit_key
from ..errors import RingsError, one_line
from .pictures import Picture, Place, pictures
from .pointing import Selection
from .rows import Rows, Settings

NAP = 0.05  # seconds


class _Stopped(Exception):
    """The work is no longer wanted."""


class Session:
    """Pages call `look_at`, `change` and `undo`, which return at once, and poll the attributes.

    One thread draws. The other prepares the exact correction, which for `auto` means fitting the
    whole detector, and waits while the first has work. Until then the pictures are previews.
    """

    def __init__(self, subject: Subject, method: str | None, limit: int) -> None:
        self.subject, self._fit_limit = subject, 3 * limit // 4
        self.rows = Rows(subject, Settings.first(subject, method), limit // 4)
        self.place = Place("Slice", subject.shape[1] // 2, 0)
        self.history: list[Settings] = []
        self.shown: tuple[Rows, Place, Picture] | None = None  # the newest, and what it is of
        self.stages: dict[Callable, tuple[str, float]] = {}  # of the threads that are at work
        self.selection: Selection | None = None
        self.error = self.message = ""
        self._dragged: Settings | None = None
        self._is_closed, self._changing = False, RLock()
        self._asked = {job: Event() for job in (self._draw, self._prepare)}

    @contextmanager
    def running(self) -> Iterator[None]:
        threads = [Thread(target=self._work, args=[job], daemon=True) for job in self._asked]
        self.look_at()
        for thread in threads:
            thread.start()
        try:
            yield
        finally:
            self._is_closed = True
            for thread in threads:
                thread.join()
            self.subject.close()

    @property
    def settings(self) -> Settings:
        return self.rows.settings

    @property
    def is_exact(self) -> bool:
        """Whether the picture is of what the command gives."""
        return bool(self.shown and self.shown[0] is self.rows and self.rows.is_exact)

    def look_at(self, **changes: Any) -> None:
        self.place = replace(self.place, **changes)
        self._asked[self._draw].set()

    def change(self, settings: Settings, is_a_step: bool = True) -> None:
        """Use other settings, or raise a `RingsError` that says what is wrong with them."""
        with self._changing:
            old, rows = self.rows, Rows(self.subject, settings, self.rows.share)
            if (old.settings.axis, old.shape) == (settings.axis, rows.shape):
                rows.found = old.found
            self.rows = rows
            self.history += [old.settings] * is_a_step
        # The strength scales what is removed, which needs no work. Above 1, `auto` fits anew.
        was, now = (min(each.settings.strength, 1 + rows.is_volume) for each in (old, rows))
        if (shown := self.shown) and was and was != now:
            before, *after = shown[2].versions
            versions = [before, *(before + (each - before) * (now / was) for each in after)]
            self.shown = shown[0], shown[1], replace(shown[2], versions=versions)
        self.look_at()

    def set_strength(self, strength: float) -> None:
        """Change the strength. A drag of its slider is one step to undo."""
        settings, dragged = self.settings, self._dragged
        self._dragged = replace(settings, options=settings.options | {"strength": strength})
        self.change(self._dragged, is_a_step=settings is not dragged)

    def undo(self) -> None:
        if self.history:
            self.change(self.history.pop(), is_a_step=False)

    @contextmanager
    def showing_errors(self) -> Iterator[None]:
        """Put an error in the page. The viewer goes on, since the user's marks are in it."""
        try:
            yield
        except Exception as error:
            self.error, self.message = one_line(error), ""
            if not isinstance(error, RingsError | OSError):
                logging.getLogger("nabu_rings").exception("the viewer failed")

    def _work(self, job: Callable[[], None]) -> None:
        while not self._is_closed:
            if self._asked[job].wait(NAP):
                self.stages[job] = "reading", 0
                self._asked[job].clear()
                with self.showing_errors(), suppress(_Stopped):
                    job()
                del self.stages[job]

    def _draw(self) -> None:
        rows, place, shown = self.rows, self.place, self.shown

        def advance(stage: str, done: float) -> None:
            if rows is not self.rows or place != self.place or self._is_closed:
                raise _Stopped
            self.stages[self._draw] = stage, done

        # A whole picture of this row is better than the drafts of the next one.
        has_whole = shown and shown[1] == place and shown[2].done == 1 and not place.has_rows
        rows.take_maps()
        for picture in pictures(rows, place):
            advance("drawing", picture.done)
            if picture.done == 1 or not has_whole:
                self.shown = rows, place, picture
        if not rows.is_exact:
            return self._asked[self._prepare].set()
        for _, done, _ in rows.sweep(range(len(rows.removed)), place.row, rows.removed):
            advance("mapping the detector", done)

    def _prepare(self) -> None:
        rows = self.rows
        if rows.is_exact or rows.failure:
            return
        key = fit_key(rows.step)

        def progress(stage: str, done: int, total: int) -> None:
            self.stages[self._prepare] = stage, done / max(total, 1)
            while self._draw in self.stages:
                time.sleep(NAP)
            # The measurement serves any options, and a fit every strength up to 1.
            step = self.rows.step
            is_wanted = step.needs_fit if stage != "fitting" else fit_key(step) == key
            if self._is_closed or not (is_wanted or rows is self.rows):
                raise _Stopped

        time.sleep(NAP)  # while a slider is dragged, the next request comes at once
        try:
            progress("surveying", 0, 1)
            self.subject.survey()
            if rows.step.needs_fit:
                step = self.subject.step(rows.step.method, rows.step.options)
                self.subject.fit(step, self._fit_limit, progress)
        except RingsError as error:  # the next click would clear an error, and this must stay
            rows.failure = f"only a preview can be shown: {error}"
            return
        with self._changing:
            self.change(self.settings, is_a_step=False)
