"""Seeded sinograms for the tests."""

import numpy as np

NOISE = 0.01


def smooth_sinograms(shape, seed=0):
    """Attenuation of a few off-centre blobs on a faint background, without noise or stripes."""
    rng = np.random.default_rng(seed)
    n_z, n_angles, n_x = shape
    angles, x = np.linspace(0, np.pi, n_angles, endpoint=False)[:, None], np.linspace(-1, 1, n_x)
    sinos = np.full(shape, 0.2)
    for _ in range(5):
        centre = rng.uniform(0.1, 0.5) * np.cos(angles + rng.uniform(0, 2 * np.pi))
        blob = np.exp(-(((x - centre) / rng.uniform(0.15, 0.35)) ** 2))
        sinos += rng.uniform(0.2, 0.4) * np.linspace(1, 1.1, n_z)[:, None, None] * blob
    return sinos.astype(np.float32)


def noisy_sinograms(shape, seed=0):
    noise = np.random.default_rng([seed, 1]).normal(0, NOISE, shape)
    return (smooth_sinograms(shape, seed) + noise).astype(np.float32)


def striped_sinograms(shape, seed=0):
    """`noisy_sinograms` with fine stripes and, where there is room, a dead and a wide one."""
    sinos = noisy_sinograms(shape, seed)
    rng = np.random.default_rng([seed, 2])
    n_z, _, n_x = shape
    sinos += rng.normal(0, 0.02, (n_z, 1, n_x)).astype(np.float32)
    if n_x >= 40:
        for sino in sinos:
            sino[:, rng.integers(5, n_x // 3)] = 0.9
            left = rng.integers(n_x // 2, n_x - 10)
            sino[:, left : left + 4] *= 1.4
    return sinos


def distance(result, expected):
    """Relative L2 distance."""
    result, expected = np.asarray(result, np.float64), np.asarray(expected, np.float64)
    assert result.shape == expected.shape
    return np.linalg.norm(result - expected) / np.linalg.norm(expected)
