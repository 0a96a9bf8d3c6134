"""CUDA gives the CPU's result: on a GPU where there is one, and on the host elsewhere."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from nabu_rings import InputError, NonFiniteWarning, OptionError, remove_rings
from nabu_rings.cpu.fill import fill_non_finite
from nabu_rings.cuda import CudaWaveletsMedianDeringer, classic, transfer
from nabu_rings.cuda import backend as cuda_backend
from nabu_rings.cuda.sort import sort_lines, unsort_lines
from nabu_rings.pipeline.table import METHODS, make_deringer

from .synthetic import distance, striped_sinograms

CLASSIC = [method for method in METHODS if method != "auto"]

CASES = [
    *[
        ("munch", shape, options | {"algorithm": algorithm})
        for algorithm in ("low-rank", "direct")
        for shape, options in [
            ((3, 90, 128), {}),
            ((2, 301, 75), {"sigma": 2, "levels": 8, "padding": None}),
            ((1, 64, 600), {"wname": "bior4.4", "levels": 4, "padding": (7, 30)}),
            ((2, 33, 41), {"wname": "haar", "levels": 3, "padding_mode": "constant"}),
            ((1, 50, 36), {"wname": "db2", "sigma": 9, "padding_mode": "reflect"}),
        ]
    ],
    ("wavelets-median", (3, 90, 128), {}),
    ("wavelets-median", (2, 75, 51), {"wname": "db2", "levels": 5, "padding": None}),
    *[
        (method, shape, options)
        for method in ("mean-subtraction", "mean-division")
        for shape, options in [
            ((3, 90, 128), {}),
            ((2, 33, 601), {"filter_cutoff": None}),
            ((2, 70, 77), {"filter_cutoff": (1, (20, 0.3)), "padding_mode": "constant"}),
            ((2, 70, 77), {"filter_cutoff": (2, None), "padding_mode": "reflect"}),
        ]
    ],
    ("titarenko", (2, 33, 75), {}),
    ("raven", (2, 300, 75), {"v": 5}),
    ("vsnr", (2, 33, 40), {"maxit": 5, "norm": True, "padding_mode": "constant"}),
    ("vsnr", (1, 300, 41), {"maxit": 5, "sigma_xy": (0.1, 30), "padding": None}),
    ("vsnr", (1, 301, 40), {"maxit": 5, "sigma_xy": (0.1, 40), "padding": None}),
    ("vo", (3, 90, 128), {}),
    ("vo", (1, 515, 67), {"snr": 1.5, "drop_ratio": 0.5}),
    ("vo", (2, 61, 300), {"la_size": 30, "sm_size": 4}),
    ("vo", (1, 40, 200), {"la_size": 171, "sm_size": 1}),
    ("vo", (2, 45, 70), {"dim": 2, "sm_size": 5}),
]


@pytest.mark.parametrize(("method", "shape", "options"), CASES, ids=str)
@pytest.mark.parametrize("kind", ["positive", "air", "ties"])
def test_cuda_equals_cpu(cupy, method, shape, options, kind):
    sinos = striped_sinograms(shape)
    if kind == "air":  # near 0, with either sign
        sinos -= np.quantile(sinos, 0.3).astype(np.float32)
    if kind == "ties":
        sinos = np.rint(sinos * 200)
    expected = remove_rings(sinos, method, backend="cpu", **options)
    result = remove_rings(cupy.asarray(sinos), method, **options)
    assert isinstance(result, cupy.ndarray)
    assert distance(expected, sinos) > 1e-3
    assert distance(result.get(), expected) < 1e-5


@pytest.mark.gpu
@pytest.mark.parametrize(
    "shape", [(3, 1800, 2560), (1, 18001, 300), (1, 70000, 64), (2, 99, 30000)]
)
@pytest.mark.parametrize("method", CLASSIC)
def test_cuda_equals_cpu_at_full_size(cupy, method, shape):
    sinos = striped_sinograms(shape)
    options = {"levels": 10} if method == "munch" else {}
    expected = remove_rings(sinos, method, backend="cpu", **options)
    assert distance(remove_rings(cupy.asarray(sinos), method, **options).get(), expected) < 1e-5


@pytest.mark.parametrize("n", [1, 2, 14, 15, 16, 31, 480, 481, 1800, 11000, 24001, 70000])
def test_sort_is_stable_at_any_length(cupy, n):
    lines = np.random.default_rng(n).integers(-50, 50, (1, 2, n)).astype(np.float32)
    lines[..., ::7] *= -0.0
    ranked, order = sort_lines(cupy.asarray(lines))
    np.testing.assert_array_equal(order.get(), np.argsort(lines, kind="stable"))
    np.testing.assert_array_equal(ranked.get(), np.sort(lines))
    back = cupy.empty_like(ranked)
    unsort_lines(ranked, order, back)
    np.testing.assert_array_equal(back.get(), lines)


@pytest.mark.parametrize("share", [0.02, 0.5, 0.999, 1])
def test_fill_equals_cpu(cupy, share):
    rng = np.random.default_rng(0)
    sinos = rng.random((2, 12, 600), np.float32)
    sinos[rng.random(sinos.shape) < share] = np.nan
    sinos[0, [0, 1, 5, 6, 11]] = -np.inf
    on_device = cupy.asarray(sinos)
    assert cuda_backend.CudaBackend().fill(on_device) == sum(map(fill_non_finite, sinos))
    np.testing.assert_allclose(on_device.get(), sinos, atol=1e-6)


@pytest.mark.parametrize("method", CLASSIC)
def test_batches_and_chunks_do_not_change_the_result(cupy, monkeypatch, method):
    sinos = striped_sinograms((9, 40, 64))
    sinos[[1, 8], 3, 5] = np.nan
    with pytest.warns(NonFiniteWarning, match="^2 "):
        expected = remove_rings(sinos, method, backend="cpu")
    monkeypatch.setattr(transfer, "CHUNK_BYTES", 2 * sinos[0].nbytes)
    monkeypatch.setattr(cuda_backend, "MAX_SINOGRAMS", 4)
    pinned = transfer.empty_pinned(sinos.shape)
    pinned[...] = sinos
    assert transfer.is_direct(pinned) and not transfer.is_direct(sinos)
    for data in (cupy.asarray(sinos), sinos.copy(), pinned):
        with pytest.warns(NonFiniteWarning, match="^2 "):
            result = remove_rings(data, method, backend="cuda", out=data)
        assert distance(cupy.asnumpy(result), expected) < 1e-5


@pytest.mark.parametrize("dtype", ["<u2", ">u2", "f4"])
@pytest.mark.parametrize("out_dtype", ["u2", "f4"])
@pytest.mark.parametrize("is_pinned", [False, True])
def test_raw_frames_go_up_and_down(cupy, dtype, out_dtype, is_pinned):
    empty = transfer.empty_pinned if is_pinned else np.empty
    raw, out = empty((11, 3, 7), dtype), empty((11, 3, 7), out_dtype)
    raw[...] = given = np.random.default_rng(0).integers(0, 1000, raw.shape)
    on_device = transfer.upload(raw[:, 1:])
    assert on_device.dtype == raw.dtype.newbyteorder("=")
    np.testing.assert_array_equal(transfer.download(on_device, out[:, 1:]), given[:, 1:])
    np.testing.assert_array_equal(transfer.download(transfer.upload(raw, "f4"), out), given)


def test_host_and_device_arrays_mix(cupy):
    sinos = striped_sinograms((3, 40, 64))
    expected = remove_rings(sinos, "vo", backend="cpu")
    down = remove_rings(cupy.asarray(sinos), "vo", out=np.empty_like(sinos))
    up = remove_rings(sinos, "vo", backend="cuda", out=cupy.empty(sinos.shape, np.float32))
    assert distance(down, expected) < 1e-5
    assert distance(up.get(), expected) < 1e-5


@pytest.mark.parametrize("method", CLASSIC)
def test_any_array_with_the_cuda_interface_is_corrected_in_place(cupy, method):
    class Foreign:
        def __init__(self, array):
            self.shape, self.__cuda_array_interface__ = array.shape, array.__cuda_array_interface__

    sinos = striped_sinograms((3, 40, 64))
    memory = cupy.asarray(sinos)
    foreign = Foreign(memory)
    assert make_deringer(method, sinos.shape, {}, "cuda").remove_rings(foreign) is foreign
    assert distance(memory.get(), remove_rings(sinos, method, backend="cpu")) < 1e-5


@pytest.fixture
def pool(cupy):
    pool = cupy.get_default_memory_pool()
    pool.free_all_blocks()
    yield pool
    pool.set_limit(size=0)


@pytest.mark.parametrize("method", ["vo", "munch", "wavelets-median", "raven"])
def test_little_device_memory_gives_smaller_batches_or_memory_error(cupy, pool, method):
    sinos = striped_sinograms((16, 64, 128))
    expected = remove_rings(sinos, method, backend="cpu")
    deringer = make_deringer(method, sinos.shape, {}, "cuda")
    data = cupy.asarray(sinos)

    def leave(n_bytes):
        pool.free_all_blocks()
        pool.set_limit(size=pool.used_bytes() + pool.free_bytes() + n_bytes)

    leave(2048)
    with pytest.raises(MemoryError):
        deringer.remove_rings(data)
    np.testing.assert_array_equal(data.get(), sinos)
    leave(deringer.scratch_bytes(2))
    assert distance(deringer.remove_rings(data).get(), expected) < 1e-5


def test_cpu_back_end_refuses_device_arrays(cupy):
    with pytest.raises(InputError, match="CUDA back end"):
        remove_rings(cupy.zeros((8, 8), np.float32), "vo", backend="cpu")


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({"fft_backend": "fftw"}, "fft_backend"),
        ({"cuda_options": {"device": 0}}, "device_id"),
        ({"cuda_options": {"device_id": 99}}, "device_id"),
        ({"cuda_options": {"stream": 3}}, "stream"),
        ({"cuda_options": 0}, "cuda_options"),
    ],
)
def test_cuda_options_are_checked(cupy, options, named):
    with pytest.raises(OptionError, match=named):
        make_deringer("munch", (8, 8), options, "cuda")


def test_fft_plans_are_kept_for_calls_from_other_threads(cupy, monkeypatch):
    made, make = [], classic.make_plans
    monkeypatch.setattr(classic, "make_plans", lambda *key: made.append(key) or make(*key))
    sinos = striped_sinograms((2, 40, 64))
    deringer = make_deringer("munch", sinos.shape, {"algorithm": "direct"}, "cuda")
    deringer.remove_rings(sinos)
    with ThreadPoolExecutor(1) as other_thread:
        other_thread.submit(deringer.remove_rings, sinos).result()
    assert len(made) == deringer.levels


def test_cuda_options_may_be_the_last_positional_argument(cupy):
    options = {"stream": cupy.cuda.Stream()}
    deringer = CudaWaveletsMedianDeringer((8, 8), 2, "haar", None, "edge", options)
    assert (deringer.levels, deringer.backend.stream) == (2, options["stream"])


def test_skcuda_means_cufft(cupy):
    assert make_deringer("munch", (8, 8), {"fft_backend": "skcuda"}, "cuda").fft_backend == "cufft"
