"""The simulated scans. Sample, dose, axis and defects all change with the name and the seed."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np
from scipy import ndimage

from . import defects as d
from . import phantoms

MIXED = {d.wide: 0.7, d.full: 0.8, d.partial: 0.6, d.drifting: 0.5, d.columns: 0.5, d.dead: 0.15}
TALL = (80, 360, 512)
GOLDEN_RATIO = (5**0.5 - 1) / 2


@dataclass(frozen=True)
class Recipe:
    defects: dict = field(default_factory=lambda: MIXED)
    phantom: Callable = phantoms.rock
    shape: tuple[int, int, int] = (16, 360, 512)
    degrees: float = 180
    radius: float = 1  # of the sample's disc, in half-widths of the detector
    axis_at: float = 0.5  # roughly, as a share of the width
    thickness: float = 1  # scales the attenuation, which is otherwise 1.3 to 2.3
    photons: float = 10_000  # in the open beam: one to three times this
    fan_degrees: float = 0  # half the opening
    cone_height: float = 0  # of the rows above the source's plane, in half-widths
    fringes: bool = False
    zingers: float = 0  # share of the values
    spot_width: float = 0  # of the zingers, in pixels
    lean_degrees: float = 0  # of the axis
    has_flat: bool = False  # whose pattern the flat-field does not quite cancel
    golden_order: bool = False
    rows_per_turn: float = 0  # that the sample rises in a helical scan


# A method is not told the angles of these.
BASIC = {
    **{f.__name__: Recipe({f: 1}) for f in (d.full, d.partial, d.drifting, d.wide, d.dead)},
    "columns": Recipe({d.columns: 1}),
    "mixed": Recipe(),
    "tube": Recipe(phantom=phantoms.cell),
    "clean": Recipe({}),
}
_TURN = Recipe(shape=(16, 720, 512), degrees=360)
ADDED = {
    "correlated": Recipe({d.correlated: 1}),
    "real-flat": Recipe({d.real_flat: 1}),
    "low-contrast": Recipe(phantom=phantoms.tissue, thickness=0.25),
    "2048-wide": Recipe({d.very_wide: 0.7} | MIXED, shape=(16, 720, 2048)),
    "low-counts": Recipe({f: 3 * k for f, k in MIXED.items() if f != d.partial}, photons=20),
    "wider-than-field": Recipe(phantom=partial(phantoms.rock, count=2700), radius=2),
    "360": _TURN,
    "half-acquisition": replace(_TURN, radius=1.75, axis_at=0.88),
    "fan-beam": replace(_TURN, shape=(16, 480, 512), fan_degrees=10),
    "120": Recipe(shape=(16, 240, 512), degrees=120),
    "fringes": Recipe(fringes=True),
    "zingers": Recipe(zingers=3e-4),
    "wire-120": Recipe(phantom=phantoms.wired_rock, shape=(16, 240, 512), degrees=120),
    "golden-order": Recipe(golden_order=True),
    "blob-over-axis": Recipe({d.blob_over_axis: 1}),
    "small-sample": Recipe({d.full: 1, d.drifting: 0.5}, shape=(16, 90, 160), radius=0.5),
    "half-tube": replace(_TURN, phantom=phantoms.cell, radius=1.75, axis_at=0.88),
    "dome": Recipe({d.full: 1}, phantoms.bead, (16, 180, 192), thickness=0.05),
    "dark-level": Recipe({d.dark_level: 1, d.full: 2}, photons=20),
    "module-steps": Recipe({d.module_steps: 1, d.full: 1}),
    "four-turns": Recipe({d.full: 1, d.drifting: 1}, shape=(16, 960, 256), degrees=1440),
    "helical": Recipe(shape=(16, 720, 256), degrees=720, rows_per_turn=12),
    "noisy-disc": Recipe(
        {d.full: 1}, phantoms.rough_disc, (1, 360, 1260), photons=600, thickness=0.6
    ),
    "thin-layers": Recipe(phantom=phantoms.cell, shape=(16, 180, 256)),
    "cone-beam": replace(_TURN, shape=(16, 480, 512), radius=0.95, fan_degrees=15, cone_height=0.5),
    "tall-wide": Recipe({d.wide: 1}, shape=TALL),
    "tall-mixed": Recipe(shape=TALL),
    "tall-tube": Recipe(phantom=phantoms.cell, shape=TALL),
    "scintillator": Recipe({}, shape=(48, 360, 512), has_flat=True),
    "leaning": Recipe({d.full: 1}, shape=(64, 240, 512), degrees=360, lean_degrees=0.25),
    "gamma-spots": Recipe({d.full: 1}, degrees=360, photons=1000, zingers=2e-3, spot_width=0.6),
    "photon-counting": replace(_TURN, defects={d.own_curves: 1}),
    "opaque": Recipe({d.dark_level: 0.1, d.full: 2}, photons=1000, thickness=3.5),
}
RECIPES = BASIC | ADDED


@dataclass
class Case:
    name: str
    striped: np.ndarray  # what the method is given
    reference: np.ndarray  # the same photon noise, without detector defects
    noiseless: np.ndarray
    angles: np.ndarray  # radians
    axis: float  # detector column of the rotation axis
    recipe: Recipe
    known_degrees: np.ndarray | None  # the angles, if a method is told them
    flat: np.ndarray | None = None

    def clean(self):
        """The same scan from a perfect detector."""
        return replace(self, striped=self.reference, flat=None)


def can_make(name):
    return d.real_flat not in RECIPES[name].defects or d.real_flat_path() is not None


def make_case(name, seed, shape=None):
    recipe = RECIPES[name]
    rng = np.random.default_rng([seed, list(RECIPES).index(name)])
    n_z, n_angles, n_x = shape or recipe.shape
    angles = np.linspace(0, np.radians(recipe.degrees), n_angles, endpoint=False)
    if recipe.golden_order:
        angles = np.arange(n_angles) * GOLDEN_RATIO % 1 * np.pi
    axis = (n_x - 1) * recipe.axis_at + rng.choice((-1, 1)) * rng.uniform(2, 7)
    rise = round(recipe.rows_per_turn * recipe.degrees / 360)
    half_angle, height = np.radians(recipe.fan_degrees), recipe.cone_height * n_x / 2
    crossed = round(2 * height * np.tan(half_angle))  # slices that a slanting ray goes through
    sample = recipe.phantom(rng, recipe.radius * n_x / 2, n_z + rise + crossed)
    if height:
        path = phantoms.project_cone(sample, angles, axis, n_z, n_x, half_angle, height)
    elif recipe.fan_degrees:
        path = phantoms.project_fan(sample, n_angles, axis, n_z, n_x, half_angle)
    else:
        path = phantoms.project(sample, angles, axis, n_z + rise, n_x)
        path = phantoms.lift(path, rise) if rise else path
    if recipe.lean_degrees:
        path = ndimage.rotate(path, recipe.lean_degrees, (0, 2), False, order=1, mode="nearest")
    path *= recipe.thickness * rng.uniform(1.3, 2.3) / np.percentile(path, 99.5)
    transmission = phantoms.propagate(path) if recipe.fringes else np.exp(-path)
    known = np.degrees(angles) % 360 if name in ADDED else None
    case = Case(name, *_acquire(recipe, rng, transmission, axis), angles, axis, recipe, known)
    if recipe.has_flat:
        case.striped, case.flat = d.scintillator(rng, case.striped)
    return case


def same_detector(seed, count, defect=d.wide, shape=None):
    """Scans of `count` different samples, by one detector with one kind of defect."""
    clean = [make_case("clean", seed * 100 + i, shape) for i in range(count)]
    faulty = (defect(np.random.default_rng(seed), np.exp(-c.reference), 1) for c in clean)
    return [replace(c, striped=-np.log(t).astype("f")) for c, t in zip(clean, faulty, strict=True)]


def _acquire(recipe, rng, transmission, axis):
    """Blur as a detector would, then add photon noise and defects. Returns attenuations."""
    photons = recipe.photons * 3 ** rng.random()
    ideal = ndimage.gaussian_filter(transmission, (0.6, 0, 0.6), mode="nearest")
    floor = 0.5 / photons
    noisy = np.maximum(rng.poisson(ideal * photons) / photons, floor)
    faulty = noisy
    if recipe.zingers:
        hits = (rng.random(ideal.shape) < recipe.zingers) * rng.uniform(0.5, 5, ideal.shape)
        faulty = noisy + ndimage.gaussian_filter(hits, (recipe.spot_width, 0, recipe.spot_width))
    strength = rng.uniform(0.75, 1.33)
    for defect, k in recipe.defects.items():
        where = (axis,) if defect is d.blob_over_axis else ()
        faulty = np.maximum(defect(rng, faulty, k * strength, *where), floor)
    return [-np.log(t).astype("f") for t in (faulty, noisy, ideal)]
