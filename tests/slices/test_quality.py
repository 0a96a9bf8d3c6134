"""Soft rings go, walls stay, and no crop, window or blur of a real scan's slices gets worse."""

from functools import cache

import numpy as np
import pytest
from numpy.linalg import norm
from scipy import ndimage

from benchmarks.quality import hybrids
from benchmarks.slices.volumes import reconstruct
from nabu_rings import remove_rings, remove_rings_from_slices
from nabu_rings.methods.slices import Axis, SliceDeringer

from . import volumes

pytestmark = pytest.mark.filterwarnings("ignore::nabu_rings.NoRingsWarning")

RADIUS = np.hypot(*(np.indices((512, 512)) - np.reshape([231.3, 278.6], (2, 1, 1))))


def with_soft_rings(level, grain, wall):
    """A porous rod in a tube, and rings five pixels wide."""
    rng = np.random.default_rng(0)
    pores = ndimage.gaussian_filter(rng.standard_normal(RADIUS.shape), 3) > 0.05
    truth = (1 - 0.3 * pores) * (RADIUS < 200) + wall * (abs(RADIUS - 206) < 6)
    truth = ndimage.gaussian_filter(truth + rng.normal(0, 0.1, RADIUS.shape), 1.2)
    truth += rng.normal(0, grain, RADIUS.shape)
    profile = ndimage.gaussian_filter1d(rng.standard_normal(1600), 8)
    rings = np.interp(RADIUS, np.arange(1600) / 4, profile / profile.std())
    return truth, level * rings * np.sqrt(50 / (RADIUS + 20))


def share_left(truth, rings, zone):
    return norm((remove_rings_from_slices(truth + rings) - truth)[zone]) / norm(rings[zone])


def test_soft_rings_go_and_the_wall_of_the_tube_stays():
    truth, rings = with_soft_rings(0.1, 0.005, 2)
    assert share_left(truth, rings, RADIUS < 185) < 0.4
    assert share_left(truth, rings, abs(RADIUS - 206) < 15) < 1.01


def test_the_centre_of_soft_rings_is_found_under_grain():
    assert share_left(*with_soft_rings(0.06, 0.15, 0), RADIUS < 185) < 0.7


@pytest.mark.parametrize("blur", [0.6, 1.5])
def test_concentric_layers_are_not_taken_for_soft_rings(blur):
    truth, rings = with_soft_rings(0.01, 0.005, 0)
    truth += ndimage.gaussian_filter(0.5 * (RADIUS % 22 < 9) * (RADIUS < 200), blur)
    assert share_left(truth, rings, RADIUS < 250) < 1.1


@pytest.mark.parametrize(
    "radii",
    [range(30, 36), range(30, 48, 3), range(20, 68, 8), [50, 50, 50, -9, -9, -9]],
    ids=["cone", "blunt", "flat", "top"],
)
def test_a_wall_that_changes_along_z_stays(radii):
    truth = volumes.sample(6, np.array([volumes.disc(80.5, 80, radius) for radius in radii]))
    rings = volumes.rings() / 2
    assert volumes.gain(remove_rings_from_slices(truth + rings), truth, rings) > 1


def test_wide_half_rings_at_one_radius_are_not_taken_for_a_wall():
    y, x = np.indices((volumes.SIZE,) * 2) - 80
    truth = volumes.sample(6, volumes.disc(84, 83, 70))
    rings = 0.06 * np.tanh(y / 6) * np.exp(-(((np.hypot(y, x) - 30) / 3) ** 2))
    deringer = SliceDeringer(truth.shape, Axis((80, 80), (80, 80), 6))
    assert volumes.gain(deringer.remove_rings(truth + rings), truth, rings) > 1


@pytest.mark.parametrize("off", [2, 7, 12])
def test_a_wall_well_off_the_centre_stays(off):
    truth = volumes.sample(1, 2 * volumes.disc(80 + off, 80, 62) - volumes.disc(80 + off, 80, 54))
    rings = volumes.rings(start=0)[:1]
    assert volumes.gain(remove_rings_from_slices(truth + rings), truth, rings) > 3


@pytest.mark.parametrize("off", [0, 0.7, 3])
@pytest.mark.parametrize("blur", [0.5, 1.5])
def test_the_rim_of_an_8_bit_rod_stays_though_its_air_is_clipped(off, blur):
    rng, radius = np.random.default_rng(0), np.hypot(*(np.indices((256, 256)) - 127.5 - off))
    rod = ndimage.gaussian_filter(60.0 * (radius < 90), blur) + rng.normal(-6, 1.5, (3, 256, 256))
    rod = np.rint(rod.clip(0)).astype(np.uint8)
    result = remove_rings_from_slices(rod, (127.5, 127.5), out=np.empty_like(rod))
    assert abs(result.astype(int) - rod).max() <= 1


@cache
def real_slices(name):
    """The slices of a real scan, and of the same scan with its stripes removed."""
    if hybrids.data_folder() is None:
        pytest.skip("NABU_RINGS_DATA is not the folder of real scans")
    sinos, degrees, axis = hybrids.SAMPLES[name]()
    sinos = sinos[:3].astype(np.float32)
    clean = remove_rings(sinos, angles=degrees, data_kind="attenuation", axis=axis)
    return np.split(reconstruct(np.concatenate([sinos, clean]), np.radians(degrees), axis), 2)


def assert_no_worse(ringed, truth):
    ringed = ringed.astype(np.float32)
    assert norm(remove_rings_from_slices(ringed) - truth) <= 1.01 * norm(ringed - truth)


@pytest.mark.parametrize("first", [200, 250, 300])
def test_a_crop_of_the_tooth_keeps_its_enamel(first):
    assert_no_worse(*(v[:, first : first + 200, first : first + 200] for v in real_slices("tooth")))


@pytest.mark.parametrize("name", hybrids.SAMPLES)
@pytest.mark.parametrize("change", ["crop", "strip", "window", "blur"])
def test_no_change_to_real_slices_makes_them_come_out_worse(name, change):
    for seed in range(3):
        rng, pair = np.random.default_rng([seed, len(change)]), np.array(real_slices(name))
        size = pair.shape[-1]
        if change == "window":
            low, high = np.percentile(pair[1], rng.uniform((0, 90), (70, 100)))
            pair = np.rint(255 * np.clip((pair - low) / (high - low), 0, 1))
        if change == "blur":
            pair = ndimage.gaussian_filter(pair, rng.uniform(0.7, 3), axes=(2, 3))
        shape = rng.integers(size // 4, size, 2)
        if change == "strip":
            shape = rng.permutation([rng.integers(16, 50), size])
        y, x = rng.integers(size - shape + 1)
        assert_no_worse(*pair[..., y : y + shape[0], x : x + shape[1]])
