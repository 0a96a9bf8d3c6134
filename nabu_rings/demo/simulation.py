"""A simulated scan: a core of rock, a faulty detector, and the file that a beamline would save."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import h5py
import numpy as np
from numpy.random import Generator

N_GRAINS = 260
# Pores, two minerals close to the rock's own density, and a dense one.
GRAIN_DENSITIES = (0.0, 0.0, 0.8, 1.2, 1.2, 1.7)
ATTENUATION = 1.4  # through the middle of the core
PHOTONS = 40_000
DARK_LEVEL = 100
N_REFERENCES = 10
# The attribute by which a later demo knows that it may replace the file.
MARK = "simulated_by_nabu_rings"


def project_rock(rng: Generator, angles: np.ndarray, axis: float, n_z: int, n_x: int) -> np.ndarray:
    """Compute line integrals ``(n_angles, n_z, n_x)`` at `angles` in degrees, about `axis`."""
    radius, centre = 0.42 * n_x, n_x * (0.025 + 0.015j)
    towards = np.exp(-1j * np.radians(angles))
    out = np.zeros((len(angles), n_z, n_x))
    _add_disc(out[:, 0], axis + (centre * towards).real, radius, 1.0)
    out[:, 1:] = out[:, :1]
    for place, height, size in _spheres(rng, radius, n_z):
        columns = axis + ((centre + place) * towards).real
        excess = rng.choice(GRAIN_DENSITIES) - 1
        for z in range(n_z):
            if (section := size**2 - (z - height) ** 2) > 0:
                _add_disc(out[:, z], columns, np.sqrt(section), excess)
    return out * (ATTENUATION / (2 * radius))


def _spheres(rng: Generator, radius: float, n_z: int) -> list[tuple[complex, float, float]]:
    """Draw the place, height and radius of grains that do not touch, the largest first."""
    sizes = radius * np.minimum(0.014 * (1 + rng.pareto(1.3, N_GRAINS)), 0.16)
    spheres: list[tuple[complex, float, float]] = []
    for size in sorted(sizes, reverse=True):
        place = (0.97 * radius - size) * np.sqrt(rng.random()) * np.exp(2j * np.pi * rng.random())
        if all(abs(place - other) > size + its_size for other, _, its_size in spheres):
            spheres.append(
                (place, n_z * rng.uniform(0.2, 0.8) + size * rng.uniform(-0.5, 0.5), size)
            )
    return spheres


def _add_disc(sinogram: np.ndarray, centres: np.ndarray, radius: float, density: float) -> None:
    """Add to each pixel the area of the disc that is in front of it."""
    n_angles, n_x = sinogram.shape
    width = min(int(2 * radius) + 3, n_x)
    first = np.clip((centres - radius).astype(int), 0, n_x - width)[:, None]
    edges = np.clip((first + np.arange(width + 1) - 0.5 - centres[:, None]) / radius, -1, 1)
    areas = radius**2 * np.diff(edges * np.sqrt(1 - edges**2) + np.arcsin(edges))
    sinogram[np.arange(n_angles)[:, None], first + np.arange(width)] += density * areas


# The defects. Each changes a stack of transmission ``(n_angles, n_z, n_x)``.
def _errors(rng: Generator, stack: np.ndarray) -> np.ndarray:
    """Draw one value for each pixel. Most are small and a few are large, as on real detectors."""
    return np.clip(rng.standard_t(3, stack.shape[1:]), -10, 10)


def gain(rng: Generator, stack: np.ndarray) -> np.ndarray:
    """Add gains that changed since the flats, by pixel and by whole column."""
    return stack * np.exp(0.003 * _errors(rng, stack) + 0.0015 * _errors(rng, stack[:, :1]))


def non_linear(rng: Generator, stack: np.ndarray) -> np.ndarray:
    """Make pixels right in the open beam and wrong behind the sample."""
    return stack ** (1 + 0.002 * _errors(rng, stack))


def drifting(rng: Generator, stack: np.ndarray) -> np.ndarray:
    """Add gains that wander during the scan."""
    time = np.linspace(0, 1, len(stack))[:, None, None]
    wave = np.sin(2 * np.pi * rng.uniform(0.4, 1.2, stack.shape[1:]) * time)
    return stack * np.exp(0.003 * _errors(rng, stack) * wave)


def wide(rng: Generator, stack: np.ndarray) -> np.ndarray:
    """Add dust and flaws on the scintillator, many pixels across."""
    _, n_z, n_x = stack.shape
    z, x = np.ogrid[:n_z, :n_x]
    for place, strength in [(0.2, 0.05), (0.41, -0.03), (0.66, 0.04), (0.83, -0.05)]:
        across = (x - place * n_x) / (n_x * rng.uniform(0.01, 0.02))
        down = (z - n_z * rng.uniform(0.4, 0.6)) / rng.uniform(4, 7)
        stack = stack * (1 + strength * np.exp(-((across**2 + down**2) ** 2)))
    return stack


def dead(rng: Generator, stack: np.ndarray) -> np.ndarray:
    """Make one pixel in every row stuck, and another flicker."""
    stack = stack.copy()
    n_angles, n_z, n_x = stack.shape
    for z in range(n_z):
        stuck, flickering = rng.integers(n_x // 6, 5 * n_x // 6, 2)
        stack[:, z, stuck] = np.median(stack[:, z, stuck]) * rng.uniform(0.9, 1.1)
        stack[:, z, flickering] *= np.exp(0.1 * rng.standard_normal(n_angles))
    return stack


DEFECTS = gain, non_linear, drifting, wide, dead


class Simulation(NamedTuple):
    """Attenuation ``(n_angles, n_z, n_x)`` with and without the defects, with the same noise."""

    striped: np.ndarray
    perfect: np.ndarray
    angles: np.ndarray
    axis: float


def simulate(
    shape: Sequence[int] = (600, 24, 512), defects: Sequence[Callable] = DEFECTS, seed: int = 0
) -> Simulation:
    """Simulate half a turn, with the axis a little off the middle."""
    n_angles, n_z, n_x = shape
    rng = np.random.default_rng(seed)
    angles, axis = np.arange(n_angles) * 180 / n_angles, 0.507 * n_x
    expected = PHOTONS * np.exp(-project_rock(rng, angles, axis, n_z, n_x))
    striped = perfect = rng.poisson(expected) / PHOTONS
    for defect in defects:
        striped = defect(rng, striped)
    return Simulation(-np.log(striped, dtype="f"), -np.log(perfect, dtype="f"), angles, axis)


def write_dxchange(simulation: Simulation, path: Path) -> None:
    """Save as 16-bit counts in an uneven beam, with flats and darks. Two pixels see nothing."""
    _, n_z, n_x = simulation.striped.shape
    beam = PHOTONS * (1 - 0.3 * np.linspace(-1, 1, n_x) ** 2) * np.ones((n_z, 1))
    beam[n_z // 3, n_x // 4] = beam[2 * n_z // 3, 3 * n_x // 5] = 0
    repeats = np.ones((N_REFERENCES, n_z, n_x))
    with h5py.File(path, "w") as file:
        file.attrs[MARK] = True
        for name, counts in [
            ("data", beam * np.exp(-simulation.striped)),
            ("data_white", beam * repeats),
            ("data_dark", 0 * repeats),
        ]:
            values = np.clip(np.rint(counts + DARK_LEVEL), 0, 2**16 - 1).astype(np.uint16)
            file.create_dataset(f"exchange/{name}", data=values).attrs["axes"] = "theta:y:x"
        file.create_dataset("exchange/theta", data=simulation.angles).attrs["units"] = "degrees"
