"""The controls of `auto`, on arrays, on files and on the command line."""

import dask.array as da
import numpy as np
import pytest
import tifffile
from click.testing import CliRunner

from nabu_rings import (
    InputError,
    OptionError,
    compare,
    correct_file,
    fit_detector,
    open_scan,
    remove_rings,
)
from nabu_rings.cli.correcting import correct as correct_command
from nabu_rings.pipeline import RingsStage

from ..files import scans
from ..files.conftest import slab_height  # noqa: F401
from ..synthetic import striped_sinograms
from .scans import auto, rms, run, small_case

TALL = (30, 24, 48)
MASK = np.random.default_rng(0).random(TALL[::2]) < 0.05


def test_strength_scales_the_correction_and_zero_changes_nothing():
    sinos = small_case("mixed").striped
    np.testing.assert_array_equal(auto(sinos, strength=0), sinos)
    np.testing.assert_allclose(auto(sinos, strength=0.5), (auto(sinos) + sinos) / 2, atol=2e-3)


def with_a_wire():
    """A scan of 120 degrees of a sample with a dense wire on the axis."""
    case = small_case("120")
    wire = 0.08 * np.sqrt(np.maximum(36 - (np.arange(256) - case.axis) ** 2, 0))
    return case, case.reference + wire.astype("f")


def test_more_strength_takes_more_of_what_could_be_sample():
    case, sinos = with_a_wire()
    taken = [rms(sinos - auto(sinos, case.known_degrees, strength=k)) for k in (1, 10)]
    assert taken[1] > 2 * taken[0]


def test_a_known_axis_is_used_where_none_can_be_found():
    case = small_case("120")
    _, deringer = run(case.striped, case.known_degrees, axis=case.axis)
    np.testing.assert_allclose(deringer.axis, case.axis, rtol=1e-6)
    wide = 0.2 * np.exp(-(((np.arange(256, dtype="f") - 90) / 1.5) ** 2))
    left = [
        rms(auto(case.reference + wide, case.known_degrees, **given) - case.reference)
        for given in ({"axis": case.axis}, {})
    ]
    assert left[0] < left[1] / 5


@pytest.mark.parametrize("kind", ["attenuation", "transmission"])
@pytest.mark.parametrize(
    "columns", [[3, 4, 5, 47], "3:6,-1", "3 4; 5,47", [slice(3, 6), 47], np.r_[3:6, 47]]
)
def test_protected_columns_come_back_unchanged(columns, kind):
    sinos = striped_sinograms((2, 24, 48))
    is_same = (auto(sinos, protect=columns, data_kind=kind) == sinos).all(axis=(0, 1))
    assert np.flatnonzero(is_same).tolist() == [3, 4, 5, 47]


@pytest.mark.parametrize("suffix", [None, ".npy", ".TIF"])
def test_a_protected_mask_comes_back_unchanged(tmp_path, suffix):
    sinos, given = striped_sinograms(TALL), suffix and tmp_path / f"mask{suffix}"
    if suffix:
        (np.save if suffix == ".npy" else tifffile.imwrite)(given, MASK * np.uint8(255))
    np.testing.assert_array_equal((auto(sinos, protect=given or MASK) == sinos).all(axis=1), MASK)


def test_a_npy_file_may_list_columns(tmp_path):
    np.save(tmp_path / "columns.npy", [3, 4, 31])
    _, deringer = run(striped_sinograms(TALL)[:1], protect=tmp_path / "columns.npy")
    assert np.flatnonzero(deringer.maps["excluded"]).tolist() == [3, 4, 31]


def test_a_few_rows_that_are_taken_for_angles_give_a_warning(tmp_path):
    np.save(tmp_path / "scan.npy", striped_sinograms((4, 60, 48)).swapaxes(0, 1))
    done = correct_file(tmp_path / "scan.npy", tmp_path / "out.h5", layout="sinograms")
    warnings = " ".join(done.warnings)
    assert "no stripes were removed" in warnings


def test_named_bad_pixels_are_repaired_whatever_they_hold():
    case, bad = small_case("full"), np.zeros((16, 256), bool)
    bad[4, 100] = bad[8:10, 150:156] = True
    sinos = np.where(bad[:, None], np.roll(case.striped, 40, axis=1), case.striped)
    result, deringer = run(sinos, bad_pixels=bad)
    np.testing.assert_array_equal(deringer.repaired, bad)
    before, after = (rms((each - case.reference).swapaxes(1, 2)[bad]) for each in (sinos, result))
    assert after < before / 4


def test_zingers_are_removed_unasked_where_a_scan_has_them():
    case = small_case("full")
    is_hit = np.random.default_rng(0).random(case.striped.shape) < 2e-4
    sinos = case.striped - np.float32(1.5) * is_hit
    result, deringer = run(sinos)
    assert np.mean(abs(result - case.reference)[is_hit] < 0.2) > 0.95
    assert deringer.maps["n_zingers"].sum() == pytest.approx(is_hit.sum(), rel=0.1)
    assert np.median((case.reference - auto(sinos, zingers=False))[is_hit]) > 1.4
    np.testing.assert_array_equal(auto(case.striped), auto(case.striped, zingers=False))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"strength": -1}, "strength must"),
        ({"axis": 48}, "a column from 0 to 47"),
        ({"zingers": "yes"}, "True or False"),
        ({"protect": [48]}, "49 columns or more"),
        ({"protect": "20:10"}, "20:10 end before they start"),
        ({"protect": [1.5]}, "a column of protect"),
        ({"bad_pixels": MASK[1:]}, "29 rows and 48 columns"),
        ({"bad_pixels": "absent.npy"}, "cannot read the mask"),
        ({"protect": "mask.png"}, "a TIFF or .npy file"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(OptionError, match=message):
        auto(striped_sinograms(TALL), **options)


def test_a_mask_is_cut_to_the_chunks_of_a_stage_and_of_dask():
    sinos = striped_sinograms((100, 24, 48))
    options = {"protect": np.tile(MASK, (4, 1))[:100], "data_kind": "attenuation", "backend": "cpu"}
    whole, stage = remove_rings(sinos, **options), RingsStage(**options)
    for read, _ in stage.chunks(100, 40):
        chunk = stage(sinos[read].copy(), first_row=read.start)
        np.testing.assert_array_equal((chunk == sinos[read]).all(axis=1), options["protect"][read])
    lazy = remove_rings(da.from_array(sinos, (10, -1, -1)), **options)
    assert lazy.numblocks[0] > 1
    np.testing.assert_array_equal(lazy.compute(), whole)
    with pytest.raises(OptionError, match="100 rows"):
        stage(sinos[:40].copy())


def test_a_mask_is_cut_to_the_slabs_of_a_file(tmp_path, slab_height, monkeypatch):  # noqa: F811
    raw = scans.raw_scan(24, 30, 48)
    source = scans.write_dxchange(tmp_path / "scan.h5", raw)
    monkeypatch.chdir(tmp_path)
    np.save("mask.npy", MASK)
    slab_height(7)
    done = correct_file(source, "out.h5", backend="cpu", protect="mask.npy")
    assert done.options["protect"] == str(tmp_path / "mask.npy")
    is_same = abs(open_scan("out.h5").read() - np.exp(-raw.attenuation)).max(axis=0) < 1e-5
    np.testing.assert_array_equal(is_same, MASK)
    [result] = compare(source, methods=["auto"], row=29, protect=MASK, backend="cpu").results
    np.testing.assert_allclose(np.exp(-result.sinogram), open_scan("out.h5").read()[:, 29], 1e-5)


def test_the_defects_of_an_earlier_output_are_applied_to_another_scan(tmp_path):
    case = small_case("clean")
    rng = np.random.default_rng(0)
    gain, light = rng.normal(1, 0.02, (16, 1, 256)), rng.normal(0, 0.003, (16, 1, 256))
    gain[5, :, 77], light[5, :, 77] = 0, 0.4  # stuck
    truths = {"first": case.reference, "second": 0.5 * case.reference[::-1, :, ::-1]}
    for name, truth in truths.items():
        values = (gain * np.exp(-truth) + light).swapaxes(0, 1).astype("f")
        scans.write_hdf5(tmp_path / f"{name}.h5", exchange__data=values)
    earlier = correct_file(tmp_path / "first.h5", tmp_path / "earlier.h5", backend="cpu")
    arguments = [tmp_path / "second.h5", tmp_path / "out.h5", "--defects-from", earlier.output]
    result = CliRunner().invoke(correct_command, [*map(str, arguments), "--backend", "cpu"])
    assert result.exit_code == 0, result.output

    before, after = (
        -np.log(open_scan(path).read().swapaxes(0, 1)) - truths["second"] for path in arguments[:2]
    )
    assert rms(after) < rms(before) / 4
    assert rms(after[5, :, 77]) < 0.03
    _, deringer = run(before + truths["second"], defects_from=earlier.output)  # nothing is fitted
    for name in ("gain_errors", "stray_light"):
        sound = ~earlier.maps["repaired"]
        np.testing.assert_allclose(deringer.maps[name][sound], earlier.maps[name][sound], atol=1e-6)


@pytest.mark.parametrize("fading", [0, 0.05])  # as when the flats are interpolated in time
def test_pixels_that_stick_after_the_fit_are_repaired_in_arrays_and_chunks(fading):
    rng = np.random.default_rng(0)
    truth = small_case("clean").reference
    stripes = rng.normal(0, 0.02, (16, 1, 256))
    first, second = (truth + stripes + rng.normal(0, 0.01, truth.shape) for _ in range(2))
    model = fit_detector(first.swapaxes(0, 1), layout="projections", data_kind="attenuation")
    _, sound = run(second, defects_from=model)
    np.testing.assert_array_equal(sound.repaired, model.maps["repaired"])

    stuck = np.zeros((16, 256), bool)
    stuck[5, 77] = stuck[9:11, 120:123] = True
    second.swapaxes(1, 2)[stuck] = 2 + np.linspace(0, fading, truth.shape[1])
    whole, deringer = run(second, defects_from=model)
    np.testing.assert_array_equal(deringer.repaired, sound.repaired | stuck)
    assert rms((whole - truth).swapaxes(1, 2)[stuck]) < 0.03
    stage = RingsStage(backend="cpu", data_kind="attenuation", defects_from=model)
    for read, kept in stage.chunks(16, 4):
        chunk = stage(second[read].astype("f"), first_row=read.start)
        np.testing.assert_array_equal(chunk[kept], whole[read][kept])


def test_defects_come_only_from_a_whole_output_of_auto_for_the_same_detector(tmp_path):
    source = scans.write_dxchange(tmp_path / "scan.h5", scans.raw_scan())
    for name, method, rows in [("a", "auto", None), ("b", "munch", None), ("c", "auto", "1:3")]:
        scans.correct(source, tmp_path / f"{name}.h5", method, rows=rows)
    for name, error, message in [
        ("a", OptionError, "5 rows and 64 columns, but the data has 30 and 48"),
        ("b", OptionError, "not made with the method auto"),
        ("c", OptionError, "only the rows 1:3 of 5"),
        ("scan", InputError, "not an output of nabu_rings"),
        ("absent", InputError, "does not exist"),
    ]:
        with pytest.raises(error, match=message):
            auto(striped_sinograms(TALL), defects_from=tmp_path / f"{name}.h5")


def test_the_report_warns_of_what_was_kept_and_of_a_missing_axis(tmp_path):
    case, sinos = with_a_wire()
    values = np.exp(-sinos).swapaxes(0, 1)
    source = scans.write_hdf5(
        tmp_path / "scan.h5", exchange__data=values, exchange__theta=case.known_degrees
    )
    scans.correct(source, tmp_path / "out.h5", "auto", report=tmp_path / "report.html")
    warnings = [line for line in (tmp_path / "report.html").open() if "Warning: " in line]
    for words in ("taken for the sample", "no axis"):
        assert any(words in line for line in warnings), warnings
