"""The page's controls. They change the session, and follow it, since other pages can change it."""

import ast
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from threading import Thread
from typing import Any

from bokeh import layouts, models

from ..errors import OptionError
from ..report.words import literal
from .pictures import KINDS
from .rows import MASKS
from .saving import Saver
from .session import Session

HAVE_CONTROLS = ("strength", "axis", "centre", *MASKS)  # the other options are typed
UNSAVED = "Save the marks first: the command needs their files."
COPY = "navigator.clipboard.writeText(command.value)"
WIDE: dict[str, Any] = {"sizing_mode": "stretch_width"}

row = partial(layouts.row, **WIDE)


class Controls:
    """The page lays out their groups: `moving`, `correction`, `marking` and `keeping`."""

    def __init__(self, session: Session, saver: Saver) -> None:
        self.session, self.saver, self._is_following = session, saver, False
        is_volume, on, button = session.subject.is_volume, self.on, self.button
        slider = partial(models.Slider, start=0, value=0, **WIDE)
        text = partial(models.TextInput, **WIDE)

        self.kind = models.RadioButtonGroup(labels=KINDS[::3] if is_volume else KINDS)
        on(self.kind, lambda index: session.look_at(kind=self.kind.labels[index]), "active")
        self.counted = models.Div(width=44, align="center")
        self.number = on(models.Spinner(low=0, width=80), self._move)
        self.position = on(slider(end=1, show_value=False, align="center"), self._move)
        self.moving = self.kind, self.counted, self.number, self.position
        self.paganin = slider(end=20, step=0.5, title="Paganin's filter (pixels)")
        on(self.paganin, lambda length: session.look_at(paganin=length))

        self.method = models.Select(options=session.subject.methods(), title="Method", **WIDE)
        on(self.method, lambda name: self._change(method=name, options={}))
        self.axis = text(title="Centre (Y, X)" if is_volume else "Axis")
        on(self.axis, lambda typed: self._change(axis=literal(typed.strip() or "None")))
        self.options = on(text(title="Options", visible=not is_volume), self._set_options)
        self.correction = row(self.method, self.axis, self.options)
        self.strength = slider(end=2 if is_volume else 4, step=0.05, title="Strength")
        on(self.strength, lambda value: session.set_strength(round(value, 2)))

        self.protect = button("Protect as sample", partial(self._mark, "protect"))
        self.mend = button("Mend as defect", partial(self._mark, "bad_pixels"))
        self.all_rows = models.Checkbox(label="in all rows", align="center")
        self.mend.visible = self.all_rows.visible = not is_volume
        self.undo = button("Undo", session.undo)
        self.marking = row(self.protect, self.mend, self.all_rows, self.undo)

        self.folder, self.command = text(value=saver.folder), text()
        saving = partial(Thread, target=self._do, args=[self._save])  # a model takes seconds
        save = button("Save masks and model", lambda: saving().start())
        self.copy = models.Button(label="Copy command")
        self.copy.js_on_click(models.CustomJS(args={"command": self.command}, code=COPY))
        self.keeping = row(self.folder, save), row(self.command, self.copy)

    def on(self, control: Any, act: Callable[[Any], object], attribute: str = "value") -> Any:
        """Call `act` with the value that the user gives a control."""

        def changed(attr: str, old: Any, new: Any) -> None:
            if not self._is_following and new is not None:
                self._do(act, new)

        control.on_change(attribute, changed)
        return control

    def button(self, label: str, act: Callable[[], object]) -> Any:
        made = models.Button(label=label)
        made.on_click(lambda: self._do(act))
        return made

    def _do(self, act: Callable[..., object], *values: Any) -> None:
        """Do what the user asks. What was said of the last request is then out of date."""
        self.session.error = self.session.message = ""
        with self.session.showing_errors():
            act(*values)

    def _move(self, to: float) -> None:
        name = "frame" if self.session.place.kind == "Projection" else "row"
        self.session.look_at(**{name: int(min(max(to, 0), self.number.high))})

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
        self.session.message = "Saving…"
        self.session.message = self.saver.save(self.folder.value)

    def follow(self) -> None:
        """Show the session's state."""
        session, rows, self._is_following = self.session, self.session.rows, True
        place, settings, (n_frames, n_z, _) = session.place, rows.settings, rows.shape
        name, at, count = ("Slice" if rows.is_volume else "Row"), place.row, n_z
        if place.kind == "Projection":
            name, at, count = "Frame", place.frame, n_frames
        self.kind.active, self.paganin.value = self.kind.labels.index(place.kind), place.paganin
        self.position.update(end=max(count - 1, 1), value=at, disabled=count == 1)
        self.number.update(high=count - 1, value=at)
        self.counted.text, self.method.value = name, settings.method

        defaults, command = session.subject.defaults(settings.method), self.saver.command()
        self.strength.update(value=settings.strength, disabled="strength" not in defaults)
        self.options.update(value=_as_text(settings.options), placeholder=_as_text(defaults))
        in_use = [rows.found.axis] if rows.found else []
        in_use = [*rows.centre(place.row)] if rows.is_volume else in_use
        self.axis.value = "" if settings.axis is None else str(settings.axis)
        self.axis.placeholder = ", ".join(f"{each:.1f}" for each in in_use)
        self.protect.disabled = not session.selection or "protect" not in defaults
        self.mend.disabled = not session.selection or "bad_pixels" not in defaults
        self.undo.disabled = not session.history
        self.command.value, self.copy.disabled = command or UNSAVED, not command
        self._is_following = False


def _as_text(options: dict[str, Any]) -> str:
    return ", ".join(f"{k}={value!r}" for k, value in options.items() if k not in HAVE_CONTROLS)
