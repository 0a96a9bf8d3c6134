"""`auto` on the faults of real detectors: blobs, dark edges, steps, stray light and drift."""

import numpy as np
import pytest

from benchmarks.quality import cases, contenders, hybrids
from benchmarks.quality.scoring import Scorer, slice_rms
from nabu_rings import NonFiniteWarning
from nabu_rings.methods.auto.steps import find_faulty_columns

from .scans import SEED, auto, rms, run, small_case


def test_the_real_saturated_blob_is_removed_and_the_rest_is_left(data_dir):
    seen = np.load(data_dir / "i12_blob.npy")
    result, deringer = run(seen, data_kind="transmission")
    profile, change = -np.log(result).mean(axis=0), np.log(result / seen)
    assert abs(profile[np.r_[175:183, 220:228]].mean() - profile[195:206].mean()) < 0.05
    assert rms(change[:, np.r_[:170, 235:400]]) < 0.01
    assert "wide defect in columns 1" in deringer.findings(deringer.maps)[0]


def test_a_round_blob_is_filled_with_the_help_of_the_rows_around_it():
    clean = small_case("clean").reference
    z, x = np.ogrid[:16, :256]
    light = np.clip(2.5 - np.hypot((z - 8) / 2, (x - 80) / 5), 0, 1)[:, None]
    faulty = -np.log((1 - light) * np.exp(-clean) + light).astype("f")
    errors = [rms(result - clean[8]) for result in (auto(faulty)[8], auto(faulty[8]), faulty[8])]
    assert errors[0] < errors[1] < errors[2] / 5


DARK_PARTS = {
    "zeros at the left": (np.s_[..., :21], 0),
    "slits on both sides": (np.s_[..., np.r_[:5, 251:256]], 0.02),
    "a corner": (np.s_[:6, :, 240:], 0.01),
    "whole rows": (np.s_[:3], 0.01),
    "a gap between modules": (np.s_[..., 60:66], 0),
}


@pytest.mark.parametrize("name", DARK_PARTS)
def test_dark_parts_change_the_rest_by_less_than_the_noise(name):
    case, (part, share) = small_case("full"), DARK_PARTS[name]
    shaded, is_lit = np.exp(-case.striped), np.ones(case.striped.shape, bool)
    shaded[part] *= share
    is_lit[part] = False
    with pytest.warns() if share == 0 else np.errstate():
        result = auto(shaded, data_kind="transmission")
    change = -np.log(result[is_lit]) - auto(case.striped)[is_lit]
    assert rms(change) < rms(case.reference - case.noiseless) / 4


@pytest.mark.parametrize(("columns", "share"), [(np.r_[:21], 1e-6), (np.r_[:5, -5:0], 0.02)])
def test_dark_edges_on_a_real_scan(data_dir, columns, share):
    sinos, degrees = hybrids.real_attenuation("tooth.h5")
    sinos = sinos.astype("f")
    shaded = sinos.copy()
    shaded[..., columns] -= np.log(share)
    noise = np.diff(sinos[..., 30:100], axis=1).std() / 2**0.5
    assert rms((auto(shaded, degrees) - auto(sinos, degrees))[..., 30:-15]) < noise / 4


@pytest.mark.parametrize("columns", [slice(2, 20), slice(60, 78), slice(400, 418)])
def test_a_gap_that_reads_only_dark_noise_leaves_the_rest_alone(data_dir, columns):
    sinos, degrees = hybrids.real_attenuation("tooth.h5")
    lit = np.exp(-sinos).astype("f")
    shaded = lit.copy()
    shaded[..., columns] = np.random.default_rng(3).normal(0, 0.005, lit.shape)[..., columns]
    with pytest.warns(NonFiniteWarning):
        with_gap, without = (auto(t, degrees, data_kind="transmission") for t in (shaded, lit))
    assert abs(np.log(with_gap / without).mean(axis=1)[:, columns.stop :]).max() < 0.02


@pytest.mark.parametrize(("depth", "most"), [(0.5, 0.1), (3.9, 0.05)])
def test_a_dark_patch_leaves_little_of_itself_across_the_axis(data_dir, depth, most):
    sinos, degrees = hybrids.real_attenuation("savu_tiff")
    sinos = sinos[48:64].astype("f")
    shaded = sinos.copy()
    shaded[5:12, :, 106:145] += depth
    assert abs((auto(shaded, degrees) - auto(sinos, degrees)).mean(axis=1)[:, :86]).max() < most


def test_a_noisy_sinogram_of_a_large_centred_sample_has_its_axis_found_and_is_improved():
    case = cases.make_case("noisy-disc", SEED)
    result, deringer = run(case.striped)
    assert abs(deringer.axis[0] - case.axis) < 1.5
    assert rms(result - case.reference) < 0.7 * rms(case.striped - case.reference)


def test_a_sample_that_stops_nearly_all_photons_is_improved(data_dir):
    case, rng = hybrids.make_hybrid("savu+clean", 3), np.random.default_rng(0)
    counts = rng.poisson(2000 * np.exp(-3 * case.reference)) + rng.normal(0, 1, case.striped.shape)
    clean = -np.log(counts.clip(0.5) / 2000).astype("f")
    stripes = rng.normal(0, 0.02, clean[:, :1].shape).astype("f")
    result, deringer = run(clean + stripes, case.known_degrees)
    assert not deringer.repaired.any()
    assert slice_rms(case, result - clean) < slice_rms(case, stripes + 0 * clean)


def test_stray_light_is_measured():
    case = small_case("clean")
    light = np.random.default_rng(0).normal(0, 0.01, (16, 256))
    faulty = -np.log(np.exp(-case.reference) + light[:, None]).astype("f")
    result, deringer = run(faulty)
    best_offsets = (faulty - case.reference).std(axis=1)  # what no static offset can remove
    assert rms((result - case.reference).std(axis=1)) < rms(best_offsets) / 2
    inside = np.s_[:, 70:190]
    assert np.corrcoef(deringer.maps["stray_light"][inside].flat, light[inside].flat)[0, 1] > 0.8


def test_a_step_between_modules_is_removed():
    case = small_case("full")
    step = 0.05 * (np.arange(256, dtype="f") >= 170)
    left = (auto(case.striped + step) - auto(case.striped)).mean(axis=(0, 1))
    assert np.ptp(left) < 0.01


@pytest.mark.parametrize("n_z", [1, 16])
def test_runs_of_faulty_columns_are_removed_without_opposite_views(n_z):
    case, stripes = small_case("120"), np.zeros(256, "f")
    stripes[60:63], stripes[90:102], stripes[125:132], stripes[160:162] = 0.1, -0.2, 0.1, 0.1
    clean = case.reference[:n_z]
    assert rms(auto(clean + stripes, case.known_degrees) - clean) < rms(stripes) / 8


@pytest.mark.parametrize("seed", range(10))
def test_stripes_that_are_strong_only_behind_the_sample_make_no_runs_of_columns(seed):
    level = np.random.default_rng(seed).normal(0, 0.002, (1, 1024))
    level[:, 400:700] *= 20
    assert not find_faulty_columns(level, np.ones(1024, bool), np.arange(1024)).any()


def test_a_dense_sample_beside_bright_defects_is_not_taken_for_a_shadow():
    sinos = small_case("full").striped[:4, :, 70:190] + 2
    sinos[0, :, 30], sinos[0, :, 42], sinos[1, :, 20:22], sinos[2:, :, 80:90] = 0, 0, 0, 0
    result, deringer = run(sinos)
    assert not deringer.maps["excluded"].any()
    np.testing.assert_array_equal(deringer.repaired, sinos[:, 0] == 0)
    assert result.min() > 2


def test_the_shaking_edge_of_a_centred_sample_is_not_taken_for_noisy_pixels():
    rng = np.random.default_rng(0)
    x = np.arange(128) - 63.2 + rng.normal(0, 0.15, (180, 1))
    sino = 0.1 * np.sqrt(np.maximum(15**2 - x**2, 0)) + rng.normal(0, 0.005, x.shape)
    assert not run(sino.astype("f"))[1].repaired.any()


def test_the_real_step_between_two_views_is_removed(data_dir):
    counts = np.load(data_dir / "stitched.npy").swapaxes(0, 1).astype("f", order="C")

    def largest_jump(values):
        profile = np.log(values).mean(axis=(0, 1))
        jumps = profile[4:] - profile[:-4]
        return abs(jumps - np.median(jumps))[120:180].max()

    assert largest_jump(auto(counts, data_kind="counts")) < largest_jump(counts) / 3


def test_turns_give_the_same_result_whether_or_not_their_angles_wrap():
    case = small_case("four-turns", (4, 480, 128))
    degrees = np.degrees(case.angles)
    wrapped, unwrapped = (auto(case.striped, each) for each in (degrees % 360, degrees))
    assert rms(wrapped - case.reference) == pytest.approx(rms(unwrapped - case.reference), rel=0.02)


@pytest.mark.parametrize("name", ["helical", "golden-order", "four-turns"])
def test_true_angles_do_not_make_it_worse(name):
    case = small_case(name, (16, 360, 128))
    errors = [rms(auto(case.striped, a) - case.reference) for a in (case.known_degrees, None)]
    assert errors[0] < 1.05 * errors[1]


def test_a_drift_is_followed_in_time_and_not_in_angle():
    case = small_case("golden-order")
    drift = np.zeros_like(case.reference)
    drift[::3, :, 20:230:10] = np.linspace(-0.025, 0.025, 180)[:, None]
    left = (auto(case.reference + drift, case.known_degrees) - case.reference)[drift != 0]
    assert rms(left) < 0.7 * rms(drift[drift != 0])  # a fit in angle order would leave all of it


def test_a_whole_column_that_drifts_is_followed():
    case = small_case("golden-order")
    drift = np.outer(np.linspace(-1, 1, 180), np.arange(256) == 100).astype("f") * 0.1
    left = (auto(case.reference + drift, case.known_degrees) - case.reference)[..., 100]
    assert rms(left) < rms(drift[:, 100]) / 4


def test_an_image_without_noise_stays_as_it_is():
    clean = small_case("clean").noiseless
    result, deringer = run(clean)
    assert not deringer.repaired.any()
    assert rms(result - clean) < 1e-3


@pytest.mark.parametrize("unit", [1e-4, 1e4])
def test_the_unit_of_attenuation_does_not_matter(unit):
    case = small_case("mixed")
    errors = [rms(auto(case.striped * np.float32(k)) / k - case.reference) for k in (unit, 1)]
    assert errors[0] < 1.1 * errors[1]


@pytest.mark.parametrize("name", ["tooth+blob", "neutron+dark-error", "neutron+stray-light"])
def test_hybrids_of_real_scans_beat_every_classic_setting(data_dir, name):
    case = hybrids.make_hybrid(name, SEED)
    scorer = Scorer(case)
    best = max(scorer.gain(correct(case.striped)) for correct in contenders.ours().values())
    assert scorer.gain(auto(case.striped, case.known_degrees)) > max(best - 20 * np.log10(0.7), 0)


@pytest.mark.parametrize("name", ["not turning", "golden order, no angles", "8 columns"])
def test_a_scan_whose_sample_cannot_be_seen_to_move_is_not_made_worse(name):
    case = small_case("golden-order" if "golden" in name else "full")
    striped, clean = case.striped, case.reference
    if name == "not turning":
        clean = clean - case.noiseless + case.noiseless[:, :1]
        striped = striped - case.reference + clean
    elif name == "8 columns":
        striped, clean = striped[..., 90:98], clean[..., 90:98]
    assert rms(auto(striped) - clean) < rms(striped - clean)


def test_a_quarter_turn_loses_its_fine_stripes():
    case = small_case("full")
    given, reference, degrees = case.striped[:, :90], case.reference[:, :90], np.arange(90.0)
    assert rms(auto(given, degrees) - reference) < 0.8 * rms(given - reference)


@pytest.mark.parametrize("seed", range(4))
def test_noisy_pixels_in_the_air_are_filled_and_get_no_wild_response(seed):
    rng, clean = np.random.default_rng(seed), small_case("clean").reference
    faulty, where = clean.copy(), np.s_[1::3, :, 3:24:5]
    faulty[where] += rng.normal(0, 0.03, faulty[where].shape)
    assert abs((auto(faulty) - clean).mean(axis=1)).max() < 0.01


def test_a_sharp_edge_that_turns_round_in_one_column_is_not_taken_for_a_faulty_pixel():
    rng, degrees = np.random.default_rng(0), np.arange(120) * 1.5
    x = np.arange(256) - 129.3 - 8 * np.cos(np.radians(degrees) + 0.4)[:, None]
    path = 0.05 * np.sqrt(np.maximum(72**2 - x**2, 0))
    assert not run(rng.normal(path, 0.005, (8, 120, 256)).astype("f"), degrees)[1].repaired.any()


def test_a_small_dense_sample_that_does_not_drift_gets_no_drift():
    rng, degrees = np.random.default_rng(0), np.arange(120) * 1.5
    x = np.arange(256) - 129.3 - 1.5 * np.cos(np.radians(degrees) + 0.4)[:, None]
    clean = rng.normal(0.1 * np.sqrt(np.maximum(6.5**2 - x**2, 0)), 0.005, (32, 120, 256))
    stripes = rng.normal(0, 0.01, (32, 1, 256))
    assert rms(auto((clean + stripes).astype("f"), degrees) - clean) < 0.7 * rms(stripes)
