"""`auto` in slabs and in batches."""

import tracemalloc

import numpy as np
import pytest

from nabu_rings import AutoDeringer, OptionError, remove_rings
from nabu_rings.methods.auto.bands import Bands
from nabu_rings.methods.auto.operations import Operations

from ..synthetic import striped_sinograms


def test_the_number_of_threads_changes_nothing(threads):
    sinos, results = striped_sinograms((43, 24, 48)), []
    for count in (1, 3):
        threads(count)
        results.append(remove_rings(sinos, backend="cpu"))
    np.testing.assert_array_equal(*results)


@pytest.mark.parametrize("kind", ["attenuation", "transmission"])
@pytest.mark.parametrize("shape", [(1, 400, 600), (16, 40, 600), (40, 400, 1200)])
def test_scratch_memory_is_within_what_it_states(shape, kind, threads):
    threads(1)
    sinos = striped_sinograms(shape)
    deringer = AutoDeringer(shape, data_kind=kind)
    deringer.remove_rings(sinos[:1].copy())  # compiling takes memory too
    tracemalloc.start()
    deringer.remove_rings(sinos)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < deringer.scratch_bytes(len(sinos))


@pytest.mark.parametrize("angles", [[0, 1], "many", [np.nan] * 24, np.zeros((24, 1))])
def test_angles_that_do_not_fit_are_refused(angles):
    with pytest.raises(OptionError, match="angles must"):
        AutoDeringer((24, 48), angles)


def test_a_straight_line_has_no_detail_and_filters_have_their_adjoints():
    rng, bands = np.random.default_rng(0), Bands(Operations(), 70, 5, 3, True)
    line = np.broadcast_to(np.arange(70, dtype="f")[:, None], (1, 70, 5))
    assert abs(bands.split(line) * bands.is_detail).max() < 1e-4
    maps = rng.random((2, 70, 5), "f")
    other = rng.random(bands.split(maps).shape, "f")
    forward, backward = np.vdot(bands.split(maps), other), np.vdot(maps, bands.split.adjoint(other))
    assert forward == pytest.approx(backward, rel=1e-4)
