"""Fit once, apply anywhere: every way to apply a model gives what `correct` writes."""

import json
import pickle
from dataclasses import replace

import dask.array as da
import h5py
import numpy as np
import pytest

from nabu_rings import (
    DetectorModel,
    InputError,
    RingsError,
    correct_file,
    correct_files,
    fit_detector,
    open_corrected,
    open_scan,
    remove_rings,
)
from nabu_rings.methods.backend import CpuBackend
from nabu_rings.methods.flatfield import Multiplication

from . import scans
from .test_commands import run
from .test_mishaps import shaking_beam

N, N_Z, N_X = 90, 16, 128
ANGLES = np.arange(N) * 2.0


def raw_scan(seed=0, detector=0):
    """A blob in a shaking beam, with stripes, a stuck pixel, gamma spots and two blank frames."""
    rng, x = np.random.default_rng(seed), np.linspace(-1, 1, N_X)
    centre = 0.3 * np.cos(np.radians(ANGLES) + seed)[:, None, None]
    path = np.exp(-(((x - centre) / 0.3) ** 2))
    light = shaking_beam(N + 12, rng) / 2
    gains = np.random.default_rng([detector, 1]).normal(1, 0.02, (N_Z, N_X))
    drift = rng.normal(0, 0.01, (N_Z, N_X)) * np.linspace(-1, 1, N)[:, None, None]
    counts = rng.poisson(100 + light[12:] * np.exp(drift - path) * gains)
    counts[:, 7, 40 + detector] = 9000
    counts += 25000 * (rng.random(counts.shape) < 0.004)
    counts[[30, 31]] = 0
    flats, darks = rng.poisson(100 + light[:12]), rng.poisson(100, (3, N_Z, N_X))
    return scans.Raw(*(each.astype("u2") for each in (counts, flats, darks)), ANGLES)


RAW = raw_scan()


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    return scans.write_dxchange(tmp_path_factory.mktemp("model") / "scan.h5", RAW)


@pytest.fixture(scope="module")
def written(source):
    done = correct_file(source, source.with_name("out.h5"), backend="cpu")
    assert done.maps["repaired"][7, 40] and done.maps["n_zingers"].sum() > 50
    return scans.read(done.output)


@pytest.fixture(scope="module")
def model(source):
    fit_detector(source, backend="cpu").save(source.with_name("detector.h5"))
    return DetectorModel.load(source.with_name("detector.h5"))


def test_a_saved_model_gives_what_correct_writes(source, model, written, tmp_path):
    given = RAW.projections.copy()
    np.testing.assert_array_equal(model.apply(given), written)
    np.testing.assert_array_equal(given, RAW.projections)
    sinos = given.swapaxes(0, 1).astype("f8")
    result = pickle.loads(pickle.dumps(model)).apply(sinos, layout="sinograms", out=sinos)
    np.testing.assert_array_equal(result.swapaxes(0, 1), written)
    for i, each in enumerate([model, source.with_name("detector.h5")]):
        result = scans.correct(source, tmp_path / f"{i}.h5", "auto", defects_from=each)
        np.testing.assert_array_equal(result, written)


def test_a_block_differs_only_in_mended_values_at_its_cuts(model, written):
    part = model.apply(RAW.projections[20:50, 2:], frames=slice(20, 50), rows=slice(2, None))
    np.testing.assert_array_equal(part[1:-1, 6:], written[21:49, 8:])
    assert np.mean(part != written[20:50, 2:]) < 0.005
    frame = model.apply(RAW.projections[5], frames=5)
    # Alone, a frame keeps its zingers, which are bright.
    assert np.all(frame >= written[5]) and np.mean(frame == written[5]) > 0.9


def test_on_the_gpu(model, written, cupy):
    result = model.apply(cupy.asarray(RAW.projections))
    assert np.mean(~np.isclose(cupy.asnumpy(result), written, rtol=1e-5)) < 1e-4


def test_an_array_gives_the_model_of_its_file(written):
    given = {"flats": RAW.flats, "darks": RAW.darks, "angles": ANGLES, "layout": "projections"}
    model = fit_detector(RAW.projections, backend="cpu", **given)
    np.testing.assert_array_equal(model.apply(RAW.projections), written)


def test_attenuation_comes_back_as_attenuation():
    sinos = scans.raw_scan(n_z=8).attenuation.swapaxes(0, 1).astype("f")
    model = fit_detector(sinos, layout="sinograms", data_kind="attenuation", strength=0.5)
    expected = remove_rings(sinos, data_kind="attenuation", strength=0.5)
    np.testing.assert_array_equal(model.apply(sinos, layout="sinograms"), expected)


MASK = np.arange(N * N_Z).reshape(N, N_Z) % 301 == 0
KEYS = [
    *[np.s_[:, 7], np.s_[30], np.s_[-1, -2, -3], np.s_[..., 40], np.s_[29:33, ::5], np.s_[4:4]],
    *[np.s_[::-7, 8:2:-2, ::-3], np.s_[[5, 2, 5]], np.s_[[1, 60], :, [3, 9]], np.s_[None, 3, ...]],
    *[np.s_[3, :, [1, 2]], np.s_[MASK], np.s_[MASK[:, 0], 5:9]],
]


@pytest.mark.parametrize("key", KEYS, ids=range(len(KEYS)))
def test_the_lazy_array_is_indexed_as_numpy_is(source, model, written, key):
    result = open_corrected(source, model)[key]
    assert result.shape == written[key].shape
    np.testing.assert_array_equal(result, written[key])


def test_the_lazy_array_in_dask_and_with_wrong_indices(source, written):
    lazy = open_corrected(source, source.with_name("detector.h5"))
    assert (lazy.shape, lazy.dtype, lazy.ndim) == (written.shape, written.dtype, 3)
    np.testing.assert_array_equal(da.from_array(lazy, (40, 7, -1)).compute(), written)
    for key in [N, np.s_[:, N_Z], np.s_[0, 0, 0, 0], 1.5]:
        with pytest.raises(IndexError):
            lazy[key]


def stripes(transmission):
    kept = np.delete(transmission, [30, 31], axis=0)
    return np.median(np.abs(np.diff(np.log(kept).mean(axis=0), 2)))


def test_another_scan_brings_its_own_flats_and_gets_no_drift(model, tmp_path):
    other = raw_scan(seed=1)
    other = replace(other, flats=other.flats // 2 + 50, projections=other.projections // 2 + 50)
    path = scans.write_dxchange(tmp_path / "other.h5", other)
    result = scans.correct(path, tmp_path / "out.h5", "auto", defects_from=model)
    np.testing.assert_array_equal(open_corrected(path, model)[...], result)
    plain = scans.correct(path, tmp_path / "plain.h5", "auto", strength=0)
    assert stripes(result) < 0.25 * stripes(plain)
    assert np.median(result[:20, :, :20]) == pytest.approx(1, abs=0.02)
    taken = np.log(result[:30] / plain[:30])[..., :20]
    assert np.median(np.ptp(taken, axis=0)) < 1e-3


@pytest.mark.filterwarnings("ignore::nabu_rings.NonFiniteWarning")
def test_pixels_that_stick_after_the_fit_are_repaired(model, tmp_path):
    other = raw_scan(seed=1)
    sound = scans.write_dxchange(tmp_path / "sound.h5", other)
    other.projections[:30, 4, 90] = other.projections[32:, 4, 90] = 6000
    other.projections[:, 9:11, 60:63] = 0
    stuck = scans.write_dxchange(tmp_path / "stuck.h5", other)
    done = correct_file(stuck, tmp_path / "out.h5", backend="cpu", defects_from=model)
    assert done.maps["repaired"].sum() == model.maps["repaired"].sum() + 7
    errors = abs(scans.read(done.output) - open_corrected(sound, model)[...])
    assert np.median(errors, axis=0).max() < 0.04


def test_an_output_that_lends_its_defects_is_not_replaced(source, tmp_path):
    [first] = correct_files(source, tmp_path / "out", backend="cpu")
    before = first.output.read_bytes()
    [again] = correct_files(source, tmp_path / "out", backend="cpu", defects_from=first.output)
    assert "which the output would replace" in again.error
    with pytest.raises(InputError, match="which the output would replace"):
        correct_file(source, first.output, defects_from=first.output, overwrite=True)
    assert first.output.read_bytes() == before


def test_several_scans_give_one_model(source, tmp_path):
    other = scans.write_dxchange(tmp_path / "other.h5", raw_scan(seed=1))
    result = run("fit", source, other, tmp_path / "both.h5", "--json", "--quiet")
    assert json.loads(result.stdout)["scans"] == [str(source), str(other)]
    both = DetectorModel.load(tmp_path / "both.h5")
    plain = scans.correct(other, tmp_path / "plain.h5", "auto", strength=0)
    assert stripes(open_corrected(other, both)[...]) < 0.25 * stripes(plain)
    with pytest.raises(InputError, match="each with its own flats"):
        both.apply(RAW.projections)


@pytest.mark.parametrize("change", ["detector", "crop", "binning"])
def test_a_model_is_refused_where_it_cannot_serve(model, source, tmp_path, change):
    other = raw_scan(seed=1, detector=int(change == "detector"))
    cut = {"detector": np.s_[:], "crop": np.s_[:, 2:], "binning": np.s_[:, ::2, ::2]}[change]
    other = scans.Raw(other.projections[cut], other.flats[cut], other.darks[cut], ANGLES)
    path = scans.write_dxchange(tmp_path / "other.h5", other)
    with pytest.raises(RingsError, match="detector"):
        correct_file(path, tmp_path / "out.h5", defects_from=model)
    with pytest.raises(RingsError, match="detector"):
        open_corrected(path, model)
    with pytest.raises(RingsError, match="detector"):
        fit_detector([source, path])
    assert list(tmp_path.iterdir()) == [path]


def test_a_cut_damaged_foreign_or_newer_file_is_refused(model, source, tmp_path):
    whole = source.with_name("detector.h5").read_bytes()
    assert len(whole) < 100 * N_Z * N_X
    middle, path = len(whole) // 2, tmp_path / "bad.h5"
    for content in [whole[:middle], b"text", whole[:middle] + bytes(4000) + whole[middle + 4000 :]]:
        path.write_bytes(content)
        with pytest.raises(InputError, match="cut short or damaged"):
            DetectorModel.load(path)
        assert run("correct", source, tmp_path / "out.h5", "--defects-from", path).exit_code == 2
    with pytest.raises(InputError, match="is not a detector model"):
        DetectorModel.load(source)
    path.write_bytes(whole)
    with h5py.File(path, "a") as file:
        file.attrs["format_version"] = 2
    with pytest.raises(InputError, match="newer"):
        DetectorModel.load(path)


def test_fit_replaces_only_a_model_and_only_when_asked(model, source, tmp_path):
    other = scans.write_dxchange(tmp_path / "other.h5", RAW)
    assert "not a detector model" in run("fit", source, other, "--overwrite").output
    assert open_scan(other).shape == RAW.projections.shape
    model.save(tmp_path / "model.h5")
    assert "--overwrite" in run("fit", source, tmp_path / "model.h5").output
    assert run("fit", source, tmp_path / "model.h5", "--overwrite").exit_code == 0
    assert sorted(path.name for path in tmp_path.iterdir()) == ["model.h5", "other.h5"]


def test_the_manuals_formula_applies_the_file(source, model):
    """As another program would, with h5py and NumPy alone."""
    with h5py.File(source.with_name("detector.h5")) as file:
        field = {name: values[()] for name, values in file["flat_field"].items()}
    i, j, dose, *weights = field["per_frame"][3]
    a = -np.log((RAW.projections[3] - field["darks"][int(j)]) / (field["beams"][int(i)] * dose))
    a += np.tensordot(weights, field["eigen_flats"].astype("f"), 1)
    unchanged = replace(model, about=model.about | {"strength": 0})
    assert len(weights) > 0
    np.testing.assert_allclose(unchanged.apply(RAW.projections[3], frames=3), np.exp(-a), 1e-5)


def test_it_shows_itself(model):
    assert "16 rows x 128 columns" in repr(model) and len(repr(model)) < 500
    assert model._repr_png_().startswith(b"\x89PNG")


def test_a_shape_that_is_not_the_scans_is_named(model):
    with pytest.raises(InputError, match=r"3 frames of 16 x 128.*give frames="):
        model.apply(RAW.projections[:3])


def test_apply_refuses_what_is_not_its_scans_raw_frames(model, written):
    for given, place in [(raw_scan(1).projections, None), (written, None), (written[3], 3)]:
        with pytest.raises(InputError, match="not the raw frames"):
            model.apply(given, frames=place)
    with pytest.raises(InputError, match="floats"):
        model.apply(RAW.projections, out=RAW.projections.copy())


def test_a_dask_array_of_raw_frames_takes_the_model(model, written):
    raw = da.from_array(RAW.projections, (-1, 8, -1))
    lazy = remove_rings(raw, layout="projections", defects_from=model)
    np.testing.assert_array_equal(lazy.compute(), written)


@pytest.mark.parametrize("like_input", [False, True])
@pytest.mark.filterwarnings("ignore::nabu_rings.NonFiniteWarning")
def test_steady_defects_give_the_same_without_the_logarithm(tmp_path, monkeypatch, like_input):
    """With stray light in a dark part, a stuck and a dead pixel, zeros and a blank frame."""
    rng, flats = np.random.default_rng(0), np.full((1, N_Z, N_X), 9000, "u2")
    path = 2.5 * np.exp(
        -((np.linspace(-2, 2, N_X) - np.cos(np.radians(ANGLES))[:, None, None]) ** 2)
    )
    counts = rng.poisson(9000 * np.exp(-path) * rng.normal(1, 0.02, (N_Z, N_X))).astype("u2")
    counts[:, 7, 40], flats[0, 3, 20], flats[0, 13] = 5000, 0, 0
    counts[5, 2, 3:6] = counts[9, 5] = counts[30] = 0
    source = scans.write_dxchange(tmp_path / "scan.h5", scans.Raw(counts, flats, 0 * flats, ANGLES))
    model = fit_detector(source, backend="cpu", zingers=False)
    model.defects.terms[:, 1], model.defects.terms[:, 2] = 0, rng.normal(0, 0.03, (N_Z, N_X))
    scan = model.defects.scan._replace(drift=np.zeros((0, 0, 0), "i2"))
    model = replace(model, defects=replace(model.defects, scan=scan))
    assert Multiplication.suits(CpuBackend(), model.flat_field, model.defects, 1)

    def written(name):
        given = {"defects_from": model, "like_input": like_input}
        return scans.correct(source, tmp_path / name, "auto", **given)

    quick = written("quick.h5")
    if not like_input:
        np.testing.assert_array_equal(open_corrected(source, model)[3:40, 6:9], quick[3:40, 6:9])
    monkeypatch.setattr(Multiplication, "suits", lambda *_: False)
    # The stray light's term has three digits in attenuation, and counts are rounded.
    np.testing.assert_allclose(quick * 1.0, written("slow.h5"), 1e-3, 3 if like_input else 2e-4)
