"""Folders of frames, named as instruments and people name them."""

import shlex

import numpy as np
import pytest
import tifffile

from nabu_rings import InputError, correct_file, open_scan
from nabu_rings.io.search import Search

from . import scans
from .test_commands import run

N = 12
PROJECTION, FLAT, DARK, OTHER = 500, 1000, 100, 7


def write(folder, names, value=PROJECTION):
    """Each frame holds `value` plus its place among `names`."""
    for i, name in enumerate(names):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        tifffile.imwrite(folder / name, np.full((2, 8), value + i, "u2"))
    return folder


def numbered(pattern, count=N, start=0):
    return [pattern.format(i) for i in range(start, start + count)]


def values(frames):
    return frames.read(range(1))[:, 0, 0].tolist()


def assert_found(scan, flats=(), darks=()):
    """`flats` and `darks` give the size of each series."""
    assert values(scan.projections) == list(range(PROJECTION, PROJECTION + N))
    for all_series, sizes, first in [(scan.flats, flats, FLAT), (scan.darks, darks, DARK)]:
        assert [len(series.frames) for series in all_series] == list(sizes)
        found = [value for series in all_series for value in values(series.frames)]
        assert found == list(range(first, first + sum(sizes)))
    if len(flats) > 1:
        assert scan.flats[0].position <= scan.positions[0]
        assert scan.flats[-1].position >= scan.positions[-1]


@pytest.mark.parametrize(
    "names",
    [
        numbered("tilt_{}.tif", start=-6),
        numbered("tilt_{}.tif", start=-180),
        numbered("tilt{:+04}.tif", start=-6),
        numbered("img-{}.tif", start=5),
        numbered("run2.{}.tif", start=5),
        [f"tilt_{angle:g}deg.tif" for angle in np.arange(-6, 6) * 1.25],
        [f"a_{angle:.2f}".replace(".", "p") + ".tif" for angle in np.arange(N) * 0.75],
        [f"p{i}_{i * 111 % 180}.5deg.tif" for i in range(N)],
        [f"img_12-{s // 60:02}-{s % 60:02}.tif" for s in range(7, 7 * N + 1, 7)],
        [f"img_12-{s // 60:02}-{s % 60:02}.tif" for s in range(55, 55 + N)],
        [f"img_{m // 60 % 24:02}.{m % 60:02}.00.tif" for m in range(1435, 1435 + N)],
        [f"2024010{1 + m // 1440}_{m // 60 % 24:02}{m % 60:02}00.tif" for m in range(1435, 1447)],
        [f"2024-01-05T10-00-{ms // 1000:02}-{ms % 1000:03}.tif" for ms in range(0, 300 * N, 300)],
        numbered("scan_10-30-00_{}.tif", start=5),
        numbered("a--{}.tif"),
        [f"tilt_{i}.tif".replace("-", "\N{MINUS SIGN}") for i in range(-6, 6)],
        [f"tilt_{0.025 * i:.3f}.tif" for i in range(-6, 6)],
        [f"ts_{N - i}deg_{i + 1:03}.tif" for i in range(N)],
        [f"img_{m // 60 % 24:02}{m % 60:02}00.tif" for m in range(1435, 1435 + N)],
        numbered("tilt{}.tif", start=-45),
        numbered("tilt-{}.tif", start=-6),
        numbered("img_-{:04}.tif", start=1),
    ],
    ids=lambda names: names[0],
)
def test_frames_are_in_the_order_of_acquisition(tmp_path, names):
    scan = open_scan(write(tmp_path / "scan", names))
    assert_found(scan)
    assert scan.warnings == []


@pytest.mark.parametrize(
    "names",
    [
        [f"img_{s // 60:02}m{s % 60:02}s.tif" for s in range(50, 50 + 7 * N, 7)],
        [f"img_{i // 100:02}_{i % 100:02}.tif" for i in range(95, 95 + N)],
        [f"img_{s // 3600}-{s // 60 % 60}-{s % 60}.tif" for s in range(35950, 35950 + 7 * N, 7)],
        [f"a {(h - 1) % 12 + 1}-05-00 {'AP'[h // 12]}M.tif" for h in range(6, 6 + N)],
        [f"img_2024-{1 + day // 31:02}-{1 + day % 31:02}.tif" for day in range(25, 25 + N)],
        [f"tilt_{'m' if i < 0 else 'p'}{abs(i)}.tif" for i in range(-6, 6)],
        [f"s_{0.5 * i:.1f}".replace(".", "_") + ".tif" for i in range(N)],
    ],
    ids=lambda names: names[0],
)
def test_names_of_an_unclear_order_are_refused(tmp_path, names):
    with pytest.raises(InputError, match="choose one series with a pattern"):
        open_scan(write(tmp_path / "scan", names))


@pytest.mark.parametrize(
    "names", [("scan1_{}", "scan2_{}"), ("1{:08}", "11{:08}"), ("a1{:04}", "a2{:04}")]
)
def test_two_scans_on_the_same_counter_are_not_merged(tmp_path, names):
    folder = write(write(tmp_path / "s", numbered(names[0] + ".tif")), numbered(names[1] + ".tif"))
    with pytest.raises(InputError, match="choose one series with a pattern"):
        open_scan(folder)
    first, second = Search([str(folder)]).run().scans
    assert_found(open_scan(first.path))
    assert_found(open_scan(second.path))


@pytest.mark.parametrize(
    ("projections", "flats", "darks"),
    [
        ("proj_{}", "flatfields/{}", "darkfields/{}"),
        ("proj_{}", "whites/proj_{}", "Dark Fields/proj_{}"),
        ("raw/img_{}", "open_beam/img_{}", "dark_current/img_{}"),
        ("radios/image_{:05}", "flats/image_{:05}", "darks/image_{:05}"),
        ("SAMPLE_T_{:04}", "BG__BEFORE_{:02}", "DF__BEFORE_{:02}"),
        ("pear_0000_{:04}", "pearbak_{:04}", "peardrk_{:04}_0011"),
        ("pear2_0000_{:04}", "pear2bak_{:04}", "pear2drk_{:04}_0011"),
        ("white_oak_{}", "flat_{}", "dark_{}"),
        ("white_oak_{}", "white_{}", "white_oak_dark_{}"),
        ("dark_chocolate_{}", "dark_chocolate_flat_{}", "dark_chocolate_dark_{}"),
        ("ref_sample_{}", "flats/ref_sample_{}", "darks/ref_sample_{}"),
        ("white_oak/img_{}", "flat_{}", "dark_{}"),
        ("bone/{}", "bone_flat_{}", "bone_dark_{}"),
        ("tomo/bone_{}", "bone_flat_{}", "bone_dark/{}"),
        ("bone_tomo_{}", "bone_flat_{}", "bone_dark_{}"),
        ("{}", "OB_sample_{}", "DC_sample_{}"),
        ("proj_{}", "flatimages/{}", "darkframes/{}"),
        ("pear__0000_{:04}", "pear_bak_{:04}", "pear_drk_{:04}_0011"),
        ("样品_{}", "样品_flat_{}", "样品_dark_{}"),
        ("scan_{:06}", "io{:06}", "di{:06}"),
        ("Tomo/a_{}", "I0/a_{}", "DC/a_{}"),
        ("Tomo/a_{}", "refs/flat_{}", "refs/dark_{}"),
        ("bone_{}", "flats_darks/bone_flat_{}", "flats_darks/bone_dark_{}"),
    ],
)
@pytest.mark.parametrize("n_flats", [3, 20])
def test_flats_and_darks_are_found_by_name(tmp_path, projections, flats, darks, n_flats):
    folder = write(tmp_path / "scan", numbered(projections + ".tif"))
    write(folder, numbered(flats + ".tif", n_flats), FLAT)
    write(folder, numbered(darks + ".tif", 2), DARK)
    assert_found(open_scan(folder), [n_flats], [2])


@pytest.mark.parametrize("opened", ["", "Tomo"])
def test_folders_beside_the_projections(tmp_path, opened):
    folder = write(tmp_path / "scan", numbered("Tomo/IMAT_{:03}.tif"))
    write(
        folder, numbered("Flat_Before/IMAT_{}.tif", 3) + numbered("Flat_After/IMAT_{}.tif", 2), FLAT
    )
    write(folder, numbered("Dark_Before/IMAT_{}.tif", 2), DARK)
    write(folder, ["180deg/IMAT_0.tif"], OTHER)
    scan = open_scan(folder / opened)
    assert_found(scan, [3, 2], [2])
    assert scan.warnings == [] and (opened or any("180deg" in note for note in scan.notes))


@pytest.mark.parametrize("opened", ["scan1", "scan1/scan1_img_*.tif"])
def test_flats_named_after_the_sample_serve_a_subfolder_or_a_pattern(tmp_path, opened):
    folder = write(tmp_path / "beamtime", numbered("scan1/scan1_img_{}.tif"))
    beside = folder / "scan1" if "*" in opened else folder
    write(beside, [*numbered("scan1_flat_before/{}.tif", 3), "scan1_flat_after/0.tif"], FLAT)
    write(beside, numbered("scan2_flat_before/{}.tif", 3), OTHER)
    np.savetxt(write(beside, numbered("dark_{}.tif", 2), DARK) / "angle_list.tsv", np.arange(N))
    scan = open_scan(folder / opened)
    assert_found(scan, [3, 1], [2])
    np.testing.assert_array_equal(scan.angles, np.arange(N))
    assert open_scan(folder / "scan1/scan1_img_?.tif").angles is None  # a part of the series


def test_a_folder_beside_the_projections_holds_both_flats_and_darks(tmp_path):
    folder = write(tmp_path / "scan", numbered("Tomo/a_{}.tif"))
    write(folder, numbered("calibration/flat_{}.tif", 3), FLAT)
    write(folder, numbered("calibration/dark_{}.tif", 2), DARK)
    assert_found(open_scan(folder / "Tomo"), [3], [2])


def test_a_sample_whose_whole_name_is_a_role_is_taken_for_the_projections(tmp_path):
    folder = write(tmp_path / "scan", numbered("ref_{}.tif"))
    scan = open_scan(write(folder, numbered("flat_{}.tif", 3), FLAT))
    assert_found(scan, [3])


@pytest.mark.parametrize(
    "flats",
    [
        numbered("flat_a_{}.tif", 2) + numbered("flat_b_{}.tif", 2),
        numbered("flat_{}.tif", 2) + numbered("flat_{}.tif", 2, start=2000),
    ],
)
def test_letters_or_distant_numbers_place_the_flats(tmp_path, flats):
    folder = write(tmp_path / "scan", numbered("p_{}.tif", start=1000))
    scan = open_scan(write(folder, flats, FLAT))
    assert_found(scan, [2, 2])
    assert [series.position for series in scan.flats] == [998.5, 1012.5]


def test_a_neighbouring_sample_is_not_taken_for_flats(tmp_path):
    folder = write(tmp_path / "beamtime", numbered("bone/img_{}.tif"))
    write(folder, numbered("white_oak/img_{}.tif"), OTHER)
    assert_found(open_scan(folder / "bone"))
    scan = open_scan(write(folder, numbered("flats/img_{}.tif", 3), FLAT) / "bone")
    assert_found(scan, [3])


@pytest.mark.parametrize(
    ("start", "flats"),
    [
        (1000, numbered("flat_before_{}", 2) + numbered("flat_after_{}", 2)),
        (2, numbered("flat_{}", 2) + numbered("flat_{}", 2, N + 2)),
        (0, numbered("flat1_{}", 2) + numbered("flat2_{}", 2)),
        (0, numbered("projbak_{:04}_0000", 2) + numbered("projbak_{:04}_0011", 2)),
    ],
)
def test_flats_are_placed_before_and_after(tmp_path, start, flats):
    folder = write(tmp_path / "scan", numbered("proj_{}.tif", start=start))
    assert_found(open_scan(write(folder, [f"{name}.tif" for name in flats], FLAT)), [2, 2])


@pytest.mark.parametrize(
    "strays", [["bone_arc.tif"], ["bone_0003 - Copy.tif"], numbered("bone_{:04} (1).tif")]
)
def test_stray_files_are_left_out_with_a_note(tmp_path, strays):
    folder = write(write(tmp_path / "scan", numbered("bone_{:04}.tif")), strays, OTHER)
    for path in (folder, folder / "bone_*.tif"):
        scan = open_scan(path)
        assert_found(scan)
        assert any(strays[0] in note for note in scan.notes)


@pytest.mark.parametrize("other", ["bone_rec{:04}.tif", "bone_{:04}_small.tif", "x{}.tif"])
def test_the_suggested_pattern_works(tmp_path, other):
    folder = write(tmp_path / "Ann's scan [1]", numbered("bone_{:04}.tif"))
    write(folder, numbered(other, 5), OTHER)
    [pattern] = shlex.split(run("inspect", folder).output.partition("such as ")[2])
    assert_found(open_scan(pattern))


def on_one_counter(folder):
    names = numbered("Hornby_b{:04}.tif", N + 8, 1)
    write(write(folder, names[:2], DARK), names[2:5] + names[-3:], FLAT)
    return write(folder, names[5:-3])


TOMCAT_LOG = f"""\
Beam energy  [keV]           : 21.999\r
Actual pixel size [um]       : 0.65\r
Number of projections        : {N}\r
Number of darks              : 2\r
Number of flats              : 3\r
Number of inter-flats        : 0\r
Rot Y min position  [deg]    : 0.000\r
Rot Y max position  [deg]    : 165.000\r
Angular step [deg]           : 15.000\r
"""


def test_a_tomcat_log_splits_one_counter(tmp_path):
    folder = on_one_counter(tmp_path / "scan/tif")
    (folder / "Hornby_b.log").write_text(TOMCAT_LOG)
    scan = open_scan(folder.parent)
    assert_found(scan, [3, 3], [2])
    np.testing.assert_allclose(scan.angles, 15 * np.arange(N))
    assert (scan.pixel_size, scan.energy) == pytest.approx((0.65e-6, 21.999))
    (folder / "Hornby_b0020.tif").unlink()
    with pytest.raises(InputError, match=r"Hornby_b\.log lists .* does not fit the 19 files"):
        open_scan(folder)


def test_an_aps_log_splits_one_counter(tmp_path):
    names = numbered("cat_{:06}.tif", N + 8, 1)
    folder = write(write(tmp_path / "scan", names[3:-5]), names[:3] + names[-5:-2], FLAT)
    text = "Beginning of tomography\n"
    for first, count in [(1, 3), (4, N), (N + 4, 3), (N + 7, 2)]:
        text += "New omega position: 0\nnum    nSeq   Date\n"
        text += "".join(f"{i}    {first + i}   Mon Jan 1\n" for i in range(count)) + "\n"
    (write(folder, names[-2:], DARK) / "cat_TomoStillScan.dat").write_text(
        text + "End of the full scan"
    )
    assert_found(open_scan(folder), [3, 3], [2])


def test_without_a_log_the_refusal_says_how_to_split(tmp_path):
    folder = on_one_counter(tmp_path / "scan")
    flags = ["--method", "mean-subtraction", "-q", "--angles", "0:180"]
    refusal = run("correct", folder, tmp_path / "out.h5", *flags)
    advice = " ".join(refusal.output.split()).partition("off, give ")[2]
    assert (refusal.exit_code, advice) == (2, "--darks 0:2 --flats 2:5 --flats 17:20")
    with pytest.raises(InputError, match="--flats 17:20"):
        open_scan(folder, darks="0:2", flats="2:5")
    assert open_scan(folder, darks="none", flats="none").shape[0] == N + 8
    assert run("correct", folder, tmp_path / "out.h5", *flags, *advice.split()).exit_code == 0
    assert scans.read(tmp_path / "out.h5").shape == (N, 2, 8)
    by_name = {"darks": folder / "*000[12].tif", "flats": [folder / "*000[345].tif", "17:20"]}
    assert_found(open_scan(folder, **by_name), [3, 3], [2])


def test_a_fading_beam_is_not_taken_for_flats(tmp_path):
    frames = np.linspace(2000, 1000, 30)[:, None, None] * np.ones((2, 8))
    folder = scans.write_tiffs(tmp_path / "scan", frames.astype("u2"))
    assert correct_file(folder, tmp_path / "out.h5", "mean-subtraction").warnings == []


@pytest.mark.parametrize("container", ["npy", "tif", "h5"])
def test_unmarked_flats_in_one_stack_are_refused(tmp_path, raw, container):
    raw.projections[:, :3] = raw.flats[0, :3]  # the sample is below the middle row
    frames = np.concatenate([raw.flats, raw.projections[:24], raw.flats, raw.projections[24:]])
    save = {"npy": np.save, "tif": tifffile.imwrite}.get(container)
    path = tmp_path / f"scan.{container}"
    save(path, frames) if save else scans.write_hdf5(path, exchange__data=frames)
    with pytest.raises(InputError, match=r"give --flats 0:3 --flats 27:30$"):
        open_scan(path, angles="0:180")
    scan = open_scan(path, angles="0:180", flats=["0:3", "27:30"])
    np.testing.assert_allclose(scan.angles, raw.angles)


@pytest.mark.parametrize(
    ("flats", "other"),
    [
        ("ob_{}", "ob-bb_{}"),
        ("OB/a_{}", "OB_BB/a_{}"),
        ("OB/ob_{}", "OB/ob_bb_{}"),
        ("flat_{}", "flat_old_{}"),
        ("flat_{}", "empty_{}"),
        ("flats/tomo_{}", "flats_scatter/tomo_{}"),
    ],
)
def test_only_the_plainest_name_gives_the_flats(tmp_path, flats, other):
    folder = write(tmp_path / "scan", numbered("tomo_{}.tif"))
    write(write(folder, numbered(flats + ".tif", 3), FLAT), numbered(other + ".tif", 3), OTHER)
    for scan in (open_scan(folder), open_scan(folder, flats=folder)):
        assert_found(scan, [3])
    assert any(other.format(0) in note for note in open_scan(folder).notes)


@pytest.mark.parametrize(
    ("others", "cause"),
    [
        (["ob-bb_{}"], "has no flats, unless"),
        (["Hellbild/{}"], "has no flats, unless"),
        (["flat_monday_{}", "flat_tuesday_{}"], "several series could be the flats"),
    ],
)
def test_doubtful_flats_are_refused(tmp_path, others, cause):
    folder = write(tmp_path / "scan", numbered("tomo_{}.tif"))
    for other in others:
        write(folder, numbered(other + ".tif", 3), OTHER)
    with pytest.raises(InputError, match=f"{cause}.*--flats"):
        open_scan(folder)
    assert_found(open_scan(folder, flats="none"))


@pytest.mark.parametrize("name", ["air", "empty", "white", "flat", "black", "dark", "wet_ref"])
def test_a_scan_beside_it_is_not_taken_for_flats_by_its_name(tmp_path, name):
    write(tmp_path, numbered("wet/wet_{}.tif", 30))
    write(tmp_path, numbered(f"{name}/{name}_{{}}.tif", 30), OTHER)
    role = "darks" if name in ("black", "dark") else "flats"
    with pytest.raises(InputError, match=rf"{name}/.* as long as a scan.*--{role}"):
        open_scan(tmp_path / "wet")
    assert len(getattr(open_scan(tmp_path / "wet", **{role: tmp_path / name}), role)) == 1
    assert values(open_scan(tmp_path / name).projections)[0] == OTHER
    assert {found.path.name for found in Search([str(tmp_path)]).run().scans} == {"wet", name}


@pytest.mark.parametrize(
    ("scan", "flats"),
    [
        ("scan{k}_{{}}", "scan{k}_flat"),
        ("scan{k}/{{}}", "scan{k}_flat/0"),
        ("tomo_{k}/{{}}", "flat_{k}/0"),
        ("tomo{k}_{{}}", "flat{k}_0"),
        ("s{k}_{{}}", "flats/s{k}_0"),
    ],
)
def test_numbered_scans_each_get_their_own_flats(tmp_path, scan, flats):
    for k, (value, flat) in enumerate([(OTHER, OTHER), (PROJECTION, FLAT)], 1):
        write(tmp_path, numbered(scan.format(k=k) + ".tif"), value)
        write(tmp_path, [flats.format(k=k) + ".tif"], flat)
    assert_found(open_scan(tmp_path / (scan.format(k=2).format("[0-9]*") + ".tif")), [1])


@pytest.mark.parametrize("n_later", [N, 8])
def test_a_resumed_scan_in_two_folders(tmp_path, n_later):
    write(tmp_path, numbered("Tomo_1/pear_{:04}.tif", 20))
    write(tmp_path, numbered("Tomo_2/pear_{:04}.tif", n_later))
    for path in (tmp_path, tmp_path / "Tomo_*/pear_*.tif"):
        with pytest.raises(InputError, match=r"Tomo_1, .*Tomo_2"):
            open_scan(path)
    write(tmp_path, numbered("a/p_{}.tif", 5) + numbered("b/p_{}.tif", N - 5, 5))
    assert_found(open_scan(tmp_path / "[ab]/p_*.tif"))


@pytest.mark.parametrize("name", ["a_rec{:08}.bmp", "a_rec{:08}.png", "slice{}.dcm"])
def test_slices_in_another_format_are_named(tmp_path, name):
    for own in numbered(name):
        (tmp_path / own).write_bytes(
            b"II*\0".ljust(128, b"\0") + b"DICM" if "dcm" in name else b"BM"
        )
    for path in (tmp_path, tmp_path / name.format(0)):
        with pytest.raises(InputError, match="nabu-rings slices"):
            open_scan(path)


def test_a_long_series_with_a_name_of_its_own_is_another_scan(tmp_path):
    write(write(tmp_path, numbered("bone_{}.tif", 40)), numbered("flat_panel_{}.tif", 30), OTHER)
    with pytest.raises(InputError, match="several series"):
        open_scan(tmp_path)
    assert open_scan(tmp_path / "bone_*.tif").flats == []


@pytest.mark.parametrize(("scan", "darks"), [("raw", "offset"), ("bone", "dark")])
def test_an_unknown_folder_beside_a_scan_with_no_flats_is_refused(tmp_path, scan, darks):
    write(write(tmp_path, numbered(scan + "/{}.tif")), numbered(darks + "/{}.tif", 3), DARK)
    write(tmp_path, numbered("background/{}.tif", 3), FLAT)
    with pytest.raises(InputError, match=r"has no flats, unless .*background"):
        open_scan(tmp_path / scan)


def imaged(top, **series):
    """Write noisy frames. Each argument is a kind of frames, with their counts by their names."""
    rng, x, files = np.random.default_rng(0), np.linspace(-1, 1, 48), {}
    beam = 20000 * (1 - 0.15 * x**2) * rng.normal(1, 0.02, (4, 48))
    samples = {"scans": (1, 0.3), "faint": (0.1, 0.3), "still": (1, 0), "flats": (0, 0)}
    for kind, counts in series.items():
        density, far = samples.get(kind, (0, 0))
        for name, count in counts.items():
            middle = far * np.cos(np.linspace(0, np.pi, count))[:, None, None]
            depth = np.sqrt(np.maximum(1 - ((x - middle) / 0.4) ** 2, 0))
            frames = rng.poisson(100 + beam * np.exp(-density * depth) * (kind != "darks"))
            path = top / f"{name}{{:02}}.tif"
            scans.write_tiffs(path.parent, frames.astype("u2"), path.name)
            files[name] = [top / own for own in numbered(name + "{:02}.tif", count)]
    return files


def files_of(all_series):
    return [file for series in all_series for file in series.frames.images.files]


@pytest.mark.parametrize(
    ("scan", "flats", "darks"),
    [
        ("{}_", "{}_flat_", "{}_dark_"),
        ("{}_tomo_", "{}_ob/img_", "{}_dc/img_"),
        ("{}/img_", "{0}/{0}_flat_", "{0}/{0}_dark_"),
        ("{0}/{0}_", "{}_flat/img_", "{}_dark/img_"),
        ("{}/Tomo/img_", "{0}/flat/{0}_", "{0}/dark/{0}_"),
        ("{}/raw/", "{}_flat_", "{}_dark_"),
    ],
)
@pytest.mark.parametrize(
    "names",
    [("air", "ref"), ("bone", "bone_ref"), ("black", "dark_choc"), ("empty", "empty_tube")],
    ids="+".join,
)
def test_samples_called_like_a_role_each_get_their_own(tmp_path, names, scan, flats, darks):
    own = [[pattern.format(name) for name in names] for pattern in (scan, flats, darks)]
    counts = [dict.fromkeys(each, count) for each, count in zip(own, (20, 3, 3), strict=True)]
    files = imaged(tmp_path, scans=counts[0], flats=counts[1], darks=counts[2])
    found = {each.files[0]: each.path for each in Search([str(tmp_path)]).run().scans}
    assert len(found) == 2
    for expected in ([files[name] for name in each] for each in zip(*own, strict=True)):
        opened = open_scan(found[expected[0][0]])
        projections = list(opened.projections.images.files)
        assert [projections, files_of(opened.flats), files_of(opened.darks)] == expected


@pytest.mark.parametrize("flats", ["io_flat_", "io_flat/img_", "io/flat/img_", "io/flat_"])
def test_the_flats_of_a_sample_called_like_a_role_are_not_shared(tmp_path, flats):
    imaged(tmp_path, scans={"wet/img_": 60, "io/img_": 12}, flats={flats: 3})
    files = imaged(tmp_path, flats={"flat/img_": 3})
    assert files_of(open_scan(tmp_path / "wet").flats) == files["flat/img_"]


def test_a_scan_in_a_folder_like_its_own_is_not_asked_about(tmp_path):
    imaged(tmp_path, scans={"wet/Tomo/a_": 12, "air/Tomo/a_": 12, "black/Tomo/a_": 12})
    scan = open_scan(tmp_path / "wet")
    assert (scan.flats, scan.darks) == ([], [])


@pytest.mark.parametrize("count", [1, 3])
def test_files_that_repeat_the_sample_take_the_role_of_their_folder(tmp_path, count):
    flats, darks = {"ob/flat/ob_": count}, {"ob/dark/ob_": count}
    files = imaged(tmp_path, scans={"ob/img_": 12}, flats=flats, darks=darks)
    scan = open_scan(tmp_path / "ob")
    assert [files_of(scan.flats), files_of(scan.darks)] == [files[n] for n in flats | darks]


@pytest.mark.parametrize("kind", ["scans", "faint", "still"])
@pytest.mark.parametrize("name", ["ref", "air", "black", "bone_dark"])
def test_a_short_scan_called_like_a_role_is_told_by_its_pixels(tmp_path, name, kind):
    imaged(tmp_path, scans={"bone/img_": 60})
    imaged(tmp_path, **{kind: {f"{name}/img_": 10}})
    role = "flats" if name in ("ref", "air") else "darks"
    with pytest.raises(InputError, match=rf"{name}/.* seems to show a sample.*--{role}"):
        open_scan(tmp_path / "bone")
    assert {found.path.name for found in Search([str(tmp_path)]).run().scans} == {"bone", name}


@pytest.mark.parametrize("fault", ["zingers", "gap", "drift", "few photons"])
def test_imperfect_flats_are_not_taken_for_a_scan(tmp_path, fault):
    rng, x = np.random.default_rng(0), np.linspace(-1, 1, 512)
    middle = np.linspace(0, 0.02 * (fault == "drift"), 20)[:, None, None]
    level = 2 if fault == "few photons" else 9000
    flats = rng.poisson(level * np.exp(-((x - middle) ** 2)) * rng.normal(1, 0.03, (4, 512)))
    flats[rng.random(flats.shape) < 0.002 * (fault == "zingers")] = 60000
    flats[..., 250:264] *= fault != "gap"
    scans.write_tiffs(tmp_path, flats.astype("u2"), "ref_{}.tif")
    scans.write_tiffs(tmp_path, np.resize(flats // 2, (60, 4, 512)).astype("u2"))
    assert len(files_of(open_scan(tmp_path).flats)) == 20


@pytest.mark.parametrize("opened", ["bone", "bone/Tomo", "bone/Tomo/*.tif"])
def test_flats_beside_the_sample_serve_the_projections_in_its_subfolder(tmp_path, opened):
    files = imaged(tmp_path, scans={"bone/Tomo/a_": 12}, flats={"flats/a_": 3}, darks={"dark_": 2})
    scan = open_scan(tmp_path / opened)
    assert (files_of(scan.flats), files_of(scan.darks)) == (files["flats/a_"], files["dark_"])
    nearer = imaged(tmp_path, flats={"bone/OB/a_": 2})
    assert files_of(open_scan(tmp_path / opened).flats) == nearer["bone/OB/a_"]
