import re
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from nabu_rings import open_scan
from nabu_rings.demo import run
from nabu_rings.demo.simulation import DEFECTS, simulate


def test_the_demo_leaves_its_files_and_prints_a_true_gain(cli):
    printed = cli("demo")
    before, after = map(float, re.findall(r"(?:before|after) +([\d.]+)%", printed))
    assert after < before / 3
    assert {path.name for path in Path("demo").iterdir()} == set(run.FILES)
    assert Image.open("demo/compare.png").width > 3000

    # The same from the files, with no reconstruction: the stripes are what the angles share.
    truth = simulate()
    corrected = -np.log(open_scan("demo/corrected.h5").read())
    left, given = (np.std((s - truth.perfect).mean(axis=0)) for s in (corrected, truth.striped))
    assert left < given / 2


def test_it_replaces_only_an_earlier_demo(cli, scan_file, monkeypatch):
    Path("mine").mkdir()
    Path("mine/report.html").write_text("kept")
    assert "not from an earlier demo" in cli("demo", "mine", status=2)
    assert [path.read_text() for path in Path("mine").iterdir()] == ["kept"]
    assert "cannot be made" in cli("demo", "mine/report.html", status=2)

    Path("corrected.h5").write_text("of the demo that made scan.h5")
    monkeypatch.setattr(run, "simulate", partial(simulate, (60, 8, 64)))
    cli("demo", ".")
    assert open_scan("corrected.h5").shape == (60, 8, 64)


@pytest.mark.parametrize("defect", DEFECTS, ids=lambda defect: defect.__name__)
def test_every_defect_makes_stripes(defect):
    scan = simulate((60, 8, 128), [defect])
    assert abs((scan.striped - scan.perfect).mean(axis=0)).max() > 0.005
