"""Slices and axes, against Gaussian blobs, whose projections have a closed form."""

import numpy as np
import pytest
from scipy import ndimage

from nabu_rings import open_scan
from nabu_rings.demo.simulation import project_rock
from nabu_rings.pictures.drawing import resized
from nabu_rings.pictures.greys import stretched
from nabu_rings.pipeline.files.processing import make_processing
from nabu_rings.report.axis import find_geometry
from nabu_rings.report.geometry import Geometry
from nabu_rings.report.slices import reconstruct

N_X = 200
# Right, up, width and height of each blob.
BLOBS = [(0, 5, 22, 0.5), (45, 20, 5, 1), (-30, -50, 7, 0.7), (-12, 9, 4, -0.4), (20, -62, 4, 1)]
HALF, WHOLE = np.arange(300) * 0.6, np.arange(600) * 0.6
GOLDEN = np.sort(np.arange(377) * 111.246 % 180)
UNEVEN = np.r_[np.arange(0, 60, 0.2), np.arange(60, 180, 0.8)]

SCANS = {
    "half a turn": (HALF, 103.3),
    "with its end": (np.linspace(0, 180, 301), 92.8),
    "backwards": (90 - HALF, 101.6),
    "three quarters": (np.arange(450) * 0.6, 97.2),
    "a whole turn": (WHOLE, 95.4),
    "an odd whole turn": (np.linspace(0, 360, 501, endpoint=False), 104.9),
    "two turns": (np.arange(900) * 0.8, 99.5),
    "half-acquisition, left": (WHOLE, 19.7),
    "half-acquisition, right": (WHOLE, 176.2),
    "golden ratio": (GOLDEN, 101.1),
    "uneven": (UNEVEN, 98.0),
}


def projections(angles, axis):
    radians, sinogram = np.radians(angles)[:, None], 0
    for right, up, width, height in BLOBS:
        off = np.arange(N_X) - axis - right * np.cos(radians) - up * np.sin(radians)
        sinogram += height * width * np.sqrt(2 * np.pi) * np.exp(-(off**2) / (2 * width**2))
    return sinogram


def truth(field, size):
    x = (np.arange(size) - size // 2) * field / size
    squares = [(x - right) ** 2 + (-x[:, None] - up) ** 2 for right, up, _, _ in BLOBS]
    return sum(h * np.exp(-s / (2 * w**2)) for s, (_, _, w, h) in zip(squares, BLOBS, strict=True))


def with_faults(sinogram):
    rng = np.random.default_rng(0)
    faulty = sinogram + rng.normal(0, 0.1, sinogram.shape) + rng.normal(0, 0.2, sinogram.shape[1])
    faulty[:, [60, 131]] = 80
    return faulty


@pytest.mark.parametrize("name", SCANS)
def test_the_slice_is_the_sample(name):
    angles, axis = SCANS[name]
    image = reconstruct(projections(angles, axis), Geometry(angles, axis, N_X), 130, 130)
    assert abs(image - truth(130, 130)).max() < 0.015


@pytest.mark.parametrize(("field", "size"), [(40, 201), (130, 111), (33.3, 64)])
def test_any_magnification(field, size):
    image = reconstruct(projections(HALF, 99.9), Geometry(HALF, 99.9, N_X), field, size)
    assert abs(image - truth(field, size)).max() < 0.015


def test_it_agrees_with_scikit_image():
    iradon = pytest.importorskip("skimage.transform").iradon
    sinogram = project_rock(np.random.default_rng(0), HALF, 100, 1, 201)[:, 0]
    sinogram = ndimage.gaussian_filter1d(sinogram, 1)  # the two interpolate differently
    expected = iradon(sinogram.T, HALF, filter_name="shepp-logan", interpolation="cubic")
    image = reconstruct(sinogram, Geometry(HALF, 100, 201), 201, 201)
    middle = np.s_[35:-35, 35:-35]
    assert np.std((image - expected)[middle]) < 0.005 * np.std(expected[middle])


@pytest.mark.parametrize("name", SCANS)
def test_the_axis_is_found_despite_stripes(name):
    angles, axis = SCANS[name]
    geometry = find_geometry(with_faults(projections(angles, axis)), angles)
    assert geometry.axis == pytest.approx(axis, abs=0.3)
    assert not geometry.warnings


@pytest.mark.parametrize(
    "name", ["half a turn", "a whole turn", "an odd whole turn", "half-acquisition, left"]
)
def test_unknown_angles_are_guessed(name):
    angles, axis = SCANS[name]
    geometry = find_geometry(with_faults(projections(angles, axis)), None)
    np.testing.assert_allclose(geometry.angles, angles, atol=0.8)
    assert geometry.axis == pytest.approx(axis, abs=0.3)


@pytest.mark.parametrize("width", [300, 400, 800])
def test_a_sample_wider_than_the_detector(width):
    sinogram = project_rock(np.random.default_rng(0), HALF, width // 2 + 0.2, 1, width)[:, 0]
    sinogram = sinogram[:, width // 2 - 110 :][:, :N_X]
    assert find_geometry(sinogram, HALF).axis == pytest.approx(110.2, abs=0.5)


@pytest.mark.parametrize(("angles", "noise"), [(HALF, 0.05), (WHOLE, 0.15)], ids=["half", "whole"])
def test_the_axis_is_found_in_noise(angles, noise):
    for seed in range(4):
        rng = np.random.default_rng(seed)
        axis = rng.uniform(240, 270)
        sinogram = rng.normal(project_rock(rng, angles, axis, 1, 512)[:, 0], noise)
        assert find_geometry(sinogram, angles).axis == pytest.approx(axis, abs=0.7)


def test_half_acquisition_shows_the_doubled_field():
    assert Geometry(WHOLE, 19.5, N_X).field_of_view == 360
    assert Geometry(HALF, 89.5, N_X).field_of_view == 180


@pytest.mark.parametrize(
    ("sinogram", "angles"),
    [
        (np.zeros((300, N_X)), None),
        (np.random.default_rng(0).normal(size=(300, N_X)), HALF),
        (np.random.default_rng(0).normal(size=(600, N_X)), WHOLE),
        (projections(HALF / 2, 90), HALF / 2),
    ],
    ids=["blank", "air", "air over a turn", "a quarter turn"],
)
def test_an_axis_that_cannot_be_found_is_not_invented(sinogram, angles):
    geometry = find_geometry(sinogram, angles)
    assert geometry.axis == 99.5
    assert "not found" in geometry.warnings[0]


@pytest.mark.parametrize(
    ("name", "row", "span"), [("tooth.h5", 0, 180), ("neutron.tif", 0, 360), ("savu_tiff", 67, 180)]
)
def test_real_axes_agree_with_algotom(data_dir, name, row, span):
    calculation = pytest.importorskip("algotom.prep.calculation")
    scan = open_scan(data_dir / name)
    sinogram = make_processing(scan, "munch").attenuation(range(row, row + 1))[:, 0]
    geometry = find_geometry(sinogram, None)
    if span == 360:
        expected = calculation.find_center_360(sinogram, 100, ncore=1)[0]
    else:
        near = round(geometry.axis)
        expected = calculation.find_center_vo(sinogram, near - 15, near + 15, ncore=1)
    assert geometry.angles[-1] == pytest.approx(span, abs=2.1)
    assert geometry.axis == pytest.approx(expected, abs=1)


def test_shrinking_keeps_every_stripe():
    for column in range(100, 106):
        assert resized(np.eye(1, 2400, column).repeat(9, axis=0), 3, 480).max() > 0.19


def test_the_grey_scale_keeps_order_and_ignores_a_wild_image():
    rng = np.random.default_rng(0)
    image = rng.normal(0, 0.01, (64, 64)) + (rng.random((64, 64)) < 0.2)
    scale = stretched([image, image, 1000 * image])
    assert np.all(np.diff(scale.greys) > 0)
    assert scale(1.0) - scale(0.0) > 0.5
    assert scale(0.01) - scale(-0.01) > 3 * (scale(0.51) - scale(0.49))
