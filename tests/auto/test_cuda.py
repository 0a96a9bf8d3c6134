"""`auto` on CUDA gives the CPU's result and maps, with every option and every kind of array."""

import numpy as np
import pytest

from nabu_rings import AutoDeringer, NonFiniteWarning, correct_file, remove_rings
from nabu_rings.cuda import CudaAutoDeringer

from ..cuda_host.counting import counting
from ..files.scans import write_hdf5
from ..synthetic import NOISE, striped_sinograms

N_ANGLES, N_X = 24, 41
TOLERANCE = 0.02 * NOISE  # rms. The solver amplifies rounding


def stack(n_z):
    """Attenuation with stripes, a dead pixel in each row, and a zinger."""
    sinos = striped_sinograms((n_z, N_ANGLES, N_X))
    sinos[-1, 7, 17] -= 1
    return sinos


def both(data_kind="attenuation", **options):
    shape = N_ANGLES, N_X
    return [cls(shape, data_kind=data_kind, **options) for cls in (AutoDeringer, CudaAutoDeringer)]


def rms(values):
    return np.sqrt(np.mean(np.square(values, dtype=float)))


def assert_same_maps(cuda, cpu):
    assert cuda.maps.keys() == cpu.maps.keys()
    for name, expected in cpu.maps.items():
        if name == "axis":
            np.testing.assert_allclose(cuda.axis, expected, atol=0.01)
        elif expected.dtype.kind == "f":
            assert rms(cuda.maps[name] - expected) < TOLERANCE, name
        else:
            np.testing.assert_array_equal(cuda.maps[name], expected, name)


@pytest.mark.parametrize(
    ("n_z", "options"),
    [
        (1, {}),
        (1, {"angles": np.linspace(0, 360, N_ANGLES, endpoint=False), "strength": 0.5}),
        (1, {"angles": np.arange(N_ANGLES) * 137.5, "strength": 3}),
        (5, {"axis": 20.5, "protect": "30:33", "bad_pixels": [9], "zingers": True}),
    ],
    ids=["defaults", "weak, whole turn", "strong, golden angles", "masks, axis and zingers"],
)
def test_every_option_gives_the_cpu_s_result(cupy, n_z, options):
    sinos = stack(n_z)
    cpu, cuda = both(**options)
    expected = cpu.remove_rings(sinos.copy())
    result = cuda.remove_rings(cupy.asarray(sinos)).get()
    assert rms(expected - sinos) > NOISE
    assert rms(result - expected) < TOLERANCE
    assert_same_maps(cuda, cpu)
    if "protect" in options:
        np.testing.assert_array_equal(result[..., 30:33], sinos[..., 30:33])
        assert cuda.repaired[:, 9].all() and cuda.maps["n_zingers"][-1] > 0


@pytest.mark.parametrize("place", ["host", "device"])
@pytest.mark.parametrize(
    ("kind", "level", "dtype"), [("transmission", 1, "f8"), ("counts", 50_000, "u2")]
)
def test_intensities_come_back_in_their_own_units(cupy, place, kind, level, dtype):
    sinos = (level * np.exp(-stack(1))).astype(dtype)
    sinos[0, 3, 25] = 0
    data = cupy.asarray(sinos) if place == "device" else sinos.copy()
    for deringer, array in zip(both(kind), (sinos, data), strict=True):
        with pytest.warns(NonFiniteWarning, match="^1 "):
            deringer.remove_rings(array)
    assert rms(np.log(cupy.asnumpy(data) / sinos)) < TOLERANCE


def test_the_defects_of_an_earlier_output_are_applied(cupy, tmp_path):
    sinos = stack(18)
    scan = write_hdf5(tmp_path / "scan.h5", data=sinos.swapaxes(0, 1))
    correct_file(
        scan, tmp_path / "first.h5", backend="cpu", layout="projections", data_kind="attenuation"
    )
    cpu, cuda = both(defects_from=tmp_path / "first.h5")
    expected = cpu.remove_rings(sinos.copy())
    assert rms(expected - sinos) > NOISE
    for data in cupy.asarray(sinos), sinos.copy():
        np.testing.assert_allclose(cupy.asnumpy(cuda.remove_rings(data)), expected, atol=1e-5)
        assert_same_maps(cuda, cpu)


def test_more_tiles_take_no_more_launches(emulated):
    launches = []
    for n_z in (40, 80):
        sinos, (cpu, cuda) = stack(n_z), both()
        cuda.require_self_check()
        data = emulated.asarray(sinos)
        with counting() as counts:
            cuda.remove_rings(data)
        assert rms(data.get() - cpu.remove_rings(sinos)) < TOLERANCE
        assert counts.peak_device_bytes <= cuda.scratch_bytes(n_z)
        launches.append(counts.launches + counts.array_operations)
    assert launches[1] == launches[0]


@pytest.mark.gpu
def test_full_size_in_several_windows(cupy):
    sinos = striped_sinograms((72, 900, 2560))
    expected = remove_rings(sinos, backend="cpu")
    assert rms(remove_rings(cupy.asarray(sinos)).get() - expected) < 0.05 * NOISE
    assert rms(remove_rings(sinos, backend="cuda") - expected) < 0.05 * NOISE
