"""Other GPU libraries' arrays, streams, FFTs and wavelets. Each needs a GPU and its library."""

import numpy as np
import pytest

from nabu_rings import remove_rings
from nabu_rings.cuda import CudaMunchDeringer
from nabu_rings.pipeline.table import METHODS, make_deringer

from .synthetic import distance, striped_sinograms

pytestmark = pytest.mark.gpu

SINOS = striped_sinograms((3, 181, 250))
CLASSIC = [method for method in METHODS if method != "auto"]

SLOW_COPY = """
extern "C" __global__ void slow_copy(const float* from, float* to, int n) {
    for (long long start = clock64(); clock64() - start < 200000000;) {}
    for (int i = threadIdx.x; i < n; i += blockDim.x) to[i] = from[i];
}"""


@pytest.mark.parametrize("method", CLASSIC)
@pytest.mark.parametrize("own_stream", [False, True])
def test_work_follows_the_callers_stream(cupy, method, own_stream):
    options = (
        {"cuda_options": {"stream": cupy.cuda.Stream(non_blocking=True)}} if own_stream else {}
    )
    deringer = make_deringer(method, SINOS.shape, options, "cuda")
    source, data = cupy.asarray(SINOS), cupy.zeros(SINOS.shape, np.float32)
    with cupy.cuda.Stream(non_blocking=True):
        deringer.remove_rings(data)  # so that no compiling or allocating waits for the device
        cupy.RawKernel(SLOW_COPY, "slow_copy")((1,), (256,), (source, data, np.int32(data.size)))
        deringer.remove_rings(data)
    assert distance(data.get(), remove_rings(SINOS, method, backend="cpu")) < 1e-5


@pytest.mark.parametrize("method", CLASSIC)
def test_torch_tensors_on_their_own_stream(method):
    torch = pytest.importorskip("torch")
    expected = remove_rings(SINOS, method, backend="cpu")
    source = torch.from_numpy(SINOS).cuda()
    result = remove_rings(source, method)
    assert isinstance(result, torch.Tensor) and result.is_cuda
    assert distance(result.cpu().numpy(), expected) < 1e-5

    deringer = make_deringer(method, SINOS.shape, {}, "cuda")
    radios = torch.zeros_like(source).permute(1, 0, 2).contiguous()
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        deringer.remove_rings_radios(radios)
        torch.cuda._sleep(200_000_000)
        radios.copy_(source.permute(1, 0, 2))
        assert deringer.remove_rings_radios(radios) is radios
    assert distance(radios.permute(1, 0, 2).cpu().numpy(), expected) < 1e-5


@pytest.mark.parametrize("method", CLASSIC)
def test_pycuda_arrays_are_corrected_in_place(method):
    pytest.importorskip("pycuda.autoprimaryctx")
    from pycuda import gpuarray

    expected = remove_rings(SINOS, method, backend="cpu")
    data = gpuarray.to_gpu(SINOS)
    assert distance(remove_rings(data, method).get(), expected) < 1e-5
    assert make_deringer(method, SINOS.shape, {}, "cuda").remove_rings(data) is data
    assert distance(data.get(), expected) < 1e-5


@pytest.mark.parametrize("shape", [(3, 181, 250), (2, 256, 64)])
def test_vkfft_gives_the_cpu_result(cupy, shape):
    pytest.importorskip("pyvkfft.cuda")
    sinos, options = striped_sinograms(shape), {"levels": 8, "sigma": 3, "algorithm": "direct"}
    result = remove_rings(cupy.asarray(sinos), "munch", fft_backend="vkfft", **options)
    assert distance(result.get(), remove_rings(sinos, "munch", backend="cpu", **options)) < 1e-5


@pytest.mark.parametrize("wname", ["haar", "db4", "db15"])
def test_our_dwt_matches_pycudwt(cupy, wname):
    pycudwt = pytest.importorskip("pycudwt")
    sino = striped_sinograms((1, 256, 320))
    theirs = pycudwt.Wavelets(sino[0], wname, 1)
    theirs.forward()
    smooth, (_, vertical, _) = theirs.coeffs
    ours = CudaMunchDeringer(sino.shape, wname=wname)
    low, high = ours._analyse_x(ours._halve_angles(cupy.asarray(sino)), 0)
    assert distance(low.get()[0], smooth) < 1e-5
    assert distance(high.get()[0], vertical) < 1e-4  # small differences of large values
