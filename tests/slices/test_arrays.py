"""`remove_rings_from_slices`: what it removes, what it spares, and where it finds the centre."""

import numpy as np
import pytest
from scipy import ndimage

from nabu_rings import InputError, NoRingsWarning, OptionError, remove_rings_from_slices
from nabu_rings.methods.slices import Axis, SliceDeringer, find_axis
from nabu_rings.methods.slices.filters import blur
from nabu_rings.pipeline import backends, table

from .volumes import MIDDLE, NOISE, disc, gain, inside, ringed, rings, sample

CENTRE = (MIDDLE, MIDDLE)


def axis_of(volume):
    return find_axis(volume.__getitem__, volume.shape)


@pytest.mark.parametrize("turn", [180, 360])
def test_rings_go_and_the_input_and_its_mask_stay(turn):
    added = rings(turn=turn)
    volume = sample() + added
    result = remove_rings_from_slices(volume)
    assert result.dtype == np.float32 and gain(result, sample(), added) > 6
    assert (result[:, ~inside()] == 0).all() and (volume == sample() + added).all()


def test_one_slice_is_enough():
    result = remove_rings_from_slices(ringed()[0])
    assert result.shape == inside().shape and gain(result, sample()[0], rings()[0]) > 5


@pytest.mark.parametrize("crop", [np.s_[:, :], np.s_[45:, :130], np.s_[:100, 62:]])
def test_the_centre_and_the_end_of_the_half_rings_are_found_in_a_crop(crop):
    axis = axis_of(ringed()[:, crop[0], crop[1]])
    expected = [MIDDLE - (part.start or 0) for part in crop]
    assert np.allclose([axis.first, axis.last], expected, atol=0.25)
    assert np.degrees(axis.seam) == pytest.approx(180 - 20, abs=4)  # y points down


def test_a_leaning_axis_is_followed():
    shifts = np.outer(np.arange(6), (1, -2))
    volume, truth = (
        np.array([ndimage.shift(*pair, order=0) for pair in zip(stack, shifts, strict=True)])
        for stack in (ringed(), sample())
    )
    axis = axis_of(volume)
    assert np.allclose([axis.first, axis.last], MIDDLE + shifts[[0, -1]], atol=0.25)
    assert gain(remove_rings_from_slices(volume), truth, rings()) > 6


def test_a_clean_volume_is_barely_changed():
    clean = sample().astype(np.float32)
    assert (remove_rings_from_slices(clean) - clean).std() < 0.15 * NOISE
    assert (remove_rings_from_slices(clean, CENTRE) - clean).std() < 0.15 * NOISE


def test_a_crop_without_rings_stays_as_it_is_and_gives_a_warning():
    crop = sample()[:, 40:140, 50:150].astype(np.float32)
    with pytest.warns(NoRingsWarning, match="centre"):
        assert (remove_rings_from_slices(crop) == crop).all()


def test_a_wide_ring_alone_is_looked_for_about_the_middle_of_a_round_mask():
    y, x = np.indices(inside().shape) - 79.5
    ring = 0.1 * np.cos(np.hypot(y, x) / 1.5) * np.exp(-(((np.hypot(y, x) - 50) / 6) ** 2))
    added = ring * np.sin(np.arctan2(y, x)).clip(0) ** 0.25 * inside()
    truth = sample(1, np.ones(ring.shape))
    assert gain(remove_rings_from_slices(truth + added), truth, added) > 3


@pytest.mark.parametrize("off", [0, 1, 4])
@pytest.mark.parametrize("n_z", [1, 6])
def test_a_centred_tube_keeps_its_wall(off, n_z):
    wall = disc(MIDDLE + off, MIDDLE, 60) - disc(MIDDLE + off, MIDDLE, 56)
    truth = sample(n_z, 2 * wall)
    result = remove_rings_from_slices(truth + rings()[:n_z])
    assert result[:, wall == 1].mean() == pytest.approx(2, rel=0.03)
    assert gain(result, truth, rings()[:n_z]) > 3


@pytest.mark.parametrize("crop", [np.s_[50:, :], np.s_[:, :105], np.s_[60:, 55:], np.s_[:95, 20:]])
def test_a_tube_that_is_cropped_on_one_side_keeps_its_wall(crop):
    wall = disc(MIDDLE, MIDDLE, 60) - disc(MIDDLE, MIDDLE, 56)
    added = rings(start=0)[:, crop[0], crop[1]]
    truth = sample(shapes=2 * wall)[:, crop[0], crop[1]]
    result = remove_rings_from_slices(truth + added)
    assert result[:, wall[crop] == 1].mean() == pytest.approx(2, rel=0.03)
    assert gain(result, truth, added) > 3


def test_an_edge_that_the_mask_hides_on_one_side_is_kept_on_the_other():
    image = sample(1, np.ones(inside().shape))[0]
    image[MIDDLE:] += np.random.default_rng(0).normal(0, NOISE, image[MIDDLE:].shape)
    result = SliceDeringer(image.shape, Axis(CENTRE, CENTRE, 1)).remove_rings(image.copy())
    assert (result - image).std() < NOISE / 2


@pytest.mark.parametrize("radii", [(0, 50), (48, 52), (49, 51), (0, 4)])
def test_sharp_centred_shapes_in_a_clean_slice_are_spared(radii):
    radius = np.hypot(*np.indices(inside().shape) - MIDDLE)
    image = sample(1, (radii[0] <= radius) & (radius < radii[1]))
    assert (remove_rings_from_slices(image, CENTRE) - image).std() < 0.15 * NOISE


def test_integers_keep_their_mask_and_their_saturated_pixels(backend):
    def to_bytes(values):
        return np.rint(np.clip(40 + 130 * values, 0, 255)).astype(np.uint8)

    volume, truth = to_bytes(ringed()), to_bytes(sample()).astype(float)
    result = remove_rings_from_slices(volume, backend=backend, out=np.empty_like(volume))
    assert (result[:, ~inside()] == 40).all() and (result[volume == 255] == 255).all()
    assert gain(result, truth, volume - truth) > 5


def test_rings_of_under_half_a_level_go_from_integers_too():
    noise = np.random.default_rng(0).normal(100, 0.7, rings().shape)
    volume = np.rint(noise + 6 * rings()).astype(np.uint8)
    result = remove_rings_from_slices(volume, out=np.empty_like(volume))
    is_faint = abs(6 * rings()) < 0.4
    left = np.polyfit(6 * rings()[is_faint], result[is_faint], 1)[0]
    assert abs(left) < 0.35


def test_nans_stay_and_do_not_spread(backend):
    volume = np.where(inside(), ringed(), np.nan)
    volume[2, 70, 90], volume[3, 40, 80], volume[5] = np.nan, np.inf, np.nan
    result, known = remove_rings_from_slices(volume, backend=backend), np.isfinite(volume)
    np.testing.assert_array_equal(result[~known], volume[~known])
    assert gain(result[known], sample()[known], rings()[known]) > 6


def test_protected_pixels_are_neither_changed_nor_used(backend):
    mask, volume = disc(60, 70, 12) > 0, ringed()
    result = remove_rings_from_slices(volume, CENTRE, protect=mask, backend=backend)
    assert (result[:, mask] == volume[:, mask]).all()
    assert gain(result[:, ~mask], sample()[:, ~mask], rings()[:, ~mask]) > 6
    volume[:, mask] *= -7
    again = remove_rings_from_slices(volume, CENTRE, protect=mask, backend=backend)
    assert (again[:, ~mask] == result[:, ~mask]).all()


def test_strength_scales_what_is_removed():
    volume = ringed()
    none, half, whole = (volume - remove_rings_from_slices(volume, CENTRE, s) for s in (0, 0.5, 1))
    assert not none.any() and np.allclose(2 * half, whole, atol=1e-6)


@pytest.mark.parametrize("scale", [1e-9, 1e9])
def test_the_unit_of_the_values_has_no_bearing(scale):
    result = remove_rings_from_slices(scale * ringed()) / scale
    assert np.allclose(result, remove_rings_from_slices(ringed()), atol=NOISE / 10)


def test_slabs_threads_and_work_in_place_give_the_same_values(threads):
    volume = np.concatenate([ringed(), ringed()[::-1], ringed()])
    axis = axis_of(volume)._replace(last=(MIDDLE + 1.0, MIDDLE + 0.5))
    deringer = SliceDeringer(volume.shape, axis)
    threads(1)
    whole = deringer.remove_rings(volume, out=np.empty_like(volume))
    threads(3)
    first, last = deringer.rows_needed(7, 9, len(volume))
    slab = deringer.for_rows(first, last).remove_rings(volume[first:last].copy())
    assert (slab[7 - first : 9 - first] == whole[7:9]).all()
    assert (deringer.remove_rings(volume) == whole).all()


@pytest.mark.filterwarnings("ignore::nabu_rings.NoRingsWarning")
@pytest.mark.parametrize("shape", [(0, 20, 20), (1, 1), (2, 3, 50), (16, 16), (2, 17, 70)])
@pytest.mark.parametrize("centre", [None, (0, 0)])
def test_tiny_and_flat_volumes_come_back(shape, centre):
    assert (remove_rings_from_slices(np.full(shape, 3), centre) == np.full(shape, 3)).all()


@pytest.mark.parametrize(
    "options",
    [
        *({"centre": given} for given in (80, "80", "a,b", (1, 2, 3), (np.nan, 1), (1e6, 0))),
        {"strength": -1},
        {"protect": np.ones((3, 3), bool)},
        {"protect": np.ones((160, 160))},
    ],
)
def test_a_wrong_option_is_named(options):
    with pytest.raises(OptionError, match=next(iter(options))):
        remove_rings_from_slices(ringed(), **options)


@pytest.mark.parametrize("shape", [(9,), (2, 2, 20, 20)])
def test_other_shapes_are_refused(shape):
    with pytest.raises(InputError, match="2 or 3 dimensions"):
        remove_rings_from_slices(np.ones(shape))


@pytest.mark.parametrize("n", [1, 3, 50])
def test_the_compiled_blur_equals_the_array_operations(n):
    values = np.random.default_rng(0).normal(size=(2, 3, n)).astype(np.float32)
    np.testing.assert_allclose(blur(values, 1, 2, 4), blur(values, 1, 2, 4, axis=2), atol=1e-6)


def test_the_launches_on_a_device_grow_neither_with_the_slices_nor_the_threads(cupy, threads):
    from ..cuda_host.counting import counting

    counts = []
    for n_z in (3, 3, 12):  # the first has the self-check too
        threads(n_z)
        volume = cupy.asarray(np.resize(ringed()[:, 50:110, 50:110], (n_z, 60, 60)))
        deringer = table.SLICES.load("cuda")(volume.shape)
        with counting() as count:
            deringer.remove_rings(volume)
        counts.append(count.launches + count.array_operations)
    assert counts[1] == counts[2]


def test_a_device_array_gives_the_values_of_the_cpu(cupy):
    result = remove_rings_from_slices(cupy.asarray(ringed()))
    expected = remove_rings_from_slices(ringed(), backend="cpu")
    assert isinstance(result, cupy.ndarray) and (result.get() - expected).std() < NOISE / 100


def test_the_self_check_passes_and_notices_a_kernel_that_does_nothing(self_checked, monkeypatch):
    assert backends.why_not_on(0, table.SLICES) is None
    from nabu_rings.cuda.self_check import verdict

    def copy(self, image, *arguments):
        arguments[-1][...] = image

    monkeypatch.setattr(table.SLICES.load("cuda"), "_subtract_diameters", copy)
    assert "differs" in verdict(backends.check_of(table.SLICES), 0, afresh=True).failure
