"""The text files in which instruments describe a scan that is a folder of images.

Each laboratory scanner is a row of `SCANNERS`. Beamlines' logs follow. Nothing here opens an image.
"""

import itertools
import math
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path, PurePath, PureWindowsPath

import numpy as np

from ..errors import InputError, flag
from .guesses import MIN_ROTATION
from .messages import note
from .scan import Scan
from .units import KEV, METRES, factor

MAX_BYTES = 2**24
MAX_EVEN_STEP = 45  # degrees. Larger steps are those of a golden-angle scan
# A row of IMAT's log (ISIS), and the end of a frame's name at ORNL: degrees, thousandths, number.
IMAT_ROW = re.compile(r"Projection[:,]\s*(\d+)[\s,]+angle:\s*([^\s,]+)", re.IGNORECASE)
ORNL_NAME = re.compile(r"\d{8}_.*_(\d{3})_(\d{3})_(\d{4,9})")


def read_text(path: Path) -> str:
    try:
        if path.stat().st_size > MAX_BYTES:
            raise InputError(f"{path} is past the limit of {MAX_BYTES >> 20} MiB for a text file")
        text = path.read_text("utf-8-sig", "replace")
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}") from error
    if "\0" in text[:100]:
        raise InputError(f"{path} is not UTF-8 text: save it as plain text or CSV")
    return text


@dataclass(frozen=True)
class Settings:
    """The values in a file, by ``"section/key"``. Case and spaces in those do not matter."""

    path: Path
    values: dict[str, str]

    def text(self, key: str, default: str = "") -> str:
        return self.values.get(_key(key), default).strip('"')

    def number(self, key: str) -> float | None:
        """Return None if the key is absent or empty. Raise an `InputError` if it is no number."""
        if not (words := self.text(key).split()):
            return None
        with suppress(ValueError):
            if math.isfinite(value := float(words[0].replace(",", "."))):  # a decimal comma
                return value
        name = key.rpartition("/")[2]
        raise InputError(f"{name} in {self.path} is not a number: {self.text(key)!r}")

    def size(self, key: str, unit: float = 1.0) -> float | None:
        """Return a number times `unit`, or None unless it is positive."""
        value = self.number(key)
        return value * unit if value and value > 0 else None


def _key(name: str) -> str:
    return "".join(name.lower().split())


def read_ini(path: Path, delimiter: str = "=", section: str = "") -> Settings:
    """Read lines of ``key = value`` under ``[section]``. Other lines are skipped."""
    values, entry = {}, re.compile(rf"([\w#][^{delimiter}]*){delimiter}\s*(.*)")
    for line in map(str.strip, read_text(path).splitlines()):
        if heading := re.fullmatch(r"\[(.+)\]", line):
            section = heading[1]
        elif match := entry.fullmatch(line):
            values[_key(f"{section}/{match[1]}").lstrip("/")] = match[2]
    return Settings(path, values)


def _read_tags(path: Path) -> Settings:
    """Read North Star's lines of ``<key>value``. Only sections have end tags, so it is not XML."""
    tags = re.findall(r"(?m)^\s*<([^>\n]+)>(.*)", read_text(path))
    ended, sections = {name[1:] for name, _ in tags if name[0] == "/"}, [""]
    values: dict[str, str] = {}
    for name, value in tags:
        if name[0] == "/":
            sections = sections[:-1] or [""]
        elif name in ended and not value.strip():
            sections.append(name)
        else:  # the settings of the scan come before those of its flats
            values.setdefault(_key(f"{sections[-1]}/{name}"), value.strip())
    return Settings(path, values)


@dataclass(frozen=True)
class Scanner:
    """Where a laboratory scanner states what. Lengths are in mm."""

    format: str
    file_name: str  # a pattern for the name of the settings file
    read: Callable[[Path], Settings]
    # The key of each quantity that it states. The step of the angle is "step", or else "span"
    # (360 by default) over "per_span". `Description` shows how the others are used.
    keys: dict[str, str]
    # Gives the paths that the projections may have before their number, from the file's folder.
    prefixes: Callable[[Settings], list[str]]
    first_number: int = 0  # of the projections
    # The names of its lists of angles, each with its column. A * stands for the scan's name.
    angle_lists: dict[str, int] = field(default_factory=dict)
    is_raw: Callable[[Settings], bool] = lambda _: False  # whether flats are still to be applied
    other_folders: tuple[str, ...] = ()  # their images are neither a scan nor to be applied
    metres_per_pixel_unit: float = 1e-3


def _under(section: str, **keys: str) -> dict[str, str]:
    return {quantity: f"{section}/{key}" for quantity, key in keys.items()}


def _nikon_prefixes(settings: Settings) -> list[str]:
    folder = PureWindowsPath(settings.text("XTekCT/InputFolderName")).name
    names = settings.text("XTekCT/InputName"), settings.text("XTekCT/Name"), settings.path.stem
    separator = settings.text("XTekCT/InputSeparator", "_")
    return [f"{at or '.'}/{name}{separator}" for name in names if name for at in (folder, "")]


def _bruker_prefixes(settings: Settings) -> list[str]:
    if not settings.text("Acquisition/Rotation Step (deg)"):
        return []  # another program's log
    # The log of a reconstruction has the scan's prefix too, but is named like its slices.
    is_of_slices = re.search(r"_rec\w*$", settings.path.stem, re.IGNORECASE)
    stem = "" if is_of_slices else settings.path.stem
    return [name for name in (settings.text("Acquisition/Filename Prefix"), stem) if name]


def _north_star_prefixes(settings: Settings) -> list[str]:
    pattern = PureWindowsPath(settings.text("Object Radiograph/file"))
    name = pattern.name.partition("*")[0]
    return [f"{pattern.parent.name or '.'}/{name}", name] if name else []


# fmt: off
SCANNERS = [
    Scanner(
        "nikon", r".+\.xtekct", lambda path: read_ini(path, "=", "XTekCT"),
        _under(
            "XTekCT", count="Projections", digits="InputDigits", start="InitialAngle",
            step="AngularStep", air="WhiteLevel", unit="Units", source="SrcToObject",
            detector="SrcToDetector", detector_pixel="DetectorPixelSizeX",
        ),
        _nikon_prefixes, 1, {"*_ctdata.txt": 1, "_ctdata.txt": 1, "*.ang": 1},
    ),
    Scanner(
        "bruker", r".+\.log", lambda path: read_ini(path, "=", "Acquisition"),
        _under(
            "Acquisition", count="Number Of Files", digits="Filename Index Length",
            start="Scanning Start Angle", step="Rotation Step (deg)", air="Reference Intensity",
            source="Object to Source (mm)", detector="Camera to Source (mm)",
            pixel="Scaled Image Pixel Size (um)", other_pixel="Image Pixel Size (um)",
        ),
        _bruker_prefixes,
        is_raw=lambda own: own.text("Acquisition/Flat Field Correction").upper().startswith("OFF"),
        metres_per_pixel_unit=1e-6,
    ),
    Scanner(
        "ge", r".+\.pca", read_ini,
        _under("CT", count="NumberImages", span="RotationSector", per_span="NumberImages")
        | _under("Geometry", source="FOD", detector="FDD", pixel="VoxelSizeX")
        | _under("Image", air="FreeRay"),
        lambda own: [own.path.stem] if own.text("Geometry/FDD") else [],
        1, {"*.pcp": 1, "*.pcj": 4},
    ),
    Scanner(
        "tescan", r"Acquisition settings XRE\.txt", read_ini,
        _under(
            "Acquisition settings", count="total projections", start="CT start angle",
            per_span="projs_per_360",
        )
        | _under("CT-parameters IN", source="SOD", detector="SDD", pixel="Voxel size"),
        lambda own: [own.text("Acquisition settings/File base name", "scan_")],
        is_raw=lambda _: True,
    ),
    Scanner(
        "tescan", r"scan settings\.txt", lambda path: read_ini(path, ":"),
        {"count": "# projections", "per_span": "# projections", "start": "Start angle"}
        | {"stop": "Last angle", "source": "SOD", "detector": "SDD", "pixel": "Voxel size"},
        lambda own: ["scan_"] if own.text("SDD") else [],
        is_raw=lambda _: True, metres_per_pixel_unit=1e-6,
    ),
    Scanner(
        "north-star", r".+\.nsipro", _read_tags,
        _under("Object Radiograph", count="number", step="angleStep", detector_pixel="pitch")
        | _under(
            "Setup", unit="units", source="source to table distance",
            detector="source to detector distance",
        ),
        _north_star_prefixes, other_folders=("geometry", "corrections"),
    ),
]
# fmt: on
ANY_SCANNER = re.compile("|".join(scanner.file_name for scanner in SCANNERS), re.IGNORECASE)
# A beamline's log, with the start of the frames' names.
LOG_NAME = re.compile(r"(.*?)(?:\.log|TomoStillScan\.dat)", re.IGNORECASE)


def _is_foreign(path: Path) -> bool:
    """Return whether a file is the log of some other program, which may hold anything."""
    if path.suffix.lower() != ".log":
        return False
    with suppress(OSError), open(path, "rb") as file:
        start = file.read(2**16).replace(b"\0", b"")  # so that one in UTF-16 is refused by name
        return not re.search(rb"(?i)rotation\s*step|number\s*of\s*darks", start)
    return True


def is_settings(path: Path) -> bool:
    """Return whether a file holds the settings of a laboratory scanner."""
    return path.is_file() and any(Description.all_of(path.parent, [path.name]))


class Description:
    """What the settings file of a scanner says of its scan."""

    def __init__(self, scanner: Scanner, path: Path) -> None:
        self.scanner, self.path, self.settings = scanner, path, scanner.read(path)
        self.is_raw = scanner.is_raw(self.settings)
        # The paths that its projections may have before their number, the likeliest first.
        self.prefixes = [PurePath(name) for name in scanner.prefixes(self.settings)]
        # A reconstruction may leave a copy, which is not named like the frames.
        own = [prefix.name.rstrip("_").lower() for prefix in self.prefixes[:1]]
        self.is_copy = own != [path.stem.rstrip("_").lower()]
        # The name that Bruker's connected scans share, before "~00" and so on.
        self.name_of_whole = m[1] if (m := re.fullmatch(r"(.+)~\d\d_?", path.stem)) else ""
        # Those of its lists of angles that are there, each with its column.
        names = self.settings.text("XTekCT/Name") or path.stem, path.stem
        lists = itertools.product(scanner.angle_lists.items(), names)
        paths = {path.parent / pattern.replace("*", name): i for (pattern, i), name in lists}
        self.angle_lists = {file: column for file, column in paths.items() if file.is_file()}
        self.files = [path, *self.angle_lists]

    @classmethod
    def all_of(cls, folder: Path, names: list[str]) -> Iterator["Description"]:
        """Read those of the files `names` that are a scanner's settings."""
        names = sorted(filter(ANY_SCANNER.fullmatch, names), key=lambda name: (len(name), name))
        for scanner, name in itertools.product(SCANNERS, names):
            if re.fullmatch(scanner.file_name, name, re.I) and not _is_foreign(folder / name):
                own = cls(scanner, folder / name)
                yield from [own] if own.prefixes else []

    def numbered(self, prefix: str, files: list[Path]) -> dict[int, Path]:
        """Pick the files that are named `prefix` and a number, in the order of that.

        Longer numbers belong to another prefix, as 11 is beside 1, unless the count needs them.
        """
        pattern = re.compile(rf"{re.escape(prefix)}(\d{{1,12}})", re.IGNORECASE)
        found = {match[1]: file for file in files if (match := pattern.fullmatch(file.stem))}
        digits, count = (int(self.size(name) or 0) for name in ("digits", "count"))
        digits = digits or min((len(n) for n in found if re.match(r"0\d", n)), default=0)
        kept = [n for n in found if digits in (0, len(n)) or (n[0] != "0" and int(n) <= count + 1)]
        return {int(number): found[number] for number in sorted(kept, key=int)}

    def size(self, quantity: str, unit: float = 1.0) -> float | None:
        return self.settings.size(self.scanner.keys.get(quantity, "?"), unit)

    def _number(self, quantity: str) -> float | None:
        return self.settings.number(self.scanner.keys.get(quantity, "?"))

    def quantities(self) -> dict[str, float | None]:
        """Return the geometry in metres and the level of air, by their names in a `Scan`."""
        unit = factor(self.settings.text(self.scanner.keys.get("unit", "?")), METRES) or 1e-3
        source, detector = self.size("source", unit), self.size("detector", unit)
        sizes = (self.size(n, self.scanner.metres_per_pixel_unit) for n in ("pixel", "other_pixel"))
        pixel, distance = next(filter(None, sizes), None), None
        if source and detector and detector > source:
            pixel = pixel or self.size("detector_pixel", unit * source / detector)
            distance = detector - source
        found = {"pixel_size": pixel, "source_distance": source, "distance": distance}
        return found | {"air_level": None if self.is_raw else self.size("air")}

    def angles(self, steps: np.ndarray) -> np.ndarray | None:
        """Return the angles of the projections that are `steps` after the first, if stated."""
        start, step = self._number("start") or 0.0, self._number("step")
        if per_span := self.size("per_span"):
            stop = self._number("stop")
            step = (stop - start if stop is not None else self._number("span") or 360) / per_span
        first = self.scanner.first_number
        for path, column in self.angle_lists.items():
            numbers, listed = _listed_angles(path, column)
            turned = np.unwrap(listed, period=360)
            slopes = np.diff(turned) / np.diff(numbers)
            # Nikon's .ang counts the other way than its other files, as TIGRE and CIL read it.
            if path.suffix == ".ang" and len(slopes) and np.median(slopes) * (step or 1) < 0:
                listed, slopes = turned[0] - turned, -slopes
            is_steady = len(slopes) and 2 * np.std(slopes) < abs(np.mean(slopes)) < MAX_EVEN_STEP
            agrees = step and is_steady and np.isclose(np.mean(slopes), step, 0.1)
            absent = np.setdiff1d(steps + first, numbers).tolist()
            if not absent and (agrees or not (step and is_steady)):
                note(f"each angle is as {path.name} lists it")
                return start + listed[np.searchsorted(numbers, steps + first)]
            if absent and len(slopes) and not agrees:
                raise InputError(f"{path} has no angle for frame {absent[0]}: see {flag('angles')}")
            if not absent:
                raise InputError(
                    f"{path} has steps of {np.mean(slopes):.4g} degrees, but {self.path.name}"
                    f" states {step:.4g}: give the right angles with {flag('angles')}"
                )
        return start + step * steps if step else None


def _listed_angles(path: Path, column: int) -> tuple[np.ndarray, np.ndarray]:
    """Read the frames' numbers and angles, from the table that follows the last line of text."""
    table = re.split(r"(?m)^[^\d\n]*[A-Za-z].*$", read_text(path))[-1]
    row = rf"(?m)^[ \t]*(\d{{1,9}})(?:[: \t]+\S+){{{column - 1}}}[: \t]+([-+]?\d+(?:[.,]\d*)?)"
    angles = {int(n): float(angle.replace(",", ".")) for n, angle in re.findall(row, table)}
    return np.array(sorted(angles)), np.array([angles[number] for number in sorted(angles)])


def read_log(path: Path, scan: Scan) -> Scan | None:
    """Split numbered frames by a log of TOMCAT or APS 1-ID. Return None if it is neither."""
    read = _read_tomcat if path.suffix.lower() == ".log" else _read_aps
    if _is_foreign(path) or (split := read(path, scan)) is None:
        return None
    note(f"{path.name} says which files are darks, flats and projections")
    return split.also_from(path)


def _read_tomcat(path: Path, scan: Scan) -> Scan | None:
    """Read a log of TOMCAT (SLS): darks, flats, projections, and usually flats again."""
    text, numbers = read_text(path), scan.positions

    def value(name: str, units: dict[str, float] | None = None) -> float:
        line = rf"^\s*{name}[^:\[\n]*(?:\[(.*)\])?\s*:\s*([-+]?\d+\.?\d*)"
        if not (match := re.search(line, text, re.IGNORECASE | re.MULTILINE)):
            return math.nan
        return float(match[2]) * ((factor(match[1] or "", units) or 0) if units else 1)

    names = "projections", "darks", "flats", "inter-flats"
    n_angles, n_darks, n_flats, n_between = (value(f"Number of {name}") for name in names)
    if not 0 < n_angles + n_darks + n_flats < MAX_BYTES or n_angles < 1:
        return None
    period = value("Flat frequency")
    roles = ["darks"] * int(n_darks) + ["flats"] * int(n_flats)
    step = int(period if period >= 1 and n_between > 0 else n_angles)
    for start in range(0, int(n_angles), step):
        roles += ["flats"] * int(n_between if start else 0)
        roles += ["projections"] * min(step, int(n_angles) - start)
    if len(numbers) == n_angles == np.ptp(numbers) + 1:  # the others have names of their own
        roles = ["projections"] * len(numbers)
    elif len(numbers) - len(roles) in (0, n_flats) and np.ptp(numbers) < len(numbers):
        roles += ["flats"] * (len(numbers) - len(roles))
    else:
        raise InputError(
            f"{path} lists {n_darks:.0f} darks, {n_flats:.0f} flats and {n_angles:.0f} projections,"
            f" which does not fit the {len(numbers)} files numbered {numbers[0]} to {numbers[-1]}"
        )
    first, last, step_size = map(value, ("Rot Y min", "Rot Y max", "Angular step"))
    angles = None
    if np.isfinite(first + last) and first != last:
        # The step is logged with few digits, but tells whether the last angle is included.
        misses = [abs(abs(last - first) / max(1, n_angles - e) - abs(step_size)) for e in (0, 1)]
        angles = np.linspace(first, last, int(n_angles), endpoint=not misses[0] < misses[1] - 5e-4)
    sizes = {"pixel_size": value("Actual pixel size", METRES), "energy": value("Beam energy", KEV)}
    stated = {name: size for name, size in sizes.items() if size > 0}
    return scan.split(np.array(roles)).changed(angles=angles, **stated)


def _read_aps(path: Path, scan: Scan) -> Scan | None:
    """Read a log of APS 1-ID. Each move starts the next part, whose table lists its files."""
    roles, n_found = np.full(scan.shape[0], "", object), 0
    for text in read_text(path).split("Beginning of tomography")[1:]:
        is_finished = "End of the full" in text
        parts = re.split(r"(?im)^New omega position:", text)[1:] if is_finished else []
        for role, part in zip(itertools.cycle(["flats", "projections", "flats", "darks"]), parts):
            listed = [int(n) for n in re.findall(r"(?m)^\s*\d+\s{2,}(\d+)\s", part)]
            roles[is_listed := np.isin(scan.positions, listed)] = role
            n_found += role == "projections" and bool(is_listed.any())
    if n_found > 1:
        raise InputError(f"{path} lists {n_found} scans in this folder: choose one with a pattern")
    return scan.split(roles) if n_found else None


def ornl_angles(files: list[Path]) -> np.ndarray | None:
    """Read the angles in names such as ``20191029_pear_0070_004_040_0003``, which is at 4.040°."""
    matches = list(itertools.takewhile(bool, (ORNL_NAME.fullmatch(file.stem) for file in files)))
    angles = np.array([float(f"{match[1]}.{match[2]}") for match in matches if match])
    return angles if len(angles) == len(files) and np.ptp(angles) >= MIN_ROTATION else None
