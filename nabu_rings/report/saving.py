"""Where a figure or a report may be written. It takes its name only when complete."""

import os
import uuid
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path

from ..errors import OptionError, naming_failed_writes
from ..io.paths import absolute
from ..io.scan import Scan
from ..io.volumes.volume import Volume
from ..pipeline.files.safety import check_place

FIGURE_SUFFIXES = (".png", ".pdf", ".svg")
REPORT_SUFFIXES = (".html", ".htm")


def checked_place(
    name: str | os.PathLike[str], suffixes: Collection[str], scan: Scan | Volume, overwrite: bool
) -> Path:
    """Check the name of a figure or a report. Call this before the work, so that none is wasted."""
    path = absolute(name)
    if path.suffix.lower() not in suffixes:
        raise OptionError(f"the name {path.name} must end in {' or '.join(suffixes)}")
    check_place(path, scan, overwrite)
    return path


@contextmanager
def writing(path: Path) -> Iterator[Path]:
    """Yield a temporary file with the same suffix, and rename it to `path` afterwards."""
    unfinished = path.with_name(f".nabu-rings-{uuid.uuid4().hex}.partial{path.suffix}")
    try:
        with naming_failed_writes(path):
            yield unfinished
            os.replace(unfinished, path)
    finally:
        unfinished.unlink(missing_ok=True)
