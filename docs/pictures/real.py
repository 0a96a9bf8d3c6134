"""Draw real scans before and after: ``python -m docs.pictures.real``, with NABU_RINGS_DATA set."""

import io

import numpy as np

from benchmarks.quality.hybrids import data_folder, real_attenuation
from nabu_rings import remove_rings
from nabu_rings.pictures.drawing import Sheet
from nabu_rings.pictures.greys import stretched
from nabu_rings.report.geometry import Geometry
from nabu_rings.report.slices import reconstruct

from .make import EDGE, GAP, keep

PANEL = 340
METHODS = ("auto", "vo", "munch")


def as_slice(degrees, axis, width, ceiling):
    """Show the slice, with values above `ceiling` as white, so that faint rings can be seen."""

    def show(sino):
        geometry = Geometry(degrees, axis, sino.shape[1])
        return np.minimum(reconstruct(sino, geometry, width, PANEL), ceiling)

    return show


def as_sinogram(columns):
    def show(sino):
        part = sino[:, columns]
        return part[np.ix_(*(np.arange(PANEL) * n // PANEL for n in part.shape))]

    return show


def scans():
    """Yield each scan's title, its attenuation, its angles and the way to show it."""
    sinos, degrees = real_attenuation("tooth.h5")
    yield "A tooth: slice", sinos, degrees, as_slice(degrees, 295.5, 480, 0.002)
    sinos = real_attenuation("neutron.tif")[0]
    degrees = np.linspace(0, 360, sinos.shape[1])
    yield "Neutrons: slice", sinos, degrees, as_slice(degrees, 244.7, 360, 0.004)
    sinos = -np.log(np.load(data_folder() / "i12_blob.npy"))[None]
    yield "A saturated blob: sinogram", sinos, None, as_sinogram(slice(115, 285))
    sinos = -np.log(np.load(data_folder() / "stitched.npy").swapaxes(0, 1))
    yield "Two joined views: sinogram", sinos, None, as_sinogram(slice(None))


def draw(file):
    rows = list(scans())
    sheet = Sheet(EDGE + (1 + len(METHODS)) * (PANEL + GAP), EDGE + len(rows) * (PANEL + GAP))
    starts = EDGE + (PANEL + GAP) * np.arange(max(len(rows), 1 + len(METHODS)))
    for left, name in zip(starts, ["uncorrected", *METHODS], strict=False):
        sheet.text(left + PANEL // 2, 8, name, 17, "Sans-Bold", anchor="ma")
    for top, (title, sinos, degrees, show) in zip(starts, rows, strict=False):
        results = [remove_rings(sinos, m, angles=degrees, data_kind="attenuation") for m in METHODS]
        images = [show(each[0]) for each in [sinos, *results]]
        sheet.text_upward(6, top + PANEL // 2, title, 17, "Sans-Bold")
        for left, image in zip(starts, images, strict=False):
            sheet.image(left, top, stretched(images[1:2]).as_bytes(image))
    sheet.picture.save(file, format="png")


if __name__ == "__main__":
    draw(picture := io.BytesIO())
    keep(picture, "real.webp")
