"""A small seeded part of the quality benchmark, and the faults that `auto` must not have."""

from dataclasses import replace

import numpy as np
import pytest

from benchmarks.quality import cases, contenders, defects, phantoms
from benchmarks.quality.scoring import Scorer, slice_rms
from nabu_rings import AutoDeringer, open_scan, remove_rings
from nabu_rings.pipeline.preparation import read_attenuation
from nabu_rings.pipeline.recipe import choose_recipe

SHAPE, SEED = (16, 180, 256), 5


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
    case = cases.make_case("clean", SEED, SHAPE)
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
    case = cases.make_case("full", SEED, SHAPE)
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
    case = cases.make_case("120", SEED, SHAPE)
    for angles in (None, case.known_degrees):
        deringer = AutoDeringer(SHAPE, angles)
        deringer.remove_rings(case.striped.copy())
        assert np.isnan(deringer.axis).all()


@pytest.mark.parametrize("is_told", [True, False])
@pytest.mark.parametrize(("kind", "beam"), [("transmission", 1), ("counts", 20000)])
def test_intensities_come_back_in_their_units(kind, beam, is_told):
    case = cases.make_case("mixed", SEED, SHAPE)
    scorer = Scorer(case)
    result = remove_rings(
        beam * np.exp(-case.striped), backend="cpu", data_kind=kind if is_told else "auto"
    )
    assert scorer.gain(-np.log(result / beam)) > scorer.gain(auto(case, case.striped)) - 0.2


def test_frames_in_any_order_give_the_same_result():
    case = replace(cases.make_case("mixed", SEED, SHAPE), name="360")  # whose angles are known
    order = np.random.default_rng(0).permutation(SHAPE[1])
    shuffled = auto(replace(case, angles=case.angles[order]), case.striped[:, order])
    np.testing.assert_allclose(shuffled, auto(case, case.striped)[:, order], atol=1e-6)


def test_a_single_row_is_improved():
    case = cases.make_case("mixed", SEED, SHAPE)
    scorer = Scorer(case)
    assert scorer.gain(np.stack([auto(case, case.striped[z]) for z in scorer.rows])) > 3


@pytest.mark.parametrize("n_angles", [91, 61], ids=["180 degrees", "120 degrees"])
def test_a_real_faint_dome_near_the_axis_is_not_taken_for_a_blob(data_dir, n_angles):
    scan = open_scan(data_dir / "savu_tiff")
    radios = read_attenuation(scan, choose_recipe(scan)[0], range(8, 48))[:n_angles].copy()
    dome = np.s_[17:23, 72:90]
    contrast = radios.mean(axis=0)[dome].mean() - radios[:, :8, 72:90].mean()
    deringer = AutoDeringer(radios.shape[::2], scan.angles[:n_angles], "attenuation")
    deringer.remove_rings_radios(radios)
    assert abs(deringer.offsets[dome].mean()) < 0.05 * contrast
