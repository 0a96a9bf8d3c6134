"""Readers, writers and methods that are defined only in the tests serve every command."""

import numpy as np
import pytest

from nabu_rings import InputError, Scan, compare, correct_files, open_scan
from nabu_rings.io import formats
from nabu_rings.io.formats import find_reader
from nabu_rings.io.frames import Frames
from nabu_rings.io.raw import RawImages
from nabu_rings.io.reader import Reader

from . import plug_ins, scans
from .test_commands import run
from .test_safety import interrupt


@pytest.fixture
def stack(tmp_path, raw, monkeypatch):
    plug_ins.register(monkeypatch)
    monkeypatch.chdir(tmp_path)
    for name in ("projections", "flats", "darks"):
        np.save(f"{name}.npy", getattr(raw, name))
    return "projections.npy"


@pytest.mark.parametrize("name", ["out.h5", "out.rows", "out.archive"])
def test_correct_resume_and_overwrite(stack, tmp_path, raw, name):
    read = scans.read if name == "out.h5" else plug_ins.read
    given = {"flats": "flats.npy", "darks": "darks.npy", "max_memory": 1}
    interrupt(stack, name, "column-mean", share=0.5, **given)
    flags = "--method column-mean --flats flats.npy --darks darks.npy --backend cpu --option"
    printed = run("correct", stack, name, *flags.split(), "share=0.5", "--resume").output
    assert "resuming: 2 of 5 rows" in printed
    scans.assert_close(read(tmp_path / name), plug_ins.expected(raw.attenuation, 0.5))
    assert run("correct", stack, name, *flags.split(), "share=0.2", "--overwrite").exit_code == 0
    scans.assert_close(read(tmp_path / name), plug_ins.expected(raw.attenuation, 0.2))


def test_compare(stack, raw):
    seen = compare(stack, None, "column-mean", flats="flats.npy", darks="darks.npy", share=[0.5, 1])
    assert [(r.method, r.options) for r in seen.results] == [
        ("column-mean", {"share": share}) for share in (0.5, 1)
    ]
    for result in seen.results:
        expected = plug_ins.expected(raw.attenuation, **result.options)[:, seen.row]
        scans.assert_close(np.exp(-result.sinogram), expected)
    assert run("compare", stack, "figure.svg", "--method", "column-mean").exit_code == 0


def test_the_new_reader_is_named_in_errors_and_its_files_are_protected(stack, scan_file, tmp_path):
    (tmp_path / "notes.txt").write_text("no scan")
    with pytest.raises(InputError, match=r"is neither stack, .*HDF5"):
        open_scan("notes.txt")
    (tmp_path / "flats.npy").rename("other")
    assert "never replaced" in run("correct", scan_file, "other", "--overwrite").output
    assert "cannot write stack" in run("correct", stack, "copy", "--like-input").output


def test_a_reader_lists_the_scans_and_the_parts_of_a_file(tmp_path, raw):
    path = scans.write_virtual_nxtomo(tmp_path / "scan.nx", raw)
    scans.write_nxtomo(path, *scans.in_sequence(raw), entry="entry0001")
    reader = find_reader(path)
    first, second = (open_scan(path, dataset=name) for name in reader.datasets(path))
    assert (first.dataset, second.dataset) == (scans.NX_DATA, scans.NX_DATA.replace("00/", "01/"))
    assert {*second.files, *reader.linked_files(second.path)} == set(tmp_path.iterdir())


def test_a_batch_names_the_outputs_of_a_format_that_is_only_read(tmp_path, raw, monkeypatch):
    class RawReader(Reader):
        file_suffixes = (".mine",)

        def accepts(self, path):
            return path.suffix == ".mine"

        def read(self, path, wanted):
            images = RawImages.in_a_row(path, 0, raw.projections.shape, "u2")
            return Scan(path, "mine", Frames.whole(images), angles=raw.angles)

    monkeypatch.setattr(formats, "READERS", {"mine": RawReader} | formats.READERS)
    (tmp_path / "in").mkdir()
    raw.projections.tofile(tmp_path / "in/a.mine")
    (result,) = correct_files(tmp_path / "in", tmp_path / "out", "munch", backend="cpu")
    assert (result.status, result.output.name) == ("corrected", "a.h5")
