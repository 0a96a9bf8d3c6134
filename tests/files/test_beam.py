"""Air stays at 1 when the ring current, the exposure time or the beam changes during a scan."""

import h5py
import numpy as np
import pytest

from nabu_rings import InputError, correct_file, open_scan

from . import scans
from .test_commands import run

N, DARK, FRAME = 40, 100, (2, 16)
KEYS = np.repeat([2, 1, 0, 1], [3, 4, N, 4])
QUICK = "mean-subtraction"


def frames_of(beam, dark=DARK):
    return np.rint((dark + np.asarray(beam, float))[:, None, None] * np.ones(FRAME)).astype("u2")


def nxtomo(path, beam, keys=KEYS, dark=DARK, **items):
    scans.write_nxtomo(path, frames_of(beam * (keys != 2), dark), keys, 4.0 * np.cumsum(keys == 0))
    return scans.write_hdf5(path, **{f"entry0000__{name}": value for name, value in items.items()})


def assert_air(source, tmp_path, atol=2e-4, **arguments):
    """Also after a second run, which would apply again whatever the output still states."""
    output = tmp_path / f"out{source.suffix or '.h5'}"
    air = scans.correct(source, output, QUICK, **arguments)
    np.testing.assert_allclose(air, np.ones((N, *FRAME)), atol=atol)
    with h5py.File(output, "a") as file:
        del file["nabu_rings"]
    again = scans.correct(output, tmp_path / "again.nx", QUICK, data_kind="counts", angles="0:180")
    np.testing.assert_allclose(again, air, atol=1e-5)


def test_the_ring_current_is_applied_and_kept(tmp_path, backend):
    current = 200 - 40 * np.sin(np.linspace(0, 3, len(KEYS))) ** 2
    source = nxtomo(tmp_path / "scan.nx", 100 * current, control__data=current)
    assert_air(source, tmp_path, backend=backend)
    kept = scans.read(tmp_path / "out.nx", "entry0000/control/data_original")
    np.testing.assert_array_equal(kept[2:], current[KEYS == 0])


@pytest.mark.parametrize("monitor", [None, "rate", "total"])
def test_flats_and_darks_at_another_exposure(tmp_path, monitor):
    keys = np.r_[2, 2, KEYS]
    seconds = np.where(keys == 1, 0.05, 0.1)
    seconds[:2] = 0.05
    flux = np.linspace(2e5, 1.5e5, len(keys)) if monitor else 2e5
    items = {"control__data": flux * (seconds if monitor == "total" else 1)} if monitor else {}
    items["instrument__detector__count_time"] = seconds
    source = nxtomo(tmp_path / "scan.nx", flux * seconds, keys, 8000 * seconds, **items)
    assert_air(source, tmp_path)


@pytest.mark.parametrize("missing", [0, np.nan])
def test_a_few_missing_currents_are_interpolated(tmp_path, missing):
    current = np.linspace(200, 160, len(KEYS))
    stated = np.where(np.isin(np.arange(len(KEYS)), [4, 20]), missing, current)
    source = nxtomo(tmp_path / "scan.nx", 100 * current, control__data=stated)
    assert_air(source, tmp_path, atol=2e-3)
    assert np.ptp(scans.read(tmp_path / "out.nx", "entry0000/control/data")) == 0


def test_a_current_with_many_gaps_is_not_applied_and_says_so(tmp_path):
    current = np.where(np.arange(len(KEYS)) % 2, 0, np.linspace(200, 160, len(KEYS)))
    source = nxtomo(tmp_path / "scan.nx", 20000, control__data=current)
    done = correct_file(source, tmp_path / "out.nx", QUICK)
    assert "the ring current is not applied: 20 projections" in " ".join(done.notes)
    np.testing.assert_allclose(scans.read(done.output), 1, atol=1e-5)


def test_a_current_that_is_listed_for_the_projections_only(tmp_path):
    current = 200 - 40 * np.sin(np.linspace(0, np.pi, N))
    beam = 100 * np.r_[[200] * 7, current, [200] * 4]
    assert_air(nxtomo(tmp_path / "scan.nx", beam, control__data=current), tmp_path)


def test_a_monitor_of_another_name(tmp_path):
    current = 200 - 40 * np.sin(np.linspace(0, 3, len(KEYS))) ** 2
    source = nxtomo(tmp_path / "scan.nx", 100 * current, ic1__data=current)
    with h5py.File(source, "a") as file:
        file["entry0000/ic1"].attrs["NX_class"] = "NXmonitor"
    assert_air(source, tmp_path)


def test_an_exposure_time_that_the_frames_contradict_is_not_applied(tmp_path):
    seconds = np.where(KEYS == 1, 0.05, 0.1)
    source = nxtomo(tmp_path / "scan.nx", 20000, instrument__detector__count_time=seconds)
    done = correct_file(source, tmp_path / "out.nx", QUICK)
    assert "the stated exposure time is not applied" in done.warnings[0]
    np.testing.assert_allclose(scans.read(done.output), 1, atol=1e-5)


def dxchange(path, beam, keys=KEYS, **items):
    frames = frames_of(beam * (keys != 2))
    raw = scans.Raw(*(frames[keys == key] for key in (0, 1, 2)), np.arange(N) * 4.5)
    return scans.write_hdf5(scans.write_dxchange(path, raw), **items)


@pytest.mark.parametrize(("switch", "ratio"), [(None, 0.5), (b"Different", 0.5), (b"Same", 1)])
def test_the_flats_exposure_in_data_exchange(tmp_path, switch, ratio):
    items = {"measurement__instrument__detector__exposure_time": [0.1]}
    items["process__acquisition__flat_fields__flat_exposure_time"] = [0.05]
    if switch:
        items["process__acquisition__flat_fields__different_flat_exposure"] = [switch]
    assert_air(
        dxchange(tmp_path / "s.h5", 20000 * np.where(KEYS == 1, ratio, 1), **items), tmp_path
    )


def test_flats_at_an_exposure_that_is_not_stated_are_scaled_to_the_air(tmp_path):
    source = dxchange(tmp_path / "scan.h5", 20000 * np.where(KEYS == 1, 0.5, 1))
    assert_air(source, tmp_path)


FLATS, SETUP = "process__acquisition__flat_fields__", "process__acquisition__setup__"
THREE_SERIES = np.repeat([2, 1, 0, 1, 0, 1], [3, 4, 20, 2, 20, 4])
LOCATIONS = np.array([b"/exchange/data", b"/exchange/data_white", b"/exchange/data_dark"])


@pytest.mark.parametrize(
    ("keys", "items"),
    [
        (KEYS, {"exchange__theta_white": np.repeat([0, 180], 4)}),
        (THREE_SERIES, {"exchange__theta_white": np.repeat([0, 90, 175.5], [4, 2, 4])}),
        (KEYS, {f"{FLATS}flat_field_mode": np.frombuffer(b"Both" + bytes(36), "u1")}),
        (KEYS[:-1], {f"{FLATS}flat_field_mode": [b"Both"] * 50, f"{FLATS}num_flat_fields": [4]}),
        (KEYS, {f"{SETUP}number_of_whites": 4}),
        (KEYS, {"exchange__theta_white": [0, 180]}),
        (KEYS, {}),  # only the step in their level says so
        (
            THREE_SERIES,
            {f"{SETUP}number_of_whites": 4, f"{SETUP}number_of_inter_whites": 2}
            | {f"{SETUP}white_frequency": 20},
        ),
        (THREE_SERIES, {"defaults__HDF5FrameLocation": LOCATIONS[THREE_SERIES]}),
    ],
)
def test_data_exchange_states_when_the_flats_were_taken(tmp_path, keys, items):
    beam = np.linspace(20000, 18000, len(keys))
    assert_air(dxchange(tmp_path / "scan.h5", beam, keys, **items), tmp_path, atol=3e-3)


def test_flats_that_fade_evenly_stay_one_series(tmp_path):
    beam = 20000 - 100 * np.cumsum(KEYS == 1)
    assert len(open_scan(dxchange(tmp_path / "scan.h5", beam)).flats) == 1


def test_flats_and_darks_are_chosen_by_name_in_a_plain_file(tmp_path):
    source = scans.write_hdf5(tmp_path / "scan.h5", exchange__data=frames_of([20000] * N))
    both = scans.write_hdf5(tmp_path / "refs.h5", flats=frames_of([20000]), dark=frames_of([0]))
    assert_air(source, tmp_path, flats=both, darks=both)


def test_data_exchange_lists_the_current_and_the_exposure_of_every_frame(tmp_path):
    current, seconds = 200 - 40 * np.sin(np.linspace(0, 3, len(KEYS))), np.where(KEYS == 1, 1, 2)
    items = {"defaults__HDF5FrameLocation": LOCATIONS[KEYS]}
    items["measurement__instrument__source__current"] = current
    items["measurement__instrument__detector__exposure_time"] = seconds
    assert_air(dxchange(tmp_path / "scan.h5", 100 * current * seconds, **items), tmp_path)


FADING = frames_of(np.linspace(20000, 18000, len(KEYS)) * (KEYS != 2))
PARTS = {"dark": FADING[:3], "early": FADING[3:7], "data": FADING[7:-4], "late": FADING[-4:]}


@pytest.mark.parametrize("style", ["pre and post", "image_type", "named", "files beside"])
def test_other_ways_to_store_flats_before_and_after(tmp_path, style):
    path = tmp_path / "tomo.h5"
    if style == "pre and post":
        names = {"dark": "_dark", "early": "_white_pre", "data": "", "late": "_white_post"}
        scans.write_hdf5(path, **{f"exchange__data{names[k]}": v for k, v in PARTS.items()})
    elif style == "image_type":
        types = np.array([1, 0, 2])[KEYS]
        scans.write_hdf5(path, exchange__data=FADING, process__acquisition__image_type=types)
    elif style == "named":
        names = {"dark": "img_dark", "early": "img_bkg", "data": "img_tomo", "late": "flats_after"}
        scans.write_hdf5(path, **{names[key]: frames for key, frames in PARTS.items()})
        scans.write_hdf5(path, img_bkg_avg=FADING[:1], angle=np.arange(N) * 4.5)
        np.testing.assert_array_equal(open_scan(path).angles, np.arange(N) * 4.5)
    else:
        scans.write_hdf5(path, images=PARTS["data"])
        for part, name in [
            ("dark", "dark_before"),
            ("early", "flat_before"),
            ("late", "flat_after"),
        ]:
            scans.write_hdf5(tmp_path / f"tomo_{name}.h5", frames=PARTS[part])
    np.testing.assert_allclose(scans.correct(path, tmp_path / "out.h5", QUICK), 1, atol=2e-4)


@pytest.mark.parametrize("style", ["nxtomo", "dxchange", "tiff"])
def test_flats_given_twice_from_files_that_hold_nothing_else(tmp_path, style):
    source = scans.write_hdf5(tmp_path / "scan.h5", exchange__data=PARTS["data"])
    flags = []
    for part, role in [("early", "flats"), ("late", "flats"), ("dark", "darks")]:
        frames, path = PARTS[part], tmp_path / f"{len(flags)}.h5"
        if style == "nxtomo":
            keys = np.full(len(frames), 1 if role == "flats" else 2)
            scans.write_nxtomo(path, frames, keys, 0 * keys)
        elif style == "dxchange":
            name = "white" if role == "flats" else "dark"
            scans.write_hdf5(path, **{f"exchange__data_{name}": frames})
        else:
            path = scans.write_tiffs(path.with_suffix(""), frames, "image_{}.tif")
        flags += [f"--{role}", path]
    assert run("correct", source, tmp_path / "out.h5", "--method", QUICK, *flags).exit_code == 0
    np.testing.assert_allclose(scans.read(tmp_path / "out.h5"), 1, atol=2e-4)
    if style != "tiff":
        with pytest.raises(InputError, match="has no darks"):
            open_scan(source, darks=flags[1])


def test_flats_from_another_file_bring_their_current_and_exposure(tmp_path):
    def beam(path, keys, milliamperes, seconds):
        items = {"control__data": np.full(len(keys), milliamperes)}
        items["instrument__detector__count_time"] = np.full(len(keys), seconds)
        return nxtomo(tmp_path / path, 1000 * milliamperes * seconds, keys, **items)

    source = beam("scan.nx", np.repeat([2, 0], [3, N]), 160.0, 0.1)
    assert_air(source, tmp_path, flats=beam("flats.nx", np.ones(4, int), 200.0, 0.2))


def test_the_flats_and_darks_that_nabu_keeps_beside_a_scan(tmp_path):
    framereducer = pytest.importorskip("tomoscan.framereducer.reducedframesinfos")
    from tomoscan.esrf.scan.nxtomoscan import NXtomoScan

    current = np.linspace(0.2, 0.16, N)
    source = nxtomo(tmp_path / "scan.nx", 1e5 * current, np.zeros(N, int), control__data=current)
    info = framereducer.ReducedFramesInfos()
    info.machine_current, info.count_time = [0.25, 0.15], [1.0, 1.0]
    scan = NXtomoScan(str(source), "entry0000")
    scan.save_reduced_flats(
        dict(zip([0, N], frames_of([25000, 15000]), strict=True)), flats_infos=info
    )
    scan.save_reduced_darks({0: frames_of([0])[0]})
    assert_air(source, tmp_path)


def test_another_scan_lends_the_flats_that_lie_beside_it(tmp_path):
    other = nxtomo(tmp_path / "other.nx", 5000, np.zeros(N, int))
    scans.write_hdf5(tmp_path / "other_flats.hdf5", entry0000__flats__0=frames_of([20000])[0])
    source = scans.write_hdf5(tmp_path / "scan.h5", exchange__data=frames_of([20000] * N))
    assert_air(source, tmp_path, flats=other)
