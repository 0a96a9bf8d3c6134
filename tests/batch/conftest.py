import pytest

from ..files import scans
from ..files.conftest import raw, slab_height  # noqa: F401


@pytest.fixture
def raws(tmp_path, monkeypatch):
    """Three scans in the folder "in" of the working directory."""
    monkeypatch.chdir(tmp_path)
    raws = {name: scans.raw_scan(seed=i) for i, name in enumerate(["a.h5", "b.h5", "day/c.h5"])}
    (tmp_path / "in/day").mkdir(parents=True)
    for name, own in raws.items():
        scans.write_dxchange(tmp_path / "in" / name, own)
    return raws
