"""What a file says beyond its frames is read as its format defines it, and is carried over."""

from dataclasses import replace

import h5py
import numpy as np
import pytest
import tifffile

from nabu_rings import InputError, OptionError, correct_file, open_scan
from nabu_rings.io.hdf5.images import walk

from . import scans
from .test_reading_hdf5 import assert_holds

QUICK = {"method": "mean-subtraction", "backend": "cpu"}
INSTRUMENT = "measurement__instrument__"


@pytest.mark.parametrize(
    ("items", "expected"),
    [
        ({"detector__actual_pixel_size_x": 1.2e-6}, {"pixel_size": 1.2e-6}),
        ({"detector__actual_pixel_size_x": 1.2}, {"pixel_size": 1.2e-6}),
        ({"monochromator__energy": 4.807e-15}, {"energy": 30}),
        ({"monochromator__energy": [30.0]}, {"energy": 30}),
        ({"sample__detector_distance": 0.1}, {"distance": 0.1}),
        ({"sample__detector_distance": 100}, {"distance": 0.1}),
        ({"detector__pixel_size": 3.45, "objective__magnification": 10}, {"pixel_size": 0.345e-6}),
        ({"detector__pixel_size": "3.45", "lens__magnification": "x10"}, {"pixel_size": 0.345e-6}),
        (
            {"detector__pixel_size_x": 3.45e-6, "detector__binning_x": [2]}
            | {"detection_system__objective__magnification": [b"10x"]},
            {"pixel_size": 0.69e-6},
        ),
    ],
)
def test_data_exchange_values_with_no_unit(scan_file, items, expected):
    scan = open_scan(scans.write_hdf5(scan_file, **{INSTRUMENT + k: v for k, v in items.items()}))
    assert {name: getattr(scan, name) for name in expected} == pytest.approx(expected, 1e-3, 0)


@pytest.mark.parametrize(("unit", "size"), [("mrad", 0.18 / np.pi), ("Turns", 360)])
def test_a_unit_of_angle_is_converted(tmp_path, raw, unit, size):
    path = scans.write_dxchange(tmp_path / "scan.h5", replace(raw, angles=raw.angles / size))
    with h5py.File(path, "a") as file:
        file["exchange/theta"].attrs["units"] = unit
    np.savetxt(tmp_path / "list.txt", raw.angles / size, header=f"angle ({unit})")
    for scan in (open_scan(path), open_scan(path, angles=tmp_path / "list.txt")):
        np.testing.assert_allclose(scan.angles, raw.angles)
    with h5py.File(path, "a") as file:
        file["exchange/theta"].attrs["units"] = "steps"
    with pytest.raises(InputError, match=r"unknown unit 'steps'.*--angles"):
        open_scan(path)
    np.testing.assert_allclose(open_scan(path, angles="0:180").angles, raw.angles)


@pytest.mark.parametrize("stated", [{"Units": "mrad"}, {"long_name": "theta (mrad)"}])
def test_the_unit_of_the_angles_in_another_attribute(tmp_path, raw, stated):
    path = scans.write_hdf5(tmp_path / "s.h5", exchange__data=raw.projections.swapaxes(0, 1))
    with h5py.File(path, "a") as file:
        file.create_dataset("exchange/theta", data=1e3 * np.radians(raw.angles)).attrs.update(
            stated
        )
    np.testing.assert_allclose(open_scan(path).angles, raw.angles)


@pytest.mark.parametrize("axes", ["y rotation_angle x", "x y .", "horizontal frame vertical"])
def test_an_nxtomo_output_does_not_keep_axes_that_it_reordered(tmp_path, raw, axes):
    places = {"y": 1, "vertical": 1, "x": 2, "horizontal": 2}
    stored = raw.projections.transpose([places.get(name, 0) for name in axes.split()])
    path = scans.write_hdf5(
        tmp_path / "s.nx", e__data__data=stored, e__data__rotation_angle=raw.angles
    )
    with h5py.File(path, "a") as file:
        file["e/data"].attrs.update(NX_class="NXdata", signal="data", axes=axes.split())
    np.testing.assert_array_equal(open_scan(path).read(), raw.projections)
    output = correct_file(path, tmp_path / "out.nx", **QUICK).output
    np.testing.assert_array_equal(open_scan(output).read(), scans.read(output))


@pytest.mark.parametrize(
    "motor",
    ["sample/transformations/omega", "instrument/srot/value", "sample/rotation_angle/value"],
)
@pytest.mark.parametrize("has_keys", [True, False])
def test_the_rotation_is_found_anywhere_in_the_entry(tmp_path, raw, motor, has_keys):
    items = {"instrument/detector/data": raw.projections, motor: raw.angles}
    items["instrument/monochromator/theta"] = 5 + raw.angles / 1000
    items |= {"instrument/detector/image_key": np.zeros(48)} if has_keys else {}
    path = scans.write_hdf5(tmp_path / "s.nx", **{f"e/{name}": v for name, v in items.items()})
    output = correct_file(path, tmp_path / "out.nx", **QUICK).output
    for scan in map(open_scan, (path, output)):
        np.testing.assert_allclose(scan.angles, raw.angles)


@pytest.mark.parametrize("axes", ["theta:x:y", "x:y:theta", "x:theta:y", "y:x:theta"])
@pytest.mark.parametrize("storage", [{}, {"compression": "gzip", "chunks": (2, 3, 3)}])
def test_any_order_of_axes(tmp_path, raw, axes, storage):
    order = [["theta", "y", "x"].index(name) for name in axes.split(":")]
    with h5py.File(path := tmp_path / "scan.h5", "w") as file:
        for name, frames in [("", raw.projections), ("_white", raw.flats), ("_dark", raw.darks)]:
            dataset = file.create_dataset(
                f"exchange/data{name}", data=frames.transpose(order), **storage
            )
            dataset.attrs["axes"] = axes.replace("theta", f"theta{name}")
        file["exchange/theta"] = raw.angles
    assert_holds(open_scan(path), raw)
    scans.assert_close(scans.correct(path, tmp_path / "out.h5", max_memory=1), raw.expected())
    assert open_scan(tmp_path / "out.h5").shape == raw.projections.shape


@pytest.mark.parametrize(
    "lacks", ["image_key", "definition", "sample", "instrument", "all but data"]
)
def test_nexus_that_lacks_a_field_of_its_definition(tmp_path, raw, lacks):
    path = scans.write_nxtomo(tmp_path / "scan.nx", raw.projections, np.zeros(48), raw.angles, "e")
    with h5py.File(path, "a") as file:
        entry = file["e"]
        entry["data/data"] = entry["instrument/detector/data"]
        entry["data/rotation_angle"] = entry["sample/rotation_angle"]
        entry["data"].attrs.update(
            NX_class="NXdata", signal="data", axes=["rotation_angle", ".", "."]
        )
        gone = {"image_key": ["instrument/detector/image_key"]}
        gone["all but data"] = ["definition", "sample", "instrument"]
        for name in gone.get(lacks, [lacks]):
            del entry[name]
    output = correct_file(path, tmp_path / "out.nx", **QUICK).output
    for scan in map(open_scan, (path, output)):
        assert scan.shape == raw.projections.shape
        np.testing.assert_allclose(scan.angles, raw.angles)


@pytest.mark.parametrize(
    ("options", "size"),
    [
        ({"resolution": (1e4 / 2.5,) * 2, "resolutionunit": "CENTIMETER"}, 2.5e-6),
        ({"resolution": (0.4, 0.4), "imagej": True, "metadata": {"unit": "\\u00B5m"}}, 2.5e-6),
        ({"ome": True, "metadata": {"PhysicalSizeX": 250, "PhysicalSizeXUnit": "nm"}}, 0.25e-6),
        ({"resolution": (72, 72), "resolutionunit": "INCH"}, None),
        ({}, None),
    ],
)
def test_the_pixel_size_of_a_tiff_is_kept(tmp_path, raw, options, size):
    tifffile.imwrite(tmp_path / "scan.tif", raw.projections[:, 0], **options)
    correct_file(tmp_path / "scan.tif", tmp_path / "out.tif", **QUICK)
    (tmp_path / "out.tif.nabu_rings.h5").unlink()
    assert open_scan(tmp_path / "out.tif").pixel_size == pytest.approx(size)


@pytest.mark.parametrize(
    ("shape", "options", "cause"),
    [
        ((6, 2, 5, 8), {"imagej": True, "metadata": {"axes": "ZCYX"}}, "slices: 6, channels: 2"),
        ((2, 6, 5, 8), {}, "several stacks"),
        ((6, 5, 8), {"imagej": True, "metadata": {"cf": 2, "c0": 1}}, "not a straight line"),
    ],
)
def test_tiffs_whose_description_changes_their_meaning(tmp_path, shape, options, cause):
    tifffile.imwrite(tmp_path / "scan.tif", np.ones(shape, "u2"), **options)
    with pytest.raises(InputError, match=cause):
        open_scan(tmp_path / "scan.tif")


@pytest.mark.parametrize("name", ["out.h5", "out.nx", "out.tif"])
def test_angles_and_pixel_size_as_typed_replace_the_files_own(scan_file, tmp_path, name):
    scans.write_hdf5(scan_file, **{f"{INSTRUMENT}detection_system__objective__resolution": [9.0]})
    output = correct_file(
        scan_file, tmp_path / name, angles="-90:270", pixel_size="1.2 µm", **QUICK
    ).output
    if name != "out.tif":
        with h5py.File(output, "a") as file:
            del file["nabu_rings"]
    scan = open_scan(output)
    np.testing.assert_allclose(scan.angles, -90 + 7.5 * np.arange(48))
    assert scan.pixel_size == pytest.approx(1.2e-6)


def test_other_ranges_and_sizes(scan_file):
    assert open_scan(scan_file, angles="0:180:inclusive").angles[-1] == 180
    assert open_scan(scan_file, pixel_size=6.5e-7).pixel_size == 6.5e-7
    for size in ["1.2", "1,2um", "1.2.3um", "0um", "2 furlongs", 1.2, True]:
        with pytest.raises(OptionError, match=r"such as 1\.2um"):
            open_scan(scan_file, pixel_size=size)


@pytest.fixture
def rich_nxtomo(tmp_path, raw):
    frames, keys, angles = scans.in_sequence(raw)
    side = scans.write_hdf5(tmp_path / "side.h5", frames=frames, log__kelvin=np.arange(56.0))
    path = scans.write_nxtomo(
        tmp_path / "scan.nx", h5py.ExternalLink(side.name, "/frames"), keys, np.radians(angles)
    )
    scans.write_nxtomo(path, frames, keys, angles, entry="entry0001")
    with h5py.File(path, "a") as file:
        entry, detector = file["entry0000"], file["entry0000/instrument/detector"]
        entry["sample/rotation_angle"].attrs["units"] = "rad"
        entry["title"], entry["note"], entry["nothing"] = (
            "tooth é",
            np.bytes_("fixed"),
            h5py.Empty("f"),
        )
        entry["table"] = np.array([(1, 2.5)], [("a", "i2"), ("b", ">f4")])
        entry["log"] = h5py.ExternalLink(side.name, "/log")
        entry["plot/theta"], entry["plot/loop"] = entry["sample/rotation_angle"], entry
        entry["plot/frames"] = h5py.SoftLink(f"{detector.name}/data")
        entry["plot/lost"] = h5py.ExternalLink("lost.h5", "/x")
        entry.create_dataset("sample/z_translation", data=np.full(56, 3.0)).attrs["units"] = "mm"
        detector["pixel_mask"], detector["row_gain"] = np.arange(320).reshape(5, 64), np.arange(5)
        detector["beam_center_y"], detector["gain"] = 2.5, np.arange(320).reshape(1, 5, 64)
        detector["row_gain"].make_scale("row")
        detector["pixel_mask"].dims[0].attach_scale(detector["row_gain"])
        entry.attrs["mask"], file.attrs["creator"] = (
            detector["pixel_mask"].ref,
            np.bytes_("beamline"),
        )
    return path


def test_everything_but_the_frames_is_carried_over_and_cut_to_match(rich_nxtomo, tmp_path, raw):
    done = correct_file(rich_nxtomo, tmp_path / "out.nx", dataset="entry0000", rows="3:5", **QUICK)
    (tmp_path / "side.h5").unlink()
    with h5py.File(done.output) as file:
        entry, detector = file["entry0000"], file["entry0000/instrument/detector"]
        assert set(file) == {"entry0000", "nabu_rings"} and file.attrs["creator"] == b"beamline"
        assert (entry["title"].asstr()[()], entry["note"].dtype) == ("tooth é", "S5")
        assert entry["table"][0].tolist() == (1, 2.5) and entry["nothing"].shape is None
        assert entry["log/kelvin"][2:].tolist() == list(range(8, 56))
        assert entry["plot/frames"] == detector["data"] and entry["plot/loop"] == entry
        np.testing.assert_allclose(entry["plot/theta"][2:], raw.angles)
        assert entry["plot/theta"].attrs["units"] == "degree"
        assert detector["pixel_mask"][:, 0].tolist() == [192, 256]
        assert detector["gain"][:, :, 0].tolist() == [[192, 256]]
        assert detector["pixel_mask"].dims[0][0][()].tolist() == [3, 4]
        assert file[entry.attrs["mask"]] == detector["pixel_mask"]
        assert detector["beam_center_y"][()] == -0.5
        np.testing.assert_allclose(entry["sample/z_translation"], [3 - 1.5 * 6.5e-3] * 50)
        assert all(node is not None for _, node in walk(file))


@pytest.mark.parametrize("like_input", [False, True])
def test_lists_of_text_and_names_that_are_not_utf_8_are_carried_over(tmp_path, raw, like_input):
    path = scans.write_nxtomo(tmp_path / "scan.nx", *scans.in_sequence(raw), "e")
    with h5py.File(path, "a") as file:
        file["e/times"] = np.array([f"12:00:{i:02}" for i in range(56)], object)
        file.create_dataset("e/events", (56,), h5py.vlen_dtype("i"))[55] = [1, 2]
        file[b"\xb5CT"] = file["e"][b"caf\xe9"] = 3
    done = correct_file(path, tmp_path / "out.nx", like_input=like_input, **QUICK)
    with h5py.File(done.output) as file:
        assert len(file["e/times"]) == len(file["e/instrument/detector/data"])
        assert file["e/times"][-1] == b"12:00:55" and file["e/events"][-1].tolist() == [1, 2]
        assert file[b"\xb5CT"][()] == file["e"][b"caf\xe9"][()] == 3


def test_tomoscan_puts_the_rows_where_they_were(tmp_path, raw):
    module = pytest.importorskip("tomoscan.esrf.scan.nxtomoscan")
    from ..pipelines.nabu_runs import write_scan

    with h5py.File(source := write_scan(tmp_path, raw), "a") as file:
        for axis in "xyz":
            file.create_dataset(f"entry0000/sample/{axis}_translation", data=np.ones(56))
    paths = [source]
    for rows in ("0:2", "2:5"):
        paths.append(correct_file(source, tmp_path / f"{rows[0]}.nx", rows=rows, **QUICK).output)
    whole, top, bottom = (
        module.NXtomoScan(str(p), "entry0000").get_bounding_box("z") for p in paths
    )
    assert (top.max, top.min, bottom.min) == pytest.approx((whole.max, bottom.max, whole.min), 1e-7)


@pytest.mark.parametrize("name", ["tooth.h5", "k11_diad/k11-18014.nxs"])
def test_real_scans_keep_every_dataset(data_dir, tmp_path, name):
    source = data_dir / name
    output = correct_file(source, tmp_path / source.name, **QUICK).output
    with h5py.File(source) as old, h5py.File(output) as new:
        datasets = {path: node for path, node in walk(old) if isinstance(node, h5py.Dataset)}
        assert [path for path in datasets if path not in new] == []
        for path, node in datasets.items():
            if node.size == 1:
                np.testing.assert_equal(new[path][()], node[()])
            elif len(node) == 3201:
                assert len(new[path]) == 3003


@pytest.mark.parametrize(("span", "view"), [(180, b"Full"), (360, None)])
def test_an_nxtomo_states_only_what_is_known(scan_file, tmp_path, span, view):
    output = correct_file(scan_file, tmp_path / "out.nx", angles=f"0:{span}", **QUICK).output
    with h5py.File(output) as file:
        assert not [path for path, _ in walk(file) if "pixel_size" in path]
        stated = file.get("entry0000/instrument/detector/field_of_view")
        assert (stated and stated[()]) == view
        assert file["entry0000/sample/name"].asstr()[()] == scan_file.stem
    with pytest.raises(InputError, match="--angles"):
        correct_file(scan_file, tmp_path / "none.nx", angles="none", **QUICK)
