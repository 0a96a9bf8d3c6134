"""A watcher takes each scan when it is complete, and again when it changes."""

import threading

import h5py
import numpy as np
import pytest

from nabu_rings.batch import watching
from nabu_rings.batch.run import Batch

from ..files import scans
from .beamtime import batch, table


@pytest.fixture
def due(tmp_path, monkeypatch):
    """Call it to poll a watcher of the folder "in", so many seconds later."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "in").mkdir()
    run, clock = Batch("in", "out"), [0.0]
    watcher = watching.Watcher(run.search, run.work.open, settle=10)
    monkeypatch.setattr(watching, "monotonic", lambda: clock[0])

    def poll(*steps):
        names = []
        for seconds in steps:
            clock[0] += seconds
            watcher.poll()
            names += [source.split("/in/")[1].split("::")[0] for source in sorted(watcher.due)]
        return names

    return poll


def test_watching_waits_for_a_folder_to_stop_growing(due, tmp_path, raw):
    for start in (0, 16, 32):
        scans.write_tiffs(tmp_path / "in/a", raw.projections[start : start + 16], start=start)
        assert due(1, 8) == []
    assert due(2, 100) == ["a"]
    scans.write_tiffs(tmp_path / "in/flats", raw.flats)
    assert due(1, 10) == ["a"]


@pytest.mark.parametrize("sign", ["open here", "locked", "marked", "blank"])
def test_watching_waits_for_a_paused_file(due, tmp_path, raw, monkeypatch, sign):
    if sign != "open here":  # as if its writer were on another machine
        monkeypatch.setattr(watching, "_files_open_for_writing", set)
    settings = {"locking": sign == "locked", "libver": "latest" if sign == "marked" else "earliest"}
    with h5py.File(tmp_path / "in/a.h5", "w", **settings) as file:
        file["exchange/data"] = raw.projections
        file["exchange/data"][-1] *= sign != "blank"
        file.flush()
        assert due(1, 100, 100) == []
        file["exchange/data"][-1] = raw.projections[-1]
    assert due(1, 10, 10) == ["a.h5"]


def test_frames_wait_for_their_master(due, tmp_path, raw):
    scans.write_virtual_nxtomo(tmp_path / "in/a.nx", raw)
    with h5py.File(tmp_path / "in/a.nx", "r+"):
        assert due(1, 100, 100) == []
    assert due(1, 10, 10) == ["a.nx"]


def test_watching_corrects_scans_as_they_come(raws, tmp_path):
    stop = threading.Event()

    def on_result(result):
        if result.name == "a.h5":
            scans.write_dxchange(tmp_path / "in/late.h5", raws["b.h5"])
        if result.name == "late.h5":
            stop.set()

    stop_late = threading.Timer(60, stop.set)
    stop_late.start()
    try:
        results = batch(watch=True, settle=0.05, stop=stop, on_result=on_result)
    finally:
        stop_late.cancel()
    assert list(results) == [*raws, "late.h5"]
    scans.assert_close(scans.read(tmp_path / "out/late.h5"), raws["b.h5"].expected())
    assert len(table("out/summary.csv")) == 4


def test_flats_that_arrive_later_are_applied(due, tmp_path, raw):
    scans.write_nxtomo(tmp_path / "in/a.nx", raw.projections, np.zeros(48, int), raw.angles)
    assert due(1, 10, 10, 10) == ["a.nx"]
    scans.write_hdf5(tmp_path / "in/a_flats.hdf5", entry0000__flats__0=raw.flats[0])
    assert due(1, 10, 10, 10) == ["a.nx"]


def test_a_scan_that_grows_in_the_queue_waits(raws, tmp_path):
    stop = threading.Event()

    def on_result(result):
        scans.write_hdf5(tmp_path / "in/b.h5", **{result.name: 1})
        stop.set()

    assert list(batch(watch=True, settle=0.05, stop=stop, on_result=on_result)) == [
        "a.h5",
        "day/c.h5",
    ]
