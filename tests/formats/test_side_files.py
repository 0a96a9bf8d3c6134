"""What instruments write beside their frames. The real files come with their right readings."""

import shutil

import h5py
import numpy as np
import pytest
import tifffile
from astropy.io import fits

from nabu_rings import InputError, open_scan
from nabu_rings.io.folders.parts import connected_parts
from nabu_rings.io.search import Search

from ..files import scans
from . import instruments

LEGO, PART = "Lego_alignment test_1", "Plastic Part 6-5-2024"
# The frames' names, their first number and count; the other images; the first and last angle;
# the pixel in um, the source and the detector in mm; air.
REAL = {
    "ge": (
        ("ABC230530_410{:05}", 1, 901),
        ["ABC230530_410_bright_100kV_110uA_1000ms_1Det", "ABC230530_410_Dark_1000"],
        (0, 360, 14.288, 57.66, 807.14, 4037),
    ),
    "nikon": ((LEGO + "_{:04}", 1, 1571), [], (40.24, 401.27, 20, 33.98, 679.51, 58500)),
    "nikon_2016": (
        ("ABC20160626_R20_00_025Cu_{:04}", 1, 3142),
        [],
        (3.365, 363.25, 13.615, 76.75, 1127.46, 60000),
    ),
    "bruker_1173": (
        ("MML0514A_gg_lumbar1_al_26.8um_2k_{:04}", 0, 1200),
        ["MML0514A_gg_lumbar1_al_26.8um_2k_arc"],
        (0, 239.8, 26.845, 197.74, 364, None),
    ),
    "tescan": (("scan_{:06}", 0, 1440), ["io000000", "di000000"], (0, 359.75, 75, 150, 600, None)),
    "north_star": (
        (f"Radiographs-{PART}/{PART}-radio{{:05}}", 0, 1200),
        [*(f"Geometry/geom{i:03}" for i in range(60)), "Corrections/gain0", "Corrections/offset"],
        (0, 359.7, 147.9, 382.14, 774.89, None),
    ),
}


def write(folder, names):
    """Write the same small frame under each name."""
    (first := folder / f"{names[0]}.tif").parent.mkdir(parents=True, exist_ok=True)
    tifffile.imwrite(first, np.full((2, 8), 900, "u2"))
    for name in names[1:]:
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / f"{name}.tif").hardlink_to(first)
    return folder


def numbered(name, first, count):
    return [name.format(i) for i in range(first, first + count)]


@pytest.mark.parametrize("kind", REAL)
def test_real_side_files(data_dir, tmp_path, kind):
    frames, others, (*expected, air) = REAL[kind]
    folder = shutil.copytree(data_dir / "side_files" / kind, tmp_path / kind)
    folder.chmod(0o755)
    scan = open_scan(write(folder, numbered(*frames) + others))
    lengths = 1e6 * scan.pixel_size, *(1e3 * (scan.source_distance + d) for d in (0, scan.distance))
    np.testing.assert_allclose([*scan.angles[[0, -1]], *lengths], expected, rtol=4e-4)
    assert (scan.shape[0], scan.air_level, scan.warnings) == (frames[2], air, [])
    used = [file.stem for series in scan.flats + scan.darks for file in series.frames.images.files]
    assert used == (others if kind == "tescan" else [])
    assert [found.path for found in Search([str(folder)]).run().scans] == [folder]
    assert open_scan(scan.projections.images.files[0].parent).pixel_size == scan.pixel_size
    if kind in ("ge", "tescan"):  # each has a second file that says the same
        next(folder.glob("*.pcp" if kind == "ge" else "Acq*")).unlink()
        again = open_scan(folder / f"{frames[0].partition('{')[0]}[0-9]*.tif")
        np.testing.assert_allclose(again.angles, scan.angles)
        assert again.pixel_size == pytest.approx(scan.pixel_size, 1e-4)


def test_real_connected_scans(data_dir, tmp_path):
    folder = shutil.copytree(data_dir / "side_files/bruker_1272", tmp_path / "in")
    folder.chmod(0o755)
    write(folder, [name for k in "01" for name in numbered(f"DRP_P21_3~0{k}{{:08}}", 0, 471)])
    for path in (folder, folder / "DRP_P21_3.log"):
        with pytest.raises(InputError, match=r"~00\.log, DRP_P21_3~01\.log.*--like-input"):
            open_scan(path)
        assert [part.name for part in connected_parts(path)] == [
            f"DRP_P21_3~0{k}.log" for k in "01"
        ]
    for part in connected_parts(folder):
        scan = open_scan(part)
        assert all(file.name.startswith(part.stem) for file in scan.projections.images.files)
        assert (scan.shape[0], scan.angles[-1], scan.air_level) == pytest.approx((471, 188, 57000))
        assert connected_parts(part) == [] and open_scan(scan.path).shape == scan.shape


@pytest.mark.parametrize("length", ["Filename Index Length=8\n", ""])
def test_a_prefix_that_starts_another(tmp_path, length):
    for prefix in ("1", "10", "11"):
        write(tmp_path, numbered(prefix + "{:08}", 0, 15))
        text = f"[Acquisition]\nFilename Prefix={prefix}\n{length}Rotation Step (deg)=2\n"
        (tmp_path / f"{prefix}.log").write_text(text)
    for prefix in ("1", "10", "11"):
        scan = open_scan(tmp_path / f"{prefix}.log")
        np.testing.assert_array_equal(scan.angles, 2 * np.arange(15))
        assert open_scan(scan.path).files == scan.files


NIKON = "[XTekCT]\nName=gear\nProjections=12\nInitialAngle=10\nAngularStep=30\nWhiteLevel=60000\n"
SETTINGS = {
    "gear.xtekct": NIKON,
    "other.xtekct": NIKON.replace("=", '="').replace("\n", '"\n').replace(']"', "]"),
    "gear_.log": "[Acquisition]\nNumber Of Files=12\nRotation Step (deg)=30\n",
    "gear_.pca": "[Geometry]\nFDD=800\n[CT]\nNumberImages=12\nRotationSector=360\n",
    "scan settings.txt": "SDD : 600\n# projections: 12\nStart angle : 0\nLast angle : 360\n",
    "a.nsipro": "<Object Radiograph>\n<file>gear_*.tif\n<number>12\n<angleStep>30\n"
    "</Object Radiograph>\n",
}


@pytest.mark.parametrize("name", SETTINGS)
@pytest.mark.parametrize("frames", ["gear_{:04}", "renamed-{}"])
def test_settings_are_used_or_refused_and_never_ignored(tmp_path, name, frames):
    write(tmp_path, numbered(frames, int(name.endswith(("ct", "pca"))), 12))
    (tmp_path / name).write_text(SETTINGS[name])
    for path in (tmp_path, tmp_path / name):
        np.testing.assert_allclose(np.diff(open_scan(path).angles), [30] * 11)
    if frames == "renamed-{}":
        (tmp_path / "renamed-3.tif").unlink()
        with pytest.raises(InputError, match=rf"{name} is for 12 files"):
            open_scan(tmp_path)
        assert open_scan(tmp_path / "renamed-*.tif").angles is None
    (tmp_path / name).write_text(SETTINGS[name], "utf-16")
    with pytest.raises(InputError, match=rf"{name} is not UTF-8"):
        open_scan(tmp_path)


def test_an_aborted_scan_keeps_its_angles(tmp_path):
    write(tmp_path, numbered("gear_{:04}", 2, 9))
    (tmp_path / "gear.xtekct").write_text(NIKON)
    scan = open_scan(tmp_path)
    assert not scan.is_complete and "9 of the 12" in scan.warnings[0]
    np.testing.assert_allclose(scan.angles, 10 + 30 * np.arange(1, 10))
    np.testing.assert_allclose(open_scan(tmp_path, angles="10:370").angles, scan.angles)


def test_angles_in_the_names_of_ornl(tmp_path):
    angles = np.round(np.arange(12) * 111.246 % 180, 3)
    stems = [f"{a:07.3f}_{i + 1:04}".replace(".", "_") for i, a in enumerate(angles)]
    write(tmp_path, [f"201910{29 + i // 7}_pear_0070_{stem}" for i, stem in enumerate(stems)])
    np.testing.assert_allclose(open_scan(tmp_path).angles, angles)


def test_the_log_of_imat(tmp_path):
    write(tmp_path, numbered("Tomo/IMAT_{:03}", 0, 12))
    text = " TIME STAMP  IMAGE TYPE   IMAGE COUNTER   COUNTS BM3 before image\n\n"
    for i in range(12):
        text += f"Sun Feb 10 00:01:04 2019   Projection:  {i}  angle: {3.9872 * i:.4f}   Monitor 3"
        text += " before:  150000   Monitor 3 after:  292000\n"
    (log := tmp_path / "TomoIMAT_pear_log.txt").write_text(text)
    for given in (log, None):
        np.testing.assert_allclose(open_scan(tmp_path, angles=given).angles, 3.9872 * np.r_[:12])


def test_the_cards_of_psi(tmp_path):
    for i in range(12):
        unit = fits.PrimaryHDU(np.ones((2, 8), "u2"), fits.Header({f"K{k}": 0 for k in range(3)}))
        unit.writeto(path := tmp_path / f"tomo_{i:05}.fits")
        content = path.read_bytes()
        for k, value in enumerate(
            [f"ry = b'{8 * i:.3f} deg'", "rz = b'1.0 deg'", f"tx = b'{9 * i} mm'"]
        ):
            card = f"HIERARCH sample_position_2/sp2_{value}".ljust(80).encode()
            at = content.index(f"K{k}  ".encode())
            content = content[:at] + card + content[at + 80 :]
        path.write_bytes(content)
    np.testing.assert_allclose(open_scan(tmp_path).angles, 8 * np.arange(12))


@pytest.mark.parametrize("zero", [0, 32768])
def test_blank_pixels_of_fits_are_nan(tmp_path, zero):
    stored = np.arange(100, 100 + 24 * 8, dtype="i2").reshape(12, 2, 8)
    stored[3, 1, 4] = -32768
    unit = fits.PrimaryHDU(stored)
    unit.header.update(BLANK=-32768, BZERO=zero)
    unit.writeto(tmp_path / "a.fits")
    expected = np.where(stored == -32768, np.nan, stored.astype(float) + zero)
    np.testing.assert_array_equal(open_scan(tmp_path / "a.fits").read(), expected)


def test_the_energy_of_zeiss(tmp_path):
    energy = np.full(12, 9200, "f4")
    path = instruments.write_zeiss(
        tmp_path / "z.txrm", scans.raw_scan(12), ImageInfo__Energy=energy
    )
    assert open_scan(path).energy == pytest.approx(9.2)


def test_als_names_that_end_in_an_underscore(tmp_path):
    with h5py.File(
        path := instruments.write_als(tmp_path / "a.h5", scans.raw_scan(12)), "a"
    ) as file:
        for name in list(group := file["20150101_pear"]):
            group.move(name, name.replace("pear", "pear_"))
        before = open_scan(path).shape
        file.move("20150101_pear", "20150101_pear_")
    scan = open_scan(path)
    assert (before, scan.shape, len(scan.flats), len(scan.darks)) == (*[(12, 5, 64)] * 2, 2, 1)


@pytest.mark.parametrize("order", ["angle vertical horizontal", "vertical angle horizontal"])
@pytest.mark.parametrize("unit", ["degree", "radian"])
def test_cil(tmp_path, order, unit):
    raw, names = scans.raw_scan(12, 12, 16), order.split()
    size = np.pi / 180 if unit == "radian" else 1
    with h5py.File(tmp_path / "a.nxs", "w") as file:
        entry = file.create_group("entry1/tomo_entry")
        entry["data/data"] = raw.projections.swapaxes(0, names.index("angle"))
        entry["data/data"].attrs.update({f"dim{i}": name for i, name in enumerate(names)})
        entry["config/angles"] = raw.angles * size
        entry["config/angles"].attrs.update(angle_unit=unit, initial_angle=90 * size)
    scan = open_scan(tmp_path / "a.nxs")
    np.testing.assert_array_equal(scan.read(), raw.projections)
    np.testing.assert_allclose(scan.angles, raw.angles + 90)
