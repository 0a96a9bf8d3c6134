"""A small seeded part of the quality benchmark, and the faults that `auto` must not have."""

import numpy as np
import pytest

from benchmarks.quality import cases, contenders, defects, phantoms
from benchmarks.quality.scoring import Scorer, slice_rms
from nabu_rings import AutoDeringer, open_scan, remove_rings
from nabu_rings.pipeline.files.processing import make_processing

from ..synthetic import NOISE, noisy_sinograms
from .scans import SEED, SHAPE, rms, run, small_case


def auto(case, sinos):
    return remove_rings(sinos, angles=case.known_degrees, backend="cpu")


@pytest.mark.parametrize("name", ["mixed", "drifting", "tube", "low-counts", "360", "120"])
def test_it_beats_every_setting_of_the_classic_methods_and_spares_a_clean_scan(name):
    # In a smaller scan the tube's layers would be two pixels thick, which is a stated limit.
    case = cases.make_case(name, SEED, None if name == "tube" else SHAPE)
    scorer = Scorer(case)
    rows = case.striped[scorer.rows]
    best = max(scorer.gain(correct(rows)) for correct in contenders.ours().values())
    assert scorer.gain(auto(case, case.striped)) > best + 1
    assert scorer.harm(auto(case, case.reference)) < 0.1


def test_columns_without_stripes_stay_as_they_are_beside_dense_inclusions():
    case = small_case("clean")
    striped = case.reference.copy()
    striped[:, :, 90] += 0.05
    change = auto(case, striped) - case.reference
    by_sorting = remove_rings(striped, "vo", backend="cpu") - case.reference
    assert abs(change[:, :, 90].mean()) < 0.005
    assert np.std(np.delete(change, 90, axis=2)) < np.std(np.delete(by_sorting, 90, axis=2)) / 10


@pytest.mark.parametrize("degrees", [120, 180, 360])
@pytest.mark.parametrize("phantom", [phantoms.cell, phantoms.wired_rock], ids=["tube", "wire"])
def test_a_centred_sample_is_no_worse_than_uncorrected(phantom, degrees, monkeypatch):
    recipe = cases.Recipe({defects.full: 1}, phantom, SHAPE, degrees)
    monkeypatch.setitem(cases.RECIPES, "120", recipe)
    case = cases.make_case("120", SEED)
    near = abs(np.arange(SHAPE[2]) - case.axis) < 12
    before, after = ((x - case.reference) * near for x in (case.striped, auto(case, case.striped)))
    assert slice_rms(case, after) < slice_rms(case, before)


def test_it_tells_what_it_did():
    case = small_case("full")
    sinos = case.striped.copy()
    sinos[3, :, 70] = 0.4
    sinos[9, :, 180] += np.random.default_rng(0).normal(0, 0.2, SHAPE[1]).astype("f")
    deringer = AutoDeringer(sinos.shape)
    removed = (sinos - deringer.remove_rings(sinos.copy())).mean(axis=1)
    assert np.argwhere(deringer.repaired).tolist() == [[3, 70], [9, 180]]
    sound = ~deringer.repaired
    np.testing.assert_allclose(deringer.offsets[sound], removed[sound], atol=1e-5)
    truth = (case.striped - case.reference).mean(axis=1)
    assert np.corrcoef(deringer.offsets[sound], truth[sound])[0, 1] > 0.9
    np.testing.assert_allclose(deringer.axis, case.axis, atol=0.3)


def test_no_axis_is_claimed_without_opposite_views():
    case = small_case("120")
    for angles in (None, case.known_degrees):
        deringer = AutoDeringer(SHAPE, angles)
        deringer.remove_rings(case.striped.copy())
        assert np.isnan(deringer.axis).all()


@pytest.mark.parametrize("is_told", [True, False])
@pytest.mark.parametrize(("kind", "beam"), [("transmission", 1), ("counts", 20000)])
def test_intensities_come_back_in_their_units(kind, beam, is_told):
    case = small_case("mixed")
    scorer = Scorer(case)
    result = remove_rings(
        beam * np.exp(-case.striped), backend="cpu", data_kind=kind if is_told else "auto"
    )
    assert scorer.gain(-np.log(result / beam)) > scorer.gain(auto(case, case.striped)) - 0.2


def test_frames_in_any_order_are_corrected_as_well():
    case, order = small_case("full"), np.random.default_rng(0).permutation(SHAPE[1])
    degrees = np.degrees(case.angles)
    shuffled = remove_rings(case.striped[:, order], angles=degrees[order], backend="cpu")
    in_order = remove_rings(case.striped, angles=degrees, backend="cpu")
    assert rms(shuffled - in_order[:, order]) < 0.05 * rms(case.reference - case.noiseless)


def test_zingers_are_not_taken_for_stripes():
    case = small_case("full")
    zingers = (np.random.default_rng(0).random(SHAPE) < 1e-3) * np.float32(-3)
    with_, without = (run(sinos)[1].offsets for sinos in (case.striped + zingers, case.striped))
    assert rms(with_ - without) < 0.1 * rms(case.reference - case.noiseless)


def test_a_feature_that_moves_by_less_than_its_width_is_kept():
    # Over 120 degrees no opposite views tell that it is sample.
    z, angle, x = np.ogrid[:16, :120, :256]
    offset = x - 128 - 3 * np.cos(np.radians(angle) + 1)
    bump = 0.3 * np.exp(-((offset / 4) ** 2) - ((z - 8) / 4) ** 2)
    sinos = (bump + np.random.default_rng(0).normal(0, 0.005, bump.shape)).astype("f")
    result = remove_rings(sinos, angles=np.arange(120), data_kind="attenuation", backend="cpu")
    assert abs(result - sinos).max() < 0.02 * bump.max()


def test_a_single_row_is_improved():
    case = small_case("mixed")
    scorer = Scorer(case)
    assert scorer.gain(np.stack([auto(case, case.striped[z]) for z in scorer.rows])) > 3


@pytest.mark.parametrize("n_angles", [91, 61], ids=["180 degrees", "120 degrees"])
def test_a_real_faint_dome_near_the_axis_is_not_taken_for_a_blob(data_dir, n_angles):
    scan = open_scan(data_dir / "savu_tiff")
    radios = make_processing(scan, "munch").attenuation(range(8, 48))[:n_angles].copy()
    dome = np.s_[17:23, 72:90]
    contrast = radios.mean(axis=0)[dome].mean() - radios[:, :8, 72:90].mean()
    deringer = AutoDeringer(radios.shape[::2], scan.angles[:n_angles], "attenuation")
    deringer.remove_rings_radios(radios)
    assert abs(deringer.offsets[dome].mean()) < 0.05 * contrast


def test_the_dip_that_an_orbit_leaves_on_the_axis_is_not_taken_for_a_blob():
    rng, degrees, x = np.random.default_rng(0), np.arange(180), np.linspace(-1, 1, 256)
    worst = 0
    for phase in (1, 4):
        sway = np.cos(np.radians(degrees) + phase)[:, None]
        discs = [(0.1, 0.7), (0.4, 0.15)]
        path = sum(np.sqrt(np.maximum(r**2 - (x - off * sway) ** 2, 0)) for off, r in discs)
        clean = path + rng.normal(0, 0.01, (8, 180, 256))
        result, _ = run((clean + rng.normal(0, 0.01, (8, 1, 256))).astype("f"), degrees)
        worst = max(worst, abs((result - clean)[..., 124:132].mean()))
    assert worst < 0.01


@pytest.mark.parametrize("n_z", [1, 2, 3, 4, 5, 9])
def test_a_small_clean_scan_of_a_smooth_sample_stays_as_it_is(n_z):
    sinos = noisy_sinograms((n_z, 48, 64))
    assert rms(run(sinos)[0] - sinos) < NOISE / 5
