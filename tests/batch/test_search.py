"""What is taken for a scan in a beamtime's tree, and what its output is called."""

import os

import h5py
import numpy as np
import pytest
import tifffile
from PIL import Image

from nabu_rings import InputError, correct_file, correct_files
from nabu_rings.io.search import Search

from ..files import scans
from ..files.scans import write_dxchange, write_tiffs
from ..formats import instruments
from ..volumes import formats


@pytest.fixture
def raw():
    return scans.raw_scan(12, 3, 16)


@pytest.fixture
def top(tmp_path):
    (tmp_path / "in").mkdir()
    return tmp_path / "in"


def plan(inputs, tmp_path, **arguments):
    """By the output's name: the error, or the number of flats and darks that would be applied."""
    results = correct_files(inputs, tmp_path / "out", "munch", dry_run=True, **arguments)
    assert not (tmp_path / "out").exists()
    field = {r.name: next((n for n in r.notes if n.startswith("flat-field")), "") for r in results}
    counts = {name: [int(w) for w in text.split() if w.isdigit()] for name, text in field.items()}
    return {result.name: result.error or counts[result.name] for result in results}


def test_files_and_their_parts(top, tmp_path, raw):
    (top / "day 1").mkdir()
    scans.write_virtual_nxtomo(top / "day 1/virtual.nx", raw)
    for entry in ("entry0000", "entry0001"):
        scans.write_nxtomo(top / "two.nx", *scans.in_sequence(raw), entry=entry)
    series = np.stack([raw.projections] * 2)
    write_dxchange(top / "series.h5", scans.Raw(series, raw.flats, raw.darks, raw.angles))
    scans.write_hdf5(top / "plain.H5", data=raw.projections, flats=raw.flats, darks=raw.darks)
    scans.write_hdf5(top / "flats.h5", data=raw.flats)
    scans.write_hdf5(top / "motors.h5", positions=np.zeros((100, 3)))
    np.save(top / "angles.npy", raw.angles)
    (top / "notes.txt").write_text("no scan")
    (top / "loop").symlink_to(top)
    names = "two_entry0000.nx two_entry0001.nx series_t0.h5 series_t1.h5 plain.H5"
    expected = {name: [3, 5] for name in ["day 1/virtual.nx", *names.split()]}
    assert plan(top, tmp_path) == expected
    assert plan(sorted(top.glob("*.*")) + sorted(top.glob("day 1/*")), tmp_path) == expected
    assert list(plan(f"{top}/**/*.nx", tmp_path, dataset="entry0000", format="dxchange"))[:1] == [
        "day 1/virtual.h5"
    ]


def test_a_scan_that_lends_its_flats_is_no_part_but_a_wrapped_one_is(top, tmp_path, raw):
    write_dxchange(top / "a.h5", raw)
    write_dxchange(top / "b.h5", scans.Raw(raw.projections + 1, None, raw.darks, raw.angles))
    write_dxchange(top / "c.h5", scans.Raw(raw.projections + 2, raw.flats, raw.darks, raw.angles))
    scans.write_hdf5(
        top / "b.h5", exchange__data_white=h5py.ExternalLink("a.h5", "exchange/data_white")
    )
    scans.write_hdf5(top / "all.h5", exchange=h5py.ExternalLink("c.h5", "exchange"))
    assert plan(top, tmp_path) == {name: [3, 5] for name in ("a.h5", "all.h5", "b.h5")}


LAYOUTS = {
    "one folder": ({"a/p_{}": 12, "a/flat_{}": 3, "a/a_rec{}": 9}, {"a/p": [3]}),
    "subfolders": ({"a/Tomo/i{}": 12, "a/Flat_Before/i{}": 9, "a/180deg/i{}": 1}, {"a": [9]}),
    "shared flats": ({"a/{}": 12, "b.old/{}": 12, "flats/{}": 9}, {"a": [9], "b_old": [9]}),
    "named flats": (
        {"ore_tomo/{}": 20, "ore_flat/{}": 9, "white_oak/{}": 12},
        {"ore_tomo": [9], "white_oak": []},
    ),
    "two series": (
        {"s/ore1_{}": 12, "s/ore1_flat_{}": 3, "s/ore2_{}": 12, "s/ore2_flat_{}": 2},
        {"s/ore1": [3], "s/ore2": [2]},
    ),
    "letters": (
        {"s/A_{}": 12, "s/A_flat_{}": 3, "s/B_{}": 12, "s/B_flat_{}": 2},
        {"s/A": [3], "s/B": [2]},
    ),
    "lettered folders": (
        {"A/{}": 12, "A_flat/{}": 3, "B/{}": 12, "B_flat/{}": 2},
        {"A": [3], "B": [2]},
    ),
    "nested": ({"a/p{}": 12, "a/again/p{}": 12, "a/a_Rec/{}": 9}, {"a/a": [], "a/again": []}),
    "numbered": (
        {f"scan_000{i}/c{{}}": n for i, n in enumerate([8, 9, 20])},
        {f"scan_000{i}": [] for i in range(3)},
    ),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_folders_of_images(top, tmp_path, raw, layout):
    files, expected = LAYOUTS[layout]
    for name, count in files.items():
        is_flat, is_dark = "flat" in name.lower(), "dark" in name
        frames = raw.flats if is_flat else raw.darks if is_dark else raw.projections
        path = top / f"{name}.tif"
        write_tiffs(path.parent, np.resize(frames, (count, 3, 16)), path.name)
    assert plan(top, tmp_path) == expected


def test_stacks_patterns_and_lone_images(top, tmp_path, raw):
    for name in ("a_1.tif", "a_2.tif"):
        tifffile.imwrite(top / name, raw.projections)
    tifffile.imwrite(top / "flat.tif", raw.flats, photometric="minisblack")
    tifffile.imwrite(top / "sinogram.tif", raw.projections[:, 0])
    write_tiffs(top / "[x]", raw.projections, "p_{:02}.tif")
    assert plan(top, tmp_path) == {"a_1.tif": [3], "a_2.tif": [3], "[x]": [3]}
    assert plan(top / "sinogram.tif", tmp_path) == {"sinogram.tif": []}
    assert plan(list(top.glob("*/*.tif")), tmp_path, format="hdf5") == {"[x].h5": [3]}
    (some,) = correct_files(f"{top}/[x]/p_0*.tif", tmp_path / "out", "munch", dry_run=True)
    assert some.shape == (10, 3, 16)


def test_scans_among_the_outputs_of_another_batch_are_found(top, tmp_path, raw):
    for day in ("day1", "day2"):
        (top / day / "raw").mkdir(parents=True)
        write_dxchange(top / day / "raw/a.h5", raw)
    correct_files(top / "day1/raw", top / "day1", "munch", backend="cpu")
    assert list(plan(top, tmp_path)) == ["day1/raw/a.h5", "day2/raw/a.h5"]
    assert len(correct_files(top, top / "day1", "munch", dry_run=True)) == 2


def test_nothing_that_may_hold_images_is_left_out_in_silence(top, raw):
    write_dxchange(top / "a.h5", raw)
    write_dxchange(top / "b.dat", raw)
    write_dxchange(top / ".c.h5", raw)
    write_tiffs(top / "x/air", np.resize(raw.flats, (12, 3, 16)))
    write_tiffs(top / "y/bone_Rec", raw.projections)
    write_tiffs(top / "z", raw.projections[:3])
    for name in ("v.am", "v.nrrd", "notes.txt", ".DS_Store", *(f"p{i}.tif.gz" for i in range(9))):
        (top / name).write_bytes(b"?" * 200)
    findings = Search([str(top)]).run()
    assert [found.path.name for found in findings.scans] == ["a.h5"]
    names = sorted(path.relative_to(top).parts[0] for path in findings.left_out)
    assert names == [".c.h5", "b.dat", "p0.tif.gz", "v.am", "v.nrrd", "x", "y", "z"]
    assert "--slices" in findings.left_out[top / "v.nrrd"]


def test_what_was_put_into_an_output_is_found(top, tmp_path, raw):
    correct_file(write_tiffs(tmp_path / "raw", raw.projections), top / "a", "munch", backend="cpu")
    write_tiffs(top / "a/a_Rec", raw.projections)
    (top / "a/volume.am").write_text("?")
    findings = Search([str(top)], slices=True).run()
    assert [found.path for found in findings.scans] == [top / "a/a_Rec"]
    assert list(findings.left_out) == [top / "a", top / "a/volume.am"]


def test_the_search_lists_each_folder_a_few_times(top, tmp_path, raw, monkeypatch):
    write_tiffs(top / "flats", raw.flats)
    calls = []
    for name in ("stat", "scandir", "listdir"):
        own = getattr(os, name)
        monkeypatch.setattr(os, name, lambda *a, own=own, **k: calls.append(a) or own(*a, **k))

    def count(n_scans):
        for number in range(n_scans):
            if not (top / f"scan_{number}").exists():
                write_tiffs(top / f"scan_{number}", raw.projections[:8])
        calls.clear()
        assert list(plan(top, tmp_path).values()) == [[3]] * n_scans
        return len(calls)

    few = count(6)
    assert count(36) < 6.5 * few


def test_names_never_collide(top, tmp_path, raw):
    for name in ("x/a.h5", "x/a.hdf5", "y/a.h5"):
        (top / name).parent.mkdir(exist_ok=True)
        write_dxchange(top / name, raw)
    found = plan([top / "x", top / "y", top / "x/a.h5"], tmp_path, format="nxtomo")
    assert list(found) == ["x/a_h5.nx", "x/a_hdf5.nx", "y/a.nx"]


def test_bad_inputs_are_named(top, tmp_path, raw):
    with pytest.raises(InputError, match="no scan was found"):
        plan(top, tmp_path)
    with pytest.raises(InputError, match="matches nothing"):
        plan(top / "*.h5", tmp_path)
    write_dxchange(top / "good.h5", raw)
    (top / "cut.h5").write_bytes((top / "good.h5").read_bytes()[:3000])
    found = plan([top, top / "absent.h5"], tmp_path)
    assert "truncated" in found["cut.h5"]
    assert "does not exist" in found["absent_h5"]
    with pytest.raises(InputError, match="holds the inputs"):
        correct_files(top, top)


def test_connected_parts_stay_in_one_folder(top, tmp_path):
    parts = [instruments.shaded(scans.raw_scan(16, 5, 512, seed=seed)) for seed in (0, 1)]
    for number, part in enumerate(parts):
        instruments.write_bruker(top / "b", part, f"bone~0{number}")
    for status in ("corrected", "skipped"):
        results = correct_files(top, tmp_path / "all", "munch", like_input=True, backend="cpu")
        assert [(result.name, result.status) for result in results] == [("b", status)]
    correct_file(top / "b/bone~01.log", tmp_path / "one", "munch", like_input=True, backend="cpu")
    assert {*os.listdir(tmp_path / "all/b")} == {*os.listdir(top / "b"), "nabu_rings.h5"}
    together, alone = (
        tifffile.imread(f"{tmp_path}/{name}/bone~010*.tif") for name in ("all/b", "one")
    )
    np.testing.assert_allclose(together, alone, atol=1)


def test_volumes_of_every_format_are_found_once(top, tmp_path, raw):
    nrrd, nibabel = pytest.importorskip("nrrd"), pytest.importorskip("nibabel")
    y, x = np.mgrid[-16:16, -16:16]
    volume = np.uint8(
        100 * (np.hypot(y, x) < 12) + np.random.default_rng(0).poisson(9, (9, 32, 32))
    )
    nrrd.write(str(top / "a.nhdr"), volume.T, {"encoding": "raw"})
    nibabel.save(nibabel.Nifti1Image(volume.T, np.eye(4)), top / "b.nii.gz")
    volume.tofile(top / "c.raw")
    pytest.importorskip("pydicom")
    formats.write_dicom(top / "ct", volume.astype(np.int16))
    for named in (top / "ct/IM*", list(top.glob("ct/*"))):
        (result,) = correct_files(named, tmp_path / "out", slices=True, dry_run=True)
        assert (result.name, result.shape) == ("ct", (32, 9, 32))
    write_tiffs(top / "tiffs", volume)
    write_tiffs(top / "lab", np.resize(raw.projections, (20, 3, 16)))
    write_tiffs(top / "lab", raw.flats, "flat_{}.tif")
    for z, image in enumerate(volume):
        Image.fromarray(image).save(top / f"lab/bone_rec{z:04}.bmp")
    Image.new("RGB", (9, 9)).save(top / "photo.jpg")
    write_dxchange(top / "scan.h5", raw)
    stated = {"shape": volume.shape, "dtype": "uint8"}
    for status in ("corrected", "skipped"):
        results = correct_files(top, tmp_path / "out", slices=True, backend="cpu", **stated)
        names = ["a.nhdr", "b.nii.gz", "c.raw", "ct", "lab", "tiffs"]
        assert [(r.name, r.error or r.status) for r in results] == [
            (name, status) for name in names
        ]
