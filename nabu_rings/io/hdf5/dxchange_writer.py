"""Writing Data Exchange: transmission, with flats of air and darks of zero."""

import numpy as np

from ...errors import flag
from ..writer import Output
from . import datasets, dxchange, metadata
from . import images as hdf5
from .carry_over import TreeCopy, replace_value
from .safe_file import SafeFile
from .writer import STALE_ATTRIBUTES, HdfWriter

# tomocupy's --flat-linear averages each half of the flats and skips the middle one. With a single
# dark of zeros, dxchange would subtract the input's `dark_field_value` instead.
N_REFERENCES = {"white": 4, "dark": 2}
ENTRY = "/exchange"
UNITS = {"pixel_size": (1e6, "um"), "energy": (1, "keV"), "distance": (1e3, "mm")}


class DxchangeWriter(HdfWriter):
    holds_transmission = True

    def dataset(self, output: Output) -> str | None:
        return f"{ENTRY}/data"

    def check(self, output: Output) -> list[str]:
        if output.scan.angles is not None:
            return []
        return [f"the angles are unknown, so the output has no theta: give {flag('angles')}"]

    def lay_out(self, file: SafeFile, output: Output, copy: TreeCopy | None) -> None:
        scan, exchange = output.scan, file[ENTRY]
        exchange["data"].attrs["axes"] = "theta:y:x"
        for name, value in [("white", output.air_level or 1), ("dark", 0)]:
            shape = N_REFERENCES[name], *output.shape[1:]
            path = f"{ENTRY}/data_{name}"
            frames = datasets.create(file, path, shape, output.dtype, output.compression)
            frames.attrs["axes"] = f"theta_{name}:y:x"
            datasets.fill_frames(file, frames, range(len(frames)), value)
        if scan.angles is not None:
            exchange.create_dataset("theta", data=scan.angles).attrs["units"] = "degrees"
        if copy:
            _carry_over(file, output, copy)
        if "implements" not in file:
            file["implements"] = "exchange:measurement"
        file.require_group("measurement")
        for name, (scale, unit) in UNITS.items():
            path, value = dxchange.QUANTITIES[name][0], getattr(scan, name)
            if value is not None and (path not in file or name in scan.storage.overridden):
                # These are lists of one value, as the acquisition software writes them.
                replace_value(file, path, [value * scale], units=unit)


def _carry_over(file: SafeFile, output: Output, copy: TreeCopy) -> None:
    scan, entry = output.scan, output.scan.storage.items["entry"]
    if entry != ENTRY:  # programs look in /exchange only, so it gets both names
        file[entry] = file[ENTRY]
    for name in file[ENTRY]:
        copy.substitute(f"{entry}/{name}", file[ENTRY][name], STALE_ATTRIBUTES)
    copy.run()
    if scan.angles is None:
        file[ENTRY].pop("theta", None)
    for name, count in N_REFERENCES.items():
        if (path := f"{ENTRY}/theta_{name}") in file and scan.angles is not None:
            replace_value(file, path, np.full(count, scan.angles[0]), units="degrees")
    if "current" in output.normalised_by and (old := hdf5.get(file, dxchange.CURRENT)) is not None:
        replace_value(file, dxchange.CURRENT, np.full(old.shape, np.nanmedian(old[()])))
    if "exposure" in output.normalised_by and scan.exposures is not None:
        for path in [*dxchange.FLAT_EXPOSURES, scan.storage.items["exposure"]]:
            if metadata.number(file, path) is not None:
                value = np.nanmedian(scan.exposures) / dxchange.seconds_per_unit(file, path, scan)
                replace_value(file, path, np.full(file[path].shape, value))
