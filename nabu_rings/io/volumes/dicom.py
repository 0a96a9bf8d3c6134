"""DICOM: a series of files with one slice each, or one file with many."""

import re
import struct
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any, cast

import imagecodecs
import numpy as np

from ...errors import InputError
from ..extras import require
from ..folders.copy_writer import FolderCopyWriter, Read
from ..writer import Corrected, Output
from .formats import files_at, is_dicom
from .slice_files import SliceFiles, check_alike
from .volume import Volume, naming_damage, spacing_in_metres

ALIKE = {"series": "SeriesInstanceUID", "height": "Rows", "width": "Columns"}
ALIKE |= {"number of bits": "BitsAllocated", "sign": "PixelRepresentation"}
# In a file of many slices, these sequences hold what a single slice has at the top.
SEQUENCES = {
    "ImagePositionPatient": "PlanePositionSequence",
    "ImageOrientationPatient": "PlaneOrientationSequence",
    "PixelSpacing": "PixelMeasuresSequence",
    "RescaleSlope": "PixelValueTransformationSequence",
    "RescaleIntercept": "PixelValueTransformationSequence",
}
# These would be untrue of the new pixels.
STALE = ["SmallestImagePixelValue", "LargestImagePixelValue", "IconImageSequence"]
STALE += ["ExtendedOffsetTable", "ExtendedOffsetTableLengths"]
EVEN = 0.1  # the share by which the steps between slices may differ


@dataclass(frozen=True)
class Slice:
    """One slice: its place on disk, its height along the axis in mm, and its scale."""

    place: tuple[Path, int]
    height: float | None
    number: int
    scale: tuple[float, float]


def read(path: Path) -> Volume:
    slices, facts = list[Slice](), {}
    for file in _files(path):
        with naming_damage(file, "DICOM"):
            header = _header(file)
            if header is None:
                continue
            pixel = [*map(float, _item(header, 0, "PixelSpacing") or [0, 0])]
            axes = np.array(_item(header, 0, "ImageOrientationPatient") or np.eye(2, 3), float)
            facts[file] = {name: header.get(key) for name, key in ALIKE.items()}
            facts[file] |= {"orientation": axes.ravel().round(2).tolist(), "pixel size": pixel}
            normal = np.cross(*axes.reshape(2, 3))
            for frame in range(int(header.get("NumberOfFrames") or 1)):
                position = _item(header, frame, "ImagePositionPatient")
                height = float(normal @ np.array(position, float)) if position else None
                number = int(header.get("InstanceNumber") or 0)
                slices.append(Slice((file, frame), height, number, _scale(header, frame)))
    if not slices:
        raise InputError(f"{path} is DICOM, but holds no image")
    check_alike(facts)
    slices, steps = _in_order(slices)
    first, is_even = _stored(*slices[0].place), np.ptp(steps) <= EVEN * np.median(steps)
    # With one scale for all, the stored integers are corrected, so that they can be dithered.
    is_uniform = len({each.scale for each in slices}) == 1
    images = SliceFiles(
        tuple(each.place for each in slices),
        (len(slices), first.shape[0], first.shape[1]),
        first.dtype if is_uniform else np.dtype(np.float32),
        _stored if is_uniform else partial(_scaled, {each.place: each.scale for each in slices}),
    )
    spacing = spacing_in_metres([*pixel[::-1], np.mean(steps) * is_even], "mm")
    scale = slices[0].scale if is_uniform else (1.0, 0.0)
    uneven = f"the slices are {min(steps):g} to {max(steps):g} mm apart: are some missing?"
    warnings = () if is_even else (uneven,)
    return Volume(path, "dicom", images, DicomWriter, None, spacing, scale, warnings=warnings)


def _files(path: Path) -> list[Path]:
    """List the DICOM files. One that is named like them, and is none, is a damaged slice."""
    found = {file: is_dicom(file) for file in files_at(path)}
    names = {file: re.sub(r"\d+", "#", file.name) for file in found}
    usual = {names[file] for file in found if found[file]}
    for file in (file for file in found if not found[file] and names[file] in usual):
        raise InputError(f"{file} is truncated, or is not DICOM")
    return [file for file in found if found[file]]


def _header(path: Path) -> Any:
    """Read all but the pixels, and check those. Return None for a report or the like."""
    header = require("pydicom", "dicom").dcmread(path, defer_size=256)
    pixels = header.get_item("PixelData", keep_deferred=True)
    if pixels is None and "Image" not in header.file_meta.MediaStorageSOPClassUID.name:
        return None
    syntax = header.file_meta.TransferSyntaxUID
    is_plain = not (syntax.is_compressed or syntax.is_deflated)
    if pixels is None or (is_plain and pixels.value_tell + pixels.length > path.stat().st_size):
        raise InputError(f"{path} is truncated")
    if not header.PhotometricInterpretation.startswith("MONOCHROME"):
        raise InputError(f"{path} is a colour picture: save the slices in grey levels")
    return header


def _item(header: Any, frame: int, key: str) -> Any:
    """Return an item of one slice, wherever the file keeps it."""
    own = header.get("PerFrameFunctionalGroupsSequence")
    for group in [
        *([own[frame]] if own else []),
        *header.get("SharedFunctionalGroupsSequence", []),
    ]:
        if sequence := group.get(SEQUENCES[key]):
            return sequence[0].get(key)
    return header.get(key)


def _scale(header: Any, frame: int) -> tuple[float, float]:
    slope, intercept = (_item(header, frame, f"Rescale{name}") for name in ("Slope", "Intercept"))
    return float(slope or 1), float(intercept or 0)


def _in_order(slices: list[Slice]) -> tuple[list[Slice], np.ndarray]:
    """Sort by position, or by number if there is none. Also return the steps, or a zero."""
    heights = {each.height for each in slices}
    if None in heights or len(heights) == 1:
        keys: list[Any] = [(each.number, each.place[1]) for each in slices]
    else:
        keys = [each.height for each in slices]
    order = sorted(range(len(slices)), key=keys.__getitem__)
    for one, other in pairwise(order):
        if keys[one] == keys[other]:
            names = " and ".join(str(slices[i].place[0]) for i in (one, other))
            raise InputError(f"{names} are at the same position, so the series is mixed")
    steps = np.diff(sorted(keys)) if isinstance(keys[0], float) else np.zeros(1)
    return [slices[i] for i in order], steps


def _stored(path: Path, frame: int) -> np.ndarray:
    pydicom = require("pydicom", "dicom")
    uid = pydicom.uid
    with naming_damage(path, "DICOM"):
        syntax = pydicom.filereader.read_file_meta_info(path).TransferSyntaxUID
        if syntax in (uid.JPEGLossless, uid.JPEGLosslessSV1, *uid.JPEGLSTransferSyntaxes):
            # Clinical archives use these, and pydicom has no decoder of its own for them.
            data, is_ls = pydicom.dcmread(path), syntax in uid.JPEGLSTransferSyntaxes
            count = int(data.get("NumberOfFrames") or 1)
            packed = pydicom.encaps.get_frame(data.PixelData, frame, number_of_frames=count)
            pixels = (imagecodecs.jpegls_decode if is_ls else imagecodecs.jpeg_decode)(packed)
            unused = data.BitsAllocated - data.BitsStored  # the shifts carry the sign over them
            return (pixels.astype(_stored_type(data)) << unused) >> unused
        source = pydicom.dcmread(path) if syntax.is_deflated else path
        pixels = pydicom.pixels.pixel_array(source, index=frame)
    return pixels.astype(pixels.dtype.newbyteorder("="), copy=False)


def _stored_type(header: Any) -> np.dtype:
    return np.dtype(f"<{'ui'[header.PixelRepresentation]}{header.BitsAllocated // 8}")


def _scaled(scales: dict[Any, tuple[float, float]], path: Path, frame: int) -> np.ndarray:
    slope, intercept = scales[path, frame]
    return slope * _stored(path, frame) + intercept


class DicomWriter(FolderCopyWriter):
    """Writes a derived series, uncompressed, with new UIDs. Other items stay as they were."""

    suffixes = (".dcm", ".dicom", ".ima")

    def file_of_each_image(self, output: Output) -> list[Path]:
        return [path for path, _ in cast(SliceFiles, output.frames.images).places]

    def sources(self, output: Output) -> list[Path]:
        """Leave out DICOMDIR, which lists the old UIDs."""
        return [file for file in super().sources(output) if file.name.upper() != "DICOMDIR"]

    def write(
        self, path: Path, output: Output, description: dict[str, Any], corrected: Corrected
    ) -> None:
        self.series = require("pydicom", "dicom").uid.generate_uid()
        self.derivation = f"Rings removed with nabu_rings {description['version']}"
        super().write(path, output, description, corrected)

    def rewrite(
        self, source: Path, target: Path, images: range, output: Output, read: Read
    ) -> None:
        pydicom, places = require("pydicom", "dicom"), cast(SliceFiles, output.frames.images).places
        header = pydicom.dcmread(source, stop_before_pixels=True)
        self._mark_as_derived(header, pydicom)
        dtype, bits = _stored_type(header), header.BitsStored
        lowest = -(2 ** (bits - 1)) if dtype.kind == "i" else 0
        frames = sorted((places[z][1], z) for z in images if places[z][0] == source)
        size = len(frames) * header.Rows * header.Columns * dtype.itemsize
        if size >= 2**32 - 1:
            raise InputError(f"the copy of {source} would pass DICOM's limit of 4 GB")
        with open(target, "wb") as file:
            pydicom.dcmwrite(file, header, enforce_file_format=True)
            # The pixels follow slice by slice, so that a file of many need not fit in memory.
            kind = b"OB" if dtype.itemsize == 1 else b"OW"
            file.write(struct.pack("<HH2sxxI", 0x7FE0, 0x0010, kind, size + size % 2))
            for frame, z in frames:
                values = read(z)
                if values.dtype.kind == "f":
                    slope, intercept = _scale(header, frame)
                    values = np.rint((values - intercept) / slope)
                file.write(values.clip(lowest, lowest + 2**bits - 1).astype(dtype).data)
            file.write(bytes(size % 2))

    def _mark_as_derived(self, header: Any, pydicom: Any) -> None:
        original = pydicom.Dataset()
        original.ReferencedSOPClassUID = header.get("SOPClassUID")
        original.ReferencedSOPInstanceUID = header.get("SOPInstanceUID")
        header.SourceImageSequence, header.DerivationDescription = [original], self.derivation
        header.SeriesInstanceUID, header.SOPInstanceUID = self.series, pydicom.uid.generate_uid()
        header.SeriesDescription = (
            f"{(header.get('SeriesDescription') or '')[:48]} rings removed".strip()
        )
        kinds = header.get("ImageType") or []
        header.ImageType = ["DERIVED", "SECONDARY", *([] if isinstance(kinds, str) else kinds[2:])]
        for key in STALE:
            header.pop(key, None)
        header.file_meta.MediaStorageSOPInstanceUID = header.SOPInstanceUID
        header.file_meta.TransferSyntaxUID = pydicom.uid.ExplicitVRLittleEndian
        header.preamble = bytes(128)  # it can be a TIFF header that points to the old pixels
