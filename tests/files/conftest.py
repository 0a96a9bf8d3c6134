import pytest

from nabu_rings.pipeline.files import runner

from . import scans


@pytest.fixture
def raw():
    return scans.raw_scan()


@pytest.fixture
def scan_file(tmp_path, raw):
    return scans.write_dxchange(tmp_path / "scan.h5", raw)


@pytest.fixture
def slab_height(monkeypatch):
    """Call it to cut the runs that follow into slabs of exactly so many rows."""

    def use(n_rows, overlaps=True):
        def plan(work, deringer, limit, todo, max_rows=None):
            cuts = [range(z, min(z + n_rows, rows.stop)) for rows in todo for z in rows[::n_rows]]
            return runner.Plan([work.slab(deringer, rows) for rows in cuts], overlaps)

        monkeypatch.setattr(runner, "plan_slabs", plan)

    return use
