"""Angle lists as people type them, and the order in which frames are filtered."""

import re

import numpy as np
import pytest

from nabu_rings import InputError, open_scan
from nabu_rings.preprocessing.angles import filtering_order

from . import scans

ANGLES = [-1.5, 45, 90.25, 135]


@pytest.fixture
def angles_from(tmp_path):
    scan = scans.write_hdf5(tmp_path / "scan.h5", exchange__data=np.ones((4, 2, 8)))

    def read(text, encoding="utf-8"):
        (tmp_path / "list.txt").write_bytes(text.encode(encoding))
        return open_scan(scan, angles=tmp_path / "list.txt").angles

    return read


@pytest.mark.parametrize(
    "text",
    [
        "-1.5\n45\n90.25\n135",
        "-1.5\r\n45\r\n90.25\r\n135\r\n",
        "-1.5\r45\r90.25\r135\r",
        "\ufeffAngle (deg)\n-1.5\n45\n90.25\n135\n",
        "Scan 12 of 3 May\n\n# theta\n\n -1.5 \n\n45 # checked\n90.25\n135\n\n\n",
        "-1.5, 45, 90.25, 135",
        "-1.5\n-1.5\n-1.5\n45\n90.25\n135\n135\n",
        "-1.5,45,90.25,135,",
        "-1.5 45\n90.25\t135",
        "-1.5;45;90.25;135",
        '"angle"\n"-1.5"\n"45"\n"90.25"\n"135"\n',
        "[\N{MINUS SIGN}1.5°, +45.°, 9.025e1°, 1.35E+02°]",
        "frame,theta\n0,-1.5\n1,45\n2,90.25\n3,135\n,\n",
        "rotation angle\ttime\n-1.5\t0\n45\t1\n90.25\t2\n135\t3\n",
        'file,angle\nrot_a.tif,-1.5\nrot_b.tif,45\n"c, again",90.25\nd.tif,135\n',
        "# Scan 3, by angle\n# file angle (deg)\na -1.5\nb 45\nc 90.25\nd 135\n",
        "Angles, corrected\n-1.5,45\n90.25,135\n",
        "# Bio-Rad sample 3\n-1.5\n45\n90.25\n135",
        "# sample at 20 degC, 30 degrees\n" + "\n".join(map(str, np.radians(ANGLES))),
        "angle [rad]\n" + "\n".join(map(str, np.radians(ANGLES))),
        "\n".join(map(str, np.radians(ANGLES))),
    ],
)
def test_typed_lists(angles_from, text):
    np.testing.assert_allclose(angles_from(text), ANGLES)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "has 0 angles, but the scan has 4"),
        ("0\n45\n90\n", "has 3 angles, but the scan has 4"),
        ("0\n45\nninety\n135\n", "line 3: 'ninety' is not an angle"),
        ("0\n45\nnan\n135\n", "line 3"),
        ("-1,5\n45,0\n90,25\n135,0\n", "decimal marks"),
        ("-1,5\n45\n90,25\n135\n", "decimal marks"),
        ("frame,theta\n0,\n1,\n2,\n3,\n", "line 2: the angle is missing"),
        ("frame,theta\n0,N/A\n1,45\n2,90\n3,135\n", "line 2: 'N/A' is not an angle"),
        ("0,0\n1,45\n2,90\n3,135\n", "decimal marks"),
        ("frame\n0\n1\n2\n3\n", "none of angles"),
        ("a,0\nb,45\nc,90\nd,135\n", "name the columns"),
        ("rad\n0\n45\n90\n135\n", "says radians"),
        ("5 10\n7 20\n2 30\n3 40\n", "no row for frame"),
    ],
)
def test_doubtful_lists_are_refused(angles_from, text, cause):
    with pytest.raises(InputError, match=rf"list\.txt.*{cause}"):
        angles_from(text)


def test_a_degree_sign_as_excel_saves_it(angles_from):
    np.testing.assert_allclose(angles_from(table("n;Angle (°)", "{i};{a}"), "cp1252"), ANGLES)


def test_utf_16_is_refused_by_name(angles_from):
    with pytest.raises(InputError, match="not UTF-8"):
        angles_from("0\n45\n90\n135\n", "utf-16")


@pytest.mark.parametrize(
    "angles",
    [
        np.arange(0, 180, 0.5),
        np.arange(180, 0, -0.5),
        np.arange(270, 450, 0.5) % 360,
        np.arange(0, 1080, 2.0),
        np.arange(360.0).reshape(-1, 4).T.ravel() + np.repeat([0, 360, 720, 1080], 90),
        np.sort(np.random.default_rng(0).uniform(0, 180, 200)),
    ],
    ids=["forwards", "backwards", "through 360", "three turns", "turns with offsets", "uneven"],
)
def test_a_steady_rotation_keeps_its_order(angles):
    order, unwrapped = filtering_order(angles)
    np.testing.assert_array_equal(order, np.arange(len(angles)))
    np.testing.assert_allclose(unwrapped % 360, angles % 360)


@pytest.mark.parametrize(
    "angles",
    [
        np.arange(360.0).reshape(-1, 4).T.ravel() / 2,
        np.arange(360.0).reshape(-1, 2).T.ravel(),
        np.arange(200) * 111.246 % 180,
        np.arange(200) * 137.508,
    ],
    ids=["interlaced", "interlaced turns", "golden", "golden unwrapped"],
)
def test_frames_out_of_order_are_sorted(angles):
    order, ordered = filtering_order(angles)
    np.testing.assert_allclose(ordered, np.sort(angles % 360))
    np.testing.assert_allclose(angles[order] % 360, ordered)


def table(header, row, order=range(4)):
    mrad = 1000 * np.radians(ANGLES)
    rows = (row.format(i=i, a=ANGLES[i], mrad=mrad[i], t=20.5 + i) for i in order)
    return "\n".join([header, *rows])


@pytest.mark.parametrize(
    "text",
    [
        table("frame,tilt,temp (degC)", "{i},{a},{t}"),
        table("Temperature [deg C];Rotation [deg]", "{t};{a}"),
        table("radiograph,angle", "{i},{a}"),
        table("frame,angle_set,angle_actual", "{i},{t},{a}"),
        table("tilt angle,rotation angle", "30,{a}"),
        table("protons,position (deg)", "{t},{a}"),
        table(",0", "{i},{a}"),
        table(",angle", "{i},{a}"),
        table("time,angle\ns,deg", "{t},{a}"),
        table("frame,angle", "{i},{a}", [2, 0, 3, 1]),
        table("frame,angle", "{i}.0,{a}", [2, 0, 3, 1]),
        table("Aufnahme,Winkel (deg)", "{i},{a}", [2, 0, 3, 1]),
        table("angle,file", "{a},old_{i:03}.raw", [2, 0, 3, 1]),
        table("two_theta,delta theta,angle", "{t},{t},{a}"),
        table("mono_theta,gts_theta", "{t},{a}"),
        table("theta_set,angle_actual", "{t},{a}"),
        table("angle_deg,angle_mrad", "{a},{mrad}"),
        table("frame,angle,unit", "{i},{mrad},mrad"),
        table("# unit: mrad\nframe,angle", "{i},{mrad}"),
        table("# angles in mrad\n# exported today", "{mrad}"),
        table("frame,theta", "{i},{a},"),
        table("frame  rotation angle", "{i}  {a}"),
        table("index,0", "{i},{a}"),
        table("frame;set angle;actual angle", "{i};{t};{a}").replace(".", ","),
        table("file\tangle", "p_{i}\t{a}").replace(".", ","),
        table("omega (rad/s),rot_rpm,angle", "{t},{t},{a}"),
        table("frame,unit,angle", "{i},mrad,{mrad}"),
        table("# all values in mrad\nframe,angle", "{i},{mrad}"),
        table("", "{i} {a}", [2, 0, 3, 1]),
        table("", "p_{i}.tif,{a}", [2, 0, 3, 1]),
    ],
)
def test_tables(angles_from, text):
    np.testing.assert_allclose(angles_from(text), ANGLES)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (table("angle_steps", "{a}"), "unknown unit 'steps'"),
        (table("# unit: pulses", "{a}"), "unknown unit 'pulses'"),
        (table("current (mA)", "{a}"), "none of angles"),
        (table("angle", "{mrad}"), "unlikely for degrees"),
        (table("angle (deg x 1000)", "{mrad}"), "unknown unit 'deg x 1000'"),
        (table("frame,angle", "{i},{mrad} mrad"), "is not an angle"),
        ("degrees\n0\n0.785\n1.571\n2.356", "as radians do"),
        ("radians\n0.5\n45.5\n90.5\n135.5", "as degrees do"),
        (table("angle,run", "{a},{i}", [2, 0, 3, 1]), "'run' of .* is out of order"),
    ],
)
def test_values_that_may_not_be_the_angles_in_degrees_are_refused(angles_from, text, cause):
    with pytest.raises(InputError, match=cause):
        angles_from(text)


@pytest.mark.parametrize(("size", "cause"), [(2**23 + 1, "limit of 16 MiB"), (2**23, "too long")])
def test_a_huge_list_is_refused_before_it_is_parsed(angles_from, size, cause):
    with pytest.raises(InputError, match=cause):
        angles_from("0\n" * size)


@pytest.mark.parametrize(
    "header",
    [
        "frame,protons",
        "angle 1,angle 2",
        "frame,temp (deg C)",
        "frame,dose (rad)",
        "angle_start,angle_end",
    ],
)
def test_an_unclear_table_lists_its_columns_and_one_can_be_named(angles_from, tmp_path, header):
    first, second = header.split(",")
    with pytest.raises(InputError, match=re.escape(f"{first!r}, {second!r}")):
        angles_from(table(header, "{i},{a}" if "frame" in header else "{i}00,{a}"))
    named = open_scan(tmp_path / "scan.h5", angles=f"{tmp_path}/list.txt::{second}")
    np.testing.assert_allclose(named.angles, np.degrees(ANGLES) if "rad" in second else ANGLES)


@pytest.mark.parametrize(
    "name", ["proj_{i}.tif", "D:\\scan\\PROJ_{i}.TIF", "proj_{i}", "proj_{i:04}.fits"]
)
def test_rows_are_matched_by_file_name(tmp_path, name):
    row = name + ",{a}"
    folder = scans.write_tiffs(tmp_path / "scan", np.ones((4, 2, 8), "u2"))
    (folder / "angles.csv").write_text(table("file,angle", row, [2, 0, 3, 1]) + "\nflat_0.tif,0")
    np.testing.assert_allclose(open_scan(folder).angles, ANGLES)
    (folder / "angles.csv").write_text(table("file,angle", row, [2, 0, 3]) + "\nflat_0.tif,0")
    with pytest.raises(InputError, match=r"no row for proj_1\.tif"):
        open_scan(folder)


def folder_without(tmp_path, missing, start=0, count=30):
    """Return a folder that lacks some frames, and the true angles of the rest."""
    folder = scans.write_tiffs(tmp_path / "s", np.ones((count, 2, 8), "u2"), "t_{:04}.tif", start)
    for number in missing:
        (folder / f"t_{start + number:04}.tif").unlink()
    return folder, np.delete(np.arange(count) * 180 / count, missing)


@pytest.mark.parametrize("seed", range(4))
def test_each_frame_keeps_its_angle_whichever_files_are_missing(tmp_path, seed):
    rng, start = np.random.default_rng(seed), (0, 1, 1, 500)[seed]
    missing = rng.choice(np.arange(1, 29), 1 + 3 * seed, replace=False)
    folder, expected = folder_without(tmp_path, missing, start)
    whole, path = np.arange(30) * 6.0, tmp_path / "list.csv"
    for given in ("0:180", "0:174:inclusive", whole, expected):
        np.testing.assert_allclose(open_scan(folder, angles=given).angles, expected)
    for first, angles in [(None, whole), (0, whole), (1, whole), (start, expected), (0, expected)]:
        rows = [f"{a}" if first is None else f"{first + round(a / 6)},{a}" for a in angles]
        path.write_text("\n".join(["angle" if first is None else "frame,angle", *rows]))
        np.testing.assert_allclose(open_scan(folder, angles=path).angles, expected)


@pytest.mark.parametrize("row", ["{i},{a}.0", "{i} {a}", "t_{i:04}.tif,{a}"])
@pytest.mark.parametrize("has_header", [True, False])
def test_a_list_that_lacks_a_frame_is_refused(tmp_path, row, has_header):
    folder, _ = folder_without(tmp_path, [29])
    rows = [row.format(i=i, a=6 * i) for i in range(30) if i != 10]
    header = "frame,angle" if "," in row else "frame angle"
    (tmp_path / "list.csv").write_text("\n".join([header] * has_header + rows))
    with pytest.raises(InputError, match=r"no row for (frame 10|t_0010)"):
        open_scan(folder, angles=tmp_path / "list.csv")


def test_flats_on_the_same_counter_are_not_missing_projections(tmp_path):
    folder, _ = folder_without(tmp_path, [10, 11, 20])
    scans.write_tiffs(folder, np.full((2, 2, 8), 2, "u2"), "flat_{:04}.tif", 10)
    expected = np.delete(np.arange(28) * 5, 18)
    np.testing.assert_allclose(open_scan(folder, angles="0:140").angles, expected)


def test_invalid_frames_of_an_nxtomo_leave_a_gap_in_even_angles(tmp_path, raw):
    frames, keys, angles = scans.in_sequence(raw)
    keys[[2, 20, 21]] = 3
    path = scans.write_nxtomo(tmp_path / "s.nx", frames, keys, angles)
    np.testing.assert_allclose(open_scan(path, angles="0:180").angles, angles[keys == 0])


def test_a_counter_that_mostly_skips_gets_no_even_angles(tmp_path):
    folder, _ = folder_without(tmp_path, [])
    scans.write_tiffs(folder, np.ones((30, 2, 8), "u2"), "t_{:04}.tif", 200)
    with pytest.raises(InputError, match="skip more than they count"):
        open_scan(folder, angles="0:180")


def test_frames_that_the_camera_dropped_leave_a_gap(tmp_path, raw):
    kept = np.delete(np.arange(46), [20, 21])
    path = scans.write_hdf5(
        tmp_path / "s.h5",
        exchange__data=raw.projections[kept],
        exchange__data_white=raw.flats,
        defaults__HDF5FrameLocation=np.repeat(
            [b"/exchange/data_white", b"/exchange/data"], [3, 44]
        ),
        defaults__NDArrayUniqueId=np.r_[7, 8, 9, 1 + kept],
        process__acquisition__rotation__num_angles=[48],
    )
    for given in ("0:180", raw.angles):
        np.testing.assert_allclose(open_scan(path, angles=given).angles, raw.angles[kept])


@pytest.mark.parametrize("angles", [np.zeros(48), np.r_[:40, [np.nan] * 8]])
def test_angles_that_cannot_be_true_are_unknown(tmp_path, raw, angles):
    raw.angles = angles
    path = scans.write_dxchange(tmp_path / "s.h5", raw)
    assert open_scan(path).angles is None
    for given in (angles, "0:3.14159", np.linspace(0, np.pi, 48)):
        with pytest.raises(InputError, match="--angles"):
            open_scan(path, angles=given)


def test_numbers_with_two_steps_give_angles_by_number(tmp_path):
    folder, expected = folder_without(tmp_path, list(range(1, 24, 2)))
    np.testing.assert_allclose(open_scan(folder, angles="0:180").angles, expected)


@pytest.mark.parametrize("missing", [[0, 1], [27, 28, 29], [0, 29]])
@pytest.mark.parametrize("row", ["{a}", "{i},{a}", "t_{i:04}.tif,{a}"])
def test_the_list_beside_a_scan_shows_the_files_that_its_ends_lack(tmp_path, missing, row):
    folder, expected = folder_without(tmp_path, missing)
    rows = [row.format(i=i, a=6 * i) for i in range(30)]
    (folder / "angles.csv").write_text("\n".join(["frame,angle" if "," in row else "", *rows]))
    with pytest.raises(InputError, match=r"angles\.csv lists 30 frames.* 0:180 is unclear"):
        open_scan(folder, angles="0:180")
    np.testing.assert_allclose(open_scan(folder, angles=expected).angles, expected)
    if "," in row:
        scan = open_scan(folder)
        np.testing.assert_allclose(scan.angles, expected)
        assert f"lists 30 frames, of which the scan has only {len(expected)}" in scan.warnings[0]


def test_a_range_replaces_a_list_that_is_complete_or_unreadable(tmp_path):
    folder, expected = folder_without(tmp_path, [10])
    for text in ("\n".join(map(str, range(30))), "no angles"):
        (folder / "angles.txt").write_text(text)
        np.testing.assert_allclose(open_scan(folder, angles="0:180").angles, expected)
