"""Each format is read, and written back in kind. ITK is the independent reader."""

import gzip
import shutil

import imagecodecs
import numpy as np
import pytest
from click.testing import CliRunner
from PIL import Image

from nabu_rings import InputError, OptionError, correct_slices, remove_rings_from_slices
from nabu_rings.cli import main
from nabu_rings.io.volumes import block
from nabu_rings.io.volumes.opening import is_volume, open_volume

from ..formats.instruments import write_compound_file
from . import formats
from .formats import SPACING, levels

CENTRE = 49.5, 54.5


def voxels(path):
    images = open_volume(path).images
    return images.values(range(images.shape[0]))


def expected(values):
    out = np.empty(values.shape, values.dtype.newbyteorder("="))
    remove_rings_from_slices(values.astype(out.dtype), CENTRE, backend="cpu", out=out)
    assert (out != values).mean() > 0.1
    return out


def correct(source, output, **options):
    return correct_slices(source, output, CENTRE, backend="cpu", **options)


def run(*arguments):
    return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)


@pytest.mark.parametrize(
    ("ending", "dtype", "compressed"),
    [
        (".nrrd", "u2", False),
        (".nrrd", "f4", True),
        (".nhdr", "i2", False),
        (".nhdr", "u1", True),
        (".mha", "f4", False),
        (".mha", "i2", True),
        (".mhd", "u1", False),
        (".mhd", "u2", True),
        (".nii", "i2", False),
        (".nii.gz", "f4", True),
        (".hdr", "u2", False),
    ],
)
def test_what_itk_writes_comes_back_with_its_geometry(tmp_path, ending, dtype, compressed):
    values = levels(dtype)
    source = formats.write_with_itk(tmp_path / f"in.v1{ending}", values, compressed)
    volume = open_volume(source)
    np.testing.assert_array_equal(
        volume.images.values(range(3, 7), dtype=volume.dtype), values[3:7], strict=True
    )
    assert is_volume(source) and volume.spacing == pytest.approx(SPACING)
    geometry = formats.read_with_itk(source)[1]
    for overwrite in (False, True):
        output = correct(source, tmp_path / f"my out{ending}", overwrite=overwrite).output
    sizes = [sum(f.stat().st_size for f in v.files) for v in (volume, open_volume(output))]
    assert sizes[1] == pytest.approx(sizes[0], rel=0.3)
    for file in volume.files:
        file.unlink()
    found, kept = formats.read_with_itk(output)
    np.testing.assert_array_equal(found, expected(values), strict=True)
    assert (voxels(output) == found).all()  # this tests a stream's checksum
    assert kept == geometry


@pytest.mark.parametrize("encoding", ["raw", "gzip", "bzip2", "ascii"])
def test_nrrd_keeps_its_encoding_byte_order_and_fields(tmp_path, encoding):
    nrrd, values = pytest.importorskip("nrrd"), levels(">i2")
    fields = {"encoding": encoding, "spacings": [10, 20, 30], "units": ["um"] * 3, "who": "me"}
    nrrd.write(str(tmp_path / "in.nrrd"), values, fields, index_order="C")
    assert open_volume(tmp_path / "in.nrrd").spacing == pytest.approx(SPACING)
    correct(tmp_path / "in.nrrd", tmp_path / "out.nrrd")
    found, kept = nrrd.read(str(tmp_path / "out.nrrd"), index_order="C")
    assert (found == expected(values)).all() and (kept["encoding"], kept["who"]) == (encoding, "me")


def test_nifti_keeps_its_scale_and_extensions(tmp_path):
    nibabel, values = pytest.importorskip("nibabel"), levels("i2")
    image = nibabel.Nifti2Image(values.T[..., None], np.eye(4))
    image.header.set_slope_inter(0.5, -7)
    image.header.extensions.append(nibabel.nifti1.Nifti1Extension("comment", b"pear"))
    nibabel.save(image, tmp_path / "in.nii.gz")
    assert (voxels(tmp_path / "in.nii.gz") == values).all()
    written = nibabel.load(correct(tmp_path / "in.nii.gz", tmp_path / "out.nii.gz").output)
    old, new = (gzip.decompress((tmp_path / f"{n}.nii.gz").read_bytes()) for n in ("in", "out"))
    assert new[: -values.nbytes] == old[: -values.nbytes]
    assert (0.5 * expected(values) - 7 == written.get_fdata()[..., 0].T).all()
    assert written.header.extensions[0].content == b"pear"


def test_any_part_of_a_compressed_stream_is_read_in_any_order(tmp_path, monkeypatch):
    monkeypatch.setattr(block, "PIECE_BYTES", 700)
    monkeypatch.setattr(block, "MIN_MARK_BYTES", 5000)
    rng, values = np.random.default_rng(0), levels("u2")
    values[4:7] = 0
    content = b"skipped" + values.tobytes()
    members = gzip.compress(content[:50001]) + gzip.compress(content[50001:])
    (tmp_path / "a").write_bytes(b"head" + members)
    stream = block.Block(tmp_path / "a", 4, values.shape[::-1], "u2", "gzip", skip=7)
    for _ in range(30):
        z, y = (range(*sorted(rng.choice(n + 1, 2, replace=False))) for n in values.shape[:2])
        stream.read(z, y, found := np.empty((len(z), len(y), values.shape[2]), "f4"))
        assert (found == values[z][:, y]).all()
    (tmp_path / "a").write_bytes(b"head" + members[:-8] + bytes(9))
    with pytest.raises(InputError, match="incorrect data check"):
        stream.read(range(11, 12), range(1), np.empty((1, 1, values.shape[2])))


@pytest.mark.parametrize(
    ("suffix", "mode", "dtype"),
    [
        *((".bmp", mode, "u1") for mode in ("L", "RGB", "reversed palette", "short palette")),
        *((".png", mode, "u1") for mode in ("L", "RGB", "RGBA", "LA", "short palette")),
        (".png", "L", "u2"),
    ],
)
def test_pictures_keep_their_names_and_their_way_to_store_grey(tmp_path, suffix, mode, dtype):
    values = levels(dtype)
    source = formats.write_pictures(tmp_path / "in", values, suffix, mode, dpi=(1000, 1000))
    output = correct(source, tmp_path / "out").output
    np.testing.assert_array_equal(formats.read_pictures(output, suffix), expected(values))
    name = f"bone_rec95{suffix}"
    with Image.open(source / name) as old, Image.open(output / name) as new:
        assert new.info["dpi"] == old.info["dpi"]
        assert new.mode == old.mode or mode == "short palette"


def test_a_folder_of_nrecon(tmp_path):
    values, log = levels("u1"), "[Reconstruction]\r\nSection to Section Step=2\r\nPixel Size (um)=5"
    source = formats.write_pictures(tmp_path / "in", values, ".bmp")
    for file in source.iterdir():
        formats.add_to_bmp_header(file, b"SkyScan!" * 7)
    (source / "bone_rec.log").write_text(log)
    Image.new("RGB", (110, 100), "red").save(source / "bone_rec_spr.bmp")
    formats.write_pictures(source, values[:7], "_.bmp", name="bone_rec_prev_")
    assert open_volume(source).spacing == pytest.approx((1e-5, 5e-6, 5e-6))
    output = correct(source, tmp_path / "out").output
    np.testing.assert_array_equal(formats.read_pictures(output, ".bmp"), expected(values))
    for file in source.iterdir():
        same = 1134 if file.stem[-1].isdigit() else None
        assert (output / file.name).read_bytes()[:same] == file.read_bytes()[:same]


@pytest.mark.parametrize("mode", ["L", "RGB"])
def test_jpeg_is_written_as_png(tmp_path, mode):
    source = formats.write_pictures(tmp_path / "in", levels("u1"), ".JPG", mode, quality=98)
    values = voxels(source)
    assert abs(values - formats.read_pictures(source, ".JPG").astype(int)).max() <= 1
    done = correct(source, tmp_path / "out")
    assert "as PNG" in " ".join(done.notes) and not list(done.output.glob("*.JPG"))
    np.testing.assert_array_equal(formats.read_pictures(done.output, ".png"), expected(values))


def implicit(data):
    data.file_meta.TransferSyntaxUID = "1.2.840.10008.1.2"


def deflated(data):
    data.file_meta.TransferSyntaxUID = "1.2.840.10008.1.2.1.99"


def lossless_jpeg(data, syntax="1.2.840.10008.1.2.4.70"):
    from pydicom.encaps import encapsulate

    pixels = data.pixel_array.view("u2") % 4096
    packed = imagecodecs.jpeg8_encode(pixels, lossless=True, bitspersample=12)
    data.PixelData = encapsulate([imagecodecs.jpegls_encode(pixels) if "80" in syntax else packed])
    data.BitsStored, data.HighBit, data.file_meta.TransferSyntaxUID = 12, 11, syntax


def jpeg_ls(data):
    lossless_jpeg(data, "1.2.840.10008.1.2.4.80")


def run_lengths(data):
    data.compress("1.2.840.10008.1.2.5", encoding_plugin="pydicom")


@pytest.mark.parametrize(
    ("dtype", "change"),
    [
        ("i2", implicit),
        ("u2", run_lengths),
        ("u2", deflated),
        ("i2", lossless_jpeg),
        ("u2", jpeg_ls),
    ],
)
def test_dicom_is_ordered_by_position_and_becomes_a_derived_series(tmp_path, dtype, change):
    pydicom, values = pytest.importorskip("pydicom"), levels(dtype)
    source = formats.write_dicom(tmp_path / "in", values, change=change)
    shutil.copy(source / "IM0", source / "DICOMDIR")
    volume = open_volume(source)
    assert (voxels(source) == values).all() and volume.spacing == pytest.approx(SPACING)
    output = correct(source, tmp_path / "out").output
    found, (spacing, origin) = formats.read_with_itk(output)
    assert (found == 2.0 * expected(values) - 1000).all() and not (output / "DICOMDIR").exists()
    assert spacing == pytest.approx((0.01, 0.02, 0.03)) and origin == (5, 1, 2)
    old, new = ([*map(pydicom.dcmread, sorted(path.glob("IM*")))] for path in (source, output))
    assert len({data.SOPInstanceUID for data in old + new}) == 2 * len(values)
    assert len({data.SeriesInstanceUID for data in old + new}) == 2
    assert new[0].SourceImageSequence[0].ReferencedSOPInstanceUID == old[0].SOPInstanceUID
    assert new[0].ImageType == ["DERIVED", "SECONDARY", "AXIAL"]
    assert (new[0].StudyInstanceUID, new[0][0x00091001].value) == ("1.2", old[0][0x00091001].value)


def test_dicom_with_a_scale_for_each_slice(tmp_path):
    values, scales = levels("i2"), [(1, 0), (0.25, -50)]
    stored = values.copy()
    stored[1::2] = 4 * (values[1::2] + 50)
    output = correct(formats.write_dicom(tmp_path / "in", stored, scales), tmp_path / "out").output
    found = [formats.read_with_itk(file)[0][0] for file in open_volume(output).files]
    np.testing.assert_allclose(found, expected(values.astype("f4")), atol=0.501)


def test_dicom_with_all_slices_in_one_file(tmp_path):
    pydicom, values = pytest.importorskip("pydicom"), levels("i2")
    data = formats.dicom_of(values[::-1].copy(), PerFrameFunctionalGroupsSequence=[])
    for z in range(len(values)):
        data.PerFrameFunctionalGroupsSequence.append(group := pydicom.Dataset())
        group.PlanePositionSequence = [pydicom.Dataset()]
        group.PlanePositionSequence[0].ImagePositionPatient = [0, 0, -z]
    data.preamble = b"II*\0\x54\x18\x08\0".ljust(128, b"\0")  # it begins as a TIFF does
    data.save_as(tmp_path / "in.dcm", enforce_file_format=True)
    output = correct(tmp_path / "in.dcm", tmp_path / "out.dcm").output
    assert (pydicom.dcmread(output).pixel_array[::-1] == expected(values)).all()


@pytest.mark.parametrize(("opened", "newline"), [(".vgi", "\r"), (".pcr", "\r\n"), (".vol", "\n")])
def test_raw_voxels_get_headers_that_name_them(tmp_path, opened, newline):
    values = levels("u2")
    values.tofile(tmp_path / "in.vol")
    texts = {
        ".vgi": formats.VGI.format(skip=0, name="in.vol", kind="Unsigned Integer", bits=16),
        ".pcr": formats.PCR.format(name="before it was renamed.vol"),
    }
    for suffix, text in texts.items():
        (tmp_path / f"in{suffix}").write_text(text, "latin-1", newline=newline)
    assert open_volume(tmp_path / f"in{opened}").pixel_size == pytest.approx(1e-5)
    correct(tmp_path / f"in{opened}", tmp_path / f"out{opened}")
    assert (tmp_path / "out.vol").read_bytes() == expected(values).tobytes()
    for suffix, text in texts.items():
        written = (tmp_path / f"out{suffix}").read_text("latin-1").splitlines()
        (changed,) = set(written) - set(text.splitlines())
        assert changed in ("Name = out.vol", "VOL_File=out.vol")


def test_a_vgi_of_floats_behind_a_header(tmp_path):
    (tmp_path / "voxels.raw").write_bytes(b"12345" + levels("f4").tobytes())
    text = formats.VGI.format(skip=5, name="voxels.raw", kind="float", bits=32)
    (tmp_path / "in.vgi").write_text(text)
    assert open_volume(tmp_path / "in.vgi").spacing == pytest.approx(SPACING)
    correct(tmp_path / "in.vgi", tmp_path / "out.vgi")
    assert (tmp_path / "out.raw").read_bytes() == b"12345" + expected(levels("f4")).tobytes()


def test_the_real_side_files_of_ge_and_bruker(data_dir, tmp_path):
    header = shutil.copy(data_dir / "side_files/ge/ABC230530_410.pcr", tmp_path)
    with open(tmp_path / "ABC230530_410.vol", "wb") as file:
        file.truncate(1963 * 459 * 444 * 2)
    volume = open_volume(header)
    assert (volume.shape, volume.dtype) == ((1963, 459, 444), "u2")
    assert volume.spacing == pytest.approx([14.288e-6] * 3, rel=1e-4)
    folder = formats.write_pictures(tmp_path / "a", levels("u1"), ".bmp", name="DRP_P21_3_rec000")
    shutil.copy(data_dir / "side_files/bruker_1272_rec/DRP_P21_3_rec.log", folder)
    assert open_volume(folder).spacing == pytest.approx([19.798e-6] * 3, rel=1e-4)


def test_a_bare_file_needs_its_shape_and_type(tmp_path):
    values, files = levels(">u2"), (tmp_path / "in.raw", tmp_path / "out.raw")
    values.tofile(files[0])
    assert "--shape and --dtype" in run("slices", *files).output
    for shape in ("12,100,100", "13,100,110"):
        assert "264000 bytes" in run("slices", *files, "--shape", shape, "--dtype", "u2").output
    assert "Z,Y,X" in run("slices", *files, "--shape", "big", "--dtype", "u2").output
    flags = "--shape", "12x100x110", "--dtype", ">u2", "--centre", "49.5,54.5", "--backend", "cpu"
    assert run("slices", *files, *flags).exit_code == 0
    assert files[1].read_bytes() == expected(values).astype(">u2").tobytes()
    assert (voxels(files[1]) == expected(values)).all()


@pytest.mark.parametrize(
    "name",
    ["a.nrrd", "z.nrrd", "a.mha", "z.mha", "a.nii", "z.nii.gz", ".bmp", ".png", ".jpg", "IM"],
)
@pytest.mark.parametrize("kept", [0.02, 0.9])
def test_a_cut_file_is_named(tmp_path, name, kept):
    values, source = levels("u2"), tmp_path / "in"
    if name == "IM":
        file = formats.write_dicom(source, values) / "IM3"
    elif name[0] == ".":
        file = formats.write_pictures(source, levels("u1"), name) / f"bone_rec97{name}"
    else:
        file = source = formats.write_with_itk(tmp_path / name, values, name[0] == "z")
    file.write_bytes(file.read_bytes()[: int(kept * file.stat().st_size)])
    with pytest.raises(InputError, match=file.name):
        correct(source, output := source.with_name(f"out{source.name}"))
    assert not output.exists()


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("SeriesInstanceUID", "1.2.4", "series is mixed"),
        ("ImageOrientationPatient", [1, 0, 0, 0, 1, 0], "series is mixed"),
        ("ImagePositionPatient", [5, 1, 2], "same position"),
        ("PhotometricInterpretation", "PALETTE COLOR", "colour"),
    ],
)
def test_a_stranger_in_a_dicom_series_is_refused(tmp_path, key, value, message):
    def change(data):
        data.update({key: value} if data.InstanceNumber == 3 else {})

    with pytest.raises(InputError, match=message):
        open_volume(formats.write_dicom(tmp_path, levels("u2"), change=change))


def test_colours_and_mixed_pictures_are_refused(tmp_path):
    values = levels("u1")
    colours = np.stack([values, values, values // 2], axis=-1)
    sources = [formats.write_with_itk(tmp_path / f"a.{n}", colours) for n in ("nrrd", "mha")]
    sources.append(tmp_path / "deep.png")
    sources[-1].write_bytes(imagecodecs.png_encode(colours[0].astype("u2")))
    for source in [*sources, formats.write_pictures(tmp_path / "rgb", colours, ".png", "RGB")]:
        with pytest.raises(InputError, match="colour"):
            open_volume(source)
    folder = formats.write_pictures(tmp_path / "two", values, ".png")
    formats.write_pictures(folder, values, ".png", name="tooth_rec")
    with pytest.raises(InputError, match="several series"):
        open_volume(folder)
    formats.write_pictures(folder, values[:1, :50], ".png")
    with pytest.raises(InputError, match=r"shape \(50, 110\)"):
        open_volume(folder / "bone*.png")
    assert open_volume(folder / "tooth*.png").shape == values.shape


def test_a_copy_is_named_like_its_format(tmp_path):
    source = formats.write_with_itk(tmp_path / "in.nii.gz", levels("u1"))
    with pytest.raises(OptionError, match=r"must end in \.nii\.gz"):
        correct(source, tmp_path / "out.nii")
    with pytest.raises(InputError, match=r"Did you mean .*in\.nii\.gz"):
        open_volume(tmp_path)


def test_one_ct_slice_in_dicom_needs_no_flag(tmp_path):
    noise = np.random.default_rng(0).integers(0, 100, (40, 50), "i2")
    formats.dicom_of(noise).save_as(tmp_path / "slice.dcm", enforce_file_format=True)
    assert run("slices", tmp_path / "slice.dcm", tmp_path / "out.dcm").exit_code == 0


@pytest.mark.parametrize("name", ["a.mhd", "a.nii.gz"])
def test_an_interrupted_volume_has_no_files_until_it_is_resumed(tmp_path, slab_height, name):
    def interrupt(stage, done, total):
        if done:
            raise KeyboardInterrupt

    source, output = formats.write_with_itk(tmp_path / name, levels("u2")), tmp_path / "out" / name
    output.parent.mkdir()
    slab_height(5)
    with pytest.raises(KeyboardInterrupt):
        correct(source, output, progress=interrupt)
    assert [path.name for path in output.parent.iterdir()] == [f"{name}.partial"]
    assert "resuming" in " ".join(correct(source, output, resume=True).notes)
    assert (formats.read_with_itk(output)[0] == expected(levels("u2"))).all()


def test_the_reconstruction_of_a_zeiss_scanner(tmp_path):
    olefile, values = pytest.importorskip("olefile"), levels("u2")
    sizes = dict(zip(["NoOfImages", "ImageHeight", "ImageWidth"], values.shape, strict=True))
    facts = sizes | {"DataType": 5, "AcquisitionMode": 2}
    streams = {f"ImageInfo/{key}": np.int32(value).tobytes() for key, value in facts.items()}
    names = [f"ImageData1/Image{z + 1}" for z in range(len(values))]
    streams |= dict(zip(names, map(np.ndarray.tobytes, values), strict=True))
    write_compound_file(tmp_path / "in.txm", streams)
    with olefile.OleFileIO(correct(tmp_path / "in.txm", tmp_path / "out.txm").output) as file:
        assert b"".join(file.openstream(n).read() for n in names) == expected(values).tobytes()
