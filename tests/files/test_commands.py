"""`correct` and `inspect` as typed, on made-up scans and on real ones."""

import json
import os
import shutil
import subprocess
import sys

import numpy as np
import pytest
from click.testing import CliRunner
from scipy.ndimage import median_filter

from nabu_rings import open_scan
from nabu_rings.cli import main
from nabu_rings.pipeline.table import METHODS

from . import scans


def run(*words):
    return CliRunner().invoke(main, list(map(str, words)), catch_exceptions=False)


def test_flags_reach_the_method(scan_file, raw, tmp_path):
    flags = "--method MUNCH --option sigma=2 --option wname=db3 --rows 1:4 --backend cpu --quiet"
    result = run("correct", scan_file, tmp_path / "out.h5", *flags.split())
    assert (result.exit_code, result.output) == (0, "")
    scans.assert_close(scans.read(tmp_path / "out.h5"), raw.expected(sigma=2, wname="db3")[:, 1:4])


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--method munch --option sigmo=2", "sigmo"),
        ("--method munch --option sigma=0", "sigma"),
        ("--option sigma", "KEY=VALUE"),
        ("--rows 3:99", "rows"),
        ("--dataset /nowhere", "nowhere"),
        ("--flats absent.tif", "absent.tif"),
        ("--max-memory plenty", "plenty"),
        ("--max-memory 4", "such as 2GB"),
    ],
)
def test_a_mistake_is_one_line_and_leaves_nothing(scan_file, tmp_path, flags, cause):
    result = run("correct", scan_file, tmp_path / "out.h5", *flags.split())
    assert result.exit_code == 2 and list(tmp_path.iterdir()) == [scan_file]
    last = result.output.splitlines()[-1]
    assert last.startswith("error: ") and cause in last


@pytest.mark.parametrize("command", ["correct", "inspect"])
@pytest.mark.parametrize(
    ("name", "cause"), [("a.png", "not written"), ("new/", "is a folder"), ("", "is the input")]
)
def test_a_wrong_name_for_the_output(scan_file, tmp_path, command, name, cause):
    result = run(command, scan_file, f"{tmp_path}/{name or scan_file.name}")
    assert result.exit_code == 2 and cause in result.output


def test_windows_too_wide_for_the_detector_get_a_warning(scan_file):
    assert "la_size=51 is over" in run("inspect", scan_file, "--method", "vo").output
    narrow = ["--option", "la_size=11", "--option", "sm_size=3"]
    assert "warning" not in run("inspect", scan_file, "--method", "vo", *narrow).output


def test_inspect_says_the_same_in_words_and_in_json(scan_file):
    facts = json.loads(run("inspect", scan_file, "--json").output)
    assert (facts["format"], facts["shape"], facts["flats"]) == ("dxchange", [48, 5, 64], [3])
    assert facts["correct"]["method"] == "auto"
    words = run("inspect", scan_file).output
    assert "48 of 5 rows x 64 columns" in words and all(note in words for note in facts["notes"])


def test_help_imports_nothing_heavy():
    code = "from nabu_rings.cli import main; import sys; main(['--help'], standalone_mode=False);"
    code += "print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "click" in modules and not {"numpy", "numba", "h5py", "rich"} & set(modules)


def stripiness(attenuation):
    profile = attenuation.mean(axis=0)
    return np.std(profile - median_filter(profile, (1, 7), mode="nearest"))


@pytest.mark.parametrize("backend", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("method", METHODS)
def test_the_tooth_loses_its_stripes(data_dir, tmp_path, method, backend):
    source, output = data_dir / "tooth.h5", tmp_path / "out.h5"
    assert run("correct", source, output, "--method", method, "--backend", backend).exit_code == 0
    names = ("data", "data_white", "data_dark", "theta")
    before = scans.Raw(*(scans.read(source, f"exchange/{name}") for name in names)).attenuation
    assert stripiness(-np.log(scans.read(output))) < stripiness(before) / 2


@pytest.mark.parametrize(
    ("name", "output", "shape", "said"),
    [
        ("neutron.tif", "out.tif", (459, 503), "214 values"),
        ("savu_tiff", "out.nx", (91, 135, 160), "from their neighbours: 1"),
        ("k11_diad/*.nxs", "out.nx", (3001, 22, 26), "100 flats"),
    ],
)
def test_real_scans_go_in_as_they_are(data_dir, tmp_path, name, output, shape, said):
    (source,) = data_dir.glob(name)
    result = run("correct", source, tmp_path / output)
    assert result.exit_code == 0 and said in result.output
    values = scans.read(tmp_path / output)
    assert values.shape == shape and np.isfinite(values).all() and values.min() > 0
    np.testing.assert_equal(open_scan(tmp_path / output).angles, open_scan(source).angles)


@pytest.mark.parametrize("name", ["24888.nxs", "i12_112482.nxs"])
def test_masters_without_frames_name_the_missing_file(data_dir, tmp_path, name):
    result = run("correct", data_dir / "masters_without_frames" / name, tmp_path / "out.nx")
    assert result.exit_code == 2 and not list(tmp_path.iterdir())
    assert ".hdf" in result.output or ".h5" in result.output


def test_a_master_with_several_detectors_names_their_missing_files(data_dir, tmp_path):
    result = run("inspect", shutil.copy(data_dir / "k11_diad/k11-18014.nxs", tmp_path))
    assert result.exit_code == 2 and "k11-18014-imaging.h5" in result.output


def test_resuming_a_finished_job_does_nothing_and_succeeds(scan_file, tmp_path):
    words = "correct", scan_file, tmp_path / "out.h5", "--method", "munch", "--resume", "--json"
    first = json.loads(run(*words).stdout)
    written = (tmp_path / "out.h5").stat().st_mtime_ns
    again = run(*words)
    assert again.exit_code == 0 and (tmp_path / "out.h5").stat().st_mtime_ns == written
    assert (first["n_bytes"], json.loads(again.stdout)["n_bytes"]) == (4 * 48 * 5 * 64, 0)
    assert (first["output"], first["rows"]) == (str(tmp_path / "out.h5"), [0, 5])
    other = run(*words, "--option", "sigma=3")
    assert other.exit_code == 2 and "--overwrite" in other.output


def test_the_module_runs_in_a_terminal_that_lacks_the_letters_of_a_name(scan_file):
    path = scan_file.rename(scan_file.with_name("样品.h5"))
    command = [sys.executable, "-m", "nabu_rings", "inspect", path, "--method", "munch"]
    done = subprocess.run(
        command, capture_output=True, env=os.environ | {"PYTHONIOENCODING": "cp1252"}
    )
    assert done.returncode == 0 and rb"\u6837\u54c1.h5" in done.stdout
