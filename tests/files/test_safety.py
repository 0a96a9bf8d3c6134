"""Nothing is lost, and nothing looks complete unless it is."""

import errno
import os
import shutil
import signal
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest
import tifffile

from nabu_rings import InputError, OutputError, correct_file, correct_slices
from nabu_rings.io.raw import RawImages

from . import scans

# Kills itself as soon as the named function has been called so many times.
KILLED_RUN = """
import os, pkgutil, signal, sys
from nabu_rings import correct_file
source, output, owner, name, count = sys.argv[1:]
owner, calls = pkgutil.resolve_name(owner), []
original = getattr(owner, name)

def fatal(*arguments):
    calls.append(original(*arguments))
    if len(calls) == int(count):
        os.kill(os.getpid(), signal.SIGKILL)
    return calls[-1]

setattr(owner, name, fatal)
correct_file(source, output, "munch", backend="cpu", max_memory=1)
"""


def interrupt(source, output, method="munch", after=2, **arguments):
    def progress(stage, done, total):
        if stage == "correcting" and done >= after:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        scans.correct(source, output, method, progress=progress, **arguments)


@pytest.mark.parametrize(
    ("name", "point"),
    [
        ("out.h5", "nabu_rings.io.hdf5.writer:HdfWriter create 1"),
        ("out.h5", "nabu_rings.io.raw:RawImages write 3"),
        ("out.tif", "nabu_rings.pipeline.files.workspace:Workspace add 2"),
        ("out.nx", "nabu_rings.io.record write 1"),
    ],
)
def test_kill_and_resume_gives_the_bytes_of_one_run(scan_file, tmp_path, name, point):
    output, before = tmp_path / name, scan_file.read_bytes()
    command = [sys.executable, "-c", KILLED_RUN, scan_file, output, *point.split()]
    assert subprocess.run(command).returncode == -signal.SIGKILL
    assert not output.exists()
    resumed = scans.correct(scan_file, output, resume=True)
    assert resumed.tobytes() == scans.correct(scan_file, tmp_path / f"whole_{name}").tobytes()
    assert scan_file.read_bytes() == before and not list(tmp_path.glob("*.partial"))


@pytest.mark.parametrize("method", ["vo", "auto"])
def test_resuming_does_only_the_rest(tmp_path, slab_height, method):
    source = scans.write_dxchange(tmp_path / "scan.h5", scans.raw_scan(24, 37, 48))
    whole = correct_file(source, tmp_path / "whole.h5", method, backend="cpu")
    slab_height(5)
    interrupt(source, tmp_path / "out.h5", method, after=15)
    done = correct_file(source, tmp_path / "out.h5", method, backend="cpu", resume=True)
    assert "resuming: 15 of 37 rows are done" in done.notes
    np.testing.assert_array_equal(scans.read(done.output), scans.read(whole.output))
    np.testing.assert_equal(done.maps, whole.maps)


def test_rows_that_never_reached_the_disk_are_done_again(scan_file, raw, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(RawImages, "write", lambda *arguments: None)
        interrupt(scan_file, tmp_path / "out.h5", max_memory=1)
    scans.assert_close(scans.correct(scan_file, tmp_path / "out.h5", resume=True), raw.expected())


def test_resuming_is_refused_after_a_change(scan_file, tmp_path):
    output = tmp_path / "out.h5"
    interrupt(scan_file, output, max_memory=1)
    for change, what in [
        ({"sigma": 2}, "options"),
        ({"method": "vo"}, "method"),
        ({"rows": ":3"}, "rows"),
    ]:
        with pytest.raises(InputError, match=f"the {what} changed"):
            scans.correct(scan_file, output, resume=True, **change)
    os.utime(scan_file, (0, 0))
    with pytest.raises(InputError, match="the input changed"):
        scans.correct(scan_file, output, resume=True)


def test_a_disk_that_fills_up(scan_file, raw, tmp_path, monkeypatch):
    write = RawImages.write

    def filling(self, images, first_line, pieces):
        if first_line > 2:
            raise OSError(errno.ENOSPC, "")
        write(self, images, first_line, pieces)

    with monkeypatch.context() as patch, pytest.raises(OutputError, match=r"No space.*--resume"):
        patch.setattr(RawImages, "write", filling)
        scans.correct(scan_file, tmp_path / "out.h5", max_memory=1)
    assert not (tmp_path / "out.h5").exists()
    scans.assert_close(scans.correct(scan_file, tmp_path / "out.h5", resume=True), raw.expected())


def test_free_disk_is_checked_first(scan_file, tmp_path, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=50_000))
    with pytest.raises(InputError, match=r"needs .* of disk .* 50.0 kB free"):
        scans.correct(scan_file, tmp_path / "out.h5")
    assert list(tmp_path.iterdir()) == [scan_file]


def test_two_runs_on_one_output_do_not_mix(scan_file, raw, tmp_path):
    def second_run(stage, done, total):
        with pytest.raises(InputError, match="another run"):
            scans.correct(scan_file, tmp_path / "out.h5", "vo", overwrite=True)

    result = scans.correct(scan_file, tmp_path / "out.h5", progress=second_run, max_memory=1)
    scans.assert_close(result, raw.expected())


def test_an_old_output_stays_until_the_new_one_is_complete(scan_file, raw, tmp_path):
    (output := tmp_path / "out.h5").write_text("old")
    with pytest.raises(InputError, match="--overwrite"):
        scans.correct(scan_file, output)
    interrupt(scan_file, output, overwrite=True)
    assert output.read_text() == "old"
    scans.assert_close(scans.correct(scan_file, output, overwrite=True), raw.expected())


@pytest.mark.parametrize("name", ["scan.nx", "part1.h5", "soft.nx", "hard.nx"])
def test_no_part_of_the_input_can_be_the_output(tmp_path, raw, name):
    source = scans.write_virtual_nxtomo(tmp_path / "scan.nx", raw)
    (tmp_path / "soft.nx").symlink_to(source)
    (tmp_path / "hard.nx").hardlink_to(tmp_path / "part2.h5")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    with pytest.raises(InputError, match="is the input"):
        scans.correct(source, tmp_path / name, overwrite=True)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_a_folder_of_other_files_is_never_replaced(scan_file, tmp_path):
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine" / "thesis.tif").touch()
    with pytest.raises(InputError, match="holds other files"):
        scans.correct(scan_file, tmp_path / "mine", format="tiff", overwrite=True)


@pytest.mark.parametrize("name", ["scan_2.h5", "frames.h5", "cut.h5", "scan_2.tif"])
def test_a_scan_that_we_did_not_write_is_never_replaced(scan_file, raw, tmp_path, name):
    shutil.copy(scan_file, tmp_path / "scan_2.h5")
    scans.write_hdf5(tmp_path / "frames.h5", data=raw.flats)
    (tmp_path / "cut.h5").write_bytes(scan_file.read_bytes()[:9000])
    tifffile.imwrite(tmp_path / "scan_2.tif", raw.projections)
    before = (tmp_path / name).read_bytes()
    with pytest.raises(InputError, match="did not write"):
        scans.correct(scan_file, tmp_path / name, overwrite=True)
    assert (tmp_path / name).read_bytes() == before


def test_what_file_managers_leave_is_not_other_files(scan_file, tmp_path):
    for overwrite in (False, True):
        (tmp_path / "out").mkdir(exist_ok=True)
        (tmp_path / "out/.DS_Store").touch()
        correct_file(scan_file, tmp_path / "out", "munch", format="tiff", overwrite=overwrite)
    assert len(list(tmp_path.glob("out/*.tif"))) == 48


@pytest.mark.parametrize("name", ["out.mhd", "out.raw"])
def test_a_volume_that_we_did_not_write_is_never_replaced(tmp_path, name):
    header = "NDims = 3\nDimSize = 32 32 2\nElementType = MET_UCHAR\nElementDataFile = in.raw\n"
    (source := tmp_path / "in.mhd").write_text(header)
    np.random.default_rng(0).poisson(90, (2, 32, 32)).astype("u1").tofile(tmp_path / "in.raw")
    (tmp_path / name).write_text(header)
    with pytest.raises(InputError, match=name):
        correct_slices(source, tmp_path / "out.mhd", centre=(16, 16), overwrite=True)
    assert (tmp_path / name).read_text() == header
    (tmp_path / name).unlink()
    for overwrite in (False, True):
        correct_slices(source, tmp_path / "out.mhd", centre=(16, 16), overwrite=overwrite)
