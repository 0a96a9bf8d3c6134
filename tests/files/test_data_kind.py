"""The contrast is never inverted: a doubtful guess of the data kind converts nothing."""

import h5py
import numpy as np
import pytest

from nabu_rings import InputError, correct_file, open_scan
from nabu_rings.preprocessing.data_kind import guess_data_kind

from . import scans
from .test_commands import run

QUICK = {"method": "mean-subtraction", "backend": "cpu"}


def attenuation(seed, n_x=160):
    """A solid or hollow cylinder with a grain in it, off the axis, in noisy air."""
    rng = np.random.default_rng(seed)
    angles, x = np.radians(np.arange(0, 180, 4))[:, None, None], np.linspace(-1, 1, n_x)

    def disc(radius, offset):
        return np.sqrt(np.maximum(radius**2 - (x - offset * np.cos(angles + seed)) ** 2, 0))

    radius, offset = rng.uniform(0.3, 0.7), rng.uniform(0, 0.15)
    body = disc(radius, offset) - (seed % 3 == 2) * disc(0.8 * radius, offset) + disc(0.08, 0.2)
    return body / body.max() * rng.uniform(0.2, 2.5) + rng.normal(0, 0.005, (45, 3, n_x))


def with_edges(values, level, noise=0.0, width=12):
    values = values.copy()
    for side in (np.s_[..., :width], np.s_[..., -width:]):
        values[side] = np.random.default_rng(0).normal(level, noise, values[side].shape)
    return values


VARIANTS = {
    "whole": lambda values: values,
    "one side": lambda values: values[..., :90],
    "no air": lambda values: values[..., 65:95],
}
TRANSMISSION_VARIANTS = VARIANTS | {
    "dark edges": lambda values: with_edges(values, 0.02),
    "noisy black edges": lambda values: with_edges(values, 0, 0.01),
    "masked edges": lambda values: with_edges(values, 0),
    "dark edges and no air": lambda values: with_edges(values[..., 55:105], 0.002, 0.01, 6),
    "too bright": lambda values: 1.6 * values,
    "too dark": lambda values: 0.5 * values,
}


@pytest.mark.parametrize("variant", TRANSMISSION_VARIANTS)
def test_transmission_is_never_surely_attenuation(variant):
    guesses = [
        guess_data_kind(TRANSMISSION_VARIANTS[variant](np.exp(-attenuation(seed))))
        for seed in range(30)
    ]
    assert ("attenuation", True) not in guesses
    if variant in ("whole", "one side", "dark edges", "noisy black edges", "masked edges"):
        assert set(guesses) == {("transmission", True)}


@pytest.mark.parametrize("variant", VARIANTS)
def test_attenuation_is_never_surely_transmission(variant):
    guesses = [guess_data_kind(VARIANTS[variant](attenuation(seed))) for seed in range(30)]
    assert ("transmission", True) not in guesses
    if variant != "no air":  # a tube can stay doubtful
        assert {guess.kind for guess in guesses} == {"attenuation"}
        assert all(guess.is_sure for seed, guess in enumerate(guesses) if seed % 3 != 2)


def assert_same_contrast(path, values):
    is_kept = values != 0  # masked pixels are filled from their neighbours
    assert np.corrcoef(open_scan(path).read()[is_kept], values[is_kept])[0, 1] > 0.9


@pytest.mark.parametrize("variant", ["dark edges", "masked edges", "too bright", "no air"])
def test_a_flat_of_ones_says_transmission(tmp_path, variant):
    values = TRANSMISSION_VARIANTS[variant](np.exp(-attenuation(0))).astype("f")
    path = scans.write_hdf5(
        tmp_path / "scan.h5", exchange__data=values, exchange__data_white=np.ones_like(values[:1])
    )
    assert_same_contrast(correct_file(path, tmp_path / "out.h5", **QUICK).output, values)


@pytest.mark.parametrize("kind", ["transmission", "attenuation"])
def test_without_air_the_output_keeps_its_kind_or_the_kind_is_asked_for(tmp_path, kind):
    values = attenuation(0)[..., 65:95].astype("f")
    values = np.exp(-values) if kind == "transmission" else values
    path = scans.write_hdf5(tmp_path / "scan.h5", data=values)
    flags = ["--layout", "projections", "--method", "mean-subtraction", "-q"]
    refused = run("correct", path, tmp_path / "out.nx", *flags)
    assert refused.exit_code == 2 and refused.output.endswith("give --data-kind\n")
    kept = run("correct", path, tmp_path / "out.h5", *flags)
    assert kept.exit_code == 0 and "--data-kind" in kept.output
    assert_same_contrast(tmp_path / "out.h5", values)
    # The record does not turn the guess into a fact.
    with pytest.raises(InputError, match=r"--data-kind \(in Python, data_kind="):
        correct_file(tmp_path / "out.h5", tmp_path / "out.nx", **QUICK)

    with h5py.File(path, "a") as file:
        file["data"].attrs["units"] = kind
    assert run("correct", path, tmp_path / "out.nx", "--angles", "0:180", *flags).exit_code == 0
    assert_same_contrast(tmp_path / "out.nx", values if kind == "transmission" else -values)


def test_doubtful_data_exchange_and_a_contradiction_are_refused(tmp_path):
    values = attenuation(0).astype("f")
    path = scans.write_hdf5(tmp_path / "a.h5", exchange__data=values[..., 65:95])
    with pytest.raises(InputError, match="--data-kind"):
        correct_file(path, tmp_path / "out.h5", **QUICK)
    done = correct_file(path, tmp_path / "out.h5", data_kind="attenuation", **QUICK)
    assert_same_contrast(done.output, -values[..., 65:95])
    ones = np.ones_like(values[:1])
    path = scans.write_hdf5(tmp_path / "b.h5", exchange__data=values, exchange__data_white=ones)
    with pytest.raises(InputError, match="--data-kind"):
        correct_file(path, tmp_path / "out.nx", **QUICK)


def test_real_scans_are_never_surely_the_other_kind(data_dir):
    for name in ("tooth.h5", "savu_tiff"):
        scan = open_scan(data_dir / name)
        rows = range(min(20, scan.shape[1]))
        flat, dark = (np.median(s[0].frames.read(rows), axis=0) for s in (scan.flats, scan.darks))
        values = ((scan.read(0, len(rows)) - dark) / np.maximum(flat - dark, 1))[::13]
        n_x = values.shape[2]
        for part in (values, values[..., 2 * n_x // 5 : 11 * n_x // 20]):
            for each in (part, 1.6 * part, with_edges(part, 0.02, width=n_x // 30)):
                assert guess_data_kind(each) != ("attenuation", True)
            assert guess_data_kind(-np.log(part.clip(1e-3))) != ("transmission", True)
