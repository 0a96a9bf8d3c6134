"""A batch gives what `correct` gives, goes on after a failure, and can be shared among jobs."""

import json
import shutil

import numpy as np
import pytest

from nabu_rings import InputError, OptionError, correct_file, fit_detector
from nabu_rings.report.scores import stripe_strength

from ..files import scans
from .beamtime import batch, command, statuses, table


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


def test_the_command_goes_on_after_a_bad_scan(raws, tmp_path):
    name = '=HYPERLINK("x"),;\n\udce9.h5'
    (tmp_path / "in" / name).write_bytes((tmp_path / "in/a.h5").read_bytes()[:5000])
    for number, raw in enumerate(raws.values()):
        raw.flats[:, 1, 7] = raw.flats[:, 2, number] = 0
        scans.write_dxchange(tmp_path / f"in/dead{number}.h5", raw)
    result = command()
    assert result.exit_code == 1
    assert "6 corrected, 1 failed" in result.output
    first, *others = table("out/summary.csv")
    assert (first["name"], first["status"]) == ('\'=HYPERLINK("x"),;\\n\\udce9.h5', "failed")
    assert "truncated" in first["error"]
    assert sorted(row["repaired_pixels"] for row in others) == [*"000222"]
    (pixel,) = table("out/bad_pixels.csv")
    assert [pixel[key] for key in ("row", "column", "bad_in", "of_scans")] == [*"1736"]

    (tmp_path / "in" / name).unlink()
    assert command().exit_code == 0
    assert len(table("out/summary.csv")) == 6


def test_a_cluster_does_the_work(raws, tmp_path):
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


def test_json_has_every_scan_and_what_was_left_out(raws, tmp_path):
    (tmp_path / "in/cut.h5").write_text("cut")
    (tmp_path / "in/volume.am").write_bytes(bytes(5000))
    plan = json.loads(command("--json", "--dry-run").stdout)
    assert (plan["counts"], plan["summary"]) == ({"planned": 3, "failed": 1}, None)
    done = json.loads(command("--json").stdout)
    assert [scan["name"] for scan in done["scans"] if not scan["error"]] == list(raws)
    assert done["scans"][0]["output"] == str(tmp_path / "out/a.h5")
    assert [each["path"] for each in done["left_out"]] == [str(tmp_path / "in/volume.am")]


def test_shards_share_a_folder_and_end_with_one_summary(raws, tmp_path):
    second = {}

    def start_second(result):  # while the first runs, and after another scan has arrived
        if not second:
            shutil.copy("in/a.h5", "in/0.h5")
            second.update(batch(shard="2/2"))
            states = {row["name"]: row["status"] for row in table("out/summary.csv")}
            assert states["day/c.h5"] == "waiting"

    assert list(batch(shard=(1, 2), on_result=start_second)) == ["a.h5", "day/c.h5"]
    assert list(second) == ["0.h5", "b.h5"]
    rows = table("out/summary.csv")
    assert sorted(row["name"] for row in rows if row["seconds"]) == ["0.h5", *raws]
    assert statuses() == ["skipped"] * 4
    assert statuses(shard="9/9") == []
    for shard in ("0/2", "3/2", "2", "1.5/2", (1, 2, 3), 2):
        with pytest.raises(OptionError, match="I/N"):
            batch(shard=shard)


def test_every_scan_gets_a_whole_report_of_its_own(raws, tmp_path):
    assert statuses(report=True) == ["corrected"] * 3
    for name in raws:
        page = (tmp_path / f"out/{name}.html").read_text("utf-8")
        assert f"Ring removal: {name[-4:]}<" in page and page.count("</html>") == 1
    assert statuses(report=True) == ["skipped"] * 3
    (tmp_path / "out/a.h5.html").write_text("with my remarks")
    assert statuses(report=True, sigma=3, dry_run=True) == ["failed", "planned", "planned"]
    assert statuses(sigma=3) == ["corrected"] * 3
    assert [path.name for path in tmp_path.glob("out/**/*.h5.html")] == ["a.h5.html"]


def test_wide_rings_mark_a_scan(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "in").mkdir()
    angles, x = np.arange(120) * 1.5, np.linspace(-1, 1, 160)
    sway = 0.1 * np.cos(np.radians(angles))[:, None, None]
    disc = np.sqrt(np.maximum(0.64 - (x - sway) ** 2, 0)) * np.ones((2, 1))
    for name, height in {"clean": 0, "ringed": 0.05}.items():
        light = np.exp(-disc - height * np.exp(-(((x - 0.35) / 0.07) ** 2))).astype("f4")
        scans.write_dxchange(
            f"in/{name}.h5", scans.Raw(light, np.ones_like(light[:1]), None, angles)
        )
    batch(sigma=0.01, levels=1)
    ringed, clean = table("out/summary.csv")
    assert (ringed["name"], ringed["status"]) == ("ringed.h5", "doubtful")
    assert "wide rings" in ringed["warnings"] and "wide rings" not in clean["warnings"]
    assert float(ringed["wide_rings_after_percent"]) > 3 * float(clean["wide_rings_after_percent"])


def test_one_model_serves_every_scan(raws, tmp_path):
    shutil.rmtree("in/day")
    shutil.copy("in/a.h5", "in/b.h5")
    with pytest.raises(InputError, match="does not exist"):
        batch(method="auto", defects_from="in/model.h5")
    model = fit_detector("in/a.h5", backend="cpu")
    model.save("in/model.h5")
    assert list(batch(dry_run=True)) == ["a.h5", "b.h5"]
    alone = correct_file("in/b.h5", "alone.h5", backend="cpu", defects_from=model).output
    for given in (model, "in/model.h5"):
        for status in ("corrected", "skipped"):
            assert statuses(method="auto", defects_from=given) == [status] * 2
        np.testing.assert_array_equal(scans.read(tmp_path / "out/b.h5"), scans.read(alone))
    fit_detector("in/a.h5", backend="cpu", strength=0.5).save("in/model.h5", overwrite=True)
    assert statuses(method="auto", defects_from="in/model.h5", dry_run=True) == ["planned"] * 2
