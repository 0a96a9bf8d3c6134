"""A batch gives what `correct` gives, goes on after a failure, and does no work twice."""

import csv
import threading

import h5py
import numpy as np
import pytest
from click.testing import CliRunner

from nabu_rings import InputError, OptionError, correct_files
from nabu_rings.api.batch import make_batch
from nabu_rings.batch import lanes, watching
from nabu_rings.batch.one_scan import Item
from nabu_rings.cli import main
from nabu_rings.pipeline.files.job import Job
from nabu_rings.report.scores import stripe_strength

from ..files import scans
from ..files.test_safety import interrupt


@pytest.fixture
def raws(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    raws = {name: scans.raw_scan(seed=i) for i, name in enumerate(["a.h5", "b.h5", "day/c.h5"])}
    (tmp_path / "in/day").mkdir(parents=True)
    for name, raw in raws.items():
        scans.write_dxchange(tmp_path / "in" / name, raw)
    return raws


def batch(inputs="in", output="out", **arguments):
    results = correct_files(inputs, output, "munch", **{"backend": "cpu"} | arguments)
    return {result.name: result for result in results}


def statuses(**arguments):
    return [result.status for result in batch(**arguments).values()]


def table(path):
    with open(path, encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def test_outputs_mirror_the_inputs(raws, tmp_path, backend, slab_height):
    slab_height(2)
    results = batch(backend=backend, sigma=2)
    assert list(results) == list(raws)
    for name, raw in raws.items():
        expected = raw.expected(sigma=2)
        scans.assert_close(scans.read(tmp_path / "out" / name), expected)
        strengths = map(stripe_strength, (raw.attenuation[:, 2], -np.log(expected[:, 2])))
        found = results[name].stripes_before, results[name].stripes_after
        assert found == pytest.approx(tuple(strengths), abs=1e-5)


def test_the_strength_of_stripes_leaves_out_noise():
    rng = np.random.default_rng(0)
    noise, stripes = rng.normal(0, 0.1, (100, 4000)), np.zeros(4000)
    stripes[::40] = 0.2
    assert stripe_strength(noise) < 0.003  # a plain mean would give 0.01
    assert stripe_strength(noise + stripes) == pytest.approx(0.2 / 40**0.5, rel=0.05)


def test_a_second_run_does_only_what_has_changed(raws, tmp_path):
    assert statuses(output="in/out") == ["corrected"] * 3
    assert statuses(output="in/out") == ["skipped"] * 3
    with h5py.File("in/a.h5", "r+") as file:
        file["exchange/data"][...] = raws["b.h5"].projections
    (tmp_path / "in/out/day/c.h5").write_bytes(b"cut")
    assert statuses(output="in/out", dry_run=True) == ["planned", "skipped", "planned"]
    assert statuses(output="in/out") == ["corrected", "skipped", "corrected"]
    assert statuses(output="in/out", sigma=3) == ["corrected"] * 3
    assert statuses(output="in/out", sigma=3, overwrite=True) == ["corrected"] * 3
    scans.assert_close(scans.read(tmp_path / "in/out/b.h5"), raws["b.h5"].expected(sigma=3))


def test_an_interrupted_scan_is_resumed(raws, tmp_path):
    (tmp_path / "out").mkdir()
    interrupt(tmp_path / "in/a.h5", tmp_path / "out/a.h5", max_memory=1)
    interrupt(tmp_path / "in/b.h5", tmp_path / "out/b.h5", max_memory=1, sigma=9)
    results = batch(max_memory=1)
    assert "resuming: 2 of 5 rows are done" in results["a.h5"].notes
    for name, raw in raws.items():
        scans.assert_close(scans.read(tmp_path / "out" / name), raw.expected())


def test_nothing_else_is_replaced(raws, tmp_path):
    batch("in/a.h5")
    scans.write_dxchange(tmp_path / "in/day/a.h5", raws["b.h5"])
    scans.write_dxchange(tmp_path / "out/c.h5", raws["b.h5"])
    for _ in range(2):
        results = batch("in/day")
        assert "was made from" in results["a.h5"].error
        assert "never replaced" in results["c.h5"].error
    assert statuses(inputs="in/a.h5") == ["skipped"]
    assert statuses(inputs="in/day", overwrite=True) == ["corrected", "failed"]
    (tmp_path / "site").mkdir()
    (tmp_path / "site/index.html").write_text("mine")
    with pytest.raises(InputError, match=r"index\.html exists"):
        batch(output="site")
    with pytest.raises(OptionError, match="sigmas"):
        batch(sigmas=2)


def test_the_command_goes_on_after_a_bad_scan(raws, tmp_path):
    name = '=HYPERLINK("x"),;\n\udce9.h5'
    (tmp_path / "in" / name).write_bytes((tmp_path / "in/a.h5").read_bytes()[:5000])
    for number, raw in enumerate(raws.values()):
        raw.flats[:, 1, 7] = raw.flats[:, 2, number] = 0
        scans.write_dxchange(tmp_path / f"in/dead{number}.h5", raw)
    words = ["batch", "in", "--output-dir", "out", "--method", "munch", "--backend", "cpu"]
    result = CliRunner().invoke(main, words, catch_exceptions=False)
    assert result.exit_code == 1
    assert "6 corrected, 1 failed" in result.output
    first, *others = table("out/summary.csv")
    assert (first["name"], first["status"]) == ('\'=HYPERLINK("x"),;\\n\\udce9.h5', "failed")
    assert "truncated" in first["error"]
    assert sorted(row["repaired_pixels"] for row in others) == [*"000222"]
    (pixel,) = table("out/bad_pixels.csv")
    assert [pixel[key] for key in ("row", "column", "bad_in", "of_scans")] == [*"1736"]

    (tmp_path / "in" / name).unlink()
    assert CliRunner().invoke(main, words, catch_exceptions=False).exit_code == 0
    assert len(table("out/summary.csv")) == 6


def test_the_next_scan_is_read_while_one_is_written(raws, monkeypatch):
    read, write = lanes.LaneWorker.read, lanes.LaneWorker.write
    both = threading.Barrier(2, timeout=30)
    make, made = Job.make_deringer, []

    def meet(step, name):
        def met(worker, *arguments):
            if worker.job.scan.path.name == name:
                both.wait()
            return step(worker, *arguments)

        return met

    monkeypatch.setattr(lanes.LaneWorker, "write", meet(write, "a.h5"))
    monkeypatch.setattr(lanes.LaneWorker, "read", meet(read, "b.h5"))
    monkeypatch.setattr(Job, "make_deringer", lambda job: made.append(job) or make(job))
    assert statuses() == ["corrected"] * 3
    assert len(made) == 1


def test_a_cluster_takes_whole_scans(raws, tmp_path):
    distributed = pytest.importorskip("distributed")
    (tmp_path / "in/no_bytes.h5").touch()
    settings = {"n_workers": 2, "processes": False, "dashboard_address": None}
    with distributed.LocalCluster(protocol="inproc", **settings) as cluster:
        assert statuses(scheduler=cluster, like_input=True) == [*["corrected"] * 3, "failed"]
    assert statuses(like_input=True) == [*["skipped"] * 3, "failed"]
    for name, raw in raws.items():
        dark = np.median(raw.darks, axis=0)
        counts = dark + raw.expected() * (np.median(raw.flats, axis=0) - dark)
        np.testing.assert_allclose(scans.read(tmp_path / "out" / name), counts, atol=1.1)


@pytest.fixture
def due(tmp_path, monkeypatch):
    """Call it to poll a watcher of the folder "in", so many seconds later."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "in").mkdir()
    run, clock = make_batch("in", "out"), [0.0]
    watcher = watching.Watcher(run.search, run.work.task, settle=10)
    monkeypatch.setattr(watching, "monotonic", lambda: clock[0])

    def poll(*steps):
        names = []
        for seconds in steps:
            clock[0] += seconds
            names += [source.split("/in/")[1].split("::")[0] for source in watcher.poll()[1]]
        return names

    return poll


def test_watching_waits_for_a_folder_to_stop_growing(due, tmp_path, raw):
    for start in (0, 16, 32):
        scans.write_tiffs(tmp_path / "in/a", raw.projections[start : start + 16], start=start)
        assert due(1, 8) == []
    assert due(2, 100) == ["a"]
    scans.write_tiffs(tmp_path / "in/flats", raw.flats)
    assert due(1, 10) == ["a"]


@pytest.mark.parametrize("sign", ["open here", "locked", "marked", "blank"])
def test_watching_waits_for_a_paused_file(due, tmp_path, raw, monkeypatch, sign):
    if sign != "open here":  # as if its writer were on another machine
        monkeypatch.setattr(watching, "_files_open_for_writing", set)
    settings = {"locking": sign == "locked", "libver": "latest" if sign == "marked" else "earliest"}
    with h5py.File(tmp_path / "in/a.h5", "w", **settings) as file:
        file["exchange/data"] = raw.projections
        file["exchange/data"][-1] *= sign != "blank"
        file.flush()
        assert due(1, 100, 100) == []
        file["exchange/data"][-1] = raw.projections[-1]
    assert due(1, 10, 10) == ["a.h5"]


def test_frames_wait_for_their_master(due, tmp_path, raw):
    scans.write_virtual_nxtomo(tmp_path / "in/a.nx", raw)
    with h5py.File(tmp_path / "in/a.nx", "r+"):
        assert due(1, 100, 100) == []
    assert due(1, 10, 10) == ["a.nx"]


def test_a_scan_that_grows_in_the_queue_waits(raws):
    run = make_batch("in/a.h5", "out")
    item = Item(run.search.run().scans[0], "a.h5", ["an earlier state"])
    assert run.work.run(item, lanes.Lanes(10**9)).status == "waiting"


def test_watching_corrects_scans_as_they_come(raws, tmp_path):
    stop = threading.Event()

    def on_result(result):
        if result.name == "a.h5":
            scans.write_dxchange(tmp_path / "in/late.h5", raws["b.h5"])
        if result.name == "late.h5":
            stop.set()

    stop_late = threading.Timer(60, stop.set)
    stop_late.start()
    try:
        results = batch(watch=True, settle=0.05, stop=stop, on_result=on_result)
    finally:
        stop_late.cancel()
    assert list(results) == [*raws, "late.h5"]
    scans.assert_close(scans.read(tmp_path / "out/late.h5"), raws["b.h5"].expected())
    assert len(table("out/summary.csv")) == 4
