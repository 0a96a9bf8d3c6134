"""Writing the masks and the model, and the command that uses them."""

from typing import Any

import numpy as np
import tifffile

from ..errors import InputError, naming_failed_writes
from ..io.paths import absolute
from ..pipeline.files.safety import check_place, writing
from ..pipeline.files.step import file_states
from .session import Session

MODEL_NAME = "detector.h5"


class Saver:
    """Saves into a folder. It replaces only files that it wrote, unchanged since."""

    def __init__(self, session: Session) -> None:
        self.session = session
        self.folder = f"{session.subject.source.path.stem.replace('*', '')}_rings"
        self._written: set[tuple[str, int, int]] = set()
        self._masks: dict[str, tuple[Any, Any]] = {}

    def command(self) -> str | None:
        """Return the command for the settings, or None if it needs a mask that is not saved."""
        subject, settings = self.session.subject, self.session.settings
        options = settings.given(subject)
        for name in [name for name in settings.masks if isinstance(options.get(name), np.ndarray)]:
            saved, path = self._masks.get(name, (None, None))
            if not np.array_equal(settings.masks[name], saved):
                return None
            options[name] = str(path)
        return subject.command(settings.method, options) or subject.call(settings.method, options)

    def save(self, folder_name: str) -> str:
        """Write what there is, and return a sentence that says so."""
        source, rows = self.session.subject.source, self.session.rows
        folder, settings, model = absolute(folder_name.strip()), rows.settings, rows.model
        later = " The model is not fitted yet: save again when it is." * rows.step.needs_fit
        paths = {name: folder / f"{name}.tif" for name in settings.masks}
        paths |= {"model": folder / MODEL_NAME} if model else {}
        if not paths:
            return later or "There is nothing to save: no marks, and this method has no model."
        # A mask among a scan's images would be read as one of them.
        own = source.path if source.path.exists() else source.path.parent
        if source.files and folder.resolve().is_relative_to(own.resolve()):
            raise InputError(f"{folder} is part of the input: choose another folder")
        with naming_failed_writes(folder):
            folder.mkdir(parents=True, exist_ok=True)
        for path in paths.values():
            check_place(path, source, overwrite=True)
            if path.exists() and file_states([path])[0] not in self._written:
                raise InputError(f"{path} exists, and is not from this viewer: choose a new folder")
        for name, path in paths.items():
            with writing(path) as unfinished:
                if model and name == "model":
                    model.save(unfinished)
                else:
                    tifffile.imwrite(unfinished, settings.masks[name].astype(np.uint8))
                    self._masks[name] = settings.masks[name], path
            self._written.update(file_states([path]))
        self.folder = str(folder)
        return f"Saved {', '.join(path.name for path in paths.values())} in {folder}.{later}"
