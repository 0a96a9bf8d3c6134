"""What became of each scan, and the ledger in which the output folder keeps that between runs."""

import hashlib
import json
import os
from contextlib import suppress
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np

from ..io.stamps import Stamps
from ..pipeline.files.safety import Receipt, writing

FOLDER_NAME = ".nabu_rings_batch"
FORMAT_VERSION = 2
PICTURE_PREFIX = "picture "


@dataclass
class ScanResult:
    """What `correct_files` did with one scan.

    Attributes
    ----------
    name
        The output's path inside the output folder.
    source, output
        The scan, as `open_scan` takes it, and its output.
    status
        ``"corrected"``; ``"skipped"`` if an earlier run had finished it; ``"failed"``; or, in a
        dry run, ``"planned"``.
    error
        Why it failed, else None.
    shape
        ``(n_angles, n_z, n_x)`` of the input.
    stripes_before, stripes_after
        The rms of the narrow stripes in the middle row, as attenuation. None if not measured.
    rings_before, rings_after
        The strength of the wide rings in that row's slice, as a share of the sample's value.
    n_repaired
        Detector pixels that were dead in the flats, or that the method replaced.
    notes, warnings
        What was assumed, and what looks wrong, as sentences.
    seconds
        The time that correcting it took.
    is_volume
        Whether it was taken as reconstructed slices. `shape` is then ``(n_y, n_z, n_x)``.
    """

    name: str
    source: str
    output: Path
    status: str
    error: str | None = None
    shape: tuple[int, ...] | None = None
    stripes_before: float | None = None
    stripes_after: float | None = None
    n_repaired: int = 0
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    seconds: float = 0.0
    is_volume: bool = False
    rings_before: float | None = None
    rings_after: float | None = None


@dataclass
class Entry:
    """An output's last finished run, if it has had one. This is a stored format."""

    result: ScanResult
    job: str = ""  # its identity
    receipt: Receipt | None = None  # the output as it was left
    report: Stamps = field(default_factory=dict)  # likewise
    # A hash of the options and the input's stamps. While it is the same, the scan is not opened.
    seen: str = ""
    unwatched: list[str] = field(default_factory=list)  # the scan's files that the search missed
    key: str = ""  # that of the scan's `Item`
    taken: float = 0.0  # when its frames were last changed
    error: str | None = None  # why the latest run failed, if it did
    # What format 1 had in place of `job`, `receipt` and `report`.
    fingerprint: dict[str, str] | None = None
    n_bytes: int | None = None
    has_report: bool = False

    @property
    def is_finished(self) -> bool:
        return self.receipt is not None or self.n_bytes is not None


class Ledger:
    """One small file for each output. So shards share none, and a crash can damage only one."""

    def __init__(self, output_dir: Path) -> None:
        self.output_dir = output_dir
        self.folder = output_dir / FOLDER_NAME

    def save(self, entry: Entry, arrays: dict[str, np.ndarray] | None = None) -> None:
        """Store an entry, with arrays such as its pictures. By default it keeps those it has."""
        name = entry.result.name
        content = vars(entry) | {"result": vars(entry.result), "format_version": FORMAT_VERSION}
        content["receipt"] = entry.receipt and vars(entry.receipt)
        text = np.frombuffer(json.dumps(content, default=str).encode(), np.uint8)
        stored: dict[str, Any] = (self.arrays(name) if arrays is None else arrays) | {"entry": text}
        with writing(self.path_of(name)) as unfinished:
            np.savez(unfinished, **stored)

    def entry(self, name: str) -> Entry | None:
        return self._entry(self.path_of(name))

    def entries(self) -> list[Entry]:
        return list(filter(None, map(self._entry, self.folder.glob("[!.]*.npz"))))

    def arrays(self, name: str, prefix: str = "") -> dict[str, np.ndarray]:
        """Read those arrays of an entry whose names start with `prefix`."""
        return _load(self.path_of(name), prefix)

    def pictures(self, name: str) -> dict[str, bytes]:
        """Read an entry's JPEG files, by their captions."""
        jpegs = self.arrays(name, PICTURE_PREFIX).items()
        return {key.removeprefix(PICTURE_PREFIX): jpeg.tobytes() for key, jpeg in jpegs}

    def path_of(self, name: str) -> Path:
        return self.folder / f"{hashlib.sha256(os.fsencode(name)).hexdigest()[:32]}.npz"

    def recall(self, name: str) -> dict[str, Any]:
        """Return what `remember` stored under this name. It is empty if that is lost."""
        with suppress(OSError, ValueError):
            return json.loads((self.folder / f"{name}.json").read_text("utf-8"))
        return {}

    def remember(self, name: str, content: dict[str, Any]) -> None:
        if content != self.recall(name):
            with writing(self.folder / f"{name}.json") as unfinished:
                unfinished.write_text(json.dumps(content), "utf-8")

    def _entry(self, path: Path) -> Entry | None:
        if (text := _load(path, "entry").get("entry")) is None:
            return None
        content = json.loads(text.tobytes())
        result = ScanResult(**_known(ScanResult, content.pop("result")))
        result.output = self.output_dir / result.name  # the folder may have been moved
        result.shape = result.shape and tuple(result.shape)
        receipt = content.pop("receipt", None)
        content.setdefault("error", result.error)
        return Entry(result, receipt=receipt and Receipt(**receipt), **_known(Entry, content))


def _known(cls: Any, values: dict[str, Any]) -> dict[str, Any]:
    return {item.name: values[item.name] for item in fields(cls) if item.name in values}


def _load(path: Path, prefix: str) -> dict[str, np.ndarray]:
    """Read some arrays of a file. A damaged file counts as absent."""
    with suppress(OSError, ValueError, EOFError, BadZipFile), open(path, "rb") as file:
        arrays = np.load(file)
        return {name: arrays[name] for name in arrays if name.startswith(prefix)}
    return {}
