"""What the first release wrote keeps opening, and its interrupted runs are done again."""

import os
import shutil
from pathlib import Path

import numpy as np
import pytest

from nabu_rings import correct_file, open_scan

from . import scans

RELEASED = Path(__file__).parent / "released"
OUTPUTS = {"out.h5": "dxchange", "out.nx": "nxtomo", "plain.h5": "hdf5", "out.tif": "tiff"}
OUTPUTS["folder"] = "tiff"
SETTINGS = {"method": "mean-subtraction", "backend": "cpu"}


@pytest.fixture
def folder(tmp_path):
    shutil.copytree(RELEASED, tmp_path, dirs_exist_ok=True)
    os.utime(tmp_path / "scan.h5", ns=(0, 10**18))
    return tmp_path


@pytest.mark.parametrize("name", OUTPUTS)
def test_outputs_open_whole_and_can_be_replaced(folder, name):
    scan, stored = open_scan(folder / name), scans.read(folder / name)
    assert (scan.format, scan.data_kind) == (OUTPUTS[name], "transmission")
    assert scan.pixel_size == pytest.approx(2.5e-6)
    np.testing.assert_array_equal(scan.angles, np.arange(12) * 15)
    np.testing.assert_array_equal(scan.read(), stored)
    arguments = {"format": scan.format, "overwrite": True, **SETTINGS}
    scans.assert_close(scans.correct(folder / "scan.h5", folder / name, **arguments), stored)


@pytest.mark.parametrize("suffix", [".nx", ".tif"])
def test_an_interrupted_run_is_done_again(folder, suffix):
    done = correct_file(folder / "scan.h5", folder / f"stopped{suffix}", resume=True, **SETTINGS)
    assert any("starting again" in warning for warning in done.warnings)
    scans.assert_close(open_scan(done.output).read(), scans.read(folder / f"out{suffix}"))
    assert not (folder / f"stopped{suffix}.partial").exists()
