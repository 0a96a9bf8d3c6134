"""A second run does no work twice, and replaces only our own, unchanged, by as much."""

import os
import shutil
import tarfile
from pathlib import Path

import h5py
import numpy as np
import pytest

from nabu_rings import InputError, OptionError, correct_file, open_scan
from nabu_rings.batch import one_scan

from ..files import scans
from ..files.test_safety import interrupt
from .beamtime import batch, statuses, table


@pytest.fixture
def folder(tmp_path, raw, monkeypatch):
    """One scan of TIFF files with its flats, whose batch is finished."""
    monkeypatch.chdir(tmp_path)
    scans.write_tiffs(tmp_path / "in/a", raw.projections, "p_{:02}.tif")
    scans.write_tiffs(tmp_path / "in/a", raw.flats, "flat_{}.tif")
    assert statuses() == ["corrected"]
    return tmp_path


def contents(place):
    return {path: path.read_bytes() for path in [place, *place.rglob("*")] if path.is_file()}


def test_only_what_has_changed_is_done(raws, tmp_path):
    assert statuses(output="in/out") == ["corrected"] * 3
    assert statuses(output="in/out") == ["skipped"] * 3
    with h5py.File("in/a.h5", "r+") as file:
        file["exchange/data"][...] = raws["b.h5"].projections
    os.remove("in/out/day/c.h5")
    assert statuses(output="in/out", dry_run=True) == ["planned", "skipped", "planned"]
    assert statuses(output="in/out") == ["corrected", "skipped", "corrected"]
    assert statuses(output="in/out", sigma=3) == ["corrected"] * 3
    assert statuses(output="in/out", sigma=3, overwrite=True) == ["corrected"] * 3
    assert statuses(output="in/out", sigma=3, overwrite=True, resume=True) == ["skipped"] * 3
    scans.assert_close(scans.read(tmp_path / "in/out/b.h5"), raws["b.h5"].expected(sigma=3))


def test_finished_scans_are_not_even_opened(raws, tmp_path, monkeypatch):
    batch()
    page = os.stat("out/index.html")
    monkeypatch.setattr(h5py.File, "__init__", lambda *_, **__: pytest.fail("it was opened"))
    assert statuses() == ["skipped"] * 3
    assert os.stat("out/index.html").st_ino == page.st_ino


def test_moved_inputs_and_outputs_are_still_finished(raws, tmp_path):
    batch()
    os.rename("in", "archive")
    os.rename("out", "corrected")
    assert statuses(inputs="archive", output="corrected") == ["skipped"] * 3
    assert all("archive" in row["input"] for row in table("corrected/summary.csv"))
    assert statuses(inputs="archive", output="corrected", sigma=3) == ["corrected"] * 3


def test_an_interrupted_scan_is_resumed(raws, tmp_path):
    (tmp_path / "out").mkdir()
    interrupt(tmp_path / "in/a.h5", tmp_path / "out/a.h5", max_memory=1)
    interrupt(tmp_path / "in/b.h5", tmp_path / "out/b.h5", max_memory=1, sigma=9)
    results = batch(max_memory=1)
    assert "resuming: 2 of 5 rows are done" in results["a.h5"].notes
    for name, raw in raws.items():
        scans.assert_close(scans.read(tmp_path / "out" / name), raw.expected())


@pytest.mark.parametrize("step", ["_finish", "_add_preview"])
def test_a_run_that_ends_just_after_an_output(raws, monkeypatch, step):
    def interrupted(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(one_scan.Work, step, interrupted)
        batch()
    first, *others = batch().values()
    assert [result.status for result in (first, *others)] == ["skipped", "corrected", "corrected"]
    assert (first.stripes_after is None) == (step == "_finish")


def test_the_users_work_on_an_output_stays(raws, tmp_path):
    batch()
    correct_file("in/a.h5", "out/a.h5", "vo", overwrite=True)
    scans.write_hdf5(tmp_path / "out/b.h5", labels=np.arange(9))
    mine = contents(tmp_path / "out/a.h5") | contents(tmp_path / "out/b.h5")
    for _ in range(2):
        results = batch().values()
        assert [result.status for result in results] == ["skipped"] * 3
        assert [one_scan.KEPT in result.notes for result in results] == [True, True, False]
    assert statuses(sigma=3) == ["failed", "failed", "corrected"]
    assert "has changed since it was written" in batch(sigma=3)["b.h5"].error
    assert mine.items() <= contents(tmp_path / "out").items()
    assert statuses(sigma=3, overwrite=True, resume=True) == ["corrected", "corrected", "skipped"]


def test_work_that_is_added_during_the_run_stays(raws, tmp_path):
    def add_labels(stage, done, total):
        scans.write_hdf5(tmp_path / "out/a.h5", **{f"labels_{os.urandom(4).hex()}": 1})

    batch("in/a.h5")
    assert "has changed" in batch("in/a.h5", sigma=3, progress=add_labels)["a.h5"].error


def test_a_damaged_output_is_named(raws, tmp_path):
    batch("in/a.h5")
    os.truncate("out/a.h5", 5000)
    assert "--overwrite" in batch("in/a.h5")["a.h5"].error
    assert statuses(inputs="in/a.h5", overwrite=True) == ["corrected"]


def test_an_edited_summary_stays(raws, tmp_path, caplog):
    batch("in/a.h5")
    (tmp_path / "out/summary.csv").write_text("name,my remark")
    batch()
    assert (tmp_path / "out/summary.csv").read_text() == "name,my remark"
    assert "summary.csv was edited" in caplog.text
    assert "day/c.h5" in (tmp_path / "out/index.html").read_text("utf-8")


@pytest.mark.parametrize(
    ("lost", "added", "cause"),
    [
        ("p_[2-4]*", 0, "p_20.tif, which is gone"),
        ("p_0*", 12, "p_00.tif, which is gone"),
        ("flat_*", 0, "made with flats"),
    ],
)
def test_the_only_whole_copy_stays(folder, raw, lost, added, cause):
    for file in folder.glob(f"in/a/{lost}"):
        file.unlink()
    scans.write_tiffs(folder / "in/a", raw.projections[:added], "p_{:02}.tif", start=48)
    whole = contents(folder / "out/a")
    assert cause in batch()["a"].error
    assert contents(folder / "out/a") == whole
    assert statuses(overwrite=True) == ["corrected"]


def test_fewer_frames_or_rows_do_not_replace_more(raws, tmp_path):
    batch()
    raw = raws["a.h5"]
    short = scans.Raw(raw.projections[:20], raw.flats, raw.darks, raw.angles[:20])
    os.remove("in/a.h5")
    scans.write_dxchange(tmp_path / "in/a.h5", short)
    results = batch(rows="0:2")
    assert "has 48 frames" in results["a.h5"].error
    assert "has the rows 0:5" in results["b.h5"].error


def test_files_in_an_output_folder(folder):
    for name in (".DS_Store", "._projection_00000.tif", "Thumbs.db"):
        (folder / "out/a" / name).write_text("litter")
    assert statuses() == ["skipped"]
    assert statuses(sigma=2) == ["corrected"]
    (folder / "out/a/.DS_Store").touch()
    correct_file("in/a", "out/a", "munch", overwrite=True)
    assert statuses(overwrite=True) == ["corrected"]
    (folder / "out/a/projection_00003.tif").unlink()
    assert statuses() == ["corrected"]
    (folder / "out/a/notes.txt").write_text("mine")
    assert statuses() == ["skipped"]
    assert statuses(sigma=3) == statuses(overwrite=True) == ["failed"]
    assert (folder / "out/a/notes.txt").read_text() == "mine"


def test_nothing_else_is_replaced(raws, tmp_path):
    batch("in/a.h5")
    shutil.copy2("in/a.h5", "in/day/a.h5")
    scans.write_dxchange(tmp_path / "out/c.h5", raws["b.h5"])
    for _ in range(2):
        results = batch("in/day")
        assert "was made from" in results["a.h5"].error
        assert "never replaced" in results["c.h5"].error
    assert statuses(inputs="in/a.h5") == ["skipped"]
    assert statuses(inputs="in/day", overwrite=True) == ["corrected", "failed"]
    (tmp_path / "site").mkdir()
    (tmp_path / "site/index.html").write_text("mine")
    with pytest.raises(InputError, match=r"index\.html exists"):
        batch(output="site")
    with pytest.raises(OptionError, match="sigmas"):
        batch(sigmas=2)


@pytest.mark.parametrize("is_batch", [True, False])
def test_raw_flats_do_not_stay_beside_transmission(tmp_path, raw, monkeypatch, is_batch):
    def run(**arguments):
        if not is_batch:
            return correct_file("in/a.nx", "out/a.nx", "munch", overwrite=True, **arguments)
        if error := batch(**arguments)["a.nx"].error:
            raise InputError(error)

    monkeypatch.chdir(tmp_path)
    for name in ("in", "out"):
        (tmp_path / name).mkdir()
    scans.write_nxtomo(tmp_path / "in/a.nx", raw.projections, np.zeros(48, int), raw.angles)
    scans.write_hdf5(tmp_path / "in/a_flats.hdf5", entry0000__flats__0=raw.flats[0])
    run(like_input=True)
    flats = tmp_path / "out/a_flats.hdf5"
    assert flats.exists()
    run()
    assert not flats.exists()
    # As nabu leaves them when it reconstructs the output, they change nothing.
    scans.write_hdf5(flats, entry0000__flats__0=np.ones_like(raw.flats[0], "f4"))
    run(sigma=2)
    scans.write_hdf5(flats, entry0000__flats__9=raw.flats[1])
    with pytest.raises(InputError, match=r"nabu would apply .*a_flats\.hdf5"):
        run(sigma=3)


def test_late_flats_and_scans_keep_the_name_of_an_output(tmp_path, raw, monkeypatch):
    monkeypatch.chdir(tmp_path)
    scans.write_tiffs(tmp_path / "in/a/Tomo", raw.projections)
    assert list(batch()) == ["a/Tomo"]
    scans.write_tiffs(tmp_path / "in/a/Flat", raw.flats)
    assert {name: own.status for name, own in batch().items()} == {"a/Tomo": "corrected"}
    assert open_scan("out/a/Tomo").read().max() < 2
    scans.write_tiffs(tmp_path / "in/b", raw.projections)
    batch()
    scans.write_tiffs(tmp_path / "in/b/again", raw.projections)
    results = {name: own.status for name, own in batch().items()}
    assert results == {"a/Tomo": "skipped", "b": "skipped", "b_again": "corrected"}


def test_scans_that_are_named_one_by_one_share_an_output_folder(folder):
    shutil.copytree("in/a", "in/b")
    for name in "ab":
        assert list(batch(f"in/{name}", "both")) == [name]
    assert statuses(output="both") == ["skipped"] * 2


def test_frames_whose_master_comes_later_are_marked(tmp_path, raw, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "in").mkdir()
    scans.write_virtual_nxtomo(tmp_path / "in/a.nx", raw)
    os.rename("in/a.nx", "a.nx")
    assert "corrected" in statuses(layout="projections", flats="none", darks="none")
    os.rename("a.nx", "in/a.nx")
    assert list(batch()) == ["a.nx"]
    others = [row for row in table("out/summary.csv") if row["name"] != "a.nx"]
    assert others and all("part of a.nx" in row["warnings"] for row in others)


@pytest.fixture
def released(tmp_path, monkeypatch):
    """A file and a folder of TIFFs in "in", and the batch that release 0.1.0 made of them."""
    monkeypatch.chdir(tmp_path)
    with tarfile.open(Path(__file__).with_name("released.tar.gz")) as archive:
        archive.extractall(filter="data")


def test_a_finished_batch_of_the_last_release_is_skipped(released, tmp_path):
    outputs = contents(tmp_path / "out/a.h5") | contents(tmp_path / "out/b")
    assert statuses(method=None, strength=0.5, dry_run=True) == ["planned"] * 2
    for _ in range(2):
        assert statuses(method=None) == ["skipped"] * 2
    assert outputs.items() <= contents(tmp_path / "out").items()
    assert (tmp_path / "out/index.html").read_text("utf-8").count("image/jpeg") == 8
    assert statuses() == ["corrected"] * 2


def test_its_outputs_are_guarded_like_new_ones(released, tmp_path):
    scans.write_hdf5(tmp_path / "out/a.h5", labels=np.arange(9))
    (tmp_path / "in/b/p_11.tif").unlink()
    assert statuses(method=None) == ["skipped", "failed"]
    assert statuses() == ["failed"] * 2


def test_an_aborted_scan_does_not_replace_the_whole_one(raws, tmp_path):
    batch()
    whole = (tmp_path / "out/a.h5").read_bytes()
    with h5py.File(tmp_path / "in/a.h5", "a") as file:
        file["exchange/data"][10:] = 0
    assert "now has only 10" in batch()["a.h5"].error
    assert (tmp_path / "out/a.h5").read_bytes() == whole
