"""The recipes of docs/pipelines.md, with the real nabu, algotom and httomo: ``make recipes``."""

import os
import re
import socketserver
import subprocess
import sys
import threading
from pathlib import Path

import h5py
import numpy as np
import pytest
import tifffile
import yaml
from skimage.transform import iradon

from nabu_rings import fit_detector, open_corrected, remove_rings
from nabu_rings.demo.simulation import simulate

from ..synthetic import distance
from .nabu_runs import as_counts, write_scan

pytest.importorskip("httomo", reason="run by `make recipes`")

ROOT = Path(__file__).parents[2]
SECTIONS = re.split("^## ", (ROOT / "docs/pipelines.md").read_text("utf-8"), flags=re.M)
SIMULATION = simulate((180, 16, 160))


def block(title, language):
    (section,) = [text for text in SECTIONS if text.startswith(title)]
    return re.search(rf"^```{language}\n(.*?)^```", section, re.M | re.S)[1]


@pytest.fixture(scope="module")
def scan(tmp_path_factory):
    raw = as_counts(SIMULATION.striped, SIMULATION.angles)
    return write_scan(tmp_path_factory.mktemp("scan"), raw)


@pytest.fixture(autouse=True)
def folder(scan, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    Path("scan.nx").write_bytes(scan.read_bytes())


def nabu_slice(commands):
    subprocess.run(["bash", "-ec", commands], check=True)
    with h5py.File("slice.hdf5") as file:
        return file["entry0000/reconstruction/results/data"][0]


def test_nabu_gives_the_same_slice_inside_and_from_a_file():
    # nabu would estimate the axis from the raw frames in one, and from corrected ones in the other.
    config = block("Inside nabu", "ini").replace("centered", str(SIMULATION.axis))
    Path("nabu.conf").write_text(config)
    inside = nabu_slice(block("Inside nabu", "sh"))
    assert distance(nabu_slice(block("From a corrected file", "sh")), inside) < 1e-4
    assert Path("corrected_nabu.log").exists()
    sample = iradon(np.roll(SIMULATION.perfect[:, 8], -1, axis=1).T, SIMULATION.angles)
    assert np.corrcoef(inside[30:-30, 30:-30].flat, sample[30:-30, 30:-30].flat)[0, 1] > 0.8


def test_algotom_gives_a_slice_with_fewer_rings():
    exec(block("With algotom", "python"), names := {})
    centre = names["find_center_vo"](names["sinogram"])
    striped, truth = (
        names["fbp_reconstruction"](np.exp(-stack[:, 8]), centre, names["angles"], gpu=False)
        for stack in (SIMULATION.striped, SIMULATION.perfect)
    )
    assert abs(centre - SIMULATION.axis) < 1
    assert distance(names["image"], truth) < distance(striped, truth) / 1.5


def test_the_stage_gives_what_open_corrected_does():
    exec(block("A stage", "python"), names := {})
    assert distance(names["transmission"], open_corrected("scan.nx")[:, 8:]) < 1e-5


@pytest.fixture
def httomo():
    """Run a pipeline. httomo sends its log to a server, so it gets one that drops it."""

    class Dropping(socketserver.StreamRequestHandler):
        def handle(self):
            self.rfile.read()

    def run(steps, **keywords):
        Path("pipeline.yaml").write_text(yaml.safe_dump(steps, sort_keys=False))
        host, port = server.server_address
        log = ["--syslog-host", host, "--syslog-port", str(port)]
        command = ["nabu-rings", "httomo", "run", *log, "scan.nx", "pipeline.yaml", "."]
        return subprocess.run(command, **{"check": True} | keywords)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Dropping) as server:
        threading.Thread(target=server.serve_forever, args=[0.05]).start()
        yield run
        server.shutdown()


def example():
    return yaml.safe_load((ROOT / "examples/httomo_pipeline.yaml").read_text())


def saved():
    return tifffile.imread(sorted(Path().rglob("*.tif")))


def test_httomo_runs_the_example(httomo):
    from httomolib.prep.phase import paganin_filter

    httomo(steps := example())
    expected = paganin_filter(open_corrected("scan.nx")[...], **steps[2]["parameters"])
    assert distance(saved(), expected) < 1e-5


def test_httomo_takes_a_model_a_preview_and_a_classic_method(httomo):
    (loader, *_, save), (auto,) = example(), yaml.safe_load(block("Inside httomo", "yaml"))
    preview = {"detector_y": {"start": 5, "stop": 9}, "detector_x": {"start": 10, "stop": 150}}
    loader["parameters"]["preview"] = preview
    (model := fit_detector("scan.nx", strength=0.5)).save("detector.h5")
    vo = auto | {"method": "remove_rings", "parameters": {"method": "vo", "sm_size": 5}}
    httomo([loader, auto, vo, save])
    given = open_corrected("scan.nx", model)[:, 5:9, 10:150]
    expected = remove_rings(given, "vo", "projections", sm_size=5, data_kind="transmission")
    assert distance(saved().swapaxes(0, 1), expected) < 1e-5 < distance(given, expected)


def test_httomo_is_refused_auto_after_another_step(httomo):
    loader, auto, paganin, _ = example()
    done = httomo([loader, paganin, auto], check=False, capture_output=True, text=True)
    assert done.returncode and "right after the loader" in done.stderr
