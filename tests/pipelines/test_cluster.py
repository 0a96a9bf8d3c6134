"""Files on real clusters, all started here and on loopback."""

import json
import os
import shutil
import signal
import socket
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest
from click.testing import CliRunner

from nabu_rings import BackendError, InputError, OptionError, correct_file, open_scan, remove_rings
from nabu_rings.cli import main
from nabu_rings.io.raw import RawImages
from nabu_rings.pipeline import table
from nabu_rings.pipeline.choices import open_runner
from nabu_rings.pipeline.files.job import make_job
from nabu_rings.pipeline.files.planning import Pass

from ..files import plug_ins, scans
from ..synthetic import distance, striped_sinograms

distributed = pytest.importorskip("distributed")

from nabu_rings.pipeline.dask import cluster  # noqa: E402
from nabu_rings.pipeline.dask import worker as cluster_worker  # noqa: E402

RAW = scans.raw_scan(n_angles=32, n_z=75, n_x=50)


def start_cluster(n_workers=2, **settings):
    loopback = {"host": "127.0.0.1", "protocol": "tcp://", "dashboard_address": "127.0.0.1:0"}
    return distributed.LocalCluster(
        n_workers=n_workers, threads_per_worker=1, silence_logs=50, **loopback, **settings
    )


@pytest.fixture(scope="module")
def two_processes():
    with start_cluster() as started, distributed.Client(started, set_as_default=False) as client:
        yield client


@pytest.fixture
def client(two_processes):
    two_processes.wait_for_workers(2, timeout=60)
    return two_processes


@pytest.fixture
def scan(tmp_path):
    return scans.write_dxchange(tmp_path / "scan.h5", RAW)


@pytest.fixture
def compare(tmp_path):
    """Correct a scan here and on a cluster, and require the same of both."""

    def compare(source, scheduler, method="munch", name="out.h5", progress=None, **arguments):
        arguments |= {"backend": "cpu"}
        here = correct_file(source, tmp_path / f"local_{name}", method, **arguments)
        there = correct_file(
            source, tmp_path / name, method, scheduler=scheduler, progress=progress, **arguments
        )
        np.testing.assert_allclose(scans.read(there.output), scans.read(here.output), rtol=1e-6)
        assert (there.n_filled, there.maps.keys()) == (here.n_filled, here.maps.keys())
        for key, values in here.maps.items():
            np.testing.assert_allclose(there.maps[key], values, atol=1e-6)
        assert not list(tmp_path.glob("*.partial"))
        return there

    return compare


@pytest.mark.parametrize("method", table.METHODS)
def test_the_output_is_the_local_one(scan, client, compare, method):
    done = compare(scan, client.scheduler.address, method)
    assert "Dask workers: 0 with a GPU and 2 without" in done.notes


@pytest.mark.parametrize(
    ("name", "axes", "arguments"),
    [
        ("out.nx", "theta:y:x", {"format": "nxtomo", "rows": "3:50"}),
        ("out.tif", "theta:y:x", {}),
        ("folder", "theta:y:x", {"format": "tiff"}),
        ("folder", "y:theta:x", {"format": "tiff", "rows": "9:30"}),
        ("out.h5", "y:theta:x", {"format": "hdf5"}),
        ("out.nx", "theta:y:x", {"dtype": "uint16", "compression": "zstd"}),
        ("out.h5", "theta:y:x", {"like_input": True}),
    ],
)
def test_every_format(tmp_path, client, compare, name, axes, arguments):
    source = scans.write_dxchange(tmp_path / "scan.h5", RAW, axes)
    compare(source, client, name=name, **arguments)


@pytest.mark.parametrize("name", ["out.rows", "out.archive"])
def test_plug_ins_reach_workers_that_never_registered_them(scan, client, monkeypatch, name):
    class OnlyHere(plug_ins.ColumnMean):
        """As a class in the user's own script, it cannot be imported."""

    plug_ins.register(monkeypatch)
    table.register_method("only-here", OnlyHere)
    method = "only-here" if name == "out.rows" else "column-mean"
    done = correct_file(scan, scan.with_name(name), method, scheduler=client, share=0.5)
    scans.assert_close(plug_ins.read(done.output), plug_ins.expected(RAW.attenuation, 0.5))


def test_a_plug_in_that_the_workers_lack_is_named(scan, client, tmp_path, monkeypatch):
    (tmp_path / "only_on_the_client.py").write_text(
        f"from {plug_ins.__name__} import ColumnMean\nclass Local(ColumnMean): pass"
    )
    monkeypatch.syspath_prepend(tmp_path)
    plug_ins.register(monkeypatch)
    for entry in ("only_on_the_client:Local", __import__("only_on_the_client").Local):
        table.register_method("local", entry)
        with pytest.raises(BackendError, match=r"only_on_the_client.*install"):
            correct_file(scan, tmp_path / "out.h5", "local", scheduler=client)


def log_writes(folder):
    """On a worker: leave a trace of each write."""
    write = RawImages.write

    def logged(self, *arguments):
        if folder.exists():
            (folder / f"{self.files[0].name}-{os.getpid()}").touch()
        write(self, *arguments)

    RawImages.write = logged


def test_the_workers_unpack_correct_and_write_and_the_client_does_not(
    tmp_path, client, monkeypatch
):
    source = scans.write_dxchange(tmp_path / "scan.h5", RAW, chunks=(1, 75, 50), compression="gzip")
    (traces := tmp_path / "traces").mkdir()
    client.run(log_writes, traces)
    monkeypatch.delattr(RawImages, "write")
    monkeypatch.delattr(Pass, "compute")
    result = scans.correct(source, tmp_path / "out.h5", scheduler=client, max_memory="200kB")
    scans.assert_close(result, RAW.expected())
    pids = client.run(os.getpid).values()
    expected = {f"{name}-{pid}" for name in ("unpacked", "out.h5") for pid in pids}
    assert {path.name for path in traces.iterdir()} == expected


def die_while_writing():
    """On a worker: spoil the rows of its next slab, and be killed before mending them."""
    write = RawImages.write

    def fatal(self, images, first_line, pieces):
        write(self, images, first_line, np.full_like(pieces, 666))
        os.kill(os.getpid(), signal.SIGKILL)

    RawImages.write = fatal


@pytest.mark.parametrize("method", ["auto", "vo"])
def test_a_worker_is_killed_midway(scan, client, compare, method):
    victim = min(client.nthreads())
    client.run(die_while_writing, workers=[victim])
    compare(scan, client.scheduler.address, method)
    assert victim not in client.nthreads()


def test_an_interrupted_run_is_resumed(scan, client, tmp_path):
    def interrupt(stage, done, total):
        if done:
            raise KeyboardInterrupt

    arguments = {"method": "munch", "backend": "cpu", "scheduler": client}
    with pytest.raises(KeyboardInterrupt):
        correct_file(scan, tmp_path / "out.h5", progress=interrupt, **arguments)
    assert not (tmp_path / "out.h5").exists()
    done = correct_file(scan, tmp_path / "out.h5", resume=True, **arguments)
    assert any(note.startswith("resuming") for note in done.notes)
    scans.assert_close(scans.read(done.output), RAW.expected())


def test_the_command_takes_a_scheduler_file(scan, client, tmp_path):
    (tmp_path / "scheduler.json").write_text(json.dumps({"address": client.scheduler.address}))
    flags = ["--method", "munch", "--backend", "cpu", "--scheduler", tmp_path / "scheduler.json"]
    flags += ["--report", tmp_path / "report.html"]
    result = CliRunner().invoke(
        main, list(map(str, ["correct", scan, tmp_path / "out.h5", *flags]))
    )
    assert result.exit_code == 0, result.output
    assert "2 without" in result.output
    scans.assert_close(scans.read(tmp_path / "out.h5"), RAW.expected())


def test_a_lazy_array_on_the_cluster(client):
    sinos = striped_sinograms((75, 24, 48))
    source = pytest.importorskip("dask.array").from_array(sinos, (8, -1, -1))
    result = client.compute(remove_rings(source, backend="cpu")).result()
    assert distance(result, remove_rings(sinos, backend="cpu")) < 1e-6


@pytest.mark.gpu
@pytest.mark.parametrize("method", table.METHODS)
def test_worker_processes_use_real_gpus(scan, client, tmp_path, method, cupy):
    done = correct_file(scan, tmp_path / "out.h5", method, backend="cuda", scheduler=client)
    n_gpus = min(cupy.cuda.runtime.getDeviceCount(), 2)
    assert f"Dask workers: {n_gpus} with a GPU and 0 without" in done.notes
    expected = scans.correct(scan, tmp_path / "local.h5", method, "cuda")
    assert distance(scans.read(done.output), expected) < 1e-5


# Below, the workers are threads of this process, so that a test can change what they find.


@pytest.fixture
def threaded():
    with start_cluster(processes=False) as started:
        yield started


@pytest.mark.parametrize(("backend", "expected"), [("auto", "cpu+cuda"), ("cuda", "cuda")])
def test_one_gpu_goes_to_one_worker(scan, tmp_path, threaded, cupy, monkeypatch, backend, expected):
    monkeypatch.setattr(cupy.cuda.runtime, "getDeviceCount", lambda: 1)
    used, correct = set(), Pass.compute

    def spy(self, slab, deringer, *arguments):
        used.add((distributed.get_worker().address, deringer.backend.name))
        return correct(self, slab, deringer, *arguments)

    monkeypatch.setattr(Pass, "compute", spy)
    done = correct_file(
        scan,
        tmp_path / "out.h5",
        "wavelets-median",
        backend=backend,
        rows="0:8",
        scheduler=threaded,
    )
    assert done.backend == expected == "+".join(sorted(name for _, name in used))
    scans.assert_close(scans.read(done.output), RAW.expected("wavelets-median")[:, :8])


@pytest.mark.parametrize(
    ("gpus", "devices"),
    [
        ([["a", "b"], ["a", "b"]], [0, 1]),  # dask worker --nworkers 2
        ([["a", "b"], ["b", "a"]], [0, 0]),  # dask cuda worker
        ([["a"], ["b"]], [0, 0]),  # a GPU for each batch job
    ],
)
def test_two_gpus_go_to_two_workers(scan, threaded, monkeypatch, gpus, devices):
    seen = iter(gpus)
    monkeypatch.setattr(
        cluster_worker, "_working_gpus", lambda _: (dict(enumerate(next(seen))), [])
    )
    with open_runner(scheduler=threaded) as runner:
        assert make_job(open_scan(scan), "out.h5", runner).step.backend == "cuda"
        workers = runner.workers().values()
    assert sorted(worker.gpus[worker.device] for worker in workers) == ["a", "b"]
    assert sorted(worker.device for worker in workers) == devices


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("__version__", "0.0", "has nabu_rings 0.0"),
        (
            "os",
            SimpleNamespace(path=SimpleNamespace(exists=lambda _: False)),
            "cannot see .*scan.h5",
        ),
        ("_working_gpus", lambda _: ({}, ["no driver"]), "no worker .* can use a GPU: no driver"),
    ],
)
def test_unfit_workers_are_named(scan, tmp_path, threaded, monkeypatch, name, value, message):
    monkeypatch.setattr(cluster_worker, name, value)
    with pytest.raises(BackendError, match=message):
        correct_file(scan, tmp_path / "out.h5", backend="cuda", scheduler=threaded)


def test_a_worker_that_does_not_share_the_folder_writes_nothing(
    scan, tmp_path, threaded, monkeypatch
):
    def hide_the_runs_folder(stage, done, total):
        shutil.rmtree(tmp_path / "out.h5.partial/scratch")

    monkeypatch.delattr(RawImages, "write")
    with pytest.raises(BackendError, match="file system that every worker has"):
        scans.correct(scan, tmp_path / "out.h5", scheduler=threaded, progress=hide_the_runs_folder)


@pytest.mark.parametrize(("kind", "waits"), [("ext4", False), ("nfs4", True), ("fuse.new", True)])
def test_writes_wait_for_the_disk_only_where_they_could_be_lost(
    tmp_path, threaded, monkeypatch, kind, waits
):
    kinds = {tmp_path.anchor: "xfs", tmp_path.resolve(): kind, tmp_path / "other": "nfs"}
    mounts = [SimpleNamespace(mountpoint=str(place), fstype=kinds[place]) for place in kinds]
    monkeypatch.setattr("psutil.disk_partitions", lambda all: mounts)
    seen, write = set(), RawImages.write

    def spy(self, *arguments):
        seen.add((self.files[0].name, self.is_shared))
        write(self, *arguments)

    monkeypatch.setattr(RawImages, "write", spy)
    source = scans.write_dxchange(tmp_path / "scan.h5", RAW, chunks=(1, 75, 50), compression="gzip")
    scans.correct(source, tmp_path / "out.h5", scheduler=threaded)
    assert seen == {("unpacked", waits), ("out.h5", waits)}


def test_a_full_disk_on_a_worker_is_reported_as_such(scan, tmp_path, threaded, monkeypatch):
    def full(*arguments):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(RawImages, "write", full)
    with pytest.raises(InputError, match="No space left"):
        scans.correct(scan, tmp_path / "out.h5", scheduler=threaded)
    assert not (tmp_path / "out.h5").exists()


def test_a_worker_short_of_memory_gets_smaller_slabs(scan, tmp_path, threaded, monkeypatch):
    correct = Pass.compute

    def cramped(self, slab, *arguments):
        if len(slab.rows) > 2:
            raise MemoryError
        return correct(self, slab, *arguments)

    monkeypatch.setattr(Pass, "compute", cramped)
    scans.assert_close(scans.correct(scan, tmp_path / "out.h5", scheduler=threaded), RAW.expected())


def test_a_cluster_without_workers_is_waited_for_but_not_for_ever(scan, tmp_path, monkeypatch):
    with start_cluster(0, processes=False) as empty:
        with monkeypatch.context() as patch, pytest.raises(BackendError, match="no worker for"):
            patch.setattr(cluster, "WORKER_TIMEOUT_SECONDS", 0.3)
            scans.correct(scan, tmp_path / "out.h5", scheduler=empty)
        empty.loop.add_callback(empty.loop.call_later, 0.5, empty.scale, 1)
        result = scans.correct(scan, tmp_path / "out.h5", scheduler=empty)
    scans.assert_close(result, RAW.expected())


def test_a_scheduler_that_stops_midway_leaves_work_to_resume(scan, tmp_path, threaded):
    def stop(stage, done, total):
        if done:
            threaded.close()

    with pytest.raises(BackendError, match="--resume"):
        scans.correct(scan, tmp_path / "out.h5", scheduler=threaded, progress=stop)
    scans.assert_close(scans.correct(scan, tmp_path / "out.h5", resume=True), RAW.expected())


@pytest.mark.parametrize("listens", [False, True], ids=["closed", "mute"])
def test_an_unreachable_scheduler_is_a_clear_error(scan, tmp_path, listens, monkeypatch):
    assert cluster.CONNECT_SECONDS <= 5
    monkeypatch.setattr(cluster, "CONNECT_SECONDS", 0.5)
    with socket.create_server(("127.0.0.1", 0)) as server:
        address = f"tcp://127.0.0.1:{server.getsockname()[1]}"
        if not listens:
            server.close()
        arguments = ["correct", str(scan), str(tmp_path / "out.h5"), "--scheduler", address]
        result = CliRunner().invoke(main, arguments)
    assert result.exit_code == 2
    assert result.output.startswith(f"error: no Dask scheduler answers at {address}")
    assert (result.output.count("\n"), list(tmp_path.iterdir())) == (1, [scan])


@pytest.mark.parametrize("scheduler", ["", 8786])
def test_a_scheduler_that_is_no_address(scan, tmp_path, scheduler):
    with pytest.raises(OptionError, match="scheduler must be"):
        correct_file(scan, tmp_path / "out.h5", scheduler=scheduler)


@pytest.mark.parametrize("content", [None, "", "{", json.dumps({"type": "Scheduler"})])
def test_a_scheduler_file_that_has_no_address(scan, tmp_path, content):
    if content is not None:
        (tmp_path / "scheduler.json").write_text(content)
    with pytest.raises(BackendError, match="scheduler file"):
        correct_file(scan, tmp_path / "out.h5", scheduler=tmp_path / "scheduler.json")


def test_a_local_run_needs_no_dask(scan, tmp_path):
    script = """
import sys
sys.modules["dask"] = sys.modules["distributed"] = None
from nabu_rings import BackendError, correct_file
correct_file(*sys.argv[1:], "mean-subtraction", backend="cpu")
try:
    correct_file(*sys.argv[1:], scheduler="unused")
except BackendError as error:
    print(error)
"""
    command = [sys.executable, "-c", script, scan, tmp_path / "out.h5"]
    assert "pip install" in subprocess.run(command, check=True, capture_output=True).stdout.decode()
    assert (tmp_path / "out.h5").exists()
