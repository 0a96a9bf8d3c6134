"""Volumes written as other programs write them, and read back with none of our code."""

import struct

import imagecodecs
import numpy as np
import pytest
from PIL import Image

from ..slices.volumes import ringed

FLOATS = np.concatenate([ringed(), ringed()[::-1]])[:, 30:130, 25:135].astype(np.float32)
SPACING = 30e-6, 20e-6, 10e-6  # z, y, x


def levels(dtype):
    """The test volume, spread over much of an integer type."""
    if np.dtype(dtype).kind == "f":
        return FLOATS.astype(dtype)
    unit = (FLOATS - FLOATS.min()) / np.ptp(FLOATS)
    lowest, highest = {"u1": (20, 230), "u2": (100, 4000), "i2": (-900, 1900)}[dtype[-2:]]
    return np.rint(lowest + (highest - lowest) * unit).astype(dtype)


def itk():
    return pytest.importorskip("SimpleITK")


def write_with_itk(path, values, compressed=False):
    image = itk().GetImageFromArray(values)
    image.SetSpacing([1e3 * size for size in SPACING[::-1]])
    image.SetOrigin((1.5, -2, 3))
    itk().WriteImage(image, path, compressed)
    return path


def read_with_itk(path):
    """The values, and the geometry."""
    if path.is_dir():
        path = itk().ImageSeriesReader.GetGDCMSeriesFileNames(str(path))
    image = itk().ReadImage(path)
    return itk().GetArrayFromImage(image), (image.GetSpacing(), image.GetOrigin())


def write_pictures(folder, values, suffix, mode="L", name="bone_rec", **options):
    folder.mkdir(parents=True, exist_ok=True)
    for z, pixels in enumerate(values):
        image = Image.fromarray(pixels)
        if mode == "reversed palette":
            image = Image.fromarray(255 - pixels)
            image.putpalette(np.repeat(np.arange(255, -1, -1), 3).tolist())
        elif mode == "short palette":
            used, indices = np.unique(pixels, return_inverse=True)
            image = Image.fromarray(indices.reshape(pixels.shape).astype("u1"))
            image.putpalette(np.repeat(used, 3).tolist())
        elif pixels.dtype == "u1":
            image = image.convert(mode)
        image.save(folder / f"{name}{z + 95}{suffix}", **options)
    return folder


def pictures_in(folder, suffix):
    return sorted(folder.glob(f"*[0-9]{suffix}"), key=lambda file: (len(file.name), file.name))


def read_pictures(folder, suffix):
    def read(file):  # ITK cannot read a grey PNG with alpha
        return (
            imagecodecs.png_decode(file.read_bytes())
            if suffix == ".png"
            else read_with_itk(file)[0]
        )

    return np.stack([np.atleast_3d(read(file))[..., 0] for file in pictures_in(folder, suffix)])


def add_to_bmp_header(path, extra):
    """NRecon puts 56 bytes of its own between the palette and the pixels."""
    content = bytearray(path.read_bytes())
    (offset,) = struct.unpack_from("<I", content, 10)
    content[offset:offset] = extra
    struct.pack_into("<I4xI", content, 2, len(content), offset + len(extra))
    path.write_bytes(content)


def dicom_of(pixels, **items):
    pydicom = pytest.importorskip("pydicom")
    data = pydicom.Dataset()
    data.SOPClassUID, data.Modality = pydicom.uid.CTImageStorage, "CT"
    data.set_pixel_data(pixels, "MONOCHROME2", 12 if pixels.dtype == "u2" else 16)
    data.update({"SeriesInstanceUID": "1.2.3", "StudyInstanceUID": "1.2", "PatientName": "Pear"})
    data.update({"ImageType": ["ORIGINAL", "PRIMARY", "AXIAL"], **items})
    return data


def write_dicom(folder, values, scales=((2, -1000),), change=lambda data: None):
    """Neither the names nor the instance numbers are in the order of the positions."""
    folder.mkdir(parents=True, exist_ok=True)
    for z, number in enumerate(np.random.default_rng(0).permutation(len(values)).tolist()):
        data = dicom_of(values[z], InstanceNumber=number, PixelSpacing=[0.02, 0.01])
        data.ImageOrientationPatient = [0, 1, 0, 0, 0, -1]  # the slices follow along -x
        data.ImagePositionPatient = [round(5 - 0.03 * z, 4), 1, 2]
        data.RescaleSlope, data.RescaleIntercept = scales[z % len(scales)]
        data.private_block(0x0009, "maker", create=True).add_new(1, "LO", "kept")
        change(data)
        data.save_as(folder / f"IM{number}", enforce_file_format=True)
    return folder


VGI = """{{volume1}}
[representation]
size = 110 100 12
datatype = unsigned integer
bitsperelement = 8
[file1]
SkipHeader = {skip}
FileFormat = raw
Size = 110 100 12
Name = D:\\scans\\{name}
Datatype = {kind}
BitsPerElement = {bits}
{{volumeprimitive1}}
[section1]
name = section [0]
[geometry]
resolution = 0.01 0.02 0.03
unit = mm
"""
PCR = """[ROI]
ROI_SizeX=7
[VolumeData]
Volume_SizeX=110
Volume_SizeY=100
Volume_SizeZ=12
VoxelSizeRec=0,01
Format=5
VOL_File=S:\\Käfer\\{name}
"""
