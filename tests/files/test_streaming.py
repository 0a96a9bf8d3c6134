"""Slabs, memory limits and compressed scans."""

import shutil
import threading
import tracemalloc
from collections import Counter

import numpy as np
import pytest

from nabu_rings import Deringer, OptionError, correct_file, open_scan
from nabu_rings.pipeline import memory
from nabu_rings.pipeline.files import workspace
from nabu_rings.pipeline.files.planning import Pass
from nabu_rings.pipeline.files.processing import Processing
from nabu_rings.pipeline.table import METHODS

from . import scans

TALL = scans.raw_scan(n_angles=24, n_z=37, n_x=48)


@pytest.mark.parametrize("method", METHODS)
def test_slabs_and_rows_give_the_values_of_one_whole_run(tmp_path, slab_height, method):
    source = scans.write_dxchange(tmp_path / "scan.h5", TALL)

    def run(**arguments):
        return scans.correct(source, tmp_path / "out.h5", method, overwrite=True, **arguments)

    slab_height(37)
    whole = run()
    for n_rows, overlaps in [(5, True), (8, False), (36, True)]:
        slab_height(n_rows, overlaps)
        np.testing.assert_array_equal(run(), whole)
    for start, stop in [(0, 1), (11, 26), (36, 37)]:
        np.testing.assert_array_equal(run(rows=f"{start}:{stop}"), whole[:, start:stop])


@pytest.mark.parametrize("method", ["munch", "vo"])
def test_a_scan_four_times_the_limit_stays_within_it(tmp_path, method, threads):
    threads(2)
    raw = scans.raw_scan(n_angles=200, n_z=6, n_x=512)
    tall = scans.Raw(
        *(np.tile(a, (1, 40, 1)) for a in (raw.projections, raw.flats, raw.darks)), None
    )
    source, limit = scans.write_dxchange(tmp_path / "scan.h5", tall), tall.projections.nbytes // 4
    expected = scans.correct(source, tmp_path / "first.h5", method, rows="0:6")
    tracemalloc.start()
    done = correct_file(source, tmp_path / "out.h5", method, backend="cpu", max_memory=limit)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < limit
    np.testing.assert_array_equal(scans.read(done.output)[:, -6:], expected)


@pytest.mark.parametrize("chunks", [(1, 37, 48), (24, 1, 48), (5, 8, 16)])
def test_a_chunk_is_unpacked_a_few_times_however_small_the_limit(tmp_path, monkeypatch, chunks):
    source = scans.write_dxchange(tmp_path / "scan.h5", TALL, chunks=chunks, compression="gzip")
    kind, reads = type(open_scan(source).projections.images), Counter()
    read = kind.read

    def counted(self, images, lines, out):
        if self.shape[0] == 24:
            reads.update({(i // chunks[0], z // chunks[1]) for i in images for z in lines})
        read(self, images, lines, out)

    monkeypatch.setattr(kind, "read", counted)
    scans.assert_close(scans.correct(source, tmp_path / "out.h5", max_memory=1), TALL.expected())
    assert sum(reads.values()) <= 3 * len(reads)


def test_a_limit_below_the_smallest_slab_says_what_is_needed(tmp_path):
    source = scans.write_hdf5(tmp_path / "scan.h5", data=np.ones((40, 16, 2048), "f"))
    with pytest.raises(OptionError, match=r"auto needs at least [\d.]+ MB"):
        correct_file(source, tmp_path / "out.h5", backend="cpu", max_memory="1MB")
    assert list(tmp_path.iterdir()) == [source]


def test_slabs_shrink_when_memory_runs_out(scan_file, raw, tmp_path, monkeypatch):
    correct, room = Pass.compute, 0

    def cramped(self, slab, *arguments):
        if len(slab.rows) > room:
            raise MemoryError
        return correct(self, slab, *arguments)

    monkeypatch.setattr(Pass, "compute", cramped)
    with pytest.raises(MemoryError):
        scans.correct(scan_file, tmp_path / "out.h5")
    assert list(tmp_path.iterdir()) == [scan_file]
    room = 1
    scans.assert_close(scans.correct(scan_file, tmp_path / "out.h5"), raw.expected())


def test_a_resumed_run_needs_no_room_that_it_has_reserved(tmp_path, slab_height, monkeypatch):
    def interrupt(stage, done, total):
        if done:
            raise KeyboardInterrupt

    if workspace.file_system(tmp_path) not in workspace.RESERVING:
        pytest.skip("no room is reserved on this file system")
    raw = scans.raw_scan(n_angles=400, n_z=8, n_x=128)
    source, n_bytes = scans.write_dxchange(tmp_path / "scan.h5", raw), 4 * raw.projections.size
    monkeypatch.setattr(workspace, "MIN_FLUSHED_BYTES", 0)
    slab_height(1, overlaps=False)
    with pytest.raises(KeyboardInterrupt):
        scans.correct(source, tmp_path / "out.h5", progress=interrupt)
    assert 512 * (tmp_path / "out.h5.partial/unfinished/out.h5").stat().st_blocks > n_bytes
    usage = shutil.disk_usage(tmp_path)._replace(free=n_bytes // 4)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    scans.assert_close(scans.correct(source, tmp_path / "out.h5", resume=True), raw.expected())


def test_progress_rises_to_the_total(scan_file, tmp_path, slab_height):
    slab_height(2)
    calls = []
    scans.correct(scan_file, tmp_path / "out.h5", progress=lambda *call: calls.append(call))
    assert calls == [("correcting", done, 5) for done in (0, 2, 4, 5)]


@pytest.mark.parametrize(
    ("text", "size"), [("2GB", 2e9), (" 1.5 gb", 1.5e9), ("512MiB", 2**29), ("3g", 3e9), (7, 7)]
)
def test_sizes_as_typed(text, size):
    assert memory.memory_limit(text) == size


@pytest.mark.parametrize("text", ["", "lots", "-1GB", "1,5GB", 0, True])
def test_other_sizes_are_refused(text):
    with pytest.raises(OptionError, match="max_memory"):
        memory.memory_limit(text)


def test_a_containers_limit_counts_but_not_its_file_cache(tmp_path):
    for name, text in {
        "proc/self/cgroup": "0::/job/step\n",
        "sys/fs/cgroup/job/step/memory.max": "max\n",
        "sys/fs/cgroup/job/memory.max": "9000\n",
        "sys/fs/cgroup/job/memory.current": "5000\n",
        "sys/fs/cgroup/job/memory.stat": "anon 2000\nactive_file 1000\ninactive_file 2000\n",
    }.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert memory.free_memory(tmp_path) == 7000


def test_the_next_slab_is_read_during_the_correction(
    scan_file, raw, tmp_path, slab_height, monkeypatch
):
    read, apply, is_read, waits = Processing.read, Deringer.apply, threading.Event(), []

    def reading(self, rows, buffer):
        loaded = read(self, rows, buffer)
        if rows.start:
            is_read.set()
        return loaded

    def applying(self, *arguments, **keywords):
        waits.append(is_read.wait(20))
        return apply(self, *arguments, **keywords)

    expected = raw.expected()
    slab_height(3)
    monkeypatch.setattr(Processing, "read", reading)
    monkeypatch.setattr(Deringer, "apply", applying)
    scans.assert_close(scans.correct(scan_file, tmp_path / "out.h5"), expected)
    assert waits == [True, True]
