"""What ``batch --slices`` does to each reconstructed volume."""

import os
from typing import Any

from .. import validation
from ..errors import OptionError, flag
from ..io.output import absolute
from ..io.scan import Scan
from ..pipeline.files.volumes import open_volume
from ..pipeline.table import DEFAULT_METHOD, SLICES
from .found import Found
from .task import Task


def volume_choices(given: dict[str, Any]) -> dict[str, Any]:
    """Turn the arguments of a batch into those for volumes, and refuse those that are for scans."""
    for name, value in given.items():
        is_default = value is None or (name == "method" and value == DEFAULT_METHOD)
        if name not in ("dataset", "options", "like_input") and not is_default:
            raise OptionError(
                f"{flag(name)} is for scans: leave it out with {flag('slices', True)}"
            )
    options = dict(given.get("options") or {})
    validation.known_names("slices", options, ("centre", "strength", "protect"))
    if isinstance(options.get("protect"), str | os.PathLike):
        options["protect"] = absolute(options["protect"])  # a worker has another folder
    chosen = {"method": SLICES, "options": options, "like_input": True}
    return chosen | {"dataset": given.get("dataset")}


class VolumeTask(Task):
    skips_slices = False

    def open(self, found: Found) -> Scan:
        return open_volume(found.path, found.dataset)
