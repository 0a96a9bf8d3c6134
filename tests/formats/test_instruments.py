"""FITS, EDF, ALS, Nikon, Bruker and Zeiss. Copies are read back with the formats' own libraries."""

import codecs
import pickle
import shutil
import sys

import fabio
import numpy as np
import olefile
import pytest
import tifffile
from astropy.io import fits
from click.testing import CliRunner

from nabu_rings import (
    BackendError,
    InputError,
    OptionError,
    compare,
    correct_file,
    correct_files,
    open_scan,
)
from nabu_rings.cli import main

from ..files import scans
from ..files.test_safety import interrupt
from . import instruments

NAMES = {
    "fits": "n",
    "edf": "ore_2_",
    "als": "a.h5",
    "nikon": "g",
    "bruker": "b",
    "zeiss": "z.txrm",
}
FRAME_FILES = {
    "fits": ("Tomo/*.fits", fits.getdata),
    "edf": ("ore*.edf", lambda path: fabio.open(path).data),
    "nikon": ("gear_*.tif", tifffile.imread),
    "bruker": ("*0000*.tif", tifffile.imread),
}


@pytest.fixture
def raw():
    return scans.raw_scan(16, 5, 512)  # a frame is longer than a sector of a compound file


def write(kind, folder, raw):
    raw = instruments.shaded(raw) if kind in ("nikon", "bruker") else raw
    return getattr(instruments, f"write_{kind}")(folder / NAMES[kind], raw), raw


def correct(source, output, **arguments):
    return correct_file(source, output, "munch", backend="cpu", **arguments)


@pytest.mark.parametrize("kind", NAMES)
def test_a_scan_is_read_resumed_and_lends_its_flats(kind, tmp_path, raw):
    source, raw = write(kind, tmp_path, raw)
    scan = pickle.loads(pickle.dumps(open_scan(source)))
    assert (scan.format, scan.shape, scan.dtype, scan.warnings) == (kind, (16, 5, 512), "u2", [])
    np.testing.assert_allclose(scan.angles, raw.angles)
    assert scan.pixel_size == (None if kind == "fits" else pytest.approx(2.5e-6))
    assert scan.source_distance == (0.1 if kind in ("nikon", "bruker", "zeiss") else None)
    row = compare(source, methods=["munch"], backend="cpu").results[0].sinogram
    np.testing.assert_allclose(np.exp(-row), raw.expected()[:, 2], rtol=2e-5)
    assert CliRunner().invoke(main, ["inspect", str(source)]).exit_code == 0

    interrupt(source, tmp_path / "out.h5", max_memory=1)
    done = correct(source, tmp_path / "out.h5", max_memory=1, resume=True)
    assert "resuming: 2 of 5 rows are done" in done.notes
    scans.assert_close(scans.read(done.output), raw.expected())
    assert open_scan(done.output).source_distance == scan.source_distance
    if kind not in ("nikon", "bruker"):
        np.save(tmp_path / "bare.npy", scan.read())
        (flats, *_) = open_scan(tmp_path / "bare.npy", flats=source).flats
        np.testing.assert_array_equal(
            np.median(flats.frames.read(range(5)), axis=0),
            np.median(scan.flats[0].frames.read(range(5)), axis=0),
        )


def counts(raw):
    dark = np.median(raw.darks, axis=0)
    return (dark + raw.expected() * (np.median(raw.flats, axis=0) - dark)).clip(1, 65535)


@pytest.mark.parametrize("kind", FRAME_FILES)
def test_a_copy_of_a_folder(kind, tmp_path, raw):
    source, raw = write(kind, tmp_path, raw)
    copy, (pattern, read) = (
        correct(source, tmp_path / "c", like_input=True).output,
        FRAME_FILES[kind],
    )
    frames = sorted(copy.glob(pattern))[:16]
    np.testing.assert_allclose([read(path) for path in frames], counts(raw), atol=1.1)
    for old in filter(lambda path: path.is_file(), source.rglob("*")):
        new = copy / old.relative_to(source)
        same = slice(100 if new in frames else None)
        assert new.read_bytes()[same] == old.read_bytes()[same]
        assert new.stat().st_size == old.stat().st_size


def test_a_copy_of_a_zeiss_file(tmp_path, raw):
    source = instruments.write_zeiss(
        tmp_path / "z.txrm", raw, **{"Alignment__X-Shifts": np.float32([3])}
    )
    with pytest.raises(OptionError, match="would lack the alignment shifts"):
        correct(source, tmp_path / "out.nx")
    assert correct(source, tmp_path / "c.txrm", like_input=True).warnings == []
    with olefile.OleFileIO(tmp_path / "c.txrm") as new, olefile.OleFileIO(source) as old:
        frames = [new.openstream(f"ImageData1/Image{i + 1}").read() for i in range(16)]
        for name in (name for name in old.listdir() if name[0] != "ImageData1"):
            assert new.openstream(name).read() == old.openstream(name).read()
    written = np.frombuffer(b"".join(frames), "<u2").reshape(16, 5, 512)
    np.testing.assert_allclose(written, counts(raw) - np.median(raw.darks, axis=0), atol=1.1)


def test_all_are_found_in_one_batch(tmp_path, raw):
    (tmp_path / "in").mkdir()
    for kind in NAMES:
        write(kind, tmp_path / "in", raw)
    instruments.write_bruker(tmp_path / "in/b", instruments.shaded(raw), "bone~01")
    scans.write_tiffs(tmp_path / "in/b/bone_Rec", raw.projections, "bone_rec{:08}.tif")
    shutil.copy(tmp_path / "in/b/bone~00.log", tmp_path / "in/b/bone_Rec/bone_rec.log")
    results = correct_files(tmp_path / "in", tmp_path / "out", "munch", dry_run=True)
    names = ["a.h5", "b/bone~00", "b/bone~01", "g", "n", "ore_2_", "z.nx"]
    assert [(r.name, r.error, r.shape) for r in results] == [(n, None, (16, 5, 512)) for n in names]
    with pytest.raises(InputError, match=r"name one of bone~00\.log, bone~01\.log"):
        open_scan(tmp_path / "in/b")
    correct(tmp_path / "in/b/bone~01.log", tmp_path / "one", like_input=True)
    assert open_scan(tmp_path / "one").shape == (16, 5, 512)


@pytest.mark.parametrize("kind", NAMES)
@pytest.mark.parametrize("share", [0.02, 0.55])
def test_a_cut_file_is_named(kind, tmp_path, raw, share):
    source, _ = write(kind, tmp_path, raw)
    path = sorted(source.glob(FRAME_FILES[kind][0]))[3] if source.is_dir() else source
    path.write_bytes(path.read_bytes()[: int(share * path.stat().st_size)])
    with pytest.raises(InputError, match=path.name):
        open_scan(source)


@pytest.mark.parametrize(
    ("kind", "module"),
    [("fits", "astropy.io.fits"), ("edf", "fabio.edfimage"), ("zeiss", "olefile")],
)
def test_a_missing_package_is_named(kind, module, tmp_path, raw, monkeypatch):
    source, _ = write(kind, tmp_path, raw)
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(BackendError, match=rf"nabu_rings\[{kind}\]"):
        open_scan(source)
    (result,) = correct_files(source, tmp_path / "out", dry_run=True)
    assert f"nabu_rings[{kind}]" in result.error


def test_foreign_files(tmp_path, raw):
    instruments.write_compound_file(tmp_path / "a.txrm", {"WordDocument": b"text"})
    with pytest.raises(InputError, match="not from a Zeiss scanner"):
        open_scan(tmp_path / "a.txrm")
    fits.BinTableHDU(np.zeros(3, [("a", "f4")])).writeto(tmp_path / "table.fits")
    with pytest.raises(InputError, match="holds no image"):
        open_scan(tmp_path / "table.fits")
    with pytest.raises(InputError, match="use batch"):
        open_scan(tmp_path / "*.txrm")
    folder = scans.write_tiffs(tmp_path / "tiffs", raw.projections)
    instruments.write_edf_file(folder / "mask.edf", raw.flats[0])
    (folder / "camera.log").write_bytes(b"[Acquisition]\n\xff\x00=\n[ ]\n[")
    assert open_scan(folder).format == "tiff"


@pytest.mark.parametrize("storage", ["float32", "int32", "scaled", "compressed"])
def test_fits_values_are_those_of_astropy(tmp_path, raw, storage):
    values = raw.projections.astype(np.float32 if storage in ("float32", "scaled") else np.int32)
    unit = fits.CompImageHDU(raw.projections) if storage == "compressed" else fits.ImageHDU(values)
    if storage == "scaled":
        unit.scale("int16", bscale=0.5, bzero=10000)
    fits.HDUList([fits.PrimaryHDU(), unit]).writeto(path := tmp_path / "a.fits", checksum=True)
    scan = open_scan(path, layout="projections", flats=raw.flats, darks=raw.darks)
    np.testing.assert_array_equal(scan.read(1, 3), fits.getdata(path)[:, 1:3])
    if storage == "compressed":
        with pytest.raises(OptionError, match="compressed"):
            correct(scan, tmp_path / "c.fits", like_input=True)
        return
    with fits.open(correct(scan, tmp_path / "c.fits", like_input=True).output) as units:
        assert (units[1].verify_checksum(), units[1].verify_datasum()) == (1, 1)
        np.testing.assert_allclose(units[1].data, counts(raw), atol=1.1)


def test_fits_flats_of_another_exposure(tmp_path, raw):
    folder = instruments.write_fits(tmp_path / "n", raw)
    for path in folder.glob("OB/*"):
        flat = 2.0 * fits.getdata(path) - np.median(raw.darks, axis=0)
        fits.writeto(path, flat, fits.Header({"EXPTIME": 4.0}), overwrite=True)
    for given in ({}, {"flats": folder / "OB"}):
        done = correct(folder / "Tomo", tmp_path / "out.h5", overwrite=True, **given)
        np.testing.assert_allclose(scans.read(done.output), raw.expected(), rtol=1e-4)


def test_edf_averages_headers_and_byte_order(tmp_path, raw):
    folder = instruments.write_edf(tmp_path / "ore2", raw)
    for at in (0, 8, 16):
        instruments.write_edf_file(folder / f"refHST{at:04}.edf", raw.flats[0] + np.float32(at))
    instruments.write_edf_file(folder / "dark.edf", raw.darks[0])
    for i, frame in enumerate(raw.projections):
        header = "ByteOrder = HighByteFirst ;\nDataType = UnsignedShort ;\nDim_1 = 512 ;\n"
        header += f"Dim_2 = 5 ;\nSize = 5120 ;\nSRCUR = {200 - i} ;\n"
        header += f"motor_mne = sx srot ;\nmotor_pos = 1.5 {-10 * i} ;\n"
        content = ("{\n" + header).ljust(510).encode() + b"}\n" + frame.astype(">u2").tobytes()
        (folder / f"ore2{i:04}.edf").write_bytes(content)
    scan = open_scan(folder)
    np.testing.assert_array_equal(scan.read(), raw.projections)
    np.testing.assert_array_equal(
        [scan.angles, scan.currents], [-10 * np.r_[:16], 200 - np.r_[:16]]
    )
    assert [(len(s.frames), s.position) for s in scan.flats] == [(1, 0), (1, 8), (1, 16)]
    np.testing.assert_array_equal(scan.darks[0].frames.read(range(5)), raw.darks[:1])
    np.testing.assert_array_equal(scan.positions, range(16))
    assert (scan.energy, scan.distance) == (19, 0.045)


def test_an_edf_scan_of_tomoscan(tmp_path):
    mock = pytest.importorskip("tomoscan.esrf.scan.mock")
    from tomoscan.esrf.scan.edfscan import EDFTomoScan

    mock.MockEDF(str(tmp_path / "s"), 12, n_ini_radio=12, dim=16, flat_n=1, dark_n=1)
    theirs, ours = EDFTomoScan(str(tmp_path / "s")), open_scan(tmp_path / "s")
    frames = [fabio.open(url.file_path()).data for _, url in sorted(theirs.projections.items())]
    np.testing.assert_allclose(ours.read(), frames, rtol=1e-6)
    assert len(ours.flats) == len(theirs.flats) == 1


@pytest.mark.parametrize("kind", ["nikon", "bruker"])
def test_settings_as_other_computers_save_them(kind, tmp_path, raw):
    source, raw = write(kind, tmp_path, raw)
    path = next(path for path in source.iterdir() if path.suffix != ".tif")
    text = path.read_text("cp1252")
    for content in [
        codecs.BOM_UTF8 + text.replace("\n", "\r\n\r\n").encode(),
        text.upper().replace(".", ",").replace("=", " = ").replace("\n", "\n  ").encode(),
    ]:
        path.write_bytes(content)
        scan = open_scan(path)
        np.testing.assert_allclose(scan.angles, raw.angles)
        assert (scan.pixel_size, scan.source_distance) == pytest.approx((2.5e-6, 0.1))
    sorted(source.glob(FRAME_FILES[kind][0]))[5].unlink()
    np.testing.assert_allclose(open_scan(source).angles, np.delete(raw.angles, 5))
    assert "15 of the 16 projections" in open_scan(source).warnings[-1]
    path.write_text(text.replace("60000", "high"), "cp1252")
    with pytest.raises(InputError, match="is not a number: 'high'"):
        open_scan(source)


def test_nikon_lists_its_angles(tmp_path, raw):
    source, _ = write("nikon", tmp_path, raw)
    angles = np.arange(16) * 111.25 % 360
    table = "".join(f"{i + 1}\t{angle:07.3f}\t{i}.5\r\n" for i, angle in enumerate(angles))
    head = "Projections\tFrames\tExposure(ms)\r\n16\t1\t500\r\nProjection\tAngle(deg)\tTime(s)\r\n"
    (source / "_ctdata.txt").write_text(head + table)
    np.testing.assert_array_equal(open_scan(source).angles, angles)
    (source / "_ctdata.txt").write_text(head + table.rpartition("16\t")[0])
    with pytest.raises(InputError, match=r"_ctdata\.txt has no angle for frame 16"):
        open_scan(source)
    (source / "_ctdata.txt").write_text(head + "".join(f"{i}\t{i}.0\n" for i in range(1, 40)))
    with pytest.raises(InputError, match=r"steps of 1 degrees, but gear\.xtekct states 11\.25"):
        open_scan(source)
    (source / "_ctdata.txt").unlink()
    rows = "".join(f"{i + 1}:\t{360 - 11.25 * (i + 1):.3f}\n" for i in range(16))
    for own in (rows, rows[:100].rpartition("\n")[0]):
        (source / "gear.ang").write_text("Proj\tAngle(deg)\n" + own)
        np.testing.assert_allclose(open_scan(source).angles, raw.angles)
    for name in ("gear.xtekct", "gear.ang", "_ctdata.txt"):
        (source / name).write_text("")
    assert "gear.xtekct states no angles" in open_scan(source).warnings[-1]


def test_a_batch_names_copies_like_their_inputs(tmp_path, raw):
    (top := tmp_path / "in").mkdir()
    write("zeiss", top, raw)
    fits.writeto(top / "cube.fits", raw.projections)
    instruments.write_nikon(top / "white", instruments.shaded(raw))  # not flats, despite the name
    results = correct_files(top, tmp_path / "out", "munch", like_input=True, backend="cpu")
    names = ["cube.fits", "white", "z.txrm"]
    assert [(r.name, r.status) for r in results] == [(name, "corrected") for name in names]
    assert fits.getdata(tmp_path / "out/cube.fits").shape == raw.projections.shape


def test_fits_files_that_are_not_read_say_why(tmp_path, raw):
    units = [fits.PrimaryHDU(), *map(fits.ImageHDU, raw.projections)]
    fits.HDUList(units).writeto(tmp_path / "series.fits")
    with pytest.raises(InputError, match="16 images in separate extensions"):
        open_scan(tmp_path / "series.fits")
    fits.HDUList(units[:3]).writeto(tmp_path / "masked.fits")
    with open(tmp_path / "masked.fits", "ab") as file:
        file.write(b"camera" * 1000)
    np.testing.assert_array_equal(
        open_scan(tmp_path / "masked.fits").read(0, 1)[:, 0], raw.projections[0]
    )
    (tmp_path / "packed").mkdir()
    fits.writeto(tmp_path / "packed/a_0.fits.gz", raw.projections[0])
    with pytest.raises(InputError, match=r"a_0\.fits\.gz: unpack them"):
        open_scan(tmp_path / "packed")


def test_zeiss_references_through_a_scan_that_was_stopped(tmp_path):
    raw = scans.raw_scan(104, 2, 16)
    dates = np.array([f"03/14/2021 10:{i // 2:02}:{i % 2 * 30:02}.25" for i in range(104)], "S40")
    others = {f"MultiReferenceData__Image{i + 1}": flat for i, flat in enumerate(raw.flats)}
    others |= {"MultiReferenceData__ImageInfo__Date": dates[[0, 30, 101]], "ImageInfo__Date": dates}
    wholes = {"MultiReferenceData__DataType": 5, "MultiReferenceData__TotalRefImages": 3}
    others |= {name: np.int32(n) for name, n in (wholes | {"ImageInfo__ImagesTaken": 102}).items()}
    scan = open_scan(instruments.write_zeiss(tmp_path / "z.txrm", raw, **others))
    assert [series.position for series in scan.flats] == [0, 30, 101]
    np.testing.assert_array_equal(scan.flats[1].frames.read(range(2))[0], raw.flats[1])
    np.testing.assert_array_equal(scan.read(), raw.projections[:102] - np.median(raw.darks, axis=0))
    assert "102 of the 104 projections" in scan.warnings[0]
