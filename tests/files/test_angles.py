"""Angle lists as people type them, and the order in which frames are filtered."""

import numpy as np
import pytest

from nabu_rings import InputError, open_scan
from nabu_rings.io.angles import filtering_order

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
        "-1.5\n-1.5\n-1.5\n45\n90.25\n135\n135\n",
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
        ("frame;theta\n0;0,5\n1;45\n2;90\n3;135\n", "line 2.*decimal marks"),
        ("frame\n0\n1\n2\n3\n", "none of angles"),
        ("a,0\nb,45\nc,90\nd,135\n", "name the columns"),
        ("rad\n0\n45\n90\n135\n", "says radians"),
        ("0 10\n1 20\n2 30\n3 40\n", "name the columns"),
    ],
)
def test_doubtful_lists_are_refused(angles_from, text, cause):
    with pytest.raises(InputError, match=rf"list\.txt.*{cause}"):
        angles_from(text)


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
