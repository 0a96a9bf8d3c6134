"""Measure, fit and subtract as a pipeline calls them, and the `Defects` that pass between them."""

import pickle
from functools import cache

import numpy as np
import pytest

from benchmarks.quality import cases, contenders
from benchmarks.quality.scoring import Scorer
from nabu_rings import AutoDeringer, InputError, OptionError
from nabu_rings.methods.auto import Defects, Summary, tiles, wide

from .scans import SEED, auto, rms, run, small_case

SHAPE = (44, 96, 128)


def measured(deringer, sinos, cuts=(), folder=None):
    summary, edges = Summary(deringer, folder), [0, *cuts, len(sinos)]
    for rows in reversed(list(map(range, edges, edges[1:]))):
        part = deringer.measure(sinos[rows.start : rows.stop], rows, rows)
        summary.add(pickle.loads(pickle.dumps(part)))
    return summary


@cache
def fitted():
    """A scan with every kind of defect and with zingers, its deringer and its defects."""
    sinos = small_case("mixed", SHAPE).striped.copy()
    sinos[np.random.default_rng(0).random(SHAPE) < 5e-4] -= 1.5
    deringer = AutoDeringer(SHAPE, np.arange(96) * 180 / 96, "attenuation")
    defects = deringer.fit([measured(deringer, sinos)])
    assert defects.scan.drift.any() and defects.scan.zinger_noise.size and defects.margin > 2
    return sinos, deringer, defects


def test_the_defects_do_not_depend_on_cuts_layout_threads_disk_or_memory(tmp_path, threads):
    sinos, deringer, defects = fitted()
    threads(3)
    radios = np.ascontiguousarray(sinos.swapaxes(0, 1)).swapaxes(0, 1)
    summary = measured(deringer, radios, (1, 7, 30), tmp_path)
    for max_bytes in (1, None):
        again = deringer.fit([summary], max_bytes=max_bytes).arrays()
        np.testing.assert_equal(again, defects.arrays())


def test_any_rows_and_frames_with_their_margins_are_those_of_the_whole():
    (sinos, deringer, defects), rng = fitted(), np.random.default_rng(0)
    whole = deringer.remove_rings(sinos.copy())
    for start, stop in np.sort(rng.integers(0, len(sinos), (8, 2))) + (0, 1):  # noqa: RUF005
        rows = range(max(start - defects.margin, 0), min(stop + defects.margin, len(sinos)))
        wanted = np.unique(rng.integers(0, SHAPE[1], 5))
        frames = rng.permutation(defects.frames_needed(wanted))
        block = np.ascontiguousarray(sinos[rows.start : rows.stop, frames])
        deringer.subtract(defects, block, rows, frames)
        own = block[start - rows.start : stop - rows.start, np.argsort(frames)]
        np.testing.assert_array_equal(
            own[:, np.isin(np.sort(frames), wanted)], whole[start:stop, wanted]
        )


def test_a_row_without_its_margin_still_has_its_dead_pixels_filled():
    sinos, deringer, defects = fitted()
    truth = small_case("mixed", SHAPE).reference
    rows = sinos.copy()
    for z in range(len(rows)):
        deringer.subtract(defects, rows[z : z + 1], range(z, z + 1))
    before, after = (
        (each - truth).swapaxes(1, 2)[defects.maps["repaired"]] for each in (sinos, rows)
    )
    assert rms(after) < rms(before) / 4


def test_another_program_can_apply_the_arrays_by_the_documented_formula():
    sinos, _, defects = fitted()
    stored = defects.arrays()
    offset, slope, light = stored["terms"].astype(float).swapaxes(0, 1)[:, :, None]
    most = np.clip(0.75 + 2 * light, 0.75, 0.995)
    values = sinos - np.log(1 - np.clip(light * np.exp(sinos), -3, most))
    knots = np.linspace(0, 1, stored["drift"].shape[1])
    drift = np.apply_along_axis(lambda d: np.interp(stored["times"], knots, d), 1, stored["drift"])
    values = (1 - slope) * values - offset - stored["drift_step"] * drift
    for i, (z, x) in enumerate(stored["repair_pixels"]):
        terms = slice(*stored["repair_starts"][i : i + 2])
        rows, columns = stored["repair_sources"][terms].T
        values[z, :, x] = stored["repair_weights"][terms] @ values[rows, :, columns]
    result = auto(sinos, defects_from=Defects.from_arrays(stored), zingers=False)
    assert rms(result - values) < 1e-4
    assert sum(array.nbytes for array in stored.values()) < 88 * sinos[:, 0].size


@pytest.mark.parametrize(
    "damage",
    [
        {"repair_sources": lambda a: a + 40},
        {"repair_starts": lambda a: a[:-1]},
        {"terms": lambda a: a[:, :2]},
        {"drift": lambda a: a[..., 1:]},
        {"times": lambda a: 2 * a},
        {"order": lambda a: a + 1},
        {"excluded": lambda a: "none"},
    ],
    ids=lambda damage: next(iter(damage)),
)
def test_damaged_arrays_are_refused(damage):
    stored = fitted()[2].arrays()
    with pytest.raises(InputError, match="the model's defects are"):
        Defects.from_arrays(
            stored | {name: change(stored[name]) for name, change in damage.items()}
        )


def test_drift_is_applied_only_to_the_scan_that_was_fitted():
    sinos, _, defects = fitted()
    later = sinos + np.float32(0.01)
    assert defects.is_of(sinos[5:9], range(5, 9)) and not defects.is_of(later[5:9], range(5, 9))
    given = ({"defects_from": each, "zingers": False} for each in (defects, defects.static()))
    np.testing.assert_array_equal(*(auto(later, **options) for options in given))


@pytest.mark.parametrize("axis", [0, 2])
def test_the_defects_of_another_crop_are_refused(axis):
    sinos, _, defects = fitted()
    with pytest.raises(OptionError, match="from another detector"):
        auto(np.roll(sinos, 1, axis), defects_from=defects)


def test_scans_of_different_detectors_are_not_fitted_together():
    sinos, deringer, _ = fitted()
    other = cases.make_case("mixed", SEED + 1, SHAPE).striped
    with pytest.raises(InputError, match="not from one detector"):
        deringer.fit([measured(deringer, each) for each in (sinos, other)])


def test_a_scan_with_rows_missing_is_not_fitted():
    sinos, deringer, _ = fitted()
    summary = Summary(deringer)
    summary.add(deringer.measure(sinos, range(44), range(40)))
    with pytest.raises(InputError, match="4 of the detector's 44 rows"):
        deringer.fit([summary])


def test_four_samples_tell_wide_defects_better_than_one():
    scans = cases.same_detector(SEED, 4, shape=(16, 180, 256))
    gain = Scorer(scans[0]).gain
    assert gain(contenders.auto(scans)) > gain(contenders.auto(scans[:1])) + 2


def test_the_flat_tells_the_pattern_that_the_flat_field_left():
    case = small_case("scintillator", (24, 180, 256))
    gain = Scorer(case).gain
    assert gain(contenders.auto([case])) > gain(auto(case.striped, case.known_degrees)) + 2


def test_a_flat_whose_pattern_did_cancel_changes_little():
    case, flat = small_case("full"), small_case("scintillator").flat
    with_flat = contenders.auto([cases.replace(case, flat=flat)])
    assert rms(with_flat - auto(case.striped)) < 0.01 * rms(case.reference - case.noiseless)


def test_the_flat_s_own_noise_does_not_turn_the_beam_s_bands_into_rings():
    case, rng = small_case("clean"), np.random.default_rng(0)
    beam = 0.1 * np.sin(np.arange(16) / 1.3)[:, None] + 0.05 * np.sin(np.arange(256) / 3)
    noise = rng.normal(0, 0.002, beam.shape)
    striped = (case.reference + noise[:, None]).astype("f")
    result = contenders.auto(
        [cases.replace(case, striped=striped, flat=1e4 * np.exp(beam + noise))]
    )
    assert rms(result - case.reference) < rms(noise)


def test_several_wide_tiles_do_as_well_as_one_and_give_one_axis(monkeypatch):
    case = small_case("tall-wide", (200, 60, 256))
    result, deringer = run(case.striped, case.known_degrees)
    assert len(tiles.tile_rows(50, wide.HEIGHTS, wide.OVERLAP)) > 1
    assert deringer.axis == pytest.approx(case.axis, abs=0.3)
    monkeypatch.setattr(wide, "HEIGHTS", (50,))
    whole = auto(case.striped, case.known_degrees)
    assert rms(result - whole) < 0.2 * rms(whole - case.striped)


def test_a_tall_scan_has_no_seams_and_a_crop_changes_distant_rows_little():
    case = small_case("tall-mixed", (72, 120, 192))
    whole, cropped = (auto(case.striped[first:], case.known_degrees) for first in (0, 5))
    assert Scorer(case).seam(whole) < 1.4
    assert rms(whole[37:] - cropped[32:]) < 0.3 * rms((whole - case.reference)[37:])


def test_the_lean_of_the_axis_is_found():
    case = small_case("leaning", (64, 120, 256))
    axis = run(case.striped, case.known_degrees)[1].axis
    assert np.degrees(abs(axis[-1] - axis[0]) / 63) == pytest.approx(0.25, abs=0.1)
    assert axis.mean() == pytest.approx(case.axis, abs=0.2)


@pytest.mark.parametrize(("kind", "blank"), [("attenuation", np.inf), ("counts", 0)])
def test_blank_frames_stay_blank_and_take_no_part(kind, blank):
    case = small_case("full")
    sinos = case.striped.copy() if kind == "attenuation" else 1e4 * np.exp(-case.striped)
    degrees = np.degrees(case.angles)
    expected = auto(sinos[:, :160], degrees[:160], data_kind=kind, air_level=1e4)
    sinos[:, 160:] = blank
    result = auto(sinos, degrees, data_kind=kind, air_level=1e4)
    assert (result[:, 160:] == blank).all()
    np.testing.assert_allclose(result[:, :160], expected, rtol=1e-5, atol=1e-5)


def test_tiles_cover_any_detector_and_at_most_two_share_a_row():
    for n_z in [*range(1, 300), 2160]:
        rows = tiles.tile_rows(n_z)
        counts = np.bincount(np.concatenate(rows))
        assert len(counts) == n_z and set(counts) <= {1, 2}
        assert np.bincount(
            np.concatenate(rows), np.concatenate(tiles.blend_weights(rows))
        ) == pytest.approx(1)
