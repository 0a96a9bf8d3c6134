"""The snippets of the README and the guides, and the examples: they run, and reduce stripes."""

import re
import runpy
import shlex
import sys
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

from nabu_rings import DetectorModel, fit_detector, open_scan
from nabu_rings.cli import main
from nabu_rings.demo.simulation import simulate, write_dxchange
from nabu_rings.methods.base import Deringer
from nabu_rings.pipeline.files.processing import make_processing

ROOT = Path(__file__).parents[2]
GUIDES = ["index", "model", "methods", "seeing", "architecture"]
PAGES = [ROOT / "README.md", *(ROOT / "docs" / f"{name}.md" for name in GUIDES)]
EXAMPLES = sorted((ROOT / "examples").glob("*.py"))


def blocks(language):
    pattern = rf"^```{language}\n(.*?)^```"
    return [
        (page.stem, block)
        for page in PAGES
        for block in re.findall(pattern, page.read_text("utf-8"), re.M | re.S)
    ]


COMMANDS = {
    shlex.join(words): words[1:]
    for _, block in blocks("sh")
    for line in block.splitlines()
    if (words := shlex.split(line, comments=True))[:1] == ["nabu-rings"]
    and words[1:] not in (["demo"], ["doctor"])  # tests/report runs these two
    and words[1] != "view"  # and tests/view this, which never ends
}


@pytest.fixture(scope="module")
def simulation():
    """The demo's scan, but smaller."""
    return simulate((200, 16, 256))


@pytest.fixture(autouse=True)
def folder(simulation, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("demo").mkdir()
    write_dxchange(simulation, Path("demo/scan.h5"))


def stripes(stack):
    """Of ``(n_angles, n_z, n_x)``: the steps between columns that all angles share."""
    return np.std(np.diff(stack.mean(axis=0)))


def assert_fewer_stripes(path, simulation):
    scan = open_scan(path)
    result = make_processing(scan, "munch").attenuation(range(scan.shape[1]))
    given = stripes(simulation.striped - simulation.perfect)
    assert stripes(result - simulation.perfect) < given / 2


def test_the_readme_is_covered():
    assert sum(page == "README" for page, _ in blocks("python")) >= 2
    commands = {words[0] for words in COMMANDS.values()}
    assert commands == {"inspect", "compare", "correct", "batch", "fit"}


@pytest.mark.parametrize("command", COMMANDS)
def test_commands(command, simulation):
    words = COMMANDS[command]
    if "--defects-from" in words:
        fit_detector("demo/scan.h5").save(words[-1])
    result = CliRunner().invoke(main, words, catch_exceptions=False)
    assert result.exit_code == 0, result.output
    if words[0] == "correct":
        assert_fewer_stripes(words[2], simulation)
    elif words[0] == "batch":
        assert_fewer_stripes(Path(words[3], "scan.h5"), simulation)
    elif words[0] == "fit":
        assert DetectorModel.load(words[2]).shape == (16, 256)
    elif words[0] == "compare":
        assert Path(words[2]).stat().st_size > 100_000
    else:
        assert "200 of 16 rows" in result.output


@pytest.mark.parametrize("code", [pytest.param(code, id=page) for page, code in blocks("python")])
def test_python_snippets(code, simulation, monkeypatch):
    """Every call on an array is watched, so a snippet that changes nothing fails."""
    apply, gains = Deringer.apply, []

    def watched(deringer, data, output=None, layout="sinograms"):
        order = (0, 1, 2) if layout == "projections" else (1, 0, 2)
        given = stripes(data.transpose(order))
        outcome = apply(deringer, data, output, layout)
        gains.append(given / stripes((data if output is None else output).transpose(order)))
        return outcome

    if "correct_file" not in code:
        monkeypatch.setattr(Deringer, "apply", watched)
    exec(code, names := {})
    if "open_corrected" in code:
        left = -np.log(names["corrected"][...]) - simulation.perfect
        gains.append(stripes(simulation.striped - simulation.perfect) / stripes(left))
    outputs = list(Path().glob("*.h5"))
    assert outputs or gains
    assert all(gain > 2 for gain in gains)
    for output in outputs:
        assert_fewer_stripes(output, simulation)


@pytest.mark.filterwarnings("ignore::nabu_rings.NonFiniteWarning")
@pytest.mark.parametrize("example", EXAMPLES, ids=lambda path: path.name)
def test_examples(example, simulation, monkeypatch):
    monkeypatch.setattr(sys, "argv", [str(example), "demo/scan.h5", "output.h5"])
    runpy.run_path(str(example), run_name="__main__")
    assert_fewer_stripes("output.h5", simulation)
