"""Writing the masks and the model, and the command that uses them."""

from pathlib import Path
from typing import Any

import numpy as np
import tifffile

from ..errors import InputError, naming_failed_writes
from ..io.output import absolute
from ..pipeline.files.safety import check_place
from ..pipeline.files.step import file_states
from ..report.saving import writing
from .marks import Settings
from .session import Session

MODEL_NAME = "detector.h5"


class Saver:
    """Saves into a folder. It replaces only files that it wrote, unchanged since."""

    def __init__(self, session: Session) -> None:
        self.session = session
        self.folder = f"{session.subject.source.path.stem.replace('*', '')}_rings"
        self._written: set[tuple[str, int, int]] = set()
        self._masks: dict[str, tuple[np.ndarray, Path]] = {}

    def command(self, settings: Settings) -> str | None:
        """Return the command for these settings, or None if it needs a mask that is not saved."""
        options = self.session.options(settings)
        for name, mask in _masks_in(options).items():
            saved, path = self._masks.get(name, (None, None))
            if saved is None or not np.array_equal(mask, saved):
                return None
            options[name] = str(path)
        subject = self.session.subject
        return subject.command(settings.method, options) or subject.call(settings.method, options)

    def save(self, folder_name: str) -> str:
        """Write what there is, and return a sentence that says so."""
        session, folder = self.session, absolute(folder_name.strip())
        source, settings = session.subject.source, session.settings
        is_ready = session.is_ready
        model = session.rows.model if is_ready else None
        is_due = not is_ready and (session.rows.model or session.rows.step.needs_fit)
        later = " The model is not fitted yet: save again when it is." if is_due else ""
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


def _masks_in(options: dict[str, Any]) -> dict[str, np.ndarray]:
    return {name: value for name, value in options.items() if isinstance(value, np.ndarray)}
