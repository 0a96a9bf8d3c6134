"""The page's controls. They change the session, and follow it, since other pages can change it."""

import ast
import threading
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from bokeh import layouts
from bokeh.models import widgets
from bokeh.models.callbacks import CustomJS

from ..errors import OptionError
from ..report.words import literal
from .marks import MASKS
from .pictures import KINDS
from .saving import Saver
from .session import Session

HAVE_CONTROLS = ("strength", "axis", "centre", *MASKS)  # the other options are typed
UNSAVED = "Save the marks first: the command needs their files."
COPY = "navigator.clipboard.writeText(command.value)"
WIDE: dict[str, Any] = {"sizing_mode": "stretch_width"}


class Controls:
    def __init__(self, session: Session, saver: Saver) -> None:
        self.session, self.saver, self._is_following = session, saver, False
        is_volume, on = session.subject.is_volume, self._on
        kinds = self.kinds = KINDS[::3] if is_volume else KINDS
        slider = partial(widgets.Slider, start=0, value=0, **WIDE)

        self.kind = widgets.RadioButtonGroup(labels=kinds)
        self.counted = widgets.Div(width=44, align="center")
        self.number = on(widgets.Spinner(low=0, width=80), self._move)
        self.position = on(slider(end=1, show_value=False, align="center"), self._move)
        self.paganin = slider(end=20, step=0.5, title="Paganin's filter (pixels)")
        on(self.kind, lambda index: session.look_at(kind=kinds[index]), "active")
        on(self.paganin, lambda length: session.look_at(paganin=length))

        self.method = widgets.Select(options=session.subject.methods(), title="Method", **WIDE)
        self.strength = slider(end=2 if is_volume else 4, step=0.05, title="Strength")
        self.axis = widgets.TextInput(title="Centre (Y, X)" if is_volume else "Axis", **WIDE)
        self.options = on(widgets.TextInput(title="Options", **WIDE), self._set_options)
        on(self.method, lambda name: self._change(method=name, options={}))
        on(self.strength, lambda value: session.set_strength(round(value, 2)))
        on(self.axis, lambda text: self._change(axis=literal(text.strip() or "None")))

        self.protect = button("Protect as sample", partial(self._mark, "protect"))
        self.mend = button("Mend as defect", partial(self._mark, "bad_pixels"))
        self.all_rows = widgets.Checkbox(label="in all rows", align="center")
        self.mend.visible = self.all_rows.visible = not is_volume
        self.undo = button("Undo", session.undo)

        self.folder = widgets.TextInput(value=saver.folder, **WIDE)
        self.save = button(
            "Save masks and model", lambda: threading.Thread(target=self._save).start()
        )
        self.command = widgets.TextInput(**WIDE)
        self.copy = widgets.Button(label="Copy command")
        self.copy.js_on_click(CustomJS(args={"command": self.command}, code=COPY))

    def _on(self, control: Any, act: Callable[[Any], object], attribute: str = "value") -> Any:
        def changed(attr: str, old: Any, new: Any) -> None:
            if not self._is_following and new is not None:
                with self.session.showing_errors():
                    act(new)

        control.on_change(attribute, changed)
        return control

    def _move(self, to: float) -> None:
        name = "frame" if self.session.place.kind == "Projection" else "row"
        self.session.look_at(**{name: int(np.clip(to, 0, self.number.high))})

    def _change(self, **changes: Any) -> None:
        self.session.change(replace(self.session.settings, **changes))

    def _set_options(self, text: str) -> None:
        try:  # Python's parser, since a value can hold commas. Nothing is run
            call: Any = ast.parse(f"options(first=0, {text})", mode="eval").body
            typed = {each.arg: literal(ast.unparse(each.value)) for each in call.keywords[1:]}
        except (SyntaxError, AttributeError):
            raise OptionError(f"options are written as in sigma=2, levels=3, not {text}") from None
        if others := [name for name in typed if name in HAVE_CONTROLS]:
            raise OptionError(f"{others[0]} has its own control")
        options = self.session.settings.options
        self._change(options={k: v for k, v in options.items() if k in HAVE_CONTROLS} | typed)

    def _mark(self, name: str) -> None:
        session, every = self.session, range(self.session.subject.shape[1])
        if selection := session.selection:
            selection = replace(selection, rows=every) if self.all_rows.active else selection
            session.change(session.settings.marking(name, selection, session.subject))

    def _save(self) -> None:
        self.session.error, self.session.message = "", "Saving…"
        with self.session.showing_errors():
            self.session.message = self.saver.save(self.folder.value)

    def follow(self) -> None:
        """Show the session's state."""
        session, self._is_following = self.session, True
        place, settings, (n_frames, n_z, _) = session.place, session.settings, session.rows.shape
        name, at, count = ("Slice" if session.subject.is_volume else "Row"), place.row, n_z
        if place.kind == "Projection":
            name, at, count = "Frame", place.frame, n_frames
        self.kind.active, self.paganin.value = self.kinds.index(place.kind), place.paganin
        self.counted.text = name
        self.position.update(end=max(count - 1, 1), value=at, disabled=count == 1)
        self.number.update(high=count - 1, value=at)

        defaults = session.subject.defaults(settings.method)
        self.method.value = settings.method
        self.strength.update(value=settings.strength, disabled="strength" not in defaults)
        self.options.update(value=_as_text(settings.options), placeholder=_as_text(defaults))
        self.options.visible = not session.subject.is_volume
        axis = "" if settings.axis is None else str(settings.axis)
        self.axis.update(value=axis, placeholder=_axis_in_use(session.rows, place.row))
        self.protect.disabled = not session.selection or "protect" not in defaults
        self.mend.disabled = not session.selection or "bad_pixels" not in defaults
        self.undo.disabled = not session.history
        command = self.saver.command()
        self.command.value, self.copy.disabled = command or UNSAVED, not command
        self._is_following = False


def button(label: str, act: Callable[[], object]) -> widgets.Button:
    made = widgets.Button(label=label)
    made.on_click(lambda: act())
    return made


def row(*children: Any) -> layouts.Row:
    return layouts.row(*children, **WIDE)


def _axis_in_use(rows: Any, row: int) -> str:
    if rows.is_volume:
        return "{:.1f}, {:.1f}".format(*rows.centre(row))
    return f"{rows.found.axis:.1f}" if rows.found else ""


def _as_text(options: dict[str, Any]) -> str:
    typed = {name: value for name, value in options.items() if name not in HAVE_CONTROLS}
    return ", ".join(f"{name}={value!r}" for name, value in typed.items())
