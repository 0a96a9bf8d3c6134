"""Laying out NXtomo, DXchange and plain HDF5 outputs.

The data is one contiguous float32 dataset, whose space is reserved here and filled by `RawImages`.
"""

from contextlib import ExitStack
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from . import dxchange, hdf5, metadata, nxtomo, record
from .raw import RawImages
from .writing import Output

N_REFERENCES = 2  # an NXtomo starts with one dark and one flat
ROWS_A_WRITE = 64
# What an NXtomo input says beyond the `Scan`, and a reconstruction needs: above all, the flips of
# the detector and the field of view. The attributes say how those are to be understood.
NXTOMO_ATTRIBUTES = ["version", "NeXus_Coordinate_System"]
NXTOMO_ITEMS = [
    *["title", "start_time", "end_time", "beam", "instrument/name", "instrument/beam"],
    *(f"instrument/source/{name}" for name in ["name", "type", "probe", "distance"]),
    *(f"sample/{name}" for name in ["name", "propagation_distance", "transformations"]),
    *(f"sample/{axis}_translation" for axis in "xyz"),
    *(f"sample/{axis}_pixel_size" for axis in "xy"),
    *(
        f"instrument/detector/{name}"
        for name in [
            *["x_pixel_size", "y_pixel_size", "distance", "count_time", "tomo_n"],
            *["field_of_view", "half_acquisition", "x_flipped", "y_flipped", "transformations"],
            *["x_rotation_axis_pixel_position", "estimated_cor_from_motor"],
        ]
    ),
]
NEXUS_CLASSES = {
    "instrument": "NXinstrument",
    "instrument/detector": "NXdetector",
    "instrument/beam": "NXbeam",
    "instrument/source": "NXsource",
    "sample": "NXsample",
    "data": "NXdata",
}
# Attributes of a plain dataset that stay true of the corrected one.
PLAIN_ATTRIBUTES = ["axes", "interpretation", "description", "long_name"]


def create(path: Path, output: Output, description: dict[str, Any]) -> None:
    """Write everything but the corrected pixels."""
    with ExitStack() as stack:
        file = h5py.File(path, "w", alignment_threshold=2**16, alignment_interval=4096)
        stack.enter_context(file)
        source = None
        if output.scan.format == output.format:
            source = stack.enter_context(hdf5.open_file(output.scan.path))
        if output.format == "nxtomo":
            _create_nxtomo(file, output, source)
        elif output.format == "dxchange":
            _create_dxchange(file, output)
        else:
            _create_plain(file, output, source, description["steps"]["flat_field"])
        record.write(file, output.scan, description)


def pixels(path: Path, output: Output) -> RawImages:
    with h5py.File(path, "r") as file:
        offset = file[output.dataset].id.get_offset()
    if output.format == "nxtomo":
        offset += N_REFERENCES * 4 * output.shape[1] * output.shape[2]
    return RawImages.in_a_row(path, offset, output.shape, np.float32)


def _reserve(file: h5py.File, path: str | None, shape: tuple[int, ...]) -> h5py.Dataset:
    properties = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
    properties.set_alloc_time(h5py.h5d.ALLOC_TIME_EARLY)
    properties.set_fill_time(h5py.h5d.FILL_TIME_NEVER)
    group_path, _, name = str(path).rpartition("/")
    group = file.require_group(group_path or "/")
    space = h5py.h5s.create_simple(shape)
    h5py.h5d.create(group.id, name.encode(), h5py.h5t.NATIVE_FLOAT, space, dcpl=properties)
    return group[name]


def _fill_frame(dataset: h5py.Dataset, frame: int, value: float) -> None:
    _, n_z, n_x = dataset.shape
    for start in range(0, n_z, ROWS_A_WRITE):
        n_rows = min(ROWS_A_WRITE, n_z - start)
        dataset[frame, start : start + n_rows] = np.full((n_rows, n_x), value, np.float32)


def _create_plain(
    file: h5py.File, output: Output, source: h5py.File | None, changes_units: bool
) -> None:
    data = _reserve(file, output.dataset, output.shape[output.scan.is_2d :])
    if source is None:
        if not output.scan.is_2d:
            data.attrs["axes"] = "theta:y:x" if output.layout == "projections" else "y:theta:x"
        return
    attributes = source[output.dataset].attrs
    for name in PLAIN_ATTRIBUTES + ([] if changes_units else ["units"]):
        if name in attributes:
            data.attrs[name] = attributes[name]


def _create_dxchange(file: h5py.File, output: Output) -> None:
    scan = output.scan
    file["implements"] = "exchange:measurement"
    _reserve(file, output.dataset, output.shape).attrs["axes"] = "theta:y:x"
    for name, value in [("white", 1), ("dark", 0)]:
        frames = _reserve(file, f"/exchange/data_{name}", (1, *output.shape[1:]))
        frames.attrs["axes"] = f"theta_{name}:y:x"
        _fill_frame(frames, 0, value)
    if scan.angles is not None:
        file.create_dataset("/exchange/theta", data=scan.angles).attrs["units"] = "degrees"
    file.require_group("measurement")
    for path, known, scale, unit in [
        (dxchange.PIXEL_SIZES[0], scan.pixel_size, 1e6, "um"),
        (dxchange.ENERGIES[0], scan.energy, 1, "keV"),
        (dxchange.DISTANCES[0], scan.distance, 1e3, "mm"),
    ]:
        if known is not None:  # as lists of one, like the acquisition software's
            file.create_dataset(path, data=[known * scale]).attrs["units"] = unit


def _create_nxtomo(file: h5py.File, output: Output, source: h5py.File | None) -> None:
    scan = output.scan
    n_angles, n_z, n_x = output.shape
    data = _reserve(file, output.dataset, (N_REFERENCES + n_angles, n_z, n_x))
    data.attrs["interpretation"] = "image"
    _fill_frame(data, 0, 0)
    _fill_frame(data, 1, 1)

    entry = file[output.entry]
    entry["definition"] = "NXtomo"
    keys = np.array([nxtomo.DARK, nxtomo.FLAT] + [nxtomo.PROJECTION] * n_angles, np.int32)
    entry["instrument/detector/image_key"] = keys
    entry["instrument/detector/image_key_control"] = keys
    angles = np.zeros(n_angles) if scan.angles is None else scan.angles
    entry["sample/rotation_angle"] = _with_references(angles)
    entry["sample/rotation_angle"].attrs["units"] = "degree"
    if source is not None:
        _carry_over(source[scan.entry], entry, output)
    if output.assumes_full_field:
        entry["instrument/detector/field_of_view"] = "Full"  # nabu stops without one
    # tomoscan fails without a pixel size.
    for axis in "xy":
        path = f"instrument/detector/{axis}_pixel_size"
        record.write_quantity(entry, path, scan.pixel_size or record.ASSUMED_PIXEL_SIZE, "m")
    record.write_quantity(entry, "instrument/detector/distance", scan.distance, "m")
    record.write_quantity(entry, "instrument/beam/incident_energy", scan.energy, "keV")

    for path in [data.name, "instrument/detector/image_key", "sample/rotation_angle"]:
        target = entry[path].name
        entry["data/" + target.rpartition("/")[2]] = h5py.SoftLink(target)
    for path, nexus_class in NEXUS_CLASSES.items():
        if path in entry:
            entry[path].attrs["NX_class"] = nexus_class
    entry["data"].attrs["signal"] = "data"
    entry.attrs.update(NX_class="NXentry", definition="NXtomo", default="data")
    file.attrs.update(NX_class="NXroot", default=output.entry[1:])


def _with_references(per_projection: np.ndarray) -> np.ndarray:
    return np.concatenate([per_projection[:1]] * N_REFERENCES + [per_projection])


def _carry_over(source: h5py.Group, entry: h5py.Group, output: Output) -> None:
    """Copy values and never links, so that the output stands alone."""
    projections = output.scan.projections
    for name in NXTOMO_ATTRIBUTES:
        if name in source.attrs:
            entry.attrs[name] = source.attrs[name]
    for item in NXTOMO_ITEMS:
        node = hdf5.get(source, item)
        below = list(hdf5.walk(node, item)) if isinstance(node, h5py.Group) else []
        for path, original in [(item, node), *below]:
            if isinstance(original, h5py.Group):
                copy = entry.require_group(path)
            elif isinstance(original, h5py.Dataset) and _is_worth_copying(path, original):
                value = original[()]
                if original.shape == projections.images.shape[:1]:
                    value = _with_references(value[projections.indices])
                copy = entry.create_dataset(path, data=value, dtype=original.dtype)
            else:
                continue
            copy.attrs.update({key: original.attrs[key] for key in original.attrs if key.islower()})
            if "NX_class" in original.attrs:
                copy.attrs["NX_class"] = original.attrs["NX_class"]


def _is_worth_copying(path: str, dataset: h5py.Dataset) -> bool:
    """Diamond's files hold NaN, 0 or a text where a length is unknown, or leave out its unit."""
    if not dataset.size or dataset.ndim > 1:
        return False
    if path.endswith("size") and not (metadata.units(dataset) and np.all(dataset[()])):
        return False
    if path.endswith(("size", "distance", "position")):
        return dataset.dtype.kind in "fiu" and bool(np.isfinite(dataset[()]).all())
    return True
