"""`like_input`: a copy of the scan in which only the values of the projections differ."""

from dataclasses import replace

import h5py
import hdf5plugin
import numpy as np
import pytest
import tifffile

from nabu_rings import InputError, OptionError, correct_file, open_scan

from . import plug_ins, scans
from .test_safety import interrupt

COPY = {"method": "munch", "backend": "cpu", "like_input": True}


def expected_counts(raw):
    dark = np.median(raw.darks, axis=0)
    return raw.expected() * (np.median(raw.flats, axis=0) - dark) + dark


def assert_corrected(path, raw, **reading):
    scan = open_scan(path, **reading)
    error = scan.read() - expected_counts(raw)
    assert abs(error).max() < 1.1 and abs(error.mean(axis=0)).max() < 0.05
    for all_series, frames in [(scan.flats, raw.flats), (scan.darks, raw.darks)]:
        np.testing.assert_array_equal(all_series[0].frames.read(range(5)), frames)


def storage_of(dataset):
    properties = dataset.id.get_create_plist()
    filters = [properties.get_filter(i)[:3:2] for i in range(properties.get_nfilters())]
    return dataset.dtype, dataset.shape, dataset.maxshape, dataset.chunks, filters


@pytest.mark.parametrize(
    "storage",
    [
        {},
        {"dtype": ">u2"},
        {"dtype": "f4", "axes": "y:theta:x"},
        {"dtype": "i4", "chunks": (1, 5, 64), "maxshape": (None, 5, 64)},
        {"chunks": (7, 2, 24), "compression": "gzip", "shuffle": True, "dtype": ">u2"},
        {"chunks": (1, 48, 64), "compression": "gzip", "axes": "y:theta:x"},
        {"compression": "lzf", "fletcher32": True},
        *(dict(getattr(hdf5plugin, name)()) for name in ["Bitshuffle", "Blosc", "LZ4", "Zstd"]),
    ],
    ids=str,
)
def test_hdf5_keeps_its_type_chunks_and_filters(tmp_path, raw, storage):
    source = scans.write_dxchange(tmp_path / "scan.h5", raw, **storage)
    done = correct_file(source, tmp_path / "out.h5", **COPY)
    assert_corrected(done.output, raw)
    with h5py.File(source) as old, h5py.File(done.output) as new:
        assert set(new) == {*old, "nabu_rings"}
        for name in old["exchange"]:
            assert storage_of(new["exchange"][name]) == storage_of(old["exchange"][name])


def test_cuda_gives_the_same_counts(scan_file, tmp_path, raw, backend):
    assert_corrected(
        correct_file(scan_file, tmp_path / "o.h5", **COPY | {"backend": backend}).output, raw
    )


@pytest.mark.parametrize("storage", [{}, {"compression": "gzip", "chunks": (4, 5, 64)}])
def test_virtual_frames_are_stored_in_the_copy_and_a_run_resumes(tmp_path, raw, storage):
    (folder := tmp_path / "raw").mkdir()
    source = scans.write_virtual_nxtomo(folder / "scan.nx", raw, **storage)
    scans.write_hdf5(source, entry0000__lost=h5py.ExternalLink("lost.h5", "/data"))
    before = {path: path.read_bytes() for path in folder.iterdir()}
    interrupt(source, tmp_path / "out.nx", like_input=True, max_memory=1)
    done = correct_file(source, tmp_path / "out.nx", resume=True, **COPY)
    assert {path: path.read_bytes() for path in folder.iterdir()} == before
    folder.rename(tmp_path / "gone")
    assert_corrected(done.output, raw)
    with h5py.File(done.output) as file:
        assert file[scans.NX_DATA].compression == storage.get("compression")
        assert file["entry0000"].get("lost", getlink=True).filename == "lost.h5"


def test_flats_and_darks_beside_the_scan_are_copied_under_the_new_name(tmp_path, raw):
    source = scans.write_hdf5(tmp_path / "tomo.h5", exchange__data=raw.projections)
    scans.write_hdf5(tmp_path / "tomo_flat_before.h5", frames=raw.flats)
    scans.write_hdf5(tmp_path / "tomo_dark_before.h5", frames=raw.darks)
    for _ in range(2):
        done = correct_file(source, tmp_path / "out.h5", overwrite=True, **COPY)
        assert done.warnings == []
        assert_corrected(done.output, raw)
    other = scans.write_hdf5(tmp_path / "b_dark_before.h5", frames=raw.darks + 1)
    with pytest.raises(InputError, match=r"b_dark_before\.h5 exists, and is not a copy"):
        correct_file(source, tmp_path / "b.h5", overwrite=True, **COPY)
    np.testing.assert_array_equal(scans.read(other, "frames"), raw.darks + 1)


def test_a_user_block_and_transposed_axes_are_kept(tmp_path, raw):
    for name, axes, order in [("a.mat", "theta:y:x", (0, 1, 2)), ("b.mat", "x:theta:y", (2, 0, 1))]:
        with h5py.File(source := tmp_path / name, "w", userblock_size=512) as file:
            file.create_dataset("v", data=raw.projections.transpose(order)).attrs["axes"] = axes
        with open(source, "r+b") as file:
            file.write(b"MATLAB 7.3")
        references = {"flats": raw.flats, "darks": raw.darks}
        output = correct_file(source, tmp_path / f"out_{name}", **COPY, **references).output
        assert output.read_bytes().startswith(b"MATLAB 7.3")
        assert scans.read(output).shape == raw.projections.transpose(order).shape
        assert_corrected(output, raw, **references)


def test_small_corrections_survive_rounding_and_none_changes_nothing(tmp_path, raw, monkeypatch):
    plug_ins.register(monkeypatch)
    keys = np.repeat([2, 1, 0, 1], [5, 2, 48, 1])
    frames = np.concatenate([raw.darks, raw.flats[:2], raw.projections, raw.flats[2:]])
    source = scans.write_nxtomo(tmp_path / "scan.nx", frames, keys, np.arange(56) * 111.0)
    scans.write_hdf5(source, entry0000__control__data=np.linspace(200, 190, 56))

    def copy(share):
        arguments = COPY | {"method": "column-mean", "share": share, "overwrite": True}
        return open_scan(correct_file(source, tmp_path / "out.nx", **arguments).output).read()

    np.testing.assert_array_equal(copy(0), raw.projections)
    signal = raw.projections - np.median(raw.darks, axis=0)
    wanted = (signal * 4e-5 * raw.attenuation.mean(axis=0)).mean(axis=0)
    assert 0.1 < wanted.min() < wanted.max() < 0.5  # plain rounding would give 0
    np.testing.assert_allclose((copy(4e-5) - 1.0 * raw.projections).mean(axis=0), wanted, atol=0.04)


def test_clipped_values_are_counted_and_dead_pixels_stay(tmp_path, monkeypatch):
    plug_ins.register(monkeypatch)
    counts, flat = np.full((8, 2, 16), 100, "u1"), np.full((1, 2, 16), 250, "u1")
    counts[3, 1, 4], flat[0, 0, 9] = 200, 0
    source = scans.write_dxchange(tmp_path / "s.h5", scans.Raw(counts, flat, None, None))
    done = correct_file(source, tmp_path / "out.h5", **COPY | {"method": "column-mean"})
    result = scans.read(done.output)
    assert (result.dtype, result[3, 1, 4], set(result[:, 0, 9])) == (np.uint8, 255, {100})
    assert done.n_clipped == 1 and "1 values were clipped" in done.warnings[-1]


def tags_of(path):
    with tifffile.TiffFile(path) as file:
        moved = {"StripOffsets", "StripByteCounts", "TileOffsets", "TileByteCounts"}
        pages = [{t.name: t.value for t in page.tags if t.name not in moved} for page in file.pages]
        return file.byteorder, pages


TIFF_OPTIONS = [
    {"byteorder": ">"},
    {"compression": "lzw", "predictor": True, "rowsperstrip": 2},
    {"compression": "zlib", "tile": (16, 16), "byteorder": ">"},
]


@pytest.mark.parametrize("options", TIFF_OPTIONS, ids=str)
def test_a_tiff_folder_keeps_its_names_tags_and_side_files(tmp_path, raw, options):
    options = options | {"extratags": [(65000, "s", 0, "scanner's own", False)]}
    folder = scans.write_tiffs(
        tmp_path / "scan/Tomo", raw.projections, "B_{}.TIF", 7, **options
    ).parent
    scans.write_tiffs(folder / "Flat", raw.flats, **options)
    scans.write_tiffs(folder, raw.darks, "dark_{}.tif")
    (folder / "Tomo/scanner.log").write_text("kV=80")
    inputs = {path.relative_to(folder): path for path in folder.rglob("*") if path.is_file()}
    output = folder / "fixed"
    interrupt(folder, output, like_input=True, max_memory=1)
    for arguments in ({"resume": True}, {"overwrite": True}):
        correct_file(folder, output, **COPY, **arguments)
        assert_corrected(output, raw)
    written = {path.relative_to(output) for path in output.rglob("*") if path.is_file()}
    assert {str(name) for name in written ^ set(inputs)} == {"nabu_rings.h5"}
    for name, path in inputs.items():
        if path.suffix == ".TIF":
            assert tags_of(output / name) == tags_of(path)
        else:
            assert (output / name).read_bytes() == path.read_bytes()
    (output / "Tomo/my notes.txt").touch()
    with pytest.raises(InputError, match="holds other files"):
        correct_file(folder, output, overwrite=True, **COPY)


@pytest.mark.parametrize("options", [*TIFF_OPTIONS, {"imagej": True, "truncate": True}], ids=str)
def test_a_tiff_stack(tmp_path, raw, options):
    tifffile.imwrite(source := tmp_path / "scan.tif", raw.projections.swapaxes(0, 1), **options)
    references = {"flats": raw.flats, "darks": raw.darks}
    output = correct_file(source, tmp_path / "out.tif", **COPY, **references).output
    assert_corrected(output, raw, **references)
    assert tags_of(output) == tags_of(source)
    assert output.stat().st_size < 1.25 * source.stat().st_size


def test_signed_imagej_values_are_read_and_written_as_imagej_shows_them(tmp_path, raw):
    calibration = {"cf": 0, "c0": -32768.0, "c1": 1.0}
    stored = (raw.projections + 32768).swapaxes(0, 1)
    tifffile.imwrite(source := tmp_path / "scan.tif", stored, imagej=True, metadata=calibration)
    np.testing.assert_array_equal(open_scan(source).read(), raw.projections)
    output = correct_file(
        source, tmp_path / "out.tif", flats=raw.flats, darks=raw.darks, **COPY
    ).output
    assert abs(tifffile.imread(output).swapaxes(0, 1) - 32768 - expected_counts(raw)).max() < 1.1


def test_normalised_data_keeps_its_kind_and_the_report_reads_the_copy(tmp_path, raw):
    values = (raw.attenuation - 0.2).astype("f")
    source = scans.write_dxchange(tmp_path / "scan.h5", replace(raw, projections=values))
    correct_file(source, tmp_path / "out.h5", report=tmp_path / "report.html", **COPY)
    np.testing.assert_allclose(scans.read(tmp_path / "out.h5"), scans.filtered(values), atol=1e-6)
    assert "float32 attenuation" in (tmp_path / "report.html").read_text("utf-8")


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("out.tif", {}),
        *(
            ("out.h5", {k: v})
            for k, v in [("rows", "0:2"), ("dtype", "uint16"), ("format", "hdf5")]
        ),
    ],
)
def test_what_would_not_be_a_copy_is_refused(scan_file, tmp_path, name, arguments):
    with pytest.raises(OptionError):
        correct_file(scan_file, tmp_path / name, **COPY, **arguments)


@pytest.mark.parametrize(
    "lossy", [hdf5plugin.SZ3(absolute=5), hdf5plugin.Zfp(accuracy=5), {"scaleoffset": 0}], ids=str
)
def test_a_lossy_filter_is_not_applied_again(tmp_path, raw, lossy):
    floats = scans.Raw(
        *(f.astype("f4") for f in (raw.projections, raw.flats, raw.darks)), raw.angles
    )
    source = scans.write_dxchange(tmp_path / "in.h5", floats, chunks=(4, 5, 64), **lossy)
    stored = (scans.read(source, f"exchange/data{name}") for name in ("", "_white", "_dark"))
    raw = scans.Raw(*stored, raw.angles)
    output = correct_file(source, tmp_path / "out.h5", **COPY).output
    assert_corrected(output, raw)
    np.testing.assert_allclose(scans.read(output), expected_counts(raw), atol=0.05)


@pytest.mark.parametrize("name", ["in.h5", "in.zarr"])
def test_packed_values_are_packed_again(tmp_path, raw, name):
    library = h5py.File if name == "in.h5" else pytest.importorskip("zarr").open
    stored = np.rint((raw.attenuation + 0.5) / 1e-4).astype("u2")
    file = library(tmp_path / name, mode="w")
    file["data"] = stored
    file["data"].attrs.update(scale_factor=1e-4, add_offset=-0.5)
    del file
    reading = {"layout": "projections", "data_kind": "attenuation"}
    output = correct_file(tmp_path / name, tmp_path / f"o{name}", **COPY, **reading).output
    written = library(output, mode="r")["data"][:]
    assert written.dtype == "u2"
    np.testing.assert_allclose(1e-4 * written - 0.5, scans.filtered(1e-4 * stored - 0.5), atol=6e-5)


def write_bruker(folder, name, raw):
    scans.write_tiffs(folder, raw.projections, name + "{:08}.tif")
    settings = "Rotation Step (deg)=3.75", "Number Of Files=48", "Reference Intensity=25000"
    text = "\n".join(["[Acquisition]", f"Filename Prefix={name}", *settings])
    (folder / f"{name}.log").write_text(text)
    return text


@pytest.mark.parametrize(("opened", "is_alone"), [("", True), ("a.log", True), ("a.log", False)])
def test_every_connected_part_is_corrected_into_one_folder(tmp_path, opened, is_alone):
    parts, folder = [scans.raw_scan(seed=seed) for seed in (0, 1)], tmp_path / "in"
    texts = [write_bruker(folder, f"a~0{i}", part) for i, part in enumerate(parts)]
    (folder / "a.log").write_text(texts[0])
    names = {file.name for file in folder.iterdir()} | {"nabu_rings.h5"}
    if not is_alone:
        write_bruker(folder, "b", parts[0])
    report = None if is_alone else tmp_path / "page.html"
    output = correct_file(folder / opened, tmp_path / "out", report=report, **COPY).output
    assert {file.name for file in output.iterdir()} == names
    for i, part in enumerate(parts):
        expected = 25000 * np.exp(-scans.filtered(-np.log(part.projections / 25000)))
        assert abs(tifffile.imread(sorted(output.glob(f"a~0{i}*.tif"))) - expected).max() < 1.1


NORTH_STAR = "Radiographs-Plastic Part 6-5-2024/Plastic Part 6-5-2024-radio{:04}.tif"


@pytest.mark.parametrize(
    ("scanner", "settings", "frames", "others"),
    [
        ("ge", "*.pca", "ABC230530_410{:05}.tif", ["ABC230530_410_Dark_1000.tif"]),
        ("nikon", "*_1.xtekct", "Lego_alignment test_1_{:04}.tif", []),
        ("tescan", "Acq*", "scan_{:06}.tif", ["io000000.tif", "di000000.tif"]),
        ("north_star", "*.nsipro", NORTH_STAR, ["Geometry/geom0.tif", "Corrections/gain0.tif"]),
        ("bruker_1272", "*3.log", "DRP_P21_3~0{1}{0:08}.tif", []),
    ],
)
@pytest.mark.parametrize("by_folder", [True, False])
def test_a_copy_has_all_the_files_of_a_real_scanner(
    data_dir, tmp_path, raw, scanner, settings, frames, others, by_folder
):
    folder, first = tmp_path / "in", int(scanner in ("ge", "nikon"))
    folder.mkdir()
    for file in (data_dir / "side_files" / scanner).iterdir():
        (folder / file.name).write_bytes(file.read_bytes())
    pairs = list(enumerate(raw.projections, first))
    images = {frames.format(i, part): frame for i, frame in pairs for part in (0, 1)}
    for name, image in (
        images | dict(zip(others, [raw.flats[0], raw.darks[0]], strict=False))
    ).items():
        (folder / name).parent.mkdir(exist_ok=True)
        tifffile.imwrite(folder / name, image)
    source = folder if by_folder else next(folder.glob(settings))
    output = correct_file(source, tmp_path / "out", **COPY).output
    for file in filter(lambda path: path.is_file(), folder.rglob("*")):
        name = file.relative_to(folder).as_posix()
        assert ((output / name).read_bytes() == file.read_bytes()) == (name not in images), name
