"""The two scores, on stripes and rings of known size."""

import numpy as np
import pytest

from nabu_rings.demo.simulation import project_rock
from nabu_rings.report.axis import find_geometry
from nabu_rings.report.geometry import Geometry
from nabu_rings.report.scores import score, stripe_strength

N_X, AXIS = 384, 193.3
X = np.arange(N_X)


def rock(seed, span):
    rng, angles = np.random.default_rng(seed), np.arange(0, span, 0.6) + 40 * seed
    sinogram = project_rock(rng, angles, AXIS, 1, N_X)[:, 0]
    return sinogram + rng.normal(0, 0.01, sinogram.shape), Geometry(angles, AXIS, N_X), rng


def test_the_strength_of_stripes_leaves_out_noise():
    noise, stripes = np.random.default_rng(0).normal(0, 0.1, (100, 4000)), np.zeros(4000)
    stripes[::40] = 0.2
    assert stripe_strength(noise) < 0.003  # a plain mean would give 0.01
    assert stripe_strength(noise + stripes) == pytest.approx(0.2 / 40**0.5, rel=0.05)


@pytest.mark.parametrize("span", [180, 360])
@pytest.mark.parametrize("seed", range(4))
def test_a_wide_ring_that_is_left_is_marked_and_one_that_is_gone_is_not(seed, span):
    clean, geometry, rng = rock(seed, span)
    place = AXIS + rng.choice((-1, 1)) * rng.uniform(50, 150)
    ring = rng.choice((-0.05, 0.05)) * np.exp(-(((X - place) / rng.uniform(6, 14)) ** 4))
    given = clean + ring + rng.normal(0, 0.01, N_X)
    [left] = score(given, clean + ring, geometry).warnings("it")
    assert "wide rings" in left
    assert "has stripes" in score(given, given - ring, geometry).warnings("it")[0]
    assert not score(given, clean, geometry).warnings("it")


@pytest.mark.parametrize("span", [180, 360])
def test_a_centred_tube_and_a_row_of_air_are_no_rings(span):
    clean, geometry, rng = rock(1, span)
    outer, inner = (np.sqrt(np.maximum(r**2 - (X - AXIS) ** 2, 0)) for r in (185, 175))
    for sinogram in (clean + 0.01 * (outer - inner), rng.normal(0, 0.01, clean.shape)):
        assert max(score(sinogram, sinogram, geometry).rings) < 0.001


def test_rings_are_unknown_without_opposite_views():
    sinogram, geometry, _ = rock(0, 120)
    assert score(sinogram, sinogram, find_geometry(sinogram, geometry.angles)).rings is None
