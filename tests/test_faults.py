"""Inputs that crash other tools or spoil their result, for every method on every back end."""

import warnings

import numpy as np
import pytest

from nabu_rings import InputError, NonFiniteWarning, OptionError, RingsError, remove_rings
from nabu_rings.pipeline.table import METHODS, full_options, make_deringer

from .synthetic import distance, noisy_sinograms, smooth_sinograms, striped_sinograms

SHAPE = (3, 48, 72)


@pytest.fixture(params=METHODS)
def method(request):
    return request.param


@pytest.fixture
def run(method, backend):
    def run(data, **options):
        return remove_rings(data, method, backend=backend, **options)

    return run


def stripe_strength(sinos):
    return np.diff(sinos.mean(axis=-2), 2).std()


@pytest.mark.parametrize("shape", [(1, 50, 64), (2, 51, 63), (1, 8, 130), (1, 131, 30)])
@pytest.mark.parametrize("by_name", [False, True])
def test_defaults_weaken_stripes_at_any_shape(method, backend, shape, by_name):
    sinos = striped_sinograms(shape)
    if by_name:
        deringer = make_deringer(method, shape, {}, backend)
    else:
        deringer = METHODS[method].load(backend)(shape, **METHODS[method].fixed)
    result = deringer.remove_rings(sinos.copy())
    assert result.shape == shape
    assert stripe_strength(result) < 0.6 * stripe_strength(sinos)


@pytest.mark.parametrize("name", ["munch", "wavelets-median"])
@pytest.mark.parametrize("padding", [(8, 0), (0, 0), (0, 3)])
def test_one_sided_and_empty_padding(backend, name, padding):
    sinos = striped_sinograms((1, 51, 63))
    result = remove_rings(sinos, name, backend=backend, padding=padding)
    assert result.shape == sinos.shape
    assert stripe_strength(result) < 0.6 * stripe_strength(sinos)


@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf])
def test_non_finite_values_are_filled_along_x_and_counted_once(run, bad):
    sinos = striped_sinograms(SHAPE)
    filled = sinos.copy()
    for place in [np.s_[0, 7], np.s_[2, :]]:
        filled[(*place, 30)] = (sinos[(*place, 29)] + sinos[(*place, 31)]) / 2
        sinos[(*place, 30)] = bad
    with pytest.warns(NonFiniteWarning, match=f"^{1 + SHAPE[1]} NaN") as caught:
        result = run(sinos)
    assert len(caught) == 1 and caught[0].filename == __file__
    assert distance(result, run(filled)) < 1e-4


def test_a_sinogram_with_no_finite_value_comes_out_finite(run):
    sinos = striped_sinograms(SHAPE)
    sinos[1] = np.nan
    with pytest.warns(NonFiniteWarning):
        assert np.isfinite(run(sinos)).all()


def test_vo_finds_a_dead_column_beside_a_nan_column(backend):
    clean = noisy_sinograms((1, 90, 128))
    sinos = clean.copy()
    sinos[..., 30], sinos[..., 90] = np.nan, 3
    with pytest.warns(NonFiniteWarning):
        result = remove_rings(sinos, "vo", backend=backend)
    assert abs(result - remove_rings(clean, "vo", backend="cpu"))[..., 90].mean() < 0.05


@pytest.mark.parametrize("value", [0, 0.7])
def test_a_constant_sinogram_stays_constant_and_the_stack_completes(run, method, value):
    sinos = striped_sinograms(SHAPE)
    sinos[1] = value
    result = run(sinos)
    np.testing.assert_allclose(result[1], value, atol=1e-5)
    assert stripe_strength(result[2]) < 0.6 * stripe_strength(sinos[2])


def test_noise_free_sinograms_are_left_nearly_alone(run):
    sinos = smooth_sinograms((1, 60, 1024))  # wide, so that the sample is wider than any window
    assert distance(run(sinos), sinos) < 0.02


def test_vo_detects_no_stripe_in_a_noise_free_sinogram(backend):
    sinos = smooth_sinograms((1, 60, 1024))
    blind = remove_rings(sinos, "vo", backend=backend, snr=1e30)
    np.testing.assert_array_equal(remove_rings(sinos, "vo", backend=backend), blind)


@pytest.mark.parametrize("dtype", ["u1", "u2", ">u2", "i2", "u4"])
def test_integers_near_saturation_are_rounded_and_clipped(run, dtype):
    highest = np.iinfo(dtype).max
    sinos = highest * np.random.default_rng(0).uniform(0.9, 1, SHAPE)
    sinos[:, 4:, 20] *= 0.7  # so that raising this column pushes its first angles past the limit
    sinos = sinos.astype(dtype)
    expected = np.clip(np.rint(run(sinos).astype(np.float64)), 0, highest)
    assert run(sinos, out=sinos) is sinos
    np.testing.assert_array_equal(sinos, expected)


def test_two_dimensions_are_one_sinogram_in_either_layout(run):
    sino = striped_sinograms((1, 90, 64))[0]
    expected = run(sino[None])[0]
    assert distance(expected, sino) > 1e-2
    np.testing.assert_array_equal(run(sino), expected)
    np.testing.assert_array_equal(run(sino, layout="projections"), expected)
    np.testing.assert_array_equal(run(sino[:, None], layout="projections")[:, 0], expected)


@pytest.mark.parametrize("shape", [(1, 64), (2, 64), (3, 64), (40, 1), (40, 2), (40, 9), (1, 1)])
def test_tiny_sinograms_give_a_result_or_name_the_smallest_size(run, method, shape):
    sino = striped_sinograms((1, *shape))[0]
    if method == "auto" and min(shape) < 8:
        np.testing.assert_array_equal(run(sino), sino)  # too small to tell stripes from sample
    else:
        result = run(sino)
        assert result.shape == shape and 0 < result.min() <= result.max() < 2 * sino.max()


def test_unusable_outputs_are_refused_before_anything_is_written(method, backend):
    deringer = make_deringer(method, SHAPE, {}, backend)
    sinos = striped_sinograms(SHAPE)
    sinos.flags.writeable = False
    with pytest.raises(InputError, match="input is read-only"):
        deringer.remove_rings(sinos)
    with pytest.raises(InputError, match="output is read-only"):
        deringer.remove_rings(sinos.copy(), output=sinos)
    for shape in [(2, 48, 72), (3, 48, 80)]:
        output = np.zeros(shape, np.float32)
        with pytest.raises(InputError, match="output has shape"):
            deringer.remove_rings(sinos, output=output)
        assert not output.any()
    assert deringer.remove_rings(sinos, output=np.zeros(SHAPE, np.float32)).any()


def test_a_misspelt_option_is_refused_by_name(run, method, backend):
    accepted = next(iter(full_options(method, {})))
    with pytest.raises(OptionError, match=f"sigmaa.*{accepted}"):
        run(np.ones(SHAPE), sigmaa=1)
    with pytest.raises(OptionError, match=f"sigmaa.*{accepted}"):
        METHODS[method].load(backend)(SHAPE, sigmaa=1)


@pytest.mark.parametrize(
    ("name", "option", "values"),
    [
        ("munch", "sigma", [0, -1, np.nan, np.inf, "1", None, True]),
        ("munch", "levels", [0, 2.5, 99, "3"]),
        ("munch", "wname", ["morl", "db99", 4]),
        ("munch", "padding", [(-1, 2), (1, 2, 3), "yes", 5]),
        ("munch", "padding_mode", ["mirror", None]),
        ("munch", "algorithm", ["fast"]),
        ("wavelets-median", "levels", [0]),
        ("titarenko", "alpha", [0, None]),
        ("titarenko", "beta", [0, 1, "0.1"]),
        ("raven", "u", [0]),
        ("raven", "v", [-1, 0.5]),
        ("raven", "padding", [20, (1, -1)]),
        ("vsnr", "sigma_xy", [1, (0, 100)]),
        ("vsnr", "maxit", [0]),
        ("vsnr", "norm", ["no"]),
        ("vo", "snr", [0, np.nan]),
        ("vo", "la_size", [0, 3.5]),
        ("vo", "sm_size", [-3, 10**9]),
        ("vo", "drop_ratio", [-0.1, 2]),
        ("vo", "dim", [0, 3]),
        ("mean-subtraction", "filter_cutoff", [3, (1, 2, 3), (-1, 3), (0, "3"), (0, np.nan)]),
    ],
)
def test_a_bad_value_is_refused_by_name(backend, name, option, values):
    for value in values:
        with pytest.raises(OptionError, match=f"{option} must be") as caught:
            make_deringer(name, SHAPE, {option: value}, backend)
        assert isinstance(caught.value, RingsError) and isinstance(caught.value, ValueError)


def test_division_with_a_band_pass_divides_out_the_gains_alone(backend):
    clean = 1 + 0.1 * noisy_sinograms((1, 90, 256))
    gains = np.random.default_rng(0).normal(1, 0.03, 256)
    result = remove_rings(clean * gains, "mean-division", backend=backend, filter_cutoff=(0, 10))
    assert distance(result, clean) < 0.25 * distance(clean * gains, clean)


@pytest.mark.parametrize("filter_cutoff", [None, (0, 10)])
def test_a_divisor_near_zero_leaves_its_column_alone(backend, filter_cutoff):
    sino = 1 + noisy_sinograms((1, 90, 128))[0]
    sino[:, 40] = np.resize([0.5, -0.5], 90)
    result = remove_rings(sino, "mean-division", backend=backend, filter_cutoff=filter_cutoff)
    np.testing.assert_array_equal(result[:, 40], sino[:, 40])
    assert abs(result).max() < 3


def test_cpu_and_cuda_have_one_set_of_defaults(cupy, method):
    on_cpu, on_cuda = (METHODS[method].load(b).option_defaults() for b in ("cpu", "cuda"))
    assert on_cpu.items() <= on_cuda.items()


def test_huge_values_give_a_finite_result_or_an_error(run):
    sinos = striped_sinograms(SHAPE)
    sinos[1, :, 30:32] = np.finfo(np.float32).max
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        try:
            assert np.isfinite(run(sinos)).all()
        except InputError as error:
            assert "too large" in str(error)
