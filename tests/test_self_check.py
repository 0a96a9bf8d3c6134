"""No unchecked GPU result reaches a user, and "auto" chooses the back end by its rule."""

from dataclasses import replace

import dask.array as da
import h5py
import numpy as np
import pytest

import nabu_rings
from nabu_rings import BackendError, BackendWarning, Method, caches, remove_rings, tomopy
from nabu_rings.cuda import (
    CudaSinoMeanDeringer,
    flatfield,
    operations,
    runtime,
    self_check,
    transfer,
)
from nabu_rings.pipeline import RingsStage, backends, plans, table

from .cuda_host import kernels, streams
from .cuda_host.counting import counting
from .synthetic import distance, striped_sinograms

METHOD = "mean-subtraction"
SINOS = striped_sinograms((3, 24, 48))
SINOS.flags.writeable = False
BUILT_IN = dict(table.METHODS)
FULL_SHAPES = self_check.SHAPES
REFUSED = "CudaSinoMeanDeringer failed its self-check on GPU 0 .*differs from the CPU"


@pytest.fixture(autouse=True)
def _gains_on_a_gpu(monkeypatch):
    """These tests use the method that is quickest to emulate, and need it sent to the GPU."""
    monkeypatch.setitem(table.METHODS, METHOD, replace(table.METHODS[METHOD], memory_bound=False))


def on_cpu():
    return remove_rings(SINOS, METHOD, backend="cpu")


def verdict(method=METHOD):
    return self_check.verdict(backends.check_of(table.find_method(method)), 0)


@pytest.fixture
def cupy_with_a_fault(self_checked, monkeypatch):
    """The kernel that subtracts the stripes leaves a tenth of them."""
    remove = operations.remove_stripes
    monkeypatch.setattr(
        operations, "remove_stripes", lambda a, b, c, *rest: remove(a, b, 0.9 * c, *rest)
    )
    return self_checked


@pytest.fixture
def scan(tmp_path):
    with h5py.File(tmp_path / "in.h5", "w") as file:
        file["data"] = SINOS
    return tmp_path / "in.h5"


def correct(scan, **given):
    output = scan.with_name("out.h5")
    done = nabu_rings.correct_file(scan, output, METHOD, data_kind="attenuation", **given)
    assert distance(nabu_rings.open_scan(output).read().swapaxes(0, 1), on_cpu()) < 1e-5
    with h5py.File(output) as file:
        assert file["nabu_rings/backend"].asstr()[()] == done.backend
    return done


def test_host_arrays_get_one_warning_and_the_cpu(cupy_with_a_fault):
    with pytest.warns(BackendWarning, match=f"the CPU is used .*{REFUSED}") as caught:
        results = [
            remove_rings(SINOS, METHOD, cuda_options={"device_id": 0}),
            RingsStage(METHOD)(SINOS.copy()),
            remove_rings(da.from_array(SINOS), METHOD).compute(scheduler="synchronous"),
        ]
    assert len(caught) == 1
    for result in results:
        np.testing.assert_array_equal(result, on_cpu())
    assert not list(caches.user_folder().glob("*"))


def test_every_way_to_insist_on_the_gpu_is_refused_before_writing(cupy_with_a_fault, scan):
    class Subclass(CudaSinoMeanDeringer):
        def __init__(self, sinos_shape, needed):
            super().__init__(sinos_shape)

    host, device = SINOS.copy(), cupy_with_a_fault.asarray(SINOS)
    for call in [
        lambda: remove_rings(host, METHOD, backend="cuda", out=host),
        lambda: remove_rings(host, METHOD, out=device),
        lambda: remove_rings(device, METHOD, out=device, data_kind="transmission"),
        lambda: RingsStage(METHOD)(device),
        lambda: RingsStage.from_nabu(METHOD, "", backend="cuda").plan(SINOS.shape),
        lambda: CudaSinoMeanDeringer(SINOS.shape).remove_rings(host),
        lambda: Subclass(SINOS.shape, 1).remove_rings(device),
        lambda: correct(scan, backend="cuda"),
    ]:
        with pytest.raises(BackendError, match=REFUSED):
            call()
    assert np.array_equal(host, SINOS) and np.array_equal(device.get(), SINOS)
    assert not list(scan.parent.glob("out*"))


def test_tomopy_s_functions_are_checked(self_checked, monkeypatch):
    monkeypatch.setattr(
        tomopy.cuda_class(tomopy.fw.Fw), "_filter_along_x", lambda self, rows: 0 * rows
    )
    monkeypatch.setattr(tomopy, "MEMORY_BOUND", ())
    with pytest.warns(BackendWarning, match="CudaTomopyFw failed"):
        result = tomopy.remove_stripe_fw(SINOS)
    np.testing.assert_array_equal(result, tomopy.remove_stripe_fw(SINOS, backend="cpu"))
    with pytest.raises(BackendError, match="CudaTomopyFw failed"):
        tomopy.remove_stripe_fw(self_checked.asarray(SINOS))


def test_a_plug_in_is_checked_with_its_own_options(self_checked, monkeypatch):
    class Scale(nabu_rings.Deringer):
        def __init__(self, sinos_shape, factor):
            super().__init__(sinos_shape)
            self.factor = factor

        def _correct(self, source, target):
            target[...] = self.factor * np.nan_to_num(source)
            return np.zeros(len(source), bool)

    class Wrong(CudaSinoMeanDeringer):
        self_check_options = ()

        def __init__(self, sinos_shape, factor):
            super().__init__(sinos_shape)

    with pytest.warns(BackendWarning, match="Wrong failed .* differs"):
        result = remove_rings(SINOS, Method(Scale, Wrong, defaults={"factor": 2}))
    np.testing.assert_array_equal(result, 2 * SINOS)


def test_a_file_runs_on_a_gpu_that_passes(self_checked, scan):
    done = correct(scan)
    assert (done.backend, done.warnings) == ("cuda", [])


def test_a_file_records_the_cpu_and_the_cause(cupy_with_a_fault, scan):
    done = correct(scan, cuda_options={"device_id": 0})
    assert done.backend == "cpu" and "failed its self-check" in done.warnings[0]


def test_a_file_s_flat_field_is_checked_too(self_checked, scan, monkeypatch):
    launch = flatfield.launch

    def launch_on_fewer_frames(kernel, grid, *arguments, **macros):
        launch(
            kernel, (grid[0] - 2 * ("to_attenuation" in kernel), *grid[1:]), *arguments, **macros
        )

    monkeypatch.setattr(flatfield, "launch", launch_on_fewer_frames)
    done = correct(scan)
    assert done.backend == "cpu" and "the flat-field failed its self-check" in done.warnings[0]


def test_dask_workers_check_their_gpus(cupy_with_a_fault, scan):
    from .pipelines.test_cluster import start_cluster

    with start_cluster(processes=False) as cluster:
        with pytest.raises(BackendError, match=REFUSED):
            correct(scan, backend="cuda", scheduler=cluster)
        done = correct(scan, scheduler=cluster)
    assert done.backend == "cpu" and "failed its self-check" in done.warnings[0]


def test_a_missing_wait_between_streams_fails_the_check(self_checked, emulated, monkeypatch):
    monkeypatch.setattr(streams.Event, "synchronize", lambda event: None)
    assert "differs from the CPU" in verdict().failure


def test_the_full_case_has_chunks_and_a_sort_above_48_kb(self_checked, emulated, monkeypatch):
    monkeypatch.setattr(self_check, "SHAPES", [(FULL_SHAPES[0][0], 24, 41), FULL_SHAPES[1]])
    sizes, launch = [], kernels.RawKernel.__call__

    def watched(kernel, *arguments, shared_mem):
        sizes.append(shared_mem)
        launch(kernel, *arguments, shared_mem)

    monkeypatch.setattr(kernels.RawKernel, "__call__", watched)
    with counting() as counts:
        assert verdict("vo").value < self_check.TOLERANCE / 10
    assert max(sizes) > runtime.DEFAULT_SHARED_BYTES
    assert counts.downloads > 2 * transfer.CHUNKS_IN_FLIGHT


@pytest.mark.gpu
@pytest.mark.parametrize("method", table.METHODS)
def test_every_method_passes_in_full(self_checked, monkeypatch, method):
    monkeypatch.setattr(self_check, "SHAPES", FULL_SHAPES)
    assert verdict(method).failure is None


def test_a_pass_is_kept_until_its_conditions_change(self_checked, emulated, monkeypatch):
    def is_checked_in_a_new_process():
        self_check._verdicts.clear()
        with counting() as counts:
            assert verdict().failure is None
        return counts.launches > 0

    assert is_checked_in_a_new_process()
    assert not is_checked_in_a_new_process()
    (stored,) = caches.user_folder().iterdir()
    stored.write_bytes(stored.read_bytes()[:-3])
    assert is_checked_in_a_new_process()
    other_gpu = {"name": b"host emulation", "uuid": b"another"}
    for owner, name, value in [
        (emulated, "__version__", "14.9.0"),
        (emulated.cuda.runtime, "driverGetVersion", lambda: 13010),
        (emulated.cuda.runtime, "getDeviceProperties", lambda _: other_gpu),
        (self_check, "_source_digest", lambda: "edited"),
    ]:
        monkeypatch.setattr(owner, name, value)
        assert is_checked_in_a_new_process()
    monkeypatch.setenv(caches.ENVIRONMENT_VARIABLE, str(stored / "cannot be made"))
    assert is_checked_in_a_new_process() and is_checked_in_a_new_process()


def test_a_full_gpu_is_checked_again_later(self_checked):
    pool = self_checked.get_default_memory_pool()
    pool.free_all_blocks()
    pool.set_limit(size=pool.used_bytes() + 1)
    try:
        assert "out of memory" in verdict().failure
    finally:
        pool.set_limit(size=0)
    assert verdict().failure is None


@pytest.mark.parametrize("method", table.BUILT_IN_NAMES)
def test_host_data_goes_to_the_gpu_only_for_methods_that_gain_there(
    cupy, scan, monkeypatch, method
):
    monkeypatch.setitem(table.METHODS, METHOD, BUILT_IN[METHOD])
    expected = "cuda" if method in ("auto", "vo", "wavelets-median", "vsnr") else "cpu"
    stage, device = RingsStage(method, cuda_options={"device_id": 0}), cupy.asarray(SINOS)
    assert plans.place_for(stage.entry, "auto", {}, SINOS)[0] == expected
    assert backends.find_backend("auto", stage.entry, for_files=True) == (expected, None)
    assert plans.place_for(stage.entry, "auto", {}, device)[0] == "cuda"
    assert stage.plan(SINOS.shape).backend.name == "cuda"
    assert backends.choose_backend("cuda", stage.entry) == "cuda"
    if method == METHOD:
        assert correct(scan).backend == "cpu"
