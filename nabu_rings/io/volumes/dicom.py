"""DICOM: a series of files with one slice each, or one file with many."""

import os
import re
import struct
from dataclasses import replace
from pathlib import Path
from typing import Any

import imagecodecs
import numpy as np

from ...errors import InputError
from ..copies import CopyWriter, NewPixels
from ..folders.series import last_number
from ..frames import Packing
from ..messages import naming_damage, require
from ..paths import files_at
from ..planes import Plane, PlaneImages
from ..writer import Corrected, Output
from .formats import is_dicom
from .volume import Volume, spacing_in_metres

ALIKE = ["SeriesInstanceUID", "BitsAllocated", "PixelRepresentation"]
ALIKE += ["ImageOrientationPatient", "PixelSpacing"]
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
PIXEL_TAG = struct.Struct("<HH2sxxI")  # what comes before the pixels: group, element, kind, size
EVEN = 0.1  # the share by which the steps between slices may differ


def read(path: Path) -> Volume:
    planes, first = list[Plane](), None
    for file in _files(path):
        with naming_damage(file, "DICOM"):
            if (header := _header(file)) is not None:
                first = first or header
                _check_alike(first, header)
                count = header.get("NumberOfFrames") or 1
                planes += [_plane(file, header, frame) for frame in range(count)]
    if first is None:
        raise InputError(f"{path} is DICOM, but holds no image")
    planes, steps = _in_order(planes)
    # With one scale for all, the stored integers are corrected, so that they can be dithered.
    if len({plane.packing for plane in planes}) == 1:
        planes = [plane._replace(packing=Packing()) for plane in planes]
    is_even = np.ptp(steps) <= EVEN * np.median(steps)
    y, x = _item(first, 0, "PixelSpacing") or (0, 0)
    uneven = f"the slices are {min(steps):g} to {max(steps):g} mm apart: are some missing?"
    spacing = spacing_in_metres([x, y, np.mean(steps) * is_even], "mm")
    volume = Volume(path, "dicom", PlaneImages(planes, _decode), DicomWriter, spacing=spacing)
    warnings = () if is_even else (uneven,)
    return replace(volume, is_stated=first.get("Modality") == "CT", warnings=warnings)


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
    groups = [*([own[frame]] if own else []), *header.get("SharedFunctionalGroupsSequence", [])]
    for group in groups if key in SEQUENCES else []:
        if sequence := group.get(SEQUENCES[key]):
            return sequence[0].get(key)
    return header.get(key)


def _check_alike(first: Any, header: Any) -> None:
    for key in ALIKE:
        one, other = (_item(each, 0, key) for each in (first, header))
        is_close = key in SEQUENCES and one and other and np.allclose(one, other, 1e-3, 1e-4)
        if one != other and not is_close:
            raise InputError(
                f"the series is mixed: {key} is {one} in {first.filename}, and {other} in"
                f" {header.filename}. Choose one series with a pattern in quotes"
            )


def _plane(path: Path, header: Any, frame: int) -> Plane:
    """Describe one slice, with its number, and with its height along the axis in mm if stated."""
    place = {"number": float(header.get("InstanceNumber") or last_number(path)) + frame}
    if position := _item(header, frame, "ImagePositionPatient"):
        axes = _item(header, frame, "ImageOrientationPatient") or np.eye(2, 3)
        place["height"] = float(np.cross(*np.reshape(axes, (2, 3))) @ np.array(position, float))
    slope, intercept = (_item(header, frame, f"Rescale{name}") for name in ("Slope", "Intercept"))
    stored = np.dtype(f"<{'ui'[header.PixelRepresentation]}{header.BitsAllocated // 8}")
    packing = Packing(float(intercept or 0), float(slope or 1))
    return Plane(path, frame, (header.Rows, header.Columns), stored, None, place, packing)


def _in_order(planes: list[Plane]) -> tuple[list[Plane], np.ndarray]:
    """Sort by height, or by number if there is none. Also return the steps, or zeros."""
    heights = {plane.header.get("height") for plane in planes}
    key = "number" if None in heights or len(heights) == 1 else "height"
    planes = sorted(planes, key=lambda plane: plane.header[key])
    steps = np.diff([plane.header[key] for plane in planes])
    for i in np.flatnonzero(steps == 0):
        names = f"{planes[i].path} and {planes[i + 1].path}"
        raise InputError(f"the series is mixed: {names} are at the same position")
    return planes, steps if key == "height" else np.zeros(1)


def _decode(plane: Plane, lines: slice) -> np.ndarray:
    pydicom = require("pydicom", "dicom")
    path, uid = plane.path, pydicom.uid
    with naming_damage(path, "DICOM"), open(path, "rb") as file:
        syntax = pydicom.filereader.read_file_meta_info(path).TransferSyntaxUID
        is_ls = syntax in uid.JPEGLSTransferSyntaxes
        if not is_ls and syntax not in (uid.JPEGLossless, uid.JPEGLosslessSV1):
            source = pydicom.dcmread(file) if syntax.is_deflated else file
            return pydicom.pixels.pixel_array(source, index=plane.number)[lines]
        # Clinical archives use these, and pydicom has no decoder of its own for them.
        header = pydicom.dcmread(file, stop_before_pixels=True)
        file.seek(PIXEL_TAG.size, os.SEEK_CUR)
        count = header.get("NumberOfFrames") or 1
        packed = pydicom.encaps.get_frame(file, plane.number, number_of_frames=count)
        pixels = (imagecodecs.jpegls_decode if is_ls else imagecodecs.jpeg_decode)(packed)
        unused = header.BitsAllocated - header.BitsStored  # the shifts carry the sign over them
        return (pixels[lines].astype(plane.stored) << unused) >> unused


class DicomWriter(CopyWriter):
    """Writes a derived series, uncompressed, with new UIDs. Other items stay as they were."""

    suffixes = (".dcm", ".dicom", ".ima")
    can_compress = True

    def targets(self, path: Path, output: Output) -> dict[Path, Path]:
        """Leave out DICOMDIR, which lists the old UIDs."""
        targets = super().targets(path, output)
        return {old: new for old, new in targets.items() if old.name.upper() != "DICOMDIR"}

    def write(self, path: Path, output: Output, description: dict, corrected: Corrected) -> None:
        self.series = require("pydicom", "dicom").uid.generate_uid()
        self.derivation = f"Rings removed with nabu_rings {description['version']}"
        super().write(path, output, description, corrected)

    def rewrite(self, source: Path, target: Path, pixels: NewPixels) -> None:
        pydicom = require("pydicom", "dicom")
        self._mark_as_derived(header := pydicom.dcmread(source, stop_before_pixels=True), pydicom)
        lowest = -(2 ** (header.BitsStored - 1)) * header.PixelRepresentation
        count = header.get("NumberOfFrames") or 1
        size = count * header.Rows * header.Columns * header.BitsAllocated // 8
        if size >= 2**32 - 1:
            raise InputError(f"the copy of {source} would pass DICOM's limit of 4 GB")
        with open(target, "wb") as file:
            pydicom.dcmwrite(file, header, enforce_file_format=True)
            # The pixels follow slice by slice, so that a file of many need not fit in memory.
            kind = b"OB" if header.BitsAllocated == 8 else b"OW"
            file.write(PIXEL_TAG.pack(0x7FE0, 0x0010, kind, size + size % 2))
            for _, values in pixels:
                file.write(values.clip(lowest, lowest + 2**header.BitsStored - 1).data)
            file.write(bytes(size % 2))

    def _mark_as_derived(self, header: Any, pydicom: Any) -> None:
        original = pydicom.Dataset()
        original.ReferencedSOPClassUID = header.get("SOPClassUID")
        original.ReferencedSOPInstanceUID = header.get("SOPInstanceUID")
        header.SourceImageSequence, header.DerivationDescription = [original], self.derivation
        header.SeriesInstanceUID, header.SOPInstanceUID = self.series, pydicom.uid.generate_uid()
        name = header.get("SeriesDescription") or ""
        header.SeriesDescription = f"{name[:48]} rings removed".strip()
        kinds = header.get("ImageType") or []
        header.ImageType = ["DERIVED", "SECONDARY", *([] if isinstance(kinds, str) else kinds[2:])]
        for key in STALE:
            header.pop(key, None)
        header.file_meta.MediaStorageSOPInstanceUID = header.SOPInstanceUID
        header.file_meta.TransferSyntaxUID = pydicom.uid.ExplicitVRLittleEndian
        header.preamble = bytes(128)  # it can be a TIFF header that points to the old pixels
