"""Every guess about an input: what names mean, the layout, missing units, and unmarked flats.

A reader gives what a file states. Where that is not enough, it or `open_scan` asks here. If two
readings would give different images and nothing settles it, the answer is an error that names the
flag to give. Only the kind of data is guessed elsewhere, in `preprocessing.data_kind`.
"""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np

from ..errors import InputError, flag
from ..preprocessing.data_kind import sample_indices
from .frames import Frames, Images, runs
from .messages import note, warn
from .scan import Scan
from .units import DEGREES, KEV_PER_JOULE, MAX_PIXEL_SIZE, factor

# ---- The roles of files, folders and datasets, by their names

SURE_ROLES = {"darks": {"dark"}, "flats": {"flat", "ob"}}
# A sample can have one of these names too.
LOOSE_ROLES = {
    "darks": {"black", "dar", "dc", "df", "di"},
    "flats": {"white", "bright", "ref", "ff", "bg", "bkg", "blank", "air", "empty", "io"},
}
# A folder with one of these names can hold both flats and darks.
GENERAL = {"ref", "bg", "calib", "calibration"}
BEFORE = {"before", "pre", "start", "begin", "first", "initial"}
AFTER = {"after", "post", "end", "last", "final"}
PROJECTIONS = {"tomo", "proj", "projs", "projection", "projections", "radio", "radios", "ct"}
RAW = PROJECTIONS | {"raw"}
SINOGRAMS = {"sino", "sinos", "sinogram", "sinograms"}
SLICE_WORDS = {"rec", "reco", "recon", "recons", "reconstructed", "reconstruction", "slices"}
AVERAGES = {"avg", "mean", "median", "hst"}
# Words that say nothing of the sample.
FILLERS = {"field", "fields", "current", "image", "images", "img", "frame", "frames", "data"}
FILLERS |= {"tif", "tifs", "tiff", "tiffs", "fits", "edf"} | RAW | AVERAGES
# Neutron instruments take these with absorbers in the beam, to measure the scatter.
BLACK_BODIES = "bb"
# Other ways to write those words. They are applied in turn, to a name in lower case.
SPELLINGS = [
    (r"(?<![^\W_])i0(?![^\W_])", "io"),
    (r"open[\W_]?beams?", " ob "),
    (r"bak(?=_\d)", " flat"),  # at ALS, joined to the sample's name
    (r"drk(?=_\d)", " dark"),
    (
        r"(?<![a-z])(pre|post)?(flat|dark|white|bright|ref|blank)(?:field|image|frame|current)?s?"
        r"(before|after|pre|post|end)?(?![a-z])",
        r" \1 \2 \3 ",
    ),
]
# What file managers add to the name of a copy.
COPY_MARK = re.compile(r"\bcop(y|ie|ia)\b|\bkopie\b|\(\d+\)$", re.IGNORECASE)
# No scan has fewer images than the first. Few series of flats have as many as the second.
MIN_SCAN_FILES, MANY_FLATS = 8, 24
# Fewer files than this are single images, and not a series.
MIN_SERIES_FILES = 3

_ROLE_WORDS = set().union(*SURE_ROLES.values(), *LOOSE_ROLES.values())
_NOT_THE_SAMPLE = _ROLE_WORDS | GENERAL | BEFORE | AFTER | FILLERS

Tokens = tuple[str, ...]


@dataclass(frozen=True)
class Name:
    """What a name says beyond the name of a sample."""

    role: str | None  # "flats" or "darks"
    is_sure: bool  # whether a word of `SURE_ROLES` says so
    is_general: bool  # whether it suits a folder of both, as refs and flats_darks do
    when: int  # -1 for "before", 1 for "after", else 0
    others: frozenset[str]  # its words and numbers that are neither the sample's nor about its role
    n_shared: int  # how many words and numbers of the sample's name it has

    @property
    def rank(self) -> tuple[bool, bool, int]:
        """Among several names for a role, only those of the lowest rank count."""
        return bool(self.others), not self.is_sure, -self.n_shared


@lru_cache(2**16)
def tokens_of(name: str) -> Tokens:
    """Split a name into lower-case words and numbers.

    A number stays with the word before it, so ``scan_2`` gives ``scan`` and ``scan#2``. After a
    role it counts the series, and so does a letter: ``flat_2`` gives ``flat`` and ``#2``.
    """
    name = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower()
    for pattern, usual in SPELLINGS:
        name = re.sub(pattern, usual, name)
    tokens, word, follows_role = [], "^", False
    for part in re.findall(r"[^\W\d_]+|\d+", name):
        if part.isdecimal():
            tokens.append(f"{'' if follows_role else word}#{part.lstrip('0')}")
        elif follows_role and len(part) == 1:
            tokens.append(f"#{part}")
        else:
            tokens.append(word := part)
            follows_role = part in _ROLE_WORDS or (follows_role and part in _NOT_THE_SAMPLE)
    return tuple(tokens)


def sample_of(tokens: Iterable[str]) -> frozenset[str]:
    """Return the words and numbers that can only be part of a sample's name."""
    return frozenset(t for t in tokens if t not in _NOT_THE_SAMPLE and t[0] != "#")


@lru_cache(2**16)
def read_name(tokens: Tokens, sample: Tokens = (), home: Tokens = ()) -> Name:
    """Read a name beside that of a sample, whose own words mark no role: see white_oak_dark.

    The name of the sample's folder, `home`, counts only where it is repeated whole.
    """
    rest = set(Counter(tokens) - Counter({*sample, *home * set(home).issubset(tokens)}))
    if not (sample_of(tokens) or rest & _ROLE_WORDS):
        rest = set(tokens)  # dark_1 is a dark, also beside dark_chocolate_1
    sure, loose = (
        [role for role, words in table.items() if words & rest]
        for table in (SURE_ROLES, LOOSE_ROLES)
    )
    role = next(iter(sure + loose), None)
    if "flats" in sure and "darks" in loose:
        role = "darks"  # as in flat_dc
    is_general = len(sure) > 1 or (bool(GENERAL & rest) and not rest & (_ROLE_WORDS - GENERAL))
    when = bool(AFTER & rest) - bool(BEFORE & rest)
    n_shared = len(set(tokens) - rest - FILLERS)
    return Name(role, bool(sure), is_general, when, sample_of(rest), n_shared)


def role_of(name: str) -> str | None:
    """Return ``"flats"`` or ``"darks"`` if a word in a name marks that role."""
    return read_name(tokens_of(name)).role


def role_of_array(name: str) -> str | None:
    """Return the role of a name or a path such as ``/exchange/data_white``, with no other words."""
    said = read_name(tokens_of(name.rpartition("/")[2]))
    return None if said.others else said.role


def is_generic(name: str) -> bool:
    """Return whether a folder's name, such as Tomo or raw_tiffs, says nothing of the sample."""
    return bool(tokens := tokens_of(name)) and FILLERS.issuperset(tokens)


def is_named_as_slices(name: str) -> bool:
    return not SLICE_WORDS.isdisjoint(tokens_of(name))


def refuse_a_scan_as(name: Name, where: object, frames: Frames, lengths: tuple[int, int]) -> None:
    """Refuse flats or darks that could be another scan. `lengths` are theirs and the scan's."""
    role = str(name.role)
    if could_be_a_scan(name, *lengths):
        doubt = "its series is as long as a scan"
    elif sign := sign_of_a_sample(name, frames):
        doubt = f"seems to show {sign}"
    else:
        return
    raise InputError(
        f"{where} is named as {role}, but {doubt}: name the {role} with {flag(role)}, or give"
        f" {flag(role, 'none')}"
    )


def could_be_a_scan(name: Name, n_files: int, n_projections: int) -> bool:
    """Return whether a series that is named as flats or darks is as long as another scan."""
    if name.is_sure and not name.others:
        is_as_long = 0.9 * n_projections <= n_files <= 1.1 * n_projections
        return is_as_long and n_files >= MANY_FLATS and not name.when
    is_same = n_files >= MIN_SCAN_FILES and abs(n_files - n_projections) <= 1
    return is_same or n_files >= max(MANY_FLATS, n_projections / 2)


# ---- The layout of a stack

ANGLE_NAME = re.compile(r"theta|angle|rot|omega|phi|tilt", re.IGNORECASE)
FRAME_AXIS = re.compile(rf"{ANGLE_NAME.pattern}|^(proj|frame|t$|time$)")
X_AXIS = re.compile(r"(^|_)(x|col(umn)?s?|width|horizontal)(_|$)")
Y_AXIS = re.compile(r"(^|_)([yz]|rows?|slices?|height|vertical)(_|$)")
# No scan has fewer angles than the first, and few have fewer than the second.
FEWEST_ANGLES, FEW_ANGLES = 8, 32
# Stripes are sought at this many places along each axis, among at most this many lines.
N_PLACES, MAX_LINES = 8, 256
# They must be this share of the pixel-to-pixel variance, and this many times that the other way.
MIN_STRIPE_SHARE, MIN_STRIPE_RATIO = 0.05, 6
# The sample must vary with the angle by this share of how it varies with the row.
MIN_TURNING = 0.1


def axes_by_name(axis_names: Sequence[str]) -> tuple[str | None, tuple[int, int, int]]:
    """Return the layout that the names of three axes state, and the axes' order with x last."""
    names = [name.lower() for name in axis_names]
    angle = next((i for i, name in enumerate(names) if FRAME_AXIS.search(name)), None)
    is_x, is_y = ([bool(axis.search(name)) for name in names] for axis in (X_AXIS, Y_AXIS))
    # An image is often labelled y:x whatever it shows. In another order, they are the detector's.
    if angle is None and sum(is_x) == sum(is_y) == 1 and is_y[1:2] + is_x[2:] != [True, True]:
        angle = next((i for i in range(len(names)) if not is_x[i] and not is_y[i]), None)
    if len(names) != 3 or angle is None:
        return None, (0, 1, 2)
    first, second = (i for i in range(3) if i != angle)
    is_swapped = is_x[first] or (is_y[second] and not is_y[first] and names[first] != ".")
    y, x = (second, first) if is_swapped else (first, second)
    return ("projections", (angle, y, x)) if angle < y else ("sinograms", (y, angle, x))


def with_layout(scan: Scan) -> Scan:
    """Settle the layout of a stack that does not state it, or refuse the stack."""
    n_images, n_lines, _ = scan.projections.images.shape
    n_angles = None if scan.angles is None else len(scan.angles)
    heights = {series.frames.shape[1] for series in scan.flats + scan.darks} - {1}
    words = set(tokens_of(scan.dataset or scan.path.stem))
    if n_images != n_lines and (n_angles in (n_images, n_lines) or heights):
        is_projections = n_angles == n_images or (n_angles != n_lines and n_images not in heights)
        return scan.stored_as("projections" if is_projections else "sinograms")
    if min(n_images, n_lines) < FEWEST_ANGLES:
        is_projections, why = n_images >= FEWEST_ANGLES, "its shape"
    elif (found := _stripes_cross_images(scan.projections.images)) is not None:
        is_projections, why = found, "the direction of its stripes"
    elif words & (SINOGRAMS | PROJECTIONS - {"tomo", "ct"}):
        is_projections, why = not words & SINOGRAMS, "its name"
    elif min(n_images, n_lines) < FEW_ANGLES <= max(n_images, n_lines):
        is_projections, why = n_images > n_lines, "its shape"
    else:
        raise InputError(
            f"{scan.path} does not say whether it holds {n_images} projections of {n_lines} rows or"
            f" {n_images} sinograms of {n_lines} angles: give {flag('layout', 'projections')} or"
            f" {flag('layout', 'sinograms')}. For reconstructed slices, use `nabu-rings slices`,"
            " or give --slices to compare, view or batch"
        )
    layout = "projections" if is_projections else "sinograms"
    note(f"the layout is not stated: taken as {n_images} {layout}, by {why}")
    return scan.stored_as(layout)


def refuse_sinograms_as_frames(scan: Scan) -> None:
    """Raise an `InputError` if numbered files, which are usually projections, show otherwise."""
    images = scan.projections.images
    if min(images.shape[:2]) >= FEWEST_ANGLES and _stripes_cross_images(images) is False:
        raise InputError(
            f"the images of {scan.path} have stripes as sinograms do: give"
            f" {flag('layout', 'sinograms')}, or else {flag('layout', 'projections')}"
        )


def _stripes_cross_images(images: Images) -> bool | None:
    """Tell if the detector's own pattern is the same in all images, or in all lines of each.

    That pattern changes from one pixel to the next, and stays as the sample turns. Return None
    if it shows in neither direction or in both.
    """
    n_images, n_lines, n_x = images.shape
    top = max(0, (n_lines - MAX_LINES) // 2)
    lines = range(top, min(n_lines, top + MAX_LINES))
    n_places = min(N_PLACES, n_images // 2, len(lines) // 2)
    firsts, tops = (np.linspace(0, n - 2, n_places).astype(int) for n in (n_images, len(lines)))
    pairs = (images.values(range(first, first + 2), lines, "f4") for first in firsts.tolist())
    places = [pair[:, np.add.outer(tops, [0, 1])].astype(float) for pair in pairs]
    # The axes: a place among the images, one of two images, and the same for the lines.
    values = np.nan_to_num(np.array(places), posinf=0, neginf=0)
    here, fine = values[:, 0, :, 0], np.diff(values, 2)

    def share_that_stays(steps: np.ndarray, axis: int) -> float:
        limit = np.percentile(np.abs(steps), 80)  # so that the sample's few edges count little
        steps = steps.clip(-limit, limit) if limit else steps
        power, of_mean = np.sum(steps**2) / n_places, np.sum(steps.mean(axis) ** 2)
        return float((n_places * of_mean - power) / ((n_places - 1) * power)) if power else 0.0

    in_images = share_that_stays(fine[:, 0, :, 0] - fine[:, 0, :, 1], 0)
    in_lines = share_that_stays(fine[:, 0, :, 0] - fine[:, 1, :, 0], 1)
    weak, strong = sorted([in_images, in_lines])
    chance = 8 / n_places**1.5 / np.sqrt(n_x)  # four standard errors of a share in pure noise
    is_clear = strong > max(MIN_STRIPE_SHARE, chance, MIN_STRIPE_RATIO * weak)
    # The edges of upright rods are the same in all rows, and can pass for stripes. But then the
    # coarse shapes stay too, which a turn would change.
    axis = int(in_lines > in_images)
    coarse = np.array([part.mean(axis=2) for part in np.array_split(here, min(n_x, 16), axis=2)])
    turns = coarse.var(axis=1 + axis).mean() > MIN_TURNING * coarse.var(axis=2 - axis).mean()
    return not axis if is_clear and turns else None


# ---- Numbers without a unit

# A motor must move by this many degrees to be taken for the rotation.
MIN_ROTATION = 20


def likely_unit(quantity: str, value: float) -> float:
    """Return in metres or keV the unit of a ``"pixel_size"``, ``"distance"`` or ``"energy"``."""
    if quantity == "pixel_size":
        return 1 if value < MAX_PIXEL_SIZE else 1e-6
    if quantity == "distance":
        return 1 if value < 5 else 1e-3
    return KEV_PER_JOULE if value < 1e-9 else 1e-3 if value > 1e3 else 1


def in_degrees(angles: np.ndarray, unit: str, where: object) -> np.ndarray:
    """Convert angles to degrees. Raise an `InputError` if their values contradict their unit.

    With no unit, fractional values within one turn in radians are taken as radians.
    """
    finite = angles[np.isfinite(angles)]
    span, largest = (np.ptp(finite), np.abs(finite).max()) if len(finite) else (0, 0)
    step = span / max(1, len(finite) - 1)

    def is_a_scan_in(other: str) -> bool:
        spans = np.array([span, span + step]) * DEGREES[other]
        return len(finite) > 2 and bool(np.isclose(spans[:, None], [180, 360], 0.01).any())

    size = factor(unit, DEGREES)
    if not unit:
        size = 1.0
        if span > 1 and largest <= 2 * np.pi * 1.01 and np.any(finite % 1):
            note(f"the angles have no unit and span {span:.3g}: taken as radians")
            size = DEGREES["rad"]
    if size is None:
        fault = f"have the unknown unit {unit!r}"
    elif size == 1 and unit and is_a_scan_in("rad"):
        fault = f"are said to be in {unit}, but span {span:.4g} as radians do"
    elif size == DEGREES["rad"] and is_a_scan_in("deg"):
        fault = f"are said to be in {unit}, but span {span:.4g} as degrees do"
    elif not unit and (step > 360 or is_a_scan_in("mrad") or is_a_scan_in("mdeg")):
        fault = f"have no unit, and span {span:.4g}, which is unlikely for degrees"
    else:
        return np.degrees(angles) if size == DEGREES["rad"] else angles * size
    raise InputError(
        f"the angles in {where} {fault}: correct that, or give degrees with {flag('angles')}"
    )


# ---- Which column or motor is the rotation

# From the surest sign of the rotation to the weakest.
ANGLE_WORDS = [
    {"theta", "thetas", "θ", "omega", "ω", "rot", "rotation", "srot", "angle", "angles", "ang"},
    {"phi", "φ", "tilt", "tilts"},
]
# Words that make it something else, as in "angle step" or "temp (deg C)".
OTHER_QUANTITIES = {"temp", "temperature", "speed", "velocity", "rpm", "step", "error", "std"}
OTHER_QUANTITIES |= {"delta", "index", "id", "number", "time", "offset", "two", "dose", "current"}
MEASURED = {"actual", "act", "measured", "meas", "readback", "rbv", "encoder", "enc"}
PLANNED = {"set", "setpoint", "target", "nominal", "demand", "planned", "requested", "commanded"}
COUNTERS = {"frame", "image", "img", "no", "nr", "n", "num", "number", "proj", "projection", "i"}
COUNTERS |= {"radiograph", "view", "file", "filename", "name", "counter", "index", "idx", "id"}


def label_words(label: str) -> set[str]:
    """Split the name of a column or a motor into lower-case words."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", re.sub(r"^2(?=theta|θ)", "two ", label))
    return set(re.findall(r"[^\W\d_]+|°", spaced.lower()))


def names_an_angle(label: str) -> bool:
    """Return whether a label has a word for an angle or for its unit, and none against it."""
    words = label_words(label)
    is_heat_or_speed = re.search(r"((deg[a-z]*|°)[ _]?[cfk]|/ ?(m?s|sec|min))\b", label.lower())
    if words & OTHER_QUANTITIES or is_heat_or_speed:
        return False
    return bool(words & set().union(*ANGLE_WORDS)) or any(factor(w, DEGREES) for w in words)


def unit_in(label: str) -> str:
    """Find the unit in a label such as "angle (mrad)" or "unit: steps". "" if there is none."""
    spaced = re.sub(r"(?<=[a-z]{3})(?=[A-Z][a-z])", " ", label).lower()
    inside = re.search(r"(?:angles?|theta|omega|rotation) *[(\[](.+?)[)\]]", spaced)
    stated = inside or re.search(r"(?:\bunits? *[:=] *|^angles?[ _](?=steps|counts))(\w+)", spaced)
    if stated and not label_words(stated[1]) & (MEASURED | PLANNED):
        return stated[1].removeprefix("in ")
    # A word is no unit in "Bio-Rad" or in "at 20 degrees".
    words = re.findall(r"(?<![^\W_])(?<!-)(?<!\d )([^\W\d_]+|°)(?![^\W_])", spaced)
    return next((word for word in reversed(words) if factor(word, DEGREES)), "")


def likeliest_rotations(columns: dict[str, np.ndarray]) -> list[str]:
    """Return the labels that are likeliest to be the rotation. Equal columns count as one.

    `columns` has the values in degrees, by their labels.
    """

    def rank(label: str) -> tuple[int, ...]:
        words, span = label_words(label), np.ptp(columns[label])
        is_planned = bool(words & PLANNED) - bool(words & MEASURED)
        # A motor that stands still is not the rotation, whatever its name.
        return span == 0, span < MIN_ROTATION, not words & ANGLE_WORDS[0], is_planned

    best = [label for label in columns if rank(label) == min(map(rank, columns))]
    pairs = [(columns[label], columns[best[0]]) for label in best]
    are_equal = all(len(a) == len(b) and np.allclose(a, b, 0, 0.5) for a, b in pairs)
    return best[:1] if are_equal else best


def turning_motor(motors: dict[str, np.ndarray]) -> str | None:
    """Return the name of the one motor that turns the sample. `motors` has their degrees."""
    turning = {name: own for name, own in motors.items() if np.ptp(own) >= MIN_ROTATION}
    if len(best := likeliest_rotations(turning)) > 1:
        warn(f"several motors turn ({', '.join(best)}), so give the angles with {flag('angles')}")
    return best[0] if len(best) == 1 else None


# ---- Flats, darks and breaks that nothing marks

MIN_FRAMES, N_PROBES = 12, 9
# A dark gets less than this share of what the projections get.
DARK_SHARE = 0.4
# A flat gets this share more than the projections, beyond their own spread.
FLAT_EXCESS = 0.03
# All frames are looked at, unless that means decompressing more than this.
MAX_DECODED_PIXELS = 2**22
# A sample that turns changes the shape of a row by this share, beyond a tilt of the beam.
MIN_TURNED = 0.01
# A shadow gets less than this share of what is on both sides of it.
SHADOW = 0.8
MIN_FLATS, MAX_FLATS = 4, 1000
# A jump is at least this share of the level, and this many times the other steps.
MIN_JUMP, MIN_JUMP_RATIO = 0.005, 5


def _lines(frames: Frames, row: int) -> np.ndarray:
    return np.nan_to_num(frames.read(range(row, row + 1))[:, 0], posinf=0, neginf=0)


def _levels(frames: Frames, row: int) -> np.ndarray:
    """Return the mean of one row of each frame."""
    parts = (frames[start : start + 256] for start in range(0, len(frames), 256))
    return np.concatenate([_lines(part, row).mean(axis=1, dtype=float) for part in parts])


def refuse_unmarked(scan: Scan, roles: list[str]) -> None:
    """Raise an `InputError` if some of the projections look like `roles`."""
    if not roles or scan.layout != "projections" or scan.shape[0] < MIN_FRAMES:
        return
    rows, _ = sample_indices(scan.shape[1], scan.shape[0])
    if flags := max((_flags_that_split(scan.projections, row, roles) for row in rows), key=len):
        nones = " ".join(sorted({f"{text.split()[0]} none" for text in flags}))
        raise InputError(
            f"some frames of {scan.path} look like darks or flats. If they are projections, add"
            f" {nones}. To split them off, give {' '.join(flags)}"
        )


def _flags_that_split(frames: Frames, row: int, roles: list[str]) -> list[str]:
    n_frames = len(frames)
    probes = np.linspace(0.3 * n_frames, 0.7 * n_frames, N_PROBES).astype(int)
    first, *middle, last = _levels(frames[np.unique([0, *probes, n_frames - 1])], row)
    low, high = np.percentile(middle, [25, 75])  # some may be flats taken on the way

    def roles_at(levels: np.ndarray) -> np.ndarray:
        # A frame of zeros was never taken.
        is_dark = (levels > 0) & (levels < DARK_SHARE * low)
        is_flat = levels > high * (1 + FLAT_EXCESS) + 3 * (high - low)
        return np.select([is_dark & ("darks" in roles), is_flat & ("flats" in roles)], [1, 2], 0)

    at_an_end = roles_at(np.array([first, last])).any()
    band = frames.compressed_chunk_shape
    is_slow = band and n_frames * band[0] * band[1] * frames.shape[2] > MAX_DECODED_PIXELS
    if low <= 0 or (is_slow and not at_an_end):
        return []
    levels = _levels(frames, row)
    found, steps, flags = roles_at(levels), np.abs(np.diff(levels)), []
    # A fading beam or a turning sample changes slowly. Leaving the beam is a jump.
    least = max(FLAT_EXCESS * high, MIN_JUMP_RATIO * np.median(steps))
    is_jump = np.r_[True, steps > least, True]
    for run in runs(found, step=0):
        # In the middle alone, dark frames are a loss of the beam, and a bright one is a flash.
        counts = at_an_end or (found[run.start] == 2 and run.stop - run.start > 1)
        if counts and found[run.start] and is_jump[run.start] and is_jump[run.stop]:
            start, stop = frames.indices[run.start], frames.indices[run.stop - 1] + 1
            flags.append(f"--{('darks', 'flats')[found[run.start] - 1]} {start}:{stop}")
    return flags


def sign_of_a_sample(name: Name, frames: Frames) -> str | None:
    """Say what shows a sample in frames that are named as flats or darks, if anything does."""
    if len(frames) < MIN_SCAN_FILES or (n := min(16, frames.shape[2] // 2)) < 4:
        return None
    picked = frames if frames.layout == "sinograms" else frames[:: len(frames) // 4]
    rows, _ = sample_indices(frames.shape[1], len(frames))
    lines = np.array([_lines(picked, z)[:: len(picked) // 4] for z in rows], float)
    # The axes: the row, the frame, one of n parts of the row, and the pixel in that.
    parts = lines[..., : lines.shape[2] // n * n].reshape(*lines.shape[:2], n, -1)
    parts /= np.abs(parts).mean(axis=(2, 3), keepdims=True).clip(1e-30)
    noise = np.diff(parts[:, 1] - parts[:, 0]).std() / np.sqrt(2 * parts.shape[3])
    changes, tilt = np.mean(parts - parts[:, :1], axis=3), np.linspace(-1, 1, n)
    changes -= (changes @ tilt / (tilt @ tilt))[..., None] * tilt
    turns = changes.std(axis=2).max() > max(MIN_TURNED, 3 * noise)
    shapes = np.median(parts, axis=3)  # which the gaps between a detector's modules do not lower
    sides = [np.maximum.accumulate(shapes[..., ::way], axis=2)[..., ::way] for way in (1, -1)]
    has_shadow = np.median(np.max(SHADOW * np.minimum(*sides) - shapes, axis=2)) > 4 * noise
    # Flats that are plainly named so may have a beam that moves, or the sample's holder.
    if turns + int(has_shadow) > (name.is_sure and name.role == "flats"):
        return "a sample that turns" if turns else "a sample's shadow"
    return None


def refuse_separate_stacks(scan: Scan, n_first: int) -> None:
    """Raise an `InputError` if a scan in several files does not go on after the first file."""
    if scan.layout != "projections" or not MIN_SCAN_FILES <= n_first < scan.shape[0] - 1:
        return
    lines = _lines(scan.projections[n_first - 2 : n_first + 2], scan.shape[1] // 2)
    before, across, after = np.mean(np.diff(lines.astype(float), axis=0) ** 2, axis=1)
    if across > MIN_JUMP_RATIO * max(before, after):
        raise InputError(
            f"the stacks of {scan.path} seem to be separate scans: name one, or use batch. If they"
            f" are the parts of one scan, give {flag('layout', 'projections')}"
        )


def with_flats_split(scan: Scan) -> Scan:
    """Take the flats as one series before the scan and one after, if their level jumps half way."""
    if len(scan.flats) != 1 or scan.flats[0].position is not None:
        return scan
    series = scan.flats[0]
    half, is_odd = divmod(len(series.frames), 2)
    if is_odd or not MIN_FLATS <= 2 * half <= MAX_FLATS:
        return scan
    levels = _levels(series.frames, scan.shape[1] // 2)
    steps = np.abs(np.diff(levels))
    jump, others = steps[half - 1], np.delete(steps, half - 1)
    # A series of half or twice the level is something else, such as darks.
    if not max(MIN_JUMP * levels.min(), MIN_JUMP_RATIO * others.max()) < jump < levels.min() / 2:
        return scan
    note(
        f"the level of the flats changes by {jump / levels[0]:.1%} after the first {half}: they are"
        " taken as one series before the scan and one after it"
    )
    halves = zip((series.frames[:half], series.frames[half:]), scan.spread([half] * 2), strict=True)
    return replace(scan, flats=[replace(series, frames=own, position=at) for own, at in halves])
