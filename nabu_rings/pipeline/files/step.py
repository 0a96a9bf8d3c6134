"""A step: what is done to each slab of rows of a scan or a volume, whatever its output."""

import hashlib
import json
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np

from ...io.frames import Frames
from ...io.scan import Scan
from ...io.volumes.volume import Volume
from ...io.writer import Output
from ...methods.base import Deringer
from ...methods.flatfield import round_for_type
from .. import table
from ..backends import find_backend

AnyStep = TypeVar("AnyStep", bound="Step")


class Slab(NamedTuple):
    """`rows` are corrected and written. `loaded` adds the margin that the method needs."""

    rows: range
    loaded: range

    @classmethod
    def around(cls, rows: range, margin: int, n_z: int) -> "Slab":
        return cls(rows, range(max(rows.start - margin, 0), min(rows.stop + margin, n_z)))

    @property
    def inner(self) -> slice:
        return slice(self.rows.start - self.loaded.start, self.rows.stop - self.loaded.start)


@dataclass
class SlabResult:
    """The counts and maps of `rows` and the checksum of their values, or what was `measured`.

    The slab with the output's middle row also has its attenuation, before and after.
    """

    rows: range
    n_filled: int = 0
    n_clipped: int = 0
    checksum: int = 0
    maps: dict[str, np.ndarray] = field(default_factory=dict)
    middle_row: list[np.ndarray] = field(default_factory=list)
    measured: Any = None


@dataclass(frozen=True, eq=False)
class Step:
    """A method on values as they are stored, as for a volume. `Processing` adds a flat-field.

    It pickles, and holds no open file and no plan.
    """

    source: Scan | Volume
    frames: Frames  # where to read: the source's own, or a copy that is not compressed
    entry: table.Method = table.SLICES
    options: dict[str, Any] = field(default_factory=dict)  # all but those that the source decides
    option_files: tuple[Path, ...] = ()  # the files that they name, such as masks
    backend: str = "cpu"
    notes: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    defects: Any = None  # those of `auto`, once `fitting.py` has found them

    @property
    def method(self) -> str:
        return self.entry.name

    @property
    def needs_fit(self) -> bool:
        """Whether all rows must be measured before any can be corrected."""
        return self.entry.load("cpu").fits_detector and self.defects is None

    @property
    def n_blank(self) -> int:
        """How many frames are known to hold no image."""
        return 0

    @property
    def all_frames(self) -> list[Frames]:
        """Everything that is read for a slab, with `frames` first."""
        return [self.frames]

    def with_frames(self: AnyStep, all_frames: list[Frames]) -> AnyStep:
        """Return the step that reads these in place of its `all_frames`."""
        return replace(self, frames=all_frames[0])

    def with_method(
        self: AnyStep, method: str | table.Method | None, options: dict[str, Any], backend: str
    ) -> AnyStep:
        """Return the step that corrects the same values in another way."""
        entry = table.find_method(table.DEFAULT_METHOD if method is None else method)
        chosen, fallback = find_backend(backend, entry, options, for_files=True)
        options = table.options_for(entry, options, backend, chosen)
        options = table.full_options(entry, options, chosen)
        options = {name: value for name, value in options.items() if name not in table.DATA_OPTIONS}
        step = replace(self, entry=entry, options=options, backend=chosen, defects=None)
        return step.noting(warnings=[fallback] if fallback else []).checked()

    def checked(self: AnyStep) -> AnyStep:
        """Plan the method once, so that a wrong option is refused now, and note its files."""
        deringer = self.make_deringer()
        deringer.check_detector(self.frames.shape[1])
        files = deringer.option_files()  # by absolute paths, since a worker has another folder
        options = self.options | {name: str(path) for name, path in files.items()}
        step = replace(self, options=options, option_files=tuple(files.values()))
        return step.noting(warnings=deringer.warnings())

    def noting(self: AnyStep, notes: Iterable[str] = (), warnings: Iterable[str] = ()) -> AnyStep:
        return replace(self, notes=(*self.notes, *notes), warnings=(*self.warnings, *warnings))

    def surveyed(self: AnyStep) -> AnyStep:
        """Return the step, with what can be decided only after a look at every frame."""
        return self

    def make_deringer(self, backend: str | None = None) -> Any:
        shape, options = self._deringer_arguments()
        if backend == "cpu":
            options = table.cpu_options(self.entry, options)
        return table.make_deringer(self.entry, shape, options, backend or self.backend)

    def _deringer_arguments(self) -> tuple[tuple[int, int, int], dict[str, Any]]:
        return (1, len(self.frames), self.frames.shape[2]), self.options

    def slab(self, deringer: Deringer, rows: range) -> Slab:
        """Add the rows that the method needs. Fitted defects need fewer than any could."""
        if self.defects is not None:
            return Slab.around(rows, self.defects.margin, self.frames.shape[1])
        return Slab(rows, range(*deringer.rows_needed(rows.start, rows.stop, self.frames.shape[1])))

    def read(self, rows: range, buffer: np.ndarray) -> Any:
        """Read what `correct` needs of these rows. `buffer` has room for those of `frames`."""
        return self.frames.read(rows, buffer)

    def correct(
        self, deringer: Deringer, slab: Slab, loaded: Any, out: np.ndarray, output: Output
    ) -> SlabResult:
        """Fill ``(n_frames, len(slab.loaded), n_x)`` with the values for the output."""
        deringer.for_rows(slab.loaded.start, slab.loaded.stop).apply(loaded, out, "projections")
        return SlabResult(slab.rows, n_clipped=round_for_type(out, slab.inner, output.dtype, False))

    def attenuation(self, rows: range, frames: Any = slice(None)) -> np.ndarray:
        """Read the method's input as float32 ``(n_frames, n_rows, n_x)``, for a picture."""
        return self.frames.read(rows)[frames].astype(np.float32)

    def correct_rows(self, rows: range, frames: Any = slice(None)) -> tuple[np.ndarray, np.ndarray]:
        """Return the `attenuation` of some rows, and what the method makes of it."""
        deringer = self.make_deringer()
        slab = self.slab(deringer, rows)
        after = np.empty_like(before := self.attenuation(slab.loaded))
        deringer.for_rows(slab.loaded.start, slab.loaded.stop).apply(before, after, "projections")
        return before[frames, slab.inner], after[frames, slab.inner]


def file_states(paths: Iterable[Path]) -> list[tuple[str, int, int]]:
    """Return the name, size and time of each file: they change when it does."""
    return [(str(path), (stat := path.stat()).st_size, stat.st_mtime_ns) for path in paths]


def to_jsonable(value: Any) -> Any:
    """Convert `value` to the types that JSON has. An image is named by its hash."""

    def convert(item: Any) -> Any:
        if isinstance(item, np.ndarray) and item.ndim > 1:
            return f"{item.dtype} {item.shape}, sha256 {hashlib.sha256(item.tobytes()).hexdigest()}"
        if isinstance(item, np.ndarray | np.generic):
            return item.tolist()
        return getattr(item, "identity", None) or str(item)  # a model has one

    return json.loads(json.dumps(value, default=convert))


def digest(value: Any) -> str:
    """Return a hash of the content of `value`."""
    return hashlib.sha256(json.dumps(to_jsonable(value)).encode()).hexdigest()
