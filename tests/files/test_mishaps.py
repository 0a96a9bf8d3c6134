"""Ordinary mishaps of a beamtime give the right image or a refusal, and never a wrong image."""

import numpy as np
import pytest
from scipy import ndimage

from nabu_rings import InputError, correct_file, open_scan

from . import scans

N, N_Z, N_X, BEAM, DARK = 60, 4, 128, 20000, 100
QUICK = "mean-subtraction"
ANGLES = np.arange(N) * 3.0


def sample(radius=0.4, angles=ANGLES):
    """The transmission of a rod beside the axis."""
    x = np.linspace(-1, 1, N_X) - 0.2 * np.cos(np.radians(angles))[:, None, None]
    return np.exp(-2 * np.sqrt(np.maximum(radius**2 - x**2, 0))) * np.ones((N_Z, 1))


def exposed(light, count=5, seed=0):
    pattern = np.random.default_rng(1).normal(1, 0.03, (N_Z, N_X))
    light = light if np.ndim(light) == 3 else np.ones((count, 1, 1)) * light
    return np.random.default_rng(seed).poisson(DARK + BEAM * pattern * light).astype("u2")


def corrected(tmp_path, *parts, method=QUICK, **arguments):
    """Correct an NXtomo of (key, frames) parts. Return the result and the transmission."""
    keys = np.concatenate([[key] * len(frames) for key, frames in parts])
    frames = np.concatenate([frames for _, frames in parts])
    path = tmp_path / f"{len(list(tmp_path.iterdir()))}.nx"
    scans.write_nxtomo(path, frames, keys, 3.0 * (np.cumsum(keys == 0) - 1))
    done = correct_file(path, path.with_name(f"out{path.name}"), method, **arguments)
    return done, open_scan(done.output).read()


DARKS, FLATS, PROJECTIONS = (2, exposed(0)), (1, exposed(1)), (0, exposed(sample()))
SPOILED = {
    "flats without a beam": (1, exposed(0, seed=1)),
    "flats with half the beam": (1, exposed(0.5)),
    "flats with a fifth less": (1, exposed(0.8)),
    "flats at twice the exposure": (1, exposed(2)),
    "flats with the sample left in": (1, exposed(sample()[-1])),
    "darks with the beam": (2, exposed(1, seed=1)),
    "darks with the beam and the sample": (2, exposed(sample()[-1])),
    "darks with a shutter that leaks": (2, exposed(0.1)),
}


@pytest.mark.parametrize("place", ["before", "after"])
@pytest.mark.parametrize("fault", SPOILED)
def test_a_series_unlike_the_others_is_left_out_and_named(tmp_path, fault, place):
    parts = [PROJECTIONS, DARKS, FLATS] if place == "before" else [DARKS, FLATS, PROJECTIONS]
    sound, expected = corrected(tmp_path, *parts)
    parts.insert(0 if place == "before" else 3, SPOILED[fault])
    done, result = corrected(tmp_path, *parts)
    assert sound.warnings == [] and len(done.warnings) == 1
    assert done.warnings[0].startswith(f"5 {fault.split()[0]} {place} the scan are left out")
    np.testing.assert_array_equal(result, expected)


def test_with_no_air_in_view_the_flats_that_have_a_beam_are_chosen(tmp_path):
    wide = (0, exposed(sample(radius=1.5) ** 0.5))
    expected = corrected(tmp_path, DARKS, FLATS, wide)[1]
    result = corrected(tmp_path, DARKS, FLATS, wide, SPOILED["flats with half the beam"])[1]
    np.testing.assert_array_equal(result, expected)


@pytest.mark.parametrize(
    ("darks", "flats"),
    [
        (DARKS, SPOILED["flats without a beam"]),
        (SPOILED["darks with the beam"], FLATS),
        (SPOILED["darks with the beam and the sample"], FLATS),
        (DARKS, (1, exposed(sample()[0] ** 2))),
        (DARKS, (1, PROJECTIONS[1][:5])),
        (DARKS, (1, exposed(1).clip(0, 16383))),
        (DARKS, (1, PROJECTIONS[1][::6])),
    ],
)
def test_with_no_sound_series_the_scan_is_refused(tmp_path, darks, flats):
    with pytest.raises(InputError, match="give others, or none, with --flats"):
        corrected(tmp_path, darks, flats, PROJECTIONS)


@pytest.mark.parametrize(("key", "light"), [(1, 0), (2, 1)])
def test_the_beam_changes_during_a_series(tmp_path, key, light):
    parts = {2: [DARKS], 1: [FLATS]}
    expected = corrected(tmp_path, DARKS, FLATS, PROJECTIONS)[1]
    parts[key].append((key, exposed(light, count=9, seed=2)))
    done, result = corrected(tmp_path, *parts[2], *parts[1], PROJECTIONS)
    assert done.warnings[0].startswith("9 ")
    np.testing.assert_array_equal(result, expected)


@pytest.mark.parametrize("like_input", [False, True])
@pytest.mark.parametrize("method", ["auto", QUICK])
def test_blank_frames_stay_blank_and_change_no_other(tmp_path, method, like_input, backend):
    given = {"method": method, "like_input": like_input, "backend": backend}
    frames = PROJECTIONS[1].copy()
    frames[48:] = 0
    expected = corrected(tmp_path, DARKS, FLATS, (0, frames[:48]), **given)[1]
    done, result = corrected(tmp_path, DARKS, FLATS, (0, frames), **given)
    assert "12 of the 60 projections are blank, torn or stuck (48 to 59," in " ".join(done.warnings)
    assert not result[48:].any() and done.n_filled == done.n_clipped == 0
    np.testing.assert_allclose(result[:48], expected, rtol=1e-5)


@pytest.mark.parametrize("mishap", ["stuck", "half lost", "last rows lost", "not a number"])
def test_damaged_frames_are_named_and_change_no_other(tmp_path, mishap):
    frames = PROJECTIONS[1].astype("f")
    place = {"half lost": np.s_[40:, :, 64:], "last rows lost": np.s_[40:, -1]}.get(
        mishap, np.s_[40:]
    )
    frames[place] = {"stuck": frames[39], "not a number": np.nan}.get(mishap, 0)
    expected = corrected(tmp_path, DARKS, FLATS, (0, frames[:40]))[1]
    done, result = corrected(tmp_path, DARKS, FLATS, (0, frames))
    assert "(40 to 59," in done.warnings[0]
    np.testing.assert_array_equal(result[:40], expected)
    if mishap != "stuck":
        np.testing.assert_array_equal(result[place], frames[place])


def test_a_scan_with_no_counts_is_refused(tmp_path):
    with pytest.raises(InputError, match="blank"):
        corrected(tmp_path, DARKS, FLATS, (0, 0 * PROJECTIONS[1]))


def test_frames_without_a_beam_in_the_middle_of_a_scan(tmp_path):
    frames = PROJECTIONS[1].copy()
    frames[20:25] = exposed(0, seed=3)
    done, result = corrected(tmp_path, DARKS, FLATS, (0, frames), like_input=True)
    assert "(20 to 24," in done.warnings[0]
    np.testing.assert_array_equal(result[20:25], frames[20:25])


@pytest.mark.parametrize("like_input", [False, True])
@pytest.mark.parametrize("method", ["auto", "munch"])
def test_a_photon_counters_zeros_are_measurements(tmp_path, method, like_input, backend):
    rng, mean = np.random.default_rng(0), 200 * sample(0.7) ** 4
    counts, flats = rng.poisson(mean).astype("u2"), rng.poisson(200, (40, N_Z, N_X)).astype("u2")
    given = {"method": method, "like_input": like_input, "backend": backend}
    done, result = corrected(tmp_path, (1, flats), (0, counts), **given)
    is_dense = mean < 1.3
    assert np.mean(counts[is_dense] == 0) > 0.3 and done.n_filled < 10
    result = result[is_dense].mean() * (1 if like_input else 200)
    assert result == pytest.approx(counts[is_dense].mean(), rel=0.05)


def shaking_beam(count, rng):
    noise = rng.standard_normal((36, N_X + 20))
    field = sum(ndimage.gaussian_filter(noise, size) * k for size, k in [((2, 30), 2), (4, 0.5)])
    shifted = [ndimage.shift(field, rng.normal(0, 0.8, 2), order=3) for _ in range(count)]
    return 40000 * np.exp(shifted)[:, 10:-10, 10:-10]


@pytest.mark.parametrize(("moves", "most"), [("always", 0.25), ("in the flats only", 1.0)])
def test_the_flats_follow_a_moving_beam(tmp_path, slab_height, moves, most):
    rng = np.random.default_rng(0)
    light = shaking_beam(30 + N, rng)
    if moves != "always":
        light[30:] = light[:30].mean(axis=0)
    flats, counts = rng.poisson(light[:30]), rng.poisson(light[30:] * sample()[:, :1])
    parts = (1, flats.astype("f")), (0, counts.astype("f"))
    # This method takes next to nothing from the smooth errors of a beam.
    given = {"method": "mean-subtraction", "filter_cutoff": (0, 0.01), "backend": "cpu"}
    done, result = corrected(tmp_path, *parts, **given)

    def error(transmission):  # in each frame, since its overall level cannot be known
        return np.std(transmission * light[30:] / counts, axis=(1, 2)).mean()

    assert error(result) < most * error(counts / np.median(flats, axis=0))
    assert any("eigen flats" in note for note in done.notes)
    slab_height(3)
    np.testing.assert_array_equal(corrected(tmp_path, *parts, **given)[1], result)


def test_a_still_beam_gets_the_median_flat(tmp_path):
    done, _ = corrected(tmp_path, DARKS, (1, exposed(1, count=30)), PROJECTIONS)
    assert not any("eigen flats" in note for note in done.notes)


@pytest.mark.parametrize(("method", "dtype"), [("auto", "float32"), ("munch", "uint16")])
def test_rows_that_are_zero_in_all_frames_stay_zero(tmp_path, method, dtype, backend):
    raw = scans.raw_scan(n_z=8)
    raw.projections[:, :2] = raw.projections[5, 5] = 0
    source = scans.write_dxchange(tmp_path / "scan.h5", raw)
    result = scans.correct(source, tmp_path / "out.h5", method, backend, dtype=dtype)
    assert not result[:, :2].any() and result[:, 2:].all()
