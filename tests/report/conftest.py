import pytest
from click.testing import CliRunner

from nabu_rings.cli import main
from nabu_rings.demo.simulation import simulate, write_dxchange


@pytest.fixture(scope="session")
def simulation():
    return simulate((150, 40, 128))


@pytest.fixture
def scan_file(simulation, tmp_path):
    write_dxchange(simulation, tmp_path / "scan.h5")
    return tmp_path / "scan.h5"


@pytest.fixture
def cli(tmp_path, monkeypatch):
    """Runs ``nabu-rings`` in the test's folder, and checks its exit status."""
    monkeypatch.chdir(tmp_path)

    def run(*words, status=0):
        result = CliRunner().invoke(main, list(map(str, words)), catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result.output

    return run
