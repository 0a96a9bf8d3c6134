import inspect

import numpy as np
import pytest
import pywt
from scipy import ndimage

import nabu_rings
from nabu_rings import InputError, NonFiniteWarning, OptionError, tomopy

from ..synthetic import distance, striped_sinograms

FUNCTIONS = [getattr(tomopy, name) for name in tomopy.__all__]
each_function = pytest.mark.parametrize("function", FUNCTIONS, ids=tomopy.__all__)


def projections(n_angles=60, n_z=2, n_x=128):
    """No column has two equal values, whose order a sort would be free to choose."""
    tomo = striped_sinograms((n_z, n_angles, n_x)).swapaxes(0, 1)
    ranks = np.argsort(np.argsort(tomo, axis=0, kind="stable"), axis=0)
    return np.ascontiguousarray(tomo + 1e-6 * ranks, np.float32)


def by_row(function, tomo, *arguments, **options):
    return np.stack([function(sino, *arguments, **options) for sino in tomo.swapaxes(0, 1)], 1)


def fourier_wavelet(sino, level, wname="db5", sigma=2, pad=True):
    """The filter as a plain chain in float64: transform, damp, and transform back."""
    n_angles, n_x = sino.shape
    added = n_angles // 8 * pad
    padded = np.pad(sino.astype(float), ((added // 2, added - added // 2), (0, 0)))
    bands = pywt.wavedec2(padded, wname, "symmetric", level)
    for _, vertical, _ in bands[1:]:
        n = len(vertical)
        from_middle = np.fft.ifftshift(np.arange(n) - (n - 1) / 2)
        kept = 1 - np.exp(-(from_middle**2) / (2 * sigma**2))
        vertical[...] = np.fft.ifft(np.fft.fft(vertical, axis=0) * kept[:, None], axis=0).real
    return pywt.waverec2(bands, wname, "symmetric")[added // 2 :][:n_angles, :n_x]


def test_the_signatures_are_those_of_tomopy_1_15():
    expected = {
        "remove_all_stripe": {"snr": 3, "la_size": 61, "sm_size": 21, "dim": 1},
        "remove_dead_stripe": {"snr": 3, "size": 51, "norm": True},
        "remove_large_stripe": {"snr": 3, "size": 51, "drop_ratio": 0.1, "norm": True},
        "remove_stripe_based_sorting": {"size": None, "dim": 1},
        "remove_stripe_fw": {"level": None, "wname": "db5", "sigma": 2, "pad": True},
    }
    for name, own in expected.items():
        parameters = inspect.signature(getattr(tomopy, name)).parameters.values()
        found = [(p.name, p.default) for p in parameters if p.kind != p.KEYWORD_ONLY]
        first = ("tomo", inspect.Parameter.empty)
        assert found == [first, *own.items(), ("ncore", None), ("nchunk", None)]


@pytest.mark.filterwarnings("ignore:Level value")
@pytest.mark.parametrize(
    ("shape", "options"),
    [
        ((60, 2, 128), {}),
        ((91, 1, 77), {"level": 3, "wname": "sym16", "sigma": 1}),
        ((64, 3, 33), {"level": 2, "wname": "haar", "sigma": 30, "pad": False}),
        ((50, 1, 40), {"level": 4, "wname": "bior2.2", "sigma": 0.1}),
        ((9, 70, 12), {}),  # the rows count towards the default level
        ((3, 1, 5), {}),
        ((1, 1, 1), {"level": 1}),
    ],
)
def test_fw_is_the_plain_chain(shape, options, backend):
    tomo = projections(*shape)
    level = int(np.ceil(np.log2(max(shape))))
    expected = by_row(fourier_wavelet, tomo, **{"level": level} | options)
    assert distance(tomopy.remove_stripe_fw(tomo, **options, backend=backend), expected) < 1e-5


@pytest.mark.parametrize(("n_x", "size"), [(128, 5), (730, 7), (2001, 21)])
def test_the_sorting_window_follows_the_width(n_x, size):
    tomo = projections(12, 1, n_x)
    order = np.argsort(tomo, axis=0)
    expected = np.empty_like(tomo)
    np.put_along_axis(expected, order, ndimage.median_filter(np.sort(tomo, 0), (1, 1, size)), 0)
    np.testing.assert_array_equal(tomopy.remove_stripe_based_sorting(tomo), expected)


@pytest.mark.parametrize(
    ("name", "ours", "theirs"),
    [
        ("remove_all_stripe", {}, {"la_size": 61}),
        ("remove_dead_stripe", {}, {}),
        ("remove_dead_stripe", {"norm": False, "snr": 2}, {"residual": False, "snr": 2}),
        ("remove_large_stripe", {"drop_ratio": 2}, {"drop_ratio": 2}),
        ("remove_large_stripe", {"norm": False}, {"norm": False}),
        ("remove_stripe_based_sorting", {"size": 5, "dim": 2}, {"size": 5, "dim": 2}),
    ],
)
def test_vo_s_steps_match_algotom(name, ours, theirs, backend):
    removal = pytest.importorskip("algotom.prep.removal")
    tomo = projections()
    expected = by_row(getattr(removal, name), tomo, **theirs)
    assert distance(expected, tomo) > 1e-2
    assert distance(getattr(tomopy, name)(tomo, **ours, backend=backend), expected) < 1e-4


@each_function
def test_the_real_tomopy_agrees(function):
    theirs = getattr(pytest.importorskip("tomopy.prep.stripe"), function.__name__)
    tomo = projections()
    assert distance(function(tomo), theirs(tomo.copy(), ncore=1)) < 1e-4


@each_function
def test_a_device_array_stays_on_the_device(function, cupy):
    tomo = projections()
    on_device = cupy.asarray(tomo)
    result = function(on_device)
    assert isinstance(result, cupy.ndarray)
    np.testing.assert_array_equal(on_device.get(), tomo)
    assert distance(result.get(), function(tomo, backend="cpu")) < 1e-5


@each_function
def test_integers_and_one_sinogram_are_taken_and_left_alone(function):
    counts = np.rint(10000 * projections(n_z=1)).astype(np.uint16)
    counts.flags.writeable = False
    result = function(counts, ncore=1, nchunk=7)
    assert result.dtype == np.float32
    np.testing.assert_allclose(function(counts[:, 0].astype(float)), result[:, 0], atol=0.02)


@each_function
def test_a_nan_is_filled_and_touches_no_other_row(function, backend):
    tomo = projections()
    clean = function(tomo, backend=backend)
    tomo[7, 1, 30] = np.nan
    with pytest.warns(NonFiniteWarning, match="^1 NaN") as caught:
        result = function(tomo, backend=backend)
    assert caught[0].filename == __file__
    assert distance(result[:, 0], clean[:, 0]) < 1e-6
    assert distance(result[:, 1], clean[:, 1]) < 1e-2


def test_ncore_holds_for_the_call_alone(threads, monkeypatch):
    threads(5)
    seen = []
    apply = nabu_rings.VoDeringer.apply
    spy = lambda *given: seen.append(nabu_rings.get_num_threads()) or apply(*given)  # noqa: E731
    monkeypatch.setattr(nabu_rings.VoDeringer, "apply", spy)
    tomopy.remove_all_stripe(projections(), ncore=1, backend="cpu")
    assert (seen, nabu_rings.get_num_threads()) == ([1], 5)


@pytest.mark.parametrize(
    ("function", "name", "value"),
    [
        (tomopy.remove_dead_stripe, "size", 0),
        (tomopy.remove_all_stripe, "ncore", 0),
        (tomopy.remove_all_stripe, "backend", "gpu"),
        (tomopy.remove_stripe_fw, "sigma", 0),
        (tomopy.remove_stripe_fw, "level", -1),
        (tomopy.remove_stripe_fw, "wname", "morl"),
    ],
)
def test_a_bad_argument_is_named(function, name, value):
    with pytest.raises(OptionError, match=f"^{name} must"):
        function(projections(), **{name: value})


@each_function
def test_one_line_is_refused(function):
    with pytest.raises(InputError, match="2 or 3 dimensions"):
        function(np.ones(9))
